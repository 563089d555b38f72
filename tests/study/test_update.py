import shutil

import pandas as pd
import pytest
import tifffile
from numpy.testing import assert_allclose

import shapespace as ss
from shapespace.io.export.outlines import build_vertex_table
from shapespace.study import sources
from tests.geometry.cases import make_blob_polygon
from tests.study.cases import RIGHT_HALF, make_label_movie, write_experiment, write_movie

KEY_COLUMNS = ["shape_id", "movie", "track", "frame", "dc1", "dc2", "dc5"]


@pytest.fixture
def study(tmp_path):
    return ss.Study.run(write_experiment(tmp_path), tmp_path / "study")


@pytest.fixture
def read_names(study, monkeypatch):
    """The names of the files that are read from now on."""
    names, read = [], sources.read_detections
    monkeypatch.setattr(
        sources, "read_detections", lambda p, *a: names.append(p.name) or read(p, *a)
    )
    return names


def test_a_new_row_of_the_sheet_is_all_that_is_read(study, read_names, tmp_path):
    previous = study.shapes
    write_movie(tmp_path / "late.tif", seed=9)
    header, *rows = (tmp_path / "sheet.csv").read_text().splitlines()
    (tmp_path / "sheet.csv").write_text("\n".join([header, "late.tif,drug,3,0.5,5,10", *rows]))
    actual = study.update().shapes
    assert read_names == ["late.tif"]
    assert actual["placed"].tolist() == [True] * 18 + [False] * 72
    assert actual["shape_id"].is_unique
    pd.testing.assert_frame_equal(
        actual[18:][KEY_COLUMNS].reset_index(drop=True), previous[KEY_COLUMNS]
    )
    refitted = study.update(refit=True).shapes
    assert not refitted["placed"].any()
    assert refitted["shape_id"].equals(actual["shape_id"])


def test_renaming_a_condition_reads_nothing(study, read_names, tmp_path):
    sheet, fitted = tmp_path / "sheet.csv", study.manifest.artifacts["map"]
    sheet.write_text(sheet.read_text().replace("drug", "siKIF1C"))
    assert set(study.update().shapes["condition"]) == {"control", "siKIF1C"}
    assert (read_names, study.manifest.artifacts["map"]) == ([], fitted)


def test_a_changed_file_is_read_again_and_its_ids_are_not_reused(study, read_names, tmp_path):
    previous = study.shapes
    write_movie(tmp_path / "group1" / "day1.tif", seed=9)
    actual = study.update().shapes
    assert read_names == ["day1.tif"]
    assert actual["shape_id"].tolist() == [*previous["shape_id"][:54], *range(72, 90)]


def test_a_new_setting_of_the_map_refits_and_deletes_old_artifacts(study, read_names):
    assert study.update(bandwidth=0.1).space.bandwidth_ == 0.1
    assert not read_names
    assert {p.name for p in (study.directory / "parts").iterdir()} == {
        a.name for a in study.manifest.list_artifacts()
    }


def test_added_shapes_do_not_move_existing_ones(study, tmp_path):
    previous, space = study.shapes, study.space
    # Its name clashes with movies of the study, which keep theirs.
    extra = write_movie(tmp_path / "other" / "group0" / "day0.tif", seed=9)
    for _ in range(2):
        actual = study.add(extra, condition="rescue", pixel_size=2).shapes
        pd.testing.assert_frame_equal(actual[:72][KEY_COLUMNS], previous[KEY_COLUMNS])
    added = actual[72:]
    assert added["placed"].all()
    assert (set(added["condition"]), set(added["pixel_width"])) == ({"rescue"}, {2})
    assert_allclose(added["dc1"], space.transform(ss.read_outlines(extra))[:, 0], atol=1e-9)


def test_regions_stay_with_the_map_and_go_stale_without_it(study, tmp_path):
    study.draw_region("right half", RIGHT_HALF)
    assert study.is_stale
    previous = study.update().shapes
    assert previous["in_right half"].equals(previous["dc1"] > 0)
    regions = ["grid_region", "som_region", "cluster", "in_right half"]
    actual = study.add(
        write_movie(tmp_path / "b.tif", seed=9), placement="knn", n_neighbours=1
    ).shapes
    pd.testing.assert_frame_equal(actual[:72][regions], previous[regions])
    assert actual["dc1"][72:].isin(previous["dc1"]).all()
    assert "in_right half" not in study.update(refit=True).shapes
    assert study.info()["stale_regions"] == ["right half"]


