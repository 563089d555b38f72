"""The segmenter interface, the mean-shift segmenter, and their application to images and movies."""

import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Protocol, runtime_checkable

import cv2
import numpy as np
from numpy.typing import ArrayLike

from shapespace.core.errors import InputError
from shapespace.core.parallel import is_cluster_active, map_distributed, map_tasks
from shapespace.core.progress import iterate_with_progress
from shapespace.segmentation.background import correct_background
from shapespace.segmentation.foreground import MIN_OBJECT_PIXELS, find_foreground
from shapespace.segmentation.masks import iter_objects, label_components
from shapespace.segmentation.splitting import split_bodies
from shapespace.segmentation.temporal import make_labels_compact, split_by_previous_frame

_DEFAULT_SPATIAL_BANDWIDTH_PX = 3.0
_MIN_AREA_RATIO = 0.1  # to the median cell area; smaller objects are debris
_MAX_CONCURRENT_NETWORKS = 4  # each holds its activations, and OpenCV parallelizes it anyway

# An image is not bright cells on a dark background if its dark extreme exceeds both of these:
_MAX_DARK_NOISE_RATIO = 6.0  # SDs of the smoothed noise
_MAX_DARK_CONTRAST_RATIO = 0.15  # of the bright extreme
_EXTREME_QUANTILE = 0.001
_MIN_DARK_OBJECT_RATIO = 3.0  # of the dark to the bright extreme, relative to the local median
_MEDIAN_GRID_SIZE = 45


class Segmenter(Protocol):
    """Any callable from one image, shape (height, width), to its label image of that shape."""

    def __call__(self, image: np.ndarray, /) -> ArrayLike: ...


@runtime_checkable
class TrainedSegmenter(Segmenter, Protocol):
    """A thread-safe, picklable `Segmenter` with a model that a study can store."""

    def to_bytes(self) -> bytes:
        """Return the content of the model file."""

    def check_familiarity(self, image: ArrayLike) -> str | None:
        """Return a message if ``image`` is unlike the training images."""


@dataclass(frozen=True)
class MeanShiftSegmenter:
    """A `Segmenter` that runs `segment_image` with fixed options."""

    spatial_bandwidth: float | None = None
    range_bandwidth: float | None = None
    edge_level: float | None = None

    def __post_init__(self) -> None:
        if self.spatial_bandwidth is not None and not 1 <= self.spatial_bandwidth <= 50:
            raise InputError(
                f"The spatial bandwidth must be from 1 to 50 pixels, not {self.spatial_bandwidth}."
            )
        if self.range_bandwidth is not None and not 0 < self.range_bandwidth <= 100:
            raise InputError(
                "The range bandwidth must be above 0 and at most 100 lightness units, "
                f"not {self.range_bandwidth}."
            )
        if self.edge_level is not None and not 0 < self.edge_level < 1:
            raise InputError(
                "The edge level must be a fraction of the cell's brightness, between 0 and 1, "
                f"not {self.edge_level}."
            )

    def __call__(self, image: ArrayLike) -> np.ndarray:
        pixels = _rescale_intensity(validate_image(image))
        if pixels.size < MIN_OBJECT_PIXELS or not pixels.any():
            return np.zeros(pixels.shape, np.int32)
        interior, padding = _crop_padding(pixels)
        corrected = correct_background(interior)
        spatial_bandwidth = self.spatial_bandwidth or _DEFAULT_SPATIAL_BANDWIDTH_PX
        mask = find_foreground(corrected, spatial_bandwidth, self.range_bandwidth, self.edge_level)
        # Extend a cell that the padding truncates to the border, so that it is flagged as such.
        return np.pad(_label_cells(mask, corrected.smoothed), padding, mode="edge")


