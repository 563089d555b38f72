"""Decode JPEG files with Pillow. The EXIF orientation and the DPI value are ignored."""

import io
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from shapespace.io.files import InputFile
from shapespace.io.images.stack import ImageStack, PlaneReader

SUFFIXES: tuple[str, ...] = (".jpg", ".jpeg")
SIGNATURES: tuple[bytes, ...] = (b"\xff\xd8\xff",)

_END_OF_IMAGE = b"\xff\xd9"


def read_stacks(file: InputFile) -> list[ImageStack]:
    """Return the single stack in ``file``."""
    # Image.open would apply Pillow's size limit, which is below MAX_IMAGE_PIXELS.
    from PIL.JpegImagePlugin import JpegImageFile

    with file.open() as stream, JpegImageFile(stream) as image:
        mode = "L" if image.mode == "L" else "RGB"
        shape = (image.height, image.width, len(mode))
        stream.seek(-len(_END_OF_IMAGE), io.SEEK_END)
        if stream.read() != _END_OF_IMAGE:
            # Some cameras append data. Decoding at 1/8 scale raises an error if it is truncated.
            image.draft("L", (1, 1))
            image.load()

    @contextmanager
    def open_reader() -> Iterator[PlaneReader]:
        with file.open() as stream, JpegImageFile(stream) as image:
            pixels = np.asarray(image.convert(mode)).reshape(shape)
        yield pixels.__getitem__

    return [ImageStack(file, "YXS", shape, open_reader)]
