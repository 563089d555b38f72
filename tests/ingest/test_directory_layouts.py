"""Realistic directory layouts and sample sheets, with mixed formats and unrelated files."""

import numpy as np
import pytest
import tifffile
from roifile import ImagejRoi, roiwrite

import shapespace as ss
from shapespace.core.errors import InputError
from shapespace.ingest.sample_sheet import read_sample_sheet
from shapespace.io.images.sequences import find_sequences
from tests.io.cases import (
    draw_discs,
    make_camera_image,
    make_chiral_outline,
    make_drifting_movie,
    read_input,
)


def write_tiff(path, image, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    tifffile.imwrite(path, image, **options)


def make_roi(points, name, position=0):
    roi = ImagejRoi.frompoints(points, name=name)
    roi.position = position
    return roi


def write_sheet(directory, text):
    (directory / "sheet.csv").write_text(text, encoding="utf-8")
    return directory / "sheet.csv"


@pytest.mark.parametrize(
    "timestamps",
    [
        ["00d23h00m", "00d23h30m", "01d00h00m", "01d01h00m"],
        ["2024y01m31d_23h01m", "2024y01m31d_23h30m", "2024y02m01d_00h00m", "2024y02m01d_01h01m"],
        ["20241231_235800", "20241231_235901", "20250101_000000", "20250101_000159"],
        [f"2024-01-05T{time}" for time in ("13-58-00", "13-59-00", "14-00-00", "14-02-00")],
    ],
)
def test_timestamps_give_frame_numbers_with_gaps(timestamps):
    sequences = find_sequences(
        [f"VID1_A{well}_1_{timestamp}" for well in (1, 2) for timestamp in timestamps], ""
    )
    assert [movie.name for movie in sequences] == ["VID1_A1_1", "VID1_A2_1"]
    assert sequences[0].frames == {0: 0, 1: 1, 2: 2, 4: 3}


def test_stage_positions_and_wavelengths_are_not_time():
    sequences = find_sequences(
        [
            f"{t:03}_s{stage}_w{wavelength}"
            for t in range(3)
            for stage in "12"
            for wavelength in "12"
        ],
        "",
    )
    assert [list(movie.frames) for movie in sequences] == [[0, 1, 2]] * 4


def test_stacks_of_unrelated_fields_are_stills(tmp_path):
    heights = np.random.default_rng(0).integers(15, 385, (6, 10))
    fields = [[(n + 1, 20 + 36 * n, y, 9) for n, y in enumerate(row)] for row in heights]
    write_tiff(
        tmp_path / "stack.tif", np.stack([draw_discs(*cells, shape=(400, 400)) for cells in fields])
    )
    rois = [
        make_roi(make_chiral_outline() / 3 + (x, y), f"{position:04}-{y:04}-{x:04}", position)
        for position, cells in enumerate(fields, start=1)
        for _, x, y, _ in cells
    ]
    roiwrite(tmp_path / "RoiSet.zip", rois)
    for name in "stack.tif", "RoiSet.zip":
        outlines = ss.read_outlines(tmp_path / name, min_frames=5)
        assert len(outlines) == 60
        assert outlines.table["track"].isna().all()
        assert read_input(tmp_path / name, axes="TYX").table["track"].notna().all()


def test_one_roi_zip_per_frame_is_movie(tmp_path):
    for frame in range(4):
        roiwrite(tmp_path / f"a_t{frame}_rois.zip", [make_roi(make_chiral_outline() + frame, "1")])
    table = read_input(tmp_path, frames=(1, None)).table
    assert list(table["frame"]) == [1, 2, 3]
    assert table["movie"].nunique() == table["track"].nunique() == 1


def test_background_label_one_is_not_cell(tmp_path):
    write_tiff(tmp_path / "a.tif", make_drifting_movie(1)[0] + 1)
    table = read_input(tmp_path / "a.tif").table
    assert list(table["label"]) == ["2", "3"]
    assert not table["touching"].any()


def test_unsupported_image_error_names_supported_formats(tmp_path):
    (tmp_path / "a.gif").write_bytes(b"GIF89a\0")
    with pytest.raises(InputError, match="TIFF or PNG"):
        read_input(tmp_path / "a.gif")


def test_file_within_listed_directory_is_duplicate(tmp_path):
    write_tiff(tmp_path / "d" / "a.tif", make_drifting_movie(5))
    (error,) = read_sample_sheet(write_sheet(tmp_path, "file\nd/a.tif\nd\n")).errors
    assert "a.tif is listed twice" in error
    with pytest.raises(InputError, match="listed twice"):
        ss.read_outlines([tmp_path / "d", tmp_path / "d" / "a.tif"])
    # Only the ROIs of the directory are read now.
    roiwrite(tmp_path / "d" / "RoiSet.zip", [make_roi(make_chiral_outline(), "1")])
    assert not read_sample_sheet(tmp_path / "sheet.csv").errors


def test_glob_of_frames_is_paired_and_gets_note(tmp_path):
    for frame, labels in enumerate(make_drifting_movie(3)):
        write_tiff(tmp_path / "d" / f"t{frame}_masks.tif", labels)
        write_tiff(tmp_path / "d" / f"t{frame}.tif", make_camera_image())
    for name in "._t0.tif", "t1_seg.npy":
        (tmp_path / "d" / name).write_bytes(b"\0")
    sheet = read_sample_sheet(write_sheet(tmp_path, "file,image\nd/*_masks.tif,d\n"))
    assert [row.image.name for row in sheet.rows] == ["t0.tif", "t1.tif", "t2.tif"]
    assert "pass their directory, d," in sheet.notes[0]


def test_starter_sheet_of_mixed_directory(tmp_path):
    write_tiff(tmp_path / "ctrl/rep1/movie.tif", make_camera_image())
    roiwrite(tmp_path / "ctrl/rep1/RoiSet.zip", [make_roi(make_chiral_outline(), "1")])
    for frame, labels in enumerate(make_drifting_movie(2)):
        write_tiff(tmp_path / f"drug/rep1/t{frame}_cp_masks.tif", labels)
        write_tiff(tmp_path / f"drug/rep1/t{frame}.tif", make_camera_image())
    write_tiff(tmp_path / "figure.tif", make_drifting_movie(1)[0])
    table = ss.write_starter_sheet(tmp_path, tmp_path / "sheet.csv").table.fillna({"image": ""})
    assert list(table["file"]) == ["ctrl/rep1/RoiSet.zip", "drug/rep1", "figure.tif"]
    assert list(table["image"]) == ["ctrl/rep1/movie.tif", "drug/rep1", ""]
    assert list(table["condition"].dropna()) == ["ctrl", "drug"]
    assert not read_sample_sheet(tmp_path / "sheet.csv").errors


def test_starter_sheet_of_raw_images(tmp_path):
    for name in "ctrl", "drug":
        write_tiff(tmp_path / name / "a.tif", make_camera_image())
    table = ss.write_starter_sheet(tmp_path, tmp_path / "sheet.csv").table
    assert list(table["file"]) == ["ctrl/a.tif", "drug/a.tif"]
    assert table["image"].isna().all()


def test_movies_with_different_calibration_agree_in_physical_units(tmp_path, monkeypatch):
    monkeypatch.setattr("shapespace.study.reporting.render_study_report", lambda *_: "")
    # The same cells move 0.2 µm a minute, under two objectives and at two intervals.
    for name, magnification, minutes in ("a", 1, 10), ("b", 2, 5):
        frames = [
            draw_discs(
                (1, (20 + t / 5) * magnification, 20 * magnification, 9 * magnification),
                (2, (60 + t / 5) * magnification, 26 * magnification, 12 * magnification),
                shape=(48 * magnification, 96 * magnification),
            )
            for t in range(0, 61, minutes)
        ]
        write_tiff(tmp_path / f"{name}.tif", np.stack(frames))
    sheet = write_sheet(tmp_path, "file,pixel_size,frame_interval\na.tif,1,10\nb.tif,0.5,5\n")
    study = ss.Study.run(sheet, tmp_path / "study", n_components=2)
    tracks = study.dynamics.tracks
    assert list(tracks["steps"]) == [6] * 4
    assert list(tracks["migration_speed"]) == pytest.approx([0.2] * 4, rel=0.01)
    area = study.shapes.groupby("movie")["area"].mean()
    assert area["a"] == pytest.approx(area["b"], rel=0.02)


@pytest.mark.parametrize(("copies", "message"), [(1, "Too few"), (5, "Too few"), (8, "identical")])
def test_too_few_or_identical_shapes_raise_input_error(tmp_path, copies, message):
    roiwrite(
        tmp_path / "a.zip", [make_roi(make_chiral_outline(), str(copy)) for copy in range(copies)]
    )
    with pytest.raises(InputError, match=message):
        ss.Study.run(tmp_path / "a.zip", tmp_path / "study")
