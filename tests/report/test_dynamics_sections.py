import numpy as np
import pandas as pd
import pytest

import shapespace as ss
from shapespace.plots.style import encode_figure
from shapespace.report.content import MapSummary, ReportContent
from shapespace.report.dynamics_text import NO_TRACKS_MESSAGE
from shapespace.report.findings import list_findings
from shapespace.report.sections import dynamics, forecasts
from tests.analysis.dynamics.cases import make_shapes_table, run_dynamics


def simulate_cell_per_group(frame_count):
    return ss.simulate_experiment(replicates=1, movies=1, cells=1, frames=frame_count).outlines


def build_blocks(outlines, shapes, metric="bam"):
    summary = MapSummary(np.array([0.5, 0.3, 0.2]), 1.0, "exact")
    results = [run_dynamics(outlines, shapes, metric=metric)]
    content = ReportContent(
        "Cells", outlines, shapes, outlines.excluded, [], summary, results=results
    )
    sections = dynamics.build_section(content), forecasts.build_section(content)
    return [block for section in sections if section for block in section.blocks]


def render_figures(blocks):
    """Assert that each figure has source data and renders, and return the names of the figures."""
    figure_blocks = [block for block in blocks if block.kind == "figure"]
    for block in figure_blocks:
        assert len(block.table)
        assert b"<path" in encode_figure(block.figure, "svg")
    return [block.name for block in figure_blocks]


def test_many_groups_with_markup_in_their_names_render():
    outlines = ss.simulate_experiment(movies=1, cells=5, frames=20).outlines
    shapes = make_shapes_table(outlines)
    names = r"_$\bad$ <b>" * 4 + shapes["movie"] + shapes["track"].astype(str)
    shapes = shapes.assign(
        condition=names.where(shapes["track"] > 1),
        som_region=1 + (shapes["dc1"] > 0.7),
        intensity_mean_1=shapes["area"],
    )
    blocks = build_blocks(outlines, shapes)
    expected = ["tracks", "roses", "speeds", "tail-events", "phases", "flow", "markers"]
    assert render_figures(blocks) == expected
    tables = {block.title: block for block in blocks if block.kind == "table"}
    assert tables["Passages between regions (medians)"].rows[0][0] == "SOM region 1"


@pytest.mark.parametrize("frame_count", [2, 6, 40])
def test_single_track_with_one_coordinate_and_no_groups_renders(frame_count):
    outlines = simulate_cell_per_group(frame_count)[:frame_count]
    shapes = make_shapes_table(outlines).drop(columns=["dc2", "dc3"]).assign(condition=pd.NA)
    blocks = build_blocks(outlines, shapes)
    assert render_figures(blocks)[:3] == ["tracks", "roses", "speeds"]
    assert "5 or more tracks" in blocks[-1].text


def test_numeric_group_labels_are_formatted_consistently():
    outlines = simulate_cell_per_group(3)
    shapes = make_shapes_table(outlines).assign(condition=[0.5] * 3 + [10.0] * 3)
    tables = [block for block in build_blocks(outlines, shapes) if block.kind == "table"]
    noise_floor_table, speed_table = tables[:2]
    assert [row[0] for row in noise_floor_table.rows] == ["0.5", "10"]
    assert speed_table.header[1:3] == ["0.5", "10"]


@pytest.mark.parametrize(
    ("metric", "label", "unit"),
    [("bam", "BAM distance", "BAM/min"), ("elastic", "elastic distance", "elastic distance/min")],
)
def test_shape_speed_is_labelled_with_its_metric(metric, label, unit):
    outlines = simulate_cell_per_group(3)[:3]
    blocks = build_blocks(outlines, make_shapes_table(outlines), metric)
    assert f"Shape speed is the {label} between" in blocks[0].text
    noise_floor_table = next(block for block in blocks if block.kind == "table")
    assert f"RMS speed ({unit})" in noise_floor_table.header
    assert unit in list_findings([run_dynamics(outlines, metric=metric)])[0].sentence


def test_untracked_shapes_give_a_paragraph_and_mixed_units_a_notice():
    outlines = simulate_cell_per_group(3)
    shapes = make_shapes_table(outlines)
    blocks = build_blocks(outlines, shapes.assign(track=pd.NA))
    assert [block.text for block in blocks] == [NO_TRACKS_MESSAGE]
    (notice,) = build_blocks(outlines, shapes.assign(length_unit=["px"] * 3 + ["µm"] * 3))
    assert notice.kind == "notice"
    assert "pixel_size" in notice.text
