import json
import zipfile

import numpy as np
import pytest
import shapely
from numpy.testing import assert_allclose, assert_array_equal
from roifile import ROI_OPTIONS, ROI_TYPE, ImagejRoi, roiwrite

from shapespace.core.errors import InputError
from shapespace.io.readers.imagej_rois import decode_roi
from tests.io.cases import make_chiral_outline, measure_areas, read_input


def make_polygon_roi(points, name="", **fields):
    roi = ImagejRoi.frompoints(points, name=name)
    roi.name = name
    for field, value in fields.items():
        setattr(roi, field, value)
    return roi


def test_samples_match_their_recorded_values(shared_data):
    paths = sorted((shared_data / "formats" / "imagej-roi").glob("*.json"))
    assert len(paths) == 21
    for path in paths:
        (expected,) = json.loads(path.read_text()).values()
        roi = decode_roi(path.with_suffix(".roi").read_bytes())
        assert roi.name == (ImagejRoi.fromfile(path.with_suffix(".roi")).name)
        if expected["type"] in ("point", "polyline", "freeline"):
            assert not roi.rings
            continue
        vertices = np.concatenate(roi.rings)
        if "x" in expected:
            assert_array_equal(vertices.T, [expected["x"], expected["y"]])
        elif "left" in expected:
            assert_allclose(vertices.min(0), [expected["left"], expected["top"]], atol=1)
            assert_allclose(np.ptp(vertices, 0), [expected["width"], expected["height"]], atol=1.5)
        else:
            axis = np.hypot(expected["ex2"] - expected["ex1"], expected["ey2"] - expected["ey1"])
            area = np.pi / 4 * axis**2 * expected["aspect_ratio"]
            assert shapely.Polygon(vertices).area == pytest.approx(area, rel=0.01)


def test_areas_are_converted_and_other_selections_excluded(shared_data):
    detections = read_input(shared_data / "formats" / "imagej-roi")
    table = detections.table.assign(area=measure_areas(detections)).set_index("label")
    assert len(table) == 23
    assert table["reason"].str.contains("not an area").sum() == 6
    assert table.loc["oval", "area"] == pytest.approx(np.pi * 34 * 37 / 4, rel=1e-3)
    assert table.loc["rectangle", "area"] == pytest.approx(43 * 36)
    with_hole = table.loc["composite-rect-in-rect"]
    assert (with_hole["area"], with_hole["hole_share"]) == pytest.approx(
        (61 * 42, 31 * 18 / (61 * 42))
    )


def test_real_roi_sets(shared_data):
    table = read_input(shared_data / "mdamb231" / "RoiSet.zip").table
    assert (len(table), table["source_track"].nunique()) == (19262, 679)
    assert (table["frame"].min(), table["frame"].max()) == (0, 480)
    assert table.groupby("track")["source_track"].nunique().max() == 1
    stills = read_input(shared_data / "formats" / "neubias").table
    assert stills.groupby("movie").size().tolist() == [6, 3]


@pytest.mark.parametrize("field", ["position", "t_position", "z_position", None])
def test_frames_are_read_from_any_position_field(tmp_path, field):
    rois = [
        make_polygon_roi(
            make_chiral_outline() + n, f"{n:04}-0020-0050", **({field: n} if field else {})
        )
        for n in (1, 2, 3)
    ]
    roiwrite(tmp_path / "RoiSet.zip", rois)
    table = read_input(tmp_path / "RoiSet.zip").table
    assert list(table["frame"]) == [0, 1, 2]
    assert table["track"].nunique() == 1
    assert list(read_input(tmp_path / "RoiSet.zip", frames=(1, None)).table["frame"]) == [1, 2]


def test_exported_rois_are_not_smoothed_again(tmp_path):
    staircase_vertices = (
        np.array([(x, x // 2 * 2) for x in range(20)] + [(19, 30), (0, 30)], float) + 5
    )
    roiwrite(
        tmp_path / "set.zip",
        [
            make_polygon_roi(staircase_vertices, "a", props="sub_pixel: true\n"),
            make_polygon_roi(staircase_vertices, "b"),
        ],
    )
    detections = read_input(tmp_path / "set.zip", staircase="remove")
    assert shapely.Polygon(detections.polygons[0]).equals(shapely.Polygon(staircase_vertices - 0.5))
    assert not shapely.Polygon(detections.polygons[1]).equals(
        shapely.Polygon(staircase_vertices - 0.5)
    )


def test_curved_selections():
    rounded = ImagejRoi(roitype=ROI_TYPE.RECT, right=40, bottom=30, rounded_rect_arc_size=20)
    area = shapely.Polygon(decode_roi(rounded.tobytes()).rings[0]).area
    assert area == pytest.approx(1200 - (4 - np.pi) * 100, rel=1e-4)
    angle = np.arange(8) * np.pi / 4
    spline = make_polygon_roi(50.5 + 20 * np.column_stack([np.cos(angle), np.sin(angle)]))
    spline.options |= ROI_OPTIONS.SPLINE_FIT
    assert_allclose(np.hypot(*(decode_roi(spline.tobytes()).rings[0] - 50.5).T), 20, rtol=0.005)


def test_nested_zips_and_truncated_member(tmp_path):
    roi = make_polygon_roi(make_chiral_outline(), "cell")
    roiwrite(tmp_path / "one.zip", [roi])
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        for name in ["a/RoiSet.zip", "b/RoiSet.zip", "__MACOSX/a/._RoiSet.zip"]:
            archive.write(tmp_path / "one.zip", name)
    assert list(read_input(tmp_path / "all.zip").table["movie"]) == ["a/RoiSet", "b/RoiSet"]
    with zipfile.ZipFile(tmp_path / "one.zip", "a") as archive:
        archive.writestr("short.roi", roi.tobytes()[:100])
    with pytest.raises(InputError, match=r"one\.zip/short\.roi.*truncated"):
        read_input(tmp_path / "one.zip")
