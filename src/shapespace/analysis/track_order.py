"""Ordering of table rows by track and frame, and the time lag that all movies share."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from shapespace.core.errors import InputError

_MAX_RUN_LENGTH_RATIO = 1.2  # between groups that are still compared on complete runs
_MAX_LAG_MULTIPLE = 6  # of the longest frame interval
_LAG_TOLERANCE = 0.02  # relative: a microscope's clock reports 4.99 min for 5


@dataclass(frozen=True, eq=False)
class TrackOrder:
    """The tracked rows of a table, sorted by movie, track and frame.

    A *run* is a gap-free part of a track. An *index* refers to an element of the three arrays,
    which have one length; a *row* refers to the table.
    """

    rows: np.ndarray  # row numbers in the table
    track: np.ndarray  # numbered from 0 across all movies
    run: np.ndarray  # numbered from 0 across all tracks

    @property
    def bounds(self) -> np.ndarray:
        """Shape (n_runs + 1,): run k has the indices ``bounds[k]:bounds[k + 1]``."""
        return np.append(np.flatnonzero(np.diff(self.run, prepend=-1)), len(self.run))

    @property
    def run_lengths(self) -> np.ndarray:
        """The length of the run that contains each index."""
        lengths: np.ndarray = np.diff(self.bounds)[self.run]
        return lengths

    @cached_property
    def run_offsets(self) -> np.ndarray:
        """The offset of each index from the start of its run."""
        offsets: np.ndarray = np.arange(len(self.run)) - self.bounds[self.run]
        return offsets

    def find_step_starts(self, step_count: int = 1) -> np.ndarray:
        """Return the indices that are followed by at least ``step_count`` others in their run."""
        return np.flatnonzero(self.run[:-step_count] == self.run[step_count:])

    def subsample(self, strides: np.ndarray) -> TrackOrder:
        """Return every stride-th frame of each run. ``strides`` has one integer per index."""
        return self._select(self.run_offsets % strides == 0, self.run_offsets == 0)

    def skip_indices(self, mask: np.ndarray) -> TrackOrder:
        """Remove the indices in ``mask`` without splitting their runs."""
        track, run = (
            np.cumsum(np.diff(ids[~mask], prepend=-1) != 0) - 1 for ids in (self.track, self.run)
        )
        return TrackOrder(self.rows[~mask], track, run)

    def drop_short_runs(self, min_length: int) -> TrackOrder:
        """Return the runs of at least ``min_length`` frames."""
        return self._select(self.run_lengths >= min_length, self.run_offsets == 0)

    def split_into_windows(self, length: int) -> TrackOrder:
        """Split each run into runs of exactly ``length`` frames, and drop the remainder."""
        in_complete_window = self.run_offsets < self.run_lengths // length * length
        return self._select(in_complete_window, self.run_offsets % length == 0)

    def _select(self, mask: np.ndarray, is_run_start: np.ndarray) -> TrackOrder:
        return TrackOrder(self.rows[mask], self.track[mask], np.cumsum(is_run_start[mask]) - 1)


def order_tracks(table: pd.DataFrame) -> TrackOrder:
    """Sort the rows that have a ``track``, which is unique within a ``movie``, by ``frame``.

    Raises `InputError` if a track has two rows in one frame.

    Examples
    --------
    >>> order = order_tracks(pd.DataFrame({"movie": "a", "track": 1, "frame": [3, 0, 1]}))
    >>> order.rows.tolist(), order.run.tolist(), order.find_step_starts().tolist()
    ([1, 2, 0], [0, 0, 1], [0])
    """
    keys = table[["movie", "track", "frame"]]
    rows = np.flatnonzero(keys["track"].notna() & keys["frame"].notna())
    tracked = keys.iloc[rows]
    tracks = tracked.groupby(["movie", "track"], dropna=False).ngroup().to_numpy(np.int64)
    frames = tracked["frame"].to_numpy(np.int64)
    order = np.lexsort((frames, tracks))
    rows, tracks, frames = rows[order], tracks[order], frames[order]
    is_same_track, frame_steps = np.diff(tracks, prepend=-1) == 0, np.diff(frames, prepend=0)
    if len(duplicate_rows := rows[is_same_track & (frame_steps == 0)]):
        movie, track, frame = keys.iloc[duplicate_rows[0]]
        raise InputError(
            f"{movie}: track {track} has two shapes in frame {frame}. Give each cell its own track."
        )
    return TrackOrder(rows, tracks, np.cumsum(~(is_same_track & (frame_steps == 1))) - 1)


def choose_window_length(order: TrackOrder, groups: pd.Series, min_length: int) -> int | None:
    """Return a run length that is common in every group, or None if run lengths are similar.

    ``groups`` has one label per index of ``order``. Gaps, crowding and speed all shorten tracks,
    and a short track is biased: it is straighter, has fewer turns and contains no slow passage.
    """
    lengths = pd.Series(order.run_lengths).groupby(groups.reset_index(drop=True))
    medians = lengths.median()
    if len(medians) < 2 or medians.max() <= _MAX_RUN_LENGTH_RATIO * medians.min():
        return None
    return max(int(lengths.quantile(0.25).min()), min_length)


def find_common_lag(shapes: pd.DataFrame, lag: float | None = None) -> tuple[float, np.ndarray]:
    """Return the shortest lag that is an integer number of frames in every movie.

    Also returns that number of frames for each row. If ``lag`` is given, it is the only candidate.
    Dividing by each movie's frame interval is no substitute, because noise and random motion give
    higher speeds at higher frame rates. Raises `InputError` if units differ or no candidate fits.
    """
    for column, setting in ("time_unit", "frame_interval"), ("length_unit", "pixel_size"):
        examples = shapes.drop_duplicates(column)
        if len(examples) > 1:
            (movie, unit), (other_movie, other_unit) = examples[["movie", column]].to_numpy()[:2]
            raise InputError(
                f"Speeds cannot be compared: {movie} is measured in {unit} and {other_movie} in "
                f"{other_unit}. Give every movie its {setting} in the sample sheet."
            )
    intervals = shapes["frame_interval"].fillna(1.0).to_numpy(float)
    unique_intervals = np.unique(intervals)
    multiples = unique_intervals[-1] * np.arange(1, _MAX_LAG_MULTIPLE + 1)
    for candidate in multiples if lag is None else [lag]:
        frame_counts = candidate / unique_intervals
        if (np.abs(frame_counts - np.rint(frame_counts)) <= _LAG_TOLERANCE * frame_counts).all():
            return float(candidate), np.rint(candidate / intervals).astype(np.int64)
    interval_list = ", ".join(f"{interval:g}" for interval in unique_intervals[:8])
    subject = "no short lag is" if lag is None else f"a lag of {lag:g} is not"
    raise InputError(
        f"Speeds cannot be compared: with frame intervals of {interval_list}, {subject} a whole "
        "number of frames in every movie. Give a --step-lag that is, or analyse the movies "
        "separately."
    )
