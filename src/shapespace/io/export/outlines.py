"""Write outlines as a vertex table, GeoJSON, ImageJ ROIs or TIFF label images."""

import io
import json
import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple
from zipfile import ZIP_DEFLATED, ZipFile

import numpy as np
import pandas as pd

from shapespace.core.errors import InputError
from shapespace.core.progress import iterate_with_progress
from shapespace.geometry.polygons import Polygons, measure_polygons, split_by_vertex_count
from shapespace.geometry.rasterization import rasterize_polygons
from shapespace.io import limits
from shapespace.io.export.tables import write_table
from shapespace.outlines.outlines import Outlines

_IDENTIFIER_COLUMNS = ["shape_id", "movie", "track", "frame", "condition", "replicate"]
_PIXEL_SIZE_COLUMNS = ["pixel_width", "pixel_height"]
# ImageJ and QuPath measure from the corner of the first pixel, and Outlines from its centre.
_CORNER_OFFSET = 0.5

_UNSAFE_NAME_CHARACTER = re.compile(r'[<>:"/\\|?*\x00-\x1f\x7f]|^[.~ ]|[. ]$')
_RESERVED_NAME_START = re.compile(r"(?i)^(?=(con|prn|aux|nul|com\d|lpt\d|__macosx)(\.|$))")
_MAX_NAME_BYTES = 200

_IMAGE_MARGIN = 8  # px, so that no cell touches the border of an image of unknown size
# Labels compress at least 10:1, and ImageJ does not open BigTIFF without a plugin.
_MAX_PIXELS_WITHOUT_BIGTIFF = 2**34
# Blank frames align the labels with the raw movie, but larger numbers are not frame indices.
_MAX_LEADING_BLANK_FRAMES = 10_000
_MAX_LABEL_FRAMES = 100_000
_VECTOR_FORMAT_HINT = "Export the outlines as .zip, .geojson or .csv."


class LabelMovie(NamedTuple):
    """The label images of one movie."""

    name: str
    frames: Iterator[np.ndarray]
    shape: tuple[int, int, int]  # frames, rows, columns
    dtype: np.dtype
    pixel_width: float | None  # µm
    pixel_height: float | None  # µm
    frame_interval: float | None  # minutes


def write_vertex_table(outlines: Outlines, path: Path) -> None:
    """Write the table of `build_vertex_table` in chunks, so that it need not fit in memory."""
    row_slices = split_by_vertex_count(outlines.polygons.vertex_counts)
    chunks = (build_vertex_table(outlines[rows]) for rows in row_slices)
    write_table(iterate_with_progress(chunks, "Writing outlines", len(row_slices)), path)


def build_vertex_table(outlines: Outlines) -> pd.DataFrame:
    """Return a row per vertex: x and y in ``length_unit``, with identifiers and calibration.

    The outline table reader reads it back as the same outlines.
    """
    shapes = outlines.table
    attributes = pd.concat(
        [
            shapes[[*_IDENTIFIER_COLUMNS, "length_unit"]],
            _get_physical_pixel_sizes(shapes),
            shapes["frame_interval"],
        ],
        axis=1,
    )
    # Repeating Arrow strings is much faster than converting repeated Python strings.
    text_columns = attributes.select_dtypes("string")
    attributes = attributes.astype(dict.fromkeys(text_columns, "string[pyarrow]"))
    shape_indices = np.repeat(np.arange(len(shapes)), outlines.polygons.vertex_counts)
    table = attributes.take(shape_indices).reset_index(drop=True)
    x, y = (outlines.polygons.vertices * shapes[_PIXEL_SIZE_COLUMNS].to_numpy()[shape_indices]).T
    table.insert(1, "x", x)
    table.insert(2, "y", y)
    return table.assign(sub_pixel=True)


