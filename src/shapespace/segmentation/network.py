"""Segmentation with a convolutional network, executed by OpenCV without PyTorch."""

from __future__ import annotations

import itertools
import os
import queue
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import onnx
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage

from shapespace.core.errors import InputError
from shapespace.segmentation.network_maps import decode_maps
from shapespace.segmentation.network_model import (
    OUTPUT_STRIDE,
    SIZE_MULTIPLE,
    ModelMetadata,
    encode_model,
    read_model,
)
from shapespace.segmentation.scores import SegmentationScore

BUILT_IN_MODEL = "phase-contrast"
WEIGHTS_DIRECTORY = Path(__file__).parent / "weights"

# Both are multiples of SIZE_MULTIPLE, so every tile has the sampling grid of the whole image.
TILE_SIZE = 1280
TILE_MARGIN = 160
BACKGROUND_BLOCK_SIZE = 32
MIN_SCALE, MAX_SCALE = 0.05, 4.0
MAX_APPEARANCE_DISTANCE = 0.55
MIN_FAMILIAR_CONFIDENCE = 0.6


@dataclass(frozen=True)
class NetworkPrediction:
    """The result of `NetworkSegmenter.predict`.

    Attributes
    ----------
    labels : ndarray of int32, shape (height, width)
        Cells numbered from 1, border cells included; 0 is background.
    confidence : float
        Mean over the predicted foreground of its probability times the length of its flow, in
        [0, 1]; 0 without foreground. Frames with the lowest values are the first to correct.
    """

    labels: NDArray[np.int32]
    confidence: float


