"""The noise floor of shape speed, estimated from the tracks.

Errors that are independent from frame to frame, whether of pixels, resampling or segmentation, add
the same amount to the mean squared distance at every lag. So its increase from one lag to two is
free of them. This is the intercept method of single-particle tracking, applied to shapes.
"""

from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy import fft

from shapespace.analysis.dynamics.motion import Motion
from shapespace.core.parallel import split_range
from shapespace.distance.elastic import ElasticMetric
from shapespace.distance.pairwise import compute_paired_distances
from shapespace.distance.tiles import Metric
from shapespace.geometry.nodes import N_NODES, NodePolygons, resample_polygons
from shapespace.outlines.outlines import Outlines
from shapespace.stats.descriptive import compute_label_means, divide_or_nan

# A window is two consecutive steps, and a stratum is the tracks of one group in one movie.
_MAX_WINDOW_COUNT = 100_000  # in total, unless that leaves fewer than the next value per stratum
_MIN_SAMPLE_PER_STRATUM = 300
_MIN_STRATUM_WINDOWS = 20  # a stratum with fewer uses the estimate of its group
_MIN_Z_SCORE = 2.0  # of a group's lasting change; below it, all change counts as noise
_MAX_RELATIVE_DIFFERENCE = 0.1  # between groups, in the fraction of change that lasts
_MIN_DIFFERENCE_Z_SCORE = 3.0
# The elastic distance weighs fine detail, which small cells do not resolve. Lasting change is
# measured after a Gaussian low-pass filter with this SD, so that it does not depend on resolution.
_ELASTIC_LOW_PASS_HARMONICS = 4.0
# Noise is proportional to 1 / perimeter in pixels. In the elastic distance it saturates in small
# outlines, as 1 / hypot(perimeter, this value).
_ELASTIC_SATURATION_PERIMETER = 95.0
_CHUNK_SIZE = 4096  # windows


class NoiseEstimate(NamedTuple):
    """The result of `estimate_noise`."""

    # Per step: the part of its distance that is attributed to noise, one fraction for each track.
    # It is NaN in a group that has no two consecutive steps.
    noise_floors: np.ndarray
    differs_between_groups: bool


def estimate_noise(
    motion: Motion,
    distances: np.ndarray,
    groups: pd.Series,
    outlines: Outlines,
    metric: Metric,
    *,
    random_state: int = 0,
) -> NoiseEstimate:
    """Estimate which part of the ``distances`` is noise, separately for each movie and group.

    ``distances`` (NaN for a step that skips an outline) and ``groups`` have one value per step of
    ``motion``. Errors of the estimate are independent between movies, so a comparison of replicates
    accounts for them.
    """
    starts, squares = motion.step_starts, np.square(distances, dtype=float)
    step_groups = pd.factorize(groups, use_na_sentinel=False)[0]
    movies = pd.factorize(motion.shapes["movie"], use_na_sentinel=False)[0]
    keys = movies[motion.order.rows[starts]] * (step_groups.max() + 1) + step_groups
    _, first_steps, strata = np.unique(keys, return_index=True, return_inverse=True)
    stratum_groups, stratum_count = step_groups[first_steps], len(first_steps)

    windows = np.flatnonzero((np.diff(starts) == 1) & np.isfinite(squares[:-1] + squares[1:]))
    windows = _sample_windows(windows, strata[windows], np.random.default_rng(random_state))
    totals = (squares[windows] + squares[windows + 1]) / 2
    window_rows = motion.order.rows[starts[windows] + np.arange(3)[:, None]]
    increases = _measure_increases(outlines.nodes, window_rows, totals, metric)
    group_fractions, errors = _estimate_ratios(
        increases, totals, step_groups[windows], step_groups.max() + 1
    )
    fractions, _ = _estimate_ratios(increases, totals, strata[windows], stratum_count)
    is_sparse = np.bincount(strata[windows], minlength=stratum_count) < _MIN_STRATUM_WINDOWS
    fractions = np.where(is_sparse, group_fractions[stratum_groups], fractions)
    fractions[(group_fractions < _MIN_Z_SCORE * errors)[stratum_groups]] = 0
    # Persistent change grows faster than linearly. One common factor keeps the ratios of groups.
    fractions = np.clip(fractions / np.nanmax([1, *group_fractions]), 0, 1)

    # Within a stratum, the noise is distributed among the tracks by the size of their cells.
    weights = _compute_noise_weights(outlines, metric)[motion.order.rows[starts]]
    weights /= compute_label_means(strata, weights, stratum_count)[strata]
    noise = (1 - fractions[strata]) * weights
    noise_fractions = motion.compute_track_means(noise / (noise + fractions[strata]))
    noise_floors = np.sqrt(noise_fractions[motion.order.track[starts]] * squares)
    return NoiseEstimate(noise_floors, _do_fractions_differ(group_fractions, errors))


