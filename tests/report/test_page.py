import base64
import re
from dataclasses import replace
from html.parser import HTMLParser
from xml.etree import ElementTree

import matplotlib as mpl
import numpy as np
import pandas as pd
import pytest

from shapespace.analysis.groups.design import ExperimentDesign
from shapespace.core.errors import WARNING_PREFIX
from shapespace.report.blocks import Notice, TableBlock
from shapespace.report.content import InputSummary, MapSummary, ReportContent
from shapespace.report.findings import Finding, summarise_findings
from shapespace.report.formatting import format_percent
from shapespace.report.outline_checks import build_outline_verdict
from shapespace.report.page import (
    build_section,
    encode_section_files,
    render_report,
    render_section,
)
from shapespace.report.sections.inputs import build_inputs_section
from shapespace.report.sections.methods import build_solver_section
from shapespace.report.sections.shape_map import build_size_section
from shapespace.settings import ComparisonOptions, Settings
from shapespace.simulate.experiment import simulate_experiment

# The sections that need no result of an analysis
MAP_SECTIONS = (
    "overview",
    "shape_map.build_map_section",
    "shape_map.build_size_section",
    "conditions",
    "inputs.build_inputs_section",
    "methods.build_spectrum_section",
    "methods.build_solver_section",
    "methods.build_provenance_section",
)


class ParsedPage(HTMLParser):
    def __init__(self, html):
        super().__init__()
        self.tags, self.links, self.text = set(), [], ""
        self.feed(html)

    def handle_starttag(self, tag, attributes):
        self.tags.add(tag)
        self.links += [value for name, value in attributes if name in ("src", "href")]

    def handle_data(self, data):
        self.text += data

    @property
    def figure_text(self):
        svgs = [base64.b64decode(link.split(",")[1]) for link in self.links if "base64" in link]
        return " ".join(text for svg in svgs for text in ElementTree.fromstring(svg).itertext())


def render_page(content):
    sections = [render_section(name, content) for name in MAP_SECTIONS]
    return render_report(content, [section for section in sections if section])


def get_tables(section):
    return {block.title: block.rows for block in section.blocks if isinstance(block, TableBlock)}


def get_notices(section):
    return [block.text for block in section.blocks if isinstance(block, Notice)]


@pytest.fixture(scope="module")
def content():
    outlines = simulate_experiment(replicates=2, movies=1, cells=5, frames=10).outlines
    dc1, dc2, dc3 = np.random.default_rng(0).normal(size=(len(outlines), 3)).T
    return ReportContent(
        title="Tails",
        outlines=outlines,
        shapes=outlines.table.assign(dc1=dc1, dc2=dc2, dc3=dc3),
        excluded=outlines.excluded,
        inputs=[InputSummary("cells.zip", 200, included_count=200)],
        map=MapSummary(np.array([0.06, 0.03, 0.01]), 0.04, "exact"),
        settings=Settings(seed=7),
        versions={"numpy": "2.0.1"},
    )


def test_page_is_complete_self_contained_and_deterministic(content):
    rc_params = dict(mpl.rcParams.find_all("svg"))
    html = render_page(content)
    page = ParsedPage(html)
    assert all(link.startswith(("#", "data:image/svg+xml")) for link in page.links)
    assert not re.search(r"https?:|url\(|@import", html)
    for text in "Exact solver", "2.0.1", "Jefferyes", "e1013864", "None was left out":
        assert text in page.text
    assert "<td>seed</td><td>7</td>" in html
    for text in "Coordinate 1 (60%)", "Area (µm²)", "knock-down":
        assert text in page.figure_text
    assert "Simulated data" not in page.text
    assert render_page(content) == html
    assert dict(mpl.rcParams.find_all("svg")) == rc_params


