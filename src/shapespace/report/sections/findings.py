"""The section that lists the findings."""

from shapespace.report.blocks import Block, Notice, Paragraph, Section, TableBlock
from shapespace.report.comparison_text import find_common_notes, remove_notes
from shapespace.report.content import ReportContent
from shapespace.report.findings import summarise_findings

_MAX_VISIBLE_FINDINGS = 12


def build_section(content: ReportContent) -> Section:
    """List the claims, then the exploratory results, then the untested ones, each with its note."""
    findings = content.findings
    claims = [finding for finding in findings if finding.significant]
    exploratory = [finding for finding in findings if finding.tested and not finding.significant]
    untested = [finding for finding in findings if not finding.tested]
    contrasts = [finding for finding in findings if finding.group]
    blocks: list[Block] = []
    if not findings:
        text = "There are no groups to compare. Name conditions and replicates in a sample sheet."
        blocks.append(Paragraph(text))
    if any(finding.tested for finding in contrasts):
        blocks.append(
            Paragraph(
                f"{summarise_findings(findings)} p is adjusted across all measures and contrasts, "
                "so the chance of any false claim between groups is at most 5%. Other results are "
                "exploratory: confirm them in a new experiment. No clear difference does not mean "
                "no effect: the interval shows how large an effect the data allow."
            )
        )
    if common_notes := find_common_notes(finding.note for finding in contrasts):
        blocks.append(Notice(" ".join(common_notes)))
    categories = (
        ("Established", claims, _MAX_VISIBLE_FINDINGS),
        ("Exploratory, by effect size", exploratory, 3 if claims else 6),
        ("Measured, but not tested", untested, 3 if claims or exploratory else 6),
    )
    for title, members, visible_rows in categories:
        rows = [
            [f"{finding.sentence} {remove_notes(finding.note, common_notes)}".strip()]
            for finding in members
        ]
        if rows:
            blocks.append(TableBlock(title, (), rows, visible_rows=visible_rows))
    return Section("findings", "Findings", blocks, "Every result, with its effect, interval and p.")
