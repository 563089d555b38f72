"""Tables with one row per vertex: ``shape_id``, ``x``, ``y``, and optional shape attributes."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa

from shapespace.core.errors import InputError
from shapespace.geometry.polygons import Polygons
from shapespace.io.files import InputFile, wrap_read_errors
from shapespace.io.names import name_movie_after_file
from shapespace.io.readers.records import DecodedOutlines, is_frame_number
from shapespace.io.tables.quantities import (
    CALIBRATION_DIMENSIONS,
    find_quantity_columns,
    parse_calibration_column,
    split_header,
)
from shapespace.io.tables.reader import find_header, is_table, read_table, read_table_chunks
from shapespace.io.tables.table import InputTable, contains_character
from shapespace.io.units import PIXEL_UNITS, get_micrometres_per_unit

_REQUIRED_COLUMNS = ("shape_id", "x", "y")
_KEY_COLUMNS = ("shape_id", "movie", "track", "frame", "condition", "replicate")
_MISSING_TRACK_VALUES = ("", "nan", "na", "n/a", "none", "null", "<na>", "-1")

type _Column = np.ndarray | pd.api.extensions.ExtensionArray


class OutlineTable(NamedTuple):
    """The outlines of one table. Without tracks, ``source_track`` is the ``shape_id``."""

    outlines: DecodedOutlines
    has_track_column: bool
    has_tracks: bool  # the track column has at least one value
    user_columns: dict[str, _Column]  # the other columns that have one value per shape, by header


def match_files(files: Sequence[InputFile]) -> list[InputFile]:
    """Select tables with the required columns, or any single table, to report what it lacks."""
    return [
        file
        for file in filter(is_table, files)
        if find_header(file, _REQUIRED_COLUMNS)
        or (file.is_single_file and _is_unambiguous_table(file))
    ]


def validate_files(files: Sequence[InputFile]) -> None:
    """Raise InputError if a table lacks a required column."""
    for file in files:
        if find_header(file, _REQUIRED_COLUMNS) is None:
            read_table(file, _REQUIRED_COLUMNS)  # raises the error that names the cause


def read_file(file: InputFile, pixel_size: float | None) -> OutlineTable:
    """Read one table. ``pixel_size``, in µm, converts physical coordinates to pixels."""
    table, run_polygons, per_vertex_columns = _read_runs(file)
    if not len(table):
        raise InputError(f"{file}: the table has no rows. Give a row of x, y per vertex.")
    keys = _parse_key_columns(table)
    first_rows, polygons = _assemble_polygons(table, keys, run_polygons)
    attributes: dict[str, _Column] = {
        name: np.asarray(column[first_rows]) for name, column in keys.items()
    }
    for name in {"track", "condition", "replicate"} & attributes.keys():
        missing_values = _MISSING_TRACK_VALUES if name == "track" else ("",)
        text = pd.Series(attributes[name], dtype="string")
        attributes[name] = text.mask(text.str.casefold().isin(missing_values)).array
    attributes["movie"] = _name_movies(file, attributes)
    if "movie" in keys:
        # The shapes of a named movie without frames are in one image, so they can be in contact.
        attributes.setdefault("frame", np.zeros(len(first_rows), np.int64))
    pixels_per_unit, calibration = _parse_calibration(table, first_rows, pixel_size)
    is_sub_pixel: np.ndarray | bool = False
    if "sub_pixel" in table:
        flags = table.get_group_names("sub_pixel")
        is_true = flags.categories.str.lower().isin(["true", "1", "yes"])
        is_sub_pixel = is_true[flags.codes[first_rows]]

    shape_ids = pd.array(attributes.pop("shape_id"), "string")
    tracks = attributes.pop("track", None)
    has_tracks = tracks is not None and bool(pd.notna(tracks).any())
    notes = []
    if has_tracks and "frame" not in table:
        notes.append(f"{file.name}: has tracks but no frames, so was read as stills.")
    if len(table) > 2 * len(first_rows):
        # The vertices of different shapes are interleaved, so a run shows no variation.
        per_vertex_columns |= _find_varying_columns(table, keys)
    user_columns = {
        table.headers[name]: _parse_user_column(table.take(first_rows), name)
        for name in _list_user_columns(table)
        if name not in per_vertex_columns
    }
    if headers := [table.headers[name] for name in table.columns if name in per_vertex_columns]:
        notes.append(
            f"{file.name}: left out {', '.join(headers)}, with values that vary within a shape."
        )
    columns = {
        "shape_id": shape_ids,
        "label": shape_ids,
        "source_track": tracks if has_tracks else shape_ids,
        **attributes,
        **calibration,
    }
    outlines = DecodedOutlines.from_polygons(
        file, polygons.scale(pixels_per_unit), columns, is_sub_pixel=is_sub_pixel, notes=notes
    )
    return OutlineTable(outlines, "track" in table, has_tracks, user_columns)


def _is_unambiguous_table(file: InputFile) -> bool:
    """Return whether ``file`` is a table and cannot be a text file of coordinate pairs."""
    if file.suffix == ".csv":
        return not file.head.lstrip()[:1].isdigit()
    return file.suffix in (".tsv", ".xlsx", ".parquet")


def _read_runs(file: InputFile) -> tuple[InputTable, Polygons, set[str]]:
    """Return the first row and the vertices of each run of rows with equal ``_KEY_COLUMNS``.

    Also return the user columns that vary within a run.
    """
    first_rows, per_vertex_columns, decimal_comma = [], set[str](), False

    def split_chunk(chunk: InputTable) -> Polygons:
        nonlocal decimal_comma
        chunk = replace(chunk, decimal_comma=chunk.decimal_comma or decimal_comma)
        with wrap_read_errors(file):
            starts = chunk.find_run_starts(_KEY_COLUMNS)
            first_rows.append(chunk.take(starts))
            for name in set(_list_user_columns(chunk)) - per_vertex_columns:
                # A value may be typed in a shape's first row alone.
                changes = chunk.take(np.setdiff1d(chunk.find_run_starts([name]), starts))
                if (changes.get_text(name) != "").any():
                    per_vertex_columns.add(name)
        x_column, y_column = _get_coordinate_columns(chunk)
        vertices = np.column_stack([chunk.parse_numbers(x_column), chunk.parse_numbers(y_column)])
        # If this chunk was parsed with decimal commas, so are all later chunks.
        decimal_comma = chunk.decimal_comma or contains_character(chunk.columns[x_column], ",")
        return Polygons.from_counts(vertices, np.diff(starts, append=len(chunk)))

    run_polygons = Polygons.concat(map(split_chunk, read_table_chunks(file, _REQUIRED_COLUMNS)))
    return InputTable.concat(first_rows), run_polygons, per_vertex_columns


def _get_coordinate_columns(table: InputTable) -> list[str]:
    return [find_quantity_columns(table, axis)[0] for axis in ("x", "y")]


def _list_user_columns(table: InputTable) -> list[str]:
    """Return the columns of scalars that the reader does not interpret."""
    interpreted = {*_KEY_COLUMNS, *CALIBRATION_DIMENSIONS, "x", "y", "length_unit", "sub_pixel"}
    return [
        name
        for name, cells in table.columns.items()
        if split_header(name)[0] not in interpreted and not pa.types.is_nested(cells.type)
    ]


def _find_varying_columns(table: InputTable, keys: Mapping[str, _Column]) -> set[str]:
    """Return the user columns with several values among the rows that have equal ``keys``."""
    cells = pd.DataFrame({name: table.get_text(name) for name in _list_user_columns(table)})
    if cells.empty:
        return set()
    key_codes = [getattr(column, "codes", column) for column in keys.values()]
    value_counts = cells.where(cells != "").groupby(key_codes).nunique().max()
    return set(value_counts.index[value_counts > 1])


def _parse_user_column(table: InputTable, name: str) -> _Column:
    """Return a column as numbers if all its cells are, and otherwise as text."""
    text = pd.Series(table.get_text(name), dtype="string")
    if not text.str.match(r"0\d|(?i:true|false)").any():  # 007 is a name
        with suppress(InputError):
            return pd.Series(table.parse_numbers(name)).convert_dtypes().array
    return text.mask(text == "").array


def _parse_key_columns(table: InputTable) -> dict[str, _Column]:
    """Return those ``_KEY_COLUMNS`` that ``table`` has; together they identify a row's shape."""
    keys = {name: table.get_text(name) for name in ("shape_id", "movie") if name in table}
    for name in list(keys):
        if (is_blank := keys[name] == "").any():
            if name == "shape_id" or not is_blank.all():
                cell = table.describe_cell(int(is_blank.argmax()), name)
                raise InputError(f"{cell}: is blank. Fill it in on every row, or remove the row.")
            del keys[name]
    for name in ("track", "condition", "replicate"):
        if name in table:
            keys[name] = table.get_group_names(name)
    if "frame" in table:
        frames = table.parse_numbers("frame")
        frames = np.zeros(len(table)) if np.isnan(frames).all() else frames
        if (is_invalid := ~is_frame_number(frames)).any():
            row = int(is_invalid.argmax())
            raise InputError(
                f"{table.describe_cell(row, 'frame')}: {table.get_text('frame')[row]!r} is not a "
                "frame number. Give a non-negative integer on every row."
            )
        keys["frame"] = frames.astype(np.int64)
    return keys


