import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import psutil
import pytest
import tifffile
from numpy.testing import assert_array_equal

from shapespace.core.errors import InputError
from shapespace.core.parallel import use_workers
from shapespace.ingest.inputs import read_outlines
from shapespace.io import limits
from shapespace.io.images.labels import is_label_image
from shapespace.io.images.sequences import find_sequences
from shapespace.io.images.series import open_images
from shapespace.io.readers.registry import list_input_files
from shapespace.settings import ReadOptions
from tests.io.cases import draw_discs, make_camera_image, make_drifting_movie

DEFAULT_OPTIONS = ReadOptions()


def read_all_frames(series):
    with series:
        return [series.read_frame(frame) for frame in series.frames]


@pytest.mark.parametrize(
    "write_options",
    [
        {"imagej": True},
        {"imagej": True, "truncate": True, "byteorder": ">"},
        {"ome": True, "compression": "zlib"},
        {"tile": (16, 16)},
    ],
    ids=str,
)
def test_frames_can_be_read_from_several_threads(tmp_path, write_options):
    pixels = np.random.default_rng(0).integers(0, 9999, (20, 3, 2, 24, 32), np.uint16)
    tifffile.imwrite(tmp_path / "a.tif", pixels, metadata={"axes": "TZCYX"}, **write_options)
    (series,) = open_images(tmp_path / "a.tif", DEFAULT_OPTIONS)
    with series, ThreadPoolExecutor(4) as pool:
        frames = list(pool.map(lambda frame: series.read_frame(frame, 1), series.frames))
    assert_array_equal(frames, pixels[:, :, 1].max(axis=1))
    assert not [file for file in psutil.Process().open_files() if "a.tif" in file.path]


def test_appended_pages_form_one_movie(tmp_path):
    for frame in make_drifting_movie(4):
        tifffile.imwrite(tmp_path / "a.tif", frame, append=True)
    (series,) = open_images(tmp_path / "a.tif", DEFAULT_OPTIONS)
    assert_array_equal(read_all_frames(series), make_drifting_movie(4))


def test_multi_file_ome_tiff_is_one_movie(tmp_path):
    planes = "".join(
        f'<TiffData FirstT="{frame}" IFD="0" PlaneCount="1">'
        f'<UUID FileName="{frame}.ome.tif">urn:uuid:{frame}</UUID></TiffData>'
        for frame in range(3)
    )
    for frame, image in enumerate(make_drifting_movie(3)):
        xml = (
            '<?xml version="1.0"?><OME xmlns="http://www.openmicroscopy.org/Schemas/OME/2016-06" '
            f'UUID="urn:uuid:{frame}"><Image ID="Image:0">'
            '<Pixels DimensionOrder="XYCZT" Type="uint16" SizeX="96" SizeY="48" '
            f'SizeC="1" SizeZ="1" SizeT="3">{planes}</Pixels></Image></OME>'
        )
        path = tmp_path / f"{frame}.ome.tif"
        tifffile.imwrite(path, image, description=xml, metadata=None, ome=False)
    (series,) = open_images(tmp_path, DEFAULT_OPTIONS)
    assert_array_equal(read_all_frames(series), make_drifting_movie(3))
    assert sorted(list_input_files(tmp_path / "1.ome.tif")) == sorted(tmp_path.iterdir())
    (tmp_path / "2.ome.tif").unlink()
    with pytest.raises(InputError, match="missing"):
        open_images(tmp_path, DEFAULT_OPTIONS)


@pytest.mark.parametrize(
    ("write_options", "expected"),
    [
        ({"imagej": True, "resolution": (1 / 250, 1 / 250), "metadata": {"unit": "nm"}}, 0.25),
        ({"imagej": True, "resolution": (4, 4), "metadata": {"unit": "\\u00B5m"}}, 0.25),
        ({"ome": True, "metadata": {"PhysicalSizeX": 250, "PhysicalSizeXUnit": "nm"}}, 0.25),
        ({"resolution": (40000, 40000), "resolutionunit": "centimeter"}, 0.25),
        ({"resolution": (72, 72), "resolutionunit": "inch"}, None),
        ({"resolution": (300, 300), "resolutionunit": "inch"}, None),
        ({"imagej": True, "resolution": (96, 96), "metadata": {"unit": "inch"}}, None),
        ({"imagej": True, "resolution": (4, 4), "metadata": {"unit": "pixel"}}, None),
    ],
)
def test_pixel_size_is_converted_and_placeholders_are_ignored(tmp_path, write_options, expected):
    tifffile.imwrite(tmp_path / "a.tif", make_drifting_movie(1)[0], **write_options)
    (series,) = open_images(tmp_path / "a.tif", DEFAULT_OPTIONS)
    assert (series.pixel_width, series.pixel_height) == pytest.approx((expected, expected))


@pytest.mark.parametrize(
    ("pattern", "counts", "pixel_size", "interval_seconds"),
    [
        ("ome-tiff/181003*", (2, 10, 1), 5.2304, 5),
        ("ome-tiff/multi-channel*", (1, 7, 3), None, None),
        ("imagej-hyperstack/*.tif", (1, 2, 3), None, 1),
        ("neubias/xyt*", (1, 30, 1), 0.3514, 59.86),
        ("neubias/xyc*", (1, 1, 2), None, None),
    ],
)
def test_real_tiff_files_are_read(shared_data, pattern, counts, pixel_size, interval_seconds):
    (path,) = (shared_data / "formats").glob(pattern)
    all_series = open_images(path, DEFAULT_OPTIONS)
    with all_series[-1] as series:
        assert (len(all_series), len(series.frames), len(series.channel_names)) == counts
        assert series.pixel_width == (pixel_size and pytest.approx(pixel_size, rel=1e-3))
        assert series.frame_interval == pytest.approx(interval_seconds and interval_seconds / 60)
        actual = series.read_frame(series.frames[-1], counts[2] - 1)
    stack = tifffile.imread(path)
    expected = stack[-1, :, -1].max(0) if stack.ndim == 5 else stack.reshape(-1, *actual.shape)[-1]
    assert_array_equal(actual, expected)


