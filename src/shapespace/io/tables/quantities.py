"""Lengths and durations in tables, with their unit in the header or in each cell."""

import re
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from shapespace.core.errors import InputError
from shapespace.io.tables.table import InputTable
from shapespace.io.units import PIXEL_UNITS, get_micrometres_per_unit, get_minutes_per_unit


class Dimension(NamedTuple):
    """A kind of quantity. ``get_factor`` converts a unit's name to multiples of ``base_unit``."""

    get_factor: Callable[[str], float | None]
    base_unit: str
    example: str


LENGTH = Dimension(get_micrometres_per_unit, "µm", "0.65 µm")
DURATION = Dimension(get_minutes_per_unit, "min", "30 s")
CALIBRATION_DIMENSIONS = {
    "pixel_size": LENGTH,
    "pixel_width": LENGTH,
    "pixel_height": LENGTH,
    "frame_interval": DURATION,
}

_PER_SAMPLE = r"(?:[_\s]*(?:/|per)[_\s]*(?:px|pix|pixel|frame))?"
_HEADER = re.compile(
    r"(?P<name>pixel_?(?:size|width|height)|frame_?interval|[xy](?![a-z]))"
    rf"[_,/]*(?:in_)?(?P<bracket>[(\[])?(?P<unit>.*?){_PER_SAMPLE}[)\]]?"
)
_CELL = re.compile(
    rf"(?i)(?P<number>[-+\d.,]*\d(?:e[-+]?\d+)?\.?)\s*(?P<unit>[^\W\d]+?)\.?{_PER_SAMPLE}"
)
_CLOCK_TIME = re.compile(r"(\d+):(\d\d):(\d\d(?:\.\d+)?)")


def split_header(key: str) -> tuple[str, str]:
    """Return the quantity that a normalized column name stands for, and its unit or "".

    >>> [split_header(key) for key in ("x_(nm)", "frameinterval_s", "x_centre")]
    [('x', 'nm'), ('frame_interval', 's'), ('x_centre', '')]
    """
    if not (match := _HEADER.fullmatch(key)):
        return key, ""
    name, unit = re.sub(r"^(pixel|frame)_?", r"\1_", match["name"]), match["unit"]
    is_length_unit = unit in PIXEL_UNITS or get_micrometres_per_unit(unit)
    is_other_column = name in ("x", "y") and not (match["bracket"] or is_length_unit)
    return (key, "") if is_other_column else (name, unit)


def find_quantity_columns(table: InputTable, quantity: str) -> list[str]:
    """Return the keys of the columns that give ``quantity``; one without a unit comes first."""
    keys = [key for key in table.columns if split_header(key)[0] == quantity]
    return sorted(keys, key=lambda key: key != quantity)


def parse_calibration_column(table: InputTable, column: str) -> np.ndarray:
    """Return a calibration column in µm or minutes, with NaN for blank cells.

    A cell's unit overrides the header's. Raises InputError for a cell that is not positive, has
    an unknown unit, or is ambiguous.
    """
    quantity, header_unit = split_header(column)
    dimension = CALIBRATION_DIMENSIONS[quantity]
    if (header_factor := dimension.get_factor(header_unit or dimension.base_unit)) is None:
        raise InputError(
            f"{table.file}, column {table.headers[column]}: {header_unit!r} is not a known unit. "
            f"Name the column {quantity}, and write its values like {dimension.example}."
        )
    cells = table.get_text(column)
    # There are few distinct cells, even in a table with a row per shape.
    first_rows = np.unique(cells.codes, return_index=True)[1]
    numbers, unit_factors = [], np.full(len(first_rows), np.nan)
    for index, row in enumerate(first_rows.tolist()):
        number, unit_factors[index] = _split_cell(
            cells[row], dimension, table.describe_cell(row, column)
        )
        numbers.append(number)
    distinct = replace(
        table.take(first_rows), columns={column: pa.array(numbers, pa.large_string())}
    )
    values = distinct.parse_numbers(column)
    is_bare = ~np.isnan(values) & np.isnan(unit_factors)
    has_other_unit = ~np.isnan(unit_factors) & (unit_factors != 1)
    if not header_unit and is_bare.any() and has_other_unit.any():
        raise InputError(
            f"{distinct.describe_cell(int(is_bare.argmax()), column)}: has no unit, but another "
            f"cell is {cells[first_rows[has_other_unit.argmax()]]!r}. Give every cell its unit."
        )
    if (is_invalid := (values <= 0) | np.isinf(values)).any():
        cell = distinct.describe_cell(int(is_invalid.argmax()), column)
        raise InputError(f"{cell}: must be above 0. Correct it, or leave it blank.")
    values = values * np.where(np.isnan(unit_factors), header_factor, unit_factors)
    return np.asarray(values[np.searchsorted(cells.codes[first_rows], cells.codes)])


def _split_cell(text: str, dimension: Dimension, location: str) -> tuple[str, float]:
    """Return the number in a cell as text, and the factor of its unit, or NaN if it has none."""
    if dimension is DURATION and ":" in text:
        if not (match := _CLOCK_TIME.fullmatch(text)):
            raise InputError(
                f"{location}: {text!r} may be hours and minutes, or minutes and seconds. Write it "
                "with a unit, such as 5 min, or as hours:minutes:seconds."
            )
        hours, minutes, seconds = map(float, match.groups())
        return f"{round(3.6e6 * hours + 6e4 * minutes + 1e3 * seconds)}", 1 / 6e4
    if not (match := _CELL.fullmatch(text)):
        return text, np.nan
    if (factor := dimension.get_factor(match["unit"])) is None:
        raise InputError(
            f"{location}: {text!r} does not have a known unit. Write it like {dimension.example}."
        )
    return match["number"], factor
