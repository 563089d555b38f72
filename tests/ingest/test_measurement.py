import zipfile

import numpy as np
import pandas as pd
import pytest
import tifffile
from numpy.testing import assert_allclose, assert_array_equal
from PIL import Image
from roifile import ImagejRoi, roiwrite
from skimage.measure import regionprops_table

from shapespace.core.errors import InputError
from shapespace.ingest.inputs import read_detections, validate_input
from shapespace.ingest.raw_images import RawImages
from shapespace.io.readers.registry import list_input_files
from shapespace.settings import ReadOptions
from shapespace.tracking import reasons
from tests.io.cases import draw_discs, make_camera_image, make_chiral_outline, make_drifting_movie

CALIBRATION = {"PhysicalSizeX": 0.5, "PhysicalSizeY": 0.5, "TimeIncrement": 120}


def read_with_image(path, image, **options):
    validate_input(path, ReadOptions(**options), image)
    return read_detections(path, ReadOptions(**options), image)


def write_ome_tiff(path, pixels, axes, **metadata):
    metadata = {"axes": axes, **metadata}
    tifffile.imwrite(path, pixels, ome=True, photometric="minisblack", metadata=metadata)
    return path


def write_stills(directory, images):
    directory.mkdir(exist_ok=True)
    for name, image in images.items():
        tifffile.imwrite(directory / f"{name}.tif", image)
    return directory


def make_uniform_image(value, shape=(48, 96)):
    return np.full(shape, value, np.uint16)


def test_masks_with_two_channel_movie(tmp_path):
    labels = make_drifting_movie(3)
    raw = np.random.default_rng(0).poisson(100 + 5 * np.arange(96), (3, 2, 48, 96)).astype("u2")
    masks = write_ome_tiff(tmp_path / "masks.tif", labels, "TYX")
    names = {"Name": ["DAPI", "GFP"]}
    image = write_ome_tiff(tmp_path / "raw.tif", raw, "TCYX", Channel=names, **CALIBRATION)
    detections = read_with_image(masks, image, channel="gfp", axes="TYX")
    table = detections.table
    for frame, channel in np.ndindex(3, 2):
        expected = regionprops_table(labels[frame], raw[frame, channel], ["area", "intensity_mean"])
        actual = table[table["frame"] == frame]
        assert_allclose(actual[f"intensity_mean_{channel}"], expected["intensity_mean"], rtol=2e-3)
        total = expected["area"] * expected["intensity_mean"]
        assert_allclose(actual[f"intensity_total_{channel}"], total, rtol=0.02)
    assert any("0 (DAPI), 1 (GFP)" in note for note in detections.notes)
    calibration_columns = ["pixel_width", "length_unit", "frame_interval"]
    assert list(table.loc[0, calibration_columns]) == [0.5, "µm", 2]
    overridden = read_with_image(masks, image, pixel_size=3, frame_interval=7)
    assert list(overridden.table.loc[0, calibration_columns]) == [3, "µm", 7]
    with RawImages(image, ReadOptions(channel="gfp"), ["masks"]) as images:
        assert_array_equal(images.read_plane("masks", 2), raw[2, 1])
        assert_array_equal(images.read_plane("masks", 1, "DAPI"), raw[1, 0])
    with pytest.raises(InputError, match=r"raw\.tif: has no channel RFP"):
        validate_input(masks, ReadOptions(channel="RFP"), image)
    assert list_input_files(masks, image) == [masks, image]


def test_channel_and_calibration_of_masks_take_precedence(tmp_path):
    channels = np.stack([draw_discs((1, 20, 20, 9)), draw_discs((1, 60, 20, 9))])
    masks = write_ome_tiff(tmp_path / "masks.tif", channels, "CYX", PhysicalSizeX=2)
    image = write_ome_tiff(tmp_path / "raw.tif", 7 * channels[1], "YX", **CALIBRATION)
    table = read_with_image(masks, image, channel=1).table
    assert table.loc[0, "pixel_width"] == 2
    assert table.loc[0, "intensity_mean_0"] == pytest.approx(7, rel=0.01)


@pytest.mark.parametrize(
    ("shape", "message"), [((3, 48, 90), "90 × 48 pixels"), ((5, 48, 96), "has 5 frames")]
)
def test_image_with_different_shape_raises_input_error(tmp_path, shape, message):
    masks = write_ome_tiff(tmp_path / "masks.tif", make_drifting_movie(3), "TYX")
    with pytest.raises(InputError, match=message):
        validate_input(
            masks,
            ReadOptions(),
            write_ome_tiff(tmp_path / "raw.tif", make_uniform_image(1, shape), "TYX"),
        )


def test_masks_that_start_after_their_images_raise_input_error(tmp_path):
    masks = write_stills(tmp_path / "masks", {f"t{t}": make_drifting_movie(1)[0] for t in (2, 3)})
    with pytest.raises(InputError, match="has 3 frames"):
        read_with_image(
            masks,
            write_stills(tmp_path / "raw", {f"t{t}": make_uniform_image(t) for t in (1, 2, 3)}),
        )


