"""Duplicate outlines, z planes, napari's shapes and GEFF graphs."""

import geff
import numpy as np
import pytest
import zarr
from geff.core_io import construct_var_len_props, write_arrays
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import shapespace as ss
from shapespace.core.errors import InputError
from shapespace.core.files import write_atomically
from shapespace.io.export.geff_graphs import write_geff
from shapespace.io.readers.registry import list_input_files
from shapespace.tracking import reasons
from tests.io.cases import make_drifting_movie, read_input
from tests.io.container_writers import write_napari_shapes
from tests.io.readers.writers import CELL


def make_shape(vertices, *position):
    return "polygon", np.column_stack([np.tile(position, (len(vertices), 1)), vertices[:, ::-1]])


def count_shapes_and_tracks(outlines):
    return len(outlines), outlines.table["track"].nunique()


def write_graph(path, axes, properties, edges, **metadata):
    metadata = geff.GeffMetadata(
        directed=True, axes=axes, node_props_metadata={}, edge_props_metadata={}, **metadata
    )
    properties = {
        name: values if isinstance(values, dict) else {"values": np.array(values), "missing": None}
        for name, values in properties.items()
    }
    node_ids = 10 + np.arange(len(properties["t"]["values"]), dtype=np.uint64)
    write_arrays(path, node_ids, properties, 10 + np.array(edges, np.uint64), {}, metadata)
    return path


def test_rois_saved_twice_are_excluded(shared_cases):
    outlines = ss.read_outlines(shared_cases / "duplicate-rois")
    assert len(outlines) == 4
    assert outlines.excluded["reason"].tolist() == [reasons.DUPLICATE] * 4


def test_real_outlines_have_no_duplicates(shared_data):
    assert len(ss.read_outlines(shared_data / "osteosarcoma" / "cells.txt")) == 650
    assert len(ss.read_outlines(shared_data / "mdamb231" / "RoiSet.zip", min_frames=5)) == 17_373


def test_duplicates_are_not_daughters(tmp_path):
    shapes = [make_shape(CELL + frame, frame) for frame in range(4)]
    shapes += [make_shape(CELL[::-1] + 2, 2), make_shape(CELL + 3.3, 3), make_shape(CELL + 60, 3)]
    outlines = ss.read_outlines(write_napari_shapes(tmp_path / "a.csv", shapes))
    assert count_shapes_and_tracks(outlines) == (5, 2)
    assert outlines.table["parent"].isna().all()
    assert outlines.excluded["reason"].tolist() == [reasons.DUPLICATE] * 2


def test_qupath_planes_are_read_like_slices(shared_cases):
    path = shared_cases / "qupath" / "plane_z.geojson"
    assert count_shapes_and_tracks(ss.read_outlines(path)) == (10, 2)
    assert count_shapes_and_tracks(ss.read_outlines(path, z=3)) == (2, 0)
    assert count_shapes_and_tracks(ss.read_outlines(path, axes="ZYX")) == (2, 0)


def test_largest_section_is_read_if_there_are_frames_and_planes(tmp_path):
    sections = [CELL.mean(axis=0) + scale * (CELL - CELL.mean(axis=0)) for scale in (0.6, 1, 0.8)]
    shapes = [make_shape(sections[z] + t, t, z) for t in range(3) for z in range(3)]
    outlines = ss.read_outlines(write_napari_shapes(tmp_path / "a.csv", shapes))
    assert count_shapes_and_tracks(outlines) == (3, 1)
    assert_allclose(outlines.polygons[0], CELL)


def test_napari_axes_are_frame_y_x(shared_cases):
    outlines = ss.read_outlines(shared_cases / "napari-shapes")
    assert sorted(outlines.table["frame"]) == [0, 0, 1, 1, 2, 2]
    assert_allclose(outlines.polygons[0][1], [55.455, 32.071])


def test_napari_shape_types(tmp_path):
    corners = np.array([(0, 0), (30, 40), (38, 34), (8, -6)]) + 10.3  # 50 × 10, rotated
    shapes = [("ellipse", corners), ("rectangle", corners + 100), ("path", corners + 200)]
    outlines = ss.read_outlines(write_napari_shapes(tmp_path / "a.csv", shapes))
    assert_allclose(outlines.table["area"], [np.pi * 25 * 5, 500], rtol=1e-3)
    assert outlines.excluded["reason"].tolist() == ["path, not an area"]