def write_geojson(outlines: Outlines, path: Path) -> None:
    """Write a feature per shape as QuPath reads it, in pixels from the image's corner."""
    shapes = outlines.table
    properties = shapes[[*_IDENTIFIER_COLUMNS, "frame_interval"]]
    properties = properties.join(_get_physical_pixel_sizes(shapes)).astype(object)
    records = properties.where(properties.notna(), None).to_dict("records")
    with path.open("w", encoding="utf-8", newline="\n") as file:
        file.write('{"type":"FeatureCollection","features":[')
        for index, (polygon, record) in enumerate(zip(outlines.polygons, records, strict=True)):
            ring = (polygon + _CORNER_OFFSET).tolist()
            feature = {
                "type": "Feature",
                "geometry": {
                    "type": "Polygon",
                    "coordinates": [[*ring, ring[0]]],
                    "plane": {"c": -1, "z": 0, "t": record["frame"]},
                },
                "properties": _build_feature_properties(record),
            }
            file.write(",\n" if index else "\n")
            file.write(json.dumps(feature, separators=(",", ":"), allow_nan=False))
        file.write("\n]}\n")


def _build_feature_properties(record: dict[str, object]) -> dict[str, object]:
    """Return GeoJSON properties. QuPath retains only the name, measurements and metadata."""
    values = {name: value for name, value in record.items() if value is not None}
    return {
        "objectType": "detection",
        "name": f"track {values['track']}" if "track" in values else f"shape {values['shape_id']}",
        **record,
        "sub_pixel": True,
        "measurements": {k: v for k, v in values.items() if isinstance(v, int | float)},
        "metadata": {name: str(value) for name, value in values.items()} | {"sub_pixel": "true"},
    }


def write_imagej_rois(outlines: Outlines, path: Path) -> None:
    """Write one movie as a zip for ImageJ's ROI Manager, or several as a zip of such zips."""
    rows_by_movie = _group_rows_by_movie(outlines.table)
    if len(rows_by_movie) == 1:
        (rows,) = rows_by_movie.values()
        _write_roi_set(outlines, rows, path)
        return
    with ZipFile(path, "w") as archive:
        for name, rows in rows_by_movie.items():
            _write_roi_set(outlines, rows, buffer := io.BytesIO())
            archive.writestr(f"{name}.zip", buffer.getvalue())


def _write_roi_set(outlines: Outlines, rows: np.ndarray, destination: Path | BinaryIO) -> None:
    from roifile import ImagejRoi

    table = outlines.table[["shape_id", "track", "frame"]].take(rows)
    shape_ids = table["shape_id"].astype("string")
    names = table["track"].astype("string").fillna("shape " + shape_ids)
    records = zip(rows, shape_ids, names, table["frame"].tolist(), strict=True)
    with ZipFile(destination, "w", ZIP_DEFLATED, compresslevel=1) as archive:
        for serial_number, (row, shape_id, name, frame) in enumerate(records, start=1):
            # roifile converts these to ImageJ's one-based numbering. Without c, z and t, ImageJ
            # takes ``position`` as z in a movie with several channels.
            vertices = outlines.polygons[row] + _CORNER_OFFSET
            roi = ImagejRoi.frompoints(vertices, name=name, position=frame, c=0, z=0, t=frame)
            roi.props = f"shape_id: {shape_id}\nsub_pixel: true\n"
            # The ROI Manager lists the member names, which must be unique.
            archive.writestr(f"{frame + 1:04}-{serial_number:04} {name}.roi", roi.tobytes())


