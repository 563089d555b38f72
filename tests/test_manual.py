"""The manual's Python examples run, and its links resolve."""

import re
import shutil
from pathlib import Path

import pytest
from typer.testing import CliRunner

import shapespace as ss
from shapespace.cli.commands import app
from shapespace.io.export.outlines import write_imagej_rois

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def extract_examples(page):
    blocks = re.findall(r"```python\n(.*?)```", page.read_text(encoding="utf-8"), re.DOTALL)
    return [block for block in blocks if "cellpose" not in block and "distributed" not in block]


@pytest.fixture(scope="module")
def directory(tmp_path_factory):
    """A directory with the demo, and files of the names that the examples use."""
    directory = tmp_path_factory.mktemp("manual")
    result = CliRunner().invoke(app, ["demo", "-o", str(directory / "demo-study")])
    assert "simulated" in result.stdout
    outlines = ss.Study.open(directory / "demo-study").outlines
    for name, movie in ("RoiSet", 0), ("control", 1), ("treated", -1):
        rows = outlines.table["movie"] == outlines.table["movie"].unique()[movie]
        write_imagej_rois(outlines[rows], directory / f"{name}.zip")
    shutil.copy(
        directory / "demo-study/simulated-movies/control_r1_m1.tif", directory / "movie.tif"
    )
    return directory


def test_the_demo_finds_what_was_planted_and_says_that_it_is_simulated(directory):
    study = ss.Study.open(directory / "demo-study")
    assert (len(study.shapes), len(study.excluded)) == (2560, 0)
    assert study.comparison.overall["p"].item() < 0.01
    assert "Simulated data." in study.report.read_text(encoding="utf-8")


@pytest.mark.parametrize("page", list(filter(extract_examples, PAGES)), ids=lambda page: page.stem)
def test_examples_run(page, directory, monkeypatch):
    monkeypatch.chdir(directory)
    monkeypatch.setattr("shapespace.study.reporting.render_study_report", lambda *_: "")
    namespace = {}
    for block in extract_examples(page):
        exec(block, namespace)
    assert "ss" in namespace


def test_links_resolve():
    for page in PAGES:
        for target, anchor in re.findall(r"\]\(([\w./-]+)#?([\w-]*)\)", page.read_text("utf-8")):
            assert (page.parent / target).exists(), f"{page.name}: {target}"
            if anchor:
                titles = re.findall(
                    r"^#+ (.*)", (page.parent / target).read_text("utf-8"), re.MULTILINE
                )
                assert anchor in [
                    re.sub(r"[^\w -]", "", t).lower().replace(" ", "-") for t in titles
                ]


def test_every_public_name_is_in_the_reference():
    reference = (ROOT / "docs" / "python.md").read_text(encoding="utf-8")
    assert not [name for name in ss.__all__ if name not in reference and name != "__version__"]
