"""Decode AVI, MP4 and MOV files with OpenCV. Their frame rate is for playback, and is ignored."""

import io
import struct
from collections.abc import Generator, Iterator
from contextlib import contextmanager
from functools import lru_cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from shapespace.core.errors import InputError
from shapespace.io import limits
from shapespace.io.files import InputFile, make_corrupt_file_error
from shapespace.io.images.arrays import open_sequential_reader
from shapespace.io.images.stack import ImageStack

SUFFIXES: tuple[str, ...] = (".avi", ".mp4", ".m4v", ".mov")
# An MP4 file starts with the size of its "ftyp" box.
SIGNATURES: tuple[bytes, ...] = (
    b"RIFF",
    *(size.to_bytes(4) + b"ftyp" for size in range(16, 68, 4)),
)

_MAX_GREY_CHROMA = 4  # grey levels between the colours of a pixel, caused by compression
_COLOUR_SAMPLING_STEP = 16  # frames


class _VideoIndex(NamedTuple):
    timestamps: list[float]  # ms; they only identify frames after seeking
    frame_shape: tuple[int, int, int]


def read_stacks(file: InputFile) -> list[ImageStack]:
    """Return the single movie in ``file``, in grey unless it has colour."""
    if file.archive is not None:
        raise InputError(f"{file}: a video cannot be read within a zip. Unpack the zip.")
    _raise_if_truncated(file)
    status = file.path.stat()
    index = _index_video(file.path.absolute(), (status.st_size, status.st_mtime_ns))
    open_reader = partial(open_sequential_reader, partial(_iterate_frames, file.path, index))
    return [ImageStack(file, "TYXS", (len(index.timestamps), *index.frame_shape), open_reader)]


def _raise_if_truncated(file: InputFile) -> None:
    """Check the sizes of the top-level chunks; FFmpeg would silently read the remaining frames."""
    is_riff = file.head.startswith(b"RIFF")
    with file.open() as stream:
        file_size, offset = stream.seek(0, io.SEEK_END), 0
        while offset + 16 <= file_size:
            stream.seek(offset)
            header = stream.read(16)
            size, kind, extended_size = struct.unpack(">I4sQ", header)
            if not (header.startswith(b"RIFF") if is_riff else kind.isalnum() and size):
                return  # trailing data, or a box that extends to the end of the file
            if is_riff:
                size = int.from_bytes(header[4:8], "little") + 8
            offset += max(extended_size if size == 1 else size, 8)
    if offset > file_size:
        raise make_corrupt_file_error(file, f"its last {offset - file_size:,} bytes are missing")


@contextmanager
def _open_capture(path: Path) -> Iterator[Any]:
    import cv2

    # With an absolute path, FFmpeg cannot take a file name for a protocol.
    capture = cv2.VideoCapture(str(path.absolute()), cv2.CAP_FFMPEG)
    try:
        yield capture
    finally:
        capture.release()


@lru_cache(maxsize=256)
def _index_video(path: Path, stat_signature: tuple[int, int]) -> _VideoIndex:
    """Decode the video once, since the frame count in its header is only an estimate."""
    import cv2

    timestamps: list[float] = []
    has_colour = False
    with _open_capture(path) as capture:
        height = int(capture.get(cv2.CAP_PROP_FRAME_HEIGHT))
        width = int(capture.get(cv2.CAP_PROP_FRAME_WIDTH))
        hint = "Crop it, or split it."
        limits.check_limit(path, height * width, limits.MAX_IMAGE_PIXELS, "pixels in a plane", hint)
        while capture.grab():
            timestamps.append(capture.get(cv2.CAP_PROP_POS_MSEC))
            limits.check_limit(path, len(timestamps), limits.MAX_ARRAY_PLANES, "frames", hint)
            if not has_colour and len(timestamps) % _COLOUR_SAMPLING_STEP == 1:
                has_colour = np.ptp(capture.retrieve()[1], axis=-1).max() > _MAX_GREY_CHROMA
    if not timestamps:
        raise InputError(
            f"{path}: no frame can be decoded: it is corrupt, or FFmpeg lacks its codec. "
            "Save the movie as a TIFF."
        )
    return _VideoIndex(timestamps, (height, width, 3 if has_colour else 1))


def _iterate_frames(path: Path, index: _VideoIndex, start: int) -> Generator[np.ndarray]:
    import cv2

    with _open_capture(path) as capture:
        # Seeking is exact only at a constant frame rate, so it is verified by the timestamp.
        is_at_start = (
            start > 0
            and index.timestamps.count(index.timestamps[start]) == 1
            and capture.set(cv2.CAP_PROP_POS_FRAMES, start)
            and capture.grab()
            and capture.get(cv2.CAP_PROP_POS_MSEC) == index.timestamps[start]
        )
        if not is_at_start:
            if start:
                capture.open(str(path.absolute()), cv2.CAP_FFMPEG)
            for _ in range(start + 1):
                capture.grab()
        conversion = cv2.COLOR_BGR2GRAY if index.frame_shape[-1] == 1 else cv2.COLOR_BGR2RGB
        while True:
            yield cv2.cvtColor(capture.retrieve()[1], conversion).reshape(index.frame_shape)
            capture.grab()
