"""The first screen: the answer in a few sentences and one figure, and the state of the outlines."""

from itertools import chain, zip_longest

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from shapespace.analysis.designs import DesignAnalysis
from shapespace.analysis.dynamics.analysis import Dynamics
from shapespace.analysis.groups.conditions import TESTED_FEATURES, ConditionComparison
from shapespace.analysis.groups.strata import rename_groups, split_strata
from shapespace.analysis.regions.descriptions import select_typical_nodes
from shapespace.distance.alignment import sample_rows
from shapespace.embedding.axes import AxisDescriptions
from shapespace.plots.colours import INK
from shapespace.plots.groups import MAX_GROUPS, plot_superplot
from shapespace.plots.maps import (
    compute_density,
    plot_density,
    plot_outlines,
    plot_reference_contours,
)
from shapespace.plots.overlays import plot_groups
from shapespace.plots.style import TICK_SIZE, draw_shapes, get_axes_size_inches
from shapespace.plots.text import shorten_name
from shapespace.report.blocks import (
    PAGE_WIDTH,
    Block,
    FigureBlock,
    Notice,
    Paragraph,
    Section,
    Tiles,
)
from shapespace.report.comparison_text import build_comparison_labels, format_axis_label
from shapespace.report.content import ReportContent
from shapespace.report.findings import Finding, list_touching_warnings, summarise_findings
from shapespace.report.formatting import format_percent, pluralize
from shapespace.report.group_figures import draw_dynamics_superplot
from shapespace.report.outline_checks import build_outline_verdict

_MAX_HEADLINES = 4
_MAX_UNCLAIMED = 2  # findings on the first screen, if none is significant
_FIGURE_INCHES = 3.0
_MAX_CONTOURED_GROUPS = 4
_CELLS_PER_GROUP = 4
_MAX_SORTED_SHAPES = 2000


def build_section(content: ReportContent) -> Section:
    """Give the counts, the main findings, the verdict on the outlines, a figure and the notices."""
    blocks: list[Block] = [
        _build_tiles(content),
        _build_answer(content),
        build_outline_verdict(content),
        _build_comparison_figure(content)
        if len(content.groups) > 1
        else _build_map_figure(content),
        *map(Notice, content.notices),
    ]
    return Section("overview", "Overview", blocks, is_collapsed=False)


def _build_tiles(content: ReportContent) -> Tiles:
    shapes, excluded_count = content.shapes, len(content.excluded)
    is_tracked = shapes["track"].notna()
    has_movies = is_tracked.any() or shapes["frame"].any()
    counts = {
        "track": len(shapes.loc[is_tracked, ["movie", "track"]].drop_duplicates()),
        "movie" if has_movies else "image": shapes["movie"].nunique(),
        "condition": shapes["condition"].nunique(),
    }
    tiles = [(f"{len(shapes):,}", f"{pluralize(len(shapes), 'shape')} on the map")]
    tiles += [(f"{count:,}", pluralize(count, noun)) for noun, count in counts.items() if count]
    excluded_percent = format_percent(excluded_count, excluded_count + len(shapes))
    tiles.append((f"{excluded_count:,}", f"left out ({excluded_percent})"))
    return Tiles(tiles)


def _build_answer(content: ReportContent) -> Paragraph:
    """State whether the groups differ, then the leading findings with their caveats."""
    findings = [finding for finding in content.findings if not finding.is_artefact]
    contrasts = [finding for finding in findings if finding.group]
    if claims := _select_claims(contrasts):
        comparison = content.get_result(ConditionComparison)
        # A headline omits the caveat about touching cells, which the full sentence includes.
        caveated = list_touching_warnings(comparison) if comparison else []
        sentences = [
            claim.sentence if claim.sentence in caveated else claim.headline for claim in claims
        ]
        sentences += filter(None, dict.fromkeys(claim.note for claim in claims))
    else:
        # Without a claim, the reader needs the intervals and sample sizes.
        sentences = [finding.sentence for finding in (contrasts or findings)[:_MAX_UNCLAIMED]]
        if contrasts:
            sentences.insert(0, "These are the largest effects.")
    return Paragraph(" ".join(sentences), summarise_findings(content.findings))


def _select_claims(findings: list[Finding]) -> list[Finding]:
    """Return the first significant findings, of different measures and alternating topics."""
    by_topic: dict[str, dict[tuple[str, str], Finding]] = {}
    for finding in findings:
        if finding.significant:
            by_topic.setdefault(finding.topic, {}).setdefault(
                (finding.value, finding.stratum), finding
            )
    rounds = zip_longest(*(by_value.values() for by_value in by_topic.values()))
    return list(filter(None, chain.from_iterable(rounds)))[:_MAX_HEADLINES]


def _build_map_figure(content: ReportContent) -> FigureBlock:
    figure = Figure((PAGE_WIDTH, _FIGURE_INCHES + 0.5))
    ax = figure.add_axes((0.08, 0.14, 0.9, 0.84))
    plot_density(content.view, ax=ax)
    plot_outlines(content.view, content.outlines.nodes, ax=ax, outlines_per_row=22)
    caption = (
        "Real outlines on the map: similar shapes lie close together. Darker means more shapes."
    )
    if (axes := content.get_result(AxisDescriptions)) is not None:
        caption = " ".join([caption, *axes.captions["caption"][:2]])
    return FigureBlock("overview", figure, content.get_source_table(), "The map of shapes", caption)


