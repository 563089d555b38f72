"""The metric protocol, the metric registry, and tiled computation over pairs of shapes."""

from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar, Protocol, Self

import numpy as np

from shapespace.core.errors import InputError
from shapespace.core.parallel import map_distributed, map_tasks, split_range
from shapespace.distance.bam import BamMetric
from shapespace.distance.elastic import ElasticMetric

# Precomputed data for a block of shapes. Each metric has its own type, which is opaque to callers.
type Block = Any
# The tiles of one row block: the column slice and the distances of each.
type RowTiles = Iterator[tuple[slice, np.ndarray]]

# A BAM tile takes 10 ms, which amortizes Python's overhead, and fits the L2 cache.
TILE_SIZE = 512
_CLUSTER_BATCH_SIZE = 8  # amortizes Dask's overhead of a few milliseconds per task


class Metric(Protocol):
    """A distance between shapes. A pair's value does not depend on the other shapes in a call."""

    max_exact_shapes: ClassVar[int]  # above this count, solver="auto" uses landmarks

    def prepare_block(self, nodes: np.ndarray) -> Block:
        """Precompute the per-shape data for ``nodes``, shape (n_shapes, N_NODES)."""

    def compute_upper_bound(self, block: Block) -> float:
        """Return a value such that no distance exceeds the larger value of its two blocks."""

    def compute_bandwidth(self, median_distance: float) -> float:
        """Return ε for the diffusion kernel exp(−d² / 2ε)."""

    def compute_tile(self, rows: Block, columns: Block) -> np.ndarray:
        """Return all float32 distances; symmetric with a zero diagonal if ``rows is columns``."""

    def compute_pairs(
        self, a: Block, b: Block, a_rows: np.ndarray, b_rows: np.ndarray
    ) -> np.ndarray:
        """Return the distance from shape ``a_rows[i]`` of ``a`` to shape ``b_rows[i]`` of ``b``."""


METRICS: dict[str, Callable[[bool], Metric]] = {"bam": BamMetric, "elastic": ElasticMetric}


def get_metric(name: str, reflection: bool) -> Metric:
    """Return the metric registered as ``name`` in `METRICS`, or raise InputError."""
    if name not in METRICS:
        raise InputError(f"There is no metric {name!r}. Choose from: {', '.join(METRICS)}.")
    return METRICS[name](bool(reflection))


@dataclass(frozen=True, eq=False)
class ShapeBlocks:
    """Shapes split into prepared blocks: ``blocks[i]`` holds ``nodes[slices[i]]``."""

    metric: Metric
    nodes: np.ndarray
    slices: list[slice]
    blocks: list[Block]

    @classmethod
    def from_nodes(cls, metric: Metric, nodes: np.ndarray) -> Self:
        """Split ``nodes``, shape (n_shapes, N_NODES), and prepare each block for ``metric``."""
        # Few shapes get smaller tiles, so that there are tasks for every core.
        block_size = TILE_SIZE if len(nodes) > 8 * TILE_SIZE else TILE_SIZE // 2
        slices = split_range(len(nodes), block_size)
        blocks = list(map_tasks(lambda rows: metric.prepare_block(nodes[rows]), slices))
        return cls(metric, nodes, slices, blocks)

    def __len__(self) -> int:
        return len(self.nodes)

    def __reduce__(self) -> tuple[Callable[..., ShapeBlocks], tuple[Metric, np.ndarray]]:
        # Do not pickle ``blocks``: their layout depends on the CPU's SIMD width, and recomputing
        # them is faster than transferring them.
        return ShapeBlocks.from_nodes, (self.metric, np.asarray(self.nodes))

    def map_upper_triangle[Result](
        self, function: Callable[[slice, slice, np.ndarray], Result], *, step: str | None = None
    ) -> Iterator[Result]:
        """Yield ``function(rows, columns, distances)`` for each tile on or above the diagonal."""
        block_count = len(self.slices)
        return map_distributed(
            lambda tile: self.metric.compute_tile(self.blocks[tile[0]], self.blocks[tile[1]]),
            [(i, j) for i in range(block_count) for j in range(i, block_count)],
            finish=lambda tile, distances: function(
                self.slices[tile[0]], self.slices[tile[1]], distances
            ),
            batch_size=_CLUSTER_BATCH_SIZE,
            step=step,
        )

    def map_row_blocks[Result](
        self,
        nodes: np.ndarray,
        function: Callable[[slice, RowTiles], Result],
        *,
        step: str | None = None,
    ) -> Iterator[Result]:
        """Yield ``function(rows, tiles)`` for each block of ``nodes``, which may be memory-mapped.

        ``tiles`` yields ``(columns, distances)`` from ``nodes[rows]`` to each of ``self.blocks``.
        """
        return map_tasks(
            lambda rows: function(rows, self._iterate_tiles(nodes[rows])),
            self._split_rows(nodes),
            step=step,
        )

    def reduce_row_blocks(
        self,
        nodes: np.ndarray,
        reduce: Callable[[RowTiles], np.ndarray],
        out: np.ndarray,
        *,
        step: str | None = None,
    ) -> np.ndarray:
        """Set ``out[rows] = reduce(tiles)`` for each block of ``nodes``, and return ``out``.

        ``tiles`` is as in `map_row_blocks`. ``reduce`` runs on the Dask cluster if one is active.
        """
        assignments = map_distributed(
            lambda row_nodes: reduce(self._iterate_tiles(row_nodes)),
            self._split_rows(nodes),
            load=lambda rows: np.asarray(nodes[rows]),
            finish=out.__setitem__,
            batch_size=_CLUSTER_BATCH_SIZE,
            step=step,
        )
        deque(assignments, maxlen=0)
        return out

    def _split_rows(self, nodes: np.ndarray) -> list[slice]:
        # With many columns, fewer rows per task keep the cancellation latency low.
        row_count = TILE_SIZE // 2 if len(self) < 16 * TILE_SIZE else TILE_SIZE // 8
        return split_range(len(nodes), row_count)

    def _iterate_tiles(self, nodes: np.ndarray) -> RowTiles:
        row_block = self.metric.prepare_block(nodes)
        tiles = (self.metric.compute_tile(row_block, column_block) for column_block in self.blocks)
        return zip(self.slices, tiles, strict=True)
