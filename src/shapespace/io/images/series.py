"""Open a file, directory or zip archive of images as one ImageSeries per field of view."""

import re
import threading
from collections import Counter
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import Self

import numpy as np
from natsort import natsorted

from shapespace.core.errors import InputError
from shapespace.io.files import (
    InputFile,
    close_files,
    list_files,
    make_corrupt_file_error,
    wrap_read_errors,
)
from shapespace.io.images import (
    deltavision,
    hdf5,
    jpeg,
    leica,
    nikon,
    numpy_files,
    png,
    tiff,
    video,
    zarr_stores,
    zeiss,
)
from shapespace.io.images.acquisition import MovieLayout, assemble_movies
from shapespace.io.images.axes import StackLayout
from shapespace.io.images.coordinates import is_thumbnail
from shapespace.io.images.headers import HeaderReader
from shapespace.io.images.pairing import is_mask_name
from shapespace.io.images.stack import ImageFormat, ImageStack, PlaneReader, find_channel_index
from shapespace.io.names import (
    get_sort_key,
    name_movie_after_file,
)
from shapespace.settings import ReadOptions

_VENDOR_FORMATS: tuple[ImageFormat, ...] = (deltavision, nikon, zeiss, leica)
_LOSSY_FORMATS: tuple[ImageFormat, ...] = (jpeg, video)
_ARRAY_FORMATS: tuple[ImageFormat, ...] = (numpy_files, hdf5, zarr_stores)
_FORMATS: tuple[ImageFormat, ...] = (tiff, png, *_VENDOR_FORMATS, *_LOSSY_FORMATS, *_ARRAY_FORMATS)
# DeltaVision files and early ND2 files do not start with a signature.
_FORMATS_WITHOUT_SIGNATURE: tuple[ImageFormat, ...] = (deltavision, nikon)
# Cellpose saves these files in the directory of the raw images.
_CELLPOSE_OUTPUT = re.compile(r"(?i)_(masks|flows|dP|cp_output|outlines)\.(tiff?|png)$")


class ImageSeries:
    """A movie or a single image. Its file opens on the first read; use it in a ``with`` block.

    Attributes
    ----------
    name
        The name of the movie.
    frames
        The frame numbers, ascending from 0, with a gap where a file is missing.
    files
        The files that contain the frames. Combined channels and z planes count as one file.
    shape
        The number of rows and columns.
    samples_per_pixel
        3 or 4 for a colour image.
    channel_names
        The name of each channel, or its index if the file does not name it.
    pixel_width, pixel_height, frame_interval
        In µm and minutes, or None if uncalibrated.
    is_time_explicit
        Whether the file, its name or the user specifies that the frames are a time series.
    has_default_axes
        Whether the channels are only the writer's default, and may be frames.
    notes
        The decisions made, as sentences for the user.
    alternative
        If another number in the file names may count the frames, the start of that movie.
    pattern
        For a movie and its alternative, the ``pattern`` setting that selects each; or empty.
    """

    def __init__(self, movie: MovieLayout) -> None:
        self._frame_sources = movie.frame_sources
        self._position = movie.position
        self._lock = threading.Lock()
        self._exit_stack = ExitStack()
        self._reader: PlaneReader | None = None
        layouts = [layout for layout, _ in self._frame_sources.values()]
        first_layout = layouts[0]
        stored_names = dict(enumerate(first_layout.stack.channel_names))
        pixel_size = first_layout.stack.pixel_size
        self.name = movie.name
        self.frames = tuple(self._frame_sources)
        self.files = tuple(dict.fromkeys(layout.stack.file for layout in layouts))
        self.shape = (first_layout.get_axis_length("Y"), first_layout.get_axis_length("X"))
        self.samples_per_pixel = first_layout.get_axis_length("S")
        self.channel_names = tuple(
            stored_names.get(index) or str(index)
            for index in range(first_layout.get_axis_length("C"))
        )
        self.pixel_width = pixel_size[0] if pixel_size else None
        self.pixel_height = pixel_size[1] if pixel_size else None
        self.frame_interval = movie.frame_interval
        self.is_time_explicit = movie.is_time_explicit
        self.has_default_axes = first_layout.stack.has_default_axes and "C" in first_layout.axes
        self.z_plane_count = first_layout.get_axis_length("Z")
        self.notes = tuple(f"{movie.name}: {note}" for note in (*first_layout.notes, *movie.notes))
        self.alternative = ImageSeries(movie.alternative) if movie.alternative else None
        self.pattern = movie.pattern

    @property
    def source_files(self) -> list[InputFile]:
        """The stored files of all frames, channels and z planes."""
        stacks = dict.fromkeys(layout.stack for layout, _ in self._frame_sources.values())
        return [file for stack in stacks for file in stack.source_files or [stack.file]]

    def get_channel_index(self, channel: int | str, names: Sequence[str] = ()) -> int:
        """Return the index of ``channel`` in ``names``, by default the series' channel names."""
        names = names or self.channel_names
        if (index := find_channel_index(names, channel)) is not None:
            return index
        raise InputError(
            f"{self.files[0]}: has no channel {channel}. Set --channel to an index from 0 to "
            f"{len(names) - 1}, or one of: {', '.join(names)}."
        )

    def get_still_name(self, frame: int) -> str:
        """Return the movie name that ``frame`` has when it is read as a still: its file's."""
        layout, _ = self._frame_sources[frame]
        return name_movie_after_file(layout.stack.file.parts)

    def read_frame(self, frame: int, channel_index: int = 0) -> np.ndarray:
        """Return one frame, shape (rows, columns), or (rows, columns, samples) in colour.

        The Z axis is reduced to its maximum or to the selected plane. This method is thread-safe.
        """
        layout, time_index = self._frame_sources[frame]
        with wrap_read_errors(layout.stack.file), ExitStack() as exit_stack:
            if len(self.files) > 1 or len(self.frames) == 1:
                read_plane = exit_stack.enter_context(layout.stack.open_reader())
            else:
                read_plane = self._get_shared_reader(layout)
            return layout.read_frame(read_plane, time_index, channel_index, self._position)

    def close(self) -> None:
        """Close the files. They are reopened on the next read."""
        with self._lock:
            self._reader = None
            self._exit_stack.close()
        close_files(self.source_files)

    def _get_shared_reader(self, layout: StackLayout) -> PlaneReader:
        with self._lock:
            if self._reader is None:
                self._reader = self._exit_stack.enter_context(layout.stack.open_reader())
            return self._reader

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def is_image(file: InputFile) -> bool:
    """Return whether ``file`` is in a supported image format."""
    for module in (numpy_files, hdf5):  # These also hold tables, models and pickles.
        if _matches_any_format(file, [module]):
            return bool(module.contains_images(file))
    return _matches_any_format(file, _FORMATS)


