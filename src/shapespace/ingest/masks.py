"""Decide what the pixels of a mask mean: labels, classes or probabilities, and trace the cells."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from shapespace.core.errors import InputError
from shapespace.ingest.raw_images import get_raw_channel_names
from shapespace.io.images.labels import convert_to_labels
from shapespace.io.images.mask_exports import is_class_map_name, is_probability_name
from shapespace.io.images.series import ImageSeries, is_lossy_image
from shapespace.settings import ReadOptions
from shapespace.tracking.detections import Detections
from shapespace.tracking.shared_labels import (
    ValueSummary,
    find_background,
    has_shared_labels,
    summarise_values,
    trace_foreground,
    trace_labelled_cells,
)

_MAX_CLASS_COUNT = 16
_MIN_COLOURING_VALUE_COUNT = 4  # Four values give all adjacent cells different ones.
_MAX_SUM_ERROR = 0.02
_MIN_CLASS_AREA_RATIO = 2  # between typical components, for two values to be different things


class _ProbabilityMap(NamedTuple):
    full_scale: float  # the pixel value of probability 1
    border_fractions: list[float]  # of the image border that each class covers


def list_candidate_channels(series: ImageSeries, options: ReadOptions) -> Sequence[int]:
    """Return the stored channels that ``options.channel`` allows, or raise InputError.

    If the pixels of a single channel have several samples, ``options.channel`` selects a sample.
    """
    if options.channel is None:
        return range(len(series.channel_names))
    index = series.get_channel_index(options.channel, _get_plane_names(series))
    return [0 if _has_sample_planes(series) else index]


def is_probability_map(series: ImageSeries, options: ReadOptions) -> bool:
    """Return whether the pixels of ``series`` are the probabilities of one or more classes."""
    return _inspect_probabilities(series, options) is not None


def trace_masks(
    series: ImageSeries,
    channel_index: int,
    frames: Sequence[int],
    options: ReadOptions,
    *,
    stills: bool,
) -> Detections:
    """Trace the cells in ``frames`` of a label image, class map or probability map."""
    if (probabilities := _inspect_probabilities(series, options)) is not None:
        return _trace_probabilities(series, probabilities, frames, options)

    @lru_cache(maxsize=1)
    def read_labels(frame: int) -> np.ndarray:
        return convert_to_labels(series.read_frame(frame, channel_index))

    cell_class = options.cell_class
    if cell_class is None and frames:
        for frame in dict.fromkeys([frames[0], frames[len(frames) // 2], frames[-1]]):
            image = read_labels(frame)
            cell_class = _infer_cell_class(image, series.files[0].name)
            # Later frames may have more classes, or daughter cells that share their mother's label.
            if cell_class is not None or image.min() == 0 < image.max():
                break
    if cell_class is None or cell_class == "all":
        return trace_labelled_cells(read_labels, frames, stills=stills)
    return trace_foreground(lambda frame: read_labels(frame) == cell_class, frames).with_note(
        f"Read as a class map: each connected component of value {cell_class} is a cell. "
        "--cell-class picks another value."
    )


def _infer_cell_class(image: np.ndarray, file_name: str) -> int | None:
    """Return the value of the cells in a class map, or None if every value marks cells."""
    if not (is_class_map_name(file_name) or has_shared_labels(image)):
        return None
    classes = summarise_values(image)
    if not 1 < len(classes) <= _MAX_CLASS_COUNT:
        return None
    *others, largest = sorted(classes, key=lambda item: item.typical_area)
    if image.min() == 0:
        are_alike = largest.typical_area < _MIN_CLASS_AREA_RATIO * others[0].typical_area
        # A class of nuclei or of boundaries always touches another.
        are_apart = all(item.touching_fraction < 0.8 for item in classes)
        if len(classes) >= _MIN_COLOURING_VALUE_COUNT or (are_alike and are_apart):
            return None
    elif find_background(image) and all(_is_debris(item, largest) for item in others):
        return largest.value
    listing = "; ".join(
        f"value {item.value} has {item.cell_count:,} objects of about {item.typical_area:,.0f} px"
        for item in classes
    )
    raise InputError(
        f"its pixel values are classes, not cells: {listing}. Give --cell-class with the value of "
        "the cells, or --cell-class all if every value marks cells."
    )


def _is_debris(candidate: ValueSummary, cells: ValueSummary) -> bool:
    return (
        candidate.cell_count < cells.cell_count
        and _MIN_CLASS_AREA_RATIO * candidate.typical_area <= cells.typical_area
        and candidate.touching_fraction < 0.5
    )


def _has_sample_planes(series: ImageSeries) -> bool:
    return len(series.channel_names) == 1 and series.samples_per_pixel > 1


def _get_plane_names(series: ImageSeries) -> tuple[str, ...]:
    if not _has_sample_planes(series):
        return series.channel_names
    colours = get_raw_channel_names(series) if series.samples_per_pixel > 2 else ()
    return (*colours, *map(str, range(len(colours), series.samples_per_pixel)))


def _read_class_plane(series: ImageSeries, frame: int, class_index: int) -> np.ndarray:
    if _has_sample_planes(series):
        return series.read_frame(frame)[..., class_index]
    return np.atleast_3d(series.read_frame(frame, class_index))[..., 0]


def _inspect_probabilities(series: ImageSeries, options: ReadOptions) -> _ProbabilityMap | None:
    """Describe the middle frame as a probability map, or return None if it is not one."""
    class_count = len(_get_plane_names(series))
    is_lossy = is_lossy_image(series.files[0])
    is_declared = options.images == "probabilities" or (is_lossy and options.images == "labels")
    if not is_declared and (class_count > _MAX_CLASS_COUNT or options.cell_class is not None):
        return None
    frame = series.frames[len(series.frames) // 2]
    if _has_sample_planes(series):
        planes = list(np.moveaxis(series.read_frame(frame), -1, 0))
    else:
        planes = [_read_class_plane(series, frame, index) for index in range(class_count)]
    if len(planes) > 1 and all(np.array_equal(plane, planes[0]) for plane in planes[1:3]):
        planes = planes[:1]  # grey, stored as RGB
    is_named = is_probability_name(series.files[0].name)
    if len(planes) == 1 and planes[0].dtype.kind != "f" and not (is_declared or is_named):
        return None
    maximum = max(float(plane.max()) for plane in planes)
    full_scales = (1 + _MAX_SUM_ERROR, 255, 65535)
    full_scale = int(next((scale for scale in full_scales if maximum <= scale), 0))
    if not full_scale or not all(plane.min() >= 0 for plane in planes):
        if is_declared:
            raise InputError(
                f"{series.files[0]}: has negative, missing or very large values, so they are not "
                "probabilities. Scale them to the range from 0 to 1."
            )
        return None
    if not (is_declared or _are_probabilities(planes, full_scale, is_named=is_named)):
        return None
    borders = (np.concatenate([*plane[[0, -1]], *plane.T[[0, -1]]]) for plane in planes)
    return _ProbabilityMap(full_scale, [(border > full_scale / 2).mean() for border in borders])


def _are_probabilities(planes: list[np.ndarray], full_scale: int, *, is_named: bool) -> bool:
    if len(planes) > 1:
        total = sum(plane[::4, ::4].astype(np.float32) for plane in planes) / full_scale
        is_constant = any(plane.min() == full_scale for plane in planes)  # an alpha channel
        if is_constant or not (np.abs(total - 1) <= _MAX_SUM_ERROR).all():
            return False
        # Cells in pure colours sum to a constant too.
        return is_named or any(((plane > 0) & (plane < full_scale)).any() for plane in planes)
    (plane,) = planes
    if full_scale == 1 and (plane == np.rint(plane)).all():
        return False  # a binary mask
    if is_named:
        return bool(plane.max() > 0.9 * full_scale)
    # A classifier is certain of most pixels, unlike a camera image that was scaled to 0 to 1.
    low, high = plane[plane <= 0.25], plane[plane > 0.75]
    uncertain_count = plane.size - low.size - high.size
    return bool(
        full_scale == 1
        and low.size
        and uncertain_count < high.size
        and np.median(low) < 0.05
        and np.median(high) > 0.9
    )


def _trace_probabilities(
    series: ImageSeries, probabilities: _ProbabilityMap, frames: Sequence[int], options: ReadOptions
) -> Detections:
    fractions = probabilities.border_fractions
    if options.channel is not None:
        class_index = series.get_channel_index(options.channel, _get_plane_names(series))
    elif len(fractions) == 1 or (len(fractions) == 2 and max(fractions) > 0.75):
        class_index = int(np.argmin(fractions))
    else:
        listing = ", ".join(f"{index}: {fraction:.0%}" for index, fraction in enumerate(fractions))
        raise InputError(
            f"has the probabilities of {len(fractions)} classes. Give --channel with the class of "
            f"the cells. The classes cover these fractions of the image's edge: {listing}."
        )
    threshold = probabilities.full_scale / 2
    detections = trace_foreground(
        lambda frame: _read_class_plane(series, frame, class_index) > threshold, frames
    )
    return detections.with_note(
        f"Read as a probability map: each connected component above {threshold:g} in channel "
        f"{class_index} is a cell. --channel picks another class, and --images raw segments it."
    )
