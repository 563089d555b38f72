import inspect
import re
from pathlib import Path

import numpy as np
import pytest
import shapely
from matplotlib.colors import Normalize
from matplotlib.figure import Figure
from numpy.testing import assert_allclose

import shapespace as ss
from shapespace.plots import (
    MapView,
    compute_density,
    plot_density,
    plot_distribution,
    plot_measure,
    plot_outlines,
    plot_spectrum,
)
from shapespace.plots.view import orient_outlines


@pytest.fixture
def ax():
    return Figure((10, 6)).subplots()


def sample_coordinates(count):
    return np.random.default_rng(0).normal(size=(count, 3)) * [3, 1, 0.1]


def test_every_plot_function_is_public_documented_and_takes_axes():
    sources = [path.read_text("utf-8") for path in Path(ss.plots.__file__).parent.glob("*.py")]
    names = [name for source in sources for name in re.findall(r"(?m)^def (plot_\w+)", source)]
    assert sorted(names) == sorted(name for name in ss.plots.__all__ if name.startswith("plot_"))
    manual = (Path(__file__).parents[2] / "docs" / "plots.md").read_text("utf-8")
    for name in names:
        function = getattr(ss.plots, name)
        assert inspect.signature(function).parameters["ax"].kind is inspect.Parameter.KEYWORD_ONLY
        assert "Parameters\n----------" in inspect.getdoc(function), name
        assert f"`{name}" in manual


@pytest.mark.parametrize("count", [30, 5000])
def test_view_limits_exclude_an_outlier(count):
    coordinates = sample_coordinates(count)
    coordinates[7] = 1e4
    view = MapView.of(coordinates, [3, 2, 1])
    assert not view.inside[7]
    assert view.inside.mean() > 0.9
    assert np.abs(view.limits).max() < 20


def test_axis_labels_give_eigenvalue_fractions_of_the_computed_coordinates(ax):
    plot_density(MapView.of(sample_coordinates(50), [6, 3, 1, 0.5]), ax=ax)
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("Coordinate 1 (60%)", "Coordinate 2 (30%)")


def test_density_peaks_at_a_cluster_of_shapes():
    coordinates = sample_coordinates(4000)
    coordinates[:2000, :2] = 4, -1.5
    view = MapView.of(coordinates, [3, 2, 1])
    density = compute_density(view)
    row, column = np.unravel_index(density.argmax(), density.shape)
    peak_position = np.array([column, row]) / density.shape[::-1]
    assert_allclose(peak_position, view.normalize_points([0])[0], atol=0.011)
    assert density.sum() == pytest.approx(view.inside.mean())


def test_measure_is_averaged_per_bin(ax):
    view = MapView.of(np.array([[0, 0], [0, 0], [1, 0], [0, 1]]), [2, 1])
    image = plot_measure(view, np.array([1, 3, 10, 20]), ax=ax, norm=Normalize())
    assert image.origin == "lower"
    assert list(image.get_array().compressed()) == [2, 10, 20]


def test_outlines_cover_the_map_at_their_coordinates_without_overlap_or_distortion(ax):
    nodes = ss.simulate_experiment(replicates=1).outlines.nodes
    view = MapView.of(sample_coordinates(len(nodes)), [3, 2, 1])
    rows = plot_outlines(view, nodes, ax=ax)
    ax.apply_aspect()
    paths = [path.vertices[:-1] for path in ax.collections[0].get_paths()]
    assert len(rows) == len(paths) > 60
    centres = [(path.min(axis=0) + path.max(axis=0)) / 2 for path in paths]
    assert_allclose(centres, view.points[rows], atol=1e-5)

    rendered = shapely.polygons([ax.transData.transform(path) for path in paths])
    assert shapely.intersects(rendered[:, None], rendered).sum() == len(rendered)
    assert shapely.contains(shapely.box(*ax.bbox.extents), rendered).all()
    source = shapely.polygons(np.stack([nodes[rows].real, nodes[rows].imag], axis=-1)[:, ::2])
    actual, expected = (
        shapely.area(polygons) / shapely.length(polygons) ** 2 for polygons in (rendered, source)
    )
    assert_allclose(actual, expected, rtol=1e-3)
    points = shapely.points(ax.transData.transform(view.points[view.inside]))
    assert shapely.distance(points, shapely.union_all(rendered)).max() < ax.bbox.width / 15


def test_orient_outlines_preserves_chirality():
    # A letter L: with y down, the stem runs down the left and the foot points right.
    letter = np.array([(0, 0), (1, 0), (1, 5), (3, 5), (3, 6), (0, 6)])
    nodes = ss.Outlines.from_polygons([letter], staircase="keep").nodes
    top, corner, foot_end = (
        orient_outlines(nodes)[0, np.abs(nodes[0] * 18 + 1 + 3.5j - vertex).argmin()]
        for vertex in (0, 6j, 3 + 6j)
    )
    # With y up, going down the stem and along the foot is a left turn.
    assert np.angle((foot_end - corner) / (corner - top)) == pytest.approx(np.pi / 2, abs=0.1)


def test_spectrum_is_normalised_by_the_computed_coordinates(ax):
    plot_spectrum(np.array([0.03, 0.01, 0.002]), 2, ax=ax)
    assert_allclose([bar.get_height() for bar in ax.patches], [0.75, 0.25, 0.05])


def test_distribution_returns_the_number_of_omitted_outliers(ax):
    assert plot_distribution(np.append(np.linspace(1, 2, 500), 1e6), "Area", ax=ax) == 1
