"""Two-factor designs: the detection of a crossed column, and the options of each stratum."""

import re
from collections.abc import Sequence

import numpy as np
import pandas as pd

from shapespace.analysis.groups.controls import choose_control, order_groups
from shapespace.analysis.groups.design import (
    BATCH_COLUMN_PATTERN,
    LEVELS,
    format_group_names,
    require_column,
)
from shapespace.core.errors import InputError
from shapespace.settings import ComparisonOptions

MAX_STRATA = 24
# Columns that identify samples or acquisitions. They repeat across groups without being factors.
_IDENTIFIER_PATTERN = (
    r"(?<![a-z])(well|field|fov|position|pos|site|tile|row|col|column|dish|slide|coverslip|image"
    r"|file|filename|path|channel|rep|repeat|replicate|run|id|index|notes?|comments?|passage|mouse"
    r"|animal|patient|subject|embryo|sample|exp|user|pixel|frame)(?![a-z])"
)
_NAME_SEPARATOR = r"[\s_,;:/|+-]+"


def split_strata(table: pd.DataFrame, by: str, group: str) -> dict[str, np.ndarray]:
    """Return the row indices of each value of the column ``by``, a control first.

    Rows without a value are in no stratum. Raises `InputError` if ``by`` cannot define strata.
    """
    require_column(table, "by", by)
    if by == group:
        raise InputError(f"by and group are both {by!r}. Name another column with --by or --group.")
    labels = format_group_names(table[by])
    if not 0 < (count := labels.nunique()) <= MAX_STRATA:
        raise InputError(
            f"by={by!r} has {count:,} distinct values, but 1 to {MAX_STRATA} strata are supported. "
            "Name a column such as the cell line, or reset the setting with --by default."
        )
    rows = labels.groupby(labels).indices
    return {name: rows[name] for name in order_groups(list(rows), choose_control(list(rows)))}


def select_stratum_options(
    table: pd.DataFrame, options: ComparisonOptions, all_groups: Sequence[str]
) -> ComparisonOptions | None:
    """Return the options for the stratum ``table``, or None if it has nothing to compare.

    That is so if it has one group, or lacks the control. Unless ``options`` name one, a stratum may
    have a control of its own, such as "vehicle" where another has "DMSO".
    """
    names = list_labels(table[options.group])
    if len(names) < 2 or options.control not in (None, *names):
        return None
    control = choose_control(names, options.control)
    if control is None and choose_control(all_groups):
        return None
    return options.model_copy(update={"control": control})


def list_labels(labels: pd.Series) -> list[str]:
    """Return the distinct names in a column, without missing values."""
    return list(format_group_names(labels.drop_duplicates()).dropna())


def map_groups_to_treatments(
    table: pd.DataFrame, by: str, group: str, columns: Sequence[str]
) -> dict[str, str]:
    """Return each group's name without its stratum, so that groups match across strata.

    A name changes only if each group lies in one stratum, as "HeLa drug" does. It becomes the value
    of the one of ``columns`` that completes the design, or else loses the name of its stratum.
    """
    pairs = _list_combinations(table, [group, by])
    unchanged = {name: name for name in pairs[group]}
    if not pairs[group].is_unique:
        return unchanged
    candidates = []
    for column in columns:
        if column not in (by, group):
            cells = _list_combinations(table, [group, by, column])
            if len(cells) == len(pairs) and cells[group].is_unique:
                candidates.append(cells.set_axis(["group", "stratum", "treatment"], axis=1))
    stripped = [
        re.sub(f"^{_NAME_SEPARATOR}|{_NAME_SEPARATOR}$", "", name.replace(stratum, "", 1)) or name
        for name, stratum in pairs.itertuples(index=False)
    ]
    candidates.append(pairs.set_axis(["group", "stratum"], axis=1).assign(treatment=stripped))
    for cells in candidates:
        if not cells.duplicated(["stratum", "treatment"]).any() and _is_crossed(
            cells["stratum"], cells["treatment"]
        ):
            return dict(zip(cells["group"], cells["treatment"], strict=True))
    return unchanged


def rename_groups(table: pd.DataFrame, group: str, treatments: dict[str, str]) -> pd.DataFrame:
    """Return ``table`` with the names that its groups have within their strata."""
    return table.assign(**{group: format_group_names(table[group]).map(treatments)})


