"""Rasterization of polygons to label images."""

import numpy as np

from shapespace.core.kernels import kernel
from shapespace.core.parallel import map_tasks
from shapespace.geometry.polygons import Polygons, measure_polygons
from shapespace.geometry.tracing import TracedObjects, trace_objects

_ATLAS_PIXEL_COUNT = 1 << 18  # small enough for the CPU cache


def rasterize_polygons(
    polygons: Polygons, labels: np.ndarray, shape: tuple[int, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """Assign ``labels[i]`` to the pixels whose centres are inside polygon i.

    Where polygons overlap, the first one takes precedence. Returns the uint32 image of the
    requested ``shape``, and the number of pixels assigned to each polygon.
    """
    image, pixel_counts = np.zeros(shape, np.uint32), np.zeros(len(polygons), np.int64)
    crossings = np.empty(polygons.vertex_counts.max(initial=0))
    _fill_scanlines(
        *polygons.kernel_arrays, labels.astype(np.uint32), crossings, image, pixel_counts
    )
    return image, pixel_counts


@kernel
def _fill_scanlines(
    xy: np.ndarray,
    offsets: np.ndarray,
    labels: np.ndarray,
    crossings: np.ndarray,
    image: np.ndarray,
    pixel_counts: np.ndarray,
) -> None:
    """Fill by the even-odd rule. ``crossings`` is a buffer for the sorted x of one scanline."""
    for row in range(len(offsets) - 1):
        start, stop = offsets[row], offsets[row + 1]
        top = bottom = xy[start, 1]
        for j in range(start, stop):
            top, bottom = min(top, xy[j, 1]), max(bottom, xy[j, 1])
        for y in range(max(int(top), 0), min(int(bottom) + 1, image.shape[0])):
            count = 0
            for j in range(start, stop):
                previous = stop - 1 if j == start else j - 1
                x0, y0, x1, y1 = xy[previous, 0], xy[previous, 1], xy[j, 0], xy[j, 1]
                if (y0 <= y) != (y1 <= y):
                    crossing, index = x0 + (y - y0) * (x1 - x0) / (y1 - y0), count
                    while index and crossings[index - 1] > crossing:
                        crossings[index] = crossings[index - 1]
                        index -= 1
                    crossings[index] = crossing
                    count += 1
            for index in range(0, count, 2):
                left, right = int(np.ceil(crossings[index])), int(np.ceil(crossings[index + 1]))
                for x in range(max(left, 0), min(right, image.shape[1])):
                    if image[y, x] == 0:
                        image[y, x] = labels[row]
                        pixel_counts[row] += 1


def retrace_paths(paths: Polygons) -> tuple[TracedObjects, np.ndarray]:
    """Rasterize pixel-grid ``paths``, including their boundaries, and trace them like masks.

    There is at least one path, and coordinates are multiples of 0.5. Returns the objects, whose
    ``label`` is the index of their path (a path that encloses no pixel has no object), and for
    each path the fraction of its area that is in self-intersection loops.
    """
    bounds = measure_polygons(paths)
    origins = np.floor(np.column_stack([bounds.left, bounds.top]))
    widths = (np.ceil(bounds.right) - origins[:, 0]).astype(np.int64) + 2
    heights = (np.ceil(bounds.bottom) - origins[:, 1]).astype(np.int64) + 2
    loop_fractions = np.zeros(len(paths))

    def trace_atlas(rows: np.ndarray) -> TracedObjects:
        y_offsets = np.concatenate([[0], np.cumsum(heights[rows])])
        shifts = np.column_stack([np.zeros(len(rows)), y_offsets[:-1]]) - origins[rows]
        atlas = np.zeros((y_offsets[-1], widths[rows].max()), np.int32)
        fractions = np.zeros(len(rows))
        _fill_atlas(*paths.take(rows).translate(shifts).kernel_arrays, y_offsets, atlas, fractions)
        loop_fractions[rows] = fractions
        objects = trace_objects(atlas)
        indices = objects.label - 1
        polygons = objects.polygons.translate(-shifts[indices])
        return objects._replace(polygons=polygons, label=rows[indices])

    # Paths of similar width are stacked vertically in one label image, the atlas.
    order = np.argsort(widths, kind="stable")
    atlas_indices = np.cumsum((widths * heights)[order]) // _ATLAS_PIXEL_COUNT
    rows_per_atlas = np.split(order, np.flatnonzero(np.diff(atlas_indices)) + 1)
    objects = TracedObjects.concat(map_tasks(trace_atlas, rows_per_atlas))
    return objects.take(np.argsort(objects.label)), loop_fractions


@kernel
def _fill_atlas(
    xy: np.ndarray,
    offsets: np.ndarray,
    y_offsets: np.ndarray,
    atlas: np.ndarray,
    loop_fractions: np.ndarray,
) -> None:
    """Fill path i with the label i + 1 by the nonzero rule, from row ``y_offsets[i]`` on."""
    for row in range(len(offsets) - 1):
        start, stop = offsets[row], offsets[row + 1]
        # Each edge adds ±1 where it crosses a pixel row; the cumulative sum is the winding number.
        for j in range(start, stop):
            previous = stop - 1 if j == start else j - 1
            low, high, sign = (previous, j, 1) if xy[previous, 1] < xy[j, 1] else (j, previous, -1)
            x0, y0, x1, y1 = xy[low, 0], xy[low, 1], xy[high, 0], xy[high, 1]
            for y in range(int(y0 + 0.5), int(y1 + 0.5)):
                atlas[y, int(np.ceil(x0 + (y - y0) * (x1 - x0) / (y1 - y0)))] += sign
        inside_count = positive_count = negative_count = 0
        for y in range(y_offsets[row], y_offsets[row + 1]):
            winding = 0
            for x in range(atlas.shape[1]):
                winding += atlas[y, x]
                atlas[y, x] = row + 1 if winding != 0 else 0
                inside_count += winding != 0
                positive_count += winding == 1
                negative_count += winding == -1
        if inside_count:
            dominant_count = positive_count if positive_count > negative_count else negative_count
            loop_fractions[row] = 1 - dominant_count / inside_count
        # A path through pixel centres includes those pixels.
        for j in range(start, stop):
            previous = stop - 1 if j == start else j - 1
            dx, dy = xy[previous, 0] - xy[j, 0], xy[previous, 1] - xy[j, 1]
            step_count = int(2 * (abs(dx) if abs(dx) > abs(dy) else abs(dy)))
            for step in range(step_count):
                edge_x = xy[j, 0] + step * dx / step_count
                edge_y = xy[j, 1] + step * dy / step_count
                if edge_x == int(edge_x) and edge_y == int(edge_y):
                    atlas[int(edge_y), int(edge_x)] = row + 1
