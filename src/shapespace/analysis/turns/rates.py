"""The rate of turns in each track, and its comparison between groups."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from shapespace.analysis.groups.contrasts import compare_columns, tabulate_contrasts
from shapespace.analysis.groups.design import ExperimentDesign
from shapespace.analysis.groups.multiplicity import adjust_tables
from shapespace.analysis.track_order import TrackOrder, choose_window_length, find_common_lag
from shapespace.analysis.turns.checks import CheckedEvents
from shapespace.analysis.turns.paths import CentroidPaths, find_real_turns
from shapespace.analysis.turns.sequences import TrackSequences
from shapespace.core.errors import InputError
from shapespace.settings import ComparisonOptions, TurnOptions

MIN_RUN_LENGTH = 10  # frames; a shorter run cannot show a turn, and would bias the rates to 0


class TurnRates(NamedTuple):
    """The fields of `TurnAnalysis` that describe the rates of turns."""

    tracks: pd.DataFrame
    has_common_lag: bool
    window_length: int | None


def compute_turn_rates(
    sequences: TrackSequences,
    events: CheckedEvents,
    real_turns: np.ndarray,
    options: TurnOptions,
    comparison_options: ComparisonOptions,
) -> TurnRates:
    """Count the ``events`` and ``real_turns`` of each track, and compute their rates.

    Rates are per hour, or per frame if the movies have no frame interval; ``hours`` is then NaN.
    More turns are detected at a higher frame rate, and none near the ends of a run. The rates
    therefore use the movies' common lag and, if the groups' tracks differ in length, windows of one
    length. Time in gaps is not counted.
    """
    paths = sequences.paths
    _, first_runs = np.unique(paths.track, return_index=True)

    def sum_by_track(indices: np.ndarray, weights: np.ndarray | None = None) -> np.ndarray:
        return np.bincount(paths.track[paths.run[indices]], weights, len(first_runs))

    timing = sequences.shapes[["movie", "time_unit", "frame_interval"]].iloc[sequences.rows]
    has_interval = timing["frame_interval"].notna().to_numpy()[paths.bounds[first_runs]]
    tracks = sequences.get_identifiers(
        paths.bounds[first_runs], comparison_options.group, comparison_options.unit
    ).assign(
        hours=np.where(
            has_interval, sum_by_track(paths.bounds[:-1], _compute_run_hours(paths)), np.nan
        ),
        events=sum_by_track(events.first),
        real_turns=sum_by_track(real_turns),
    )
    try:
        # Turns are measured in cell radii, so the movies' units of length may differ.
        _, strides = find_common_lag(timing.assign(length_unit=""))
    except InputError:
        return TurnRates(tracks.assign(event_rate=np.nan, turn_rate=np.nan), False, None)

    # Here ``order.rows`` are point indices, and each run of ``order`` is one window.
    order = TrackOrder(np.arange(len(strides)), paths.track[paths.run], paths.run)
    order = order.subsample(strides)
    groups = sequences.shapes[comparison_options.group].iloc[sequences.rows[order.rows]]
    if window_length := choose_window_length(order, groups, MIN_RUN_LENGTH):
        order = order.split_into_windows(window_length)
    else:
        order = order.drop_short_runs(MIN_RUN_LENGTH)
    window_starts = order.rows[order.bounds[:-1]]
    run = paths.run[window_starts]
    lag_minutes = paths.frame_interval[run] * strides[window_starts]
    windows = CentroidPaths(paths.points[order.rows], order.bounds, lag_minutes, paths.track[run])
    window_turns, _ = find_real_turns(
        windows, sequences.body_centres[order.rows], sequences.cell_radius[run], options
    )
    # A common lag exists only if all movies have an interval, or none.
    window_durations = (
        _compute_run_hours(windows) if has_interval.all() else np.diff(order.bounds) - 1
    )
    durations = sum_by_track(window_starts, window_durations)
    durations = np.where(durations > 0, durations, np.nan)

    # An event counts only if the frames on both sides of it, which define it, are in its window.
    window = np.full(len(strides) + 1, -1)
    window[order.rows] = order.run
    is_counted = (window[events.first] >= 0) & (window[events.first - 1] == window[events.last + 1])
    # States are decoded at each movie's own frame rate, so events cannot be subsampled.
    event_counts = sum_by_track(events.first[is_counted]) if (strides == 1).all() else np.nan
    tracks = tracks.assign(
        event_rate=event_counts / durations,
        turn_rate=sum_by_track(order.rows[window_turns]) / durations,
    )
    return TurnRates(tracks, True, window_length)


def compare_turn_rates(
    tracks: pd.DataFrame, columns: list[str], options: ComparisonOptions
) -> pd.DataFrame:
    """Compare those of the rate ``columns`` of ``tracks`` that have values between groups."""
    columns = [name for name in columns if tracks[name].notna().any()]
    contrasts = compare_columns(
        tracks, columns, ExperimentDesign.from_table(tracks, options), options
    )
    table = tabulate_contrasts(contrasts).assign(row_type="track", test_set="dynamics", artefact="")
    return adjust_tables([table])[0]


def _compute_run_hours(paths: CentroidPaths) -> np.ndarray:
    return np.asarray((np.diff(paths.bounds) - 1) * paths.frame_interval / 60)
