import pytest
from numpy.testing import assert_allclose

from shapespace.core.errors import InputError
from shapespace.distance.pairwise import pairwise_distances
from shapespace.ingest.inputs import read_outlines, validate_input
from shapespace.io import limits
from shapespace.outlines.outlines import Outlines
from shapespace.settings import ReadOptions
from tests.io.cases import read_input
from tests.io.readers.writers import CELL, FORMAT_WRITERS


@pytest.mark.parametrize("format_name", FORMAT_WRITERS)
def test_chiral_cell_is_read_without_mirroring(tmp_path, format_name):
    expected = Outlines.from_polygons([CELL, CELL[:, ::-1]])
    for path in FORMAT_WRITERS[format_name](tmp_path), tmp_path:
        validate_input(path, ReadOptions())
        actual = read_outlines(path, pixel_size=1)
        ((distance, mirrored_distance),) = pairwise_distances(actual, expected)
        assert distance < 0.004 < 0.008 < mirrored_distance
        assert_allclose(actual.table["area"], expected.table["area"][0], rtol=0.02)
        assert_allclose(actual.table[["x", "y"]], expected.table[["x", "y"]][:1], atol=0.2)


@pytest.mark.parametrize(
    "format_name",
    ["trackmate xml", "cellpose seg", "geojson", "coco", "points", "mat 7", "mat 7.3"],
)
def test_format_is_detected_by_content_and_truncation_by_validation(tmp_path, format_name):
    path = FORMAT_WRITERS[format_name](tmp_path)
    content = path.read_bytes()
    (tmp_path / "renamed.dat").write_bytes(content)
    assert len(read_input(tmp_path / "renamed.dat")) == 1
    path.write_bytes(content[:-9])
    with pytest.raises(InputError, match="truncated"):
        validate_input(path, ReadOptions())


@pytest.mark.parametrize(
    ("limit", "format_name"),
    [("MAX_XML_BYTES", "trackmate xml")]
    + [
        ("MAX_DOCUMENT_BYTES", format_name)
        for format_name in ("geojson", "cellpose seg", "mat 7", "mat 7.3")
    ]
    + [
        ("MAX_OUTLINE_VERTICES", format_name)
        for format_name in ("coco", "cellpose text", "point directories")
    ],
)
def test_size_limits_raise_input_error(tmp_path, monkeypatch, limit, format_name):
    monkeypatch.setattr(limits, limit, 100)
    with pytest.raises(InputError, match="over the limit of 100"):
        read_input(FORMAT_WRITERS[format_name](tmp_path))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[" * 5000 + "]" * 5000, "levels of nesting"),
        ("<TrackMate>" + "<a>" * 5000 + "</a>" * 5000 + "</TrackMate>", "levels of nesting"),
        ('<!DOCTYPE a [<!ENTITY b "c">]><TrackMate>&b;</TrackMate>', "DTD"),
    ],
    ids=["json", "xml", "entity"],
)
def test_deep_nesting_and_entities_raise_input_error(tmp_path, text, message):
    (tmp_path / "a").write_text(text)
    with pytest.raises(InputError, match=message):
        read_input(tmp_path / "a")


@pytest.mark.parametrize(
    ("sample", "included_count", "object_count"),
    [
        ("formats/trackmate-xml/Ecoli_growth_on_agar_pad.xml", 506, 526),
        ("formats/trackmate-xml/FakeTracks.xml", 94, 107),
        ("formats/qupath-geojson/Single_cells.geojson", 121, 131),
        ("formats/qupath-geojson/TD_01_verysmall_mIF.geojson", 6, 9),
        ("formats/coco-json", 8, 12),
        ("silhouettes/ShapesJSON.zip", 1256, 1256),
    ],
)
def test_sample_object_counts(shared_data, sample, included_count, object_count):
    detections = read_input(shared_data / sample)
    assert (detections.kept.sum(), len(detections)) == (included_count, object_count)


@pytest.mark.parametrize(
    ("sample", "message"),
    [
        ("trackmate-xml/Celegans-5pc-17timepoints.xml", r"no contours.*detector"),
        ("trackmate-xml/Ecoli_growth_on_agar_pad_TMtoCTC.txt", r"no outlines.*label images"),
        ("trackmate-csv", r"no contours.*label image"),
    ],
)
def test_samples_without_outlines_raise_input_error(shared_data, sample, message):
    with pytest.raises(InputError, match=message):
        validate_input(shared_data / "formats" / sample, ReadOptions())
