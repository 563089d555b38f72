"""Write tables as CSV, TSV, Parquet or xlsx, such that no text is evaluated as a formula."""

import codecs
import io
import re
from collections.abc import Iterable
from functools import partial
from itertools import chain
from pathlib import Path
from xml.sax.saxutils import escape
from zipfile import ZIP_DEFLATED, ZipFile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from shapespace.core.errors import InputError

TABLE_SUFFIXES = (".csv", ".tsv", ".parquet", ".xlsx")

# The start of CSV text that a spreadsheet would evaluate as a formula. Signed numbers are exempt.
_FORMULA_START = re.compile(r"^(?=[=+\-@\t\r])(?![+-]?\d+(\.\d+)?$)")
_INVALID_XML_CHARACTER = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_MAX_WORKSHEET_ROWS = 1_048_575  # below the header
_MAX_WORKSHEET_COLUMNS = 16_384
_MAX_CELLS_WITHOUT_ZIP64 = 20_000_000  # Their XML stays under 2 GiB.
_CELLS_PER_CHUNK = 2**20
_WORKSHEET_MEMBER = "xl/worksheets/sheet1.xml"


def write_table(table: pd.DataFrame | Iterable[pd.DataFrame], path: Path) -> None:
    """Write ``table``, or its consecutive chunks, to ``path``, which ends in `TABLE_SUFFIXES`."""
    from pyarrow import csv, parquet

    chunks = [table] if isinstance(table, pd.DataFrame) else table
    suffix = path.suffix.lower()
    if suffix == ".xlsx":
        _write_workbook(_concat_worksheet_chunks(chunks), path)
        return
    with path.open("wb") as file:
        if suffix == ".parquet":
            open_writer = partial(parquet.ParquetWriter, file)
        else:
            file.write(codecs.BOM_UTF8)  # Without it, Excel decodes µm as Âµm.
            options = csv.WriteOptions(delimiter="\t" if suffix == ".tsv" else ",")
            open_writer = partial(csv.CSVWriter, file, write_options=options)
            chunks = map(_escape_table_formulas, chunks)
        batches = (pa.Table.from_pandas(chunk, preserve_index=False) for chunk in chunks)
        first_batch = next(batches)
        with open_writer(first_batch.schema) as writer:
            for batch in chain([first_batch], batches):
                writer.write_table(batch)


def _escape_table_formulas(table: pd.DataFrame) -> pd.DataFrame:
    """Apply `_escape_formulas` to the header and to each non-numeric column."""
    escaped_table = table.copy(deep=False)
    is_text = [not pd.api.types.is_numeric_dtype(dtype) for dtype in table.dtypes]
    for name in table.columns[is_text]:
        codes, values = pd.factorize(table[name])
        escaped_values = pd.array(_escape_formulas(values), "string[pyarrow]")
        escaped_table[name] = escaped_values.take(codes, allow_fill=True)
    escaped_table.columns = _escape_formulas(table.columns)
    return escaped_table


def _escape_formulas(texts: Iterable[object]) -> list[str]:
    """Prefix an apostrophe to each of ``texts`` that a spreadsheet would evaluate."""
    return [_FORMULA_START.sub("'", str(text)) for text in texts]


def _concat_worksheet_chunks(chunks: Iterable[pd.DataFrame]) -> pd.DataFrame:
    """Concatenate ``chunks``, and raise InputError as soon as they exceed a worksheet's size."""
    collected_chunks, row_count = [], 0
    for chunk in chunks:
        collected_chunks.append(chunk)
        row_count += len(chunk)
        if row_count > _MAX_WORKSHEET_ROWS or chunk.shape[1] > _MAX_WORKSHEET_COLUMNS:
            raise InputError(
                f"This table is larger than a worksheet, which has {_MAX_WORKSHEET_ROWS:,} rows "
                f"and {_MAX_WORKSHEET_COLUMNS:,} columns. Export it as .csv or .parquet."
            )
    return pd.concat(collected_chunks)


