"""The reference shapes of a fitted map, with which new shapes are compared."""

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from scipy import linalg

from shapespace.distance.alignment import sample_rows
from shapespace.distance.pairwise import fill_distance_matrix
from shapespace.distance.tiles import Metric, RowTiles, ShapeBlocks
from shapespace.embedding.affinity import compute_affinity
from shapespace.embedding.extension import LaplacianPyramid, NystromExtension
from shapespace.embedding.landmarks import sample_landmarks

NOVELTY_QUANTILE = 0.99
_MAX_NOVELTY_SAMPLE = 2000
_MAX_PYRAMID_SHAPES = 4000  # each of the pyramid's 25 levels is a pass over all pairs
_MAX_REFIT_SHAPES = 8000
_RIDGE_PENALTY = 1e-8  # relative to the trace of the Gram matrix


@dataclass(frozen=True, eq=False)
class ReferenceShapes:
    """All shapes of an exact map, or its landmarks. Derived values are computed on first use."""

    metric: Metric
    nodes: np.ndarray  # (n_reference, 512)
    coordinates: np.ndarray  # (n_reference, n_components)
    track_codes: np.ndarray  # (n_reference,): from `encode_tracks`
    sample_weights: np.ndarray  # (n_reference,): the number of fitted shapes each one represents

    def __reduce__(self) -> tuple[type[Self], tuple[object, ...]]:
        # Do not pickle the cached properties: a copy of ``blocks`` loses its memory alignment.
        return type(self), tuple(getattr(self, field.name) for field in fields(self))

    def subsample(self, max_count: int) -> tuple[np.ndarray, Self]:
        """Return the rows of at most ``max_count`` shapes, favouring outliers, and that subset."""
        rng = np.random.default_rng(0)
        rows, weights = sample_landmarks(self.metric, self.nodes, max_count, rng)
        return rows, type(self)(
            self.metric,
            self.nodes[rows],
            self.coordinates[rows],
            self.track_codes[rows],
            self.sample_weights[rows] * weights,
        )

    @cached_property
    def blocks(self) -> ShapeBlocks:
        """``nodes`` prepared for ``metric``."""
        return ShapeBlocks.from_nodes(self.metric, self.nodes)

    @cached_property
    def coordinate_std(self) -> np.ndarray:
        """The SD of each coordinate over the fitted shapes, or 1 where it is zero."""
        centred = self.coordinates - np.average(self.coordinates, 0, self.sample_weights)
        std = np.sqrt(np.average(centred**2, 0, self.sample_weights))
        return np.where(std > 0, std, 1.0)

    @cached_property
    def pyramid(self) -> LaplacianPyramid:
        """The Laplacian pyramid of a subsample."""
        _, subset = self.subsample(_MAX_PYRAMID_SHAPES)
        return LaplacianPyramid.fit(self.metric, subset.nodes, subset.coordinates)

    @cached_property
    def novelty_threshold(self) -> float:
        """The ``NOVELTY_QUANTILE`` of the distance to the nearest shape in another track.

        A shape's track is excluded because consecutive frames are far more similar than different
        cells. If the map has a single track, only the shape itself is excluded.
        """
        codes = self.track_codes if np.ptp(self.track_codes) else np.arange(len(self.nodes))
        sample = sample_rows(np.arange(len(codes)), _MAX_NOVELTY_SAMPLE)

        def find_min_distances(rows: slice, tiles: RowTiles) -> np.ndarray:
            row_codes = codes[sample[rows], None]
            tile_minima = [
                np.where(row_codes == codes[columns], np.inf, distances).min(axis=1)
                for columns, distances in tiles
            ]
            minima: np.ndarray = np.min(tile_minima, axis=0)
            return minima

        minima = self.blocks.map_row_blocks(self.nodes[sample], find_min_distances)
        distances, weights = np.concatenate(list(minima)), self.sample_weights[sample]
        return float(
            np.quantile(distances, NOVELTY_QUANTILE, weights=weights, method="inverted_cdf")
        )


def encode_tracks(table: pd.DataFrame) -> np.ndarray:
    """Return an integer per row for its ``(movie, track)``. Each untracked row is unique."""
    codes = table.groupby(["movie", "track"], dropna=False).ngroup().to_numpy()
    return np.where(table["track"].isna(), len(table) + np.arange(len(table)), codes)


def refit_extension(
    subset: ReferenceShapes, reference: ReferenceShapes, training_rows: np.ndarray, bandwidth: float
) -> NystromExtension:
    """Fit Nyström weights on ``subset`` by ridge regression.

    The targets are the coordinates of ``subset``, and those of ``training_rows`` of ``reference``.
    """
    training_rows = sample_rows(training_rows, _MAX_REFIT_SHAPES)
    nodes = np.concatenate([subset.nodes, reference.nodes[training_rows]])
    targets = np.concatenate([subset.coordinates, reference.coordinates[training_rows]])
    design = np.empty((len(nodes), len(subset.nodes)))
    fill_distance_matrix(design, subset.metric, nodes, subset.nodes)
    design = compute_affinity(design, bandwidth)
    # With its denominator fixed, the Nyström formula is linear in the weights.
    design /= (design @ subset.sample_weights)[:, None]
    column_means = design.mean(axis=0)
    design -= column_means
    gram = design.T @ design
    gram[np.diag_indices_from(gram)] += _RIDGE_PENALTY * np.trace(gram)
    slopes = linalg.cho_solve(linalg.cho_factor(gram, overwrite_a=True), design.T @ targets)
    # Weights proportional to those of the denominator add a constant: the intercept.
    intercepts = targets.mean(axis=0) - column_means @ slopes
    weights = slopes + np.outer(subset.sample_weights, intercepts)
    return NystromExtension(
        subset.nodes, np.column_stack([subset.sample_weights, weights]), bandwidth
    )
