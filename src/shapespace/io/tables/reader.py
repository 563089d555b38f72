"""Find the header of a CSV, xlsx or Parquet table, and read the rows below it in chunks."""

import codecs
import csv
import io
import math
import re
import warnings
import zipfile
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from itertools import islice, zip_longest
from typing import Any, NamedTuple, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shapespace.core.errors import InputError
from shapespace.io import limits
from shapespace.io.files import (
    HEAD_BYTES,
    ZIP_SIGNATURES,
    InputFile,
    make_encoding_error,
    wrap_read_errors,
)
from shapespace.io.tables.quantities import split_header
from shapespace.io.tables.table import (
    InputTable,
    contains_character,
    format_cell,
    normalize_column_name,
)

CHUNK_BYTES = 2**22  # of CSV text
CHUNK_ROWS = 65_536  # of a worksheet

_SUFFIXES = frozenset({".csv", ".tsv", ".xlsx", ".parquet"})
_PARQUET_SIGNATURE = b"PAR1"
_BINARY_SIGNATURES = (_PARQUET_SIGNATURE, *ZIP_SIGNATURES)
_UTF16_SIGNATURES = (codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)
# The encodings that Excel writes, in order of preference, and the codec for each.
_CODECS = {"utf_8": "utf-8-sig", "utf_16": "utf-16", "cp1252": "cp1252"}
_DELIMITERS = "\t;,|"
_MAX_HEADER_ROW = 100
_MERGED_RANGE = re.compile(rb'mergeCell ref="([A-Z]{1,3})(\d+):[A-Z]{1,3}(\d+)"')
# A quoted cell that exceeds either limit is taken to lack its closing quote.
_MAX_CELL_LINES = 1000
_MAX_CELL_LENGTH = 131_072


@dataclass(frozen=True)
class TableHeader:
    """The column names of a table, and where they are in the file."""

    names: Sequence[str]
    row_number: int = 0  # one-based; 0 for Parquet
    delimiter: str = ""  # CSV only
    sheet_names: tuple[str, ...] = ()  # xlsx only: all visible sheets with this header


class _RowChunk(NamedTuple):
    """Consecutive rows of a table."""

    columns: list[pa.Array]
    first_row_number: int  # one-based, in the file


def is_table(file: InputFile) -> bool:
    """Return whether ``file`` may contain a table, judging by its suffix and first bytes."""
    if file.matches_format(_SUFFIXES, _BINARY_SIGNATURES):
        return file.suffix != ".npz"  # It is a zip, like a workbook.
    if not (file.is_single_file or file.suffix == ".txt"):
        return False
    head = file.head
    return head.startswith(_UTF16_SIGNATURES) or b"\0" not in head


def has_columns(names: Iterable[str], required_columns: Collection[str]) -> bool:
    """Return whether the header cells ``names`` include all ``required_columns``."""
    return set(required_columns) <= {split_header(normalize_column_name(n))[0] for n in names}


def find_header(file: InputFile, required_columns: Collection[str]) -> TableHeader | None:
    """Return the first row that names all ``required_columns``, reading only the file's start."""
    with wrap_read_errors(file):
        head = file.head
        if head.startswith(_PARQUET_SIGNATURE):
            header: TableHeader | None = _read_parquet_header(file)
        elif head.startswith(ZIP_SIGNATURES):
            header = _find_workbook_header(file, required_columns)
        else:
            header = _find_csv_header(head, required_columns)
    return header if header and has_columns(header.names, required_columns) else None


def read_table(file: InputFile, required_columns: Collection[str]) -> InputTable:
    """Read the table whose header names all ``required_columns``."""
    return InputTable.concat(list(read_table_chunks(file, required_columns)))


