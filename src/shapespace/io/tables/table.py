"""A decoded table, and the conversion of its cells to numbers, text and group names."""

import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Self
from unicodedata import normalize

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from shapespace.core.errors import InputError
from shapespace.io.files import InputFile

_NUMBER_PATTERN = r"^(?i)[+-]?((\d+[.,]?\d*|[.,]\d+)(e[+-]?\d+)?|inf|infinity)$"
_MISSING_VALUE_PATTERN = r"^(?i)(|-|na|nan|n/a|#n/a|null|none)$"
_THOUSANDS_COMMA_PATTERN = r"^[+-]?[1-9]\d{0,2},\d{3}$"
# The apostrophe that stops a spreadsheet from evaluating text as a formula.
_FORMULA_ESCAPE = re.compile(r"^'(?=[=+\-@])")


@dataclass(frozen=True, eq=False)
class InputTable:
    """The non-empty rows below a header. Columns are keyed by `normalize_column_name`.

    Attributes
    ----------
    file
        The file that was read.
    columns
        The cells of each column: text, or numbers if the format stores them.
    headers
        The name of each column as it is written in the file.
    row_numbers
        The one-based number of each row in the file, shape (n_rows,).
    decimal_comma
        Whether a comma in a number is known to be a decimal separator.
    """

    file: InputFile
    columns: dict[str, pa.Array]
    headers: dict[str, str]
    row_numbers: np.ndarray
    decimal_comma: bool = False

    @classmethod
    def concat(cls, chunks: Sequence[Self]) -> Self:
        """Concatenate chunks of one table."""
        columns = {
            name: pa.concat_arrays([chunk.columns[name] for chunk in chunks])
            for name in chunks[0].columns
        }
        row_numbers = np.concatenate([chunk.row_numbers for chunk in chunks])
        return replace(chunks[0], columns=columns, row_numbers=row_numbers)

    def take(self, indices: np.ndarray) -> Self:
        """Return the rows at ``indices``."""
        columns = {name: cells.take(indices) for name, cells in self.columns.items()}
        return replace(self, columns=columns, row_numbers=self.row_numbers[indices])

    def find_run_starts(self, columns: Iterable[str]) -> np.ndarray:
        """Return the first index of each run of rows that are equal in all ``columns`` present."""
        ends = [pc.run_end_encode(self.columns[name]).run_ends for name in columns if name in self]
        return np.unique(np.concatenate([[0], *ends]))[:-1]

    def parse_numbers(self, column: str) -> np.ndarray:
        """Return ``column`` as float64, with NaN for blank cells."""
        return parse_numbers(
            self.columns[column],
            lambda row: self.describe_cell(row, column),
            decimal_comma=self.decimal_comma,
        )

    def get_text(self, column: str) -> pd.Categorical:
        """Return ``column`` as stripped text, with "" for blank cells. ``NA`` remains text."""
        cells = self.columns[column].dictionary_encode(null_encoding="encode")
        texts = [_normalize_text(format_cell(cell)) for cell in cells.dictionary.to_pylist()]
        return _build_categorical(cells.indices.to_numpy(), texts)

    def get_group_names(self, column: str) -> pd.Categorical:
        """Return ``column`` as text, with one spelling per group (see `unify_spellings`)."""
        names = self.get_text(column)
        return _build_categorical(names.codes, unify_spellings(names.categories))

    def describe_cell(self, row: int, column: str) -> str:
        """Return the file, row number and column of a cell, as the prefix of an error message."""
        return f"{self.file}, row {self.row_numbers[row]}, column {self.headers[column]}"

    def __contains__(self, column: str) -> bool:
        return column in self.columns

    def __len__(self) -> int:
        return len(self.row_numbers)


def parse_numbers(
    cells: pa.Array, describe_cell: Callable[[int], str], *, decimal_comma: bool = False
) -> np.ndarray:
    """Return ``cells`` as float64, with NaN for blank cells.

    A comma is read as a decimal separator. Unless ``decimal_comma`` is set, at least one cell
    must show that it is one, since ``1,234`` alone is ambiguous. ``describe_cell(index)`` returns
    the prefix of the error message for an invalid cell.
    """
    try:
        return _cast_to_float(cells)
    except pa.ArrowInvalid, pa.ArrowNotImplementedError:
        text = pc.utf8_trim_whitespace(cells.cast(pa.large_string()).fill_null(""))
    text = pc.utf8_ltrim(pc.replace_substring(text, "\N{MINUS SIGN}", "-"), "'")

    def match_cells(pattern: str) -> np.ndarray:
        return np.asarray(pc.match_substring_regex(text, pattern))

    def make_cell_error(is_invalid: np.ndarray, cause: str) -> InputError:
        index = int(is_invalid.argmax())
        return InputError(f"{describe_cell(index)}: {cells[index].as_py()!r} {cause}")

    is_number = match_cells(_NUMBER_PATTERN)
    if not is_number.all() and (invalid := ~is_number & ~match_cells(_MISSING_VALUE_PATTERN)).any():
        raise make_cell_error(
            invalid, "is not a number. Use no thousands separator, and name any unit in the header."
        )
    if (has_comma := match_cells(",")).any():
        if match_cells(r"\.").any():
            raise make_cell_error(
                has_comma, "has a comma where other numbers have a point. Use only points."
            )
        if not decimal_comma and match_cells(_THOUSANDS_COMMA_PATTERN)[has_comma].all():
            raise make_cell_error(
                has_comma, "may have a decimal or a thousands comma. Use a point, or no separator."
            )
        text = pc.replace_substring(text, ",", ".")
    return _cast_to_float(pc.if_else(is_number, text, None))


def unify_spellings(names: Iterable[str]) -> list[str]:
    """Replace each of ``names`` with the first spelling of its group.

    Letter case, whitespace and a zero fractional part do not distinguish groups.

    >>> unify_spellings(["Control", "control ", "1.0", "1"])
    ['Control', 'Control', '1', '1']
    """
    first_spellings: dict[str, str] = {}
    unified_names = []
    for name in names:
        spelling = re.sub(r"^(\d+)[.,]0+$", r"\1", name.strip())
        key = " ".join(normalize("NFKC", spelling).casefold().split())
        unified_names.append(first_spellings.setdefault(key, spelling))
    return unified_names


def contains_character(column: pa.Array, character: str) -> bool:
    """Return whether the data buffer of a text column contains the ASCII ``character``."""
    data = column.buffers()[2] if pa.types.is_large_string(column.type) else None
    return data is not None and ord(character) in np.frombuffer(data, np.uint8)


def normalize_column_name(name: str) -> str:
    """Return ``name`` in snake case: ``Shape ID`` becomes ``shape_id``."""
    return re.sub(r"[\s_-]+", "_", name.strip()).casefold()


def format_cell(cell: object) -> str:
    """Format ``cell`` as a spreadsheet displays it: None and NaN as "", and 1.0 as "1"."""
    if cell is None or cell != cell:
        return ""
    return str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)


def _normalize_text(text: str) -> str:
    return normalize("NFC", _FORMULA_ESCAPE.sub("", text)).replace("\xa0", " ").strip()


def _build_categorical(codes: np.ndarray, names: list[str]) -> pd.Categorical:
    """Return ``names[codes]`` as a Categorical. ``names`` may contain duplicates."""
    name_codes, categories = pd.factorize(np.array(names, object))
    return pd.Categorical.from_codes(name_codes[codes], categories)


def _cast_to_float(cells: pa.Array) -> np.ndarray:
    return np.asarray(cells.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False))