def _assemble_polygons(
    table: InputTable, keys: Mapping[str, _Column], run_polygons: Polygons
) -> tuple[np.ndarray, Polygons]:
    """Join the runs of each shape; return the shapes' first rows in ``table``, and polygons."""
    key_codes = [getattr(column, "codes", column) for column in keys.values()]
    has_new_key = np.any([codes[1:] != codes[:-1] for codes in key_codes], axis=0)
    starts = np.flatnonzero(np.r_[True, has_new_key])
    lengths = np.add.reduceat(run_polygons.vertex_counts, starts)
    runs = Polygons.from_counts(run_polygons.vertices, lengths)
    # If the runs are complete outlines, a recurring id is a new shape, as in concatenated tables.
    if np.median(lengths) >= 3:
        is_next_to_fragment = np.minimum(lengths[:-1], lengths[1:]) < 3
        _validate_run_boundaries(table, keys, starts[1:][is_next_to_fragment])
        return starts, runs
    # Otherwise the vertices of different shapes are interleaved.
    run_keys = pd.DataFrame({index: codes[starts] for index, codes in enumerate(key_codes)})
    shape_indices = run_keys.groupby(list(run_keys.columns), sort=False).ngroup().to_numpy()
    vertices = runs.take(np.argsort(shape_indices, kind="stable")).vertices
    first_rows = starts[np.unique(shape_indices, return_index=True)[1]]
    return first_rows, Polygons.from_counts(vertices, np.bincount(shape_indices, lengths))


