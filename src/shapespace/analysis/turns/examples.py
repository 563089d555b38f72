"""Modes of turning, found by clustering, and montages of example turns."""

from collections.abc import Callable
from typing import Literal, NamedTuple

import cv2
import numpy as np
import pandas as pd

from shapespace.analysis.turns.checks import CheckedEvents
from shapespace.analysis.turns.paths import CentroidPaths
from shapespace.analysis.turns.result import Montage
from shapespace.analysis.turns.sequences import TrackSequences
from shapespace.outlines.outlines import Outlines

# Takes a movie and a frame number, and returns an 8-bit greyscale image or None.
type FrameReader = Callable[[str, int], np.ndarray | None]
type ElongationProfile = Literal[
    "falls_then_rises", "rises", "falls", "stays_high", "stays_low", "stays_average"
]

_PROFILE_MINUTES = (-45.0, -30.0, -15.0, 0.0, 15.0, 30.0)  # relative to the turn
_PROFILE_VALUES = ("elongation", "solidity", "dc1", "dc2")
_MAX_MODES = 4  # the number that the paper distinguishes visually
_MIN_TURNS_PER_MODE = 5  # on average
_MAX_CLUSTERED_TURNS = 3000
_PROFILE_THRESHOLD = 0.5  # the smallest change that counts, in SDs of all shapes

_MAX_EVENT_EXAMPLES = 4
_STILL_SIZE = 100  # pixels; small enough for stills to be stored with the results
_STILL_PADDING = 1.15  # the side of a still divided by the extent of the largest outline
_PATH_MINUTES = 120.0  # the length of a montage's path before and after the turn


class TurnModes(NamedTuple):
    """A clustering of real turns."""

    labels: np.ndarray  # each turn's mode, from 1 by descending size; 0 if it was not clustered
    summary: pd.DataFrame  # `TurnAnalysis.modes`
    central_turns: np.ndarray  # the point index of the turn nearest to each mode's centre


class MontageFrames(NamedTuple):
    """The point indices, all in one run, that a montage shows."""

    turn: int
    stills: np.ndarray


