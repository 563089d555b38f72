"""Assemble an acquisition's files into movies: first by their metadata, then by their paths."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from shapespace.core.errors import InputError
from shapespace.io.files import InputFile
from shapespace.io.images.axes import StackLayout, resolve_layout
from shapespace.io.images.composites import combine_channels, combine_z_planes
from shapespace.io.images.coordinates import Channel, FileCoordinates, NamePath, locate_files
from shapespace.io.images.headers import HeaderReader
from shapespace.io.images.patterns import make_no_match_error, match_pattern
from shapespace.io.images.sequences import FileSequence, find_sequences, group_by_time
from shapespace.io.images.stack import ImageStack, find_channel_index
from shapespace.io.names import name_movie_after_directory, name_movie_after_file, strip_suffix
from shapespace.settings import ReadOptions

type _PlanesByChannel = dict[Channel | None, dict[int | None, ImageStack]]

_MIN_AMBIGUOUS_STACKS = 3


@dataclass(frozen=True, eq=False)
class MovieLayout:
    """The source of each frame of one field of view. `ImageSeries` documents the attributes."""

    name: str
    frame_sources: dict[int, tuple[StackLayout, int]]
    position: int = 0
    is_time_explicit: bool = False
    notes: tuple[str, ...] = ()
    frame_interval: float | None = None
    alternative: MovieLayout | None = None
    pattern: str = ""


class _Image(NamedTuple):
    """All channels and z planes of one field of view and time. A stack may hold several times."""

    coordinates: FileCoordinates
    layout: StackLayout


def assemble_movies(
    files: Sequence[InputFile],
    options: ReadOptions,
    headers: HeaderReader,
    *,
    paired_with_masks: bool,
) -> list[MovieLayout]:
    """Return the movies and stills in ``files``. See `open_images` for ``paired_with_masks``."""
    stated: dict[InputFile, FileCoordinates] = {}
    notes: list[str] = []
    if options.pattern and files and not files[0].is_single_file:
        stated = match_pattern(files, options.pattern)
        if not stated and not paired_with_masks:
            raise make_no_match_error(files, options.pattern)
        if stated and (ignored := [file.name for file in files if file not in stated]):
            notes.append(
                f"{len(ignored):,} files, such as {ignored[0]}, do not match --pattern and were "
                "ignored."
            )
    stacks = headers.list_stacks(list(stated) or files)
    movies: list[MovieLayout] = []
    groupable_stacks = []
    for stack in stacks:
        if stack.name or stack.linked_file_names or "P" in stack.get_long_axes():
            layout = resolve_layout(stack, options, paired_with_masks=paired_with_masks)
            movies += _split_positions(layout)
        else:
            groupable_stacks.append(stack)
    if stated:
        coordinates = [stated[stack.file] for stack in groupable_stacks]
    else:
        coordinates = locate_files(
            [(*stack.file.parts[:-1], strip_suffix(stack.file.name)) for stack in groupable_stacks],
            [stack.get_long_axes() for stack in groupable_stacks],
        )
    images = _combine_planes(groupable_stacks, coordinates, options, paired_with_masks, notes)
    is_frame = [
        image.layout.get_axis_length("T") == image.layout.get_axis_length("P") == 1
        for image in images
    ]
    stack_images = [image for image, flag in zip(images, is_frame, strict=True) if not flag]
    _raise_if_slices_may_be_depth(stack_images)
    movies += [movie for image in stack_images for movie in _split_positions(image.layout)]
    frame_images = [image for image, flag in zip(images, is_frame, strict=True) if flag]
    movies += _join_frames(frame_images, options, headers)
    # Within a directory, stacks precede sequences.
    directories = dict.fromkeys(file.parts[:-1] for file in files)
    ranks = {directory: rank for rank, directory in enumerate(directories)}
    movies.sort(key=lambda movie: ranks[_get_first_source(movie).parts[:-1]])
    if notes:
        movies[0] = replace(movies[0], notes=(*movies[0].notes, *notes))
    return movies


def _get_first_source(movie: MovieLayout) -> InputFile:
    stack = next(iter(movie.frame_sources.values()))[0].stack
    return (stack.source_files or [stack.file])[0]


def _combine_planes(
    stacks: Sequence[ImageStack],
    coordinates: Sequence[FileCoordinates],
    options: ReadOptions,
    paired_with_masks: bool,
    notes: list[str],
) -> list[_Image]:
    """Combine the files that differ only in channel and z, and append to ``notes``."""
    groups = _group_planes(stacks, coordinates)
    # The channels of an image are those of a complete image of its acquisition.
    names_by_family: dict[object, dict[frozenset[Channel], tuple[str, ...]]] = defaultdict(dict)
    for (key, suffix, has_channel), planes in groups.items():
        if has_channel and len(planes) > 1:
            channel_set = frozenset(filter(None, planes))
            if channel_set not in (known_names := names_by_family[key.family, suffix]):
                known_names[channel_set] = _name_channels(planes)
    # Only a single z stack may be a movie, whose frames --axes TYX says are numbered z1, z2.
    z_options = options if len(groups) == 1 else options.model_copy(update={"axes": None})

    def resolve_planes(
        stacks_by_z: dict[int | None, ImageStack], key: FileCoordinates
    ) -> StackLayout:
        # ImageXpress saves a projection, which has no z, in addition to the planes.
        z_values = sorted(z for z in stacks_by_z if z is not None)
        planes = [stacks_by_z[z] for z in z_values] or [stacks_by_z[None]]
        if len(planes) == 1:
            return resolve_layout(planes[0], options, paired_with_masks=paired_with_masks)
        stack = combine_z_planes(planes, _rename_file(planes[0].file, key))
        return resolve_layout(stack, z_options, paired_with_masks=paired_with_masks)

    images, skipped_files = [], []
    for (key, suffix, has_channel), planes in groups.items():
        layouts = {channel: resolve_planes(by_z, key) for channel, by_z in planes.items()}
        first_layout = next(iter(layouts.values()))
        known_names = names_by_family.get((key.family, suffix), {}) if has_channel else {}
        supersets = [channel_set for channel_set in known_names if planes.keys() <= channel_set]
        if not supersets:
            images.append(_Image(key, first_layout))
            continue
        channel_set = max(supersets, key=len)
        names = known_names[channel_set]
        channel_layouts = [layouts.get(channel) for channel in sorted(channel_set)]
        if (main := channel_layouts[find_channel_index(names, options.channel) or 0]) is None:
            skipped_files.append(first_layout.stack.file.name)
        else:
            file = _rename_file(main.stack.file, key)
            images.append(_Image(key, combine_channels(channel_layouts, names, main, file)))
    if skipped_files:
        notes.append(
            f"{len(skipped_files):,} images, such as {skipped_files[0]}, lack the channel with "
            "the cells and were skipped."
        )
    return images


def _group_planes(
    stacks: Sequence[ImageStack], coordinates: Sequence[FileCoordinates]
) -> dict[tuple[FileCoordinates, str, bool], _PlanesByChannel]:
    """Group ``stacks`` by their coordinates other than channel and z, and by suffix."""
    groups: dict[tuple[FileCoordinates, str, bool], _PlanesByChannel] = defaultdict(dict)
    for stack, item in zip(stacks, coordinates, strict=True):
        suffix = stack.file.name.removeprefix(strip_suffix(stack.file.name)).lower()
        key = item._replace(channel=None, z=None), suffix, item.channel is not None
        first_stack = groups[key].setdefault(item.channel, {}).setdefault(item.z, stack)
        if first_stack is not stack:
            raise InputError(
                f"{first_stack.file} and {stack.file} have the same well, position, time, channel "
                "and z. Remove one, or give a --pattern with a placeholder for the part in which "
                "they differ, such as {name}."
            )
    return groups


def _name_channels(planes: _PlanesByChannel) -> tuple[str, ...]:
    """Return the channels' names in order: from the file names, or from headers if distinct."""
    channels = sorted(filter(None, planes))
    names = tuple(
        channel.name
        if channel.is_named
        else "".join(next(iter(planes[channel].values())).channel_names[:1])
        for channel in channels
    )
    is_usable = all(names) and len(set(names)) == len(names)
    return names if is_usable else tuple(channel.name for channel in channels)


