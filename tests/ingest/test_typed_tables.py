"""Units, merged cells and further columns, as people type them."""

import datetime

import numpy as np
import openpyxl
import pandas as pd
import pytest

import shapespace as ss
from shapespace.ingest.sample_sheet import read_sample_sheet
from tests.geometry.cases import make_blob_polygon

SQUARE = np.array([(0, 0), (20, 0), (20, 20), (0, 20)])


def read_sheet(directory, header, *cells):
    rows = [f"{index}.tif\t{cell}" for index, cell in enumerate(cells)]
    for index in range(len(cells)):
        (directory / f"{index}.tif").touch()
    (directory / "sheet.tsv").write_text("\n".join([f"file\t{header}", *rows]), encoding="utf-8")
    return read_sample_sheet(directory / "sheet.tsv")


def write_squares(path, names=("x", "y"), **columns):
    """Write two squares. Each of ``columns`` has one value, one per shape, or one per vertex."""
    table = pd.DataFrame(np.vstack([SQUARE, SQUARE + 50]), columns=list(names))
    table.insert(0, "shape_id", np.repeat([0, 1], 4))
    for name, values in columns.items():
        table[name] = np.repeat(values, 8 // np.size(values))
    table.to_csv(path, index=False)
    return path


@pytest.mark.parametrize(
    ("header", "cell", "expected"),
    [
        *(("pixel_size", cell, 0.65) for cell in ("0.65 µm", "0,65um", "650 nm", "0.65 µm/px")),
        ("Pixel size [nm/pixel]", "650", 0.65),
        *(("frame_interval", cell, 0.5) for cell in ("30 s", "30sec.", "00:00:30", "0.5 min")),
        ("frame_interval", "1:05:00", 65),
        ("Frame interval (s)", "5 min", 5),
        ("FrameInterval_ms", "30000", 0.5),
    ],
)
def test_units_in_cells_and_headers(tmp_path, header, cell, expected):
    sheet = read_sheet(tmp_path, header, cell)
    assert not sheet.errors
    assert list(sheet.rows[0].options.values()) == [pytest.approx(expected)]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["5:00"], "minutes and seconds"),
        (["30 s", "30"], "row 3.*has no unit"),
        (["5 µm"], "known unit"),
    ],
)
def test_ambiguous_durations_are_refused(tmp_path, cells, expected):
    assert (
        pd.Series(read_sheet(tmp_path, "frame_interval", *cells).errors)
        .str.contains(expected)
        .any()
    )


def test_shared_sheets_give_their_calibration_and_condition(shared_cases):
    (row,) = read_sample_sheet(shared_cases / "tables/units-in-cells.csv").rows
    assert row.options == pytest.approx({"pixel_size": 0.65, "frame_interval": 0.5})
    for name in "windows-1252.csv", "unicode-text.txt":
        (row,) = read_sample_sheet(shared_cases / "tables" / name).rows
        assert row.columns["condition"] == "Blebb 10 µM, März"


def test_merged_cells_and_time_cells_of_a_workbook(tmp_path):
    workbook = openpyxl.Workbook()
    sheet = workbook.active
    sheet.append(["Experiment 1"])
    sheet.append(["file", "condition", "frame interval"])
    for name, condition in zip("abcd", ["control", None, "drug", None], strict=True):
        (tmp_path / name).touch()
        sheet.append([name, condition, datetime.time(0, 5)])
    for cell_range in "A1:C1", "B3:B4", "C3:C6":
        sheet.merge_cells(cell_range)
    workbook.save(tmp_path / "sheet.xlsx")
    rows = read_sample_sheet(tmp_path / "sheet.xlsx").rows
    assert [row.columns["condition"] for row in rows] == ["control", "control", "drug", None]
    assert [row.options["frame_interval"] for row in rows] == pytest.approx([5] * 4)


@pytest.mark.parametrize(
    ("names", "columns", "expected_area"),
    [
        (("x (µm)", "y (µm)"), {}, 400),
        (("X_nm", "Y_nm"), {"pixel_size": "1 nm"}, 400e-6),
        (("x [px]", "y [px]"), {"Pixel size (nm)": 500}, 100),
        (("x", "y"), {"pixel_size": "0.5 µm"}, 100),
    ],
)
def test_outline_table_units(tmp_path, names, columns, expected_area):
    path = write_squares(tmp_path / "a.csv", names, frame_interval="30 s", **columns)
    table = ss.read_outlines(path, staircase="keep").table
    assert table["area"].tolist() == pytest.approx([expected_area] * 2)
    assert (set(table["length_unit"]), set(table["frame_interval"])) == ({"µm"}, {0.5})


def test_conflicting_coordinate_units_are_refused(tmp_path):
    with pytest.raises(ss.InputError, match="differ"):
        ss.read_outlines(write_squares(tmp_path / "a.csv", ("x (µm)", "y (px)")))


@pytest.mark.parametrize("is_interleaved", [False, True])
def test_other_columns_are_carried_if_they_describe_shapes(tmp_path, is_interleaved):
    columns = {
        "Line": ["007", "008"],
        "marker": [1.5, 2],
        "area": [7, 8],
        "vertex": [0, 1, 2, 3] * 2,
    }
    path = write_squares(tmp_path / "a.csv", **columns)
    if is_interleaved:
        pd.read_csv(path, dtype=str).sort_values("vertex", kind="stable").to_csv(path, index=False)
    outlines = ss.read_outlines(path)
    actual = outlines.table[["Line", "marker", "table_area"]].to_numpy().tolist()
    assert actual == [["007", 1.5, 7], ["008", 2, 8]]
    assert "vertex" not in outlines.table
    assert any("left out vertex" in note for note in outlines.notes)


def test_carried_columns_reach_a_study_without_hiding_results(tmp_path):
    for name, dose in ("a", 10), ("b", "none given"):
        rows = [(seed, x, y, dose, 99) for seed in range(8) for x, y in make_blob_polygon(seed)]
        table = pd.DataFrame(rows, columns=["shape_id", "x", "y", "dose", "cluster"])
        table.to_csv(tmp_path / f"{name}.csv", index=False)
    study = ss.Study.run([tmp_path / "a.csv", tmp_path / "b.csv"], tmp_path / "study", group="dose")
    assert set(study.shapes["dose"]) == {"10", "none given"}
    assert set(study.shapes["table_cluster"]) == {99}
    assert study.shapes["cluster"].max() <= 4