def segment_image(
    image: ArrayLike,
    *,
    spatial_bandwidth: float | None = None,
    range_bandwidth: float | None = None,
    edge_level: float | None = None,
    previous: ArrayLike | None = None,
) -> np.ndarray:
    """Segment bright cells on a dark background by mean shift.

    Parameters
    ----------
    image : array_like, shape (height, width)
        One plane, of any numeric type and offset.
    spatial_bandwidth : float, optional
        The radius of the mean-shift window, from 1 to 50 pixels. The default is 3.
    range_bandwidth : float, optional
        The half-height of that window in CIE lightness (0 to 100). The default is three SDs of the
        image's noise.
    edge_level : float, optional
        The fraction of a cell's brightness above the background at which it ends. The default
        includes dim lamellae, and 0.5 gives the bright body. Thin tails are included at any level.
    previous : array_like, shape (height, width), optional
        The labels of the previous frame. Cells that were separate there stay separate.

    Returns
    -------
    numpy.ndarray of int32, shape (height, width)
        Cells numbered from 1 on a background of 0. Cells on the border are included.

    Raises
    ------
    InputError
        If ``image`` is not one numeric plane, an option is out of range, or ``previous`` is not a
        label image of the same shape.

    Examples
    --------
    >>> image = np.random.default_rng(0).normal(100, 5, (80, 80))
    >>> image[20:50, 30:60] += 200
    >>> int(segment_image(image).max())
    1
    """
    labels = MeanShiftSegmenter(spatial_bandwidth, range_bandwidth, edge_level)(image)
    if previous is None:
        return labels
    previous = validate_labels(previous, labels.shape, "The previous frame")
    return split_by_previous_frame(labels, make_labels_compact(previous))[0]


def is_bright_on_dark(image: ArrayLike) -> bool:
    """Return whether mean shift suits ``image``. An image without cells counts as suitable.

    Phase contrast, DIC and brightfield have structures that are darker than the background. If
    these are frequent, the background fit follows them, so a median is tried as well.
    """
    pixels = _rescale_intensity(validate_image(image))
    if pixels.size < MIN_OBJECT_PIXELS or not pixels.any():
        return True
    pixels = _crop_padding(pixels)[0]
    corrected = correct_background(pixels)
    darkest, brightest = _measure_extremes(corrected.smoothed)
    noise_limit = _MAX_DARK_NOISE_RATIO * corrected.smoothed_noise
    if darkest > max(noise_limit, _MAX_DARK_CONTRAST_RATIO * brightest):
        return False
    return not _has_dark_objects(pixels)


def _measure_extremes(signal: np.ndarray) -> tuple[float, float]:
    """Return the magnitudes of the negative and the positive extreme of ``signal``."""
    low, high = np.quantile(signal[::2, ::2], [_EXTREME_QUANTILE, 1 - _EXTREME_QUANTILE])
    return -float(low), float(high)


