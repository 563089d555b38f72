"""Two-sample tests, effect sizes and multiplicity correction for a few independent values."""

from typing import NamedTuple

import numpy as np

# The t-tests and Holm's correction use scipy.special instead of scipy.stats or statsmodels (which
# imports scipy.stats): that import takes 2 s of CPU time, in every process that runs an analysis.
from scipy import special

ALPHA = 0.05
_UNWEIGHTED_FRACTION = 0.25  # of a set's significance level, divided equally among its tests


class MeanDifference(NamedTuple):
    """A difference of means, its 95% confidence interval and its two-sided p-value."""

    difference: float
    ci_low: float = np.nan
    ci_high: float = np.nan
    p_value: float = np.nan
    test_name: str = "none"


def compute_t_test(
    treatment: np.ndarray, control: np.ndarray, *, paired: bool, equal_variance: bool = False
) -> MeanDifference:
    """Test the difference between the means of two samples of at least two values each.

    Unpaired samples get Student's test if ``equal_variance``, and otherwise whichever of Welch's
    and Student's tests has the wider interval: Welch's rejects too often when one sample is tiny,
    and Student's when the smaller sample has the larger variance. If the standard error is zero,
    the interval and the p-value are NaN.
    """
    n_treatment, n_control = len(treatment), len(control)
    difference = float(treatment.mean() - control.mean())
    treatment_variance = treatment.var(ddof=1) / n_treatment  # of the mean
    control_variance = control.var(ddof=1) / n_control
    if paired:
        variance = (treatment - control).var(ddof=1) / n_treatment
    else:
        variance = treatment_variance + control_variance
    if np.sqrt(variance) <= 1e-12 * max(np.abs(treatment).max(), np.abs(control).max()):
        return MeanDifference(difference)
    if paired:
        return evaluate_t_statistic(difference, variance, n_treatment - 1, "paired t-test")

    welch_degrees_of_freedom = variance**2 / (
        treatment_variance**2 / (n_treatment - 1) + control_variance**2 / (n_control - 1)
    )
    welch = evaluate_t_statistic(difference, variance, welch_degrees_of_freedom, "Welch's t-test")
    student = evaluate_t_statistic(
        difference,
        _compute_pooled_variance(treatment, control) * (1 / n_treatment + 1 / n_control),
        n_treatment + n_control - 2,
        "Student's t-test",
    )
    is_student_wider = n_treatment != n_control and student.ci_high > welch.ci_high
    return student if equal_variance or is_student_wider else welch


def compute_kruskal_p_value(treatment: np.ndarray, control: np.ndarray) -> float:
    """Return the Kruskal-Wallis p-value of two samples whose values are not all equal."""
    from scipy.stats import kruskal

    return float(kruskal(treatment, control).pvalue)


def compute_lauter_p_value(
    treatment: np.ndarray, control: np.ndarray, *, paired: bool, equal_variance: bool = True
) -> float:
    """Return the p-value of Läuter's test for two samples of shape (n_vectors, n_dimensions).

    The test (Biometrics 52:964, 1996) applies a t-test to the first principal component. The
    component is computed without the sample labels, so for normal vectors the test is exact with
    any common covariance and any sample size. Without ``equal_variance`` it is conservative.
    """
    pooled = np.vstack([treatment, control])
    # Residuals under the null hypothesis: zero difference if paired, else one common mean.
    residuals = treatment - control if paired else pooled - pooled.mean(axis=0)
    component = np.linalg.eigh(residuals.T @ residuals).eigenvectors[:, -1]
    scores = treatment @ component, control @ component
    return compute_t_test(*scores, paired=paired, equal_variance=equal_variance).p_value


def compute_hedges_g(treatment: np.ndarray, control: np.ndarray) -> float:
    """Return the difference of means in pooled SDs, corrected for small-sample bias."""
    pooled_std = np.sqrt(_compute_pooled_variance(treatment, control))
    if not pooled_std:
        return np.nan
    correction = 1 - 3 / (4 * (len(treatment) + len(control)) - 9)
    return float(correction * (treatment.mean() - control.mean()) / pooled_std)


def adjust_p_values(p_values: np.ndarray) -> np.ndarray:
    """Control the family-wise error rate by Holm's method. NaN entries do not count as tests."""
    adjusted = np.full(len(p_values), np.nan)
    order = np.argsort(p_values)[: np.isfinite(p_values).sum()]
    scaled = p_values[order] * np.arange(len(order), 0, -1)
    adjusted[order] = np.minimum(np.maximum.accumulate(scaled), 1)
    return adjusted


def adjust_weighted_p_values(
    p_values: np.ndarray, weights: np.ndarray, set_indices: np.ndarray, set_weights: np.ndarray
) -> np.ndarray:
    """Control the family-wise error rate of several sets of tests by a weighted Holm procedure.

    The significance level is divided among the sets by ``set_weights``, and within a set mostly by
    the positive ``weights``. After each rejection it is divided again among the remaining tests.
    ``weights`` may depend on the data only through statistics that are independent of the p-values
    under the null hypothesis. NaN entries of ``p_values`` do not count as tests.
    """
    adjusted = np.where(np.isfinite(p_values), 1.0, np.nan)
    remaining, previous = np.flatnonzero(np.isfinite(p_values)), 0.0
    while len(remaining) and previous < 1:
        sets, remaining_weights = set_indices[remaining], weights[remaining]
        test_counts = np.bincount(sets, minlength=len(set_weights))
        weighted_fractions = remaining_weights / np.bincount(sets, remaining_weights)[sets]
        fractions = (1 - _UNWEIGHTED_FRACTION) * weighted_fractions
        fractions += _UNWEIGHTED_FRACTION / test_counts[sets]
        fractions *= set_weights[sets] / set_weights[test_counts > 0].sum()
        scaled = p_values[remaining] / fractions
        previous = min(max(previous, scaled.min()), 1)
        is_rejected = scaled <= previous
        adjusted[remaining[is_rejected]] = previous
        remaining = remaining[~is_rejected]
    return adjusted


def format_p_value(p_value: float) -> str:
    """Format two significant digits, or four decimals where two could round across `ALPHA`."""
    if not np.isfinite(p_value):
        return "–"
    if p_value < 1e-4:
        return "< 0.0001"
    return f"{p_value:.4f}" if abs(p_value - ALPHA) < 5e-4 else f"{p_value:.2g}"


def format_p_statement(p_value: float) -> str:
    """Format a p-value with its symbol, as in "p = 0.03" or "p < 0.0001"."""
    text = format_p_value(p_value)
    return f"p {text}" if text.startswith("<") else f"p = {text}"


def evaluate_t_statistic(
    difference: float, variance: float, degrees_of_freedom: float, test_name: str
) -> MeanDifference:
    """Return the interval and p-value of ``difference``, whose sampling variance is given."""
    standard_error = np.sqrt(variance)
    margin = standard_error * special.stdtrit(degrees_of_freedom, 1 - ALPHA / 2)
    p_value = 2 * special.stdtr(degrees_of_freedom, -abs(difference) / standard_error)
    return MeanDifference(difference, difference - margin, difference + margin, p_value, test_name)


def _compute_pooled_variance(treatment: np.ndarray, control: np.ndarray) -> float:
    sum_of_squares = treatment.var() * len(treatment) + control.var() * len(control)
    return float(sum_of_squares / (len(treatment) + len(control) - 2))
