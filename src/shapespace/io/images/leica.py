"""Decode Leica LIF files with liffile."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

import numpy as np

from shapespace.io.files import InputFile, make_corrupt_file_error
from shapespace.io.images.stack import (
    ImageStack,
    PlaneIndex,
    PlaneReader,
    compute_frame_interval,
    translate_axes,
    validate_pixel_size,
)
from shapespace.io.optional_imports import import_vendor_library

SUFFIXES: tuple[str, ...] = (".lif",)
SIGNATURES: tuple[bytes, ...] = (b"\x70\0\0\0",)

# The tiles of a mosaic are positions, and the steps of a wavelength sweep are channels.
_AXIS_ALIASES = {"M": "P", "λ": "C", "Λ": "C"}


def read_stacks(file: InputFile) -> list[ImageStack]:
    """Return one stack per image in ``file``, skipping line scans, side views and FLIM data."""
    with import_vendor_library("liffile", file).LifFile(file.path) as lif:
        images = {
            index: image
            for index, image in enumerate(lif.images)
            if not image.is_flim and "".join(image.dims).removesuffix("S").endswith("YX")
        }
        stacks = []
        for index, image in images.items():
            block = image.memory_block
            if block.size < image.nbytes or block.offset + block.size > file.path.stat().st_size:
                raise make_corrupt_file_error(file, f"it ends within {image.path}")
            wavelengths = image.coords.get("λ", image.coords.get("Λ", ()))
            stacks.append(
                ImageStack(
                    file,
                    translate_axes(image.sizes, _AXIS_ALIASES),
                    image.shape,
                    partial(_open_reader, file, index),
                    name=image.path if len(images) > 1 else "",
                    channel_names=tuple(f"{metres * 1e9:.0f} nm" for metres in wavelengths),
                    pixel_size=validate_pixel_size(
                        _get_spacing_um(image, "X"), _get_spacing_um(image, "Y")
                    ),
                    frame_interval=compute_frame_interval(image.coords.get("T", ())),
                    is_depth_explicit=True,
                )
            )
        return stacks


def _get_spacing_um(image: Any, axis: str) -> float | None:
    metres = image.coords.get(axis, ())
    return float(abs(metres[1] - metres[0]) * 1e6) if len(metres) > 1 else None


@contextmanager
def _open_reader(file: InputFile, image_index: int) -> Iterator[PlaneReader]:
    lock = threading.Lock()
    with import_vendor_library("liffile", file).LifFile(file.path) as lif:
        image = lif.images[image_index]

        def read_plane(index: PlaneIndex) -> np.ndarray:
            indices = dict(zip(image.dims, index, strict=True))
            selection = {axis: indices[axis] for axis in indices if axis not in "YXS"}
            with lock:
                frame: np.ndarray = image.frame(**selection)
            return frame[..., indices["S"]] if "S" in indices else frame

        yield read_plane
