"""Track numbers: assignment from links or from the input, splitting and length filtering."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from shapespace.geometry.polygons import PolygonMeasurements, measure_polygons
from shapespace.tracking import reasons
from shapespace.tracking.detections import Detections
from shapespace.tracking.lineage import find_clumps, reject_false_divisions
from shapespace.tracking.linking import (
    MAX_STEP_LENGTH,
    MIN_JACCARD,
    Links,
    OverlapLinks,
    Overlaps,
    compute_step_lengths,
    find_chain_starts,
    find_overlaps,
    link_by_name,
    link_by_overlap,
)
from shapespace.tracking.polygons import find_superimposed_outlines

_MIN_CONFIDENT_JACCARD = 0.25
_MAX_CONTRADICTED_FRACTION = 0.02  # an external tracker is occasionally better than overlap

_NAMES_ARE_TRACKS_NOTE = (
    "Labels or names follow the cells from frame to frame, so they are the tracks."
)


class _MovieLinks(NamedTuple):
    links: Links | None  # None if the movie cannot be tracked
    requested_tracks: np.ndarray  # the input's track number per object, or -1
    note: str
    is_clump: np.ndarray | bool = False


def assign_tracks(
    detections: Detections, *, stills: bool = False, trust_tracks: bool = False
) -> Detections:
    """Set ``track``, ``parent`` and ``clump`` in each movie, and split the tracks at gaps.

    The names in ``source_track`` define the tracks if ``trust_tracks`` is True, or if they recur
    and agree with the overlap of consecutive frames. Otherwise cells are linked by overlap.
    If ``stills`` is True, no object gets a track.
    """
    track, parent = np.full((2, len(detections)), -1)
    is_clump, notes = np.zeros(len(detections), bool), list(detections.notes)
    frames = detections.table["frame"].to_numpy()
    # A second outline of a cell must not take its link or be detected as its daughter.
    is_copy = detections.table["reason"].isin([reasons.DUPLICATE, reasons.OTHER_PLANE]).to_numpy()
    for movie_rows in detections.table.groupby("movie", dropna=False).indices.values():
        rows = movie_rows[~is_copy[movie_rows]]
        if stills or not len(rows) or np.ptp(frames[rows]) == 0:
            continue
        movie = detections if len(rows) == len(detections) else detections.take(rows)
        links, requested_tracks, note, is_clump[rows] = _link_movie(
            movie, trust_tracks=trust_tracks
        )
        if links is not None:
            track[rows], parent[rows] = _number_tracks(
                links, requested_tracks, frames[rows], movie.kept
            )
        notes.append(note)
    detections = replace(detections, notes=tuple(dict.fromkeys(notes))).assign(clump=is_clump)
    return split_at_gaps(detections.with_tracks(track, parent))


def split_at_gaps(detections: Detections) -> Detections:
    """Assign a new track number to each run that follows a missing or excluded frame.

    A frame in which the cell is interpolated is excluded too, but it connects the runs.
    """
    table = detections.table
    track = table["track"].to_numpy(np.int64, na_value=-1).copy()
    parent = table["parent"].to_numpy(np.int64, na_value=-1)
    movie, frame = pd.factorize(table["movie"], use_na_sentinel=False)[0], table["frame"].to_numpy()
    is_interpolated = (table["reason"] == reasons.INTERPOLATED).to_numpy(bool)
    rows = np.flatnonzero((detections.kept | is_interpolated) & (track >= 0))
    rows = rows[np.lexsort((frame[rows], track[rows], movie[rows]))]
    is_same_track = (np.diff(movie[rows]) == 0) & (np.diff(track[rows]) == 0)
    follows_gap = np.append(False, is_same_track & (np.diff(frame[rows]) > 1))
    if not follows_gap.any():
        return detections
    starts_run = np.append(True, ~is_same_track) | follows_gap
    runs = pd.DataFrame({"movie": movie[rows], "track": track[rows], "follows_gap": follows_gap})
    runs = runs[starts_run]
    max_track = pd.Series(track).groupby(movie).max().to_numpy()[runs["movie"]]
    unused_tracks = max_track + runs.groupby("movie")["follows_gap"].cumsum()
    runs["new_track"] = unused_tracks.where(runs["follows_gap"], runs["track"])
    # A division connects the last run of the mother to the first run of each daughter.
    last_runs = runs.groupby(["movie", "track"])["new_track"].last()
    parent_keys = pd.MultiIndex.from_arrays([movie, parent])
    new_parent = last_runs.reindex(parent_keys, fill_value=-1).to_numpy()
    parent = np.where(new_parent >= 0, new_parent, parent)
    run_indices = np.cumsum(starts_run) - 1
    track[rows] = runs["new_track"].to_numpy()[run_indices]
    parent[rows[runs["follows_gap"].to_numpy()[run_indices]]] = -1
    return detections.with_tracks(track, parent)


def drop_short_tracks(detections: Detections, min_frames: int | np.ndarray) -> Detections:
    """Exclude tracks with fewer than ``min_frames`` included objects.

    Movies shorter than ``min_frames`` are exempt. An array has one threshold per object.
    """
    table = detections.table[["movie", "track", "frame"]].assign(kept=detections.kept)
    track_length = table.groupby(["movie", "track"], dropna=False)["kept"].transform("sum")
    movie_length = table.groupby("movie", dropna=False)["frame"].transform("nunique")
    is_short = table["track"].notna() & (track_length < min_frames) & (movie_length >= min_frames)
    return detections.exclude(is_short.to_numpy(bool), reasons.SHORT_TRACK)


def split_lineage_graph(
    edges: np.ndarray, frames: np.ndarray, lineage_ids: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Split an external tracker's graph into tracks at each division and merge.

    Parameters
    ----------
    edges
        Pairs of linked rows in either order, shape (n_edges, 2).
    frames
        The frame of each object.
    lineage_ids
        The tracker's number for each object's connected component, or -1. The earliest branch
        retains this number.

    Returns
    -------
    track, parent
        One integer per object; ``parent`` is -1 where there is none.
    """
    # A manually added link may point backwards in time.
    edges = np.take_along_axis(edges, np.argsort(frames[edges], axis=1), axis=1)
    sources, targets = edges[frames[edges[:, 0]] < frames[edges[:, 1]]].T
    is_split, is_merge = (np.bincount(rows)[rows] > 1 for rows in (sources, targets))
    is_continuation, is_division = ~is_split & ~is_merge, is_split & ~is_merge
    previous, mother = np.full((2, len(frames)), -1)
    previous[targets[is_continuation]] = sources[is_continuation]
    mother[targets[is_division]] = sources[is_division]
    return _number_tracks(
        Links(previous, mother), lineage_ids, frames, np.ones(len(frames), bool), min_new_track=0
    )


