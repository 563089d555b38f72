"""Trends of a measure along a dose: a test of the slope, and a dose-response curve."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple, get_args

import numpy as np
import pandas as pd

from shapespace.analysis.groups.contrasts import find_unit_conflict, format_unit_conflict
from shapespace.analysis.groups.design import ExperimentDesign
from shapespace.analysis.groups.doses import MIN_DOSE_COUNT, DoseAxis, DoseScale, parse_doses
from shapespace.analysis.groups.effects import EffectScale
from shapespace.analysis.groups.measures import MIX, UnitValues, build_cell_design
from shapespace.analysis.groups.strata import split_strata
from shapespace.core.errors import InputError
from shapespace.settings import ComparisonOptions
from shapespace.stats.dose_response import fit_dose_response
from shapespace.stats.hypothesis_tests import ALPHA, adjust_p_values
from shapespace.stats.linear_contrasts import LinearContrast

MAX_DOSE_COUNT = 100
_MAX_CURVE_UNITS = 2000  # the curve's grid takes 33 kB per unit
_CURVE_POINTS = 60


class TrendTables(NamedTuple):
    """The trends of several measures. Each table has the column ``value``."""

    tests: pd.DataFrame  # the columns of `fit_trend`
    points: pd.DataFrame  # a row per unit: dose, position, unit, mean
    curves: pd.DataFrame  # dose, position, fit, low, high


def fit_trend(
    table: pd.DataFrame,
    value: str | Sequence[str],
    dose: str,
    *,
    unit: str = "replicate",
    by: str | None = None,
    dose_scale: DoseScale = "auto",
) -> pd.DataFrame:
    """Test whether a measure rises or falls with the dose, on one mean per replicate and dose.

    If replicates span the doses, each gives one slope, and a t-test is applied to those.

    Parameters
    ----------
    table : pandas.DataFrame
        One row per shape, track or replicate.
    value : str or sequence of str
        The numeric columns to test. Missing and infinite values are ignored.
    dose : str
        The column of doses: numbers, or text such as "0", "300 nM" and "1 µM".
    unit : str
        The independent experimental unit, as in `compare_groups`.
    by : str, optional
        A column whose strata each get their own trend. The result then has this column.
    dose_scale : {"auto", "linear", "log"}
        Whether the slope is per unit of dose or per tenfold dose. "auto" takes the scale on which
        the doses are more evenly spaced. On "log", zero lies one mean step below the lowest dose.

    Returns
    -------
    pandas.DataFrame
        One row per value and stratum, with ``slope``, its 95% interval ``ci_low`` to ``ci_high``,
        ``p``, Holm's ``p_adjusted``, ``dose_scale`` and ``dose_unit``. ``ec50``, ``ec50_low`` and
        ``ec50_high`` are NaN unless the data determine them. Without replicates, p is NaN.

    Raises
    ------
    InputError
        If a column does not exist, a dose cannot be parsed, the units cannot be converted, or
        there are fewer than 3 or more than 100 doses.

    Examples
    --------
    >>> table = pd.DataFrame({"dose": [0, 1, 2] * 3, "replicate": np.repeat([1, 2, 3], 3)})
    >>> table["area"] = [10, 12, 14, 20, 22, 24.2, 15, 17, 18.8]
    >>> fit_trend(table, "area", "dose")[["slope", "ci_low", "ci_high"]].round(2)
       slope  ci_low  ci_high
    0    2.0    1.75     2.25
    """
    if dose_scale not in get_args(DoseScale):
        raise InputError(f"dose_scale={dose_scale!r} is not 'auto', 'linear' or 'log'.")
    doses, dose_unit = parse_doses(table, dose)
    scales: dict[str, EffectScale] = dict.fromkeys(
        [value] if isinstance(value, str) else value, "difference"
    )
    for column in scales:
        if column in table and (conflict := find_unit_conflict(table, column, dose)):
            raise InputError(format_unit_conflict(conflict))
    strata = split_strata(table, by, dose) if by else {"": np.arange(len(table))}
    chunks = []
    for name, rows in strata.items():
        axis = DoseAxis.from_doses(doses[rows], dose_scale)
        validate_dose_count(axis, dose)
        options = ComparisonOptions(unit=unit)
        tests = compute_trends(table.iloc[rows], scales, doses[rows], axis, options).tests
        if by:
            tests.insert(0, by, name, allow_duplicates=True)
        chunks.append(tests)
    result = pd.concat(chunks, ignore_index=True)
    return result.assign(p_adjusted=adjust_p_values(result["p"].to_numpy()), dose_unit=dose_unit)


def validate_dose_count(axis: DoseAxis, column: str) -> None:
    """Raise `InputError` unless the number of doses in ``axis`` allows a trend."""
    if not MIN_DOSE_COUNT <= len(axis.doses) <= MAX_DOSE_COUNT:
        raise InputError(
            f"trend={column!r} has {len(axis.doses):,} distinct doses in a series, but a trend "
            f"needs {MIN_DOSE_COUNT} to {MAX_DOSE_COUNT}. Name the column that separates the "
            "series with --by, or reset the setting with --trend default."
        )


def build_dose_design(
    table: pd.DataFrame, doses: np.ndarray, axis: DoseAxis, options: ComparisonOptions
) -> tuple[ExperimentDesign, np.ndarray]:
    """Return a design whose groups are the doses, and each unit's index into ``axis.doses``."""
    return build_cell_design(table, pd.Index(axis.doses).get_indexer(doses), options)


