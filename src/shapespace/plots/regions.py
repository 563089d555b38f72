"""Figures of regions and clusters: their extent on the map, average shapes and exemplars."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.colors import to_rgba

from shapespace.analysis.regions.clusters import ClusterRegions
from shapespace.analysis.regions.geometric import GridRegions
from shapespace.plots.colours import INK, MUTED
from shapespace.plots.maps import MAX_SCATTER_POINTS, plot_density, style_map_axes
from shapespace.plots.style import (
    TICK_SIZE,
    draw_shapes,
    get_axes_size_inches,
    get_region_colours,
    style_axes,
)
from shapespace.plots.text import shorten_name
from shapespace.plots.view import MapView

_POINT_SAMPLE_SIZE = 6000
_MIN_POINTS_PER_REGION = 30


def draw_region_points(points: np.ndarray, regions: np.ndarray, *, ax: Axes) -> None:
    """Scatter a random sample of ``points``, coloured by region. Small regions are oversampled."""
    rng = np.random.default_rng(0)
    sampling_rates = np.maximum(
        _POINT_SAMPLE_SIZE / len(points), _MIN_POINTS_PER_REGION / np.bincount(regions).clip(1)
    )
    # The order is shuffled so that no region is always drawn on top.
    rows = rng.permutation(np.flatnonzero(rng.random(len(points)) < sampling_rates[regions]))
    marker_size = 3 if len(rows) > MAX_SCATTER_POINTS else 10
    x, y = points[rows].T
    colours = get_region_colours(regions[rows])
    ax.scatter(x, y, marker_size, colours, alpha=0.7, linewidths=0, rasterized=True)


def draw_region_numbers(points: np.ndarray, regions: np.ndarray, *, ax: Axes) -> None:
    """Write each region's number at the median of its points, for readers who cannot use colour."""
    for region in np.flatnonzero(np.bincount(regions)):
        x, y = np.median(points[regions == region], axis=0)
        draw_label(x, y, str(region), ax=ax)


def draw_label(x: float, y: float, text: str, *, ax: Axes) -> None:
    """Write bold ``text`` on a white background, centred on a point in data coordinates."""
    ax.text(
        x,
        y,
        shorten_name(text, 24),
        size=TICK_SIZE,
        color=INK,
        weight="bold",
        ha="center",
        va="center",
        bbox={"boxstyle": "round,pad=0.2", "facecolor": "#ffffffd0", "linewidth": 0},
        clip_on=True,
        parse_math=False,
        zorder=5,
    )


def plot_regions(view: MapView, regions: np.ndarray, *, ax: Axes) -> None:
    """Draw the shapes of the map as points, coloured and numbered by region.

    Parameters
    ----------
    view : MapView
        The map. About 6,000 of its shapes are drawn.
    regions : ndarray of int, shape (n_shapes,)
        The region of each shape, numbered from 1.
    ax : matplotlib.axes.Axes
        The axes to draw on.
    """
    draw_region_points(view.points, regions, ax=ax)
    draw_region_numbers(view.points, regions, ax=ax)
    style_map_axes(view, ax=ax)


def plot_slices(
    view: MapView,
    grid: GridRegions,
    regions: np.ndarray,
    averages: tuple[np.ndarray, np.ndarray],
    *,
    ax: Axes,
    margin: float = 0.7,
    members: tuple[np.ndarray, np.ndarray] | None = None,
) -> None:
    """Draw the grid regions, with the average shape of each column and row outside the axes.

    Parameters
    ----------
    view : MapView
        The map.
    grid : GridRegions
        ``grid`` of the result of `find_regions`.
    regions : ndarray of int, shape (n_shapes,)
        The grid region of each shape, numbered from 1.
    averages : tuple of two ndarrays of complex
        The average shapes of the columns, shape (n_columns, n_nodes), which are drawn above the
        axes, and of the rows, shape (n_rows, n_nodes), which are drawn to the right.
    ax : matplotlib.axes.Axes
        The axes to draw on.
    margin : float
        The space that the average shapes take outside the axes, in inches.
    members : tuple of two ndarrays of complex, optional
        A real outline of each slice, like ``averages``. They take a second ``margin``.
    """
    draw_region_points(view.points, regions, ax=ax)
    style_map_axes(view, ax=ax)
    width, height = get_axes_size_inches(ax)
    for edges, draw_lines, transform, set_limits in (
        (grid.column_edges, ax.vlines, ax.get_xaxis_transform(), ax.set_xlim),
        (grid.row_edges, ax.hlines, ax.get_yaxis_transform(), ax.set_ylim),
    ):
        draw_lines(
            edges[1:-1], 0, 1, transform=transform, colors=INK, linewidths=0.6, linestyles="dashed"
        )
        padding = 0.015 * (np.ptp(edges) or 1)
        set_limits(edges[0] - padding, edges[-1] + padding)
    column_x, row_y = ((np.arange(count) + 0.5) / count for count in (grid.n_columns, grid.n_rows))
    size_inches = 0.95 * min(margin, width / grid.n_columns, height / grid.n_rows)
    for index, nodes in enumerate([averages] if members is None else [averages, members]):
        offset = (index + 0.55) * margin
        centres = np.vstack(
            [
                np.column_stack([column_x, np.full(grid.n_columns, 1 + offset / height)]),
                np.column_stack([np.full(grid.n_rows, 1 + offset / width), row_y]),
            ]
        )
        draw_shapes(
            np.vstack(nodes),
            centres,
            size_inches,
            ax=ax,
            transform=ax.transAxes,
            is_filled=index == 0,
        )


