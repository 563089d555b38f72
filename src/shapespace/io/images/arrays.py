"""Plane access that the array containers share: NumPy files, HDF5, Zarr and video."""

import math
import os
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import replace
from functools import lru_cache
from typing import Any, cast

import numpy as np

from shapespace.io import limits
from shapespace.io.images.stack import ImageStack, PlaneIndex, PlaneReader, validate_pixel_size
from shapespace.io.units import get_micrometres_per_unit, get_minutes_per_unit

MIN_PLANE_LENGTH = 16  # px; a shorter axis enumerates channels, or the columns of a table

_MAX_CACHED_BLOCK_BYTES = 64 * 2**20
_MAX_CACHED_PAGE_COUNT = 32


def infer_axes(shape: Sequence[int]) -> str:
    """Return the `ImageStack.axes` of an array without metadata, or "" if it has no plane.

    >>> infer_axes((5, 100, 100)), infer_axes((100, 100, 2)), infer_axes((100, 2))
    ('QYX', 'YXC', '')
    """
    for x_index in range(len(shape) - 1, 0, -1):
        if min(shape[x_index - 1 : x_index + 1]) >= MIN_PLANE_LENGTH:
            trailing_axes = ("S" if size in (3, 4) else "C" for size in shape[x_index + 1 :])
            return "Q" * (x_index - 1) + "YX" + "".join(trailing_axes)
    return ""


def has_numeric_dtype(dtype: np.dtype) -> bool:
    """Return whether ``dtype`` is boolean, integer or floating point."""
    return dtype.kind in "biuf"


def convert_calibration(scales: dict[str, tuple[float, str]]) -> dict[str, Any]:
    """Return the calibration fields of `ImageStack`, from the scale and unit of each axis letter.

    A scale of exactly 1 µm or 1 s is what writers store when they know none, and is ignored.
    """

    def convert_scale(axis: str, get_factor: Callable[[str], float | None]) -> float | None:
        scale, unit = scales.get(axis, (0, ""))
        value = float(scale) * (get_factor(unit) or 0)
        return value if 0 < value < math.inf else None

    width, height = (convert_scale(axis, get_micrometres_per_unit) for axis in "XY")
    frame_interval = convert_scale("T", get_minutes_per_unit)
    return {
        "pixel_size": None if width == height == 1 else validate_pixel_size(width, height),
        "frame_interval": None if frame_interval == 1 / 60 else frame_interval,
    }


def normalize_stack(stack: ImageStack) -> ImageStack:
    """Check the plane count of ``stack``, and put Y before X: the reverse mirrors every shape."""
    sizes = (size for axis, size in zip(stack.axes, stack.shape, strict=True) if axis not in "YXS")
    hint = "Split it into shorter movies."
    limits.check_limit(stack.file, math.prod(sizes), limits.MAX_ARRAY_PLANES, "planes", hint)
    if not 0 <= (x_index := stack.axes.find("X")) < (y_index := stack.axes.find("Y")):
        return stack
    shape = list(stack.shape)
    shape[x_index], shape[y_index] = shape[y_index], shape[x_index]
    plane_axes = [axis for axis in stack.axes if axis in "YXS"]

    @contextmanager
    def open_reader() -> Iterator[PlaneReader]:
        with stack.open_reader() as read_plane:
            yield lambda index: read_plane(index).swapaxes(*map(plane_axes.index, "XY"))

    axes = stack.axes.translate(str.maketrans("XY", "YX"))
    return replace(stack, axes=axes, shape=tuple(shape), open_reader=open_reader)


def validate_chunks(source: object, array: Any) -> None:
    """Raise InputError if the chunks of an HDF5 or Zarr ``array`` are too large or too many."""
    chunks, hint = array.chunks or (1,), "Save it with one chunk per frame."
    byte_count = math.prod(chunks) * array.dtype.itemsize
    limits.check_limit(source, byte_count, limits.MAX_DOCUMENT_BYTES, "bytes in a chunk", hint)
    if array.chunks:
        count = math.prod(array.shape) // math.prod(chunks)
        limits.check_limit(source, count, limits.MAX_ARRAY_CHUNKS, "chunks", hint)


def create_chunked_reader(array: Any) -> PlaneReader:
    """Return a reader of an HDF5 or Zarr ``array`` that decodes a multi-plane chunk only once."""
    lock, chunks = threading.Lock(), array.chunks or (1,) * array.ndim

    @lru_cache(maxsize=2)
    def read_block(block_index: tuple[slice, ...]) -> np.ndarray:
        return np.asarray(array[block_index])

    def read_plane(index: PlaneIndex) -> np.ndarray:
        block_index, offsets, plane_count, byte_count = [], [], 1, array.dtype.itemsize
        for item, chunk_size, size in zip(index, chunks, array.shape, strict=True):
            if isinstance(item, slice):
                block_index.append(item)
                offsets.append(item)
                byte_count *= size
            else:
                start = item - item % chunk_size
                block_index.append(slice(start, start + chunk_size))
                offsets.append(cast(slice, item - start))
                plane_count *= min(chunk_size, size)
        if plane_count == 1 or plane_count * byte_count > _MAX_CACHED_BLOCK_BYTES:
            return np.asarray(array[index])
        with lock:
            return read_block(tuple(block_index))[tuple(offsets)].copy()

    return read_plane


def open_sequential_reader(
    iterate_pages: Callable[[int], Generator[np.ndarray]],
) -> AbstractContextManager[PlaneReader]:
    """Return a reader of a stream, such as a video, whose pages are the entries of its first axis.

    ``iterate_pages(start)`` yields the pages from index ``start``.
    """
    return _SequentialReader(iterate_pages)


class _SequentialReader:
    """Caches the latest pages, since threads request them slightly out of order."""

    def __init__(self, iterate_pages: Callable[[int], Generator[np.ndarray]]) -> None:
        self._iterate_pages = iterate_pages
        self._pages = iterate_pages(0)
        self._next_index = 0
        self._cache: dict[int, np.ndarray] = {}
        self._capacity = min((os.process_cpu_count() or 1) + 4, _MAX_CACHED_PAGE_COUNT)
        self._lock = threading.Lock()

    def _read_plane(self, index: PlaneIndex) -> np.ndarray:
        page_index = cast(int, index[0])
        with self._lock:
            is_near = 0 <= page_index - self._next_index < self._capacity
            if page_index not in self._cache and not is_near:
                self._pages.close()
                self._pages, self._next_index = self._iterate_pages(page_index), page_index
                self._cache.clear()
            while page_index not in self._cache:
                self._cache[self._next_index] = next(self._pages)
                self._cache.pop(self._next_index - self._capacity, None)
                self._next_index += 1
            return self._cache[page_index][index[1:]].copy()

    def __enter__(self) -> PlaneReader:
        return self._read_plane

    def __exit__(self, *_: object) -> None:
        self._pages.close()
