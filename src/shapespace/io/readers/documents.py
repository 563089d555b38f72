"""Text and JSON files, with the limits on size and nesting that all formats share."""

import io
import json
import re
from typing import Any

import numpy as np
from natsort import natsorted

from shapespace.io import limits
from shapespace.io.files import InputFile, make_corrupt_file_error, wrap_read_errors

MAX_TITLE_LINES = 20  # above the first row of numbers in a text file

_UTF8_BOM = b"\xef\xbb\xbf"
_ALL_EXCEPT_BRACKETS = re.compile(r'(?:[^"\[\]{}]++|"(?:[^"\\]++|\\.)*+"?)++', re.DOTALL)
_JSON_TAIL_BYTES = 4096


def list_sibling_files(file: InputFile) -> list[InputFile]:
    """List the non-hidden files in the directory of a single-file input, including ``file``."""
    directory = file.path.absolute().parent
    with wrap_read_errors(directory):
        paths = [
            path for path in directory.iterdir() if path.is_file() and not path.name.startswith(".")
        ]
    return [InputFile(path, (directory.name, path.name)) for path in natsorted(paths)]


def validate_file_size(file: InputFile, max_bytes: int) -> None:
    """Raise InputError if ``file`` is larger than ``max_bytes``."""
    with wrap_read_errors(file), file.open() as stream:
        size = stream.seek(0, io.SEEK_END)
    limits.check_limit(file, size, max_bytes, "bytes", "Split the file, such as by image.")


def read_text(file: InputFile) -> str:
    """Return the contents of a UTF-8 file, with universal newlines."""
    with wrap_read_errors(file), io.TextIOWrapper(file.open(), encoding="utf-8-sig") as stream:
        return stream.read()


def read_head_lines(file: InputFile) -> list[str]:
    """Return the lines of ``file.head``, with invalid UTF-8 replaced."""
    return file.head.decode("utf-8-sig", "replace").splitlines()


def read_tail(file: InputFile, byte_count: int) -> bytes:
    """Return the last ``byte_count`` bytes of ``file``, without trailing whitespace."""
    with wrap_read_errors(file), file.open() as stream:
        stream.seek(max(stream.seek(0, io.SEEK_END) - byte_count, 0))
        return stream.read().rstrip()


def matches_json(file: InputFile, pattern: bytes) -> bool:
    """Return whether ``file`` is JSON whose head matches the regular expression ``pattern``."""
    if not (file.is_single_file or file.suffix in (".json", ".geojson")):
        return False
    head = file.head.removeprefix(_UTF8_BOM).lstrip()
    return head.startswith((b"{", b"[")) and re.search(pattern, head) is not None


def validate_json(file: InputFile) -> None:
    """Raise InputError if ``file`` is too large, too deeply nested in its head, or truncated."""
    validate_file_size(file, limits.MAX_DOCUMENT_BYTES)
    head = file.head.removeprefix(_UTF8_BOM).lstrip()
    _validate_nesting(file, head.decode("utf-8", "replace"))
    if not read_tail(file, _JSON_TAIL_BYTES).endswith(b"}" if head.startswith(b"{") else b"]"):
        raise make_corrupt_file_error(file, "the closing bracket of the JSON is missing")


def load_json(file: InputFile) -> Any:
    """Parse ``file`` as JSON, within the limits on size and nesting."""
    validate_file_size(file, limits.MAX_DOCUMENT_BYTES)
    text = read_text(file)
    _validate_nesting(file, text)
    with wrap_read_errors(file):
        return json.loads(text)


def parse_json_points(points: Any) -> np.ndarray:
    """Convert ``[x, y]`` lists or ``{"x": …, "y": …}`` objects to shape (n, 2); null is NaN."""
    if points and isinstance(points[0], dict):
        points = [(point["x"], point["y"]) for point in points]
    vertices = np.array(points or np.empty((0, 2)), np.float64)
    if vertices.ndim != 2 or vertices.shape[1] not in (2, 3):
        raise ValueError("a point is not a pair of x and y")
    return vertices[:, :2]


def _validate_nesting(file: InputFile, text: str) -> None:
    brackets = np.frombuffer(_ALL_EXCEPT_BRACKETS.sub("", text).encode(), np.uint8)
    depth = np.cumsum(np.where(np.isin(brackets, tuple(b"[{")), 1, -1)).max(initial=0)
    hint = "Export the outlines again."
    limits.check_limit(file, int(depth), limits.MAX_NESTING, "levels of nesting", hint)
