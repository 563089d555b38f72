"""Overlap and proximity between pairs of polygons."""

import numpy as np

from shapespace.core.kernels import as_kernel_input, kernel
from shapespace.core.parallel import run_tasks, split_range
from shapespace.geometry.polygons import PolygonMeasurements, Polygons

_SCANLINE_COUNT = 32
_MAX_CROSSINGS = 256  # per scanline and polygon


def compute_bounding_boxes(
    measurements: PolygonMeasurements, margin: np.ndarray | float = 0.0
) -> np.ndarray:
    """Return left, top, right and bottom, each expanded by ``margin``; shape (n_polygons, 4)."""
    return np.column_stack(
        [
            measurements.left - margin,
            measurements.top - margin,
            measurements.right + margin,
            measurements.bottom + margin,
        ]
    )


def find_intersecting_boxes(
    boxes: np.ndarray, planes: np.ndarray, other_boxes: np.ndarray, other_planes: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices into ``boxes`` and ``other_boxes`` of the pairs that intersect.

    ``planes`` and ``other_planes`` hold a key per box, such as its frame. Only boxes with equal
    keys are paired.
    """
    import shapely

    if not len(boxes) or not len(other_boxes):
        return np.empty(0, np.int64), np.empty(0, np.int64)
    # Each plane gets a disjoint x range, so that one tree query covers all planes.
    all_boxes = np.concatenate([boxes, other_boxes])
    plane_stride = 2 * np.ptp(all_boxes[:, ::2]) * np.array([1, 0, 1, 0])
    plane_indices = np.unique(np.concatenate([planes, other_planes]), return_inverse=True)[1]
    geometries = shapely.box(*(all_boxes + plane_indices[:, None] * plane_stride).T)
    rows, other_rows = shapely.STRtree(geometries[len(boxes) :]).query(geometries[: len(boxes)])
    return rows, other_rows


def compute_overlap_areas(
    polygons: Polygons, measurements: PolygonMeasurements, first: np.ndarray, second: np.ndarray
) -> np.ndarray:
    """Return the intersection area of polygons ``first[i]`` and ``second[i]``, shape (n_pairs,).

    The error is at most about 2% of the smaller polygon's area.
    """
    pairs = as_kernel_input(np.column_stack([first, second]), np.int64)
    boxes, areas = compute_bounding_boxes(measurements), np.zeros(len(pairs))

    def fill_chunk(rows: slice) -> None:
        crossings = np.empty((2, _SCANLINE_COUNT, _MAX_CROSSINGS, 2))
        counts = np.empty((2, _SCANLINE_COUNT), np.int64)
        _fill_overlap_areas(
            *polygons.kernel_arrays, boxes, pairs[rows], crossings, counts, areas[rows]
        )

    run_tasks(fill_chunk, split_range(len(pairs), 4096))
    return areas


def are_within_distance(
    polygons: Polygons,
    measurements: PolygonMeasurements,
    first: np.ndarray,
    second: np.ndarray,
    max_distances: np.ndarray,
) -> np.ndarray:
    """Return whether polygons ``first[i]`` and ``second[i]`` are within ``max_distances[i]``.

    Distance is measured from the vertices of either polygon to the edges of the other.
    """
    pairs = np.column_stack([np.concatenate([first, second]), np.concatenate([second, first])])
    is_close = np.zeros(len(pairs), bool)
    _test_vertex_edge_distances(
        *polygons.kernel_arrays,
        compute_bounding_boxes(measurements),
        as_kernel_input(pairs, np.int64),
        np.tile(max_distances, 2),
        np.empty(polygons.vertex_counts.max(initial=0), np.int64),
        is_close,
    )
    return is_close[: len(first)] | is_close[len(first) :]


@kernel
def _fill_overlap_areas(
    xy: np.ndarray,
    offsets: np.ndarray,
    boxes: np.ndarray,
    pairs: np.ndarray,
    crossings: np.ndarray,
    counts: np.ndarray,
    out: np.ndarray,
) -> None:
    """Integrate each pair's intersection over scanlines. ``crossings``, ``counts`` are buffers.

    On a scanline with crossings x and directions s, its length is ±½ Σ s s' |x − x'|.
    """
    for pair in range(len(pairs)):
        a, b = pairs[pair, 0], pairs[pair, 1]
        top = boxes[a, 1] if boxes[a, 1] > boxes[b, 1] else boxes[b, 1]
        bottom = boxes[a, 3] if boxes[a, 3] < boxes[b, 3] else boxes[b, 3]
        if not bottom > top:
            continue
        lines_per_unit = _SCANLINE_COUNT / (bottom - top)
        for side in range(2):
            start, stop = offsets[pairs[pair, side]], offsets[pairs[pair, side] + 1]
            for line in range(_SCANLINE_COUNT):
                counts[side, line] = 0
            x0 = y0 = 0.0
            line0 = 0
            for j in range(start - 1, stop):
                vertex = j if j >= start else stop - 1
                x1, y1 = xy[vertex, 0], (xy[vertex, 1] - top) * lines_per_unit
                line1 = 0 if y1 < 0 else _SCANLINE_COUNT if y1 > _SCANLINE_COUNT else int(y1 + 0.5)
                if j >= start and line0 != line1:
                    low, high, sign = (line0, line1, 1) if line0 < line1 else (line1, line0, -1)
                    for line in range(low, high):
                        index = counts[side, line]
                        if index < _MAX_CROSSINGS:
                            fraction = (line + 0.5 - y0) / (y1 - y0)
                            crossings[side, line, index, 0] = x0 + fraction * (x1 - x0)
                            crossings[side, line, index, 1] = sign
                            counts[side, line] = index + 1
                x0, y0, line0 = x1, y1, line1
        total = 0.0
        for line in range(_SCANLINE_COUNT):
            for i in range(counts[0, line]):
                for j in range(counts[1, line]):
                    distance = abs(crossings[0, line, i, 0] - crossings[1, line, j, 0])
                    total += crossings[0, line, i, 1] * crossings[1, line, j, 1] * distance
        out[pair] = abs(total) / (2 * lines_per_unit)


@kernel
def _test_vertex_edge_distances(
    xy: np.ndarray,
    offsets: np.ndarray,
    boxes: np.ndarray,
    pairs: np.ndarray,
    max_distances: np.ndarray,
    candidates: np.ndarray,
    out: np.ndarray,
) -> None:
    """Set ``out`` for pairs (a, b) where a vertex of a is within the distance of an edge of b.

    ``candidates`` is a buffer for the vertices of a that are near the bounding box of b.
    """
    for pair in range(len(pairs)):
        a, b, max_distance = pairs[pair, 0], pairs[pair, 1], max_distances[pair]
        count = 0
        for j in range(offsets[a], offsets[a + 1]):
            if (
                boxes[b, 0] - max_distance <= xy[j, 0] <= boxes[b, 2] + max_distance
                and boxes[b, 1] - max_distance <= xy[j, 1] <= boxes[b, 3] + max_distance
            ):
                candidates[count] = j
                count += 1
        start, stop = offsets[b], offsets[b + 1]
        for j in range(start, stop):
            previous = stop - 1 if j == start else j - 1
            x0, y0 = xy[previous, 0], xy[previous, 1]
            dx, dy = xy[j, 0] - x0, xy[j, 1] - y0
            margin = max_distance + abs(dx) + abs(dy)
            if not (
                boxes[a, 0] - margin <= x0 <= boxes[a, 2] + margin
                and boxes[a, 1] - margin <= y0 <= boxes[a, 3] + margin
            ):
                continue
            inverse_squared_length = 1 / (dx * dx + dy * dy) if dx != 0 or dy != 0 else 0.0
            for k in range(count):
                x, y = xy[candidates[k], 0] - x0, xy[candidates[k], 1] - y0
                fraction = (x * dx + y * dy) * inverse_squared_length
                fraction = 0.0 if fraction < 0 else 1.0 if fraction > 1 else fraction
                x, y = x - fraction * dx, y - fraction * dy
                if x * x + y * y <= max_distance * max_distance:
                    out[pair] = True
            if out[pair]:
                break
