"""Text with one ``x y`` line per vertex, and a blank line between outlines."""

import re
from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shapespace.core.errors import InputError
from shapespace.geometry.polygons import Polygons
from shapespace.io.files import InputFile
from shapespace.io.names import name_movie_after_file
from shapespace.io.readers.documents import MAX_TITLE_LINES, read_head_lines, read_text
from shapespace.io.readers.records import DecodedOutlines
from shapespace.io.tables.table import parse_numbers

_NUMBER = r"(?:[-+−]?[\d.,]*\d\.?(?:[eE][-+]?\d+)?|[nN]a[nN])"
_VERTEX_LINE = rf"^(?P<x>{_NUMBER})(?:\s*;\s*|\s*,\s+|\s+|,)(?P<y>{_NUMBER})[,;]?$"


def match_files(files: Sequence[InputFile]) -> list[InputFile]:
    """Select the text files that start with pairs of numbers, after an optional title."""
    return [
        file
        for file in files
        if (file.is_single_file or file.suffix == ".txt") and _has_vertex_lines(file)
    ]


def read_file(file: InputFile) -> DecodedOutlines:
    """Read the outlines as stills, each labelled with its zero-based index in the file."""
    text = pa.array([read_text(file)], pa.large_string())
    lines = pc.utf8_trim_whitespace(pc.split_pattern(text, "\n").flatten())
    pairs = pc.extract_regex(lines, _VERTEX_LINE)
    is_vertex = np.asarray(pairs.is_valid())
    is_blank = np.asarray(pc.match_substring_regex(lines, r"^[,;\s]*$"))
    is_comment = np.asarray(pc.starts_with(lines, "#"))
    vertex_lines = np.flatnonzero(is_vertex)
    for index in np.flatnonzero(~(is_vertex | is_blank | is_comment)):
        line = lines[index].as_py()
        precedes_vertices = len(vertex_lines) and index < vertex_lines[0]
        if not precedes_vertices or re.match(rf"{_NUMBER}\s", line):
            raise InputError(
                f"{file}, line {index + 1}: {line[:40]!r} is not a pair of numbers. "
                "Give x and y on each line, and a blank line between outlines."
            )

    def describe_line(vertex_index: int) -> str:
        return f"{file}, line {vertex_lines[vertex_index] + 1}"

    pairs = pairs.filter(is_vertex)
    vertices = np.column_stack([parse_numbers(pairs.field(axis), describe_line) for axis in "xy"])
    _, vertex_counts = np.unique(np.cumsum(is_blank)[vertex_lines], return_counts=True)
    columns = {
        "movie": name_movie_after_file(file.parts),
        "label": np.arange(len(vertex_counts)).astype(str),
    }
    return DecodedOutlines.from_polygons(
        file, Polygons.from_counts(vertices, vertex_counts), columns
    )


def _has_vertex_lines(file: InputFile) -> bool:
    """Return whether three consecutive non-blank lines near the start are pairs of numbers."""
    lines = [line.strip() for line in read_head_lines(file) if line.strip()]
    is_vertex = [bool(re.match(_VERTEX_LINE, line)) for line in lines[: MAX_TITLE_LINES + 3]]
    return any(all(is_vertex[start : start + 3]) for start in range(len(is_vertex) - 2))
