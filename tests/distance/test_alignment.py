import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import shapespace as ss
from shapespace.distance.alignment import align_to_mean
from shapespace.distance.bam import compute_reference_distances
from shapespace.geometry.nodes import mirror_nodes
from tests.distance.cases import make_blobs

L_SHAPE = ss.Outlines.from_polygons([[(0, 0), (9, 0), (9, 4), (7, 4), (7, 1.5), (0, 2)]]).nodes[0]


def make_rotated_copies(nodes, count, seed=0):
    rng = np.random.default_rng(seed)
    rotations = np.exp(2j * np.pi * rng.random(count))
    copies = [rotation * np.roll(nodes, rng.integers(512)) for rotation in rotations]
    return np.array(copies, np.complex64)


@pytest.mark.parametrize("mirrored", [False, True])
def test_alignment_recovers_known_transform(mirrored):
    target = make_blobs(1)
    nodes = np.roll(target.nodes, 40) * np.exp(-0.7j)
    transformed = ss.Outlines.from_nodes(mirror_nodes(nodes) if mirrored else nodes)
    alignment = ss.align_shapes(transformed, target, reflection=True)
    assert (alignment.shift[0], alignment.mirrored[0]) == (40, mirrored)
    assert alignment.angle[0] == pytest.approx(0.7)
    assert_allclose(alignment.nodes, target.nodes, atol=1e-6)


def test_alignment_residual_equals_bam_distance():
    a, b = make_blobs(9), make_blobs(9, seed=1)
    assert_allclose(ss.align_shapes(a, b).distance, compute_reference_distances(a.nodes, b.nodes))


@pytest.mark.parametrize("count", [1, 2, 1200])
def test_mean_of_rotated_copies_equals_chiral_shape(count):
    mean = ss.mean_shape(ss.Outlines.from_nodes(make_rotated_copies(L_SHAPE, count))).nodes
    assert compute_reference_distances(mean, L_SHAPE) < 1e-3
    assert compute_reference_distances(mean, mirror_nodes(L_SHAPE)) > 0.02


def test_mean_shape_aligns_mirror_images_only_with_reflection():
    nodes = [make_rotated_copies(L_SHAPE, 6), make_rotated_copies(mirror_nodes(L_SHAPE), 5)]
    outlines = ss.Outlines.from_nodes(np.vstack(nodes))
    reflected_mean = ss.mean_shape(outlines, reflection=True).nodes
    default_mean = ss.mean_shape(outlines).nodes
    assert compute_reference_distances(reflected_mean, L_SHAPE, reflection=True) < 1e-3
    assert compute_reference_distances(default_mean, L_SHAPE, reflection=True) > 0.005


def test_mean_converges_and_has_lower_squared_error_than_medoid():
    outlines = make_blobs(60)
    aligned = align_to_mean(outlines.nodes, reflection=False)
    mean = aligned.mean(axis=0)
    optimal_error = np.square(compute_reference_distances(outlines.nodes, mean)).mean()
    assert np.square(np.abs(aligned - mean)).mean() == pytest.approx(optimal_error, rel=1e-3)
    assert optimal_error < np.square(ss.pairwise_distances(outlines)).mean(axis=1).min()


def test_mean_nodes_averages_each_group_separately():
    outlines = make_blobs(30)
    labels = np.resize([2, 0, -1], 30)
    means = ss.mean_nodes(outlines.nodes, labels, n_labels=4)
    assert np.isnan(means).all(axis=1).tolist() == [False, True, False, True]
    assert_array_equal(means[2], ss.mean_shape(outlines[labels == 2]).nodes[0])


def test_empty_outlines_and_invalid_labels_raise():
    with pytest.raises(ss.InputError, match="no shapes"):
        ss.mean_shape(make_blobs(3)[:0])
    with pytest.raises(ss.InputError, match=r"labels must be integers of shape \(3,\)"):
        ss.mean_nodes(make_blobs(3).nodes, [0, 1])
