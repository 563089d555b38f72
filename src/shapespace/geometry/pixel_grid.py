"""Detection of outlines that follow the pixel grid, as opposed to sub-pixel polygons."""

from enum import IntEnum
from typing import NamedTuple

import numpy as np

from shapespace.core.kernels import kernel
from shapespace.core.parallel import map_tasks
from shapespace.geometry.polygons import Polygons, split_by_vertex_count

MIN_CORNER_COUNT = 12
MIN_ALIGNED_FRACTION = 0.85  # of the perimeter, along axes or diagonals
MIN_FILE_FRACTION = 0.25  # of a file's outlines; manual polygons give at most 3% false positives
MAX_SPAN = 4096  # px; a larger outline is expensive to rasterize, and its staircase is negligible
_TOLERANCE = 0.02  # px, for coordinates that were rounded in another unit

# Columns of the statistics that _find_corners writes for each polygon.
_STATISTIC_COUNT = 9
(
    _CORNER_COUNT,
    _FIRST_X,  # the first corner
    _FIRST_Y,
    _AXIAL_LENGTH,  # total length of horizontal and vertical edges
    _DIAGONAL_LENGTH,
    _OBLIQUE_LENGTH,
    _HALF_PIXEL_COUNT,  # corners at a non-integer offset from the first
    _PHASE,  # positive if the first corner is the midpoint of a horizontal pixel side
    _SPAN,  # maximum L1 distance from the first corner
) = range(_STATISTIC_COUNT)


class VertexConvention(IntEnum):
    """The position of an outline's vertices relative to the pixels."""

    CORNERS = 0  # pixel corners, as from ImageJ's wand tool
    CENTRES = 1  # centres of the boundary pixels, as from OpenCV and MATLAB
    MIDPOINTS = 2  # midpoints of pixel sides, as from marching squares


class PixelOutlines(NamedTuple):
    """The outlines of a batch that follow the pixel grid."""

    rows: np.ndarray  # ascending indices into the batch
    paths: Polygons  # corners relative to the origin, in multiples of 0.5
    origins: np.ndarray  # (n_outlines, 2): a pixel centre for each path
    convention: VertexConvention  # of the majority


def find_pixel_outlines(polygons: Polygons, *, force: bool = False) -> PixelOutlines:
    """Find the outlines that follow the pixel grid among the finite ``polygons`` of one file.

    An outline passes if it has at least `MIN_CORNER_COUNT` corners, their offsets are multiples of
    0.5 px, and `MIN_ALIGNED_FRACTION` of its perimeter is along axes or diagonals. If more than
    `MIN_FILE_FRACTION` pass, they are selected, with any simpler outlines that match the file's
    convention exactly. ``force`` selects every outline whose corners are on the half-pixel grid.
    """
    statistics = np.zeros((len(polygons), _STATISTIC_COUNT))

    def extract_corners(rows: slice) -> Polygons:
        chunk = polygons.take(rows)
        vertices = np.empty(chunk.vertices.shape)
        _find_corners(*chunk.kernel_arrays, vertices, statistics[rows])
        counts = statistics[rows, _CORNER_COUNT]
        return Polygons.from_counts(vertices[: int(counts.sum())].copy(), counts)

    chunks = split_by_vertex_count(polygons.vertex_counts)
    corners = Polygons.concat(map_tasks(extract_corners, chunks))
    corner_count, x, y, axial, diagonal, oblique, half_pixel_count, phase, span = statistics.T
    is_on_grid = (corner_count >= 3) & (span <= MAX_SPAN)
    passes = (
        is_on_grid
        & (corner_count >= MIN_CORNER_COUNT)
        & (axial + diagonal >= MIN_ALIGNED_FRACTION * (axial + diagonal + oblique))
    )
    conventions = np.select(
        [half_pixel_count > 0, diagonal + oblique > 0],
        [VertexConvention.MIDPOINTS, VertexConvention.CENTRES],
        VertexConvention.CORNERS,
    )
    votes = np.bincount(
        conventions[passes if passes.any() else is_on_grid], minlength=len(VertexConvention)
    )
    file_convention = VertexConvention(int(votes.argmax()))
    if file_convention == VertexConvention.CENTRES:
        # A rectangle of pixel centres has no diagonal edge, so it was classified as CORNERS.
        conventions[conventions == VertexConvention.CORNERS] = file_convention
    if force:
        is_selected = is_on_grid
    else:
        matches_file = is_on_grid & (conventions == file_convention) & (oblique == 0)
        is_selected = (passes | matches_file) & (passes.sum() > MIN_FILE_FRACTION * len(polygons))
    rows = np.flatnonzero(is_selected)
    # Offsets from the first corner to a pixel centre. A midpoint's depends on its pixel side.
    centre_offsets = np.zeros((len(polygons), 2))
    centre_offsets[conventions == VertexConvention.CORNERS] = 0.5
    is_midpoint = conventions == VertexConvention.MIDPOINTS
    centre_offsets[is_midpoint] = np.where(phase[is_midpoint, None] > 0, (0, 0.5), (0.5, 0))
    paths = corners.take(rows).translate(-centre_offsets[rows])
    origins = (np.column_stack([x, y]) + centre_offsets)[rows]
    return PixelOutlines(rows, paths, origins, file_convention)


