"""The section on the regions and clusters of the map."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from shapespace.analysis.regions.affinity_propagation import MAX_ITERATIONS
from shapespace.analysis.regions.clusters import ClusterRegions
from shapespace.analysis.regions.descriptions import profile_regions, select_typical_nodes
from shapespace.analysis.regions.geometric import DrawnRegion
from shapespace.analysis.regions.partition import AssignedRegions
from shapespace.plots.maps import plot_density
from shapespace.plots.overlays import draw_grid_numbers, plot_drawn_regions
from shapespace.plots.regions import (
    plot_dendrogram,
    plot_exemplars,
    plot_members,
    plot_ordered_exemplars,
    plot_regions,
    plot_slices,
)
from shapespace.plots.style import get_region_colours, style_axes
from shapespace.plots.view import MapView
from shapespace.report.blocks import (
    PAGE_WIDTH,
    PLOT_LEFT,
    PLOT_RIGHT,
    Block,
    FigureBlock,
    Notice,
    Paragraph,
    Section,
    TableBlock,
    create_map_panels,
)
from shapespace.report.comparison_text import format_amount
from shapespace.report.content import ReportContent
from shapespace.report.formatting import format_count, format_percent
from shapespace.report.region_text import describe_members

_MEMBERS_CAPTION = (
    "Each region has its share of all shapes, its average shape (filled) and typical real cells. "
    "The words describe the real cells: averaging smooths protrusions away."
)
_MEMBER_ROW_INCHES = 0.9
_MAX_ILLUSTRATED_REGIONS = 48


def build_regions_section(content: ReportContent) -> Section | None:
    """Show the grid, the self-organising map, the clusters and any drawn regions."""
    result = content.get_result(AssignedRegions)
    if result is None:
        return None
    clusters = result.fitted.clusters
    introduction = (
        "Regions put a number on how common each kind of shape is. Shapes often vary smoothly, so "
        "a border between regions need not be a gap between kinds of cell."
    )
    caption = "Regions of a self-organising map (SOM), which uses all the coordinates."
    blocks: list[Block] = [
        Paragraph(introduction),
        _build_region_figure(content, result, "som_region", "som-regions", caption),
        _build_grid_figure(content, result),
        Paragraph(_describe_clusters(result)),
    ]
    if not clusters.converged:
        blocks.append(
            Notice(
                f"Affinity propagation had not settled after {MAX_ITERATIONS:,} iterations, so the "
                "exemplars are its last estimate. Check that the clusters stay alike with another "
                "seed."
            )
        )
    if len(clusters.nodes) > 1:
        caption = "The clusters, which come from the outlines and not from the map."
        blocks += [
            _build_region_figure(content, result, "cluster", "clusters", caption),
            _build_dendrogram_figure(clusters),
            _build_exemplars_figure(content, result),
        ]
    if result.drawn_regions:
        blocks += _build_drawn_region_blocks(content, result)
    blocks.append(_build_member_table(content, result))
    summary = "Kinds of shape, each with its share, its average and real cells."
    return Section("regions", "Regions and clusters", blocks, summary)


def _describe_clusters(result: AssignedRegions) -> str:
    clusters = result.fitted.clusters
    if len(clusters.nodes) == 1:
        return "These shapes are too few or too alike to cluster: one exemplar stands for them all."
    sample = format_count(clusters.n_clustered, "shape")
    if clusters.n_clustered < len(result.columns):
        sample += f" (of the {len(result.columns):,}; a sample favours unusual shapes)"
    return (
        f"Affinity propagation chose {len(clusters.nodes):,} exemplars among {sample}. Each is a "
        "real outline that stands for the shapes nearest to it. Joining similar exemplars gives "
        f"{format_count(clusters.n_clusters, 'cluster')}."
    )


def _get_masks(result: AssignedRegions, summary: pd.DataFrame) -> dict[str, np.ndarray]:
    """Return the members of each row of ``summary``, by the region's name."""
    return {
        row.name: result.columns[row.kind].to_numpy() == row.region for row in summary.itertuples()
    }


