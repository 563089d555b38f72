"""JSON files that list the points of one or more outlines, including Labelme's."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from shapespace.core.progress import iterate_with_progress
from shapespace.io.files import InputFile, wrap_read_errors
from shapespace.io.names import name_movie_after_directory, name_movie_after_file, strip_suffix
from shapespace.io.readers.documents import load_json, matches_json, parse_json_points
from shapespace.io.readers.records import DecodedObject, DecodedOutlines, stack_objects

_HEAD_PATTERN = rb'"points"\s*:\s*\[|\A\[\s*(?:\[|\{\s*"[xy]")'


def match_files(files: Sequence[InputFile]) -> list[InputFile]:
    """Select the JSON files that are a list of points or have the key ``points``."""
    return [file for file in files if matches_json(file, _HEAD_PATTERN)]


def read_directory(files: Sequence[InputFile]) -> DecodedOutlines:
    """Read the files of one directory as stills, each labelled with its file's stem."""
    objects, labels = [], []
    for file in iterate_with_progress(files, "Reading point lists", len(files)):
        with wrap_read_errors(file):
            file_objects = _decode_objects(load_json(file))
        objects += file_objects
        stem, count = strip_suffix(file.name), len(file_objects)
        labels += [stem] if count == 1 else [f"{stem}/{index}" for index in range(count)]
    if files[0].is_single_file:
        movie = name_movie_after_file(files[0].parts)
    else:
        movie = name_movie_after_directory(files[0].parts[:-1])
    polygons, columns = stack_objects(objects)
    return DecodedOutlines.from_polygons(
        files[0] if len(files) == 1 else movie,
        polygons,
        columns | {"movie": movie, "label": labels},
    )


def _decode_objects(content: Any) -> list[DecodedObject]:
    if isinstance(content, dict):
        if "points" not in content:
            return _decode_objects(content["shapes"])  # Labelme
        if (shape_type := content.get("shape_type") or "polygon") != "polygon":
            return [DecodedObject(reason=f"{shape_type}, not a polygon")]
        return [DecodedObject(parse_json_points(content["points"]))]
    if content and _is_point(content[0]):
        return [DecodedObject(parse_json_points(content))]
    return [item for child in content for item in (_decode_objects(child) or [DecodedObject()])]


def _is_point(item: Any) -> bool:
    return "x" in item if isinstance(item, dict) else bool(item) and np.isscalar(item[0] or 0)
