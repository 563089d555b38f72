"""Determine whether each axis of an image stack is time, depth, channel or position."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import reduce

import numpy as np

from shapespace.core.errors import InputError
from shapespace.io import limits
from shapespace.io.files import make_corrupt_file_error
from shapespace.io.images.stack import ImageStack, PlaneIndex, PlaneReader
from shapespace.settings import ReadOptions


@dataclass(frozen=True, eq=False)
class StackLayout:
    """An image stack whose axes have been resolved.

    Attributes
    ----------
    stack
        The stack as the file describes it.
    axes
        A distinct letter per axis of ``stack``, or "-" for an axis of length 1.
    is_time_inferred
        Whether neither the file nor the user identified the time axis as such.
    z_indices
        The z planes whose maximum is the frame.
    notes
        The decisions made, as sentences for the user.
    """

    stack: ImageStack
    axes: str
    is_time_inferred: bool
    z_indices: Sequence[int]
    notes: tuple[str, ...]

    def get_axis_length(self, axis: str) -> int:
        """Return the length of ``axis``, or 1 if the stack lacks it."""
        return self.stack.shape[self.axes.index(axis)] if axis in self.axes else 1

    def has_same_frame_shape(self, other: StackLayout) -> bool:
        """Return whether ``other`` has the same numbers of rows, columns and channels."""
        return all(self.get_axis_length(axis) == other.get_axis_length(axis) for axis in "YXC")

    def read_frame(
        self, read_plane: PlaneReader, time_index: int, channel_index: int = 0, position: int = 0
    ) -> np.ndarray:
        """Return the maximum over ``z_indices``, with the colour samples, if any, last."""
        indices = (
            self.build_plane_index(T=time_index, Z=z_index, C=channel_index, P=position)
            for z_index in self.z_indices
        )
        plane = reduce(np.maximum, map(read_plane, indices))
        plane_axes = [axis for axis in self.axes if axis in "YXS"]
        return np.moveaxis(plane, plane_axes.index("S"), -1) if "S" in plane_axes else plane

    def build_plane_index(self, **indices: int) -> PlaneIndex:
        """Return the stack's index for the plane at the keyword ``indices`` T, Z, C and P."""
        return tuple(slice(None) if axis in "YXS" else indices.get(axis, 0) for axis in self.axes)


def resolve_layout(
    stack: ImageStack, options: ReadOptions, *, paired_with_masks: bool = False
) -> StackLayout:
    """Resolve the axes of ``stack``. ``options.axes`` overrides those that are longer than 1.

    If ``paired_with_masks``, ``options.axes`` may describe the masks, and applies only as far as
    it fits the stack.
    """
    dimensions = [
        index for index, size in enumerate(stack.shape) if size > 1 or stack.axes[index] in "YX"
    ]
    file_axes = "".join(stack.axes[index] for index in dimensions)
    shape = tuple(stack.shape[index] for index in dimensions)
    user_axes = options.axes and options.axes.strip().upper()
    if user_axes and paired_with_masks:
        user_axes = _adapt_mask_axes(stack, file_axes, user_axes)
    if user_axes:
        axes = _apply_user_axes(stack, file_axes, shape, user_axes)
    else:
        axes = _infer_axes(stack, file_axes, shape, options)

    notes = []
    is_time_inferred = not user_axes and "T" in axes and "T" not in file_axes
    if is_time_inferred:
        notes.append(
            f"Its {shape[axes.index('T')]} slices were read as time. "
            f"If they are depth, pass --axes {axes.replace('T', 'Z')}."
        )
    depth = shape[axes.index("Z")] if "Z" in axes else 1
    z_indices = _select_z_indices(stack, depth, options)
    if len(z_indices) > 1:
        notes.append(f"Its {depth} z planes were projected by their maximum. --z selects one.")
    elif depth > 1:
        notes.append(f"Plane {options.z} of its {depth} z planes was read.")

    if not all(stack.shape):
        raise make_corrupt_file_error(stack.file, "its header specifies no pixels")
    pixel_count = shape[axes.index("Y")] * shape[axes.index("X")]
    hint = "Crop it, or split it into tiles."
    limits.check_limit(stack.file, pixel_count, limits.MAX_IMAGE_PIXELS, "pixels in a plane", hint)
    letters = dict(zip(dimensions, axes, strict=True))
    all_axes = "".join(letters.get(index, "-") for index in range(len(stack.shape)))
    return StackLayout(stack, all_axes, is_time_inferred, z_indices, tuple(notes))


