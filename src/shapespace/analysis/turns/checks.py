"""The paper's checks of whether cells turn at events and move straight between them."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from difflib import get_close_matches

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from shapespace.analysis.turns.paths import PAPER_FRAME_INTERVAL, CentroidPaths, compute_angles
from shapespace.analysis.turns.states import encode_states, find_events, find_state_indices
from shapespace.core.errors import InputError
from shapespace.settings import PAPER_EVENT, PAPER_STATES, TurnOptions, validate_options


@dataclass(frozen=True, eq=False)
class CheckedSegments:
    """The parts of the paths between events. Each array has one element per segment."""

    first: np.ndarray  # point index
    last: np.ndarray  # point index, inclusive
    width: np.ndarray  # NaN if the segment is too short to be scored
    is_straight: np.ndarray

    @property
    def midpoint(self) -> np.ndarray:
        """The point index of the middle of each segment."""
        return np.asarray((self.first + self.last) // 2)

    def to_table(self, frames: np.ndarray) -> pd.DataFrame:
        """Return the table of `check_segments`. ``frames`` has the frame number of each point."""
        return pd.DataFrame(
            {
                "first_frame": frames[self.first],
                "last_frame": frames[self.last],
                "width": self.width,
                "is_straight": pd.arrays.BooleanArray(self.is_straight, np.isnan(self.width)),
            }
        )


@dataclass(frozen=True, eq=False)
class CheckedEvents:
    """Events with the results of their angle checks, and the segments between them."""

    # One element per event
    first: np.ndarray  # point index
    last: np.ndarray  # point index, inclusive
    local_angle: np.ndarray
    distant_angle: np.ndarray
    is_turn: np.ndarray
    # One element per straight-turn-straight sequence
    sequence_event: np.ndarray  # index of its event
    sequence_segment: np.ndarray  # index of the segment before the event; the next is after it
    true_turn: np.ndarray  # point index
    segments: CheckedSegments

    def to_table(self, frames: np.ndarray, paths: CentroidPaths) -> pd.DataFrame:
        """Return the table of `check_turns`. ``frames`` has the frame number of each point."""
        true_frames = np.full(len(self.first), np.nan)
        true_frames[self.sequence_event] = frames[self.true_turn]
        frame_intervals = paths.frame_interval[paths.run[self.first]]
        return pd.DataFrame(
            {
                "frame": frames[self.first],
                "local_angle": self.local_angle,
                "distant_angle": self.distant_angle,
                "is_turn": self.is_turn,
                "last_frame": frames[self.last],
                "true_frame": pd.Series(true_frames).astype("Int64"),
                "delay_min": (frames[self.first] - true_frames) * frame_intervals,
            }
        )


def check_events(
    paths: CentroidPaths, first: np.ndarray, last: np.ndarray, options: TurnOptions
) -> CheckedEvents:
    """Check the sorted, disjoint events that span the point indices ``first`` to ``last``."""
    run, points = paths.run[first], paths.points
    # Each event's checks extend at most to the neighbouring events or the ends of its run.
    earliest = np.maximum(paths.bounds[run], np.append(0, last)[:-1])
    latest = np.minimum(paths.bounds[run + 1] - 1, np.append(first, len(points))[1:])
    near = paths.count_frames(options.turn_window_near)[run]
    far = paths.count_frames(options.turn_window_far)[run]
    mean_before = paths.compute_mean_points(
        np.maximum(earliest, first - far), np.maximum(earliest, first - near)
    )
    mean_after = paths.compute_mean_points(
        np.minimum(latest, last + near), np.minimum(latest, last + far)
    )
    local_angle = compute_angles(points[first] - mean_before, mean_after - points[last])
    distant_angle = compute_angles(points[first] - points[earliest], points[latest] - points[last])
    is_turn = (local_angle >= options.turn_local_angle) | (
        distant_angle >= options.turn_distant_angle
    )

    segments = _check_straightness(paths, first, last, options)
    # Each run has one more segment than it has events.
    preceding = np.arange(len(first)) + run
    is_straight = segments.is_straight
    sequence_event = np.flatnonzero(is_turn & is_straight[preceding] & is_straight[preceding + 1])
    preceding = preceding[sequence_event]
    true_turn, _ = paths.find_farthest_points(
        segments.first[preceding], segments.last[preceding + 1]
    )
    is_nonempty = segments.last >= segments.first
    return CheckedEvents(
        first=first,
        last=last,
        local_angle=local_angle,
        distant_angle=distant_angle,
        is_turn=is_turn,
        sequence_event=sequence_event,
        sequence_segment=np.cumsum(is_nonempty)[preceding] - 1,
        true_turn=true_turn,
        segments=CheckedSegments(*(values[is_nonempty] for values in vars(segments).values())),
    )


def _check_straightness(
    paths: CentroidPaths, event_first: np.ndarray, event_last: np.ndarray, options: TurnOptions
) -> CheckedSegments:
    """Return the segments on both sides of every event, including empty ones."""
    first = np.sort(np.append(paths.bounds[:-1], event_last + 1))
    last = np.sort(np.append(paths.bounds[1:], event_first)) - 1
    is_scored = last - first >= (1 if options.published else 2)
    width = np.full(len(first), np.nan)
    width[is_scored] = paths.compute_widths(
        first[is_scored], last[is_scored], regress=options.published
    )
    if not options.published:
        # Weight each residual by its frame interval, so that the frame rate does not matter.
        frame_intervals = paths.frame_interval[paths.run[first[is_scored]]]
        width[is_scored] *= np.sqrt(frame_intervals / PAPER_FRAME_INTERVAL)
    return CheckedSegments(first, last, width, width < options.straight_width)


def check_turns(
    centroids: ArrayLike,
    states: Iterable[object],
    *,
    frame_interval: float = PAPER_FRAME_INTERVAL,
    frames: ArrayLike | None = None,
    **options: object,
) -> pd.DataFrame:
    """Find the events of one track, and check whether the cell turns at each.

    Parameters
    ----------
    centroids : array_like, shape (n_frames, 2)
        x and y in each frame, in any unit of length.
    states : iterable, length n_frames
        The state in each frame: polarised, depolarised, depolarising or repolarising, or the
        paper's codes 1 to 4. A blank or 0 is unlabelled. Other names require ``event``.
    frame_interval : float
        The time between frames, in minutes.
    frames : array_like of int, shape (n_frames,), optional
        Strictly increasing frame numbers; by default 0, 1, 2 and so on. A gap splits the track.
    **options
        The study's settings for turns, such as ``turn_rule="published"`` or ``event``.

    Returns
    -------
    DataFrame
        One row per event, with its first ``frame``, ``local_angle`` and ``distant_angle`` in
        degrees, ``is_turn`` and ``last_frame``. A turn between two straight segments also has
        ``true_frame``, and ``delay_min``, the minutes from that frame to the event.

    Raises
    ------
    InputError
        If the lengths differ, a centroid is not finite, ``frames`` is not increasing, a state is
        unknown, or an option is invalid.

    Examples
    --------
    >>> path = [(0, 0), (1, 0), (2, 0), (2, 1), (2, 2)]
    >>> states = ["polarised", "depolarised", "repolarising", "polarised", "polarised"]
    >>> check_turns(path, states).iloc[:, :4]
       frame  local_angle  distant_angle  is_turn
    0      2         90.0           90.0     True
    """
    events, frame_numbers, paths = _check_track(centroids, states, frame_interval, frames, options)
    return events.to_table(frame_numbers, paths)


def check_segments(
    centroids: ArrayLike,
    states: Iterable[object],
    *,
    frame_interval: float = PAPER_FRAME_INTERVAL,
    frames: ArrayLike | None = None,
    **options: object,
) -> pd.DataFrame:
    """Check whether the path of one track is straight between its events.

    Parameters
    ----------
    centroids, states, frame_interval, frames, **options
        As for `check_turns`.

    Returns
    -------
    DataFrame
        One row per segment, with ``first_frame``, ``last_frame``, the dimensionless ``width`` and
        ``is_straight``. The last two are missing if a segment is too short to be scored.

    Raises
    ------
    InputError
        As for `check_turns`.
    """
    events, frame_numbers, _ = _check_track(centroids, states, frame_interval, frames, options)
    return events.segments.to_table(frame_numbers)


def _check_track(
    centroids: ArrayLike,
    states: Iterable[object],
    frame_interval: float,
    frames: ArrayLike | None,
    raw_options: Mapping[str, object],
) -> tuple[CheckedEvents, np.ndarray, CentroidPaths]:
    """Validate the arguments of `check_turns`, and return the events, frame numbers and paths."""
    options = validate_options(TurnOptions, raw_options)
    state_indices, names = encode_states(states, options.event)
    xy = np.asarray(centroids, float) if np.size(centroids) else np.empty((0, 2))
    if xy.shape != (len(state_indices), 2):
        raise InputError(
            f"centroids has shape {xy.shape}, and states has length {len(state_indices)}. Give a "
            "row of x, y and a state for each frame."
        )
    if not np.isfinite(xy).all():
        raise InputError(
            f"Centroid {np.isfinite(xy).all(axis=1).argmin()} is missing. Remove such frames, and "
            "give the numbers of the others as frames=."
        )
    if not 0 < frame_interval < np.inf:
        raise InputError(f"frame_interval must be above 0 minutes, not {frame_interval}.")
    _validate_state_names(names, options.event)
    frame_numbers = np.arange(len(xy)) if frames is None else np.asarray(frames, np.int64)
    if frame_numbers.shape != state_indices.shape or (np.diff(frame_numbers) <= 0).any():
        raise InputError(
            "frames must be strictly increasing, with one number per centroid. Give one track."
        )
    run_starts = np.flatnonzero(np.diff(frame_numbers, prepend=frame_numbers[:1]) != 1)
    paths = CentroidPaths(
        points=xy @ np.array([1, 1j]),
        bounds=np.append(run_starts, len(xy)),
        frame_interval=np.full(len(run_starts), float(frame_interval)),
        track=np.zeros(len(run_starts), int),
    )
    first, last = find_events(state_indices, paths.run, find_state_indices(options.event, names))
    return check_events(paths, first, last, options), frame_numbers, paths


def _validate_state_names(names: list[str], event: tuple[str, ...]) -> None:
    """Raise InputError if a name in the track's states or in ``event`` looks misspelt."""
    if event == PAPER_EVENT and (unknown_names := set(names) - set(PAPER_STATES)):
        raise InputError(
            f"{min(unknown_names)!r} is not one of the states {', '.join(PAPER_STATES)}. Correct "
            "it, or name your own sequence of states with event=."
        )
    valid_names = set(names) | set(PAPER_STATES)
    for name in set(event) - valid_names:
        if suggestions := get_close_matches(name, valid_names, 1, 0.85):
            raise InputError(f"The event has a state {name!r}. Did you mean {suggestions[0]!r}?")
