from dataclasses import replace

import numpy as np
import pytest

import shapespace as ss
from shapespace.analysis.groups.conditions import compare_conditions
from shapespace.analysis.retracing import rasterize_stacked
from shapespace.geometry.polygons import Polygons
from shapespace.geometry.tracing import trace_objects
from shapespace.report.findings import list_findings
from tests.analysis.dynamics.cases import make_shapes_table

ANGLES = np.linspace(0, 2 * np.pi, 200, endpoint=False)


def locate_by_features(outlines):
    return make_shapes_table(outlines).filter(like="dc")


def compare_lobed_cells(small_amplitude):
    """Compare cells of radius 5 px with ones of 20 px, whose lobes have an amplitude of 0.15."""
    rng, cell_count = np.random.default_rng(0), 320
    is_small = np.arange(cell_count) >= cell_count / 2
    amplitudes = np.where(is_small, small_amplitude, 0.15)[:, None]
    points = (1 + amplitudes * np.cos(7 * ANGLES)) * np.exp(1j * ANGLES)
    points += np.tile(np.linspace(0, 0.3, 40), 8)[:, None] * points.conj()
    points *= (np.where(is_small, 5, 20) * np.exp(2j * np.pi * rng.random(cell_count)))[:, None]
    polygons = Polygons.from_counts(points.view(float), np.full(cell_count, len(ANGLES)))
    traced = trace_objects(rasterize_stacked(polygons.translate(rng.random((cell_count, 2)))))
    outlines = ss.Outlines.from_polygons(traced.polygons, staircase="keep")
    indices = traced.label[outlines.table["shape_id"]] - 1
    groups = np.where(is_small, "drug", "control")[indices]
    table = outlines.table.assign(condition=groups, replicate=indices // 40 % 4)
    shapes = make_shapes_table(replace(outlines, table=table))
    return compare_conditions(shapes, outlines.nodes, locate_outlines=locate_by_features)


def test_same_shapes_at_another_resolution_differ_only_in_area():
    result = compare_lobed_cells(0.15)
    rows = result.comparisons.set_index("value")
    assert rows.loc["circularity", "p"] < 0.001
    assert rows.loc["circularity", "artefact"] == result.overall["artefact"][0] == "resolution"
    assert [finding.value for finding in list_findings([result]) if finding.significant] == ["area"]


@pytest.mark.parametrize("small_amplitude", [0.35, 0.45])
def test_true_difference_in_shape_is_claimed_despite_a_difference_in_resolution(small_amplitude):
    findings = list_findings([compare_lobed_cells(small_amplitude)])
    assert {"", "area", "solidity"} <= {item.value for item in findings if item.significant}
