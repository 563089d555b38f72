"""Nearest-neighbour search, tile by tile and without a distance matrix.

A candidate is an int64 *key*: the bits of its float32 distance, then its 32-bit row index. Keys
sort by distance, and break ties by row.
"""

from collections import deque
from typing import NamedTuple, Protocol, runtime_checkable

import cv2
import numpy as np

from shapespace.core.errors import InputError
from shapespace.core.kernels import kernel
from shapespace.core.parallel import get_worker_count, map_tasks, split_range
from shapespace.distance.bam_kernel import ABSOLUTE_TOLERANCE, RELATIVE_TOLERANCE
from shapespace.distance.size import prepare_comparison_nodes
from shapespace.distance.tiles import Block, Metric, RowTiles, ShapeBlocks, get_metric
from shapespace.outlines.outlines import Outlines

# Pruning is faster than exhaustive search above about this many shapes times √k.
_PRUNING_THRESHOLD = 20_000
_PRUNING_BLOCK_SIZE = 1024
_MAX_QUERIES_PER_TASK = 4096


class Neighbours(NamedTuple):
    """The ``k`` nearest shapes to each shape, sorted by distance.

    Attributes
    ----------
    distances : ndarray of float32, shape (n_shapes, k)
        The distance to each neighbour.
    rows : ndarray of int64, shape (n_shapes, k)
        The index of each neighbour among the reference shapes.
    """

    distances: np.ndarray
    rows: np.ndarray


@runtime_checkable
class LowerBoundedMetric(Metric, Protocol):
    """A metric with an inexpensive Euclidean lower bound."""

    def compute_bounding_points(self, block: Block) -> np.ndarray:
        """Return one point per shape; the distance of two points is at most that of the shapes."""


def nearest_shapes(
    outlines: Outlines,
    reference: Outlines | None = None,
    *,
    k: int = 5,
    metric: str = "bam",
    reflection: bool = False,
    keep_size: bool = False,
) -> Neighbours:
    """Find the ``k`` nearest shapes to each outline, in memory proportional to n_shapes × k.

    Parameters
    ----------
    outlines : Outlines
        The query shapes.
    reference : Outlines, optional
        The shapes to search. By default, each outline is compared with all other ``outlines``.
    k : int
        Number of neighbours.
    metric : {"bam", "elastic"}
        The distance; see `pairwise_distances`.
    reflection : bool
        Whether a shape also matches its mirror image.
    keep_size : bool
        Whether outlines are compared at their original size. Distances are then in the shapes'
        ``length_unit``.

    Returns
    -------
    Neighbours
        ``distances`` and ``rows``, each of shape (len(outlines), k), nearest first. Ties are
        resolved in favour of the lower row.

    Raises
    ------
    InputError
        If ``k`` is not between 1 and the number of candidates, ``metric`` is unknown, or
        ``keep_size`` is True and the shapes have different length units.
    """
    nodes, reference_nodes, unit_factor = prepare_comparison_nodes(outlines, reference, keep_size)
    distances, rows = find_neighbours(get_metric(metric, reflection), nodes, reference_nodes, k)
    return Neighbours(distances * unit_factor, rows)


def find_neighbours(
    metric: Metric,
    nodes: np.ndarray,
    reference: np.ndarray | None,
    k: int,
    *,
    step: str | None = "Finding nearest shapes",
) -> Neighbours:
    """Return `nearest_shapes` for the node arrays ``nodes`` and ``reference``."""
    candidate_count = len(nodes) - 1 if reference is None else len(reference)
    if not 1 <= k <= candidate_count:
        raise InputError(
            f"k must be from 1 to {candidate_count}, the number of other shapes, not {k}."
        )
    is_large = len(nodes) > 0 and candidate_count > _PRUNING_THRESHOLD * k**0.5
    if is_large and isinstance(metric, LowerBoundedMetric):
        keys = _search_with_pruning(metric, nodes, reference, k, step)
    else:
        keys = _search_exhaustively(metric, nodes, reference, k, step)
    keys.sort(axis=1)
    return Neighbours(_decode_distances(keys), keys & 0xFFFFFFFF)


def _decode_distances(keys: np.ndarray) -> np.ndarray:
    return np.asarray(keys >> 32, np.int32).view(np.float32)


def _search_exhaustively(
    metric: Metric, nodes: np.ndarray, reference: np.ndarray | None, k: int, step: str | None
) -> np.ndarray:
    """Return the ``k`` smallest keys of each shape, unsorted, by computing every distance."""
    heaps = np.full((len(nodes), k), np.iinfo(np.int64).max)

    def push_row_block(rows: slice, tiles: RowTiles) -> None:
        for columns, distances in tiles:
            _push_to_heaps(distances.view(np.int32), columns.start, heaps[rows])

    def symmetrize_tile(
        rows: slice, columns: slice, distances: np.ndarray
    ) -> list[tuple[slice, slice, np.ndarray]]:
        if rows == columns:
            np.fill_diagonal(distances, np.inf)
            return [(rows, columns, distances)]
        return [(rows, columns, distances), (columns, rows, cv2.transpose(distances))]

    if reference is None:
        blocks = ShapeBlocks.from_nodes(metric, nodes)
        # Different tiles update the same rows, so only the calling thread modifies the heaps.
        for tiles in blocks.map_upper_triangle(symmetrize_tile, step=step):
            for rows, columns, distances in tiles:
                _push_to_heaps(distances.view(np.int32), columns.start, heaps[rows])
    else:
        blocks = ShapeBlocks.from_nodes(metric, reference)
        deque(blocks.map_row_blocks(nodes, push_row_block, step=step), maxlen=0)
    return heaps


