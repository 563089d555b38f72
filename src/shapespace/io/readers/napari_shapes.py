"""The CSV file of a napari Shapes layer: a row per vertex, in pixel indices."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from shapespace.core.errors import InputError
from shapespace.io.files import InputFile
from shapespace.io.names import name_movie_after_file
from shapespace.io.readers.records import (
    DecodedObject,
    DecodedOutlines,
    is_frame_number,
    stack_objects,
)
from shapespace.io.tables.reader import read_table

_COLUMNS = ("index", "shape_type", "vertex_index", "axis_0", "axis_1")
_ELLIPSE_ANGLES = np.linspace(0, 2 * np.pi, 256, endpoint=False)[:, None]


def match_files(files: Sequence[InputFile]) -> list[InputFile]:
    """Select the CSV files with the header of a Shapes layer."""
    return [
        file
        for file in files
        if (file.suffix == ".csv" or file.is_single_file)
        and all(name in file.head[:200] for name in (b"shape-type", b"vertex-index", b"axis-1"))
    ]


def read_file(file: InputFile) -> DecodedOutlines:
    """Read the shapes. The last two axes are y and x; others that vary are time, then depth."""
    table = read_table(file, _COLUMNS)
    if not len(table):
        raise InputError(f"{file}: the table has no rows. Save a layer that has shapes.")
    axes: list[np.ndarray] = []
    while (name := f"axis_{len(axes)}") in table:
        axes.append(table.parse_numbers(name))
    *leading_axes, y, x = axes
    starts = table.find_run_starts(["index"]).astype(np.int64)
    shape_types = np.asarray(table.get_text("shape_type"))[starts]
    vertices = np.split(np.column_stack([x, y]), starts[1:])
    objects = list(map(_decode_shape, shape_types, vertices, strict=True))
    # napari stores the slider's position, which is fractional if the layer has another scale.
    positions = [np.rint(values[starts]) for values in leading_axes]
    if not all(is_frame_number(values).all() for values in positions):
        raise InputError(f"{file}: a frame is negative, missing or too large. Correct it.")
    varying = [values.astype(np.int64) for values in positions if np.ptp(values)]
    if len(varying) > 2:
        raise InputError(
            f"{file}: its shapes vary along {len(varying)} axes besides y and x. "
            "Save one layer per channel or position."
        )
    frames: np.ndarray | int = 0
    z_planes = varying[-1] if varying else None
    if len(varying) == 2 or (positions and not varying):
        frames = positions[0].astype(np.int64) if not varying else varying[0]
    polygons, columns = stack_objects(objects)
    columns |= {
        "movie": name_movie_after_file(file.parts),
        "frame": frames,
        "label": np.asarray(table.get_text("index"))[starts],
    }
    return replace(DecodedOutlines.from_polygons(file, polygons, columns), z_planes=z_planes)


def _decode_shape(shape_type: str, vertices: np.ndarray) -> DecodedObject:
    if shape_type in ("polygon", "rectangle"):
        return DecodedObject(vertices)
    if shape_type != "ellipse" or len(vertices) != 4:
        return DecodedObject(reason=f"{shape_type[:20]}, not an area")
    # An ellipse is stored as the corners of its bounding rectangle, which may be rotated.
    with np.errstate(all="ignore"):
        first_axis, second_axis = np.diff(vertices[:3], axis=0) / 2
        offsets = np.cos(_ELLIPSE_ANGLES) * first_axis + np.sin(_ELLIPSE_ANGLES) * second_axis
        return DecodedObject(vertices.mean(axis=0) + offsets)