def _build_comparison_figure(content: ReportContent) -> FigureBlock:
    """Draw the groups on the map, typical cells of each, and the leading measure."""
    groups = dict(list(content.groups.items())[:MAX_GROUPS])
    is_crowded = len(groups) > _MAX_CONTOURED_GROUPS
    figure = Figure((PAGE_WIDTH, _FIGURE_INCHES + 0.6 * is_crowded))
    top = 0.9 if len(groups) == 2 else 0.8
    ax = figure.add_axes((0.08, 0.16, 0.325, top - 0.16))
    plot_groups(content.view, groups, ax=ax, colours=content.group_colours)
    caption = "Left: the map of shapes"
    if not is_crowded:
        caption += ", with a line around the densest half of each group"
        for name, rows in groups.items():
            density, colour = (
                compute_density(content.view, rows, smoothing=2),
                content.group_colours[name],
            )
            plot_reference_contours(content.view, density, ax=ax, fractions=(0.5,), colour=colour)
    _draw_typical_cells(content, groups, figure.add_axes((0.42, 0.04, 0.235, 0.94)))
    caption += (
        ". Middle: a real cell from each quarter of a group along coordinate 1, at equal size."
    )
    caption += _draw_leading_measure(content, figure.add_axes((0.755, 0.29, 0.235, 0.63)))
    if len(groups) < len(content.groups):
        caption += f" These are the first {len(groups)} of {len(content.groups):,} groups."
    table = content.get_source_table(content.settings.group)
    return FigureBlock("overview", figure, table, "The groups at a glance", caption)


def _draw_typical_cells(content: ReportContent, groups: dict[str, np.ndarray], ax: Axes) -> None:
    """Draw a typical cell of each of `_CELLS_PER_GROUP` equal parts of each group."""
    row_sets = []
    for rows in groups.values():
        sample = sample_rows(rows, _MAX_SORTED_SHAPES)
        row_sets += np.array_split(
            sample[np.argsort(content.view.points[sample, 0])], _CELLS_PER_GROUP
        )
    nodes = select_typical_nodes(content.shapes, content.outlines.nodes, row_sets, 1)
    nodes = nodes.reshape(len(groups), _CELLS_PER_GROUP, -1)
    margin = max(3 - len(groups), 0) / 2
    ax.set(xlim=(-0.5, _CELLS_PER_GROUP - 0.5), ylim=(len(groups) + margin, -margin))
    ax.set_axis_off()
    width, height = get_axes_size_inches(ax) / (_CELLS_PER_GROUP, len(groups) + 2 * margin)
    size_inches = min(0.95 * width, 1.15 * (height - 0.15))
    for index, name in enumerate(groups):
        ax.text(
            -0.4,
            index,
            shorten_name(name, 32),
            size=TICK_SIZE,
            color=INK,
            va="top",
            parse_math=False,
        )
        y = np.full(_CELLS_PER_GROUP, index + (0.14 + 0.45 * size_inches) / height)
        centres = np.column_stack([np.arange(_CELLS_PER_GROUP), y])
        draw_shapes(nodes[index], centres, size_inches, content.group_colours[name], ax=ax)


def _draw_leading_measure(content: ReportContent, ax: Axes) -> str:
    """Draw the SuperPlot of the first finding that has one, and return its caption, or ""."""
    comparison, dynamics = content.get_result(ConditionComparison), content.get_result(Dynamics)
    design = content.get_result(DesignAnalysis) or DesignAnalysis()
    for finding in content.findings:
        value, colours = finding.value, content.group_colours
        if finding.is_artefact:
            continue
        if design.by and finding.stratum in design.strata and value in TESTED_FEATURES:
            stratum, group = design.select_stratum(finding.stratum), content.settings.group
            rows = split_strata(content.shapes, design.by, group)[finding.stratum]
            table = rename_groups(content.shapes.iloc[rows], group, design.treatments)
            label = format_axis_label(*build_comparison_labels(stratum)[value])
            label = f"{shorten_name(finding.stratum, 24)}\n{label}"
            plot_superplot(table, value, stratum.comparisons, stratum.options, ax=ax, label=label)
        elif design.replaces_pooled_tests:
            continue
        elif comparison is not None and value in TESTED_FEATURES:
            label = format_axis_label(*build_comparison_labels(comparison)[value])
            contrasts, options = comparison.comparisons, comparison.options
            plot_superplot(content.shapes, value, contrasts, options, ax=ax, label=label)
        elif dynamics is not None and value and finding.topic == "dynamics":
            tables = dynamics.tracks, dynamics.events, dynamics.sectors, dynamics.passages
            table = next(table for table in tables if value in table)
            draw_dynamics_superplot(dynamics, table, value, colours, ax=ax)
        else:
            continue
        status = "" if finding.significant else ", which is not established as a difference"
        return (
            f" Right: the leading measure{status}. Dots are cells, and large markers the means "
            "that are compared. Any p is adjusted for all tests."
        )
    ax.set_axis_off()
    return ""
