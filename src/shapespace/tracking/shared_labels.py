"""Masks in which separate cells share a pixel value: reused labels, and classes of pixels."""

from collections.abc import Callable, Sequence
from functools import lru_cache
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from shapespace.geometry.tracing import (
    MAX_BRIDGE_LENGTH,
    MIN_SISTER_AREA_RATIO,
    Contours,
    trace_contours,
)
from shapespace.tracking import reasons
from shapespace.tracking.detections import Detections
from shapespace.tracking.masks import infer_mask_kind, trace_mask_frames

_MIN_CELL_PIXELS = 30  # smaller components are no evidence for or against shared labels
# These are fractions of the typical component's area.
_MAX_SPECK_AREA = 0.05
_MAX_CLASS_FRAGMENT_AREA = 0.1
_MAX_TAIL_AREA = 0.2
_MIN_SEPARATE_CELL_GAP = 3  # in cell widths: no detached tail is this far from its cell
_MIN_SUSPECT_STRAY_FRACTION = 0.15
_MAX_BRIDGED_GAP = MAX_BRIDGE_LENGTH - 1  # px between boundaries, not pixel centres
_FIRST_LABEL = 2  # An image of zeros and ones would be taken for a binary mask.

type FrameReader = Callable[[int], ArrayLike]


class ValueSummary(NamedTuple):
    """The connected components that have one pixel value."""

    value: int
    typical_area: float  # px
    cell_count: int  # components that are too large to be a tail of a typical one
    touching_fraction: float  # of the area, in components that touch another value
    is_repeated: bool  # the components are too many or too scattered for parts of one cell


def trace_labelled_cells(
    read_frame: FrameReader, frames: Sequence[int], *, stills: bool = False
) -> Detections:
    """Trace like `trace_mask_frames`, but give separate cells that share a label an outline each.

    Such cells retain the shared value in ``label`` and ``source_track``.
    """
    read_image = lru_cache(maxsize=1)(lambda frame: np.asarray(read_frame(frame)))
    if not len(frames) or not has_shared_labels(read_image(frames[0])):
        # Clean labels are traced once: only frames with large detached components are examined.
        detections = trace_mask_frames(read_image, frames, stills=stills)
        table = detections.table
        is_suspect = table["stray_share"] > _MIN_SUSPECT_STRAY_FRACTION
        if not any(
            _has_separate_cells(read_image(frame))
            for frame in table.loc[is_suspect, "frame"].unique().tolist()
        ):
            return detections
    detections, values = _trace_groups(read_image, frames, _group_label_components, stills)
    return detections.assign(label=values, source_track=values).with_note(
        "Separate cells share a label, so each got its own outline."
    )


def trace_foreground(read_mask: FrameReader, frames: Sequence[int]) -> Detections:
    """Trace one cell per component of boolean masks from a pixel classifier.

    A fragment within bridging distance belongs to its cell, and other specks are excluded.
    """
    detections, _ = _trace_groups(read_mask, frames, _group_class_components, stills=True)
    return detections.assign(source_track=None)


def find_background(image: np.ndarray) -> int:
    """Return 0 or, if ``image`` has no zeros, the value of most of its border, if there is one."""
    if image.min() <= 0:
        return 0
    border = np.concatenate([*image[[0, -1]], *image.T[[0, -1]]])
    values, counts = np.unique(border, return_counts=True)
    return int(values[counts.argmax()]) if counts.max() > len(border) / 2 else 0


def summarise_values(image: np.ndarray) -> list[ValueSummary]:
    """Summarise each foreground value; the list is empty for a binary mask or invalid labels."""
    if not _is_traceable(image) or infer_mask_kind([image]) != "labels":
        return []
    return _summarise_components(_find_components(image))


def has_shared_labels(image: np.ndarray) -> bool:
    """Return whether the values of ``image`` enumerate classes or colours, and not cells."""
    if not _is_traceable(image):
        return False
    return _are_labels_shared(_find_components(image)) and infer_mask_kind([image]) == "labels"


def _is_traceable(image: np.ndarray) -> bool:
    """Return whether ``image`` has only int32 labels; `trace_mask_frames` handles the others."""
    if image.ndim != 2 or not image.size or image.dtype.kind not in "biuf":
        return False
    is_integer = image.dtype.kind != "f" or (image == np.rint(image)).all()
    return bool(is_integer and image.min() >= 0 and float(image.max()) <= np.iinfo(np.int32).max)


