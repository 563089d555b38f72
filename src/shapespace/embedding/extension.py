"""Out-of-sample extension of a fitted map: the Nyström formula and the Laplacian pyramid."""

from collections import deque
from dataclasses import dataclass
from functools import partial
from typing import Self

import numpy as np

from shapespace.core.errors import InputError
from shapespace.core.parallel import map_tasks, split_range
from shapespace.distance.pairwise import fill_distance_matrix
from shapespace.distance.tiles import Metric, RowTiles, ShapeBlocks
from shapespace.embedding.affinity import compute_affinity

_TRANSFORM_STEP = "Placing shapes"
_MAX_PYRAMID_LEVELS = 25


@dataclass(frozen=True, eq=False)
class NystromExtension:
    """Coordinate k of shape x is Σⱼ W(x, j) weights[j, k] / Σⱼ W(x, j) weights[j, 0].

    For an exact map, j indexes all fitted shapes and the columns of ``weights`` are 1 and ψₖ.
    For a landmark map, j indexes the landmarks.
    """

    nodes: np.ndarray  # (n_reference, 512)
    weights: np.ndarray  # (n_reference, 1 + n_components)
    bandwidth: float

    def transform(self, metric: Metric, nodes: np.ndarray) -> np.ndarray:
        """Return the coordinates of ``nodes``, shape (len(nodes), n_components)."""
        reference_blocks = ShapeBlocks.from_nodes(metric, self.nodes)
        return self.transform_with_blocks(reference_blocks, nodes, _TRANSFORM_STEP)

    def transform_with_blocks(
        self, reference_blocks: ShapeBlocks, nodes: np.ndarray, step: str | None
    ) -> np.ndarray:
        """Like `transform`, reusing ``reference_blocks`` that were built from ``self.nodes``."""
        sums = compute_affinity_sums(reference_blocks, self.weights, self.bandwidth, nodes, step)
        if not (sums[:, 0] > 0).all():
            raise make_bandwidth_error()
        coordinates: np.ndarray = sums[:, 1:] / sums[:, :1]
        return coordinates


def compute_affinity_sums(
    reference_blocks: ShapeBlocks,
    weights: np.ndarray,
    bandwidth: float,
    nodes: np.ndarray,
    step: str | None,
) -> np.ndarray:
    """Return Σⱼ W(x, j) weights[j] for each shape x of ``nodes``, shape (len(nodes), k).

    ``weights`` has shape (n_reference, k), and the matrix products use its dtype.
    """
    weight_totals = {
        columns.start: weights[columns].sum(axis=0, dtype=float)
        for columns in reference_blocks.slices
    }

    def sum_row_block(tiles: RowTiles) -> np.ndarray:
        sums = np.zeros(weights.shape[1])
        for columns, distances in tiles:
            affinities = compute_affinity(distances.astype(weights.dtype, copy=False), bandwidth)
            # The entries of a row are similar. Subtracting the first preserves float32 precision.
            offsets = affinities[:, :1].copy()
            affinities -= offsets
            sums = sums + affinities @ weights[columns] + offsets * weight_totals[columns.start]
        return sums

    out = np.empty((len(nodes), weights.shape[1]))
    return reference_blocks.reduce_row_blocks(nodes, sum_row_block, out, step=step)


def make_bandwidth_error() -> InputError:
    """Return the error for a bandwidth at which some shapes have zero affinity to all others."""
    return InputError(
        "The bandwidth is so small that some shapes have no neighbours on the map. "
        "Increase bandwidth, or leave it unset to derive it from the median distance."
    )


@dataclass(frozen=True, eq=False)
class LaplacianPyramid:
    """f(x) = Σₗ Σⱼ Kₗ(x, j) ρₗ(j), where Kₗ is exp(−d² / σₗ) with rows normalized to sum to 1.

    σ₀ is the largest d², and σ halves at each level. ρ₀ = f, and ρₗ₊₁ is the leave-one-out residual
    of ρₗ at level l. Each coordinate stops at the level that minimizes its mean squared residual.
    """

    nodes: np.ndarray  # (n_shapes, 512)
    bandwidths: np.ndarray  # (n_levels,): σₗ
    residuals: np.ndarray  # (n_levels, n_shapes, n_components): ρₗ; 0 after a coordinate stops

    @classmethod
    def fit(cls, metric: Metric, nodes: np.ndarray, coordinates: np.ndarray) -> Self:
        """Fit the pyramid to ``coordinates``, shape (len(nodes), n_components)."""
        distances = np.empty((len(nodes), len(nodes)), np.float32)
        fill_distance_matrix(distances, metric, nodes)
        bandwidths = float(distances.max()) ** 2 / 2.0 ** np.arange(_MAX_PYRAMID_LEVELS)
        np.fill_diagonal(distances, np.inf)
        row_blocks = [_square_and_shift(distances[rows]) for rows in split_range(len(nodes), 64)]
        residuals = [coordinates]
        for bandwidth in bandwidths:
            smooth_block = partial(_smooth_values, bandwidth=bandwidth, values=residuals[-1])
            residuals.append(residuals[-1] - np.vstack(list(map_tasks(smooth_block, row_blocks))))
        last_levels = np.square(residuals[1:]).mean(axis=1).argmin(axis=0)
        is_active = np.arange(last_levels.max() + 1)[:, None, None] <= last_levels
        level_count = len(is_active)
        return cls(nodes, bandwidths[:level_count], residuals[:level_count] * is_active)

    def transform(self, metric: Metric, nodes: np.ndarray) -> np.ndarray:
        """Return the coordinates of ``nodes``, shape (len(nodes), n_components)."""
        coordinates = np.zeros((len(nodes), self.residuals.shape[2]))

        def accumulate_levels(rows: slice, tiles: RowTiles) -> None:
            shifted_squares = _square_and_shift(np.hstack([distances for _, distances in tiles]))
            for bandwidth, values in zip(self.bandwidths, self.residuals, strict=True):
                coordinates[rows] += _smooth_values(shifted_squares, bandwidth, values)

        blocks = ShapeBlocks.from_nodes(metric, self.nodes)
        deque(blocks.map_row_blocks(nodes, accumulate_levels, step=_TRANSFORM_STEP), maxlen=0)
        return coordinates


def _square_and_shift(distances: np.ndarray) -> np.ndarray:
    """Return d² minus its row minimum, so that no row of a narrow kernel underflows to zero."""
    squares: np.ndarray = np.square(distances)
    squares -= squares.min(axis=1, keepdims=True)
    return squares


def _smooth_values(shifted_squares: np.ndarray, bandwidth: float, values: np.ndarray) -> np.ndarray:
    """Return the means of ``values`` weighted by each row of exp(−shifted_squares / bandwidth)."""
    # exp(−60) is far below the rounding error, and the clamp avoids slow subnormal arithmetic.
    weights = np.exp(np.maximum(shifted_squares * np.float32(-1 / bandwidth), -60)).astype(float)
    means: np.ndarray = weights @ values / weights.sum(axis=1, keepdims=True)
    return means
