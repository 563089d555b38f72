import numpy as np
import pytest
import tifffile

import shapespace as ss
from shapespace.core.errors import InputError
from shapespace.ingest.inputs import read_detections
from shapespace.settings import QualityRules, ReadOptions
from shapespace.tracking import reasons
from shapespace.tracking.quality import apply_quality_rules
from tests.geometry.cases import make_blob_polygon, make_disc_mask, rasterize_polygon


def read_table(path, image=None, **options):
    detections = read_detections(path, ReadOptions(**options), image)
    return apply_quality_rules(detections, QualityRules()).table


def write_movie(path, frames, dtype=np.uint8):
    tifffile.imwrite(path, np.array(frames, dtype), imagej=True, metadata={"axes": "TYX"})
    return path


def test_padded_field_keeps_3_tracks_and_excludes_4(shared_cases):
    table = read_table(shared_cases / "padded-field" / "masks.tif")
    tracks = table.groupby("reason")["track"].nunique()
    assert tracks.to_dict() == {"": 3, reasons.BORDER: 4}


def test_drifting_margin_excludes_the_same_cells_as_no_margin(shared_cases, tmp_path):
    field = tifffile.imread(shared_cases / "padded-field" / "masks.tif")[:, 60:260, 30:290]
    shifts = 20 + np.random.default_rng(0).integers(-2, 3, (len(field), 2)).cumsum(axis=0)
    padded = [
        np.pad(frame, ((y, 40 - y), (x, 40 - x)))
        for frame, (x, y) in zip(field, shifts, strict=True)
    ]
    expected = read_table(write_movie(tmp_path / "field.tif", field))
    actual = read_table(write_movie(tmp_path / "padded.tif", padded))
    assert actual["reason"].tolist() == expected["reason"].tolist()


def test_single_cell_that_slides_out_of_a_padded_field_is_cut(tmp_path):
    frames = [np.pad(make_disc_mask(x, 30, 12), 15) * 255 for x in range(20, 0, -2)]
    table = read_table(write_movie(tmp_path / "masks.tif", frames))
    assert table["at_border"].tolist() == [False] * 4 + [True] * 6


@pytest.mark.parametrize("kind", ["blob", "rectangle", "enlarged"])
def test_sparse_movie_without_a_margin_loses_no_cell(tmp_path, kind):
    def draw_cell(seed, x, y):
        polygon = make_blob_polygon(seed, radius=14, centre=(x, y))
        if kind == "rectangle":
            polygon = np.array([(-12, -8), (12, -8), (12, 8), (-12, 8)]) + np.array([x, y]) + 0.5
        return rasterize_polygon(polygon, (120, 160))

    frames = np.array([draw_cell(0, 30 + t, 30) + 2 * draw_cell(1, 120, 90 - t) for t in range(12)])
    if kind == "enlarged":
        frames = frames.repeat(4, axis=1).repeat(4, axis=2)
    assert read_table(write_movie(tmp_path / "masks.tif", frames))["reason"].tolist() == [""] * 24


def test_zero_margin_of_the_raw_image_cuts_a_cell_that_only_reaches_it(tmp_path):
    masks = [make_disc_mask(20, 30, 10) + 2 * make_disc_mask(60, 30, 10)] * 3
    images = np.random.default_rng(0).integers(90, 110, (3, 64, 96))
    images[0, :, :5] = images[1, :, :10] = 0
    image_path = write_movie(tmp_path / "raw.tif", images)
    table = read_table(write_movie(tmp_path / "masks.tif", masks), image_path)
    assert np.flatnonzero(table["at_border"]).tolist() == [2]


def test_crop_excludes_cut_and_outside_cells_and_keeps_coordinates(tmp_path):
    labels = sum(label * make_disc_mask(x, 30, 8) for label, x in enumerate((15, 45, 75), 1))
    path = write_movie(tmp_path / "masks.tif", [labels] * 2)
    outlines = ss.read_outlines(path, crop=(42, 0, 54, 64))
    assert outlines.table["x"].tolist() == pytest.approx([75, 75])
    assert outlines.excluded["reason"].tolist() == [reasons.OUTSIDE_CROP, reasons.BORDER] * 2
    with pytest.raises(InputError, match="crop"):
        ss.read_outlines(path, crop=(0, 0, 0, 64))


def test_cells_on_either_side_of_a_watershed_line_are_touching(shared_cases):
    table = read_table(shared_cases / "watershed-line" / "masks.tif")
    assert (table["touching"].sum(), len(table)) == (24, 36)


@pytest.mark.parametrize(("gap", "expected"), [(1, True), (2, True), (3, False)])
def test_masks_up_to_two_pixels_apart_are_touching(gap, expected):
    mask = make_disc_mask(48, 30, 20)
    mask[:, 48 : 48 + gap] = False
    assert ss.Outlines.from_labels(mask).table["touching"].tolist() == [expected] * 2


def test_merged_cells_that_separate_are_a_clump_and_a_rounded_cell_divides(shared_cases):
    table = ss.read_outlines(shared_cases / "parting-and-mitosis" / "masks.tif").table
    is_left = table["x"] < 170
    assert table["clump"].tolist() == (is_left & (table["frame"] < 8)).tolist()
    assert table["parent"].notna().tolist() == (~is_left & (table["frame"] >= 8)).tolist()


def test_only_the_frame_without_its_tail_is_flagged(shared_cases):
    table = read_table(shared_cases / "one-frame-tail-loss" / "masks.tif")
    assert table["frame"][table["outline_jump"]].tolist() == [6]
