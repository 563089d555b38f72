"""Interpretation of the map's axes: feature correlations, captions and shapes along each axis."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from shapespace.core.errors import InputError
from shapespace.embedding.estimator import ShapeSpace
from shapespace.outlines.features import FEATURES

SHAPES_PER_STRIP = 7
STRIP_QUANTILES = (0.02, 0.98)
MAX_STRIPS = 5
_MIN_CORRELATION = 0.3  # a weaker correlation explains under a tenth of the variance
_STRONG_CORRELATION = 0.6
_MAX_CAPTION_CATEGORIES = 3


@dataclass(frozen=True, eq=False)
class AxisDescriptions:
    """The result of `describe_axes`.

    Attributes
    ----------
    correlations : pandas.DataFrame
        A row per feature: ``feature``, then Pearson's r with ``dc1``, ``dc2``, …. NaN for a
        constant feature.
    captions : pandas.DataFrame
        A row per coordinate: ``coordinate`` and ``caption``.
    strips : pandas.DataFrame
        A row per shape of ``strip_nodes``: its ``coordinate`` and its ``value`` on that axis.
    strip_nodes : numpy.ndarray
        Complex nodes, shape (len(strips), 512).
    """

    correlations: pd.DataFrame
    captions: pd.DataFrame
    strips: pd.DataFrame
    strip_nodes: np.ndarray


def describe_axes(
    features: pd.DataFrame,
    coordinates: ArrayLike,
    space: ShapeSpace,
    *,
    length_units: pd.Series | None = None,
) -> AxisDescriptions:
    """Correlate features with coordinates, and compute shapes along the first five axes.

    Parameters
    ----------
    features : pandas.DataFrame
        A row per shape, with columns from `measure_features`. Other columns are ignored.
    coordinates : array_like, shape (n_shapes, n_coordinates)
        The coordinates of the same shapes on ``space``.
    space : ShapeSpace
        The fitted map.
    length_units : pandas.Series, optional
        Each shape's length unit. If the units differ, size features are excluded.

    Returns
    -------
    AxisDescriptions
        The correlations, a caption per axis, and seven shapes per axis from its 2nd to its 98th
        percentile.

    Raises
    ------
    InputError
        If ``features`` is empty, or ``coordinates`` does not have a row for each of its rows.
    """
    coordinates = np.asarray(coordinates, float)
    if coordinates.ndim != 2 or len(coordinates) != len(features) or not len(features):
        raise InputError(
            f"features has {len(features):,} rows, and coordinates has shape {coordinates.shape}. "
            "Pass both for the same shapes."
        )
    has_mixed_units = length_units is not None and length_units.nunique() > 1
    feature_names = [
        name
        for name, feature in FEATURES.items()
        if name in features and not (has_mixed_units and feature.is_size)
    ]
    axis_names = list(space.get_feature_names_out()[: coordinates.shape[1]])
    correlations = pd.DataFrame(
        [_correlate_feature(features[name].to_numpy(float), coordinates) for name in feature_names],
        index=pd.Index(feature_names, name="feature"),
        columns=axis_names,
        dtype=float,
    )
    captions = [
        _format_caption(axis_number, correlations[name])
        for axis_number, name in enumerate(axis_names, start=1)
    ]

    lower, upper = np.quantile(coordinates[:, :MAX_STRIPS], STRIP_QUANTILES, axis=0)
    values = np.linspace(lower, upper, SHAPES_PER_STRIP, axis=1).ravel()
    axis_indices = np.arange(len(values)) // SHAPES_PER_STRIP
    points = np.where(axis_indices[:, None] == np.arange(len(axis_names)), values[:, None], np.nan)
    return AxisDescriptions(
        correlations.reset_index(),
        pd.DataFrame({"coordinate": axis_names, "caption": captions}),
        pd.DataFrame({"coordinate": np.take(axis_names, axis_indices), "value": values}),
        space.inverse_transform(points).nodes,
    )


def _correlate_feature(values: np.ndarray, coordinates: np.ndarray) -> np.ndarray:
    """Return Pearson's r of the finite ``values`` with each column of ``coordinates``."""
    if not (is_finite := np.isfinite(values)).all():
        values, coordinates = values[is_finite], coordinates[is_finite]
    # A feature that varies only by rounding, such as the solidity of ellipses, counts as constant.
    if len(values) < 3 or values.std() <= 1e-6 * np.abs(values).max():
        return np.full(coordinates.shape[1], np.nan)
    std = coordinates.std(axis=0)
    covariances = (values - values.mean()) @ coordinates / len(values)
    correlations: np.ndarray = covariances / values.std() / np.where(std > 0, std, np.nan)
    return correlations.clip(-1, 1)


def _format_caption(axis_number: int, correlations: pd.Series) -> str:
    """Return a sentence that names the most correlated feature of up to three categories."""
    ranked = sorted(correlations.dropna().items(), key=lambda item: -abs(item[1]))
    categorized = [(FEATURES[name], r) for name, r in ranked if FEATURES[name].category]
    max_correlation = abs(categorized[0][1]) if categorized else 0
    if max_correlation < _MIN_CORRELATION:
        return f"No simple feature describes coordinate {axis_number}: read it from its shapes."
    phrases: dict[str, str] = {}
    for feature, r in categorized:
        if abs(r) >= max(_MIN_CORRELATION, max_correlation / 2):
            statistic = f"{feature.label.lower()}, r = {r:.2f}".replace("-", "−")
            comparative = feature.comparatives[int(r > 0)]
            phrases.setdefault(feature.category, f"{comparative} ({statistic})")
    *leading, last = list(phrases.values())[:_MAX_CAPTION_CATEGORIES]
    enumeration = f"{', '.join(leading)} and {last}" if leading else last
    verb = "are" if max_correlation >= _STRONG_CORRELATION else "tend to be"
    return f"Shapes high on coordinate {axis_number} {verb} {enumeration}."
