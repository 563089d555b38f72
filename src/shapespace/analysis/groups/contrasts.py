"""Contrasts of any measurement between groups.

The ``note`` column is documented and exported, so its sentences are formatted here.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, get_args

import numpy as np
import pandas as pd

from shapespace.analysis.groups.design import (
    LEVELS,
    MAX_GROUPS_WITHOUT_CONTROL,
    SUB_REPLICATE_UNITS,
    ContrastUnits,
    ExperimentDesign,
    UnitMoments,
    format_group_name,
    get_numeric_column,
)
from shapespace.analysis.groups.effects import Effect, EffectScale, estimate_effect
from shapespace.core.errors import InputError
from shapespace.outlines.features import FEATURES
from shapespace.settings import ComparisonOptions
from shapespace.stats.hypothesis_tests import (
    adjust_p_values,
)

_SIDES = ("group", "control")
_COUNTED_LEVELS = (*LEVELS, "row")
_COLUMN_DTYPES: dict[str, type] = {
    **dict.fromkeys(["value", "group", "control"], object),
    **dict.fromkeys(["mean_group", "mean_control", "difference", "ci_low", "ci_high"], float),
    **dict.fromkeys(["ratio", "ratio_low", "ratio_high", "hedges_g", "p", "p_adjusted"], float),
    **{"test": object, "scale": object, "paired": bool, "unit": object},
    **{f"n_{side}": int for side in _SIDES},
    **{f"n_{level}s_{side}": int for level in _COUNTED_LEVELS for side in _SIDES},
    **dict.fromkeys(["geometric_mean_group", "geometric_mean_control"], float),
    **dict.fromkeys(["effect_size", "variance_ratio"], float),
    "note": object,
}
# For each column of units, the setting that calibrates it.
_CALIBRATION_SETTINGS = {"length_unit": "pixel_size", "time_unit": "frame_interval"}


class Contrast(NamedTuple):
    """One value compared between one group and its reference, ``control``."""

    value: str
    group: str
    control: str
    paired: bool
    unit: str
    note: str
    effect: Effect
    sample_sizes: dict[str, int]  # by the name of the column, as in "n_movies_control"


@dataclass(frozen=True)
class UnitConflict:
    """A value that cannot be compared, because its unit of measurement differs between rows."""

    value: str
    column: str  # "length_unit" or "time_unit"
    groups_by_unit: dict[str, list[str]]


def compare_groups(
    table: pd.DataFrame,
    value: str | Sequence[str],
    *,
    group: str = "condition",
    unit: str = "replicate",
    control: str | None = None,
    test: str = "t",
    scale: EffectScale = "difference",
    by: str | None = None,
) -> pd.DataFrame:
    """Compare each group with the control, or all pairs of groups, on one mean per replicate.

    Rows are averaged by ``track``, if ``table`` has that column, and then by ``replicate``. Units
    with the same name in both groups are paired.

    Parameters
    ----------
    table : pandas.DataFrame
        One row per shape, track or replicate.
    value : str or sequence of str
        The numeric columns to compare. Missing and infinite values are ignored.
    group : str
        The column of group labels.
    unit : str
        The independent experimental unit: "replicate", "movie", "track", "shape" (each row), or
        another column. With fewer than two units in a group, p and the intervals are NaN.
    control : str, optional
        The reference group. By default the group that is named like a control or a zero dose.
        Without one, all pairs of groups are compared.
    test : {"t", "kruskal"}
        A t-test, or the paper's Kruskal-Wallis test. With ``unit="replicate"`` the latter ranks
        tracks, or rows if there are no tracks.
    scale : {"difference", "ratio"}
        "ratio" tests the logarithms of the unit means, if all of them are positive.
    by : str, optional
        A second factor, such as the cell line. Groups are compared within each of its values,
        which the result names in a column of the same name. A stratum that lacks the control has
        no rows. With two strata or more, the ``interaction`` columns compare each row's effect with
        that in the first stratum: a difference of differences, or a ratio of ratios.

    Returns
    -------
    pandas.DataFrame
        One row per value and contrast. ``difference`` is ``mean_group - mean_control``, in the
        unit of the value, and ``ratio`` is ``geometric_mean_group / geometric_mean_control``;
        both have 95% intervals. ``p_adjusted`` is Holm's adjustment across all rows. ``n_group``
        and ``n_control`` count units, and the other ``n_`` columns count each level (0 if
        ``table`` lacks it). ``note`` states why p is missing, or what was excluded.

    Raises
    ------
    InputError
        If a column or the control does not exist, a value is not numeric, its ``length_unit`` or
        ``time_unit`` differs between rows, ``test`` or ``scale`` is unknown, or there are more
        than 32 groups and no control.

    Examples
    --------
    >>> table = pd.DataFrame({"condition": ["WT"] * 3 + ["KO"] * 3, "replicate": [1, 2, 3] * 2})
    >>> table["speed"] = [1.0, 2.0, 3.0, 1.9, 3.0, 4.1]
    >>> compare_groups(table, "speed")[["group", "difference", "p", "test"]].round(3)
      group  difference      p           test
    0    KO         1.0  0.003  paired t-test
    """
    if scale not in get_args(EffectScale):
        raise InputError(f"There is no scale {scale!r}. Choose 'difference' or 'ratio'.")
    if test not in ("t", "kruskal"):
        raise InputError(f"There is no test {test!r}. Choose 't' or 'kruskal'.")
    control_name = None if control is None else format_group_name(control)
    options = ComparisonOptions.model_validate(
        {"group": group, "unit": unit, "control": control_name, "test": test}
    )
    columns = [value] if isinstance(value, str) else value
    if by is not None:
        # That module imports this one.
        from shapespace.analysis.groups.interactions import compare_within_strata

        return compare_within_strata(table, columns, by, options, scale)
    return tabulate_contrasts(compare_table(table, columns, options, scale))


def compare_table(
    table: pd.DataFrame, columns: Sequence[str], options: ComparisonOptions, scale: EffectScale
) -> list[Contrast]:
    """Return `compare_columns` for the design of ``table``, which must allow contrasts."""
    design = ExperimentDesign.from_table(table, options)
    if len(design.groups) > 1 and not design.contrasts:
        raise InputError(format_missing_control(len(design.groups)))
    return compare_columns(table, columns, design, options, scale)


def compare_columns(
    table: pd.DataFrame,
    columns: Sequence[str],
    design: ExperimentDesign,
    options: ComparisonOptions,
    scale: EffectScale = "difference",
) -> list[Contrast]:
    """Return the contrasts of ``columns``. Raises `InputError` if one has conflicting units."""
    contrasts = []
    for column in columns:
        values = get_numeric_column(table, column)
        if design.contrasts and (conflict := find_unit_conflict(table, column, options.group)):
            raise InputError(
                f"{format_unit_conflict(conflict)} If {column!r} does not depend on them, drop "
                f"the column {conflict.column!r}."
            )
        contrasts += compute_contrasts(design, column, values, options.test, scale)
    return contrasts


def compute_contrasts(
    design: ExperimentDesign,
    value_name: str,
    values: np.ndarray,
    test: str,
    scale: EffectScale = "difference",
) -> list[Contrast]:
    """Compare ``values``, one per table row, in each of ``design.contrasts``."""
    moments, member_counts = design.compute_unit_moments(values), design.count_members(values)
    is_comparable = design.find_comparable_units(moments.cell_counts)
    contrasts = []
    for pair in design.contrasts:
        group_index, control_index = pair
        units = design.select_contrast_units(group_index, is_comparable, control_index)
        skip_note = format_untestable_note(design, pair, units)
        effect = estimate_effect(moments, units, test, scale, is_testable=not skip_note)
        notes = [skip_note, *_list_design_notes(design, pair, moments, is_comparable, units)]
        if not skip_note and np.isnan(effect.p):
            notes.append(f"The {design.unit}s show no scatter, so there is no test.")
        if not skip_note and effect.scale != scale:
            notes.append("Some means are not above 0, so the difference is tested, not the ratio.")
        contrasts.append(
            Contrast(
                value=value_name,
                group=design.groups[group_index],
                control=design.groups[control_index],
                paired=units.paired,
                unit=design.unit,
                note=" ".join(filter(None, notes)),
                effect=effect,
                sample_sizes=_count_samples(design, member_counts, units.treatment, "group")
                | _count_samples(design, member_counts, units.control, "control"),
            )
        )
    return contrasts


def tabulate_contrasts(contrasts: Sequence[Contrast]) -> pd.DataFrame:
    """Return the table of one family of contrasts, with p adjusted across the family."""
    adjusted = adjust_p_values(np.array([contrast.effect.p for contrast in contrasts], float))
    rows = [
        contrast._asdict() | contrast.effect._asdict() | contrast.sample_sizes | {"p_adjusted": p}
        for contrast, p in zip(contrasts, adjusted, strict=True)
    ]
    return pd.DataFrame(
        {
            name: np.array([row[name] for row in rows], dtype)
            for name, dtype in _COLUMN_DTYPES.items()
        }
    )


def format_missing_control(group_count: int) -> str:
    """Return the message for a design that has too many groups to compare all pairs."""
    return (
        f"None of the {group_count:,} groups is named like a control, and all pairs are compared "
        f"only for up to {MAX_GROUPS_WITHOUT_CONTROL} groups. Name the control with --control."
    )


def format_untestable_note(
    design: ExperimentDesign, pair: tuple[int, int], units: ContrastUnits
) -> str:
    """Return why ``units`` of the groups with the indices ``pair`` cannot be tested, or ""."""
    unit_count, index = min(zip((len(units.treatment), len(units.control)), pair, strict=True))
    if unit_count >= 2:
        return ""
    name = design.groups[index]
    if not unit_count:
        return f"There are no values for {name}."
    if (design.group_of_unit == index).sum() > 1:
        return f"Only one {design.unit} of {name} has enough values, so there is no p."
    cause = f"The group {name} has only one {design.unit}"
    if not design.has_named_units[list(pair)].all():
        scope = " in one group" if design.has_named_units.any() else ""
        cause = f"No {design.unit}s are named{scope}"
    return (
        f"{cause}, so there is no p. Name replicates in the sample sheet, or say what is "
        "independent with --unit movie, --unit track or --unit shape."
    )


def find_unit_conflict(table: pd.DataFrame, value: str, group: str) -> UnitConflict | None:
    """Check that the finite rows of column ``value`` share their length and time units.

    Dimensionless features and map coordinates are exempt.
    """
    unit_columns = list(_CALIBRATION_SETTINGS)
    if value in FEATURES:
        unit_columns = ["length_unit"] if FEATURES[value].is_size else []
    elif re.fullmatch(r"dc\d+", str(value)):
        unit_columns = []
    for column in unit_columns:
        if column not in table or table[column].nunique() < 2:
            continue
        is_finite = np.isfinite(get_numeric_column(table, value))
        pairs = table.loc[is_finite, [group, column]].dropna().drop_duplicates().astype(str)
        if pairs[column].nunique() > 1:
            groups_by_unit = {unit: rows[group].tolist() for unit, rows in pairs.groupby(column)}
            return UnitConflict(value, column, groups_by_unit)
    return None


def format_unit_conflict(conflict: UnitConflict) -> str:
    """Return the error message for ``conflict``, with its remedy."""
    usages = [f"{unit} in {', '.join(groups)}" for unit, groups in conflict.groups_by_unit.items()]
    return (
        f"{conflict.value!r} cannot be compared, since the units differ: {'; '.join(usages)}. Give "
        f"every file's {_CALIBRATION_SETTINGS[conflict.column]} in the sample sheet."
    )


def _list_design_notes(
    design: ExperimentDesign,
    pair: tuple[int, int],
    moments: UnitMoments,
    is_comparable: np.ndarray,
    units: ContrastUnits,
) -> list[str]:
    """Return notes on pseudoreplication, sparse or unpaired units, and rows without a unit."""
    unit, notes = design.unit, []
    if unit in SUB_REPLICATE_UNITS:
        notes.append(
            f"Each {unit} counts as independent. If {unit}s from one dish or day resemble each "
            "other, p is too small and the interval too narrow."
        )
    in_pair = (design.group_of_unit == pair[0]) | (design.group_of_unit == pair[1])
    unit_count, nonempty_count = (
        is_comparable[in_pair].sum(),
        (moments.cell_counts[in_pair] > 0).sum(),
    )
    if sparse_count := nonempty_count - unit_count:
        notes.append(f"Left out for too few cells: {sparse_count} of {nonempty_count} {unit}s.")
    if unpaired_count := unit_count - len(units.treatment) - len(units.control):
        notes.append(f"Left out for lack of a partner: {unpaired_count} of {unit_count} {unit}s.")
    if excluded_count := design.excluded_row_counts[list(pair)].sum():
        notes.append(f"Rows left out for lack of a {unit}: {excluded_count:,}.")
    return notes


def _count_samples(
    design: ExperimentDesign,
    member_counts: dict[str, np.ndarray],
    unit_indices: np.ndarray,
    side: str,
) -> dict[str, int]:
    """Return the ``n_`` columns for one ``side`` ("group" or "control") of a contrast."""
    sizes = {level: int(counts[unit_indices].sum()) for level, counts in member_counts.items()}
    for level, ancestors in design.unit_ancestors.items():
        sizes[level] = len(np.unique(ancestors[unit_indices]))
    if not design.has_named_units[design.group_of_unit[unit_indices]].all():
        sizes[design.unit] = 0
    level_sizes = {f"n_{level}s_{side}": sizes.get(level, 0) for level in _COUNTED_LEVELS}
    return {f"n_{side}": sizes[design.unit]} | level_sizes
