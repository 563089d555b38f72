"""The section that checks whether batches or touching cells could explain the findings."""

from shapespace.analysis.groups.conditions import PRIMARY_KINDS, ConditionComparison
from shapespace.report.blocks import Block, Notice, Paragraph, Section, TableBlock
from shapespace.report.comparison_blocks import build_comparison_table
from shapespace.report.comparison_text import (
    build_comparison_labels,
    format_amount,
    list_confounding_warnings,
)
from shapespace.report.content import ReportContent
from shapespace.report.findings import list_touching_warnings
from shapespace.report.formatting import format_count, format_percent
from shapespace.report.group_figures import build_density_figures


def build_section(content: ReportContent) -> Section | None:
    """Show the warnings about findings, the map per replicate and the variance per level."""
    result = content.get_result(ConditionComparison)
    if result is None:
        return None
    figures = build_density_figures(content, "replicate", "replicate")
    has_contrasts = not result.overall.empty
    if not (has_contrasts or figures or len(result.variance) > 1):
        return None
    touching_warnings = list_touching_warnings(result)
    warnings = [*list_confounding_warnings(result), *touching_warnings]
    blocks: list[Block] = [*map(Notice, warnings), *figures]
    if not figures:
        text = "Batches cannot be checked without two or more named replicates."
        if len(result.groups) < 2:
            text += " There are no groups to compare either. Name both in a sample sheet."
        blocks.append(Paragraph(text))
    blocks += _build_variance_blocks(result)
    if has_contrasts:
        blocks += _build_touching_blocks(result, len(content.shapes), bool(touching_warnings))
    return Section(
        "batches", "Batch check", blocks, "Whether batches or touching cells explain a result."
    )


def _build_variance_blocks(result: ConditionComparison) -> list[Block]:
    rows = []
    for component in result.variance.itertuples():
        members = "groups" if component.level == result.options.group else f"{component.level}s"
        fraction, variance = format_percent(component.share), format_amount(component.variance)
        rows.append([f"Between {members}", fraction, variance])
    header = ["Level", "Share", "Variance on the map"]
    return [
        TableBlock("Where the variation in shape lies", header, rows),
        Paragraph(
            "Each level counts what it adds within the level above. Much variation between "
            "replicates or movies calls for more replicates, rather than more cells."
        ),
    ]


def _build_touching_blocks(
    result: ConditionComparison, shape_count: int, has_warnings: bool
) -> list[Block]:
    if not result.touching_count:
        return [Paragraph("No shape is marked as touching another cell.")]
    percentage = format_percent(result.touching_count, shape_count)
    text = f"Touching another cell: {format_count(result.touching_count, 'shape')} ({percentage})."
    has_claims = any(table["significant"].any() for table in (result.overall, result.comparisons))
    if has_claims and not has_warnings:
        text += " Every claim on shape has p below 0.05 without them too."
    retests = result.comparisons_without_touching
    retests = retests[retests["kind"].isin(PRIMARY_KINDS)]
    labels = build_comparison_labels(result)
    return [Paragraph(text), build_comparison_table("Without touching cells", retests, labels)]
