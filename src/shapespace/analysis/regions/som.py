"""Regions from a self-organising map (SOM) of all the coordinates."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

from shapespace.analysis.regions.geometric import validate_coordinates, validate_lattice
from shapespace.core.kernels import as_kernel_input, kernel
from shapespace.outlines.outlines import Outlines

_MAX_TRAINING_SHAPES = 20_000  # more would move a node by about 1% of its region's width
# Pairs of (neighbourhood radius in lattice links, epochs). The radius decreases linearly from 3 to
# 1 over 100 epochs, rounded to integers. The last 100 epochs update only the best-matching node.
_RADIUS_SCHEDULE = ((3, 1), (2, 49), (1, 50), (0, 100))
_BATCH_SIZE = 512  # shapes per inner loop: fits the CPU cache, and is vectorized by the compiler


@dataclass(frozen=True, eq=False)
class SomRegions:
    """A shape's region is its nearest SOM node. Nodes are numbered along coordinate 1."""

    weights: np.ndarray  # (n_nodes, n_coordinates): the nodes' map coordinates

    @classmethod
    def fit(
        cls, coordinates: ArrayLike, n_columns: int = 2, n_rows: int = 2, *, random_state: int = 0
    ) -> Self:
        """Train a hexagonal lattice by the batch algorithm, initialized on the principal axes.

        Above 20,000 shapes, a sample drawn with ``random_state`` is used.
        """
        coordinates = validate_coordinates(coordinates)
        validate_lattice(len(coordinates), n_columns, n_rows)
        if len(coordinates) > _MAX_TRAINING_SHAPES:
            rng = np.random.default_rng(random_state)
            rows = rng.choice(len(coordinates), _MAX_TRAINING_SHAPES, replace=False)
            coordinates = coordinates[rows]
        samples = as_kernel_input(coordinates.T, np.float64)
        positions, link_distances = _build_lattice(n_columns, n_rows)
        weights = _initialize_weights(positions, coordinates)
        for radius, epoch_count in _RADIUS_SCHEDULE:
            # Doubling a node's weight on itself separates nodes with identical neighbourhoods.
            neighbourhood_weights = (link_distances <= radius) + np.eye(len(link_distances))
            for _ in range(epoch_count):
                previous_weights = weights
                weights = _update_weights(samples, weights, neighbourhood_weights)
                if np.array_equal(previous_weights, weights):
                    break
        return cls(weights[np.argsort(weights[:, 0], kind="stable")])

    @property
    def names(self) -> list[str]:
        """The names of regions 1, 2, …."""
        return [f"SOM region {k + 1}" for k in range(len(self.weights))]

    def assign(self, outlines: Outlines, coordinates: ArrayLike) -> np.ndarray:
        """Return each shape's nearest node, numbered from 1. ``outlines`` is ignored."""
        dimension_count = self.weights.shape[1]
        coordinates = validate_coordinates(coordinates, dimension_count)[:, :dimension_count]
        samples = as_kernel_input(coordinates.T, np.float64)
        node_numbers: np.ndarray = (
            _find_nearest_nodes(samples, as_kernel_input(self.weights, np.float64)) + 1
        )
        return node_numbers


def _build_lattice(n_columns: int, n_rows: int) -> tuple[np.ndarray, np.ndarray]:
    """Return node positions (n_nodes, 2), longer side first, and pairwise distances in links."""
    row, column = np.divmod(np.arange(n_columns * n_rows), n_columns)
    positions = np.column_stack([column + row % 2 / 2, row * np.sqrt(0.75)])
    axial_column = column - row // 2
    cube_axes = axial_column, row, axial_column + row
    link_distances = np.max([np.abs(np.subtract.outer(axis, axis)) for axis in cube_axes], axis=0)
    return positions if n_columns >= n_rows else positions[:, ::-1], link_distances


def _initialize_weights(positions: np.ndarray, coordinates: np.ndarray) -> np.ndarray:
    """Scale the lattice ``positions`` to ±1 SD along the first two principal axes."""
    mean = coordinates.mean(axis=0)
    centred = coordinates - mean
    variances, directions = np.linalg.eigh(centred.T @ centred / len(coordinates))
    # The sign of a LAPACK eigenvector depends on the platform.
    directions *= np.sign(directions[np.abs(directions).argmax(axis=0), range(len(mean))])
    principal_axes = (directions * np.sqrt(np.abs(variances))).T[::-1][:2]
    offsets = positions - positions.mean(axis=0)
    offsets /= np.maximum(np.abs(offsets).max(axis=0), 1e-9)
    weights: np.ndarray = mean + offsets[:, : len(principal_axes)] @ principal_axes
    return weights


def _update_weights(
    samples: np.ndarray, weights: np.ndarray, neighbourhood_weights: np.ndarray
) -> np.ndarray:
    """Return each node's neighbourhood-weighted mean of ``samples``; unchanged if it has none."""
    nearest_nodes = _find_nearest_nodes(samples, as_kernel_input(weights, np.float64))
    totals = neighbourhood_weights @ _sum_by_node(samples, nearest_nodes, len(weights))
    counts, sums = totals[:, :1], totals[:, 1:]
    updated = weights.copy()
    np.divide(sums, counts, out=updated, where=counts > 0)
    return updated


@kernel
def _find_nearest_nodes(samples: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the nearest node's index for ``samples`` of shape (n_coordinates, n_shapes)."""
    nearest_nodes = np.zeros(samples.shape[1], np.int64)
    minima, squared_distances = np.empty(_BATCH_SIZE), np.empty(_BATCH_SIZE)
    for start in range(0, len(nearest_nodes), _BATCH_SIZE):
        batch = nearest_nodes[start : start + _BATCH_SIZE]
        minima[:] = np.inf
        for node in range(len(weights)):
            squared_distances[:] = 0.0
            for axis in range(len(samples)):
                values, weight = samples[axis, start : start + _BATCH_SIZE], weights[node, axis]
                for i in range(len(batch)):
                    squared_distances[i] += (values[i] - weight) * (values[i] - weight)
            for i in range(len(batch)):
                batch[i] = node if squared_distances[i] < minima[i] else batch[i]
                minima[i] = min(squared_distances[i], minima[i])
    return nearest_nodes


@kernel
def _sum_by_node(samples: np.ndarray, nearest_nodes: np.ndarray, n_nodes: int) -> np.ndarray:
    """Return each node's sample count and coordinate sums, shape (n_nodes, 1 + n_coordinates)."""
    totals = np.zeros((n_nodes, 1 + len(samples)))
    for i in range(len(nearest_nodes)):
        node = nearest_nodes[i]
        totals[node, 0] += 1
        for axis in range(len(samples)):
            totals[node, 1 + axis] += samples[axis, i]
    return totals
