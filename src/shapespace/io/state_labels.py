"""Read a table that assigns a state label to some frames."""

from pathlib import Path

import numpy as np
import pandas as pd

from shapespace.core.errors import InputError
from shapespace.io.files import InputFile
from shapespace.io.tables.reader import read_table
from shapespace.io.tables.table import InputTable

_MAX_EXACT_INTEGER = 2**53  # in float64


def read_state_labels(path: str | Path) -> pd.DataFrame:
    """Return the column ``state`` with ``movie``, ``track`` and ``frame``, or with ``shape_id``.

    ``movie`` is optional. Rows with a blank state are dropped, so that a user can fill in a few
    rows of an exported table.
    """
    table = read_table(InputFile.from_path(Path(path)), ["state"])
    # Prefer track and frame: they are what the user sees, and they survive a new segmentation.
    key_columns = ["track", "frame"] if "track" in table and "frame" in table else ["shape_id"]
    if key_columns[0] not in table:
        raise InputError(
            f"{path}: no column identifies which shapes the states belong to. Add the columns "
            "movie, track and frame, or shape_id."
        )
    states = np.asarray(table.get_group_names("state"))
    is_labelled = states != ""
    if not is_labelled.any():
        raise InputError(f"{path}: the state column is empty. Enter the state of some frames.")
    labels = pd.DataFrame(
        {column: _parse_integers(table, column, is_labelled) for column in key_columns}
    )
    if "movie" in table and "track" in key_columns:
        movies = np.asarray(table.get_text("movie"))[is_labelled]
        labels.insert(0, "movie", pd.array(movies, "string"))
    return labels.assign(state=pd.array(states[is_labelled], "string"))


def _parse_integers(table: InputTable, column: str, row_mask: np.ndarray) -> np.ndarray:
    """Return ``column`` as int64 for the rows in ``row_mask``, which must all be integers."""
    values = table.parse_numbers(column)
    is_integer = (np.abs(values) < _MAX_EXACT_INTEGER) & (values == np.floor(values))
    if (is_invalid := row_mask & ~is_integer).any():
        raise InputError(
            f"{table.describe_cell(int(is_invalid.argmax()), column)}: must be an integer in a "
            "labelled row. Copy it from the study's table of shapes."
        )
    integers: np.ndarray = values[row_mask].astype(np.int64)
    return integers
