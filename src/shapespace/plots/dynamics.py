"""Plots of tracks, rose diagrams, flow, phases and noise floors."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection, PolyCollection
from matplotlib.colors import Normalize
from matplotlib.container import Container
from matplotlib.lines import Line2D
from matplotlib.ticker import PercentFormatter

from shapespace.analysis.dynamics.events import PETAL_COUNT, count_directions
from shapespace.analysis.dynamics.phases import PHASES
from shapespace.analysis.regions.geometric import GridRegions
from shapespace.plots.colours import FAINT, INK, MUTED
from shapespace.plots.groups import set_group_ticks
from shapespace.plots.maps import plot_density
from shapespace.plots.style import TICK_SIZE, VALUE_COLOURMAP, get_axes_size_inches, style_axes
from shapespace.plots.view import MapView

MIN_ROSE_STEPS = 10
_PHASE_COLOURS = ("#3f2d76", "#9e93c8", "#e0dcee")  # outside the palette of the groups


def plot_tracks(points: np.ndarray, runs: np.ndarray, colours: np.ndarray, *, ax: Axes) -> None:
    """Draw each gap-free run of a track as a line, with a marker at its end.

    Parameters
    ----------
    points : numpy.ndarray, shape (n, 2)
        The points in data coordinates, ordered by run and then by time.
    runs : numpy.ndarray of int, shape (n,)
        The run of each point.
    colours : numpy.ndarray, shape (n,)
        A colour per point. Each run takes the colour of its last point.
    ax : matplotlib.axes.Axes
        The axes to draw on.
    """
    ends = np.flatnonzero(np.diff(runs, append=runs[-1] + 1))
    paths = np.split(points, ends[:-1] + 1)
    ax.add_collection(LineCollection(paths, colors=colours[ends], linewidths=0.8, alpha=0.75))
    ax.scatter(points[ends, 0], points[ends, 1], 12, colours[ends], linewidths=0, zorder=3)


def compute_roses(
    view: MapView,
    steps: pd.DataFrame,
    groups: pd.Series,
    *,
    n_columns: int = 8,
    n_rows: int = 4,
) -> tuple[pd.DataFrame, GridRegions]:
    """Count the directions of the steps on a grid over the view, for `plot_roses`.

    Parameters
    ----------
    view : MapView
        The map. A step that starts outside its limits counts in the nearest grid region.
    steps : pandas.DataFrame
        ``study.dynamics.steps``.
    groups : pandas.Series
        The group of each step, such as ``steps["condition"]``.
    n_columns, n_rows : int
        The number of slices along coordinates 1 and 2. The defaults are the paper's.

    Returns
    -------
    roses : pandas.DataFrame
        One row per ``group``, ``grid_region`` and ``direction`` in degrees.
    grid : GridRegions
    """
    grid = GridRegions.fit(view.coordinates[view.inside, :2], n_columns, n_rows)
    return count_directions(steps, grid, groups), grid


def plot_roses(
    roses: pd.DataFrame, grid: GridRegions, norm: Normalize, *, ax: Axes
) -> PolyCollection:
    """Draw a rose plot in each grid region that has at least 10 steps.

    A petal's area is proportional to its fraction of the steps, and its colour shows their speed.

    Parameters
    ----------
    roses : pandas.DataFrame
        The rows for one group, from `compute_roses` or ``study.dynamics.roses``.
    grid : GridRegions
        The grid of that table, from `compute_roses` or ``study.dynamics.grid``.
    norm : matplotlib.colors.Normalize
        The colour scale of ``map_speed``, in map units per unit of time.
    ax : matplotlib.axes.Axes
        The axes to draw on.

    Returns
    -------
    matplotlib.collections.PolyCollection
        The petals, for a colour bar.
    """
    n_columns, n_rows = grid.n_columns, grid.n_rows
    roses = roses[roses.groupby("grid_region")["steps"].transform("sum") >= MIN_ROSE_STEPS]
    rows, columns = np.divmod(roses["grid_region"].to_numpy() - 1, n_columns)
    region_inches = get_axes_size_inches(ax) / (n_columns, n_rows)
    relative_areas = roses["share"] / roses.groupby("grid_region")["share"].transform("max")
    radii = np.sqrt(relative_areas.to_numpy())
    angle_offsets = np.linspace(-180, 180, 4) / PETAL_COUNT
    angles = np.radians(roses["direction"].to_numpy()[:, None] + angle_offsets)
    arcs = radii[:, None, None] * np.stack([np.cos(angles), np.sin(angles)], -1)
    # Append the centre to each arc, and scale the axes so that roses are circular on the page.
    vertices = np.pad(arcs, ((0, 0), (0, 1), (0, 0))) * 0.46 * region_inches.min() / region_inches
    vertices += np.column_stack([columns, rows])[:, None] + 1
    petals = PolyCollection(
        list(vertices),
        array=roses["map_speed"],
        cmap=VALUE_COLOURMAP,
        norm=norm,
        ec="white",
        lw=0.3,
    )
    ax.add_collection(petals, autolim=False)
    style_axes(ax, "Coordinate 1, slice", "Coordinate 2, slice")
    ax.set(xlim=(0.5, n_columns + 0.5), ylim=(0.5, n_rows + 0.5))
    ax.set(xticks=np.arange(n_columns) + 1, yticks=np.arange(n_rows) + 1)
    ax.vlines(np.arange(n_columns) + 1.5, 0.5, n_rows + 0.5, colors=FAINT, lw=0.6)
    ax.hlines(np.arange(n_rows) + 1.5, 0.5, n_columns + 0.5, colors=FAINT, lw=0.6)
    return petals


def plot_flow(view: MapView, flow: pd.DataFrame, *, ax: Axes) -> None:
    """Draw the mean steps as arrows, to scale, over the density of shapes.

    Parameters
    ----------
    view : MapView
        The map.
    flow : pandas.DataFrame
        ``study.dynamics.flow``: ``dc1``, ``dc2``, and ``dc1_change``, ``dc2_change`` per lag.
    ax : matplotlib.axes.Axes
        The axes to draw on.
    """
    plot_density(view, ax=ax)
    x, y, dx, dy = flow[["dc1", "dc2", "dc1_change", "dc2_change"]].to_numpy().T
    if view.coordinates.shape[1] == 1:
        y = np.full(len(x), 0.5)
    ax.quiver(x, y, dx, dy, color=INK, angles="xy", scale_units="xy", scale=1, width=0.003)


def plot_phase_fractions(group_names: Sequence[str], fractions: np.ndarray, *, ax: Axes) -> None:
    """Draw a stacked bar of the time in each phase per group.

    Parameters
    ----------
    group_names : sequence of str
        The labels of the bars.
    fractions : numpy.ndarray, shape (n_groups, 3)
        The fractions of time, from 0 to 1, in the directed, diffusive and confined phases.
    ax : matplotlib.axes.Axes
        The axes to draw on.
    """
    x, bottoms = range(len(group_names)), fractions.cumsum(axis=1) - fractions
    for index, phase in enumerate(PHASES):
        colour = _PHASE_COLOURS[index]
        ax.bar(x, fractions[:, index], 0.6, bottoms[:, index], fc=colour, label=phase)
    style_axes(ax, "", "Share of time")
    ax.set(xlim=(-0.7, len(group_names) - 0.3), ylim=(0, 1))
    ax.yaxis.set_major_formatter(PercentFormatter(1))
    set_group_ticks(group_names, ax=ax)
    add_top_legend(ax)


def plot_noise_floors(noise_floors: np.ndarray, *, ax: Axes) -> None:
    """Add each group's noise floor to a SuperPlot of shape speed, as a dashed line.

    Parameters
    ----------
    noise_floors : numpy.ndarray, shape (n_groups,)
        The noise floors, in the unit of the y axis and in the order of the groups.
    ax : matplotlib.axes.Axes
        The axes that `plot_superplot` has drawn on.
    """
    x = np.arange(len(noise_floors))
    ax.hlines(noise_floors, x - 0.4, x + 0.4, colors=MUTED, linestyles="dashed", lw=1.2)
    ax.set_ylim(bottom=0)


def add_top_legend(ax: Axes) -> None:
    """Add a legend of the lines and bars above ``ax``. Labels are not parsed as mathtext."""
    handles: list[Line2D | Container] = [*ax.lines, *ax.containers]
    legend = ax.legend(
        handles,
        [str(handle.get_label()) for handle in handles],
        loc="lower right",
        bbox_to_anchor=(1, 1),
        ncols=4,
        frameon=False,
        fontsize=TICK_SIZE,
        borderaxespad=0.1,
        handlelength=1.2,
        columnspacing=1.0,
    )
    for text in legend.get_texts():
        text.set(parse_math=False, color=INK)
