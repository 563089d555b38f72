"""Detections from label images and binary masks."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from shapespace.core.errors import InputError
from shapespace.core.parallel import map_tasks
from shapespace.geometry.polygons import measure_polygons
from shapespace.geometry.tracing import TracedObjects, trace_objects
from shapespace.tracking import reasons
from shapespace.tracking.detections import Detections
from shapespace.tracking.polygons import find_contacts

# "bright" and "dark" are binary masks, named after the intensity of their foreground.
type MaskKind = Literal["labels", "bright", "dark"]

_SAMPLED_FRAME_COUNT = 5
# Fraction of a cell's area in its largest component, if the others are parts of its tail.
_MIN_BODY_FRACTION = 0.7
_BINARY_FOREGROUND_VALUES = {2**bit_depth - 1 for bit_depth in (1, 7, 8, 12, 15, 16)}


def trace_mask_frames(
    read_frame: Callable[[int], ArrayLike],
    frames: Sequence[int],
    *,
    stills: bool = False,
    step: str | None = "Tracing outlines",
) -> Detections:
    """Trace the label images or binary masks of one movie.

    Parameters
    ----------
    read_frame
        Returns the 2-D image of a frame number. It is called from several threads.
    frames
        The frame numbers to trace. The `MaskKind` is inferred from a sample of them.
    stills
        The frames are unrelated. If False, distant components of one label that are similar in
        size are read as sister cells that both have their mother's label.
    step
        The step name in progress events.

    Returns
    -------
    Detections
        With the label values in ``label`` and, unless the masks are binary, ``source_track``.
    """
    if not len(frames):
        return Detections.concat([])

    def read_labels(frame: int) -> np.ndarray:
        return _validate_label_image(read_frame(frame), frame)

    sample_indices = np.unique(np.linspace(0, len(frames) - 1, _SAMPLED_FRAME_COUNT).astype(int))
    kind = infer_mask_kind(read_labels(frames[index]) for index in sample_indices)
    split_sisters = len(frames) > 1 and not stills
    traced_frames = map_tasks(
        lambda frame: _trace_image(read_labels(frame), kind, split_sisters=split_sisters),
        frames,
        step=step if len(frames) > 1 else None,
    )
    return _build_detections(traced_frames, frames, kind)


def trace_label_stream(
    images: Iterable[np.ndarray],
    frames: Sequence[int],
    find_clumps: Callable[[np.ndarray], list[int]] | None = None,
) -> Detections:
    """Trace label ``images``, one per frame number in ``frames``, as a segmenter yields them.

    ``find_clumps(image)`` returns the labels that contain several cells; they are flagged as
    ``touching``.
    """
    if not len(frames):
        return Detections.concat([])

    def trace_frame(image: np.ndarray) -> TracedObjects:
        objects = _trace_image(image, "labels", split_sisters=False)
        is_clump = np.isin(objects.label, find_clumps(image) if find_clumps else [])
        return objects._replace(touching=objects.touching | is_clump)

    return _build_detections(map(trace_frame, images), frames, "labels")


def infer_mask_kind(images: Iterable[np.ndarray]) -> MaskKind:
    """Infer from sample frames whether a movie has labels or is binary, and its polarity.

    The background of a binary mask is the majority value on the image border.
    """
    values: set[int] = set()
    bright_border_excess = 0.0
    is_single_cell = []
    for image in images:
        minimum, maximum = image.min(), image.max()
        if minimum == maximum:
            continue
        values |= {int(minimum), int(maximum)}
        if len(values) > 2 or not _is_two_valued(image):
            return "labels"
        if minimum == 0 and maximum not in _BINARY_FOREGROUND_VALUES:
            return "labels"
        is_bright = image == maximum
        bright_border_excess += _compute_border_fraction(is_bright) - 0.5
        if maximum == 1 and image.dtype != bool:
            areas = np.bincount(_label_components(is_bright).ravel())[1:]
            if len(areas) > 1:
                has_body = areas.max() >= _MIN_BODY_FRACTION * areas.sum()
                is_single_cell.append(has_body and not trace_objects(is_bright).is_fragmented.any())
    if bright_border_excess > 0:
        return "dark"
    # Zeros and ones may also be a single label, whose detached tail must not become a cell.
    return "labels" if not values or (is_single_cell and all(is_single_cell)) else "bright"


def _build_detections(
    traced_frames: Iterable[TracedObjects], frames: Sequence[int], kind: MaskKind
) -> Detections:
    object_counts = []

    def count_objects() -> Iterator[TracedObjects]:
        for frame_objects in traced_frames:
            object_counts.append(len(frame_objects.label))
            yield frame_objects

    objects = TracedObjects.concat(count_objects())
    labels, object_frames = objects.label.astype(str), np.repeat(frames, object_counts)
    is_cell = objects.pixel_count >= reasons.MIN_PIXEL_COUNT
    measurements = measure_polygons(objects.polygons)
    is_near = find_contacts(objects.polygons, measurements, object_frames, is_cell)
    detections = Detections.from_polygons(
        objects.polygons,
        frame=object_frames,
        label=labels,
        source_track=labels if kind == "labels" else None,
        reason=np.where(objects.on_border, reasons.BORDER, reasons.get_mask_reasons(objects)),
        touching=objects.touching | is_near,
        hole_share=objects.hole_fraction,
        stray_share=objects.stray_fraction,
    )
    if kind == "labels":
        return detections
    return detections.with_note(
        f"Read as a binary mask of {kind} cells: one cell per connected component."
    )


def _validate_label_image(pixels: ArrayLike, frame: int) -> np.ndarray:
    image = np.asarray(pixels)
    if image.ndim != 2 or not image.size or image.dtype.kind not in "biuf":
        raise InputError(
            f"Frame {frame} has dtype {image.dtype} and shape {image.shape}, "
            "so it is not a 2-D label image."
        )
    if image.dtype.kind == "f" and not (np.isfinite(image) & (image == np.rint(image))).all():
        raise InputError(
            f"Frame {frame} has non-integer or missing values, so it is not a label image. "
            "If this is a raw image, segment it first."
        )
    if image.dtype.kind in "if" and image.min() < 0:
        raise InputError(
            f"Frame {frame} has negative values. Label the cells from 1, on a background of 0."
        )
    return image


def _compute_border_fraction(mask: np.ndarray) -> float:
    """Return the fraction of the outermost rows and columns of ``mask`` that is True."""
    return float(np.concatenate([*mask[[0, -1]], *mask.T[[0, -1]]]).mean())


def _is_two_valued(image: np.ndarray) -> bool:
    return bool(((image == image.min()) | (image == image.max())).all())


def _label_components(mask: np.ndarray) -> np.ndarray:
    """Label the 8-connected components of ``mask``."""
    from scipy import ndimage

    return np.asarray(ndimage.label(mask, np.ones((3, 3)))[0])


def _trace_image(image: np.ndarray, kind: MaskKind, *, split_sisters: bool) -> TracedObjects:
    # A frame that was not sampled may have several labels, which must not be merged.
    if kind != "labels" and _is_two_valued(image):
        foreground = image > image.min() if kind == "bright" else image < image.max()
        return trace_objects(_label_components(foreground))
    if (minimum := image.min()) > 0 and _compute_border_fraction(image == minimum) > 0.5:
        # Some programs, such as ilastik, use the first label for the background.
        image = image * (image != minimum)
    if int(image.max()) <= np.iinfo(np.int32).max:
        return trace_objects(image, split_sisters=split_sisters)
    # The tracer takes int32, so larger labels are replaced by their ranks.
    labels = np.union1d(np.zeros(1, image.dtype), image)
    objects = trace_objects(np.searchsorted(labels, image), split_sisters=split_sisters)
    return objects._replace(label=labels[objects.label].astype(np.int64))