def _rename_file(file: InputFile, key: FileCoordinates) -> InputFile:
    """Return ``file`` under the name of the image that it is a plane of."""
    time = f"t{key.time}" if key.time and key.directory == key.movie_directory else ""
    stem = "_".join(filter(None, [key.stem, time])) or key.directory[-1]
    return replace(file, parts=(*key.directory, stem + file.suffix))


def _raise_if_slices_may_be_depth(images: Sequence[_Image]) -> None:
    """Raise InputError if stacks named t1, t2, t3 and so on also seem to have time as slices."""
    groups: dict[object, list[_Image]] = defaultdict(list)
    for image in images:
        if image.layout.is_time_inferred:
            item, stack = image.coordinates, image.layout.stack
            groups[item.movie_directory, bool(item.time), stack.file.suffix, stack.shape].append(
                image
            )
    for group in groups.values():
        for sequence in _find_image_sequences(group):
            count = len(sequence.frames)
            is_consecutive = sequence.step == 1 and count > max(sequence.frames)
            # Two movies may be named t1 and t2, or t0 and t24, after their treatment.
            if sequence.counter_kind == "time" and (
                (is_consecutive and count >= _MIN_AMBIGUOUS_STACKS)
                or (group[0].coordinates.is_complete and count > 1)
            ):
                layout = group[sequence.frames[0]].layout
                axes = layout.axes.replace("-", "") if not layout.stack.source_files else "TYX"
                raise InputError(
                    f"{layout.stack.file}: is one of {count:,} files that are named "
                    f"like frames, and has {layout.get_axis_length('T')} slices itself. "
                    "Pass --axes "
                    f"{axes.replace('T', 'Z')} if the slices are depth, or --axes {axes} if each "
                    "file is a movie."
                )


