"""`ShapeSpace`, the map of cell shape, as a scikit-learn estimator."""

from collections.abc import Mapping
from copy import copy
from numbers import Integral, Real
from pathlib import Path
from typing import Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, TransformerMixin
from sklearn.utils.validation import check_is_fitted

from shapespace.core.errors import InputError
from shapespace.distance.bam_kernel import ABSOLUTE_TOLERANCE
from shapespace.distance.neighbours import find_neighbours
from shapespace.distance.pairwise import DISTANCE_STEP, sample_distances
from shapespace.distance.size import SizeScale
from shapespace.distance.tiles import Metric, get_metric
from shapespace.embedding.affinity import MAX_DUPLICATE_DISTANCE
from shapespace.embedding.diffusion import normalize_signs, solve_exact_map
from shapespace.embedding.extension import NystromExtension
from shapespace.embedding.inverse import reconstruct_shapes
from shapespace.embedding.landmarks import estimate_landmark_error, solve_landmark_map
from shapespace.embedding.map_file import MapMetadata, compress_map, read_map, write_map
from shapespace.embedding.reference import ReferenceShapes, encode_tracks
from shapespace.outlines.outlines import Outlines

SOLVERS = ("auto", "exact", "landmarks")
PLACEMENTS = ("nystrom", "knn", "pyramid")


