import json
import shutil

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import shapespace as ss
from shapespace.study.storage.store import open_transaction
from tests.geometry.cases import make_blob_polygon
from tests.study.cases import make_label_movie, write_experiment, write_movie

COLUMNS = "shape_id movie condition replicate track frame time x y length_unit time_unit placed dc1"


def test_every_object_is_kept_or_listed(tmp_path):
    movie = make_label_movie()
    movie[:2, 5:12, 5:12] = 7
    movie[3, :8, 100:110] = 8
    study = ss.Study.run(write_movie(tmp_path / "a.tif", movie), tmp_path / "study")
    assert list(study.shapes)[:13] == COLUMNS.split()
    assert len(study.shapes) == 18
    assert study.excluded["reason"].value_counts().to_dict() == {
        "track too short": 2,
        "cut by the image edge": 1,
    }
    assert sorted([*study.shapes["shape_id"], *study.excluded["shape_id"]]) == list(range(21))


def test_the_stored_map_equals_the_estimators(tmp_path):
    movie = write_movie(tmp_path / "a.tif")
    study = ss.Study.run(movie, tmp_path / "study", n_components=3, reflection=True)
    space = ss.ShapeSpace(3, reflection=True).fit(outlines := ss.read_outlines(movie))
    assert_array_equal(study.shapes[["dc1", "dc2", "dc3"]], space.embedding_)
    assert_array_equal(study.space.transform(outlines), space.transform(outlines))


@pytest.mark.parametrize("ids", [list(range(90, 10, -10)), [f"cell {n}" for n in range(8)]])
def test_input_shape_ids_are_kept(tmp_path, ids):
    rows = [(name, x, y) for seed, name in enumerate(ids) for x, y in make_blob_polygon(seed)]
    pd.DataFrame(rows, columns=["shape_id", "x", "y"]).to_csv(tmp_path / "cells.csv", index=False)
    assert (
        ss.Study.run(tmp_path / "cells.csv", tmp_path / "study").shapes["shape_id"].tolist() == ids
    )


def test_a_sheet_gives_groups_and_units(tmp_path):
    study = ss.Study.run(write_experiment(tmp_path), tmp_path / "study")
    shapes = study.shapes
    assert shapes.groupby(["condition", "replicate", "dose"]).size().tolist() == [18] * 4
    assert set(shapes["movie"]) == {f"group{g}/day{d}" for g in (0, 1) for d in (0, 1)}
    assert (set(shapes["length_unit"]), shapes["time"].max()) == ({"µm"}, 25)
    assert shapes["area"][0] == pytest.approx((make_label_movie()[0] == 1).sum() / 4, rel=0.02)


def test_all_errors_are_named_before_anything_is_read(tmp_path, monkeypatch):
    sheet = write_experiment(tmp_path)
    (tmp_path / "group0" / "day1.tif").unlink()
    truncated = tmp_path / "group1" / "day0.tif"
    truncated.write_bytes(truncated.read_bytes()[:5000])
    monkeypatch.setattr("shapespace.study.sources.read_detections", pytest.fail)
    with pytest.raises(ss.InputError, match=r"(?s)2 problems.*day1\.tif.*day0\.tif"):
        ss.Study.run(sheet, tmp_path / "study")


@pytest.mark.parametrize("existing", [False, True])
@pytest.mark.parametrize(
    ("movie", "cause"),
    [
        (0 * make_label_movie(), "No shapes in .*a.tif"),
        (make_label_movie(frames=1), "Too few shapes"),
        (np.repeat(make_label_movie(frames=1, cells=1), 9, axis=0), "identical"),
    ],
)
def test_bad_input_creates_no_files(tmp_path, movie, cause, existing):
    path = write_movie(tmp_path / "a.tif", movie)
    if existing:
        (tmp_path / "study").mkdir()
    previous_paths = set(tmp_path.rglob("*"))
    with pytest.raises(ss.InputError, match=cause):
        ss.Study.run(path, tmp_path / "study")
    assert set(tmp_path.rglob("*")) == previous_paths


