"""A complete simulated experiment, with its ground truth."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np
import pandas as pd

from shapespace.core.errors import InputError
from shapespace.core.parallel import run_tasks, split_range
from shapespace.geometry.polygons import Polygons
from shapespace.outlines.outlines import Outlines
from shapespace.simulate.behaviour import (
    CONTROL,
    KNOCK_DOWN,
    STATES,
    TAIL_PHASES,
    CellParameters,
    Condition,
    simulate_behaviour,
    simulate_trajectories,
)
from shapespace.simulate.morphology import simulate_outlines
from shapespace.tracking.detections import Detections

_TRACK_MARGIN_PX = 4  # on each side of a track's bounding box


@dataclass(frozen=True)
class Variation:
    """The SD of the logarithm of each `Condition` parameter, at each level of the design."""

    replicate: float = 0.06  # common to all conditions of one replicate
    dish: float = 0.03  # one condition in one replicate
    movie: float = 0.04
    cell: float = 0.12


@dataclass(frozen=True, eq=False)
class Simulation:
    """The result of `simulate_experiment`.

    Attributes
    ----------
    polygons : Polygons
        The cell outlines, in pixels.
    table : pandas.DataFrame
        The ground truth, a row per polygon: ``movie``, ``condition``, ``replicate``, ``track``
        (from 1 in each movie), ``frame``, ``time`` (min), the centroid ``x`` and ``y`` (µm),
        ``state``, ``polarity`` (0 to 1), ``heading`` (degrees from +x towards +y), ``is_turn``,
        ``turn_angle`` (signed degrees), ``length`` (µm from the rear tip to the farthest point),
        ``tail_length`` (µm beyond the body) and ``tail_phase``.
    field_shape : tuple of int
        The height and width of every movie, in pixels.
    pixel_size : float
        In µm.
    frame_interval : float
        In minutes.
    """

    polygons: Polygons
    table: pd.DataFrame
    field_shape: tuple[int, int]
    pixel_size: float
    frame_interval: float

    @cached_property
    def detections(self) -> Detections:
        """The cells as a reader returns them: calibrated and tracked, without the ground truth."""
        columns = ["movie", "condition", "replicate", "track", "frame"]
        track_names = self.table["track"].astype("string")
        return Detections.from_polygons(
            self.polygons,
            **{name: self.table[name] for name in columns},
            label=track_names,
            source_track=track_names,
            pixel_width=self.pixel_size,
            pixel_height=self.pixel_size,
            length_unit="µm",
            frame_interval=self.frame_interval,
        )

    @cached_property
    def outlines(self) -> Outlines:
        """The resampled outlines, in the order of ``table``."""
        return Outlines.from_detections(self.detections)


def simulate_experiment(
    *,
    conditions: Sequence[Condition] = (CONTROL, KNOCK_DOWN),
    replicates: int = 3,
    movies: int = 2,
    cells: int = 6,
    frames: int = 60,
    seed: int = 0,
    frame_interval: float = 5.0,
    pixel_size: float = 0.65,
    variation: Variation | None = None,
    turns_follow_shape: bool = True,
    allow_overlap: bool = False,
) -> Simulation:
    """Simulate migrating cells that extend and retract tails, depolarise, and turn.

    Parameters
    ----------
    conditions : sequence of Condition
        The default is a control, and a knock-down with fewer tails that retract 50% faster.
    replicates, movies, cells, frames : int
        Replicates per condition, movies per replicate, and cells and frames per movie.
    seed : int
        The random seed. The result does not depend on the number of threads.
    frame_interval : float
        In minutes.
    pixel_size : float
        In µm.
    variation : Variation, optional
        The variation between replicates, movies and cells. The default is ``Variation()``.
    turns_follow_shape : bool
        If False, cells have constant speed and turn at random frames, so shape predicts nothing.
    allow_overlap : bool
        If True, the tracks of a movie are in one small field, and cells can overlap.

    Returns
    -------
    Simulation
        ``outlines``, and the ground truth in ``table``.

    Raises
    ------
    InputError
        If a count or unit is not positive, or ``conditions`` is empty or repeats a name.

    Examples
    --------
    >>> len(simulate_experiment(replicates=1, movies=1, cells=2, frames=10).polygons)
    40
    """
    counts = {"replicates": replicates, "movies": movies, "cells": cells, "frames": frames}
    calibration = {"frame_interval": frame_interval, "pixel_size": pixel_size}
    for name, value in (counts | calibration).items():
        if not value > 0:
            raise InputError(f"To simulate an experiment, {name} must be above 0, not {value}.")
    names = [condition.name for condition in conditions]
    if not names or len(set(names)) < len(names):
        raise InputError(f"conditions must be non-empty and have unique names, not {names}.")

    rng = np.random.default_rng(seed)
    design = (len(names), replicates, movies, cells)
    parameters = _sample_cell_parameters(conditions, design, variation or Variation(), rng)
    behaviour = simulate_behaviour(parameters, frames, frame_interval, rng)
    trajectories = simulate_trajectories(
        behaviour,
        parameters.speed_um_per_min,
        frame_interval,
        rng,
        turns_follow_shape=turns_follow_shape,
    )
    vertices = simulate_outlines(
        behaviour, trajectories.heading, parameters.radius_um, frame_interval, rng
    )
    rear_tips = vertices[:, vertices.shape[1] // 2, None]
    lengths = np.abs(vertices - rear_tips).max(axis=1).astype(float)
    _centre_and_rotate(vertices, trajectories.heading.ravel())

    positions = trajectories.position_um.reshape(-1, 1).view(np.float64)
    shape_min = np.stack([vertices.real.min(axis=1), vertices.imag.min(axis=1)], axis=1) + positions
    shape_max = np.stack([vertices.real.max(axis=1), vertices.imag.max(axis=1)], axis=1) + positions
    track_min = shape_min.reshape(-1, cells, frames, 2).min(axis=2)
    track_max = shape_max.reshape(-1, cells, frames, 2).max(axis=2)
    corners, field_shape = _lay_out_tracks(
        (track_max - track_min) / pixel_size, rng, allow_overlap=allow_overlap
    )
    track_offsets = (corners * pixel_size - track_min).reshape(-1, 2)
    centroids = positions + np.repeat(track_offsets, frames, axis=0)
    pixel_vertices = vertices + centroids.view(np.complex128)
    pixel_vertices *= 1 / pixel_size

    condition, replicate, movie, cell, frame = np.indices((*design, frames)).reshape(5, -1)
    movie_names = [f"{names[c]}_r{r + 1}_m{m + 1}" for c, r, m in np.ndindex(design[:3])]
    movie_codes = (condition * replicates + replicate) * movies + movie
    table = pd.DataFrame(
        {
            "movie": _decode_names(movie_names, movie_codes),
            "condition": _decode_names(names, condition),
            "replicate": _decode_names([str(r + 1) for r in range(replicates)], replicate),
            "track": cell + 1,
            "frame": frame,
            "time": frame * frame_interval,
            "x": centroids[:, 0],
            "y": centroids[:, 1],
            "state": _decode_names(STATES, behaviour.state),
            "polarity": behaviour.polarity.ravel(),
            "heading": np.degrees(trajectories.heading.ravel()) % 360,
            "is_turn": trajectories.turn_angle.ravel() != 0,
            "turn_angle": np.degrees(trajectories.turn_angle.ravel()),
            "length": lengths,
            "tail_length": behaviour.tail_length_um.ravel(),
            "tail_phase": _decode_names(TAIL_PHASES, behaviour.tail_phase),
        }
    )
    vertex_counts = np.full(len(table), pixel_vertices.shape[1])
    polygons = Polygons.from_counts(pixel_vertices.view(np.float64), vertex_counts)
    return Simulation(polygons, table, field_shape, pixel_size, frame_interval)


def _decode_names(names: Sequence[str], codes: np.ndarray) -> pd.api.extensions.ExtensionArray:
    """Return the flat string array ``names[codes]``."""
    return pd.array(list(names), dtype="string").take(codes.ravel())


def _sample_cell_parameters(
    conditions: Sequence[Condition],
    design: tuple[int, int, int, int],
    variation: Variation,
    rng: np.random.Generator,
) -> CellParameters:
    """Sample log-normal parameters. ``design`` counts conditions, replicates, movies and cells."""
    values = {}
    for field in fields(CellParameters):
        medians = np.array([getattr(condition, field.name) for condition in conditions])
        log_deviations = (
            rng.normal(0, variation.replicate, (1, design[1], 1, 1))
            + rng.normal(0, variation.dish, (*design[:2], 1, 1))
            + rng.normal(0, variation.movie, (*design[:3], 1))
            + rng.normal(0, variation.cell, design)
        )
        values[field.name] = (medians[:, None, None, None] * np.exp(log_deviations)).ravel()
    values["tail_share"] = np.minimum(values["tail_share"], 1)
    return CellParameters(**values)


def _centre_and_rotate(vertices: np.ndarray, heading: np.ndarray) -> None:
    """Translate each row's centroid to 0, and rotate the row by ``heading`` radians, in place."""

    def transform_rows(rows: slice) -> None:
        points, next_points = vertices[rows], np.roll(vertices[rows], -1, axis=1)
        cross_products = (points.conj() * next_points).imag
        moments = ((points + next_points) * cross_products).sum(axis=1)
        points -= (moments / (3 * cross_products.sum(axis=1)))[:, None]
        points *= np.exp(1j * heading[rows, None]).astype(np.complex64)

    run_tasks(transform_rows, split_range(len(vertices), 512))


