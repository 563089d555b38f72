"""Tracked detections from images: labels, binary masks, raw images, and labels with track files."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from shapespace.core.errors import InputError
from shapespace.geometry.polygons import measure_polygons
from shapespace.ingest.field_edges import exclude_cells_at_margin
from shapespace.ingest.frames import (
    apply_lineage,
    format_stills_note,
    get_frame_mask,
    make_ambiguous_counter_error,
    make_ambiguous_sequence_error,
)
from shapespace.ingest.masks import is_probability_map, list_candidate_channels, trace_masks
from shapespace.ingest.outline_formats import read_cellpose_outlines
from shapespace.ingest.raw_movies import segment_and_trace
from shapespace.ingest.segmenter_checks import bind_segmenter, check_segmenter
from shapespace.io.files import InputFile, group_by_directory
from shapespace.io.images import numpy_files
from shapespace.io.images.labels import convert_to_labels, is_label_image
from shapespace.io.images.series import (
    ImageSeries,
    is_lossy_image,
    is_vendor_image,
    open_image_files,
)
from shapespace.io.images.zarr_stores import select_raw_images
from shapespace.io.readers import cellpose, ctc, trackmate_table, trackmate_xml
from shapespace.io.readers.registry import abbreviate_names, match_image_files
from shapespace.settings import ReadOptions
from shapespace.tracking import reasons
from shapespace.tracking.detections import Detections
from shapespace.tracking.linking import are_frames_unrelated
from shapespace.tracking.tracks import assign_tracks

NO_SPOT = "has no spot in the TrackMate table"

_MIN_FRAME_JACCARD = 0.6  # of the foreground; a nucleus and its cell overlap less
_FRAME_SPACING = 1e9  # px along a third axis, so that a nearest neighbour is in the same frame


def validate_images(files: Sequence[InputFile], options: ReadOptions) -> None:
    """Raise InputError if a file is truncated, or its axes or the channel cannot be determined."""
    for series in _open_series(files, options):
        list_candidate_channels(series, options)


def read_images(files: Sequence[InputFile], options: ReadOptions) -> Detections:
    """Trace the label images and ignore raw images, or segment the images if all are raw.

    With ``options.segmenter``, raw images take precedence over label images.
    """
    all_series, raw_series = _open_series(files, options), []

    def read_label_series() -> Iterator[Detections]:
        for series in all_series:
            with series:
                if (channel_index := find_label_channel(series, options)) is None:
                    raw_series.append(series)
                else:
                    yield _read_series(series, channel_index, options)

    detections = Detections.concat(read_label_series())
    if len(raw_series) == len(all_series) or (raw_series and options.segmenter):
        return _read_raw_series(raw_series, options)
    if options.images == "auto":
        detections = detections.with_note(
            f"{files[0].parts[0]}: the pixels were read as labels. --images raw overrides this."
        )
    if raw_series:
        names = abbreviate_names([series.name for series in raw_series])
        detections = detections.with_note(
            f"Ignored as raw images: {names}. --images labels overrides this."
        )
    return detections


def open_mask_series(files: Sequence[InputFile], options: ReadOptions) -> list[ImageSeries]:
    """Open the label images in ``files``. Pixels are inspected only if the images' layouts vary."""
    all_series = open_image_files(match_image_files(files), options)
    layouts = {(item.shape, item.channel_names, item.samples_per_pixel) for item in all_series}
    if len(layouts) <= 1:
        return all_series
    any_channel_options = options.model_copy(update={"channel": None})
    mask_series = []
    for series in all_series:
        with series:
            if find_label_channel(series, any_channel_options) is not None:
                mask_series.append(series)
    return mask_series


def validate_cellpose(files: Sequence[InputFile], options: ReadOptions) -> None:
    """Raise InputError if a ``_seg.npy`` or mask file is invalid."""
    for file in cellpose.select_outputs(files, "seg"):
        cellpose.validate_seg_file(file)
    if masks := cellpose.select_outputs(files, "masks"):
        validate_images(masks, options)


def read_cellpose(files: Sequence[InputFile], options: ReadOptions) -> Detections:
    """Read the outputs of each directory as a movie or as stills, named after the raw images."""
    label_images = cellpose.list_label_images(files)
    from_images = [read_images(label_images, options)] if label_images else []
    return Detections.concat(from_images + read_cellpose_outlines(files, options))


