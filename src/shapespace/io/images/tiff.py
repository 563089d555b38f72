"""Decode TIFF files with tifffile: generic, ImageJ, OME-TIFF, MetaMorph, LSM and Micro-Manager."""

import math
import struct
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING, Any
from xml.etree import ElementTree

import numpy as np

from shapespace.core.errors import InputError
from shapespace.io.files import InputFile, make_corrupt_file_error
from shapespace.io.images import micromanager
from shapespace.io.images.stack import (
    ImageStack,
    PlaneIndex,
    PlaneReader,
    get_page_index,
    translate_axes,
)
from shapespace.io.images.tiff_metadata import read_metadata

if TYPE_CHECKING:
    from tifffile import TiffFile

SUFFIXES: tuple[str, ...] = (".tif", ".tiff", ".btf", ".stk", ".lsm")
SIGNATURES: tuple[bytes, ...] = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")

_AXIS_ALIASES = {"R": "P", "M": "P"}  # Regions and mosaic tiles are positions.
_MAX_UNNAMED_CHANNELS = 4
_TIFFFILE_IMAGEJ_VERSION = "1.11a"
_IMAGE_DESCRIPTION_TAG = 270

# A tifffile.TiffPageSeries, whose annotations allow None for pages that are always present here.
type _PageSeries = Any


def read_stacks(file: InputFile) -> list[ImageStack]:
    """Return one stack per image series in ``file``."""
    from tifffile import TiffFile

    with TiffFile(file.get_path_or_stream()) as tiff:
        if micromanager.has_index_map(tiff):
            return micromanager.read_stacks(file, tiff)
        _raise_if_truncated(file, tiff)
        all_series = _list_series(tiff)
        all_metadata = read_metadata(tiff, len(all_series))
        return [
            ImageStack(
                file,
                _get_axes(tiff, series, metadata.page_axis),
                series.shape,
                partial(_open_reader, file, index),
                name=f"position {index}" if len(all_series) > 1 else "",
                channel_names=metadata.channel_names,
                pixel_size=metadata.pixel_size,
                z_spacing=metadata.z_spacing,
                frame_interval=metadata.frame_interval,
                is_depth_explicit=metadata.is_depth_explicit,
                timestamp=metadata.timestamp,
                has_default_axes=series.axes == "CYX" and _has_default_axes(tiff),
                linked_file_names=_get_linked_file_names(file, tiff, series),
            )
            for index, (series, metadata) in enumerate(zip(all_series, all_metadata, strict=True))
        ]


def _list_series(tiff: TiffFile) -> list[_PageSeries]:
    """Return the full-resolution series, without thumbnails."""
    from tifffile import TiffPageSeries

    all_series = [series for series in tiff.series if not series.keyframe.is_reduced]
    all_series = all_series or list(tiff.series)
    first_series = all_series[0]
    are_single_pages = all(
        series.shape == first_series.shape and series.size == series.keyframe.size
        for series in all_series
    )
    if len(all_series) > 1 and are_single_pages and not tiff.is_ome:
        # A movie that was written by appending one frame at a time.
        pages = [series.keyframe for series in all_series]
        shape = (len(pages), *first_series.shape)
        return [TiffPageSeries(pages, shape, first_series.dtype, "Q" + first_series.axes)]
    return all_series


def _get_axes(tiff: TiffFile, series: _PageSeries, page_axis: str) -> str:
    axes = translate_axes(series.axes, _AXIS_ALIASES)
    if page_axis and axes[0] in "QZT":
        return page_axis + axes[1:]
    if not tiff.is_ome:
        # Python writers store an array of three or four frames as separate colour planes.
        axes = axes.replace("SYX", "QYX")
    if axes == "CYX" and series.shape[0] > _MAX_UNNAMED_CHANNELS and _has_default_axes(tiff):
        return "QYX"
    return axes


def _has_default_axes(tiff: TiffFile) -> bool:
    """Return whether tifffile wrote the file with unnamed channels.

    Without ``axes`` metadata, tifffile labels the first axis of any 3-D array as channels.
    """
    if tiff.is_ome:
        root = ElementTree.fromstring(tiff.ome_metadata or "")
        has_names = any(channel.get("Name") for channel in root.iterfind(".//{*}Channel"))
        return root.get("Creator", "").startswith("tifffile") and not has_names
    imagej = tiff.imagej_metadata or {}
    return imagej.get("ImageJ") == _TIFFFILE_IMAGEJ_VERSION and "Labels" not in imagej