def read_table_chunks(file: InputFile, required_columns: Collection[str]) -> Iterator[InputTable]:
    """Yield the rows of `read_table` in one or more chunks, so that they need not fit in memory."""
    header = find_header(file, required_columns)
    if header is None:
        hint = "Use exactly these column names."
        if "x" in required_columns:
            hint += " A sample sheet needs a column named file instead."
        raise InputError(f"{file}: no row names the columns {', '.join(required_columns)}. {hint}")
    keys = [normalize_column_name(name) for name in header.names]
    if duplicates := [key for key in keys if key and keys.count(key) > 1]:
        raise InputError(f"{file}: two columns are named {duplicates[0]}. Rename or remove one.")
    with wrap_read_errors(file):
        chunks: Iterable[_RowChunk]
        if header.sheet_names:
            chunks = _read_workbook(file, header, required_columns)
        else:
            chunks = _read_csv(file, header) if header.delimiter else _read_parquet(file)
        for columns, first_row_number in chunks:
            table = InputTable(
                file,
                {key: column for key, column in zip(keys, columns, strict=True) if key},
                {key: name.strip() for key, name in zip(keys, header.names, strict=True)},
                first_row_number + np.arange(len(columns[0])),
                decimal_comma=header.delimiter == ";",
            )
            is_data = _find_data_rows(columns, header.names)
            yield table if is_data.all() else table.take(np.flatnonzero(is_data))


def _find_data_rows(columns: list[pa.Array], names: Sequence[str]) -> np.ndarray:
    """Return a mask that excludes empty rows, and headers repeated by concatenating files."""
    is_empty = np.ones(len(columns[0]), bool)
    is_header = is_empty.copy()
    for column, name in zip(columns, names, strict=True):
        if not (is_empty.any() or is_header.any()):
            break
        if pa.types.is_large_string(column.type) or pa.types.is_string(column.type):
            cells = pc.utf8_trim_whitespace(pc.utf8_ltrim(column, "\ufeff")).fill_null("")
            is_empty &= np.asarray(pc.equal(cells, ""))
            is_header &= np.asarray(pc.equal(cells, name.strip()))
        else:
            is_empty &= np.asarray(column.is_null())
            is_header[:] = False
    return ~(is_empty | is_header)


# CSV. Arrow parses the rows: pandas' more tolerant parser takes three times as long.


def _detect_encoding(sample: bytes) -> str:
    """Return the codec for ``sample``, a block of at most ``HEAD_BYTES`` bytes of a text file."""
    from charset_normalizer import from_bytes

    if len(sample) == HEAD_BYTES and (end := sample.rfind(b"\n")) > 0:
        sample = sample[: end + end % 2]  # A line break at an even offset splits no character.
    # Tables are not prose, so the library's "mess" score must neither reject nor rank encodings.
    matches = from_bytes(sample, cp_isolation=list(_CODECS), threshold=math.inf)
    encodings = {match.encoding for match in matches}
    return next((codec for name, codec in _CODECS.items() if name in encodings), "utf-8-sig")


def _find_csv_header(head: bytes, required_columns: Collection[str]) -> TableHeader | None:
    """Skip title rows, then sniff the delimiter of the line with ``required_columns``."""
    # ``head`` may end within a character. The rows are decoded strictly when they are read.
    lines = re.split(r"\r\n|\n|\r", head.decode(_detect_encoding(head), "replace"))
    for row_number, line in enumerate(lines[:_MAX_HEADER_ROW], start=1):
        delimiters = _DELIMITERS if re.search(f"[{_DELIMITERS}]", line.strip()) else " "
        tokens = re.findall(f'"[^"]*"|[^"{delimiters}]+', line)
        if has_columns((token.strip('"') for token in tokens), required_columns):
            delimiter = _sniff_delimiter(line.strip(), delimiters)
            names = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
            return TableHeader(names, row_number, delimiter)
    return None


def _sniff_delimiter(header_line: str, delimiters: str) -> str:
    """Sniff the header alone, since decimal commas and short rows mislead the sniffer."""
    sniffer = csv.Sniffer()
    sniffer.preferred = ["\t", *sorted(delimiters, key=header_line.count, reverse=True)]
    try:
        return sniffer.sniff(header_line, delimiters).delimiter
    except csv.Error:
        return "\t"  # There is one column, whose cells may contain spaces and commas.


