"""Regions with explicit boundaries in map coordinates (grid cells and polygons), and validation."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import shapely
from numpy.typing import ArrayLike

from shapespace.core.errors import InputError
from shapespace.outlines.outlines import Outlines


def validate_coordinates(coordinates: ArrayLike, min_dimensions: int = 1) -> np.ndarray:
    """Return ``coordinates`` as finite float64, shape (n_shapes, k) with k ≥ ``min_dimensions``."""
    array = np.asarray(coordinates, float)
    if array.ndim != 2 or array.shape[1] < min_dimensions:
        raise InputError(
            f"These regions need a row of at least {min_dimensions} coordinates per shape, not an "
            f"array of shape {array.shape}. Pass the map's embedding_, or the result of transform."
        )
    if not np.isfinite(array).all():
        raise InputError("coordinates contains NaN or infinite values. Exclude those shapes.")
    return array


def validate_outline_coordinates(outlines: Outlines, coordinates: ArrayLike) -> np.ndarray:
    """Like `validate_coordinates`, and require one row per shape of ``outlines``."""
    array = validate_coordinates(coordinates)
    if len(array) != len(outlines):
        raise InputError(
            f"There are {len(outlines):,} shapes but {len(array):,} rows of coordinates. "
            "Pass the coordinates of these shapes, in the same order."
        )
    return array


def validate_lattice(shape_count: int, n_columns: int, n_rows: int) -> None:
    """Raise InputError if a grid or a self-organising map would have no cells or no shapes."""
    if min(n_columns, n_rows) < 1:
        raise InputError(f"n_columns and n_rows must be 1 or more, not {n_columns} and {n_rows}.")
    if not shape_count:
        raise InputError("There are no shapes to divide into regions.")


@dataclass(frozen=True, eq=False)
class GridRegions:
    """Equal slices of coordinates 1 and 2. Cells are numbered from the lower left, row by row.

    A shape on an inner edge is in the lower cell. A shape outside the grid is in the nearest cell.
    """

    column_edges: np.ndarray  # (n_columns + 1,): along coordinate 1
    row_edges: np.ndarray  # (n_rows + 1,): along coordinate 2

    @classmethod
    def fit(cls, coordinates: ArrayLike, n_columns: int = 4, n_rows: int = 2) -> Self:
        """Span ``coordinates`` from minimum to maximum. A one-dimensional map gets one row."""
        coordinates = validate_coordinates(coordinates)
        validate_lattice(len(coordinates), n_columns, n_rows)
        edges = [
            np.linspace(values.min(), values.max(), slice_count + 1)
            for values, slice_count in zip(coordinates.T, (n_columns, n_rows), strict=False)
        ]
        return cls(edges[0], edges[1] if len(edges) > 1 else np.array([0.0, 1.0]))

    @property
    def n_columns(self) -> int:
        """The number of slices along coordinate 1."""
        return len(self.column_edges) - 1

    @property
    def n_rows(self) -> int:
        """The number of slices along coordinate 2."""
        return len(self.row_edges) - 1

    @property
    def names(self) -> list[str]:
        """The names of regions 1, 2, …."""
        return [f"Grid region {k + 1}" for k in range(self.n_columns * self.n_rows)]

    def assign_slices(self, coordinates: ArrayLike) -> tuple[np.ndarray, np.ndarray]:
        """Return each shape's column and row, numbered from 1."""
        coordinates = validate_coordinates(coordinates, min(self.n_rows, 2))
        columns = np.searchsorted(self.column_edges[1:-1], coordinates[:, 0]) + 1
        if self.n_rows == 1:
            return columns, np.ones_like(columns)
        return columns, np.searchsorted(self.row_edges[1:-1], coordinates[:, 1]) + 1

    def assign(self, outlines: Outlines, coordinates: ArrayLike) -> np.ndarray:
        """Return each shape's grid cell, numbered from 1. ``outlines`` is ignored."""
        columns, rows = self.assign_slices(coordinates)
        cell_numbers: np.ndarray = (rows - 1) * self.n_columns + columns
        return cell_numbers


