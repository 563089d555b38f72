"""Decode numeric arrays in ``.npy`` and ``.npz`` files. Nothing is ever unpickled."""

import io
import math
import re
import warnings
import zipfile
from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import partial
from typing import IO, NamedTuple

import numpy as np

from shapespace.core.errors import InputError
from shapespace.io import limits
from shapespace.io.files import InputFile, make_corrupt_file_error, wrap_read_errors
from shapespace.io.images import arrays
from shapespace.io.images.stack import ImageStack, PlaneReader

SUFFIXES: tuple[str, ...] = (".npy", ".npz")
SIGNATURES: tuple[bytes, ...] = (b"\x93NUMPY", b"PK\x03\x04")

_CELL_ACDC_MASKS = re.compile(r"(.*)segm(?:_.*)?\.np[yz]")
_MAX_METADATA_BYTES = 2**20


class _ArrayHeader(NamedTuple):
    member: str  # the name within an npz; empty for an npy
    shape: tuple[int, ...]
    is_fortran_order: bool
    dtype: np.dtype
    data_offset: int
    file_size: int

    @property
    def is_image(self) -> bool:
        return arrays.has_numeric_dtype(self.dtype) and bool(arrays.infer_axes(self.shape))


def contains_images(file: InputFile) -> bool:
    """Return whether ``file`` has a numeric array with rows and columns, or is corrupt."""
    try:
        with wrap_read_errors(file):
            return any(header.is_image for header in _read_headers(file))
    except InputError:
        # The reader reports the corrupt file. Cellpose's have their own reader.
        return file.suffix in SUFFIXES and not file.name.lower().endswith("_seg.npy")


def read_stacks(file: InputFile) -> list[ImageStack]:
    """Return one stack per array that has rows and columns."""
    headers = [header for header in _read_headers(file) if header.is_image]
    stacks = []
    for header in headers:
        byte_count = math.prod(header.shape) * header.dtype.itemsize
        if header.data_offset + byte_count > header.file_size:
            raise make_corrupt_file_error(file, "it ends before its last pixel")
        axes = arrays.infer_axes(header.shape)
        is_streamed = axes[0] == "Q" and not header.is_fortran_order
        loaded_bytes = byte_count // max(header.shape[0], 1) if is_streamed else byte_count
        hint = "Save it in C order, with time as the first axis."
        limits.check_limit(file, loaded_bytes, limits.MAX_DOCUMENT_BYTES, "bytes to load", hint)
        open_reader: Callable[[], AbstractContextManager[PlaneReader]]
        if is_streamed:
            iterate_pages = partial(_iterate_pages, file, header)
            open_reader = partial(arrays.open_sequential_reader, iterate_pages)
        else:
            open_reader = partial(_load_array, file, header)
        name = header.member.removesuffix(".npy") if len(headers) > 1 else ""
        stack = ImageStack(file, axes, header.shape, open_reader, name=name)
        stacks.append(arrays.normalize_stack(_apply_cell_acdc_metadata(stack)))
    return stacks


def find_metadata_file(file: InputFile) -> InputFile | None:
    """Return the ``metadata.csv`` that Cell-ACDC saves with the masks ``file``, if it exists."""
    if file.archive is not None or not (match := _CELL_ACDC_MASKS.fullmatch(file.path.name)):
        return None
    path = file.path.with_name(f"{match[1]}metadata.csv")
    return InputFile.from_path(path) if path.is_file() else None


def _apply_cell_acdc_metadata(stack: ImageStack) -> ImageStack:
    """Add the calibration and the T and Z axes, which Cell-ACDC lists as names and values."""
    if (metadata_file := find_metadata_file(stack.file)) is None:
        return stack
    with metadata_file.open() as stream:
        text = stream.read(_MAX_METADATA_BYTES).decode("utf-8", "replace")
    pairs = re.findall(r"(?m)^(\w+),([0-9]+(?:\.[0-9]*)?(?:e-?[0-9]+)?)\s*$", text)
    values = {name: float(value) for name, value in pairs}
    sizes = {axis: values[f"Size{axis}"] for axis in "TZ" if values.get(f"Size{axis}", 1) > 1}
    axes = "".join(sizes) + "YX"
    # The masks of a z stack may be 2-D, and those of a movie may end before it does.
    if stack.axes == "QYX" and "T" in sizes:
        axes = "TYX"
    calibration = arrays.convert_calibration(
        {
            "X": (values.get("PhysicalSizeX", 0), "um"),
            "Y": (values.get("PhysicalSizeY", 0), "um"),
            "T": (values.get("TimeIncrement", 0), "s"),
        }
    )
    if stack.axes == "Q" * (len(axes) - 2) + "YX":
        stack = replace(stack, axes=axes, is_depth_explicit=True)
    return replace(stack, **calibration)


def _read_headers(file: InputFile) -> list[_ArrayHeader]:
    with file.open() as stream:
        if stream.read(len(SIGNATURES[0])) == SIGNATURES[0]:
            return [_read_header(stream, "", stream.seek(0, io.SEEK_END))]
        with zipfile.ZipFile(stream) as archive:
            entries = [entry for entry in archive.infolist() if entry.filename.endswith(".npy")]
            size, hint = sum(entry.file_size for entry in entries), "Split it into shorter movies."
            limits.check_limit(file, size, limits.MAX_ZIP_BYTES, "bytes when unpacked", hint)
            headers = []
            for entry in entries:
                with archive.open(entry) as member:
                    headers.append(_read_header(member, entry.filename, entry.file_size))
            return headers


def _read_header(stream: IO[bytes], member: str, file_size: int) -> _ArrayHeader:
    stream.seek(0)
    npy_format = np.lib.format
    is_version_1 = npy_format.read_magic(stream) == (1, 0)
    read = npy_format.read_array_header_1_0 if is_version_1 else npy_format.read_array_header_2_0
    with warnings.catch_warnings(action="ignore"):  # for headers that Python 2 wrote
        shape, is_fortran_order, dtype = read(stream)
    return _ArrayHeader(member, shape, is_fortran_order, dtype, stream.tell(), file_size)


@contextmanager
def _open_data(file: InputFile, header: _ArrayHeader) -> Iterator[IO[bytes]]:
    with file.open() as stream:
        if not header.member:
            yield stream
            return
        with zipfile.ZipFile(stream) as archive, archive.open(header.member) as member:
            yield member


def _iterate_pages(file: InputFile, header: _ArrayHeader, start: int) -> Generator[np.ndarray]:
    page_bytes = math.prod(header.shape[1:]) * header.dtype.itemsize
    with _open_data(file, header) as stream:
        stream.seek(header.data_offset + start * page_bytes)
        while True:
            yield np.frombuffer(stream.read(page_bytes), header.dtype).reshape(header.shape[1:])


@contextmanager
def _load_array(file: InputFile, header: _ArrayHeader) -> Iterator[PlaneReader]:
    with _open_data(file, header) as stream:
        pixels = np.lib.format.read_array(stream, allow_pickle=False)
    yield pixels.__getitem__
