import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import shapespace as ss
from shapespace.outlines.features import FEATURES
from shapespace.plots.features import compute_colour_limits
from shapespace.report.blocks import FigureBlock
from shapespace.report.content import MapSummary, ReportContent
from shapespace.report.sections.shape_map import build_axes_section
from tests.distance.cases import make_blobs


def make_ellipses(count):
    angles = np.linspace(0, 2 * np.pi, 200, endpoint=False)
    semi_axes = np.linspace(10, 40, count)
    return ss.Outlines.from_polygons(
        [np.c_[semi_axis * np.cos(angles), 10 * np.sin(angles)] for semi_axis in semi_axes]
    )


def fit_and_describe(outlines, n_components, **options):
    space, features = ss.ShapeSpace(n_components).fit(outlines), ss.measure_features(outlines)
    return space, features, ss.describe_axes(features, space.embedding_, space, **options)


def test_correlations_match_pearson_r():
    space, features, axes = fit_and_describe(make_blobs(200), 3)
    expected = [features.corrwith(pd.Series(values)) for values in space.embedding_.T]
    actual = axes.correlations.set_index("feature").drop("perimeter")
    assert_allclose(actual, pd.concat(expected, axis=1).drop("perimeter"), atol=1e-9)


def test_ellipse_elongation_increases_along_first_axis():
    _, _, axes = fit_and_describe(make_ellipses(60), 1)
    (caption,) = axes.captions["caption"]
    assert all(phrase in caption for phrase in ("are", "more elongated", "less compact"))
    constant_features = axes.correlations.set_index("feature").loc[["solidity", "symmetry"]]
    assert constant_features.isna().all(axis=None)
    ratios = ss.measure_features(ss.Outlines.from_nodes(axes.strip_nodes))["axis_ratio"]
    assert ratios.is_monotonic_decreasing
    assert_allclose(ratios.iloc[[0, -1]], [10 / 10.6, 10 / 39.4], atol=0.02)


def test_uncorrelated_axis_gets_fallback_caption():
    outlines = make_blobs(300)
    space = ss.ShapeSpace(1).fit(outlines)
    axes = ss.describe_axes(ss.measure_features(outlines), space.embedding_[::-1], space)
    assert "No simple feature" in axes.captions["caption"][0]


def test_mixed_length_units_exclude_size_features():
    _, _, axes = fit_and_describe(make_ellipses(10), 1, length_units=pd.Series(["px", "µm"] * 5))
    expected = {name for name, feature in FEATURES.items() if not feature.is_size}
    assert set(axes.correlations["feature"]) == expected


def test_colour_limits_are_clipped_at_three_and_a_half_sd_from_median():
    values = np.append(np.linspace(0, 1, 999), 50)
    assert compute_colour_limits(values) == (0, np.median(values) + 3.5 * values.std())


@pytest.mark.parametrize(("outlines", "n_components"), [(make_blobs(6), 5), (make_ellipses(6), 1)])
def test_axes_section_renders_for_minimal_maps(outlines, n_components):
    space, features, axes = fit_and_describe(outlines, n_components)
    coordinates = dict(zip(space.get_feature_names_out(), space.embedding_.T, strict=True))
    shapes = outlines.table.assign(**coordinates, **features)
    summary = MapSummary(space.eigenvalues_, space.bandwidth_, "exact")
    content = ReportContent("Few", outlines, shapes, outlines.excluded, [], summary, results=[axes])
    introduction, strips, maps, table = build_axes_section(content).blocks
    assert "chance" in introduction.text
    assert len(strips.figure.axes) == n_components
    for block in strips, maps:
        assert isinstance(block, FigureBlock)
        assert len(block.data_url) > 1000
    assert np.shape(table.rows) == (len(FEATURES), 1 + n_components)
