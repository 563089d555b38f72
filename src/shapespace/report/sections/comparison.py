"""The section that compares the groups: overall, by feature and by region."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from shapespace.analysis.designs import DesignAnalysis
from shapespace.analysis.groups.conditions import (
    DRAWN_KIND,
    FEATURE_KIND,
    NUMBERED_REGION_KINDS,
    ConditionComparison,
    RegionMembership,
    list_regions,
)
from shapespace.analysis.groups.contrasts import format_missing_control, format_unit_conflict
from shapespace.analysis.groups.design import ExperimentDesign, summarise_units
from shapespace.analysis.regions.descriptions import select_typical_nodes
from shapespace.plots.groups import (
    MAX_GROUPS,
    MAX_UNIT_MARKERS,
    SHAPE_ROW_INCHES,
    plot_density_difference,
    plot_region_fractions,
    plot_superplot,
)
from shapespace.plots.maps import compute_density, plot_reference_contours
from shapespace.plots.style import add_colour_bar, set_title
from shapespace.plots.text import shorten_name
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
    hide_inner_labels,
)
from shapespace.report.comparison_blocks import build_comparison_table, build_overall_table
from shapespace.report.comparison_text import (
    build_comparison_labels,
    capitalise_first,
    find_common_notes,
    format_axis_label,
)
from shapespace.report.content import ReportContent
from shapespace.report.formatting import format_percent
from shapespace.report.group_figures import build_density_figures
from shapespace.report.region_text import describe_regions

_MAX_BARS = 48
_MAX_DIFFERENCE_MAPS = 6


def build_section(content: ReportContent) -> Section | None:
    """Return the section, or None if there are fewer than two groups or a crossed design."""
    result = content.get_result(ConditionComparison)
    if result is None or len(result.groups) < 2:
        return None
    if (factors := content.get_result(DesignAnalysis)) and factors.replaces_pooled_tests:
        return None
    if result.overall.empty:
        notice = Notice(format_missing_control(len(result.groups)))
        return Section("comparison", "Comparison of groups", [notice], "Not analysed.")
    options, comparisons = result.options, result.comparisons
    design = ExperimentDesign.from_table(content.shapes, options)
    introduction = f"Each group is compared with {result.groups[0]}."
    if not result.has_control:
        introduction = (
            "No group is named like a control, so all pairs are compared (see --control)."
        )
    introduction += (
        f" A test sees one mean per {design.unit}, in which every cell counts once, and a group’s "
        "mean is the mean of those. Intervals are 95%. A difference is claimed only if its "
        "adjusted p, which allows for all tests of the study, is below 0.05."
    )
    if len(result.groups) > MAX_GROUPS:
        introduction += f" Charts show the first {MAX_GROUPS} of {len(result.groups):,} groups."
    conflicts = map(format_unit_conflict, result.unit_conflicts)
    common_notes = find_common_notes(comparisons["note"])
    notes = [*conflicts, " ".join(common_notes)]
    blocks: list[Block] = [
        Paragraph(introduction),
        *(Notice(note) for note in notes if note),
        build_overall_table("Does the mix of shapes differ as a whole?", result, common_notes),
    ]
    if options.group != "condition":
        blocks += build_density_figures(content, options.group, "group")
    blocks.append(_build_difference_figure(content, design, options.group))
    features = comparisons[comparisons["kind"] == FEATURE_KIND]
    if len(features):
        blocks += [
            _build_feature_figure(content, result, features, design.unit),
            build_comparison_table("Size and form", features, build_comparison_labels(result)),
        ]
    regions, descriptions = list_regions(content.shapes), describe_regions(result.region_profiles)
    for kind, noun in ({DRAWN_KIND: "drawn region"} | NUMBERED_REGION_KINDS).items():
        if regions_of_kind := [region for region in regions if region.kind == kind]:
            labels = {region.name: (descriptions[region.name], "%") for region in regions_of_kind}
            blocks += [
                _build_fraction_figure(content, result, design, regions_of_kind, noun),
                build_comparison_table(f"Share of shapes by {noun}", comparisons, labels),
            ]
    if regions:
        blocks.append(_build_count_table(result.counts))
    summary = "The mix of shapes, size and form, and the share of each region."
    return Section("comparison", "Comparison of groups", blocks, summary)


def _build_difference_figure(
    content: ReportContent, design: ExperimentDesign, group_column: str
) -> FigureBlock:
    view, group_of_row = content.view, design.group_of_row
    names = design.groups[: _MAX_DIFFERENCE_MAPS + 1]
    control_density, *densities = (
        compute_density(view, design.rows[group_of_row == index]) for index in range(len(names))
    )
    pooled_density = compute_density(view)
    differences = [100 * (item - control_density) / pooled_density.max() for item in densities]
    peak = min(max(np.abs(difference).max() for difference in differences), 200)
    figure, axes = create_map_panels(len(differences), right=0.88)
    for ax, name, difference in zip(axes, names[1:], differences, strict=True):
        image = plot_density_difference(view, difference, peak, ax=ax)
        plot_reference_contours(view, pooled_density, ax=ax)
        set_title(ax, name, f"minus {shorten_name(names[0], 24)}", width=28)
    hide_inner_labels(axes)
    first_panel, right = axes[0].get_position(), max(ax.get_position().x1 for ax in axes)
    bar_axes = figure.add_axes((right + 0.02, first_panel.y0, 0.014, first_panel.height))
    add_colour_bar(image, "% of the peak density", ax=bar_axes)
    caption = (
        f"Red marks shapes that are more common than in {names[0]}, and blue those that are rarer. "
        "Grey lines enclose 50% and 95% of all shapes. Shapes are pooled, so this is not a test."
    )
    if len(names) < len(design.groups):
        caption += f" These are the first {len(differences)} groups."
    table = content.get_source_table(group_column)
    description = "Each group’s density minus the control’s"
    return FigureBlock("difference-maps", figure, table, description, caption)


def _build_feature_figure(
    content: ReportContent, result: ConditionComparison, contrasts: pd.DataFrame, unit: str
) -> FigureBlock:
    features = list(dict.fromkeys(contrasts["value"]))
    column_count = len(features) if len(result.groups) <= 3 else 2
    row_count = -(-len(features) // column_count)
    height = 3.4 * row_count
    figure = Figure((PAGE_WIDTH, height))
    grid = figure.add_gridspec(
        row_count,
        column_count,
        left=PLOT_LEFT,
        right=PLOT_RIGHT,
        bottom=0.95 / height,
        top=1 - 0.25 / height,
        wspace=0.11 * column_count,
        hspace=0.45,
    )
    labels, options, tables = build_comparison_labels(result), result.options, []
    for index, feature in enumerate(features):
        ax, label = figure.add_subplot(grid[index]), format_axis_label(*labels[feature])
        plot_superplot(content.shapes, feature, contrasts, options, ax=ax, label=label)
        tables.append(summarise_units(content.shapes, feature, options).assign(value=feature))
    caption = (
        f"Small dots are cells, large markers the means of each {unit}, and bars the groups’ "
        "means (geometric ones for area)."
    )
    if contrasts["paired"].any():
        caption += " Lines join pairs."
    if contrasts["control"].nunique() == 1 and contrasts["p_adjusted"].notna().any():
        caption += f" Above each group is its adjusted p against {result.groups[0]}."
    table, description = pd.concat(tables, ignore_index=True), "Size and form in each group"
    return FigureBlock("size-and-form-by-group", figure, table, description, caption)


def _build_fraction_figure(
    content: ReportContent,
    result: ConditionComparison,
    design: ExperimentDesign,
    regions: list[RegionMembership],
    noun: str,
) -> FigureBlock:
    """Draw each group's fraction of shapes in ``regions``, which are all of one kind."""
    groups, counts = result.groups[:MAX_GROUPS], result.counts
    # The row of ``counts`` for each region and group.
    rows = np.flatnonzero(counts["kind"] == regions[0].kind).reshape(len(regions), -1)
    region_sizes = counts["shapes"].to_numpy()[rows].sum(axis=1)
    largest = np.sort(np.argsort(-region_sizes, kind="stable")[: _MAX_BARS // len(groups)])
    visible_regions, bar_rows = [regions[index] for index in largest], rows[largest, : len(groups)]
    group_of_unit = design.group_of_unit
    group_has_markers = design.has_named_units & (np.bincount(group_of_unit) <= MAX_UNIT_MARKERS)
    has_marker = group_has_markers[group_of_unit] & (group_of_unit < len(groups))
    unit_fractions = [
        design.compute_unit_means(region.mask.astype(float))[0][has_marker]
        for region in visible_regions
    ]
    group_of_row = design.group_of_row
    rows_by_group = [design.rows[group_of_row == index] for index in range(len(groups))]
    row_sets = [
        group_rows[is_member[group_rows]]
        for is_member in (region.mask for region in visible_regions)
        for group_rows in rows_by_group
    ]
    members = select_typical_nodes(content.shapes, content.outlines.nodes, row_sets, 1)
    height = 3.8
    figure = Figure((PAGE_WIDTH, height))
    bottom = (SHAPE_ROW_INCHES + 0.5) / height
    ax = figure.add_axes((PLOT_LEFT, bottom, PLOT_RIGHT - PLOT_LEFT, 0.9 - bottom))
    plot_region_fractions(
        counts["mean_share"].to_numpy()[bar_rows],
        np.array(unit_fractions),
        group_of_unit[has_marker],
        result.averages[bar_rows],
        [region.name.removeprefix(noun).strip() for region in visible_regions],
        groups,
        ax=ax,
        members=members.reshape(*bar_rows.shape, -1),
    )
    ax.set_xlabel(capitalise_first(noun))
    caption = (
        f"Bars are each group’s mean share of shapes in a {noun}"
        + (f", and dots its {design.unit}s" if has_marker.any() else "")
        + ". Under each bar are that group’s average shape there (filled) and a typical real cell."
    )
    if len(visible_regions) < len(regions):
        caption += f" These are the {len(visible_regions)} fullest of {len(regions)} regions."
    name = f"shares-by-{noun.lower().replace(' ', '-')}"
    description = f"Each group’s share of each {noun}"
    return FigureBlock(name, figure, counts.iloc[rows.ravel()], description, caption)


def _build_count_table(counts: pd.DataFrame) -> TableBlock:
    rows = [
        [capitalise_first(row.region), row.group, f"{row.shapes:,}", format_percent(row.fraction)]
        for row in counts.itertuples()
    ]
    header = ["Region", "Group", "Shapes", "Of the group’s pooled shapes"]
    return TableBlock("Counts", header, rows, text_columns=2, visible_rows=8)
