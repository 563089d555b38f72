"""Data of the movie views: frame images, the outlines of a frame, and tracks."""

import weakref
from dataclasses import dataclass
from typing import Annotated, Literal, Self, TypedDict

import cv2
import numpy as np
import pandas as pd
from natsort import natsorted
from pydantic import BaseModel, Field

from shapespace.core.errors import USER_ERRORS, InputError, format_error_message
from shapespace.explorer.map_data import project_coordinates
from shapespace.explorer.session import Session
from shapespace.explorer.shape_details import find_track_rows
from shapespace.geometry.polygons import PolygonMeasurements, Polygons, measure_polygons
from shapespace.ingest.previews import scale_for_display
from shapespace.study.study import Study

_NO_IMAGES_NOTE = (
    "Outlines only: this movie has no raw images, or they have been moved. "
    "Name them in the sample sheet's image column."
)
# The fraction of padding around outlines without an image, so that the note covers none of them.
_PADDING_FRACTION = 0.08

type Box = tuple[float, float, float, float]  # left, top, width and height, in pixels
Percentile = Annotated[float, Field(ge=0, le=100)]


class DisplayOptions(BaseModel):
    """The channel to show, and the percentiles of each frame that map to black and white."""

    channel: str | None = None
    black_percentile: Percentile = 1.0
    white_percentile: Percentile = 99.8


class FrameImageRequest(DisplayOptions):
    """One frame of a movie."""

    movie: str
    frame: int


class TrackExportRequest(DisplayOptions):
    """A track to export. "zip" is an archive with one SVG per frame."""

    movie: str
    track: int
    file_format: Literal["mp4", "gif", "zip"]


class MovieMetadata(TypedDict):
    """A movie's extent, calibration and images. ``note`` says why it has no images."""

    first_frame: int
    last_frame: int
    box: Box
    pixel_width: float
    length_unit: str
    frame_interval: float | None  # minutes
    image_frames: tuple[int, ...]
    channels: tuple[str, ...]
    note: str


class FrameOutline(TypedDict):
    """An outline in the pixels of its movie."""

    shape_id: str
    track: int | None
    centroid: tuple[float, float]
    box: Box
    vertices: np.ndarray


class TrackSummary(TypedDict):
    """A track's frame range. ``frame_count`` does not include gaps."""

    track: int
    first_frame: int
    last_frame: int
    frame_count: int


class TrackPathResponse(TypedDict):
    """A `TrackPath` as the page reads it. Lists and arrays have one element per shape."""

    shape_ids: list[str]
    frames: list[int]
    centroids: np.ndarray  # pixels
    positions: np.ndarray  # the movie's length unit
    coordinates: np.ndarray  # coordinates 1 and 2 of the map
    box: Box
    cell_diameter: float  # pixels


class MovieFrames:
    """The raw images of a movie, kept open. If there are none, ``note`` gives the reason."""

    def __init__(self, study: Study, movie: str) -> None:
        self.note = _NO_IMAGES_NOTE
        self.frames: tuple[int, ...] = ()
        self.channels: tuple[str, ...] = ()
        self.shape: tuple[int, int] | None = None
        try:
            source = study.open_raw_images(movie)
        except USER_ERRORS as error:
            source, self.note = None, f"Outlines only. {format_error_message(error)}"
        if source is not None:
            self._images, self._source_movie = source
            weakref.finalize(self, self._images.close)
            self.note = ""
            self.frames = self._images.get_frames(self._source_movie)
            self.channels = self._images.get_channel_names(self._source_movie)
            self.shape = self._images.get_shape(self._source_movie)

    def read_frame(self, frame: int, options: DisplayOptions) -> np.ndarray:
        """Return ``frame`` as uint8, shape (height, width); raise InputError if it has no image."""
        if frame not in self.frames:
            raise InputError(self.note or f"There is no image of frame {frame}.")
        pixels = self._images.read_plane(self._source_movie, frame, options.channel)
        black_percentile = min(options.black_percentile, options.white_percentile)
        return scale_for_display(pixels, black_percentile, options.white_percentile)


def get_movie_frames(session: Session, movie: str) -> MovieFrames:
    """Return the raw images of ``movie``, opening them on first use."""
    return session.get_cached(("movie frames", movie), lambda study: MovieFrames(study, movie))


def list_movies(session: Session, *, tracked_only: bool) -> list[str]:
    """Return the names of all movies, or only of those with a track in the results."""
    with session.lock:
        if not tracked_only:
            return natsorted(session.corrections.movies)
        table = session.study.outlines.table
    return natsorted(table["movie"][table["track"].notna()].unique())


def describe_movie(session: Session, movie: str) -> MovieMetadata:
    """Return the frame range, bounding box, calibration and channels of ``movie``."""
    with session.lock:
        detections = session.corrections.get_detections(movie)
        are_all_frames_read = session.study.settings.frames is None
    images, first_row = get_movie_frames(session, movie), detections.table.iloc[0]
    frames = detections.table["frame"].agg(["min", "max"]).tolist()
    if are_all_frames_read:
        frames += images.frames
    if images.shape:
        box: Box = (-0.5, -0.5, images.shape[1], images.shape[0])
    else:
        box = _compute_padded_box(measure_polygons(detections.polygons))
    return MovieMetadata(
        first_frame=min(frames),
        last_frame=max(frames),
        box=box,
        pixel_width=first_row["pixel_width"],
        length_unit=first_row["length_unit"],
        frame_interval=first_row["frame_interval"],
        image_frames=images.frames,
        channels=images.channels,
        note=images.note,
    )


