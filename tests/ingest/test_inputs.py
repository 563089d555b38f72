import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import tifffile
from numpy.testing import assert_allclose
from roifile import ImagejRoi

from shapespace.core.errors import InputError
from shapespace.ingest.inputs import read_outlines
from shapespace.io import limits
from shapespace.io.names import make_movie_names_unique
from tests.io.cases import (
    make_chiral_outline,
    make_drifting_movie,
    measure_areas,
    rasterize_outline,
    read_input,
)


def compute_distance(first, second):
    correlation = np.abs(np.fft.ifft(np.fft.fft(first) * np.fft.fft(second).conj())).max()
    energy = np.sum(np.abs(first) ** 2 + np.abs(second) ** 2)
    return np.sqrt(max(energy - 2 * correlation, 0) / len(first))


def write_table(path, outline):
    pd.DataFrame(outline, columns=["x", "y"]).assign(shape_id=1).to_csv(path, index=False)


def test_one_cell_is_same_shape_in_every_format(tmp_path):
    cell = make_chiral_outline()
    tifffile.imwrite(tmp_path / "mask.tif", rasterize_outline(cell))
    ImagejRoi.frompoints(cell + 0.5).tofile(tmp_path / "drawn.roi")
    write_table(tmp_path / "table.csv", cell)
    np.savetxt(tmp_path / "pairs.txt", cell)
    write_table(tmp_path / "untidy.csv", np.roll(cell, 70, 0)[::-1].repeat(2, 0)[np.r_[:400, 0]])
    paths = sorted(tmp_path.iterdir())
    outlines = read_outlines(paths)
    assert len(outlines) == 5
    assert max(compute_distance(outlines.nodes[0], nodes) for nodes in outlines.nodes) < 0.004
    assert compute_distance(outlines.nodes[0], outlines.nodes[0].conj()[::-1]) > 0.008
    assert np.ptp(outlines.table[["x", "y"]].to_numpy(), axis=0).max() < 0.2
    assert_allclose(
        [measure_areas(read_input(path))[0] for path in paths],
        measure_areas(read_input(paths[0]))[0],
        rtol=0.02,
    )


def test_options_override_file_metadata(tmp_path):
    metadata = {"axes": "TYX", "unit": "um", "finterval": 2, "tunit": "min"}
    path = tmp_path / "a.tif"
    tifffile.imwrite(
        path, make_drifting_movie(3), imagej=True, resolution=(2, 2), metadata=metadata
    )
    columns = ["pixel_width", "frame_interval"]
    assert list(read_input(path).table.loc[0, columns]) == [0.5, 2]
    assert list(read_input(path, pixel_size=3, frame_interval=7).table.loc[0, columns]) == [3, 7]
    assert read_input(path, stills=True).table["track"].isna().all()


def test_min_frames_and_duplicate_file_stems(tmp_path):
    paths = [tmp_path / directory / "masks.tif" for directory in "ab"]
    for path, frame_count in zip(paths, (6, 2), strict=True):
        path.parent.mkdir()
        tifffile.imwrite(
            path, make_drifting_movie(frame_count), imagej=True, metadata={"axes": "TYX"}
        )
    assert set(read_outlines(paths).table["movie"]) == {"a/masks", "b/masks"}
    assert len(read_outlines(paths[0], min_frames=5)) == 12
    with pytest.raises(InputError, match="listed twice"):
        read_outlines([paths[0], str(paths[0])])


@pytest.mark.parametrize(
    ("movies", "expected"),
    [
        ({"a/m.tif": "m", "b/n.tif": "n"}, ["m", "n"]),
        ({"a/1/m.tif": "m", "b/1/m.tif": "m", "b/2/m.tif": "m"}, ["a/1/m", "b/1/m", "2/m"]),
        ({"a.zip": "xy1", "b.zip": "xy1"}, ["a/xy1", "b/xy1"]),
        ({"m.tif": "m", "m.csv": "m"}, ["m (tif)", "m (csv)"]),
    ],
)
def test_make_movie_names_unique(movies, expected):
    assert (
        make_movie_names_unique([(Path(path), name) for path, name in movies.items()]) == expected
    )


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pixel_size": -1}, "pixel_size cannot be -1"),
        ({"pixelsize": 1}, "no setting 'pixelsize'"),
        ({"frames": "all"}, "frames cannot be 'all'"),
    ],
)
def test_invalid_options_are_named(options, message):
    with pytest.raises(InputError, match=message):
        read_outlines("cells.csv", **options)


@pytest.mark.parametrize(
    ("content", "message"),
    [(None, "no such file"), (b"", "empty"), (b"\0\1\2", "known format"), (b"Iout", "truncated")],
)
def test_unreadable_files_raise_input_error(tmp_path, content, message):
    if content is not None:
        (tmp_path / "input.dat").write_bytes(content)
    with pytest.raises(InputError, match=rf"input\.dat.*{message}"):
        read_input(tmp_path / "input.dat")


@pytest.mark.parametrize("limit", ["MAX_ZIP_BYTES", "MAX_ZIP_MEMBER_BYTES", "MAX_OUTLINE_VERTICES"])
def test_size_limits_raise_input_error(tmp_path, monkeypatch, limit):
    with zipfile.ZipFile(tmp_path / "a.zip", "w") as archive:
        archive.writestr("a.roi", ImagejRoi.frompoints(make_chiral_outline()).tobytes())
    monkeypatch.setattr(limits, limit, 100)
    with pytest.raises(InputError, match="over the limit of 100"):
        read_input(tmp_path / "a.zip")
