from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from shapespace.analysis.groups.conditions import compare_conditions
from shapespace.analysis.groups.contrasts import compare_groups
from shapespace.report.blocks import FigureBlock, TableBlock
from shapespace.report.comparison_blocks import build_comparison_table
from shapespace.report.content import MapSummary, ReportContent
from shapespace.report.findings import Finding, list_contrast_findings, list_findings
from shapespace.report.sections import batches, comparison, findings
from shapespace.settings import ComparisonOptions
from tests.analysis.groups.cases import simulate_knock_down_study


def make_content(transform_shapes, **options):
    shapes, outlines, eigenvalues = simulate_knock_down_study()
    shapes = transform_shapes(shapes)
    outlines = outlines[shapes.index.to_numpy()]
    shapes = shapes.reset_index(drop=True)
    results = [compare_conditions(shapes, outlines.nodes, ComparisonOptions(**options))]
    summary = MapSummary(eigenvalues, 0.04, "exact")
    content = ReportContent("", outlines, shapes, outlines.excluded, [], summary)
    return replace(content, results=results, findings=list_findings(results))


def build_sections(content):
    return [module.build_section(content) for module in (findings, comparison, batches)]


def add_groups_with_markup_names(shapes):
    names = np.array([f"_$\\frac{{{index}$ <b>\n{'long ' * index}" for index in range(10)])
    return shapes.assign(dose=names[np.arange(len(shapes)) % 10], touching=shapes["frame"] < 2)


def select_few_untracked_shapes(shapes):
    sample = shapes[::600].drop(columns=["dc2", "dc3", "dc4", "dc5"])
    return sample.assign(replicate=None, track=None)


@pytest.mark.parametrize(
    ("transform_shapes", "options"),
    [
        (add_groups_with_markup_names, {"group": "dose"}),
        (select_few_untracked_shapes, {}),
        (select_few_untracked_shapes, {"unit": "shape"}),
    ],
)
def test_edge_case_studies_render(transform_shapes, options):
    sections = build_sections(make_content(transform_shapes, **options))
    blocks = [block for section in sections for block in section.blocks]
    figures = [block for block in blocks if isinstance(block, FigureBlock)]
    assert len({figure.name for figure in figures}) == len(figures) >= 6
    assert all(figure.data_url.startswith("data:image/svg") for figure in figures)
    tables = [block for block in blocks if isinstance(block, TableBlock)]
    assert not any("nan" in cell.split() for table in tables for row in table.rows for cell in row)


def test_study_without_groups_has_a_batch_check_but_no_comparison():
    content = make_content(lambda shapes: shapes.assign(condition=None))
    findings_section, comparison_section, batch_section = build_sections(content)
    assert len(findings_section.blocks) == 1
    assert comparison_section is None
    assert batch_section.blocks[0].name == "map-by-replicate"


def test_too_many_groups_without_a_control_ask_for_one():
    content = make_content(lambda shapes: shapes.assign(condition=1 + shapes.index % 33))
    assert "Name the control with --control" in content.findings[0].sentence
    assert comparison.build_section(content).blocks[0].text == content.findings[0].sentence


def test_claims_are_listed_first_and_only_a_note_of_all_rows_is_a_notice():
    content = replace(
        make_content(select_few_untracked_shapes),
        findings=[
            Finding("c.", significant=False, tested=False, note="Own. Common.", group="KO"),
            Finding("b.", significant=False, note="Common.", group="KO"),
            Finding("a.", significant=True, note="Common.", group="KO"),
        ],
    )
    summary, notice, *tables = findings.build_section(content).blocks
    assert "1 of 2" in summary.text
    assert notice.text == "Common."
    assert [table.rows for table in tables] == [[["a."]], [["b."]], [["c. Own."]]]


def test_ratio_agrees_with_the_means_beside_it():
    table = pd.DataFrame({"condition": ["WT"] * 3 + ["KO"] * 3, "replicate": [1, 2, 3] * 2})
    table["speed"] = [1, 4, 16, 5, 5, 5]  # the arithmetic means, 7 and 5, have the other order
    result, labels = compare_groups(table, "speed", scale="ratio"), {"speed": ("speed", "")}
    (finding,) = list_contrast_findings(result, labels)
    assert "geometric means 5 against 4 (× 1.25" in finding.sentence
    (row,) = build_comparison_table("", result, labels).rows
    assert row[:4] == ["Speed, geometric mean", "4", "5", "× 1.25"]


def test_finding_states_effect_interval_sample_size_and_p_value():
    table = pd.DataFrame({"condition": ["WT"] * 3 + ["KO"] * 3, "replicate": [1, 2, 3] * 2})
    table["speed"] = [1.0, 2.0, 3.0, 1.9, 3.0, 4.1]
    labels = {"speed": ("speed", "µm/min")}
    (finding,) = list_contrast_findings(compare_groups(table, "speed"), labels)
    assert finding.significant
    assert finding.sentence == (
        "Speed is higher in KO than in WT: 3 µm/min against 2 µm/min (+1 µm/min, 95% interval "
        "+0.752 to +1.25; n = 3 paired replicates; p = 0.0033)."
    )
