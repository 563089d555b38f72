from contextlib import suppress

import numpy as np
import pandas as pd
import pytest
from scipy import ndimage

import shapespace as ss
from shapespace.edits.model import NumberedEdit
from shapespace.edits.planning import EditPlanner
from shapespace.edits.replay import apply_corrections
from shapespace.geometry.polygons import Polygons
from shapespace.tracking.detections import Detections
from tests.geometry.cases import make_blob_polygon, make_disc_mask
from tests.study.cases import IMAGE_SHAPE, find_object, make_label_movie, run_study, write_movie


@pytest.fixture
def study(tmp_path):
    return run_study(tmp_path, make_label_movie(frames=12), min_frames=2)


def get_track_spans(study):
    """Return the first and last frame of each kept track, from left to right."""
    tracks = (
        study.update()
        .shapes.groupby("track")
        .agg(x=("x", "first"), a=("frame", "min"), b=("frame", "max"))
    )
    return [(a, b) for _, a, b in sorted((x // 75, a, b) for x, a, b in tracks.to_numpy())]


@pytest.mark.parametrize(
    ("scope", "expected_spans"), [("outline", [(0, 11)]), ("onward", [(0, 3)]), ("track", [])]
)
def test_exclude_and_restore(study, scope, expected_spans):
    previous, cell = study.shapes, find_object(study, 45, 4).shape_id
    study.corrections.exclude(cell, scope)
    assert study.is_stale
    assert get_track_spans(study) == [*expected_spans, (0, 11), (0, 11)]
    assert not study.is_stale
    assert set(study.excluded["reason"]) == {"excluded by the user"}
    pd.testing.assert_series_equal(
        study.shapes.set_index("shape_id")["dc1"],
        previous.set_index("shape_id")["dc1"][study.shapes["shape_id"]],
    )
    study.corrections.restore(cell, scope)
    pd.testing.assert_frame_equal(study.update().shapes, previous)


def test_object_excluded_by_a_rule_can_be_restored(tmp_path):
    movie = make_label_movie()
    movie[2][make_disc_mask(10, 3, 7, IMAGE_SHAPE)] = 9
    study = run_study(tmp_path, movie)
    study.corrections.restore(study.excluded["shape_id"].item())
    assert (len(study.update().excluded), study.shapes["placed"].sum()) == (0, 1)


def test_undo_and_redo_only_append_to_the_log(study):
    corrections, log = study.corrections, study.directory / "history.jsonl"
    corrections.exclude(find_object(study, 45, 0).shape_id, "track")
    corrections.exclude(find_object(study, 120, 0).shape_id, "track")
    written = log.read_bytes()
    corrections.undo()
    corrections.undo()
    with pytest.raises(ss.InputError, match="nothing to undo"):
        corrections.undo()
    corrections.redo()
    assert corrections.history["undone"].tolist() == [False, True]
    assert log.read_bytes().startswith(written)
    assert len(get_track_spans(study)) == 2


def test_fragments_are_bridged_through_later_frames(tmp_path):
    movie = make_label_movie(frames=8)
    movie[2:7, 78:84, 35:60] = 9
    study = run_study(tmp_path, movie)
    body, tail = find_object(study, 45, 3), find_object(study, 47, 3, y=81)
    study.corrections.merge(tail.shape_id, body.shape_id)
    merged = study.update().shapes.query("label == 'merged'")
    assert (merged["frame"].tolist(), set(merged["track"])) == ([3, 4, 5, 6], {body.track})
    assert body.area + tail.area < merged["area"].iloc[0] < body.area + tail.area + 200
    assert merged["placed"].all()
    assert study.excluded["reason"].value_counts().to_dict() == {
        "merged by the user": 8,
        "track too short": 1,
    }


def test_cut_cells_continue_their_own_tracks(tmp_path):
    movie = make_label_movie(frames=7)
    movie[6, 40:50, 50:125] = 1
    movie[6][movie[6] == 2] = 1
    study = run_study(tmp_path, movie)
    with pytest.raises(ss.InputError, match="does not divide"):
        study.corrections.cut(find_object(study, 88, 6).shape_id, [(88, 0), (88, 45)])
    study.corrections.cut(find_object(study, 88, 6).shape_id, [(88, 0), (88, 89)])
    assert get_track_spans(study) == [(0, 6)] * 3
    assert study.shapes.query("label == 'cut'")["touching"].tolist() == [True, True]


def test_a_gap_is_drawn_and_joined(tmp_path):
    movie = make_label_movie(frames=12)
    movie[5][movie[5] == 1] = 0
    study = run_study(tmp_path, movie, pixel_size=2)
    early, late = find_object(study, 90, 4, y=90).shape_id, find_object(study, 90, 6, y=90).shape_id
    with pytest.raises(ss.InputError, match="no gaps"):
        study.corrections.join(early, late)
    study.corrections.draw("a", 5, make_blob_polygon(0, radius=14, centre=(50, 45)))
    study.corrections.join(late, early)
    assert study.update().shapes.groupby("track").size().tolist() == [12] * 3
    drawn = study.shapes.query("label == 'drawn'")
    assert (drawn["length_unit"].item(), drawn["shape_id"].item()) == ("µm", 35)


def test_a_drawn_outline_can_be_edited_previous_any_update(study):
    study.corrections.redraw(
        find_object(study, 45, 3).shape_id, [(30, 30), (60, 30), (60, 60), (30, 60)]
    )
    square = find_object(study, 45, 3)
    assert (square.area, square.track) == (900, 1)
    with pytest.raises(ss.InputError, match="already lies there"):
        study.corrections.draw("a", 3, make_blob_polygon(0, radius=14, centre=(45, 45)))
    study.corrections.exclude(square.shape_id)
    assert study.update().shapes.query("track == 1")["frame"].tolist() == [0, 1, 2, *range(4, 12)]


def test_split_and_rename(study):
    study.corrections.split(find_object(study, 45, 7).shape_id)
    with pytest.raises(ss.InputError, match="in use"):
        study.corrections.rename(find_object(study, 45, 8).shape_id, 2)
    study.corrections.rename(find_object(study, 45, 8).shape_id, 40)
    assert study.update().shapes.groupby("track").size().to_dict() == {1: 7, 2: 12, 3: 12, 40: 5}
    with pytest.raises(ss.InputError, match="both have frame"):
        study.corrections.join(
            find_object(study, 45, 0).shape_id, find_object(study, 120, 0).shape_id
        )


def test_filters_and_resets(study):
    areas = study.shapes["area"]
    study.corrections.filter(min_area=areas.median(), min_frames=1)
    assert len(study.update().shapes) == 18
    study.corrections.reset("a")
    study.corrections.exclude(find_object(study, 45, 4).shape_id, "track")
    study.corrections.exclude(find_object(study, 120, 4).shape_id)
    study.corrections.reset("a", 4)
    assert get_track_spans(study) == [(0, 11), (0, 11)]
    assert study.excluded["reason"].value_counts().to_dict() == {
        "excluded by the user": 11,
        "track too short": 1,
    }


def test_edits_follow_their_cells_through_a_new_segmentation(study, tmp_path):
    study.corrections.exclude(find_object(study, 45, 0).shape_id, "track")
    study.corrections.exclude(find_object(study, 120, 6).shape_id, "onward")
    # The labels are renumbered, the outlines grow a little, and the second cell is lost late on.
    movie = np.array([0, 3, 1, 2], np.uint16)[
        ndimage.grey_dilation(make_label_movie(frames=12), (1, 2, 2))
    ]
    movie[9:][movie[9:] == 1] = 0
    write_movie(tmp_path / "a.tif", movie)
    assert get_track_spans(study) == [(0, 5), (0, 11)]
    assert study.shapes["x"].min() > 100
    assert study.orphaned_edits[["number", "movie", "track", "frames"]].to_numpy().tolist() == [
        [2, "a", 2, [9, 10, 11]]
    ]


def test_two_editors_cannot_overwrite_each_other(study):
    other = ss.Study.open(study.directory).corrections
    study.corrections.exclude(0)
    with pytest.raises(ss.StudyError, match="another program"):
        other.exclude(1)


def test_run_keeps_edits(study, tmp_path):
    study.corrections.exclude(0, "track")
    with pytest.raises(ss.StudyError, match="holds corrections"):
        ss.Study.run(write_movie(tmp_path / "b.tif"), study.directory)
    assert len(ss.Study.run(tmp_path / "a.tif", study.directory).shapes) == 24


def test_a_restored_outline_does_not_duplicate_a_frame_of_its_track(study):
    cell = find_object(study, 45, 4).shape_id
    study.corrections.exclude(cell)
    study.corrections.draw("a", 4, [(30, 30), (70, 30), (70, 70), (30, 70)])
    study.corrections.restore(cell)
    shapes = study.update().shapes
    assert not shapes.duplicated(["track", "frame"]).any()
    assert sorted(shapes.groupby("track").size()) == [1, 12, 12, 12]


def test_drawing_over_a_short_track_is_refused_explicitly(tmp_path):
    movie = make_label_movie()
    movie[2][make_disc_mask(82, 75, 7, IMAGE_SHAPE)] = 9
    study = run_study(tmp_path, movie)
    detections = study.corrections.get_detections("a")
    with pytest.raises(ss.InputError, match="already lies there"):
        study.corrections.draw("a", 2, detections.polygons[np.flatnonzero(~detections.kept)[0]])


def test_identical_outlines_are_distinguished():
    square = [(0, 0), (20, 0), (20, 20), (0, 20)]
    detections = Detections.from_polygons(
        Polygons.from_list([square] * 3), movie="a", shape_id=[0, 1, 2]
    )
    edit = EditPlanner(detections, 3).plan_exclusion("exclude", 1, "outline")
    assert apply_corrections(detections, [NumberedEdit(1, edit)], 1)[0].kept.tolist() == [
        True,
        False,
        True,
    ]


@pytest.mark.parametrize(
    "edit",
    [
        lambda c: c.rename(0, 10**30),
        lambda c: c.rename(0, 7.5),
        lambda c: c.filter(min_area=9, max_area=3),
        lambda c: c.filter(min_frames=2.5),
        lambda c: c.join(0, 0),
    ],
)
def test_invalid_edits_are_not_logged(study, edit):
    with pytest.raises(ss.InputError):
        edit(study.corrections)
    assert not study.is_stale


def test_incremental_replay_equals_full_replay(study):
    corrections, rng = study.corrections, np.random.default_rng(0)
    actions = [
        lambda cell, _: corrections.exclude(cell, "onward"),
        lambda cell, _: corrections.restore(cell, "track"),
        lambda cell, _: corrections.split(cell),
        lambda cell, outline: corrections.redraw(cell, outline + 1),
        lambda cell, outline: corrections.cut(cell, outline.mean(0) + 80 * np.eye(2) - 40),
        lambda *_: corrections.reset("a", int(rng.integers(12))),
        lambda *_: corrections.undo(),
        lambda *_: corrections.redo(),
    ]
    for _ in range(40):
        detections = corrections.get_detections("a")
        row = rng.integers(len(detections))
        with suppress(ss.InputError):
            rng.choice(actions)(detections.table["shape_id"][row], detections.polygons[row])
        expected = ss.Study.open(study.directory).corrections.objects("a")
        pd.testing.assert_frame_equal(corrections.objects("a"), expected)
    assert corrections.revision > 25


def test_an_excluded_track_stays_excluded_when_more_frames_are_read(tmp_path):
    study = run_study(tmp_path, frames=(1, 4), min_frames=1)
    study.corrections.exclude(find_object(study, 45, 2)["shape_id"], "track")
    study.corrections.exclude(find_object(study, 120, 2)["shape_id"], "onward")
    kept = study.update(frames=None).shapes.groupby("track")["frame"].agg(list)
    assert kept.tolist() == [[0, 1], list(range(6))]


def test_a_cell_keeps_its_track_number_through_exclusions(study):
    expected = study.shapes.set_index("shape_id")["track"]
    for x, frame in (120, 7), (45, 4), (45, 8):
        study.corrections.exclude(find_object(study, x, frame).shape_id)
        actual = study.update().shapes.set_index("shape_id")["track"]
        pd.testing.assert_series_equal(actual, expected[actual.index])
    assert not study.dynamics.steps.query("track == 1")["frame"].isin([3, 4, 7, 8]).any()
    study.corrections.exclude(find_object(study, 45, 0).shape_id, "track")
    assert study.update().shapes["x"].min() > 100


def test_cut_that_loses_its_tracks_keeps_its_outlines_and_is_listed(tmp_path):
    movie = make_label_movie(frames=7)
    movie[6, 40:50, 50:125] = 1
    movie[6][movie[6] == 2] = 1
    study = run_study(tmp_path, movie)
    study.corrections.cut(find_object(study, 88, 6).shape_id, [(88, 0), (88, 89)])
    movie[5][movie[5] < 3] = 0
    write_movie(tmp_path / "a.tif", movie)
    assert len(study.update().shapes.query("label == 'cut'")) == 2
    orphans = study.orphaned_edits
    assert sorted(orphans["track"]) == [1, 2]
    assert set(zip(orphans["movie"], orphans["frame"], strict=True)) == {("a", 6)}


def test_a_torn_last_line_is_ignored_and_overwritten(study):
    study.corrections.exclude(0)
    with (study.directory / "history.jsonl").open("ab") as file:
        file.write(b'{"time": "2027')
    ss.Study.open(study.directory).corrections.exclude(1)
    assert len(ss.Study.open(study.directory).corrections.history) == 2