def _lay_out_tracks(
    extents: np.ndarray, rng: np.random.Generator, *, allow_overlap: bool
) -> tuple[np.ndarray, tuple[int, int]]:
    """Position each track's bounding box in a field whose size is common to all movies.

    Complete tracks are translated apart, because simulated collisions with a wall or a neighbour
    would add turns that are missing from the ground truth.

    ``extents`` holds each box's width and height in pixels, shape (n_movies, n_cells, 2). Returns
    the x, y of each box's top left corner in the same shape, and the field's height and width.
    """
    movie_count, cell_count, _ = extents.shape
    box_sizes = extents + 2 * _TRACK_MARGIN_PX
    if allow_overlap:
        field_size = np.ceil(box_sizes.max(axis=(0, 1)))
        slot_origins = np.zeros_like(box_sizes)
        slot_sizes = np.broadcast_to(field_size, box_sizes.shape)
    else:
        # Each track gets one slot of a grid, which is stretched to fill the field.
        column_count = int(np.ceil(np.sqrt(cell_count)))
        row, column = np.divmod(np.arange(cell_count), column_count)
        grid = np.zeros((movie_count, row[-1] + 1, column_count, 2))
        grid[:, row, column] = box_sizes
        widths, heights = grid[..., 0], grid[..., 1].max(axis=2)
        field_size = np.ceil([widths.sum(axis=2).max(), heights.sum(axis=1).max()])
        heights = heights * field_size[1] / heights.sum(axis=1, keepdims=True)
        widths = widths * field_size[0] / widths.sum(axis=2, keepdims=True)
        slot_sizes = np.stack([widths[:, row, column], heights[:, row]], axis=-1)
        slot_ends = [widths.cumsum(axis=2)[:, row, column], heights.cumsum(axis=1)[:, row]]
        slot_origins = np.stack(slot_ends, axis=-1) - slot_sizes
    offsets = (slot_sizes - box_sizes) * rng.random(box_sizes.shape)
    return slot_origins + _TRACK_MARGIN_PX + offsets, (int(field_size[1]), int(field_size[0]))
