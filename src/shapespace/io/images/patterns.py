"""The ``pattern`` setting, with which a user states what the parts of a file's path mean."""

import re
from collections.abc import Sequence
from pathlib import PurePosixPath

from shapespace.core.errors import InputError
from shapespace.io.files import InputFile
from shapespace.io.images.coordinates import FileCoordinates, create_channel
from shapespace.io.images.sequences import COUNTER
from shapespace.io.names import strip_suffix

MAX_PLACEHOLDERS = 8  # Matching time grows with the power of the number of placeholders.

_TEXT = "[^/]+?"
_EXPRESSIONS = {
    "{well}": _TEXT,
    "{position}": _TEXT,
    "{name}": _TEXT,
    "{time}": COUNTER.pattern[1:-1],
    "{channel}": _TEXT,
    "{z}": "[0-9]+",
    "*": "[^/]*?",
}
_FIELD_PREFIXES = {"{well}": "", "{name}": "", "{position}": "s"}
_EXAMPLE = "{well}_s{position}_w{channel}_t{time}.tif"


def match_pattern(files: Sequence[InputFile], pattern: str) -> dict[InputFile, FileCoordinates]:
    """Return the coordinates of those ``files`` whose path ends in ``pattern``.

    The pattern's suffix selects among files that differ in nothing else.
    """
    pattern = pattern.strip().replace("\\", "/")
    expression, placeholders = _compile_pattern(pattern)
    depth = pattern.count("/") + 1
    matches = {}
    for file in files:
        directories = file.parts[-depth:-1]
        # Cellpose's masks are renamed after their raw images, and either name may be given.
        for name in dict.fromkeys([file.name, _get_stored_name(file)]):
            if match := expression.fullmatch("/".join([*directories, strip_suffix(name)])):
                values = list(zip(placeholders, match.groups(), strict=True))
                matches[file] = _build_coordinates(file.parts[:-depth] or file.parts[:1], values)
    suffix = pattern.removeprefix(strip_suffix(pattern)).lower()
    return {
        file: coordinates
        for file, coordinates in matches.items()
        if _get_stored_name(file).lower().endswith(suffix)
    } or matches


def make_no_match_error(files: Sequence[InputFile], pattern: str) -> InputError:
    """Create the error for a ``pattern`` that matches none of ``files``."""
    return InputError(
        f"{files[0].parts[0]}: --pattern {pattern} matches none of its {len(files):,} files, such "
        f"as {'/'.join(files[0].parts[1:])}. It must describe the whole name; * skips any text."
    )


def _get_stored_name(file: InputFile) -> str:
    return PurePosixPath(file.member).name if file.member else file.path.name


def _compile_pattern(pattern: str) -> tuple[re.Pattern[str], list[str]]:
    """Return an expression with a group per placeholder, and the placeholders in order."""
    tokens = re.split(r"(\{[^{}]*\}|\*)", strip_suffix(pattern))
    literals, placeholders = tokens[::2], tokens[1::2]
    cause = None
    if unknown := [name for name in placeholders if name not in _EXPRESSIONS]:
        cause = f"{unknown[0]} is not one of {', '.join(_EXPRESSIONS)}"
    elif any(placeholders.count(name) > 1 for name in ("{time}", "{channel}", "{z}")):
        cause = "{time}, {channel} and {z} may each occur only once"
    elif not all(literals[1:-1]):
        cause = "two placeholders have no text between them"
    elif not 0 < len(placeholders) <= MAX_PLACEHOLDERS:
        cause = f"it must have 1 to {MAX_PLACEHOLDERS} placeholders"
    if cause:
        raise InputError(f"pattern cannot be {pattern!r}: {cause}. An example is {_EXAMPLE}.")
    tokens[::2] = map(re.escape, literals)
    tokens[1::2] = [f"({_EXPRESSIONS[name]})" for name in placeholders]
    return re.compile("".join(tokens), re.IGNORECASE), placeholders


def _build_coordinates(
    directory: tuple[str, ...], values: list[tuple[str, str]]
) -> FileCoordinates:
    axes = dict(values)
    field_names = [
        _FIELD_PREFIXES[name] + value if value.isdecimal() else value
        for name, value in values
        if name in _FIELD_PREFIXES
    ]
    return FileCoordinates(
        directory,
        "_".join(field_names),
        directory,
        time=axes.get("{time}", "").lower(),
        channel=create_channel(axes["{channel}"]) if "{channel}" in axes else None,
        z=int(axes["{z}"]) if "{z}" in axes else None,
        is_complete=True,
    )
