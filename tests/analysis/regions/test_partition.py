import json
from dataclasses import asdict

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist

import shapespace as ss
from shapespace.analysis.regions.geometric import DrawnRegion, GridRegions
from shapespace.analysis.regions.partition import assign_regions, find_regions
from shapespace.analysis.regions.som import SomRegions
from tests.analysis.regions.cases import make_lobed_outlines

SQUARE = [[0, 0], [2, 0], [2, 2], [0, 2]]


def test_grid_assigns_edges_to_lower_cell_and_clamps_outside_points():
    grid = GridRegions.fit([[0, 0], [4, 2]])
    points = [[0, 0], [1, 1], [1.01, 1], [1, 1.01], [4, 2], [-9, 9], [9, -9]]
    assert_array_equal(grid.assign(None, points), [1, 1, 2, 5, 8, 5, 4])


def test_one_dimensional_grid_has_one_row():
    grid = GridRegions.fit([[0], [4]])
    assert len(grid.names) == 4
    assert_array_equal(grid.assign(None, [[0.5], [3.5]]), [1, 4])


def test_som_recovers_clusters_numbered_along_first_coordinate():
    centres = np.array([[-3, -2, 0], [-2, 2, 0], [2, -2, 1], [3, 2, 0]])
    true_labels = np.arange(30_000) % 4
    points = centres[true_labels] + np.random.default_rng(0).normal(0, 0.2, (30_000, 3))
    som = SomRegions.fit(points)
    assert_array_equal(som.assign(None, points), true_labels + 1)
    assert_allclose(som.weights, centres, atol=0.02)
    assert_array_equal(SomRegions.fit(points).weights, som.weights)


@pytest.mark.parametrize(
    ("n_columns", "n_rows", "n_coordinates"), [(1, 1, 5), (2, 2, 1), (1, 5, 2), (4, 3, 5)]
)
def test_som_nodes_converge_to_means_of_their_shapes(n_columns, n_rows, n_coordinates):
    points = np.random.default_rng(1).normal(size=(700, n_coordinates)) / np.arange(
        1, n_coordinates + 1
    )
    som = SomRegions.fit(points, n_columns, n_rows)
    labels = som.assign(None, points)
    assert_array_equal(labels, cdist(points, som.weights).argmin(axis=1) + 1)
    means = [points[labels == k + 1].mean(axis=0) for k in range(n_columns * n_rows)]
    assert_allclose(som.weights, means, atol=1e-9)


def test_drawn_region_uses_its_coordinates_and_round_trips_through_json():
    region = DrawnRegion("tails", np.array(SQUARE), 3, 1)
    assert DrawnRegion(**json.loads(json.dumps(asdict(region)))) == region
    assert_array_equal(region.assign(None, [[1, 9, 1], [2, 9, 0], [1, 1, 3]]), [1, 1, 0])
    with pytest.raises(ss.InputError, match="at least 3 coordinates"):
        region.contains([[1, 1]])


def test_self_intersecting_region_contains_all_enclosed_faces():
    star = np.exp(4j * np.pi * np.arange(5) / 5)
    region = DrawnRegion("star", np.column_stack([star.real, star.imag]))
    assert_array_equal(region.contains([[0, 0], [0.8, 0], [-0.7, 0]]), [True, True, False])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((" ", SQUARE), "needs a name"),
        (("a", SQUARE[:2]), "three or more"),
        (("a", [[0, 0], [1, 1], [2, 2]]), "encloses nothing"),
        (("a", [[1, 1]] * 3), "encloses nothing"),
        (("a", SQUARE, 2, 2), "two different"),
    ],
)
def test_invalid_drawn_region_raises_input_error(arguments, message):
    with pytest.raises(ss.InputError, match=message):
        DrawnRegion(*arguments)


@pytest.fixture(scope="module")
def fitted_case():
    outlines = make_lobed_outlines([2, 3, 5] * 30)
    coordinates = ss.ShapeSpace().fit_transform(outlines)
    return find_regions(outlines, coordinates, ss.RegionOptions(clusters=3)), outlines, coordinates


def test_assign_regions_computes_fractions_and_mean_shapes(fitted_case):
    _, outlines, coordinates = fitted_case
    bounding_square = 9 * (np.array(SQUARE) - 1)
    drawn = [DrawnRegion("area", bounding_square), DrawnRegion("far", bounding_square + 99)]
    regions = assign_regions(*fitted_case, drawn)
    assert list(regions.columns)[3:] == ["exemplar", "in_area", "in_far"]
    fractions = regions.summary.groupby("kind", sort=False)["share"].sum()
    assert_allclose(fractions, [1, 1, 1, 1, 1, 1, 0])
    assert_array_equal(np.isnan(regions.averages[:, 0]), regions.summary["shapes"] == 0)
    averages = ss.Outlines.from_nodes(regions.select_kind("cluster")[1])
    nearest = ss.pairwise_distances(outlines, averages).argmin(axis=1)
    assert_array_equal(nearest + 1, regions.columns["cluster"])
    with pytest.raises(ss.InputError, match="same name"):
        assign_regions(*fitted_case, drawn * 2)
    with pytest.raises(ss.InputError, match="rows of coordinates"):
        find_regions(outlines, coordinates[1:])


def test_assignment_is_independent_of_other_shapes(fitted_case):
    fitted, outlines, coordinates = fitted_case
    subset = assign_regions(fitted, outlines[:2], coordinates[:2])
    assert subset.columns.equals(assign_regions(*fitted_case).columns[:2])
