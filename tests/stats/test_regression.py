import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import expit
from sklearn.linear_model import LogisticRegression, Ridge

from shapespace.stats.regression import (
    FOLD_COUNT,
    RIDGE_PENALTY,
    assign_folds,
    expand_quadratic_terms,
    fit_logistic_regression,
    fit_quadratic_ridge,
)


def make_classification(intercept):
    """Return features with a constant first column, and outcomes from a logistic model."""
    rng = np.random.default_rng(0)
    features = np.column_stack([np.ones(5000), rng.normal(size=(5000, 3))])
    return features, rng.random(5000) < expit(features @ [intercept, 2, -1, 0])


def test_folds_are_balanced_and_do_not_split_groups():
    group_labels = np.repeat(np.arange(20) * 7, 3)
    folds = assign_folds(group_labels, np.random.default_rng(0)).reshape(20, 3)
    assert (folds == folds[:, :1]).all()
    assert np.bincount(folds[:, 0]).tolist() == [20 // FOLD_COUNT] * FOLD_COUNT


def test_ridge_matches_scikit_learn():
    rng = np.random.default_rng(0)
    inputs = rng.normal(3, 2, (400, 3))
    targets = inputs[:, :2] * inputs[:, 2:] + rng.normal(size=(400, 2))
    model, score = fit_quadratic_ridge(inputs, targets, np.arange(400) // 10, baseline_is_mean=True)
    terms = expand_quadratic_terms((inputs - inputs.mean(axis=0)) / inputs.std(axis=0))[:, 1:]
    expected = Ridge(RIDGE_PENALTY).fit(terms, targets).predict(terms)
    assert_allclose(model.predict(inputs), expected)
    assert 0.8 < score.low < score.skill < score.high < 1
    assert (score.group_count, score.example_count) == (40, 400)


@pytest.mark.parametrize("intercept", [0, -6])
def test_logistic_regression_matches_scikit_learn(intercept):
    features, outcomes = make_classification(intercept)
    expected = LogisticRegression(alpha=10, tol=1e-10).fit(features[:, 1:], outcomes)
    actual = fit_logistic_regression(features, outcomes, penalty=10)
    assert_allclose(actual, [*expected.intercept_, *expected.coef_[0]], atol=1e-3)


def test_logistic_regression_converges_with_one_class():
    features, outcomes = make_classification(0)
    weights = fit_logistic_regression(features, np.zeros_like(outcomes), penalty=10)
    assert expit(features @ weights).max() < 1e-4


def test_logistic_regression_warns_if_not_converged():
    with pytest.warns(RuntimeWarning, match="max_iterations=2"):
        fit_logistic_regression(*make_classification(-6), penalty=10, max_iterations=2)