def test_image_over_the_pixel_limit_raises(tmp_path, monkeypatch):
    tifffile.imwrite(tmp_path / "a.tif", make_drifting_movie(1)[0])
    monkeypatch.setattr(limits, "MAX_IMAGE_PIXELS", 1000)
    with pytest.raises(InputError, match="4,608 pixels in a plane, over the limit"):
        open_images(tmp_path, DEFAULT_OPTIONS)


@pytest.mark.parametrize(
    ("stems", "expected_frames"),
    [
        (["a0", "a1", "a3"], [[0, 1, 3]]),
        (["t1_120501", "t2_120733"], [[0, 1]]),
        (["t1_c1", "t2_c1", "t1_c2", "t2_c2"], [[0, 1], [0, 1]]),
        (["1_1", "1_2", "2_1", "2_2", "2_3"], [[0, 1], [0, 1, 2]]),
        (["left", "right"], [[0], [0]]),
    ],
)
def test_file_names_are_grouped_into_sequences(stems, expected_frames):
    sequences = find_sequences(stems, "directory")
    assert [sorted(sequence.frames) for sequence in sequences] == expected_frames


def test_label_images_are_distinguished_from_raw_images():
    rows, columns = np.indices((96, 96))
    dim_gaussian = (12 * np.exp(-((np.hypot(rows - 48, columns - 48) / 25) ** 2))).round()
    assert is_label_image(1 + rows // 12 * 8 + columns // 12)
    assert is_label_image(draw_discs((1, 9, 9, 0.5)))
    assert not is_label_image(make_camera_image())
    assert not is_label_image(np.maximum(make_camera_image().astype(int) - 200, 0))
    assert not is_label_image(dim_gaussian)
    assert not is_label_image(draw_discs((0.5, 20, 20, 9), dtype=float))


@pytest.mark.parametrize("file_per_plane", [False, True])
def test_z_option_selects_the_maximum_or_one_plane(tmp_path, file_per_plane):
    pixels = np.random.default_rng(0).integers(0, 9999, (2, 11, 24, 32), np.uint16)
    if file_per_plane:
        for frame, z in np.ndindex(2, 11):
            tifffile.imwrite(tmp_path / f"xy1_z{z + 1}_t{frame}.tif", pixels[frame, z])
    else:
        tifffile.imwrite(tmp_path / "a.tif", pixels, imagej=True, metadata={"axes": "TZYX"})
    for z, expected, note in ("max", pixels.max(1), "maximum"), (9, pixels[:, 9], "Plane 9"):
        (series,) = open_images(tmp_path, ReadOptions(z=z))
        assert_array_equal(read_all_frames(series), expected)
        assert note in series.notes[0]
    with pytest.raises(InputError, match="from 0 to 10"):
        open_images(tmp_path, ReadOptions(z=11))


@pytest.mark.parametrize(
    "write_options", [{"imagej": True}, {"ome": True, "compression": "zlib"}], ids=str
)
def test_peak_memory_is_independent_of_the_frame_count(tmp_path, write_options):
    image = draw_discs((2, 100, 100, 20), shape=(512, 512))
    peak_bytes = []
    for frame_count in (5, 5, 105):  # The first run includes the imports.
        movie = np.broadcast_to(image, (frame_count, *image.shape))
        tifffile.imwrite(tmp_path / "a.tif", movie, metadata={"axes": "TYX"}, **write_options)
        tracemalloc.start()
        with use_workers(1):
            outline_count = len(read_outlines(tmp_path / "a.tif"))
        peak_bytes.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
        assert outline_count == frame_count
    assert peak_bytes[2] - peak_bytes[1] < 0.03 * movie.nbytes


@pytest.mark.parametrize("write_options", [{"imagej": True}, {"ome": True}])
def test_movie_written_without_axes_is_read_as_time(tmp_path, write_options):
    tifffile.imwrite(tmp_path / "a.tif", np.zeros((20, 8, 9), np.uint16), **write_options)
    (series,) = open_images(tmp_path / "a.tif", DEFAULT_OPTIONS)
    assert (len(series.frames), len(series.channel_names)) == (20, 1)


@pytest.mark.parametrize(
    ("write_options", "metadata"),
    [
        ({"imagej": True}, {"Labels": [*"abcdef"]}),
        ({"ome": True}, {"Channel": {"Name": [*"abcdef"]}}),
    ],
)
def test_named_channels_remain_channels(tmp_path, write_options, metadata):
    planes = np.zeros((6, 8, 9), np.uint16)
    tifffile.imwrite(tmp_path / "a.tif", planes, metadata=metadata, **write_options)
    (series,) = open_images(tmp_path / "a.tif", DEFAULT_OPTIONS)
    assert series.channel_names == (*"abcdef",)


@pytest.mark.parametrize("name", ["imagej.tif", "default.ome.tif"])
def test_tifffile_default_movie_gives_tracks(shared_cases, name):
    table = read_outlines(shared_cases / "tifffile-defaults" / name).table
    assert (len(table), table["track"].nunique()) == (60, 3)
