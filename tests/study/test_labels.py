"""State labels stay on their cells, and share the history of corrections."""

import numpy as np
import pandas as pd
import pytest
from scipy import ndimage

import shapespace as ss
from tests.geometry.cases import make_blob_polygon
from tests.study.cases import RIGHT_HALF, find_object, make_label_movie, run_study, write_movie


@pytest.fixture
def study(tmp_path):
    return run_study(tmp_path, make_label_movie(frames=12))


def get_states_by_cell(study):
    """Return the label count of each (cell index from the left, state)."""
    labelled = study.state_labels[["shape_id", "state"]].merge(study.shapes[["shape_id", "x"]])
    return labelled.groupby([labelled["x"] // 85, "state"]).size().to_dict()


def label_two_cells(study):
    for track, state in (1, "polarised"), (2, "depolarised"):
        study.label_states(dict.fromkeys(study.shapes.query(f"track == {track}").shape_id, state))


def test_labels_survive_a_new_segmentation_and_return_with_their_cell(study, tmp_path):
    label_two_cells(study)
    # The outlines grow by half their area and are renumbered, and the second cell is lost late on.
    movie = ndimage.grey_dilation(make_label_movie(frames=12), (1, 6, 6))
    movie = np.array([0, 3, 1, 2], np.uint16)[movie]
    movie[9:][movie[9:] == 1] = 0
    write_movie(tmp_path / "a.tif", movie)
    assert get_states_by_cell(study.update()) == {(0, "polarised"): 12, (1, "depolarised"): 9}
    orphans = study.orphaned_edits[["kind", "movie", "track", "frames"]]
    assert orphans.to_numpy().tolist() == [["label", "a", 2, [9, 10, 11]]]
    assert study.turns.label_counts == {"polarised": 12, "depolarised": 9}
    write_movie(tmp_path / "a.tif", make_label_movie(frames=12))
    assert get_states_by_cell(study.update()) == {(0, "polarised"): 12, (1, "depolarised"): 12}
    assert study.orphaned_edits.empty


def test_labels_survive_a_lower_edge_level_on_real_frames(shared_data, tmp_path):
    frames = shared_data / "mdamb231" / "frames"
    study = ss.Study.run(frames, tmp_path / "study", frames=(0, 8), edge_level=0.5)
    labelled = study.shapes.query("not touching")
    study.label_states(
        dict(zip(labelled["shape_id"], labelled["shape_id"].astype(str), strict=True))
    )
    actual = study.update(edge_level=0.3).state_labels.merge(study.shapes[["shape_id", "x", "y"]])
    assert len(actual) > 0.7 * len(labelled)
    original = labelled.set_index("shape_id").loc[actual["state"].astype(int)]
    shifts = np.hypot(*(actual[["x", "y"]].to_numpy() - original[["x", "y"]].to_numpy()).T)
    assert (shifts < np.sqrt(original["area"] / np.pi)).all()
    assert len(study.update(edge_level=0.5).state_labels) == len(labelled)


def test_a_label_passes_to_the_redrawn_or_merged_outline(tmp_path):
    movie = make_label_movie(frames=8)
    movie[2:7, 78:84, 35:60] = 9
    study = run_study(tmp_path, movie)
    body, other = find_object(study, 45, 3), find_object(study, 120, 3)
    study.label_states({body.shape_id: "polarised", other.shape_id: "depolarised"})
    study.corrections.merge(body.shape_id, find_object(study, 47, 3, y=81).shape_id)
    study.corrections.redraw(other.shape_id, [(90, 20), (170, 20), (170, 70), (90, 70)])
    labelled = study.update().state_labels.merge(study.shapes[["shape_id", "label"]])
    assert dict(labelled[["label", "state"]].to_numpy()) == {
        "merged": "polarised",
        "drawn": "depolarised",
    }


@pytest.mark.parametrize("spacing", [0, 80], ids=["superimposed", "apart"])
def test_labels_of_a_removed_cell_never_move_to_another(tmp_path, spacing):
    def write_table(cells, first_id):
        rows = [
            (first_id + 6 * index + frame, cell, frame, x + spacing * cell, y)
            for index, cell in enumerate(cells)
            for frame in range(6)
            for x, y in make_blob_polygon(10 * cell + frame, radius=14, centre=(50, 50))
        ]
        table = pd.DataFrame(rows, columns=["shape_id", "track", "frame", "x", "y"])
        table.to_csv(tmp_path / "cells.csv", index=False)

    write_table([0, 1, 2], 0)
    study = ss.Study.run(tmp_path / "cells.csv", tmp_path / "study")
    study.label_states(dict.fromkeys(range(6), "removed") | dict.fromkeys(range(6, 12), "kept"))
    for first_id in 100, 0:
        write_table([1, 2], first_id)
        labels = study.update().state_labels
        assert labels[["track", "state"]].to_numpy().tolist() == [[1, "kept"]] * 6
        assert study.orphaned_edits[["track", "missing"]].to_numpy().tolist() == [[0, 6]]


def test_all_user_work_shares_one_undo_history(study):
    corrections = study.corrections
    study.label_states({0: "polarised"})
    study.draw_region("right half", RIGHT_HALF)
    corrections.exclude(5)
    study.remove_region("right half")
    study.label_states({0: None})
    assert (len(corrections.history), len(study.state_labels)) == (5, 0)
    corrections.undo()
    corrections.undo()
    assert "in_right half" in study.update().shapes
    assert study.state_labels["state"].tolist() == ["polarised"]
    corrections.reset("a")
    assert len(study.state_labels) == 1


def test_labels_from_two_programs_are_both_kept(study):
    other = ss.Study.open(study.directory)
    study.label_states({0: "polarised"})
    other.label_states({1: "polarised"})
    study.label_states({2: "polarised"})
    assert sorted(other.state_labels["shape_id"]) == [0, 1, 2]


def test_a_rare_state_does_not_block_updates_and_is_located(study):
    label_two_cells(study)
    study.label_states({find_object(study, 195, 7).shape_id: "blebbing"})
    (warning,) = study.update().info()["label_warnings"]
    assert all(text in warning for text in ("blebbing", "track 3", "7"))
