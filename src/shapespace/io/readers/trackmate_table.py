"""TrackMate's table of spots, which has the tracks of the label images in its directory."""

import re
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from shapespace.core.errors import InputError
from shapespace.io.files import InputFile
from shapespace.io.images.series import is_image
from shapespace.io.names import strip_suffix
from shapespace.io.readers.documents import list_sibling_files
from shapespace.io.readers.trackmate_xml import CONTOURS_HINT
from shapespace.io.tables.reader import find_header, is_table, read_table
from shapespace.io.units import get_micrometres_per_unit, get_minutes_per_unit

_REQUIRED_COLUMNS = ("track_id", "position_x", "position_y", "frame")
_MAX_EXTRA_HEADER_ROWS = 3  # long names, short names and units
_EXPORT_TOKENS = re.compile(r"lblimg|(?:all)?spots?|labels?|masks?|export|[\W_]")


class SpotTable(NamedTuple):
    """The spots of one movie. Blank numbers are NaN."""

    positions: np.ndarray  # (n_spots, 2): x and y, in pixels or in the tracked movie's unit
    frames: np.ndarray
    track_ids: np.ndarray  # text
    times: np.ndarray | None  # minutes; None if the time unit is unknown
    micrometres_per_unit: float | None  # of the positions, if the header states their unit


def match_files(files: Sequence[InputFile]) -> list[InputFile]:
    """Select the tables of spots, and the images in their directories."""
    tables = [file for file in files if is_table(file) and find_header(file, _REQUIRED_COLUMNS)]
    if tables and tables[0].is_single_file:
        files = list_sibling_files(tables[0])
    return [*tables, *filter(is_image, files)] if tables else []


def pair_tables_with_images(files: Sequence[InputFile]) -> dict[InputFile, list[InputFile]]:
    """Map each table to the images with a matching name, or else to all under its directory."""
    images = list(filter(is_image, files))
    # "Export all spots" and the track tables describe the same movie, so one of them is used.
    tables = {(file.parts[:-1], _get_movie_key(file)): file for file in files if not is_image(file)}
    images_by_table = {}
    for (directory, key), table in tables.items():
        candidates = [image for image in images if image.parts[: len(directory)] == directory]
        if not candidates:
            raise InputError(
                f"{table}: a TrackMate table has positions but no contours. Put the movie's label "
                f"image in the same directory (TrackMate: Export label image). Or: {CONTOURS_HINT}"
            )
        name_matches = [image for image in candidates if key and _get_movie_key(image) == key]
        if not name_matches and sum(other == directory for other, _ in tables) > 1:
            raise make_ambiguous_movie_error(table)
        images_by_table[table] = name_matches or candidates
    return images_by_table


def make_ambiguous_movie_error(table: InputFile) -> InputError:
    """Return the error for a ``table`` that could describe any of several label movies."""
    return InputError(
        f"{table}: cannot tell which label movie it describes. Give them matching names, such as "
        "a_spots.csv and LblImg_a.tif, or put each pair in a separate directory."
    )


def read_spots(file: InputFile) -> SpotTable:
    """Read a table of spots, with the units from the last of its extra header rows."""
    table = read_table(file, _REQUIRED_COLUMNS)
    first_cells = table.columns["position_x"][:_MAX_EXTRA_HEADER_ROWS].to_pylist()
    first_row = next(
        (row for row, cell in enumerate(first_cells) if re.search(r"\d", str(cell))),
        len(first_cells),
    )

    def get_unit(name: str) -> str:
        has_unit = first_row > 0 and name in table
        return str(table.columns[name][first_row - 1]).strip("() ") if has_unit else ""

    spots = replace(
        table,
        columns={name: column[first_row:] for name, column in table.columns.items()},
        row_numbers=table.row_numbers[first_row:],
    )
    minutes_per_unit = get_minutes_per_unit(get_unit("position_t"))
    return SpotTable(
        np.column_stack([spots.parse_numbers("position_x"), spots.parse_numbers("position_y")]),
        spots.parse_numbers("frame"),
        np.asarray(spots.get_group_names("track_id")),
        minutes_per_unit * spots.parse_numbers("position_t") if minutes_per_unit else None,
        get_micrometres_per_unit(get_unit("position_x")),
    )


def _get_movie_key(file: InputFile) -> str:
    return _EXPORT_TOKENS.sub("", strip_suffix(file.name).casefold())
