"""Data of one shape, by its row in the shapes table: outline, track, neighbours and raw image."""

from collections.abc import Sequence
from typing import TypedDict

import numpy as np

from shapespace.core.errors import InputError
from shapespace.distance.neighbours import find_neighbours
from shapespace.distance.tiles import get_metric
from shapespace.explorer.graphics import Icon, create_icons, encode_image_url
from shapespace.explorer.map_data import project_coordinates
from shapespace.explorer.session import Session
from shapespace.study.study import Study

_NEIGHBOUR_COUNT = 8
# In a larger study, only this many shapes, the nearest in map coordinates, are compared.
_MAX_NEIGHBOUR_CANDIDATES = 40_000
_CROP_ASPECT = np.array([3, 2])  # width, height


class ShapeDetails(TypedDict):
    """The identifying columns of a shape, and its outline."""

    shape_id: int | str
    movie: str
    condition: str | None
    track: int | None
    frame: int
    outline: Icon


class ShapePoints(TypedDict):
    """Rows of the shapes table, and their map coordinates, shape (n_rows, 2)."""

    rows: np.ndarray
    coordinates: np.ndarray


class NeighbourShapes(ShapePoints):
    """The nearest shapes, nearest first."""

    outlines: list[Icon]


class ShapeImage(TypedDict):
    """A crop of a raw image, and the shape's outline in the crop's pixels."""

    url: str
    size: tuple[int, int]  # width, height
    outlines: list[np.ndarray]


def validate_row(study: Study, row: int) -> int:
    """Return ``row``, or raise InputError if it is not a row of the shapes table."""
    if not 0 <= row < len(study.coordinates):
        raise InputError(f"row={row} is not in the range 0 to {len(study.coordinates) - 1}.")
    return row


def find_row(session: Session, shape_id: str) -> int | None:
    """Return the row of ``shape_id``, or None if that shape is not on the map."""
    ids = session.get_cached("shape ids", lambda study: study.shapes["shape_id"].astype("string"))
    rows = np.flatnonzero(ids == shape_id)
    return int(rows[0]) if len(rows) else None


def get_outlines(study: Study, rows: Sequence[int]) -> list[Icon]:
    """Return the outlines of the shapes in ``rows``."""
    return create_icons(study.outlines.nodes[[validate_row(study, row) for row in rows]])


def describe_shape(study: Study, row: int) -> ShapeDetails:
    """Return the identifiers and the outline of the shape in ``row``."""
    shapes = study.shapes
    return ShapeDetails(
        shape_id=shapes["shape_id"].iloc[row],
        movie=shapes["movie"].iloc[row],
        condition=shapes["condition"].iloc[row],
        track=shapes["track"].iloc[row],
        frame=shapes["frame"].iloc[row],
        outline=get_outlines(study, [row])[0],
    )


def get_track_points(study: Study, row: int, x: int, y: int) -> ShapePoints:
    """Return the track of the shape in ``row``, in frame order, on coordinates ``x`` and ``y``."""
    rows = _find_rows_of_same_track(study, row)
    return ShapePoints(rows=rows, coordinates=project_coordinates(study, x, y).points[rows])


def find_neighbour_shapes(study: Study, row: int, x: int, y: int) -> NeighbourShapes:
    """Return the shapes nearest to the one in ``row``, on coordinates ``x`` and ``y``.

    The shape's own track is excluded, since its adjacent frames would be the nearest.
    """
    nodes, track_rows = study.outlines.nodes, _find_rows_of_same_track(study, row)
    candidate_rows, candidate_nodes = np.arange(len(nodes)), nodes
    if len(nodes) > _MAX_NEIGHBOUR_CANDIDATES:
        squared_distances = np.square(study.coordinates - study.coordinates[row]).sum(axis=1)
        order = np.argpartition(squared_distances, _MAX_NEIGHBOUR_CANDIDATES)
        candidate_rows = np.sort(order[:_MAX_NEIGHBOUR_CANDIDATES])
        candidate_nodes = nodes[candidate_rows]
    metric = get_metric(study.settings.metric, study.settings.reflection)
    k = min(_NEIGHBOUR_COUNT + len(track_rows), len(candidate_rows))
    rows = candidate_rows[find_neighbours(metric, nodes[[row]], candidate_nodes, k).rows[0]]
    rows = rows[~np.isin(rows, track_rows)][:_NEIGHBOUR_COUNT]
    return NeighbourShapes(
        rows=rows,
        coordinates=project_coordinates(study, x, y).points[rows],
        outlines=create_icons(nodes[rows]),
    )


def crop_raw_image(session: Session, study: Study, row: int) -> ShapeImage | None:
    """Return the raw image around the shape in ``row``, or None if its movie has no images."""
    movie, frame = (study.shapes[name].iloc[row] for name in ("movie", "frame"))
    source = session.get_cached(("raw images", movie), lambda study: study.open_raw_images(movie))
    if source is None:
        return None
    images, source_movie = source
    with session.lock, images:
        pixels = images.read_plane(source_movie, int(frame))
    vertices = study.outlines.polygons[row]
    min_corner, max_corner = vertices.min(axis=0), vertices.max(axis=0)
    image_size = np.array(pixels.shape[::-1])
    padded_size = 1.4 * (max_corner - min_corner) + 12
    crop_size = np.minimum(np.ceil((padded_size / _CROP_ASPECT).max()) * _CROP_ASPECT, image_size)
    origin = np.clip((min_corner + max_corner - crop_size) / 2, 0, image_size - crop_size)
    (left, top), (width, height) = origin.astype(int), crop_size.astype(int)
    return ShapeImage(
        url=encode_image_url(pixels[top : top + height, left : left + width]),
        size=(width, height),
        outlines=[(vertices - [left, top]).round(2)],
    )


def find_track_rows(study: Study, movie: str, track: int) -> np.ndarray:
    """Return the rows of ``track`` in ``movie``, in frame order; empty if there is none."""
    shapes = study.shapes
    # Compare the integer column first: it is much faster than comparing every movie name.
    rows = np.flatnonzero(shapes["track"].eq(track).to_numpy(bool, na_value=False))
    rows = rows[(shapes["movie"].iloc[rows] == movie).to_numpy(bool)]
    return np.asarray(rows[np.argsort(shapes["frame"].to_numpy()[rows])])


def _find_rows_of_same_track(study: Study, row: int) -> np.ndarray:
    """Return the rows of the track that contains ``row``, or only ``row`` for a still."""
    rows = find_track_rows(study, study.shapes["movie"].iloc[row], study.shapes["track"].iloc[row])
    return rows if len(rows) else np.array([row])
