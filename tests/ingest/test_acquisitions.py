"""Acquisitions of several files, as microscopes and their export functions name them."""

import json
import re
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_array_equal
from typer.testing import CliRunner

import shapespace as ss
from shapespace.cli.commands import app
from shapespace.core.errors import InputError
from shapespace.ingest.inputs import read_detections
from shapespace.io.images import series as series_module
from shapespace.io.images.series import open_images
from shapespace.settings import ReadOptions
from tests.io.cases import draw_discs, make_camera_image, make_drifting_movie, read_input

GUID = "B38C01F5-0D36-4A29-9F5A-BE62B6F7F7{:02X}"


def write_images(directory, images):
    for name, image in images.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        tifffile.imwrite(directory / name, image, photometric="minisblack")


def write_blank_images(directory, names):
    write_images(directory, dict.fromkeys(names, np.zeros((4, 4), np.uint8)))


def list_layouts(path, **options):
    return {
        series.name: (len(series.frames), len(series.channel_names))
        for series in open_images(path, ReadOptions(**options))
    }


def count_results(table):
    return len(table), table["movie"].nunique(), len(table.groupby(["movie", "track"]))


def draw_field(seed, frame):
    heights = np.random.default_rng(seed).integers(15, 185, 8)
    cells = [(n + 1, 15 + 24 * n + frame, y, 8) for n, y in enumerate(heights)]
    return draw_discs(*cells, shape=(200, 210))


@pytest.mark.parametrize("vendor", ["operetta", "metamorph", "micromanager", "leica"])
def test_channel_files_are_one_movie(shared_cases, vendor):
    path = shared_cases / f"channel-files-{vendor}"
    cells, nuclei = (ss.read_outlines(path, **options) for options in ({}, {"channel": 1}))
    assert count_results(cells.table) == count_results(nuclei.table) == (12, 1, 4)
    assert ss.measure_features(cells)["area"].min() > ss.measure_features(nuclei)["area"].max()


@pytest.mark.parametrize(
    ("name", "counts", "pixel_size", "frame_interval"),
    [
        ("time-directories", (40, 2, 8), 1, np.nan),
        ("incucyte", (24, 2, 8), 1, 60),
        ("unnumbered-first-frame", (20, 1, 4), 1, np.nan),
        ("metamorph-stk", (20, 1, 4), 0.65, 5),
        ("metamorph-nd", (40, 2, 8), 0.65, 5),
        ("metamorph-nd/exp.nd", (40, 2, 8), 0.65, 5),
    ],
)
def test_shared_acquisitions(shared_cases, name, counts, pixel_size, frame_interval):
    table = read_input(shared_cases / name).table
    assert count_results(table) == counts
    assert table["pixel_width"].to_numpy() == pytest.approx(pixel_size)
    assert table["frame_interval"].to_numpy() == pytest.approx(frame_interval, nan_ok=True)


def test_imagexpress_thumbnail_is_ignored(shared_cases):
    (series,) = open_images(shared_cases / "imagexpress-thumbnail", ReadOptions())
    assert series.shape == (512, 512)
    assert series.pixel_width == pytest.approx(1.3668)


