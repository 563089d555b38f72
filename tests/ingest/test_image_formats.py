import zipfile

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose
from PIL import Image

from shapespace.core.errors import InputError
from shapespace.ingest.inputs import read_outlines, validate_input
from shapespace.io.readers.registry import list_input_files
from shapespace.settings import ReadOptions
from tests.io.cases import (
    draw_discs,
    make_camera_image,
    make_drifting_movie,
    measure_areas,
    read_input,
)

THREE_DISCS = [(20, 20, 8), (45, 24, 10), (75, 24, 12)]


def draw_three_cells(labels, dtype):
    return draw_discs(
        *[(n, *cell) for n, cell in zip(labels, THREE_DISCS, strict=True)], dtype=dtype
    )


def make_palette_image():
    image = Image.fromarray(draw_three_cells([1, 2, 3], np.uint8))
    image.putpalette([0, 0, 0] + [200, 0, 0] * 3)
    return image


def make_rgb_image(background):
    colours = np.array([background, (255, 0, 0), (0, 255, 0), (0, 0, 255)], np.uint8)
    return Image.fromarray(colours[draw_three_cells([1, 2, 3], np.uint8)])


@pytest.mark.parametrize(
    "image",
    [
        Image.fromarray(draw_three_cells([1, 256, 257], np.uint16)),
        make_palette_image(),
        make_rgb_image((0, 0, 0)),
        make_rgb_image((255, 255, 255)).convert("RGBA"),
        Image.fromarray(draw_three_cells([255] * 3, np.uint8)),
        Image.fromarray(255 - draw_three_cells([255] * 3, np.uint8)),
        Image.fromarray(draw_three_cells([1] * 3, bool)),
    ],
    ids=["16-bit", "palette", "rgb", "rgba-on-white", "binary", "inverted", "1-bit"],
)
def test_png_of_three_cells(tmp_path, image):
    image.save(tmp_path / "cells.png")
    detections = read_input(tmp_path / "cells.png")
    assert_allclose(
        np.sort(measure_areas(detections)), np.pi * np.array([8, 10, 12]) ** 2, rtol=0.05
    )
    assert set(detections.table["movie"]) == {"cells"}
    assert detections.table["track"].isna().all()


def test_float_labels_in_file_with_wrong_suffix(tmp_path):
    tifffile.imwrite(tmp_path / "cells.png", draw_three_cells([1, 70000, 70001], np.float32))
    assert list(read_input(tmp_path / "cells.png").table["label"]) == ["1", "70000", "70001"]


def test_raw_images_are_distinguished_from_labels(tmp_path):
    tifffile.imwrite(tmp_path / "img.tif", make_camera_image())
    assert "read as raw images" in " ".join(read_input(tmp_path).notes)
    tifffile.imwrite(tmp_path / "img_labels.tif", make_drifting_movie(1)[0])
    detections = read_input(tmp_path)
    assert list(detections.table["movie"]) == ["img_labels"] * 2
    assert any("Ignored as raw images: img." in note for note in detections.notes)
    assert "segmented" in read_input(tmp_path / "img_labels.tif", images="raw").table


def test_real_raw_images_are_segmented(shared_data):
    directories = ["mdamb231/frames", "mef/images"]
    for path in [
        *(shared_data / name for name in directories),
        *shared_data.glob("formats/*/*.tif"),
    ]:
        # This file is a test pattern, on which the default segmenter stops.
        segmenter = "mean-shift" if path.name == "multi-channel-time-series.ome.tif" else None
        detections = read_input(path, frames=(0, 1), segmenter=segmenter)
        assert "read as raw images" in " ".join(detections.notes)


def test_frames_are_sorted_numerically_and_hidden_files_ignored(tmp_path):
    for counter, radius in [(1, 8), (2, 9), (10, 10)]:
        tifffile.imwrite(tmp_path / f"t{counter}.tif", draw_discs((1, 30, 24, radius)))
    for name in [".DS_Store", "._t1.tif", "Thumbs.db"]:
        (tmp_path / name).write_bytes(b"metadata")
    detections = read_input(tmp_path)
    assert list(detections.table["frame"]) == [0, 1, 9]
    assert (np.diff(measure_areas(detections)) > 0).all()
    assert list(detections.table["track"].factorize()[0]) == [0, 0, 1]
    assert set(detections.table["movie"]) == {tmp_path.name}
    assert [path.name for path in list_input_files(tmp_path)] == ["t1.tif", "t2.tif", "t10.tif"]


def test_directory_of_movies(tmp_path):
    (tmp_path / "b").mkdir()
    tifffile.imwrite(tmp_path / "stack.tif", make_drifting_movie(5))
    for frame, image in enumerate(make_drifting_movie(3)):
        tifffile.imwrite(tmp_path / "b" / f"{frame * 5}.tif", image)
        for well in (1, 2):
            tifffile.imwrite(tmp_path / f"t{frame}_A{well}.tif", image)
    table = read_input(tmp_path).table
    assert table.groupby("movie")["frame"].max().to_dict() == {
        "b": 2,
        "stack": 4,
        "t_A1": 2,
        "t_A2": 2,
    }
    assert (table.groupby("movie")["track"].nunique() == 2).all()


def test_unrelated_fields_are_not_linked(tmp_path):
    rng = np.random.default_rng(0)
    for counter in range(6):
        cells = [(n + 1, 20 + 36 * n, rng.integers(15, 385), 9) for n in range(10)]
        tifffile.imwrite(tmp_path / f"img{counter}.tif", draw_discs(*cells, shape=(400, 400)))
    table = read_input(tmp_path).table
    assert table["track"].isna().all()
    assert sorted(set(table["movie"])) == [f"img{counter}" for counter in range(6)]
    assert read_input(tmp_path, axes="TYX").table["movie"].nunique() == 1


