import sys
import tracemalloc

import numpy as np
import pytest
import tifffile
import zarr
from numpy.testing import assert_allclose, assert_array_equal

import shapespace as ss
from shapespace.core.errors import InputError
from shapespace.ingest.inputs import read_detections, validate_input
from shapespace.io import limits
from shapespace.io.images.series import open_images
from shapespace.io.readers.registry import list_input_files
from shapespace.settings import ReadOptions
from tests.io import container_writers as writers
from tests.io.cases import draw_discs, make_camera_image, make_drifting_movie, read_input
from tests.io.readers.writers import CELL, MASK

SCALES = {"t": (30, "second"), "y": (650, "nanometer"), "x": (0.65, "micrometer")}
CALIBRATION_COLUMNS = ["pixel_width", "pixel_height", "frame_interval"]
MOVIE = make_drifting_movie(5)
RAW_MOVIE = np.stack([make_camera_image()] * 5)


@pytest.mark.parametrize("format_name", writers.MASK_WRITERS)
def test_chiral_cell_is_read_without_mirroring(tmp_path, format_name):
    expected = ss.Outlines.from_polygons([CELL])
    for path in writers.MASK_WRITERS[format_name](tmp_path), tmp_path:
        actual = ss.read_outlines(path)
        assert ss.pairwise_distances(actual, expected).item() < 0.004
        assert_allclose(actual.table[["x", "y"]], expected.table[["x", "y"]], atol=0.2)


@pytest.mark.parametrize("format_name", writers.CONTAINER_WRITERS)
def test_truncated_file_fails_validation(tmp_path, format_name):
    path = writers.CONTAINER_WRITERS[format_name](tmp_path)
    path.write_bytes(path.read_bytes()[:-40])
    with pytest.raises(InputError, match="truncated"):
        validate_input(tmp_path, ReadOptions())


@pytest.mark.parametrize(
    ("limit", "format_name"),
    [("MAX_ARRAY_PLANES", name) for name in ("npz", "ilastik", "avi")]
    + [("MAX_DOCUMENT_BYTES", name) for name in ("npy", "ilastik", "gzipped geojson")]
    + [("MAX_ZIP_BYTES", "npz"), ("MAX_ARRAY_CHUNKS", "ilastik"), ("MAX_IMAGE_PIXELS", "jpeg")],
)
def test_size_limits_raise_input_error(tmp_path, monkeypatch, limit, format_name):
    monkeypatch.setattr(limits, limit, -1)
    with pytest.raises(InputError, match="over the limit"):
        read_input(writers.CONTAINER_WRITERS[format_name](tmp_path))


@pytest.mark.parametrize("version", ["0.4", "0.5"])
def test_ome_zarr_gives_labels_calibration_and_intensities(tmp_path, version):
    labels = {"a_nuclei": MOVIE * (MOVIE == 2), "whole_cells": MOVIE}
    path = writers.write_ome_zarr(
        tmp_path / "a.ome.zarr", RAW_MOVIE, "tyx", version, SCALES, labels
    )
    table = read_detections(path, ReadOptions(), image=path).table
    assert (len(table), table["track"].nunique(), set(table["movie"])) == (10, 2, {"a"})
    assert_allclose(table[CALIBRATION_COLUMNS], [[0.65, 0.65, 0.5]] * 10)
    assert table["intensity_mean_0"][0] == pytest.approx(500, rel=0.05)
    assert len(read_input(tmp_path, channel="a_nuclei")) == 5
    assert len(read_input(path / "labels" / "a_nuclei")) == 5
    assert read_input(path, images="raw", frames=(0, 1)).table["segmented"].all()
    assert set(list_input_files(path)) == {item for item in path.rglob("*") if item.is_file()}


@pytest.mark.parametrize("version", ["0.4", "0.5"])
def test_plate_has_one_movie_per_field(tmp_path, version):
    path, placeholders = tmp_path / "plate.zarr", dict.fromkeys("yx", (1.0, "micrometer"))
    wells = ["A/2", "A/10"]
    writers.create_ome_group(path, version, plate={"wells": [{"path": well} for well in wells]})
    for well in wells:
        writers.create_ome_group(path / well, version, well={"images": [{"path": "0"}]})
        labels = {"cells": MOVIE[:1]}
        writers.write_ome_zarr(
            path / well / "0", RAW_MOVIE[:1], "cyx", version, placeholders, labels
        )
    table = read_input(path).table
    assert table["movie"].tolist() == ["plate/A/2/0"] * 2 + ["plate/A/10/0"] * 2
    assert set(table["length_unit"]) == {"px"}


def test_missing_zarr_error_names_the_extra(tmp_path, monkeypatch):
    path = writers.write_ome_zarr(tmp_path / "a.zarr", MASK, "yx", "0.5")
    monkeypatch.setitem(sys.modules, "zarr", None)
    with pytest.raises(InputError, match=r"\[vendor\]"):
        read_input(path)


