"""Read a sample sheet: resolve its paths, parse its columns and collect all of its errors."""

# os.path accepts any text without raising, unlike pathlib, and glob accepts absolute patterns.
# ruff: noqa: PTH110, PTH111, PTH207

import difflib
import glob
import os
import re
from collections.abc import Collection
from dataclasses import dataclass
from pathlib import Path, PureWindowsPath
from typing import Literal, TypedDict
from unicodedata import normalize

import numpy as np
from natsort import natsorted, ns

from shapespace.core.errors import InputError
from shapespace.ingest.user_columns import is_result_column, prefix_column_name
from shapespace.io.files import InputFile, is_hidden_file
from shapespace.io.images.pairing import pair_paths
from shapespace.io.images.sequences import describe_ungrouped_frames
from shapespace.io.images.series import is_image
from shapespace.io.readers.registry import find_nested_input_errors
from shapespace.io.tables.quantities import (
    find_quantity_columns,
    parse_calibration_column,
    split_header,
)
from shapespace.io.tables.reader import find_header, has_columns, read_table
from shapespace.io.tables.table import InputTable

type _CalibrationOption = Literal["pixel_size", "frame_interval"]

_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx")
_GROUP_COLUMNS = ("condition", "replicate")
_CALIBRATION_OPTIONS: tuple[_CalibrationOption, ...] = ("pixel_size", "frame_interval")
_STANDARD_COLUMNS = ("file", "image", "channel", *_GROUP_COLUMNS, *_CALIBRATION_OPTIONS)


class SheetOptions(TypedDict, total=False):
    """The ReadOptions fields that a row of a sample sheet can set."""

    pixel_size: float  # µm
    frame_interval: float  # minutes
    channel: int | str


@dataclass(frozen=True)
class SheetRow:
    """One input. A row of the sheet with a glob pattern gives one SheetRow per match."""

    path: Path
    image: Path | None
    options: SheetOptions
    columns: dict[str, str | None]  # condition, replicate, then user columns; None if blank
    row_number: int  # one-based, as in a spreadsheet


@dataclass(frozen=True)
class SampleSheet:
    """The inputs that a sheet lists. It can be run only if ``errors`` is empty."""

    rows: list[SheetRow]
    errors: list[str]
    notes: list[str]


def is_sample_sheet(path: Path) -> bool:
    """Return whether the header of ``path`` is that of a sample sheet, not of an outline table."""
    if path.suffix.lower() not in _SUFFIXES or not path.is_file():
        return False
    header = find_header(InputFile.from_path(path), ["file"])
    return header is not None and not has_columns(header.names, ["shape_id", "x", "y"])


def read_sample_sheet(path: Path, *, reserved_columns: Collection[str] = ()) -> SampleSheet:
    """Read the sheet at ``path``. Raise InputError only if it is not a readable table.

    A user column that is named like a result column, or like one of ``reserved_columns``, gets
    the prefix ``sheet_``.
    """
    table = read_table(InputFile.from_path(path), ["file"])
    errors = [] if len(table) else [f"{path}: lists no files. Add a row for each movie."]
    notes: list[str] = []
    options = _parse_options(table, errors)
    metadata = _parse_metadata(table, reserved_columns, notes)
    file_cells = table.get_text("file")
    image_cells = table.get_text("image") if "image" in table else [""] * len(table)
    rows_by_path: dict[Path, SheetRow] = {}
    for index, row_number in enumerate(table.row_numbers.tolist()):
        inputs = _resolve_row_inputs(table, index, file_cells[index], image_cells[index], errors)
        for file, image in inputs.items():
            row = SheetRow(file, image, options[index].copy(), metadata[index].copy(), row_number)
            if (first_row := rows_by_path.setdefault(file.resolve(), row)) is not row:
                errors.append(
                    f"{table.describe_cell(index, 'file')}: {file.name} is listed twice, here and "
                    f"in row {first_row.row_number}. List each input once."
                )
    rows = list(rows_by_path.values())
    input_paths = [row.path for row in rows]
    errors += [f"{path}: {error}" for error in find_nested_input_errors(input_paths)]
    notes += describe_ungrouped_frames(input_paths)
    return SampleSheet(rows, errors, notes)


