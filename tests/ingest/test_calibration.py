"""Pixel sizes and frame intervals: vendors' metadata, measured timestamps and placeholders."""

from itertools import product

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal

import shapespace as ss
from shapespace.core.errors import InputError
from shapespace.io.images.series import open_images
from shapespace.io.readers.registry import list_input_files
from shapespace.settings import ReadOptions
from tests.io.acquisition_writers import (
    ACQUISITION_WRITERS,
    describe_metaseries_plane,
    write_metaseries,
    write_micromanager_stack,
)
from tests.io.cases import draw_discs, make_drifting_movie, read_input

STACK_NAME = "181003_multi_pos_time_course_1_MMStack"


@pytest.mark.parametrize("format_name", ACQUISITION_WRITERS)
def test_vendor_calibration_is_read(tmp_path, format_name):
    ACQUISITION_WRITERS[format_name](tmp_path)
    (series,) = open_images(tmp_path, ReadOptions())
    calibration = series.pixel_width, series.pixel_height, series.frame_interval
    assert calibration == pytest.approx((0.65, 0.65, 2))
    assert series.is_time_explicit
    assert len(series.frames) == (2 if format_name == "metamorph index" else 3)
    with series:
        assert series.read_frame(series.frames[-1]).shape == series.shape


def test_harmony_index_names_the_channels(tmp_path):
    (series,) = open_images(ACQUISITION_WRITERS["harmony index"](tmp_path), ReadOptions())
    assert series.channel_names == ("Alexa 488", "HOECHST 33342")


def test_metaseries_z_steps_are_depth_and_calibration_may_be_off(tmp_path):
    descriptions = [describe_metaseries_plane(z, z=0.5 * z, state="off") for z in range(4)]
    (series,) = open_images(write_metaseries(tmp_path / "a.tif", descriptions), ReadOptions())
    assert (series.frames, series.z_plane_count, series.pixel_width) == ((0,), 4, None)


@pytest.mark.parametrize(
    ("name", "frame_counts"),
    [
        (f"micromanager-positions/{STACK_NAME}_Pos1.ome.tif", [10]),
        ("micromanager-positions", [10, 10]),
        ("micromanager-slow", [10, 10]),
        ("micromanager-stopped", [10, 9]),
    ],
)
def test_micromanager_stacks(shared_cases, name, frame_counts):
    all_series = open_images(shared_cases / name, ReadOptions())
    assert [len(series.frames) for series in all_series] == frame_counts
    with all_series[-1] as series:
        assert series.pixel_width == pytest.approx(5.2304)
        assert series.frame_interval == pytest.approx(5 / 60, rel=0.01)
        # The pages alternate between the two positions.
        expected = tifffile.imread(series.files[0].path, key=2 * 8 + 1)
        assert_array_equal(series.read_frame(8), expected)


def test_micromanager_stack_continues_in_a_second_file_until_it_is_stopped(tmp_path):
    indices = [(c, z, t, 1) for t, c, z in product(range(4), range(2), range(2))][:-1]
    summary = {"Frames": 9, "Channels": 2, "Slices": 2, "ChNames": ["GFP", "DAPI"]}
    paths = [
        write_micromanager_stack(tmp_path / f"a_MMStack_Pos1{ending}.ome.tif", chunk, **summary)
        for ending, chunk in (("", indices[:6]), ("_1", indices[6:]))
    ]
    assert list_input_files(paths[0]) == paths
    (series,) = open_images(tmp_path, ReadOptions())
    with series:
        assert [series.read_frame(t, 1)[0, 0] for t in series.frames] == [2101, 2111, 2121]


def test_ome_timestamps_override_the_requested_interval(tmp_path):
    metadata = {"axes": "TYX", "TimeIncrement": 1, "Plane": {"DeltaT": [0.0, 6.0, 12.0]}}
    tifffile.imwrite(tmp_path / "a.ome.tif", make_drifting_movie(3), metadata=metadata)
    assert open_images(tmp_path, ReadOptions())[0].frame_interval == pytest.approx(0.1)


def test_legacy_nd2_placeholder_is_uncalibrated(shared_data, monkeypatch):
    monkeypatch.setattr("nd2.ND2File.is_legacy", True)
    monkeypatch.setattr("nd2.ND2File.voxel_size", lambda _: (1.0, 1.0, 1.0))
    (series,) = open_images(shared_data / "formats/nd2/cluster.nd2", ReadOptions())
    assert series.pixel_width is None


def test_starter_sheet_does_not_make_a_movie_of_timed_snapshots(tmp_path):
    for number in range(3):
        write_metaseries(tmp_path / f"img{number}.tif", [describe_metaseries_plane(60 * number)])
    table = ss.write_starter_sheet(tmp_path, tmp_path / "sheet.csv").table
    assert list(table["pixel_size"]) == [0.65]
    assert table["frame_interval"].isna().all()


def test_pixel_size_option_keeps_the_aspect_ratio(tmp_path):
    rows, columns = np.indices((40, 60))
    ellipse = (np.hypot((columns - 30.3) / 20, (rows - 20.3) / 10) <= 1).astype(np.uint8)
    path = tmp_path / "cell.tif"
    tifffile.imwrite(path, ellipse, imagej=True, resolution=(2, 1), metadata={"unit": "um"})
    outlines = ss.read_outlines(path, pixel_size=0.25)
    assert ss.measure_features(outlines)["area"].item() == pytest.approx(np.pi * 25, rel=0.03)
    assert any("their height as 0.5 µm" in note for note in outlines.notes)


def test_trackmate_crop_is_the_border(shared_cases):
    outlines = ss.read_outlines(shared_cases / "trackmate" / "crop.xml")
    assert (len(outlines), len(outlines.excluded)) == (3, 3)


@pytest.mark.parametrize("name", ["no_interval.xml", "dpi72.xml"])
def test_trackmate_placeholders_are_uncalibrated(shared_cases, name):
    path = shared_cases / "trackmate" / name
    table = read_input(path).table
    assert set(table["length_unit"]) == {"px"}
    assert table["frame_interval"].isna().all()
    areas = ss.measure_features(ss.read_outlines(path))["area"]
    assert list(areas) == pytest.approx([np.pi * 14 * 10] * 6, rel=0.02)


@pytest.mark.parametrize("write_options", [{"imagej": True}, {"ome": True}], ids=str)
def test_short_movie_without_axes_is_not_read_as_channels(tmp_path, write_options):
    path = tmp_path / "a.tif"
    tifffile.imwrite(path, make_drifting_movie(2), **write_options)
    with pytest.raises(InputError, match="--axes TYX if they are frames"):
        read_input(path)
    assert len(read_input(path, axes="TYX")) == 4
    assert len(read_input(path, channel=0)) == 2
    cell_and_nucleus = np.stack([draw_discs((1, 20, 20, radius)) for radius in (12, 6)])
    tifffile.imwrite(path, cell_and_nucleus, **write_options)
    assert len(read_input(path)) == 1
