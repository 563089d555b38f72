"""Scores of events and states, each tested against a null distribution from circular shifts."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

from shapespace.analysis.turns.checks import CheckedEvents, check_events
from shapespace.analysis.turns.paths import CentroidPaths, compute_angles
from shapespace.analysis.turns.result import (
    BETTER_THAN_CHANCE,
    NO_BETTER_THAN_CHANCE,
    TOO_FEW_CASES,
    Verdict,
)
from shapespace.settings import TurnOptions

SHUFFLE_COUNT = 199
_DELAY_SHUFFLE_COUNT = 20  # for the histogram of delays
_SIGNIFICANCE_LEVEL = 0.01
_MIN_GAIN = 0.05  # as a fraction of the difference between the null mean and a perfect score
_MIN_CASES = 10  # for a verdict
_Z_95 = 1.96


class ScoreCases(NamedTuple):
    """The cases that a score is the mean of."""

    hits: np.ndarray  # in [0, 1]
    indices: np.ndarray  # the point index of each case


class ScoreRow(NamedTuple):
    """One row of the exported table of scores. The field names are its column names."""

    score: str
    hits: float
    cases: int
    value: float
    low: float  # 95% confidence interval of value
    high: float
    chance: float  # mean of the null distribution
    chance_low: float  # its central 95%
    chance_high: float
    p: float  # one-sided
    verdict: Verdict


def score_events(
    paths: CentroidPaths,
    events: CheckedEvents,
    real_turns: np.ndarray,
    options: TurnOptions,
    rng: np.random.Generator,
) -> list[ScoreRow]:
    """Score ``events`` against the checks and against ``real_turns``, sorted point indices."""
    tolerance_frames = paths.count_frames(options.turn_tolerance)

    def collect_cases(checked: CheckedEvents) -> dict[str, ScoreCases]:
        first, segments = checked.first, checked.segments
        is_scored = ~np.isnan(segments.width)
        timed = first[checked.sequence_event]
        is_on_time = np.abs(timed - checked.true_turn) <= tolerance_frames[paths.run[timed]]
        is_near_turn = paths.has_neighbour(first, real_turns, tolerance_frames)
        is_near_event = paths.has_neighbour(real_turns, first, tolerance_frames)
        return {
            "precision": ScoreCases(is_near_turn, first),
            "recall": ScoreCases(is_near_event, real_turns),
            "turning": ScoreCases(checked.is_turn, first),
            "straight": ScoreCases(segments.is_straight[is_scored], segments.first[is_scored]),
            "on_time": ScoreCases(is_on_time, timed),
        }

    return compare_with_null(
        collect_cases(events),
        lambda: collect_cases(_shuffle_events(paths, events, options, rng)),
        paths,
    )


def score_states(
    paths: CentroidPaths, states: np.ndarray, labels: np.ndarray, rng: np.random.Generator
) -> list[ScoreRow]:
    """Score the accuracy of the decoded ``states`` on the points whose label is not -1."""
    labelled = np.flatnonzero(labels >= 0)
    run, run_lengths = paths.run[labelled], np.diff(paths.bounds)

    def collect_cases(indices: np.ndarray) -> dict[str, ScoreCases]:
        return {"states": ScoreCases(states[indices] == labels[labelled], labelled)}

    return compare_with_null(
        collect_cases(labelled),
        lambda: collect_cases(shift_circularly(labelled, run, paths.bounds[:-1], run_lengths, rng)),
        paths,
    )


def decide_verdict(scores: list[ScoreRow]) -> Verdict:
    """Return the verdict of the whole analysis, which is that of its precision.

    A single score decides, which avoids multiple testing. The paper's angle checks are not used,
    because random events pass them too often.
    """
    verdicts = {row.score: row.verdict for row in scores}
    return verdicts.get("precision", TOO_FEW_CASES) if "recall" in verdicts else TOO_FEW_CASES


def compare_with_null(
    observed: dict[str, ScoreCases],
    sample_null: Callable[[], dict[str, ScoreCases]],
    paths: CentroidPaths,
) -> list[ScoreRow]:
    """Test each ``observed`` score against `SHUFFLE_COUNT` calls of ``sample_null``.

    A score is omitted if it has no cases, either as observed or in every null sample.
    """
    null_values: dict[str, list[float]] = {name: [] for name in observed}
    for _ in range(SHUFFLE_COUNT):
        for name, (hits, _) in sample_null().items():
            if len(hits):
                null_values[name].append(hits.sum() / len(hits))
    return [
        _test_score(name, hits, paths.track[paths.run[indices]], np.array(null_values[name]))
        for name, (hits, indices) in observed.items()
        if len(hits) and null_values[name]
    ]


def _test_score(
    name: str, hits: np.ndarray, tracks: np.ndarray, null_values: np.ndarray
) -> ScoreRow:
    value, null_mean = hits.sum() / len(hits), null_values.mean()
    p_value = (1 + (null_values >= value).sum()) / (1 + len(null_values))
    low, high = _compute_wilson_interval(hits, tracks)
    verdict: Verdict = NO_BETTER_THAN_CHANCE
    if len(hits) < _MIN_CASES:
        verdict = TOO_FEW_CASES
    # With enough tracks a negligible effect, such as a ruffle moving the centroid, is significant.
    elif p_value <= _SIGNIFICANCE_LEVEL and low - null_mean > _MIN_GAIN * (1 - null_mean):
        verdict = BETTER_THAN_CHANCE
    null_low, null_high = np.quantile(null_values, [0.025, 0.975])
    return ScoreRow(
        score=name,
        hits=float(hits.sum()),
        cases=len(hits),
        value=value,
        low=low,
        high=high,
        chance=null_mean,
        chance_low=null_low,
        chance_high=null_high,
        p=p_value,
        verdict=verdict,
    )


def _compute_wilson_interval(hits: np.ndarray, tracks: np.ndarray) -> tuple[float, float]:
    """Return Wilson's 95% interval, with the sample size reduced for correlation within tracks."""
    proportion, sample_size = hits.mean(), float(len(hits))
    clustered_variance = np.square(np.bincount(tracks, hits - proportion)).sum() / sample_size**2
    if clustered_variance > 0:
        sample_size = min(sample_size, proportion * (1 - proportion) / clustered_variance)
    centre = proportion + _Z_95**2 / (2 * sample_size)
    variance = proportion * (1 - proportion) / sample_size + (_Z_95 / (2 * sample_size)) ** 2
    half_width, denominator = _Z_95 * np.sqrt(variance), 1 + _Z_95**2 / sample_size
    return (centre - half_width) / denominator, (centre + half_width) / denominator


