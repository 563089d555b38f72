"""Decode Zeiss CZI files with czifile, which also assembles the tiles of a mosaic."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import TYPE_CHECKING
from xml.etree import ElementTree

import numpy as np

from shapespace.io.files import InputFile
from shapespace.io.images.stack import (
    ImageStack,
    PlaneIndex,
    PlaneReader,
    compute_frame_interval,
    translate_axes,
    validate_pixel_size,
)
from shapespace.io.optional_imports import import_vendor_library

if TYPE_CHECKING:
    from czifile import CziFile

SUFFIXES: tuple[str, ...] = (".czi",)
SIGNATURES: tuple[bytes, ...] = (b"ZISRAWFILE",)

_SECONDS_PER_DAY = 86_400
_OLE_DATE_RANGE = (32_874, 73_051)  # 1990 to 2100, in days since 1899-12-30
_MIN_STEP_SECONDS = 0.1


def read_stacks(file: InputFile) -> list[ImageStack]:
    """Return one stack per scene in ``file``."""
    with import_vendor_library("czifile", file).CziFile(file.path) as czi:
        # The subblock directory may precede the pixels, so only a read detects truncation.
        last_entry = max(czi.subblock_directory, key=lambda entry: entry.file_position)
        last_entry.read_segment_data(czi).data()
        frame_interval = _read_frame_interval(czi)
        return [
            ImageStack(
                file,
                translate_axes(image.sizes),
                image.shape,
                partial(_open_reader, file, scene),
                name=f"position {scene}" if len(czi.scenes) > 1 else "",
                is_depth_explicit=True,
                pixel_size=validate_pixel_size(
                    *(image.coord_scales.get(axis, 0) * 1e6 for axis in "XY")
                ),
                frame_interval=frame_interval,
                channel_names=tuple(image.channels),
            )
            for scene, image in czi.scenes.items()
        ]


def _read_frame_interval(czi: CziFile) -> float | None:
    """Return the interval in minutes: from measured timestamps, else from the XML header."""
    positions = "Metadata/Information/Image/Dimensions/T/Positions"
    root = ElementTree.fromstring(czi.metadata())
    offsets = (root.findtext(f"{positions}/List/Offsets") or "").split()
    increment = [0, root.findtext(f"{positions}/Interval/Increment") or 0]
    header_interval = compute_frame_interval(np.array(offsets or increment, float))
    timestamps = czi.timestamps
    if timestamps is None or len(timestamps) < 2:
        return header_interval
    # Timestamps are in seconds or, from some writers, OLE Automation dates in days.
    is_date = _OLE_DATE_RANGE[0] < timestamps[0] < _OLE_DATE_RANGE[1]
    if is_date and np.median(np.diff(timestamps)) < _MIN_STEP_SECONDS:
        timestamps = timestamps * _SECONDS_PER_DAY
    return compute_frame_interval(timestamps) or header_interval


@contextmanager
def _open_reader(file: InputFile, scene: int) -> Iterator[PlaneReader]:
    with import_vendor_library("czifile", file).CziFile(file.path) as czi:
        czi.set_lock(True)
        image = czi.scenes[scene]

        def read_plane(index: PlaneIndex) -> np.ndarray:
            selection = {
                axis: start + offset
                for axis, start, offset in zip(image.dims, image.start, index, strict=True)
                if axis not in "YXS"
            }
            # The scene's bounding box keeps a frame with missing tiles at the full size.
            plane: np.ndarray = image(roi=image.bbox, **selection).asarray(maxworkers=1)
            return plane.reshape(image.shape[len(selection) :])[index[len(selection) :]]

        yield read_plane
