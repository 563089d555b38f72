"""Identification of an input's format, and of the files that the input consists of."""

import os
from collections.abc import Callable, Iterable, Sequence
from contextlib import closing, suppress
from dataclasses import dataclass
from enum import StrEnum
from functools import cache
from pathlib import Path
from typing import NamedTuple

from shapespace.core.errors import InputError
from shapespace.io.files import InputFile, ZarrStore, close_files, list_files
from shapespace.io.images.mask_exports import select_preferred_exports
from shapespace.io.images.numpy_files import find_metadata_file
from shapespace.io.images.series import (
    drop_thumbnails,
    is_image,
    is_lossy_image,
    is_vendor_image,
    list_image_files,
    list_linked_files,
)
from shapespace.io.images.sidecars import is_sidecar
from shapespace.io.readers import (
    cellpose,
    coco,
    ctc,
    geff_graphs,
    geojson,
    imagej_rois,
    matlab,
    napari_shapes,
    outline_table,
    outline_text,
    point_directories,
    point_lists,
    trackmate_table,
    trackmate_xml,
)

_UNSUPPORTED_IMAGE_SUFFIXES = (".bmp", ".gif", ".mkv", ".webm", ".wmv")


class InputFormat(StrEnum):
    """An input format. The value is its description in messages."""

    MATLAB = "a MATLAB Shape Space Explorer analysis (.mat)"
    TRACKMATE_XML = "TrackMate XML"
    GEFF = "a GEFF graph with labels or polygons"
    CTC = "a Cell Tracking Challenge folder"
    TRACKMATE_TABLE = "a TrackMate spots table with its label images"
    CELLPOSE = "Cellpose output (_seg.npy, _cp_masks, _cp_outlines.txt)"
    IMAGEJ_ROIS = "ImageJ ROIs (.roi, RoiSet.zip)"
    GEOJSON = "GeoJSON (QuPath)"
    NAPARI_SHAPES = "a napari Shapes layer (CSV)"
    COCO = "COCO JSON"
    POINT_LISTS = "JSON point lists"
    OUTLINE_TABLE = "a table (CSV, xlsx, Parquet) with the columns shape_id, x, y"
    POINT_DIRECTORIES = "folders movie/cell/frame.txt with a point number, x and y on each line"
    OUTLINE_TEXT = "text with x y rows and a blank line between outlines"
    IMAGES = "label images or raw movies (TIFF, PNG, OME-Zarr, HDF5, NumPy, JPEG, video)"


def match_image_files(files: Sequence[InputFile]) -> list[InputFile]:
    """Select the images. Vendors' formats, and then lossy ones, count only if there is no other."""
    images = select_preferred_exports(drop_thumbnails(list(filter(is_image, files))))
    images = [f for f in images if not (isinstance(f, ZarrStore) and geff_graphs.is_graph(f))]
    lossless = [file for file in images if not is_lossy_image(file)]
    return [file for file in lossless if not is_vendor_image(file)] or lossless or images


# In order of precedence. Formats with tracks come first. Images come last, since a directory of
# outlines often contains the raw movie too.
_MATCHERS: dict[InputFormat, Callable[[Sequence[InputFile]], list[InputFile]]] = {
    InputFormat.MATLAB: matlab.match_files,
    InputFormat.TRACKMATE_XML: trackmate_xml.match_files,
    InputFormat.GEFF: geff_graphs.match_files,
    InputFormat.CTC: ctc.match_files,
    InputFormat.TRACKMATE_TABLE: trackmate_table.match_files,
    InputFormat.CELLPOSE: cellpose.match_files,
    InputFormat.IMAGEJ_ROIS: imagej_rois.match_files,
    InputFormat.GEOJSON: geojson.match_files,
    InputFormat.NAPARI_SHAPES: napari_shapes.match_files,
    InputFormat.COCO: coco.match_files,
    InputFormat.POINT_LISTS: point_lists.match_files,
    InputFormat.OUTLINE_TABLE: outline_table.match_files,
    InputFormat.POINT_DIRECTORIES: point_directories.match_files,
    InputFormat.OUTLINE_TEXT: outline_text.match_files,
    InputFormat.IMAGES: match_image_files,
}


