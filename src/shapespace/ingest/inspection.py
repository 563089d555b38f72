"""Show how inputs will be read, from their names and headers, before any long work."""

import os
import re
from collections.abc import Iterable
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import pandas as pd

from shapespace.core.errors import InputError
from shapespace.ingest.calibration import get_pixel_size
from shapespace.ingest.image_formats import find_label_channel
from shapespace.ingest.inputs import PathLike, validate_input
from shapespace.ingest.measurement import get_mask_options
from shapespace.ingest.raw_images import get_raw_channel_names
from shapespace.ingest.sample_sheet import is_sample_sheet, read_sample_sheet
from shapespace.io.images.coordinates import mask_numbers
from shapespace.io.images.headers import MIN_FILES_FOR_SAMPLING
from shapespace.io.images.sequences import describe_ungrouped_frames
from shapespace.io.images.series import ImageSeries, open_image_files
from shapespace.io.readers import cellpose
from shapespace.io.readers.registry import IdentifiedInput, InputFormat, identify_input
from shapespace.settings import ReadOptions, validate_options

_COLUMN_TYPES = {
    **dict.fromkeys(["input", "format", "movie", "well", "position", "content", "time"], "string"),
    **dict.fromkeys(["files", "frames", "z_planes", "width", "height"], "Int64"),
    **dict.fromkeys(["channels", "channel"], "string"),
    **dict.fromkeys(["pixel_width", "pixel_height", "frame_interval"], "float64"),
}
_WELL = re.compile(r"(?<![A-Za-z0-9])([A-P][0-9]{1,2}|r[0-9]{2}c[0-9]{2})(?![0-9])")
_POSITION = re.compile(
    r"(?i)(?:(?<![a-z])(?:s|f|xy|pos|position|site|field|fov) ?|(?<![^/])[A-P][0-9]+-)([0-9]+)"
)
_MAX_NOTES_PER_KIND = 3


class Inspection(NamedTuple):
    """The result of `inspect_inputs`."""

    table: pd.DataFrame
    notes: list[str]


def inspect_inputs(paths: PathLike | Iterable[PathLike], **options: object) -> Inspection:
    """Return how inputs will be read, without segmenting or tracing them.

    Parameters
    ----------
    paths
        A file, directory, zip or sample sheet, or several of them.
    **options
        The reading options of `read_outlines`, such as ``pattern`` and ``channel``.

    Returns
    -------
    Inspection
        A named tuple of ``table`` and ``notes``, a list of sentences on what was inferred or
        ignored. ``table`` has a row per movie or still, or per input in an outline format:

        - ``input``, ``format``, ``movie``; ``well`` and ``position``, if the name has them.
        - ``content``: labels, raw, outlines, or ignored for raw images among labels.
        - ``time``: movie, still, stills, or "if cells continue" if tracing will decide.
        - ``files``, ``frames``, ``z_planes``, ``width``, ``height``: counts.
        - ``channels``, and the ``channel`` in which the cells are found.
        - ``pixel_width``, ``pixel_height`` (µm) and ``frame_interval`` (min); NaN if unknown.

    Raises
    ------
    InputError
        If an option is invalid, or an input is missing, corrupt or ambiguous.
    """
    inputs = [Path(paths)] if isinstance(paths, str | os.PathLike) else list(map(Path, paths))
    sources: list[tuple[Path, dict[str, object], Path | None]] = []
    notes = describe_ungrouped_frames(inputs)
    for path in inputs:
        if not is_sample_sheet(path):
            sources.append((path, options, None))
            continue
        sheet = read_sample_sheet(path)
        if sheet.errors:
            raise InputError(" ".join(sheet.errors))
        sources += [(row.path, options | dict(row.options), row.image) for row in sheet.rows]
        notes += sheet.notes
    table, source_notes = inspect_sources(
        [(path, validate_options(ReadOptions, values), image) for path, values, image in sources]
    )
    return Inspection(table, notes + source_notes)


