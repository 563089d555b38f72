import json
import zipfile
from dataclasses import replace

import anndata
import numpy as np
import pandas as pd
import pytest
import roifile
import tifffile
from numpy.testing import assert_allclose, assert_array_equal

from shapespace.core.errors import InputError
from shapespace.ingest.inputs import read_outlines
from shapespace.io.export.h5ad import write_h5ad
from shapespace.io.export.outlines import (
    write_geojson,
    write_imagej_rois,
    write_label_images,
    write_vertex_table,
)
from shapespace.io.export.tables import TABLE_SUFFIXES, write_table
from shapespace.outlines.outlines import Outlines
from tests.io.cases import draw_discs, make_chiral_outline, rasterize_outline

WRITERS = {
    ".zip": write_imagej_rois,
    ".geojson": write_geojson,
    ".tif": write_label_images,
    **dict.fromkeys(TABLE_SUFFIXES, write_vertex_table),
}
MASKS = np.stack(
    [
        3 * rasterize_outline(make_chiral_outline() + np.array([frame, 0]))
        + draw_discs((7, 7, 8, 5), shape=(40, 90))
        for frame in range(3)
    ]
)


def make_outlines(*movie_names):
    """Return the outlines of MASKS, repeated for each of ``movie_names``."""
    outlines = Outlines.from_labels(MASKS, pixel_size=0.5, frame_interval=2)
    return Outlines.concat(
        [replace(outlines, table=outlines.table.assign(movie=name)) for name in movie_names]
    )


@pytest.mark.parametrize("movie_names", [["m"], ["a/b <µ&>", "a_b <µ&>"]])
@pytest.mark.parametrize("suffix", WRITERS)
def test_outlines_survive_two_round_trips(tmp_path, suffix, movie_names):
    expected = actual = make_outlines(*movie_names)
    columns = ["track", "frame"] + (["pixel_width", "time"] if suffix != ".zip" else [])
    for path in tmp_path / f"first{suffix}", tmp_path / f"second{suffix}":
        WRITERS[suffix](actual, path)
        actual = read_outlines(path)
        assert_allclose(actual.polygons.vertices, expected.polygons.vertices, atol=1e-4)
        assert actual.table["movie"].nunique() == len(movie_names)
        assert_allclose(actual.table[columns].astype(float), expected.table[columns].astype(float))


def test_label_images_equal_the_original_masks(tmp_path):
    outlines = make_outlines("m")
    outlines = replace(outlines, table=outlines.table.assign(image_width=90, image_height=40))
    write_label_images(outlines, tmp_path / "a.tif")
    assert_array_equal(tifffile.imread(tmp_path / "a.tif"), MASKS)


def test_overlapping_outlines_cannot_be_written_as_labels(tmp_path):
    outlines = Outlines.from_polygons([make_chiral_outline()] * 2)
    with pytest.raises(InputError, match="lies under another"):
        write_label_images(outlines, tmp_path / "a.tif")


def test_movie_file_names_are_portable_and_unique(tmp_path):
    write_imagej_rois(make_outlines("../a", "a/b", "A:b", "con"), tmp_path / "a.zip")
    with zipfile.ZipFile(tmp_path / "a.zip") as archive:
        assert archive.namelist() == ["_._a.zip", "a_b.zip", "A_b (2).zip", "_con.zip"]


def test_h5ad_contains_measurements_coordinates_and_settings(tmp_path):
    shapes = make_outlines("m").table.assign(dc1=np.arange(6.0), **{"mg/ml": "5"})
    write_h5ad(shapes, {"seed": 3, "frames": (None, 2), "axes": None}, tmp_path / "a.h5ad")
    data = anndata.read_h5ad(tmp_path / "a.h5ad")
    assert_allclose(data.to_df()["area"], shapes["area"])
    assert_allclose(data.obsm["X_shapespace"][:, 0], shapes["dc1"])
    assert data.obs["track"].tolist() == shapes["track"].tolist()
    assert data.uns["shapespace"] == {"seed": 3, "frames": "[null, 2]"}


