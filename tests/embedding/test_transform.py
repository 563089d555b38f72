import json
import pickle
from dataclasses import replace

import numpy as np
import pytest
import shapely
from numpy.testing import assert_allclose, assert_array_equal
from scipy import linalg

import shapespace as ss
from shapespace.core.errors import InputError
from shapespace.embedding import map_file
from tests.distance.cases import ANGLES, make_blobs, make_radial_outlines


@pytest.fixture(scope="module")
def outlines():
    return make_blobs(700)


@pytest.fixture(scope="module")
def new_outlines():
    return make_blobs(200, seed=1)


@pytest.fixture(scope="module")
def space(outlines):
    return ss.ShapeSpace().fit(outlines)


@pytest.fixture(scope="module")
def real_outlines(shared_data):
    outlines = ss.read_outlines(shared_data / "mdamb231" / "RoiSet.zip", min_frames=5)
    return outlines[np.random.default_rng(0).permutation(len(outlines))[:3300]]


@pytest.fixture(scope="module")
def real_space(real_outlines):
    return ss.ShapeSpace().fit(real_outlines[:3000])


def compute_relative_rms(actual, expected):
    return np.sqrt(np.mean((actual - expected) ** 2, axis=0)) / expected.std(axis=0)


def copy_with_placement(space, placement, **settings):
    return ss.ShapeSpace.from_state(*space.state()).set_params(placement=placement, **settings)


def test_held_out_transform_matches_joint_fit(real_outlines, real_space):
    fitted, joint = np.split(ss.ShapeSpace().fit(real_outlines).embedding_, [3000])
    transformed = real_space.transform(real_outlines[3000:])
    assert (compute_relative_rms(transformed, joint)[:2] < 0.05).all()
    # A refit rotates axes with similar eigenvalues. Estimate the rotation from the common shapes.
    rotation = linalg.orthogonal_procrustes(real_space.embedding_, fitted)[0]
    assert (compute_relative_rms(transformed @ rotation, joint) < 0.05).all()


@pytest.mark.parametrize("placement", ["nystrom", "knn", "pyramid"])
def test_transform_is_independent_of_batching(space, new_outlines, placement):
    space = copy_with_placement(space, placement)
    one_by_one = np.vstack([space.transform(new_outlines[row]) for row in range(4)])
    assert_allclose(one_by_one, space.transform(new_outlines)[:4], atol=1e-12)
    assert space.transform(new_outlines[:0]).shape == (0, 5)


@pytest.mark.parametrize("k", [1, 5, 12])
def test_knn_is_mean_of_nearest_shapes(space, outlines, new_outlines, k):
    nearest = np.argsort(ss.pairwise_distances(new_outlines, outlines), kind="stable")[:, :k]
    transformed = copy_with_placement(space, "knn", n_neighbours=k).transform(new_outlines)
    assert_allclose(transformed, space.embedding_[nearest].mean(axis=1))


def test_pyramid_matches_reference_implementation(space, outlines, new_outlines):
    def compute_weights(squared, bandwidth):
        weights = np.exp(-(squared - squared.min(axis=1, keepdims=True)) / bandwidth)
        return weights / weights.sum(axis=1, keepdims=True)

    fitted_squares, new_squares = (
        ss.pairwise_distances(a, outlines).astype(float) ** 2 for a in (outlines, new_outlines)
    )
    bandwidths = fitted_squares.max() / 2.0 ** np.arange(25)
    np.fill_diagonal(fitted_squares, np.inf)
    residual, terms, errors = space.embedding_, [], []
    for bandwidth in bandwidths:
        terms.append(compute_weights(new_squares, bandwidth) @ residual)
        residual = residual - compute_weights(fitted_squares, bandwidth) @ residual
        errors.append(np.mean(residual**2, axis=0))
    expected = np.cumsum(terms, axis=0)[np.argmin(errors, axis=0), :, range(5)].T
    assert (
        compute_relative_rms(
            copy_with_placement(space, "pyramid").transform(new_outlines), expected
        )
        < 1e-4
    ).all()


def test_invalid_placement_parameters_raise_input_error(space, new_outlines):
    for settings, message in [
        ({"placement": "spline"}, "nystrom, knn, pyramid"),
        ({"placement": "knn", "n_neighbours": 0}, "1 or more"),
        ({"placement": "knn", "n_neighbours": 701}, "only 700"),
    ]:
        with pytest.raises(InputError, match=message):
            copy_with_placement(space, **settings).transform(new_outlines)


@pytest.mark.parametrize("solver", ["exact", "landmarks"])
def test_novelty_flags_only_shapes_unlike_reference(outlines, new_outlines, solver):
    space = ss.ShapeSpace(solver=solver, n_landmarks=300).fit(outlines)
    star = make_radial_outlines(1 + 0.9 * np.cos(9 * ANGLES))
    assert space.novelty(star)["unlike_reference"].all()
    assert space.novelty(new_outlines)["unlike_reference"].mean() < 0.05


