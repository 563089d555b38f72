from dataclasses import replace

import numpy as np
import pytest

import shapespace as ss
from shapespace.analysis.groups.conditions import compare_conditions
from shapespace.analysis.turns.result import TurnAnalysis
from shapespace.report.content import MapSummary, ReportContent
from shapespace.report.sections.methods import build_methods_section
from shapespace.settings import ComparisonOptions
from tests.analysis.dynamics.cases import make_shapes_table, run_dynamics


@pytest.fixture(scope="module")
def content():
    outlines = ss.simulate_experiment(replicates=1, movies=1, cells=3, frames=12).outlines
    shapes = make_shapes_table(outlines).assign(placed=False)
    coordinates = shapes[["dc1", "dc2"]].to_numpy()
    results = [
        run_dynamics(outlines, shapes),
        ss.assign_regions(ss.find_regions(outlines, coordinates), outlines, coordinates),
        compare_conditions(shapes, outlines.nodes, ComparisonOptions()),
        TurnAnalysis(skip_reason="too_few_tracks"),
    ]
    summary = MapSummary(np.array([0.5, 0.1]), 1.0, "exact")
    versions = {"shapespace": "1.0"}
    return ReportContent(
        "", outlines, shapes, outlines.excluded, [], summary, versions=versions, results=results
    )


@pytest.mark.parametrize(("metric", "name"), [("bam", "BAM"), ("elastic", "elastic")])
def test_methods_name_the_metric_of_shape_speed(content, metric, name):
    dynamics, *other_results = content.results
    content = replace(content, results=[replace(dynamics, metric=metric), *other_results])
    assert f"shape speed by the {name} distance" in build_methods_section(content).blocks[0].text
