"""The nested design of an experiment (shape, track, movie, replicate, group)."""

from dataclasses import dataclass
from functools import cached_property
from itertools import combinations
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from shapespace.analysis.groups.controls import choose_control, order_groups
from shapespace.core.errors import InputError
from shapespace.settings import ComparisonOptions
from shapespace.stats.descriptive import compute_label_means

LEVELS = ("replicate", "movie", "track")  # outermost first
SUB_REPLICATE_UNITS = ("movie", "track", "shape")
MAX_GROUPS_WITHOUT_CONTROL = 32  # 496 pairs
BATCH_COLUMN_PATTERN = (
    r"(?<![a-z])(batch|plate|day|date|experiment|session|microscope|operator|donor)(?![a-z])"
)
# A unit is too sparse to compare if its cell count is below both limits.
_MIN_UNIT_CELLS = 5
_MIN_UNIT_CELL_FRACTION = 0.2  # of the median in its group


class NestingLevel(NamedTuple):
    """One level of the design."""

    name: str
    parent_indices: np.ndarray  # for each member of the level below, its member of this level


class ContrastUnits(NamedTuple):
    """The indices of the units to compare. If ``paired``, element k of each array is one pair."""

    treatment: np.ndarray
    control: np.ndarray
    paired: bool


class UnitMoments(NamedTuple):
    """The moments of one value over the cells of each unit. All have shape (n_units,)."""

    means: np.ndarray  # NaN for a unit without values
    cell_counts: np.ndarray
    sums_of_squares: np.ndarray  # of the cells' deviations from their unit's mean


