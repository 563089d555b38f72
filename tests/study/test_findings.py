from dataclasses import replace

import pandas as pd
import pytest

import shapespace as ss
from shapespace.io.export.outlines import build_vertex_table
from shapespace.simulate.behaviour import CONTROL, KNOCK_DOWN
from shapespace.study.reporting import build_report_content


@pytest.fixture(autouse=True)
def skip_report(monkeypatch):
    monkeypatch.setattr("shapespace.study.reporting.render_study_report", lambda *_: "")


def test_discs_differ_in_area_only(shared_cases, tmp_path):
    study = ss.Study.run(shared_cases / "discs" / "samples.csv", tmp_path / "study")
    assert [finding.value for finding in study.findings if finding.significant] == ["area"]
    assert study.comparison.overall["artefact"].tolist() == ["resolution"]


def test_zero_dose_is_the_control(shared_cases, tmp_path):
    study = ss.Study.run(shared_cases / "dose-series" / "samples.csv", tmp_path / "study")
    assert study.comparison.groups == ["0 uM", "0.3 uM", "1 uM", "3 uM", "10 uM"]
    assert {finding.control for finding in study.findings} == {"0 uM"}


def test_findings_summary_export_and_report_claim_the_same(tmp_path):
    conditions = [CONTROL, replace(KNOCK_DOWN, radius_um=1.5 * CONTROL.radius_um)]
    outlines = ss.simulate_experiment(
        conditions=conditions, replicates=4, movies=1, cells=4, frames=25
    ).outlines
    build_vertex_table(outlines).to_parquet(tmp_path / "cells.parquet")
    study = ss.Study.run(tmp_path / "cells.parquet", tmp_path / "study", cluster_sample=200)
    study.export("comparisons", tmp_path / "comparisons.parquet")
    table = pd.read_parquet(tmp_path / "comparisons.parquet").fillna({"value": ""})
    claims = [finding for finding in study.findings if finding.significant]
    assert table["significant"].tolist() == (table["p_adjusted"] < 0.05).tolist()
    assert (
        set(table["value"][table["significant"]]) == {c.value for c in claims if c.group} != set()
    )
    assert study.info()["findings"] == [claim.sentence for claim in claims]

    expected = table["p_adjusted"][table["kind"] == "dynamics"].dropna().tolist()
    for dynamics in study.dynamics, build_report_content(study).get_result(type(study.dynamics)):
        assert dynamics.comparisons["p_adjusted"].dropna().tolist() == expected
    exploratory = [f for f in study.findings if f.group and f.tested and not f.significant]
    effect_sizes = [abs(f.effect_size or 0) for f in exploratory if not f.is_artefact]
    assert effect_sizes == sorted(effect_sizes, reverse=True)
