"""Tracked detections from the formats that store outlines as polygons."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from shapespace.geometry.polygons import measure_polygons
from shapespace.ingest.frames import (
    apply_lineage,
    format_stills_note,
    get_frame_mask,
    has_time_axis,
    join_frame_files,
)
from shapespace.ingest.user_columns import is_result_column, prefix_column_name
from shapespace.ingest.z_planes import resolve_z_planes
from shapespace.io.files import InputFile, group_by_directory, wrap_read_errors
from shapespace.io.names import name_movie_after_file
from shapespace.io.readers import (
    cellpose,
    coco,
    geojson,
    imagej_rois,
    matlab,
    napari_shapes,
    outline_table,
    outline_text,
    point_directories,
    point_lists,
    trackmate_xml,
)
from shapespace.io.readers.records import DecodedOutlines
from shapespace.io.tables.table import normalize_column_name
from shapespace.settings import ReadOptions
from shapespace.tracking import reasons
from shapespace.tracking.detections import Detections
from shapespace.tracking.duplicates import exclude_duplicates
from shapespace.tracking.linking import are_frames_unrelated
from shapespace.tracking.polygons import clean_polygons, flag_contacts
from shapespace.tracking.tracks import assign_tracks, split_lineage_graph

_BORDER_TOLERANCE = 0.01  # px, for coordinates that were rounded in another unit


def read_cellpose_outlines(files: Sequence[InputFile], options: ReadOptions) -> list[Detections]:
    """Read the text files of each directory as the frames of a movie, or as stills."""
    raw_images = cellpose.pair_outline_files(files)
    results = []
    for directory_files in group_by_directory(raw_images):
        stills = {
            file: build_detections(
                cellpose.read_outline_file(file, raw_images[file]), options, select_frames=False
            )
            for file in directory_files
        }
        results += join_frame_files(stills, options, infer_from_cells=True)
    return results


def read_coco(files: Sequence[InputFile], options: ReadOptions) -> Detections:
    """Read each annotated image as a still."""
    results = []
    for file in files:
        prefix = f"{name_movie_after_file(file.parts)}/" if len(files) > 1 else ""
        with wrap_read_errors(file):
            results.append(build_detections(coco.read_file(file, prefix), options))
    return Detections.concat(results)


def read_geojson(files: Sequence[InputFile], options: ReadOptions) -> Detections:
    """Read each GeoJSON file as a movie or a still."""
    return _read_annotation_files(files, geojson.read_file, options)


def read_napari_shapes(files: Sequence[InputFile], options: ReadOptions) -> Detections:
    """Read each Shapes layer as a movie or a still."""
    return _read_annotation_files(files, napari_shapes.read_file, options)


def _read_annotation_files(
    files: Sequence[InputFile],
    decode_file: Callable[[InputFile], DecodedOutlines],
    options: ReadOptions,
) -> Detections:
    """Read each file as a movie or a still. Stills whose names count time form one movie."""
    results = []
    for directory_files in group_by_directory(files):
        stills = {}
        for file in directory_files:
            with wrap_read_errors(file):
                detections = _read_annotations(file, decode_file(file), options)
            table = detections.table
            if len(directory_files) == 1 or "shape_id" in table or table["frame"].any():
                results.append(detections)
            else:
                stills[file] = detections
        results += join_frame_files(stills, options, infer_from_cells=False)
    return Detections.concat(results)


def read_imagej_rois(files: Sequence[InputFile], options: ReadOptions) -> Detections:
    """Read each zip or directory as a movie, or as a still if its ROIs have no frames.

    Zips without frames that are named ``t1``, ``t2`` and so on are the frames of one movie.
    """
    results, stills = [], {}
    for set_files in group_by_directory(files):
        roi_set = imagej_rois.read_roi_set(set_files)
        frame_file = None if roi_set.is_movie else roi_set.nested_zip
        detections = build_detections(roi_set.outlines, options, select_frames=frame_file is None)
        detections = _track_roi_set(detections, roi_set, options)
        if frame_file is None:
            results.append(detections)
        else:
            stills[frame_file] = detections
    for zip_files in group_by_directory(stills):
        directory_stills = {file: stills[file] for file in zip_files}
        results += join_frame_files(directory_stills, options, infer_from_cells=False)
    return Detections.concat(results)


def read_matlab(files: Sequence[InputFile], options: ReadOptions) -> Detections:
    """Read each directory as one analysis."""

    def read_analysis(directory_files: list[InputFile]) -> Detections:
        outlines, is_normalized, has_tracks = matlab.read_analysis(
            directory_files, options.matlab_axes
        )
        if is_normalized:
            # These are the nodes of the stored map, so even the small loops of their spline stay.
            detections = replace(outlines.detections, notes=outlines.notes)
            is_too_short = detections.polygons.vertex_counts < 3
            detections = detections.exclude(is_too_short, reasons.TOO_FEW_VERTICES)
        else:
            detections = build_detections(outlines, options, keep_duplicates=True)
        return assign_tracks(detections, stills=options.stills or not has_tracks, trust_tracks=True)

    return Detections.concat(map(read_analysis, group_by_directory(files)))


def read_outline_tables(files: Sequence[InputFile], options: ReadOptions) -> Detections:
    """Read each table. If tables have a movie name in common, all get their file's as a prefix."""
    movie_columns: dict[InputFile, pd.Series] = {}

    def read_table(file: InputFile) -> Detections:
        detections = _read_outline_table(file, options)
        movie_columns[file] = detections.table["movie"]
        return detections

    detections = Detections.concat(map(read_table, files))
    movie_count = sum(movies.nunique() for movies in movie_columns.values())
    if movie_count == detections.table["movie"].nunique():
        return detections
    qualified_names = (
        name_movie_after_file(file.parts) + "/" + movies for file, movies in movie_columns.items()
    )
    return detections.assign(movie=pd.concat(qualified_names))