@dataclass(frozen=True, eq=False)
class ExperimentDesign:
    """The assignment of a table's rows to tracks, movies, experimental units and groups.

    A label is unique only within the levels above it, so track 1 of two movies is two tracks.
    Rows without a group are excluded, as are rows without a unit in a group that has units.
    """

    groups: list[str]  # in the order of `order_groups`
    has_control: bool  # if True, it is the first group
    unit: str  # the level or column whose members are independent
    rows: np.ndarray  # (n_rows,): the included rows of the table
    levels: list[NestingLevel]  # from the level above the rows up to the unit
    unit_of_row: np.ndarray  # (n_rows,)
    group_of_unit: np.ndarray  # (n_units,)
    unit_names: np.ndarray  # (n_units,)
    pair_keys: np.ndarray  # (n_units,): units of two groups with equal keys form a pair
    has_named_units: np.ndarray  # (n_groups,): where False, the group is averaged as one unit
    excluded_row_counts: np.ndarray  # (n_groups,): rows without a unit
    unit_ancestors: dict[str, np.ndarray]  # per level above the unit: each unit's member of it

    @classmethod
    def from_table(cls, table: pd.DataFrame, options: ComparisonOptions) -> Self:
        """Infer the design from the group and unit columns and whichever `LEVELS` exist."""
        validate_design_columns(table, options)
        unit = _resolve_unit(table, options)
        group_codes, groups, control = _encode_groups(table[options.group], options.control)
        encoded_levels = _encode_levels(table, unit)
        unit_codes, unit_labels = encoded_levels[unit]
        has_unit = unit_codes >= 0
        has_named_units = (
            np.bincount(group_codes[has_unit & (group_codes >= 0)], minlength=len(groups)) > 0
        )
        is_excluded = ~has_unit & np.append(has_named_units, False)[group_codes]
        rows = np.flatnonzero((group_codes >= 0) & ~is_excluded)

        member_of_row: dict[str, np.ndarray] = {}
        parents, label_codes = group_codes[rows], np.zeros(len(rows), np.intp)
        for name, (codes, labels) in encoded_levels.items():
            row_codes = codes[rows] + 1  # 0 is a missing label
            if name == "track" != unit:
                # Each untracked shape is a separate cell.
                row_codes = np.where(row_codes > 0, row_codes, len(labels) + 1 + rows)
            if name == unit:
                # A group without named units is one unit, regardless of the levels above.
                parents = np.where(row_codes > 0, parents + len(groups), group_codes[rows])
            combined_codes = parents * (row_codes.max(initial=0) + 1) + row_codes
            parents = member_of_row[name] = pd.factorize(combined_codes)[0]
            if unit not in member_of_row or name == unit:
                label_codes = label_codes * (row_codes.max(initial=0) + 1) + row_codes
                label_codes = pd.factorize(label_codes)[0]

        level_names = list(member_of_row)
        unit_depth = level_names.index(unit)
        levels, children = [], np.arange(len(rows))
        for name in reversed(level_names[unit_depth:]):
            levels.append(NestingLevel(name, _reduce_to_members(children, member_of_row[name])))
            children = member_of_row[name]
        unit_of_row = member_of_row[unit]
        unit_names = np.append(unit_labels.astype(str).to_numpy(object), "")
        # Track numbers identify cells only within a movie, and the paper's rank test is unpaired.
        if (unit == "track" and "movie" not in level_names) or (
            unit in SUB_REPLICATE_UNITS and options.test == "kruskal"
        ):
            label_codes = unit_of_row
        return cls(
            groups=groups,
            has_control=control is not None,
            unit=unit,
            rows=rows,
            levels=levels,
            unit_of_row=unit_of_row,
            group_of_unit=_reduce_to_members(unit_of_row, group_codes[rows]),
            unit_names=unit_names[_reduce_to_members(unit_of_row, unit_codes[rows])],
            pair_keys=_reduce_to_members(unit_of_row, label_codes),
            has_named_units=has_named_units,
            excluded_row_counts=np.bincount(group_codes[is_excluded], minlength=len(groups)),
            unit_ancestors={
                name: _reduce_to_members(unit_of_row, member_of_row[name])
                for name in level_names[:unit_depth]
            },
        )

    @property
    def group_of_row(self) -> np.ndarray:
        """The index into ``groups`` of each of ``rows``."""
        group_indices: np.ndarray = self.group_of_unit[self.unit_of_row]
        return group_indices

    @property
    def contrasts(self) -> list[tuple[int, int]]:
        """The indices into ``groups`` of each group and its reference: the control, or all pairs.

        It is empty for more than `MAX_GROUPS_WITHOUT_CONTROL` groups without a control.
        """
        indices = range(len(self.groups))
        if self.has_control:
            return [(index, 0) for index in indices[1:]]
        if len(indices) > MAX_GROUPS_WITHOUT_CONTROL:
            return []
        return [(second, first) for first, second in combinations(indices, 2)]

    @cached_property
    def cell_of_row(self) -> np.ndarray:
        """The cell of each of ``rows``. A cell is a track, or a row that has no track."""
        name, parents = self.levels[0]
        return parents if name == "track" else np.arange(len(self.rows))

    @cached_property
    def unit_of_cell(self) -> np.ndarray:
        """The unit of each cell."""
        return _reduce_to_members(self.cell_of_row, self.unit_of_row)

    def compute_unit_moments(self, values: np.ndarray) -> UnitMoments:
        """Average ``values``, one per table row, by cell and then over the cells of each unit.

        A movie therefore has a weight in proportion to its cells. Non-finite values are ignored.
        """
        units, unit_count = self.unit_of_cell, len(self.group_of_unit)
        cell_means = compute_label_means(self.cell_of_row, values[self.rows], len(units))
        has_value = np.isfinite(cell_means)
        units, cell_means = units[has_value], cell_means[has_value]
        means = compute_label_means(units, cell_means, unit_count)
        return UnitMoments(
            means,
            np.bincount(units, minlength=unit_count),
            np.bincount(units, np.square(cell_means - means[units]), unit_count),
        )

    def count_members(self, values: np.ndarray) -> dict[str, np.ndarray]:
        """Return each unit's count of rows with a finite value, and of their tracks and movies."""
        has_value = np.isfinite(values[self.rows])
        counts: dict[str, np.ndarray] = {"row": has_value}
        for name, parents in self.levels:
            counts = {level: np.bincount(parents, count) for level, count in counts.items()}
            has_value = counts[name] = np.bincount(parents, has_value) > 0
        return counts

    def compute_unit_means(self, values: np.ndarray) -> tuple[np.ndarray, dict[str, np.ndarray]]:
        """Return the means of `compute_unit_moments` and the result of `count_members`."""
        return self.compute_unit_moments(values).means, self.count_members(values)

    def compute_row_weights(self, row_mask: np.ndarray | None = None) -> np.ndarray:
        """Return the weight of each of ``rows`` in its unit's mean.

        ``row_mask`` has one boolean per table row, and gives zero weight where it is False.
        """
        weights = np.ones(len(self.rows)) if row_mask is None else row_mask[self.rows].astype(float)
        row_counts = np.bincount(self.cell_of_row, weights)
        cell_counts = np.bincount(self.unit_of_cell, row_counts > 0)
        divisors = row_counts[self.cell_of_row] * cell_counts[self.unit_of_row]
        return np.asarray(weights / np.maximum(divisors, 1))

    def find_comparable_units(self, cell_counts: np.ndarray) -> np.ndarray:
        """Return a mask of the units that are neither empty nor nearly empty for their group.

        A t-test weights all units equally, so a unit of one cell would otherwise dominate it.
        """
        is_comparable = cell_counts > 0
        is_small = is_comparable & (cell_counts < _MIN_UNIT_CELLS)
        for group_index in np.unique(self.group_of_unit[is_small]):
            in_group = (self.group_of_unit == group_index) & (cell_counts > 0)
            min_count = _MIN_UNIT_CELL_FRACTION * np.median(cell_counts[in_group])
            is_comparable[in_group & is_small & (cell_counts < min_count)] = False
        return is_comparable

    def select_contrast_units(
        self, group_index: int, unit_mask: np.ndarray, control_index: int = 0
    ) -> ContrastUnits:
        """Select the units in ``unit_mask`` that compare a group with its reference.

        Pairing by name is valid whether or not equal names denote one day's experiment or one
        image. It drops the units without a partner, so it is used only if enough pairs remain.
        """
        treatment = np.flatnonzero(unit_mask & (self.group_of_unit == group_index))
        control = np.flatnonzero(unit_mask & (self.group_of_unit == control_index))
        shared_keys, treatment_indices, control_indices = np.intersect1d(
            self.pair_keys[treatment], self.pair_keys[control], return_indices=True
        )
        pair_count = len(shared_keys)
        is_fully_paired = pair_count == len(treatment) == len(control) >= 2
        if is_fully_paired or pair_count >= max(3, min(len(treatment), len(control)) / 2):
            return ContrastUnits(treatment[treatment_indices], control[control_indices], True)
        return ContrastUnits(treatment, control, paired=False)