def _read_csv(file: InputFile, header: TableHeader) -> Iterator[_RowChunk]:
    row_number = header.row_number + 1
    for data in _read_utf8_chunks(file, header.row_number):
        chunk = _RowChunk(_parse_csv_chunk(file, data, header, row_number), row_number)
        _validate_quotes(file, chunk, header.delimiter)
        yield chunk
        row_number += len(chunk.columns[0])


def _read_utf8_chunks(file: InputFile, skipped_line_count: int) -> Iterator[bytes]:
    """Yield the rows after ``skipped_line_count`` lines as valid UTF-8, in at least one chunk."""
    with file.open() as stream:
        # ASCII is valid in UTF-8 and Windows-1252, and the first µ may be far into the file.
        blocks = iter(partial(stream.read, HEAD_BYTES), b"")
        encoding = _detect_encoding(next((block for block in blocks if not block.isascii()), b""))
        stream.seek(0)
        # Latin-1 passes bytes through unchanged, which is much faster than re-encoding UTF-8.
        is_utf8 = encoding == _CODECS["utf_8"]
        source_codec, target_codec = ("latin-1", "latin-1") if is_utf8 else (encoding, "utf-8")
        with io.TextIOWrapper(stream, source_codec, newline="") as lines:
            for _ in range(skipped_line_count):
                lines.readline()
            data = _read_complete_rows(lines, target_codec) or b"\n"
            while data:
                try:
                    pa.scalar(data, pa.large_binary()).cast(pa.large_string())
                except pa.ArrowInvalid as error:
                    raise make_encoding_error(file) from error
                yield data
                data = _read_complete_rows(lines, target_codec)


def _read_complete_rows(lines: TextIO, codec: str) -> bytes:
    """Read and encode about ``CHUNK_BYTES`` characters, up to a line break outside quotes."""
    parts = [lines.read(CHUNK_BYTES).encode(codec)]
    quote_count = np.count_nonzero(np.frombuffer(parts[0], np.uint8) == ord('"'))
    for line in islice(lines, _MAX_CELL_LINES):
        parts.append(line.encode(codec))
        quote_count += line.count('"')
        if quote_count % 2 == 0:
            break
    return b"".join(parts)


def _parse_csv_chunk(
    file: InputFile, data: bytes, header: TableHeader, first_row_number: int
) -> list[pa.Array]:
    """Return one text column per header name. Short rows are padded with blank cells."""
    delimiter, column_count = header.delimiter, len(header.names)
    if b" " in data and (delimiter == " " or f'{delimiter} "'.encode() in data):
        # Arrow has no option to skip the spaces at the start of a cell. Quoted text is kept.
        cell_start = rf'(?<![^{delimiter}\r\n])(?: +|(?="))((?:"[^"]*")*)'
        data = re.sub(cell_start.encode(), rb"\1", data)
    table, skipped_rows = _parse_rows(data, delimiter, column_count)
    if not skipped_rows:
        return [column.chunk(0) for column in table.combine_chunks().columns]
    # Arrow parses rows of one width at a time.
    tables, skipped_indices = [table], []
    for width, rows in skipped_rows.items():
        group, _ = _parse_rows("\n".join(rows.values()).encode(), delimiter, width)
        _validate_row_width(file, group, column_count, [first_row_number + index for index in rows])
        tables.append(group.select(range(min(width, column_count))))
        skipped_indices += list(rows)
    parsed_indices = np.delete(np.arange(len(table) + len(skipped_indices)), skipped_indices)
    order = np.argsort(np.concatenate([parsed_indices, skipped_indices]))
    table = pa.concat_tables(tables, promote_options="default").take(order)
    return [column.combine_chunks().fill_null("") for column in table.columns]


