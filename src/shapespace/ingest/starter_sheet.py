"""Scan a directory for inputs and raw images, and write a sample sheet that lists them."""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import mode
from typing import NamedTuple

import pandas as pd
from natsort import natsorted, ns

from shapespace.core.errors import InputError
from shapespace.core.files import write_atomically
from shapespace.io.export.tables import write_table
from shapespace.io.files import InputFile, close_files, group_by_directory, list_files
from shapespace.io.images.coordinates import find_acquisition_directories
from shapespace.io.images.labels import convert_to_labels, is_label_image
from shapespace.io.images.pairing import get_identifying_tokens, pair_paths
from shapespace.io.images.series import (
    ImageSeries,
    is_image,
    is_lossy_image,
    is_vendor_image,
    open_image_files,
)
from shapespace.io.names import strip_suffix
from shapespace.io.readers.geff_graphs import is_graph
from shapespace.io.readers.registry import InputFormat, match_format
from shapespace.settings import ReadOptions

# Formats that store one movie in several files of a directory.
_DIRECTORY_FORMATS = (
    InputFormat.CELLPOSE,
    InputFormat.CTC,
    InputFormat.IMAGEJ_ROIS,
    InputFormat.MATLAB,
    InputFormat.TRACKMATE_TABLE,
)
_REPLICATE_NAME = re.compile(r"(?i)((bio)?rep(licate|eat)?|exp(eriment)?|batch|donor|r|n)[ _-]?\d+")
_MOVIE_NAME = re.compile(
    r"(?i)(movie|video|pos(ition)?|field|fov|xy|cell|well)?[ _-]?\d+([ _-]\d+)*"
)


class StarterSheet(NamedTuple):
    """The table that `write_starter_sheet` wrote, and notes on what to check in it."""

    table: pd.DataFrame
    notes: list[str]


@dataclass
class _DirectoryScan:
    """Paths of files or directories, each with the image series that provide its calibration."""

    inputs: dict[Path, list[ImageSeries]] = field(default_factory=dict)
    raw_images: dict[Path, list[ImageSeries]] = field(default_factory=dict)
    # Cellpose directories, which contain their raw images.
    self_contained_inputs: set[Path] = field(default_factory=set)
    notes: list[str] = field(default_factory=list)


def write_starter_sheet(folder: Path, path: Path) -> StarterSheet:
    """Write a sample sheet with a row for each input under a directory.

    Conditions and replicates are inferred from directory names, raw images from file names, and
    ``pixel_size`` (µm) and ``frame_interval`` (minutes) from image headers. If there are no masks
    or outlines, the raw images are listed as the inputs.

    Parameters
    ----------
    folder : Path
        The directory to scan recursively.
    path : Path
        The sheet to create: a ``.csv``, ``.tsv`` or ``.xlsx`` file that does not exist yet. The
        paths in it are relative to its directory.

    Returns
    -------
    StarterSheet
        A named tuple of ``table``, the DataFrame that was written, and ``notes``, a list of
        sentences on what was inferred or skipped.

    Raises
    ------
    InputError
        If ``path`` exists or has another suffix, or if ``folder`` is not a directory or contains
        no images, masks or outlines.
    """
    if path.suffix.lower() not in (".csv", ".tsv", ".xlsx"):
        raise InputError(f"{path}: the sheet's name must end in .csv, .tsv or .xlsx.")
    if path.exists():
        raise InputError(f"{path} exists already. Choose another name, or remove it.")
    if not folder.is_dir():
        raise InputError(f"{folder}: there is no such directory. Pass the directory of the movies.")
    root, base_directory = folder.resolve(), path.resolve().parent
    scan = _scan_directory(root)
    if not scan.inputs and scan.raw_images:
        scan.inputs = scan.raw_images
        scan.notes.append("No masks or outlines were found, so the raw images are listed.")
    if not scan.inputs:
        message = f"{folder}: contains no images, masks or outlines. Check the directory."
        raise InputError(" ".join([message, *scan.notes]))

    inputs = natsorted(scan.inputs, alg=ns.PATH)
    images = _pair_raw_images(inputs, scan)
    series_per_input = [
        scan.inputs[file] + scan.raw_images.get(images.get(file, file), []) for file in inputs
    ]
    groups = _infer_groups([_get_directory_names(file, root) for file in inputs])
    table = pd.DataFrame(
        {
            "file": [_format_relative_path(file, base_directory) for file in inputs],
            "condition": groups.get("condition"),
            "replicate": groups.get("replicate"),
            "image": [
                _format_relative_path(images[file], base_directory) if file in images else None
                for file in inputs
            ],
            "pixel_size": pd.Series(map(_get_pixel_size, series_per_input), dtype=float),
            "frame_interval": pd.Series(map(_get_frame_interval, series_per_input), dtype=float),
            "channel": None,
        }
    )

    notes = scan.notes + [
        f"The {column} was inferred from directory names: check it." for column in groups
    ]
    listed_paths = {*images.values(), *inputs}
    unpaired = [
        image for image in scan.raw_images if listed_paths.isdisjoint([image, *image.parents])
    ]
    if unpaired:
        remainder = f" and {len(unpaired) - 1:,} more" if len(unpaired) > 1 else ""
        notes.append(f"No masks or outlines are named like the raw image {unpaired[0]}{remainder}.")
    base_directory.mkdir(parents=True, exist_ok=True)
    with write_atomically(path) as temporary_path:
        write_table(table, temporary_path)
    return StarterSheet(table, notes)


