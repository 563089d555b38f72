"""The segmentation network as an ONNX graph, and its file format.

A model file is a standard ONNX file, so it contains its own architecture and no pickle. Inference
(OpenCV) and training (PyTorch) both execute the stored graph, so a file remains usable when the
default architecture changes.

Format version 1:

- The operators are those in ``SUPPORTED_OPERATORS``. Weights are stored as float16.
- The input ``image`` has shape (n, 1, height, width), both sides multiples of ``SIZE_MULTIPLE``,
  and holds ``asinh(normalize_image(image, scale))``.
- The output ``maps`` has shape (n, 4, height / 2, width / 2): the foreground logit, the logit of
  contact between two cells, and the x and y components of the flow towards the cell's centre.
- The metadata property ``shapespace`` is JSON: ``format_version`` and the `ModelMetadata` fields.
"""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from google.protobuf.message import DecodeError
from numpy.typing import NDArray
from onnx import helper, numpy_helper

from shapespace.core.errors import InputError

FORMAT_VERSION = 1
METADATA_KEY = "shapespace"
SUPPORTED_OPERATORS = frozenset({"Add", "Cast", "Constant", "Conv", "Relu", "Resize"})
SIZE_MULTIPLE = 32
OUTPUT_STRIDE = 2
MAX_FILE_BYTES = 2**28
FLOAT16_SUFFIX = ".float16"


@dataclass(frozen=True)
class ModelMetadata:
    """What a model file stores beside its graph. The field names are part of the file format.

    Attributes
    ----------
    scale : float
        Factor by which images are resized before inference.
    cell_diameter : float
        Median equivalent diameter of the training cells after resizing, in pixels.
    appearances : list of list of float
        `describe_appearance` of the training images.
    training : dict
        Provenance: data, settings and validation scores. Inference does not read it.
    """

    scale: float = 1.0
    cell_diameter: float = 50.0
    appearances: list[list[float]] = field(default_factory=list)
    training: dict[str, Any] = field(default_factory=dict)


