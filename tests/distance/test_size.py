import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import shapespace as ss
from tests.distance.cases import ANGLES, make_sized_blobs


def test_distance_between_circles_equals_radius_difference():
    circle = np.column_stack([np.cos(ANGLES), np.sin(ANGLES)])
    circles = ss.Outlines.from_polygons([10 * circle, 16 * circle, 40 * circle], pixel_size=0.5)
    bam_matrix = ss.pairwise_distances(circles, keep_size=True)
    assert_allclose(bam_matrix, [[0, 3, 15], [3, 0, 12], [15, 12, 0]], rtol=1e-3)
    elastic_matrix = ss.pairwise_distances(circles, metric="elastic", keep_size=True)
    assert_allclose(elastic_matrix / elastic_matrix[0, 1], bam_matrix / 3, rtol=1e-3)


@pytest.mark.parametrize("metric", ["bam", "elastic"])
def test_distances_are_in_length_unit(metric):
    options = {"metric": metric, "keep_size": True}
    uncalibrated, calibrated = make_sized_blobs(30), make_sized_blobs(30, 0.01)
    matrix = ss.pairwise_distances(calibrated, **options)
    assert_allclose(matrix, ss.pairwise_distances(uncalibrated, **options) * 0.01, rtol=1e-3)
    neighbours = ss.nearest_shapes(calibrated[:5], calibrated[5:], k=1, **options)
    assert_array_equal(neighbours.rows[:, 0], matrix[:5, 5:].argmin(axis=1))
    assert_allclose(neighbours.distances[:, 0], matrix[:5, 5:].min(axis=1), rtol=1e-3)


def test_mixed_length_units_raise():
    uncalibrated, calibrated = make_sized_blobs(8), make_sized_blobs(8, 0.5)
    with pytest.raises(ss.InputError, match="px and µm"):
        ss.pairwise_distances(uncalibrated, calibrated, keep_size=True)
    with pytest.raises(ss.InputError, match="px and µm"):
        ss.nearest_shapes(ss.Outlines.concat([uncalibrated, calibrated]), keep_size=True)