def _split_positions(layout: StackLayout) -> Iterator[MovieLayout]:
    """Yield a movie for each position of a stack."""
    position_count, frame_count = layout.get_axis_length("P"), layout.get_axis_length("T")
    for position in range(position_count):
        name_parts = [
            name_movie_after_file(layout.stack.file.parts),
            layout.stack.name,
            f"position {position}" if position_count > 1 else "",
        ]
        yield MovieLayout(
            "/".join(filter(None, name_parts)),
            {frame: (layout, frame) for frame in range(frame_count)},
            position,
            is_time_explicit=frame_count > 1 and not layout.is_time_inferred,
            frame_interval=layout.stack.frame_interval,
        )


def _find_image_sequences(images: Sequence[_Image]) -> list[FileSequence]:
    """Group ``images``, which have one ``movie_directory``, into sequences."""
    coordinates = [image.coordinates for image in images]
    source = "/".join(coordinates[0].movie_directory)
    if coordinates[0].time or coordinates[0].is_complete:
        stems, times = [item.stem for item in coordinates], [item.time for item in coordinates]
        return group_by_time(stems, times, source, is_explicit=coordinates[0].is_time_explicit)
    return find_sequences([item.stem for item in coordinates], source)


def _reset_time_directories(images: Sequence[_Image]) -> list[_Image]:
    """Remove the time of each directory such as t1 whose own files may be a movie."""
    stems_by_directory: dict[NamePath, dict[str, None]] = defaultdict(dict)
    for item, _ in images:
        if item.time and not item.is_complete:
            stems_by_directory[item.directory][item.stem] = None
    kinds_by_stems = {
        stems: {
            sequence.counter_kind
            for sequence in find_sequences(stems, "/".join(directory))
            if len(sequence.frames) > 1
        }
        for stems, directory in {
            tuple(stems): directory for directory, stems in stems_by_directory.items()
        }.items()
    }
    kinds = {name: kinds_by_stems[tuple(stems)] for name, stems in stems_by_directory.items()}

    def reset_time(image: _Image) -> _Image:
        item = image.coordinates
        movie_kinds = {"time"} if item.is_time_explicit else {"time", "unknown"}
        if item.is_complete or movie_kinds.isdisjoint(kinds.get(item.directory, ())):
            return image
        return _Image(item._replace(time="", movie_directory=item.directory), image.layout)

    return list(map(reset_time, images))