def test_novelty_threshold_excludes_frames_of_same_track(outlines):
    cells = outlines[:200]
    frames = cells[np.repeat(np.arange(200), 2)]
    frames = replace(frames, table=frames.table.assign(track=np.arange(400) // 2))
    thresholds = [ss.ShapeSpace().fit(shapes).novelty_threshold_ for shapes in (cells, frames)]
    assert thresholds[1] == pytest.approx(thresholds[0], rel=1e-3)
    one_track = replace(cells, table=cells.table.assign(track=1))
    assert ss.ShapeSpace().fit(one_track).novelty_threshold_ == thresholds[0]


@pytest.mark.parametrize("dimension_count", [1, 2, 5])
def test_inverse_transform_round_trips_real_points(real_outlines, real_space, dimension_count):
    points = real_space.transform(real_outlines[3000:3040])[:, :dimension_count]
    shapes = real_space.inverse_transform(points)
    errors = np.abs(real_space.transform(shapes)[:, :dimension_count] - points) / points.std(axis=0)
    assert np.median(errors) < 0.02
    assert np.quantile(errors.max(axis=1), 0.9) < 0.15
    assert_allclose(shapes.table["perimeter"], 1, atol=0.01)
    assert all(shapely.Polygon(xy).is_valid for xy in shapes.polygons)
    assert real_space.novelty(shapes)["unlike_reference"].mean() <= 0.05


def test_inverse_transform_returns_simple_curves_across_a_real_map(real_space):
    coordinates = real_space.embedding_[:, :2]
    rng = np.random.default_rng(0)
    points = rng.uniform(coordinates.min(axis=0), coordinates.max(axis=0), (60, 2))
    nodes = real_space.inverse_transform(points).nodes
    assert shapely.is_simple(shapely.linearrings(nodes.real, nodes.imag)).all()


def test_inverse_transform_handles_distant_points_and_minimal_maps(space):
    assert not space.novelty(space.inverse_transform([0, 0]))["unlike_reference"].any()
    assert np.isfinite(space.inverse_transform([[5, -5], [np.nan, 0]]).nodes).all()
    assert len(space.inverse_transform(np.empty((0, 2)))) == 0
    minimal_space = ss.ShapeSpace(1).fit(make_blobs(2))
    assert_allclose(
        minimal_space.transform(minimal_space.inverse_transform([0])),
        0,
        atol=minimal_space.embedding_.std() / 20,
    )
    for points in [0] * 6, [np.nan], [np.inf, 0]:
        with pytest.raises(InputError, match="points"):
            space.inverse_transform(points)


@pytest.mark.parametrize("solver", ["exact", "landmarks"])
def test_state_and_pickle_round_trips_are_lossless(outlines, new_outlines, solver):
    space = ss.ShapeSpace(np.int64(3), solver=solver, n_landmarks=200, reflection=True)
    arrays, metadata = space.fit(outlines[:400]).state()
    shape = space.inverse_transform([0, 0]).nodes
    restored = ss.ShapeSpace.from_state(arrays, json.loads(json.dumps(metadata)))
    for duplicate in restored, pickle.loads(pickle.dumps(space)):
        assert duplicate.get_params() == space.get_params()
        assert_array_equal(duplicate.transform(new_outlines), space.transform(new_outlines))
        assert_array_equal(duplicate.inverse_transform([0, 0]).nodes, shape)
        assert duplicate.novelty_threshold_ == space.novelty_threshold_


def test_saved_map_is_small_and_preserves_transform(real_outlines, real_space, tmp_path):
    path, extras = tmp_path / "cells.map", {"régions/a": b"\x00\xff", "empty": b""}
    reported_error = real_space.save(path, extras=extras)
    loaded = ss.ShapeSpace.load(path)
    assert path.stat().st_size < 2e6
    assert loaded.extras_ == extras
    assert_allclose(loaded.embedding_, real_space.embedding_, rtol=1e-6)
    error = compute_relative_rms(
        loaded.transform(real_outlines[3000:]), real_space.transform(real_outlines[3000:])
    )
    assert max(*error, *reported_error) < 0.02
    assert loaded.novelty(real_outlines[3000:])["unlike_reference"].mean() < 0.04
    assert_allclose(loaded.transform(loaded.inverse_transform([0]))[0, 0], 0, atol=1e-3)


@pytest.mark.parametrize("solver", ["exact", "landmarks"])
def test_small_map_is_saved_completely_and_saving_is_idempotent(
    outlines, new_outlines, solver, tmp_path
):
    space = ss.ShapeSpace(solver=solver, n_landmarks=300).fit(outlines)
    space.save(tmp_path / "a", extras={"regions": b"grid"})
    ss.ShapeSpace.load(tmp_path / "a").save(tmp_path / "b")
    first, second = (ss.ShapeSpace.load(tmp_path / name) for name in "ab")
    assert (
        compute_relative_rms(first.transform(new_outlines), space.transform(new_outlines)) < 0.005
    ).all()
    assert_array_equal(second.transform(new_outlines), first.transform(new_outlines))
    assert second.extras_ == {"regions": b"grid"}


def test_invalid_map_files_raise_input_error(space, tmp_path, monkeypatch):
    space.save(tmp_path / "valid")
    (tmp_path / "truncated").write_bytes((tmp_path / "valid").read_bytes()[:5000])
    np.savez(tmp_path / "other.npz", values=[1])
    with monkeypatch.context() as patch:
        patch.setattr(map_file, "FORMAT_VERSION", map_file.FORMAT_VERSION + 1)
        space.save(tmp_path / "newer")
    cases = {
        "truncated": "corrupt",
        "other.npz": "not a saved map",
        "newer": "Upgrade",
        "missing": "path",
    }
    for name, message in cases.items():
        with pytest.raises(InputError, match=f"{name}.*{message}"):
            ss.ShapeSpace.load(tmp_path / name)
    with pytest.raises(InputError, match="another path"):
        space.save(tmp_path / "missing_directory" / "map")
