"""The section that shows where each group lies on the map."""

import numpy as np
from matplotlib.figure import Figure

from shapespace.analysis.regions.partition import AssignedRegions
from shapespace.plots.groups import MAX_GROUPS
from shapespace.plots.overlays import (
    MAX_GROUP_POINTS,
    plot_grid,
    plot_group_regions,
    plot_groups,
    plot_reference,
)
from shapespace.plots.style import set_title
from shapespace.report.blocks import (
    PAGE_WIDTH,
    PLOT_LEFT,
    PLOT_RIGHT,
    FigureBlock,
    Section,
    count_panel_columns,
    create_map_panels,
    hide_inner_labels,
)
from shapespace.report.content import ReportContent
from shapespace.report.formatting import format_count
from shapespace.report.group_figures import build_density_figures

_MAX_REGION_PANELS = 6


def build_section(content: ReportContent) -> Section | None:
    """Return the section, or None if there is neither a second group nor a reference."""
    figures = build_density_figures(content, "condition", "condition")
    regions = content.get_result(AssignedRegions)
    groups, reference_rows = _split_reference(content)
    if regions is not None and (len(groups) > 1 or reference_rows is not None):
        reference = "all shapes" if reference_rows is None else "the shapes that made the map"
        caption = f"over {reference} in grey. Up to {MAX_GROUP_POINTS:,} shapes of each are drawn."
        figures += [
            _build_grid_figure(content, regions, groups, reference_rows, caption),
            _build_region_figure(content, regions, groups, reference_rows, caption),
        ]
    summary = "Where the shapes of each condition lie on the map."
    return Section("conditions", "Conditions", figures, summary) if figures else None


def _split_reference(content: ReportContent) -> tuple[dict[str, np.ndarray], np.ndarray | None]:
    """Return the groups to colour, and the rows of the grey reference, or None for all shapes.

    If whole groups were placed on a map of other shapes, as in the paper, those are the reference.
    """
    if "placed" in content.shapes and not (is_placed := content.shapes["placed"].to_numpy()).all():
        placed_groups = {
            name: rows for name, rows in content.groups.items() if is_placed[rows].all()
        }
        if placed_groups:
            return placed_groups, np.flatnonzero(~is_placed)
    return content.groups, None


def _format_limit(group_count: int, max_count: int) -> str:
    return f" These are the first {max_count} of {group_count:,} groups." * (
        group_count > max_count
    )


def _build_grid_figure(
    content: ReportContent,
    regions: AssignedRegions,
    groups: dict[str, np.ndarray],
    reference_rows: np.ndarray | None,
    caption: str,
) -> FigureBlock:
    figure = Figure((PAGE_WIDTH, 4.8))
    ax = figure.add_axes((PLOT_LEFT + 0.08, 0.11, PLOT_RIGHT - PLOT_LEFT - 0.16, 0.78))
    plot_reference(content.view, reference_rows, ax=ax)
    visible_groups = dict(list(groups.items())[:MAX_GROUPS])
    plot_groups(content.view, visible_groups, ax=ax, colours=content.group_colours)
    plot_grid(content.view, regions.fitted.grid, ax=ax)
    caption = f"The groups in colour {caption} Dashed lines divide the numbered grid regions."
    caption += _format_limit(len(groups), MAX_GROUPS)
    table = content.get_source_table(content.settings.group, "placed", "grid_region")
    return FigureBlock("groups-on-grid", figure, table, "The groups on the grid", caption)


def _build_region_figure(
    content: ReportContent,
    regions: AssignedRegions,
    groups: dict[str, np.ndarray],
    reference_rows: np.ndarray | None,
    caption: str,
) -> FigureBlock:
    figure, axes = create_map_panels(min(len(groups), _MAX_REGION_PANELS))
    title_width = 96 // count_panel_columns(len(axes))
    for ax, (name, rows) in zip(axes, groups.items(), strict=False):
        plot_reference(content.view, reference_rows, ax=ax)
        plot_group_regions(content.view, rows, regions.columns["som_region"].to_numpy(), ax=ax)
        set_title(ax, name, format_count(len(rows), "shape"), width=title_width)
    hide_inner_labels(axes)
    caption = f"Each group, coloured and numbered by region of the self-organising map, {caption}"
    caption += _format_limit(len(groups), _MAX_REGION_PANELS)
    table = content.get_source_table(content.settings.group, "placed", "som_region")
    return FigureBlock("groups-by-region", figure, table, "Each group by region", caption)
