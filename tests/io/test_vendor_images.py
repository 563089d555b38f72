import shutil
import sys

import czifile
import liffile
import mrc
import nd2
import numpy as np
import psutil
import pytest
from numpy.testing import assert_array_equal

from shapespace.core.errors import InputError
from shapespace.io.images.series import open_images
from shapespace.settings import ReadOptions

DV = "deltavision/toxo.dv"
ND2 = "nd2/cluster.nd2"
CZI = "czi/CD_s_1_t_3_c_2_z_5.czi"
MULTI_SCENE_CZI = "neubias/xyz__multiple_images.czi"
LIF = "lif/LeicaLASX_wavelength-sweep_example.lif"


def read_last_series(path, z="max"):
    """Return the pixels of the last series as (frame, channel, y, x), and check for open files."""
    with open_images(path, ReadOptions(z=z))[-1] as series:
        channels = range(len(series.channel_names))
        pixels = [
            [series.read_frame(frame, channel) for channel in channels] for frame in series.frames
        ]
    assert not [file for file in psutil.Process().open_files() if path.name in file.path]
    return np.array(pixels)


@pytest.mark.parametrize(
    ("name", "counts", "channel_name", "pixel_size", "interval_seconds"),
    [
        (DV, (1, 1, 2), "525 nm", 0.13262, None),
        (ND2, (1, 3, 2), "5-FAM/pH 9.0", 0.16781, 10.648),
        (CZI, (1, 3, 2), "LED555", 0.090577, 59.995),
        ("czi/s_1_t_1_c_1_z_1.czi", (1, 1, 1), "Bright", 1.0833, None),
        (MULTI_SCENE_CZI, (2, 1, 1), "ChA", 0.19564, None),
        (LIF, (3, 2, 10), "550 nm", 0.10481, 80.91),
    ],
)
def test_axes_and_calibration_are_read(
    shared_data, name, counts, channel_name, pixel_size, interval_seconds
):
    all_series = open_images(shared_data / "formats" / name, ReadOptions())
    series = all_series[-1]
    assert (len(all_series), len(series.frames), len(series.channel_names)) == counts
    assert series.channel_names[0] == channel_name
    assert (series.pixel_width, series.pixel_height) == pytest.approx([pixel_size] * 2, rel=1e-4)
    expected_interval = interval_seconds and pytest.approx(interval_seconds / 60, rel=1e-3)
    assert series.frame_interval == expected_interval


@pytest.mark.parametrize(
    ("name", "read_reference"),
    [
        (DV, lambda path: mrc.imread(str(path))[None, ..., ::-1, :]),
        (ND2, lambda path: nd2.imread(path).swapaxes(1, 2)),
        (LIF, lambda path: liffile.imread(path, image=2)),
    ],
)
def test_pixels_match_the_vendor_library(shared_data, name, read_reference):
    path = shared_data / "formats" / name
    assert_array_equal(read_last_series(path), read_reference(path).max(axis=2))
    assert_array_equal(read_last_series(path, z=3), read_reference(path)[:, :, 3])


def test_czi_scenes_planes_and_colours_are_read(shared_cases):
    path = shared_cases / "czi/rgb.czi"
    expected = czifile.imread(path, scene=1)  # (time, channel, z, y, x, sample)
    assert expected.shape == (3, 2, 2, 8, 12, 3)
    assert_array_equal(read_last_series(path), expected.max(axis=2))
    # The file stores uncompressed BGR.
    assert read_last_series(path, z=1)[2, 1, ..., ::-1].tobytes() in path.read_bytes()


def test_czi_mosaic_is_assembled(shared_cases):
    path = shared_cases / "czi/mosaic.czi"
    actual = read_last_series(path)
    assert actual.shape == (2, 1, 36, 55)
    assert_array_equal(actual[:, 0], czifile.imread(path, scene=1))


@pytest.mark.parametrize("name", [DV, ND2, CZI, LIF])
def test_truncated_file_raises(shared_data, tmp_path, name):
    path = shared_data / "formats" / name
    (tmp_path / path.name).write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(InputError, match="truncated or corrupt"):
        open_images(tmp_path, ReadOptions())


def test_vendor_file_in_a_zip_raises(shared_data, tmp_path):
    archive = shutil.make_archive(tmp_path / "a", "zip", shared_data / "formats" / "nd2")
    with pytest.raises(InputError, match="Unpack"):
        open_images(archive, ReadOptions())


def test_missing_library_raises_with_the_install_command(shared_data, monkeypatch):
    monkeypatch.setitem(sys.modules, "nd2", None)
    with pytest.raises(InputError, match=r'pip install "\.\[vendor\]"'):
        open_images(shared_data / "formats" / ND2, ReadOptions())
