"""The time axis of an input: frame selection, movies stored as one file per frame, and lineage."""

from collections.abc import Mapping, Sequence

import numpy as np

from shapespace.core.errors import InputError
from shapespace.io.files import InputFile
from shapespace.io.images.patterns import match_pattern
from shapespace.io.images.sequences import FileSequence, find_sequences, group_by_time
from shapespace.io.images.series import ImageSeries
from shapespace.io.names import name_movie_after_directory, strip_suffix
from shapespace.settings import ReadOptions
from shapespace.tracking.detections import Detections
from shapespace.tracking.linking import are_frames_unrelated
from shapespace.tracking.tracks import assign_tracks, split_at_gaps


def get_frame_mask(frames: np.ndarray, options: ReadOptions) -> np.ndarray:
    """Return a mask of ``frames`` within ``options.frames``. Negative bounds count from the end."""
    selected = range(frames.max(initial=0) + 1)[slice(*(options.frames or (None,)))]
    return (frames >= selected.start) & (frames < selected.stop)


def has_time_axis(options: ReadOptions) -> bool:
    """Return whether ``options.axes`` declares a time axis."""
    return "T" in (options.axes or "").upper()


def format_stills_note(movie: str, has_several_counters: bool = False) -> str:
    """Return the note for a sequence of images that was inferred to be stills."""
    hint = (
        "If a number in their names counts frames, mark it as {time} in --pattern."
        if has_several_counters
        else "If they are the frames of one field of view, --axes TYX links them."
    )
    return (
        f"{movie}: the cells of one image are not those of the next; they were read as stills. "
        + hint
    )


def make_ambiguous_sequence_error(files: Sequence[InputFile]) -> InputError:
    """Return the error for a sequence of ``files`` that may be a movie or stills."""
    return InputError(
        f"{files[0]}, {'/'.join(files[1].parts[1:])} and so on may be a movie or unrelated fields "
        "of view. Give --stills if they are unrelated, --axes TYX if they are a movie in this "
        "order, or else a --pattern with {time} in place of the number that counts frames."
    )


def make_ambiguous_counter_error(candidates: Sequence[ImageSeries]) -> InputError:
    """Return the error for names with two numbers, of which ``candidates`` take one as time."""
    choices = [
        f'"{series.pattern}" if the next frame is {series.files[1].name}'
        for series in candidates
        if series.pattern
    ]
    first_file, second_file = candidates[0].files[:2]
    return InputError(
        f"{first_file} and {second_file.name} seem to have the same cells, and their names do not "
        "say which number is time, position, channel or z. Say so with --pattern"
        + (f": {', or '.join(choices)}." if choices else ".")
    )


def apply_lineage(detections: Detections, track: np.ndarray, parent: np.ndarray) -> Detections:
    """Set the input's own ``track`` and ``parent`` numbers (-1 for none), and split at gaps."""
    tracked = split_at_gaps(detections.with_tracks(track, parent).assign(clump=False))
    return tracked.with_note("Tracks and divisions are those that the input gives.")


def join_frame_files(
    detections_by_file: Mapping[InputFile, Detections],
    options: ReadOptions,
    *,
    infer_from_cells: bool,
) -> list[Detections]:
    """Join the single-image files of one directory into tracked movies, as for label images.

    If neither the file names nor ``options`` say whether a sequence is a movie, it is inferred
    from the overlap of its cells if ``infer_from_cells`` is True, and is otherwise read as stills.
    """
    files, file_detections = list(detections_by_file), list(detections_by_file.values())
    if len(files) < 2 or options.stills:
        return file_detections
    directory = files[0].parts[:-1]
    sequences = _find_file_sequences(files, options)
    has_one_movie = sum(len(sequence.frames) > 1 for sequence in sequences) == 1
    results = []
    for sequence in sequences:
        sequence_files = [files[index] for index in sequence.frames.values()]
        stills = [detections_by_file[file] for file in sequence_files]
        is_time_explicit = (
            has_time_axis(options)
            or sequence.counter_kind == "time"
            or bool(options.frame_interval)
        )
        counts_fields = sequence.counter_kind == "field"
        if len(stills) == 1 or counts_fields or not (is_time_explicit or infer_from_cells):
            results += stills
            continue
        name = name_movie_after_directory(
            directory if has_one_movie else (*directory, sequence.name or "frames")
        )
        frames = np.array(list(sequence.frames))
        joined = Detections.concat(stills)
        movie = joined.assign(movie=name, frame=np.repeat(frames, list(map(len, stills))))
        if not is_time_explicit and _infer_stills(movie, sequence_files):
            results.append(joined.with_note(format_stills_note(name, bool(sequence.alternative))))
        else:
            is_selected = movie.table["frame"].isin(frames[get_frame_mask(frames, options)])
            results.append(assign_tracks(movie.take(is_selected.to_numpy())))
    return results


def _find_file_sequences(files: list[InputFile], options: ReadOptions) -> list[FileSequence]:
    """Group the ``files`` of one directory by ``options.pattern`` if it matches all of them."""
    directory = "/".join(files[0].parts[:-1])
    stated = match_pattern(files, options.pattern) if options.pattern else {}
    if len(stated) < len(files):
        return find_sequences([strip_suffix(file.name) for file in files], directory)
    stems = [item.stem + (item.channel.name if item.channel else "") for item in stated.values()]
    return group_by_time(stems, [item.time for item in stated.values()], directory)


def _infer_stills(movie: Detections, files: list[InputFile]) -> bool:
    if movie.table["frame"].nunique() < 2:
        return False
    if (is_unrelated := are_frames_unrelated(movie)) is None:
        raise make_ambiguous_sequence_error(files)
    return is_unrelated