def test_a_failed_run_leaves_the_old_study(tmp_path):
    study = ss.Study.run(write_movie(tmp_path / "a.tif"), tmp_path / "study")
    with pytest.raises(ss.InputError, match="Too few"):
        ss.Study.run(write_movie(tmp_path / "b.tif", frames=1), study.directory)
    pd.testing.assert_frame_equal(ss.Study.open(study.directory).shapes, study.shapes)


@pytest.mark.parametrize("name", ["thesis.txt", "study.json"])
def test_a_directory_that_is_no_study_is_not_modified(tmp_path, name):
    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / name).write_text('{"format": "mine"}')
    with pytest.raises(ss.StudyError, match="not a shapespace study"):
        ss.Study.run(write_movie(tmp_path / "a.tif"), tmp_path / "mine")
    assert [path.name for path in (tmp_path / "mine").iterdir()] == [name]


@pytest.mark.parametrize("is_user_made", [False, True])
def test_an_interrupted_run_resumes_without_reading_again(tmp_path, monkeypatch, is_user_made):
    def interrupt(step, done, total):
        if step == "Comparing shapes":
            raise KeyboardInterrupt

    sheet = write_experiment(tmp_path)
    if is_user_made:
        (tmp_path / "study").mkdir()
    with ss.on_progress(interrupt), pytest.raises(KeyboardInterrupt):
        ss.Study.run(sheet, tmp_path / "study")
    assert (tmp_path / "study").exists() == is_user_made
    # On Windows, filelock deletes the lock file on release.
    next(tmp_path.glob("*/.shapespace.lock")).unlink()
    monkeypatch.setattr("shapespace.study.sources.read_detections", pytest.fail)
    assert len(ss.Study.run(sheet, tmp_path / "study").shapes) == 72


def test_one_writer_at_a_time(tmp_path):
    study = ss.Study.run(write_movie(tmp_path / "a.tif"), tmp_path / "study")
    with open_transaction(study.directory), pytest.raises(ss.StudyError, match="Another program"):
        study.update()


def test_a_moved_study_opens_and_updates_without_its_inputs(tmp_path):
    shapes = ss.Study.run(write_experiment(tmp_path / "raw"), tmp_path / "study").shapes
    shutil.rmtree(tmp_path / "raw")
    moved = ss.Study.open(shutil.move(tmp_path / "study", tmp_path / "étude 2"))
    pd.testing.assert_frame_equal(moved.shapes, shapes)
    assert "dc3" not in moved.update(n_components=2).shapes
    assert "not found" in moved.info()["notes"][0]
    with pytest.raises(ss.InputError, match=r"day0\.tif"):
        moved.update(frames=(0, 5))


def test_a_newer_format_is_refused(tmp_path):
    study = ss.Study.run(write_movie(tmp_path / "a.tif"), tmp_path / "study")
    manifest = study.directory / "study.json"
    manifest.write_text(json.dumps(json.loads(manifest.read_bytes()) | {"format_version": 99}))
    with pytest.raises(ss.StudyError, match=r"format 99.*Upgrade"):
        ss.Study.open(study.directory)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [({"pixel_size": -1}, "pixel_size cannot be -1"), ({"pixelsize": 1}, "no setting 'pixelsize'")],
)
def test_bad_settings_are_named(tmp_path, settings, cause):
    with pytest.raises(ss.InputError, match=cause):
        ss.Study.run(tmp_path / "a.tif", tmp_path / "study", **settings)


def test_the_elastic_distance_with_size(tmp_path):
    movies = [write_movie(tmp_path / f"{radius}.tif", radius=radius) for radius in (10, 20)]
    study = ss.Study.run(movies, tmp_path / "study", metric="elastic", keep_size=True, clusters=2)
    shapes = study.shapes
    assert abs(shapes["dc1"].corr(shapes["perimeter"])) > 0.9
    assert shapes.groupby("cluster")["movie"].nunique().tolist() == [1, 1]
    assert study.add(write_movie(tmp_path / "b.tif", seed=1)).shapes["placed"].sum() == 18
