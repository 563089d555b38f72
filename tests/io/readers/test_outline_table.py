import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from shapespace.core.errors import InputError
from shapespace.ingest.inputs import validate_input
from shapespace.settings import ReadOptions
from tests.io.cases import make_chiral_outline, measure_areas, read_input

VALID_CSV = "shape_id,x,y\n007,0,0\n007,10.5,0\n007,0,20\nNA,30,0\nNA,50,0\nNA,30,20.5\n"


def make_vertex_table(*shapes):
    x, y = make_chiral_outline().T
    return pd.concat(
        [pd.DataFrame({"shape_id": "a", "x": x, "y": y} | attributes) for attributes in shapes]
    )


def write_table(path, table):
    writer = {".csv": table.to_csv, ".xlsx": table.to_excel, ".parquet": table.to_parquet}
    writer[path.suffix](path, index=False)
    return path


def write_text(tmp_path, text, name="cells.csv"):
    (tmp_path / name).write_bytes(text.encode())
    return tmp_path / name


@pytest.mark.parametrize(
    "text",
    [
        VALID_CSV,
        VALID_CSV.replace(",", ";").replace(".", ","),
        VALID_CSV.replace(",", "\t"),
        VALID_CSV.replace(",", " "),
        "\ufeff" + VALID_CSV.replace("\n", "\r\n"),
        'sep=,\n"Outlines, day 1"\n\n' + VALID_CSV,
        VALID_CSV.replace("\nNA,30,0", "\n\n,,\n  \nshape_id,x,y\nNA,30,0"),
        VALID_CSV.replace("shape_id,x,y", " Shape ID , X,Y,,"),
        VALID_CSV.replace(",", ", "),
    ],
)
def test_table_dialects_are_read(tmp_path, text):
    detections = read_input(write_text(tmp_path, text))
    assert list(detections.table["shape_id"]) == list(detections.table["label"]) == ["007", "NA"]
    assert_allclose(measure_areas(detections), [105, 205])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (VALID_CSV.replace("10.5", "10 px"), "row 3, column x: '10 px' is not a number"),
        (VALID_CSV.replace("10.5", '"1,050"'), "row 3.*decimal or a thousands comma"),
        (VALID_CSV.replace("10.5", "10,5"), "row 3: has 4 values"),
        (VALID_CSV.replace("007,10.5", ",10.5"), "row 3, column shape_id: is blank"),
        (VALID_CSV.replace("shape_id", "cell"), "no row names the columns shape_id, x, y"),
        ("shape_id,x,y\n", "no rows"),
        (
            "shape_id,x,y,condition\n" + "1,2,3,Drug\n" * 9 + "1,2,3,Drgu\n",
            "row 11, column condition: changes from 'Drug' to 'Drgu' within shape 1",
        ),
        ("shape_id,x,y,X\n1,2,3,4\n", "two columns are named x"),
        ("shape_id,x,y,frame\n1,2,3,0.5\n", "row 2, column frame: '0.5'"),
        ("shape_id,x,y,length_unit\n1,2,3,ell\n", "'ell' is not a known unit"),
    ],
)
def test_errors_name_cell_and_cause(tmp_path, text, message):
    with pytest.raises(InputError, match=rf"cells\.csv.*{message}"):
        read_input(write_text(tmp_path, text))


@pytest.mark.parametrize("encoding", ["utf-16", "cp1252"])
def test_other_encodings_are_read(tmp_path, encoding):
    (tmp_path / "a.csv").write_text(VALID_CSV.replace("NA", "é"), encoding)
    assert list(read_input(tmp_path / "a.csv").table["shape_id"]) == ["007", "é"]


def test_validation_reports_missing_column(tmp_path):
    with pytest.raises(InputError, match="no row names"):
        validate_input(write_text(tmp_path, "x,y\n1,2\n"), ReadOptions())


def test_repeated_ids_are_separate_shapes(tmp_path):
    shapes = [{"movie": movie, "frame": frame} for movie in "mn" for frame in (0, 1)]
    table = make_vertex_table(*shapes)
    for rows in [table, table.sort_index(kind="stable")]:
        detections = read_input(write_table(tmp_path / "a.csv", rows))
        assert detections.table.groupby(["movie", "track"]).size().tolist() == [2, 2]
        assert_allclose(measure_areas(detections), measure_areas(detections)[0])
    concatenated = make_vertex_table({}, {"shape_id": "b"}, {})
    assert list(read_input(write_table(tmp_path / "a.csv", concatenated)).table["label"]) == [
        "a",
        "b",
        "a",
    ]