@pytest.mark.parametrize(
    ("template", "pattern"),
    [
        ("r02c0{p}f01p0{z}-ch{c}sk{t}fk1fl1.tiff", None),
        ("Images/r02c02f0{p}p0{z}-ch{c}t0{t}.tiff", None),
        ("TimePoint_{t}/ZStep_{z}/plate_C03_s{p}_w{c}{guid}.tif", None),
        ("TimePoint_{t}/ZStep_{z}/plate_C0{p}_w{c}.TIF", None),
        ("exp_w{c}CSU_{dye} 488_s{p}_t{t}_z{z}.TIF", None),
        ("Pos{p}/img_00000000{t}_{dye}_00{z}.tif", None),
        ("Pos{p}/img_channel00{c}_position00{p}_time00000000{t}_z00{z}.tif", None),
        ("Mark_and_Find 001_Position00{p}_t0{t}_z0{z}_ch0{c}.tif", None),
        ("seq_t00{t}xy{p}z{z}c{c}.tif", None),
        ("seq_T00{t}_XY{p}_Z{z}_C{c}.tif", None),
        ("scan_s{p}t0{t}z{z}c{c}_ORG.tif", None),
        ("plate_B02_T000{t}F00{p}L01A0{c}Z0{z}C0{c}.tif", None),
        ("Image/W0014F000{p}T000{t}Z00{z}C{c}.tif", None),
        ("B-02_F000{p}_T000{t}_Z000{z}_C0{c}.tiff", None),
        ("glucgal2T0{t}XY0{p}Z{z}C{c}.tif", None),
        ("VID1_{dye}_C{p}_1_00d0{t}h00m_z{z}.tif", None),
        ("{dye}/xy{p}_t{t}_z{z}.tif", None),
        ("B2_{t}-{z}-{c}-{p}.tif", "{well}_{time}-{z}-{channel}-{position}.tif"),
        ("{t}/{dye}.{p}.{z}.{guid}.tif", "{time}/{channel}.{position}.{z}.*.tif"),
    ],
)
def test_every_plane_is_read_at_its_coordinates(tmp_path, template, pattern):
    images = {}
    for index, (p, t, c, z) in enumerate(product((1, 2), (1, 2, 3), (1, 2), (1, 2))):
        dye = ("GFP", "DAPI")[c - 1]
        name = template.format(p=p, t=t, c=c, z=z, dye=dye, guid=GUID.format(index))
        images[name] = np.full((4, 4), int(f"{p}{t}{c}{z}"), np.uint16)
    write_images(tmp_path, images)
    for z_option, z in ("max", 2), (0, 1):
        all_series = open_images(tmp_path, ReadOptions(pattern=pattern, z=z_option))
        actual = [
            [[series.read_frame(t, c)[0, 0] for c in (0, 1)] for t in series.frames]
            for series in all_series
        ]
        expected = [[[int(f"{p}{t}{c}{z}") for c in "12"] for t in "123"] for p in "12"]
        assert_array_equal(actual, expected)
        assert all(series.is_time_explicit for series in all_series)


@pytest.mark.parametrize(
    "names",
    [
        ["B1", "B2", "C1", "C2"],
        ["b1", "b2", "c1", "c2"],
        ["plate_C01", "plate_C02"],
        ["r02c02", "r02c03", "r03c02"],
        [f"c{number}" for number in range(1, 12)],
        ["GFP_1", "GFP_2", "mCherry_1"],
        ["GFP/a", "mCherry/a"],
    ],
    ids=lambda names: names[-1],
)
def test_wells_and_conditions_are_not_channels(tmp_path, names):
    write_blank_images(tmp_path, [f"{name}_t{t}.tif" for name in names for t in (1, 2)])
    assert list(list_layouts(tmp_path).values()) == [(2, 1)] * len(names)


def test_wells_and_sites_are_never_time(tmp_path):
    write_blank_images(tmp_path, ["A1.tif", "A2.tif", "B1.tif", "B2.tif", "xy1.tif", "xy2.tif"])
    assert list(list_layouts(tmp_path, axes="TYX").values()) == [(1, 1)] * 6


@pytest.mark.parametrize("template", ["e_w{w}{dye}_B0{n}_s1_t{t}", "e{n}-w{w}-t{t}"])
def test_wavelength_names_end_before_other_numbers(tmp_path, template):
    coordinates = product([(1, "GFP"), (2, "DAPI")], (2, 3), (1, 2, 3))
    names = [template.format(w=w, dye=dye, n=n, t=t) + ".tif" for (w, dye), n, t in coordinates]
    write_blank_images(tmp_path, names)
    assert list(list_layouts(tmp_path).values()) == [(3, 2)] * 2


@pytest.mark.parametrize("names", [("GFP_1", "mCherry_1"), ("c1", "c2")], ids=str)
def test_error_for_conditions_or_channels_offers_patterns_that_work(tmp_path, names):
    write_blank_images(tmp_path, [f"{name}.tif" for name in names])
    with pytest.raises(InputError, match="two channels or two") as error:
        list_layouts(tmp_path)
    as_channels, as_fields = re.findall(r'"(.+?)"', str(error.value))
    assert list(list_layouts(tmp_path, pattern=as_channels).values()) == [(1, 2)]
    assert list_layouts(tmp_path, pattern=as_fields) == dict.fromkeys(names, (1, 1))


def test_channels_as_separate_inputs_get_a_note(tmp_path):
    write_blank_images(tmp_path, ["a_ch1.tif", "a_ch2.tif"])
    assert "If they are channels" in ss.inspect_inputs(sorted(tmp_path.iterdir())).notes[0]