class NetworkSegmenter:
    """A trained network that maps an image to a label image.

    Instances are immutable, thread-safe and picklable. Use `load` or `train_segmenter` to get one.

    Parameters
    ----------
    network : onnx.ModelProto
        The graph and its weights.
    metadata : ModelMetadata
        Input scale, appearance of the training images and provenance.
    """

    def __init__(self, network: onnx.ModelProto, metadata: ModelMetadata) -> None:
        self.network = network
        self.metadata = metadata
        # An OpenCV network holds its activations, so concurrent calls each need their own.
        self._idle_engines: queue.SimpleQueue[cv2.dnn.Net] = queue.SimpleQueue()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.network, self.metadata)

    @classmethod
    def load(
        cls, model: str | os.PathLike[str] = BUILT_IN_MODEL, *, cell_diameter: float | None = None
    ) -> NetworkSegmenter:
        """Load the built-in model or a model file.

        Parameters
        ----------
        model : str or path
            ``"phase-contrast"``, or the path of a file written by `save`.
        cell_diameter : float, optional
            Typical equivalent diameter of the cells, in pixels. Images are resized so that it
            matches the training cells. By default images have the magnification of training.

        Returns
        -------
        NetworkSegmenter

        Raises
        ------
        InputError
            If the file is missing, damaged or too new, or ``cell_diameter`` is out of range.
        """
        path = WEIGHTS_DIRECTORY / f"{model}.onnx" if model == BUILT_IN_MODEL else Path(model)
        network, metadata = read_model(path)
        if cell_diameter is not None:
            lowest, highest = metadata.cell_diameter / MAX_SCALE, metadata.cell_diameter / MIN_SCALE
            if not lowest <= cell_diameter <= highest:
                raise InputError(
                    f"cell_diameter={cell_diameter} is out of range; this model accepts "
                    f"{lowest:.0f} to {highest:.0f} pixels."
                )
            metadata = replace(metadata, scale=metadata.cell_diameter / cell_diameter)
        return cls(network, metadata)

    def to_bytes(self) -> bytes:
        """Return the content of the model file. Equal models give equal bytes."""
        return encode_model(self.network, self.metadata)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model as one ONNX file, replacing any existing file atomically.

        Parameters
        ----------
        path : str or path
            Name of the file; no suffix is added. Missing parent directories are created.

        Raises
        ------
        OSError
            If the file cannot be written.
        """
        path = Path(path)
        path.parent.mkdir(parents=True, exist_ok=True)
        temporary_path = path.with_name(f".{path.name}.{os.urandom(4).hex()}.tmp")
        try:
            temporary_path.write_bytes(self.to_bytes())
            temporary_path.replace(path)
        finally:
            temporary_path.unlink(missing_ok=True)

    @property
    def validation_score(self) -> SegmentationScore | None:
        """Score on labelled cells that were held out of training; None if there were too few."""
        score = self.metadata.training.get("validation_score")
        return SegmentationScore(**score) if score else None

    @property
    def initial_score(self) -> SegmentationScore | None:
        """Score of the initial model on the cells of `validation_score`, before fine-tuning."""
        score = self.metadata.training.get("initial_score")
        return SegmentationScore(**score) if score else None

    def __call__(self, image: ArrayLike) -> NDArray[np.int32]:
        """Return the label image of ``image``; see `predict`."""
        return self.predict(image).labels

    def predict(self, image: ArrayLike) -> NetworkPrediction:
        """Segment one image.

        Parameters
        ----------
        image : array_like, shape (height, width)
            Intensities of any real type and range. Non-finite pixels count as background.

        Returns
        -------
        NetworkPrediction
            The label image and the network's confidence.

        Raises
        ------
        InputError
            If ``image`` is not a non-empty 2-D array of real numbers.
        """
        image = validate_image(image)
        normalized = normalize_image(image, self.metadata.scale)
        if not normalized.any():
            return NetworkPrediction(np.zeros(image.shape, np.int32), 0.0)
        ratio_y, ratio_x = np.divide(normalized.shape, image.shape) / OUTPUT_STRIDE
        maps = self.compute_maps(normalized)
        return NetworkPrediction(*decode_maps(maps, image.shape, (ratio_y, ratio_x)))

    def check_familiarity(self, image: ArrayLike) -> str | None:
        """Test whether an image is like the training images.

        Parameters
        ----------
        image : array_like, shape (height, width)
            A representative frame that contains cells.

        Returns
        -------
        str or None
            None if it is. Otherwise a message for the user, with the cause and the remedy.

        Raises
        ------
        InputError
            If ``image`` is not a non-empty 2-D array of real numbers.
        """
        distance = self.measure_appearance_distance(image)
        if distance > MAX_APPEARANCE_DISTANCE:
            cause = f"appearance distance {distance:.2f}, limit {MAX_APPEARANCE_DISTANCE}"
        elif (confidence := self.predict(image).confidence) < MIN_FAMILIAR_CONFIDENCE:
            cause = f"confidence {confidence:.2f}, minimum {MIN_FAMILIAR_CONFIDENCE}"
        else:
            return None
        return (
            f"The image is unlike the network's training images ({cause}), so its outlines may be "
            "wrong. Label one frame, run `shapespace train`, and pass the model to --segmenter."
        )

    def measure_appearance_distance(self, image: ArrayLike) -> float:
        """Return the `describe_appearance` distance of ``image`` to the nearest training image."""
        appearance = describe_appearance(
            normalize_image(validate_image(image), self.metadata.scale)
        )
        references = np.reshape(self.metadata.appearances, (-1, len(appearance)))
        return float(np.linalg.norm(references - appearance, axis=1).min(initial=np.inf))

    def compute_maps(
        self, normalized: NDArray[np.float32], tile_size: int = TILE_SIZE
    ) -> NDArray[np.float32]:
        """Run the network on the result of `normalize_image`, in overlapping tiles.

        The result has shape (4, ceil(height / 2), ceil(width / 2)).
        """
        height, width = normalized.shape
        maps = np.empty((4, -(-height // OUTPUT_STRIDE), -(-width // OUTPUT_STRIDE)), np.float32)
        try:
            engine = self._idle_engines.get_nowait()
        except queue.Empty:
            engine = cv2.dnn.readNetFromONNX(np.frombuffer(self.to_bytes(), np.uint8))
        for (rows, map_rows, tile_rows), (columns, map_columns, tile_columns) in itertools.product(
            _split_axis(height, tile_size), _split_axis(width, tile_size)
        ):
            tile = np.arcsinh(normalized[rows, columns])
            tile = np.pad(tile, [(0, -size % SIZE_MULTIPLE) for size in tile.shape])
            engine.setInput(tile[None, None])
            maps[:, map_rows, map_columns] = engine.forward()[0, :, tile_rows, tile_columns]
        self._idle_engines.put(engine)
        return maps


def _split_axis(size: int, tile_size: int) -> list[tuple[slice, slice, slice]]:
    """Return, per tile: its input range, and its interior in the maps and in the tile's output."""
    block_count = -(-size // SIZE_MULTIPLE)
    overlap = 2 * TILE_MARGIN
    tile_count = max(-(-(size - overlap) // (tile_size - overlap)), 1)
    step = -(-(block_count - overlap // SIZE_MULTIPLE) // tile_count) * SIZE_MULTIPLE
    ranges = []
    for index in range(tile_count):
        start = index * step
        is_last = index == tile_count - 1
        stop = size if is_last else start + step + overlap
        first = (start + TILE_MARGIN) // OUTPUT_STRIDE if index else 0
        last = -(-(size if is_last else stop - TILE_MARGIN) // OUTPUT_STRIDE)
        offset = start // OUTPUT_STRIDE
        ranges.append(
            (slice(start, stop), slice(first, last), slice(first - offset, last - offset))
        )
    return ranges


def validate_image(image: ArrayLike, name: str = "image") -> NDArray[Any]:
    """Return ``image`` as an array; raise `InputError` unless it is 2-D, real and non-empty."""
    array = np.asarray(image)
    if array.ndim != 2 or array.size == 0 or array.dtype.kind not in "biuf":
        raise InputError(
            f"{name} has shape {array.shape} and dtype {array.dtype}; expected a non-empty 2-D "
            "array of real numbers. Select one frame and one channel."
        )
    return array


def normalize_image(image: NDArray[Any], scale: float) -> NDArray[np.float32]:
    """Resize ``image`` by ``scale``, subtract its background and divide by its contrast.

    The result does not depend on gain or offset. Stored models rely on this definition, so a change
    needs a new format version.
    """
    values = image.astype(np.float32)
    if not (is_finite := np.isfinite(values)).all():
        values[~is_finite] = np.median(values[is_finite]) if is_finite.any() else 0
    values -= values.min()
    if scale != 1:
        size = [max(round(side * scale), 1) for side in values.shape[::-1]]
        interpolation = cv2.INTER_AREA if scale < 1 else cv2.INTER_CUBIC
        values = np.asarray(cv2.resize(values, size, interpolation=interpolation), np.float32)

    grid_size = [-(-side // BACKGROUND_BLOCK_SIZE) for side in values.shape[::-1]]
    blocks = cv2.resize(values, grid_size, interpolation=cv2.INTER_AREA)
    background = ndimage.gaussian_filter(ndimage.median_filter(blocks, 9), 1.5, mode="nearest")
    values -= cv2.resize(background, values.shape[::-1], interpolation=cv2.INTER_LINEAR)

    stride = max(int(np.sqrt(values.size / 2**16)), 1)
    median, high, extreme = np.percentile(np.abs(values[::stride, ::stride]), [50, 99, 99.9])
    # `extreme` sets the contrast where cells are sparse, `median` where there is only noise.
    contrast = max(high / 3, extreme / 12, median * 5)
    values /= contrast or np.abs(values).max() or 1
    return values


def describe_appearance(normalized: NDArray[np.float32]) -> NDArray[np.float64]:
    """Return the relative log amplitude and the asymmetry of five octave bands, shape (10,).

    Both are dominated by the cells, so they vary with the contrast method, focus and magnification
    and little with cell density. Stored models rely on this definition.
    """
    level: NDArray[Any] = cv2.GaussianBlur(np.arcsinh(normalized), (0, 0), 0.7)
    amplitudes, asymmetries = [], []
    for _ in range(5):
        band = (level - cv2.GaussianBlur(level, (0, 0), 1.5)).ravel()
        cubes = band * band * band
        moment = np.abs(cubes).mean(dtype=np.float64) + 1e-12
        amplitudes.append(np.log(moment) / 3)
        asymmetries.append(cubes.mean(dtype=np.float64) / moment)
        level = cv2.pyrDown(level)
    return np.concatenate([np.subtract(amplitudes, np.mean(amplitudes)), asymmetries])