@pytest.mark.parametrize(
    ("mask_names", "image_names", "expected"),
    [
        (["xy02_labels", "xy10_labels"], ["xy1", "xy2", "xy10"], [2, 3]),
        (["b_labels", "a_labels"], ["day1_a_gfp", "day1_c_gfp", "day1_b_gfp"], [3, 1]),
        (["left", "right"], ["scan9", "scan10"], [1, 2]),
        (["a", "b"], ["b", "c"], None),
        (["left", "right"], ["scan1", "scan2", "scan3"], None),
    ],
)
def test_stills_are_paired_by_name_or_order(tmp_path, mask_names, image_names, expected):
    masks = write_stills(tmp_path / "masks", dict.fromkeys(mask_names, draw_discs((1, 20, 20, 9))))
    images = write_stills(
        tmp_path / "raw", {n: make_uniform_image(index) for index, n in enumerate(image_names, 1)}
    )
    if expected is None:
        with pytest.raises(InputError, match="cannot tell which"):
            read_with_image(masks, images)
    else:
        means = read_with_image(masks, images).table.set_index("movie")["intensity_mean_0"]
        assert list(means[mask_names]) == expected


def test_masks_and_colour_images_in_one_directory(tmp_path):
    write_stills(tmp_path, {"a_labels": draw_discs((1, 60, 20, 9))})
    colours = np.dstack(
        [make_camera_image() // 4, make_uniform_image(20), make_uniform_image(30)]
    ).astype(np.uint8)
    Image.fromarray(colours).save(tmp_path / "a.png")
    table = read_with_image(tmp_path, tmp_path, channel="green").table
    assert list(table.loc[0, ["intensity_mean_1", "intensity_mean_2"]]) == [20, 30]


def test_stage_positions_are_paired(tmp_path):
    for name, movies in (
        ("masks", [make_drifting_movie(2)] * 2),
        ("raw", [make_uniform_image(value, (2, 48, 96)) for value in (4, 9)]),
    ):
        with tifffile.TiffWriter(tmp_path / f"{name}.ome.tif") as tiff:
            for movie in movies:
                tiff.write(movie, metadata={"axes": "TYX"})
    table = read_with_image(tmp_path / "masks.ome.tif", tmp_path / "raw.ome.tif").table
    assert list(table["intensity_mean_0"]) == [4] * 4 + [9] * 4


def test_rois_are_paired_with_one_based_image_files(tmp_path):
    rois = [
        ImagejRoi.frompoints(np.add(make_chiral_outline(), (x, 0)), position=t)
        for t, x in enumerate([0, 1, 20])
    ]
    roiwrite(tmp_path / "RoiSet.zip", rois, name=["a", "b", "c"])
    frames = write_stills(tmp_path / "raw", {f"f-{t:04}": make_uniform_image(t) for t in (1, 2, 3)})
    table = read_with_image(tmp_path / "RoiSet.zip", frames).table
    assert list(table["intensity_mean_0"]) == [1, 2, 3]
    assert list(table["reason"]) == ["", "", reasons.BORDER]
    with pytest.raises(InputError, match=r"10 × 10 pixels, but an outline"):
        read_with_image(
            tmp_path / "RoiSet.zip",
            write_ome_tiff(tmp_path / "small.tif", make_uniform_image(1, (3, 10, 10)), "TYX"),
        )
    (frames / "f-0002.tif").unlink()
    with pytest.raises(InputError, match="--frames 0:1"):
        read_with_image(tmp_path / "RoiSet.zip", frames)


def test_outlines_in_micrometres_are_converted_to_pixels(tmp_path):
    table = pd.DataFrame(make_chiral_outline() / 2, columns=["x", "y"])
    table.assign(shape_id=1, length_unit="um").to_csv(tmp_path / "a.csv", index=False)
    detections = read_with_image(
        tmp_path / "a.csv",
        write_ome_tiff(tmp_path / "a.tif", make_uniform_image(3), "YX", **CALIBRATION),
    )
    assert_allclose(detections.polygons[0], make_chiral_outline())
    assert detections.table.loc[0, "pixel_width"] == 0.5


def test_real_rois_are_brighter_at_their_centre(shared_data):
    directory = shared_data / "mdamb231"
    detections = read_with_image(directory / "RoiSet.zip", directory / "frames", frames=(0, 40))
    included = detections.table[detections.kept]
    assert included["intensity_mean_0"].notna().all()
    assert (included["intensity_edge_ratio_0"] < 1).mean() > 0.95


def test_real_masks_with_some_images_missing(shared_data, tmp_path):
    directory, names = shared_data / "mef", [f"MEF_wildtype/xy00{n}c1" for n in range(1, 6)]
    with zipfile.ZipFile(directory / "masks.zip") as archive:
        archive.extractall(tmp_path, [f"{name}.tiff" for name in names])
    detections = read_with_image(tmp_path / "MEF_wildtype", directory / "images" / "MEF_wildtype")
    assert any("no image for 1 of 5" in note for note in detections.notes)
    for name in names[:4]:
        labels = tifffile.imread(tmp_path / f"{name}.tiff")
        image = tifffile.imread(directory / "images" / f"{name}.tif")
        expected = regionprops_table(labels, image, ["area_filled", "intensity_mean"])
        actual = detections.table[detections.table["movie"] == name[-7:]]
        assert_allclose(actual["intensity_mean_0"], expected["intensity_mean"], rtol=0.005)
        assert_allclose(
            actual["intensity_total_0"] / actual["intensity_mean_0"],
            expected["area_filled"],
            rtol=0.01,
        )
    assert (
        detections.table.loc[detections.table["movie"] == "xy005c1", "intensity_mean_0"]
        .isna()
        .all()
    )
