import numpy as np
import pytest
import shapely
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import clone
from sklearn.exceptions import NotFittedError

import shapespace as ss
from tests.analysis.regions.cases import make_lobed_outlines
from tests.distance.cases import make_blobs, make_radial_outlines


@pytest.fixture(scope="module")
def outlines():
    return make_blobs(900)


@pytest.fixture(scope="module")
def exact_space(outlines):
    return ss.ShapeSpace().fit(outlines)


def correlate_columns(a, b):
    return np.array([np.corrcoef(x, y)[0, 1] for x, y in zip(a.T, b.T, strict=True)])


def compute_reference_map(outlines, bandwidth):
    """Return the bandwidth, eigenvalues and coordinates from a dense float64 eigendecomposition."""
    distances = ss.pairwise_distances(outlines).astype(float)
    bandwidth = bandwidth or np.median(distances[np.triu_indices(len(distances), 1)])
    affinities = np.exp(-(distances**2) / (2 * bandwidth))
    row_sums = affinities.sum(axis=1)
    values, vectors = np.linalg.eigh(affinities / np.sqrt(np.outer(row_sums, row_sums)))
    values, vectors = values[-2:-7:-1], vectors[:, -2:-7:-1]
    return bandwidth, values, values * vectors / np.sqrt(row_sums / row_sums.sum())[:, None]


@pytest.mark.parametrize(
    ("shape_count", "bandwidth"), [(7, None), (20, None), (600, None), (600, 2e-4)]
)
def test_exact_map_matches_dense_eigensolver(outlines, shape_count, bandwidth):
    space = ss.ShapeSpace(bandwidth=bandwidth).fit(outlines[:shape_count])
    bandwidth, values, coordinates = compute_reference_map(outlines[:shape_count], bandwidth)
    assert space.bandwidth_ == pytest.approx(bandwidth, rel=1e-3)
    assert_allclose(space.eigenvalues_, values, rtol=2e-3)
    signs = np.sign(correlate_columns(space.embedding_, coordinates))
    assert_allclose(space.embedding_ * signs / values, coordinates / values, atol=0.02)


def test_exact_map_matches_matlab_reference(shared_data):
    reference = np.load(shared_data / "reference" / "osteosarcoma.npz")
    space = ss.ShapeSpace().fit(ss.Outlines.from_nodes(reference["nodes"]))
    assert space.bandwidth_ == pytest.approx(reference["bandwidth"], rel=1e-3)
    assert_allclose(space.eigenvalues_, reference["eigenvalues"], rtol=2e-3)
    assert np.abs(correlate_columns(space.embedding_, reference["coordinates"])).min() >= 0.9999
    scales = space.embedding_.std(axis=0) / reference["coordinates"].std(axis=0)
    assert_allclose(scales, scales[0], rtol=2e-3)


def test_axis_signs_follow_elongation_and_solidity(outlines, exact_space):
    radii = np.abs(outlines.nodes)
    shapes = shapely.polygons([*outlines.polygons])
    solidity = shapely.area(shapes) / shapely.area(shapely.convex_hull(shapes))
    features = np.column_stack([-radii.min(axis=1) / radii.max(axis=1), solidity])
    assert (correlate_columns(exact_space.embedding_[:, :2], features) > 0.3).all()


def test_map_is_independent_of_row_order_and_thread_count(outlines, exact_space):
    order = np.random.default_rng(0).permutation(len(outlines))
    shuffled = ss.ShapeSpace().fit_transform(outlines[order])
    assert_allclose(
        shuffled / exact_space.eigenvalues_,
        exact_space.embedding_[order] / exact_space.eigenvalues_,
        atol=0.01,
    )
    with ss.use_workers(1):
        assert_array_equal(
            ss.ShapeSpace(random_state=5).fit_transform(outlines), exact_space.embedding_
        )


