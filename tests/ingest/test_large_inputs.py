"""Reading in chunks, with vertices spooled to disk, gives the same result as reading in memory."""

import errno
from unittest.mock import MagicMock

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import shapespace as ss
from shapespace.geometry.polygons import concatenate_vertices
from shapespace.io.export.outlines import build_vertex_table, write_vertex_table
from tests.study.cases import make_label_movie, write_movie


@pytest.fixture
def reduce_chunk_sizes(monkeypatch):
    def patch_limits():
        monkeypatch.setattr("shapespace.geometry.polygons.MAX_IN_MEMORY_BYTES", 4000)
        monkeypatch.setattr("shapespace.geometry.polygons.MAX_CHUNK_VERTICES", 300)
        monkeypatch.setattr("shapespace.io.tables.reader.CHUNK_BYTES", 4096)
        monkeypatch.setattr("shapespace.io.tables.reader.CHUNK_ROWS", 70)

    return patch_limits


@pytest.fixture(scope="module")
def outlines():
    return ss.Outlines.from_labels(make_label_movie(), pixel_size=0.5)


def write_ragged(table, path):
    """Write a CSV with a short row in its second half, which Arrow rejects by default."""
    lines = table.assign(note="").to_csv(index=False).splitlines()
    lines[-400] = lines[-400].removesuffix(",")
    path.write_text("\n".join(lines))


def interleave_shapes(table):
    return table.iloc[np.argsort(table.groupby("shape_id").cumcount(), kind="stable")]


def round_to_pixel_grid(table):
    return table[["shape_id", "frame"]].join((2 * table[["x", "y"]]).round())


INPUT_WRITERS = {
    "a.csv": lambda table, path: table.to_csv(path, index=False),
    "ragged.csv": write_ragged,
    "interleaved.csv": lambda table, path: interleave_shapes(table).to_csv(path, index=False),
    "pixels.parquet": lambda table, path: round_to_pixel_grid(table).to_parquet(path),
    "a.tif": lambda _, path: write_movie(path),
}


@pytest.mark.parametrize("name", INPUT_WRITERS)
def test_chunked_reading_gives_same_shapes(tmp_path, outlines, reduce_chunk_sizes, name):
    INPUT_WRITERS[name](build_vertex_table(outlines), tmp_path / name)
    expected = ss.read_outlines(tmp_path / name)
    reduce_chunk_sizes()
    actual = ss.read_outlines(tmp_path / name)
    assert len(actual) == len(outlines)
    assert not actual.polygons.vertices.flags.writeable  # memory-mapped
    assert_array_equal(actual.nodes, expected.nodes)
    pd.testing.assert_frame_equal(actual.table, expected.table)


def test_error_in_later_chunk_names_its_row(tmp_path, outlines, reduce_chunk_sizes):
    table = build_vertex_table(outlines).astype({"x": object})
    table.loc[1500, "x"] = "twelve"
    reduce_chunk_sizes()
    for name in "a.csv", "ragged.csv":
        INPUT_WRITERS[name](table, tmp_path / name)
        with pytest.raises(ss.InputError, match="row 1502, column x: 'twelve'"):
            ss.read_outlines(tmp_path / name)


@pytest.mark.parametrize("suffix", [".csv", ".parquet", ".xlsx"])
def test_outlines_are_written_in_chunks(tmp_path, outlines, reduce_chunk_sizes, suffix):
    reduce_chunk_sizes()
    write_vertex_table(outlines, path := tmp_path / f"a{suffix}")
    actual = ss.read_outlines(path)
    assert_array_equal(actual.polygons.offsets, outlines.polygons.offsets)
    assert np.allclose(actual.polygons.vertices, outlines.polygons.vertices)


def test_full_temporary_directory_raises_input_error(reduce_chunk_sizes, monkeypatch):
    reduce_chunk_sizes()
    temporary_file = MagicMock()
    temporary_file().__enter__().write.side_effect = OSError(
        errno.ENOSPC, "No space left on device"
    )
    monkeypatch.setattr("tempfile.TemporaryFile", temporary_file)
    with pytest.raises(ss.InputError, match=r"No space left.*TMPDIR"):
        concatenate_vertices([np.zeros((1000, 2))])


def test_first_chunk_determines_decimal_comma(tmp_path, outlines, reduce_chunk_sizes):
    table = build_vertex_table(outlines)[["shape_id", "x", "y"]]
    table[["x", "y"]] += np.where(table[["shape_id"]] == 0, 1000, 100)
    table.to_csv(tmp_path / "a.tsv", sep="\t", decimal=",", float_format="%.3f", index=False)
    reduce_chunk_sizes()
    assert len(ss.read_outlines(tmp_path / "a.tsv")) == len(outlines)