def test_real_zip_of_stills(shared_data):
    detections = read_input(shared_data / "mef" / "masks.zip")
    assert len(detections) == 317
    assert detections.table["movie"][0] == "MEF_LMNA--/xy001c1"
    assert detections.table["track"].isna().all()
    assert set(detections.table["length_unit"]) == {"px"}


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@pytest.mark.parametrize(
    "tiff_options",
    [
        {"imagej": True, "metadata": {"axes": "ZYX"}},
        {"photometric": "rgb", "planarconfig": "separate"},
        {"photometric": "minisblack", "compression": "zlib", "metadata": None},
    ],
)
def test_three_slices_are_read_as_time(tmp_path, tiff_options):
    tifffile.imwrite(tmp_path / "movie.tif", make_drifting_movie(3), **tiff_options)
    detections = read_input(tmp_path / "movie.tif")
    assert detections.table.groupby("track").size().tolist() == [3, 3]
    assert any("read as time" in note for note in detections.notes)


def test_slices_with_z_spacing_require_axes(tmp_path):
    path = tmp_path / "stack.tif"
    tifffile.imwrite(
        path, make_drifting_movie(3), imagej=True, metadata={"axes": "ZYX", "spacing": 2}
    )
    with pytest.raises(InputError, match="--axes TYX"):
        validate_input(path, ReadOptions())
    assert len(read_input(path, axes="tyx")) == 6
    projected = read_input(path, axes="ZYX")
    assert len(projected) == 2
    assert any("projected" in note for note in projected.notes)
    with pytest.raises(InputError, match="does not fit"):
        read_input(path, axes="TZCYX")


def test_positions_and_channels(tmp_path):
    path = tmp_path / "plate.ome.tif"
    movie = np.stack([np.stack([make_camera_image()] * 4), make_drifting_movie(4)], axis=1)
    with tifffile.TiffWriter(path) as tiff:
        for _ in range(2):
            tiff.write(movie, metadata={"axes": "TCYX", "Channel": {"Name": ["GFP", "Mask"]}})
    for options in [{}, {"channel": "mask"}, {"channel": 1}]:
        sizes = read_input(path, **options).table.groupby("movie").size().to_dict()
        assert sizes == {"plate/position 0": 8, "plate/position 1": 8}
    with pytest.raises(InputError, match=r"no channel 2.*GFP, Mask"):
        validate_input(path, ReadOptions(channel=2))


def test_non_square_pixels_make_ellipse_circular(tmp_path):
    rows, columns = np.indices((40, 60))
    ellipse = (np.hypot((columns - 30.3) / 20, (rows - 20.3) / 10) <= 1).astype(np.uint8)
    path = tmp_path / "cell.tif"
    tifffile.imwrite(path, ellipse, imagej=True, resolution=(2, 1), metadata={"unit": "um"})
    radii = np.abs(read_outlines(path).nodes[0])
    assert radii.std() / radii.mean() < 0.025


@pytest.mark.parametrize(
    ("frames", "expected"), [((1, 3), {1, 2}), ((-2, None), {3, 4}), ((7, 9), set())]
)
def test_frame_range(tmp_path, frames, expected):
    tifffile.imwrite(tmp_path / "movie.tif", make_drifting_movie(5))
    assert set(read_input(tmp_path / "movie.tif", frames=frames).table["frame"]) == expected


@pytest.mark.parametrize(
    "tiff_options",
    [{}, {"compression": "zlib"}, {"imagej": True}, {"ome": True}, {"metadata": None}],
    ids=str,
)
def test_truncated_tiff_raises_input_error(tmp_path, tiff_options):
    path = tmp_path / "movie.tif"
    tifffile.imwrite(path, make_drifting_movie(6), **tiff_options)
    content = path.read_bytes()
    for size in np.linspace(3, len(content) - 200, 25).astype(int):
        path.write_bytes(content[:size])
        with pytest.raises(InputError, match=r"movie\.tif.*truncated"):
            validate_input(tmp_path, ReadOptions())


def test_truncated_zip_and_png_raise_input_error(tmp_path):
    Image.fromarray(make_drifting_movie(1)[0]).save(tmp_path / "a.png")
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.write(tmp_path / "a.png", "a.png")
    assert len(read_input(tmp_path / "a.zip")) == 2
    for path in [tmp_path / "a.png", tmp_path / "a.zip"]:
        path.write_bytes(path.read_bytes()[:-30])
        with pytest.raises(InputError, match=f"{path.name}.*truncated"):
            validate_input(path, ReadOptions())


def test_ambiguous_sequence_error_names_option(tmp_path):
    for counter, cell in enumerate([(1, 20, 20, 8), (1, 70, 30, 14)]):
        tifffile.imwrite(tmp_path / f"img{counter}.tif", draw_discs(cell))
    with pytest.raises(InputError, match="--stills"):
        read_input(tmp_path)
    assert list(read_input(tmp_path, stills=True).table["movie"]) == ["img0", "img1"]


def test_tracks_follow_cells_whose_labels_swap(tmp_path):
    movie = make_drifting_movie(6)
    movie[3:] = np.array([0, 2, 1])[movie[3:]]
    tifffile.imwrite(tmp_path / "movie.tif", movie)
    detections = read_input(tmp_path / "movie.tif")
    assert (
        detections.table.assign(area=measure_areas(detections)).groupby("track")["area"].std().max()
        < 1
    )


def test_empty_images_give_empty_detections(tmp_path):
    tifffile.imwrite(tmp_path / "movie.tif", make_drifting_movie(5) * 0)
    assert len(read_input(tmp_path / "movie.tif")) == 0
