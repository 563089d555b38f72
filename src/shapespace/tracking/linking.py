"""Frame-to-frame linking of the objects of one movie, by overlap, distance or name.

Lengths in "cell widths" are relative to the square root of the cell's area.
"""

from typing import NamedTuple

import numpy as np

from shapespace.geometry.overlap import (
    compute_bounding_boxes,
    compute_overlap_areas,
    find_intersecting_boxes,
)
from shapespace.geometry.polygons import PolygonMeasurements, Polygons, measure_polygons
from shapespace.tracking.detections import Detections

MIN_JACCARD = 0.1
MAX_STEP_LENGTH = 2.5  # cell widths per frame, for a cell that overlaps nothing
_MAX_AREA_RATIO = 1.5  # between consecutive frames of such a cell, in either direction
# Fraction of a cell's area inside the outline that it merges into or divides from.
_MIN_CONTAINED_FRACTION = 0.4
MIN_PART_AREA_RATIO = 0.25  # to the other part of a split or merge; a smaller one is a fragment
_MIN_OBJECTS_FOR_STILLS = 4  # fewer objects may all have moved far by chance


class Links(NamedTuple):
    """For each object, the row of an object in the preceding frame, or -1."""

    previous: np.ndarray  # the same cell
    mother: np.ndarray  # the cell that divided into this one


class OverlapLinks(NamedTuple):
    """For each object, the row of an object in an adjacent frame, or -1."""

    previous: np.ndarray  # the same cell
    split_from: np.ndarray  # in the preceding frame: a mother cell, or a clump
    merged_into: np.ndarray  # in the next frame


class Overlaps(NamedTuple):
    """Pairs of objects whose bounding boxes intersect; the target is one frame later."""

    sources: np.ndarray  # rows
    targets: np.ndarray  # rows
    area: np.ndarray  # of the intersection
    jaccard: np.ndarray


class _Continuity(NamedTuple):
    """The similarity of consecutive frames."""

    mean_jaccard: float  # of each object's best overlap
    linked_fraction: float  # of the objects, linked by overlap or by distance
    area_change: float  # the median absolute change of log area along the links


def find_overlaps(
    polygons: Polygons, measurements: PolygonMeasurements, frames: np.ndarray
) -> Overlaps:
    """Measure the overlap of each polygon of positive area with those of the next frame."""
    rows = np.flatnonzero(measurements.area > 0)
    boxes = compute_bounding_boxes(measurements)[rows]
    box_pairs = find_intersecting_boxes(boxes, frames[rows] + 1, boxes, frames[rows])
    sources, targets = (rows[indices] for indices in box_pairs)
    source_area, target_area = measurements.area[sources], measurements.area[targets]
    area = np.minimum(
        compute_overlap_areas(polygons, measurements, sources, targets),
        np.minimum(source_area, target_area),
    )
    return Overlaps(sources, targets, area, area / (source_area + target_area - area))


def link_by_overlap(
    overlaps: Overlaps, measurements: PolygonMeasurements, frames: np.ndarray
) -> OverlapLinks:
    """Link objects to maximize the total Jaccard index, then link the remainder by distance.

    A track ends where its cell divides, or merges with another cell into one outline.
    """
    sources, targets, overlap_area, jaccard = overlaps
    area, object_count = measurements.area, len(frames)
    previous, following, split_from, merged_into = np.full((4, object_count), -1)
    candidates = np.flatnonzero(jaccard >= MIN_JACCARD)
    matches = candidates[
        find_best_matching(sources[candidates], targets[candidates], jaccard[candidates])
    ]
    previous[targets[matches]], following[sources[matches]] = sources[matches], targets[matches]

    # A cell that is matched elsewhere only overlaps its neighbour and has not merged with it.
    is_absorbed = (overlap_area >= _MIN_CONTAINED_FRACTION * area[sources]) & (
        (following[sources] < 0) | (following[sources] == targets)
    )
    is_merged = np.bincount(targets[is_absorbed], minlength=object_count) > 1
    is_daughter = (overlap_area >= _MIN_CONTAINED_FRACTION * area[targets]) & (
        (previous[targets] < 0) | (previous[targets] == sources)
    )
    is_daughter &= area[targets] >= MIN_PART_AREA_RATIO * area[following[sources]]
    is_daughter &= ~is_merged[targets] & (following[sources] >= 0)
    daughter_counts = np.bincount(sources[is_daughter], minlength=object_count)
    is_division = is_daughter & (daughter_counts[sources] > 1)
    split_from[targets[is_division]] = sources[is_division]
    is_merge = is_absorbed & is_merged[targets]
    merged_into[sources[is_merge]] = targets[is_merge]

    is_end, is_start = (following < 0) & (area > 0), (previous < 0) & (area > 0)
    is_end &= merged_into < 0
    is_start &= ~is_merged & (split_from < 0)
    previous[is_merged | np.isin(previous, sources[is_division])] = -1
    end_rows, start_rows = _link_by_distance(
        np.flatnonzero(is_end), np.flatnonzero(is_start), measurements, frames
    )
    previous[start_rows] = end_rows
    return OverlapLinks(previous, split_from, merged_into)


