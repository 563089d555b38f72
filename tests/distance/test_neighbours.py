import numpy as np
import pytest
from numpy.testing import assert_array_equal

import shapespace as ss
from tests.distance.cases import (
    assert_within_bam_tolerance,
    make_blobs,
    make_near_duplicates,
    make_noisy_ellipses,
)


def test_neighbours_match_sorted_distance_matrix():
    outlines = make_blobs(600)
    matrix = ss.pairwise_distances(outlines)
    np.fill_diagonal(matrix, np.inf)
    neighbours = ss.nearest_shapes(outlines, k=7)
    assert_array_equal(neighbours.rows, np.argsort(matrix, kind="stable")[:, :7])
    assert_array_equal(neighbours.distances, np.sort(matrix)[:, :7])


def test_neighbours_in_reference_match_sorted_distance_matrix():
    queries, reference = make_blobs(20, seed=1), make_blobs(300)
    matrix = ss.pairwise_distances(queries, reference, reflection=True)
    neighbours = ss.nearest_shapes(queries, reference, k=300, reflection=True)
    assert_array_equal(neighbours.rows, np.argsort(matrix, kind="stable"))


def test_k_above_candidate_count_raises():
    with pytest.raises(ss.InputError, match="from 1 to 3"):
        ss.nearest_shapes(make_blobs(4), k=4)


@pytest.mark.parametrize("reflection", [False, True])
def test_pruned_search_matches_exhaustive_search(monkeypatch, reflection):
    batches = [make_blobs(2100), make_near_duplicates(60), make_noisy_ellipses(60)]
    outlines = ss.Outlines.concat(batches)
    for queries, reference in (outlines, None), (outlines[::40], outlines):
        exhaustive = ss.nearest_shapes(queries, reference, reflection=reflection)
        with monkeypatch.context() as patch:
            patch.setattr("shapespace.distance.neighbours._PRUNING_THRESHOLD", 0)
            pruned = ss.nearest_shapes(queries, reference, reflection=reflection)
        assert_within_bam_tolerance(pruned.distances, exhaustive.distances)
        assert (pruned.rows == exhaustive.rows).mean() > 0.98