def summarise_units(table: pd.DataFrame, value: str, options: ComparisonOptions) -> pd.DataFrame:
    """Return the means that `compare_groups` tests: ``group``, ``unit``, ``mean``, ``rows``."""
    design = ExperimentDesign.from_table(table, options)
    means, counts = design.compute_unit_means(get_numeric_column(table, value))
    summaries = pd.DataFrame(
        {
            "group": np.array(design.groups, object)[design.group_of_unit],
            "unit": design.unit_names,
            "mean": means,
            "rows": counts["row"].astype(int),
        }
    )
    summaries = summaries.iloc[np.argsort(design.group_of_unit, kind="stable")]
    return summaries.dropna(subset="mean").reset_index(drop=True)


def resolve_track_control(
    tracks: pd.DataFrame, shapes: pd.DataFrame, options: ComparisonOptions
) -> tuple[ComparisonOptions, str | None]:
    """Return options whose control for ``tracks`` is the control of ``shapes``.

    The second value is None, unless that control has no tracks. Then it is the control's name, and
    the returned options name no control.
    """
    control = _encode_groups(shapes[options.group], options.control)[2]
    if control is None or control in _encode_groups(tracks[options.group], None)[1]:
        return options.model_copy(update={"control": control}), None
    return options.model_copy(update={"control": None}), control