def _link_movie(movie: Detections, *, trust_tracks: bool) -> _MovieLinks:
    """Link the objects of one movie by ``source_track`` or by overlap; see `assign_tracks`."""
    names, frames = movie.table["source_track"], movie.table["frame"].to_numpy()
    name_codes = pd.factorize(names.mask(names.fillna("") == ""))[0]
    requested_tracks = _parse_track_numbers(names)
    measurements = measure_polygons(movie.polygons)
    is_unnamed = name_codes < 0
    if trust_tracks and not is_unnamed.all():
        links = link_by_name(name_codes, measurements, frames)
        return _MovieLinks(links, requested_tracks, "Tracks are those that the input gives.")
    name_links = None
    if _could_names_be_tracks(name_codes, frames):
        name_links = link_by_name(name_codes, measurements, frames)
    if find_superimposed_outlines(measurements, frames).mean() > 0.5:
        if name_links is not None:
            return _MovieLinks(name_links, requested_tracks, _NAMES_ARE_TRACKS_NOTE)
        note = "The outlines of a frame lie on top of each other, so they were not tracked."
        return _MovieLinks(None, requested_tracks, note)

    # An object that is too small must not take a cell's link or be detected as its daughter.
    is_too_small = (movie.table["reason"] == reasons.TOO_SMALL).to_numpy(bool)
    measurements = measurements._replace(
        signed_area=np.where(is_too_small, np.nan, measurements.signed_area)
    )
    overlaps = find_overlaps(movie.polygons, measurements, frames)
    overlap_links = link_by_overlap(overlaps, measurements, frames)
    splits = Links(overlap_links.previous, overlap_links.split_from)
    if name_links is None or not _do_links_agree(
        name_links, overlap_links, overlaps, measurements, frames, requested_tracks
    ):
        cause = "" if is_unnamed.all() else "Labels or names do not follow the cells. "
        note = f"{cause}Cells were linked into tracks by overlap."
        links, requested_tracks = splits, np.full(len(movie), -1)
    else:
        links, note = _combine_links(name_links, overlap_links, is_unnamed), _NAMES_ARE_TRACKS_NOTE
    # The tracker may have left the mother's name on one daughter, so the splits are classified too.
    divisions = reject_false_divisions(splits, overlap_links, movie.polygons, measurements)
    is_clump = find_clumps(overlap_links, divisions.mother, measurements.area)
    links = reject_false_divisions(links, overlap_links, movie.polygons, measurements)
    return _MovieLinks(links, requested_tracks, note, is_clump)


def _combine_links(name_links: Links, overlap_links: OverlapLinks, is_unnamed: np.ndarray) -> Links:
    """Add to ``name_links`` those of unnamed objects, and of daughters that have new names."""
    previous = np.where(
        is_unnamed & is_unnamed[overlap_links.previous], overlap_links.previous, name_links.previous
    )
    is_new_cell = (previous < 0) & (name_links.mother < 0)
    is_new_cell &= ~np.isin(overlap_links.split_from, previous[previous >= 0])
    return Links(previous, np.where(is_new_cell, overlap_links.split_from, name_links.mother))