def validate_ctc(files: Sequence[InputFile], options: ReadOptions) -> None:
    """Raise InputError if a track file or one of its masks is invalid."""
    for directory_files in group_by_directory(files):
        validate_images(ctc.read_movie(directory_files).masks, options)


def read_ctc(files: Sequence[InputFile], options: ReadOptions) -> Detections:
    """Read each Cell Tracking Challenge directory as a movie whose labels are its tracks."""
    return Detections.concat(
        _read_ctc_movie(ctc.read_movie(directory_files), options)
        for directory_files in group_by_directory(files)
    )


def validate_trackmate_tables(files: Sequence[InputFile], options: ReadOptions) -> None:
    """Raise InputError if a table of spots has no images, or if these are invalid."""
    for images in trackmate_table.pair_tables_with_images(files).values():
        validate_images(images, options)


def read_trackmate_tables(files: Sequence[InputFile], options: ReadOptions) -> Detections:
    """Trace each label movie, and assign every cell the track of the spot that lies on it."""
    return Detections.concat(
        _read_trackmate_movie(table_file, images, options)
        for table_file, images in trackmate_table.pair_tables_with_images(files).items()
    )


def _open_series(files: Sequence[InputFile], options: ReadOptions) -> list[ImageSeries]:
    is_raw = options.images == "raw" or options.segmenter
    return open_image_files(select_raw_images(files) if is_raw else files, options)


def _read_raw_series(raw_series: list[ImageSeries], options: ReadOptions) -> Detections:
    # Beside other raw images, NumPy files are intermediate results, such as aligned copies.
    originals = [item for item in raw_series if item.files[0].suffix not in numpy_files.SUFFIXES]
    raw_series = originals or raw_series
    options = bind_segmenter(options)
    warnings = check_segmenter(raw_series, options)

    def segment_series(series: ImageSeries) -> Detections:
        with series:
            return _read_series(series, None, options)

    method = options.segmenter or "mean shift"
    note = f"The pixels were read as raw images, and segmented by {method}."
    if options.images == "auto":
        note += " --images labels overrides this."
    detections = Detections.concat(map(segment_series, raw_series)).assign(segmented=True)
    return replace(detections, notes=(*warnings, *detections.notes, note))


