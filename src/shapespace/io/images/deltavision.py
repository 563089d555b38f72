"""Decode DeltaVision files with mrc."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from shapespace.io.files import InputFile
from shapespace.io.images.stack import (
    ImageStack,
    PlaneReader,
    compute_frame_interval,
    validate_pixel_size,
)
from shapespace.io.optional_imports import import_vendor_library

SUFFIXES: tuple[str, ...] = (".dv", ".r3d")
SIGNATURES: tuple[bytes, ...] = ()  # The magic number is not at the start of the header.


def read_stacks(file: InputFile) -> list[ImageStack]:
    """Return the single stack in ``file``. Channels are named after their wavelength in nm."""
    with import_vendor_library("mrc", file).DVFile(file.path) as dv_file:
        header = dv_file.hdr
        wavelengths = (header.wave1, header.wave2, header.wave3, header.wave4, header.wave5)
        return [
            ImageStack(
                file,
                dv_file.axes,
                dv_file.shape,
                partial(_open_reader, file),
                channel_names=tuple(f"{value} nm" if value else "" for value in wavelengths),
                pixel_size=validate_pixel_size(header.dx, header.dy),
                frame_interval=compute_frame_interval(_read_timestamps(dv_file)),
                is_depth_explicit=True,
            )
        ]


def _read_timestamps(dv_file: Any) -> list[float]:
    """Return the time of each frame's first section, in seconds."""
    if dv_file.ext_hdr is None:
        return []
    sections = np.arange(dv_file.hdr.n_sections).reshape(dv_file.shape[:3])
    time_index = tuple(slice(None) if axis == "T" else 0 for axis in dv_file.axes[:3])
    return [dv_file.ext_hdr.frame(int(index)).timeStampSeconds for index in sections[time_index]]


@contextmanager
def _open_reader(file: InputFile) -> Iterator[PlaneReader]:
    with import_vendor_library("mrc", file).DVFile(file.path) as dv_file:
        # Rows are stored bottom-up, whereas Fiji and the microscope display them top-down.
        # The plane is copied because the memory map is closed with the file.
        yield lambda index: np.array(dv_file[index][..., ::-1, :], dv_file.dtype.newbyteorder("="))
