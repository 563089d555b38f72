"""The sections on strata with their interactions, and on trends along a dose."""

import textwrap
from collections.abc import Sequence

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from shapespace.analysis.designs import DesignAnalysis
from shapespace.analysis.dynamics.analysis import Dynamics
from shapespace.analysis.dynamics.comparisons import FAMILIES
from shapespace.analysis.groups.conditions import FEATURE_KIND, PRIMARY_KINDS, list_regions
from shapespace.analysis.groups.design import summarise_units
from shapespace.analysis.groups.strata import list_labels, rename_groups, split_strata
from shapespace.plots.colours import ACCENT, INK, assign_group_colours
from shapespace.plots.groups import plot_superplot
from shapespace.plots.style import TICK_SIZE, draw_shapes, set_title
from shapespace.plots.trends import plot_dose_path, plot_dose_response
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
)
from shapespace.report.comparison_blocks import build_comparison_table, build_overall_table
from shapespace.report.comparison_text import (
    ValueLabels,
    capitalise_first,
    find_common_notes,
    format_axis_label,
    list_confounding_warnings,
)
from shapespace.report.content import ReportContent
from shapespace.report.design_text import (
    build_design_labels,
    format_ec50,
    format_estimate,
    list_design_notices,
)
from shapespace.stats.hypothesis_tests import format_p_statement, format_p_value

_MAX_FACETS = 4
_MAX_REGION_ROWS = 6
_MAX_CURVE_PANELS = 9
_MAX_PATH_SHAPES = 10


def build_strata_section(content: ReportContent) -> Section | None:
    """Return the section, or None if the design is not crossed."""
    design = content.get_result(DesignAnalysis)
    if design is None or not design.replaces_pooled_tests:
        return None
    blocks: list[Block] = [*map(Notice, list_design_notices(design))]
    if not (design.by and design.strata):
        return Section("strata", "Strata", blocks, "No groups were compared.") if blocks else None
    labels = build_design_labels(design, content.results)
    blocks.append(
        Paragraph(
            f"Groups are compared within each {design.by}, on one map. An interaction tests "
            "whether an effect differs between two strata: a claim in one and none in the other "
            "does not show that. Figures in other sections pool the strata, and carry no tests."
        )
    )
    blocks += _build_facet_figures(content, design, design.by, labels)
    if len(design.interactions):
        title = "Interactions: does the effect differ between strata?"
        blocks.append(_build_test_table(title, design.interactions, labels))
    for name in design.strata:
        stratum, heading = design.select_stratum(name), f"{capitalise_first(design.by)} {name}"
        rows = stratum.comparisons
        notes = find_common_notes(rows["note"])
        warnings = filter(None, [" ".join(notes), *list_confounding_warnings(stratum)])
        blocks += [Notice(text, f"{heading}.") for text in warnings]
        blocks.append(build_overall_table(f"{heading}: the mix of shapes", stratum, notes))
        is_feature = rows["kind"] == FEATURE_KIND
        is_listed = rows["kind"].isin(PRIMARY_KINDS) | rows["significant"]
        tables = {"size and form": rows[is_feature], "regions": rows[is_listed & ~is_feature]}
        if len(tracks := design.track_comparisons):
            tables["dynamics"] = tracks[tracks["stratum"] == name].dropna(subset="difference")
        blocks += [
            build_comparison_table(f"{heading}: {title}", table, labels)
            for title, table in tables.items()
            if len(table)
        ]
    summary = "Each stratum against its own control, and the interactions."
    return Section("strata", f"Comparison of groups by {design.by}", blocks, summary)


def build_trend_section(content: ReportContent) -> Section | None:
    """Return the section, or None without the setting ``trend``."""
    design = content.get_result(DesignAnalysis)
    if design is None or design.trends.empty:
        return None
    labels = build_design_labels(design, content.results)
    text = (
        f"The test is of the slope of each measure’s means per {design.trends['unit'].iloc[0]} "
        f"against {design.trend}. It can miss a response that rises and then falls. An EC50 is "
        "given only if p is below 0.05 and its interval lies within the nonzero doses."
    )
    blocks: list[Block] = [Paragraph(text)]
    series = list_labels(design.trends["stratum"])
    if len(series) > _MAX_FACETS:
        blocks.append(Paragraph(f"Figures show the first {_MAX_FACETS} of {len(series)} series."))
    for index, name in enumerate(series[:_MAX_FACETS], 1):
        blocks.append(_build_curve_figure(design, name, labels, f"dose-response-{index}"))
        blocks.append(_build_path_figure(content, design, name, f"dose-path-{index}"))
    blocks.append(_build_test_table("Tests of trend", design.trends, labels))
    return Section("trends", "Dose response", blocks, "Trends, curves and the average shape.")