def list_factor_columns(
    table: pd.DataFrame, columns: Sequence[str], options: ComparisonOptions
) -> list[str]:
    """Return those of the user's ``columns`` that can be a second factor of the experiment.

    Batches, identifiers, serial numbers, aliases of the replicate and per-cell labels cannot.
    """
    factors = []
    for column in columns:
        is_identifier = re.search(f"{BATCH_COLUMN_PATTERN}|{_IDENTIFIER_PATTERN}", column.lower())
        if is_identifier or column in (options.group, options.unit, *LEVELS):
            continue
        if not 2 <= table[column].nunique() <= MAX_STRATA:
            continue
        names = set(list_labels(table[column]))
        is_serial = names == {str(number + 1) for number in range(len(names))}
        is_per_cell = _determines(table, "movie", options.group) and not _determines(
            table, "movie", column
        )
        is_alias = _determines(table, column, "replicate") and table["replicate"].nunique() > 1
        is_alias = is_alias and _determines(table, "replicate", column)
        if not (is_serial or is_per_cell or is_alias):
            factors.append(column)
    return factors


def find_crossed_columns(
    table: pd.DataFrame, factors: Sequence[str], options: ComparisonOptions
) -> tuple[list[str], str | None]:
    """Return the ``factors`` that are crossed with the groups, and the one to stratify by, if any.

    That one is the only crossed column whose strata all contain the control, or all groups. If
    only the groups' names show two factors, the list holds the group column.
    """
    crossed: list[str] = []
    complete, group = [], options.group
    for column in factors:
        treatments = map_groups_to_treatments(table, column, group, factors)
        is_composite = any(name != treatment for name, treatment in treatments.items())
        cells = _list_combinations(table, [column, group])
        cells[group] = cells[group].map(treatments)
        # With composite groups, a named control states which comparison the user intends.
        if (is_composite and options.control) or not _is_crossed(cells[column], cells[group]):
            continue
        # Two names for one division of the rows are one factor.
        if any(_determines(table, column, c) and _determines(table, c, column) for c in crossed):
            continue
        crossed.append(column)
        has_cell = pd.crosstab(cells[column], cells[group]) > 0
        control = choose_control(list(has_cell.columns))
        control = options.control if options.control in has_cell else control
        is_complete = has_cell[control].all() if control else has_cell.all(axis=None)
        has_unlabelled_rows = (table[column].isna() & table[group].notna()).any()
        if is_complete and not has_unlabelled_rows and (control or not is_composite):
            complete.append((column, is_composite))
    if not crossed and not options.control and _has_crossed_names(list_labels(table[group])):
        return [group], None
    # Composite groups make both of their factors crossed, of which one holds the control.
    if len(complete) == 1 and len(crossed) == 1 + (complete[0][1] and len(crossed) > 1):
        return crossed, complete[0][0]
    return crossed, None


def _has_crossed_names(names: Sequence[str]) -> bool:
    """Return whether ``names`` are all combinations of two factors, one with a control."""
    for pattern in rf"(.+?){_NAME_SEPARATOR}(.+)", rf"(.+){_NAME_SEPARATOR}(.+)":
        matches = [re.fullmatch(pattern, name) for name in names]
        if names and all(matches):
            first, second = (sorted({match[i] for match in matches if match}) for i in (1, 2))
            if min(len(first), len(second)) > 1 and len(first) * len(second) == len(names):
                return bool(choose_control(first) or choose_control(second))
    return False


def _list_combinations(table: pd.DataFrame, columns: list[str]) -> pd.DataFrame:
    return table[columns].drop_duplicates().dropna().apply(format_group_names)


def _determines(table: pd.DataFrame, key: str, column: str) -> bool:
    """Return whether each value of ``key`` occurs with only one value of ``column``."""
    if key == column:
        return True
    if key not in table or column not in table:
        return False
    return bool(table[[key, column]].drop_duplicates().dropna()[key].is_unique)


def _is_crossed(strata: pd.Series, groups: pd.Series) -> bool:
    """Return whether two strata share at least two groups."""
    if strata.empty:
        return False
    has_cell = (pd.crosstab(strata, groups) > 0).to_numpy(int)
    return bool((np.triu(has_cell @ has_cell.T, 1) >= 2).any())