def _find_components(image: np.ndarray) -> Contours:
    """Return the outer contours, sorted by label and then by descending area."""
    background = find_background(image)
    contours = trace_contours(image * (image != background) if background else image)
    rows = np.flatnonzero(contours.pixel_count > 0)
    rows = rows[np.lexsort((-contours.pixel_count[rows], contours.label[rows]))]
    return Contours(contours.polygons.take(rows), *(column[rows] for column in contours[1:]))


def _split_by_label(components: Contours, min_count: int = 1) -> list[np.ndarray]:
    """Return the rows of each label that has at least ``min_count`` components."""
    _, starts, counts = np.unique(components.label, return_index=True, return_counts=True)
    is_selected = counts >= min_count
    return list(map(np.arange, starts[is_selected], (starts + counts)[is_selected], strict=True))


def _compute_typical_area(areas: np.ndarray) -> float:
    """Return the median area, weighted by width so that neither specks nor one clump decide it."""
    areas = np.sort(areas[areas >= min(_MIN_CELL_PIXELS, areas.max())])
    weights = np.cumsum(np.sqrt(areas))
    return float(areas[np.searchsorted(weights, weights[-1] / 2)])


def _summarise_components(components: Contours, min_count: int = 1) -> list[ValueSummary]:
    summaries = []
    for rows in _split_by_label(components, min_count):
        areas = components.pixel_count[rows]
        typical_area = _compute_typical_area(areas)
        is_cell = areas >= max(_MAX_TAIL_AREA * typical_area, _MIN_CELL_PIXELS)
        cell_count = int(is_cell.sum())
        is_repeated = cell_count >= 6
        if 3 <= cell_count < 6:
            extent = np.ptp(components.polygons.take(rows[is_cell]).vertices, axis=0)
            is_repeated = bool(extent.max() > 3 * np.sqrt(areas[is_cell].sum()))
        touching_fraction = float(np.average(components.touching[rows], weights=areas))
        value = int(components.label[rows[0]])
        summaries.append(
            ValueSummary(value, typical_area, cell_count, touching_fraction, is_repeated)
        )
    return summaries


def _are_labels_shared(components: Contours) -> bool:
    value_count = len(np.unique(components.label))
    if len(components.label) < value_count + 2:
        return False
    summaries = _summarise_components(components, min_count=2)
    repeated_count = sum(summary.is_repeated for summary in summaries)
    return 3 * repeated_count >= value_count


def _has_separate_cells(image: np.ndarray) -> bool:
    if not _is_traceable(image):
        return False
    components = _find_components(image)
    return len(np.unique(_group_label_components(components))) > len(np.unique(components.label))