def inspect_sources(sources: Iterable[tuple[Path, ReadOptions, Path | None]]) -> Inspection:
    """Inspect ``sources``, each of which is an input, its options, and its raw image or None."""
    rows = []
    notes: list[str] = []
    for path, read_options, image in sources:
        with closing(identify_input(path)) as identified:
            input_rows = _describe_input(path, identified, read_options, image, notes)
        rows += [{"input": str(path), "format": identified.format.value} | r for r in input_rows]
    table = pd.DataFrame(rows, columns=list(_COLUMN_TYPES)).astype(_COLUMN_TYPES)
    return Inspection(table, _abbreviate_notes(notes))


def _describe_input(
    path: Path,
    identified: IdentifiedInput,
    options: ReadOptions,
    image: Path | None,
    notes: list[str],
) -> list[dict[str, object]]:
    """Return the rows of one input, and append to ``notes``."""
    notes += identified.notes
    files = identified.files if identified.format is InputFormat.IMAGES else []
    if identified.format is InputFormat.CELLPOSE:
        files = cellpose.list_label_images(identified.files)
    if not files:
        validate_input(path, options, image)
        return [{"content": "outlines", "files": len({file.path for file in identified.files})}]
    if is_sampled := len(files) >= MIN_FILES_FOR_SAMPLING:
        notes.append(
            f"{path.name}: files with similar names were assumed to be alike. A run checks each."
        )
    if image is not None:
        notes.append(f"{path.name}: any calibration that it lacks is taken from {image.name}.")
    all_series = open_image_files(files, options, is_sampled=is_sampled)
    if image is not None:
        options = get_mask_options(all_series, options)
    label_channels: dict[object, int | None] = {}
    rows = []
    for series in all_series:
        family = mask_numbers(series.name), series.channel_names, series.shape
        if family not in label_channels:
            with series:
                label_channels[family] = find_label_channel(series, options)
        rows.append(_describe_series(series, label_channels[family], options))
        notes += series.notes
    if any(channel is not None for channel in label_channels.values()):
        return [row | {"content": "ignored"} if row["content"] == "raw" else row for row in rows]
    return rows


def _describe_series(
    series: ImageSeries, label_channel: int | None, options: ReadOptions
) -> dict[str, object]:
    if len(series.frames) == 1 or options.stills:
        time = "still" if len(series.frames) == 1 else "stills"
    else:
        time = "movie" if series.is_time_explicit or options.frame_interval else "if cells continue"
    channel = series.channel_names[label_channel or 0]
    well, position = _WELL.search(series.name), _POSITION.search(series.name)
    width, height = get_pixel_size(series, options)
    return {
        "movie": series.name,
        "well": well and well[1],
        "position": position and position[1],
        "content": "raw" if label_channel is None else "labels",
        "time": time,
        "files": len(series.source_files),
        "frames": len(series.frames),
        "z_planes": series.z_plane_count,
        "width": series.shape[1],
        "height": series.shape[0],
        "channels": ", ".join(series.channel_names),
        "channel": channel if label_channel is not None else _get_raw_channel(series, options),
        "pixel_width": width,
        "pixel_height": height,
        "frame_interval": options.frame_interval or series.frame_interval,
    }


def _get_raw_channel(series: ImageSeries, options: ReadOptions) -> str:
    if options.channel is None:
        return series.channel_names[0]
    names = get_raw_channel_names(series)
    return names[series.get_channel_index(options.channel, names)]


def _abbreviate_notes(notes: list[str]) -> list[str]:
    """Keep the first few of the ``notes`` that differ only in their subject."""
    groups: dict[str, list[str]] = {}
    for note in dict.fromkeys(notes):
        groups.setdefault(note.partition(": ")[2] or note, []).append(note)
    return [
        note
        for group in groups.values()
        for note in (
            group
            if len(group) <= _MAX_NOTES_PER_KIND
            else [f"{group[0]} The same holds for {len(group) - 1:,} more."]
        )
    ]
