import numpy as np
import pytest
import shapely
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from shapespace.core.errors import InputError
from shapespace.distance.bam import compute_reference_distances
from shapespace.geometry.nodes import resample_polygons
from shapespace.geometry.polygons import Polygons, measure_polygons
from tests.geometry.cases import make_blob_polygon

SEEDS = st.integers(0, 10_000)


def compute_distance(a, b):
    return compute_reference_distances(*resample_polygons(Polygons.from_list([a, b])))


def test_nodes_match_shapely_interpolation():
    polygon = make_blob_polygon(1, vertex_count=15)
    ring = shapely.LinearRing(polygon)
    start_index = np.hypot(*(polygon - shapely.Polygon(ring).centroid.coords[0]).T).argmax()
    reversed_ring = shapely.LinearRing(np.roll(polygon[::-1], start_index + 1, axis=0))
    points = shapely.line_interpolate_point(reversed_ring, np.arange(512) / 512, normalized=True)
    expected = shapely.get_coordinates(points) @ [1, 1j] / ring.length
    nodes = resample_polygons(Polygons.from_list([polygon]))[0]
    assert_allclose(nodes, expected - expected.mean(), atol=1e-7)
    assert np.abs(np.fft.fft(nodes)).argmax() == 511


def test_measurements_match_shapely_far_from_origin():
    polygon = make_blob_polygon(2, centre=(1e7, -1e7))
    actual = measure_polygons(Polygons.from_list([polygon]), 0.5, 2)
    expected = shapely.Polygon(polygon * (0.5, 2))
    assert_allclose([actual.area[0], actual.perimeter[0]], [expected.area, expected.length])
    assert_allclose(np.ravel(actual[2:]), [*expected.centroid.coords[0], *expected.bounds], 0, 1e-6)


@given(SEEDS, st.floats(0, 7), st.floats(-3, 3), st.floats(-1e4, 1e4))
def test_distance_is_invariant_to_translation_rotation_and_scale(seed, angle, log_scale, shift):
    polygon = make_blob_polygon(seed)
    transformed = polygon @ [1, 1j] * np.exp(1j * angle) * 10**log_scale + shift * (1 - 2j)
    assert compute_distance(polygon, np.column_stack([transformed.real, transformed.imag])) < 1e-6


@given(SEEDS, st.integers(0, 19), st.booleans())
def test_distance_is_invariant_to_start_vertex_and_winding(seed, start, reverse):
    polygon = make_blob_polygon(seed, vertex_count=20)
    reordered = np.roll(polygon, start, axis=0)[:: -1 if reverse else 1]
    assert compute_distance(polygon, reordered) < 1e-6


@given(SEEDS, st.floats(0, 1))
def test_distance_is_invariant_to_duplicate_and_collinear_vertices(seed, fraction):
    polygon = make_blob_polygon(seed, vertex_count=20)
    collinear = polygon + fraction * (np.roll(polygon, -1, axis=0) - polygon)
    padded = np.stack([polygon, polygon, collinear], axis=1).reshape(-1, 2)
    assert compute_distance(polygon, np.vstack([padded, polygon[:1]])) < 1e-6


def test_resampling_preserves_chirality():
    assert compute_distance(make_blob_polygon(3), make_blob_polygon(3)[:, ::-1]) > 0.005


@pytest.mark.parametrize("polygon", [[], [(1, 1)] * 3, [(0, 0), (1, np.nan), (2, 2)]])
def test_zero_length_or_non_finite_polygon_raises(polygon):
    with pytest.raises(InputError, match="Polygon 1 has zero length"):
        resample_polygons(Polygons.from_list([make_blob_polygon(0), polygon]))
