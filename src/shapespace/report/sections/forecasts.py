"""The section on phases of shape change, forecasts and markers."""

import numpy as np
import pandas as pd
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from shapespace.analysis.dynamics.analysis import (
    MARKER_PREFIX,
    Dynamics,
    list_marker_columns,
)
from shapespace.analysis.dynamics.comparisons import FAMILIES
from shapespace.analysis.dynamics.phases import MIN_PHASE_STEPS
from shapespace.analysis.groups.design import summarise_units
from shapespace.plots.colours import INK, NEUTRAL_ACCENT
from shapespace.plots.dynamics import plot_flow, plot_phase_fractions
from shapespace.plots.groups import MAX_GROUPS
from shapespace.plots.maps import plot_measure
from shapespace.plots.style import TICK_SIZE, add_colour_bar, draw_shapes
from shapespace.plots.text import shorten_name
from shapespace.report.blocks import (
    PAGE_WIDTH,
    PLOT_LEFT,
    PLOT_RIGHT,
    Block,
    FigureBlock,
    Paragraph,
    Section,
    TableBlock,
)
from shapespace.report.comparison_blocks import build_dynamics_tables
from shapespace.report.comparison_text import capitalise_first, format_amount, format_quantity
from shapespace.report.content import ReportContent
from shapespace.report.dynamics_text import build_dynamics_labels
from shapespace.report.group_figures import (
    SUPERPLOT_CAPTION,
    draw_dynamics_superplots,
    ensure_group_column,
    list_dynamics_groups,
)
from shapespace.stats.regression import FOLD_COUNT, SkillScore

_MAX_MARKER_PANELS = 4


def build_section(content: ReportContent) -> Section | None:
    """Show phases, flow and forecasts if there are tracks, and markers if any were measured."""
    result = content.get_result(Dynamics)
    if result is None:
        return None
    marker_blocks = _build_marker_blocks(content, result)
    if result.skip_reason:
        summary = "The intensity of each channel over the map."
        return Section("markers", "Markers", marker_blocks, summary) if marker_blocks else None
    blocks = [
        *_build_phase_blocks(content, result),
        *_build_flow_blocks(content, result),
        *_build_score_blocks(result),
        *marker_blocks,
    ]
    summary = "Directed and confined changes of shape, and what one outline predicts."
    return Section("forecasts", "Phases and predictions", blocks, summary)


def _build_phase_blocks(content: ReportContent, result: Dynamics) -> list[Block]:
    tracks, (*fraction_columns, rate_column) = result.tracks, FAMILIES["phases"]
    if tracks[rate_column].isna().all():
        return [Paragraph(f"No track has the {MIN_PHASE_STEPS} steps in a row that phases need.")]
    panels = [(tracks, fraction_columns[0]), (tracks, rate_column)]
    figure = draw_dynamics_superplots(result, panels, content.group_colours)
    table, options = ensure_group_column(tracks, result)
    names = list_dynamics_groups(result)[:MAX_GROUPS]
    group_means = [
        summarise_units(table, column, options).groupby("group")["mean"].mean()
        for column in fraction_columns
    ]
    fractions = pd.concat(group_means, axis=1).reindex(names).fillna(0).to_numpy()
    grid = figure.axes[0].get_gridspec()
    assert grid is not None
    plot_phase_fractions(names, fractions, ax=figure.add_subplot(grid[len(panels)]))
    caption = (
        "In a directed phase a shape keeps changing in one way, in a diffusive one it wanders, and "
        "in a confined one it keeps returning to one form, as noise also makes it do. "
        f"{SUPERPLOT_CAPTION}"
    )
    source = tracks.filter(["movie", options.group, "track", *FAMILIES["phases"]])
    return [
        FigureBlock("phases", figure, source, "Time in each phase, and switch rates", caption),
        *build_dynamics_tables(result, "Phases", "phases"),
    ]


