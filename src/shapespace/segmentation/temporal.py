"""Correction of a movie's label images by their neighbouring frames, for any segmenter."""

from collections import deque
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import NamedTuple

import numpy as np

from shapespace.segmentation.masks import (
    BoundingBox,
    compute_depth,
    compute_distance_to,
    iter_objects,
    label_components,
)

LOOKAHEAD_FRAMES = 2  # a cell that stays split for longer has divided
_MAX_DIRECT_LABEL = 2**16  # larger labels are renumbered, since labels index arrays
_MIN_CONTAINED_FRACTION = 0.5  # of a fragment's area that lies in its cell in another frame
_MIN_GAP_JACCARD = 0.25  # between a cell's masks before and after the frame that lacks it
_MAX_NEW_AREA = 0.4  # relative to the missed cell, of a new object near it
_MAX_GAP_COVERAGE = 0.2  # of the intersection of those masks, by objects of that frame

# Splitting by the previous frame:
MAX_PROPAGATED_FRAMES = 20
_MIN_OVERLAP_FRACTION = 0.4  # of a previous cell's area that lies in the current object
_MIN_AREA_RATIO = 0.2  # to the largest overlapping previous cell; smaller ones are fragments
_MIN_COVERAGE = 0.7  # of the previous cells' total area; a smaller object is one passing cell


class ResolvedFrame(NamedTuple):
    """One frame of `resolve_frames`."""

    labels: np.ndarray
    interpolated_labels: list[int]  # cells that the segmenter found only in both adjacent frames


class _Cell(NamedTuple):
    """A cell of the previous frame, in a box with a margin for its movement."""

    box: BoundingBox
    mask: np.ndarray
    foreground: np.ndarray  # all cells of that frame


def resolve_frames(label_images: Iterable[np.ndarray]) -> Iterator[ResolvedFrame]:
    """Join false splits, interpolate missed cells, and split false merges in consecutive frames.

    ``LOOKAHEAD_FRAMES`` label images are read ahead. The input arrays are not modified.
    """
    remaining_images = map(make_labels_compact, label_images)
    window = deque(islice(remaining_images, LOOKAHEAD_FRAMES + 1))
    previous: np.ndarray | None = None
    remaining_frames: np.ndarray | None = None
    while window:
        labels, interpolated_labels = window.popleft(), []
        if previous is None or previous.shape != labels.shape:
            remaining_frames = None
        else:
            following = [image for image in window if image.shape == labels.shape]
            for cell in _iter_cells(previous) if following else ():
                _join_fragments(labels, cell, following)
                if label := _interpolate_missed_cell(labels, cell, following[0]):
                    interpolated_labels.append(label)
            labels, remaining_frames = split_by_previous_frame(labels, previous, remaining_frames)
        previous = labels
        yield ResolvedFrame(labels.copy(), interpolated_labels)
        window.extend(islice(remaining_images, 1))


def make_labels_compact(labels: np.ndarray) -> np.ndarray:
    """Return an int32 copy of ``labels``, renumbered from 1 if its values are large."""
    if labels.max() > _MAX_DIRECT_LABEL:
        labels = np.searchsorted(np.union1d(np.zeros(1, labels.dtype), labels), labels)
    return labels.astype(np.int32)


def _iter_cells(labels: np.ndarray) -> Iterator[_Cell]:
    for label, (rows, columns), mask in iter_objects(labels):
        margin = max(mask.shape) // 2
        box = (
            slice(max(rows.start - margin, 0), rows.stop + margin),
            slice(max(columns.start - margin, 0), columns.stop + margin),
        )
        yield _Cell(box, labels[box] == label, labels[box] > 0)


def _find_contained_labels(labels: np.ndarray, mask: np.ndarray) -> list[int]:
    """Return the labels that lie mostly inside ``mask``."""
    overlap_areas = np.bincount(labels[mask], minlength=1)
    return [
        label
        for label in (np.flatnonzero(overlap_areas[1:]) + 1).tolist()
        if overlap_areas[label] >= _MIN_CONTAINED_FRACTION * np.count_nonzero(labels == label)
    ]


