import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from shapespace.core.errors import InputError
from shapespace.outlines.outlines import Outlines
from shapespace.tracking import reasons
from tests.geometry.cases import make_blob_polygon, make_disc_mask


@pytest.fixture(scope="module")
def outlines():
    polygons = [make_blob_polygon(0), [], make_blob_polygon(1), make_blob_polygon(2)]
    return Outlines.from_polygons(polygons)


def test_every_polygon_is_included_or_excluded(outlines):
    assert outlines.nodes.shape == (3, 512)
    assert outlines.nodes.dtype == np.complex64
    assert outlines.table["shape_id"].tolist() == [0, 2, 3]
    assert outlines.excluded[["shape_id", "reason"]].to_numpy().tolist() == [
        [1, reasons.TOO_FEW_VERTICES]
    ]
    assert len(Outlines.from_polygons([])) == 0


@pytest.mark.parametrize(
    ("indexer", "rows"),
    [
        (-1, [2]),
        (np.int64(1), [1]),
        (slice(1, None), [1, 2]),
        (slice(None, None, -1), [2, 1, 0]),
        ([2, 0], [2, 0]),
        ([], []),
        (np.array([True, False, True]), [0, 2]),
        (pd.Series([True, None, False], index=[7, 8, 9], dtype="boolean"), [0]),
    ],
)
def test_indexing_selects_same_rows_of_nodes_table_and_polygons(outlines, indexer, rows):
    for source in outlines, Outlines.from_nodes(outlines.nodes):
        subset = source[indexer]
        assert_array_equal(subset.nodes, source.nodes[rows])
        assert subset.table["shape_id"].tolist() == source.table["shape_id"][rows].tolist()
        expected_polygons = [source.polygons[row].tolist() for row in rows]
        assert [polygon.tolist() for polygon in subset.polygons] == expected_polygons


def test_concat_renumbers_only_duplicate_shape_ids(outlines):
    disjoint = Outlines.concat([outlines[:1], outlines[1:]])
    pd.testing.assert_frame_equal(disjoint.table, outlines.table)
    assert len(disjoint.excluded) == 1
    renumbered = Outlines.concat([outlines, Outlines.from_nodes(outlines.nodes)])
    assert [*renumbered.table["shape_id"], *renumbered.excluded["shape_id"]] == list(range(7))
    assert len(renumbered.polygons) == 6


def test_from_nodes_does_not_copy_read_only_memmap(outlines, tmp_path):
    np.save(tmp_path / "nodes.npy", outlines.nodes)
    memmap = np.load(tmp_path / "nodes.npy", mmap_mode="r")
    actual = Outlines.from_nodes(memmap)
    assert np.shares_memory(actual.nodes, memmap)
    assert_allclose(actual.table["perimeter"], 1, rtol=1e-3)


def test_from_nodes_normalizes_winding_without_modifying_input(outlines):
    nodes = outlines.nodes.copy()
    nodes[1, 1:] = nodes[1, :0:-1].copy()
    assert_array_equal(Outlines.from_nodes(nodes).nodes, outlines.nodes)
    assert nodes[1, 1] == outlines.nodes[1, -1]


def test_from_nodes_preserves_winding_of_reference_nodes(shared_data):
    with np.load(shared_data / "reference" / "osteosarcoma.npz") as reference:
        nodes = reference["nodes"]
    assert_array_equal(Outlines.from_nodes(nodes).nodes, nodes.astype(np.complex64))


@pytest.mark.parametrize(
    "nodes",
    [
        np.ones((2, 512)),
        np.ones((2, 99), complex),
        np.ones((2, 512), complex),
        [[np.nan + 0j] * 512],
    ],
)
def test_invalid_nodes_raise(nodes):
    with pytest.raises(InputError, match="nodes"):
        Outlines.from_nodes(nodes)


def test_anisotropic_pixels_are_scaled_before_resampling():
    y, x = np.indices((30, 50))
    circle = Outlines.from_labels(np.hypot((x - 25) / 2, y - 15) < 10.1, pixel_size=(0.5, 1))
    assert np.std(np.abs(circle.nodes)) < 0.02 * np.mean(np.abs(circle.nodes))
    assert_allclose(circle.table[["x", "y", "area"]], [[12.5, 15, np.pi * 10.1**2]], rtol=0.01)


def test_from_labels_calibrates_tracks_and_filters_movie():
    movie = np.array(
        [
            make_disc_mask(20 + frame, 30, 9) * 4 + make_disc_mask(70, 30, 9) * (frame == 0)
            for frame in range(3)
        ]
    )
    actual = Outlines.from_labels(movie, pixel_size=2, frame_interval=5, min_frames=2)
    assert actual.table[["track", "time"]].to_numpy().tolist() == [[4, 0], [4, 5], [4, 10]]
    assert_allclose(actual.table["x"], [40, 42, 44])
    assert actual.table.loc[0, ["length_unit", "time_unit"]].tolist() == ["µm", "min"]
    assert actual.excluded["reason"].tolist() == [reasons.SHORT_TRACK]
    assert len(Outlines.from_labels(list(movie), stills=True, min_frames=2)) == 4


def test_invalid_pixel_size_and_label_shape_raise():
    with pytest.raises(InputError, match="pixel_size"):
        Outlines.from_polygons([make_blob_polygon(0)], pixel_size=0)
    with pytest.raises(InputError, match="one image"):
        Outlines.from_labels(np.zeros((2, 2, 9, 9), int))
