"""Stored data of every released format opens whole. The archives are never made again."""

import os
import shutil
from pathlib import Path

import pandas as pd
import pytest

import shapespace as ss
from shapespace.study.reporting import render_study_report
from shapespace.study.storage.manifest import FORMAT_VERSION

ARCHIVE = Path(__file__).parent / "archive"
MAP_COLUMNS = ["shape_id", "dc1", "dc2", "in_tails", "cluster"]


@pytest.fixture
def directory(tmp_path):
    """A format-1 study whose input is gone, and the shapes table that its release gave."""
    shutil.unpack_archive(ARCHIVE / "format-1.zip", tmp_path / "stored")
    return tmp_path / "stored"


def assert_study_is_whole(directory):
    study, expected = (
        ss.Study.open(directory / "study"),
        pd.read_parquet(directory / "shapes.parquet"),
    )
    assert study.shapes[MAP_COLUMNS].to_csv() == expected[MAP_COLUMNS].to_csv()
    pd.testing.assert_frame_equal(study.shapes[expected.columns], expected, check_dtype=False)
    assert not study.is_stale
    assert len(study.corrections.history) == 5
    assert dict(study.state_labels[["shape_id", "state"]].to_numpy()) == {
        shape_id: ["polarised", "depolarised"][shape_id // 7 % 2] for shape_id in range(14, 70)
    }
    return study


def list_files(directory):
    return {path: path.stat().st_mtime_ns for path in directory.rglob("*")}


def test_format_1_study_opens_and_exports_without_being_written_to(directory, tmp_path):
    expected_files = list_files(directory)
    study = assert_study_is_whole(directory)
    assert "tails" in render_study_report(study, "")
    for name in "shapes.csv", "tracks.csv", "state-model.json", "map.shapemap":
        study.export(name.partition(".")[0], tmp_path / name)
    assert study.info()["format_version"] == 1
    assert list_files(directory) == expected_files


def test_format_1_study_updates_and_continues_its_undo_history(directory):
    study = ss.Study.open(directory / "study")
    assert study.update().info()["format_version"] == FORMAT_VERSION
    expected = assert_study_is_whole(directory).shapes[MAP_COLUMNS].to_csv()
    study.corrections.undo()
    assert study.update().shapes[MAP_COLUMNS].to_csv() == expected
    assert study.shapes.groupby(["movie", "track"]).ngroups == 8


def test_an_edit_migrates_a_format_1_study(directory):
    study = ss.Study.open(directory / "study")
    study.corrections.undo()
    assert study.is_stale
    study.corrections.redo()
    assert assert_study_is_whole(directory).manifest.format_version == FORMAT_VERSION


def test_format_1_work_that_awaits_an_update_is_stale(directory):
    with (directory / "study/edits.jsonl").open("a") as file:
        file.write('{"time":"2027-01-01T00:00:00+00:00","event":"undo","edit":null}\n')
    study = ss.Study.open(directory / "study")
    assert study.is_stale
    study.corrections.redo()
    study.update()
    assert_study_is_whole(directory)


def test_migration_survives_a_crash_at_any_change_on_disk(directory, tmp_path, monkeypatch):
    crashes = []

    def wrap_with_snapshot(change):
        def snapshot_and_call(source, destination):
            if Path(destination).parent.name == "study" or not len(crashes) % 5:
                crashes.append(shutil.copytree(directory, tmp_path / f"crash{len(crashes)}"))
            else:
                crashes.append(None)
            return change(source, destination)

        return snapshot_and_call

    with monkeypatch.context() as patch:
        for name in "rename", "replace":
            patch.setattr(os, name, wrap_with_snapshot(getattr(os, name)))
        ss.Study.open(directory / "study").update()
    assert len(crashes) > 10
    for crash in filter(None, crashes):
        assert_study_is_whole(crash).update()
        assert_study_is_whole(crash)


def test_released_map_and_state_model_files_load(directory, tmp_path):
    study = ss.Study.open(directory / "study")
    study.export("outlines", tmp_path / "cells.parquet")
    other = ss.Study.run(
        tmp_path / "cells.parquet", tmp_path / "other", saved_map=ARCHIVE / "map-1.shapemap"
    )
    other.use_state_model(ARCHIVE / "state-model-1.json")
    assert other.update().turns.model.names == ["polarised", "depolarised"]
    actual = other.shapes.set_index("shape_id")
    expected = study.shapes.set_index("shape_id").loc[actual.index]
    assert (actual["dc1"] - expected["dc1"]).abs().max() < 0.01 * expected["dc1"].std()
    pd.testing.assert_frame_equal(
        actual[["cluster", "in_tails"]], expected[["cluster", "in_tails"]]
    )