def _has_dark_objects(pixels: np.ndarray) -> bool:
    """Return whether dark objects lie in one bright field, by comparison with the local median."""
    from scipy import ndimage

    blocks = cv2.resize(pixels, (_MEDIAN_GRID_SIZE,) * 2, interpolation=cv2.INTER_AREA)
    medians = ndimage.median_filter(blocks, _MEDIAN_GRID_SIZE // 3, mode="nearest")
    signal = cv2.GaussianBlur(pixels, (7, 7), 1) - cv2.resize(medians, pixels.shape[::-1])
    darkest, brightest = _measure_extremes(signal)
    if darkest <= _MIN_DARK_OBJECT_RATIO * max(brightest, 0):
        return False
    # Where bright cells cover most of the image, the median is a cell, but no cell spans it.
    components = label_components(signal > -darkest / 2)
    largest = components == np.bincount(components.ravel(), minlength=2)[1:].argmax() + 1
    return bool(largest.any(axis=0).all() and largest.any(axis=1).all())


def segment_frames(
    read_frame: Callable[[int], ArrayLike],
    frames: Sequence[int],
    segmenter: Segmenter = segment_image,
    *,
    step: str | None = "Segmenting",
) -> Iterator[np.ndarray]:
    """Yield each frame's independent label image in order, with only a few in memory at a time.

    Parameters
    ----------
    read_frame : callable
        Returns the image for a frame index. It is called from several threads.
    frames : sequence of int
        The frame indices.
    segmenter : callable
        Mean shift and a `TrainedSegmenter` run on the workers. Any other callable runs serially on
        the calling thread.
    step : str or None
        The name in progress events.
    """
    if isinstance(segmenter, TrainedSegmenter) and not is_cluster_active():
        slots = threading.Semaphore(_MAX_CONCURRENT_NETWORKS)

        def segment_frame(index: int) -> np.ndarray:
            with slots:
                return np.asarray(segmenter(np.asarray(read_frame(index))))

        return map_tasks(segment_frame, frames, step=step)
    if segmenter is segment_image or isinstance(segmenter, MeanShiftSegmenter | TrainedSegmenter):
        return map_distributed(
            segmenter, frames, load=lambda index: np.asarray(read_frame(index)), step=step
        )
    label_images = (_run_custom_segmenter(segmenter, read_frame(index), index) for index in frames)
    return iterate_with_progress(label_images, step, len(frames))


def validate_image(image: ArrayLike) -> np.ndarray:
    """Return ``image`` as an array. Raise InputError unless it is one non-empty numeric plane."""
    pixels = np.asarray(image)
    if pixels.ndim != 2 or not pixels.size or pixels.dtype.kind not in "biuf":
        raise InputError(
            f"The image has dtype {pixels.dtype} and shape {pixels.shape}, so it is not one plane "
            "of intensities. Pass one channel of one frame."
        )
    return pixels


def validate_labels(labels: ArrayLike, shape: tuple[int, ...], source: str) -> np.ndarray:
    """Return ``labels`` as an array of ``shape``, unmodified. ``source`` names it in errors."""
    if isinstance(labels, tuple):
        raise InputError(f"{source} is a tuple, not a label image. Select the labels from it.")
    array = np.asarray(labels)
    if array.shape != shape or array.dtype.kind not in "biuf":
        raise InputError(
            f"{source} has dtype {array.dtype} and shape {array.shape}. "
            f"It must be a label image of the image's shape, {shape}."
        )
    if array.dtype.kind == "f" and not (np.isfinite(array) & (array == np.rint(array))).all():
        raise InputError(
            f"{source} contains fractions or non-finite values, not cell labels. "
            "Threshold a probability map first."
        )
    if array.min() < 0:
        raise InputError(
            f"{source} contains negative values. Number the cells from 1, on a background of 0."
        )
    return array


def _run_custom_segmenter(segmenter: Segmenter, frame: ArrayLike, frame_index: int) -> np.ndarray:
    image = np.asarray(frame)
    source = f"The segmenter's result for frame {frame_index}"
    # Copy, since a segmenter may reuse its output buffer for the next frame.
    return validate_labels(segmenter(image), image.shape[:2], source).copy()


def _rescale_intensity(image: np.ndarray) -> np.ndarray:
    """Return ``image`` as float32 in [0, 1]. Non-finite values become 0."""
    # Subtract the offset before converting, since float32 could round the signal away.
    pixels = image.astype(np.result_type(image.dtype, np.float32))
    is_finite = np.isfinite(pixels)
    pixels -= pixels.min(where=is_finite, initial=np.finfo(pixels.dtype).max)
    pixels[~is_finite] = 0
    pixels /= pixels.max() or 1
    return np.ascontiguousarray(pixels, np.float32)


def _crop_padding(pixels: np.ndarray) -> tuple[np.ndarray, list[tuple[int, int]]]:
    """Remove the zero margins that drift correction leaves; also return their widths per axis."""
    rows, columns = (np.flatnonzero(pixels.any(axis=axis)) for axis in (1, 0))
    interior = pixels[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
    if interior.size < pixels.size / 2 or np.count_nonzero(interior) < 0.99 * interior.size:
        # The zeros are the background itself.
        return pixels, [(0, 0), (0, 0)]
    height, width = pixels.shape
    return interior, [(rows[0], height - 1 - rows[-1]), (columns[0], width - 1 - columns[-1])]


def _label_cells(mask: np.ndarray, signal: np.ndarray) -> np.ndarray:
    """Split the components of ``mask`` into cells, remove debris, and label the rest from 1."""
    components = [
        (box, component)
        for _, box, component in iter_objects(label_components(mask))
        if component.sum() >= MIN_OBJECT_PIXELS
    ]
    body_labels = map_tasks(lambda task: split_bodies(task[1], signal[task[0]]), components)
    # A cell's box is relative to its component's box.
    cells = [
        (component_box, cell_box, cell_mask)
        for (component_box, _), bodies in zip(components, body_labels, strict=True)
        for _, cell_box, cell_mask in iter_objects(bodies)
    ]
    labels = np.zeros(mask.shape, np.int32)
    if not cells:
        return labels
    areas = np.array([cell_mask.sum() for _, _, cell_mask in cells])
    # Weighted by radius, so that neither many specks nor one very large object dominates.
    median_area = np.quantile(areas, 0.5, weights=np.sqrt(areas), method="inverted_cdf")
    included = np.flatnonzero(areas >= max(_MIN_AREA_RATIO * median_area, MIN_OBJECT_PIXELS))
    for label, index in enumerate(included, start=1):
        component_box, cell_box, cell_mask = cells[index]
        labels[component_box][cell_box][cell_mask] = label
    return labels
