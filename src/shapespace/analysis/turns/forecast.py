"""A logistic forecast of real turns from past shapes only."""

import numpy as np
import pandas as pd

from shapespace.analysis.turns.paths import CentroidPaths
from shapespace.analysis.turns.scores import (
    ScoreCases,
    ScoreRow,
    compare_with_null,
    shift_circularly,
)
from shapespace.stats.regression import fit_logistic_regression

FORECAST_INPUTS = ("dc1", "dc2", "elongation", "solidity")
_LAG_MINUTES = (10.0, 20.0, 30.0)
_ALARM_FRACTION = 0.2  # this fraction of frames, those with the highest forecast, raise an alarm
_RIDGE_PENALTY = 10.0
_MIN_CASES = 10  # of real turns, and of frames that no turn follows


def build_lagged_features(values: np.ndarray, paths: CentroidPaths) -> np.ndarray:
    """Return the columns of ``values``, their squares, and their changes over `_LAG_MINUTES`."""
    changes = [values - values[paths.get_lagged_indices(minutes)] for minutes in _LAG_MINUTES]
    return np.hstack([values, values**2, *changes])


def score_forecast(
    values: np.ndarray,
    paths: CentroidPaths,
    real_turns: np.ndarray,
    run_folds: np.ndarray,
    horizon_minutes: float,
    rng: np.random.Generator,
) -> list[ScoreRow]:
    """Cross-validate a forecast of whether a real turn follows within ``horizon_minutes``.

    ``values`` has shape (n_points, n_inputs), and ``real_turns`` has sorted point indices. Only
    frames with a complete history and horizon are used: no turn can be detected at the ends of a
    track, so a forecast that recognised them would beat chance trivially. Returns no rows if there
    are too few cases.
    """
    horizon_frames = paths.count_frames(horizon_minutes)
    starts = paths.bounds[:-1] + paths.count_frames(_LAG_MINUTES[-1])
    stops = paths.bounds[1:] - horizon_frames
    indices, run = np.arange(len(values)), paths.run
    turns_so_far = np.searchsorted(real_turns, indices, "right")
    is_positive = np.searchsorted(real_turns, indices + horizon_frames[run], "right") > turns_so_far
    is_usable = (indices >= starts[run]) & (indices < stops[run])
    positives = np.flatnonzero(is_usable & is_positive)
    negative_count = np.count_nonzero(is_usable & ~is_positive)
    if min(is_usable[real_turns - 1].sum(), negative_count) < _MIN_CASES:
        return []
    if np.ptp(run_folds[run[positives]]) == 0:
        return []

    features = build_lagged_features(values, paths)[is_usable]
    log_odds = _predict_held_out(features, is_positive[is_usable], run_folds[run[is_usable]])
    ranks = np.zeros(len(values))
    ranks[is_usable] = pd.Series(log_odds).rank().to_numpy() - 1
    is_alarm = is_usable & (ranks >= (1 - _ALARM_FRACTION) * len(log_odds))
    alarms = np.flatnonzero(is_alarm)

    def collect_cases(targets: np.ndarray) -> dict[str, ScoreCases]:
        is_target = np.zeros(len(values), bool)
        is_target[targets] = True
        targets = targets[np.argsort(ranks[targets])]
        # The AUC is the mean fraction of negatives that rank below a positive.
        lower_negatives = ranks[targets] - np.arange(len(targets))
        return {
            "forecast_auc": ScoreCases(np.clip(lower_negatives / negative_count, 0, 1), targets),
            "forecast_precision": ScoreCases(is_target[alarms], alarms),
            "forecast_recall": ScoreCases(is_alarm[targets], targets),
        }

    def sample_null() -> dict[str, ScoreCases]:
        shifted = shift_circularly(positives, run[positives], starts, stops - starts, rng)
        return collect_cases(shifted)

    return compare_with_null(collect_cases(positives), sample_null, paths)


def _predict_held_out(features: np.ndarray, outcomes: np.ndarray, folds: np.ndarray) -> np.ndarray:
    """Return each row's log odds, without the intercept, from a fit to the other ``folds``."""
    standardised = (features - features.mean(axis=0)) / (features.std(axis=0) + 1e-300)
    design = np.column_stack([np.ones(len(features)), standardised])
    log_odds = np.empty(len(features))
    for fold in np.unique(folds):
        is_held_out = folds == fold
        weights = fit_logistic_regression(
            design[~is_held_out], outcomes[~is_held_out], penalty=_RIDGE_PENALTY
        )
        # With the intercept, a fold would rank high just because the other folds turn often.
        log_odds[is_held_out] = design[is_held_out, 1:] @ weights[1:]
    return log_odds
