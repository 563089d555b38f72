"""Present several files as one stack: the planes of a z stack, or the channels of an image."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, nullcontext
from dataclasses import replace
from typing import cast

import numpy as np

from shapespace.core.errors import InputError
from shapespace.io.files import InputFile, wrap_read_errors
from shapespace.io.images.axes import StackLayout
from shapespace.io.images.labels import convert_to_labels, is_label_image
from shapespace.io.images.stack import ImageStack, PlaneIndex, PlaneReader, create_missing_plane

_PATTERN_HINT = "Remove it, or state what the parts of the names mean with --pattern."


def combine_z_planes(planes: Sequence[ImageStack], file: InputFile) -> ImageStack:
    """Return ``planes`` as one stack with a leading Z axis, which is named like ``file``."""
    first_plane = planes[0]
    for plane in planes:
        if (plane.axes, plane.shape) != (first_plane.axes, first_plane.shape):
            raise InputError(
                f"{plane.file}: differs in size from {first_plane.file.name}, so they are not "
                f"z planes of one image. {_PATTERN_HINT}"
            )

    def read_plane(index: PlaneIndex) -> np.ndarray:
        plane = planes[cast(int, index[0])]
        with wrap_read_errors(plane.file), plane.open_reader() as read_pixels:
            return read_pixels(index[1:])

    return replace(
        first_plane,
        file=file,
        axes="Z" + first_plane.axes,
        shape=(len(planes), *first_plane.shape),
        open_reader=lambda: nullcontext(read_plane),
        is_depth_explicit=True,
        source_files=tuple(plane.file for plane in planes),
    )


def combine_channels(
    layouts: Sequence[StackLayout | None],
    names: tuple[str, ...],
    main: StackLayout,
    file: InputFile,
) -> StackLayout:
    """Return one layout, named like ``file``, with a channel for each of ``layouts``.

    None stands for a channel that was not acquired. ``main``, one of ``layouts``, provides the
    number of frames and the calibration.
    """
    frame_count, height, width = map(main.get_axis_length, "TYX")
    present = [layout for layout in layouts if layout is not None]
    for layout in present:
        # An acquisition that was stopped may lack the last frame of a channel.
        if (
            tuple(map(layout.get_axis_length, "CYX")) != (1, height, width)
            or abs(layout.get_axis_length("T") - frame_count) > 1
        ):
            raise InputError(
                f"{layout.stack.file}: differs in size from {main.stack.file.name}, so they are "
                f"not channels of one image. {_PATTERN_HINT}"
            )

    @contextmanager
    def open_reader() -> Iterator[PlaneReader]:
        with _open_on_demand() as get_reader:

            def read_plane(index: PlaneIndex) -> np.ndarray:
                time_index, channel_index = cast(tuple[int, int], index[:2])
                layout = layouts[channel_index]
                if layout is None or time_index >= layout.get_axis_length("T"):
                    return create_missing_plane((height, width))
                with wrap_read_errors(layout.stack.file):
                    return _convert_to_grey(layout.read_frame(get_reader(layout.stack), time_index))

            yield read_plane

    stack = replace(
        main.stack,
        file=file,
        axes="TCYX",
        shape=(frame_count, len(layouts), height, width),
        open_reader=open_reader,
        channel_names=names,
        source_files=tuple(
            source for item in present for source in item.stack.source_files or [item.stack.file]
        ),
    )
    return StackLayout(stack, "TCYX", main.is_time_inferred, [0], main.notes)


@contextmanager
def _open_on_demand() -> Iterator[Callable[[ImageStack], PlaneReader]]:
    """Yield a thread-safe function that returns a stack's reader, which stays open until exit."""
    lock = threading.Lock()
    readers: dict[ImageStack, PlaneReader] = {}
    with ExitStack() as exit_stack:

        def get_reader(stack: ImageStack) -> PlaneReader:
            with lock:
                if stack not in readers:
                    readers[stack] = exit_stack.enter_context(stack.open_reader())
                return readers[stack]

        yield get_reader


def _convert_to_grey(pixels: np.ndarray) -> np.ndarray:
    """Undo the false colour in which vendors export a channel, or decode a colour per cell."""
    if pixels.ndim == 2:
        return pixels
    if pixels.shape[2] < 3:
        return pixels[..., 0]
    labels = convert_to_labels(pixels)
    return labels if is_label_image(labels) else np.asarray(pixels[..., :3].max(axis=2))
