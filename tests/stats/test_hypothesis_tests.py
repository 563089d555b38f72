import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from shapespace.stats.hypothesis_tests import (
    adjust_p_values,
    adjust_weighted_p_values,
    compute_lauter_p_value,
    compute_t_test,
    format_p_statement,
)


@pytest.mark.parametrize("paired", [True, False])
def test_t_test_matches_scipy(paired):
    treatment, control = np.random.default_rng(0).normal([[1], [0]], [[1], [2]], (2, 5))
    actual = compute_t_test(treatment, control, paired=paired)
    if paired:
        expected = stats.ttest_rel(treatment, control)
    else:
        expected = stats.ttest_ind(treatment, control, equal_var=False)
    assert_allclose(actual.p_value, expected.pvalue)
    assert_allclose([actual.ci_low, actual.ci_high], expected.confidence_interval())


def test_holm_adjustment_is_monotonic_and_ignores_nan():
    actual = adjust_p_values(np.array([0.04, np.nan, 0.01, 0.03]))
    assert_allclose(actual, [0.06, np.nan, 0.03, 0.06])


def test_weighted_adjustment_with_equal_weights_is_holm():
    p_values = np.append(np.random.default_rng(0).random(20) ** 6, np.nan)
    actual = adjust_weighted_p_values(p_values, np.ones(21), np.zeros(21, int), np.array([0.3]))
    assert_allclose(actual, adjust_p_values(p_values))


def test_weighted_adjustment_passes_on_the_level_of_rejected_tests():
    p_values, weights = np.array([0.001, 0.01, 0.03]), np.array([1.0, 3, 1])
    actual = adjust_weighted_p_values(p_values, weights, np.array([0, 1, 1]), np.array([1.0, 4]))
    assert_allclose(actual, [0.001 / 0.2, 0.01 / (0.75 * 0.75 + 0.25 / 2), 0.03])


def test_unpaired_lauter_test_is_students_test_of_the_first_component():
    vectors = np.random.default_rng(0).normal(size=(4, 6))
    scores = vectors @ np.linalg.svd(vectors - vectors.mean(axis=0)).Vh[0]
    actual = compute_lauter_p_value(vectors[:2], vectors[2:], paired=False)
    assert_allclose(actual, stats.ttest_ind(scores[:2], scores[2:]).pvalue)


@pytest.mark.parametrize("paired", [True, False])
@pytest.mark.parametrize("stds", [np.ones(20), 0.7 ** np.arange(20), [30, 1, 1, 1]])
def test_lauter_test_controls_false_positive_rate_for_any_covariance(paired, stds):
    samples = 5 + np.random.default_rng(0).normal(size=(1000, 2, 3, len(stds))) * stds
    p_values = np.array([compute_lauter_p_value(*pair, paired=paired) for pair in samples])
    assert np.mean(p_values < 0.05) <= 0.07


@pytest.mark.parametrize(
    ("p_value", "expected"), [(0.0312, "p = 0.031"), (0.0499, "p = 0.0499"), (1e-6, "p < 0.0001")]
)
def test_p_value_is_not_rounded_across_alpha(p_value, expected):
    assert format_p_statement(p_value) == expected
