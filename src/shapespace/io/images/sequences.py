"""Group numbered files by their names into the frames of a movie."""

import calendar
import math
import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from pathlib import Path
from statistics import median_low
from typing import Literal

from shapespace.core.errors import InputError
from shapespace.io.images.coordinates import strip_channel
from shapespace.io.images.stack import compute_frame_interval

type CounterKind = Literal["time", "field", "channel", "unknown"]

_COUNTER_KIND_BY_PREFIX: dict[str, CounterKind] = {
    **dict.fromkeys(["t", "tp", "time", "timepoint", "frame"], "time"),
    **dict.fromkeys(["xy", "pos", "position", "field", "fov", "well", "site", "tile"], "field"),
    **dict.fromkeys(["s", "stage", "scene", "series"], "field"),
    **dict.fromkeys(["c", "ch", "channel", "w"], "channel"),
}
# Of the counters that vary, the one with the highest priority numbers the frames.
_FRAME_COUNTER_PRIORITY: dict[CounterKind, int] = {"field": 0, "unknown": 1, "time": 2}
# A counter is an integer or a timestamp: IncuCyte's 01d12h30m and 2024y01m05d_12h30m, or
# 20240105_123000. Splitting a name gives tokens with text at even and counters at odd indices.
COUNTER = re.compile(
    r"([0-9]+d[0-9]{2}h[0-9]{2}m|[0-9]+h[0-9]{2}m(?:[0-9]{2}s)?"
    r"|20[0-9]{2}[-_y]?(?:0[1-9]|1[0-2])[-_m]?[0-3][0-9]d?[-_ T](?:[01][0-9]|2[0-3])"
    r"(?:[-_.h][0-5][0-9](?:[-_.m][0-5][0-9]s?|m)|[0-5][0-9][0-5][0-9])(?![0-9])"
    r"|[0-9]+)"
)
_INCUCYTE_TIMESTAMP = re.compile(r"[0-9]+[dy][0-9]{2}[hm]")
_WELL_ROW = re.compile(r"(?<![A-Za-z])[A-P]$")
_SECOND_FRAME = re.compile(r"(?i)[ _-](?:t|tp|time|timepoint|frame)[ _-]?0*[12](?![0-9])")
_MAX_ALTERNATIVE_FRAMES = 4
_FRAMES_HINT = (
    "If they are the frames of a movie, pass their directory, {}, so that cells are tracked."
)
_CHANNELS_HINT = "If they are channels, pass their directory, {}, so that cells are counted once."
_SECONDS_PER_UNIT = {"d": 86400, "h": 3600, "m": 60, "s": 1}


@dataclass(frozen=True)
class FileSequence:
    """Files whose names differ in a counter.

    Attributes
    ----------
    name
        The common part of the names.
    frames
        For each frame number, the index of its file in the ``stems`` of `find_sequences`.
    counter_kind
        What the counter enumerates, according to the word before it.
    step
        The increment of the counter per frame.
    frame_interval
        In minutes, if the counter is a timestamp.
    notes
        The decisions made, as sentences for the user.
    alternative
        If another counter may be the time, the indices of the first files along it.
    pattern, alternative_pattern
        With an ``alternative``, the ``pattern`` settings that select this sequence and that one.
    """

    name: str
    frames: dict[int, int]
    counter_kind: CounterKind = "unknown"
    step: int = 1
    frame_interval: float | None = None
    notes: tuple[str, ...] = ()
    alternative: tuple[int, ...] = ()
    pattern: str = ""
    alternative_pattern: str = ""


def find_sequences(stems: Sequence[str], directory: object) -> list[FileSequence]:
    """Group ``stems``, the file names in ``directory`` without their suffixes, into sequences.

    A file that belongs with no other is a sequence of length 1. ``directory`` is used in messages.
    """
    groups: dict[tuple[str, ...], dict[int, list[str]]] = defaultdict(dict)
    for index, stem in enumerate(stems):
        tokens = COUNTER.split(stem)
        groups[tuple(text.casefold() for text in tokens[::2])][index] = tokens
    # A letter and a number are a well if other names have another letter there.
    row_letters: dict[str, set[str]] = defaultdict(set)
    for group in groups.values():
        for prefix in next(iter(group.values()))[:-1:2]:
            if _WELL_ROW.search(prefix):
                row_letters[prefix[:-1]].add(prefix[-1])
    well_prefixes = {
        prefix + row for prefix, rows in row_letters.items() if len(rows) > 1 for row in rows
    }
    sequences = [
        sequence
        for group in groups.values()
        for sequence in _split_group(group, directory, well_prefixes)
    ]
    return _prepend_unnumbered_frames(sequences, stems)