def _raise_if_truncated(file: InputFile, tiff: TiffFile) -> None:
    """Raise InputError for a truncated file; tifffile would silently read the remaining pages."""
    handle, tiff_format = tiff.filehandle, tiff.tiff
    if not len(tiff.pages):
        raise make_corrupt_file_error(file, "it has no image")
    for page in (tiff.pages[0], tiff.pages[-1]):
        segments = zip(page.dataoffsets, page.databytecounts, strict=True)
        segment_ends = [offset + byte_count for offset, byte_count in segments]
        if not segment_ends or max(segment_ends) > handle.size:
            raise make_corrupt_file_error(file, "it ends within an image")
    handle.seek(tiff.pages.next_page_offset or 0)
    if struct.unpack(tiff_format.offsetformat, handle.read(tiff_format.offsetsize))[0]:
        raise make_corrupt_file_error(file, f"it ends after {len(tiff.pages)} of its images")
    has_description = "ImageDescription" in tiff.pages.first.tags
    if not has_description and _IMAGE_DESCRIPTION_TAG in _read_tag_codes(tiff):
        # OME writers store the description last. Without it, channels and depth are read as time.
        raise make_corrupt_file_error(file, "it ends within its description")
    series = tiff.series[0]
    expected_page_count = (tiff.imagej_metadata or {}).get("images", 0)
    if series.kind == "generic" and len(tiff.pages) < expected_page_count:
        raise make_corrupt_file_error(file, f"it lacks some of its {expected_page_count} images")
    if series.dataoffset is not None and series.dataoffset + series.nbytes > handle.size:
        raise make_corrupt_file_error(file, "it ends within an image")


def _read_tag_codes(tiff: TiffFile) -> list[int]:
    """Return the codes of the first page's tags, including those that tifffile could not read."""
    handle, tiff_format = tiff.filehandle, tiff.tiff
    handle.seek(tiff.pages.first.offset)
    (tag_count,) = struct.unpack(tiff_format.tagnoformat, handle.read(tiff_format.tagnosize))
    entries = np.frombuffer(handle.read(tag_count * tiff_format.tagsize), tiff.byteorder + "u2")
    return list(map(int, entries[:: tiff_format.tagsize // 2]))


def _get_linked_file_names(file: InputFile, tiff: TiffFile, series: _PageSeries) -> frozenset[str]:
    if not tiff.is_ome:
        return frozenset()
    if any(page is None for page in series):
        raise InputError(
            f"{file}: some of the images that its OME header lists are missing. Put all files of "
            "the acquisition in one directory, not zipped, or save the movie again as one file."
        )
    return frozenset(page.parent.filename for page in series if page.parent is not tiff)


@contextmanager
def _open_reader(file: InputFile, series_index: int) -> Iterator[PlaneReader]:
    from tifffile import TiffFile

    with TiffFile(file.get_path_or_stream()) as tiff:
        handle = tiff.filehandle
        handle.set_lock(True)
        series = _list_series(tiff)[series_index]
        shape, page_size, data_offset = series.shape, series.keyframe.size, series.dataoffset
        page_axis = next(axis for axis in range(len(shape)) if math.prod(shape[axis:]) == page_size)

        def read_page(page_index: int) -> np.ndarray:
            with handle.lock:
                if data_offset is not None and series.keyframe.parent is tiff:
                    # ImageJ lists only the first page of a large stack; the others are contiguous.
                    handle.seek(data_offset + page_index * page_size * series.dtype.itemsize)
                    return handle.read_array(tiff.byteorder + series.dtype.char, page_size)
                page = series[page_index]
                if page.parent is not tiff:
                    page.parent.filehandle.open()
                    try:
                        return np.asarray(page.asarray(maxworkers=1))
                    finally:
                        page.parent.filehandle.close()
            return np.asarray(page.asarray(lock=handle.lock, maxworkers=1))

        def read_plane(index: PlaneIndex) -> np.ndarray:
            page = read_page(get_page_index(index, shape[:page_axis]))
            plane: np.ndarray = page.reshape(shape[page_axis:])[index[page_axis:]]
            return plane

        yield read_plane