class ShapeSpace(TransformerMixin, BaseEstimator):  # type: ignore[misc]  # untyped bases
    """A diffusion map of outlines, on which similar shapes lie close together.

    Parameters
    ----------
    n_components : int
        The number of coordinates.
    metric : {"bam", "elastic"}
        The distance between outlines, as in `pairwise_distances`.
    reflection : bool
        Whether a shape and its mirror image are identical.
    keep_size : bool
        Whether size contributes to the distance. It is relative to the median perimeter of the
        fitted shapes, so the map is the same in any unit. New shapes must use the same unit.
    bandwidth : float, optional
        ε in the affinity W = exp(−d² / 2ε). The default is the median distance m with BAM, and
        20·m² with the elastic metric.
    random_state : int or None
        The seed of the landmark sample. An exact map does not depend on it.
    solver : {"auto", "exact", "landmarks"}
        ``"exact"`` compares all pairs, and ``"landmarks"`` each shape with ``n_landmarks`` others.
        ``"auto"`` is exact up to 40,000 shapes, or 8,000 with the elastic metric.
    n_landmarks : int
        The number of landmarks. Must exceed ``n_components``.
    placement : {"nystrom", "knn", "pyramid"}
        The method of `transform`: the Nyström formula, the mean of the nearest reference shapes,
        or a Laplacian pyramid. Can be changed after fitting.
    n_neighbours : int
        The number of shapes that ``"knn"`` averages. Can be changed after fitting.

    Attributes
    ----------
    embedding_ : numpy.ndarray, shape (n_shapes, n_components)
        The coordinates. The first increases with elongation and the second with solidity. The SD
        of each is approximately its eigenvalue.
    eigenvalues_ : numpy.ndarray, shape (n_components,)
        The eigenvalues, without the trivial one.
    solver_ : {"exact", "landmarks"}
        The solver that was used.
    scale_ : SizeScale or None
        With ``keep_size``: the median ``perimeter`` and its ``unit``.
    landmark_error_ : numpy.ndarray of shape (n_components,), or None
        With landmarks: each coordinate's RMS error against the exact map as a fraction of its SD,
        estimated from the exact distances of a sample of shapes.
    extras_ : dict of str to bytes
        After `load`: the ``extras`` that were passed to `save`.
    """

    def __init__(
        self,
        n_components: int = 5,
        *,
        metric: str = "bam",
        reflection: bool = False,
        keep_size: bool = False,
        bandwidth: float | None = None,
        random_state: int | None = 0,
        solver: str = "auto",
        n_landmarks: int = 1500,
        placement: str = "nystrom",
        n_neighbours: int = 5,
    ) -> None:
        self.n_components = n_components
        self.metric = metric
        self.reflection = reflection
        self.keep_size = keep_size
        self.bandwidth = bandwidth
        self.random_state = random_state
        self.solver = solver
        self.n_landmarks = n_landmarks
        self.placement = placement
        self.n_neighbours = n_neighbours

    def fit(self, outlines: Outlines, y: object = None) -> Self:
        """Compute the map of ``outlines``.

        Parameters
        ----------
        outlines : Outlines
            More than ``n_components`` shapes.
        y : object
            Ignored.

        Returns
        -------
        ShapeSpace
            This estimator, fitted.

        Raises
        ------
        InputError
            If a parameter is invalid, the shapes are too few or identical, or memory is too low.
        """
        shape_count = len(_validate_outlines(outlines))
        self._validate_transform_parameters()
        self._validate_fit_parameters(shape_count)
        metric = self._get_metric()
        scale = SizeScale.from_outlines(outlines) if self.keep_size else None
        nodes = (scale.scale_outlines(outlines) if scale else outlines).nodes
        rng = np.random.default_rng(self.random_state)
        sampled_distances = sample_distances(metric, nodes, rng)
        _validate_distances(sampled_distances, shape_count, self.bandwidth)
        is_exact = self.solver == "exact" or (
            self.solver == "auto" and shape_count <= metric.max_exact_shapes
        )
        if is_exact:
            diffusion_map = solve_exact_map(metric, nodes, self.n_components, self.bandwidth)
        else:
            diffusion_map = solve_landmark_map(
                metric,
                nodes,
                self.n_components,
                self.bandwidth or metric.compute_bandwidth(float(np.median(sampled_distances))),
                self.n_landmarks,
                rng,
                group_codes=pd.factorize(outlines.table["condition"], use_na_sentinel=False)[0],
                step=DISTANCE_STEP,
            )
        diffusion_map = normalize_signs(diffusion_map, nodes)
        self.solver_: Literal["exact", "landmarks"] = "exact" if is_exact else "landmarks"
        self.scale_ = scale
        self.embedding_ = diffusion_map.coordinates
        self.eigenvalues_ = diffusion_map.eigenvalues
        self.extension_ = diffusion_map.extension
        self.reference_ = ReferenceShapes(
            metric,
            self.extension_.nodes,
            self.embedding_[diffusion_map.reference_rows],
            encode_tracks(outlines.table[["movie", "track"]].iloc[diffusion_map.reference_rows]),
            diffusion_map.sample_weights,
        )
        self.extras_: dict[str, bytes] = {}
        self.landmark_error_ = (
            None if is_exact else estimate_landmark_error(metric, nodes, diffusion_map, rng)
        )
        return self

    def fit_transform(self, outlines: Outlines, y: object = None) -> np.ndarray:
        """Call `fit`, and return the coordinates of ``outlines``.

        Parameters
        ----------
        outlines : Outlines
            More than ``n_components`` shapes.
        y : object
            Ignored.

        Returns
        -------
        numpy.ndarray, shape (n_shapes, n_components)
            ``embedding_``.

        Raises
        ------
        InputError
            As in `fit`.
        """
        return self.fit(outlines).embedding_

    def compared(self, outlines: Outlines) -> Outlines:
        """Scale ``outlines`` as the map does, so that their distances and clusters agree with it.

        Parameters
        ----------
        outlines : Outlines
            Unscaled shapes. The other methods call this one, so they also take unscaled shapes.

        Returns
        -------
        Outlines
            With ``keep_size``, a copy whose nodes are multiplied by each shape's perimeter over
            ``scale_.perimeter``. Otherwise ``outlines`` itself.

        Raises
        ------
        InputError
            With ``keep_size``, if the length unit of ``outlines`` is not ``scale_.unit``.
        """
        check_is_fitted(self)
        outlines = _validate_outlines(outlines)
        return self.scale_.scale_outlines(outlines) if self.scale_ else outlines

    def transform(self, outlines: Outlines) -> np.ndarray:
        """Compute the coordinates of new shapes by ``placement``, without changing the map.

        Parameters
        ----------
        outlines : Outlines
            Any number of shapes. Each is transformed independently of the others.

        Returns
        -------
        numpy.ndarray, shape (n_shapes, n_components)

        Raises
        ------
        InputError
            If ``placement`` or ``n_neighbours`` is invalid, or as in `compared`.
        """
        check_is_fitted(self)
        self._validate_transform_parameters()
        metric, nodes = self._get_metric(), self.compared(outlines).nodes
        if self.placement == "nystrom":
            return self.extension_.transform(metric, nodes)
        reference = self.reference_
        if self.placement == "pyramid":
            return reference.pyramid.transform(metric, nodes)
        if self.n_neighbours > len(reference.nodes):
            raise InputError(
                f"n_neighbours is {self.n_neighbours:,}, but the map has only "
                f"{len(reference.nodes):,} reference shapes. Reduce n_neighbours."
            )
        rows = find_neighbours(metric, nodes, reference.nodes, self.n_neighbours).rows
        coordinates: np.ndarray = reference.coordinates[rows].mean(axis=1)
        return coordinates

    def inverse_transform(self, points: ArrayLike) -> Outlines:
        """Compute a shape that the Nyström formula maps to each point.

        The result is a simple curve. For a point that no such curve reaches, as outside the data,
        it is the plausible shape that comes nearest.

        Parameters
        ----------
        points : array_like, shape (n_points, k) or (k,)
            Map coordinates, with 1 ≤ k ≤ ``n_components``. NaN and omitted ones are unconstrained.

        Returns
        -------
        Outlines
            A shape of unit perimeter per point. With ``keep_size``, the table holds its size.

        Raises
        ------
        InputError
            If ``points`` has another shape, or a point is infinite, entirely NaN, or near no simple
            curve.
        """
        check_is_fitted(self)
        scale = self.scale_
        nodes = reconstruct_shapes(
            points,
            self.reference_,
            self.extension_,
            reflection=self.reflection,
            keep_size=scale is not None,
        )
        return scale.restore_outlines(nodes) if scale else Outlines.from_nodes(nodes)

    def novelty(self, outlines: Outlines) -> pd.DataFrame:
        """Measure how far each shape is from the map's reference shapes.

        Parameters
        ----------
        outlines : Outlines
            Any number of shapes.

        Returns
        -------
        pandas.DataFrame
            A row per shape: ``reference_distance``, the distance to the nearest reference shape,
            and ``unlike_reference``, whether that exceeds ``novelty_threshold_``.

        Raises
        ------
        InputError
            As in `compared`.
        """
        check_is_fitted(self)
        nodes = self.compared(outlines).nodes
        nearest = find_neighbours(self._get_metric(), nodes, self.reference_.nodes, 1)
        distances = nearest.distances[:, 0].astype(float)
        is_novel = distances > self.novelty_threshold_
        return pd.DataFrame({"reference_distance": distances, "unlike_reference": is_novel})

    def state(self) -> tuple[dict[str, np.ndarray], MapMetadata]:
        """Export the fitted map without loss, for `from_state`.

        Returns
        -------
        arrays : dict of str to numpy.ndarray
            The embedding, the reference shapes and the Nyström weights.
        metadata : dict
            The parameters and the other fitted values, all JSON-compatible.
        """
        check_is_fitted(self)
        arrays = {
            "coordinates": self.embedding_,
            "nodes": self.extension_.nodes,
            "weights": self.extension_.weights,
            "reference_coordinates": self.reference_.coordinates,
            "reference_tracks": self.reference_.track_codes,
            "reference_shares": self.reference_.sample_weights,
        }
        scale, error = self.scale_, self.landmark_error_
        return arrays, {
            # tolist converts a NumPy scalar to the Python type.
            "settings": {name: np.array(v).tolist() for name, v in self.get_params().items()},
            "solver": self.solver_,
            "scale": {"perimeter": scale.perimeter, "unit": scale.unit} if scale else None,
            "bandwidth": float(self.bandwidth_),
            "eigenvalues": self.eigenvalues_.tolist(),
            "landmark_error": None if error is None else error.tolist(),
        }

    @classmethod
    def from_state(cls, arrays: Mapping[str, np.ndarray], metadata: MapMetadata) -> Self:
        """Rebuild a fitted map from the output of `state`.

        Parameters
        ----------
        arrays : mapping of str to numpy.ndarray
            ``arrays["nodes"]`` is not copied, so it can be memory-mapped.
        metadata : dict
            The second value of `state`.

        Returns
        -------
        ShapeSpace
        """
        space: Self = cls().set_params(**metadata["settings"])
        space.reference_ = ReferenceShapes(
            space._get_metric(),
            arrays["nodes"],
            np.array(arrays["reference_coordinates"]),
            np.array(arrays["reference_tracks"]),
            np.array(arrays["reference_shares"]),
        )
        space.extension_ = NystromExtension(
            arrays["nodes"], arrays["weights"], metadata["bandwidth"]
        )
        scale, error = metadata.get("scale"), metadata["landmark_error"]
        space.embedding_ = np.array(arrays["coordinates"], float)
        space.eigenvalues_ = np.array(metadata["eigenvalues"])
        space.solver_ = metadata["solver"]
        space.scale_ = SizeScale(**scale) if scale else None
        space.landmark_error_ = None if error is None else np.array(error)
        space.extras_ = {}
        return space

    def save(self, path: str | Path, *, extras: Mapping[str, bytes] | None = None) -> np.ndarray:
        """Write a ``.shapemap`` file, with at most 2,000 reference shapes and 50,000 points.

        Parameters
        ----------
        path : str or pathlib.Path
            The output file. An existing file is replaced.
        extras : mapping of str to bytes, optional
            Opaque data to store with the map. The default is ``extras_``.

        Returns
        -------
        numpy.ndarray, shape (n_components,)
            The RMS error that saving adds to each coordinate, as a fraction of its SD.

        Raises
        ------
        InputError
            If ``path`` cannot be written.
        """
        check_is_fitted(self)
        saved = copy(self)
        saved.reference_, saved.extension_, errors = compress_map(self.reference_, self.extension_)
        write_map(Path(path), *saved.state(), self.extras_ if extras is None else extras)
        return errors

    @classmethod
    def load(cls, path: str | Path) -> Self:
        """Read a map that `save` wrote.

        Parameters
        ----------
        path : str or pathlib.Path
            The ``.shapemap`` file.

        Returns
        -------
        ShapeSpace
            The fitted map, with the file's ``extras_``.

        Raises
        ------
        InputError
            If the file is missing or corrupt, is not a map, or has a newer format version.
        """
        arrays, metadata, extras = read_map(Path(path))
        space = cls.from_state(arrays, metadata)
        space.extras_ = extras
        return space

    def get_feature_names_out(self, input_features: object = None) -> np.ndarray:
        """Return the column names of the coordinates.

        Parameters
        ----------
        input_features : object
            Ignored.

        Returns
        -------
        numpy.ndarray of str, shape (n_components,)
            ``"dc1"``, ``"dc2"``, ….
        """
        return np.array([f"dc{k + 1}" for k in range(self.n_components)], object)

    @property
    def bandwidth_(self) -> float:
        """The bandwidth ε that was used."""
        return self.extension_.bandwidth

    @property
    def eigenvalue_shares_(self) -> np.ndarray:
        """Each eigenvalue as a fraction of their sum, shape (n_components,)."""
        fractions: np.ndarray = self.eigenvalues_ / self.eigenvalues_.sum()
        return fractions

    @property
    def n_landmarks_(self) -> int | None:
        """The number of landmarks, or None for an exact map."""
        return None if self.solver_ == "exact" else len(self.extension_.nodes)

    @property
    def novelty_threshold_(self) -> float:
        """The 99th percentile of a reference shape's distance to the nearest in another track."""
        return self.reference_.novelty_threshold

    def _get_metric(self) -> Metric:
        return get_metric(self.metric, self.reflection)

    def _validate_transform_parameters(self) -> None:
        if self.placement not in PLACEMENTS:
            raise InputError(
                f"There is no placement {self.placement!r}. Choose from: {', '.join(PLACEMENTS)}."
            )
        if not isinstance(self.n_neighbours, Integral) or self.n_neighbours < 1:
            raise InputError(f"n_neighbours must be 1 or more, not {self.n_neighbours!r}.")

    def _validate_fit_parameters(self, shape_count: int) -> None:
        n_components, n_landmarks, bandwidth = self.n_components, self.n_landmarks, self.bandwidth
        if self.solver not in SOLVERS:
            raise InputError(
                f"There is no solver {self.solver!r}. Choose from: {', '.join(SOLVERS)}."
            )
        if not isinstance(n_components, Integral) or n_components < 1:
            raise InputError(f"n_components must be 1 or more, not {n_components!r}.")
        if not isinstance(n_landmarks, Integral) or n_landmarks <= n_components:
            raise InputError(
                f"n_landmarks must exceed n_components ({n_components}), but is {n_landmarks!r}."
            )
        if bandwidth is not None and not (isinstance(bandwidth, Real) and 0 < bandwidth < np.inf):
            raise InputError(f"bandwidth must be a positive number, not {bandwidth!r}.")
        if shape_count <= n_components:
            raise InputError(
                f"Too few shapes: a map with {n_components} coordinates needs at least "
                f"{n_components + 1}, and there {'is' if shape_count == 1 else 'are'} "
                f"{shape_count or 'no shapes'}. Add shapes, or reduce n_components."
            )


def _validate_outlines(outlines: object) -> Outlines:
    if not isinstance(outlines, Outlines):
        raise InputError(
            f"outlines must be an Outlines, not {type(outlines).__name__}. "
            "Use read_outlines, Outlines.from_polygons or Outlines.from_labels."
        )
    return outlines


def _validate_distances(distances: np.ndarray, shape_count: int, bandwidth: float | None) -> None:
    """Raise InputError if the sampled ``distances`` give a degenerate map."""
    if distances.max() <= MAX_DUPLICATE_DISTANCE:
        raise InputError(
            f"All {shape_count:,} shapes are identical apart from size, position and rotation, "
            "so there is nothing to map. Check that the input contains the intended cells."
        )
    if bandwidth is None and float(np.median(distances)) <= ABSOLUTE_TOLERANCE:
        raise InputError(
            "Most of the shapes are identical, so their median distance, which sets the map's "
            "bandwidth, is zero. Remove the duplicates, or set bandwidth."
        )
