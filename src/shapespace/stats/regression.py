"""Grouped cross-validation folds, ridge regression and logistic regression.

Both solvers use NumPy alone. Importing sklearn.linear_model takes 3 s of CPU time, and its ridge
cannot reuse one Gram matrix for all folds. The tests compare both solvers with scikit-learn's.
"""

import warnings
from dataclasses import dataclass

import numpy as np

from shapespace.core.parallel import map_tasks, run_tasks
from shapespace.stats.descriptive import divide_or_nan

FOLD_COUNT = 5
RIDGE_PENALTY = 30.0  # equivalent to this many examples with a target of zero
_MAX_EXAMPLES = 60_000  # more do not improve a model of this size
_BOOTSTRAP_COUNT = 400
_INTERCEPT_PENALTY = 1e-3  # keeps the logistic intercept finite if all outcomes are equal
# Newton's method converges quadratically, so the error after a step of this size is about 1e-8.
_NEWTON_TOLERANCE = 1e-4


@dataclass(frozen=True, eq=False)
class QuadraticRidge:
    """Ridge regression on standardised inputs, their squares and their pairwise products."""

    input_means: np.ndarray  # (n_inputs,)
    input_scales: np.ndarray  # (n_inputs,)
    weights: np.ndarray  # (n_terms, n_targets)

    def predict(self, inputs: np.ndarray) -> np.ndarray:
        """Return targets of shape (n, n_targets) for ``inputs`` of shape (n, n_inputs)."""
        terms = expand_quadratic_terms((inputs - self.input_means) / self.input_scales)
        predictions: np.ndarray = terms @ self.weights
        return predictions


@dataclass(frozen=True)
class SkillScore:
    """The fraction of a baseline's squared error that a model removes on held-out groups."""

    skill: float  # 0 is no better than the baseline, and 1 is exact
    low: float  # 95% interval, from a bootstrap of the groups
    high: float
    group_count: int
    example_count: int


def assign_folds(group_labels: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Return a fold in ``range(FOLD_COUNT)`` per element. Equal labels get the same fold."""
    unique_labels, group_indices = np.unique(group_labels, return_inverse=True)
    return (rng.permutation(len(unique_labels)) % FOLD_COUNT)[group_indices]


def fit_quadratic_ridge(
    inputs: np.ndarray,
    targets: np.ndarray,
    group_labels: np.ndarray,
    *,
    baseline_is_mean: bool,
    random_state: int = 0,
) -> tuple[QuadraticRidge, SkillScore] | None:
    """Fit a model to the finite rows, and score it by grouped cross-validation.

    ``inputs`` has shape (n, n_inputs), ``targets`` (n, n_targets) and ``group_labels`` (n,). The
    baseline predicts the training mean if ``baseline_is_mean``, and otherwise zero. Returns None
    if there are fewer groups than folds, or if ``targets`` is constant.
    """
    rng = np.random.default_rng(random_state)
    rows = np.flatnonzero(np.isfinite(inputs).all(axis=1) & np.isfinite(targets).all(axis=1))
    rows = rows[:: len(rows) // _MAX_EXAMPLES + 1]
    unique_labels, group_indices = np.unique(group_labels[rows], return_inverse=True)
    inputs, targets = inputs[rows], targets[rows]
    if len(unique_labels) < FOLD_COUNT or not np.ptp(targets, axis=0).any():
        return None
    means, scales = inputs.mean(axis=0), inputs.std(axis=0)
    scales[scales == 0] = 1
    folds = assign_folds(group_indices, rng)

    def summarise_fold(fold: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        terms = expand_quadratic_terms((inputs[folds == fold] - means) / scales)
        return terms, terms.T @ terms, terms.T @ targets[folds == fold]

    fold_terms, fold_grams, fold_moments = zip(
        *map_tasks(summarise_fold, range(FOLD_COUNT)), strict=True
    )
    penalties = np.r_[0, np.full(len(fold_grams[0]) - 1, RIDGE_PENALTY)]  # 0 for the intercept
    gram, moments = sum(fold_grams) + np.diag(penalties), sum(fold_moments)
    squared_errors = np.empty((2, len(rows)))  # of the model and of the baseline

    def evaluate_fold(fold: int) -> None:
        is_held_out = folds == fold
        weights = np.linalg.solve(gram - fold_grams[fold], moments - fold_moments[fold])
        baseline = baseline_is_mean * targets[~is_held_out].mean(axis=0)
        squared_errors[:, is_held_out] = [
            np.square(targets[is_held_out] - prediction).sum(axis=1)
            for prediction in (fold_terms[fold] @ weights, baseline)
        ]

    run_tasks(evaluate_fold, range(FOLD_COUNT))
    model = QuadraticRidge(means, scales, np.linalg.solve(gram, moments))
    return model, _compute_skill_score(squared_errors, group_indices, rng)


def expand_quadratic_terms(standardised: np.ndarray) -> np.ndarray:
    """Return the constant, linear and quadratic terms of each row, shape (n, n_terms)."""
    # Saturate at 3 SDs, so that an outlier cannot produce an unbounded prediction.
    values = np.column_stack([np.ones(len(standardised)), 3 * np.tanh(standardised / 3)])
    first, second = np.triu_indices(values.shape[1])
    terms: np.ndarray = values[:, first] * values[:, second]
    return terms


def fit_logistic_regression(
    features: np.ndarray, outcomes: np.ndarray, *, penalty: float, max_iterations: int = 50
) -> np.ndarray:
    """Return the weights, shape (n_features,), of an L2-penalised logistic regression.

    ``features`` has shape (n, n_features). It is standardised, and its first column is the
    constant 1. ``outcomes`` is boolean, shape (n,). Warns with a RuntimeWarning if Newton's method
    has not converged after ``max_iterations``.
    """
    penalties = np.append(_INTERCEPT_PENALTY, np.full(features.shape[1] - 1, penalty))
    weights = np.zeros(features.shape[1])
    for _ in range(max_iterations):
        probabilities = (1 + np.tanh(features @ weights / 2)) / 2
        gradient = features.T @ (outcomes - probabilities) - penalties * weights
        variances = probabilities * (1 - probabilities)
        step = np.linalg.solve((features.T * variances) @ features + np.diag(penalties), gradient)
        weights += step
        if np.abs(step).max() < _NEWTON_TOLERANCE:
            return weights
    warnings.warn(
        f"Logistic regression did not converge in max_iterations={max_iterations}.",
        RuntimeWarning,
        stacklevel=2,
    )
    return weights


def _compute_skill_score(
    squared_errors: np.ndarray, group_indices: np.ndarray, rng: np.random.Generator
) -> SkillScore:
    """Score the model's ``squared_errors[0]`` against the baseline's ``squared_errors[1]``."""
    model_errors, baseline_errors = (np.bincount(group_indices, row) for row in squared_errors)
    group_count = len(model_errors)
    resamples = rng.integers(group_count, size=(_BOOTSTRAP_COUNT, group_count), dtype=np.int32)
    skills = 1 - divide_or_nan(
        model_errors[resamples].sum(axis=1), baseline_errors[resamples].sum(axis=1)
    )
    low, high = np.nanquantile(skills, [0.025, 0.975]).tolist()
    skill = float(1 - model_errors.sum() / baseline_errors.sum())
    return SkillScore(skill, low, high, group_count, len(group_indices))
