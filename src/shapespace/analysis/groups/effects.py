"""The effect sizes and the test of one value between two groups of units."""

from typing import Literal, NamedTuple

import numpy as np

from shapespace.analysis.groups.design import ContrastUnits, UnitMoments
from shapespace.stats.hypothesis_tests import (
    MeanDifference,
    compute_hedges_g,
    compute_kruskal_p_value,
    compute_t_test,
)

EffectScale = Literal["difference", "ratio"]


class Effect(NamedTuple):
    """The effect sizes and the test of one contrast, named as the columns of its table."""

    mean_group: float
    mean_control: float
    difference: float
    ci_low: float
    ci_high: float
    ratio: float
    ratio_low: float
    ratio_high: float
    hedges_g: float
    p: float
    test: str
    scale: EffectScale
    geometric_mean_group: float
    geometric_mean_control: float
    effect_size: float
    variance_ratio: float


def estimate_effect(
    moments: UnitMoments,
    units: ContrastUnits,
    test: str,
    scale: EffectScale,
    *,
    is_testable: bool,
) -> Effect:
    """Compare the means of ``units``. Unless ``is_testable``, p and the intervals are NaN."""

    def estimate_difference(first: np.ndarray, second: np.ndarray) -> MeanDifference:
        if is_testable:
            return compute_t_test(first, second, paired=units.paired)
        return MeanDifference(_compute_mean(first) - _compute_mean(second))

    treatment, control = moments.means[units.treatment], moments.means[units.control]
    linear = estimate_difference(treatment, control)
    if (treatment > 0).all() and (control > 0).all():
        logarithms = np.log(treatment), np.log(control)
        logarithmic = estimate_difference(*logarithms)
        geometric_means = np.exp([_compute_mean(values) for values in logarithms])
    else:
        geometric_means = np.full(2, np.nan)
        logarithmic, scale = MeanDifference(np.nan), "difference"
    tested = logarithmic if scale == "ratio" else linear
    p_value, test_name = tested.p_value, tested.test_name
    if test == "kruskal" and is_testable and np.ptp(np.append(treatment, control)):
        p_value, test_name = compute_kruskal_p_value(treatment, control), "Kruskal-Wallis"
    with np.errstate(over="ignore"):
        ratio, ratio_low, ratio_high = np.exp(logarithmic[:3])
    cell_variance = _pool_cell_variance(moments, units, scale)
    return Effect(
        mean_group=_compute_mean(treatment),
        mean_control=_compute_mean(control),
        difference=linear.difference,
        ci_low=linear.ci_low,
        ci_high=linear.ci_high,
        ratio=ratio,
        ratio_low=ratio_low,
        ratio_high=ratio_high,
        hedges_g=compute_hedges_g(treatment, control) if is_testable else np.nan,
        p=p_value,
        test=test_name,
        scale=scale,
        geometric_mean_group=geometric_means[0],
        geometric_mean_control=geometric_means[1],
        effect_size=tested.difference / np.sqrt(cell_variance),
        variance_ratio=_compute_variance_ratio(moments, units, scale, cell_variance),
    )


def _pool_cell_variance(moments: UnitMoments, units: ContrastUnits, scale: EffectScale) -> float:
    """Return the variance between the cells of one unit on ``scale``, or NaN if there is none."""
    indices = np.append(units.treatment, units.control)
    sums_of_squares = moments.sums_of_squares[indices]
    if scale == "ratio":
        sums_of_squares = sums_of_squares / np.square(moments.means[indices])  # the delta method
    total = sums_of_squares.sum()
    return float(total / (moments.cell_counts[indices] - 1).sum()) if total > 0 else np.nan


def _compute_variance_ratio(
    moments: UnitMoments, units: ContrastUnits, scale: EffectScale, cell_variance: float
) -> float:
    """Return the total variance of the unit means over that expected from sampling cells alone.

    The total is taken under the null hypothesis, without the group labels. For normal means it is
    then independent of the t statistic, so it can weight the test (see `adjust_tables`).
    """
    indices = np.append(units.treatment, units.control)
    if len(indices) < 2:
        return np.nan
    means = np.log(moments.means[indices]) if scale == "ratio" else moments.means[indices]
    total_variance = means.var(ddof=1)
    if units.paired:
        total_variance = np.square(np.subtract(*means.reshape(2, -1))).mean() / 2
    return float(total_variance / (cell_variance * (1 / moments.cell_counts[indices]).mean()))


def _compute_mean(values: np.ndarray) -> float:
    return float(values.mean()) if len(values) else np.nan
