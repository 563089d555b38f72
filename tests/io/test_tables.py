import numpy as np
import pytest
from numpy.testing import assert_array_equal

from shapespace.core.errors import InputError
from shapespace.io.files import HEAD_BYTES, InputFile
from shapespace.io.tables import reader
from shapespace.io.tables.reader import is_table, read_table, read_table_chunks

ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "cp1252"]


@pytest.fixture
def write_file(tmp_path):
    def write(text, encoding="utf-8"):
        (tmp_path / "table.txt").write_bytes(text.encode(encoding))
        return InputFile.from_path(tmp_path / "table.txt")

    return write


def list_rows(table):
    return list(zip(*map(table.get_text, table.columns), strict=True))


@pytest.mark.parametrize("name", ["windows-1252.csv", "unicode-text.txt"])
def test_excel_text_formats_are_decoded(shared_cases, name):
    file = InputFile.from_path(shared_cases / "tables" / name)
    assert is_table(file)
    table = read_table(file, ["file"])
    assert table.get_text("condition")[0].startswith("Blebb 10 µM")
    assert_array_equal(table.parse_numbers("pixel_size"), [0.65])


@pytest.mark.parametrize("encoding", ENCODINGS)
@pytest.mark.parametrize("text", ["10 µM, März", "“±°²”×–", "ÄÖÜéèà"])
def test_encoding_is_detected(write_file, encoding, text):
    table = read_table(write_file(f"file;note\r\na;{text}\r\n", encoding), ["file"])
    assert list_rows(table) == [("a", text)]


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_encoding_is_detected_after_a_long_ascii_prefix(write_file, encoding):
    text = "file,dose\n" + "a,0\n" * HEAD_BYTES + "b,10 µM\n"
    assert read_table(write_file(text, encoding), ["file"]).get_text("dose")[-1] == "10 µM"


@pytest.mark.parametrize("padding", range(4))
def test_character_split_by_the_sample_boundary_is_still_utf8(write_file, padding):
    text = "file" + " " * padding + "\n" + "µµ\n" * HEAD_BYTES
    assert set(read_table(write_file(text), ["file"]).get_text("file")) == {"µµ"}


def test_unsupported_encoding_raises(write_file):
    with pytest.raises(InputError, match="not UTF-8"):
        read_table(write_file("file\n、。\n", "shift_jis"), ["file"])


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("file,dose\na,1\n", ("a", "1")),
        ("file|dose\ra|1\r", ("a", "1")),
        ("file;dose, mg\na;0,5\n", ("a", "0,5")),
        ("file\tdose, mg, total\na, b\t0,5\n", ("a, b", "0,5")),
        ("file,dose; mg,unit\na,1,g\n", ("a", "1", "g")),
        ('"a, b",file,"c"\n1,2,3\n', ("1", "2", "3")),
        ('file, dose\n"a, ", "1,5"\n', ("a,", "1,5")),
        ('"file" "my note"\n  a   "b  c" \n', ("a", "b  c")),
        ('file, dish, dose\na, 5", "1,5"\n', ("a", '5"', "1,5")),
        ("file\nmy file, copy.tif\n", ("my file, copy.tif",)),
        ('sep=;\n"Day 1, plate 2"\n\nfile;dose\n;\n\na;1', ("a", "1")),
    ],
)
def test_delimiter_is_detected(write_file, text, expected):
    assert list_rows(read_table(write_file(text), ["file"])) == [expected]


@pytest.mark.parametrize("chunk_bytes", [1, 7, 20, 1000])
def test_rows_and_row_numbers_do_not_depend_on_the_chunk_size(write_file, monkeypatch, chunk_bytes):
    monkeypatch.setattr(reader, "CHUNK_BYTES", chunk_bytes)
    text = 'Title\nfile,x,note\na,1,"two\nlines"\nb\n\nc,3,, ,\n  \nd,4\nfile,x,note\ne,5,5" dish'
    table = read_table(write_file(text.replace("\n", "\r\n")), ["file"])
    assert list_rows(table) == [
        ("a", "1", "two\r\nlines"),
        ("b", "", ""),
        ("c", "3", ""),
        ("d", "4", ""),
        ("e", "5", '5" dish'),
    ]
    assert table.row_numbers.tolist() == [3, 4, 6, 8, 10]


@pytest.mark.parametrize("row", ["a,1\n", "a\n", "a,1,,\n"])
def test_long_table_is_read_in_chunks(write_file, monkeypatch, row):
    monkeypatch.setattr(reader, "CHUNK_BYTES", 100)
    chunks = list(read_table_chunks(write_file("file,x\n" + row * 500), ["file"]))
    assert max(map(len, chunks)) <= 51
    assert_array_equal(np.concatenate([chunk.row_numbers for chunk in chunks]), range(2, 502))


@pytest.mark.parametrize("text", ["file,x", "file,x\n", "file,x\n\n,\n"])
def test_table_without_rows_is_empty(write_file, text):
    table = read_table(write_file(text), ["file"])
    assert (len(table), list(table.columns)) == (0, ["file", "x"])


@pytest.mark.parametrize("chunk_bytes", [5, 1000])
@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("b,2,,3\nc,3\n", "row 3: has 4 values under 2 column names"),
        ('b,"2\nc,3\n', "row 3: a quote"),
        ('"b,2\nc,3\n', "row 3: a quote"),
    ],
)
def test_malformed_row_is_named(write_file, monkeypatch, chunk_bytes, rows, message):
    monkeypatch.setattr(reader, "CHUNK_BYTES", chunk_bytes)
    with pytest.raises(InputError, match=message):
        read_table(write_file("file,x\na,1\n" + rows), ["file"])