def test_error_for_wells_or_channels_offers_patterns_that_work(tmp_path):
    write_blank_images(tmp_path, [f"exp_C{c}_t{t}.tif" for c in (1, 2) for t in (1, 2, 3)])
    with pytest.raises(InputError, match="two channels or two wells") as error:
        list_layouts(tmp_path)
    as_channels, as_wells = re.findall(r'"(.+?)"', str(error.value))
    assert list(list_layouts(tmp_path, pattern=as_channels).values()) == [(3, 2)]
    assert list_layouts(tmp_path, pattern=as_wells) == {"C1": (3, 1), "C2": (3, 1)}


@pytest.mark.parametrize("options", [{}, {"axes": "TYX"}, {"frame_interval": 5}], ids=str)
def test_time_in_the_first_of_two_numbers_is_not_guessed(tmp_path, options):
    images = {f"{t}_{field}.tif": draw_field(field, t) for t in range(4) for field in range(3)}
    write_images(tmp_path, images)
    with pytest.raises(InputError, match="have the same cells") as error:
        read_input(tmp_path, **options)
    (pattern,) = re.findall(r'"(.+?)"', str(error.value))
    assert count_results(read_input(tmp_path, pattern=pattern).table) == (96, 3, 24)


def test_time_in_the_last_of_two_numbers_is_found(tmp_path):
    images = {f"{field}_{t}.tif": draw_field(field, t) for t in range(4) for field in range(3)}
    write_images(tmp_path, images)
    assert count_results(read_input(tmp_path).table) == (96, 3, 24)


def test_directories_of_a_fixed_time_course_are_stills(tmp_path):
    images = {f"t{t}/xy{p}.tif": draw_field(10 * t + p, 0) for t in range(4) for p in (1, 2)}
    write_images(tmp_path, images)
    table = read_input(tmp_path).table
    assert set(table["movie"]) == {name.removesuffix(".tif") for name in images}


def test_directories_of_movies_are_not_time_points(tmp_path):
    write_blank_images(tmp_path, [f"T{group}/img{t}.tif" for group in (1, 2) for t in range(3)])
    assert list_layouts(tmp_path) == {"T1": (3, 1), "T2": (3, 1)}


def test_experiments_in_one_directory_keep_their_channels(tmp_path):
    names = ["exp1_w1GFP", "exp1_w2DAPI", "exp2_w1RFP", "exp2_w2Cy5"]
    write_blank_images(tmp_path, [f"{name}_t{t}.TIF" for name in names for t in (1, 2)])
    all_series = open_images(tmp_path, ReadOptions())
    assert [series.channel_names for series in all_series] == [("GFP", "DAPI"), ("RFP", "Cy5")]


def test_channel_that_skips_frames_has_no_intensities_there(tmp_path):
    for t, labels in enumerate(make_drifting_movie(5), start=1):
        write_images(tmp_path, {f"masks/exp_w1BF_s1_t{t}_cp_masks.tif": labels})
        names = [f"raw/exp_w1BF_s1_t{t}.TIF"] + [f"raw/exp_w2GFP_s1_t{t}.TIF"] * (t % 2)
        write_images(tmp_path, dict.fromkeys(names, make_camera_image()))
    table = read_detections(tmp_path / "masks", ReadOptions(), tmp_path / "raw").table
    assert table["intensity_mean_0"].notna().all()
    assert set(table["frame"][table["intensity_mean_1"].isna()]) == {1, 3}
    assert list_layouts(tmp_path / "raw", channel="GFP") == {"raw": (3, 2)}


def test_masks_of_one_channel_are_paired_by_name(tmp_path):
    for site, t in product((1, 2, 3), (1, 2)):
        raw = np.full((48, 96), site, np.uint16)
        write_images(tmp_path, {f"raw/e_w{w}_s{site}_t{t}.tif": raw for w in ("1BF", "2GFP")})
        if site > 1:
            write_images(tmp_path, {f"m/e_w1BF_s{site}_t{t}.tif": make_drifting_movie(1)[0]})
    table = read_detections(tmp_path / "m", ReadOptions(), tmp_path / "raw").table
    assert list(table.groupby("movie")["intensity_mean_1"].mean()) == [2, 3]


def test_split_channels_of_a_movie_are_joined(tmp_path):
    movie = make_drifting_movie(5)
    write_images(tmp_path, {"C1-a.tif": movie, "C2-a.tif": 2 * movie})
    (series,) = open_images(tmp_path, ReadOptions(axes="TYX"))
    with series:
        assert_array_equal([series.read_frame(t, 1) for t in series.frames], 2 * movie)


