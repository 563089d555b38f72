"""Reading a mutated file either succeeds or raises InputError.

For a longer search, set the environment variable FUZZ_ROUNDS.
"""

import os
import re
from contextlib import suppress
from zipfile import ZipFile

import numpy as np
import pytest

import shapespace as ss
from shapespace.ingest.sample_sheet import read_sample_sheet
from shapespace.io.export.geff_graphs import write_geff
from shapespace.io.export.outlines import (
    write_geojson,
    write_imagej_rois,
    write_label_images,
    write_vertex_table,
)
from shapespace.io.images.series import open_images
from shapespace.io.state_labels import read_state_labels
from shapespace.settings import ReadOptions
from tests.io.acquisition_writers import ACQUISITION_WRITERS
from tests.io.container_writers import CONTAINER_WRITERS, write_napari_shapes, write_ome_zarr
from tests.io.readers.writers import CELL, FORMAT_WRITERS, MASK
from tests.study.cases import make_label_movie, write_movie

ROUND_COUNT = int(os.environ.get("FUZZ_ROUNDS", 12))
TOKENS = '|-1|0|nan|inf|1e308|1e-320|99999999999999999999|4294967296|0.5|null|true|[]|{}|""|"a"|é'


def generate_mutations(content, rng):
    """Yield truncated copies, and copies with bytes or tokens replaced, deleted or repeated."""
    spans = [match.span() for match in re.finditer(rb'"[^"]*"|[\w.+-]+', content)]
    for round_index in range(ROUND_COUNT):
        # Bias towards the start of the file, where most of its structure is.
        offset = int(len(content) * rng.random() ** 3)
        first, last = sorted(int(len(spans) * rng.random() ** 3) for _ in range(2))
        (start, stop), token = spans[first], rng.choice(TOKENS.split("|")).encode()
        yield [
            content[:offset] + rng.bytes(1) + content[offset + 1 :],
            content[:start] + token + content[stop:],
            content[:start] + token + content[stop:],
            content[: rng.integers(len(content))],
            content[:start] + content[spans[last][0] :],
            content[: spans[last][0]] + content[start:],
        ][round_index % 6]


def fuzz_file(path, read_file):
    read_file(path)
    for mutated in generate_mutations(path.read_bytes(), np.random.default_rng(0)):
        path.write_bytes(mutated)
        with suppress(ss.InputError):
            read_file(path)


def make_export_writer(name, write):
    def write_export(directory):
        write(
            ss.Outlines.from_labels(make_label_movie(frames=2, cells=1), pixel_size=2),
            directory / name,
        )
        return directory / name

    return write_export


def write_single_roi(directory):
    with ZipFile(make_export_writer("a.zip", write_imagej_rois)(directory)) as archive:
        return write_bytes(directory / "a.roi", archive.read(archive.namelist()[0]))


def write_bytes(path, data):
    path.write_bytes(data)
    return path


INPUT_WRITERS = (
    FORMAT_WRITERS
    | CONTAINER_WRITERS
    | {
        "csv": make_export_writer("a.csv", write_vertex_table),
        "parquet": make_export_writer("a.parquet", write_vertex_table),
        "xlsx": make_export_writer("a.xlsx", write_vertex_table),
        "exported geojson": make_export_writer("a.geojson", write_geojson),
        "roi set": make_export_writer("a.zip", write_imagej_rois),
        "roi": write_single_roi,
        "napari": lambda directory: write_napari_shapes(
            directory / "a.csv",
            [
                ("ellipse", [(0, 1, 1), (0, 1, 9), (0, 9, 9), (0, 9, 1)]),
                ("polygon", np.insert(CELL, 0, 1, axis=1)),
            ],
        ),
        "ome-tiff": make_export_writer("a.tif", write_label_images),
        "imagej tiff": lambda directory: write_movie(directory / "a.tif", frames=2, cells=1),
        "blocks": lambda directory: write_bytes(
            directory / "a.txt", 2 * (b"%f %f\n" * len(CELL) % (*CELL.flat,) + b"\n")
        ),
    }
)


@pytest.mark.parametrize("format_name", INPUT_WRITERS)
def test_mutated_outline_files(tmp_path, format_name):
    def assert_finite_nodes(path):
        assert np.isfinite(ss.read_outlines(path).nodes).all()

    fuzz_file(INPUT_WRITERS[format_name](tmp_path), assert_finite_nodes)


@pytest.mark.parametrize(
    ("version", "member"),
    [("0.4", ".zattrs"), ("0.4", "0/.zarray"), ("0.5", "zarr.json"), ("0.5", "0/c/0/0")],
)
def test_mutated_zarr_stores(tmp_path, version, member):
    store = write_ome_zarr(tmp_path / "a.zarr", MASK, "yx", version)
    fuzz_file(store / member, lambda _: ss.read_outlines(store, images="labels"))


def test_mutated_geff_graphs(tmp_path):
    store = make_export_writer("a.geff", write_geff)(tmp_path)
    for member in ".zattrs", "nodes/props/t/values/.zarray", "edges/ids/.zarray":
        content = (store / member).read_bytes()
        fuzz_file(store / member, lambda _: ss.read_outlines(store))
        (store / member).write_bytes(content)


@pytest.mark.parametrize("format_name", [*ACQUISITION_WRITERS, "stk"])
def test_mutated_acquisitions(request, tmp_path, format_name):
    def read_last_frames(_):
        for series in open_images(tmp_path, ReadOptions()):
            with series:
                assert series.read_frame(series.frames[-1]).shape[:2] == series.shape

    if format_name == "stk":
        (original,) = (request.getfixturevalue("shared_cases") / "metamorph-stk").iterdir()
        path = write_bytes(tmp_path / "a.stk", original.read_bytes())
    else:
        path = ACQUISITION_WRITERS[format_name](tmp_path)
    fuzz_file(path, read_last_frames)


def test_mutated_sample_sheets(tmp_path):
    write_movie(tmp_path / "a.tif", frames=1)
    sheet = b"file,condition,replicate,pixel_size,frame_interval,channel,image\na*.tif,x,1,2,5,0,\n"
    fuzz_file(write_bytes(tmp_path / "sheet.csv", sheet), read_sample_sheet)


def test_mutated_state_labels(tmp_path):
    labels = b"movie,track,frame,state\na,1,0,polarised\na,1,1,depolarised\n"
    fuzz_file(write_bytes(tmp_path / "labels.csv", labels), read_state_labels)


def test_mutated_saved_maps(tmp_path):
    outlines = ss.Outlines.from_labels(make_label_movie())
    ss.ShapeSpace().fit(outlines).save(tmp_path / "a.shapemap")
    fuzz_file(tmp_path / "a.shapemap", lambda path: ss.ShapeSpace.load(path).transform(outlines))
