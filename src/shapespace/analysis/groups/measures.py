"""The unit means of one measure, as the tests of interactions and trends use them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, Self

import numpy as np
import pandas as pd

from shapespace.analysis.groups.design import ExperimentDesign, get_numeric_column
from shapespace.analysis.groups.distributions import compute_mean_embeddings
from shapespace.analysis.groups.effects import EffectScale
from shapespace.settings import ComparisonOptions
from shapespace.stats.linear_contrasts import LinearContrast, compute_contrast_test

MIX = ""  # the name of the measure that is the distribution of shapes as a whole
_CELL_COLUMN = "design cell"


class MeasureTable(NamedTuple):
    """A table and the columns of it to test. `MIX` stands for its map coordinates."""

    table: pd.DataFrame
    scales: dict[str, EffectScale]
    topic: Literal["shape", "dynamics", "turns"]


@dataclass(frozen=True, eq=False)
class UnitValues:
    """One measure's mean in each unit of a design."""

    means: np.ndarray  # (n_units,), or (n_units, n_dimensions) for `MIX`
    is_comparable: np.ndarray  # (n_units,)
    scale: EffectScale  # if "ratio", ``means`` are logarithms
    cell_variance: float = np.nan  # between the cells of one unit
    sampling_variance: float = np.nan  # of a unit's mean

    @classmethod
    def from_column(
        cls, design: ExperimentDesign, table: pd.DataFrame, column: str, scale: EffectScale
    ) -> Self:
        """Average ``column``. The ratio scale applies only if all means are positive."""
        values = np.ones(len(table)) if column == MIX else get_numeric_column(table, column)
        means, cell_counts, squares = design.compute_unit_moments(values)
        mask = design.find_comparable_units(cell_counts)
        if column == MIX:
            points = table.filter(regex=r"^dc\d+$").to_numpy(float)[design.rows]
            weights = design.compute_row_weights()
            return cls(compute_mean_embeddings(points, design.unit_of_row, weights), mask, scale)
        if scale == "ratio" and (means[mask] > 0).all():
            means = np.where(mask, means, np.nan)
            means, squares = np.log(means), squares / np.square(means)  # the delta method
        else:
            scale = "difference"
        if not squares[mask].sum():
            return cls(means, mask, scale)
        variance = squares[mask].sum() / (cell_counts[mask] - 1).sum()
        return cls(means, mask, scale, variance, variance * np.mean(1 / cell_counts[mask]))

    def evaluate_contrast(self, contrast: LinearContrast, gain: float) -> dict[str, float | str]:
        """Return the columns of a test of ``contrast``, a function of ``means``.

        ``gain`` is the variance of one of its values over that of a unit's mean.
        """
        estimate, ci_low, ci_high, p_value, test_name = compute_contrast_test(contrast)
        variance_ratio = np.nan
        if self.means.ndim == 2:
            estimate = ci_low = ci_high = np.nan  # a principal component has no unit or sign
        elif np.isfinite(p_value):
            variance_ratio = contrast.compute_null_variance() / (gain * self.sampling_variance)
        return {
            "estimate": estimate,
            "ci_low": ci_low,
            "ci_high": ci_high,
            "p": p_value,
            "test": test_name,
            "scale": self.scale,
            "effect_size": estimate / np.sqrt(self.cell_variance),
            "variance_ratio": variance_ratio,
        }


def build_cell_design(
    table: pd.DataFrame, cell_of_row: np.ndarray, options: ComparisonOptions
) -> tuple[ExperimentDesign, np.ndarray]:
    """Return a design whose groups are the codes ``cell_of_row``, and the code of each unit.

    A negative code excludes its row.
    """
    labels = pd.arrays.IntegerArray(cell_of_row.astype(np.int64), cell_of_row < 0)
    design = ExperimentDesign.from_table(
        table.assign(**{_CELL_COLUMN: labels}),
        options.model_copy(update={"group": _CELL_COLUMN, "control": None}),
    )
    return design, np.array(design.groups, int)[design.group_of_unit]


def match_units(pair_keys: np.ndarray, unit_sets: Sequence[np.ndarray]) -> np.ndarray | None:
    """Return the units that all ``unit_sets`` share by name, shape (n_sets, n_shared).

    Returns None if too few are shared to pair, by the rule of `select_contrast_units`.
    """
    by_key = [dict(zip(pair_keys[units], units, strict=True)) for units in unit_sets]
    shared, sizes = sorted(set.intersection(*map(set, by_key))), list(map(len, unit_sets))
    if len(shared) == max(sizes) >= 2 or len(shared) >= max(3, min(sizes) / 2):
        return np.array([[units[key] for key in shared] for units in by_key])
    return None
