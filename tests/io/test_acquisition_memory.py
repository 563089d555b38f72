"""The peak memory of reading an acquisition, at two frame counts."""

import tracemalloc
from itertools import product

import numpy as np
import pytest
import tifffile

from shapespace.io.images.series import open_images
from shapespace.settings import ReadOptions
from tests.io.acquisition_writers import describe_metaseries_plane, write_stk


def write_stk_movie(directory, frames):
    return write_stk(directory / "exp.stk", frames)


def write_channel_files(directory, frames):
    for t, channel in product(range(len(frames)), (1, 2)):
        tifffile.imwrite(directory / f"exp_t{t}_ch{channel}.tif", frames[t])
    return directory


def write_indexed_files(directory, frames):
    for t, wavelength in product(range(len(frames)), ("w1GFP", "w2DAPI")):
        path, text = directory / f"exp_{wavelength}_t{t + 1}.TIF", describe_metaseries_plane(30 * t)
        tifffile.imwrite(path, frames[t], description=text, software="MetaSeries", metadata=None)
    lines = ['"NDInfoFile", Version 1.0', '"DoTimelapse", TRUE', '"WaveName1", "GFP"']
    (directory / "exp.nd").write_text("\r\n".join([*lines, '"WaveName2", "DAPI"', '"EndFile"']))
    return directory


@pytest.mark.parametrize("write_movie", [write_stk_movie, write_indexed_files, write_channel_files])
def test_peak_memory_is_independent_of_the_frame_count(tmp_path_factory, write_movie):
    peak_bytes = []
    for frame_count in (5, 5, 45):  # The first run includes the imports.
        expected = np.arange(frame_count, dtype=np.uint16)
        frames = np.broadcast_to(expected[:, None, None], (frame_count, 512, 512))
        path = write_movie(tmp_path_factory.mktemp("movie"), frames)
        tracemalloc.start()
        try:
            (series,) = open_images(path, ReadOptions())
            with series:
                actual = [series.read_frame(frame)[-1, -1] for frame in series.frames]
            peak_bytes.append(tracemalloc.get_traced_memory()[1])
        finally:
            tracemalloc.stop()
        assert actual == expected.tolist()
    assert peak_bytes[2] - peak_bytes[1] < 0.05 * frames.nbytes