def _number_tracks(
    links: Links,
    requested_tracks: np.ndarray,
    frames: np.ndarray,
    is_included: np.ndarray,
    *,
    min_new_track: int = 1,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the track and parent number of each object.

    If several chains of links request one number, it goes to the earliest chain with an included
    object. The others get unused numbers of at least ``min_new_track``.
    """
    chain_starts = find_chain_starts(links.previous)
    start_rows = np.unique(chain_starts)
    is_excluded_chain = ~np.isin(start_rows, chain_starts[is_included])
    start_rows = start_rows[np.lexsort((frames[start_rows], is_excluded_chain))]
    chain_tracks = requested_tracks[start_rows]
    needs_number = (chain_tracks < 0) | pd.Series(chain_tracks).duplicated().to_numpy()
    first_unused = max(requested_tracks.max() + 1, min_new_track)
    chain_tracks[needs_number] = first_unused + np.arange(needs_number.sum())
    track = np.empty(len(chain_starts), np.int64)
    track[start_rows] = chain_tracks
    track, mother = track[chain_starts], links.mother[chain_starts]
    return track, np.where(mother < 0, -1, track[mother])


def _parse_track_numbers(names: pd.Series) -> np.ndarray:
    """Parse each name as a non-negative integer; -1 where it is not one."""
    codes, unique_names = pd.factorize(names)
    pattern = r"^\s*([0-9]{1,15})(?:\.0*)?\s*$"
    digits = pd.Series(unique_names, dtype="string").str.extract(pattern)[0]
    numbers = np.append(digits.fillna("-1").astype("int64"), -1)  # a missing name has code -1
    return np.asarray(numbers[codes])


def _could_names_be_tracks(name_codes: np.ndarray, frames: np.ndarray) -> bool:
    """Return whether some name recurs, and every name is unique in its first frame."""
    named = pd.DataFrame({"code": name_codes, "frame": frames})[name_codes >= 0]
    is_first_frame = named["frame"] == named.groupby("code")["frame"].transform("min")
    return not is_first_frame.all() and not named["code"][is_first_frame].duplicated().any()


def _do_links_agree(
    name_links: Links,
    overlap_links: OverlapLinks,
    overlaps: Overlaps,
    measurements: PolygonMeasurements,
    frames: np.ndarray,
    label_numbers: np.ndarray,
) -> bool:
    """Return whether ``overlap_links`` confirm ``name_links``."""
    sources, targets, _, jaccard = overlaps
    is_name_link = (name_links.previous[targets] == sources) | (
        name_links.mother[targets] == sources
    )
    is_confident = (overlap_links.previous[targets] == sources) & (
        jaccard >= _MIN_CONFIDENT_JACCARD
    )
    if (is_confident & is_name_link).sum() < is_confident.sum() / 2:
        return False
    name_jaccard = np.zeros(len(frames))
    name_jaccard[targets[is_name_link]] = jaccard[is_name_link]
    # A name link is contradicted if either end has a much better overlap with another object.
    is_conflict = is_confident & ~is_name_link
    source_conflict, target_conflict = np.zeros((2, len(frames)))
    source_conflict[sources[is_conflict]] = jaccard[is_conflict]
    target_conflict[targets[is_conflict]] = jaccard[is_conflict]
    link_targets = np.flatnonzero(name_links.previous >= 0)
    link_sources = name_links.previous[link_targets]
    conflict_jaccard = np.maximum(source_conflict[link_sources], target_conflict[link_targets])
    is_contradicted = conflict_jaccard > 2 * name_jaccard[link_targets]
    if not _is_numbered_per_frame(label_numbers, frames):
        return bool(is_contradicted.sum() <= _MAX_CONTRADICTED_FRACTION * len(link_targets))
    # Among slow cells, a long step means that a cell left and a new one received its number.
    are_cells_slow = (name_jaccard[link_targets] >= MIN_JACCARD).sum() > 0.75 * len(link_targets)
    is_long_step = compute_step_lengths(measurements, link_sources, link_targets) > MAX_STEP_LENGTH
    return not (is_contradicted | (are_cells_slow & is_long_step)).any()


def _is_numbered_per_frame(label_numbers: np.ndarray, frames: np.ndarray) -> bool:
    """Return whether each frame numbers its objects from 0 or 1, as segmentation programs do."""
    by_frame = pd.Series(label_numbers).groupby(frames)
    # Some numbers may be missing, where small cells or border cells were removed.
    return bool(label_numbers.min() >= 0 and by_frame.size().sum() >= 0.9 * by_frame.max().sum())
