"""The tracked shapes of a study, ordered as sequences of observations for the state model."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from shapespace.analysis.track_order import order_tracks
from shapespace.analysis.turns.paths import (
    PAPER_FRAME_INTERVAL,
    CentroidPaths,
    compute_body_offsets,
)
from shapespace.outlines.features import measure_features
from shapespace.outlines.outlines import Outlines
from shapespace.tracking.jumps import get_outline_jumps

_FEATURE_COLUMNS = {"radius_ratio", "solidity", "area"}
_IDENTIFIER_COLUMNS = ("movie", "condition", "replicate", "track")


@dataclass(frozen=True, eq=False)
class TrackSequences:
    """The tracked shapes in the order of ``paths``. Each array has one element per point."""

    shapes: pd.DataFrame  # the whole table, in its original order
    rows: np.ndarray  # row indices into ``shapes``
    paths: CentroidPaths
    body_centres: np.ndarray  # complex, x + iy
    values: dict[str, np.ndarray]  # each of OBSERVATIONS, "solidity" and "radius"

    @classmethod
    def from_shapes(cls, shapes: pd.DataFrame, outlines: Outlines) -> Self:
        """Order ``shapes`` into runs. A missing frame interval is `PAPER_FRAME_INTERVAL`.

        The values of an outline that jumps and returns are interpolated from its neighbours.
        """
        order = order_tracks(shapes)
        rows, run_starts = order.rows, order.bounds[:-1]
        features = shapes if set(shapes) >= _FEATURE_COLUMNS else measure_features(outlines)

        is_jump = get_outline_jumps(shapes, outlines.polygons)[rows]
        interpolate = _create_interpolator(is_jump, order.run)

        def get_column(table: pd.DataFrame, name: str) -> np.ndarray:
            return interpolate(table[name].to_numpy(float, na_value=np.nan)[rows])

        frame_intervals = np.nan_to_num(
            get_column(shapes, "frame_interval")[run_starts], nan=PAPER_FRAME_INTERVAL
        )
        points = get_column(shapes, "x") + 1j * get_column(shapes, "y")
        paths = CentroidPaths(points, order.bounds, frame_intervals, order.track[run_starts])
        values = {name: get_column(shapes, name) for name in ("dc1", "dc2")}
        values["elongation"] = 1 - get_column(features, "radius_ratio")
        # Backward differences, so that the forecast can use them. The lag is a fixed time, so that
        # noise does not dominate at high frame rates.
        lagged = paths.get_lagged_indices(PAPER_FRAME_INTERVAL)
        lag_minutes = np.maximum(np.arange(len(rows)) - lagged, 1) * frame_intervals[paths.run]
        values |= {
            f"{name}_rate": (series - series[lagged]) / lag_minutes
            for name, series in values.items()
        }
        values["solidity"] = get_column(features, "solidity")
        values["radius"] = np.sqrt(get_column(features, "area") / np.pi)
        body_centres = points + interpolate(compute_body_offsets(outlines)[rows])
        return cls(shapes, rows, paths, body_centres, values)

    @property
    def frames(self) -> np.ndarray:
        """The frame number of each point."""
        return np.asarray(self.shapes["frame"].iloc[self.rows].to_numpy(np.int64))

    @property
    def cell_radius(self) -> np.ndarray:
        """The mean equivalent radius of the cell in each run."""
        sums = np.bincount(self.paths.run, self.values["radius"])
        return np.asarray(sums / np.diff(self.paths.bounds))

    @property
    def run_names(self) -> pd.Series:
        """A name for each run. Its start position distinguishes equal names in other studies."""
        starts = self.get_identifiers(self.paths.bounds[:-1], "x", "y")
        names = [
            f"{movie}/{track} at {x:.1f}, {y:.1f}"
            for movie, track, x, y in starts[["movie", "track", "x", "y"]].itertuples(index=False)
        ]
        return pd.Series(names, dtype="string")

    def select_runs(self, run_mask: np.ndarray) -> TrackSequences:
        """Return the sequences of the runs in ``run_mask``."""
        paths, indices = self.paths.select_runs(run_mask)
        values = {name: series[indices] for name, series in self.values.items()}
        return TrackSequences(
            self.shapes, self.rows[indices], paths, self.body_centres[indices], values
        )

    def stack_values(self, names: Sequence[str]) -> np.ndarray:
        """Return the named ``values`` as columns, shape (n_points, len(names))."""
        return np.column_stack([self.values[name] for name in names])

    def get_identifiers(self, indices: np.ndarray, *extra_columns: str) -> pd.DataFrame:
        """Return the movie, condition, replicate, track and ``extra_columns`` of these points."""
        requested = dict.fromkeys([*_IDENTIFIER_COLUMNS, *extra_columns])
        columns = [name for name in requested if name in self.shapes]
        return self.shapes[columns].iloc[self.rows[indices]].reset_index(drop=True)


def _create_interpolator(mask: np.ndarray, run: np.ndarray) -> Callable[[np.ndarray], np.ndarray]:
    """Return a function that replaces the values in ``mask`` by linear interpolation in their run.

    At either end of a run, the nearest value outside ``mask`` is repeated.
    """
    indices = np.flatnonzero(mask)
    valid_indices = pd.Series(np.arange(len(mask))).mask(mask).groupby(run)
    before, after = valid_indices.ffill()[indices], valid_indices.bfill()[indices]
    first, last = (
        near.fillna(far).fillna(near.index.to_series()).to_numpy(np.intp)
        for near, far in ((before, after), (after, before))
    )
    weights = (indices - first) / np.maximum(last - first, 1)

    def interpolate(values: np.ndarray) -> np.ndarray:
        result = values.copy()
        result[indices] = values[first] + weights * (values[last] - values[first])
        return result

    return interpolate