def test_a_saved_map_serves_another_study(study, tmp_path):
    study.draw_region("right half", RIGHT_HALF)
    study.update(grid_columns=3, reflection=False).export("map", tmp_path / "cells.shapemap")
    movie, saved = tmp_path / "group0" / "day0.tif", tmp_path / "cells.shapemap"
    other = ss.Study.run(movie, tmp_path / "other", saved_map=saved)
    saved.unlink()
    shapes, expected = other.update().shapes, study.shapes[:18]
    assert shapes["placed"].all()
    assert_allclose(shapes["dc1"], expected["dc1"], atol=0.01 * study.shapes["dc1"].std())
    regions = ["grid_region", "som_region", "cluster", "in_right half"]
    pd.testing.assert_frame_equal(shapes[regions], expected[regions])


def test_labels_train_a_model_that_is_valid_only_on_its_map(tmp_path):
    simulation = ss.simulate_experiment(replicates=2, movies=1, cells=5, frames=40)
    build_vertex_table(simulation.outlines).to_parquet(tmp_path / "cells.parquet")
    study = ss.Study.run(tmp_path / "cells.parquet", tmp_path / "study", cluster_sample=200)
    assert study.turns.model.labelled == "model-labelled"
    truth = simulation.table[["movie", "track", "frame", "state"]]
    truth[truth["track"] <= 3].to_csv(tmp_path / "labels.csv", index=False)
    assert study.import_labels(tmp_path / "labels.csv") == 0
    decoded = study.update().shapes.merge(truth, on=["movie", "track", "frame"]).query("track > 3")
    assert study.turns.model.labelled != "model-labelled"
    assert (decoded["state_x"].astype(str) == decoded["state_y"].astype(str)).mean() > 0.85
    study.export("state-model", tmp_path / "model.json")
    study.use_state_model(tmp_path / "model.json")
    for table in ("tracks", "comparisons", "steps", "events", "counts", "turn-scores"):
        study.export(table, tmp_path / "table.csv")
        assert len(pd.read_csv(tmp_path / "table.csv")) > 1
    assert study.update(reflection=True).turns.model.map_id == study.map_id
    with pytest.raises(ss.InputError, match="another map"):
        study.use_state_model(tmp_path / "model.json")


def test_adding_again_keeps_previous_options_and_spellings_are_one_group(study, tmp_path):
    extra = write_movie(tmp_path / "late.tif", seed=9)
    study.add(extra, condition="Drug ", replicate="1.0", pixel_size=0.5)
    added = study.add(extra, frame_interval=5).shapes[72:]
    attributes = added[
        ["condition", "replicate", "pixel_width", "frame_interval"]
    ].drop_duplicates()
    assert attributes.to_numpy().tolist() == [["drug", "1", 0.5, 5]]


def test_moved_or_missing_files_keep_their_shapes_and_edits(study, read_names, tmp_path):
    study.corrections.exclude(60, "track")
    previous, sheet = study.update().shapes[[*KEY_COLUMNS, "placed"]], tmp_path / "sheet.csv"
    (tmp_path / "group1").rename(tmp_path / "treated")
    sheet.write_text(sheet.read_text().replace("group1", "treated"))
    pd.testing.assert_frame_equal(study.update().shapes[previous.columns], previous)
    for file in tmp_path.glob("*/*.tif"):
        file.unlink()
    pd.testing.assert_frame_equal(study.update(min_frames=3).shapes[previous.columns], previous)
    assert "were not found" in study.info()["notes"][0]
    assert not read_names


def test_an_option_that_the_sheet_overrides_is_named(study):
    assert (
        "--pixel-size 1.0 does not hold for the 4" in study.update(pixel_size=1).manifest.notes[0]
    )


def test_another_count_of_clusters_changes_no_other_region(study, tmp_path):
    columns = ["grid_region", "som_region", "exemplar"]
    previous = study.add(write_movie(tmp_path / "late.tif", seed=9, cells=2)).shapes[columns]
    pd.testing.assert_frame_equal(study.update(clusters=2).shapes[columns], previous)
    assert study.shapes["cluster"].max() == 2
    study.export("map", saved := tmp_path / "a.shapemap")
    other = ss.Study.run(tmp_path / "late.tif", tmp_path / "other", saved_map=saved, clusters=3)
    assert other.shapes["exemplar"].tolist() == previous["exemplar"][72:].tolist()