def compute_trends(
    table: pd.DataFrame,
    scales: Mapping[str, EffectScale],
    doses: np.ndarray,
    axis: DoseAxis,
    options: ComparisonOptions,
) -> TrendTables:
    """Fit each column of ``scales`` against ``doses``, which has one element per row.

    On the ratio scale, the slope is that of the natural logarithm.
    """
    design, level_of_unit = build_dose_design(table, doses, axis, options)
    tests, points, curves = [], [], []
    for column, scale in scales.items():
        values = UnitValues.from_column(design, table, column, scale)
        units = np.flatnonzero(values.is_comparable)
        levels, means = level_of_unit[units], values.means[units]
        contrast, gain, blocks = _build_slope(
            axis.positions[levels], means, design.pair_keys[units]
        )
        columns = values.evaluate_contrast(contrast, gain)
        test: dict[str, Any] = {"value": column, "slope": columns.pop("estimate")} | columns
        test["effect_size"] = test["effect_size"] * np.ptp(axis.positions)
        is_tested = bool(pd.notna(test["p"]))
        ec50 = np.nan, np.nan, np.nan
        if column != MIX and len(np.unique(levels)) >= MIN_DOSE_COUNT:
            restore_scale = np.exp if values.scale == "ratio" else np.asarray
            unit_columns = {"dose": axis.doses[levels], "position": axis.positions[levels]}
            unit_columns |= {"unit": design.unit_names[units], "mean": restore_scale(means)}
            points.append(pd.DataFrame(unit_columns).assign(value=column))
            if is_tested and len(units) <= _MAX_CURVE_UNITS:
                curve = _sample_axis(axis)
                response = fit_dose_response(
                    axis.doses[levels], means, blocks, curve["dose"].values
                )
                fit, low, high = map(restore_scale, response[:3])
                curves.append(curve.assign(value=column, fit=fit, low=low, high=high))
                ec50 = response.ec50 if test["p"] < ALPHA else ec50
        tests.append(
            test
            | dict(zip(["ec50", "ec50_low", "ec50_high"], ec50, strict=True))
            | {
                "dose_scale": "log" if axis.is_logarithmic else "linear",
                "unit": design.unit,
                "n_units": int(contrast.sizes.min()),
                "n_doses": len(np.unique(levels)),
            }
        )
    return TrendTables(pd.DataFrame(tests), concat_nonempty(points), concat_nonempty(curves))


def concat_nonempty(tables: Sequence[pd.DataFrame]) -> pd.DataFrame:
    """Concatenate the ``tables`` that have rows. Without any, the result has no columns."""
    return pd.concat(
        [table for table in tables if len(table)] or [pd.DataFrame()], ignore_index=True
    )


def _build_slope(
    positions: np.ndarray, means: np.ndarray, pair_keys: np.ndarray
) -> tuple[LinearContrast, float, np.ndarray]:
    """Return the least-squares slope as a contrast, its gain, and the block of each unit."""
    distinct, no_blocks = np.unique(positions), np.zeros(len(positions), int)
    if len(distinct) < MIN_DOSE_COUNT:
        return LinearContrast([means[:0]], np.ones(1)), 1.0, no_blocks
    # A replicate gives its own slope if it has more than half of the doses.
    blocks = [
        indices
        for indices in pd.Series(pair_keys).groupby(pair_keys).indices.values()
        if len(indices) > len(distinct) / 2
    ]
    if len(blocks) >= 2 and sum(map(len, blocks)) > len(positions) / 2:
        weights = [_compute_slope_weights(positions[indices]) for indices in blocks]
        slopes = np.array([w @ means[indices] for w, indices in zip(weights, blocks, strict=True)])
        gain = float(np.mean([w @ w for w in weights]))
        return LinearContrast([slopes], np.ones(1)), gain, pair_keys
    samples = [means[positions == position] for position in distinct]
    is_replicated = np.array([len(sample) > 1 for sample in samples])
    if is_replicated.sum() >= MIN_DOSE_COUNT:
        # A dose with one unit has no variance, so it would prevent the test.
        distinct, samples = distinct[is_replicated], [s for s in samples if len(s) > 1]
    return LinearContrast(samples, _compute_slope_weights(distinct)), 1.0, no_blocks


def _compute_slope_weights(positions: np.ndarray) -> np.ndarray:
    centred = positions - positions.mean()
    return np.asarray(centred / (centred @ centred))


def _sample_axis(axis: DoseAxis) -> pd.DataFrame:
    """Return evenly spaced points of ``axis``: ``position`` and ``dose``."""
    positions = np.linspace(axis.positions[0], axis.positions[-1], _CURVE_POINTS)
    doses = positions
    if axis.is_logarithmic:
        # Between zero and the lowest positive dose, the axis is linear.
        is_below = positions < np.log10(axis.doses[axis.doses > 0][0])
        doses = np.where(is_below, np.interp(positions, axis.positions, axis.doses), 10**positions)
    return pd.DataFrame({"position": positions, "dose": doses})