class _GraphBuilder:
    """Accumulate ONNX nodes and randomly initialised weights."""

    def __init__(self, random_state: int) -> None:
        self.rng = np.random.default_rng(random_state)
        self.nodes: list[onnx.NodeProto] = []
        self.weights: list[onnx.TensorProto] = []
        self.channel_counts = {"image": 1}

    def add_node(self, operator: str, inputs: list[str], **attributes: Any) -> str:
        output = f"{operator.lower()}{len(self.nodes)}"
        self.nodes.append(helper.make_node(operator, inputs, [output], output, **attributes))
        self.channel_counts[output] = self.channel_counts.get(inputs[0], 0) if inputs else 0
        return output

    def add_weight(self, values: NDArray[np.float64]) -> str:
        name = f"weight{len(self.weights)}"
        stored_name = name + FLOAT16_SUFFIX
        self.weights.append(numpy_helper.from_array(values.astype(np.float16), stored_name))
        self.nodes.append(
            helper.make_node("Cast", [stored_name], [name], to=onnx.TensorProto.FLOAT)
        )
        return name

    def add_convolution(
        self, source: str, width: int, size: int = 3, stride: int = 1, gain: float = 1.0
    ) -> str:
        shape = (width, self.channel_counts[source], size, size)
        std = gain * np.sqrt(2 / np.prod(shape[1:]))
        weights = [
            self.add_weight(self.rng.normal(0, std, shape)),
            self.add_weight(np.zeros(width)),
        ]
        output = self.add_node(
            "Conv",
            [source, *weights],
            kernel_shape=[size, size],
            strides=[stride, stride],
            pads=[(size - 1) // 2] * 4,
        )
        self.channel_counts[output] = width
        return output

    def add_relu(self, source: str) -> str:
        return self.add_node("Relu", [source])

    def add_residual_blocks(self, source: str, block_count: int) -> str:
        width = self.channel_counts[source]
        for _ in range(block_count):
            hidden = self.add_relu(self.add_convolution(source, width))
            # A small initial residual keeps activations bounded without normalisation layers.
            residual = self.add_convolution(hidden, width, gain=0.1)
            source = self.add_relu(self.add_node("Add", [residual, source]))
        return source

    def add_upsampling(self, source: str) -> str:
        factors = numpy_helper.from_array(np.array([1, 1, 2, 2], np.float32))
        return self.add_node(
            "Resize",
            [source, "", self.add_node("Constant", [], value=factors)],
            mode="nearest",
            nearest_mode="floor",
            coordinate_transformation_mode="asymmetric",
        )


def build_network(
    widths: Sequence[int] = (16, 32, 64, 96, 128),
    encoder_blocks: Sequence[int] = (0, 1, 1, 2, 2),
    decoder_blocks: Sequence[int] = (0, 1, 1, 1),
    *,
    random_state: int = 0,
) -> onnx.ModelProto:
    """Build a residual U-Net with random weights.

    Parameters
    ----------
    widths : sequence of int
        Channels at strides 2, 4, 8, 16 and 32.
    encoder_blocks, decoder_blocks : sequence of int
        Residual blocks at each stride. The decoder has no entry for the last stride.
    random_state : int
        Seed of the weights.

    Returns
    -------
    onnx.ModelProto
        A graph in the format that this module describes, without metadata.
    """
    builder = _GraphBuilder(random_state)
    features, skips = "image", []
    for width, block_count in zip(widths, encoder_blocks, strict=True):
        size = 6 if features == "image" else 3
        features = builder.add_relu(builder.add_convolution(features, width, size, stride=2))
        features = builder.add_residual_blocks(features, block_count)
        skips.append(features)
    for skip, block_count in reversed(list(zip(skips[:-1], decoder_blocks, strict=True))):
        features = builder.add_convolution(features, builder.channel_counts[skip], 1, gain=0.5)
        features = builder.add_node("Add", [builder.add_upsampling(features), skip])
        features = builder.add_residual_blocks(features, block_count)
    features = builder.add_relu(builder.add_convolution(features, widths[0]))
    builder.add_convolution(features, 4, 1, gain=0.1)
    builder.nodes[-1].output[0] = "maps"
    float_type = onnx.TensorProto.FLOAT
    graph = helper.make_graph(
        builder.nodes,
        "shapespace-segmenter",
        [helper.make_tensor_value_info("image", float_type, ["n", 1, "height", "width"])],
        [helper.make_tensor_value_info("maps", float_type, ["n", 4, "rows", "columns"])],
        builder.weights,
    )
    return helper.make_model(
        graph, producer_name="shapespace", ir_version=8, opset_imports=[helper.make_opsetid("", 17)]
    )


def get_weights(network: onnx.ModelProto) -> dict[str, NDArray[np.float32]]:
    """Return the weights of ``network``, keyed by the names that its convolutions use."""
    return {
        tensor.name.removesuffix(FLOAT16_SUFFIX): numpy_helper.to_array(tensor).astype(np.float32)
        for tensor in network.graph.initializer
    }


def replace_weights(
    network: onnx.ModelProto, weights: Mapping[str, NDArray[np.float32]]
) -> onnx.ModelProto:
    """Return a copy of ``network`` with ``weights`` (see `get_weights`) rounded to float16."""
    result = onnx.ModelProto()
    result.CopyFrom(network)
    for tensor in result.graph.initializer:
        values = weights[tensor.name.removesuffix(FLOAT16_SUFFIX)]
        tensor.CopyFrom(numpy_helper.from_array(values.astype(np.float16), tensor.name))
    return result


def encode_model(network: onnx.ModelProto, metadata: ModelMetadata) -> bytes:
    """Return the content of the model file for ``network`` and ``metadata``."""
    result = onnx.ModelProto()
    result.CopyFrom(network)
    properties = {"format_version": FORMAT_VERSION, **asdict(metadata)}
    helper.set_model_props(result, {METADATA_KEY: json.dumps(properties, sort_keys=True)})
    return bytes(result.SerializeToString())


def read_model(path: Path) -> tuple[onnx.ModelProto, ModelMetadata]:
    """Read and validate a model file.

    Raises
    ------
    InputError
        If ``path`` is missing, is not a model file, is damaged, or has a newer format version.
    """
    remedy = "Pass 'phase-contrast', or a file written by `shapespace train`."
    if not path.is_file():
        raise InputError(f"{path}: model file not found. {remedy}")
    try:
        if path.stat().st_size > MAX_FILE_BYTES:
            raise ValueError(f"larger than {MAX_FILE_BYTES} bytes")
        network = onnx.load_model_from_string(path.read_bytes())
        entries = {entry.key: entry.value for entry in network.metadata_props}
        if METADATA_KEY not in entries:
            raise ValueError(f"no {METADATA_KEY!r} metadata")
        properties = dict(json.loads(entries[METADATA_KEY]))
        version = int(properties.pop("format_version"))
        if version <= FORMAT_VERSION:
            metadata = ModelMetadata(**properties)
            _validate_model(network, metadata)
            return network, metadata
    except (DecodeError, KeyError, TypeError, ValueError, onnx.checker.ValidationError) as error:
        raise InputError(f"{path}: not a valid shapespace model ({error}). {remedy}") from error
    raise InputError(
        f"{path}: the model has format version {version}, and this release reads up to "
        f"{FORMAT_VERSION}. Upgrade shapespace."
    )


def _validate_model(network: onnx.ModelProto, metadata: ModelMetadata) -> None:
    if unsupported := {node.op_type for node in network.graph.node} - SUPPORTED_OPERATORS:
        raise ValueError(f"unsupported operators {sorted(unsupported)}")
    if any(tensor.external_data for tensor in network.graph.initializer):
        raise ValueError("weights refer to external files")
    onnx.checker.check_model(network)
    if not all(np.isfinite(values).all() for values in get_weights(network).values()):
        raise ValueError("weights are not finite")
    if not (0 < metadata.scale < np.inf and 0 < metadata.cell_diameter < np.inf):
        raise ValueError("scale and cell_diameter must be positive")