def _create_grid(row_count: int, column_count: int, row_inches: float) -> tuple[Figure, np.ndarray]:
    height = row_count * row_inches
    figure = Figure((PAGE_WIDTH, height))
    margins = {"left": PLOT_LEFT, "right": PLOT_RIGHT, "top": 1 - 0.55 / height}
    spacing = {"bottom": 0.6 / height, "hspace": 1.15 / (row_inches - 1.15), "wspace": 0.32}
    grid = figure.subplots(row_count, column_count, squeeze=False, gridspec_kw=margins | spacing)
    return figure, grid


def _build_facet_figures(
    content: ReportContent, design: DesignAnalysis, by: str, labels: ValueLabels
) -> list[FigureBlock]:
    """Return the faceted SuperPlots of features, region shares and speeds."""
    group = content.settings.group
    regions = [region for region in list_regions(content.shapes) if region.kind in PRIMARY_KINDS]
    shares = {region.name: 100.0 * region.mask for region in regions[:_MAX_REGION_ROWS]}
    shapes, rows = content.shapes.assign(**shares), design.comparisons
    features = list_labels(rows["value"][rows["kind"] == FEATURE_KIND])
    panels = [("size-and-form", shapes, features, rows), ("shares", shapes, list(shares), rows)]
    if (dynamics := content.get_result(Dynamics)) and len(design.track_comparisons):
        strata = shapes.drop_duplicates(["movie", "track"])[["movie", "track", by]]
        tracks = dynamics.tracks.drop(columns=by, errors="ignore").merge(strata)
        values = [*FAMILIES["speed"], "migration_persistence"]
        panels.append(("dynamics", tracks, values, design.track_comparisons))
    labels = {**labels, **{name: (name, "%") for name in shares}}
    return [
        _build_facet_figure(
            name, design, rename_groups(table, group, design.treatments), values, tests, labels
        )
        for name, table, values, tests in panels
        if values
    ]


def _build_facet_figure(
    name: str,
    design: DesignAnalysis,
    table: pd.DataFrame,
    values: Sequence[str],
    tests: pd.DataFrame,
    labels: ValueLabels,
) -> FigureBlock:
    """Draw a row per value and a column per stratum, with one y axis per row."""
    groups = dict.fromkeys(group for stratum in design.strata.values() for group in stratum.groups)
    colours, tested = assign_group_colours(list(groups)), list_labels(tests["stratum"])
    rows = split_strata(table, str(design.by), design.strata[tested[0]].options.group)
    figure, grid = _create_grid(len(values), min(len(tested), _MAX_FACETS), 2.9)
    sources = []
    for axes, value in zip(grid, values, strict=True):
        label = textwrap.fill(format_axis_label(*labels[value]), 26, max_lines=2)
        for ax, stratum in zip(axes, tested, strict=False):
            subset, options = table.iloc[rows[stratum]], design.strata[stratum].options
            contrasts = tests[tests["stratum"] == stratum]
            plot_superplot(subset, value, contrasts, options, ax=ax, label=label, colours=colours)
            set_title(ax, stratum, " ")  # the p-values are on the second line
            means = summarise_units(subset, value, options)
            sources.append(means.assign(stratum=stratum, value=value))
            label = ""
        limits = np.array([ax.get_ylim() for ax in axes if ax.has_data()] or [(0, 1)])
        for ax in axes:
            ax.set_ylim(limits.min(), limits.max())
    caption = (
        f"One column per {design.by}. Small dots are cells, large markers the means that are "
        "compared, and bars the groups’ means. Any p is adjusted, and within that stratum."
    )
    if len(tested) > _MAX_FACETS:
        caption += f" These are the first {_MAX_FACETS} of {len(tested)} strata."
    source = pd.concat(sources, ignore_index=True)
    return FigureBlock(f"{name}-by-stratum", figure, source, "Each group in each stratum", caption)