def _compute_padded_box(measurements: PolygonMeasurements) -> Box:
    min_corner = np.nanmin([measurements.left, measurements.top], axis=1)
    size = np.nanmax([measurements.right, measurements.bottom], axis=1) - min_corner
    left, top = min_corner - _PADDING_FRACTION * size
    width, height = (1 + 2 * _PADDING_FRACTION) * size
    return left, top, width, height


def encode_frame_jpeg(session: Session, request: FrameImageRequest) -> bytes:
    """Return one frame as a greyscale JPEG."""
    pixels = get_movie_frames(session, request.movie).read_frame(request.frame, request)
    return cv2.imencode(".jpg", pixels, [cv2.IMWRITE_JPEG_QUALITY, 95])[1].tobytes()


def list_frame_outlines(
    session: Session, study: Study, movie: str, frame: int
) -> list[FrameOutline]:
    """Return the outlines that the results hold for ``frame`` of ``movie``."""
    table = study.outlines.table
    rows_by_frame = session.get_cached(
        "rows by frame", lambda _: table.groupby(["movie", "frame"]).indices
    )
    rows = rows_by_frame.get((movie, frame), np.empty(0, int))
    return describe_outlines(table.iloc[rows], study.outlines.polygons.take(rows))


def describe_outlines(table: pd.DataFrame, polygons: Polygons) -> list[FrameOutline]:
    """Return one record per row of ``table`` and matching element of ``polygons``."""
    measurements = measure_polygons(polygons)
    left, top = measurements.left, measurements.top
    boxes = zip(left, top, measurements.right - left, measurements.bottom - top, strict=True)
    centroids = zip(measurements.x, measurements.y, strict=True)
    shape_ids = table["shape_id"].astype(str)
    return [
        FrameOutline(
            shape_id=shape_id, track=track, centroid=centroid, box=box, vertices=vertices.round(4)
        )
        for shape_id, track, centroid, box, vertices in zip(
            shape_ids, table["track"], centroids, boxes, polygons, strict=True
        )
    ]


def list_tracks(study: Study, movie: str) -> list[TrackSummary]:
    """Return the tracks of ``movie``, longest first."""
    table = study.outlines.table
    frames = table.loc[table["movie"] == movie, ["track", "frame"]].groupby("track")["frame"]
    summary = frames.agg(["min", "max", "size"]).sort_values("size", ascending=False, kind="stable")
    return [
        TrackSummary(track=track, first_frame=first, last_frame=last, frame_count=frame_count)
        for track, first, last, frame_count in summary.itertuples()
    ]


@dataclass(frozen=True, eq=False)
class TrackPath:
    """The shapes of one track in frame order. Frames are missing where outlines are excluded."""

    shapes: pd.DataFrame
    polygons: Polygons  # pixels
    measurements: PolygonMeasurements  # pixels
    coordinates: np.ndarray  # (n_shapes, 2), coordinates 1 and 2 of the map

    @classmethod
    def from_study(cls, study: Study, movie: str, track: int) -> Self:
        """Return ``track`` of ``movie``, or raise InputError if it is not in the results."""
        rows = find_track_rows(study, movie, track)
        if not len(rows):
            raise InputError(f"The results have no track {track} in the movie {movie!r}.")
        polygons = study.outlines.polygons.take(rows)
        coordinates = project_coordinates(study).points[rows]
        return cls(study.shapes.iloc[rows], polygons, measure_polygons(polygons), coordinates)

    @property
    def cell_diameter(self) -> float:
        """The median diagonal of the outlines' bounding boxes, in pixels."""
        bounds = self.measurements
        return float(np.median(np.hypot(bounds.right - bounds.left, bounds.bottom - bounds.top)))

    @property
    def box(self) -> Box:
        """A square that contains all outlines of the track, with padding."""
        bounds = self.measurements
        min_corner = np.array([bounds.left.min(), bounds.top.min()])
        max_corner = np.array([bounds.right.max(), bounds.bottom.max()])
        size = max(1.3 * float((max_corner - min_corner).max()), 3 * self.cell_diameter)
        left, top = ((min_corner + max_corner - size) / 2).tolist()
        return left, top, size, size

    def to_response(self) -> TrackPathResponse:
        """Return the fields that the page draws."""
        return TrackPathResponse(
            shape_ids=self.shapes["shape_id"].astype(str).tolist(),
            frames=self.shapes["frame"].tolist(),
            centroids=np.column_stack([self.measurements.x, self.measurements.y]),
            positions=self.shapes[["x", "y"]].to_numpy(),
            coordinates=self.coordinates,
            box=self.box,
            cell_diameter=self.cell_diameter,
        )