def test_channels_in_false_colour_are_grey(tmp_path):
    raw = make_camera_image().astype(np.uint8)
    for channel in (0, 1):
        tifffile.imwrite(
            tmp_path / f"a_ch0{channel}.tif", raw[..., None] * np.eye(3, dtype=np.uint8)[channel]
        )
    (series,) = open_images(tmp_path, ReadOptions())
    assert_array_equal(series.read_frame(0, 1), raw)


def test_stacks_that_are_named_like_frames_need_axes(tmp_path):
    write_images(tmp_path, {f"a_t{t}.tif": make_drifting_movie(5) for t in range(3)})
    with pytest.raises(InputError, match=r"--axes ZYX .* --axes TYX"):
        list_layouts(tmp_path)
    assert list(list_layouts(tmp_path, axes="ZYX").values()) == [(3, 1)]
    assert list(list_layouts(tmp_path, axes="TYX").values()) == [(5, 1)] * 3


def test_slices_are_not_time_if_the_pattern_has_time(tmp_path):
    names = [f"B2_s1_w1_t{t}.tif" for t in (0, 24)]
    write_images(tmp_path, dict.fromkeys(names, make_drifting_movie(5)))
    assert list(list_layouts(tmp_path).values()) == [(5, 1)] * 2
    pattern = "{well}_s{position}_w{channel}_t{time}.tif"
    with pytest.raises(InputError, match="--axes ZYX"):
        list_layouts(tmp_path, pattern=pattern)
    assert list(list_layouts(tmp_path, pattern=pattern, axes="ZYX").values()) == [(2, 1)]


@pytest.mark.parametrize(
    ("pattern", "message"),
    [
        ("{wel}_{time}.tif", "is not one of"),
        ("{well}{time}.tif", "no text between"),
        ("x{time}.tif", "matches none of its 2 files, such as a_1.tif"),
        ("*_{time}.tif", "have the same well, position, time"),
    ],
)
def test_invalid_pattern_raises(tmp_path, pattern, message):
    write_blank_images(tmp_path, ["a_1.tif", "b_1.tif"])
    with pytest.raises(InputError, match=message):
        list_layouts(tmp_path, pattern=pattern)


@pytest.mark.parametrize("ending", ["", "_cp_masks"])
def test_pattern_applies_to_cellpose_masks(tmp_path, ending):
    write_images(tmp_path, {f"{t}_0_cp_masks.tif": draw_field(0, t) for t in range(3)})
    table = read_input(tmp_path, pattern=f"{{time}}_{{position}}{ending}.tif").table
    assert count_results(table) == (24, 1, 8)


def test_starter_sheet_lists_an_acquisition_once(shared_cases, tmp_path):
    table = ss.write_starter_sheet(shared_cases / "incucyte", tmp_path / "a.csv").table
    assert list(table["frame_interval"]) == [60]
    table = ss.write_starter_sheet(shared_cases / "time-directories", tmp_path / "b.csv").table
    assert [Path(file).name for file in table["file"]] == ["time-directories"]


def test_inspection_of_a_large_plate_reads_few_headers(tmp_path, monkeypatch):
    write_images(tmp_path, {"a.tif": make_camera_image()})
    (tmp_path / "plate").mkdir()
    for row, column, t, c in product("AB", range(1, 11), range(1, 16), (1, 2)):
        (tmp_path / f"plate/{row}{column:02}_s1_w{c}_t{t}.tif").hardlink_to(tmp_path / "a.tif")
    opened, read_stacks = [], series_module._read_stacks
    monkeypatch.setattr(series_module, "_read_stacks", lambda f: opened.append(f) or read_stacks(f))
    table = ss.inspect_inputs(tmp_path / "plate", pixel_size=0.5).table
    assert len(opened) < 30
    assert len(table) == 20
    columns = ["well", "position", "content", "time", "files", "frames", "channels", "pixel_width"]
    assert list(table.iloc[-1][columns]) == ["B10", "1", "raw", "movie", 30, 15, "w1, w2", 0.5]


def test_inspect_command(shared_cases):
    paths = [str(shared_cases / name) for name in ("metamorph-nd", "trackmate/crop.xml")]
    text = CliRunner().invoke(app, ["inspect", *paths]).stdout
    assert "metamorph-nd: 2 movies." in text
    assert re.search(r"exp_s2_t .* movie +5 +5 .* 0.65 µm +5 min", text)
    assert "1 file, read as TrackMate XML." in text
    result = json.loads(CliRunner().invoke(app, ["inspect", *paths, "--json"]).stdout)
    assert [movie["frames"] for movie in result["movies"]] == [5, 5, None]
