"""Prediction of the next shape and of migration from a single outline."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from shapespace.analysis.dynamics.motion import Motion
from shapespace.stats.descriptive import compute_label_means
from shapespace.stats.regression import QuadraticRidge, SkillScore, fit_quadratic_ridge

_MAX_INPUT_COORDINATES = 5
_INPUT_FEATURES = ("area", "solidity", "axis_ratio", "irregularity", "symmetry")
_FLOW_GRID_SHAPE = (14, 9)
_MIN_STEPS_PER_BIN = 10
_EXAMPLE_COUNT = 8


@dataclass(frozen=True, eq=False)
class Forecast:
    """A regression on the columns ``inputs`` of a shapes table, and its cross-validated score."""

    inputs: list[str]
    model: QuadraticRidge
    score: SkillScore  # on held-out tracks

    def predict(self, shapes: pd.DataFrame) -> np.ndarray:
        """Predict the target for shapes on the same map. They need not be tracked.

        Parameters
        ----------
        shapes : pandas.DataFrame
            One row per shape, with the columns in ``inputs``.

        Returns
        -------
        numpy.ndarray, shape (n_shapes, n_targets)
            The predictions, in the unit of the target.
        """
        return self.model.predict(shapes[self.inputs].to_numpy(float))


def forecast_migration(
    motion: Motion, *, window: int = 5, random_state: int = 0
) -> dict[str, Forecast]:
    """Fit models that predict a cell's migration from its current shape.

    Parameters
    ----------
    motion : Motion
        The result of `follow_tracks`. The inputs are up to five coordinates and, where the table
        has them, ``area``, ``solidity``, ``axis_ratio``, ``irregularity`` and ``symmetry``.
    window : int
        The number of future steps over which migration is measured.
    random_state : int
        The seed for the cross-validation folds and the bootstrap.

    Returns
    -------
    dict of str to Forecast
        The models for "migration_speed" (``length_unit`` per ``time_unit``) and
        "migration_persistence" (0 to 1), each scored against predicting the mean. A target is
        omitted if it is constant, or if fewer than five tracks have ``window`` consecutive steps.
    """
    starts = motion.order.find_step_starts(window)
    ends, path = starts + window, motion.compute_cumulative_path(motion.positions)
    durations = motion.times[ends] - motion.times[starts]
    targets = {
        "migration_speed": (path[ends] - path[starts]) / durations,
        "migration_persistence": motion.compute_straightness(motion.positions, starts, ends),
    }
    columns = _list_coordinate_columns(motion)
    columns += [name for name in _INPUT_FEATURES if name in motion.shapes]
    forecasts = {
        name: _fit_forecast(
            motion, columns, starts, values[:, None], random_state, baseline_is_mean=True
        )
        for name, values in targets.items()
    }
    return {name: forecast for name, forecast in forecasts.items() if forecast}


def forecast_shape_change(motion: Motion, *, random_state: int = 0) -> Forecast | None:
    """Fit a model of the next step on the map, scored against predicting no change."""
    columns = _list_coordinate_columns(motion)
    changes = motion.compute_step_changes(motion.coordinates[:, : len(columns)])
    starts, changes = motion.step_starts[motion.is_single_lag], changes[motion.is_single_lag]
    return _fit_forecast(motion, columns, starts, changes, random_state, baseline_is_mean=False)


def find_next_shapes(forecast: Forecast, shapes: pd.DataFrame, rows: np.ndarray) -> np.ndarray:
    """Return, for each of ``rows``, the row of the shape nearest to its predicted coordinates."""
    coordinates = shapes[forecast.inputs].to_numpy(float)
    predictions = coordinates[rows] + forecast.predict(shapes.iloc[rows])
    squared_norms = np.einsum("ij,ij->i", coordinates, coordinates)
    nearest_rows = [(squared_norms - 2 * (coordinates @ point)).argmin() for point in predictions]
    return np.array(nearest_rows, np.intp)


def select_forecast_examples(forecast: Forecast, shapes: pd.DataFrame) -> np.ndarray:
    """Return rows evenly spaced along coordinate 1 and their predicted successors, shape (n, 2)."""
    values = shapes["dc1"].to_numpy()
    low, high = np.quantile(values, [0.005, 0.995])
    targets = np.linspace(low, high, _EXAMPLE_COUNT)
    rows = pd.unique(np.array([np.abs(values - target).argmin() for target in targets]))
    return np.column_stack([rows, find_next_shapes(forecast, shapes, rows)])


def compute_flow_field(motion: Motion) -> pd.DataFrame:
    """Return the mean start and the mean step in each bin of the map that has enough steps."""
    points = motion.map_points[motion.step_starts[motion.is_single_lag]]
    changes = motion.compute_step_changes(motion.map_points)[motion.is_single_lag]
    lows, highs = np.quantile(points, [0.002, 0.998], axis=0)
    axis_bins = [
        np.searchsorted(np.linspace(low, high, count + 1)[1:-1], values)
        for values, low, high, count in zip(points.T, lows, highs, _FLOW_GRID_SHAPE, strict=True)
    ]
    bins = np.asarray(np.ravel_multi_index(axis_bins, _FLOW_GRID_SHAPE))
    bin_count = _FLOW_GRID_SHAPE[0] * _FLOW_GRID_SHAPE[1]
    columns = np.column_stack([points, changes]).T
    names = "dc1", "dc2", "dc1_change", "dc2_change"
    flow = pd.DataFrame(
        {
            name: compute_label_means(bins, values, bin_count)
            for name, values in zip(names, columns, strict=True)
        }
    )
    flow["steps"] = np.bincount(bins, minlength=bin_count)
    return flow[flow["steps"] >= _MIN_STEPS_PER_BIN].reset_index(drop=True)


def _list_coordinate_columns(motion: Motion) -> list[str]:
    return list(motion.shapes.head(0).filter(regex=r"^dc\d+$").columns[:_MAX_INPUT_COORDINATES])


def _fit_forecast(
    motion: Motion,
    columns: list[str],
    indices: np.ndarray,
    targets: np.ndarray,
    random_state: int,
    *,
    baseline_is_mean: bool,
) -> Forecast | None:
    """Regress ``targets`` on ``columns`` of the shapes at ``indices``, with folds by track."""
    fitted = fit_quadratic_ridge(
        motion.shapes[columns].to_numpy(float)[motion.order.rows[indices]],
        targets,
        motion.order.track[indices],
        baseline_is_mean=baseline_is_mean,
        random_state=random_state,
    )
    return Forecast(columns, *fitted) if fitted else None