def find_label_channel(series: ImageSeries, options: ReadOptions) -> int | None:
    """Return the index of the first channel with labels, or None if the images are raw."""
    if options.images == "raw" or options.segmenter_name.is_user_function:
        return None
    channel_indices = list_candidate_channels(series, options)
    if options.images != "auto" or options.cell_class is not None:
        return channel_indices[0]
    if is_vendor_image(series.files[0]) or is_lossy_image(series.files[0]):
        return None
    if is_probability_map(series, options):
        return channel_indices[0]
    frames = series.frames
    sample_frames = dict.fromkeys([frames[len(frames) // 2], frames[0], frames[-1]])
    has_raw_channel = False
    for channel_index in channel_indices:
        planes = (
            convert_to_labels(series.read_frame(frame, channel_index)) for frame in sample_frames
        )
        plane = next((plane for plane in planes if plane.min() != plane.max()), None)
        if plane is not None and is_label_image(plane):
            return channel_index
        has_raw_channel |= plane is not None
    return None if has_raw_channel else channel_indices[0]


def _read_series(
    series: ImageSeries, label_channel: int | None, options: ReadOptions
) -> Detections:
    """Trace and track the labels in ``label_channel``; if it is None, segment the images first."""
    stills = options.stills or len(series.frames) == 1
    if label_channel is not None:
        _raise_if_channels_may_be_frames(series, options)
    detections = _trace_series(series, label_channel, options, stills=stills)
    notes = list(series.notes)
    is_ambiguous = len(series.channel_names) > 1 and options.channel is None
    if is_ambiguous and (label_channel is None or not is_probability_map(series, options)):
        notes.append(
            f"{series.name}: read channel {series.channel_names[label_channel or 0]} of its "
            f"{len(series.channel_names)}. --channel picks another."
            + (" If they are frames, give --axes TYX." if series.has_default_axes else "")
        )
    if not stills and _infer_stills(detections, series, label_channel, options):
        stills = True
        notes.append(format_stills_note(series.name, series.alternative is not None))
        if label_channel is None or detections.table.duplicated(["frame", "label"]).any():
            # Cells are split using the adjacent frames, and labels into sisters, only in a movie.
            detections = _trace_series(series, label_channel, options, stills=True)
    if stills and len(series.files) > 1:
        still_names = {frame: series.get_still_name(frame) for frame in series.frames}
        detections = detections.assign(movie=detections.table["frame"].map(still_names), frame=0)
        detections = detections.assign(frame_interval=np.nan)
    return assign_tracks(replace(detections, notes=(*notes, *detections.notes)), stills=stills)


def _trace_series(
    series: ImageSeries, label_channel: int | None, options: ReadOptions, *, stills: bool
) -> Detections:
    """Return the untracked objects of the selected frames, with the calibration of ``series``."""
    all_frames = np.array(series.frames)
    frames = all_frames[get_frame_mask(all_frames, options)].tolist()
    try:
        if label_channel is None:
            detections = segment_and_trace(series, frames, options, stills=stills)
        else:
            detections = trace_masks(series, label_channel, frames, options, stills=stills)
    except InputError as error:
        if error.__cause__:  # a decoding error, which already names its file
            raise
        raise InputError(f"{series.files[0]}: {error}") from error
    detections = detections.assign(
        movie=series.name,
        frame_interval=series.frame_interval or np.nan,
        image_height=series.shape[0],
        image_width=series.shape[1],
    )
    if options.crop is None:
        detections = exclude_cells_at_margin(detections)
    if series.pixel_width is None:
        return detections
    return detections.assign(
        pixel_width=series.pixel_width, pixel_height=series.pixel_height, length_unit="µm"
    )


def _infer_stills(
    detections: Detections, series: ImageSeries, label_channel: int | None, options: ReadOptions
) -> bool:
    """Infer from the cells whether frames without an explicit time axis are unrelated."""
    is_movie = bool(series.is_time_explicit or options.frame_interval)
    if (is_movie and series.alternative is None) or detections.table["frame"].nunique() < 2:
        return False
    is_unrelated = are_frames_unrelated(detections)
    # An option says that there is a movie, but not which of two numbers counts its frames.
    if series.alternative is not None and not (is_movie and is_unrelated is False):
        all_frames_options = options.model_copy(update={"frames": None})
        with series.alternative as other:
            other_cells = _trace_series(other, label_channel, all_frames_options, stills=True)
        if len(other_cells) and are_frames_unrelated(other_cells) is False:
            raise make_ambiguous_counter_error([other] if is_unrelated else [other, series])
    if is_movie:
        return False
    if is_unrelated is None and len(series.files) > 1:
        raise make_ambiguous_sequence_error(series.files)
    return bool(is_unrelated)


def _raise_if_channels_may_be_frames(series: ImageSeries, options: ReadOptions) -> None:
    """Raise InputError if the "channels" of an array that was saved without axes look alike."""
    if not series.has_default_axes or options.axes or options.channel is not None:
        return
    first, second = (series.read_frame(series.frames[0], index) for index in (0, 1))
    overlap = np.count_nonzero((first > 0) & (second > 0))
    union = np.count_nonzero((first > 0) | (second > 0))
    if is_label_image(first) and is_label_image(second) and overlap > _MIN_FRAME_JACCARD * union:
        raise InputError(
            f"{series.files[0]}: its {len(series.channel_names)} planes have the same cells, and "
            "tifffile labels planes as channels by default. Pass --axes TYX if they are frames, or "
            "--channel 0 to read the first of several channels."
        )


def read_untracked_movie(images: Sequence[InputFile], options: ReadOptions) -> Detections:
    """Trace label images as a movie without tracks, which another file provides."""
    # A frame interval forces reading as a movie. The detections still get the file's interval.
    movie_options = options.model_copy(update={"frame_interval": 1.0, "stills": False})
    detections = read_images(images, movie_options)
    notes = tuple(note for note in detections.notes if " tracks" not in note)
    return replace(detections.assign(track=None, parent=None), notes=notes)


def _read_ctc_movie(movie: ctc.CtcMovie, options: ReadOptions) -> Detections:
    detections = read_untracked_movie(movie.masks, options)
    # In this format a label is one cell, so its distant components are not sisters.
    is_fragment = detections.table.duplicated(["movie", "frame", "label"], keep=False)
    detections = detections.exclude(is_fragment.to_numpy(), reasons.IN_PIECES)
    if movie.masks[0].name.lower().startswith("man_track"):
        detections = detections.with_note(
            f"{movie.masks[0].name}: tracking ground truth often has markers, not whole cells. "
            "Check the outlines."
        )
    if options.stills:
        return detections
    track = detections.table["label"].to_numpy(np.int64)
    parent = pd.Series(track).map(movie.parents).fillna(-1).to_numpy(np.int64)
    return apply_lineage(detections, track, parent)


def _read_trackmate_movie(
    table_file: InputFile, images: list[InputFile], options: ReadOptions
) -> Detections:
    spots = trackmate_table.read_spots(table_file)
    detections = read_untracked_movie(images, options)
    if not len(detections):
        return detections
    table = detections.table
    if table["movie"].nunique() > 1:
        raise trackmate_table.make_ambiguous_movie_error(table_file)
    # The limit on positions prevents squared distances from overflowing.
    rows = np.flatnonzero(
        (np.abs(spots.positions) < 1e100).all(axis=1) & np.isin(spots.frames, table["frame"])
    )
    positions, frames = spots.positions[rows], spots.frames[rows]

    # The table is in pixels or in the tracked movie's unit, and may not state which.
    micrometres_per_unit = spots.micrometres_per_unit or 1.0
    image_pixel_size = table[["pixel_width", "pixel_height"]].to_numpy()[0]
    pixel_sizes = [image_pixel_size / micrometres_per_unit, np.ones(2)]
    if options.pixel_size:
        pixel_sizes.append(np.full(2, options.pixel_size / micrometres_per_unit))
    matchings = (match_spots(detections, positions / size, frames) for size in pixel_sizes)
    spot_indices = max(matchings, key=lambda indices: np.count_nonzero(indices >= 0))
    has_spot = spot_indices >= 0
    if (match_count := np.count_nonzero(has_spot)) <= min(len(rows), len(detections)) / 2:
        raise InputError(
            f"{table_file}: most of its spots lie on no cell of {images[0].name}. Give the label "
            "image of the same movie and, if that has lost its scale, --pixel-size."
        )

    track_ids = pd.Series(spots.track_ids[rows][spot_indices], dtype="string")
    detections = detections.assign(
        source_track=track_ids.where(has_spot & track_ids.str.fullmatch(r"\d+"))
    )
    if spots.times is not None and frames.any():
        frame_interval = spots.times[rows[frames.argmax()]] / frames.max()
        if frame_interval > 0 and not trackmate_xml.is_placeholder_interval(frame_interval):
            detections = detections.assign(frame_interval=frame_interval)
    detections = detections.exclude(~has_spot, NO_SPOT).with_note(
        f"{table_file.name}: {match_count:,} of {len(rows):,} spots were joined to a label "
        "by position."
    )
    return assign_tracks(detections, stills=options.stills, trust_tracks=True)


def match_spots(detections: Detections, positions: np.ndarray, frames: np.ndarray) -> np.ndarray:
    """Return each cell's spot index, or -1: mutual nearest neighbours within half a cell width."""
    from scipy.spatial import KDTree

    if not len(positions):
        return np.full(len(detections), -1)
    measurements = measure_polygons(detections.polygons)
    cell_points = np.column_stack(
        [measurements.x, measurements.y, detections.table["frame"] * _FRAME_SPACING]
    )
    cell_points = np.nan_to_num(cell_points, nan=-_FRAME_SPACING)
    spot_points = np.column_stack([positions, frames * _FRAME_SPACING])
    distances, nearest_spots = KDTree(spot_points).query(cell_points)
    nearest_cells = KDTree(cell_points).query(spot_points)[1]
    is_mutual = nearest_cells[nearest_spots] == np.arange(len(cell_points))
    is_close = distances <= 1 + np.sqrt(measurements.area) / 2
    return np.where(is_mutual & is_close, nearest_spots, -1)