def _parse_rows(
    data: bytes, delimiter: str, width: int
) -> tuple[pa.Table, dict[int, dict[int, str]]]:
    """Return the rows that have ``width`` cells, and the others as ``{width: {index: text}}``."""
    from pyarrow import csv as arrow_csv

    skipped_rows: dict[int, dict[int, str]] = defaultdict(dict)

    def skip_row(row: arrow_csv.InvalidRow) -> str:
        skipped_rows[row.actual_columns][row.number - 1] = row.text
        return "skip"

    names = [str(index) for index in range(width)]
    table = arrow_csv.read_csv(
        pa.py_buffer(data),
        # Row numbers are reported only without threads.
        arrow_csv.ReadOptions(column_names=names, block_size=len(data) + 1, use_threads=False),
        arrow_csv.ParseOptions(
            delimiter=delimiter,
            newlines_in_values=True,
            ignore_empty_lines=False,
            invalid_row_handler=skip_row,
        ),
        arrow_csv.ConvertOptions(
            column_types=dict.fromkeys(names, pa.large_string()), check_utf8=False
        ),
    )
    return table, skipped_rows


def _validate_row_width(
    file: InputFile, rows: pa.Table, column_count: int, row_numbers: Sequence[int]
) -> None:
    """Raise InputError if one of ``rows`` has a value beyond the header's ``column_count``."""
    for column in rows.columns[column_count:]:
        has_value = np.asarray(pc.not_equal(pc.utf8_trim_whitespace(column), ""))
        if has_value.any():
            row_number = row_numbers[int(has_value.argmax())]
            raise InputError(
                f"{file}, row {row_number}: has {rows.num_columns} values under {column_count} "
                "column names. Name every column, and put values that contain the delimiter in "
                "quotes."
            )


def _validate_quotes(file: InputFile, chunk: _RowChunk, delimiter: str) -> None:
    """Raise InputError if a cell contains subsequent rows because its quote is not closed."""
    delimiters_per_row = len(chunk.columns) - 1
    for column in chunk.columns:
        if not any(contains_character(column, line_break) for line_break in "\r\n"):
            continue
        for row_number, cell in enumerate(column.to_pylist(), start=chunk.first_row_number):
            if len(cell) > _MAX_CELL_LENGTH or any(
                line.count(delimiter) >= delimiters_per_row for line in cell.splitlines()[1:]
            ):
                raise InputError(
                    f'{file}, row {row_number}: a quote (") is not closed. Close it, or remove it.'
                )


# Parquet


def _read_parquet_header(file: InputFile) -> TableHeader:
    from pyarrow import parquet

    with file.open() as stream:
        return TableHeader(parquet.read_schema(stream).names)


