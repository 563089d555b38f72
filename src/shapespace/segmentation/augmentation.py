"""Random training crops, generated in batches on the training device. Requires PyTorch."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from shapespace.segmentation.network_maps import FLOW_X, FOREGROUND
from shapespace.segmentation.network_model import OUTPUT_STRIDE

# Fraction of the crops that are centred near a cell; the others are uniform over the labelled area.
CELL_CENTRED_FRACTION = 0.7
CENTRES_PER_IMAGE = 4096


@dataclass(frozen=True)
class TrainingImage:
    """A normalised image, its target maps (4, height, width), and the mask of labelled pixels."""

    image: NDArray[np.float32]
    targets: NDArray[np.float32]
    is_labelled: NDArray[np.bool_]


@dataclass(frozen=True)
class Batch:
    """Crops (n, 1, size, size), with targets (4 channels) and loss weights at the output stride."""

    images: Tensor
    targets: Tensor
    weights: Tensor


class Augmenter:
    """Random numbers and intensity transformations for batches of shape (n, 1, size, size)."""

    def __init__(self, device: torch.device, random_state: int) -> None:
        self.device = device
        self.generator = torch.Generator(device).manual_seed(random_state)

    def draw_uniform(self, count: int, low: float = 0.0, high: float = 1.0) -> Tensor:
        """Return one uniform value per crop, shape (count, 1, 1, 1)."""
        values = torch.rand(count, 1, 1, 1, generator=self.generator, device=self.device)
        return low + (high - low) * values

    def draw_log_uniform(self, count: int, low: float, high: float) -> Tensor:
        """Return one log-uniform value per crop, shape (count, 1, 1, 1)."""
        return self.draw_uniform(count, math.log(low), math.log(high)).exp()

    def draw_bernoulli(self, count: int, probability: float) -> Tensor:
        """Return one boolean per crop, shape (count, 1, 1, 1)."""
        return self.draw_uniform(count) < probability

    def draw_normal(self, *shape: int) -> Tensor:
        """Return standard normal values."""
        return torch.randn(shape, generator=self.generator, device=self.device)

    def draw_smooth_field(self, count: int, size: int, grid_size: int, channels: int = 1) -> Tensor:
        """Return normal noise on a coarse grid, interpolated to (count, channels, size, size)."""
        coarse = self.draw_normal(count, channels, grid_size, grid_size)
        return functional.interpolate(coarse, (size, size), mode="bilinear", align_corners=True)

    def perturb_intensities(self, images: Tensor, strength: float) -> Tensor:
        """Randomise focus, gamma, gain, shading and noise; ``strength`` is in [0, 1]."""
        count, _, size, _ = images.shape
        blurred = blur_images(images, self.draw_uniform(count, 0.5, 0.7 + 1.5 * strength), radius=5)
        # Negative amounts sharpen.
        amount = self.draw_uniform(count, -0.7, 1.5).clamp(max=1) * self.draw_bernoulli(count, 0.4)
        images = torch.lerp(images, blurred, amount)
        asymmetry = self.draw_uniform(count, -0.4, 0.4) * strength
        images = images * torch.exp(asymmetry * torch.tanh(images / 2))
        log_gain = self.draw_uniform(count, -0.7, 0.7) + 0.2 * self.draw_smooth_field(
            count, size, 3
        )
        images = images * torch.exp(strength * log_gain)
        shading = self.draw_smooth_field(count, size, 3) * self.draw_uniform(count, 0, 0.25)
        noise_std = self.draw_log_uniform(count, 0.02, 0.4) * self.draw_bernoulli(count, 0.5)
        return images + strength * (shading + noise_std * self.draw_normal(*images.shape))


def blur_images(images: Tensor, sigma: Tensor, radius: int) -> Tensor:
    """Blur ``images`` (n, 1, height, width) with one Gaussian ``sigma`` each (n, 1, 1, 1)."""
    offsets = torch.arange(-radius, radius + 1, device=images.device)
    kernels = torch.softmax(-0.5 * (offsets / sigma) ** 2, dim=-1)
    channels = functional.pad(images.transpose(0, 1), [radius] * 4, mode="replicate")
    for kernel in (kernels, kernels.transpose(2, 3)):
        channels = functional.conv2d(channels, kernel, groups=len(images))
    return channels.transpose(0, 1)


class CropSampler:
    """Draw rotated, reflected, scaled and warped crops from training images.

    The images are stacked into one array, so that a batch is a single ``grid_sample`` call.

    Parameters
    ----------
    images : sequence of TrainingImage
        Each has at least one labelled pixel, and is drawn in proportion to its labelled area.
    augmenter : Augmenter
        Source of random numbers, and the device.
    """

    def __init__(self, images: Sequence[TrainingImage], augmenter: Augmenter) -> None:
        self.augmenter = augmenter
        device = augmenter.device
        height = sum(len(item.image) + 1 for item in images)
        width = max(item.image.shape[1] for item in images)
        self.atlas = torch.zeros(1, 6, height, width, device=device)
        centres, row_ranges, top = [], [], 0
        for item in images:
            bottom = top + len(item.image)
            channels = np.concatenate([[item.image], item.targets, [item.is_labelled]])
            self.atlas[0, :, top:bottom, : channels.shape[2]] = torch.from_numpy(channels).to(
                device
            )
            is_cell = item.is_labelled & (item.targets[FOREGROUND] > 0)
            cell_count = int(CELL_CENTRED_FRACTION * CENTRES_PER_IMAGE) if is_cell.any() else 0
            points = [self._draw_points(item.is_labelled, CENTRES_PER_IMAGE - cell_count)]
            if cell_count:
                points.append(self._draw_points(is_cell, cell_count))
            centres.append(torch.cat(points) + torch.tensor([0, top], device=device))
            row_ranges.append((top - 0.5, bottom - 0.5))
            top = bottom + 1
        self.centres = torch.stack(centres)
        self.row_ranges = torch.tensor(row_ranges, device=device)
        self.areas = torch.tensor([float(item.is_labelled.sum()) for item in images], device=device)
        self.atlas_size = torch.tensor([width, height], device=device).view(1, 2, 1, 1)

    def _draw_points(self, mask: NDArray[np.bool_], count: int) -> Tensor:
        points = torch.from_numpy(mask).to(self.augmenter.device).nonzero().flip(1)
        indices = (self.augmenter.draw_uniform(count).flatten() * len(points)).long()
        return points[indices.clamp(max=len(points) - 1)].float()

    def draw_batch(
        self, count: int, size: int, *, max_zoom: float, max_angle: float = math.pi
    ) -> Batch:
        """Return ``count`` crops of ``size`` pixels with unchanged intensities.

        Zoom is within a factor ``max_zoom``. Rotation is within ``max_angle`` radians; crops are
        reflected only if that is at least pi.
        """
        random = self.augmenter
        indices = torch.multinomial(self.areas, count, True, generator=random.generator)
        centre_indices = (random.draw_uniform(count).flatten() * (CENTRES_PER_IMAGE - 1)).long()
        centres = self.centres[indices, centre_indices].view(count, 2, 1, 1)
        row_ranges = self.row_ranges[indices].view(count, 2, 1, 1)

        angle = random.draw_uniform(count, -max_angle, max_angle)
        cos, sin = angle.cos(), angle.sin()
        # The product of two factors concentrates the zoom near 1.
        zoom = (
            random.draw_log_uniform(count, 1 / max_zoom, max_zoom)
            * random.draw_log_uniform(count, 1 / max_zoom, max_zoom)
        ).sqrt()
        aspect = random.draw_log_uniform(count, 0.87, 1.15)
        reflection = 1 - 2 * random.draw_bernoulli(count, 0.5 * (max_angle >= math.pi)).float()
        # Source displacement per crop pixel along the crop's x and y axes, which are orthogonal.
        x_axis = torch.cat([cos, sin], 1) * zoom * aspect * reflection
        y_axis = torch.cat([-sin, cos], 1) * zoom / aspect

        offsets = torch.arange(size, device=random.device) - (size - 1) / 2
        x = offsets + random.draw_uniform(count, -size / 3, size / 3)
        y = offsets[:, None] + random.draw_uniform(count, -size / 3, size / 3)
        warp = random.draw_smooth_field(count, size, size // 48 + 1, channels=2)
        points = centres + x * x_axis + y * y_axis + warp * zoom * random.draw_uniform(count, 0, 4)

        images = self._sample_atlas(self.atlas[:, :1], points, row_ranges)
        output_points = functional.avg_pool2d(points, OUTPUT_STRIDE)
        maps = self._sample_atlas(self.atlas[:, 1:], output_points, row_ranges)
        flow = maps[:, FLOW_X:4]
        rotated = torch.stack(
            [(flow * axis).sum(1) / axis.square().sum(1) for axis in (x_axis, y_axis)], 1
        )
        rotated = rotated * _compute_lengths(flow) / _compute_lengths(rotated).clamp(min=1e-6)
        weights = (maps[:, 4:] > 0.99).float()
        return Batch(images, torch.cat([maps[:, :FLOW_X], rotated], 1), weights)

    def _sample_atlas(self, channels: Tensor, points: Tensor, row_ranges: Tensor) -> Tensor:
        count, _, size, _ = points.shape
        grid = ((2 * points + 1) / self.atlas_size - 1).permute(0, 2, 3, 1)
        values = functional.grid_sample(channels, grid.reshape(1, -1, size, 2), align_corners=False)
        is_inside = (points[:, 1:] >= row_ranges[:, :1]) & (points[:, 1:] <= row_ranges[:, 1:])
        return values.view(-1, count, size, size).transpose(0, 1) * is_inside


def _compute_lengths(vectors: Tensor) -> Tensor:
    return torch.hypot(vectors[:, :1], vectors[:, 1:])
