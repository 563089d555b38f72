"""Nodes, the representation in which shapes are compared: equally spaced points x + iy."""

from functools import cached_property
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from shapespace.core.errors import InputError
from shapespace.core.kernels import kernel
from shapespace.core.parallel import map_tasks, run_tasks, split_range
from shapespace.geometry.polygons import PolygonMeasurements, Polygons, measure_polygons

N_NODES = 512


class NodePolygons(Polygons):
    """Nodes viewed as polygons. ``vertices`` takes 8 kB per shape, so it is computed lazily."""

    nodes: np.ndarray

    def __init__(self, nodes: np.ndarray) -> None:
        object.__setattr__(self, "nodes", nodes)
        object.__setattr__(self, "offsets", np.arange(len(nodes) + 1, dtype=np.int64) * N_NODES)

    @cached_property
    def vertices(self) -> np.ndarray:
        """All nodes as x, y rows, shape (n_shapes * N_NODES, 2)."""
        return np.ascontiguousarray(self.nodes, np.complex128).view(np.float64).reshape(-1, 2)

    def take(self, rows: ArrayLike | slice) -> Self:
        """Return the polygons selected by a slice, an index array or a boolean mask."""
        return type(self)(self.nodes[rows])  # type: ignore[index]

    def __getitem__(self, row: int) -> np.ndarray:
        return self.take([row]).vertices


def mirror_nodes(nodes: np.ndarray) -> np.ndarray:
    """Return the mirror images of ``nodes``, preserving the winding and the first node."""
    return np.roll(nodes[..., ::-1], 1, axis=-1).conj()


def compute_node_perimeters(nodes: np.ndarray) -> np.ndarray:
    """Return the length of each closed curve along the last axis of ``nodes``."""
    perimeters: np.ndarray = np.abs(nodes - np.roll(nodes, 1, axis=-1)).sum(axis=-1)
    return perimeters


def normalize_nodes(array: ArrayLike) -> tuple[np.ndarray, PolygonMeasurements]:
    """Return ``array`` as complex64 nodes with negative signed area, and its measurements.

    Raises InputError unless ``array`` is complex, of shape (n_shapes, N_NODES) and finite, and
    every row has a positive perimeter. ``array`` is not modified.
    """
    source = np.atleast_2d(np.asanyarray(array))
    if source.ndim != 2 or source.shape[1] != N_NODES or source.dtype.kind != "c":
        raise InputError(
            f"nodes must be complex, of shape (n, {N_NODES}), not {source.dtype} of shape "
            f"{source.shape}. For x, y vertices use Outlines.from_polygons."
        )
    nodes = np.require(source, np.complex64, "C")
    chunks = map_tasks(
        lambda rows: measure_polygons(NodePolygons(nodes[rows])), split_range(len(nodes), 128)
    )
    empty = np.empty((len(PolygonMeasurements._fields), 0))
    measurements = PolygonMeasurements(*np.hstack([empty, *chunks]))
    if len(invalid_rows := np.flatnonzero(~(measurements.perimeter > 0))):
        raise InputError(
            f"Row {invalid_rows[0]} of nodes has zero length or a non-finite value. Remove it."
        )
    if len(reversed_rows := np.flatnonzero(measurements.signed_area > 0)):
        nodes = np.array(nodes) if np.may_share_memory(nodes, source) else nodes
        for chunk in split_range(len(reversed_rows), 1024):
            nodes[reversed_rows[chunk], 1:] = nodes[reversed_rows[chunk], :0:-1]
    return nodes, measurements


def resample_polygons(
    polygons: Polygons, pixel_width: ArrayLike = 1.0, pixel_height: ArrayLike = 1.0
) -> np.ndarray:
    """Return nodes equally spaced along each polygon, shape (n_polygons, N_NODES), complex64.

    Nodes have mean 0, are divided by the perimeter, and wind so that their signed area is
    negative. Node 0 is the vertex farthest from the centroid, so the result does not depend on the
    start vertex. ``pixel_width`` and ``pixel_height`` are scalars or of shape (n_polygons,).
    """
    nodes = np.empty((len(polygons), N_NODES), np.complex64)
    pixel_widths = polygons.broadcast_values(pixel_width)
    pixel_heights = polygons.broadcast_values(pixel_height)

    def resample_chunk(rows: slice) -> None:
        chunk, pixel_sizes = polygons.take(rows), (pixel_widths[rows], pixel_heights[rows])
        measurements = measure_polygons(chunk, *pixel_sizes)
        if len(invalid_rows := np.flatnonzero(~(measurements.perimeter > 0))):
            raise InputError(
                f"Polygon {rows.start + invalid_rows[0]} has zero length or a non-finite vertex."
            )
        out = nodes[rows].view(np.float32)
        _fill_nodes(*chunk.kernel_arrays, *pixel_sizes, *measurements[:4], out)

    run_tasks(resample_chunk, split_range(len(polygons), 2048))
    return nodes


@kernel
def _fill_nodes(
    xy: np.ndarray,
    offsets: np.ndarray,
    pixel_widths: np.ndarray,
    pixel_heights: np.ndarray,
    signed_area: np.ndarray,
    perimeter: np.ndarray,
    centroid_x: np.ndarray,
    centroid_y: np.ndarray,
    out: np.ndarray,
) -> None:
    """Fill ``out``, shape (n_polygons, 2 * N_NODES), with the interleaved x, y of the nodes."""
    for row in range(len(offsets) - 1):
        start, stop = offsets[row], offsets[row + 1]
        x0, y0 = centroid_x[row] / pixel_widths[row], centroid_y[row] / pixel_heights[row]
        scale_x, scale_y = pixel_widths[row] / perimeter[row], pixel_heights[row] / perimeter[row]
        vertex, max_squared_radius = start, -1.0
        ax = ay = 0.0
        for j in range(start, stop):
            x, y = (xy[j, 0] - x0) * scale_x, (xy[j, 1] - y0) * scale_y
            if x * x + y * y > max_squared_radius:
                vertex, max_squared_radius, ax, ay = j, x * x + y * y, x, y
        step = -1 if signed_area[row] > 0 else 1
        node, arc_length, sum_x, sum_y = 0, 0.0, 0.0, 0.0
        for edge in range(start, stop):
            vertex += step
            vertex = start if vertex == stop else stop - 1 if vertex < start else vertex
            bx, by = (xy[vertex, 0] - x0) * scale_x, (xy[vertex, 1] - y0) * scale_y
            length = np.sqrt((bx - ax) * (bx - ax) + (by - ay) * (by - ay))
            inverse_length = 1 / length if length else 0.0
            while node < N_NODES and (node / N_NODES < arc_length + length or edge == stop - 1):
                fraction = (node / N_NODES - arc_length) * inverse_length
                x, y = ax + fraction * (bx - ax), ay + fraction * (by - ay)
                out[row, 2 * node], out[row, 2 * node + 1] = x, y
                sum_x, sum_y, node = sum_x + x, sum_y + y, node + 1
            ax, ay, arc_length = bx, by, arc_length + length
        for node in range(N_NODES):
            out[row, 2 * node] -= sum_x / N_NODES
            out[row, 2 * node + 1] -= sum_y / N_NODES
