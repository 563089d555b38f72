import numpy as np
import shapely
from numpy.testing import assert_array_equal

from shapespace.geometry.overlap import (
    are_within_distance,
    compute_bounding_boxes,
    compute_overlap_areas,
    find_intersecting_boxes,
)
from shapespace.geometry.polygons import Polygons, measure_polygons
from tests.geometry.cases import make_blob_polygon

CENTRES = np.random.default_rng(0).uniform(0, 150, (40, 2))
POLYGONS = Polygons.from_list(
    make_blob_polygon(seed, radius=8 + seed / 2, centre=centre)[:: (-1) ** seed]
    for seed, centre in enumerate(CENTRES)
)
MEASUREMENTS = measure_polygons(POLYGONS)
GEOMETRIES = np.array([shapely.Polygon(polygon) for polygon in POLYGONS])
FIRST, SECOND = np.triu_indices(40, 1)


def test_overlap_areas_match_shapely():
    expected = shapely.area(shapely.intersection(GEOMETRIES[FIRST], GEOMETRIES[SECOND]))
    errors = compute_overlap_areas(POLYGONS, MEASUREMENTS, FIRST, SECOND) - expected
    smaller_areas = np.minimum(MEASUREMENTS.area[FIRST], MEASUREMENTS.area[SECOND])
    assert (expected > 0).sum() > 50
    assert (np.abs(errors) < 0.02 * smaller_areas).all()


def test_are_within_distance_matches_shapely():
    distances = shapely.distance(GEOMETRIES[FIRST], GEOMETRIES[SECOND])
    actual = are_within_distance(POLYGONS, MEASUREMENTS, FIRST, SECOND, np.full(len(FIRST), 5.0))
    assert_array_equal(actual[distances > 0], distances[distances > 0] <= 5)


def test_boxes_intersect_only_within_same_plane():
    boxes, planes = compute_bounding_boxes(MEASUREMENTS), np.arange(40) % 3
    envelopes = shapely.envelope(GEOMETRIES)
    expected = shapely.intersects(envelopes[:, None], envelopes) & (planes[:, None] + 1 == planes)
    actual = find_intersecting_boxes(boxes, planes + 1, boxes, planes)
    assert set(zip(*actual, strict=True)) == set(zip(*np.nonzero(expected), strict=True))
