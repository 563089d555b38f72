"""Cell Tracking Challenge directories: a label image per frame, and a text file of the lineage."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from shapespace.core.errors import InputError
from shapespace.io.files import InputFile, group_by_directory
from shapespace.io.readers.documents import list_sibling_files, read_head_lines, read_text

_TRACK_FILE_NAMES = ("man_track.txt", "res_track.txt")
_MASK_NAME = re.compile(r"(?i)(?:mask|man_track|man_seg)\d+\.(?:tiff?|png)")
_TRACK_LINE = re.compile(r"\s*" + r"[\s,;]+".join([r"([0-9]{1,10})"] * 4) + r"\s*")


class CtcMovie(NamedTuple):
    """The label images of one movie, whose labels are its tracks, and its divisions."""

    masks: list[InputFile]
    parents: dict[int, int]  # the mother's label, by the label of each daughter


def match_files(files: Sequence[InputFile]) -> list[InputFile]:
    """Select each track file, followed by the masks in its directory."""
    if len(files) == 1 and files[0].is_single_file and _has_track_lines(files[0]):
        siblings = list_sibling_files(files[0])
        track_files = [file for file in siblings if file.name == files[0].name] or list(files)
        return [*track_files, *filter(_is_mask, siblings)]
    matched = []
    for directory_files in group_by_directory(files):
        if track_files := list(filter(_is_track_file, directory_files)):
            matched += [track_files[0], *filter(_is_mask, directory_files)]
    return matched


def read_movie(files: Sequence[InputFile]) -> CtcMovie:
    """Read the lineage from the matched files of one directory, of which the first lists it."""
    track_file, *masks = files
    if not masks:
        raise InputError(
            f"{track_file}: lists tracks but contains no outlines. Put the label images in the "
            "same directory, named mask000.tif or man_track000.tif and so on."
        )
    rows = []
    for line_number, line in enumerate(read_text(track_file).splitlines(), start=1):
        if match := _TRACK_LINE.fullmatch(line):
            rows.append(list(map(int, match.groups())))
        elif line.strip():
            raise InputError(
                f"{track_file}, line {line_number}: {line[:40]!r} is not a track. Give four "
                "integers: label, first frame, last frame, and the parent's label or 0."
            )
    tracks = pd.DataFrame(rows, columns=["label", "first", "last", "parent"], dtype=np.int64)
    last_frames = {label: last_frame for label, _, last_frame, _ in rows}
    # A single child that starts after a gap is the same cell, detected again.
    follows_parent = tracks["parent"].map(last_frames) == tracks["first"] - 1
    has_sister = tracks["parent"].duplicated(keep=False)
    daughters = tracks[(tracks["parent"] > 0) & (follows_parent | has_sister)]
    return CtcMovie(masks, dict(zip(daughters["label"], daughters["parent"], strict=True)))


def _is_track_file(file: InputFile) -> bool:
    return file.name.lower() in _TRACK_FILE_NAMES


def _is_mask(file: InputFile) -> bool:
    return _MASK_NAME.fullmatch(file.name) is not None


def _has_track_lines(file: InputFile) -> bool:
    return _is_track_file(file) or (
        file.suffix == ".txt" and all(map(_TRACK_LINE.fullmatch, read_head_lines(file)[:20]))
    )
