"""Figures with one panel or colour per group, shared by several sections."""

import textwrap
from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from shapespace.analysis.dynamics.analysis import Dynamics
from shapespace.analysis.dynamics.comparisons import add_group_placeholders
from shapespace.analysis.groups.design import ExperimentDesign, format_group_names
from shapespace.plots.colours import MUTED
from shapespace.plots.groups import MAX_GROUPS, plot_superplot
from shapespace.plots.maps import compute_density, plot_density, plot_reference_contours
from shapespace.plots.style import set_title
from shapespace.plots.text import measure_text_width
from shapespace.report.blocks import (
    PAGE_WIDTH,
    PLOT_LEFT,
    PLOT_RIGHT,
    FigureBlock,
    count_panel_columns,
    create_map_panels,
    hide_inner_labels,
)
from shapespace.report.comparison_text import format_axis_label
from shapespace.report.content import ReportContent
from shapespace.report.dynamics_text import build_dynamics_labels
from shapespace.report.formatting import MISSING_NAME, format_count, index_groups
from shapespace.settings import ComparisonOptions

SUPERPLOT_CAPTION = (
    "Small dots are tracks, large markers the means of replicates or other units, and bars groups."
)
_SINGLE_GROUP_NAME = "All cells"
_MAX_DENSITY_PANELS = 12


def build_density_figures(content: ReportContent, column: str, noun: str) -> list[FigureBlock]:
    """Return a figure with one density map per label in ``column``, or [] with only one label.

    ``noun`` is the term for a label, in the caption and in the figure's name.
    """
    groups = index_groups(content.shapes, column, content.settings)
    if len(groups) < 2:
        return []
    largest = sorted(groups, key=lambda name: -len(groups[name]))[:_MAX_DENSITY_PANELS]
    panels = {name: rows for name, rows in groups.items() if name in largest}
    figure, axes = create_map_panels(len(panels))
    view = content.view
    pooled_density = compute_density(view)
    # A group of a few shapes has a tall, narrow peak, which would compress the shared colour scale.
    peak = max(compute_density(view, rows).max() for rows in panels.values())
    peak = min(peak, 3 * pooled_density.max())
    title_width = 96 // count_panel_columns(len(axes))
    for ax, (name, rows) in zip(axes, panels.items(), strict=True):
        colour = content.group_colours[name] if column == content.settings.group else MUTED
        plot_density(view, rows, ax=ax, peak=peak, colour=colour)
        plot_reference_contours(view, pooled_density, ax=ax)
        title = f"{noun.capitalize()} {name}" if name.isdigit() else name
        set_title(ax, title, format_count(len(rows), "shape"), width=title_width)
    hide_inner_labels(axes)
    caption = (
        f"Darker means a larger share of that {noun}’s shapes, on one scale for all panels. "
        "The grey lines are the same in every panel: they enclose 50% and 95% of all shapes. "
        "A difference seen here is not a test, since it may come from one replicate or a few cells."
    )
    if len(panels) < len(groups):
        caption += f" These are the {len(panels)} largest of {len(groups):,} {noun}s."
    table = content.get_source_table(column)
    return [FigureBlock(f"map-by-{noun}", figure, table, f"The map for each {noun}", caption)]


def draw_dynamics_superplots(
    result: Dynamics, panels: Sequence[tuple[pd.DataFrame, str]], colours: Mapping[str, str]
) -> Figure:
    """Draw one SuperPlot per (table of ``result``, column) pair, in three columns."""
    row_count = -(-len(panels) // 3)
    names = list_dynamics_groups(result)[:MAX_GROUPS]
    # Long names are rotated, and need more height.
    label_inches = 0.35 if max(map(measure_text_width, names)) * len(names) < 28 else 0.9
    height = row_count * (2.4 + label_inches)
    figure = Figure((PAGE_WIDTH, height))
    grid = figure.add_gridspec(
        row_count,
        3,
        left=PLOT_LEFT,
        right=PLOT_RIGHT,
        top=1 - 0.3 / height,
        bottom=label_inches / height,
        wspace=0.42,
        hspace=(label_inches + 0.3) / 2.1,
    )
    for index, (table, value) in enumerate(panels):
        draw_dynamics_superplot(result, table, value, colours, ax=figure.add_subplot(grid[index]))
    return figure


def draw_dynamics_superplot(
    result: Dynamics, table: pd.DataFrame, value: str, colours: Mapping[str, str], *, ax: Axes
) -> None:
    """Draw the SuperPlot of the column ``value`` of ``table``, which is one of ``result``'s."""
    phrase, unit = build_dynamics_labels(result)[value]
    if table is not result.tracks:
        table = add_group_placeholders(table, result.tracks, result.comparison_options.group)
    table, options = ensure_group_column(table, result)
    if unit == "%":
        table = table.assign(**{value: 100 * table[value]})
    label = textwrap.fill(format_axis_label(phrase, unit), 28, max_lines=2)
    plot_superplot(table, value, result.comparisons, options, ax=ax, label=label, colours=colours)


def list_dynamics_groups(result: Dynamics) -> list[str]:
    """Return the names of the groups that have tracks, in the order of the SuperPlots."""
    return ExperimentDesign.from_table(*ensure_group_column(result.tracks, result)).groups


def get_display_groups(labels: pd.Series, result: Dynamics) -> np.ndarray:
    """Return the display name of each group label, with a placeholder for missing labels."""
    placeholder = MISSING_NAME if _has_groups(result) else _SINGLE_GROUP_NAME
    return np.asarray(format_group_names(labels).fillna(placeholder).to_numpy(object))


def ensure_group_column(
    table: pd.DataFrame, result: Dynamics
) -> tuple[pd.DataFrame, ComparisonOptions]:
    """Return ``table`` and its comparison options. Without groups, all rows become one group."""
    options = result.comparison_options
    if _has_groups(result):
        return table, options
    return (
        table.assign(**{options.group: _SINGLE_GROUP_NAME}),
        options.model_copy(update={"control": None}),
    )


def _has_groups(result: Dynamics) -> bool:
    return bool(result.noise_floors["group"].notna().any())