def _build_flow_blocks(content: ReportContent, result: Dynamics) -> list[Block]:
    if result.flow.empty:
        return []
    figure = Figure((PAGE_WIDTH, 4.8))
    ax = figure.add_axes((PLOT_LEFT, 0.11, 0.74 - PLOT_LEFT, 0.86))
    plot_flow(content.view, result.flow, ax=ax)
    lag = f"{result.lag:g} {result.time_unit}"
    caption = (
        f"The mean change of shape in {lag} from each part of the map, to scale. Noise alone makes "
        "arrows point to the commonest shapes."
    )
    if result.examples is not None:
        ax = figure.add_axes((0.78, 0.03, PLOT_RIGHT - 0.78, 0.89))
        example_count = len(result.examples)
        ax.set(xlim=(-0.5, 1.5), ylim=(example_count - 0.5, -0.5))
        ax.set_axis_off()
        for column, (title, colour) in enumerate([("Now", INK), ("Likely next", NEUTRAL_ACCENT)]):
            centres = np.column_stack([np.full(example_count, column), np.arange(example_count)])
            nodes = content.outlines.nodes[result.examples[:, column]]
            draw_shapes(nodes, centres, 0.62, colour, ax=ax)
            ax.text(column, -0.6, title, size=TICK_SIZE, color=colour, ha="center")
        caption += (
            " Right: shapes along coordinate 1, and the real shape nearest to their forecast."
        )
    return [FigureBlock("flow", figure, result.flow, "Arrows on the map", caption)]


def _build_score_blocks(result: Dynamics) -> list[Block]:
    labels, rows = build_dynamics_labels(result), []
    if result.next_shape:
        rows.append(_format_score("Next place on the map", "no change", result.next_shape.score))
    for target, forecast in result.migration.items():
        rows.append(_format_score(capitalise_first(labels[target][0]), "the mean", forecast.score))
    if not rows:
        text = f"Predictions need {FOLD_COUNT} or more tracks in which something changes."
        return [Paragraph(text)]
    header = ["Predicted", "On held-out tracks", "Error removed", "95% interval", "Tracks"]
    explanation = (
        "Each prediction is made from a single outline, and scored by the share of the squared "
        "error of a plain guess that it removes on tracks that it has not seen. Migration is over "
        f"the next {result.persistence_steps} steps. Noise in the outlines adds to the score of "
        "the next place, since an odd outline tends to be followed by a usual one."
    )
    table = TableBlock("What a shape foretells", header, rows, text_columns=2)
    return [Paragraph(explanation), table]


def _format_score(target: str, baseline: str, score: SkillScore) -> list[str]:
    """Return the table row of one forecast."""
    return [
        target,
        f"{'better' if score.low > 0 else 'no better'} than {baseline}",
        format_quantity(score.skill, "%"),
        f"{format_quantity(score.low, '%')} to {format_quantity(score.high, '%')}",
        f"{score.group_count:,}",
    ]


def _build_marker_blocks(content: ReportContent, result: Dynamics) -> list[Block]:
    columns = list_marker_columns(content.shapes)[:_MAX_MARKER_PANELS]
    if not columns:
        return []
    row_count = -(-len(columns) // 2)
    figure = Figure((PAGE_WIDTH, 3.2 * row_count))
    for index, column in enumerate(columns):
        left, bottom = PLOT_LEFT + 0.5 * (index % 2), (row_count - index // 2 - 0.83) / row_count
        values = content.shapes[column].to_numpy(float, na_value=np.nan)
        finite_rows = np.flatnonzero(np.isfinite(values))
        norm = Normalize(*np.quantile(values[finite_rows], [0.02, 0.98]))
        ax = figure.add_axes((left, bottom, 0.31, 0.79 / row_count))
        image = plot_measure(content.view, values[finite_rows], finite_rows, ax=ax, norm=norm)
        bar_axes = figure.add_axes((left + 0.32, bottom, 0.012, 0.79 / row_count))
        channel = shorten_name(column.removeprefix(MARKER_PREFIX), 22)
        add_colour_bar(image, f"Intensity, channel {channel}", ax=bar_axes)
    caption = "The mean intensity of the cells in each part of the map, as it is in the images."
    if (count := int(content.shapes[columns[0]].notna().sum())) < len(content.shapes):
        caption += f" Only {count:,} of the {len(content.shapes):,} shapes have an intensity."
    table = content.get_source_table(*columns)
    blocks: list[Block] = [FigureBlock("markers", figure, table, "Markers on the map", caption)]
    if len(result.markers):
        blocks.append(_build_marker_table(result))
    return blocks


def _build_marker_table(result: Dynamics) -> TableBlock:
    labels = build_dynamics_labels(result)
    rows = [
        [
            row.marker,
            capitalise_first(labels[row.measure][0]),
            format_amount(row.correlation, sign="+"),
            f"{row.tracks:,}",
        ]
        for row in result.markers.itertuples()
    ]
    title = "Markers against dynamics, over the tracks of each movie (not tested)"
    header = ["Channel", "Measure", "Rank correlation", "Tracks"]
    return TableBlock(title, header, rows, text_columns=2)