def group_by_time(
    stems: Sequence[str], times: Sequence[str], directory: object, *, is_explicit: bool = True
) -> list[FileSequence]:
    """Return a sequence per distinct stem, ordered by ``times``: numbers, timestamps or empty."""
    groups: dict[tuple[str, bool], dict[int, int]] = defaultdict(dict)
    for index, (stem, time) in enumerate(zip(stems, times, strict=True)):
        files_by_counter = groups[stem, not time or time.isdecimal()]
        if files_by_counter.setdefault(_parse_counter(time or "0"), index) != index:
            raise InputError(f"{directory}: two files of {stem} have the time {time}. Remove one.")
    return [
        _build_sequence(stem, files_by_counter, "time" if is_explicit else "unknown", is_number)
        for (stem, is_number), files_by_counter in groups.items()
    ]


def describe_ungrouped_frames(paths: Iterable[Path]) -> list[str]:
    """Return a note for each set of separate inputs that are named like frames or channels."""
    groups: dict[tuple[Path, object, str], list[str]] = defaultdict(list)
    for path in paths:
        tokens = COUNTER.split(path.stem)
        if any(_get_counter_kind(prefix) == "time" for prefix in tokens[:-1:2]):
            groups[path.parent, tuple(tokens[::2]), _FRAMES_HINT].append(path.name)
        elif (field_name := strip_channel(path.stem)) != path.stem:
            groups[path.parent, field_name, _CHANNELS_HINT].append(path.name)
    return [
        f"{names[0]} and {len(names) - 1:,} more are each a separate input. "
        + hint.format(directory.name)
        for (directory, _, hint), names in groups.items()
        if len(names) > 1
    ]


def _split_group(
    tokens_by_file: dict[int, list[str]], directory: object, well_prefixes: set[str]
) -> list[FileSequence]:
    """Split files whose names differ only in their counters into sequences."""

    def count_distinct_values(token_index: int) -> int:
        return len({_parse_counter(tokens[token_index]) for tokens in tokens_by_file.values()})

    first_tokens = next(iter(tokens_by_file.values()))

    def get_kind(token_index: int) -> CounterKind:
        if _INCUCYTE_TIMESTAMP.match(first_tokens[token_index]):
            return "time"
        prefix = first_tokens[token_index - 1]
        return "field" if prefix in well_prefixes else _get_counter_kind(prefix)

    kinds = {
        index: get_kind(index)
        for index in range(1, len(first_tokens), 2)
        if count_distinct_values(index) > 1
    }
    candidates = [index for index, kind in kinds.items() if kind in _FRAME_COUNTER_PRIORITY]
    if not candidates:
        return [
            FileSequence("".join(tokens), {0: index}) for index, tokens in tokens_by_file.items()
        ]
    frame_token = max(candidates, key=lambda index: (_FRAME_COUNTER_PRIORITY[kinds[index]], index))
    # The other counters identify the movie, unless they change with every frame like a timestamp.
    is_frame_unique = count_distinct_values(frame_token) == len(tokens_by_file)
    movie_tokens = [
        index
        for index, kind in kinds.items()
        if index != frame_token and not (is_frame_unique and kind == "unknown")
    ]

    movies: dict[tuple[str, ...], dict[int, int]] = defaultdict(dict)
    for file_index, tokens in tokens_by_file.items():
        files_by_counter = movies[tuple(tokens[index] for index in movie_tokens)]
        first_index = files_by_counter.setdefault(_parse_counter(tokens[frame_token]), file_index)
        if first_index != file_index:
            raise InputError(
                f"{directory}: {''.join(tokens_by_file[first_index])} and {''.join(tokens)} have "
                "the same frame number. Remove or rename one."
            )

    other_tokens = [index for index in movie_tokens if kinds[index] == "unknown"]
    sequences = []
    for files_by_counter in movies.values():
        tokens = tokens_by_file[files_by_counter[min(files_by_counter)]]
        name = "".join(tokens[:frame_token] + tokens[frame_token + 1 :]).strip(" _-.")
        is_number = tokens[frame_token].isdecimal()
        sequences.append(_build_sequence(name, files_by_counter, kinds[frame_token], is_number))
    if other_tokens and kinds[frame_token] == "unknown":
        other_token = max(other_tokens, key=count_distinct_values)
        sequences[0] = _add_alternative(sequences[0], tokens_by_file, frame_token, other_token)
    return sequences