def _find_nearest(
    components: Contours, rows: np.ndarray, target_rows: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the gap from each of ``rows`` to the nearest of ``target_rows``, and that row."""
    from scipy.spatial import KDTree

    sources, targets = components.polygons.take(rows), components.polygons.take(target_rows)
    gaps, vertex_indices = KDTree(targets.vertices).query(sources.vertices)
    source_indices = np.repeat(np.arange(len(rows)), sources.vertex_counts)
    closest = np.lexsort((gaps, source_indices))[sources.offsets[:-1]]
    return gaps[closest], np.repeat(target_rows, targets.vertex_counts)[vertex_indices[closest]]


def _attach_fragments(
    components: Contours, is_cell: np.ndarray, max_gaps: np.ndarray | float
) -> np.ndarray:
    """Return for each component the row of its cell: the nearest of its label, or its own."""
    owners = np.arange(len(is_cell))
    for rows in _split_by_label(components, min_count=2):
        cell_rows, fragment_rows = rows[is_cell[rows]], rows[~is_cell[rows]]
        if len(cell_rows) and len(fragment_rows):
            gaps, nearest_rows = _find_nearest(components, fragment_rows, cell_rows)
            is_near = gaps <= np.broadcast_to(max_gaps, owners.shape)[fragment_rows]
            owners[fragment_rows[is_near]] = nearest_rows[is_near]
    return owners


def _group_class_components(components: Contours) -> np.ndarray:
    areas = components.pixel_count
    is_cell = areas >= _MAX_CLASS_FRAGMENT_AREA * _compute_typical_area(areas)
    return _attach_fragments(components, is_cell, _MAX_BRIDGED_GAP)


def _group_label_components(components: Contours) -> np.ndarray:
    areas = components.pixel_count
    typical_area = _compute_typical_area(areas)
    is_large = areas >= MIN_SISTER_AREA_RATIO * typical_area
    if _are_labels_shared(components):
        # A possible tail stays with its cell, which is then bridged or excluded, never amputated.
        may_be_tail = (areas < _MAX_TAIL_AREA * typical_area) & ~components.touching
        max_gaps = np.where(may_be_tail, np.sqrt(typical_area), 0).clip(_MAX_BRIDGED_GAP)
        return _attach_fragments(components, is_large, max_gaps)
    # Most labels are one cell. A few may recur, as when more than 255 are saved with 8 bits.
    is_cell = np.diff(components.label, prepend=-1) != 0
    recurring_count = len(np.unique(components.label[is_large & ~is_cell]))
    is_common = recurring_count >= max(2, is_cell.sum() / 3)
    for rows in _split_by_label(components, min_count=2):
        min_gap = (1 if is_common else _MIN_SEPARATE_CELL_GAP) * np.sqrt(areas[rows[0]])
        for row in rows[1:][is_large[rows[1:]]]:
            gaps, _ = _find_nearest(components, np.array([row]), rows[is_cell[rows]])
            is_cell[row] = gaps[0] > min_gap
    return _attach_fragments(components, is_cell, np.inf)


def _paint_components(image: np.ndarray, components: Contours, labels: np.ndarray) -> np.ndarray:
    """Return an image in which each component has its entry of ``labels``."""
    import cv2

    painted = np.zeros(image.shape, np.int32)
    for rows in _split_by_label(components):
        polygons = components.polygons.take(rows)
        pixels = np.ceil(polygons.vertices).astype(int)
        (left, top), (right, bottom) = pixels.min(axis=0), pixels.max(axis=0)
        box = np.s_[top:bottom, left:right]
        mask = image[box] == components.label[rows[0]]
        count, indices = cv2.connectedComponents(mask.view(np.uint8), connectivity=8)
        # A contour starts on the top side of one of its pixels.
        x, y = (pixels[polygons.offsets[:-1]] - (left, top)).T
        lookup_table = np.zeros(count, np.int32)
        lookup_table[indices[y, x]] = labels[rows]
        painted[box][mask] = lookup_table[indices[mask]]
    return painted


def _trace_groups(
    read_frame: FrameReader,
    frames: Sequence[int],
    group_components: Callable[[Contours], np.ndarray],
    stills: bool,
) -> tuple[Detections, list[str]]:
    """Trace each group of components as one label; return the objects and their pixel values."""
    # By frame, and then by new label: the original value, and whether the group is a speck.
    origins: dict[int, np.ndarray] = {}

    @lru_cache(maxsize=1)
    def relabel_frame(frame: int) -> np.ndarray:
        image = np.asarray(read_frame(frame))
        if not _is_traceable(image):
            return image
        if not len((components := _find_components(image)).label):
            return np.zeros(image.shape, np.uint8)
        cell_rows, indices = np.unique(group_components(components), return_inverse=True)
        areas = components.pixel_count
        is_speck = areas[cell_rows] < _MAX_SPECK_AREA * _compute_typical_area(areas)
        _, value_indices, counts = np.unique(
            components.label[cell_rows], return_inverse=True, return_counts=True
        )
        is_speck &= counts[value_indices] > 1  # An object with a label of its own was intended.
        origins[frame] = np.column_stack([components.label[cell_rows], is_speck])
        return _paint_components(image, components, indices + _FIRST_LABEL)

    detections = trace_mask_frames(relabel_frame, frames, stills=stills)
    keys = zip(detections.table["frame"], map(int, detections.table["label"]), strict=True)
    rows = [
        origins[frame][label - _FIRST_LABEL] if frame in origins else (label, False)
        for frame, label in keys
    ]
    values, is_speck = np.array(rows, np.int64).reshape(-1, 2).T
    return detections.exclude(is_speck > 0, reasons.TOO_SMALL), list(map(str, values))
