"""A batch of variable-length polygons stored in two flat arrays, and its basic measurements."""

import tempfile
from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, islice, pairwise
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import ArrayLike

from shapespace.core.errors import InputError
from shapespace.core.kernels import as_kernel_input, kernel

MAX_CHUNK_VERTICES = 2**19
MAX_IN_MEMORY_BYTES = 2**28


@dataclass(frozen=True, eq=False)
class Polygons:
    """Closed polygons. Polygon i is ``vertices[offsets[i]:offsets[i + 1]]``, and may be empty.

    The vertices of a large batch are memory-mapped, so the methods process them in chunks.
    """

    vertices: np.ndarray  # (n_vertices, 2) float64: x is the image column, y the row
    offsets: np.ndarray  # (n_polygons + 1,) int64, starting at 0

    @classmethod
    def from_counts(cls, vertices: ArrayLike, counts: ArrayLike) -> Self:
        """Create a batch from concatenated ``vertices`` and the vertex count of each polygon."""
        offsets = np.concatenate([[0], np.cumsum(np.asarray(counts, np.int64))])
        return cls(np.ascontiguousarray(vertices, np.float64).reshape(-1, 2), offsets)

    @classmethod
    def from_list(cls, polygons: Iterable[ArrayLike]) -> Self:
        """Create a batch from arrays of shape (n_vertices, 2)."""
        arrays = [np.asarray(polygon, np.float64) for polygon in polygons]
        for index, array in enumerate(arrays):
            if array.size and (array.ndim != 2 or array.shape[1] != 2):
                raise InputError(
                    f"Polygon {index} has shape {array.shape}, not (n_vertices, 2). "
                    "Pass a list of polygons, each with one row of x, y per vertex."
                )
        arrays = [array.reshape(-1, 2) for array in arrays]
        vertices = np.concatenate([np.empty((0, 2)), *arrays])
        return cls.from_counts(vertices, [len(array) for array in arrays])

    @classmethod
    def concat(cls, batches: Iterable[Polygons]) -> Self:
        """Concatenate ``batches``. An iterator is consumed lazily, which bounds memory use."""
        batches, counts = iter(batches), [np.empty(0, np.int64)]
        head = list(islice(batches, 2))
        if len(head) == 1 and type(head[0]) is cls:
            return head[0]

        def iterate_chunks() -> Iterator[np.ndarray]:
            for batch in chain(head, batches):
                counts.append(batch.vertex_counts)
                yield from (batch.take(rows).vertices for rows in split_by_vertex_count(counts[-1]))

        return cls.from_counts(concatenate_vertices(iterate_chunks()), np.concatenate(counts))

    @property
    def vertex_counts(self) -> np.ndarray:
        """The number of vertices of each polygon, shape (n_polygons,)."""
        return np.diff(self.offsets)

    @property
    def kernel_arrays(self) -> tuple[np.ndarray, np.ndarray]:
        """``vertices`` and ``offsets`` as contiguous, read-only kernel arguments."""
        return as_kernel_input(self.vertices, np.float64), as_kernel_input(self.offsets, np.int64)

    def broadcast_values(self, values: ArrayLike) -> np.ndarray:
        """Broadcast a scalar or per-polygon ``values`` to a kernel argument, (n_polygons,)."""
        broadcast = np.broadcast_to(np.asarray(values, np.float64), len(self))
        return as_kernel_input(broadcast, np.float64)

    def translate(self, shifts: np.ndarray) -> Polygons:
        """Return the polygons translated by the x, y ``shifts``, shape (n_polygons, 2)."""
        return self._apply_per_polygon(np.add, shifts) if shifts.any() else self

    def scale(self, factors: np.ndarray) -> Polygons:
        """Return the polygons multiplied by the x, y ``factors``, shape (n_polygons, 2)."""
        return self._apply_per_polygon(np.multiply, factors) if (factors != 1).any() else self

    def _apply_per_polygon(self, operation: np.ufunc, operands: np.ndarray) -> Polygons:
        def transform_chunk(rows: slice) -> Polygons:
            chunk = self.take(rows)
            vertex_operands = np.repeat(operands[rows], chunk.vertex_counts, axis=0)
            return Polygons(operation(chunk.vertices, vertex_operands), chunk.offsets)

        return Polygons.concat(map(transform_chunk, split_by_vertex_count(self.vertex_counts)))

    def replace_rows(self, rows: np.ndarray, replacements: Polygons) -> Polygons:
        """Return a batch with ``replacements`` at the ascending indices ``rows``."""
        if len(rows) in (0, len(self)):
            return replacements if len(rows) else self
        source_rows = np.arange(len(self))
        source_rows[rows] = len(self) + np.arange(len(rows))
        return Polygons.concat([self, replacements]).take(source_rows)

    def take(self, rows: ArrayLike | slice) -> Self:
        """Return the polygons selected by a slice, an index array or a boolean mask."""
        if isinstance(rows, slice) and rows.step is None:
            start, stop, _ = rows.indices(len(self))
            offsets = self.offsets[start : max(start, stop) + 1]
            return type(self)(self.vertices[offsets[0] : offsets[-1]], offsets - offsets[0])
        indices = np.arange(len(self))[rows]  # type: ignore[index]
        starts = self.offsets[indices]
        counts = self.offsets[indices + 1] - starts
        if len(indices) == len(self) and (np.diff(indices) == 1).all():
            return self

        def gather_chunk(chunk: slice) -> Polygons:
            chunk_counts = counts[chunk]
            shifts = starts[chunk] - (np.cumsum(chunk_counts) - chunk_counts)
            vertex_indices = np.repeat(shifts, chunk_counts) + np.arange(chunk_counts.sum())
            return self.from_counts(np.take(self.vertices, vertex_indices, axis=0), chunk_counts)

        return self.concat(map(gather_chunk, split_by_vertex_count(counts)))

    def __len__(self) -> int:
        return len(self.offsets) - 1

    def __getitem__(self, row: int) -> np.ndarray:
        row = range(len(self))[row]
        return self.vertices[self.offsets[row] : self.offsets[row + 1]]

    def __iter__(self) -> Iterator[np.ndarray]:
        return (self[row] for row in range(len(self)))


