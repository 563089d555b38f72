import numpy as np
import pytest
import tifffile
from scipy import ndimage

import shapespace as ss
from shapespace.core.errors import InputError
from shapespace.tracking import reasons
from tests.io.cases import draw_discs, make_camera_image, make_drifting_movie, read_input
from tests.io.container_writers import write_jpeg, write_numpy

SHAPE = (120, 240)
CENTRES = [(x, y) for y in (30, 85) for x in (30, 90, 150, 210)]


def draw_cells(values, *extra_discs):
    cells = [(value, x, y, 12) for value, (x, y) in zip(values, CENTRES, strict=False)]
    return draw_discs(*cells, *extra_discs, shape=SHAPE)


def read_pixels(tmp_path, pixels, **options):
    return read_input(write_numpy(tmp_path / "a.npy", pixels), **options)


@pytest.mark.parametrize(
    ("name", "options", "expected_count"),
    [
        ("ilastik-probabilities", {"channel": 1}, 8),
        ("ilastik-probabilities", {}, 8),
        ("ilastik-classes", {}, 4),
        ("ilastik-classes", {"cell_class": 3}, 1),
        ("reused-labels", {}, 36),
    ],
)
def test_regression_inputs(shared_cases, name, options, expected_count):
    assert len(ss.read_outlines(shared_cases / name, **options)) == expected_count


def test_reused_labels_never_amputate_a_tail():
    stray_pixel, near_tail, far_tail = (1, 30, 46, 0), (1, 90, 49, 4), (1, 150, 55, 4)
    outlines = ss.Outlines.from_labels(draw_cells([1] * 7 + [2], stray_pixel, near_tail, far_tail))
    assert outlines.excluded["reason"].tolist() == [reasons.IN_PIECES]
    table = outlines.table
    assert len(table) == 7
    assert np.count_nonzero(table["stray_share"]) == 1
    assert np.count_nonzero(table["area"] > 1.08 * table["area"].median()) == 1


def test_label_that_wraps_around_is_two_cells_but_a_cut_cell_is_not(tmp_path):
    detections = read_pixels(tmp_path, draw_cells([1, 2, 3, 1, 4, 5, 6], (5, 120, 100, 9)))
    assert detections.table["label"].tolist() == list("1123456")
    assert detections.table["label"][~detections.kept].tolist() == ["5"]


def test_reused_labels_are_tracked_by_overlap(tmp_path):
    movie = np.stack([np.roll(draw_cells([1, 2] * 4), 2 * frame, axis=1) for frame in range(3)])
    table = read_pixels(tmp_path, movie).table
    assert table.groupby("track").size().tolist() == [3] * 8
    assert table["parent"].isna().all()


def test_ambiguous_classes_need_cell_class(tmp_path):
    nuclei = [(2, x, y, 5) for x, y in CENTRES]
    classes = draw_cells([1] * 8, *nuclei)
    with pytest.raises(InputError, match="value 2 has 8 objects of about 81 px"):
        read_pixels(tmp_path, classes)
    table = read_pixels(tmp_path, classes, cell_class=1).table
    assert table["hole_share"].round(2).tolist() == [0.18] * 8


def test_background_need_not_be_the_first_class_nor_debris_in_the_first_frame(tmp_path):
    frames = [draw_cells([1] * 8), draw_cells([1] * 8, (3, 120, 58, 5))]
    assert len(read_pixels(tmp_path, np.where(frames, frames, 2))) == 16


@pytest.mark.parametrize("layout", ["single", "last", "uint8"])
def test_probability_maps_are_thresholded(tmp_path, layout):
    probability = ndimage.gaussian_filter(draw_cells([1] * 8).astype(np.float32), 1.5).clip(0, 1)
    classes = np.stack([probability, 1 - probability], axis=-1)
    pixels = {"single": probability, "last": classes, "uint8": np.rint(255 * classes).astype("u1")}
    outlines = ss.read_outlines(write_numpy(tmp_path / "a.npy", pixels[layout]))
    assert outlines.table["area"].tolist() == pytest.approx([441] * 8, rel=0.04)
    assert "segmented" not in outlines.table


def test_three_probability_classes_need_a_channel(tmp_path):
    classes = 0.1 + 0.7 * np.eye(3)[draw_cells([1] * 5 + [2] * 3)]
    with pytest.raises(InputError, match="Give --channel"):
        read_pixels(tmp_path, classes)
    assert len(read_pixels(tmp_path, classes, channel=2)) == 3


def test_normalised_camera_image_is_not_a_probability_map(tmp_path):
    pixels = make_camera_image().astype(np.float32)
    tifffile.imwrite(tmp_path / "a.tif", (pixels - pixels.min()) / np.ptp(pixels))
    assert read_input(tmp_path / "a.tif").table["segmented"].all()


def test_jpeg_that_is_declared_a_mask_is_thresholded(tmp_path):
    path = write_jpeg(tmp_path / "a.jpg", (make_drifting_movie(1)[0] > 0) * np.uint8(255))
    assert len(read_input(path, images="labels")) == 2
