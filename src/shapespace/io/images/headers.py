"""Read the headers of an acquisition's files: all of them, or a sample for a quick inspection."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from itertools import islice

from shapespace.core.errors import InputError
from shapespace.core.parallel import map_tasks
from shapespace.io.files import InputFile, close_files, group_by_directory
from shapespace.io.images.coordinates import mask_numbers
from shapespace.io.images.sidecars import Sidecars
from shapespace.io.images.stack import (
    MAX_TIMESTAMP_COUNT,
    ImageStack,
    PlaneReader,
    compute_frame_interval,
)

MIN_FILES_FOR_SAMPLING = 500


class HeaderReader:
    """Provides the stacks of files, completed with the metadata of their sidecar files.

    Parameters
    ----------
    read_stacks
        Reads the header of one file.
    is_sampled
        Whether single frames whose paths differ only in numbers are assumed to be alike.
    """

    def __init__(
        self, read_stacks: Callable[[InputFile], list[ImageStack]], *, is_sampled: bool
    ) -> None:
        self._read_stacks = read_stacks
        self._is_sampled = is_sampled
        self._sidecars = Sidecars()
        self._samples: dict[str, list[ImageStack]] = {}
        self._sampled_intervals: dict[str, float | None] = {}

    def list_stacks(self, files: Sequence[InputFile]) -> list[ImageStack]:
        """Return the stacks in ``files``, once each, and leave no file open."""
        stacks: list[ImageStack] = []
        for directory_files in group_by_directory(files):
            linked_names: set[str] = set()
            try:
                all_stacks = (
                    map(self._read_or_copy, directory_files)
                    if self._is_sampled
                    else map_tasks(self._read_file, directory_files)
                )
                for file, file_stacks in zip(directory_files, all_stacks, strict=True):
                    # Each file of a multi-file acquisition describes the complete acquisition.
                    if file.name not in linked_names:
                        linked_names.update(*(stack.linked_file_names for stack in file_stacks))
                        stacks += file_stacks
            finally:
                close_files(directory_files)
        return stacks

    def measure_frame_interval(self, stacks_by_frame: Mapping[int, ImageStack]) -> float | None:
        """Return the minutes per frame according to the timestamps of the files, or None."""
        if not self._is_sampled:
            return _measure_frame_interval(stacks_by_frame)
        files = {
            frame: (stack.source_files or [stack.file])[0]
            for frame, stack in islice(stacks_by_frame.items(), MAX_TIMESTAMP_COUNT)
        }
        if (family := _get_family(next(iter(files.values())))) not in self._sampled_intervals:
            stacks = {frame: self._read_file(file)[0] for frame, file in files.items()}
            self._sampled_intervals[family] = _measure_frame_interval(stacks)
        return self._sampled_intervals[family]

    def _read_file(self, file: InputFile) -> list[ImageStack]:
        return [self._sidecars.complete_stack(stack) for stack in self._read_stacks(file)]

    def _read_or_copy(self, file: InputFile) -> list[ImageStack]:
        if (sample := self._samples.get(family := _get_family(file))) is None:
            return self._samples.setdefault(family, self._read_file(file))
        stack = sample[0]
        frame_axes = "ZCYXS" if stack.is_depth_explicit else "CYXS"
        if len(sample) > 1 or stack.linked_file_names or stack.get_long_axes().strip(frame_axes):
            return self._read_file(file)
        open_reader = partial(self._open_copied_stack, file, stack.shape)
        # The channels of one family differ in their names.
        names = stack.channel_names if len(stack.channel_names) > 1 else ()
        return [replace(stack, file=file, open_reader=open_reader, channel_names=names)]

    @contextmanager
    def _open_copied_stack(self, file: InputFile, shape: tuple[int, ...]) -> Iterator[PlaneReader]:
        stack = self._read_file(file)[0]
        if stack.shape != shape:
            raise InputError(f"{file}: differs in size from the files with similar names.")
        with stack.open_reader() as read_plane:
            yield read_plane


def _get_family(file: InputFile) -> str:
    return mask_numbers("/".join(file.parts))


def _measure_frame_interval(stacks_by_frame: Mapping[int, ImageStack]) -> float | None:
    timestamps = {
        frame: stack.timestamp
        for frame, stack in stacks_by_frame.items()
        if stack.timestamp is not None
    }
    return compute_frame_interval(list(timestamps.values()), list(timestamps))