def _scan_directory(root: Path) -> _DirectoryScan:
    """Find the inputs and raw images under ``root``, reading headers and one frame per image."""
    scan, files = _DirectoryScan(), list_files(root)
    members_by_archive: dict[Path, list[InputFile]] = defaultdict(list)
    for file in files:
        if file.archive is not None:
            members_by_archive[file.path].append(file)
    disk_files = [file for file in files if file.archive is None]
    for group in [*_group_by_acquisition(disk_files), *members_by_archive.values()]:
        try:
            if group[0].archive is None:
                _add_directory(scan, group, root)
            elif match_format(group) is not None:
                scan.inputs[group[0].path] = []
        except InputError as error:
            scan.notes.append(f"Not listed, nor are the other files in its directory: {error}")
        finally:
            close_files(group)
    # A directory is read recursively, so inputs inside another input are dropped.
    scan.inputs = {
        path: series
        for path, series in scan.inputs.items()
        if scan.inputs.keys().isdisjoint(path.parents)
    }
    return scan


def _group_by_acquisition(files: list[InputFile]) -> list[list[InputFile]]:
    """Group ``files`` by directory. Directories of time points, channels or z planes are joined."""
    directory_groups = group_by_directory(files)
    roots = find_acquisition_directories(
        [(*file.parts[:-1], strip_suffix(file.name)) for file in files if is_image(file)]
    )
    groups: dict[tuple[str, ...], list[InputFile]] = defaultdict(list)
    for group in directory_groups:
        parts = group[0].parts[:-1]
        ancestors = (parts[:depth] for depth in range(1, len(parts)))
        groups[next(filter(roots.__contains__, ancestors), parts)] += group
    return list(groups.values())


def _add_directory(scan: _DirectoryScan, files: list[InputFile], root: Path) -> None:
    """Add the inputs and raw images among the ``files`` of one acquisition to ``scan``."""
    directory = Path(os.path.commonpath([file.path.parent for file in files]))
    input_format, matched_files = match_format(files) or (None, [])
    if input_format is InputFormat.GEFF:  # A graph's store may contain its images too.
        graph_paths = [file.path for file in matched_files if is_graph(file)]
        stores = [file for file in files if any(p.is_relative_to(file.path) for p in graph_paths)]
        scan.inputs |= {store.path: [] for store in stores}
        return
    outline_paths = [file.path for file in matched_files if not is_image(file)]
    if outline_paths and input_format is InputFormat.POINT_DIRECTORIES:
        # This directory is one cell, and its parent is the movie.
        outline_paths = [directory if directory == root else directory.parent]
    elif outline_paths and input_format in _DIRECTORY_FORMATS:
        outline_paths = [directory]
    scan.inputs |= {path: [] for path in outline_paths}

    masks: list[ImageSeries] = []
    raw_images: list[ImageSeries] = []
    for series in open_image_files(list(filter(is_image, files)), ReadOptions()):
        (masks if _is_mask_series(series) else raw_images).append(series)
    scan.raw_images |= _group_series_by_path(raw_images, directory)
    if input_format is InputFormat.CELLPOSE and raw_images:
        scan.self_contained_inputs.add(directory)
    if not outline_paths:
        scan.inputs |= _group_series_by_path(masks, directory)
    elif masks and outline_paths != [directory]:
        scan.notes.append(f"{directory}: its outlines are listed, and its masks are not.")