def test_workbook_preserves_text_numbers_and_blanks(tmp_path):
    expected = pd.DataFrame(
        {
            "=a": pd.array(["=1+1", "<b>&µ", None, " 01"], "string"),
            "b": [0.1, np.nan, 1e-20, 3.0],
            "c": [True, False, True, True],
            "d": pd.array([1, None, 2, 3], "Int64"),
        }
    )
    write_table(expected, tmp_path / "a.xlsx")
    actual = pd.read_excel(tmp_path / "a.xlsx", dtype=expected.dtypes.to_dict())
    pd.testing.assert_frame_equal(actual, expected)


def test_csv_escapes_formulas_but_not_signed_numbers(tmp_path):
    write_table(pd.DataFrame({"=a": ["=1+1", "+dox", "-1.5"]}), tmp_path / "a.csv")
    assert pd.read_csv(tmp_path / "a.csv").to_dict("list") == {"'=a": ["'=1+1", "'+dox", "-1.5"]}


def test_csv_starts_with_a_byte_order_mark(tmp_path):
    write_table(pd.DataFrame({"unit": ["µm"]}), tmp_path / "a.csv")
    assert (tmp_path / "a.csv").read_bytes().startswith(b"\xef\xbb\xbf")
    assert pd.read_csv(tmp_path / "a.csv").to_dict("list") == {"unit": ["µm"]}


def test_rois_have_hyperstack_positions(tmp_path):
    write_imagej_rois(make_outlines("m"), tmp_path / "a.zip")
    actual = {
        (r.c_position, r.z_position, r.t_position) for r in roifile.roiread(tmp_path / "a.zip")
    }
    assert actual == {(1, 1, 1), (1, 1, 2), (1, 1, 3)}


def test_one_label_movie_has_imagej_calibration(tmp_path):
    write_label_images(make_outlines("m"), tmp_path / "a.tif")
    with tifffile.TiffFile(tmp_path / "a.tif") as tiff:
        expected = {"frames": 3, "unit": "micron", "finterval": 2, "tunit": "min"}
        assert tiff.imagej_metadata.items() >= expected.items()
        assert tiff.pages.first.resolution == (2, 2)


def test_label_movies_of_different_sizes_have_equal_pages(tmp_path):
    outlines = make_outlines("a", "b")
    sizes = np.repeat([100, 120], 6)
    outlines = replace(outlines, table=outlines.table.assign(image_width=sizes, image_height=50))
    write_label_images(outlines, tmp_path / "a.tif")
    with tifffile.TiffFile(tmp_path / "a.tif") as tiff:
        assert [page.shape for page in tiff.pages] == [(50, 120)] * 6
        assert tiff.pages.first.get_resolution("micrometer") == pytest.approx((2, 2))


def test_huge_frame_numbers_do_not_become_blank_frames(tmp_path):
    outlines = make_outlines("m")
    frames = outlines.table["frame"]
    write_label_images(
        replace(outlines, table=outlines.table.assign(frame=frames + 10**9)), tmp_path / "a.tif"
    )
    assert len(tifffile.imread(tmp_path / "a.tif")) == 3
    with pytest.raises(InputError, match="frames, over the limit"):
        write_label_images(
            replace(outlines, table=outlines.table.assign(frame=frames * 10**9)), tmp_path / "a.tif"
        )


def test_geojson_survives_the_properties_that_qupath_retains(tmp_path):
    expected = make_outlines("a", "b")
    write_geojson(expected, path := tmp_path / "a.geojson")
    content = json.loads(path.read_bytes())
    for feature in content["features"]:
        retained_keys = "objectType", "name", "measurements", "metadata"
        feature["properties"] = {key: feature["properties"][key] for key in retained_keys}
    path.write_text(json.dumps(content))
    actual, columns = read_outlines(path), ["movie", "track", "frame", "pixel_width", "time"]
    pd.testing.assert_frame_equal(actual.table[columns], expected.table[columns], check_dtype=False)
    assert_allclose(actual.polygons.vertices, expected.polygons.vertices)