def _validate_run_boundaries(
    table: InputTable, keys: Mapping[str, _Column], rows: np.ndarray
) -> None:
    """Raise InputError if an attribute changes at one of ``rows`` within a shape and frame."""
    for name in {"shape_id", "frame"} & keys.keys():
        rows = rows[keys[name][rows] == keys[name][rows - 1]]
    if not len(rows):
        return
    row = rows[0]
    name = next(name for name, column in keys.items() if column[row] != column[row - 1])
    raise InputError(
        f"{table.describe_cell(row, name)}: changes from {keys[name][row - 1]!r} to "
        f"{keys[name][row]!r} within shape {keys['shape_id'][row]}. Make its rows agree."
    )


def _name_movies(file: InputFile, attributes: Mapping[str, _Column]) -> np.ndarray:
    """Return each shape's movie. One name in two conditions or replicates is two movies."""
    names = pd.DataFrame(
        {"movie": attributes.get("movie", name_movie_after_file(file.parts))}
        | {name: attributes[name] for name in ("condition", "replicate") if name in attributes},
        index=range(len(attributes["shape_id"])),
        dtype="string",
    ).fillna("")
    movies = names["movie"]
    if "movie" in attributes or "frame" in attributes:
        for name in names.columns[1:]:
            is_ambiguous = names.groupby("movie")[name].transform("nunique") > 1
            movies = movies.mask(is_ambiguous, movies + "/" + names[name])
    return np.asarray(movies, object)


def _parse_calibration(
    table: InputTable, first_rows: np.ndarray, default_pixel_size: float | None
) -> tuple[np.ndarray, dict[str, np.ndarray]]:
    """Return the pixels per unit of x and y of each shape, and its calibration columns."""

    shapes = table.take(first_rows)

    def parse_quantity(*names: str) -> np.ndarray:
        """Return the first of ``names`` that the table has."""
        columns = [column for name in names for column in find_quantity_columns(shapes, name)]
        return (
            parse_calibration_column(shapes, columns[0])
            if columns
            else np.full(len(shapes), np.nan)
        )

    width, height = parse_quantity("pixel_width", "pixel_size"), parse_quantity("pixel_height")
    pixel_size = np.column_stack([width, np.where(np.isnan(height), width, height)])
    micrometres_per_unit = _parse_length_units(shapes)[:, None]
    is_physical = ~np.isnan(micrometres_per_unit)
    # Physical lengths do not depend on the pixel size, which only defines the pixel grid.
    pixel_size = np.where(np.isnan(pixel_size) & is_physical, default_pixel_size or 1.0, pixel_size)
    is_calibrated = ~np.isnan(pixel_size[:, 0])
    return np.where(is_physical, micrometres_per_unit / pixel_size, 1.0), {
        "pixel_width": np.where(is_calibrated, pixel_size[:, 0], 1.0),
        "pixel_height": np.where(is_calibrated, pixel_size[:, 1], 1.0),
        "length_unit": np.where(is_calibrated, "µm", "px"),
        "frame_interval": parse_quantity("frame_interval"),
    }


def _parse_length_units(shapes: InputTable) -> np.ndarray:
    """Return the µm per coordinate unit of each shape; NaN where the unit is the pixel."""

    def get_factor(unit: str, location: str) -> float:
        factor = get_micrometres_per_unit(unit)
        if factor is None and unit.casefold() not in PIXEL_UNITS:
            raise InputError(
                f"{location}: {unit!r} is not a known unit. Write px, µm, um, nm or mm."
            )
        return factor or np.nan

    statements = [
        np.full(len(shapes), get_factor(unit, f"{shapes.file}, column {shapes.headers[column]}"))
        for column in _get_coordinate_columns(shapes)
        if (unit := split_header(column)[1])
    ]
    if "length_unit" in shapes:
        units = shapes.get_text("length_unit")
        factors = [
            get_factor(unit, shapes.describe_cell(int((units == unit).argmax()), "length_unit"))
            for unit in units.categories
        ]
        statements.append(np.array(factors)[units.codes])
    if not all(np.array_equal(other, statements[0], equal_nan=True) for other in statements[1:]):
        raise InputError(
            f"{shapes.file}: the units in the headers of x and y, or in length_unit, differ. "
            "Convert the coordinates to one unit."
        )
    return statements[0] if statements else np.full(len(shapes), np.nan)
