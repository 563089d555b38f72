"""The Gaussian affinity W, and products with its matrix from 16-bit pairwise distances."""

from collections.abc import Callable

import numpy as np

from shapespace.core.kernels import kernel
from shapespace.core.parallel import map_tasks
from shapespace.core.resources import require_memory
from shapespace.distance.tiles import Metric, ShapeBlocks

type MatrixProduct = Callable[[np.ndarray], np.ndarray]

# The largest distance between copies of one outline whose nodes start at different points.
MAX_DUPLICATE_DISTANCE = 1e-3
_QUANTIZATION_LEVELS = 2**16


def compute_affinity(distances: np.ndarray, bandwidth: float) -> np.ndarray:
    """Return W = exp(−distances² / (2·bandwidth)), with the shape and dtype of ``distances``."""
    affinities: np.ndarray = np.exp(np.square(distances) * (-0.5 / bandwidth))
    return affinities


class QuantizedDistanceMatrix:
    """The tiles on and above the diagonal of a distance matrix, in 16-bit fixed point.

    A full float32 matrix needs four times the memory, and writing it takes longer than computing
    its distances. Quantization changes a BAM distance by at most 3e-6.
    """

    def __init__(self, metric: Metric, nodes: np.ndarray, *, step: str | None = None) -> None:
        require_memory(
            len(nodes) ** 2,
            f"The exact map of {len(nodes):,} shapes",
            "Use the landmarks solver, whose memory is linear in the number of shapes.",
        )
        shapes = ShapeBlocks.from_nodes(metric, nodes)
        self._slices = shapes.slices
        max_distance = max(map(metric.compute_upper_bound, shapes.blocks))
        self._resolution = max_distance / (_QUANTIZATION_LEVELS - 2)
        # A single allocation lets the operating system use huge pages.
        sizes = [(rows.stop - rows.start) * (len(nodes) - rows.start) for rows in self._slices]
        buffers = np.split(np.empty(sum(sizes), np.uint16), np.cumsum(sizes)[:-1])
        self._row_blocks = {
            rows.start: buffer for rows, buffer in zip(self._slices, buffers, strict=True)
        }

        def store_tile(rows: slice, columns: slice, distances: np.ndarray) -> np.ndarray:
            histogram = np.zeros(_QUANTIZATION_LEVELS, np.int32)
            levels = self._get_tile(rows, columns)
            _quantize_distances(distances.ravel(), 1 / self._resolution, levels.ravel(), histogram)
            if rows == columns:
                # Exclude the diagonal, and count each symmetric pair once.
                histogram[0] -= len(distances)
                histogram //= 2
            return histogram

        self._histogram = np.zeros(_QUANTIZATION_LEVELS, np.int64)
        for histogram in shapes.map_upper_triangle(store_tile, step=step):
            self._histogram += histogram

    def _get_tile(self, rows: slice, columns: slice) -> np.ndarray:
        height = rows.stop - rows.start
        start, stop = (height * (edge - rows.start) for edge in (columns.start, columns.stop))
        return self._row_blocks[rows.start][start:stop].reshape(height, -1)

    def compute_median(self) -> float:
        """Return the median of the off-diagonal distances."""
        cumulative_counts = np.cumsum(self._histogram)
        pair_count = cumulative_counts[-1]
        levels = np.searchsorted(cumulative_counts, [(pair_count + 1) // 2, pair_count // 2 + 1])
        return float(levels.mean() * self._resolution)

    def make_affinity_product(self, bandwidth: float) -> MatrixProduct:
        """Return a function that computes W @ vectors, for vectors of shape (n_shapes, k)."""
        # Most entries of W are close to its median. Subtracting it preserves float32 precision.
        offset = compute_affinity(np.array(self.compute_median()), bandwidth)
        level_distances = np.arange(_QUANTIZATION_LEVELS) * self._resolution
        lookup_table = (compute_affinity(level_distances, bandwidth) - offset).astype(np.float32)

        def multiply_vectors(vectors: np.ndarray) -> np.ndarray:
            vectors32 = np.ascontiguousarray(vectors, np.float32)

            def multiply_row_block(block_index: int) -> np.ndarray:
                """Return one row block's contribution to the product's rows from that block on."""
                rows = self._slices[block_index]
                contribution = np.zeros((len(vectors) - rows.start, vectors.shape[1]))
                for columns in self._slices[block_index:]:
                    levels = self._get_tile(rows, columns)
                    tile = np.empty(levels.shape, np.float32)
                    _apply_lookup_table(levels.ravel(), lookup_table, tile.ravel())
                    contribution[: len(tile)] += tile @ vectors32[columns]
                    if columns != rows:
                        transposed = slice(columns.start - rows.start, columns.stop - rows.start)
                        contribution[transposed] = tile.T @ vectors32[rows]
                return contribution

            product = np.tile(offset * vectors.sum(axis=0), (len(vectors), 1))
            for contribution in map_tasks(multiply_row_block, range(len(self._slices))):
                product[-len(contribution) :] += contribution
            return product

        return multiply_vectors


@kernel
def _quantize_distances(
    distances: np.ndarray, scale: float, levels: np.ndarray, histogram: np.ndarray
) -> None:
    """Write ``round(distances * scale)`` to ``levels``, and count each level in ``histogram``."""
    for i in range(len(distances)):
        levels[i] = np.int32(distances[i] * np.float32(scale) + np.float32(0.5))
    for level in levels:
        histogram[level] += 1


@kernel
def _apply_lookup_table(levels: np.ndarray, lookup_table: np.ndarray, out: np.ndarray) -> None:
    for i in range(len(levels)):
        out[i] = lookup_table[levels[i]]
