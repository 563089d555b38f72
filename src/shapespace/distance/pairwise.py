"""Distances as arrays: the full matrix, listed pairs, or a random sample of pairs."""

from collections import deque

import cv2
import numpy as np

from shapespace.core.parallel import map_tasks, split_range
from shapespace.core.resources import require_memory
from shapespace.distance.size import prepare_comparison_nodes
from shapespace.distance.tiles import TILE_SIZE, Metric, RowTiles, ShapeBlocks, get_metric
from shapespace.outlines.outlines import Outlines

DISTANCE_STEP = "Comparing shapes"


def pairwise_distances(
    a: Outlines,
    b: Outlines | None = None,
    *,
    metric: str = "bam",
    reflection: bool = False,
    keep_size: bool = False,
) -> np.ndarray:
    """Compute the distance from every shape of ``a`` to every shape of ``b``.

    Parameters
    ----------
    a : Outlines
        The shapes of the rows.
    b : Outlines, optional
        The shapes of the columns. By default ``a`` is compared with itself: the matrix is then
        symmetric with a zero diagonal, and takes half the time.
    metric : {"bam", "elastic"}
        "bam" is the root-mean-square distance between the nodes of two unit-perimeter outlines, at
        the optimal rotation and start point; each value d is within 1e-4 + 1e-3·d of that
        definition. "elastic" also warps one outline along the other, and compares tangents and
        chord deviations as well as positions. It retrieves similar shapes more accurately, and is
        much slower.
    reflection : bool
        Whether a shape also matches its mirror image.
    keep_size : bool
        Whether outlines are compared at their original size. Distances are then in the shapes'
        ``length_unit``, and BAM's absolute tolerance is 1e-4 times the median perimeter.

    Returns
    -------
    ndarray of float32, shape (len(a), len(b))
        The distances; dimensionless unless ``keep_size`` is True.

    Raises
    ------
    InputError
        If ``metric`` is unknown, the matrix does not fit in memory, or ``keep_size`` is True and
        the shapes have different length units.
    """
    shape = len(a), len(a if b is None else b)
    require_memory(
        4 * shape[0] * shape[1],
        f"A matrix of {shape[0]:,} × {shape[1]:,} distances",
        "Compare fewer shapes, or use nearest_shapes, which needs no matrix.",
    )
    matrix = np.empty(shape, np.float32)
    a_nodes, b_nodes, unit_factor = prepare_comparison_nodes(a, None if b is a else b, keep_size)
    fill_distance_matrix(matrix, get_metric(metric, reflection), a_nodes, b_nodes)
    if keep_size:
        matrix *= unit_factor
    return matrix


def fill_distance_matrix(
    matrix: np.ndarray, metric: Metric, a: np.ndarray, b: np.ndarray | None = None
) -> None:
    """Write the distances from nodes ``a`` to nodes ``b`` (default ``a``) into ``matrix``.

    ``matrix`` has shape (len(a), len(b)), and may be memory-mapped.
    """

    def store_symmetric_tile(rows: slice, columns: slice, distances: np.ndarray) -> None:
        # OpenCV's cache-blocked transpose is several times faster than NumPy's.
        matrix[rows, columns], matrix[columns, rows] = distances, cv2.transpose(distances)

    def store_row_block(rows: slice, tiles: RowTiles) -> None:
        for columns, distances in tiles:
            matrix[rows, columns] = distances

    if b is None:
        blocks = ShapeBlocks.from_nodes(metric, a)
        deque(blocks.map_upper_triangle(store_symmetric_tile, step=DISTANCE_STEP), maxlen=0)
    elif len(b) > max(len(a), 16 * TILE_SIZE):
        # Rows are streamed and divided among the threads, so the larger set should be the rows.
        fill_distance_matrix(matrix.T, metric, b, a)
    else:
        blocks = ShapeBlocks.from_nodes(metric, b)
        deque(blocks.map_row_blocks(a, store_row_block, step=DISTANCE_STEP), maxlen=0)


def compute_paired_distances(
    metric: Metric, nodes: np.ndarray, first: np.ndarray, second: np.ndarray
) -> np.ndarray:
    """Return the distance between ``nodes[first[i]]`` and ``nodes[second[i]]``, for each i."""

    def compute_chunk(pairs: slice) -> np.ndarray:
        indices = np.concatenate([first[pairs], second[pairs]])
        unique_rows, block_rows = np.unique(indices, return_inverse=True)
        block = metric.prepare_block(nodes[unique_rows])
        return metric.compute_pairs(block, block, *block_rows.reshape(2, -1))

    chunks = map_tasks(compute_chunk, split_range(len(first), TILE_SIZE))
    return np.concatenate([np.empty(0, np.float32), *chunks])


def sample_distances(metric: Metric, nodes: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return the distances of random pairs of distinct rows, enough for a median within 1%."""
    sampled_rows = rng.choice(len(nodes), min(len(nodes), 20_000), replace=False)

    def compute_chunk(rows: np.ndarray) -> np.ndarray:
        # The choice of shapes dominates the variance, so many shapes get at most 8 partners each.
        first = np.arange(len(rows))
        second = (first + np.arange(1, min(len(rows), 9))[:, None]) % len(rows)
        block = metric.prepare_block(nodes[rows])
        return metric.compute_pairs(block, block, np.tile(first, len(second)), second.ravel())

    chunks = np.array_split(sampled_rows, -(-len(sampled_rows) // TILE_SIZE))
    return np.concatenate(list(map_tasks(compute_chunk, chunks)))
