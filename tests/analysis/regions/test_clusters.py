import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import pdist, squareform
from sklearn.metrics import adjusted_rand_score

import shapespace as ss
from benchmarks.clusters import (
    assign_exemplars_with_sklearn,
    compute_dense_similarities,
    compute_loss,
)
from shapespace.analysis.regions import affinity_propagation
from shapespace.analysis.regions.clusters import (
    ClusterRegions,
    ExemplarHierarchy,
    affinity_clusters,
)
from tests.analysis.regions.cases import make_lobed_outlines
from tests.distance.cases import make_blobs


@pytest.fixture(scope="module")
def cells(shared_data):
    return ss.read_outlines(shared_data / "osteosarcoma" / "cells.txt")


def test_exemplars_match_scikit_learn_on_real_cells(cells):
    clusters, expected = (
        affinity_clusters(cells),
        assign_exemplars_with_sklearn(compute_dense_similarities(cells)),
    )
    assert clusters.converged
    assert_array_equal(clusters.exemplars, np.unique(expected))
    assert np.mean(clusters.exemplar_of == expected) > 0.995


def test_hierarchy_is_ward_linkage_of_similarity_correlations(cells):
    clusters, similarities = affinity_clusters(cells), compute_dense_similarities(cells)
    np.fill_diagonal(similarities, 1)
    expected = linkage(pdist(similarities[:, clusters.exemplars].T, "correlation"), "ward")
    assert_allclose(clusters.hierarchy.linkage[:, 2], expected[:, 2], rtol=0.02)
    assert (
        adjusted_rand_score(clusters.cut(4)[clusters.exemplars], fcluster(expected, 4, "maxclust"))
        == 1
    )


def test_clusters_larger_than_graph_degree_match_dense_loss():
    lobe_counts = np.repeat([2, 3, 5], [800, 60, 60])
    outlines = make_lobed_outlines(lobe_counts)
    clusters, similarities = affinity_clusters(outlines), compute_dense_similarities(outlines)
    dense_loss = compute_loss(similarities, assign_exemplars_with_sklearn(similarities))
    assert compute_loss(similarities, clusters.exemplar_of) <= 1.02 * dense_loss
    assert adjusted_rand_score(clusters.cut(3), lobe_counts) == 1


def test_rare_class_forms_cluster_when_sampling():
    outlines = ss.Outlines.concat([make_blobs(5994), make_lobed_outlines([9] * 6)])
    clusters = affinity_clusters(outlines, sample=1000)
    assert clusters.n_clustered == 1000
    assert_array_equal(np.flatnonzero(clusters.exemplar_of >= 5994), np.arange(5994, 6000))
    assert any(
        (clusters.cut(n_clusters) == clusters.cut(n_clusters)[-1]).sum() == 6
        for n_clusters in range(2, 13)
    )


@pytest.mark.parametrize("seed", range(4))
def test_rare_class_missing_from_sample_gets_exemplar(seed):
    outlines = ss.Outlines.concat([make_blobs(2980), make_lobed_outlines([9] * 20)])
    clusters = affinity_clusters(outlines, sample=30, random_state=seed)
    assert_array_equal(np.flatnonzero(clusters.exemplar_of >= 2980), np.arange(2980, 3000))


def test_duplicate_shapes_have_one_exemplar():
    outlines = make_lobed_outlines([2, 3, 5])[np.repeat([0, 1, 2], 20)]
    clusters = affinity_clusters(outlines)
    assert_array_equal(clusters.exemplar_of // 20, np.repeat([0, 1, 2], 20))
    assert len(clusters.exemplars) == 3
    assert_array_equal(affinity_clusters(outlines[:20]).cut(1), np.ones(20))


def test_clusters_are_independent_of_thread_count(monkeypatch):
    monkeypatch.setattr(affinity_propagation, "_EDGES_PER_TASK", 10_000)
    with ss.use_workers(1):
        single_threaded = affinity_clusters(make_blobs(150))
    with ss.use_workers(3):
        assert_array_equal(
            affinity_clusters(make_blobs(150)).exemplar_of, single_threaded.exemplar_of
        )


def test_non_convergence_warns(monkeypatch):
    monkeypatch.setattr(affinity_propagation, "MAX_ITERATIONS", 3)
    with pytest.warns(RuntimeWarning, match="did not converge"):
        clusters = affinity_clusters(make_blobs(40))
    assert not clusters.converged
    assert_array_equal(np.unique(clusters.exemplar_of), clusters.exemplars)


@pytest.mark.parametrize("tied", [False, True])
def test_cut_gives_requested_count_numbered_in_leaf_order(tied):
    distances = pdist(np.random.default_rng(0).normal(size=(20, 3)))
    hierarchy = ExemplarHierarchy.from_dissimilarities(
        squareform(np.ones_like(distances) if tied else distances)
    )
    assert_array_equal(hierarchy.renumber_leaves().order, np.arange(20))
    for n_clusters in range(1, 21):
        ordered_labels = hierarchy.cut(n_clusters)[hierarchy.order]
        assert_array_equal(ordered_labels, np.sort(ordered_labels))
        assert_array_equal(np.unique(ordered_labels), np.arange(n_clusters) + 1)
        assert_array_equal(hierarchy.renumber_leaves().cut(n_clusters), ordered_labels)
        if not tied:
            expected = fcluster(hierarchy.linkage, n_clusters, "maxclust")
            assert adjusted_rand_score(hierarchy.cut(n_clusters), expected) == 1


def test_new_shapes_are_assigned_to_cluster_of_their_class():
    outlines = make_lobed_outlines([2, 3, 5] * 20)
    clusters = ClusterRegions.fit(outlines, np.zeros((60, 2)), 3)
    labels = clusters.assign(outlines, None)
    assert_array_equal(labels, affinity_clusters(outlines).cut(3))
    assert_array_equal(clusters.assign(make_lobed_outlines([5, 2], seed=1), None), labels[[2, 0]])
    assert clusters.cut(2).names == ["Cluster 1", "Cluster 2"]


def test_invalid_arguments_raise_input_error():
    with pytest.raises(ss.InputError, match="at least 2 shapes"):
        affinity_clusters(make_blobs(1))
    with pytest.raises(ss.InputError, match="sample"):
        affinity_clusters(make_blobs(9), sample=1)
    with pytest.raises(ss.InputError, match="the number of exemplars"):
        affinity_clusters(make_blobs(9)).cut(10)
