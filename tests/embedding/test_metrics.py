"""ShapeSpace and downstream analyses with the elastic metric and with ``keep_size``."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import shapespace as ss
from shapespace.core.errors import InputError
from tests.distance.cases import make_sized_blobs


@pytest.fixture(scope="module")
def outlines():
    return make_sized_blobs(240, 0.5)


@pytest.fixture(scope="module", params=[("elastic", False), ("elastic", True), ("bam", True)])
def space(request, outlines):
    metric, keep_size = request.param
    return ss.ShapeSpace(2, metric=metric, keep_size=keep_size).fit(outlines)


def compute_max_relative_error(actual, expected, space):
    return np.max(np.sqrt(np.mean((actual - expected) ** 2, 0)) / space.embedding_.std(axis=0))


def test_first_coordinate_is_size_with_keep_size_and_otherwise_elongation(space, outlines):
    feature = "perimeter" if space.keep_size else "axis_ratio"
    values = ss.measure_features(outlines)[feature]
    assert abs(np.corrcoef(values, space.embedding_[:, 0])[0, 1]) > 0.85


def test_default_bandwidth_depends_on_metric(space, outlines):
    distances = ss.pairwise_distances(space.compared(outlines), metric=space.metric)
    median = np.median(distances[np.triu_indices(len(outlines), 1)])
    expected = median if space.metric == "bam" else 20 * median**2
    assert space.bandwidth_ == pytest.approx(expected, rel=1e-3)


def test_map_is_independent_of_length_unit(space):
    rescaled = ss.ShapeSpace(**space.get_params()).fit_transform(make_sized_blobs(240, 1e-4))
    assert compute_max_relative_error(rescaled, space.embedding_, space) < 1e-3


def test_landmark_map_matches_exact_map(space, outlines):
    landmark_space = ss.ShapeSpace(
        **space.get_params() | {"solver": "landmarks", "n_landmarks": 150}
    )
    for actual, exact in zip(
        landmark_space.fit_transform(outlines).T, space.embedding_.T, strict=True
    ):
        assert np.corrcoef(actual, exact)[0, 1] > 0.98


def test_saved_map_transforms_with_fitted_scale(space, outlines, tmp_path):
    largest_rows = np.argsort(outlines.table["perimeter"].to_numpy())[-20:]
    space.save(tmp_path / "cells.map")
    for fitted in space, ss.ShapeSpace.load(tmp_path / "cells.map"):
        assert (
            compute_max_relative_error(
                fitted.transform(outlines[largest_rows]), space.embedding_[largest_rows], space
            )
            < 0.01
        )
        assert not fitted.novelty(outlines[largest_rows])["unlike_reference"].any()


def test_inverse_transform_round_trips(space, outlines):
    shapes = space.inverse_transform(space.embedding_[:6])
    assert compute_max_relative_error(space.transform(shapes), space.embedding_[:6], space) < 0.1
    if space.keep_size:
        measured = ss.measure_features(shapes)[["area", "perimeter"]]
        assert_allclose(measured, shapes.table[["area", "perimeter"]], rtol=1e-4)
        assert_allclose(measured["perimeter"], outlines.table["perimeter"][:6], rtol=0.15)


def test_clusters_and_means_accept_scaled_outlines(space, outlines):
    scaled = space.compared(outlines)
    exemplars = ss.affinity_clusters(scaled, metric=space.metric).exemplar_of
    sizes = np.log(outlines.table["perimeter"].to_numpy())
    assert (np.corrcoef(sizes, sizes[exemplars])[0, 1] > 0.7) == space.keep_size
    means = ss.mean_shape(scaled), ss.mean_shape(outlines)
    assert ss.pairwise_distances(*means)[0, 0] < 0.01


def test_length_units_are_validated_only_with_keep_size(outlines):
    pixel_outlines = make_sized_blobs(8)
    assert ss.ShapeSpace().fit(outlines).compared(pixel_outlines) is pixel_outlines
    with pytest.raises(InputError, match="keeps size in µm, but these shapes are in px"):
        ss.ShapeSpace(keep_size=True).fit(outlines).transform(pixel_outlines)
    with pytest.raises(InputError, match="px and µm"):
        ss.ShapeSpace(keep_size=True).fit(ss.Outlines.concat([outlines, pixel_outlines]))