def validate_design_columns(table: pd.DataFrame, options: ComparisonOptions) -> list[str]:
    """Return the group column, and the unit column unless it is a built-in level.

    Raises `InputError` if ``table`` lacks one of them.
    """
    columns = {"group": options.group}
    if options.unit not in (*LEVELS, "shape"):
        columns["unit"] = options.unit
    for setting, column in columns.items():
        require_column(table, setting, column)
    return list(columns.values())


def require_column(table: pd.DataFrame, setting: str, column: str) -> None:
    """Raise `InputError` if ``table`` lacks ``column``, the value of ``setting``."""
    if column not in table:
        raise InputError(
            f"The setting {setting}={column!r} is not valid: there is no column {column!r}. "
            f"Add it to the sample sheet, reset the setting with --{setting} default, or "
            f"choose one of: {', '.join(map(str, table.columns))}."
        )


def get_numeric_column(table: pd.DataFrame, column: str) -> np.ndarray:
    """Return a column as floats, with NaN for missing values, or raise `InputError`."""
    if column not in table:
        raise InputError(
            f"There is no column {column!r} to compare. Choose one of: "
            f"{', '.join(map(str, table.columns))}."
        )
    try:
        values: np.ndarray = table[column].to_numpy(float, na_value=np.nan)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"The column {column!r} cannot be compared, since it does not hold numbers ({error})."
        ) from error
    return values


def format_group_name(label: object) -> str:
    """Return the name of a group label, so that the doses 10 and 10.0 are both "10"."""
    return f"{label:.15g}" if isinstance(label, float) else str(label)


def format_group_names(labels: pd.Series) -> pd.Series:
    """Apply `format_group_name` to a column. Missing labels stay missing."""
    if pd.api.types.is_float_dtype(labels):
        labels = labels.map({label: format_group_name(label) for label in labels.dropna().unique()})
    return labels.astype("string")


def _resolve_unit(table: pd.DataFrame, options: ComparisonOptions) -> str:
    if options.test == "kruskal" and options.unit == "replicate":
        # The paper ranks tracks. Ranks of three replicates cannot give an exact p below 0.1.
        return "track" if "track" in table and table["track"].notna().any() else "shape"
    return options.unit


def _encode_groups(
    labels: pd.Series, control: str | None
) -> tuple[np.ndarray, list[str], str | None]:
    """Return each row's group index (-1 if missing), the ordered group names and the control."""
    codes, unique_labels = pd.factorize(labels)
    names = [format_group_name(label) for label in unique_labels]
    if not names:
        return codes, [], None
    distinct_names = list(dict.fromkeys(names))
    control = choose_control(distinct_names, control)
    groups = order_groups(distinct_names, control)
    group_indices = {name: index for index, name in enumerate(groups)}
    return np.array([*(group_indices[name] for name in names), -1])[codes], groups, control


def _encode_levels(table: pd.DataFrame, unit: str) -> dict[str, tuple[np.ndarray, pd.Index]]:
    """Return the codes (-1 if missing) and labels of ``unit`` and of each non-empty level.

    The levels are ordered from the outermost to the innermost.
    """
    names = LEVELS if unit in (*LEVELS, "shape") else (unit, *LEVELS)
    encoded = {name: pd.factorize(table[name]) for name in names if name in table}
    encoded = {name: (codes, labels) for name, (codes, labels) in encoded.items() if len(labels)}
    if unit == "shape":
        encoded[unit] = np.arange(len(table)), table.index
    elif unit not in encoded:
        encoded = {unit: (np.full(len(table), -1), pd.Index([]))} | encoded
    return encoded


def _reduce_to_members(member_of_row: np.ndarray, row_values: np.ndarray) -> np.ndarray:
    """Return one value per member, given integer ``row_values`` that are constant within each."""
    member_values = np.zeros(member_of_row.max(initial=-1) + 1, np.intp)
    member_values[member_of_row] = row_values
    return member_values
