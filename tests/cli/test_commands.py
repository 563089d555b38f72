import json
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.main import get_command
from typer.testing import CliRunner

import shapespace as ss
from shapespace.cli.commands import app
from shapespace.settings import Settings
from tests.study.cases import write_experiment, write_movie


def invoke_command(*arguments, fails=False):
    result = CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)
    assert (result.exit_code != 0) == fails, result.output
    return result


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    directory = tmp_path_factory.mktemp("experiment")
    sheet = write_experiment(directory, conditions=("<script>", "=1+1"))
    result = invoke_command(
        "run", sheet, "-o", directory / "study", "--frames", "1:", "--reflection"
    )
    assert str(directory / "study" / "report.html") in result.stdout
    assert "Comparing shapes" in result.stderr
    return directory / "study"


def test_info(study):
    info = json.loads(invoke_command("info", study, "--json").stdout)
    assert (info["shapes"], info["tracks"], info["settings"]["reflection"]) == (60, 12, True)
    assert "60 shapes, 12 tracks, 4 movies" in invoke_command("info", study).stdout


def test_the_report_keeps_names_as_text_and_omits_absolute_paths(study):
    page = (study / "report.html").read_text(encoding="utf-8")
    assert "&lt;script&gt;" in page
    assert "<script>" not in page
    assert str(study.parent) not in page


def test_export(study, tmp_path):
    invoke_command("export", study, "shapes", "-o", tmp_path / "shapes.parquet")
    with pd.option_context("mode.string_storage", "pyarrow"):
        exported = pd.read_parquet(tmp_path / "shapes.parquet")
    pd.testing.assert_frame_equal(exported, ss.Study.open(study).shapes)
    invoke_command("export", study, "distances", "-o", tmp_path / "d.npy")
    expected = ss.pairwise_distances(ss.Study.open(study).outlines, reflection=True)
    np.testing.assert_array_equal(np.load(tmp_path / "d.npy"), expected)


def test_add_and_update(tmp_path):
    invoke_command("run", write_movie(tmp_path / "a.tif"), "-o", tmp_path / "study")
    added = invoke_command(
        "add", tmp_path / "study", write_movie(tmp_path / "b.tif", seed=1), "--condition", "new"
    )
    assert "18 shapes were placed" in added.stdout
    assert "placed" not in invoke_command("update", tmp_path / "study", "--refit").stdout


def test_bad_input_gets_a_message(study, tmp_path):
    (tmp_path / "broken.tif").write_bytes(b"II*\0 and nothing else")
    for arguments, expected in [
        (["run", tmp_path / "broken.tif", "-o", tmp_path / "new"], "broken.tif"),
        (["run", tmp_path / "absent.zip", "-o", tmp_path / "new"], "absent.zip"),
        (["run", study.parent / "sheet.csv", "-o", tmp_path / "new", "--solver", "x"], "solver"),
        (["run", study.parent / "sheet.csv", "-o", tmp_path / "broken.tif" / "new"], "broken.tif"),
        (["info", tmp_path], "has no study.json"),
        (["export", study, "cells", "-o", tmp_path / "a.csv"], "no table 'cells'"),
        (["export", study, "shapes", "-o", study.parent / "sheet.csv"], "is an input"),
    ]:
        assert expected in invoke_command(*arguments, fails=True).stderr
    assert [path.name for path in tmp_path.iterdir()] == ["broken.tif"]


def test_demo_does_not_replace_a_real_study(study):
    assert "your own data" in invoke_command("demo", "-o", study, fails=True).stderr


def test_the_real_movie(shared_data, tmp_path):
    invoke_command("run", shared_data / "mdamb231" / "RoiSet.zip", "-o", tmp_path / "study")
    study = ss.Study.open(tmp_path / "study")
    assert len(study.shapes) + len(study.excluded) == 19_262
    steps = study.shapes.sort_values("frame").groupby("track")["frame"]
    assert (steps.size().min(), steps.diff().max()) == (5, 1)


def test_every_setting_is_an_option():
    options = {option.name: option for option in get_command(app).commands["run"].params}
    assert options.keys() >= Settings.model_fields.keys()
    assert options["n_landmarks"].help.endswith("Default: 1500.")


def test_an_optional_setting_can_be_unset(tmp_path):
    movie, study = write_movie(tmp_path / "a.tif"), tmp_path / "study"
    invoke_command("run", movie, "-o", study, "--max-area", 9000, "--frames", "1:", "--clusters", 2)
    invoke_command("update", study, "--max-area", "none", "--frames", "default")
    settings = ss.Study.open(study).settings
    assert (settings.max_area, settings.frames, settings.clusters) == (None, None, 2)


def test_export_replaces_only_earlier_exports(study, tmp_path):
    path = tmp_path / "results.csv"
    path.write_text("my own,measurements\n")
    assert "--overwrite" in invoke_command("export", study, "shapes", "-o", path, fails=True).stderr
    assert path.read_text() == "my own,measurements\n"
    invoke_command("export", study, "shapes", "-o", path, "--overwrite")
    invoke_command("export", study, "tracks", "-o", path)
    assert len(pd.read_csv(path)) == 12


def test_help_loads_no_heavy_library():
    program = "import sys, shapespace.cli.commands; print(*{'numpy', 'rich'} & set(sys.modules))"
    assert not subprocess.check_output([sys.executable, "-c", program]).strip()


def test_every_figure_is_exported_with_its_table(study, tmp_path):
    invoke_command("export", study, "figures", "-o", tmp_path / "figures.zip")
    with zipfile.ZipFile(tmp_path / "figures.zip") as archive:
        names = archive.namelist()
        assert (
            len(names)
            == len(set(names))
            == 5 * (study / "report.html").read_text("utf-8").count("svg+xml")
        )
        assert len(pd.read_csv(archive.open("map.csv"))) == 60
        assert b">Coordinate 1" in archive.read("map.svg")


def test_a_saved_map_with_drawn_regions_starts_a_study(study, tmp_path):
    saved_map = Path(__file__).parents[1] / "study/archive/map-1.shapemap"
    invoke_command(
        "run", study.parent / "group0/day0.tif", "-o", tmp_path / "new", "--map", saved_map
    )
    assert "in_tails" in ss.Study.open(tmp_path / "new").shapes