@kernel
def _push_to_heaps(distance_bits: np.ndarray, first_column: int, heaps: np.ndarray) -> None:
    """Add a tile's keys to ``heaps``, one max-heap per row that retains the k smallest keys."""
    k = heaps.shape[1]
    for row in range(len(heaps)):
        for column in range(distance_bits.shape[1]):
            key = np.int64(distance_bits[row, column]) << 32 | first_column + column
            if key >= heaps[row, 0]:
                continue
            parent, child = 0, 1
            while child < k:
                if child + 1 < k and heaps[row, child + 1] > heaps[row, child]:
                    child += 1
                if heaps[row, child] <= key:
                    break
                heaps[row, parent] = heaps[row, child]
                parent, child = child, 2 * child + 1
            heaps[row, parent] = key


def _search_with_pruning(
    metric: LowerBoundedMetric,
    nodes: np.ndarray,
    reference: np.ndarray | None,
    k: int,
    step: str | None,
) -> np.ndarray:
    """Return the ``k`` smallest keys of each shape, skipping pairs that the lower bound excludes.

    For BAM among 150,000 cells, 2% of the pairs remain.
    """
    candidates = nodes if reference is None else reference
    # Consecutive rows are often similar, so shuffled blocks reduce the search radii sooner.
    slices = split_range(len(candidates), _PRUNING_BLOCK_SIZE)
    slices = [slices[index] for index in np.random.default_rng(0).permutation(len(slices))]

    def search_row_block(rows: slice) -> np.ndarray:
        queries = metric.prepare_block(nodes[rows])
        points = metric.compute_bounding_points(queries)
        keys = np.full((len(points), k), np.int64(np.float32(np.inf).view(np.int32)) << 32)
        for columns in slices:
            block = metric.prepare_block(candidates[columns])
            radii = _decode_distances(keys[:, -1])
            i, j = _find_pairs_within_radius(points, metric.compute_bounding_points(block), radii)
            if reference is None:
                is_distinct = i + rows.start != j + columns.start
                i, j = i[is_distinct], j[is_distinct]
            bits = metric.compute_pairs(queries, block, i, j).view(np.int32).astype(np.int64)
            _merge_keys(keys, i, bits << 32 | j + columns.start)
        return keys

    query_count = min(_MAX_QUERIES_PER_TASK, -(-len(nodes) // get_worker_count()))
    row_blocks = split_range(len(nodes), query_count)
    return np.concatenate(list(map_tasks(search_row_block, row_blocks, step=step)))


def _find_pairs_within_radius(
    a: np.ndarray, b: np.ndarray, radii: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the indices i, j of all points for which |a[i] − b[j]| may be below ``radii[i]``."""
    # The margins cover the kernel's tolerance and the rounding error of the matrix product.
    squared_radii = np.square(radii * (1 + RELATIVE_TOLERANCE) + 3 * ABSOLUTE_TOLERANCE)
    thresholds = (squared_radii - np.square(a).sum(axis=1) * (1 - 1e-6))[:, None]
    # The product of the augmented matrices is |b|² − 2 a·b.
    augmented_a = np.column_stack([a, np.ones(len(a), a.dtype)])
    augmented_b = np.column_stack([-2 * b, np.square(b).sum(axis=1)]).T
    flat_indices = [
        np.flatnonzero(augmented_a[rows] @ augmented_b < thresholds[rows]) + rows.start * len(b)
        for rows in split_range(len(a), 64)
    ]
    return np.divmod(np.concatenate(flat_indices), len(b))


def _merge_keys(keys: np.ndarray, rows: np.ndarray, new_keys: np.ndarray) -> None:
    """Insert ``new_keys[i]`` into the sorted row ``keys[rows[i]]``, retaining the k smallest."""
    is_closer = new_keys < keys[rows, -1]
    changed_rows = np.unique(rows[is_closer])
    k = keys.shape[1]
    merged_rows = np.concatenate([np.repeat(changed_rows, k), rows[is_closer]])
    merged_keys = np.concatenate([keys[changed_rows].ravel(), new_keys[is_closer]])
    order = np.lexsort((merged_keys, merged_rows))
    starts = np.searchsorted(merged_rows[order], changed_rows)
    keys[changed_rows] = merged_keys[order][starts[:, None] + np.arange(k)]