def _create_member_figure(
    content: ReportContent,
    result: AssignedRegions,
    summary: pd.DataFrame,
    map_inches: float,
) -> tuple[Figure, str]:
    """Draw the regions of ``summary`` with their members, below ``map_inches`` of free height.

    Returns the figure and its caption. Regions are numbered by their row in ``summary``.
    """
    summary = summary.assign(number=np.arange(len(summary)) + 1)
    occupied = summary[summary["shapes"] > 0]
    visible = occupied.nlargest(_MAX_ILLUSTRATED_REGIONS, "shapes").sort_index()
    column_count, member_count = (2, 5) if len(visible) <= 8 else (3, 3)
    members_inches = _MEMBER_ROW_INCHES * -(-len(visible) // column_count)
    figure = Figure((PAGE_WIDTH, map_inches + members_inches))
    if visible.empty:
        return figure, ""
    masks = _get_masks(result, visible)
    profiles = profile_regions(masks, content.shapes)
    titles = [
        f"{row.number}: {describe_members(*medians)} ({format_percent(row.share)})"
        for row, (_, *medians) in zip(visible.itertuples(), profiles.to_numpy(), strict=True)
    ]
    row_sets = [np.flatnonzero(mask) for mask in masks.values()]
    plot_members(
        result.averages[visible.index],
        select_typical_nodes(content.shapes, content.outlines.nodes, row_sets, member_count),
        titles,
        column_count,
        ax=figure.add_axes((0.03, 0, 0.97, members_inches / figure.get_figheight())),
        colours=get_region_colours(visible["number"].to_numpy()),
    )
    caption = _MEMBERS_CAPTION
    if len(visible) < len(summary):
        selection = "fullest" if len(visible) < len(occupied) else "occupied ones"
        caption += f" These are the {len(visible)} {selection} of {len(summary):,} regions."
    return figure, caption


def _add_map_axes(figure: Figure, top_inches: float, height_inches: float, right: float) -> Axes:
    height = figure.get_figheight()
    bottom = 1 - (top_inches + height_inches) / height
    return figure.add_axes((0.2, bottom, right - 0.2, height_inches / height))


def _build_grid_figure(content: ReportContent, result: AssignedRegions) -> FigureBlock:
    grid, regions = result.fitted.grid, result.columns["grid_region"].to_numpy()
    summary = result.select_kind("grid_region")[0]
    figure, members_caption = _create_member_figure(content, result, summary, 5.0)
    column_members, row_members = (
        select_typical_nodes(
            content.shapes,
            content.outlines.nodes,
            [np.flatnonzero(slices == index + 1) for index in range(slice_count)],
            1,
        )[:, 0]
        for slices, slice_count in zip(
            grid.assign_slices(content.view.coordinates), (grid.n_columns, grid.n_rows), strict=True
        )
    )
    averages = result.select_kind("dc1_slice")[1], result.select_kind("dc2_slice")[1]
    ax = _add_map_axes(figure, 1.2, 3.15, 0.75)
    members = column_members, row_members
    plot_slices(content.view, grid, regions, averages, ax=ax, margin=0.55, members=members)
    draw_grid_numbers(grid, ax=ax)
    caption = (
        "A grid of regions, from equal slices of the coordinates, numbered from the lower left. In "
        f"the margins, each slice’s average shape (filled) and a real cell. {members_caption}"
    )
    table = content.get_source_table().assign(grid_region=regions)
    description = "A grid on the map, with average shapes and real cells"
    return FigureBlock("grid-regions", figure, table, description, caption)


def _build_region_figure(
    content: ReportContent, result: AssignedRegions, column: str, name: str, caption: str
) -> FigureBlock:
    """Show the map coloured by ``column`` of ``result.columns``, and the regions' members."""
    regions, summary = result.columns[column].to_numpy(), result.select_kind(column)[0]
    figure, members_caption = _create_member_figure(content, result, summary, 3.7)
    plot_regions(content.view, regions, ax=_add_map_axes(figure, 0.1, 2.95, 0.8))
    table = content.get_source_table().assign(**{column: regions})
    description = "The map coloured by region, with average shapes and real cells"
    return FigureBlock(name, figure, table, description, f"{caption} {members_caption}")


def _build_member_table(content: ReportContent, result: AssignedRegions) -> TableBlock:
    summary = result.summary
    summary = summary[summary["kind"].isin(result.columns.columns) & (summary["shapes"] > 0)]
    rows = []
    for _, regions in summary.groupby("kind", sort=False):
        profiles = profile_regions(_get_masks(result, regions), content.shapes).to_numpy()
        rows += [
            [name, describe_members(*medians), f"{count:,}", *map(format_amount, medians)]
            for (name, *medians), count in zip(profiles, regions["shapes"], strict=True)
        ]
    header = ["Region", "Typical member", "Shapes", "Median axis ratio", "Median solidity"]
    return TableBlock("The members of each region", header, rows, text_columns=2, visible_rows=16)


def _build_dendrogram_figure(clusters: ClusterRegions) -> FigureBlock:
    figure, width = Figure((PAGE_WIDTH, 4.6)), 0.97 - PLOT_LEFT
    plot_dendrogram(clusters, ax=figure.add_axes((PLOT_LEFT, 0.55, width, 0.43)))
    plot_ordered_exemplars(clusters, ax=figure.add_axes((PLOT_LEFT, 0.02, width, 0.47)))
    left, right, height = clusters.hierarchy.linkage[:, :3].T
    # The table numbers the exemplars from 1, and the branches after them.
    table = pd.DataFrame(
        {
            "branch": len(clusters.nodes) + 1 + np.arange(len(height)),
            "left": left.astype(int) + 1,
            "right": right.astype(int) + 1,
            "height": height,
        }
    )
    caption = (
        "The tree of exemplars, numbered and coloured by cluster. Each exemplar is drawn below its "
        "own leaf, in the order that puts like beside like."
    )
    return FigureBlock("dendrogram", figure, table, "A tree above a row of outlines", caption)


def _build_exemplars_figure(content: ReportContent, result: AssignedRegions) -> FigureBlock:
    clusters, figure = result.fitted.clusters, Figure((PAGE_WIDTH, 5.6))
    ax = figure.add_axes((PLOT_LEFT, 0.1, PLOT_RIGHT - PLOT_LEFT, 0.87))
    plot_exemplars(content.view, clusters, ax=ax)
    exemplar_count = len(clusters.nodes)
    table = pd.DataFrame(
        {
            "exemplar": np.arange(exemplar_count) + 1,
            "shape_id": clusters.shape_ids,
            "cluster": clusters.exemplar_clusters,
            "shapes": np.bincount(result.columns["exemplar"], minlength=exemplar_count + 1)[1:],
        }
        | {f"dc{index + 1}": values for index, values in enumerate(clusters.coordinates.T[:2])}
    )
    caption = "The exemplars at their places on the map, coloured by cluster."
    return FigureBlock("exemplars", figure, table, "Exemplar outlines on the map", caption)


def _build_drawn_region_blocks(content: ReportContent, result: AssignedRegions) -> list[Block]:
    # The drawn regions are the last rows of the summary.
    summary = result.summary.tail(len(result.drawn_regions))
    rows = [
        [str(number), row.name, f"{row.shapes:,}", format_percent(row.share)]
        for number, row in enumerate(summary.itertuples(), 1)
    ]
    header = ["", "Region", "Shapes", "Share"]
    blocks: list[Block] = [
        TableBlock("Drawn regions, which may overlap", header, rows, text_columns=2),
        _build_drawn_boundaries_figure(content, result.drawn_regions),
    ]
    if summary["shapes"].any():
        figure, caption = _create_member_figure(content, result, summary, 0)
        table = summary.assign(region=np.arange(len(summary)) + 1)
        description = "Average shapes and real cells of the drawn regions"
        blocks.append(FigureBlock("drawn-regions", figure, table, description, caption))
    return blocks


def _build_drawn_boundaries_figure(
    content: ReportContent, regions: list[DrawnRegion]
) -> FigureBlock:
    """Draw one panel per pair of coordinates that has a drawn region."""
    regions_by_axes: dict[tuple[int, int], dict[str, DrawnRegion]] = {}
    for number, region in enumerate(regions, 1):
        pair = region.x_coordinate, region.y_coordinate
        regions_by_axes.setdefault(pair, {})[f"{number}: {region.name}"] = region
    figure, axes = create_map_panels(len(regions_by_axes), spacing=0.3)
    for ax, (pair, labelled_regions) in zip(axes, regions_by_axes.items(), strict=True):
        columns = np.array(pair) - 1
        view = MapView.of(content.view.coordinates[:, columns], content.map.eigenvalues[columns])
        plot_density(view, ax=ax)
        plot_drawn_regions(
            view, list(labelled_regions.values()), ax=ax, labels=list(labelled_regions)
        )
        style_axes(ax, *(f"Coordinate {coordinate}" for coordinate in pair))
    table = pd.DataFrame(
        [
            (region.name, region.x_coordinate, region.y_coordinate, x, y)
            for region in regions
            for x, y in region.vertices
        ],
        columns=["region", "x_coordinate", "y_coordinate", "x", "y"],
    )
    caption = "The drawn regions over the density of shapes, on the coordinates they were drawn on."
    return FigureBlock("drawn-boundaries", figure, table, "Drawn regions on the map", caption)