@pytest.mark.parametrize(
    "name",
    [
        "shape_map.build_axes_section",
        "regions.build_regions_section",
        "distances.build_fidelity_section",
        "film_strips",
        "turns",
        "inputs.build_overlays_section",
        "methods.build_methods_section",
    ],
)
def test_section_without_its_result_is_omitted(content, name):
    assert render_section(name, content) is None
    assert encode_section_files(name, content) == {}


def test_figure_is_exported_in_every_format_with_its_caption(content):
    files = encode_section_files("methods.build_spectrum_section", content)
    assert list(files) == [f"eigenvalues.{name}" for name in ("png", "svg", "pdf", "csv", "txt")]


def test_user_text_is_escaped_in_html_and_figures(content):
    names = [r"$\bad{$ <b>x</b>", "対照\x01 🙂"]
    content = replace(
        content,
        title="<script>a</script>",
        shapes=content.shapes.assign(condition=np.repeat(names, 100)),
        inputs=[InputSummary("<i>a</i> & {{ b }}.zip", 200, ("<u>note</u>",))],
    )
    page = ParsedPage(render_page(content))
    assert not page.tags & {"script", "b", "i", "u"}
    assert "<i>a</i> & {{ b }}.zip" in page.text
    assert names[0] in page.figure_text
    assert "対照" in page.figure_text


def test_three_untracked_shapes_with_one_coordinate_are_rendered(content):
    shapes = content.shapes[:3].drop(columns=["dc2", "dc3"])
    shapes = shapes.assign(condition=pd.NA, replicate=pd.NA, track=pd.NA, frame=0, area=5.0)
    content = replace(content, outlines=content.outlines[:3], shapes=shapes, simulated=True)
    page = ParsedPage(render_page(content))
    assert "Coordinate 1 (100%)" in page.figure_text
    assert "Simulated data" in page.text
    assert "#conditions" not in page.links
    assert ("1", "image") in build_section("overview", content).blocks[0].values


def test_tracks_are_counted_per_movie(content):
    assert ("20", "tracks") in build_section("overview", content).blocks[0].values


def test_exclusions_are_counted_including_an_entire_condition(content):
    excluded = pd.DataFrame(
        {
            "condition": ["control"] * 50 + ["drug"] * 10,
            "replicate": ["1"] * 50 + [None] * 10,
            "reason": ["track too short"] * 45 + ["crosses itself"] * 15,
        }
    )
    section = build_inputs_section(replace(content, excluded=excluded))
    assert get_tables(section)["Why objects were left out"] == [
        ["track too short", "45", "17.3%"],
        ["crosses itself", "15", "5.8%"],
    ]
    group_rows = get_tables(section)["By condition and replicate"]
    assert group_rows[0] == ["control", "1", "100", "50", "50", "50%"]
    assert ["drug", "(not given)", "10", "0", "10", "100%"] in group_rows
    assert "“drug” lost 100%" in get_notices(section)[0]
    assert not get_notices(build_inputs_section(content))


def test_flags_are_counted(content):
    rows = np.arange(200)
    table = content.outlines.table.assign(touching=rows < 20, hole_share=(rows < 3) * 0.01)
    section = build_inputs_section(
        replace(content, outlines=replace(content.outlines, table=table))
    )
    counts = [row[1:] for row in get_tables(section)["Kept, but flagged"]]
    assert counts == [["20", "10%"], ["3", "1.5%"]]


def test_500_inputs_are_all_listed_and_their_common_note_appears_once(content):
    inputs = [InputSummary(f"well{k}.tif", 4, ("Linked by overlap.",), 3) for k in range(500)]
    page = ParsedPage(render_page(replace(content, inputs=inputs)))
    assert page.text.count(".tif") == 500
    assert page.text.count("Linked by overlap.") == 1
    assert "details" in page.tags