def split_by_vertex_count(vertex_counts: np.ndarray) -> list[slice]:
    """Split polygons into one or more slices of about `MAX_CHUNK_VERTICES` vertices each."""
    if vertex_counts.sum() <= MAX_CHUNK_VERTICES:
        return [slice(0, len(vertex_counts))]
    boundaries = np.flatnonzero(np.diff(np.cumsum(vertex_counts) // MAX_CHUNK_VERTICES)) + 1
    return [slice(*bounds) for bounds in pairwise([0, *boundaries.tolist(), len(vertex_counts)])]


def concatenate_vertices(chunks: Iterable[np.ndarray]) -> np.ndarray:
    """Concatenate arrays of shape (n_vertices, 2), consuming ``chunks`` lazily.

    A result larger than `MAX_IN_MEMORY_BYTES` is a read-only memory map of a temporary file, which
    is deleted when the array is garbage-collected.
    """
    # tempfile.SpooledTemporaryFile is not used: it would copy in-memory results twice.
    chunks, buffered, byte_count = iter(chunks), deque([np.empty((0, 2))]), 0
    for buffered_chunk in chunks:
        buffered.append(buffered_chunk)
        if (byte_count := byte_count + buffered_chunk.nbytes) > MAX_IN_MEMORY_BYTES:
            break
    else:
        return np.concatenate(buffered)
    with tempfile.TemporaryFile() as file:
        while (chunk := buffered.popleft() if buffered else next(chunks, None)) is not None:
            # On a full disk, write() raises OSError, but a store to a memory map raises SIGBUS.
            try:
                file.write(np.ascontiguousarray(chunk, np.float64).data)
                file.flush()
            except OSError as error:
                raise InputError(
                    f"{tempfile.gettempdir()}: {error.strerror}. Large inputs are buffered in this "
                    "directory. Free some disk space, or set the environment variable TMPDIR."
                ) from error
        return np.memmap(file, np.float64, "r").reshape(-1, 2)


class PolygonMeasurements(NamedTuple):
    """Arrays of shape (n_polygons,); NaN where a polygon is empty or has a non-finite vertex."""

    signed_area: np.ndarray  # positive if x + iy winds from 1 towards i
    perimeter: np.ndarray
    x: np.ndarray  # centroid of the enclosed area
    y: np.ndarray
    left: np.ndarray
    top: np.ndarray
    right: np.ndarray
    bottom: np.ndarray

    @property
    def area(self) -> np.ndarray:
        """The unsigned area."""
        return np.abs(self.signed_area)

    def take(self, rows: np.ndarray) -> PolygonMeasurements:
        """Return the measurements selected by an index array or a boolean mask."""
        return PolygonMeasurements(*(values[rows] for values in self))


def measure_polygons(
    polygons: Polygons, pixel_width: ArrayLike = 1.0, pixel_height: ArrayLike = 1.0
) -> PolygonMeasurements:
    """Return the area, perimeter, centroid and bounding box of each polygon.

    x and y are first multiplied by ``pixel_width`` and ``pixel_height``, each a scalar or an array
    of shape (n_polygons,).
    """
    values = np.full((len(PolygonMeasurements._fields), len(polygons)), np.nan)
    pixel_sizes = polygons.broadcast_values(pixel_width), polygons.broadcast_values(pixel_height)
    _fill_measurements(*polygons.kernel_arrays, *pixel_sizes, values)
    return PolygonMeasurements(*values)


@kernel
def _fill_measurements(
    xy: np.ndarray,
    offsets: np.ndarray,
    pixel_widths: np.ndarray,
    pixel_heights: np.ndarray,
    out: np.ndarray,
) -> None:
    """Fill ``out``, which has a row per field of `PolygonMeasurements`."""
    for row in range(len(offsets) - 1):
        start, stop = offsets[row], offsets[row + 1]
        if start == stop:
            continue
        width, height = pixel_widths[row], pixel_heights[row]
        # Coordinates are relative to a vertex, which avoids cancellation far from the origin.
        x0, y0 = xy[stop - 1, 0] * width, xy[stop - 1, 1] * height
        ax = ay = twice_area = length = sum_x = sum_y = left = top = right = bottom = 0.0
        for j in range(start, stop):
            bx, by = xy[j, 0] * width - x0, xy[j, 1] * height - y0
            cross = ax * by - bx * ay
            twice_area += cross
            sum_x += (ax + bx) * cross
            sum_y += (ay + by) * cross
            length += np.sqrt((bx - ax) * (bx - ax) + (by - ay) * (by - ay))
            left, right = (bx if bx < left else left), (bx if bx > right else right)
            top, bottom = (by if by < top else top), (by if by > bottom else bottom)
            ax, ay = bx, by
        if not length < np.inf:
            continue
        out[0, row], out[1, row] = twice_area / 2, length
        out[2, row] = x0 + (sum_x / (3 * twice_area) if twice_area else (left + right) / 2)
        out[3, row] = y0 + (sum_y / (3 * twice_area) if twice_area else (top + bottom) / 2)
        out[4, row], out[5, row] = x0 + left, y0 + top
        out[6, row], out[7, row] = x0 + right, y0 + bottom