def link_by_name(
    name_codes: np.ndarray, measurements: PolygonMeasurements, frames: np.ndarray
) -> Links:
    """Link objects with equal ``name_codes`` (non-negative; -1 for an unnamed object).

    A name that occurs more often than in the preceding frame indicates a division.
    """
    # The objects with the same name in the preceding frame have the key minus 1.
    keys = name_codes * (np.ptp(frames) + 2) + frames - frames.min()
    rows = np.flatnonzero(name_codes >= 0)
    rows = rows[np.argsort(keys[rows], kind="stable")]
    starts = np.searchsorted(keys[rows], keys[rows] - 1, "left")
    stops = np.searchsorted(keys[rows], keys[rows] - 1, "right")
    counts = stops - starts
    targets = np.repeat(rows, counts)
    sources = rows[np.repeat(stops - np.cumsum(counts), counts) + np.arange(counts.sum())]

    step_lengths = compute_step_lengths(measurements, sources, targets)
    step_lengths = np.nan_to_num(step_lengths, nan=1e6, posinf=1e6)
    matches = find_best_matching(sources, targets, 1 / (1 + step_lengths))
    previous, mother = np.full((2, len(frames)), -1)
    previous[targets[matches]] = sources[matches]

    unmatched = np.flatnonzero(previous[targets] < 0)
    unmatched = unmatched[np.argsort(step_lengths[unmatched], kind="stable")]
    daughters, nearest = np.unique(targets[unmatched], return_index=True)
    mother[daughters] = sources[unmatched[nearest]]
    is_sister = np.isin(previous, mother[daughters])
    mother[is_sister], previous[is_sister] = previous[is_sister], -1
    return Links(previous, mother)


def find_chain_starts(previous: np.ndarray) -> np.ndarray:
    """Return, for each object, the row at which its chain of ``previous`` links starts."""
    starts = np.where(previous < 0, np.arange(len(previous)), previous)
    while (starts != starts[starts]).any():
        starts = starts[starts]
    return starts


def compute_step_lengths(
    measurements: PolygonMeasurements, sources: np.ndarray, targets: np.ndarray
) -> np.ndarray:
    """Return the centroid distance of each pair of rows, in widths of the source cell."""
    x, y = measurements.x, measurements.y
    distances = np.hypot(x[targets] - x[sources], y[targets] - y[sources])
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.asarray(distances / np.sqrt(measurements.area[sources]))


