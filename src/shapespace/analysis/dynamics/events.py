"""Directions of change on the map, tail events, and passages between regions."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from shapespace.analysis.dynamics.motion import Motion, compute_directions
from shapespace.analysis.groups.conditions import NUMBERED_REGION_KINDS
from shapespace.analysis.regions.geometric import GridRegions
from shapespace.core.errors import InputError
from shapespace.settings import TAILED, DynamicsOptions
from shapespace.stats.descriptive import compute_label_means

PETAL_COUNT = 12
SECTORS = ("right", "up", "left", "down")  # on the map: ±45° about each axis
TAIL_EVENTS = ("elongation", "retraction")
PASSAGE_DIRECTIONS = ("outward", "return")
_MIN_TAILED_IRREGULARITY = 0.9  # the farthest point is at 1.9 radii of a disc of equal area
_MAX_TAILED_SOLIDITY = 0.85  # excludes cells that are elongated but convex
_MIN_TAIL_CHANGE = 0.25  # in equivalent radii; smaller changes are fluctuations


def assign_sectors(directions: np.ndarray, sector_count: int) -> np.ndarray:
    """Return the sector of each direction in degrees, or -1 for NaN. Sector 0 is centred on 0°."""
    sectors = np.ceil(directions * sector_count / 360 - 0.5) % sector_count
    return np.asarray(np.nan_to_num(sectors, nan=-1), np.intp)


def count_directions(steps: pd.DataFrame, grid: GridRegions, groups: pd.Series) -> pd.DataFrame:
    """Return the rose-plot data: one row per group, grid region and direction that has steps.

    A step belongs to the region where it starts. ``share`` is relative to the group's steps there.
    """
    columns, rows = grid.assign_slices(steps.filter(["dc1", "dc2"]).to_numpy(float))
    petals = assign_sectors(steps["direction"].to_numpy(), PETAL_COUNT)
    keys = {
        "group": groups,
        "grid_region": (rows - 1) * grid.n_columns + columns,
        "direction": petals * 360 / PETAL_COUNT,
    }
    moving_steps = pd.DataFrame(keys | {"speed": steps["map_speed"]})[petals >= 0]
    speeds = moving_steps.groupby(list(keys), dropna=False)["speed"]
    roses = speeds.agg(steps="size", map_speed="mean")
    totals = roses["steps"].groupby(level=[0, 1], dropna=False).transform("sum")
    return roses.assign(share=roses["steps"] / totals).reset_index()


def direction_events(motion: Motion, inside: ArrayLike) -> pd.DataFrame:
    """Find the sequences of steps that start in a region and point into one sector of the map.

    Parameters
    ----------
    motion : Motion
        The result of `follow_tracks`.
    inside : array_like of bool, shape (n_shapes,)
        Whether each row of the shapes table is in the region.

    Returns
    -------
    pandas.DataFrame
        One row per event: the identifiers of its first shape, ``event`` ("right", "up", "left" or
        "down", each ±45°), ``duration`` in ``time_unit``, ``distance`` on the first two
        coordinates, and ``speed`` (equal to ``map_speed``) in map units per ``time_unit``.
    """
    map_steps = motion.compute_step_changes(motion.map_points)
    starts_inside = np.asarray(inside, bool)[motion.order.rows[motion.step_starts]]
    sectors = assign_sectors(compute_directions(map_steps), len(SECTORS))
    step_kinds = np.where(starts_inside, sectors, -1)
    return _merge_steps(motion, step_kinds, SECTORS, np.linalg.norm(map_steps, axis=1))[0]


def tail_events(motion: Motion, inside: ArrayLike | None = None) -> pd.DataFrame:
    """Find the elongations and retractions of tails.

    Tail length is ``radius_max``, the distance from the centroid to the tip. Map distance is not
    linear in tail length, and the cell's total length would include ruffling at its front.

    Parameters
    ----------
    motion : Motion
        The result of `follow_tracks`, for a table that includes the features.
    inside : array_like of bool, shape (n_shapes,), optional
        The rows of the shapes table to search. By default the shapes with a tail.

    Returns
    -------
    pandas.DataFrame
        One row per event: the identifiers of its first shape, ``event`` ("elongation" or
        "retraction"), ``duration`` in ``time_unit``, ``distance`` in ``length_unit``, ``speed`` in
        ``length_unit`` per ``time_unit``, and ``map_speed``.
    """
    mask = find_tailed_shapes(motion.shapes) if inside is None else np.asarray(inside, bool)
    # Exclude a step that leaves the region: it can include a pause after the end of the event.
    lengths = np.where(mask[motion.order.rows], motion.get_column("radius_max"), np.nan)
    changes = motion.compute_step_changes(lengths)
    step_kinds = np.select([changes > 0, changes < 0], [0, 1], -1)
    events, event_starts = _merge_steps(motion, step_kinds, TAIL_EVENTS, np.abs(changes))
    equivalent_radii = np.sqrt(motion.get_column("area")[event_starts] / np.pi)
    return events[events["distance"] >= _MIN_TAIL_CHANGE * equivalent_radii].reset_index(drop=True)


def find_passages(motion: Motion, origin: ArrayLike, destination: ArrayLike) -> pd.DataFrame:
    """Find the passages from leaving one region to next entering another.

    A passage contains no return to ``origin`` and no missing frame.

    Parameters
    ----------
    motion : Motion
        The result of `follow_tracks`.
    origin, destination : array_like of bool, shape (n_shapes,)
        Whether each row of the shapes table is in the region. A shape in both counts as in neither.

    Returns
    -------
    pandas.DataFrame
        One row per passage: the identifiers of its last shape in ``origin``, ``duration`` in
        ``time_unit``, ``path_length`` on the first two coordinates, and ``speed``, their ratio.
    """
    # -1 in the origin, +1 in the destination, otherwise 0.
    sides = np.asarray(destination, bool).astype(int) - np.asarray(origin, bool)
    sides, runs = sides[motion.order.rows], motion.order.run
    visits = np.flatnonzero(sides)
    starts, ends = visits[:-1], visits[1:]
    is_passage = (sides[starts] < sides[ends]) & (runs[starts] == runs[ends])
    starts, ends = starts[is_passage], ends[is_passage]
    path = motion.compute_cumulative_path(motion.map_points)
    durations, lengths = motion.times[ends] - motion.times[starts], path[ends] - path[starts]
    return motion.get_labels(starts, "shape_id", "frame").assign(
        duration=durations, path_length=lengths, speed=lengths / durations
    )


def find_two_way_passages(motion: Motion, region_masks: dict[str, np.ndarray]) -> pd.DataFrame:
    """Return the passages in both directions between two named regions; no rows without regions."""
    regions = list(region_masks.items()) or [("", np.zeros(len(motion.shapes), bool))] * 2
    tables = [
        find_passages(motion, origin_mask, destination_mask).assign(
            passage=direction, origin=origin, destination=destination
        )
        for direction, (origin, origin_mask), (destination, destination_mask) in zip(
            PASSAGE_DIRECTIONS, regions, regions[::-1], strict=True
        )
    ]
    return pd.concat([table for table in tables if len(table)] or tables[:1], ignore_index=True)


def find_tailed_shapes(shapes: pd.DataFrame) -> np.ndarray:
    """Return a mask of the shapes whose features indicate a long, thin protrusion."""
    is_long = shapes["irregularity"] >= _MIN_TAILED_IRREGULARITY
    return np.asarray((is_long & (shapes["solidity"] <= _MAX_TAILED_SOLIDITY)).to_numpy(bool))


def parse_numbered_region(region: str) -> tuple[str, int] | None:
    """Return the column and number of a name such as "cluster:2", or None for any other name."""
    kind, _, number = region.partition(":")
    return (kind, int(number)) if kind in NUMBERED_REGION_KINDS and number.isdecimal() else None


def resolve_region(shapes: pd.DataFrame, region: str, setting: str) -> np.ndarray:
    """Return the mask of the shapes in ``region``, which is the value of ``setting``.

    Raises `InputError` if the region does not exist, or is numbered and empty.
    """
    if f"in_{region}" in shapes:
        return np.asarray(shapes[f"in_{region}"].to_numpy(bool))
    if region == TAILED:
        return find_tailed_shapes(shapes)
    if (numbered := parse_numbered_region(region)) and numbered[0] in shapes:
        kind, number = numbered
        mask: np.ndarray = (shapes[kind] == number).to_numpy(bool)
        if mask.any():
            return mask
        cause = f"no shape is in {region}, and the highest {kind} in use is {shapes[kind].max()}"
    else:
        cause = f"there is no region {region!r}"
    raise InputError(
        f"The setting {setting}={region!r} is not valid: {cause}. Set it to {TAILED}, a drawn "
        "region's name, grid_region:N, som_region:N or cluster:N, or reset it with "
        f"--{setting.replace('_', '-')} default."
    )


def resolve_passage_regions(
    shapes: pd.DataFrame, options: DynamicsOptions
) -> dict[str, np.ndarray]:
    """Return the masks of the two ends of the passages by name, or {} without two distinct ends."""
    origin, destination = options.passage_from, options.passage_to
    if "som_region" in shapes:
        origin = origin or f"som_region:{shapes['som_region'].min()}"
        destination = destination or f"som_region:{shapes['som_region'].max()}"
    if not origin or not destination or origin == destination:
        return {}
    return {
        origin: resolve_region(shapes, origin, "passage_from"),
        destination: resolve_region(shapes, destination, "passage_to"),
    }


def _merge_steps(
    motion: Motion, step_kinds: np.ndarray, kind_names: Sequence[str], distances: np.ndarray
) -> tuple[pd.DataFrame, np.ndarray]:
    """Merge consecutive steps of one kind into events; return them and their start indices.

    ``step_kinds`` (an index into ``kind_names``, or -1) and ``distances`` have one value per step.
    """
    steps = np.flatnonzero(step_kinds >= 0)
    indices, kinds, distances = motion.step_starts[steps], step_kinds[steps], distances[steps]
    is_event_start = (np.diff(indices, prepend=-2) != 1) | (np.diff(kinds, prepend=-1) != 0)
    event_of_step, event_count = is_event_start.cumsum() - 1, int(is_event_start.sum())
    durations = motion.compute_step_changes(motion.times)[steps]
    map_distances = np.linalg.norm(motion.compute_step_changes(motion.map_points)[steps], axis=1)
    events = motion.get_labels(indices[is_event_start], "shape_id", "frame").assign(
        event=pd.array(list(kind_names), dtype="string").take(kinds[is_event_start]),
        duration=np.bincount(event_of_step, durations, event_count),
        distance=np.bincount(event_of_step, distances, event_count),
        speed=compute_label_means(event_of_step, distances / durations, event_count),
        map_speed=compute_label_means(event_of_step, map_distances / durations, event_count),
    )
    return events, indices[is_event_start]
