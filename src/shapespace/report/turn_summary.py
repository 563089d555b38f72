"""The text that summarises a `TurnAnalysis`. This module does not import Matplotlib."""

import pandas as pd

from shapespace.analysis.turns.paths import PAPER_FRAME_INTERVAL
from shapespace.analysis.turns.rates import MIN_RUN_LENGTH
from shapespace.analysis.turns.result import BETTER_THAN_CHANCE, TOO_FEW_CASES, TurnAnalysis
from shapespace.analysis.turns.states import find_state_indices
from shapespace.analysis.turns.training import MIN_LABELS_PER_STATE
from shapespace.report.comparison_text import ValueLabels, format_untracked_control
from shapespace.report.formatting import format_count
from shapespace.settings import PAPER_EVENT

_WEAK_SCORE = 0.5  # a model with a lower precision or recall is of little use
_INTERVAL_TOLERANCE = 0.1  # relative difference up to which two durations count as equal
_MAX_LISTED_LABELS = 3  # per rare state


def build_rate_labels(result: TurnAnalysis) -> ValueLabels:
    """Return the phrase and unit of each rate of turns."""
    unit = "per frame" if result.is_frame_interval_assumed else "per hour"
    return {
        "turn_rate": ("the rate of real turns", unit),
        "event_rate": ("the rate of predicted turns", unit),
    }


def format_duration(minutes: float, result: TurnAnalysis) -> str:
    """Format a duration of the analysis, in frames if no movie has a frame interval."""
    if not (result.is_frame_interval_assumed and result.has_common_lag):
        return f"{minutes:g} min"
    return format_count(max(1, round(minutes / PAPER_FRAME_INTERVAL)), "frame")


def format_turn_summary(result: TurnAnalysis) -> str:
    """Return the verdict with its scores, or the skip reason, then any rare-label warnings."""
    return " ".join([format_verdict(result), *list_rare_label_warnings(result)])


def format_skip_reason(result: TurnAnalysis) -> str:
    """Return why the analysis was skipped, or "" if it ran."""
    match result.skip_reason:
        case None:
            return ""
        case "no_tracks":
            return "Turns need tracks, and these shapes are not followed over time."
        case "one_coordinate":
            return "Turns need a map with two coordinates or more, and this one has one."
        case "too_few_tracks":
            return (
                f"Too few tracks to predict turns: {result.long_track_count} with "
                f"{MIN_RUN_LENGTH} frames in a row, where it takes {result.min_track_count}."
            )
        case "too_few_labels":
            return (
                "No state model was trained, since no state is labelled on "
                f"{MIN_LABELS_PER_STATE} or more tracked shapes."
            )


def format_verdict(result: TurnAnalysis) -> str:
    """Return the verdict with its precision and recall, or else the skip reason."""
    if result.skip_reason:
        return format_skip_reason(result)
    if result.verdict == TOO_FEW_CASES:
        return (
            "Tracks that were not used for training have too few events or turns to judge whether "
            "shape predicts turns."
        )
    scores = {row.score: row for row in result.scores.itertuples()}
    precision, recall = scores["precision"], scores["recall"]
    is_weak = (
        result.verdict == BETTER_THAN_CHANCE and min(precision.value, recall.value) < _WEAK_SCORE
    )
    return (
        f"Shape predicts turns {result.verdict}{', but weakly' if is_weak else ''}: "
        f"in held-out tracks, {precision.value:.0%} of {precision.cases:,} events are within "
        f"{format_duration(result.turn_tolerance, result)} of a real turn, against "
        f"{precision.chance:.0%} at shuffled times, "
        f"and they find {recall.value:.0%} of {recall.cases:,} real turns, "
        f"against {recall.chance:.0%}."
    )


def list_rare_label_warnings(result: TurnAnalysis) -> list[str]:
    """Return a warning for each state that was too rare to train, with its labels' locations."""
    if result.rare_labels.empty:
        return []
    return [
        f"The state “{state}” is on fewer than {MIN_LABELS_PER_STATE} tracked shapes, so it was "
        f"not trained ({_format_locations(labels)}). Label more frames with it, or check its "
        "spelling."
        for state, labels in result.rare_labels.groupby("state")
    ]


def _format_locations(labels: pd.DataFrame) -> str:
    locations = [
        f"{row.movie}, {'no track' if pd.isna(row.track) else f'track {row.track}'}, "
        f"frame {row.frame}"
        for row in labels.head(_MAX_LISTED_LABELS).itertuples()
    ]
    if len(labels) > _MAX_LISTED_LABELS:
        locations.append(f"and {len(labels) - _MAX_LISTED_LABELS:,} more")
    return "; ".join(locations)


def list_turn_notes(result: TurnAnalysis) -> list[str]:
    """Return the caveats about the labels, rates, frame intervals and event of ``result``."""
    model = result.model
    if model is None:
        return []
    notes = []
    if result.unmatched_label_count:
        notes.append(
            f"{result.unmatched_label_count:,} of the state labels belong to no shape, and are not "
            "used."
        )
    if not result.has_common_lag:
        notes.append(
            "Rates of turns are left out, since the movies' frame intervals have no common lag."
        )
    if result.window_length:
        notes.append(
            "Tracks differ in length, so turns were counted in stretches of "
            f"{result.window_length} frames."
        )
    if result.untracked_control is not None:
        notes.append(format_untracked_control(result.untracked_control))
    if result.is_frame_interval_assumed:
        notes.append(
            "Where a movie has no frame interval, its frames are assumed to be "
            f"{PAPER_FRAME_INTERVAL:g} min apart to choose the windows that define a turn. Give "
            "--frame-interval for times in minutes and rates per hour."
        )
    interval_ratios = [interval / model.frame_interval for interval in result.frame_intervals]
    if any(abs(ratio - 1) > _INTERVAL_TOLERANCE for ratio in interval_ratios):
        notes.append(
            f"The state model is for frames {model.frame_interval:g} min apart, and some movies "
            "differ. Their states are less sure."
        )
    max_interval = max(result.frame_intervals)
    if max_interval > (1 + _INTERVAL_TOLERANCE) * result.turn_tolerance:
        notes.append(
            f"Frames are up to {max_interval:g} min apart, so “within {result.turn_tolerance:g} "
            "min” means within one frame, as does any other window that is shorter than a frame."
        )
    if find_state_indices(result.event, model.names) is None:
        event = ", ".join(result.event)
        notes.append(
            f"The model lacks a state of the paper's event ({event}), so there are no events. "
            "Name a sequence of your own states with --event."
            if result.event == PAPER_EVENT
            else f"The model lacks a state of the event ({event}), so there are no events."
        )
    return notes
