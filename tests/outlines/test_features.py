import zipfile

import numpy as np
import pandas as pd
import pytest
import shapely
import tifffile
from numpy.testing import assert_allclose
from shapely import affinity
from skimage.measure import regionprops

import shapespace as ss
from shapespace.geometry.polygons import Polygons
from shapespace.outlines.features import FEATURES, measure_features, measure_polygon_features
from tests.distance.cases import make_blobs, make_noisy_ellipses
from tests.geometry.cases import load_osteosarcoma_polygons, rasterize_polygon


def make_ellipse(semi_major, semi_minor, degrees=0, vertex_count=4000):
    """Return an ellipse rotated by ``degrees``, anticlockwise when y points down."""
    t = np.linspace(0, 2 * np.pi, vertex_count, endpoint=False)
    z = (semi_major * np.cos(t) + 1j * semi_minor * np.sin(t)) * np.exp(-1j * np.radians(degrees))
    return np.column_stack([z.real, z.imag]) + 100


def measure_single_polygon(polygon, **options):
    outlines = ss.Outlines.from_polygons([polygon], staircase="keep", **options)
    return measure_features(outlines).iloc[0]


def assert_features_close(actual, expected, tolerance):
    assert actual[list(expected)].to_dict() == pytest.approx(expected, rel=tolerance, abs=tolerance)


def test_ellipse_features_match_closed_form():
    expected = {
        "area": np.pi * 1000,
        "axis_major_length": 100,
        "axis_minor_length": 40,
        "equivalent_diameter_area": 2 * np.sqrt(1000),
        "eccentricity": np.sqrt(0.84),
        "axis_ratio": 0.4,
        "radius_ratio": 0.4,
        "irregularity": np.sqrt(2.5) - 1,
        "solidity": 1,
        "symmetry": 1,
        "major_axis_angle": 30,
        "orientation": -np.pi / 3,
    }
    assert_features_close(measure_single_polygon(make_ellipse(50, 20, 30)), expected, 1e-5)


@pytest.mark.parametrize("winding", [1, -1])
def test_rectangle_features_with_anisotropic_pixels_far_from_origin(winding):
    corners = np.array([(0, 0), (20, 0), (20, 5), (0, 5)])[::winding] + 1e6
    expected = {
        "area": 400,
        "perimeter": 100,
        "area_convex": 400,
        "extent": 1,
        "symmetry": 1,
        "axis_major_length": 160 / np.sqrt(12),
        "radius_min": 5,
        "radius_max": np.hypot(20, 5),
        "circularity": 0.16 * np.pi,
        "perimeter_ratio": 2.5 / np.sqrt(np.pi),
        "irregularity_background": np.hypot(24, 9) * np.sqrt(np.pi / (48 * 18 - 400)) - 1,
        "major_axis_angle": 0,
    }
    assert_features_close(measure_single_polygon(corners, pixel_size=2), expected, 1e-8)
    anisotropic = measure_single_polygon(corners * [2, 0.5], pixel_size=(1, 4))
    assert_features_close(anisotropic, expected, 1e-8)


def measure_with_shapely(xy, major_axis_angle):
    shape = shapely.Polygon(xy)
    origin = shape.exterior.centroid
    rotated = affinity.rotate(shape, major_axis_angle, origin)
    mirrored = affinity.scale(rotated, 1, -1, origin=origin)
    box = shapely.box(*shape.bounds)
    padded_box = box.buffer(0.1 * np.ptp(xy, axis=0).max(), join_style="mitre")
    background = padded_box - shape
    radius_max = background.centroid.distance(shapely.points(padded_box.exterior.coords)).max()
    return {
        "area_convex": shape.convex_hull.area,
        "symmetry": rotated.intersection(mirrored).area / shape.area,
        "radius_min": shape.exterior.distance(shape.centroid),
        "extent": shape.area / box.area,
        "irregularity_background": radius_max * np.sqrt(np.pi / background.area) - 1,
    }


def test_features_of_real_and_synthetic_shapes_match_shapely(shared_data):
    polygons = load_osteosarcoma_polygons(shared_data)
    smoothed = ss.Outlines.from_polygons(polygons[:40])
    unsmoothed = ss.Outlines.from_polygons(polygons[:20], staircase="keep")
    valid_count = 0
    for outlines in smoothed, unsmoothed, make_noisy_ellipses(10), make_blobs(10):
        rows = measure_features(outlines).iterrows()
        for xy, (_, actual) in zip(outlines.polygons, rows, strict=True):
            if shapely.Polygon(xy).is_valid:
                expected = measure_with_shapely(xy, actual["major_axis_angle"])
                assert_features_close(actual, expected, 1e-7)
                valid_count += 1
    assert valid_count > 60


@pytest.mark.parametrize("degrees", [-70, -20, 10, 60])
def test_names_and_conventions_match_scikit_image(degrees):
    polygon = make_ellipse(80, 35, degrees, 200)
    (region,) = regionprops(rasterize_polygon(polygon, (200, 200)).astype(int))
    common_names = [name for name in FEATURES if hasattr(region, name) and name != "perimeter"]
    assert len(common_names) == 9
    expected = {name: region[name] for name in common_names}
    assert_features_close(measure_single_polygon(polygon), expected, 0.025)


def test_features_of_real_masks_match_cellprofiler(shared_data):
    tables = []
    with zipfile.ZipFile(shared_data / "mef" / "masks.zip") as archive:
        for name in [name for name in archive.namelist() if name.endswith(".tiff")][::3]:
            with archive.open(name) as file:
                outlines = ss.Outlines.from_labels(tifffile.imread(file))
            tables.append(measure_features(outlines).join(outlines.table[["x", "y"]]))
    actual = pd.concat(tables)
    paths = sorted((shared_data / "mef" / "tables").glob("*/CellProfiler*.csv"))
    expected = pd.concat(map(pd.read_csv, paths))
    centroids = expected[["Location_Center_X", "Location_Center_Y"]].to_numpy()
    distances = np.linalg.norm(actual[["x", "y"]].to_numpy()[:, None] - centroids, axis=2)
    assert len(actual) > 80
    assert np.median(distances.min(axis=1)) < 0.5
    expected = expected.iloc[distances.argmin(axis=1)]
    for name, column in [
        ("area", "Area"),
        ("axis_major_length", "MajorAxisLength"),
        ("axis_minor_length", "MinorAxisLength"),
        ("eccentricity", "Eccentricity"),
        ("solidity", "Solidity"),
    ]:
        ratios = actual[name].to_numpy() / expected[f"AreaShape_{column}"].to_numpy()
        assert np.median(np.abs(ratios - 1)) < 0.02, name


def test_features_are_independent_of_batch():
    outlines, rows = make_blobs(1100), [3, 600, 1099]
    assert_allclose(measure_features(outlines).iloc[rows], measure_features(outlines[rows]))
    assert list(measure_features(outlines[:0])) == list(FEATURES)


def test_zero_area_polygons_give_nan():
    actual = measure_polygon_features(Polygons.from_list([[], [(0, 0), (1, 1), (2, 2)]]))
    assert actual[["solidity", "symmetry", "eccentricity"]].isna().all(axis=None)