class FormatMatch(NamedTuple):
    """A format, and the files that belong to it."""

    format: InputFormat
    files: list[InputFile]


@dataclass(frozen=True)
class IdentifiedInput:
    """The format and files of an input, with a note if other files are ignored."""

    format: InputFormat
    files: list[InputFile]
    notes: tuple[str, ...]

    def close(self) -> None:
        close_files(self.files)


def match_format(files: Sequence[InputFile]) -> FormatMatch | None:
    """Return the format of highest precedence that matches any of ``files``."""
    for input_format, match_files in _MATCHERS.items():
        if matched_files := match_files(files):
            return FormatMatch(input_format, matched_files)
    return None


def identify_input(path: Path) -> IdentifiedInput:
    """Identify the format of a file, directory or zip; raise InputError if none matches."""
    files = list_files(path)
    try:
        match = match_format(files)
    finally:
        close_files(files)
    if match is not None:
        return IdentifiedInput(match.format, match.files, _describe_ignored_files(files, match))
    if files and all(file.suffix in (".npz", ".h5", ".hdf5") for file in files):
        raise InputError(
            f"{path}: contains no numeric array of at least 16 × 16 pixels. Pickled objects are "
            "never loaded. Save the masks as one array of integers."
        )
    if files and all(file.suffix in _UNSUPPORTED_IMAGE_SUFFIXES for file in files):
        raise InputError(
            f"{path}: {files[0].suffix} files are not read. Save the images as TIFF or PNG."
        )
    raise InputError(
        f"{path}: contains no outlines or masks in a known format. "
        f"Give one of: {'; '.join(InputFormat)}."
    )


def list_input_files(path: str | os.PathLike[str], image: Path | None = None) -> list[Path]:
    """Return the files on disk that are read for the input ``path`` and its raw ``image``."""
    path = Path(path)
    files = [] if image is None else list_image_files(image)
    zip_paths = [path] if path.is_file() and path.suffix.lower() == ".zip" else []
    if not zip_paths:
        with closing(identify_input(path)) as identified:
            files = [*identified.files, *files]
    linked_paths = [
        linked_path for file in files if is_image(file) for linked_path in list_linked_files(file)
    ]
    linked_paths += [metadata.path for metadata in map(find_metadata_file, files) if metadata]
    paths = [
        path
        for file in files
        for path in (file.list_paths() if isinstance(file, ZarrStore) else [file.path])
    ]
    return list(dict.fromkeys(zip_paths + paths + linked_paths))


def find_nested_input_errors(paths: Iterable[Path]) -> list[str]:
    """Return an error message for each input that would also be read as part of another."""
    user_paths = {path.resolve(): path for path in paths}
    list_cached_files = cache(list_input_files)
    errors = []
    for child, user_path in user_paths.items():
        for parent in filter(user_paths.__contains__, child.parents):
            # An input that cannot be listed is reported when it is validated.
            with suppress(InputError):
                if not set(list_cached_files(child)).isdisjoint(list_cached_files(parent)):
                    errors.append(
                        f"{user_path} is listed twice, by itself and within "
                        f"{user_paths[parent]}. List each input once."
                    )
    return errors


def abbreviate_names(names: Sequence[str]) -> str:
    """Join the first three ``names``, followed by the count of the others."""
    return ", ".join(names[:3]) + (f" and {len(names) - 3:,} more" if len(names) > 3 else "")


def _describe_ignored_files(files: list[InputFile], match: FormatMatch) -> tuple[str, ...]:
    matched_files = set(match.files)
    if match.format is InputFormat.GEFF:  # Its files are nodes within the stores.
        paths = {path for file in match.files for path in (file.path, *file.path.parents)}
        matched_files = {file for file in files if {file.path, file.path.absolute()} & paths}
    ignored_names = [
        "/".join(file.parts[1:])
        for file in files
        if file not in matched_files and not is_sidecar(file.parts)
    ]
    if not ignored_names:
        return ()
    return (
        f"{files[0].parts[0]}: read as {match.format}. "
        f"Other files were ignored: {abbreviate_names(ignored_names)}.",
    )