def read_outline_text(files: Sequence[InputFile], options: ReadOptions) -> Detections:
    """Read the outlines of each file as stills."""
    return Detections.concat(
        build_detections(outline_text.read_file(file), options) for file in files
    )


def read_point_directories(files: Sequence[InputFile], options: ReadOptions) -> Detections:
    """Read each cell's directory as a track. A missing or invalid file is a gap."""
    return Detections.concat(
        assign_tracks(
            build_detections(movie, options, keep_duplicates=True),
            stills=options.stills,
            trust_tracks=True,
        )
        for movie in point_directories.read_movies(files)
    )


def read_point_lists(files: Sequence[InputFile], options: ReadOptions) -> Detections:
    """Read the outlines of each directory as stills."""
    return Detections.concat(
        build_detections(point_lists.read_directory(directory_files), options)
        for directory_files in group_by_directory(files)
    )


def read_trackmate_xml(files: Sequence[InputFile], options: ReadOptions) -> Detections:
    """Read each session as a movie, with TrackMate's links if it has any."""

    def read_session(file: InputFile) -> Detections:
        with wrap_read_errors(file):
            outlines, edges, lineage_ids, crop = trackmate_xml.read_session(file)
            detections = build_detections(outlines, options)
            if (crop[1] > crop[0]).all():
                detections = _exclude_border_outlines(detections, crop[1:] + 1, origin=crop[0])
            if options.stills or not len(edges):
                return assign_tracks(detections, stills=options.stills)
            frames = outlines.detections.table["frame"].to_numpy()
            track, parent = split_lineage_graph(edges, frames, lineage_ids)
            is_selected = get_frame_mask(frames, options)
            return apply_lineage(detections, track[is_selected], parent[is_selected])

    trackmate_xml.validate_files(files)
    return Detections.concat(map(read_session, files))


def build_detections(
    outlines: DecodedOutlines,
    options: ReadOptions,
    *,
    select_frames: bool = True,
    keep_duplicates: bool = False,
) -> Detections:
    """Clean decoded ``outlines``, flag contacts and exclude outlines at the image border.

    ``select_frames`` is False for a file that may be one frame of a movie: `join_frame_files`
    applies ``options.frames`` to those. ``keep_duplicates`` is for formats that identify each cell
    by its track, and whose coordinates may be those of a crop around it.
    """
    detections = outlines.detections
    frames = detections.table["frame"].to_numpy()
    is_selected = get_frame_mask(frames, options) if select_frames else np.ones(len(frames), bool)
    subsets, subset_rows = [], []
    for is_sub_pixel in (False, True):
        rows = np.flatnonzero(is_selected & (outlines.is_sub_pixel == is_sub_pixel))
        if not len(rows):
            continue
        subset = detections.take(rows)
        if is_sub_pixel:
            # The shift is unconditional, so that exporting and reading again changes nothing.
            shifts = np.full((len(subset), 2), -0.5 if outlines.corner_origin else 0.0)
            subset = replace(subset, polygons=subset.polygons.translate(shifts))
            subset = clean_polygons(subset, staircase="keep", corner_origin=False)
        else:
            subset = clean_polygons(
                subset, staircase=options.staircase, corner_origin=outlines.corner_origin
            )
            if outlines.has_frames and not keep_duplicates:
                subset = exclude_duplicates(subset)
        subsets.append(flag_contacts(subset) if outlines.has_frames else subset)
        subset_rows.append(rows)
    if len(subsets) == 2:
        detections = Detections.concat(subsets).take(np.argsort(np.concatenate(subset_rows)))
    else:
        detections = subsets[0] if subsets else detections.take(is_selected)
    if outlines.image_sizes:
        sizes = [outlines.image_sizes[movie] for movie in detections.table["movie"].tolist()]
        detections = _exclude_border_outlines(detections, np.array(sizes, float).reshape(-1, 2))
    return replace(detections, notes=(*detections.notes, *outlines.notes))