def _select_best_match(labels: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """Return the mask of the object that overlaps ``mask`` most; empty if there is none."""
    overlap_areas = np.bincount(labels[mask], minlength=2)[1:]
    match: np.ndarray = (labels == overlap_areas.argmax() + 1) & overlap_areas.any()
    return match


def _join_fragments(labels: np.ndarray, cell: _Cell, following: Sequence[np.ndarray]) -> None:
    """In place, join the objects that are one cell in the previous frame and in a following one."""
    current = labels[cell.box]
    fragments = _find_contained_labels(current, cell.mask)
    if len(fragments) < 2:
        return
    for later_labels in following:
        later = _select_best_match(later_labels[cell.box], cell.mask)
        rejoined = np.intersect1d(fragments, _find_contained_labels(current, later))
        if len(rejoined) < 2:
            continue
        joined = np.isin(current, rejoined)
        if label_components(joined).max() > 1:
            # The pixels that the cell has both before and after bridge the gap.
            joined |= cell.mask & later & (current == 0)
        components = label_components(joined)
        if len(used := np.unique(components[np.isin(current, rejoined)])) == 1:
            labels[np.isin(labels, rejoined)] = rejoined[0]
            current[components == used[0]] = rejoined[0]
            return


def _interpolate_missed_cell(labels: np.ndarray, cell: _Cell, next_labels: np.ndarray) -> int:
    """In place, add ``cell`` if only this frame lacks it. Return its new label, or else 0."""
    current = labels[cell.box]
    if np.count_nonzero(current[cell.mask]) > _MAX_GAP_COVERAGE * cell.mask.sum():
        return 0
    later = _select_best_match(next_labels[cell.box], cell.mask)
    union = cell.mask | later
    if (cell.mask & later).sum() < _MIN_GAP_JACCARD * union.sum():
        return 0
    # A nearby object that no other cell accounts for may be this cell, displaced.
    others = cell.foreground & ~cell.mask
    is_new = (current > 0) & ~np.isin(current, _find_contained_labels(current, others))
    if np.bincount(current[is_new & ~others], minlength=1).max() > _MAX_NEW_AREA * cell.mask.sum():
        return 0
    # The mean of the signed distances is zero midway between the two outlines.
    depth = sum(compute_depth(mask) - compute_distance_to(mask) for mask in (cell.mask, later))
    components = label_components((np.asarray(depth) > 0) & (current == 0))
    if not (interpolated := _select_best_match(components, union)).any():
        return 0
    current[interpolated] = label = int(labels.max()) + 1
    return label


def split_by_previous_frame(
    labels: np.ndarray, previous: np.ndarray, remaining_frames: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Split each object that covers several cells of the previous frame.

    Parameters
    ----------
    labels, previous : numpy.ndarray, shape (height, width)
        Label images of this frame and the previous one, with nearly consecutive labels.
    remaining_frames : numpy.ndarray, optional
        Indexed by the labels of ``previous``: for how many more frames that cell can be split off
        without evidence in the image. The default is 1.

    Returns
    -------
    labels : numpy.ndarray, shape (height, width)
        The split label image.
    remaining_frames : numpy.ndarray
        The counts for the next call. A count increases in each frame where the cell is a separate
        object, and decreases when it is split off, so a false split lasts at most as long again.
    """
    previous_areas = np.bincount(previous[previous > 0], minlength=1)
    if remaining_frames is None:
        remaining_frames = np.ones(len(previous_areas), int)
    split_labels, next_remaining = labels.copy(), [0] * (int(labels.max()) + 1)
    for label, box, mask in iter_objects(labels):
        overlap = previous[box] * mask
        cells, overlap_areas = np.unique(overlap[overlap > 0], return_counts=True)
        cells = cells[overlap_areas >= _MIN_OVERLAP_FRACTION * previous_areas[cells]]
        areas = previous_areas[cells]
        cells = cells[areas >= _MIN_AREA_RATIO * areas.max(initial=0)]
        splittable = cells[remaining_frames[cells] > 0]
        if len(splittable) < 2 or mask.sum() < _MIN_COVERAGE * previous_areas[splittable].sum():
            # The halves of a newly split object restart at 1, since neither covers enough of it.
            continues = len(cells) == 1 and mask.sum() >= _MIN_COVERAGE * previous_areas[cells[0]]
            inherited = remaining_frames[cells[0]] if continues else 0
            next_remaining[label] = min(1 + inherited, MAX_PROPAGATED_FRAMES)
            continue
        first_unused = len(next_remaining)
        new_labels = np.array([label, *range(first_unused, first_unused + len(splittable) - 1)])
        split_labels[box][mask] = new_labels[_find_nearest_cells(overlap, splittable)[mask]]
        next_remaining[label], *added_remaining = remaining_frames[splittable] - 1
        next_remaining += added_remaining
    return split_labels, np.array(next_remaining)


def _find_nearest_cells(labels: np.ndarray, cells: np.ndarray) -> np.ndarray:
    """Return, for each pixel of ``labels``, the index into ``cells`` of the nearest such label."""
    min_distances = np.full(labels.shape, np.inf, np.float32)
    nearest_indices = np.zeros(labels.shape, int)
    for index, cell in enumerate(cells):
        distances = compute_distance_to(labels == cell)
        nearest_indices[distances < min_distances] = index
        min_distances = np.minimum(min_distances, distances)
    return nearest_indices
