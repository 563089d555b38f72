import numpy as np
import pytest

from shapespace.core.errors import InputError
from shapespace.tracking import reasons
from shapespace.tracking.masks import trace_mask_frames
from tests.geometry.cases import make_disc_mask
from tests.tracking.cases import trace_label_image

LEFT, RIGHT = make_disc_mask(20, 30, 12), make_disc_mask(70, 30, 9)


def test_stray_pixel_is_discarded_and_recorded():
    image = LEFT * 3
    image[0, 90] = 3
    detections = trace_label_image(image)
    assert detections.kept.tolist() == [True]
    assert detections.table["stray_share"][0] == pytest.approx(1 / (LEFT.sum() + 1))
    np.testing.assert_allclose(detections.polygons[0], trace_label_image(LEFT).polygons[0])


@pytest.mark.parametrize("label", [1, 3])
def test_fragmented_tail_is_bridged(label):
    image = LEFT * label
    image[30:32, 35:45] = image[30:32, 47:60] = label
    detections = trace_label_image(image)
    assert detections.kept.tolist() == [True]
    assert detections.polygons[0][:, 0].max() > 59


@pytest.mark.parametrize("component", [make_disc_mask(70, 30, 3), make_disc_mask(70, 30, 12)])
def test_label_with_distant_components_is_excluded(component):
    assert trace_label_image((LEFT | component) * 3).table["reason"].tolist() == [reasons.IN_PIECES]


def test_cell_whose_tail_reaches_border_is_excluded():
    image = LEFT * 3
    image[28:32, :7] = 3
    assert trace_label_image(image).table["reason"].tolist() == [reasons.BORDER]


def test_hole_is_filled_and_recorded():
    hole = make_disc_mask(20, 30, 4)
    detections = trace_label_image(LEFT & ~hole)
    assert detections.table["hole_share"][0] == pytest.approx(hole.sum() / LEFT.sum())
    np.testing.assert_allclose(detections.polygons[0], trace_label_image(LEFT).polygons[0])


def test_touching_labels_are_separate_flagged_outlines():
    image = LEFT * np.where(np.arange(96) < 20, 1, 2) + RIGHT * 3
    assert trace_label_image(image).table["touching"].tolist() == [True, True, False]


def test_border_and_small_objects_retain_their_polygons():
    image = make_disc_mask(2, 30, 10) * 1 + RIGHT * 2
    image[5, 50] = 3
    detections = trace_label_image(image, frame=7)
    assert detections.table["reason"].tolist() == [reasons.BORDER, "", reasons.TOO_SMALL]
    assert detections.polygons.vertex_counts.min() == 4
    assert set(detections.table["frame"]) == {7}


@pytest.mark.parametrize(
    ("dtype", "label"), [("f4", 70000), ("u2", 256), ("u8", 2**40), (">u2", 9)]
)
def test_labels_of_any_dtype_keep_their_value(dtype, label):
    detections = trace_label_image((LEFT + RIGHT * label).astype(dtype))
    assert (
        detections.table["label"].tolist()
        == detections.table["source_track"].tolist()
        == ["1", str(label)]
    )


@pytest.mark.parametrize("values", [(0, 255), (255, 0), (0, 1), (1, 0), (1, 2), (True, False)])
def test_binary_mask_gives_one_cell_per_component(values):
    detections = trace_label_image(np.where(LEFT | RIGHT, values[1], values[0]))
    assert detections.kept.tolist() == [True, True]
    assert detections.table["source_track"].isna().all()
    assert "binary mask" in detections.notes[0]


def test_polarity_is_constant_within_movie_and_empty_frames_are_valid():
    frames = [~LEFT, np.ones_like(LEFT), ~(LEFT | RIGHT)]
    assert trace_mask_frames(frames.__getitem__, range(3)).table["frame"].tolist() == [0, 2, 2]
    assert len(trace_label_image(np.zeros((5, 5), int))) == 0


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (LEFT * 0.5, "non-integer"),
        (LEFT * np.nan, "missing"),
        (LEFT * -1, "negative"),
        (LEFT[0], "2-D"),
    ],
)
def test_invalid_label_images_raise_input_error(image, message):
    with pytest.raises(InputError, match=message):
        trace_label_image(image)
