"""Verified frames: what they give to training, and how they survive a new segmentation."""

import inspect

import numpy as np
import pytest
import tifffile

import shapespace as ss
from shapespace.core.errors import InputError
from shapespace.study.training import read_verified_images

FRAME = 3
CELL_A, CELL_B, CELL_C = np.s_[20:40, 20:50], np.s_[20:44, 54:80], np.s_[70:90, 20:44]
DEBRIS, BORDER_CELL, NEW_DEBRIS = np.s_[70:80, 70:80], np.s_[50:66, 0:10], np.s_[100:110, 90:100]
DRAWN_VERTICES = [(100, 20), (120, 20), (120, 40), (100, 40)]


def write_masks(directory, edit_frame=None):
    masks = np.zeros((7, 128, 140), np.uint16)
    for frame, mask in enumerate(masks):
        for label, box in enumerate([CELL_A, CELL_B, CELL_C, DEBRIS, BORDER_CELL], start=1):
            mask[box] = label
            # A notch of varying size makes the shapes distinct.
            mask[box][: frame + 1, -label - 1 :] = 0
    if edit_frame:
        edit_frame(masks[FRAME])
    tifffile.imwrite(directory / "masks.tif", masks, metadata={"axes": "TYX"})
    return masks


def corrupt_frame(mask):
    """Merge two cells, miss one, and add a false one."""
    mask[20:40, 20:80] = mask[CELL_B] = 1
    mask[CELL_C] = 0
    mask[NEW_DEBRIS] = 9


@pytest.fixture
def study(tmp_path):
    raw = 100 * (write_masks(tmp_path) > 0) + np.random.default_rng(0).integers(
        0, 30, (7, 128, 140)
    )
    tifffile.imwrite(tmp_path / "raw.tif", raw.astype(np.uint8), metadata={"axes": "TYX"})
    (tmp_path / "samples.csv").write_text("file,image\nmasks.tif,raw.tif\n")
    return ss.Study.run(tmp_path / "samples.csv", tmp_path / "study", min_frames=2)


def find_shape(study, box, frame=FRAME):
    rows, columns = box
    shapes = study.shapes
    is_inside = shapes["x"].between(columns.start, columns.stop)
    is_inside &= shapes["y"].between(rows.start, rows.stop)
    return shapes[is_inside & (shapes["frame"] == frame)].squeeze()


def list_frame_polygons(study):
    rows = np.flatnonzero(study.shapes["frame"] == FRAME)
    return sorted(polygon.tolist() for polygon in study.outlines.polygons.take(rows))


def test_verified_frame_survives_new_segmentation(study, tmp_path):
    (movie,) = study.corrections.movies
    study.corrections.exclude(find_shape(study, DEBRIS)["shape_id"])
    study.corrections.redraw(find_shape(study, CELL_C)["shape_id"], [(20, 70), (44, 70), (30, 90)])
    study.label_states({find_shape(study, CELL_B)["shape_id"]: "polarised"})
    objects = study.corrections.objects(movie)
    study.corrections.verify(movie, FRAME)
    assert study.corrections.objects(movie).equals(objects)
    expected = list_frame_polygons(study.update())

    write_masks(tmp_path, corrupt_frame)
    study.update(min_frames=1)
    assert list_frame_polygons(study) == expected
    assert study.orphaned_edits.empty
    for box in CELL_A, CELL_B, CELL_C:
        assert find_shape(study, box)["track"] == find_shape(study, box, FRAME - 1)["track"]
    assert study.state_labels["shape_id"].tolist() == [find_shape(study, CELL_B)["shape_id"]]

    study.corrections.exclude(find_shape(study, CELL_A)["shape_id"])
    assert len(list_frame_polygons(study.update())) == len(expected) - 1
    study.corrections.reset(movie, FRAME)
    assert find_shape(study.update(), NEW_DEBRIS)["area"] == pytest.approx(100, rel=0.1)


def test_verified_rectangle_leaves_rest_of_frame_to_segmentation(study, tmp_path):
    (movie,) = study.corrections.movies
    area = find_shape(study, CELL_C)["area"]
    study.corrections.verify(movie, FRAME, (15, 68, 50, 100))
    write_masks(tmp_path, corrupt_frame)
    study.update(min_frames=1)
    assert find_shape(study, CELL_C)["area"] == area
    assert find_shape(study, NEW_DEBRIS)["area"] == pytest.approx(100, rel=0.1)


def test_training_labels_distinguish_cells_background_and_unlabelled(study):
    corrections = study.corrections
    (movie,) = corrections.movies
    with pytest.raises(InputError, match="no verified frame"):
        study.train_segmenter()
    corrections.exclude(find_shape(study, DEBRIS)["shape_id"])
    corrections.verify(movie, FRAME, (0, 0, 140, 95))
    corrections.draw(movie, FRAME, DRAWN_VERTICES)
    corrections.verify(movie, 0)
    corrections.undo()
    (image,), (labels,) = read_verified_images(study, corrections)
    np.testing.assert_array_equal(image, tifffile.imread(study.directory.parent / "raw.tif")[FRAME])
    assert len({0, -1, labels[30, 30], labels[30, 60], labels[80, 30], labels[30, 110]}) == 6
    assert (labels[76, 72], labels[60, 100], labels[60, 3]) == (0, 0, -1)
    assert (labels[95:] == -1).all()
    assert "max_seconds" in inspect.signature(study.train_segmenter).parameters


def test_invalid_verification_is_rejected(study):
    (movie,) = study.corrections.movies
    for rectangle in (9, 9, 5, 20), (0, 0, 5), (np.nan, 0, 5, 5), (-9, -9, -2, -2), "all", 5:
        with pytest.raises(InputError, match="covers no pixel"):
            study.corrections.verify(movie, FRAME, rectangle)
    with pytest.raises(InputError, match="frames 0 to 6"):
        study.corrections.verify(movie, 7)
    assert study.corrections.history.empty