def test_group_names_are_normalized(tmp_path):
    groups = [("Control", "1"), ("control\xa0", "1.0"), ("NA", "2"), ("'=1+1", "")]
    shapes = [
        {"shape_id": n, "condition": condition, "replicate": replicate}
        for n, (condition, replicate) in enumerate(groups)
    ]
    table = read_input(write_table(tmp_path / "a.csv", make_vertex_table(*shapes))).table
    assert list(table["condition"]) == ["Control", "Control", "NA", "=1+1"]
    assert list(table["replicate"].fillna("none")) == ["1", "1", "2", "none"]


def test_tracks_do_not_span_conditions(tmp_path):
    shapes = [
        {"track": 1, "frame": n, "condition": condition} for n, condition in enumerate("aabb")
    ]
    table = read_input(write_table(tmp_path / "cells.csv", make_vertex_table(*shapes))).table
    assert list(table["movie"]) == ["cells/a", "cells/a", "cells/b", "cells/b"]


@pytest.mark.parametrize("suffix", [".csv", ".xlsx", ".parquet"])
def test_exported_columns_give_pixels_and_calibration(tmp_path, suffix):
    x, y = make_chiral_outline().T
    uncalibrated = {
        "movie": "still",
        "frame": 0,
        "track": np.nan,
        "length_unit": "px",
        "sub_pixel": True,
    }
    calibrated = uncalibrated | {"x": x * 0.5, "y": y * 2, "pixel_width": 0.5, "pixel_height": 2.0}
    calibrated |= {"movie": "movie", "track": 4, "length_unit": "µm", "frame_interval": 5.0}
    table = make_vertex_table(
        calibrated, uncalibrated | {"shape_id": "b"}, calibrated | {"shape_id": "c", "frame": 1}
    )
    detections = read_input(write_table(tmp_path / f"a{suffix}", table), staircase="remove")
    assert_allclose(list(detections.polygons), [make_chiral_outline()] * 3)
    assert list(detections.table["length_unit"]) == ["µm", "px", "µm"]
    assert list(detections.table["pixel_height"]) == [2, 1, 2]
    assert list(detections.table["track"].isna()) == [False, True, False]
    assert_allclose(detections.table["frame_interval"], [5, np.nan, 5])


@pytest.mark.parametrize("pixel_size", [None, 0.25])
def test_physical_lengths_do_not_depend_on_pixel_size(tmp_path, pixel_size):
    x, y = make_chiral_outline().T
    path = write_table(
        tmp_path / "a.csv", make_vertex_table({"x": x * 1000, "y": y * 1000, "length_unit": "nm"})
    )
    detections = read_input(path, pixel_size=pixel_size)
    assert_allclose(
        detections.polygons[0] * detections.table["pixel_width"][0], make_chiral_outline()
    )
    assert detections.table["length_unit"][0] == "µm"


def test_invalid_polygons_are_excluded(tmp_path):
    bow_tie = "x,0,0\nx,10,10\nx,10,0\nx,0,10\n"
    detections = read_input(
        write_text(tmp_path, VALID_CSV.replace("10.5", "NaN") + bow_tie + "dot,1,1\n")
    )
    assert list(detections.kept) == [False, True, False, False]


@pytest.mark.parametrize("delimiter", [" ", "\t", ",", "; "])
def test_text_blocks_of_coordinate_pairs(tmp_path, delimiter):
    text = "Cells\n\n0 0\n10.5 0\n0 20\n\n\n30 0\n50 0\n30 20.5\n".replace(" ", delimiter)
    assert_allclose(measure_areas(read_input(write_text(tmp_path, text, "cells.txt"))), [105, 205])
    with pytest.raises(InputError, match=r"line 11: '1 2 3' is not a pair"):
        read_input(write_text(tmp_path, text + "1 2 3", "cells.txt"))


def test_real_text_blocks(shared_data):
    detections = read_input(shared_data / "osteosarcoma")
    assert detections.kept.sum() == 650
    assert any("cell_lines.txt" in note for note in detections.notes)


def make_rectangle_rows(count, note=""):
    corners = "0,0", "9.3,0", "9.3,8.1", "0,8.1"
    return [f"{index},{corner},{note}" for index in range(count) for corner in corners]


@pytest.mark.parametrize("count", [5, 5000])
def test_unclosed_quote_raises_input_error(tmp_path, count):
    rows = ["shape_id,x,y,note", *make_rectangle_rows(count)]
    rows[6] += '"odd cell'
    (tmp_path / "a.csv").write_text("\n".join(rows))
    with pytest.raises(InputError, match="row 7: a quote"):
        read_input(tmp_path / "a.csv")


def test_multiline_cells_and_concatenated_excel_files_are_read(tmp_path):
    text = "\n".join(["\ufeffshape_id,x,y,note", *make_rectangle_rows(3, '"odd, and\nsmall"'), ""])
    (tmp_path / "a.csv").write_text(2 * text, encoding="utf-8")
    assert read_input(tmp_path / "a.csv").kept.sum() == 6
