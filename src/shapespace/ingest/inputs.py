"""The entry points for validating and reading an input of any format."""

import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing
from pathlib import Path

from shapespace.core.errors import InputError
from shapespace.ingest import geff_graphs, image_formats, outline_formats
from shapespace.ingest.calibration import override_pixel_size
from shapespace.ingest.field_edges import apply_crop
from shapespace.ingest.measurement import get_mask_options, measure_raw_image, validate_raw_image
from shapespace.ingest.segmenter_checks import bind_segmenter, save_preview_on_error
from shapespace.io.files import InputFile
from shapespace.io.images.series import ImageSeries
from shapespace.io.names import make_movie_names_unique
from shapespace.io.readers import imagej_rois, matlab, outline_table, trackmate_xml
from shapespace.io.readers.documents import validate_json
from shapespace.io.readers.registry import InputFormat, find_nested_input_errors, identify_input
from shapespace.outlines.outlines import Outlines
from shapespace.settings import ReadOptions, validate_options
from shapespace.tracking.detections import Detections
from shapespace.tracking.tracks import drop_short_tracks

type PathLike = str | os.PathLike[str]

_READERS: dict[InputFormat, Callable[[Sequence[InputFile], ReadOptions], Detections]] = {
    InputFormat.CELLPOSE: image_formats.read_cellpose,
    InputFormat.COCO: outline_formats.read_coco,
    InputFormat.CTC: image_formats.read_ctc,
    InputFormat.GEFF: geff_graphs.read_geff,
    InputFormat.GEOJSON: outline_formats.read_geojson,
    InputFormat.IMAGES: image_formats.read_images,
    InputFormat.IMAGEJ_ROIS: outline_formats.read_imagej_rois,
    InputFormat.MATLAB: outline_formats.read_matlab,
    InputFormat.NAPARI_SHAPES: outline_formats.read_napari_shapes,
    InputFormat.OUTLINE_TABLE: outline_formats.read_outline_tables,
    InputFormat.OUTLINE_TEXT: outline_formats.read_outline_text,
    InputFormat.POINT_DIRECTORIES: outline_formats.read_point_directories,
    InputFormat.POINT_LISTS: outline_formats.read_point_lists,
    InputFormat.TRACKMATE_TABLE: image_formats.read_trackmate_tables,
    InputFormat.TRACKMATE_XML: outline_formats.read_trackmate_xml,
}


def read_outlines(
    paths: PathLike | Iterable[PathLike], *, min_frames: int = 1, **options: object
) -> Outlines:
    """Read the outlines in masks, ROIs, tables or any other input; raw images are segmented.

    Parameters
    ----------
    paths
        A file, directory or zip, or several of them.
    min_frames
        Tracks with fewer frames are excluded.
    **options
        Each overrides what the files state or what would be inferred.

        - ``pixel_size``: µm per pixel; the width, if the files state that pixels are not square.
        - ``frame_interval``: minutes between frames.
        - ``channel``: a zero-based channel index, or a channel name.
        - ``axes``: the axis order of the images, such as ``"TYX"``.
        - ``pattern``: what the parts of file names mean, such as ``"{well}_t{time}.tif"``.
        - ``z``: a zero-based plane index, or ``"max"`` for the maximum projection.
        - ``frames``: ``(start, stop)``, as in a slice.
        - ``crop``: ``(x, y, width, height)`` of the field of view, in pixels.
        - ``stills``: True if the frames are unrelated fields of view.
        - ``staircase``: ``"auto"``, ``"remove"`` or ``"keep"``, for outlines on the pixel grid.
        - ``images``: ``"auto"``, ``"labels"``, ``"probabilities"`` or ``"raw"``.
        - ``cell_class``: in a map of pixel classes, the value of the cells, or ``"all"``.
        - ``matlab_axes``: ``"auto"``, ``"row-column"`` or ``"xy"``.
        - ``spatial_bandwidth``, ``range_bandwidth``, ``edge_level``: as in `segment_image`.
        - ``segmenter``: a name or a path as in `load_segmenter`, or any function from a 2-D image
          to a label image. ``device`` is as in `load_segmenter`.

    Returns
    -------
    Outlines
        The included shapes, with their movie, frame, track and calibration in ``table``.
        ``excluded`` lists the other objects, and ``notes`` the decisions made while reading.

    Raises
    ------
    InputError
        If ``paths`` is empty or lists an input twice, an option is invalid, or an input is
        missing, corrupt or in no known format.
    """
    inputs = [Path(paths)] if isinstance(paths, str | os.PathLike) else list(map(Path, paths))
    if not inputs:
        raise InputError("No input was given. Give at least one file or directory.")
    read_options = bind_segmenter(validate_options(ReadOptions, options))
    if len(inputs) > 1:
        if errors := find_nested_input_errors(inputs):
            raise InputError(errors[0])
        for path in inputs:
            validate_input(path, read_options)
    with save_preview_on_error(None):
        batches = _rename_movies(inputs, [read_detections(path, read_options) for path in inputs])
    return Outlines.from_detections(drop_short_tracks(Detections.concat(batches), min_frames))


