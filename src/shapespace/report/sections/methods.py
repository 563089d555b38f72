"""The sections on how the results were computed: spectrum, solver, settings and methods text."""

from collections.abc import Iterator, Mapping

import pandas as pd
from matplotlib.figure import Figure

from shapespace.analysis.designs import DesignAnalysis
from shapespace.analysis.dynamics.analysis import Dynamics
from shapespace.analysis.groups.conditions import ConditionComparison
from shapespace.analysis.regions.partition import AssignedRegions
from shapespace.analysis.turns.result import TurnAnalysis
from shapespace.plots.charts import plot_spectrum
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
from shapespace.report.content import ReportContent
from shapespace.report.dynamics_text import METRIC_LABELS
from shapespace.report.formatting import format_count, format_percent
from shapespace.settings import CELLPOSE, MEAN_SHIFT, PHASE_CONTRAST, SegmenterName, Settings

_MAX_LANDMARK_ERROR = 0.1  # as a fraction of a coordinate's SD; a larger one gets a notice
_METRIC_DESCRIPTIONS = {
    "bam": "the best alignment metric (Jefferyes et al., PLoS Comput Biol 22(1): e1013864, 2026)",
    "elastic": "an elastic distance, which refines the best rigid alignments by a banded warp",
}
_PLACEMENT_DESCRIPTIONS = {
    "nystrom": "the Nyström formula",
    "knn": "the mean of their {n_neighbours} nearest neighbours",
    "pyramid": "Laplacian pyramids",
}


def build_spectrum_section(content: ReportContent) -> Section | None:
    """Show the eigenvalues, if there are at least two."""
    eigenvalues = content.map.eigenvalues
    if len(eigenvalues) < 2:
        return None
    coordinate_count = len(content.view.eigenvalue_fractions)
    figure = Figure((PAGE_WIDTH, 2.6))
    ax = figure.add_axes((PLOT_LEFT, 0.19, PLOT_RIGHT - PLOT_LEFT, 0.73))
    plot_spectrum(eigenvalues, coordinate_count, ax=ax)
    caption = (
        "A coordinate’s eigenvalue says how much it separates the shapes. The shares are of the "
        f"{format_count(coordinate_count, 'coordinate')} computed, not of all the variation in "
        "shape."
    )
    if coordinate_count > 2:
        caption += " The figures above show the first two; the shapes table holds them all."
    table = pd.DataFrame({"coordinate": range(1, len(eigenvalues) + 1), "eigenvalue": eigenvalues})
    description = "Each coordinate’s share of the eigenvalues"
    block = FigureBlock("eigenvalues", figure, table, description, caption)
    return Section(
        "spectrum", "Eigenvalue spectrum", [block], "How much each coordinate separates the shapes."
    )


def build_solver_section(content: ReportContent) -> Section:
    """Name the solver, and give the measured error of the landmark approximation."""
    summary = content.map
    method = (
        "Exact solver: every pair of shapes was compared."
        if summary.solver == "exact"
        else f"Landmark solver: every shape was compared with {summary.n_landmarks:,} landmark "
        "shapes, which approximates the exact map."
    )
    blocks: list[Block] = [
        Paragraph(f"{method} The diffusion map’s bandwidth is {summary.bandwidth:.4g}.")
    ]
    header = ["Coordinate", "Eigenvalue", "Share"]
    rows = [
        [f"{k + 1} (dc{k + 1})", f"{summary.eigenvalues[k]:.3g}", format_percent(fraction)]
        for k, fraction in enumerate(content.view.eigenvalue_fractions)
    ]
    if summary.landmark_error is not None:
        header.append("Measured error")
        for row, error in zip(rows, summary.landmark_error, strict=True):
            row.append(format_percent(error))
        blocks.append(
            Paragraph("The error is a root mean square, over the coordinate’s standard deviation.")
        )
        inaccurate_columns = [
            f"dc{k + 1}"
            for k, error in enumerate(summary.landmark_error)
            if error > _MAX_LANDMARK_ERROR
        ]
        if inaccurate_columns:
            blocks.append(
                Notice(
                    f"The error is over {_MAX_LANDMARK_ERROR:.0%} for "
                    f"{', '.join(inaccurate_columns)}. Use --solver exact if a conclusion rests on "
                    "that."
                )
            )
    blocks.append(TableBlock("Coordinates", header, rows))
    return Section("solver", "Solver", blocks, "How the map was computed, and how exactly.")


def build_provenance_section(content: ReportContent) -> Section:
    """List the settings and the library versions that reproduce the study."""
    settings, defaults = content.settings.model_dump(), Settings().model_dump()
    names = sorted(settings, key=lambda name: settings[name] == defaults[name])
    listings: dict[str, Mapping[str, object]] = {
        "Settings, changed ones first (a sample sheet’s values take precedence)": {
            name: settings[name] for name in names
        },
        "Versions": content.versions,
    }
    tables = [
        TableBlock(
            title,
            (),
            [[name, _format_setting(value)] for name, value in values.items()],
            text_columns=2,
            visible_rows=8,
        )
        for title, values in listings.items()
        if values
    ]
    return Section(
        "provenance",
        "Settings and versions",
        tables,
        "The study’s settings, and the libraries that computed it.",
    )


def _format_setting(value: object) -> str:
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, list | tuple):
        return ", ".join(map(_format_setting, value))
    return "not set" if value is None else str(value)