def _exclude_border_outlines(
    detections: Detections, image_sizes: np.ndarray, origin: Iterable[float] = (0, 0)
) -> Detections:
    """Exclude outlines in the outermost pixels. ``image_sizes`` is (n_objects, 2), or NaN.

    ``origin`` is the first column and row of the part of the image that was analysed.
    """
    bounds = measure_polygons(detections.polygons)
    width, height = image_sizes.T
    left, top = origin
    margins = [
        bounds.left - left,
        bounds.top - top,
        width - 1 - bounds.right,
        height - 1 - bounds.bottom,
    ]
    return detections.exclude(np.less(margins, _BORDER_TOLERANCE).any(axis=0), reasons.BORDER)


def _restore_exported_tracks(detections: Detections) -> Detections:
    """Restore the tracks of a shapespace export, in which a movie without tracks is stills."""
    is_still = detections.table.groupby("movie")["source_track"].transform("count").to_numpy() == 0
    tracked = assign_tracks(detections.take(~is_still), trust_tracks=True)
    original_order = np.argsort(np.argsort(is_still, kind="stable"))
    return Detections.concat([tracked, detections.take(is_still)]).take(original_order)


def _read_annotations(
    file: InputFile, outlines: DecodedOutlines, options: ReadOptions
) -> Detections:
    outlines, is_time_inferred = resolve_z_planes(file, outlines, options)
    select_frames = file.is_single_file or bool(outlines.detections.table["frame"].any())
    detections = build_detections(outlines, options, select_frames=select_frames)
    if np.any(outlines.is_sub_pixel) and not options.stills:
        return _restore_exported_tracks(detections)
    is_declared = options.stills or options.frame_interval or has_time_axis(options)
    if is_time_inferred and not is_declared and are_frames_unrelated(detections):
        return detections.with_note(format_stills_note(name_movie_after_file(file.parts)))
    return assign_tracks(detections, stills=options.stills, trust_tracks=True)


def _read_outline_table(file: InputFile, options: ReadOptions) -> Detections:
    outlines, has_track_column, has_tracks, columns = outline_table.read_file(
        file, options.pixel_size
    )
    for header in list(columns):
        if is_result_column(key := normalize_column_name(header)):
            columns[prefix_column_name(key, "table_", columns)] = columns.pop(header)
    outlines = replace(outlines, detections=outlines.detections.assign(**columns))
    detections = build_detections(outlines, options, keep_duplicates=has_track_column)
    if options.stills or not np.any(outlines.is_sub_pixel):
        return assign_tracks(detections, stills=options.stills, trust_tracks=has_tracks)
    if has_tracks:
        return _restore_exported_tracks(detections)
    return assign_tracks(detections, stills=has_track_column)


def _track_roi_set(
    detections: Detections, roi_set: imagej_rois.RoiSet, options: ReadOptions
) -> Detections:
    """Assign tracks, unless the ROIs are on the slices of a stack of unrelated fields of view."""
    stills = options.stills or not roi_set.is_movie
    if not (stills or roi_set.is_time_explicit or options.frame_interval or has_time_axis(options)):
        has_recurring_name = detections.table.groupby("source_track")["frame"].nunique().gt(1).any()
        if not has_recurring_name and are_frames_unrelated(detections):
            detections, stills = detections.with_note(format_stills_note(roi_set.name)), True
    return assign_tracks(detections, stills=stills)