@dataclass(frozen=True)
class DrawnRegion:
    """A named polygon on two map coordinates, including its boundary. Regions may overlap.

    Parameters
    ----------
    name : str
        A non-blank name.
    vertices : array_like, shape (n_vertices, 2)
        At least three x, y pairs in map coordinates. If the boundary intersects itself, every
        enclosed area belongs to the region.
    x_coordinate, y_coordinate : int
        Two different map coordinates, numbered from 1 (``dc1``).

    Raises
    ------
    InputError
        If a parameter is invalid, or the polygon has no area.

    Examples
    --------
    >>> DrawnRegion("tails", [[0, 0], [2, 0], [0, 2]]).contains([[0.5, 0.5], [3, 0]]).tolist()
    [True, False]
    """

    name: str
    vertices: list[list[float]]
    x_coordinate: int = 1
    y_coordinate: int = 2

    def __post_init__(self) -> None:
        if not self.name.strip():
            raise InputError("A drawn region needs a name.")
        vertices = np.asarray(self.vertices, float)
        if vertices.shape[1:] != (2,) or len(vertices) < 3 or not np.isfinite(vertices).all():
            raise InputError(
                f"Region {self.name!r} needs three or more vertices, each a finite x and y."
            )
        if min(self.x_coordinate, self.y_coordinate) < 1 or self.x_coordinate == self.y_coordinate:
            raise InputError(
                f"Region {self.name!r} needs two different coordinates, numbered from 1, not "
                f"{self.x_coordinate} and {self.y_coordinate}."
            )
        object.__setattr__(self, "vertices", vertices.tolist())
        if self._build_geometry().is_empty:
            raise InputError(f"Region {self.name!r} encloses nothing. Draw it around some shapes.")

    @property
    def names(self) -> list[str]:
        """``[name]``, since a drawn region is a region set with one member."""
        return [self.name]

    @property
    def column(self) -> str:
        """The region's column in tables. The ``in_`` prefix avoids collisions with features."""
        return f"in_{self.name}"

    def contains(self, coordinates: ArrayLike) -> np.ndarray:
        """Test which shapes are in the region.

        Parameters
        ----------
        coordinates : array_like, shape (n_shapes, n_coordinates)
            Map coordinates.

        Returns
        -------
        numpy.ndarray of bool, shape (n_shapes,)

        Raises
        ------
        InputError
            If ``coordinates`` is not finite, or lacks ``x_coordinate`` or ``y_coordinate``.
        """
        coordinates = validate_coordinates(coordinates, max(self.x_coordinate, self.y_coordinate))
        x, y = coordinates[:, self.x_coordinate - 1], coordinates[:, self.y_coordinate - 1]
        geometry = self._build_geometry()
        shapely.prepare(geometry)
        left, bottom, right, top = geometry.bounds
        is_inside: np.ndarray = (x >= left) & (x <= right) & (y >= bottom) & (y <= top)
        is_inside[is_inside] = shapely.intersects_xy(geometry, x[is_inside], y[is_inside])
        return is_inside

    def assign(self, outlines: Outlines, coordinates: ArrayLike) -> np.ndarray:
        """Return `contains` as region numbers.

        Parameters
        ----------
        outlines : Outlines
            Ignored.
        coordinates : array_like, shape (n_shapes, n_coordinates)
            Map coordinates.

        Returns
        -------
        numpy.ndarray of int64, shape (n_shapes,)
            1 inside the region, and 0 outside.

        Raises
        ------
        InputError
            As in `contains`.
        """
        return self.contains(coordinates).astype(np.int64)

    def _build_geometry(self) -> shapely.Geometry:
        # A lasso often intersects itself, so take the union of all faces that it encloses.
        ring = shapely.node(shapely.LineString([*self.vertices, self.vertices[0]]))
        return shapely.union_all(shapely.get_parts(shapely.polygonize(shapely.get_parts(ring))))
