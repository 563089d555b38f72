"""Segmentation of raw images, to detections or to a file of tracked labels."""

import zlib
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from os import PathLike
from pathlib import Path

import numpy as np

from shapespace.core.errors import InputError
from shapespace.core.files import write_atomically
from shapespace.ingest.calibration import get_pixel_size
from shapespace.ingest.frames import get_frame_mask
from shapespace.ingest.raw_images import read_raw_plane
from shapespace.ingest.segmenter_checks import (
    bind_segmenter,
    check_segmenter,
    get_segmenter,
    save_preview_on_error,
)
from shapespace.io.export.outlines import LabelMovie, compute_track_labels, write_label_movies
from shapespace.io.images.series import ImageSeries, open_images
from shapespace.io.readers.registry import list_input_files
from shapespace.segmentation.segmenter import MeanShiftSegmenter, segment_frames
from shapespace.segmentation.splitting import find_suspected_clumps
from shapespace.segmentation.temporal import ResolvedFrame, make_labels_compact, resolve_frames
from shapespace.settings import QualityRules, ReadOptions, validate_options
from shapespace.tracking import reasons
from shapespace.tracking.detections import Detections
from shapespace.tracking.masks import trace_label_stream
from shapespace.tracking.quality import apply_quality_rules
from shapespace.tracking.tracks import assign_tracks


def segment_movie(
    movie: str | PathLike[str], output: str | PathLike[str], **options: object
) -> list[str]:
    """Segment and track raw images, and write labels in which each cell has its track number.

    Cells at the image border are included, as is a cell that is interpolated in one frame.

    Parameters
    ----------
    movie
        An image file, or a directory or zip of images.
    output
        The OME-TIFF to write, with the suffix ``.tif`` or ``.tiff``. It has one series of shape
        (n_frames, height, width) per movie, with the calibration in µm and minutes.
    **options
        The reading and segmentation options of `read_outlines`.

    Returns
    -------
    list of str
        Warnings that the images may not suit the segmenter.

    Raises
    ------
    InputError
        If an option is invalid, ``movie`` cannot be read or has none of the selected frames, or
        ``output`` is not a TIFF path or is one of the input files. Also if no ``segmenter`` is
        given and the images are not bright cells on a dark background.
    """
    input_path, output_path = Path(movie), Path(output)
    read_options = validate_options(ReadOptions, options)
    if output_path.suffix.lower() not in (".tif", ".tiff"):
        raise InputError(f"{output_path}: label images are written as TIFF. End the name in .tif.")
    if output_path.resolve() in {path.resolve() for path in list_input_files(input_path)}:
        raise InputError(
            f"{output_path} is the movie itself, or a part of it. Choose another name."
        )
    read_options = bind_segmenter(read_options)
    with ExitStack() as open_series, save_preview_on_error(output_path.with_suffix("")):
        all_series = list(map(open_series.enter_context, open_images(input_path, read_options)))
        warnings = check_segmenter(all_series, read_options)
        label_movies = [_build_label_movie(series, read_options) for series in all_series]
    output_path.parent.mkdir(parents=True, exist_ok=True)
    with write_atomically(output_path) as temporary_path:
        write_label_movies(label_movies, temporary_path)
    return warnings


def segment_and_trace(
    series: ImageSeries, frames: Sequence[int], options: ReadOptions, *, stills: bool
) -> Detections:
    """Segment and trace ``frames``. A clump that mean shift could not split is ``touching``."""
    interpolated_labels: list[list[int]] = []

    def iter_label_images() -> Iterator[np.ndarray]:
        for resolved in _segment_series(series, frames, options, stills=stills):
            interpolated_labels.append(resolved.interpolated_labels)
            yield resolved.labels

    # Other segmenters are assumed to have separated the cells.
    is_mean_shift = isinstance(get_segmenter(options), MeanShiftSegmenter)
    find_clumps = find_suspected_clumps if is_mean_shift else None
    detections = trace_label_stream(iter_label_images(), frames, find_clumps)
    interpolated = [
        (frame, str(label))
        for frame, labels in zip(frames, interpolated_labels, strict=True)
        for label in labels
    ]
    if interpolated:
        is_interpolated = detections.table.set_index(["frame", "label"]).index.isin(interpolated)
        detections = detections.exclude(is_interpolated, reasons.INTERPOLATED)
    # A segmenter labels each frame independently, so its labels are not tracks.
    return detections.assign(source_track=None)


def _segment_series(
    series: ImageSeries, frames: Sequence[int], options: ReadOptions, *, stills: bool
) -> Iterator[ResolvedFrame]:
    """Yield the labels of each frame, corrected by its neighbours unless they are ``stills``."""
    label_images = segment_frames(
        lambda frame: read_raw_plane(series, frame, options.channel), frames, get_segmenter(options)
    )
    if stills:
        return (ResolvedFrame(make_labels_compact(labels), []) for labels in label_images)
    return resolve_frames(label_images)


def _build_label_movie(series: ImageSeries, options: ReadOptions) -> LabelMovie:
    all_frames = np.array(series.frames)
    frames = all_frames[get_frame_mask(all_frames, options)].tolist()
    if not frames:
        raise InputError(f"{series.files[0]}: has none of the selected frames. Check --frames.")
    # Tracks are known only after the last frame. Until then, a frame takes a few kB compressed.
    compressed_frames: list[bytes] = []

    def segment_and_buffer() -> Iterator[np.ndarray]:
        for labels, _ in _segment_series(series, frames, options, stills=options.stills):
            compressed_frames.append(zlib.compress(labels.astype(np.uint32).tobytes(), 1))
            yield labels

    detections = trace_label_stream(segment_and_buffer(), frames).assign(source_track=None)
    detections = assign_tracks(detections, stills=options.stills)
    table = apply_quality_rules(detections, QualityRules(border="keep")).table
    cells = table[table["reason"] != reasons.TOO_SMALL]
    segmenter_labels = cells["label"].astype(np.int64).to_numpy()
    track_labels = compute_track_labels(cells)

    def iter_relabelled_frames() -> Iterator[np.ndarray]:
        for frame, compressed in zip(frames, compressed_frames, strict=True):
            labels = np.frombuffer(zlib.decompress(compressed), np.uint32).reshape(series.shape)
            lookup_table = np.zeros(labels.max() + 1, track_labels.dtype)
            in_frame = cells["frame"] == frame
            lookup_table[segmenter_labels[in_frame]] = track_labels[in_frame]
            yield lookup_table[labels]

    pixel_width, pixel_height = get_pixel_size(series, options)
    return LabelMovie(
        series.name,
        iter_relabelled_frames(),
        (len(frames), *series.shape),
        track_labels.dtype,
        pixel_width=pixel_width,
        pixel_height=pixel_height,
        frame_interval=options.frame_interval or series.frame_interval,
    )