def _build_sequence(
    name: str, files_by_counter: dict[int, int], kind: CounterKind, is_number: bool
) -> FileSequence:
    """Return the sequence of files by their numbers or, unless ``is_number``, their timestamps."""
    if not is_number:
        frames = _number_frames_by_timestamp(files_by_counter)
        interval = compute_frame_interval(sorted(files_by_counter), list(frames))
        return FileSequence(name, frames, kind, frame_interval=interval)
    frames, step = _number_frames_by_counter(files_by_counter)
    note = f"The file numbers rise by {step}, which was read as one frame."
    return FileSequence(name, frames, kind, step, notes=(note,) if step > 1 else ())


def _add_alternative(
    sequence: FileSequence, tokens_by_file: dict[int, list[str]], frame_token: int, time_token: int
) -> FileSequence:
    """Add the first files of the movie that there would be if ``time_token`` counted frames."""
    first_tokens = tokens_by_file[sequence.frames[0]]
    files_by_counter = {
        _parse_counter(tokens[time_token]): index
        for index, tokens in tokens_by_file.items()
        if tokens[:time_token] == first_tokens[:time_token]
        and tokens[time_token + 1 :] == first_tokens[time_token + 1 :]
    }
    if len(files_by_counter) < 2:
        return sequence
    counters = sorted(files_by_counter)[:_MAX_ALTERNATIVE_FRAMES]
    return replace(
        sequence,
        alternative=tuple(map(files_by_counter.__getitem__, counters)),
        pattern=_format_pattern(first_tokens, frame_token),
        alternative_pattern=_format_pattern(first_tokens, time_token),
    )


def _format_pattern(tokens: list[str], time_token: int) -> str:
    pattern = "".join(
        token if index % 2 == 0 else "{time}" if index == time_token else "{position}"
        for index, token in enumerate(tokens)
    )
    return re.sub(r"(?<![A-Za-z])[A-P]\{position\}", "{well}", pattern)


def _prepend_unnumbered_frames(
    sequences: list[FileSequence], stems: Sequence[str]
) -> list[FileSequence]:
    """Make ``img`` the first frame of the sequence that starts with ``img_t1`` or ``img_t2``."""
    singles = {stems[item.frames[0]]: item for item in sequences if len(item.frames) == 1}
    prepended: set[int] = set()
    results = []
    for sequence in sequences:
        is_candidate = sequence.counter_kind == "time" and sequence.step == 1
        match = _SECOND_FRAME.search(stems[sequence.frames[0]]) if is_candidate else None
        stem = match.string[: match.start()] + match.string[match.end() :] if match else None
        if stem in singles and len(sequence.frames) > 1:
            prepended.add(first_index := singles[stem].frames[0])
            frames = {frame + 1: index for frame, index in sequence.frames.items()}
            note = f"{stem} has no frame number, and was read as the first frame."
            results.append(replace(sequence, frames={0: first_index} | frames, notes=(note,)))
        else:
            results.append(sequence)
    return [item for item in results if len(item.frames) > 1 or item.frames[0] not in prepended]


def _number_frames_by_counter(files_by_counter: dict[int, int]) -> tuple[dict[int, int], int]:
    """Return the file index of each frame, and the counter's increment per frame."""
    start = min(files_by_counter)
    offsets = {counter - start: index for counter, index in files_by_counter.items()}
    step = math.gcd(*offsets) if len(offsets) > 2 else 1
    return {offset // step: index for offset, index in offsets.items()}, step


def _number_frames_by_timestamp(files_by_timestamp: dict[int, int]) -> dict[int, int]:
    """Return the file index of each frame. Intervals jitter, so they are rounded to the median."""
    timestamps = sorted(files_by_timestamp)
    intervals = [end - start for start, end in pairwise(timestamps)]
    median_interval = median_low(intervals or [1])
    steps = (max(round(interval / median_interval), 1) for interval in intervals)
    frames = accumulate(steps, initial=0)
    return {frame: files_by_timestamp[time] for frame, time in zip(frames, timestamps, strict=True)}


def _parse_counter(token: str) -> int:
    """Return the value of an integer, or of a timestamp in seconds."""
    if token.isdecimal():
        return int(token)
    if re.fullmatch(r"([0-9]+[dhms])+", token):
        fields = re.findall(r"([0-9]+)(.)", token)
        return sum(int(value) * _SECONDS_PER_UNIT[unit] for value, unit in fields)
    digits = re.sub(r"[^0-9]", "", token).ljust(14, "0")
    month, day, hour, minute, second = (int(digits[start : start + 2]) for start in range(4, 14, 2))
    return calendar.timegm((int(digits[:4]), month, day, hour, minute, second))


def _get_counter_kind(prefix: str) -> CounterKind:
    """Return the kind of the counter that follows the text ``prefix``."""
    match = re.search(r"([a-z]+)[ _=-]?$", prefix.casefold())
    return _COUNTER_KIND_BY_PREFIX.get(match[1], "unknown") if match else "unknown"
