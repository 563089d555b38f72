"""The geometry of centroid paths: angles, segment widths, corners and real turns."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from shapespace.core.kernels import as_kernel_input, kernel
from shapespace.core.parallel import run_tasks, split_range
from shapespace.outlines.outlines import Outlines
from shapespace.settings import TurnOptions

PAPER_FRAME_INTERVAL = 5.0  # minutes
_DEPARTURE_DISTANCE = 0.2  # cell radii from a corner at which the cell counts as having left it
_BODY_NODE_STRIDE = 4
_BODY_DISC_RADIUS = 1.2  # equivalent radii
_BODY_ITERATIONS = 6


@dataclass(frozen=True, eq=False)
class CentroidPaths:
    """The concatenated paths of runs. A run is a part of a track with consecutive frames.

    Throughout this package, a point index is an index into ``points``.
    """

    points: np.ndarray  # (n_points,) complex, x + iy
    bounds: np.ndarray  # (n_runs + 1,); run k has the points bounds[k]:bounds[k + 1]
    frame_interval: np.ndarray  # (n_runs,) minutes
    track: np.ndarray  # (n_runs,) track index; a track with gaps has several runs

    @cached_property
    def run(self) -> np.ndarray:
        """The run index of each point, shape (n_points,)."""
        return np.repeat(np.arange(len(self.frame_interval)), np.diff(self.bounds))

    @cached_property
    def _cumulative_offsets(self) -> np.ndarray:
        # Relative to each run's first point, so that the sums of a large study stay precise.
        return np.append(0, np.cumsum(self.points - self.points[self.bounds[self.run]]))

    @cached_property
    def _kernel_points(self) -> np.ndarray:
        return as_kernel_input(np.column_stack([self.points.real, self.points.imag]), np.float64)

    def select_runs(self, run_mask: np.ndarray) -> tuple[CentroidPaths, np.ndarray]:
        """Return the paths of the runs in ``run_mask``, and their point indices in these paths."""
        indices = np.flatnonzero(run_mask[self.run])
        bounds = np.append(0, np.cumsum(np.diff(self.bounds)[run_mask]))
        selected = CentroidPaths(
            self.points[indices], bounds, self.frame_interval[run_mask], self.track[run_mask]
        )
        return selected, indices

    def count_frames(self, minutes: float) -> np.ndarray:
        """Return ``minutes`` as a number of frames, at least 1, for each run."""
        frame_counts: np.ndarray = np.maximum(np.rint(minutes / self.frame_interval), 1)
        return frame_counts.astype(np.int64)

    def get_lagged_indices(self, minutes: float) -> np.ndarray:
        """Return for each point the index of the point ``minutes`` earlier, clipped to its run."""
        indices = np.arange(len(self.points)) - self.count_frames(minutes)[self.run]
        clipped: np.ndarray = np.maximum(indices, self.bounds[self.run])
        return clipped

    def has_neighbour(
        self, indices: np.ndarray, candidates: np.ndarray, max_frames: np.ndarray
    ) -> np.ndarray:
        """Return a mask of the ``indices`` that have one of the sorted ``candidates`` nearby.

        The candidate must be in the same run and within ``max_frames``, which is given per run.
        """
        run = self.run[indices]
        start = np.maximum(indices - max_frames[run], self.bounds[run])
        stop = np.minimum(indices + max_frames[run] + 1, self.bounds[run + 1])
        return np.asarray(np.searchsorted(candidates, stop) > np.searchsorted(candidates, start))

    def compute_mean_points(self, first: np.ndarray, last: np.ndarray) -> np.ndarray:
        """Return the mean of the points from each index in ``first`` to ``last``, inclusive."""
        sums = self._cumulative_offsets[last + 1] - self._cumulative_offsets[first]
        means = sums / (last - first + 1) + self.points[self.bounds[self.run[first]]]
        # Remove rounding error, which would give a stationary cell a direction.
        is_stationary = np.abs(means - self.points[first]) < 1e-7
        return np.asarray(np.where(is_stationary, self.points[first], means))

    def compute_widths(self, first: np.ndarray, last: np.ndarray, *, regress: bool) -> np.ndarray:
        """Return √(Σ perpendicular residual²) / extent of each segment; NaN if the extent is 0.

        The fitted line is the regression of y on x if ``regress``, and else the principal axis.
        """
        widths = np.empty(len(first))
        first, last = as_kernel_input(first, np.int64), as_kernel_input(last, np.int64)
        _fill_widths(self._kernel_points, first, last, regress, widths)
        return widths

    def find_farthest_points(
        self, first: np.ndarray, last: np.ndarray, *, clip_to_chord: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the index and distance of each segment's farthest point from its chord.

        The distance is to the infinite line through the end points, unless ``clip_to_chord``.
        """
        indices, squared_distances = np.array(first, np.int64), np.zeros(len(first))
        first, last = as_kernel_input(first, np.int64), as_kernel_input(last, np.int64)
        _fill_farthest_points(
            self._kernel_points, first, last, clip_to_chord, indices, squared_distances
        )
        return indices, np.sqrt(squared_distances)

    def find_corners(
        self, cell_radius: np.ndarray, min_depth: float, min_angle: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the point index and the angle in degrees of each corner.

        Each run is simplified by the Ramer-Douglas-Peucker algorithm with a tolerance of
        ``min_depth`` times ``cell_radius``, which is given per run. A vertex with at least
        ``min_angle`` is a corner. A cell may rest at a corner, so the index is that of the last
        frame before it leaves.
        """
        first, last = self.bounds[:-1], self.bounds[1:] - 1
        end_points = np.union1d(first, last)
        vertex_chunks = [end_points]
        while len(first):
            farthest, distances = self.find_farthest_points(first, last, clip_to_chord=True)
            is_split = distances > min_depth * cell_radius[self.run[first]]
            splits = farthest[is_split]
            vertex_chunks.append(splits)
            first, last = np.append(first[is_split], splits), np.append(splits, last[is_split])
        vertices = np.sort(np.concatenate(vertex_chunks))
        interior = np.flatnonzero(~np.isin(vertices, end_points))
        previous, current, following = (self.points[vertices[interior + k]] for k in (-1, 0, 1))
        angles = compute_angles(current - previous, following - current)
        is_corner = angles >= min_angle

        indices = np.arange(len(self.points))
        preceding_vertex = vertices[np.searchsorted(vertices, indices, "right") - 1]
        distances = np.abs(self.points - self.points[preceding_vertex])
        is_near_vertex = distances <= _DEPARTURE_DISTANCE * cell_radius[self.run]
        departures = np.maximum.reduceat(np.where(is_near_vertex, indices, 0), vertices)
        return departures[interior[is_corner]], angles[is_corner]


def compute_angles(incoming: np.ndarray, outgoing: np.ndarray) -> np.ndarray:
    """Return the unsigned angles between complex vectors in degrees; NaN if either is zero."""
    product = outgoing * incoming.conj()
    return np.where(product == 0, np.nan, np.abs(np.angle(product, deg=True)))


def find_real_turns(
    paths: CentroidPaths, body_centres: np.ndarray, cell_radius: np.ndarray, options: TurnOptions
) -> tuple[np.ndarray, np.ndarray]:
    """Return the point index and angle of each corner of ``paths`` that the body's path also has.

    The centroid alone is not enough, because it also moves when a tail grows or retracts.
    ``body_centres`` has x + iy for each point, and ``cell_radius`` one value for each run.
    """
    thresholds = cell_radius, options.turn_depth, options.turn_local_angle
    corners, angles = paths.find_corners(*thresholds)
    body_corners, _ = replace(paths, points=body_centres).find_corners(*thresholds)
    max_frames = paths.count_frames(2 * options.turn_tolerance)
    is_confirmed = paths.has_neighbour(corners, body_corners, max_frames)
    return corners[is_confirmed], angles[is_confirmed]


def compute_body_offsets(outlines: Outlines) -> np.ndarray:
    """Return x + iy from each shape's centroid to the centre of its body, in ``length_unit``.

    This is a mean shift: a disc slightly larger than the cell moves repeatedly to the centroid of
    the part of the cell that it covers, which excludes a tail.
    """
    offsets = np.empty(len(outlines), complex)

    def fill_chunk(rows: slice) -> None:
        nodes = as_kernel_input(outlines.nodes[rows, ::_BODY_NODE_STRIDE], np.complex64)
        _fill_body_offsets(nodes, offsets[rows])

    run_tasks(fill_chunk, split_range(len(outlines), 4096))
    perimeters: np.ndarray = outlines.table["perimeter"].to_numpy(float)
    return np.asarray(offsets * perimeters)


@kernel
def _fill_body_offsets(nodes: np.ndarray, offsets: np.ndarray) -> None:
    for row in range(len(nodes)):
        centre, centroid, radius = 0j, 0j, np.inf
        for iteration in range(_BODY_ITERATIONS + 1):
            previous, twice_area, moment = 0j, 0.0, 0j
            for j in range(-1, nodes.shape[1]):
                # Projecting outside nodes onto the circle gives the intersection with the disc.
                z = nodes[row, j] - centre
                squared_distance = z.real * z.real + z.imag * z.imag
                if squared_distance > radius * radius:
                    z *= radius / np.sqrt(squared_distance)
                cross = previous.real * z.imag - previous.imag * z.real
                twice_area += cross
                moment += (previous + z) * cross
                previous = z
            # The intersection is empty if the disc lies in the concavity of a curved cell.
            if abs(twice_area) < 1e-9:
                break
            centre += moment * (1 / (3 * twice_area))
            if iteration == 0:
                centroid = centre
                radius = _BODY_DISC_RADIUS * np.sqrt(abs(twice_area) / (2 * np.pi))
        offsets[row] = centre - centroid


@kernel
def _fill_widths(
    xy: np.ndarray, first: np.ndarray, last: np.ndarray, regress: bool, widths: np.ndarray
) -> None:
    for segment in range(len(first)):
        start, stop = first[segment], last[segment] + 1
        sum_x = sum_y = sum_xx = sum_yy = sum_xy = 0.0
        for index in range(start, stop):
            x, y = xy[index, 0] - xy[start, 0], xy[index, 1] - xy[start, 1]
            sum_x, sum_y = sum_x + x, sum_y + y
            sum_xx, sum_yy, sum_xy = sum_xx + x * x, sum_yy + y * y, sum_xy + x * y
        count = stop - start
        scatter_xx = sum_xx - sum_x * sum_x / count
        scatter_yy = sum_yy - sum_y * sum_y / count
        scatter_xy = sum_xy - sum_x * sum_y / count
        direction = np.arctan2(2 * scatter_xy, scatter_xx - scatter_yy) / 2
        if regress and scatter_xx > 0:
            direction = np.arctan2(scatter_xy, scatter_xx)
        cos, sin = np.cos(direction), np.sin(direction)
        low = high = squared_residuals = 0.0
        for index in range(start, stop):
            x, y = xy[index, 0] - xy[start, 0], xy[index, 1] - xy[start, 1]
            projection = x * cos + y * sin
            residual = (y - sum_y / count) * cos - (x - sum_x / count) * sin
            squared_residuals += residual * residual
            low = projection if projection < low else low
            high = projection if projection > high else high
        widths[segment] = np.sqrt(squared_residuals) / (high - low) if high > low else np.nan


@kernel
def _fill_farthest_points(
    xy: np.ndarray,
    first: np.ndarray,
    last: np.ndarray,
    clip_to_chord: bool,
    indices: np.ndarray,
    squared_distances: np.ndarray,
) -> None:
    for segment in range(len(first)):
        start, end = first[segment], last[segment]
        dx, dy = xy[end, 0] - xy[start, 0], xy[end, 1] - xy[start, 1]
        squared_length = dx * dx + dy * dy
        for index in range(start + 1, end):
            x, y = xy[index, 0] - xy[start, 0], xy[index, 1] - xy[start, 1]
            projection = (x * dx + y * dy) / squared_length if squared_length > 0 else 0.0
            # A cell that reverses stays on the line, but goes beyond the end of the chord.
            if clip_to_chord:
                projection = 0.0 if projection < 0 else 1.0 if projection > 1 else projection
            x, y = x - projection * dx, y - projection * dy
            if x * x + y * y > squared_distances[segment]:
                indices[segment], squared_distances[segment] = index, x * x + y * y
