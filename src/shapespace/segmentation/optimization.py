"""Gradient descent on the weights of a stored network. Requires PyTorch."""

from __future__ import annotations

import onnx
import torch
from torch import Tensor
from torch.nn import functional

from shapespace.core.errors import InputError
from shapespace.segmentation.augmentation import Batch
from shapespace.segmentation.network_maps import CONTACT, FLOW_X, FOREGROUND
from shapespace.segmentation.network_model import get_weights, replace_weights

MOMENTUM = 0.9
FLOW_LOSS_WEIGHT = 2.0
CONTACT_LOSS_WEIGHT = 2.0
# Convolutions with fewer weights than this (the first and last layers) are optimised by Adam.
MIN_ORTHOGONALIZED_SIZE = 1024


def select_device(device: str | None) -> torch.device:
    """Return ``device``; for None or ``"auto"``, a GPU if there is one and otherwise the CPU."""
    if device is None or device == "auto":
        return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    try:
        torch.ones(1, device=device).item()
    except (AssertionError, ImportError, RuntimeError) as error:
        raise InputError(
            f"device={device!r} is not available ({str(error).splitlines()[0]}). "
            "Use 'auto', 'cpu', 'cuda' or 'mps'."
        ) from error
    return torch.device(device)


def select_dtype(device: torch.device) -> torch.dtype:
    """Return bfloat16 where the hardware computes in it; emulation is slower than float32."""
    if device.type == "cuda":
        is_native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        is_native = device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if is_native else torch.float32


class NetworkTrainer:
    """Execute an ONNX graph with PyTorch, and update its weights.

    Hidden convolutions use Muon (orthogonalised momentum), which trains a network without
    normalisation layers in far fewer steps than Adam. ``torch.optim.Muon`` is not used, since it
    accepts only matrices and always computes in bfloat16, which is slow on most CPUs.

    Parameters
    ----------
    network : onnx.ModelProto
        The graph and its initial weights. It is not modified.
    device : torch.device
        Where the weights are kept.
    weight_decay : float
        Decoupled weight decay of the hidden convolutions.
    """

    def __init__(
        self, network: onnx.ModelProto, device: torch.device, weight_decay: float = 0.0
    ) -> None:
        self.network = network
        self.device = device
        self.dtype = select_dtype(device)
        self.weight_decay = weight_decay
        self.weights = {
            name: _to_channels_last(torch.tensor(values, device=device)).requires_grad_()
            for name, values in get_weights(network).items()
        }
        self.groups: dict[torch.Size, list[Tensor]] = {}
        other_weights = []
        for weight in self.weights.values():
            if weight.numel() >= MIN_ORTHOGONALIZED_SIZE:
                self.groups.setdefault(weight.shape, []).append(weight)
            else:
                other_weights.append(weight)
        self.momenta = {shape: torch.zeros((), device=device) for shape in self.groups}
        self.adam = torch.optim.Adam(other_weights, betas=(MOMENTUM, 0.99))

    def compute_maps(self, images: Tensor) -> Tensor:
        """Return the network's output for normalised ``images`` of shape (n, 1, height, width)."""
        values = {name: weight.to(self.dtype) for name, weight in self.weights.items()}
        values["image"] = _to_channels_last(torch.asinh(images).to(self.dtype))
        for node in self.network.graph.node:
            inputs = [values[name] for name in node.input if name in values]
            match node.op_type:
                case "Conv":
                    options = {attribute.name: attribute.ints for attribute in node.attribute}
                    output = functional.conv2d(
                        inputs[0], inputs[1], inputs[2], options["strides"][0], options["pads"][0]
                    )
                case "Relu":
                    output = functional.relu(inputs[0])
                case "Add":
                    output = inputs[0] + inputs[1]
                case "Resize":
                    output = functional.interpolate(inputs[0], scale_factor=2.0)
                case _:
                    continue
            values[node.output[0]] = output
        return values["maps"].float()

    def run_step(self, batch: Batch, learning_rate: float) -> Tensor:
        """Update the weights on one ``batch``, and return its loss."""
        with torch.enable_grad():
            loss = compute_loss(self.compute_maps(batch.images), batch)
            gradients = torch.autograd.grad(loss, list(self.weights.values()))
        for weight, gradient in zip(self.weights.values(), gradients, strict=True):
            weight.grad = gradient
        torch.nn.utils.clip_grad_norm_(self.weights.values(), 1.0)
        self.adam.param_groups[0]["lr"] = learning_rate
        self.adam.step()
        self._update_hidden_weights(learning_rate)
        return loss.detach()

    @torch.no_grad()
    def _update_hidden_weights(self, learning_rate: float) -> None:
        for shape, weights in self.groups.items():
            gradients = torch.stack([weight.grad for weight in weights if weight.grad is not None])
            self.momenta[shape] = momentum = gradients + MOMENTUM * self.momenta[shape]
            updates = _orthogonalize((gradients + MOMENTUM * momentum).flatten(2).to(self.dtype))
            # This factor gives the update the root mean square of a typical Adam update.
            step_size = 0.2 * learning_rate * max(updates.shape[1:]) ** 0.5
            for weight, update in zip(weights, updates, strict=True):
                weight.mul_(1 - learning_rate * self.weight_decay)
                weight.sub_(update.view(shape), alpha=step_size)

    def export_network(self) -> onnx.ModelProto:
        """Return the graph with the current weights."""
        weights = {name: weight.detach().cpu().numpy() for name, weight in self.weights.items()}
        return replace_weights(self.network, weights)


def _to_channels_last(tensor: Tensor) -> Tensor:
    return tensor.to(memory_format=torch.channels_last) if tensor.ndim == 4 else tensor


def _orthogonalize(matrices: Tensor) -> Tensor:
    """Bring the singular values of ``matrices`` (n, rows, columns) near 1 (Newton-Schulz)."""
    matrices = matrices / (torch.linalg.matrix_norm(matrices, keepdim=True) + 1e-7)
    for _ in range(5):
        gram = matrices @ matrices.mT
        polynomial = torch.baddbmm(gram, gram, gram, beta=-4.775, alpha=2.0315)
        matrices = torch.baddbmm(matrices, polynomial, matrices, beta=3.4445)
    return matrices


def compute_loss(maps: Tensor, batch: Batch) -> Tensor:
    """Return the mean loss of the predicted ``maps`` over the labelled pixels of ``batch``."""
    foreground = batch.targets[:, FOREGROUND]
    cross_entropy = functional.binary_cross_entropy_with_logits(
        maps[:, :FLOW_X], batch.targets[:, :FLOW_X], reduction="none"
    )
    flow_error = (maps[:, FLOW_X:] - batch.targets[:, FLOW_X:]).square().sum(1)
    losses = (
        cross_entropy[:, FOREGROUND]
        + CONTACT_LOSS_WEIGHT * cross_entropy[:, CONTACT]
        + FLOW_LOSS_WEIGHT * foreground * flow_error
    )
    return (losses * batch.weights[:, 0]).sum() / batch.weights.sum().clamp(min=1)