def find_best_matching(sources: np.ndarray, targets: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Return the edge indices of a maximum-weight bipartite matching; ``scores`` are positive."""
    is_isolated = (np.bincount(sources)[sources] == 1) & (np.bincount(targets)[targets] == 1)
    matches, ambiguous = [np.flatnonzero(is_isolated)], np.flatnonzero(~is_isolated)
    if not len(ambiguous):
        return matches[0]
    from scipy.optimize import linear_sum_assignment
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    # Each connected component is a small, independent assignment problem.
    nodes = 2 * sources[ambiguous], 2 * targets[ambiguous] + 1
    graph = coo_array((np.ones(len(ambiguous)), nodes), shape=(np.max(nodes) + 1,) * 2)
    components = connected_components(graph, directed=False)[1][nodes[0]]
    order = np.argsort(components, kind="stable")
    for edges in np.split(ambiguous[order], np.flatnonzero(np.diff(components[order])) + 1):
        rows = np.unique(sources[edges], return_inverse=True)[1]
        columns = np.unique(targets[edges], return_inverse=True)[1]
        score_matrix = np.zeros((rows.max() + 1, columns.max() + 1))
        score_matrix[rows, columns] = scores[edges]
        matched_rows, matched_columns = linear_sum_assignment(score_matrix, maximize=True)
        column_by_row = np.full(len(score_matrix), -1)
        column_by_row[matched_rows] = matched_columns
        matches.append(edges[column_by_row[rows] == columns])
    return np.concatenate(matches)


def are_frames_unrelated(detections: Detections) -> bool | None:
    """Return whether the frames of one sequence are stills; None if the test is inconclusive.

    Consecutive frames of a movie overlap more than in a baseline in which every second frame is
    rotated by 180°.
    """
    measurements = measure_polygons(detections.polygons)
    has_area = measurements.area > 0
    polygons, bounds = detections.polygons.take(has_area), measurements.take(has_area)
    frames = np.unique(detections.table["frame"].to_numpy()[has_area], return_inverse=True)[1]
    if not frames.any():
        return None
    offset = bounds.left.min() + bounds.right.max(), bounds.top.min() + bounds.bottom.max()
    is_odd_frame = np.outer(frames % 2, [1, 1])
    rotated = polygons.scale(1 - 2 * is_odd_frame).translate(is_odd_frame * offset)
    jaccard, linked_fraction, area_change = _measure_continuity(polygons, frames)
    baseline = _measure_continuity(rotated, frames)
    if jaccard > 0.7 or (jaccard > baseline.mean_jaccard + 0.15 and linked_fraction > 0.5):
        return False
    # A single cell fills its field with or without rotation, but unrelated cells differ in area.
    is_sparse = len(frames) <= 3 * (frames.max() + 1)
    if is_sparse and jaccard > 0.2 and linked_fraction > 0.75 and area_change < 0.1:
        return False
    matches_baseline = (
        jaccard < baseline.mean_jaccard + 0.07 and linked_fraction < baseline.linked_fraction + 0.3
    )
    if matches_baseline and jaccard < 0.4 and np.count_nonzero(frames) >= _MIN_OBJECTS_FOR_STILLS:
        return True
    return None


def _measure_continuity(polygons: Polygons, frames: np.ndarray) -> _Continuity:
    measurements = measure_polygons(polygons)
    overlaps = find_overlaps(polygons, measurements, frames)
    best_jaccard = np.zeros(len(frames))
    np.maximum.at(best_jaccard, overlaps.targets, overlaps.jaccard)
    previous = link_by_overlap(overlaps, measurements, frames).previous
    is_linked, area = previous >= 0, measurements.area
    area_changes = np.abs(np.log(area[is_linked] / area[previous[is_linked]]))
    return _Continuity(
        best_jaccard[frames > 0].mean(),
        is_linked[frames > 0].mean(),
        float(np.median(area_changes)) if is_linked.any() else np.inf,
    )


def _link_by_distance(
    end_rows: np.ndarray,
    start_rows: np.ndarray,
    measurements: PolygonMeasurements,
    frames: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Match track ends to track starts in the next frame, and return the rows of the pairs."""
    area = measurements.area
    search_boxes = compute_bounding_boxes(measurements, MAX_STEP_LENGTH * np.sqrt(area))[end_rows]
    start_boxes = compute_bounding_boxes(measurements)[start_rows]
    end_indices, start_indices = find_intersecting_boxes(
        search_boxes, frames[end_rows] + 1, start_boxes, frames[start_rows]
    )
    sources, targets = end_rows[end_indices], start_rows[start_indices]
    step_lengths = compute_step_lengths(measurements, sources, targets)
    area_changes = np.abs(np.log(area[targets] / area[sources]))
    candidates = np.flatnonzero(
        (step_lengths <= MAX_STEP_LENGTH) & (area_changes <= np.log(_MAX_AREA_RATIO))
    )
    scores = 2 - (step_lengths[candidates] / MAX_STEP_LENGTH) ** 2 - area_changes[candidates]
    matches = candidates[find_best_matching(sources[candidates], targets[candidates], scores)]
    return sources[matches], targets[matches]