def test_landmark_map_approximates_exact_map_and_estimates_its_error(outlines, exact_space):
    space = ss.ShapeSpace(solver="landmarks", n_landmarks=400).fit(outlines)
    assert (space.solver_, space.n_landmarks_, exact_space.landmark_error_) == (
        "landmarks",
        400,
        None,
    )
    assert correlate_columns(space.embedding_, exact_space.embedding_).min() > 0.998
    assert_allclose(space.eigenvalues_, exact_space.eigenvalues_, rtol=0.03)
    scale = space.eigenvalues_ / exact_space.eigenvalues_
    error = (space.embedding_ / scale - exact_space.embedding_).std(
        axis=0
    ) / exact_space.embedding_.std(axis=0)
    assert error.max() / 2 < space.landmark_error_.max() < error.max() * 4
    assert_array_equal(clone(space).fit_transform(outlines), space.embedding_)


def test_auto_solver_uses_landmarks_above_exact_limit(outlines, monkeypatch):
    assert ss.ShapeSpace().fit(outlines[:50]).solver_ == "exact"
    monkeypatch.setattr("shapespace.distance.bam.BamMetric.max_exact_shapes", 49)
    assert ss.ShapeSpace().fit(outlines[:50]).solver_ == "landmarks"


@pytest.mark.parametrize("solver", ["exact", "landmarks"])
def test_transform_reproduces_fitted_coordinates(outlines, solver):
    space = ss.ShapeSpace(solver=solver, n_landmarks=300).fit(outlines)
    transformed = space.transform(outlines[:300])
    assert_allclose(
        transformed / space.eigenvalues_, space.embedding_[:300] / space.eigenvalues_, atol=2e-3
    )
    assert_allclose(space.transform(outlines[7]), transformed[7:8], atol=1e-12)


@pytest.mark.parametrize("solver", ["exact", "landmarks"])
def test_fewer_distinct_shapes_than_components_gives_finite_coordinates(outlines, solver):
    space = ss.ShapeSpace(solver=solver).fit(outlines[np.arange(60) % 3])
    assert np.isfinite(space.embedding_).all()
    assert np.abs(space.embedding_[:, 2:]).max() < 1e-3 * space.embedding_[:, 1].std()


@pytest.mark.parametrize(
    ("rows", "settings", "message"),
    [
        ([], {}, "no shapes"),
        ([0], {}, "Too few shapes.*is 1"),
        (range(5), {}, "at least 6"),
        ([0] * 9, {}, "identical"),
        ([0] * 40 + [1, 2], {}, "Most of the shapes are identical"),
        (range(9), {"solver": "fast"}, "no solver 'fast'"),
        (range(9), {"bandwidth": 0}, "positive"),
        (range(9), {"n_components": 0}, "1 or more"),
    ],
)
def test_invalid_fit_input_raises_input_error(outlines, rows, settings, message):
    with pytest.raises(ss.InputError, match=message):
        ss.ShapeSpace(**settings).fit(outlines[list(rows)])


def test_circles_of_different_sizes_are_identical():
    with pytest.raises(ss.InputError, match="identical"):
        ss.ShapeSpace().fit(make_radial_outlines(np.arange(1.0, 9)[:, None] * np.ones(512)))


def test_estimator_follows_scikit_learn_conventions(outlines):
    space = ss.ShapeSpace(n_components=2, reflection=True)
    with pytest.raises(NotFittedError):
        space.transform(outlines)
    assert clone(space).set_params(n_components=3).fit_transform(outlines[:30]).shape == (30, 3)


@pytest.mark.parametrize("bandwidth", [None, 1e-3])
def test_exact_map_is_independent_of_start_vectors(monkeypatch, bandwidth):
    outlines = ss.Outlines.concat([make_blobs(1000), make_lobed_outlines([9] * 2)])
    random_start = ss.ShapeSpace(bandwidth=bandwidth).fit(outlines)
    monkeypatch.setattr("shapespace.embedding.diffusion._WARM_START_SHAPES", 20)
    warm_start = ss.ShapeSpace(bandwidth=bandwidth).fit(outlines)
    assert_allclose(warm_start.eigenvalues_, random_start.eigenvalues_, rtol=1e-5)
    error = (warm_start.embedding_ - random_start.embedding_).std(
        axis=0
    ) / random_start.embedding_.std(axis=0)
    assert 0 < error.max() < 1e-3
