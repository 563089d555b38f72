"""Decode PNG files with Pillow. A palette image is read as its indices, which are the labels."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from shapespace.io.files import InputFile
from shapespace.io.images.stack import ImageStack, PlaneReader

SUFFIXES: tuple[str, ...] = (".png",)
SIGNATURES: tuple[bytes, ...] = (b"\x89PNG\r\n\x1a\n",)


def read_stacks(file: InputFile) -> list[ImageStack]:
    """Return the single stack in ``file``. Its DPI value is for printing, and is ignored."""
    # Image.open would apply Pillow's size limit, which is below MAX_IMAGE_PIXELS.
    from PIL.PngImagePlugin import PngImageFile

    with file.open() as stream, PngImageFile(stream) as image:
        shape = (image.height, image.width, len(image.getbands()))
        image.verify()

    @contextmanager
    def open_reader() -> Iterator[PlaneReader]:
        with file.open() as stream, PngImageFile(stream) as image:
            pixels = np.asarray(image).reshape(shape)
        yield pixels.__getitem__

    return [ImageStack(file, "YXS", shape, open_reader)]