def plot_averages(
    nodes: np.ndarray, captions: Sequence[str], columns: int, *, ax: Axes, upwards: bool = False
) -> None:
    """Draw the average shapes of regions in a grid, in the regions' colours.

    Parameters
    ----------
    nodes : ndarray of complex, shape (n_regions, n_nodes)
        The average shapes of regions 1, 2 and so on. A row of NaN leaves its position empty.
    captions : sequence of str
        The text below each shape.
    columns : int
        The number of shapes per row.
    ax : matplotlib.axes.Axes
        The axes to draw on.
    upwards : bool
        Fill the rows from the bottom, in the order of grid regions on the map.
    """
    row_count = -(-len(nodes) // columns)
    row, column = np.divmod(np.arange(len(nodes)), columns)
    centres = np.column_stack([column, row if upwards else row_count - 1 - row]) + 0.5
    ax.set(xlim=(0, columns), ylim=(0, row_count))
    ax.set_axis_off()
    cell_width, cell_height = get_axes_size_inches(ax) / (columns, row_count)
    size_inches = min(0.95 * cell_width, 0.75 * cell_height, 1.2)
    draw_shapes(nodes, centres, size_inches, get_region_colours(np.arange(len(nodes)) + 1), ax=ax)
    font_size = min(TICK_SIZE, 12 * cell_width, 16 * cell_height)
    for (x, y), caption in zip(centres, captions, strict=True):
        top = y - 0.45 * size_inches / cell_height
        ax.text(x, top, caption, size=font_size, color=INK, ha="center", va="top", parse_math=False)


def plot_members(
    averages: np.ndarray,
    members: np.ndarray,
    titles: Sequence[str],
    columns: int,
    *,
    ax: Axes,
    colours: np.ndarray | None = None,
) -> None:
    """Draw each average shape filled, with real outlines to its right and a title above them.

    Parameters
    ----------
    averages : ndarray of complex, shape (n_regions, n_nodes)
        The average shapes.
    members : ndarray of complex, shape (n_regions, n_members, n_nodes)
        Real outlines of each region. A row of NaN leaves its position empty.
    titles : sequence of str
        The text above each region, in up to two lines.
    columns : int
        The number of regions side by side.
    ax : matplotlib.axes.Axes
        The axes to draw on, about an inch high per row of regions.
    colours : ndarray, shape (n_regions, 4), optional
        The RGBA colour of each region; by default those of regions 1, 2 and so on.
    """
    region_count, member_count = members.shape[:2]
    row_count = -(-region_count // columns)
    row, column = np.divmod(np.arange(region_count), columns)
    colours = get_region_colours(np.arange(region_count) + 1) if colours is None else colours
    ax.set(xlim=(0, columns), ylim=(row_count, 0))
    ax.set_axis_off()
    cell_width, cell_height = get_axes_size_inches(ax) / (columns, row_count)
    line_count = max(title.count("\n") for title in titles) + 1
    title_fraction = 0.16 * line_count / cell_height
    pitch = 0.93 / (member_count + 1)
    size_inches = min(0.97 * pitch * cell_width, 1.1 * (1 - title_fraction) * cell_height)
    y = row + 0.47 + title_fraction / 2
    draw_shapes(averages, np.column_stack([column + pitch / 2, y]), size_inches, colours, ax=ax)
    x = column[:, None] + pitch * (np.arange(member_count) + 1.5)
    draw_shapes(
        members.reshape(x.size, -1),
        np.column_stack([x.ravel(), y.repeat(member_count)]),
        size_inches,
        colours.repeat(member_count, axis=0),
        ax=ax,
        is_filled=False,
    )
    for left, top, title in zip(column, row, titles, strict=True):
        ax.text(left, top + 0.03, title, size=TICK_SIZE, color=INK, va="top", parse_math=False)


def plot_dendrogram(clusters: ClusterRegions, *, ax: Axes) -> None:
    """Draw the dendrogram of the exemplars, with the branches of each cluster in its colour.

    Exemplar k, numbered from 1, is the leaf at x = k, as in `plot_ordered_exemplars`.

    Parameters
    ----------
    clusters : ClusterRegions
        ``clusters`` of the result of `find_regions`.
    ax : matplotlib.axes.Axes
        The axes to draw on.
    """
    leaf_clusters = clusters.exemplar_clusters
    # x, height and cluster of each tree node; the cluster is 0 above the cut.
    tree_nodes = [(index + 1.0, 0.0, cluster) for index, cluster in enumerate(leaf_clusters)]
    links, colours = [], []
    for left, right, height, _ in clusters.hierarchy.linkage:
        left_x, left_height, left_cluster = tree_nodes[int(left)]
        right_x, right_height, right_cluster = tree_nodes[int(right)]
        cluster = left_cluster if left_cluster == right_cluster else 0
        tree_nodes.append(((left_x + right_x) / 2, height, cluster))
        links.append(
            [(left_x, left_height), (left_x, height), (right_x, height), (right_x, right_height)]
        )
        colours.append(get_region_colours(cluster) if cluster else to_rgba(MUTED))
    ax.add_collection(LineCollection(links, colors=colours, linewidths=1), autolim=False)
    style_axes(ax, "", "Ward linkage")
    root_height = tree_nodes[-1][1]
    ax.set(xlim=(0.5, len(leaf_clusters) + 0.5), ylim=(0, 1.04 * root_height or 1))
    cluster_numbers = range(1, clusters.n_clusters + 1)
    ticks = [np.flatnonzero(leaf_clusters == cluster).mean() + 1 for cluster in cluster_numbers]
    ax.set_xticks(ticks, [str(cluster) for cluster in cluster_numbers])
    ax.tick_params("x", length=0, labelcolor=INK, labelsize=TICK_SIZE)


def plot_ordered_exemplars(clusters: ClusterRegions, *, ax: Axes) -> None:
    """Draw exemplar k at x = k, staggered over the number of rows that makes them largest.

    Parameters
    ----------
    clusters : ClusterRegions
        ``clusters`` of the result of `find_regions`.
    ax : matplotlib.axes.Axes
        The axes to draw on, usually below those of `plot_dendrogram`.
    """
    exemplar_count = len(clusters.nodes)
    width, height = get_axes_size_inches(ax)
    indices = np.arange(exemplar_count)
    row_counts = indices + 1
    sizes_inches = np.minimum(row_counts * width / exemplar_count, height / row_counts)
    row_count = row_counts[sizes_inches.argmax()]
    ax.set(xlim=(0.5, exemplar_count + 0.5), ylim=(row_count, 0))
    ax.set_axis_off()
    centres = np.column_stack([indices + 1, indices % row_count + 0.5])
    colours = get_region_colours(clusters.exemplar_clusters)
    draw_shapes(clusters.nodes, centres, min(0.98 * sizes_inches.max(), 0.9), colours, ax=ax)


def plot_exemplars(view: MapView, clusters: ClusterRegions, *, ax: Axes) -> None:
    """Draw each exemplar at its coordinates, coloured by cluster, over the density of shapes.

    Parameters
    ----------
    view : MapView
        The map. The axis limits are extended to include every exemplar.
    clusters : ClusterRegions
        ``clusters`` of the result of `find_regions`.
    ax : matplotlib.axes.Axes
        The axes to draw on.
    """
    plot_density(view, ax=ax).set_alpha(0.5)
    points = MapView.of(clusters.coordinates, view.eigenvalue_fractions).points
    margin = 0.04 * np.ptp(view.limits, axis=1)
    low = np.minimum(view.limits[:, 0], points.min(axis=0) - margin)
    high = np.maximum(view.limits[:, 1], points.max(axis=0) + margin)
    style_map_axes(replace(view, limits=np.column_stack([low, high])), ax=ax)
    size_inches = min(0.6, 0.42 * np.sqrt(get_axes_size_inches(ax).prod() / len(points)))
    colours = get_region_colours(clusters.exemplar_clusters)
    draw_shapes(clusters.nodes, points, size_inches, colours, ax=ax)
