"""Display geometry of the map and of outlines. This module does not import Matplotlib."""

from dataclasses import dataclass
from typing import Self

import numpy as np
from numpy.typing import ArrayLike

_PADDING_FRACTION = 0.05  # of the range, on each side, so that outlines at the edge fit
_GOLDEN_RATIO_CONJUGATE = 0.6180339887
_LIMIT_SAMPLE_SIZE = 200_000


@dataclass(frozen=True, eq=False)
class MapView:
    """The first two coordinates of a map, with axis limits that exclude far outliers.

    Figures drawn from one view have the same limits. Create one with `MapView.of`.

    Attributes
    ----------
    coordinates : ndarray, shape (n_shapes, n_coordinates)
        All coordinates of the shapes.
    points : ndarray, shape (n_shapes, 2)
        The plotted x and y of each shape.
    limits : ndarray, shape (2, 2)
        ``[[left, right], [bottom, top]]``.
    eigenvalue_fractions : ndarray, shape (n_coordinates,)
        Each coordinate's eigenvalue divided by their sum.
    inside : ndarray of bool, shape (n_shapes,)
        True for shapes within ``limits``.
    """

    coordinates: np.ndarray
    points: np.ndarray
    limits: np.ndarray
    eigenvalue_fractions: np.ndarray
    inside: np.ndarray

    @classmethod
    def of(cls, coordinates: ArrayLike, eigenvalues: ArrayLike) -> Self:
        """Create the view of a map.

        Parameters
        ----------
        coordinates : array_like, shape (n_shapes, n_coordinates)
            For example ``ShapeSpace.embedding_``. With one coordinate, y is a deterministic jitter.
        eigenvalues : array_like, shape (n_eigenvalues,)
            For example ``ShapeSpace.eigenvalues_``. Only the first ``n_coordinates`` are used.

        Returns
        -------
        MapView
        """
        coordinates = np.asarray(coordinates, float)
        shape_count, coordinate_count = coordinates.shape
        if coordinate_count > 1:
            y = coordinates[:, 1]
        else:
            # This low-discrepancy sequence fills the height evenly for any order of the rows.
            y = np.arange(shape_count) * _GOLDEN_RATIO_CONJUGATE % 1
        points = np.column_stack([coordinates[:, 0], y])
        limits = np.array([compute_robust_limits(values) for values in points.T])
        limits += _PADDING_FRACTION * np.diff(limits) * [-1, 1]
        in_range = (points >= limits[:, 0]) & (points < limits[:, 1])
        eigenvalues = np.asarray(eigenvalues, float)[:coordinate_count]
        inside = in_range[:, 0] & in_range[:, 1]
        return cls(coordinates, points, limits, eigenvalues / eigenvalues.sum(), inside)

    @property
    def extent(self) -> tuple[float, float, float, float]:
        """The limits as (left, right, bottom, top)."""
        left, right, bottom, top = self.limits.ravel()
        return left, right, bottom, top

    def normalize_points(self, rows: np.ndarray) -> np.ndarray:
        """Return the positions of shapes as fractions of the view's width and height.

        Parameters
        ----------
        rows : ndarray of int, shape (n,)
            Indices of the shapes.

        Returns
        -------
        ndarray, shape (n, 2)
            x and y, in [0, 1) for shapes inside the limits.
        """
        positions: np.ndarray = (self.points[rows] - self.limits[:, 0]) / np.diff(self.limits)[:, 0]
        return positions

    def get_bin_indices(self, rows: np.ndarray, grid_shape: tuple[int, int]) -> np.ndarray:
        """Return the bin of each shape in a regular grid over the view.

        Parameters
        ----------
        rows : ndarray of int, shape (n,)
            Indices of shapes that are inside the limits.
        grid_shape : tuple of int
            The number of bins in y and in x.

        Returns
        -------
        ndarray of int, shape (n,)
            Flat indices into the grid, in row-major order.
        """
        x_bins, y_bins = (self.normalize_points(rows) * grid_shape[::-1]).astype(np.intp).T
        return np.asarray(np.ravel_multi_index((y_bins, x_bins), grid_shape, mode="clip"))

    def compute_histogram(
        self,
        grid_shape: tuple[int, int],
        rows: np.ndarray | None = None,
        weights: ArrayLike | None = None,
    ) -> np.ndarray:
        """Count the shapes in each bin of a regular grid over the view.

        Parameters
        ----------
        grid_shape : tuple of int
            The number of bins in y and in x.
        rows : ndarray of int, shape (n,), optional
            Indices of the shapes to count; by default all. Shapes outside the limits are ignored.
        weights : array_like, shape (n,), optional
            Values to sum instead of counting.

        Returns
        -------
        ndarray, shape ``grid_shape``
        """
        rows = np.arange(len(self.points)) if rows is None else rows
        is_inside = self.inside[rows]
        inside_weights = None if weights is None else np.asarray(weights)[is_inside]
        bin_indices = self.get_bin_indices(rows[is_inside], grid_shape)
        bin_count = grid_shape[0] * grid_shape[1]
        return np.bincount(bin_indices, inside_weights, bin_count).reshape(grid_shape)


def compute_robust_limits(values: np.ndarray) -> tuple[float, float]:
    """Return the range of ``values``, excluding outliers far beyond the central 98%."""
    sample = np.sort(values[:: max(1, len(values) // _LIMIT_SAMPLE_SIZE)])
    trim_count = int(np.ceil(0.01 * len(sample))) if len(sample) >= 20 else 0
    low, high = sample[trim_count], sample[-1 - trim_count]
    margin = 0.3 * (high - low) or np.inf
    inliers = values[(values >= low - margin) & (values <= high + margin)]
    low, high = float(inliers.min()), float(inliers.max())
    return (low, high) if high > low else (low - 0.5, high + 0.5)


def orient_outlines(nodes: np.ndarray) -> np.ndarray:
    """Normalise complex ``nodes``, shape (n_shapes, n_nodes), for axes whose y points up.

    Each outline keeps the chirality that it has in the image. It is rotated so that its major axis
    lies along x with the narrower end on the left, which makes neighbouring outlines comparable.
    Its bounding box is centred on 0 and has a diagonal of 1.
    """
    shapes = np.conj(nodes)  # the image's y points down
    shapes = shapes * np.exp(-0.5j * np.angle(np.square(shapes).sum(axis=1, keepdims=True)))
    shapes *= np.where((shapes.real * shapes.imag**2).sum(axis=1, keepdims=True) < 0, -1, 1)
    low = shapes.real.min(axis=1) + 1j * shapes.imag.min(axis=1)
    high = shapes.real.max(axis=1) + 1j * shapes.imag.max(axis=1)
    oriented: np.ndarray = (shapes - (low + high)[:, None] / 2) / np.abs(high - low)[:, None]
    return oriented