def write_label_images(outlines: Outlines, path: Path) -> None:
    """Label the pixels whose centres are inside each outline, and write them frame by frame."""
    movies = []
    for name, rows in _group_rows_by_movie(outlines.table).items():
        table, polygons = outlines.table.take(rows), outlines.polygons.take(rows)
        if (first_frame := table["frame"].min()) > _MAX_LEADING_BLANK_FRAMES:
            table = table.assign(frame=table["frame"] - first_frame)
        shape, labels = _compute_movie_shape(name, table, polygons), compute_track_labels(table)
        first_row = table.iloc[0]
        is_calibrated = first_row["length_unit"] != "px"
        frame_interval = first_row["frame_interval"]
        movies.append(
            LabelMovie(
                name,
                _rasterize_frames(name, table, polygons, labels, shape),
                shape,
                labels.dtype,
                pixel_width=first_row["pixel_width"] if is_calibrated else None,
                pixel_height=first_row["pixel_height"] if is_calibrated else None,
                frame_interval=frame_interval if pd.notna(frame_interval) else None,
            )
        )
    write_label_movies(movies, path)


def write_label_movies(movies: Sequence[LabelMovie], path: Path) -> None:
    """Write one movie as an ImageJ stack, or an OME-TIFF with one series per movie.

    The result is an OME-TIFF if there are several movies or ``path`` ends in ``.ome.tif``. Its
    movies are padded to one size, since ImageJ alone opens only pages that equal the first.
    """
    from tifffile import TiffWriter

    height, width = np.max([movie.shape[1:] for movie in movies], axis=0).tolist()
    dtype = np.result_type(*(movie.dtype for movie in movies))
    pixel_count = sum(movie.shape[0] for movie in movies) * height * width
    needs_bigtiff = pixel_count > _MAX_PIXELS_WITHOUT_BIGTIFF
    # ImageJ's format has neither 32-bit integers nor 64-bit offsets.
    is_ome = len(movies) > 1 or ".ome" in path.suffixes or needs_bigtiff or dtype != np.uint16
    resolution: dict[str, Any] = {}
    pixel_sizes = {(movie.pixel_width, movie.pixel_height) for movie in movies}
    if len(pixel_sizes) == 1 and all(pixel_size := pixel_sizes.pop()):
        micrometres_per_unit = 1e4 if is_ome else 1
        resolution["resolution"] = [micrometres_per_unit / (size or 1) for size in pixel_size]
        resolution["resolutionunit"] = "CENTIMETER" if is_ome else None
    with TiffWriter(path, ome=is_ome, imagej=not is_ome, bigtiff=needs_bigtiff) as tiff:
        for movie in movies:
            padding = (0, height - movie.shape[1]), (0, width - movie.shape[2])
            tiff.write(
                (np.pad(frame, padding).astype(dtype, copy=False) for frame in movie.frames),
                shape=(movie.shape[0], height, width),
                dtype=dtype,
                photometric="minisblack",
                compression="zlib",
                compressionargs={"level": 1},
                metadata=_build_ome_metadata(movie) if is_ome else _build_imagej_metadata(movie),
                **resolution,
            )


def _build_ome_metadata(movie: LabelMovie) -> dict[str, object]:
    metadata: dict[str, object] = {"axes": "TYX", "Name": movie.name}
    if movie.pixel_width is not None:
        metadata.update(PhysicalSizeX=movie.pixel_width, PhysicalSizeY=movie.pixel_height)
    if movie.frame_interval is not None:
        metadata.update(TimeIncrement=movie.frame_interval, TimeIncrementUnit="min")
    return metadata


def _build_imagej_metadata(movie: LabelMovie) -> dict[str, object]:
    metadata: dict[str, object] = {"axes": "TYX"}
    if movie.pixel_width is not None:
        metadata.update(unit="micron")
    if movie.frame_interval is not None:
        metadata.update(finterval=movie.frame_interval, tunit="min")
    return metadata


def compute_track_labels(table: pd.DataFrame) -> np.ndarray:
    """Return the pixel label of each row of ``table``, which is its track number.

    Label 0 is the background, so track 0 and untracked shapes get labels above the highest track.
    """
    labels: np.ndarray = table["track"].to_numpy(np.int64, na_value=-1).copy()
    labels[labels == 0] = labels.max(initial=0) + 1
    is_untracked = labels < 0
    labels[is_untracked] = labels.max(initial=0) + 1 + np.arange(is_untracked.sum())
    max_label = labels.max(initial=0)
    if max_label > np.iinfo(np.uint32).max:
        raise InputError(
            f"Track {max_label} is too large for a 32-bit label image. {_VECTOR_FORMAT_HINT}"
        )
    return labels.astype(np.promote_types(np.uint16, np.min_scalar_type(max_label)))


