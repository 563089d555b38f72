"""Directories ``movie/cell/frame.txt`` or ``cell/frame.txt`` with one numbered point per line."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np
import pyarrow as pa
from natsort import natsorted

from shapespace.core.errors import InputError
from shapespace.core.progress import iterate_with_progress
from shapespace.geometry.polygons import Polygons
from shapespace.io.files import InputFile, group_by_directory
from shapespace.io.names import name_movie_after_directory, strip_suffix
from shapespace.io.readers.documents import MAX_TITLE_LINES, read_head_lines, read_text
from shapespace.io.readers.records import DecodedOutlines
from shapespace.io.tables.table import parse_numbers

_NUMBER = r"([-+\d.,eE]+|NaN)"
_POINT_LINE = re.compile(rf"\s*[0-9]+(?:\.0*)?[\s;]+{_NUMBER}[\s;]+{_NUMBER}[\s;]*")
_LAST_INTEGER = re.compile(r"([0-9]{1,9})[^0-9]*$")


def match_files(files: Sequence[InputFile]) -> list[InputFile]:
    """Select the text files in each cell's directory, including those with too few points."""
    matched = []
    for cell_files in group_by_directory(file for file in files if file.suffix == ".txt"):
        if any(map(_has_point_lines, cell_files)):
            matched += [
                file
                for file in cell_files
                if _LAST_INTEGER.search(file.name) or _has_point_lines(file)
            ]
    return matched


def read_movies(files: Sequence[InputFile]) -> Iterator[DecodedOutlines]:
    """Yield the outlines of each movie, with the cell's directory name in ``source_track``."""
    cells_by_movie = defaultdict(list)
    for cell_files in group_by_directory(natsorted(files, key=lambda file: file.parts)):
        parts = cell_files[0].parts
        cells_by_movie[parts[:-2] or parts[:1]].append(cell_files)
    for directory, cells in cells_by_movie.items():
        yield _read_movie(name_movie_after_directory(directory), cells)


def _has_point_lines(file: InputFile) -> bool:
    lines = [line for line in read_head_lines(file) if line.strip()][: MAX_TITLE_LINES + 3]
    point_lines = [line for line in lines if _POINT_LINE.fullmatch(line)][:3]
    # Point numbers increase by 1, unlike a shape id that is repeated on every line.
    numbers = [int(re.split(r"\D", line.strip())[0]) for line in point_lines]
    return len(numbers) == 3 and numbers[1] - numbers[0] == numbers[2] - numbers[1] == 1


def _read_movie(movie: str, cells: list[list[InputFile]]) -> DecodedOutlines:
    files = [file for cell_files in cells for file in cell_files]
    polygons = Polygons.from_list(
        map(_read_points, iterate_with_progress(files, "Reading outlines", len(files)))
    )
    columns = {
        "movie": movie,
        "frame": _infer_frames(cells),
        "label": ["/".join([*file.parts[-2:-1], strip_suffix(file.name)]) for file in files],
        "source_track": [file.parts[-2:][0] for file in files],
    }
    return DecodedOutlines.from_polygons(movie, polygons, columns, corner_origin=True)


def _infer_frames(cells: list[list[InputFile]]) -> np.ndarray:
    """Number frames by the last integer in each file name if these increase, or else by order."""
    counters = [np.array([_parse_counter(file.name) for file in files]) for files in cells]
    if any(values[0] < 0 or (np.diff(values) <= 0).any() for values in counters):
        return np.concatenate([np.arange(len(files)) for files in cells])
    frames: np.ndarray = np.concatenate(counters) - min(values[0] for values in counters)
    return frames // np.gcd.reduce(frames) if len(set(frames)) > 2 else frames


def _parse_counter(name: str) -> int:
    return int(match[1]) if (match := _LAST_INTEGER.search(name)) else -1


def _read_points(file: InputFile) -> np.ndarray:
    line_numbers: list[int] = []
    coordinates: list[str] = []
    for line_number, line in enumerate(read_text(file).splitlines(), start=1):
        if match := _POINT_LINE.fullmatch(line):
            line_numbers.append(line_number)
            coordinates += match.groups()
        elif line.strip() and (line_numbers or re.match(r"\s*\d+\t", line)):
            raise InputError(
                f"{file}, line {line_number}: {line[:40]!r} is not a point. "
                "Give its number, x and y, separated by tabs."
            )
    values = parse_numbers(
        pa.array(coordinates, pa.string()), lambda index: f"{file}, line {line_numbers[index // 2]}"
    )
    return values.reshape(-1, 2)
