"""Tracks through the map and through real space, sampled at one time lag."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
import pandas as pd

from shapespace.analysis.track_order import TrackOrder, find_common_lag, order_tracks
from shapespace.stats.descriptive import compute_label_means, divide_or_nan


@dataclass(frozen=True, eq=False)
class Motion:
    """The tracked shapes, sampled so that consecutive shapes of a run are one lag apart.

    Arrays have one row per index of ``order``. A *step* joins two consecutive indices of a run.
    An outline that jumps and returns has no index, so the step across it is longer than one lag.
    """

    shapes: pd.DataFrame  # the complete table, in its original order
    order: TrackOrder
    lag: float  # in the table's time_unit
    times: np.ndarray  # (n,)
    coordinates: np.ndarray  # (n, max(n_coordinates, 2)); a 1-D map is padded with zeros
    positions: np.ndarray  # (n, 2): x, y of the centroid
    label_columns: Sequence[str]  # the columns that identify a track and its groups

    @cached_property
    def step_starts(self) -> np.ndarray:
        """The index at which each step starts. The step ends at the next index."""
        return self.order.find_step_starts()

    @cached_property
    def is_single_lag(self) -> np.ndarray:
        """A mask of the steps that skip no outline."""
        return self.compute_step_changes(self.times) < 1.5 * self.lag

    @property
    def n_tracks(self) -> int:
        """The number of tracks, including those without a step."""
        return int(self.order.track.max(initial=-1)) + 1

    @property
    def map_points(self) -> np.ndarray:
        """The first two coordinates, shape (n, 2)."""
        return self.coordinates[:, :2]

    def split_into_windows(self, length: int) -> Motion:
        """Split each run into runs of exactly ``length`` shapes, and drop the remainder."""
        windows = replace(self.order, rows=np.arange(len(self.times))).split_into_windows(length)
        indices = windows.rows
        return replace(
            self,
            order=replace(windows, rows=self.order.rows[indices]),
            times=self.times[indices],
            coordinates=self.coordinates[indices],
            positions=self.positions[indices],
        )

    def get_column(self, name: str) -> np.ndarray:
        """Return a numeric column of ``shapes``, with one value per index."""
        values: np.ndarray = self.shapes[name].to_numpy(float, na_value=np.nan)[self.order.rows]
        return values

    def get_labels(self, indices: np.ndarray, *extra_columns: str) -> pd.DataFrame:
        """Return those of ``label_columns`` and ``extra_columns`` that exist, at ``indices``."""
        labels = self.shapes.filter(list(dict.fromkeys([*self.label_columns, *extra_columns])))
        return labels.iloc[self.order.rows[indices]].reset_index(drop=True)

    def compute_step_changes(self, values: np.ndarray) -> np.ndarray:
        """Return the change of ``values``, which has one row per index, over each step."""
        changes: np.ndarray = values[self.step_starts + 1] - values[self.step_starts]
        return changes

    def compute_track_means(
        self, values: np.ndarray, indices: np.ndarray | None = None
    ) -> np.ndarray:
        """Average ``values`` by track. There is one per element of ``indices``, or per step."""
        tracks = self.order.track[self.step_starts if indices is None else indices]
        return compute_label_means(tracks, values, self.n_tracks)

    def compute_cumulative_path(self, points: np.ndarray) -> np.ndarray:
        """Return the cumulative path length of ``points``. Subtract only within one run."""
        lengths = np.zeros(len(points))
        lengths[self.step_starts + 1] = np.linalg.norm(self.compute_step_changes(points), axis=1)
        return lengths.cumsum()

    def compute_straightness(
        self, points: np.ndarray, starts: np.ndarray, ends: np.ndarray
    ) -> np.ndarray:
        """Return displacement over path length between indices of one run; NaN without a path."""
        path = self.compute_cumulative_path(points)
        displacements = np.linalg.norm(points[ends] - points[starts], axis=1)
        return divide_or_nan(displacements, path[ends] - path[starts])

    def compute_persistence(self, points: np.ndarray, window: int) -> np.ndarray:
        """Return each track's mean straightness of ``points`` over windows of ``window`` steps.

        It is 1 for a straight path, and NaN for a track that is stationary or has no such window.
        """
        starts = self.order.find_step_starts(window)
        straightness = self.compute_straightness(points, starts, starts + window)
        return self.compute_track_means(straightness, starts)


def follow_tracks(
    shapes: pd.DataFrame, *, lag: float | None = None, carry: Sequence[str] = ()
) -> Motion:
    """Sample the tracks of a ``shapes`` table at one time lag.

    Parameters
    ----------
    shapes : pandas.DataFrame
        One row per shape, as in ``study.shapes``, with ``movie``, ``track``, ``frame``, ``time``,
        ``x``, ``y``, ``frame_interval``, ``time_unit``, ``length_unit`` and ``dc1`` to ``dcK``.
        Rows with the flag ``outline_jump`` are skipped, and those with ``clump`` leave a gap.
    lag : float, optional
        The duration of a step, in ``time_unit``. By default the shortest duration that is an
        integer number of frames in every movie.
    carry : sequence of str
        Additional columns, such as those of the sample sheet, to copy into the result tables.

    Returns
    -------
    Motion
        The input of `tail_events`, `direction_events`, `find_passages` and `forecast_migration`.

    Raises
    ------
    InputError
        If a track has two shapes in one frame, the movies have different units, or the lag is not
        an integer number of frames in every movie.
    """
    flags = shapes.reindex(columns=["outline_jump", "clump"]).eq(True)
    is_jump, is_clump = flags.to_numpy(bool, na_value=False).T
    keys = shapes[["movie", "track", "frame"]]
    order = order_tracks(keys.assign(track=keys["track"].mask(is_clump & ~is_jump)))
    timing = shapes[["movie", "time_unit", "length_unit", "frame_interval"]].iloc[order.rows]
    lag, strides = find_common_lag(timing, lag) if len(timing) else (1.0, np.empty(0, np.int64))
    order = order.subsample(strides)
    order = order.skip_indices(is_jump[order.rows])
    coordinates = shapes.filter(regex=r"^dc\d+$").to_numpy(float)[order.rows]
    return Motion(
        shapes=shapes,
        order=order,
        lag=lag,
        times=shapes["time"].to_numpy(float)[order.rows],
        coordinates=np.pad(coordinates, ((0, 0), (0, coordinates.shape[1] == 1))),
        positions=shapes[["x", "y"]].to_numpy(float)[order.rows],
        label_columns=["movie", "condition", "replicate", *carry, "track"],
    )


def compute_directions(vectors: np.ndarray) -> np.ndarray:
    """Return the angle of each x, y row in degrees, from 0 to 360; NaN for a zero vector."""
    x, y = vectors[:, 0], vectors[:, 1]
    return np.where((x != 0) | (y != 0), np.degrees(np.arctan2(y, x)) % 360, np.nan)
