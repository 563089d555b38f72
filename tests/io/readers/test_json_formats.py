import numpy as np
import pytest
from numpy.testing import assert_allclose

from shapespace.ingest.inputs import read_outlines
from tests.io.cases import draw_discs, read_input
from tests.io.readers import writers
from tests.io.readers.writers import make_feature, make_square


def test_geojson_components_holes_classes_and_regions(tmp_path):
    path = writers.write_geojson(
        tmp_path / "a.geojson",
        make_feature([make_square(5, 5), make_square(8, 8, 3)], classification={"name": "Tumour"}),
        make_feature([make_square(25, 5)], [make_square(40, 5, 1)]),
        make_feature([make_square(45, 5)], [make_square(60, 5, 5)]),
        make_feature([make_square(0, 0, 100)], objectType="annotation"),
    )
    table = read_input(path).table
    assert list(table["reason"]) == [
        "",
        "",
        "in separate pieces",
        "an annotated region, not a cell",
    ]
    assert table["classification"][0] == "Tumour"
    assert table["hole_share"][0] == pytest.approx(0.08, abs=0.01)
    assert 0 < table["stray_share"][1] < 0.02


def test_exported_geojson_round_trips(tmp_path):
    vertices = np.array([[5, 5], [9, 5], [11, 7], [11, 12], [5, 12]]) - 0.5
    attributes = {"movie": "m", "track": 7, "condition": "NA", "replicate": "1", "sub_pixel": True}
    attributes |= {"pixel_width": 0.5, "pixel_height": 2.0, "frame_interval": 3.0}
    features = [
        make_feature([vertices + 0.5], shape_id=t + 40, frame=t, **attributes) for t in range(2)
    ]
    features.append(
        make_feature([vertices + 0.5], shape_id=3, movie="still", track=None, sub_pixel=True)
    )
    detections = read_input(writers.write_geojson(tmp_path / "a.geojson", *features))
    assert_allclose(detections.polygons.vertices, np.tile(vertices, (3, 1)))
    assert list(detections.table["shape_id"]) == ["40", "41", "3"]
    assert list(detections.table["length_unit"]) == ["µm", "µm", "px"]
    del attributes["sub_pixel"]
    assert detections.table.loc[1, list(attributes)].to_dict() == attributes


def test_geojson_files_with_time_counter_form_movie(tmp_path):
    for frame in range(3):
        writers.write_geojson(
            tmp_path / f"t{frame}.geojson", make_feature([make_square(5 + frame, 5)])
        )
    assert list(read_input(tmp_path).table["track"]) == [1, 1, 1]


def test_coco_border_boxes_and_categories(tmp_path):
    polygons = [[make_square(x, 5).ravel().tolist()] for x in (5, 79.7)]
    border_mask = writers.encode_run_lengths(draw_discs((1, 30, 36, 8), shape=(40, 90)))
    table = read_input(writers.write_coco(tmp_path / "a.json", *polygons, border_mask, [])).table
    border_reason = "cut by the image edge"
    assert list(table["reason"]) == ["", border_reason, border_reason, "has a box but no outline"]
    assert set(table["category"]) == {"HeLa"}


def test_coco_compressed_run_lengths(tmp_path):
    # Runs 42, 5, 15, 4, 16, 4, 314: from the fourth, differences -1, 1, 0, 298.
    masks = [
        {"size": [20, 20], "counts": counts} for counts in ("Z15?O10Z9", [42, 5, 15, 4, 16, 4, 314])
    ]
    detections = read_input(writers.write_coco(tmp_path / "a.json", *masks))
    assert detections.kept.all()
    assert_allclose(*detections.polygons)


def test_point_lists_are_labelled_by_file(tmp_path):
    writers.write_json(tmp_path / "bat-1.json", {"points": make_square(0, 0).tolist()})
    writers.write_json(
        tmp_path / "two.json", [make_square(0, 0).tolist(), make_square(3, 3).tolist()]
    )
    assert list(read_outlines(tmp_path).table["label"]) == ["bat-1", "two/0", "two/1"]