def read_detections(path: PathLike, options: ReadOptions, image: Path | None = None) -> Detections:
    """Return all objects in the selected frames of an input, with calibration and tracks.

    ``image`` is the raw movie, or directory of images, from which the masks or outlines were
    derived. It provides intensities, missing calibration, and the image border for outlines.
    The result is empty if there are no objects.
    """
    path = Path(path)
    with closing(identify_input(path)) as identified:
        masks, input_options = _match_raw_image(identified.files, options, image)
        detections = _READERS[identified.format](identified.files, input_options)
    if raw_path := get_raw_image_path(path, image, "segmented" in detections.table):
        detections = measure_raw_image(detections, raw_path, masks, options)
    if options.crop is not None:
        detections = apply_crop(detections, options.crop)
    for note in identified.notes:
        detections = detections.with_note(note)
    if (size := options.pixel_size) is not None:
        detections = override_pixel_size(detections, size)
    if options.frame_interval is not None:
        detections = detections.assign(frame_interval=options.frame_interval)
    return detections


def validate_input(path: PathLike, options: ReadOptions, image: Path | None = None) -> None:
    """Raise InputError if the headers of an input or of its raw ``image`` are invalid."""
    with closing(identify_input(Path(path))) as identified:
        files = identified.files
        _, options = _match_raw_image(files, options, image)
        match identified.format:
            case InputFormat.IMAGES:
                image_formats.validate_images(files, options)
            case InputFormat.CELLPOSE:
                image_formats.validate_cellpose(files, options)
            case InputFormat.CTC:
                image_formats.validate_ctc(files, options)
            case InputFormat.GEFF:
                geff_graphs.validate_geff(files, options)
            case InputFormat.TRACKMATE_TABLE:
                image_formats.validate_trackmate_tables(files, options)
            case InputFormat.TRACKMATE_XML:
                trackmate_xml.validate_files(files)
            case InputFormat.IMAGEJ_ROIS:
                imagej_rois.validate_files(files)
            case InputFormat.MATLAB:
                matlab.validate_files(files)
            case InputFormat.OUTLINE_TABLE:
                outline_table.validate_files(files)
            case InputFormat.COCO | InputFormat.GEOJSON | InputFormat.POINT_LISTS:
                for file in files:
                    validate_json(file)
            case (
                InputFormat.NAPARI_SHAPES | InputFormat.OUTLINE_TEXT | InputFormat.POINT_DIRECTORIES
            ):
                pass  # Identification has parsed their first lines.


def get_raw_image_path(path: Path, image: Path | None, is_segmented: bool) -> Path | None:
    """Return the raw images of the input ``path``: ``image``, or ``path`` if it was segmented."""
    return image or (path if is_segmented else None)


def _match_raw_image(
    files: Sequence[InputFile], options: ReadOptions, image: Path | None
) -> tuple[list[ImageSeries], ReadOptions]:
    """Validate ``image`` against an input; return the input's masks and options for reading it."""
    if image is None:
        return [], options
    masks = image_formats.open_mask_series(files, options)
    validate_raw_image(image, masks, options)
    return masks, get_mask_options(masks, options)


def _rename_movies(paths: Sequence[Path], batches: Sequence[Detections]) -> list[Detections]:
    """Rename the movies in the detections of each path, so that they are unique across inputs."""
    movie_lists = [list(batch.table["movie"].unique()) for batch in batches]
    keys = [
        (path, movie) for path, movies in zip(paths, movie_lists, strict=True) for movie in movies
    ]
    unique_names = iter(make_movie_names_unique(keys))
    return [
        batch.assign(movie=batch.table["movie"].map({name: next(unique_names) for name in movies}))
        for batch, movies in zip(batches, movie_lists, strict=True)
    ]