# Columns


def _parse_options(table: InputTable, errors: list[str]) -> list[SheetOptions]:
    """Return the read options of each row, and append a message to ``errors`` per invalid cell."""
    options: list[SheetOptions] = [{} for _ in range(len(table))]
    for option in _CALIBRATION_OPTIONS:
        column, *duplicates = find_quantity_columns(table, option) or [""]
        errors += [
            f"{table.file}, column {table.headers[key]}: another column sets {option}. Keep one."
            for key in duplicates
        ]
        for index, value in enumerate(_parse_calibration(table, column, errors) if column else ()):
            if not np.isnan(value):
                options[index][option] = value
    if "channel" in table:
        for index, text in enumerate(table.get_group_names("channel")):
            if text:
                options[index]["channel"] = int(text) if text.isdecimal() else text
    return options


def _parse_calibration(table: InputTable, column: str, errors: list[str]) -> list[float]:
    """Return the values of ``column``, or none after appending its errors to ``errors``."""
    try:
        return list(map(float, parse_calibration_column(table, column)))
    except InputError as column_error:
        # Parsing stops at the first invalid cell, so parse each cell to report all of them.
        cell_errors = []
        for index in range(len(table)):
            try:
                parse_calibration_column(table.take(np.array([index])), column)
            except InputError as cell_error:
                cell_errors.append(str(cell_error))
        errors += dict.fromkeys(cell_errors) or [str(column_error)]
        return []


def _parse_metadata(
    table: InputTable, reserved_columns: Collection[str], notes: list[str]
) -> list[dict[str, str | None]]:
    """Return the condition, replicate and user columns of each row, and append to ``notes``."""
    columns = {column: _parse_group_column(table, column, notes) for column in _GROUP_COLUMNS}
    missing_standard_columns = set(_STANDARD_COLUMNS) - set(table.columns)
    for column in table.columns:
        if split_header(column)[0] in _STANDARD_COLUMNS:
            continue
        name = table.headers[column]
        if is_result_column(column) or column in reserved_columns:
            name = prefix_column_name(column, "sheet_", [*table.columns, *columns])
            notes.append(f"The results already have a column {column}, so the sheet's is {name}.")
        elif matches := difflib.get_close_matches(column, missing_standard_columns, 1, 0.8):
            notes.append(
                f"The sheet's column {name} is only copied to the results. Is it {matches[0]}?"
            )
        columns[name] = list(table.get_text(column))
    return [
        {name: cells[index] or None for name, cells in columns.items()}
        for index in range(len(table))
    ]


def _parse_group_column(table: InputTable, column: str, notes: list[str]) -> list[str]:
    """Return the group name of each row, and note merged spellings and blank cells."""
    if column not in table:
        return [""] * len(table)
    names = list(table.get_group_names(column))
    names_by_spelling = dict(zip(table.get_text(column), names, strict=True))
    notes += [
        f"The {column} “{spelling}” was read as “{name}”."
        for spelling, name in names_by_spelling.items()
        if spelling != name
    ]
    blank_rows = [str(row) for row, name in zip(table.row_numbers, names, strict=True) if not name]
    if 0 < len(blank_rows) < len(names):
        notes.append(f"These rows of the sheet have no {column}: {', '.join(blank_rows)}.")
    return names


# Paths