def _is_mask_series(series: ImageSeries) -> bool:
    """Return whether the middle frame is blank, or is a label image in any channel."""
    if is_vendor_image(series.files[0]) or is_lossy_image(series.files[0]):
        return False
    with series:
        middle_frame = series.frames[len(series.frames) // 2]
        planes = [
            convert_to_labels(series.read_frame(middle_frame, channel_index))
            for channel_index in range(len(series.channel_names))
        ]
    non_blank_planes = [plane for plane in planes if plane.min() != plane.max()]
    return not non_blank_planes or any(map(is_label_image, non_blank_planes))


def _group_series_by_path(
    all_series: Sequence[ImageSeries], directory: Path
) -> dict[Path, list[ImageSeries]]:
    """Group ``all_series`` by file, or under ``directory`` if any of them spans several files."""
    if any(len(series.source_files) > 1 for series in all_series):
        return {directory: list(all_series)}
    series_by_path: dict[Path, list[ImageSeries]] = {}
    for series in all_series:
        series_by_path.setdefault(series.files[0].path, []).append(series)
    return series_by_path


def _pair_raw_images(inputs: list[Path], scan: _DirectoryScan) -> dict[Path, Path]:
    """Return each input's raw image: inside it, with a matching name, or its only sibling."""
    raw_paths = [path for path in scan.raw_images if path not in scan.inputs]
    images = pair_paths(inputs, raw_paths)
    images |= {path: path for path in inputs if path in scan.self_contained_inputs}
    for path in inputs:
        # A name such as RoiSet.zip does not identify its movie.
        if path not in images and not get_identifying_tokens(strip_suffix(path.name)):
            siblings = [
                other
                for other in (*inputs, *raw_paths)
                if other.parent == path.parent and other != path
            ]
            if len(siblings) == 1:
                (sibling,) = siblings
                if sibling in raw_paths and sibling not in images.values() and sibling.is_file():
                    images[path] = sibling
    return images


def _format_relative_path(path: Path, base_directory: Path) -> str:
    # There is no relative path between two Windows drives.
    if path.anchor != base_directory.anchor:
        return path.as_posix()
    return Path(os.path.relpath(path, base_directory)).as_posix()


def _get_directory_names(path: Path, root: Path) -> list[str]:
    """Return the directories from ``root`` to ``path``, except generic ones such as "masks"."""
    parts = (path if path.is_dir() else path.parent).relative_to(root).parts
    return [name for name in parts if get_identifying_tokens(name)]


def _infer_groups(directory_names: list[list[str]]) -> dict[str, pd.Series]:
    """Return the condition and replicate columns, each if exactly one directory level fits it.

    ``directory_names`` has one list per input. Inputs with fewer levels than most are left blank.
    """
    depth = mode(map(len, directory_names))
    rows = [row for row, names in enumerate(directory_names) if len(names) >= depth]
    levels = list(zip(*(directory_names[row] for row in rows), strict=False))
    replicate_levels = [names for names in levels if all(map(_REPLICATE_NAME.fullmatch, names))]
    condition_levels = [
        names
        for names in levels
        if len(set(names)) > 1
        and names not in replicate_levels
        and not all(map(_MOVIE_NAME.fullmatch, names))
    ]
    return {
        column: pd.Series(candidates[0], rows).reindex(range(len(directory_names)))
        for column, candidates in [("condition", condition_levels), ("replicate", replicate_levels)]
        if len(candidates) == 1
    }


def _get_pixel_size(all_series: list[ImageSeries]) -> float | None:
    """Return the common pixel size in µm. One column cannot describe non-square pixels."""
    return _get_common_value(
        size for series in all_series for size in (series.pixel_width, series.pixel_height)
    )


def _get_frame_interval(all_series: list[ImageSeries]) -> float | None:
    """Return the common interval. In a sheet, it would link numbered files that may be stills."""
    return _get_common_value(
        series.frame_interval
        for series in all_series
        if series.is_time_explicit or len(series.files) == 1
    )


def _get_common_value(values: Iterable[float | None]) -> float | None:
    """Return the value that all non-missing ``values`` have to 7 digits, or None if they differ."""
    distinct_values = {float(f"{value:.7g}") for value in values if value}
    return distinct_values.pop() if len(distinct_values) == 1 else None