def cluster_turns(
    sequences: TrackSequences, turns: np.ndarray, rng: np.random.Generator
) -> TurnModes:
    """Cluster ``turns`` by k-means on their `_PROFILE_VALUES` at `_PROFILE_MINUTES`.

    ``turns`` are point indices. A turn too near an end of its run is not clustered.
    """
    from scipy.cluster.vq import kmeans, vq

    indices, is_complete = _get_profile_indices(sequences.paths, turns)
    complete_turns = np.flatnonzero(is_complete)
    labels = np.zeros(len(turns), np.int64)
    mode_count = min(_MAX_MODES, len(complete_turns) // _MIN_TURNS_PER_MODE)
    if mode_count < 2:
        return TurnModes(labels, pd.DataFrame(), turns[:0])

    series = [sequences.values[name] for name in _PROFILE_VALUES]
    means = np.array([values.mean() for values in series])
    scales = np.array([values.std() or 1.0 for values in series])
    scales[2:] = scales[2:].max()  # one scale for dc1 and dc2 preserves distances on the map
    profiles = np.stack([values[indices[is_complete]] for values in series], axis=1)
    profiles = (profiles - means[:, None]) / scales[:, None]
    vectors = profiles.reshape(len(profiles), -1)
    sample = rng.permutation(vectors)[:_MAX_CLUSTERED_TURNS]
    centres, _ = kmeans(sample, mode_count, iter=8, seed=rng)
    clusters, distances = vq(vectors, centres)

    sizes = np.bincount(clusters)
    clusters_by_size = np.argsort(-sizes, kind="stable")[: np.count_nonzero(sizes)]
    rows, central_turns = [], []
    for mode, cluster in enumerate(clusters_by_size, 1):
        members = np.flatnonzero(clusters == cluster)
        labels[complete_turns[members]] = mode
        central_turns.append(turns[complete_turns[members[distances[members].argmin()]]])
        elongation, solidity = profiles[members, :2].mean(axis=0)
        rows.append(
            {
                "mode": mode,
                "elongation_profile": _classify_elongation(elongation),
                "is_concave": solidity[_PROFILE_MINUTES.index(0)] < -_PROFILE_THRESHOLD,
                "turns": len(members),
                "share": len(members) / len(vectors),
            }
        )
    return TurnModes(labels, pd.DataFrame(rows), np.array(central_turns))


def _get_profile_indices(paths: CentroidPaths, turns: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each turn's point indices at `_PROFILE_MINUTES`, and whether all are in its run."""
    run = paths.run[turns]
    offsets = np.rint(_PROFILE_MINUTES / paths.frame_interval[run, None]).astype(np.int64)
    indices = turns[:, None] + offsets
    return indices, (indices[:, 0] >= paths.bounds[run]) & (indices[:, -1] < paths.bounds[run + 1])


def _classify_elongation(elongation: np.ndarray) -> ElongationProfile:
    """Classify a mode's mean ``elongation`` over time, in SDs from the mean of all shapes."""
    falls, rises = elongation[[0, -1]] - elongation.min() > _PROFILE_THRESHOLD
    if rises:
        return "falls_then_rises" if falls else "rises"
    if falls:
        return "falls"
    if elongation.mean() > _PROFILE_THRESHOLD:
        return "stays_high"
    return "stays_low" if elongation.mean() < -_PROFILE_THRESHOLD else "stays_average"


def select_mode_examples(paths: CentroidPaths, modes: TurnModes) -> list[MontageFrames]:
    """Select the stills at `_PROFILE_MINUTES` around the central turn of each mode."""
    indices, _ = _get_profile_indices(paths, modes.central_turns)
    return [
        MontageFrames(turn, stills)
        for turn, stills in zip(modes.central_turns, indices, strict=True)
    ]


def select_event_examples(
    paths: CentroidPaths, states: np.ndarray, events: CheckedEvents, rng: np.random.Generator
) -> list[MontageFrames]:
    """Select random events that pass an angle check, with up to six stills each.

    Events that are far enough from the ends of their run are preferred.
    """
    candidates = rng.permutation(np.flatnonzero(events.is_turn))
    _, is_complete = _get_profile_indices(paths, events.first[candidates])
    dwell_starts = np.flatnonzero(np.diff(states, prepend=-1))
    examples = []
    for event in candidates[np.argsort(~is_complete, kind="stable")][:_MAX_EVENT_EXAMPLES]:
        first, last = events.first[event], events.last[event]
        run = paths.run[first]
        previous_dwell_start = dwell_starts[max(np.searchsorted(dwell_starts, first) - 1, 0)]
        step = paths.count_frames(15)[run]
        stills = [
            previous_dwell_start - 2 * step,
            previous_dwell_start - 1,
            (previous_dwell_start + first) // 2,
            first,
            last + step,
            last + 3 * step,
        ]
        clipped = np.clip(stills, paths.bounds[run], paths.bounds[run + 1] - 1)
        examples.append(MontageFrames(first, np.unique(clipped)))
    return examples


def create_montage(
    selection: MontageFrames,
    sequences: TrackSequences,
    outlines: Outlines,
    state_names: np.ndarray,
    read_frame: FrameReader | None,
) -> Montage:
    """Collect the path, outlines and image crops of ``selection``.

    ``state_names`` has the decoded state of each row of the shapes table. The montage has images
    only if ``read_frame`` returns one for every still.
    """
    paths, (turn, stills) = sequences.paths, selection
    run = paths.run[turn]
    margin_frames = paths.count_frames(_PATH_MINUTES)[run]
    indices = np.arange(
        max(paths.bounds[run], min(stills[0], turn - margin_frames)),
        min(paths.bounds[run + 1], max(stills[-1], turn + margin_frames) + 1),
    )
    path = sequences.get_identifiers(indices, "shape_id", "frame", "x", "y", "dc1", "dc2").assign(
        state=state_names[sequences.rows[indices]],
        minutes=(indices - turn) * paths.frame_interval[run],
    )
    path_rows, shape_rows = stills - indices[0], sequences.rows[stills]
    metadata = outlines.table.iloc[shape_rows[0]]
    pixel_size = np.array([metadata["pixel_width"], metadata["pixel_height"]], float)
    polygons = [outlines.polygons.take([row]).vertices * pixel_size for row in shape_rows]
    side_length = _STILL_PADDING * float(max(np.ptp(polygon, axis=0).max() for polygon in polygons))
    crops = []
    for frame, polygon in zip(path["frame"][path_rows], polygons, strict=True):
        image = read_frame(str(metadata["movie"]), int(frame)) if read_frame else None
        if image is None:
            break
        centre = compute_box_centre(polygon)
        crops.append(_crop_image(image, centre / pixel_size, side_length / pixel_size))
    images = np.stack(crops) if len(crops) == len(polygons) else None
    return Montage(str(metadata["length_unit"]), side_length, path, path_rows, polygons, images)


def compute_box_centre(vertices: np.ndarray) -> np.ndarray:
    """Return the centre of the bounding box of ``vertices``, on which a still is centred."""
    return np.asarray((vertices.min(axis=0) + vertices.max(axis=0)) / 2)


def _crop_image(image: np.ndarray, centre: np.ndarray, size: np.ndarray) -> np.ndarray:
    """Resample a window to `_STILL_SIZE`. ``centre`` and ``size`` are x, y in pixels.

    Parts of the window outside ``image`` are black.
    """
    # Oversample and then average, because a direct warp would alias a large cell.
    sample_count = _STILL_SIZE * int(np.ceil(size.max() / _STILL_SIZE))
    step = size / sample_count
    window_to_image = np.column_stack([np.diag(step), centre - size / 2 + step / 2])
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    window = cv2.warpAffine(image, window_to_image, (sample_count, sample_count), flags=flags)
    return cv2.resize(window, (_STILL_SIZE, _STILL_SIZE), interpolation=cv2.INTER_AREA)
