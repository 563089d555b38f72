"""Figures of cell states, of the checks of predicted turns, and of their scores."""

from collections.abc import Mapping, Sequence
from typing import Literal

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import PolyCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import PercentFormatter

from shapespace.analysis.turns.model import StateModel
from shapespace.analysis.turns.result import Montage
from shapespace.plots.colours import (
    ACCENT,
    CATEGORY_COLOURS,
    FAINT,
    INK,
    MUTED,
    assign_state_colours,
)
from shapespace.plots.maps import style_map_axes
from shapespace.plots.style import TICK_SIZE, style_axes
from shapespace.plots.text import shorten_name
from shapespace.plots.view import MapView

_MIDPOINT_COLOUR = CATEGORY_COLOURS[4]
_MAX_BACKGROUND_POINTS = 5000
_ROSE_BIN_COUNT = 12


def add_state_legend(colours: Mapping[str, str], figure: Figure) -> None:
    """Add a legend of the first eight states of ``colours`` along the top of ``figure``."""
    names = list(colours)[: len(CATEGORY_COLOURS)]
    markers = [
        Line2D([], [], ls="", marker="o", mfc=colours[name], mec=INK, mew=0.4) for name in names
    ]
    labels = [shorten_name(name, 100 // max(len(names), 5)) for name in names]
    legend = figure.legend(
        markers, labels, loc="upper center", ncols=len(names), frameon=False, fontsize=TICK_SIZE
    )
    for text in legend.get_texts():
        text.set(parse_math=False, color=INK)


def draw_state_path(
    points: np.ndarray,
    states: pd.Series,
    colours: Mapping[str, str],
    marker_sizes: np.ndarray | float,
    *,
    ax: Axes,
) -> None:
    """Draw a line through ``points``, shape (n, 2), with markers coloured by ``states``."""
    x, y = points.T
    ax.plot(x, y, color=MUTED, lw=0.6, zorder=2.5)
    face_colours = [colours[state] for state in states]
    ax.scatter(x, y, s=marker_sizes, c=face_colours, edgecolors=INK, linewidths=0.3, zorder=3)


def plot_state_model(view: MapView, states: pd.Series, model: StateModel, *, ax: Axes) -> None:
    """Draw the shapes coloured by state, with each Gaussian's mean and its ellipse at two SDs.

    Parameters
    ----------
    view : MapView
        The map. Up to 5,000 of its shapes are drawn.
    states : Series, length n_shapes
        The name of each shape's state, as in ``study.turns.states["state"]``.
    model : StateModel
        The model that decoded them.
    ax : matplotlib.axes.Axes
        The axes to draw on.
    """
    colours = assign_state_colours(model.names)
    rows = _sample_rows(view)
    for name, colour in colours.items():
        x, y = view.points[rows[states.iloc[rows].eq(name).to_numpy(bool, na_value=False)]].T
        ax.plot(x, y, ".", color=colour, ms=3, mew=0, alpha=0.5, rasterized=True)
    angles = np.linspace(0, 2 * np.pi, 80)
    circle = 2 * np.array([np.cos(angles), np.sin(angles)])
    gaussians = zip(colours.values(), model.means, model.covariances, strict=True)
    for colour, mean, covariance in gaussians:
        x, y = mean[:2, None] + np.linalg.cholesky(covariance[:2, :2]) @ circle
        ax.plot(x, y, color=INK, lw=2.2)
        ax.plot(x, y, color=colour, lw=1.4)
        ax.plot(*mean[:2], "D", mfc=colour, mec=INK, ms=6, zorder=4)
    style_map_axes(view, ax=ax)


def plot_state_trajectory(
    view: MapView, montage: Montage, colours: Mapping[str, str], *, ax: Axes
) -> None:
    """Draw the trajectory of one cell on the map, coloured by state.

    A star marks the first frame, and large markers the stills of the montage.

    Parameters
    ----------
    view : MapView
        The map.
    montage : Montage
        An element of ``study.turns.examples`` or ``study.turns.mode_examples``.
    colours : mapping of str to str
        The colour of each state, from `assign_state_colours`.
    ax : matplotlib.axes.Axes
        The axes to draw on.
    """
    ax.plot(*view.points[_sample_rows(view)].T, ".", color=FAINT, ms=3, mew=0, rasterized=True)
    marker_sizes = np.full(len(montage.path), 14)
    marker_sizes[montage.stills] = 55
    points = montage.path[["dc1", "dc2"]].to_numpy()
    draw_state_path(points, montage.path["state"], colours, marker_sizes, ax=ax)
    ax.plot(*points[0], "*", color=INK, ms=8, zorder=5)
    style_map_axes(view, ax=ax)


def _sample_rows(view: MapView) -> np.ndarray:
    shape_count = len(view.points)
    sample_size = min(shape_count, _MAX_BACKGROUND_POINTS)
    return np.random.default_rng(0).choice(shape_count, sample_size, replace=False)


def plot_turn_scores(scores: pd.DataFrame, labels: Sequence[str], *, ax: Axes) -> None:
    """Draw each score and its 95% interval over the central 95% of its null distribution.

    Parameters
    ----------
    scores : DataFrame
        ``study.turns.scores``, or some of its rows.
    labels : sequence of str
        The label of each row.
    ax : matplotlib.axes.Axes
        The axes to draw on.
    """
    y = np.arange(len(scores))
    ax.hlines(y, scores["chance_low"], scores["chance_high"], FAINT, lw=10, label="Shuffled")
    ax.hlines(y, scores["low"], scores["high"], ACCENT, lw=1.5)
    ax.plot(scores["value"], y, "o", color=ACCENT, ms=5, label="Found", clip_on=False)
    style_axes(ax, "", "")
    ax.set(xlim=(0, 1), ylim=(len(y) - 0.4, -0.6))
    ax.set_yticks(y, labels, color=INK)
    ax.xaxis.set_major_formatter(PercentFormatter(1))
    _add_compact_legend(ax, "lower right", column_count=2, anchor=(1, 0.98))


def plot_turn_angles(event_angles: np.ndarray, midpoint_angles: np.ndarray, *, ax: Axes) -> None:
    """Draw two half rose plots of angles from 0° (up) to 180°, with area proportional to frequency.

    Parameters
    ----------
    event_angles : ndarray, shape (n_events,)
        Angles at events in degrees, for the left half.
    midpoint_angles : ndarray, shape (n_midpoints,)
        Angles at the midpoints of segments in degrees, for the right half.
    ax : matplotlib.axes.Axes
        Cartesian axes to draw on.
    """
    edges = np.linspace(0, np.pi, _ROSE_BIN_COUNT + 1)
    halves = (
        (event_angles, -1, ACCENT, "At events"),
        (midpoint_angles, 1, _MIDPOINT_COLOUR, "At midpoints"),
    )
    half_radii = [
        np.sqrt(np.histogram(np.radians(angles), edges)[0] / max(len(angles), 1))
        for angles in (event_angles, midpoint_angles)
    ]
    # The fraction that the outer ring stands for, rounded up to a multiple of 5%
    outer_fraction = np.ceil(20 * np.max(half_radii) ** 2) / 20 or 1.0
    arcs = np.linspace(edges[:-1], edges[1:], 6, axis=1)
    for (angles, sign, colour, name), radii in zip(halves, half_radii, strict=True):
        arc_vertices = np.stack([sign * np.sin(arcs), np.cos(arcs)], -1) * radii[:, None, None]
        wedges = np.pad(arc_vertices / np.sqrt(outer_fraction), [(0, 0), (1, 0), (0, 0)])
        ax.add_collection(PolyCollection(list(wedges), fc=colour, ec="white", lw=0.4, zorder=2))
        text = f"{name}\nn = {len(angles):,}"
        ax.text(sign * 0.75, -1.12, text, color=INK, fontsize=TICK_SIZE, ha="center", va="top")
    ring = np.exp(1j * np.linspace(0, 2 * np.pi, 90))
    for radius in 0.5, 1.0:
        ax.plot(radius * ring.real, radius * ring.imag, color=FAINT, lw=0.6, zorder=1)
    for x, y, text in (
        (0, 1.1, "0°"),
        (1.16, 0, "90°"),
        (-1.16, 0, "90°"),
        (0, -1.1, "180°"),
        (0.85, 0.85, f"{outer_fraction:.0%}"),
    ):
        ax.text(x, y, text, color=MUTED, fontsize=TICK_SIZE - 1, ha="center", va="center")
    ax.set(xlim=(-1.35, 1.35), ylim=(-1.25, 1.2), aspect="equal")
    ax.set_axis_off()


def plot_turn_delays(
    delays: pd.DataFrame, frame_interval: float, *, ax: Axes, in_frames: bool = False
) -> None:
    """Draw histograms of the delay from the true turn to events, shuffled events and midpoints.

    Parameters
    ----------
    delays : DataFrame
        ``study.turns.delays``.
    frame_interval : float
        The time between frames in minutes, which is the bin width if it is above 5.
    ax : matplotlib.axes.Axes
        The axes to draw on.
    in_frames : bool
        Give the delays in frames instead of minutes, for movies without a frame interval.
    """
    bin_width = max(frame_interval, 5.0)
    bins_per_side = np.clip(np.ceil(delays["delay_min"].abs().quantile(0.9) / bin_width), 6, 24)
    edges = bin_width * np.arange(-bins_per_side - 0.5, bins_per_side + 1)
    minutes_per_unit, unit = (frame_interval, "frames") if in_frames else (1, "min")
    for label, kinds, colour, is_filled in (
        ("Events", ["event"], ACCENT, True),
        ("Shuffled", ["shuffled"], INK, False),
        ("Midpoints", ["before", "after"], _MIDPOINT_COLOUR, False),
    ):
        values = delays["delay_min"][delays["of"].isin(kinds)]
        fractions = np.histogram(values, edges)[0] / max(len(values), 1)
        ax.stairs(fractions, edges / minutes_per_unit, label=label, color=colour, fill=is_filled)
    style_axes(ax, f"Time after the true turn ({unit})", "Share")
    ax.set_ylim(0, 1.3 * ax.get_ylim()[1])
    ax.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
    _add_compact_legend(ax, "upper left")


def plot_checked_track(
    track: pd.DataFrame,
    event_index: int,
    true_turn_index: int,
    colours: Mapping[str, str],
    *,
    ax: Axes,
) -> None:
    """Draw a straight-turn-straight path with the lines that define its angles and true turn.

    Parameters
    ----------
    track : DataFrame
        One row per frame, in order, with ``x``, ``y``, ``state`` and ``length_unit``.
    event_index, true_turn_index : int
        The row indices in ``track`` of the event and of the true turn.
    colours : mapping of str to str
        The colour of each state, from `assign_state_colours`.
    ax : matplotlib.axes.Axes
        The axes to draw on. y points down, as in the image.
    """
    points = track[["x", "y"]].to_numpy(float)
    first_segment = points[[0, (event_index - 1) // 2, event_index - 1]]
    ax.plot(*points[[0, -1]].T, ":", color=MUTED, lw=1)
    ax.plot(*points[[0, event_index, -1]].T, color=ACCENT, lw=1.2, label="Event")
    ax.plot(*first_segment.T, color=_MIDPOINT_COLOUR, lw=1.2, label="Midpoint")
    draw_state_path(points, track["state"], colours, 12, ax=ax)
    ax.plot(*points[true_turn_index], "o", mfc="none", mec=INK, ms=11, zorder=4, label="True turn")
    unit = track["length_unit"].iloc[0]
    style_axes(ax, f"x ({unit})", f"y ({unit})")
    ax.margins(0.2)
    ax.set_aspect("equal", "datalim")
    ax.invert_yaxis()
    _add_compact_legend(ax, "upper center", column_count=3)


def _add_compact_legend(
    ax: Axes,
    location: Literal["lower right", "upper left", "upper center"],
    *,
    column_count: int = 1,
    anchor: tuple[float, float] | None = None,
) -> None:
    ax.legend(
        loc=location,
        ncols=column_count,
        bbox_to_anchor=anchor,
        frameon=False,
        fontsize=TICK_SIZE - 0.5,
        labelcolor=INK,
        handlelength=1.1,
        columnspacing=0.9,
        handletextpad=0.5,
        borderaxespad=0,
    )