@kernel
def _find_corners(
    xy: np.ndarray, offsets: np.ndarray, corners: np.ndarray, statistics: np.ndarray
) -> None:
    """Append each polygon's corners, relative to its first, to ``corners``; fill ``statistics``.

    A polygon with a corner that is off the half-pixel grid gets no corners.
    """
    end = 0
    for row in range(len(offsets) - 1):
        start, stop = offsets[row], offsets[row + 1]
        if start == stop:
            continue
        # The extreme vertex along a direction that is normal to no grid edge is always a corner.
        vertex = start
        for j in range(start, stop):
            if xy[j, 0] + 0.3137 * xy[j, 1] < xy[vertex, 0] + 0.3137 * xy[vertex, 1]:
                vertex = j
        x0, y0, first = xy[vertex, 0], xy[vertex, 1], end
        corners[end, 0] = corners[end, 1] = 0.0
        last_x = last_y = last_dx = last_dy = 0.0
        for _ in range(start, stop):
            vertex = start if vertex == stop - 1 else vertex + 1
            x, y = xy[vertex, 0] - x0, xy[vertex, 1] - y0
            grid_x, grid_y = np.rint(2 * x) / 2, np.rint(2 * y) / 2
            if abs(x - grid_x) > _TOLERANCE or abs(y - grid_y) > _TOLERANCE:
                successor = start if vertex == stop - 1 else vertex + 1
                ax, ay = x - last_x, y - last_y
                bx, by = xy[successor, 0] - xy[vertex, 0], xy[successor, 1] - xy[vertex, 1]
                if abs(ax * by - ay * bx) <= _TOLERANCE * (ax * bx + ay * by):
                    continue
                end = first
                break
            dx, dy = grid_x - last_x, grid_y - last_y
            if dx == 0 and dy == 0:
                continue
            # A reversal of direction, as at the tip of a thin tail, is also a corner.
            if last_dx * dy != last_dy * dx or last_dx * dx + last_dy * dy <= 0:
                corners[end, 0], corners[end, 1] = last_x, last_y
                end += 1
            last_x, last_y, last_dx, last_dy = grid_x, grid_y, dx, dy
        statistics[row, _CORNER_COUNT] = end - first
        statistics[row, _FIRST_X], statistics[row, _FIRST_Y] = x0, y0
        for j in range(first, end):
            successor = first if j == end - 1 else j + 1
            x, y = corners[j, 0], corners[j, 1]
            dx, dy = abs(corners[successor, 0] - x), abs(corners[successor, 1] - y)
            is_axial = dx == 0 or dy == 0
            column = (
                _AXIAL_LENGTH if is_axial else _DIAGONAL_LENGTH if dx == dy else _OBLIQUE_LENGTH
            )
            statistics[row, column] += np.sqrt(dx * dx + dy * dy)
            is_half_pixel = x != np.rint(x) or y != np.rint(y)
            if is_half_pixel:
                statistics[row, _HALF_PIXEL_COUNT] += 1
            # Horizontal edges join midpoints of horizontal sides, which are half a pixel from
            # those of vertical sides.
            if is_axial:
                statistics[row, _PHASE] += 1 if (dy == 0) != is_half_pixel else -1
            if abs(x) + abs(y) > statistics[row, _SPAN]:
                statistics[row, _SPAN] = abs(x) + abs(y)
