"""Interactions: whether a group's difference from its control differs between two strata."""

from collections.abc import Mapping, Sequence
from itertools import combinations, product

import numpy as np
import pandas as pd

from shapespace.analysis.groups.contrasts import compare_table, tabulate_contrasts
from shapespace.analysis.groups.controls import choose_control, order_groups
from shapespace.analysis.groups.design import format_group_names, validate_design_columns
from shapespace.analysis.groups.effects import EffectScale
from shapespace.analysis.groups.measures import UnitValues, build_cell_design, match_units
from shapespace.analysis.groups.strata import (
    list_labels,
    map_groups_to_treatments,
    rename_groups,
    select_stratum_options,
    split_strata,
)
from shapespace.core.errors import InputError
from shapespace.settings import ComparisonOptions
from shapespace.stats.linear_contrasts import LinearContrast

_SIGNS = np.array([1.0, -1.0, -1.0, 1.0])
# The ways to divide the four cells into blocks of paired units, in order of preference: all four,
# within each stratum, within each group, in one stratum or group only, and none.
_BLOCKINGS = (
    [[0, 1, 2, 3]],
    [[0, 1], [2, 3]],
    [[0, 2], [1, 3]],
    [[0, 1], [2], [3]],
    [[2, 3], [0], [1]],
    [[0], [1], [2], [3]],
)


def compare_within_strata(
    table: pd.DataFrame,
    columns: Sequence[str],
    by: str,
    options: ComparisonOptions,
    scale: EffectScale,
) -> pd.DataFrame:
    """Return the result of `compare_groups` with ``by``."""
    validate_design_columns(table, options)
    strata, groups = split_strata(table, by, options.group), list_labels(table[options.group])
    treatments = map_groups_to_treatments(table, by, options.group, ())
    control = treatments.get(options.control or "", options.control)
    contrasts = []
    names: list[str] = []
    for name, rows in strata.items():
        subset = table.iloc[rows]
        # A named control stands for its counterpart in each stratum.
        matches = [g for g in list_labels(subset[options.group]) if treatments[g] == control]
        named = options.model_copy(update={"control": matches[0] if matches else control})
        if stratum_options := select_stratum_options(subset, named, groups):
            contrasts += compare_table(subset, columns, stratum_options, scale)
            names += [name] * (len(contrasts) - len(names))
    if not contrasts:
        raise InputError(
            f"No value of by={by!r} has both the control and another group. The groups are: "
            f"{', '.join(groups)}. Name a column that is crossed with them."
        )
    result = tabulate_contrasts(contrasts)
    interactions = compute_interactions(
        rename_groups(table, options.group, treatments),
        dict.fromkeys(columns, scale),
        by,
        options.model_copy(update={"control": control}),
    )
    tests = {
        (row["value"], row["group"], row["control"], row["stratum"]): row
        for row in interactions.to_dict("records")
        if row["reference_stratum"] == next(iter(strata))
    }
    matched = pd.DataFrame(
        [
            tests.get((c.value, treatments[c.group], treatments[c.control], name), {})
            for c, name in zip(contrasts, names, strict=True)
        ],
        columns=["estimate", "ci_low", "ci_high", "p", "scale"],
    )
    estimates = matched[["estimate", "ci_low", "ci_high"]].to_numpy(float, copy=True)
    np.exp(estimates, out=estimates, where=(matched["scale"] == "ratio").to_numpy()[:, None])
    result[["interaction", "interaction_low", "interaction_high"]] = estimates
    result["interaction_p"] = matched["p"].astype(float)
    result.insert(0, "stratum" if by in result else by, names)
    return result


def compute_interactions(
    table: pd.DataFrame, scales: Mapping[str, EffectScale], by: str, options: ComparisonOptions
) -> pd.DataFrame:
    """Test each column of ``scales``, for each contrast of groups and each pair of strata.

    ``estimate`` is the difference of ``group`` from ``control`` in ``stratum``, minus that in
    ``reference_stratum``. If ``scale`` is "ratio", it is the logarithm of a ratio of ratios.
    """
    strata, groups = split_strata(table, by, options.group), list_labels(table[options.group])
    if len(groups) < 2 or options.control not in (None, *groups):
        return pd.DataFrame()
    control = choose_control(groups, options.control)
    groups, names = order_groups(groups, control), list(strata)
    group_of_row = pd.Index(groups).get_indexer(format_group_names(table[options.group]))
    cell_of_row = np.full(len(table), -1)
    for index, indices in enumerate(strata.values()):
        cell_of_row[indices] = index * len(groups) + group_of_row[indices]
    design, cell_of_unit = build_cell_design(
        table, np.where(group_of_row < 0, -1, cell_of_row), options
    )
    pairs = list(
        product(_list_pairs(len(names), choose_control(names)), _list_pairs(len(groups), control))
    )
    rows = []
    for column, scale in scales.items():
        values = UnitValues.from_column(design, table, column, scale)
        for stratum_pair, group_pair in pairs:
            unit_sets = [
                np.flatnonzero(values.is_comparable & (cell_of_unit == s * len(groups) + g))
                for s, g in product(stratum_pair, group_pair)
            ]
            if not all(map(len, unit_sets)):
                continue
            contrast = _build_contrast(values.means, design.pair_keys, unit_sets)
            labels = {
                "value": column,
                "group": groups[group_pair[0]],
                "control": groups[group_pair[1]],
                "stratum": names[stratum_pair[0]],
                "reference_stratum": names[stratum_pair[1]],
                "unit": design.unit,
                "n_units": int(contrast.sizes.min()),
            }
            rows.append(labels | values.evaluate_contrast(contrast, 4 / len(contrast.samples)))
    return pd.DataFrame(rows)


def _list_pairs(count: int, control: str | None) -> list[tuple[int, int]]:
    """Return each index with 0 if there is a ``control``, and otherwise all pairs."""
    pairs = combinations(range(count), 2)
    return [(second, first) for first, second in pairs if control is None or first == 0]


def _build_contrast(
    means: np.ndarray, pair_keys: np.ndarray, unit_sets: list[np.ndarray]
) -> LinearContrast:
    """Reduce the four cells to independent samples, by the first of `_BLOCKINGS` that applies."""
    for blocks in _BLOCKINGS:
        samples = []
        for block in blocks:
            units = (
                match_units(pair_keys, [unit_sets[cell] for cell in block])
                if len(block) > 1
                else unit_sets[block[0]][None]
            )
            if units is not None:
                samples.append(np.tensordot(_SIGNS[block], means[units], 1))
        if len(samples) == len(blocks):
            break
    return LinearContrast(samples, np.ones(len(samples)))