def test_sizes_in_different_units_are_not_pooled(content):
    shapes = content.shapes.assign(
        length_unit=np.repeat(["px", "µm"], 100), area=np.repeat([4000.0, 50.0], 100)
    )
    section = build_size_section(replace(content, shapes=shapes))
    tables = [block for block in section.blocks if isinstance(block, TableBlock)]
    actual = [(table.header[2], table.rows[0][2]) for table in tables]
    assert actual == [("Area (px²)", "4,000 (4,000–4,000)"), ("Area (µm²)", "50 (50–50)")]
    assert get_notices(section)


def test_caption_states_that_only_the_largest_conditions_are_plotted(content):
    shapes = content.shapes.assign(condition=[f"well {k % 40}" for k in range(200)])
    block = build_section("conditions", replace(content, shapes=shapes)).blocks[0]
    assert "12 largest of 40 conditions" in block.caption


def test_landmark_errors_are_listed_and_a_large_one_gets_a_notice(content):
    errors = np.array([0.002, 0.03, 0.25])
    summary = replace(content.map, solver="landmarks", n_landmarks=2000, landmark_error=errors)
    section = build_solver_section(replace(content, map=summary))
    assert "2,000 landmark" in section.blocks[0].text
    assert [row[-1] for row in get_tables(section)["Coordinates"]] == ["0.2%", "3%", "25%"]
    assert "for dc3." in get_notices(section)[0]


def test_percentages_do_not_round_to_0_or_100():
    percentages = [format_percent(count, 10**5) for count in (0, 1, 10**5 - 1, 10**5)]
    assert percentages == ["0%", "<0.1%", ">99.9%", "100%"]


def test_groups_have_one_order_that_starts_with_the_control(content):
    shapes = content.shapes.assign(condition=np.repeat(["b", "untreated", "a", "c"], 50))
    content = replace(content, shapes=shapes)
    expected = ExperimentDesign.from_table(shapes, ComparisonOptions()).groups
    assert expected[0] == "untreated"
    assert list(content.group_colours)[:4] == expected
    titles = [ax.get_title() for ax in build_section("conditions", content).blocks[0].figure.axes]
    assert [title.split("\n")[0] for title in titles] == expected
    (size_rows,) = get_tables(build_size_section(content)).values()
    assert [row[0] for row in size_rows] == ["All", *expected]
    input_rows = get_tables(build_inputs_section(content))["By condition and replicate"]
    assert list(dict.fromkeys(row[0] for row in input_rows)) == expected


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ({"outline_jump": np.arange(200) < 10}, None),
        ({"outline_jump": np.arange(200) < 12}, "6% of the outlines jump"),
        ({"touching": np.arange(200) < 100}, "50% of the cells touch"),
        ({"area": 50, "pixel_width": 1, "pixel_height": 1, "image_width": 64}, "only 50 pixels"),
    ],
)
def test_first_screen_warns_of_untrustworthy_outlines(content, columns, expected):
    outlines = replace(content.outlines, table=content.outlines.table.assign(**columns))
    verdict = build_outline_verdict(replace(content, outlines=outlines))
    assert isinstance(verdict, Notice) == (expected is not None)
    assert (expected or "5% of the outlines jump") in verdict.text


def test_first_screen_repeats_a_warning_of_the_segmenter(content):
    inputs = [InputSummary("a.tif", 200, (f"{WARNING_PREFIX}These are not fluorescence images.",))]
    assert "segmenter may not suit" in build_outline_verdict(replace(content, inputs=inputs)).text


def test_first_screen_names_claims_of_each_topic_with_their_caveats(content):
    def make_finding(value, topic="shape", significant=True, note=""):
        return Finding("", significant, True, note, f"{value}.", topic, value, "b", "a")

    findings = [*map(make_finding, "ABCDE"), make_finding("F", "dynamics", note="Confounded.")]
    findings.append(make_finding("G", "turns", significant=False))
    answer = build_section("overview", replace(content, findings=findings)).blocks[1]
    assert answer.text == "A. F. B. C. Confounded."
    assert answer.heading == summarise_findings(findings)
