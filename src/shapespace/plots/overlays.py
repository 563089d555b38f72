"""Layers over the map: groups over a grey reference, the grid, and drawn regions."""

from collections.abc import Mapping, Sequence
from itertools import product

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba_array
from matplotlib.patches import Polygon

from shapespace.analysis.regions.geometric import DrawnRegion, GridRegions
from shapespace.distance.alignment import sample_rows
from shapespace.plots.colours import FAINT, INK, assign_group_colours
from shapespace.plots.maps import MAX_SCATTER_POINTS, style_map_axes
from shapespace.plots.regions import draw_label, draw_region_numbers
from shapespace.plots.style import add_group_legend, get_axes_size_inches, get_region_colours
from shapespace.plots.view import MapView

MAX_GROUP_POINTS = 1000  # per group
_MAX_REFERENCE_POINTS = 6000


def plot_reference(view: MapView, rows: np.ndarray | None = None, *, ax: Axes) -> None:
    """Draw shapes as grey points, to lie under `plot_groups` or `plot_group_regions`.

    Parameters
    ----------
    view : MapView
        The map.
    rows : ndarray of int, shape (n,), optional
        Indices of the reference shapes; by default all. At most 6,000 are drawn.
    ax : matplotlib.axes.Axes
        The axes to draw on.
    """
    rows = np.arange(len(view.points)) if rows is None else rows
    x, y = view.points[sample_rows(rows, _MAX_REFERENCE_POINTS)].T
    marker_size = np.sqrt(_get_marker_area(view))
    ax.plot(x, y, "o", color=FAINT, ms=marker_size, mew=0, zorder=0.5, rasterized=True)
    style_map_axes(view, ax=ax)


def plot_groups(
    view: MapView,
    groups: Mapping[str, np.ndarray],
    *,
    ax: Axes,
    colours: Mapping[str, str] | None = None,
) -> None:
    """Draw the shapes of several groups as coloured points, with a legend above the axes.

    Parameters
    ----------
    view : MapView
        The map.
    groups : mapping of str to ndarray of int
        The indices of each group's shapes. At most 1,000 of each are drawn.
    ax : matplotlib.axes.Axes
        The axes to draw on.
    colours : mapping of str to str, optional
        The colour of each group; by default `assign_group_colours` of ``groups``.
    """
    colours = colours or assign_group_colours(groups)
    colours = {name: colours[name] for name in groups}
    samples = [sample_rows(rows, MAX_GROUP_POINTS) for rows in groups.values()]
    point_colours = np.repeat(to_rgba_array(list(colours.values())), list(map(len, samples)), 0)
    _draw_points(view, np.concatenate(samples), point_colours, ax)
    add_group_legend(colours, ax=ax)


def plot_group_regions(view: MapView, rows: np.ndarray, regions: np.ndarray, *, ax: Axes) -> None:
    """Draw the shapes of one group as points, coloured and numbered by region.

    Parameters
    ----------
    view : MapView
        The map.
    rows : ndarray of int, shape (n,)
        Indices of the group's shapes. At most 1,000 are drawn.
    regions : ndarray of int, shape (n_shapes,)
        The region of every shape of ``view``, numbered from 1.
    ax : matplotlib.axes.Axes
        The axes to draw on.
    """
    rows = sample_rows(rows, MAX_GROUP_POINTS)
    _draw_points(view, rows, get_region_colours(regions[rows]), ax)
    reference_rows = sample_rows(np.arange(len(regions)), _MAX_REFERENCE_POINTS)
    draw_region_numbers(view.points[reference_rows], regions[reference_rows], ax=ax)


def _draw_points(view: MapView, rows: np.ndarray, colours: np.ndarray, ax: Axes) -> None:
    # The order is shuffled so that no colour is always drawn on top.
    order = np.random.default_rng(0).permutation(len(rows))
    x, y = view.points[rows[order]].T
    ax.scatter(x, y, _get_marker_area(view), colours[order], alpha=0.7, lw=0, rasterized=True)
    style_map_axes(view, ax=ax)


def _get_marker_area(view: MapView) -> float:
    """Return the area in points², which is the same for every panel of one map."""
    return 4 if len(view.points) > MAX_SCATTER_POINTS else 10


def plot_grid(view: MapView, grid: GridRegions, *, ax: Axes) -> None:
    """Draw the boundaries of the grid regions as dashed lines, and number those in view.

    Parameters
    ----------
    view : MapView
        The map.
    grid : GridRegions
        ``study.partition.grid``.
    ax : matplotlib.axes.Axes
        The axes to draw on.
    """
    left, right, bottom, top = view.extent
    ax.vlines(grid.column_edges[1:-1], bottom, top, colors=INK, lw=0.6, linestyles="dashed")
    ax.hlines(grid.row_edges[1:-1], left, right, colors=INK, lw=0.6, linestyles="dashed")
    style_map_axes(view, ax=ax)
    draw_grid_numbers(grid, ax=ax)


def draw_grid_numbers(grid: GridRegions, *, ax: Axes) -> None:
    """Number the visible part of each grid region, skipping some if the numbers would overlap."""
    column_edges = grid.column_edges.clip(*ax.get_xlim())
    row_edges = grid.row_edges.clip(*ax.get_ylim())
    width, height = get_axes_size_inches(ax) / (grid.n_columns, grid.n_rows)
    column_step, row_step = (int(np.ceil(ratio)) for ratio in (0.33 / width, 0.19 / height))
    for row, column in product(
        range(0, grid.n_rows, row_step), range(0, grid.n_columns, column_step)
    ):
        x_edges, y_edges = column_edges[column : column + 2], row_edges[row : row + 2]
        if np.ptp(x_edges) and np.ptp(y_edges):
            number = row * grid.n_columns + column + 1
            draw_label(x_edges.mean(), y_edges.mean(), str(number), ax=ax)


def plot_drawn_regions(
    view: MapView,
    regions: Sequence[DrawnRegion],
    *,
    ax: Axes,
    labels: Sequence[str] | None = None,
) -> None:
    """Draw the boundary of each drawn region, with a label at its highest visible vertex.

    Parameters
    ----------
    view : MapView
        A view of the two coordinates that ``regions`` were drawn on.
    regions : sequence of DrawnRegion
        ``study.list_drawn_regions()``, or some of them.
    ax : matplotlib.axes.Axes
        The axes to draw on.
    labels : sequence of str, optional
        The label of each region; by default its name.
    """
    low, high = view.limits.T
    margin = (high - low) * [0.2, 0.06]  # keeps the centred label inside the axes
    for region, label in zip(regions, labels or [region.name for region in regions], strict=True):
        ax.add_patch(Polygon(region.vertices, fill=False, ec=INK, lw=1.4, zorder=4))
        vertices = np.clip(region.vertices, low + margin, high - margin)
        x, y = vertices[vertices[:, 1].argmax()]
        draw_label(x, y, label, ax=ax)
    style_map_axes(view, ax=ax)