def _sample_windows(
    windows: np.ndarray, strata: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return ``windows``, or in a large study an equal random sample from each stratum."""
    if len(windows) <= _MAX_WINDOW_COUNT:
        return windows
    sample_size = max(_MAX_WINDOW_COUNT // len(np.unique(strata)), _MIN_SAMPLE_PER_STRATUM)
    ranks = pd.Series(rng.random(len(windows))).groupby(strata).rank().to_numpy()
    return np.asarray(windows[ranks <= sample_size])


def _measure_increases(
    nodes: np.ndarray, window_rows: np.ndarray, totals: np.ndarray, metric: Metric
) -> np.ndarray:
    """Return each window's squared distance over both steps, minus the mean of its single steps.

    ``window_rows`` has shape (3, n_windows), and ``totals`` is that mean for unfiltered ``nodes``.
    """
    if not isinstance(metric, ElasticMetric):
        spans = compute_paired_distances(metric, nodes, window_rows[0], window_rows[2])
        return np.asarray(np.square(spans, dtype=float) - totals)
    harmonics = fft.fftfreq(N_NODES, 1 / N_NODES)
    low_pass = np.exp(-0.5 * (harmonics / _ELASTIC_LOW_PASS_HARMONICS) ** 2).astype(np.float32)
    increases = np.empty(len(totals))
    for chunk in split_range(len(totals), _CHUNK_SIZE):
        rows, indices = np.unique(window_rows[:, chunk], return_inverse=True)
        filtered = resample_polygons(NodePolygons(fft.ifft(fft.fft(nodes[rows]) * low_pass)))
        first, middle, last = indices.reshape(3, -1)
        span, first_step, second_step = (
            np.square(compute_paired_distances(metric, filtered, *pair), dtype=float)
            for pair in ((first, last), (first, middle), (middle, last))
        )
        increases[chunk] = span - (first_step + second_step) / 2
    return increases


def _estimate_ratios(
    numerators: np.ndarray, denominators: np.ndarray, labels: np.ndarray, label_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the ratio of sums per label and its standard error; NaN for a label without values."""
    sums = np.bincount(labels, denominators, label_count)
    ratios = divide_or_nan(np.bincount(labels, numerators, label_count), sums)
    ratios[(sums == 0) & (np.bincount(labels, minlength=label_count) > 0)] = 1
    residuals = numerators - ratios[labels] * denominators
    return ratios, divide_or_nan(np.sqrt(np.bincount(labels, residuals**2, label_count)), sums)


def _compute_noise_weights(outlines: Outlines, metric: Metric) -> np.ndarray:
    """Return a value per outline that is proportional to its expected squared noise."""
    table = outlines.table
    perimeters = table["perimeter"] / np.sqrt(table["pixel_width"] * table["pixel_height"])
    saturation = _ELASTIC_SATURATION_PERIMETER if isinstance(metric, ElasticMetric) else 0.0
    return np.asarray(1 / (perimeters.to_numpy(float) ** 2 + saturation**2))


def _do_fractions_differ(fractions: np.ndarray, errors: np.ndarray) -> bool:
    """Return whether some two groups clearly differ in the fraction of change that lasts."""
    fractions = np.clip(fractions, 0, 1)
    min_differences = np.maximum(
        _MIN_DIFFERENCE_Z_SCORE * np.hypot.outer(errors, errors),
        _MAX_RELATIVE_DIFFERENCE * fractions[:, None],
    )
    return bool((np.subtract.outer(fractions, fractions) > min_differences).any())
