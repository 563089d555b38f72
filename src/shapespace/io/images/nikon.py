"""Decode Nikon ND2 files with nd2."""

import math
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from shapespace.io.files import InputFile
from shapespace.io.images.stack import (
    MAX_TIMESTAMP_COUNT,
    ImageStack,
    PlaneIndex,
    PlaneReader,
    compute_frame_interval,
    get_page_index,
    translate_axes,
    validate_pixel_size,
)
from shapespace.io.optional_imports import import_vendor_library

SUFFIXES: tuple[str, ...] = (".nd2",)
SIGNATURES: tuple[bytes, ...] = (b"\xda\xce\xbe\x0a",)


def read_stacks(file: InputFile) -> list[ImageStack]:
    """Return the single stack in ``file``, which may have several positions."""
    with import_vendor_library("nd2", file).ND2File(file.path) as nd2:
        channels = [] if nd2.is_legacy else nd2.metadata.channels or []
        # An uncalibrated file reports a pixel size of 1 µm, and a legacy file has no flag for it.
        is_calibrated = all(channel.volume.axesCalibrated[0] for channel in channels)
        if not channels:
            is_calibrated = nd2.voxel_size()[:2] != (1, 1)
        return [
            ImageStack(
                file,
                translate_axes(nd2.sizes),
                nd2.shape,
                partial(_open_reader, file),
                channel_names=tuple(channel.channel.name for channel in channels),
                pixel_size=validate_pixel_size(*nd2.voxel_size()[:2]) if is_calibrated else None,
                frame_interval=compute_frame_interval(_read_timestamps(nd2)),
                is_depth_explicit=True,
            )
        ]


def _get_loop_sizes(nd2: Any) -> dict[str, int]:
    """Return the length of each axis that enumerates stored frames, which include all channels."""
    return {axis: size for axis, size in nd2.sizes.items() if axis not in "CYXS"}


def _read_timestamps(nd2: Any) -> list[float]:
    """Return the times of the first frames, in seconds."""
    loop_sizes = _get_loop_sizes(nd2)
    if nd2.is_legacy or "T" not in loop_sizes:
        return []
    stride = math.prod(list(loop_sizes.values())[list(loop_sizes).index("T") + 1 :])
    return [
        nd2.frame_metadata(frame * stride).channels[0].time.relativeTimeMs / 1000
        for frame in range(min(loop_sizes["T"], MAX_TIMESTAMP_COUNT))
    ]


@contextmanager
def _open_reader(file: InputFile) -> Iterator[PlaneReader]:
    lock = threading.Lock()
    with import_vendor_library("nd2", file).ND2File(file.path) as nd2:
        shape, loop_count = nd2.shape, len(_get_loop_sizes(nd2))

        def read_plane(index: PlaneIndex) -> np.ndarray:
            with lock:
                page = nd2.read_frame(get_page_index(index, shape[:loop_count]))
                # The plane is copied because the memory map is closed with the file.
                return np.array(page.reshape(shape[loop_count:])[index[loop_count:]], order="C")

        yield read_plane