def _read_parquet(file: InputFile) -> Iterator[_RowChunk]:
    from pyarrow import parquet

    with file.open() as stream:
        parquet_file = parquet.ParquetFile(stream)
        if parquet_file.metadata.num_rows:
            batches = parquet_file.iter_batches(CHUNK_BYTES // 16)
        else:
            batches = [pa.RecordBatch.from_pylist([], parquet_file.schema_arrow)]
        row_number = 1
        for batch in batches:
            batch.validate(full=True)
            columns = [
                column.dictionary_decode() if pa.types.is_dictionary(column.type) else column
                for column in batch.columns
            ]
            yield _RowChunk(columns, row_number)
            row_number += len(batch)


# xlsx


@contextmanager
def _open_worksheets(
    file: InputFile, *, fill_merged: bool = False
) -> Iterator[dict[str, Iterator[list[str]]]]:
    """Yield an iterator over the rows of each visible worksheet, by sheet name.

    With ``fill_merged``, a cell that is merged over several rows has its value in all of them.
    """
    import openpyxl

    with file.open() as stream, warnings.catch_warnings():
        # openpyxl warns about the styles and extensions that it drops; values are unaffected.
        warnings.filterwarnings("ignore", module="openpyxl")
        with zipfile.ZipFile(stream) as archive:
            size = sum(member.file_size for member in archive.infolist())
        hint = "Save the table as CSV."
        limits.check_limit(file, size, limits.MAX_WORKBOOK_BYTES, "bytes when unpacked", hint)
        with closing(openpyxl.load_workbook(stream, read_only=True, data_only=True)) as workbook:
            for sheet in workbook.worksheets:
                sheet.reset_dimensions()  # Some writers record wrong dimensions.
            yield {
                sheet.title: _iter_worksheet_rows(sheet, fill_merged)
                for sheet in workbook.worksheets
                if sheet.sheet_state == "visible"
            }


def _iter_worksheet_rows(sheet: Any, fill_merged: bool) -> Iterator[list[str]]:
    merged_cells = _find_merged_cells(sheet) if fill_merged else {}
    inherited: dict[int, tuple[int, str]] = {}  # column index: last row number, value
    for row_number, values in enumerate(sheet.values, start=1):
        row = list(map(format_cell, values))
        inherited = {index: item for index, item in inherited.items() if item[0] >= row_number}
        if any(row):
            for index, (_, value) in inherited.items():
                row += [""] * (index + 1 - len(row))
                row[index] = value
        for index, last_row_number in merged_cells.get(row_number, ()):
            inherited[index] = last_row_number, row[index] if index < len(row) else ""
        yield row


def _find_merged_cells(sheet: Any) -> dict[int, list[tuple[int, int]]]:
    """Return the column index and last row number of each merged range, by its first row."""
    from openpyxl.utils import column_index_from_string

    ranges, tail = defaultdict(list), b""
    # openpyxl lists merged ranges only if it loads the whole sheet into memory.
    with sheet._get_source() as source:
        for block in iter(partial(source.read, CHUNK_BYTES), b""):
            for column, first_row, last_row in _MERGED_RANGE.findall(tail + block):
                index = column_index_from_string(column.decode()) - 1
                ranges[int(first_row)].append((index, int(last_row)))
            tail = block[-100:]
    return ranges


def _find_worksheet_header(
    rows: Iterator[list[str]], required_columns: Collection[str]
) -> TableHeader | None:
    """Advance ``rows`` past the first one that names all ``required_columns``, and return it."""
    for row_number, row in enumerate(islice(rows, _MAX_HEADER_ROW), start=1):
        if has_columns(row, required_columns):
            return TableHeader(row, row_number)
    return None


def _find_workbook_header(file: InputFile, required_columns: Collection[str]) -> TableHeader | None:
    with _open_worksheets(file) as sheets:
        headers = {
            name: header
            for name, rows in sheets.items()
            if (header := _find_worksheet_header(rows, required_columns))
        }
    if not headers:
        return None
    first_header = next(iter(headers.values()))
    if any(header.names != first_header.names for header in headers.values()):
        raise InputError(
            f"{file}: the sheets {', '.join(headers)} each contain a table, with different "
            "columns. Keep one, or give them the same columns."
        )
    return TableHeader(first_header.names, first_header.row_number, sheet_names=tuple(headers))


def _read_workbook(
    file: InputFile, header: TableHeader, required_columns: Collection[str]
) -> list[_RowChunk]:
    """Read all of ``header.sheet_names`` as one table, since a long table spans several sheets."""
    chunks: list[_RowChunk] = []
    with _open_worksheets(file, fill_merged=True) as sheets:
        for name in header.sheet_names:
            sheet_header = _find_worksheet_header(sheets[name], required_columns) or header
            chunks += _transpose_rows(sheets[name], sheet_header)
    return chunks


def _transpose_rows(rows: Iterator[list[str]], header: TableHeader) -> Iterator[_RowChunk]:
    """Yield at least one chunk. Short rows are padded, and notes beside the table are dropped."""
    row_number = header.row_number + 1
    while True:
        batch = list(islice(rows, CHUNK_ROWS))
        columns = islice(zip_longest(header.names, *batch, fillvalue=""), len(header.names))
        yield _RowChunk([pa.array(cells[1:], pa.large_string()) for cells in columns], row_number)
        if len(batch) < CHUNK_ROWS:
            return
        row_number += len(batch)