@pytest.mark.filterwarnings("ignore:The Pickle codec")
def test_pickles_are_not_loaded(tmp_path):
    path = tmp_path / "a.zarr"
    zarr.create_array(path, data=MASK, zarr_format=2, compressors={"id": "pickle"})
    with pytest.raises(InputError, match=r"pickle'|pickle codec"):
        read_input(path)
    with pytest.raises(InputError, match="never loaded"):
        read_input(writers.write_numpy(tmp_path / "a.npz", MASK.astype(object)))


def test_ilastik_axes_and_units_are_read(tmp_path):
    pixels = MOVIE.swapaxes(1, 2)[..., None, None]
    writers.write_ilastik(tmp_path / "a_Tracking-Result.h5", pixels, "txyzc", SCALES)
    writers.write_ilastik(tmp_path / "a_Object Identities.h5", pixels, "txyzc")
    table = read_input(tmp_path).table
    assert_allclose(table[CALIBRATION_COLUMNS], [[0.65, 0.65, 0.5]] * 10)
    assert set(table["image_width"]) == {96}


def test_cell_acdc_masks_are_preferred_to_the_raw_movie(shared_cases):
    table = ss.read_outlines(shared_cases / "cell-acdc").table
    assert (len(table), table["track"].nunique()) == (20, 4)
    assert "segmented" not in table


def test_cell_acdc_metadata_and_auxiliary_files(tmp_path):
    writers.write_numpy(tmp_path / "s1_segm.npz", MOVIE)
    writers.write_numpy(tmp_path / "s1_segm_nuclei.npz", MOVIE)
    writers.write_numpy(tmp_path / "s1_GFP_aligned.npz", RAW_MOVIE)
    writers.write_numpy(tmp_path / "s1_align_shift.npy", np.zeros((50, 2), int))
    (tmp_path / "s1_metadata.csv").write_text(
        "Description,values\nSizeT,5\nSizeZ,1\nTimeIncrement,180.0\n"
        "PhysicalSizeY,0.2\nPhysicalSizeX,0.1\n"
    )
    assert_allclose(read_input(tmp_path).table[CALIBRATION_COLUMNS], [[0.1, 0.2, 3]] * 10)
    assert tmp_path / "s1_metadata.csv" in list_input_files(tmp_path)


def test_gzipped_qupath_planes_are_tracked(shared_cases):
    table = ss.read_outlines(shared_cases / "qupath" / "plane_t.geojson.gz").table
    assert (len(table), table["track"].nunique(), set(table["movie"])) == (10, 2, {"plane_t"})


@pytest.mark.parametrize("name", ["a.avi", "a.mp4", "a.npy", "a.npz"])
def test_streamed_frames_are_read_in_any_order(tmp_path, name):
    frames = np.stack([draw_discs((200, 12 + t, 20, 9), dtype=np.uint8) for t in range(70)])
    write = writers.write_numpy if ".np" in name else writers.write_video
    (series,) = open_images(write(tmp_path / name, frames), ReadOptions())
    assert (len(series.frames), series.samples_per_pixel, series.frame_interval) == (70, 1, None)
    with series:
        for frame in 0, 2, 1, 69, 3, 50, 49, 51, 0:
            columns = np.nonzero(series.read_frame(frame) > 100)[1]
            assert columns.mean() == pytest.approx(12 + frame, abs=0.3)


def test_colour_video_is_rgb(tmp_path):
    frame = np.zeros((48, 96, 3), np.uint8)
    frame[..., 0] = 200
    (series,) = open_images(writers.write_video(tmp_path / "a.avi", [frame] * 2), ReadOptions())
    with series:
        assert_array_equal(series.read_frame(1).mean(axis=(0, 1)) > 100, [True, False, False])


def test_jpeg_frames_are_a_raw_movie_unless_there_are_other_images(tmp_path):
    for frame in range(3):
        writers.write_jpeg(tmp_path / f"t{frame}.jpg", np.roll(writers.RAW_IMAGE, frame, axis=1))
    table = ss.read_outlines(tmp_path).table
    assert (len(table), table["track"].nunique(), set(table["length_unit"])) == (3, 1, {"px"})
    tifffile.imwrite(tmp_path / "masks.tif", MOVIE[:3], photometric="minisblack")
    assert len(read_input(tmp_path)) == 6


@pytest.mark.parametrize("name", ["a.npy", "a.npz", "a.avi", "a.zarr", "a.h5"])
def test_memory_does_not_grow_with_frame_count(tmp_path, name):
    path, frames = tmp_path / name, np.zeros((200, 256, 256), np.uint8)
    match path.suffix:
        case ".zarr":
            zarr.create_array(path, data=frames, chunks=(10, 256, 256))
        case ".h5":
            writers.write_ilastik(path, frames, "tyx")
        case ".avi":
            writers.write_video(path, frames)
        case _:
            writers.write_numpy(path, frames)
    tracemalloc.start()
    try:
        with open_images(path, ReadOptions())[0] as series:
            assert not any(series.read_frame(frame).any() for frame in series.frames)
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak_bytes < frames.nbytes / 2