def _join_frames(
    images: Sequence[_Image], options: ReadOptions, headers: HeaderReader
) -> Iterator[MovieLayout]:
    """Yield the movies and stills that the single-frame ``images`` form."""
    directories: dict[NamePath, dict[object, list[_Image]]] = defaultdict(lambda: defaultdict(list))
    for image in _reset_time_directories(images):
        item, stack = image.coordinates, image.layout.stack
        channels = stack.channel_names if stack.source_files and "C" in stack.axes else ()
        kind = stack.file.suffix, bool(item.time), item.is_complete, channels
        directories[item.movie_directory][kind].append(image)
    for directory, groups in directories.items():
        for group in groups.values():
            sequences = _find_image_sequences(group)
            movie_count = sum(len(sequence.frames) > 1 for sequence in sequences)
            is_only_movie = len(groups) == movie_count == 1
            for sequence in sequences:
                name_parts = directory if is_only_movie else (*directory, sequence.name or "frames")
                name = name_movie_after_directory(name_parts)
                yield from _build_sequence_movies(name, sequence, group, options, headers)


def _build_sequence_movies(
    name: str,
    sequence: FileSequence,
    images: Sequence[_Image],
    options: ReadOptions,
    headers: HeaderReader,
) -> list[MovieLayout]:
    """Return one movie for ``sequence``, or one still per image if its images are unrelated."""
    layouts = {frame: images[index].layout for frame, index in sorted(sequence.frames.items())}
    members = list(layouts.values())
    first_stack = members[0].stack
    is_time_explicit = sequence.counter_kind == "time" or (
        sequence.counter_kind == "unknown" and "T" in (options.axes or "").upper()
    )
    mismatched = [layout for layout in members if not layout.has_same_frame_shape(members[0])]
    if mismatched and is_time_explicit and not options.stills:
        raise InputError(
            f"{mismatched[0].stack.file}: differs in size from {first_stack.file.name}, so they "
            "are not frames of one movie. Remove it, or pass --stills if the files are unrelated."
        )
    if (
        len(members) == 1
        or mismatched
        or sequence.counter_kind == "field"
        or (not is_time_explicit and len({layout.stack.pixel_size for layout in members}) > 1)
    ):
        return [movie for layout in members for movie in _split_positions(layout)]
    frame_interval = (
        headers.measure_frame_interval({frame: item.stack for frame, item in layouts.items()})
        or sequence.frame_interval
        or (first_stack.frame_interval and first_stack.frame_interval * sequence.step)
    )
    alternative = None
    # The patterns are those of the stems, which lack the channel and z.
    has_patterns = not first_stack.source_files
    if sequence.alternative:
        other_layouts = [images[index].layout for index in sequence.alternative]
        if all(layout.has_same_frame_shape(members[0]) for layout in other_layouts):
            alternative = MovieLayout(
                name,
                {frame: (layout, 0) for frame, layout in enumerate(other_layouts)},
                pattern=sequence.alternative_pattern if has_patterns else "",
            )
    return [
        MovieLayout(
            name,
            {frame: (layout, 0) for frame, layout in layouts.items()},
            is_time_explicit=is_time_explicit,
            notes=() if options.stills else sequence.notes,
            frame_interval=frame_interval,
            alternative=alternative,
            pattern=sequence.pattern if has_patterns else "",
        )
    ]