def _write_workbook(table: pd.DataFrame, path: Path) -> None:
    """Write one worksheet with a frozen header. Text is stored as strings, never as formulas."""
    from openpyxl import Workbook
    from openpyxl.utils import get_column_letter

    # openpyxl writes an empty workbook, and the rows are serialized here, a column at a time.
    # The libraries write cell by cell: 5,000 rows of 60 columns take 0.5 s of CPU time here,
    # 2.7 s with XlsxWriter in constant-memory mode and 7.1 s with openpyxl in write-only mode.
    workbook = Workbook()
    workbook.active.freeze_panes = "A2"
    workbook.save(buffer := io.BytesIO())
    letters = [get_column_letter(index + 1) for index in range(table.shape[1])]
    with ZipFile(buffer) as template, ZipFile(path, "w", ZIP_DEFLATED, compresslevel=1) as archive:
        for name in template.namelist():
            if name != _WORKSHEET_MEMBER:
                archive.writestr(name, template.read(name))
        empty_sheet = template.read(_WORKSHEET_MEMBER)
        prefix, suffix = re.split(rb"<sheetData\s*(?:/>|></sheetData>)", empty_sheet)
        cell_range = f"A1:{letters[-1]}{len(table) + 1}".encode()
        needs_zip64 = table.size > _MAX_CELLS_WITHOUT_ZIP64
        with archive.open(_WORKSHEET_MEMBER, "w", force_zip64=needs_zip64) as sheet:
            sheet.write(prefix.replace(b"A1:A1", cell_range) + b"<sheetData>")
            sheet.write(_serialize_rows(pd.DataFrame([list(map(str, table.columns))]), letters, 1))
            chunk_size = _CELLS_PER_CHUNK // len(letters)
            for start in range(0, len(table), chunk_size):
                chunk = table.iloc[start : start + chunk_size]
                sheet.write(_serialize_rows(chunk, letters, start + 2))
            sheet.write(b"</sheetData>" + suffix)


def _serialize_rows(table: pd.DataFrame, letters: list[str], first_row_number: int) -> bytes:
    """Return the ``<row>`` elements of ``table``, whose columns are addressed by ``letters``."""
    row_numbers = pa.array(first_row_number + np.arange(len(table))).cast(pa.string())
    cells = [
        _join_strings(f'<c r="{letter}', row_numbers, _serialize_values(column)).fill_null("")
        for letter, (_, column) in zip(letters, table.items(), strict=True)
    ]
    rows = _join_strings('<row r="', row_numbers, '">', *cells, "</row>")
    return "".join(rows.to_pylist()).encode()


def _serialize_values(column: pd.Series) -> pa.Array:
    """Return the part of each ``<c>`` element after its address, or null for a blank cell."""
    if not pd.api.types.is_numeric_dtype(column):
        codes, values = pd.factorize(column)
        texts = [escape(_INVALID_XML_CHARACTER.sub(" ", str(value))) for value in values]
        cells = _join_strings(
            '" t="inlineStr"><is><t xml:space="preserve">',
            pa.array(texts, pa.string()),
            "</t></is></c>",
        )
        return cells.take(pa.array(codes, mask=codes < 0))
    numbers = pa.array(column, from_pandas=True)
    if pa.types.is_boolean(numbers.type):
        return _join_strings('" t="b"><v>', numbers.cast(pa.int8()).cast(pa.string()), "</v></c>")
    # xlsx cannot represent infinity.
    finite_numbers = pc.if_else(pc.is_finite(numbers), numbers.cast(pa.string()), None)
    return _join_strings('"><v>', finite_numbers, "</v></c>")


def _join_strings(*parts: str | pa.Array) -> pa.Array:
    """Concatenate ``parts`` element-wise. The result is null where any part is null."""
    return pc.binary_join_element_wise(*parts, "")
