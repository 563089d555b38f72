"""Strata and trends in whole studies: findings, exports and report sections."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import shapespace as ss
from shapespace.cli.commands import app
from shapespace.io.export.outlines import build_vertex_table
from shapespace.report.page import render_section
from shapespace.simulate.behaviour import CONTROL
from shapespace.study.reporting import build_report_content

DESIGN_SECTIONS = ["designs.build_strata_section", "designs.build_trend_section"]


@pytest.fixture(autouse=True)
def skip_report(monkeypatch):
    monkeypatch.setattr("shapespace.study.reporting.render_study_report", lambda *_: "")


def test_circularity_follows_the_dose(shared_cases, tmp_path):
    sheet = shared_cases / "dose-series" / "samples.csv"
    study = ss.Study.run(sheet, tmp_path / "study", trend="condition")
    claims = [finding.sentence for finding in study.findings if finding.significant]
    assert any(s.startswith("Circularity") and "with the dose" in s for s in claims), claims
    assert study.design.path["dose"].tolist() == [0, 0.3, 1, 3, 10]
    assert "Tests of trend" in render_section(DESIGN_SECTIONS[1], build_report_content(study)).html


def test_crossed_sheet_is_stratified_with_dynamics_and_trends(tmp_path):
    radii = {"A 0": 1, "A 1": 1.3, "A 2": 1.7, "B 0": 1.5, "B 1": 1.5, "B 2": 1.5}
    conditions = [
        replace(CONTROL, name=n, radius_um=r * CONTROL.radius_um) for n, r in radii.items()
    ]
    outlines = ss.simulate_experiment(
        conditions=conditions, replicates=4, movies=1, cells=3, frames=12
    ).outlines
    vertices = build_vertex_table(outlines)
    names = vertices["condition"].astype(str)
    vertices.assign(line=names.str[0], condition=names.str[2] + " uM").to_parquet(
        tmp_path / "cells.parquet"
    )
    study = ss.Study.run(
        tmp_path / "cells.parquet", tmp_path / "study", cluster_sample=200, trend="condition"
    )
    assert study.design.by == "line"
    assert "--by" in study.info()["notes"][0]
    study.export("comparisons", tmp_path / "comparisons.parquet")
    table = pd.read_parquet(tmp_path / "comparisons.parquet")
    assert set(table["line"]) == {"A", "B"}
    assert {"overall", "feature", "dynamics", "interaction", "trend"} <= set(table["kind"])
    assert table["significant"].sum() == sum(f.significant for f in study.findings if f.group)
    area = table.query("value == 'area' and kind == 'feature' and group == '2 uM'")
    np.testing.assert_allclose(area["ratio"], [1.7**2, 1], rtol=0.3)
    content = build_report_content(study)
    for name in *DESIGN_SECTIONS, "overview", "batches", "dynamics", "turns":
        assert render_section(name, content).html
    assert render_section("comparison", content) is None
    assert len(study.update(by="none").comparison.comparisons)


def test_command_stratifies_doses_without_groups_and_withholds_ambiguous_designs(
    shared_cases, tmp_path
):
    directory, sheet_path = shared_cases / "dose-series", tmp_path / "samples.csv"
    sheet = pd.read_csv(directory / "samples.csv").rename(columns={"condition": "dose"})
    sheet["file"] = [directory / name for name in sheet["file"]]
    sheet["line"] = np.where(sheet["replicate"] == 3, "B", "A")
    sheet["coating"] = np.where(sheet["replicate"] == 1, "gel", "glass")
    sheet.to_csv(sheet_path, index=False)
    arguments = ["run", str(sheet_path), "-o", str(tmp_path / "study"), "--trend", "dose"]
    assert "--by COLUMN" in " ".join(CliRunner().invoke(app, arguments).stdout.split())
    study = ss.Study.open(tmp_path / "study")
    assert not any(finding.tested for finding in study.findings)

    def render_sections():
        content = build_report_content(study)
        names = *DESIGN_SECTIONS, "overview", "findings", "methods.build_methods_section"
        return " ".join(s.html for name in names if (s := render_section(name, content)))

    assert "--by COLUMN" in render_sections()
    study = study.update(by="line", group="dose")
    is_tested = study.design.trends.groupby("stratum")["p"].count() > 0
    assert is_tested.to_dict() == {"A": True, "B": False}  # line B has one replicate
    assert "Interactions" in render_sections()
    study = study.update(group="condition")
    assert set(study.design.trends["stratum"]) == {"A", "B"}
    assert "Tests of trend" in render_sections()