def build_methods_section(content: ReportContent) -> Section | None:
    """Describe the analysis in a paragraph for a paper. It requires all four of its results."""
    regions = content.get_result(AssignedRegions)
    dynamics = content.get_result(Dynamics)
    turns = content.get_result(TurnAnalysis)
    comparison = content.get_result(ConditionComparison)
    if regions is None or dynamics is None or turns is None or comparison is None:
        return None
    sentences = [
        *_describe_outlines(content),
        *_describe_map(content),
        *_describe_regions(content, regions),
        *_describe_dynamics_and_turns(content, dynamics, turns),
        *_describe_statistics(comparison, content.get_result(DesignAnalysis) or DesignAnalysis()),
    ]
    return Section(
        "methods",
        "Methods",
        [Paragraph(" ".join(sentences))],
        "A paragraph for a paper, made from the settings.",
    )


def _describe_segmenter(name: SegmenterName) -> str:
    if name.is_user_function:
        return "a custom function"
    network = "the built-in U-Net" if PHASE_CONTRAST in name else "a trained U-Net"
    return {MEAN_SHIFT: "mean shift", CELLPOSE: "Cellpose"}.get(name, f"{network} ({name})")


def _describe_outlines(content: ReportContent) -> Iterator[str]:
    settings, shapes = content.settings, content.shapes
    cells = "simulated cells" if content.simulated else "cells"
    yield f"The shapes of {cells} were analysed with shapespace {content.versions['shapespace']}."
    if "segmented" in content.outlines.table:
        yield f"Raw images were segmented by {_describe_segmenter(settings.segmenter_name)}."
    reason_counts = content.excluded["reason"].value_counts()
    exclusions = ", ".join(f"{count:,} {reason}" for reason, count in reason_counts.items())
    objects = format_count(len(shapes) + len(content.excluded), "object")
    detail = f" (left out: {exclusions})" if exclusions else ""
    yield f"Of {objects}, {len(shapes):,} were kept{detail}."
    if shapes["track"].notna().any():
        min_duration = format_count(settings.min_frames, "frame")
        yield f"Tracks were split at gaps, and had to last {min_duration}."


def _describe_map(content: ReportContent) -> Iterator[str]:
    settings, summary = content.settings, content.map
    scaling = "keeping their size" if settings.keep_size else "scaled to unit perimeter"
    yield (
        f"Outlines were resampled to 512 points, {scaling}, and compared by "
        f"{_METRIC_DESCRIPTIONS[settings.metric]}, with mirror images counted as "
        f"{'equal' if settings.reflection else 'different'}."
    )
    source = "all pairs" if summary.solver == "exact" else f"{summary.n_landmarks:,} landmarks"
    yield (
        f"A diffusion map with {format_count(settings.n_components, 'coordinate')} was computed "
        f"from {source} (bandwidth {summary.bandwidth:.3g})."
    )
    if placed_count := int(content.shapes["placed"].sum()):
        template = _PLACEMENT_DESCRIPTIONS[settings.placement]
        yield (
            f"The map was then held fixed, and {placed_count:,} of the shapes placed on it by "
            f"{template.format(n_neighbours=settings.n_neighbours)}."
        )


def _describe_regions(content: ReportContent, regions: AssignedRegions) -> Iterator[str]:
    settings, clusters = content.settings, regions.fitted.clusters
    is_sampled = clusters.n_clustered < len(content.shapes)
    sample = f" among a sample of {clusters.n_clustered:,} shapes" if is_sampled else ""
    yield (
        f"Regions were the cells of a {settings.grid_columns} × {settings.grid_rows} grid, "
        f"the nodes of a {settings.som_columns} × {settings.som_rows} self-organising map, "
        f"and {format_count(clusters.n_clusters, 'cluster')} joined by Ward’s method from "
        f"exemplars that affinity propagation chose{sample}."
    )


def _describe_dynamics_and_turns(
    content: ReportContent, dynamics: Dynamics, turns: TurnAnalysis
) -> Iterator[str]:
    settings = content.settings
    if dynamics.skip_reason is None:
        yield (
            f"Speeds were measured over {dynamics.lag:g} {dynamics.time_unit}, and shape speed by "
            f"the {METRIC_LABELS[dynamics.metric]}."
        )
    if turns.model is not None:
        yield (
            f"States were decoded by a Gaussian hidden Markov model ({turns.model.labelled}). The "
            f"sequence {', '.join(settings.event)} predicted a turn, defined as a corner of at "
            f"least {settings.turn_local_angle:g}° in the paths of both the centroid and the body, "
            "and was scored against events shuffled within tracks. Events were also checked for a "
            "local angle of that size or a distant one of at least "
            f"{settings.turn_distant_angle:g}°."
        )


def _describe_statistics(comparison: ConditionComparison, design: DesignAnalysis) -> Iterator[str]:
    if design.trend:
        yield (
            f"Trends along {design.trend} were tested by t-tests of least-squares slopes, and Hill "
            "curves were fitted with profile-likelihood intervals."
        )
    if design.strata:
        comparison = design.select_stratum(next(iter(design.strata)))
        yield (
            f"Groups were compared within each {design.by}, and interactions were tested by "
            "t-tests of the difference between two strata’s effects."
        )
    if comparison.overall.empty:
        return
    tested = comparison.comparisons.dropna(subset="p")
    prefix = "All pairs of groups were compared"
    if comparison.has_control:
        prefix = f"Groups were compared with {comparison.groups[0]}"
    if tested.empty:
        yield f"{prefix} by effect size alone, since the data hold no independent replicates."
        return
    yield (
        f"{prefix} on one mean per {tested['unit'].iloc[0]} "
        f"({', '.join(tested['test'].unique())}). The family-wise error rate across all measures "
        "and contrasts was held at 5% by a weighted Holm procedure, with weights from each "
        "measure’s total variance; intervals are 95% and not adjusted."
    )
    if comparison.overall["p"].notna().any():
        yield "Whole distributions were compared by Läuter’s test on kernel mean embeddings."
