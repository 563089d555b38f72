"""The format-independent description of an image stack, and helpers for its metadata."""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Protocol, cast

import numpy as np
from numpy.typing import ArrayLike

from shapespace.io.files import InputFile

MAX_TIMESTAMP_COUNT = 25  # per movie, where each timestamp is a separate read

_PRINT_RESOLUTIONS_DPI = (72, 96, 100, 120, 144, 150, 200, 300, 600, 1200)
_MICROMETRES_PER_INCH = 25400
_MAX_PIXEL_SIZE_UM = 100.0
_MAX_INTERVAL_JITTER = 0.01

# One entry per axis of the stack: a full slice for Y, X and S, and an integer for the others.
type PlaneIndex = tuple[int | slice, ...]
# Returns the pixels at an index. It must be thread-safe.
type PlaneReader = Callable[[PlaneIndex], np.ndarray]


@dataclass(frozen=True, eq=False)
class ImageStack:
    """The metadata of one pixel array in a file, and the means to read it.

    Attributes
    ----------
    file
        The file that contains the array.
    axes
        One letter per axis: T (time), Z, C (channel), P (position), S (colour sample), Y, X, or Q
        if the file does not specify it.
    shape
        The length of each axis.
    open_reader
        Returns a context manager that opens the file and yields a PlaneReader.
    name
        The name of the array if the file contains several, else empty.
    channel_names
        The name of each channel; missing or empty for unnamed channels.
    pixel_size
        Width and height in µm.
    z_spacing
        In any unit, since it only serves to distinguish depth from time.
    is_depth_explicit
        Whether Z is certainly depth, which is not true of ImageJ's slices.
    frame_interval
        In minutes.
    linked_file_names
        The names of the sibling files that contain some of the planes.
    timestamp
        The time at which the first plane was acquired, in seconds from any origin.
    has_default_axes
        Whether C is only the writer's default for the first axis of an array.
    source_files
        The files whose planes were combined to this stack; empty if ``file`` is the only one.
    """

    file: InputFile
    axes: str
    shape: tuple[int, ...]
    open_reader: Callable[[], AbstractContextManager[PlaneReader]]
    name: str = ""
    channel_names: tuple[str, ...] = ()
    pixel_size: tuple[float, float] | None = None
    z_spacing: float | None = None
    is_depth_explicit: bool = False
    frame_interval: float | None = None
    linked_file_names: frozenset[str] = frozenset()
    timestamp: float | None = None
    has_default_axes: bool = False
    source_files: tuple[InputFile, ...] = ()

    def get_long_axes(self) -> str:
        """Return the letters of the axes that are longer than 1."""
        return "".join(axis for axis, size in zip(self.axes, self.shape, strict=True) if size > 1)


class ImageFormat(Protocol):
    """The interface of a module that decodes one image format."""

    SUFFIXES: tuple[str, ...]
    SIGNATURES: tuple[bytes, ...]

    def read_stacks(self, file: InputFile) -> list[ImageStack]:
        """Read the headers and close ``file``. Raise an exception if it is truncated."""


def translate_axes(axis_names: Iterable[str], aliases: Mapping[str, str] | None = None) -> str:
    """Return the `ImageStack.axes` for a library's ``axis_names``; unknown names become Q."""
    letters = {**{letter: letter for letter in "TZCPSYX"}, **(aliases or {})}
    return "".join(letters.get(name, "Q") for name in axis_names)


def find_channel_index(names: Sequence[str], channel: int | str | None) -> int | None:
    """Return the index in ``names`` of ``channel``, a zero-based index or a name, or None."""
    requested = str(channel).strip().casefold()
    if requested.isdecimal() and int(requested) < len(names):
        return int(requested)
    folded_names = [name.casefold() for name in names]
    if isinstance(channel, str) and requested in folded_names:
        return folded_names.index(requested)
    return None


def create_missing_plane(shape: tuple[int, ...]) -> np.ndarray:
    """Return the plane of a channel that was not acquired in a frame. It has no intensities."""
    return np.full(shape, np.nan, np.float32)


def get_page_index(index: PlaneIndex, page_grid_shape: tuple[int, ...]) -> int:
    """Return the flat index of the stored page that contains the plane at ``index``.

    ``page_grid_shape`` is the shape of the leading axes, which enumerate the pages.
    """
    if not page_grid_shape:
        return 0
    leading_index = cast(tuple[int, ...], index[: len(page_grid_shape)])
    return int(np.ravel_multi_index(leading_index, page_grid_shape))


def validate_pixel_size(width: float | None, height: float | None) -> tuple[float, float] | None:
    """Return ``(width, height)`` in µm, or None for a missing value or a writer's placeholder."""
    if width is None or not 0 < width <= _MAX_PIXEL_SIZE_UM:
        return None
    dpi = _MICROMETRES_PER_INCH / width
    if any(math.isclose(dpi, print_dpi, rel_tol=1e-3) for print_dpi in _PRINT_RESOLUTIONS_DPI):
        return None
    return width, height or width


def select_frame_interval(measured: float | None, requested: float | None) -> float | None:
    """Return the ``measured`` interval, unless it is missing or is ``requested`` plus jitter."""
    if measured and requested and math.isclose(measured, requested, rel_tol=_MAX_INTERVAL_JITTER):
        return requested
    return measured or requested


def compute_frame_interval(
    timestamps_seconds: ArrayLike, frames: ArrayLike | None = None
) -> float | None:
    """Return the median step per frame in minutes, or None if it is not positive.

    ``frames`` are the ascending frame numbers of the timestamps; by default they are consecutive.
    """
    steps = np.diff(np.asarray(timestamps_seconds, float))
    if frames is not None:
        steps = steps / np.diff(frames)
    minutes = float(np.median(steps)) / 60 if len(steps) else 0
    return minutes if 0 < minutes < math.inf else None