def is_lossy_image(file: InputFile) -> bool:
    """Return whether ``file`` is a JPEG or a video, whose compression does not preserve labels."""
    return _matches_any_format(file, _LOSSY_FORMATS)


def drop_thumbnails(files: Sequence[InputFile]) -> list[InputFile]:
    """Return the ``files`` that are not previews of the others."""
    return [file for file in files if not is_thumbnail(file.name)] or list(files)


def is_vendor_image(file: InputFile) -> bool:
    """Return whether ``file`` is in a microscope vendor's format."""
    return _matches_any_format(file, _VENDOR_FORMATS)


def list_image_files(path: Path) -> list[InputFile]:
    """List the images in a file, directory or zip archive. Raise InputError if there are none."""
    files = [file for file in list_files(Path(path)) if is_image(file)]
    if not files:
        raise InputError(
            f"{path}: contains no image in a known format. "
            "Pass TIFF, PNG, JPEG, OME-Zarr, HDF5, NumPy, video, DeltaVision, ND2, CZI or LIF."
        )
    # Beside the originals, JPEGs and videos are previews, and NumPy files are intermediate results.
    originals = [f for f in files if not (is_lossy_image(f) or f.suffix in numpy_files.SUFFIXES)]
    has_originals = not all(is_mask_name("/".join(file.parts[1:])) for file in originals)
    return zarr_stores.select_raw_images(originals if has_originals else files)


def list_linked_files(file: InputFile) -> list[Path]:
    """Return the other files of a multi-file OME movie if ``file`` is a single-file input."""
    if not (file.is_single_file and file.head.startswith(tiff.SIGNATURES)):
        return []
    names = {name for stack in _read_stacks(file) for name in stack.linked_file_names}
    return [file.path.with_name(name) for name in natsorted(names)]


def open_images(
    path: Path, options: ReadOptions, *, paired_with_masks: bool = False
) -> list[ImageSeries]:
    """Return the image series at ``path``. Only headers are read, and no file is left open.

    If ``paired_with_masks``, ``options`` also apply to masks, whose axes may differ, and
    Cellpose's output files are skipped.
    """
    files = list_image_files(path)
    if paired_with_masks:
        files = [file for file in files if not _CELLPOSE_OUTPUT.search(file.name)] or files
    return open_image_files(files, options, paired_with_masks=paired_with_masks)


def open_image_files(
    files: Sequence[InputFile],
    options: ReadOptions,
    *,
    paired_with_masks: bool = False,
    is_sampled: bool = False,
) -> list[ImageSeries]:
    """Return the image series in ``files``, whose paths may give time, channel and z.

    If ``is_sampled``, one header is read for all frames whose paths differ only in numbers.
    """
    files = sorted(drop_thumbnails(files), key=lambda file: get_sort_key(file.parts))
    headers = HeaderReader(_read_stacks, is_sampled=is_sampled)
    movies = assemble_movies(files, options, headers, paired_with_masks=paired_with_masks)
    all_series = list(map(ImageSeries, movies))
    name_counts = Counter(series.name for series in all_series)
    for series in all_series:
        if name_counts[series.name] > 1:
            series.name += f" ({series.files[0].name})"
    return all_series


def _matches_any_format(file: InputFile, formats: Sequence[ImageFormat]) -> bool:
    return any(file.matches_format(module.SUFFIXES, module.SIGNATURES) for module in formats)


def _read_stacks(file: InputFile) -> list[ImageStack]:
    head = file.head
    candidates = [module for module in _FORMATS if head.startswith(module.SIGNATURES)]
    candidates += [
        module for module in _FORMATS_WITHOUT_SIGNATURE if file.suffix in module.SUFFIXES
    ]
    if not candidates:
        raise make_corrupt_file_error(file, "it does not start with an image signature")
    with wrap_read_errors(file):
        stacks = candidates[0].read_stacks(file)
    if not stacks:
        raise InputError(f"{file}: contains no image with rows and columns. Export one as a TIFF.")
    return stacks