def test_repeating_run_after_an_edit_keeps_the_map_and_its_regions(study, tmp_path):
    study.draw_region("right half", RIGHT_HALF)
    study.corrections.exclude(0)
    repeated = ss.Study.run(tmp_path / "sheet.csv", study.directory)
    assert (repeated.map_id, len(repeated.shapes)) == (study.map_id, 71)
    assert "in_right half" in repeated.shapes


def write_input(directory, kind):
    """Write data of one ``kind`` into ``directory``, and return the path to give as input."""
    if kind == "sheet":
        return write_experiment(directory)
    if kind == "file":
        return write_movie(directory / "a.tif")
    directory.mkdir()
    for frame, labels in enumerate(make_label_movie()):
        tifffile.imwrite(directory / f"t{frame}.tif", labels)
    return directory


@pytest.mark.parametrize("command", ["run", "add"])
@pytest.mark.parametrize("kind", ["sheet", "file", "frames"])
def test_renamed_data_directory_is_recognised(tmp_path, kind, command):
    path = write_input(tmp_path / "data", kind)
    study = ss.Study.run(path, tmp_path / "study")
    study.corrections.exclude(0, "track")
    study.label_states({1: "polarised"})
    expected = study.update().shapes
    path = (tmp_path / "data").rename(tmp_path / "renamed") / path.relative_to(tmp_path / "data")
    study = ss.Study.run(path, study.directory) if command == "run" else study.add(path)
    pd.testing.assert_frame_equal(study.shapes, expected)
    assert study.state_labels["shape_id"].tolist() == [1]
    assert (len(study.manifest.inputs), study.is_stale, study.info()["notes"]) == (1, False, [])


def test_adding_a_copy_of_an_input_is_refused(study, tmp_path):
    copy = shutil.copytree(tmp_path / "group0", tmp_path / "backup") / "day0.tif"
    with pytest.raises(ss.StudyError, match="count its cells twice"):
        study.add(copy)


def test_changed_inputs_make_a_study_stale(study, tmp_path):
    (tmp_path / "group0" / "day0.tif").touch()
    assert not study.info()["stale"]
    write_movie(tmp_path / "group0" / "day0.tif", seed=9)
    assert (study.info()["stale"], study.list_changed_inputs()) == (True, ["day0.tif"])
    sheet = tmp_path / "sheet.csv"
    assert not study.update().is_stale
    sheet.write_text(sheet.read_text().replace("drug", "rescue"))
    assert study.list_changed_inputs() == ["sheet.csv"]


def write_table(path, first_id, movie):
    rows = [
        (first_id + n, movie, x + 200 * n, y)
        for n in range(8)
        for x, y in make_blob_polygon(first_id + n)
    ]
    pd.DataFrame(rows, columns=["shape_id", "movie", "x", "y"]).to_csv(path, index=False)
    return path


def test_added_shapes_never_take_the_id_of_a_user_outline(tmp_path):
    study = ss.Study.run(write_table(tmp_path / "a.csv", 0, "A"), tmp_path / "study")
    study.corrections.redraw(0, study.outlines.polygons[0] + 1)
    assert study.add(write_table(tmp_path / "b.csv", 8, "B")).shapes["shape_id"].is_unique
    write_table(tmp_path / "a.csv", 100, "other")
    assert set(study.update().shapes["movie"]) == {"other", "B"}
    assert study.orphaned_edits["movie"].tolist() == ["A"]


def test_detections_of_an_older_release_are_kept_until_a_refit(tmp_path, monkeypatch):
    study = ss.Study.run(write_movie(tmp_path / "a.tif"), tmp_path / "study")
    study.corrections.exclude(0)
    expected = study.manifest.sources[0].artifact
    monkeypatch.setattr(sources, "READ_ALGORITHM_VERSION", 99)
    study = ss.Study.run((tmp_path / "a.tif").rename(tmp_path / "b.tif"), study.directory)
    assert study.manifest.sources[0].artifact == expected
    assert study.update(refit=True).manifest.sources[0].artifact.algorithm_version == 99
    assert (len(study.shapes), set(study.shapes["movie"])) == (17, {"a"})
