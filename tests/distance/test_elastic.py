import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import shapespace as ss
from benchmarks.comparison import read_silhouettes, score_retrieval
from shapespace.distance.elastic import ElasticMetric
from shapespace.distance.pairwise import compute_paired_distances
from shapespace.geometry.nodes import mirror_nodes
from tests.distance.cases import (
    make_blobs,
    make_near_circles,
    make_near_duplicates,
    make_noisy_ellipses,
    make_rippled_ellipses,
)

parametrize_reflection = pytest.mark.parametrize("reflection", [False, True])


def compute_elastic_matrix(a, b=None, reflection=False):
    return ss.pairwise_distances(a, b, metric="elastic", reflection=reflection)


def compute_kernel_and_reference_matrices(outlines, reflection):
    a, b = outlines[:2], outlines[2:]
    expected = [
        [ss.compute_elastic_reference_distance(u, v, reflection=reflection) for v in b.nodes]
        for u in a.nodes
    ]
    return compute_elastic_matrix(a, b, reflection), np.array(expected)


@parametrize_reflection
@pytest.mark.parametrize(
    "make_outlines", [make_blobs, make_noisy_ellipses, make_rippled_ellipses, make_near_duplicates]
)
def test_kernel_matches_reference(make_outlines, reflection):
    actual, expected = compute_kernel_and_reference_matrices(make_outlines(11), reflection)
    assert_allclose(actual, expected, atol=1e-6, rtol=1e-5)


@parametrize_reflection
def test_rounding_rarely_changes_start_point_of_near_circles(reflection):
    actual, expected = compute_kernel_and_reference_matrices(make_near_circles(17), reflection)
    assert np.isclose(actual, expected, atol=1e-6, rtol=1e-5).mean() >= 0.9
    assert_allclose(actual, expected, rtol=0.1)


@parametrize_reflection
def test_distance_is_independent_of_order_batch_and_thread_count(reflection):
    outlines = make_blobs(270)
    matrix = compute_elastic_matrix(outlines, reflection=reflection)
    assert_array_equal(matrix, matrix.T)
    assert not matrix.diagonal().any()
    a, b = outlines[:7], outlines[250:]
    with ss.use_workers(1):
        assert_array_equal(compute_elastic_matrix(a, b, reflection), matrix[:7, 250:])
    assert_array_equal(compute_elastic_matrix(b, a, reflection), matrix[250:, :7])
    metric, first, second = ElasticMetric(reflection), np.array([3, 269, 5]), np.array([260, 1, 4])
    assert_array_equal(
        compute_paired_distances(metric, outlines.nodes, first, second), matrix[first, second]
    )
    assert matrix.max() <= metric.compute_upper_bound(metric.prepare_block(outlines.nodes))


@parametrize_reflection
def test_distance_is_invariant_to_pose_start_point_and_winding(reflection):
    outlines, rng = make_blobs(20), np.random.default_rng(0)
    reordered = [np.roll(row, rng.integers(512))[:: rng.choice([-1, 1])] for row in outlines.nodes]
    transformed = np.array(reordered) * np.exp(7j * rng.random((20, 1))) + (0.3 - 0.1j)
    assert_allclose(
        compute_elastic_matrix(outlines, ss.Outlines.from_nodes(transformed), reflection),
        compute_elastic_matrix(outlines, reflection=reflection),
        atol=2e-6,
    )


@pytest.mark.parametrize(
    "corners", [[0, 4, 4 + 1j, 1j], [0, 2, 1 + 3j], np.exp(2j * np.pi * np.arange(3) / 3)]
)
def test_symmetric_polygons_match_transformed_copies(corners):
    copies = [np.roll(corners, k) * (k + 1) * np.exp(1j * k) + 10 * k for k in range(8)]
    outlines = ss.Outlines.from_polygons([np.column_stack([z.real, z.imag]) for z in copies])
    assert compute_elastic_matrix(outlines).max() < 1e-3


def test_mirror_images_match_only_with_reflection():
    outlines = make_blobs(20)
    mirrored = ss.Outlines.from_nodes(mirror_nodes(outlines.nodes))
    assert compute_elastic_matrix(outlines, mirrored).diagonal().min() > 0.01
    assert_allclose(
        compute_elastic_matrix(outlines, mirrored, reflection=True),
        compute_elastic_matrix(outlines, reflection=True),
        atol=2e-6,
    )


def test_empty_and_single_shape_inputs():
    outlines = make_blobs(3)
    assert compute_elastic_matrix(outlines[:0], outlines).shape == (0, 3)
    assert compute_elastic_matrix(outlines[:1]).tolist() == [[0]]


def test_silhouette_retrieval_is_more_accurate_than_bam(shared_data):
    outlines, classes = read_silhouettes(shared_data)
    elastic_matrix = compute_elastic_matrix(outlines, reflection=True)
    bam_matrix = ss.pairwise_distances(outlines, reflection=True)
    for queries in classes >= 0, classes % 2 == 1:
        nearest_accuracy, top_40_recall = score_retrieval(elastic_matrix, classes, queries)
        assert nearest_accuracy >= 0.98
        assert top_40_recall >= max(0.87, score_retrieval(bam_matrix, classes, queries)[1] + 0.05)
