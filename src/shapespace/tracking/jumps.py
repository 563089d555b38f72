"""Detection of outlines that jump for a frame or two and return: errors of segmentation.

A real change persists, so the outlines before and after it differ. Around an error they are more
similar to each other than to the outline between them. Shape and area are tested separately, each
against the track's own median change per frame.
"""

from collections.abc import Callable

import numpy as np
import pandas as pd

from shapespace.core.parallel import map_tasks, split_range
from shapespace.geometry.nodes import resample_polygons
from shapespace.geometry.polygons import Polygons

_NODE_STRIDE = 8
_HARMONICS = np.r_[1:16, -15:0]
_SHIFT_COUNT = 256  # start points at which two outlines are compared
_CHUNK_SIZE = 4096
# By the length of a jump in frames: its minimum size, in median steps of the track.
_MIN_JUMP_STEPS = {1: 2.5, 2: 3.5}
_MIN_END_JUMP_STEPS = 4.0  # in the first or last frame of a run, where no return can be observed
_MIN_RETURN_RATIO = 1.5  # of the jump to the change between the frames on either side of it
_MIN_END_RATIO = 3.0  # of the jump to the adjacent step
_MIN_TRACK_STEPS = 8  # a shorter run uses the median step of its movie
_MIN_SHAPE_JUMP = 0.06  # RMS displacement of the nodes over their RMS radius
_MIN_AREA_JUMP = 0.15  # change of log area

# Takes two arrays of indices, and returns the distance of each pair.
type _DistanceFunction = Callable[[np.ndarray, np.ndarray], np.ndarray]


def sort_into_runs(table: pd.DataFrame, mask: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the tracked rows in ``mask`` by movie, track and frame, and their run numbers.

    A run is a part of a track with consecutive frames. Runs are numbered from 1.
    """
    movie = pd.factorize(table["movie"])[0]
    track, frame = (table[name].to_numpy(np.int64, na_value=-1) for name in ("track", "frame"))
    rows = np.flatnonzero(mask & (track >= 0))
    rows = rows[np.lexsort((frame[rows], track[rows], movie[rows]))]
    is_start = np.ones(len(rows), bool)
    is_start[1:] = (np.diff(movie[rows]) != 0) | (np.diff(track[rows]) != 0)
    is_start[1:] |= np.diff(frame[rows]) != 1
    return rows, np.cumsum(is_start)


def find_outline_jumps(
    table: pd.DataFrame, polygons: Polygons, area: np.ndarray, is_included: np.ndarray
) -> np.ndarray:
    """Return a mask of the included objects whose outline jumps and returns.

    ``table`` has ``movie``, ``track`` and ``frame``, and one row per polygon.
    """
    is_jump = np.zeros(len(table), bool)
    rows, runs = sort_into_runs(table, is_included & (area > 0))
    if not (runs[2:] == runs[:-2]).any():
        return is_jump
    movies = pd.factorize(table["movie"])[0][rows]
    spectra, log_area = _compute_spectra(polygons, rows), np.log(area[rows])
    is_jump[rows] = _find_excursions(
        lambda first, second: _compare_spectra(spectra, first, second),
        runs,
        movies,
        _MIN_SHAPE_JUMP,
    ) | _find_excursions(
        lambda first, second: np.abs(log_area[first] - log_area[second]),
        runs,
        movies,
        _MIN_AREA_JUMP,
    )
    return is_jump


def get_outline_jumps(shapes: pd.DataFrame, polygons: Polygons) -> np.ndarray:
    """Return the column ``outline_jump`` of ``shapes``, or compute it if there is none."""
    if "outline_jump" in shapes:
        return np.asarray(shapes["outline_jump"].to_numpy(bool, na_value=False))
    area = shapes["area"].to_numpy(float) if "area" in shapes else np.ones(len(shapes))
    return find_outline_jumps(shapes, polygons, area, np.ones(len(shapes), bool))


def _find_excursions(
    compute_distances: _DistanceFunction, runs: np.ndarray, movies: np.ndarray, min_jump: float
) -> np.ndarray:
    """Return a mask of the indices that jump by at least ``min_jump``, and return."""
    starts = np.flatnonzero(runs[1:] == runs[:-1])
    steps = np.full(len(runs), np.nan)  # from each index to the next; NaN at the end of a run
    steps[starts] = compute_distances(starts, starts + 1)
    by_run = pd.Series(steps).groupby(runs)
    median_steps = np.where(
        by_run.transform("count") >= _MIN_TRACK_STEPS,
        by_run.transform("median"),
        pd.Series(steps).groupby(movies).transform("median"),
    )
    is_jump = np.zeros(len(runs), bool)
    for length, min_steps in _MIN_JUMP_STEPS.items():
        before = np.flatnonzero(runs[: -length - 1] == runs[length + 1 :])
        sizes = np.minimum(steps[before], steps[before + length])
        is_large = sizes > np.maximum(min_steps * median_steps[before], min_jump)
        # The step to or from a shorter jump is already explained.
        is_large &= ~is_jump[before] & ~is_jump[before + length + 1]
        before, sizes = before[is_large], sizes[is_large]
        net_changes = compute_distances(before, before + length + 1)
        for offset in range(1, length + 1):
            is_jump[before[sizes > _MIN_RETURN_RATIO * net_changes] + offset] = True

    is_large_step = steps > np.maximum(_MIN_END_JUMP_STEPS * median_steps, min_jump)
    is_first, is_last = np.diff(runs, prepend=0) != 0, np.isnan(steps)
    is_jump |= is_first & is_large_step & (steps > _MIN_END_RATIO * np.roll(steps, -1))
    is_final_jump = is_large_step & (steps > _MIN_END_RATIO * np.roll(steps, 1))
    is_jump |= is_last & np.roll(is_final_jump, 1)
    return is_jump


def _compute_spectra(polygons: Polygons, rows: np.ndarray) -> np.ndarray:
    """Return the `_HARMONICS` of the nodes of ``rows``, scaled to unit norm."""
    from scipy import fft

    def compute_chunk(chunk: slice) -> np.ndarray:
        nodes = resample_polygons(polygons.take(rows[chunk]))[:, ::_NODE_STRIDE]
        spectra = fft.fft(nodes)[:, _HARMONICS]
        return np.asarray(spectra / np.linalg.norm(spectra, axis=1, keepdims=True))

    return np.concatenate(list(map_tasks(compute_chunk, split_range(len(rows), _CHUNK_SIZE))))


def _compare_spectra(spectra: np.ndarray, first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the RMS distance of each pair of outlines at the best start point and rotation."""
    from scipy import fft

    def compute_chunk(chunk: slice) -> np.ndarray:
        products = np.zeros((len(first[chunk]), _SHIFT_COUNT), np.complex64)
        products[:, _HARMONICS] = spectra[first[chunk]] * spectra[second[chunk]].conj()
        correlations = np.abs(fft.fft(products, overwrite_x=True)).max(axis=1)
        return np.asarray(np.sqrt(np.maximum(2 - 2 * correlations, 0)))

    chunks = map_tasks(compute_chunk, split_range(len(first), _CHUNK_SIZE))
    return np.concatenate([np.empty(0), *chunks])
