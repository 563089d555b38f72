"""Speeds per step and per track."""

from typing import Literal

import numpy as np
import pandas as pd

from shapespace.analysis.dynamics.motion import Motion, compute_directions
from shapespace.distance.elastic import ElasticMetric
from shapespace.distance.pairwise import compute_paired_distances
from shapespace.distance.tiles import Metric
from shapespace.outlines.outlines import Outlines
from shapespace.stats.descriptive import divide_or_nan

MetricName = Literal["bam", "elastic"]


def get_metric_name(metric: Metric) -> MetricName:
    """Return the value of the ``metric`` setting that selects ``metric``."""
    return "elastic" if isinstance(metric, ElasticMetric) else "bam"


def measure_steps(motion: Motion, outlines: Outlines, metric: Metric) -> pd.DataFrame:
    """Return one row per step, identified by its first shape. Speeds are per unit of time.

    ``shape_speed`` is the ``metric`` distance between the two outlines. ``map_speed`` and
    ``direction`` (degrees from coordinate 1 towards 2) use the first two coordinates.
    ``migration_speed`` and ``heading`` use centroids. A step that skips an outline has no
    ``duration`` and no speeds.
    """
    start_rows = motion.order.rows[motion.step_starts]
    end_rows = motion.order.rows[motion.step_starts + 1]
    durations = np.where(motion.is_single_lag, motion.compute_step_changes(motion.times), np.nan)
    map_steps = motion.compute_step_changes(motion.map_points)
    centroid_steps = motion.compute_step_changes(motion.positions)
    steps = motion.get_labels(motion.step_starts, "shape_id", "frame", "time", "dc1", "dc2")
    distances = compute_paired_distances(metric, outlines.nodes, start_rows, end_rows)
    return steps.assign(
        duration=durations,
        shape_speed=distances / durations,
        map_speed=np.linalg.norm(map_steps, axis=1) / durations,
        direction=compute_directions(map_steps),
        migration_speed=np.linalg.norm(centroid_steps, axis=1) / durations,
        heading=compute_directions(centroid_steps),
    )


def summarise_tracks(
    motion: Motion, steps: pd.DataFrame, window: int, matched_motion: Motion
) -> pd.DataFrame:
    """Return one row per track. Persistence is measured over ``window`` steps.

    ``corrected_shape_speed`` is √(RMS speed² − noise floor²), since independent changes add in
    quadrature. ``directionality`` is the total displacement over the total path length of the runs
    of ``matched_motion``, whose run lengths are comparable between groups.
    """
    order, track_count = motion.order, motion.n_tracks
    run_starts, run_ends = order.bounds[:-1], order.bounds[1:] - 1

    def sum_run_changes(values: np.ndarray) -> np.ndarray:
        changes = values[run_ends] - values[run_starts]
        return np.bincount(order.track[run_starts], changes, track_count)

    def average_steps(column: str, power: int = 1) -> np.ndarray:
        return motion.compute_track_means(steps[column].to_numpy() ** power)

    mean_square_speeds = average_steps("shape_speed", 2)
    mean_square_noise = average_steps("noise_floor", 2)
    map_displacements = np.column_stack([sum_run_changes(axis) for axis in motion.map_points.T])
    return motion.get_labels(np.searchsorted(order.track, np.arange(track_count))).assign(
        steps=np.bincount(
            order.track[motion.step_starts[motion.is_single_lag]], minlength=track_count
        ),
        duration=sum_run_changes(motion.times),
        shape_speed=average_steps("shape_speed"),
        rms_shape_speed=np.sqrt(mean_square_speeds),
        noise_floor=np.sqrt(mean_square_noise),
        corrected_shape_speed=np.sqrt(np.maximum(mean_square_speeds - mean_square_noise, 0)),
        map_speed=average_steps("map_speed"),
        direction=compute_directions(map_displacements),
        map_persistence=motion.compute_persistence(motion.map_points, window),
        migration_speed=average_steps("migration_speed"),
        migration_persistence=motion.compute_persistence(motion.positions, window),
        directionality=_compute_directionality(matched_motion, track_count),
    )


def _compute_directionality(motion: Motion, track_count: int) -> np.ndarray:
    run_starts, run_ends = motion.order.bounds[:-1], motion.order.bounds[1:] - 1
    tracks, positions = motion.order.track[run_starts], motion.positions
    path = motion.compute_cumulative_path(positions)
    displacements = np.linalg.norm(positions[run_ends] - positions[run_starts], axis=1)
    return divide_or_nan(
        np.bincount(tracks, displacements, track_count),
        np.bincount(tracks, path[run_ends] - path[run_starts], track_count),
    )