def test_geff_gives_the_tracks_of_its_labels(shared_cases):
    store = shared_cases / "geff" / "graph_labels_seg.zarr"
    outlines = ss.read_outlines(store.parent)
    assert (len(outlines), outlines.table["frame"].nunique()) == (95, 10)
    assert not any("ignored" in note for note in outlines.notes)
    # The graph has 10 roots and 4 divisions.
    table = read_input(store / "tracks").table
    assert table["parent"].nunique() == 4
    assert table.dropna(subset="parent")["track"].nunique() == 8
    assert store / "labels" / "c" / "1" / "0" / "0" in list_input_files(store / "tracks")


@pytest.mark.filterwarnings("ignore:`label_prop` was deprecated")
@pytest.mark.parametrize("property_key", ["node_prop", "label_prop"])
def test_geff_links_override_overlap_and_give_calibration(tmp_path, property_key):
    zarr.create_array(tmp_path / "labels", data=make_drifting_movie(2))
    axes = [{"name": "t", "type": "time", "unit": "second"}]
    axes += [{"name": name, "type": "space", "unit": "micrometer"} for name in "yx"]
    properties = {
        "t": [0.0, 0, 30, 30],
        "y": [10.0, 13, 10, 13],
        "x": [10, 30, 10.5, 30.5],
        "seg_id": [1, 2, 1, 2],
    }
    related = [{"type": "labels", "path": "../labels", property_key: "seg_id"}]
    write_graph(tmp_path / "a.geff", axes, properties, [(0, 3), (1, 2)], related_objects=related)
    table = read_input(tmp_path).table
    assert table["track"].tolist() == [0, 1, 1, 0]
    assert_allclose(table[["pixel_width", "pixel_height", "frame_interval"]], 0.5, rtol=1e-3)


def test_geff_polygons_may_be_relative_and_are_required(tmp_path):
    axes = [{"name": name, "type": "time" if name == "t" else "space"} for name in "xyt"]
    properties = {"t": [0, 1], "x": [50.0, 51], "y": [19.0, 19]}
    with pytest.raises(InputError, match="positions but no outlines"):
        read_input(write_graph(tmp_path / "a.geff", axes, properties, [(0, 1)]))
    properties["ROI_coords"] = construct_var_len_props([CELL - (50, 19)] * 2)
    outlines = ss.read_outlines(write_graph(tmp_path / "b.geff", axes, properties, [(0, 1)]))
    assert count_shapes_and_tracks(outlines) == (2, 1)
    assert_allclose(outlines.polygons[0], CELL)


def test_geff_export_is_valid_and_is_read_back(tmp_path, shared_cases):
    inputs = [shared_cases / "geff", shared_cases / "ilastik-classes"]
    expected = ss.read_outlines(inputs, pixel_size=0.5, frame_interval=2)
    for outlines in expected[:1], expected:  # The second replaces the first.
        with write_atomically(tmp_path / "a.geff") as path:
            write_geff(outlines, path)
    (path,) = tmp_path.iterdir()
    validation = geff.validate.data.ValidationConfig(graph=True, tracklet=True)
    graph, metadata = geff.read(path, data_validation=validation)
    assert [axis.scale for axis in metadata.axes] == [2, 0.5, 0.5]
    assert max(degree for _, degree in graph.out_degree) == 2
    columns = ["movie", "track", "parent", "frame", "time", "x", "y", "area", "length_unit"]
    assert_frame_equal(ss.read_outlines(path).table[columns], expected.table[columns])


def test_study_of_geff_exports_geff_and_protects_other_directories(tmp_path, shared_cases):
    sheet = ss.write_starter_sheet(shared_cases / "geff", tmp_path / "sheet.csv")
    assert sheet.table["file"].str.endswith("graph_labels_seg.zarr").tolist() == [True]
    study = ss.Study.run(tmp_path / "sheet.csv", tmp_path / "study", min_frames=1)
    for _ in range(2):  # An unchanged export is replaced.
        study.export("tracks", tmp_path / "a.geff")
    assert len(ss.read_outlines(tmp_path / "a.geff")) == len(study.shapes) == 95
    (tmp_path / "b.geff").mkdir()
    with pytest.raises(InputError, match="is a directory"):
        study.export("outlines", tmp_path / "b.geff", overwrite=True)