def _build_test_table(title: str, tests: pd.DataFrame, labels: ValueLabels) -> TableBlock:
    """Tabulate interactions or trends, by increasing p."""
    rows = []
    for row in tests.sort_values(["p_adjusted", "p"], kind="stable").to_dict("records"):
        phrase, unit = labels[row["value"]]
        estimate, interval = format_estimate(row, unit)
        cells = {"Measure": f"{capitalise_first(phrase)}. {row['note']}".strip().removesuffix(".")}
        if "slope" not in row:
            cells["Effect"] = f"{row['group']} against {row['control']}"
            cells["Strata"] = f"{row['stratum']} against {row['reference_stratum']}"
        elif row["stratum"]:
            cells["Series"] = row["stratum"]
        text_column_count = len(cells)
        cells |= {"Estimate": estimate, "95% interval": interval}
        if "slope" in row:
            cells["EC50"] = format_ec50(row)
        cells[f"n ({row['unit']}s)"] = f"{row['n_units']:,}"
        cells |= {"p": format_p_value(row["p"]), "Adjusted p": format_p_value(row["p_adjusted"])}
        rows.append([text or "–" for text in cells.values()])
    return TableBlock(title, list(cells), rows, text_columns=text_column_count)


def _build_curve_figure(
    design: DesignAnalysis, series: str, labels: ValueLabels, name: str
) -> FigureBlock:
    """Draw the measures with the smallest p."""
    tests, points, curves = (
        table[table["stratum"] == series] if len(table) else pd.DataFrame(columns=["value"])
        for table in (design.trends, design.trend_points, design.trend_curves)
    )
    tests = tests[tests["value"].isin(points["value"])]
    tests = tests.sort_values(["p_adjusted", "p"], kind="stable")[:_MAX_CURVE_PANELS]
    figure, grid = _create_grid(max(-(-len(tests) // 3), 1), 3, 3.0)
    xlabel = format_axis_label(
        "dose" if design.trend == "condition" else str(design.trend), design.dose_unit
    )
    for ax, row in zip(grid.flat, tests.to_dict("records"), strict=False):
        phrase, unit = labels[row["value"]]
        means, curve = (table[table["value"] == row["value"]] for table in (points, curves))
        phrase = row["value"] if phrase.startswith("the share of shapes") else phrase
        ylabel = textwrap.fill(format_axis_label(phrase, unit), 26, max_lines=2)
        plot_dose_response(means, curve, ax=ax, xlabel=xlabel, ylabel=ylabel)
        if unit == "%":
            ax.yaxis.set_major_formatter(lambda fraction, _: f"{round(100 * fraction, 6):g}")
        has_p = np.isfinite(row["p_adjusted"])
        set_title(ax, series, f"adjusted {format_p_statement(row['p_adjusted'])}" if has_p else "")
    for ax in grid.flat[len(tests) :]:
        ax.set_axis_off()
    caption = (
        "The measures with the smallest p. Dots are the means that are tested. The line is a Hill "
        "curve, or a straight line for three doses, and the band its 95% interval, which excludes "
        "shifts of whole replicates."
    )
    return FigureBlock(name, figure, points, "Each measure against the dose", caption)


def _build_path_figure(
    content: ReportContent, design: DesignAnalysis, series: str, name: str
) -> FigureBlock:
    rows = np.flatnonzero(design.path["stratum"] == series)
    rows = rows[np.unique(np.linspace(0, len(rows) - 1, _MAX_PATH_SHAPES).round().astype(int))]
    path, figure = design.path.iloc[rows], Figure((PAGE_WIDTH, 3.8))
    doses = [f"{dose:g}" for dose in path["dose"]]
    ax = figure.add_axes((PLOT_LEFT, 0.14, 0.4, 0.76))
    points = path.reindex(columns=["dc1", "dc2"], fill_value=0).to_numpy(float)
    plot_dose_path(content.view, points, doses, ax=ax)
    set_title(ax, series, "")
    ax = figure.add_axes((0.52, 0.05, PLOT_RIGHT - 0.52, 0.9))
    row, column = np.divmod(np.arange(len(rows)), 5)
    ax.set(xlim=(-0.5, 4.5), ylim=(row.max() / 2 + 1, row.max() / 2 - 1))
    ax.set_axis_off()
    averages = np.asarray(design.path_averages)[rows]
    draw_shapes(averages, np.column_stack([column, row]), 0.95, ACCENT, ax=ax)
    for x, y, dose in zip(column, row + 0.35, doses, strict=True):
        text = f"{dose} {design.dose_unit}".strip()
        ax.text(x, y, text, ha="center", size=TICK_SIZE, color=INK, parse_math=False)
    caption = (
        "Left: the mean position on the map at each dose, inside lines that enclose 50% and 95% of "
        "all shapes. Right: the average shape at each dose, at equal size."
    )
    return FigureBlock(name, figure, path, "The average shape along the dose", caption)
