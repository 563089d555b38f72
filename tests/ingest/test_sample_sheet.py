import pandas as pd
import pytest

from shapespace.ingest.sample_sheet import is_sample_sheet, read_sample_sheet


def read_sheet_from_text(directory, text, *file_names):
    """Create empty files named ``file_names``, and read a sheet with the content ``text``."""
    for name in file_names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).touch()
    (directory / "sheet.csv").write_text(text, encoding="utf-8")
    return read_sample_sheet(directory / "sheet.csv")


def test_title_rows_units_and_decimal_commas_do_not_change_the_result(tmp_path):
    canonical_text = "file,condition,pixel_size,frame_interval\nd/a.tif,drug,0.65,0.5\n"
    header = "\ufeffMy study\n\nFile;CONDITION;Pixel size (µm);Frame interval (s)\n;;;\n"
    (expected,) = read_sheet_from_text(tmp_path, canonical_text, "d/a.tif").rows
    (actual,) = read_sheet_from_text(tmp_path, header + "d\\a.tif;drug ;0,65;30\n").rows
    assert actual.options == expected.options == {"pixel_size": 0.65, "frame_interval": 0.5}
    assert (actual.path, actual.columns) == (expected.path, expected.columns)
    assert (expected.row_number, actual.row_number) == (2, 5)


@pytest.mark.parametrize("name", ["windows-1252.csv", "unicode-text.txt"])
def test_sheet_saved_by_excel_is_read(shared_cases, name):
    path = shared_cases / "tables" / name
    assert is_sample_sheet(path)
    sheet = read_sample_sheet(path)
    assert not sheet.errors
    assert [row.options for row in sheet.rows] == [{"pixel_size": 0.65}]


def test_group_spellings_are_unified_and_reserved_columns_are_renamed(tmp_path):
    text = (
        "file,condition,replicate,Area,dc1,Dose\na,Control,1,V1,,=1+1\nb,control ,1.0,,,\nc,NA,,,,"
    )
    sheet = read_sheet_from_text(tmp_path, text, *"abc")
    groups = [(row.columns["condition"], row.columns["replicate"]) for row in sheet.rows]
    assert groups == [("Control", "1"), ("Control", "1"), ("NA", None)]
    user_columns = list(sheet.rows[0].columns.items())[2:]
    assert user_columns == [("sheet_area", "V1"), ("sheet_dc1", None), ("Dose", "=1+1")]
    assert not sheet.errors


def test_all_errors_are_reported_together(tmp_path):
    text = (
        "file,pixel_size,image\nctl/a.tif,abc,\n*.nd2,0,\nctrl/*,1ell,\nctrl/a.tif,,no.tif\n,2,\n"
    )
    errors = "\n".join(read_sheet_from_text(tmp_path, text, "ctrl/a.tif").errors)
    for expected in (
        *("Did you mean ctrl/a.tif?", "'abc' is not a number", "'1ell' does not", "above 0"),
        *("matches no file", "twice, here and in row 4", "no.tif", "row 6, column file: is blank"),
    ):
        assert expected in errors


def test_glob_matches_are_paired_by_name_and_never_by_order(tmp_path):
    file_names = ["m10_masks.tif", "m2_masks.tif", "m10.tif", "m2.tif", "._m3_masks.tif"]
    text = "file,image\n*_masks.tif,*.tif\n"
    rows = read_sheet_from_text(tmp_path, text, *file_names).rows
    pairs = [(row.path.name, row.image.name) for row in rows]
    assert pairs == [("m2_masks.tif", "m2.tif"), ("m10_masks.tif", "m10.tif")]
    (error,) = read_sheet_from_text(tmp_path, text, "m4_masks.tif", "m5.tif").errors
    assert "named like m4_masks.tif" in error


def test_outline_table_with_a_file_column_is_not_a_sample_sheet(tmp_path):
    pd.DataFrame({"File": ["a"]}).to_excel(tmp_path / "a.xlsx")
    (tmp_path / "b.csv").write_text("shape_id,x,y,file\n")
    assert is_sample_sheet(tmp_path / "a.xlsx")
    assert not is_sample_sheet(tmp_path / "b.csv")
    assert not is_sample_sheet(tmp_path)