def shift_circularly(
    indices: np.ndarray,
    run: np.ndarray,
    starts: np.ndarray,
    lengths: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Shift the ``indices`` of each run by one random offset, wrapping around within a range.

    ``run`` has the run of each index. ``starts`` and ``lengths`` give the range of each run.
    """
    lengths = np.maximum(lengths, 1)
    offsets = rng.integers(lengths)[run]
    return np.asarray(starts[run] + (indices - starts[run] + offsets) % lengths[run])


def _shuffle_events(
    paths: CentroidPaths, events: CheckedEvents, options: TurnOptions, rng: np.random.Generator
) -> CheckedEvents:
    """Shift ``events`` to random times within their runs, and check them again.

    The events of a run move together, because angles and widths depend on their spacing. They avoid
    the run's first and last frame, unless an original event is there.
    """
    first, last = events.first, events.last
    run = paths.run[first]
    starts, ends = paths.bounds[:-1] + 1, paths.bounds[1:] - 2
    np.minimum.at(starts, run, first)
    np.maximum.at(ends, run, last)
    shifted_first = shift_circularly(first, run, starts, ends - starts + 1, rng)
    shifted_last = np.minimum(shifted_first + last - first, ends[run])
    order = np.argsort(shifted_first)
    return check_events(paths, shifted_first[order], shifted_last[order], options)


def tabulate_angles(paths: CentroidPaths, events: CheckedEvents) -> pd.DataFrame:
    """Return `TurnAnalysis.angles`: the distant angles at events and at segment midpoints."""
    segments, points = events.segments, paths.points
    midpoints = points[segments.midpoint]
    midpoint_angles = compute_angles(
        midpoints - points[segments.first], points[segments.last] - midpoints
    )
    angles = {"event": events.distant_angle, "midpoint": midpoint_angles}
    return _build_long_table("at", "distant_angle", angles)


def tabulate_delays(
    paths: CentroidPaths, events: CheckedEvents, options: TurnOptions, rng: np.random.Generator
) -> pd.DataFrame:
    """Return `TurnAnalysis.delays`: the minutes from each true turn to its event and controls.

    The controls are the midpoints of the adjacent segments, as in the paper, and shuffled events.
    """

    def compute_delays(checked: CheckedEvents, indices: np.ndarray) -> np.ndarray:
        return np.asarray((indices - checked.true_turn) * paths.frame_interval[paths.run[indices]])

    def compute_event_delays(checked: CheckedEvents) -> np.ndarray:
        return compute_delays(checked, checked.first[checked.sequence_event])

    shuffled = [_shuffle_events(paths, events, options, rng) for _ in range(_DELAY_SHUFFLE_COUNT)]
    midpoints = events.segments.midpoint
    delays = {
        "before": compute_delays(events, midpoints[events.sequence_segment]),
        "event": compute_event_delays(events),
        "after": compute_delays(events, midpoints[events.sequence_segment + 1]),
        "shuffled": np.concatenate([compute_event_delays(checked) for checked in shuffled]),
    }
    return _build_long_table("of", "delay_min", delays)


def _build_long_table(
    key_column: str, value_column: str, values: dict[str, np.ndarray]
) -> pd.DataFrame:
    """Concatenate the arrays of ``values`` into one column beside their keys, without NaN."""
    keys = np.repeat(list(values), [len(array) for array in values.values()])
    table = pd.DataFrame({key_column: keys, value_column: np.concatenate(list(values.values()))})
    return table.dropna().reset_index(drop=True)