def _resolve_row_inputs(
    table: InputTable, index: int, file_cell: str, image_cell: str, errors: list[str]
) -> dict[Path, Path | None]:
    """Return the inputs of row ``index``, each with its raw image, and append to ``errors``."""

    def resolve_cell(column: str, text: str) -> list[Path]:
        try:
            return _resolve_paths(text, table.file.path) if text else []
        except InputError as error:
            errors.append(f"{table.describe_cell(index, column)}: {error}")
            return []

    if not file_cell:
        location = table.describe_cell(index, "file")
        errors.append(f"{location}: is blank. Name a file, or remove the row.")
    files, images = resolve_cell("file", file_cell), resolve_cell("image", image_cell)
    if files and images:
        try:
            return dict(_pair_images(files, images))
        except InputError as error:
            errors.append(f"{table.describe_cell(index, 'image')}: {error}")
    return dict.fromkeys(files)


def _resolve_paths(text: str, sheet_path: Path) -> list[Path]:
    """Return the matches of the path or glob ``text``, relative to the sheet's directory."""
    # Windows' "Copy as path" adds quotes.
    pattern = os.path.expanduser(text.strip('"').replace("\\", "/"))
    base_directory = sheet_path.absolute().parent
    # Some file systems store accented letters in decomposed form.
    for spelling in (pattern, normalize("NFD", pattern)):
        if os.path.exists(base_directory / spelling):
            return [base_directory / spelling]
    if PureWindowsPath(pattern).drive and not Path(pattern).is_absolute():
        raise InputError(f"{text} is on a Windows drive. Write the path relative to the sheet.")
    if not re.search(r"[*?\[]", pattern):
        hint = _suggest_path(base_directory / pattern, base_directory)
        raise InputError(f"there is no file or directory {text}. {hint}")
    matches = [
        path
        for match in glob.glob(pattern, root_dir=base_directory, recursive=True)
        if not is_hidden_file((path := base_directory / match).name)
        and path != sheet_path.absolute()
    ]
    # A directory is read recursively, so matches inside another match are dropped.
    match_set = set(matches)
    if not (matches := [path for path in matches if match_set.isdisjoint(path.parents)]):
        raise InputError(
            f"{text} matches no file. Patterns are relative to the sheet's directory, "
            f"{base_directory}."
        )
    return natsorted(matches, alg=ns.PATH)


def _suggest_path(missing_path: Path, base_directory: Path) -> str:
    """Return a hint with the most similar existing path, correcting one component at a time."""
    suggestion = Path(missing_path.anchor)
    for part in missing_path.parts[1:]:
        if not os.path.exists(suggestion / part):
            names = {path.name.casefold(): path.name for path in suggestion.glob("*")}
            if not (matches := difflib.get_close_matches(part.casefold(), names, 1)):
                return f"Paths are relative to the sheet's directory, {base_directory}."
            part = names[matches[0]]
        suggestion /= part
    if suggestion.is_relative_to(base_directory):
        suggestion = suggestion.relative_to(base_directory)
    return f"Did you mean {suggestion.as_posix()}?"


def _pair_images(files: list[Path], images: list[Path]) -> dict[Path, Path]:
    """Return the raw image of each of ``files``, or raise InputError if one has none."""
    # With patterns such as `*.tif` and `*_masks.tif`, the wider one excludes the other's matches.
    if set(files) < set(images):
        images = [image for image in images if image not in files]
    elif set(images) < set(files):
        files = [file for file in files if file not in images]
    if len(files) == len(images) == 1:
        return {files[0]: images[0]}
    if files == images:
        return dict(zip(files, images, strict=True))
    if len(images) == 1 and images[0].is_dir():
        images = [
            path
            for path in images[0].iterdir()
            if path not in files
            and not is_hidden_file(path.name)
            and (path.is_dir() or is_image(InputFile(path, (path.parent.name, path.name))))
        ]
    pairs = pair_paths(files, images)
    if unpaired := [file for file in files if file not in pairs]:
        remainder = f" and {len(unpaired) - 1:,} more" if len(unpaired) > 1 else ""
        raise InputError(
            f"no single image is named like {unpaired[0].name}{remainder} (files: {len(files):,}, "
            f"images: {len(images):,}). List each file in a separate row with its image; for a "
            "movie with a file per frame, list the directories."
        )
    return {file: pairs[file] for file in files}