def _select_z_indices(stack: ImageStack, depth: int, options: ReadOptions) -> Sequence[int]:
    if options.z == "max" or depth == 1:
        return range(depth)
    if options.z >= depth:
        raise InputError(
            f"{stack.file}: has no z plane {options.z}. Set --z to an index from 0 to {depth - 1}."
        )
    return [options.z]


def _adapt_mask_axes(stack: ImageStack, file_axes: str, user_axes: str) -> str | None:
    """Adapt ``user_axes``, which may describe masks, to a raw image; None if they do not apply."""
    plane_axes = file_axes.removesuffix("S")
    if stack.is_depth_explicit and "Q" not in file_axes:
        return None
    if "C" in plane_axes and "C" not in user_axes and len(user_axes) == len(plane_axes) - 1:
        channel_axis = plane_axes.index("C")
        return user_axes[:channel_axis] + "C" + user_axes[channel_axis:]
    if plane_axes == "CYX" and "C" not in user_axes and not stack.file.is_single_file:
        return None  # The first letter is the time axis, which runs across files.
    return user_axes if len(user_axes) in (len(plane_axes), len(file_axes)) else None


def _infer_axes(
    stack: ImageStack, file_axes: str, shape: tuple[int, ...], options: ReadOptions
) -> str:
    """Return ``file_axes`` with an unspecified axis, or ImageJ's slices, interpreted as time."""
    if "Y" not in file_axes or "X" not in file_axes:
        raise InputError(
            f"{stack.file}: contains no image with rows and columns. Save it as a stack."
        )
    if len(set(file_axes)) < len(file_axes) or ("Q" in file_axes and "T" in file_axes):
        raise InputError(
            f"{stack.file}: does not specify what its axes of lengths {shape} are. "
            f"Name them with --axes, such as {_suggest_axes(file_axes)}."
        )
    if "Q" in file_axes:
        return file_axes.replace("Q", "T")
    if "Z" not in file_axes or "T" in file_axes or stack.is_depth_explicit:
        return file_axes
    # ImageJ labels the planes of any stack without hyperstack metadata as "slices".
    time_axes = file_axes.replace("Z", "T")
    if stack.z_spacing is not None and stack.frame_interval is None:
        if options.z != "max":
            return file_axes
        raise InputError(
            f"{stack.file}: its {shape[file_axes.index('Z')]} slices have a z spacing and no time. "
            f"Pass --axes {time_axes} if they are frames, or --axes {file_axes} to project them."
        )
    return time_axes


def _apply_user_axes(
    stack: ImageStack, file_axes: str, shape: tuple[int, ...], user_axes: str
) -> str:
    """Return ``user_axes`` with one letter per entry of ``shape``, or raise InputError."""
    if file_axes in ("YX", "YXS") and user_axes.endswith("YX") and len(user_axes) > len(file_axes):
        return file_axes  # A single plane among stacks, or one frame of a directory.
    axes = user_axes
    if file_axes.endswith("S") and axes.endswith("X"):
        axes += "S"
    if len(axes) == len(file_axes) + 1 and not stack.file.is_single_file:
        # In a directory of frames, the time axis runs across files.
        axes = axes.removeprefix("T")
    is_valid = len(axes) == len(set(axes)) == len(file_axes) and set(axes) <= set("TZCPSYX")
    if not is_valid or any(axes.find(axis) != file_axes.find(axis) for axis in "YX"):
        raise InputError(
            f"{stack.file}: --axes {user_axes} does not fit its axes of lengths {shape}. "
            f"Pass a letter for each, such as {_suggest_axes(file_axes)}: "
            "T time, Z depth, C channel, P position, S colour."
        )
    return axes


def _suggest_axes(file_axes: str) -> str:
    """Replace each Q in ``file_axes`` with an unused letter, as an example for a message."""
    unused_letters = (axis for axis in "TCZP" if axis not in file_axes)
    return "".join(next(unused_letters, "?") if axis == "Q" else axis for axis in file_axes)
