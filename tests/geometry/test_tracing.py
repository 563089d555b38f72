import numpy as np
import pytest
import shapely
from numpy.testing import assert_allclose
from skimage.measure import find_contours

from shapespace.geometry.polygons import measure_polygons
from shapespace.geometry.tracing import trace_contours, trace_objects
from tests.geometry.cases import (
    compute_tracing_errors,
    load_osteosarcoma_polygons,
    make_disc_mask,
    make_ground_truth_cells,
)


@pytest.mark.parametrize("seed", range(4))
def test_contours_of_random_labels_match_marching_squares(seed):
    labels = np.random.default_rng(seed).integers(0, 2 + seed, (17, 23))
    contours = trace_contours(labels)
    for label in range(1, 2 + seed):
        has_label = contours.label == label
        expected = find_contours(np.pad(labels == label, 1), 0.5, fully_connected="high")
        assert {frozenset(map(tuple, ring)) for ring in contours.polygons.take(has_label)} == {
            frozenset(map(tuple, ring[:, ::-1] - 1)) for ring in expected
        }
        assert contours.pixel_count[has_label].sum() == (labels == label).sum()


@pytest.mark.parametrize("radius", [6, 10, 20, 60])
def test_traced_disc_has_expected_area_perimeter_and_centroid(radius):
    mask = make_disc_mask(70.3, 69.8, radius, (140, 140))
    actual = measure_polygons(trace_objects(mask).polygons)
    assert_allclose(actual.area, mask.sum(), rtol=0.01)
    assert_allclose(actual.perimeter, 2 * np.pi * radius, rtol=0.02)
    assert_allclose([actual.x[0], actual.y[0]], [70.3, 69.8], atol=0.15)


@pytest.mark.parametrize("slope", [0, 0.4, 1])
def test_smoothing_preserves_one_pixel_wide_tail(slope):
    mask = make_disc_mask(20, 20, 10)
    x = np.arange(20, 56)
    mask[np.rint(20 + slope * (x - 20)).astype(int), x] = True
    outline = shapely.Polygon(trace_objects(mask).polygons[0])
    assert outline.is_valid
    assert outline.bounds[2] == pytest.approx(55.5, abs=0.4)


@pytest.mark.parametrize("blur_px", [2, 3, 5])
@pytest.mark.parametrize(("scale", "max_error"), [(1, 0.0028), (0.5, 0.003)])
def test_traced_cells_match_ground_truth(shared_data, blur_px, scale, max_error):
    polygons = load_osteosarcoma_polygons(shared_data)[::5]
    cells = make_ground_truth_cells(polygons, blur_px=blur_px, scale=scale)
    assert np.median(compute_tracing_errors(cells)) <= max_error
