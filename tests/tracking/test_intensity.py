import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import ndimage
from skimage.draw import polygon2mask

from shapespace.geometry.polygons import Polygons
from shapespace.tracking.intensity import EDGE_DEPTH_FRACTION, compute_intensities
from tests.io.cases import make_chiral_outline


@pytest.mark.parametrize("shift", [(0.01, 0.01), (-40.2, -12.3), (30.4, 15.1)])
def test_mean_and_total_match_pixels_inside_outline(shift):
    planes = np.random.default_rng(0).integers(0, 65535, (2, 40, 90), np.uint16)
    outline = make_chiral_outline() + shift
    inside = planes[:, polygon2mask((40, 90), outline[:, ::-1])]
    actual = compute_intensities(Polygons.from_list([outline, outline[::-1]]), planes)
    assert_allclose(actual[..., 0], [inside.mean(axis=1)] * 2)
    assert_allclose(actual[..., 1], [inside.sum(axis=1)] * 2)


@pytest.mark.parametrize("aspect_ratio", [1, 2])
def test_edge_ratio_matches_exact_distance_transform(aspect_ratio):
    outline = 3 * make_chiral_outline()
    mask = polygon2mask((120, 270), outline[:, ::-1])
    depth = ndimage.distance_transform_edt(mask, sampling=(aspect_ratio, 1))
    image, edge_depth = 100 - depth, EDGE_DEPTH_FRACTION * depth.max()
    expected = image[mask & (depth <= edge_depth)].mean() / image[depth > edge_depth].mean()
    ratio = compute_intensities(Polygons.from_list([outline]), [image], aspect_ratio)[0, 0, 2]
    assert ratio == pytest.approx(expected, rel=0.01)


def test_outlines_without_pixels_or_centre_give_nan():
    thin = [(0.5, 0.5), (8.5, 0.5), (8.5, 2.5), (0.5, 2.5)]
    polygons = Polygons.from_list(
        [[], [(1, 1), (np.nan, 2), (5, 5)], make_chiral_outline() + 99, thin]
    )
    actual = compute_intensities(polygons, [np.full((10, 10), 3)])[:, 0]
    assert_allclose(actual, [[np.nan] * 3] * 3 + [[3, 48, np.nan]])
