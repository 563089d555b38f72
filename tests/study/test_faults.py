"""A crash at any moment leaves the old study or the new one, and the same command then finishes."""

import errno
import os
import shutil
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

import shapespace as ss
from tests.study.cases import write_movie

COMMANDS = {
    "run": lambda directory: ss.Study.run(directory / "a.tif", directory / "study"),
    "update": lambda directory: ss.Study.open(directory / "study").update(
        n_components=3, frames=(1, 6)
    ),
    "add": lambda directory: ss.Study.open(directory / "study").add(directory / "b.tif"),
    "edit": lambda directory: ss.Study.open(directory / "study").corrections.exclude(0, "track"),
}


def read_state(directory):
    """Return all that a study holds, which must be there to read."""
    if not (directory / "study").exists():
        return None
    study = ss.Study.open(directory / "study")
    assert len(study.outlines.nodes) == len(study.outlines.polygons) == len(study.shapes)
    assert study.report.exists()
    edits = study.corrections.history["undone"].tolist().count(False)
    return study.shapes.to_csv(), study.regions.summary.to_csv(), edits


@pytest.fixture
def directory(tmp_path):
    directory = tmp_path / "données 1"
    write_movie(directory / "a.tif")
    write_movie(directory / "b.tif", seed=1)
    return directory


@pytest.mark.parametrize("name", COMMANDS)
def test_a_crash_at_any_change_on_disk(directory, tmp_path, monkeypatch, name):
    command, crashes = COMMANDS[name], []
    if name != "run":
        COMMANDS["run"](directory)
    old = read_state(directory)

    def wrap_with_snapshot(change):
        # What a killed program leaves is what was on disk just then.
        def snapshot_and_call(*arguments, **options):
            if change.__name__ != "fsync" or name == "edit":
                crashes.append(shutil.copytree(directory, tmp_path / f"crash{len(crashes)}"))
            return change(*arguments, **options)

        return snapshot_and_call

    with monkeypatch.context() as patch:
        for change in ("rename", "replace", "rmdir", "fsync"):
            patch.setattr(os, change, wrap_with_snapshot(getattr(os, change)))
        command(directory)
    new = read_state(directory)
    assert new != old
    assert all(read_state(crash) in (old, new) for crash in crashes)
    for index in np.unique(np.linspace(0, len(crashes) - 1, 4).astype(int)):
        # Repeating an edit that reached the disk would record it twice.
        if name != "edit" or read_state(crashes[index]) == old:
            command(crashes[index])
        assert read_state(crashes[index]) == new


def test_a_full_disk_leaves_the_old_study(directory, monkeypatch):
    def raise_disk_full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    shapes = COMMANDS["run"](directory).shapes
    files = set(directory.rglob("*"))
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    for name in ("update", "add", "edit"):
        with pytest.raises(OSError, match="No space"):
            COMMANDS[name](directory)
    assert set(directory.rglob("*")) == files
    pd.testing.assert_frame_equal(ss.Study.open(directory / "study").shapes, shapes)


def test_a_study_that_cannot_fit_is_refused(directory, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    with pytest.raises(ss.InputError, match=r"18 objects needs .* kB .* 1.0 kB are free"):
        COMMANDS["run"](directory)
    monkeypatch.setattr("psutil.virtual_memory", lambda: SimpleNamespace(total=300))
    with pytest.raises(ss.InputError, match=r"exact map of 18 shapes.*landmarks"):
        ss.ShapeSpace().fit(ss.read_outlines(directory / "a.tif"))


def test_reading_a_study_writes_nothing(directory, tmp_path):
    study = COMMANDS["run"](directory)
    previous_times = {path: path.stat().st_mtime_ns for path in study.directory.rglob("*")}
    opened = ss.Study.open(study.directory)
    opened.export("outlines", tmp_path / "outlines.csv")
    assert opened.info()["shapes"] == len(opened.corrections.objects("a"))
    assert {path: path.stat().st_mtime_ns for path in study.directory.rglob("*")} == previous_times


def test_corrupt_artifacts_are_rebuilt_or_named(directory, tmp_path):
    study = COMMANDS["run"](directory)
    study.corrections.redraw(0, study.outlines.polygons[0] + 1)
    expected, manifest = study.update().shapes.to_csv(), study.manifest
    for index, artifact in enumerate(manifest.list_artifacts()):
        copy = shutil.copytree(directory, tmp_path / artifact.name) / "study"
        for path in (copy / "parts" / artifact.name).iterdir():
            if index % 2:
                path.unlink()
            else:
                os.truncate(path, path.stat().st_size // 2)
        stage_name = artifact.name.partition("-")[0]
        assert ss.Study.open(copy).shapes.to_csv() == expected
        if stage_name in ("map", "partition"):
            with pytest.raises(ss.StudyError, match=rf"{artifact.name}.*--refit"):
                ss.Study.open(copy).update()
            assert len(ss.Study.open(copy).update(refit=True).shapes) == 18
        else:
            assert ss.Study.open(copy).update().shapes.to_csv() == expected


def test_corrupt_detections_without_their_input_are_named(directory):
    study = COMMANDS["run"](directory)
    (directory / "a.tif").unlink()
    os.truncate(next(study.directory.glob("parts/read-*/vertices.npy")), 200)
    with pytest.raises(ss.StudyError, match=r"vertices\.npy is missing or corrupt"):
        study.update()


def test_a_truncated_history_is_named(directory):
    COMMANDS["run"](directory)
    COMMANDS["edit"](directory)
    ss.Study.open(directory / "study").update()
    os.truncate(directory / "study/history.jsonl", 20)
    with pytest.raises(ss.StudyError, match=r"history\.jsonl is missing or truncated"):
        ss.Study.open(directory / "study")
