"""Decode Micro-Manager's image stack files by their index map, which lists the acquired planes.

The OME header lists the planes that were requested, and only the first file of an acquisition
has one. See https://micro-manager.org/Micro-Manager_File_Formats.
"""

import re
import threading
from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import islice
from typing import TYPE_CHECKING, NamedTuple, cast

import numpy as np

from shapespace.io import limits
from shapespace.io.files import InputFile, make_corrupt_file_error
from shapespace.io.images.stack import (
    MAX_TIMESTAMP_COUNT,
    ImageStack,
    PlaneIndex,
    PlaneReader,
    compute_frame_interval,
    create_missing_plane,
    select_frame_interval,
)
from shapespace.io.images.tiff_metadata import MICROMANAGER_TAG, parse_micromanager_plane
from shapespace.io.names import strip_suffix

if TYPE_CHECKING:
    from tifffile import TiffFile, TiffPage


class _PlaneLocation(NamedTuple):
    file: InputFile
    offset: int  # of the plane's image file directory


# The locations of one position's planes, by frame, channel and z.
type _PlaneTable = dict[int, dict[int, dict[int, _PlaneLocation]]]


def has_index_map(tiff: TiffFile) -> bool:
    """Return whether ``tiff`` is a Micro-Manager stack whose index map lists a plane."""
    return tiff.is_mmstack and bool((tiff.micromanager_metadata or {})["IndexMap"][:, 4].any())


def read_stacks(file: InputFile, tiff: TiffFile) -> list[ImageStack]:
    """Return a stack for each position in ``file``, with the frames that were acquired."""
    summary = (tiff.micromanager_metadata or {})["Summary"]
    tables: dict[int, _PlaneTable] = defaultdict(dict)
    plane_count = _add_planes(tables, file, tiff)
    positions = sorted(tables)
    requested_count = np.prod(
        [int(summary.get(key, 1)) for key in ("Frames", "Channels", "Slices")]
    )
    if plane_count < requested_count * len(positions):
        from tifffile import TiffFile

        for sibling in _list_continuation_files(file):
            with TiffFile(sibling.path) as sibling_tiff:
                if has_index_map(sibling_tiff):
                    _add_planes(tables, sibling, sibling_tiff)
    return [
        _build_stack(file, tiff, tables[position], f"position {position}" * (len(positions) > 1))
        for position in positions
    ]


def _add_planes(tables: dict[int, _PlaneTable], file: InputFile, tiff: TiffFile) -> int:
    """Add the planes of ``file`` to ``tables``, and return their number."""
    entries = (tiff.micromanager_metadata or {})["IndexMap"]
    entries = entries[entries[:, 4] > 0]  # The map is allocated before the acquisition.
    if int(entries[:, 4].max()) + tiff.pages.first.nbytes > tiff.filehandle.size:
        raise make_corrupt_file_error(file, "it ends within an image")
    largest_index, hint = int(entries[:, :3].max()), "Copy or save it again."
    limits.check_limit(file, largest_index, limits.MAX_AXIS_LENGTH, "steps on an axis", hint)
    for channel, z, frame, position, offset in entries.tolist():
        channels = tables[position].setdefault(frame, {})
        channels.setdefault(channel, {})[z] = _PlaneLocation(file, offset)
    return len(entries)


def _list_continuation_files(file: InputFile) -> list[InputFile]:
    """List the files that may continue ``file``: at 4 GB, NAME continues in NAME_1."""
    if file.archive is not None or "_MMStack" not in file.path.name:
        return []
    stem = strip_suffix(file.path.name)
    bases = "|".join(map(re.escape, {stem, re.sub(r"_[0-9]+$", "", stem)}))
    pattern = re.compile(rf"({bases})(_[0-9]+)?(\.ome)?\.tif")
    return [
        InputFile(path, (*file.parts[:-1], path.name))
        for path in sorted(file.path.parent.iterdir())
        if pattern.fullmatch(path.name) and path.name != file.path.name
    ]


def _build_stack(file: InputFile, tiff: TiffFile, table: _PlaneTable, name: str) -> ImageStack:
    summary = (tiff.micromanager_metadata or {})["Summary"]
    frames = sorted(table)
    plane_counts = [sum(map(len, table[frame].values())) for frame in frames]
    if len(frames) > 1 and plane_counts[-1] < min(plane_counts[:-1]):
        frames.pop()  # The acquisition was stopped within this frame.
    all_planes = [planes for frame in frames for planes in table[frame].values()]
    channel_count = 1 + max(max(table[frame]) for frame in frames)
    first_channel = min(table[frames[0]])
    with _open_pages() as read_page:
        metadata = {
            frame: parse_micromanager_plane(
                read_page(next(iter(table[frame][first_channel].values()))).tags.valueof(
                    MICROMANAGER_TAG, {}
                ),
                summary,
            )
            for frame in islice(
                (frame for frame in frames if first_channel in table[frame]), MAX_TIMESTAMP_COUNT
            )
        }
    times = {
        frame: item.timestamp for frame, item in metadata.items() if item.timestamp is not None
    }
    requested_ms = float(summary.get("Interval_ms") or summary.get("WaitInterval") or 0)
    page = tiff.pages.first
    paths = {location.file.path for planes in all_planes for location in planes.values()}
    return ImageStack(
        file,
        "TCZ" + page.axes,
        (frames[-1] + 1, channel_count, 1 + max(map(max, all_planes)), *page.shape),
        partial(_open_reader, table, page.shape),
        name=name,
        channel_names=tuple(map(str, summary.get("ChNames") or ())),
        pixel_size=metadata[frames[0]].pixel_size,
        is_depth_explicit=True,
        frame_interval=select_frame_interval(
            compute_frame_interval(list(times.values()), list(times)),
            compute_frame_interval([0, requested_ms / 1000]),
        ),
        linked_file_names=frozenset(path.name for path in paths - {file.path}),
    )


@contextmanager
def _open_pages() -> Iterator[Callable[[_PlaneLocation], TiffPage]]:
    """Yield a function that returns the page at a `_PlaneLocation`. It is not thread-safe."""
    from tifffile import TiffFile, TiffPage

    open_files: dict[InputFile, TiffFile] = {}
    with ExitStack() as exit_stack:

        def read_page(location: _PlaneLocation) -> TiffPage:
            if location.file not in open_files:
                tiff = TiffFile(location.file.get_path_or_stream())
                open_files[location.file] = exit_stack.enter_context(tiff)
            open_files[location.file].filehandle.seek(location.offset)
            return TiffPage(open_files[location.file], index=0)

        yield read_page


@contextmanager
def _open_reader(table: _PlaneTable, shape: tuple[int, ...]) -> Iterator[PlaneReader]:
    lock = threading.Lock()
    with _open_pages() as read_page:

        def read_plane(index: PlaneIndex) -> np.ndarray:
            frame, channel, z = cast(tuple[int, int, int], index[:3])
            # A channel may skip frames, and may have one plane where the others have a z stack.
            if not (planes := table.get(frame, {}).get(channel)):
                return create_missing_plane(shape)
            location = planes[min(planes, key=lambda stored_z: abs(stored_z - z))]
            with lock:
                return np.asarray(read_page(location).asarray(maxworkers=1)).reshape(shape)

        yield read_plane
