import numpy as np
import pandas as pd

from shapespace.report.blocks import FigureBlock, Notice
from shapespace.report.content import MapSummary, ReportContent
from shapespace.report.sections.turns import build_section
from shapespace.settings import TurnOptions
from tests.analysis.turns.cases import run_turn_analysis, simulate_study


def build_blocks(shapes, simulation, *options, **kwargs):
    """Return the section's blocks and the names of its figures, after rendering each figure."""
    result = run_turn_analysis(shapes, simulation, *options, **kwargs)
    summary = MapSummary(np.array([0.5, 0.1]), 1.0, "exact")
    content = ReportContent(
        "", simulation.outlines, shapes, pd.DataFrame(), [], summary, results=[result]
    )
    blocks = build_section(content).blocks
    figures = [block for block in blocks if isinstance(block, FigureBlock)]
    assert all(figure.data_url.startswith("data:") and len(figure.table) for figure in figures)
    return blocks, [figure.name.removeprefix("turn-") for figure in figures]


def test_all_figures_are_built_for_a_study_with_images():
    shapes, simulation = simulate_study()
    image = np.full(simulation.field_shape, 90, np.uint8)
    blocks, names = build_blocks(shapes, simulation, read_frame=lambda movie, frame: image)
    assert names == ["states", "examples", "scores", "checks", "modes", "rates"]
    assert "model-labelled" in blocks[1].text


def test_negative_verdict_is_a_notice_and_names_are_not_parsed_as_mathtext():
    shapes, simulation = simulate_study(0, turns_follow_shape=False)
    states = np.where(simulation.table["state"] == "polarised", r"$\x$", "_<b>")
    shapes = shapes.assign(movie=shapes["movie"] + r"$\y$", condition=pd.NA)
    labels = shapes[["shape_id"]].assign(state=states)
    options = TurnOptions(event=["_<b>", r"$\x$"])
    blocks, names = build_blocks(shapes, simulation, options, labels=labels)
    assert isinstance(blocks[0], Notice)
    assert "no better than chance" in blocks[0].text
    assert "rates" not in names


def test_one_labelled_track_gives_states_but_no_scores():
    shapes, simulation = simulate_study()
    labels = shapes[["shape_id"]][:60].assign(state=np.repeat(["a", "b"], 30))
    blocks, names = build_blocks(shapes[:60], simulation, labels=labels)
    assert "too few" in blocks[0].text
    assert names == ["states"]


def test_rare_state_gets_a_notice_with_its_location():
    shapes, simulation = simulate_study()
    labels = shapes[["shape_id"]][:60].assign(state=np.repeat(["a", "b", "c"], [30, 29, 1]))
    blocks, _ = build_blocks(shapes[:60], simulation, labels=labels)
    assert isinstance(blocks[1], Notice)
    assert "“c”" in blocks[1].text
    assert f"{shapes['movie'][0]}, track 1, frame 59" in blocks[1].text


def test_untracked_shapes_give_only_the_skip_reason():
    shapes, simulation = simulate_study()
    blocks, _ = build_blocks(shapes[:6].assign(track=pd.NA), simulation)
    assert len(blocks) == 1