def _compute_movie_shape(
    name: str, table: pd.DataFrame, polygons: Polygons
) -> tuple[int, int, int]:
    """Return (frames, rows, columns): the source image's size, or else the outlines' extent."""
    if polygons.vertices.min() < -1:
        raise InputError(
            f"{name}: some outlines have negative coordinates, which are outside any image. "
            + _VECTOR_FORMAT_HINT
        )
    size_columns = table.reindex(columns=["image_width", "image_height"])
    image_size = size_columns.astype(float).max().to_numpy()
    extent = np.ceil(polygons.vertices.max(axis=0)) + _IMAGE_MARGIN
    width, height = np.where(image_size > 0, image_size, extent)
    pixel_count = int(width * height)
    limits.check_limit(name, pixel_count, limits.MAX_IMAGE_PIXELS, "pixels", _VECTOR_FORMAT_HINT)
    frame_count = int(table["frame"].max()) + 1
    limits.check_limit(name, frame_count, _MAX_LABEL_FRAMES, "frames", _VECTOR_FORMAT_HINT)
    return frame_count, int(height), int(width)


def _rasterize_frames(
    name: str,
    table: pd.DataFrame,
    polygons: Polygons,
    labels: np.ndarray,
    shape: tuple[int, int, int],
) -> Iterator[np.ndarray]:
    """Yield a label image per frame. The rows of ``table`` must be sorted by frame."""
    frame_offsets = np.searchsorted(table["frame"], np.arange(shape[0] + 1))
    areas = measure_polygons(polygons).area
    for frame in range(shape[0]):
        rows = slice(frame_offsets[frame], frame_offsets[frame + 1])
        image, pixel_counts = rasterize_polygons(polygons.take(rows), labels[rows], shape[1:])
        if (is_hidden := pixel_counts < areas[rows] / 2).any():
            shape_id = table["shape_id"].iloc[rows].iloc[is_hidden.argmax()]
            raise InputError(
                f"{name}, frame {frame}: shape {shape_id} lies under another or between pixels, "
                f"so a label image cannot represent it. {_VECTOR_FORMAT_HINT}"
            )
        yield image.astype(labels.dtype, copy=False)


def _get_physical_pixel_sizes(shapes: pd.DataFrame) -> pd.DataFrame:
    """Return the pixel size columns, with NaN for uncalibrated shapes."""
    return shapes[_PIXEL_SIZE_COLUMNS].where(shapes["length_unit"] != "px")


def _group_rows_by_movie(table: pd.DataFrame) -> dict[str, np.ndarray]:
    """Return each movie's row indices sorted by frame, keyed by a unique, portable file name."""
    frames = table["frame"].to_numpy()
    rows_by_movie: dict[str, np.ndarray] = {}
    used_names: set[str] = set()
    for movie, rows in table.groupby("movie", sort=False).indices.items():
        name = base_name = _sanitize_file_name(str(movie))
        copy_number = 1
        while name.casefold() in used_names:
            copy_number += 1
            name = f"{base_name} ({copy_number})"
        used_names.add(name.casefold())
        rows_by_movie[name] = rows[np.argsort(frames[rows], kind="stable")]
    return rows_by_movie


def _sanitize_file_name(name: str) -> str:
    truncated_name = name.encode()[-_MAX_NAME_BYTES:].decode(errors="ignore")
    return _RESERVED_NAME_START.sub("_", _UNSAFE_NAME_CHARACTER.sub("_", truncated_name)) or "movie"
