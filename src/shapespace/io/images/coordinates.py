"""The well, position, time, channel and z plane of each file, according to its path.

A path is a tuple of components that starts with the name of the input and has no suffix.
"""

import re
from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from functools import cache
from itertools import takewhile
from typing import NamedTuple

from shapespace.core.errors import InputError

type NamePath = tuple[str, ...]

_GUID = r"[0-9A-Fa-f]{8}(?:-[0-9A-Fa-f]{4}){3}-[0-9A-Fa-f]{12}"
# MetaXpress appends a GUID to the well, site or wavelength.
_METAXPRESS_GUID = re.compile(rf"(?<=[0-9]){_GUID}")
_THUMBNAIL = re.compile(rf"(?i)_thumb(?:nail)?(?:{_GUID})?(?![a-z])")
_NUMBERS = re.compile(rf"{_GUID}|(?:(?<![A-Za-z])[A-P])?[0-9]+")
_WELL_ROW = re.compile(r"(?i)(?<![a-z0-9])[a-h](?=[0-9]{1,2}(?![0-9]))")

# The group `field` identifies the well and the position.
_VENDOR_NAMES = tuple(
    map(
        re.compile,
        [
            # Operetta and Opera Phenix
            r"(?P<field>r[0-9]+c[0-9]+f[0-9]+)p(?P<z>[0-9]+)-(?P<channel>ch[0-9]+)"
            r"(?:sk|t)(?P<time>[0-9]+)(?:fk1fl1)?",
            # Yokogawa CellVoyager
            r"T(?P<time>[0-9]{4})(?P<field>F[0-9]{3})L[0-9]{2}A[0-9]{2}Z(?P<z>[0-9]+)"
            r"(?P<channel>C[0-9]{2})",
            # Micro-Manager 1.4
            r"^(?P<field>img)_(?P<time>[0-9]{9})_(?P<channel>.*)_(?P<z>[0-9]{3})(?![0-9])",
            # An Incucyte archive
            r"^(?P<field>[A-P][0-9]{1,2}-[0-9]+)-(?P<channel>C[0-9]|Ph)(?![A-Za-z0-9])",
        ],
    )
)
# YYMM/DD/HHMM/vessel. The input may be the directory of one day.
_INCUCYTE_DIRECTORY = re.compile(
    r"(?:^|(?:^|/)([0-9]{2})(0[1-9]|1[0-2])/)([0-3][0-9])/([0-2][0-9])([0-5][0-9])/[0-9]+$"
)
_TIME_DIRECTORY = re.compile(r"(?i)(?:(time[ _-]?point|frame)|time|tp?)[ _-]?([0-9]+)")
_Z_DIRECTORY = re.compile(r"(?i)z(?:step)?[ _-]?([0-9]+)")
_CHANNEL_DIRECTORY = re.compile(r"(?i)ch(?:annel)?[ _-]?([0-9]+)")

_NUCLEAR_STAINS = "dapi|hoechst|draq5"
# Unlike the name of a fluorescent protein or a colour, these never name a condition.
_STAINS = (
    f"{_NUCLEAR_STAINS}|fitc|tritc|cy[357]|txred|texas ?red|phalloidin|phase(?: contrast)?|dic|bf"
    "|bright ?field|trans"
)
_DYES = f"{_STAINS}|e?[gyc]fp|[rb]fp|mcherry|red|green|blue"
_DYE_SUFFIX = rf"(?:[ _-]?(?P<name>(?i:{_DYES}))(?![A-Za-z0-9]))?"
_Z_TOKEN = re.compile(r"(?i)[ _-]?(?<![a-z])(?P<token>z[ _=-]?(?P<number>[0-9]+))")
_CHANNEL_TOKEN = re.compile(
    rf"[ _-]?(?<![A-Za-z])(?P<token>(?i:ch|channel)[ _=-]?(?P<number>[0-9]+)){_DYE_SUFFIX}"
)
# MetaMorph appends the name of the illumination setting, which may start with a digit.
_WAVELENGTH_TOKEN = re.compile(
    r"(?:^|[ _-])(?P<token>w(?P<number>[0-9](?=[0-9]{3})|[0-9]+))"
    r"(?P<name>(?<=[0-9])(?![st][0-9])[^\W_]"
    r"(?:(?:(?!_[A-P][0-9]).)*?(?=[_-][st][0-9])|[^_]*))?"
)
# In r02c03, c is the column of a well.
_C_TOKEN = re.compile(
    r"[ _-]?(?<![A-Za-z])(?<![Rr][0-9])(?<![Rr][0-9]{2})(?P<token>[Cc]=?(?P<number>[0-9]+))"
    + _DYE_SUFFIX
)
_DYE_TOKEN = re.compile(rf"(?i)[ _-]?(?<![a-z])(?P<name>(?P<token>{_DYES}))(?![a-z0-9])")
_OTHER_AXIS_TOKEN = re.compile(r"(?<![A-Za-z])(?:XY|[TZ]=?|[ABD-H])[0-9]")
_INCUCYTE_EXPORT_TAIL = re.compile(r"_[0-9]+_[0-9]+[dy][0-9]{2}[hm]")
_MAX_ABBREVIATED_CHANNELS = 8  # More values of c or w count cells, columns or wells.


class Channel(NamedTuple):
    """A channel in a file name. Channels are ordered by ``rank``, then by ``name``."""

    rank: int
    name: str
    is_named: bool  # ``name`` is more than a number such as ch1


class FileCoordinates(NamedTuple):
    """The location of a file in an acquisition.

    Attributes
    ----------
    directory
        The components of the directory, without those that give the channel or the z plane.
    stem
        The name without the parts that the other attributes hold. With ``movie_directory``, it
        identifies the well and the position; unless ``is_complete``, it may count frames too.
    movie_directory
        ``directory`` without the components that give the time.
    time
        A number or a timestamp, or empty.
    is_time_explicit
        False if ``time`` may also be something else, as in a directory named T1.
    is_complete
        Whether a pattern or a vendor's naming scheme has identified every part of the name.
    """

    directory: NamePath
    stem: str
    movie_directory: NamePath
    time: str = ""
    channel: Channel | None = None
    z: int | None = None
    is_time_explicit: bool = True
    is_complete: bool = False

    @property
    def family(self) -> tuple[NamePath, str]:
        """A key that is equal for the files of one acquisition."""
        return self.movie_directory, mask_numbers(self.stem)


def mask_numbers(name: str) -> str:
    """Replace each number, well and GUID in ``name`` with #."""
    return _NUMBERS.sub("#", name)


def is_thumbnail(name: str) -> bool:
    """Return whether ``name`` is that of a preview, as MetaMorph and MetaXpress save them."""
    return _THUMBNAIL.search(name) is not None


def strip_channel(name: str) -> str:
    """Return ``name`` without its channel, its z plane and its GUID."""
    name = _METAXPRESS_GUID.sub("", name)
    for token in (_CHANNEL_TOKEN, _WAVELENGTH_TOKEN, _C_TOKEN, _DYE_TOKEN):
        if match := _find_last(token, name):
            return _Z_TOKEN.sub("", _remove_match(match))
    return name


def create_channel(text: str) -> Channel:
    """Return the channel that ``text`` numbers or names. A nuclear stain ranks after the others."""
    if match := re.fullmatch(r"(?i)(?:ch|c|w)?([0-9]+)", text):
        return Channel(int(match[1]), f"channel {text}" if text.isdecimal() else text, False)
    return Channel(1000 + bool(re.search(f"(?i){_NUCLEAR_STAINS}", text)), text, True)


def locate_files(paths: Sequence[NamePath], inner_axes: Sequence[str]) -> list[FileCoordinates]:
    """Return the coordinates of each of ``paths``.

    ``inner_axes`` has the axes within each file, which its name therefore cannot give. A part of
    a name is a channel or a z plane only if files differ in nothing else.
    """
    locate_directory = cache(_locate_directory)
    coordinates = [_locate_file(locate_directory(path[:-1]), path[-1]) for path in paths]

    def select_unassigned(axis: str, field: str) -> list[int]:
        return [
            index
            for index, item in enumerate(coordinates)
            if not (item.is_complete or axis in inner_axes[index] or "_MMStack" in item.stem)
            and getattr(item, field) is None
        ]

    _extract_token(coordinates, select_unassigned("Z", "z"), _Z_TOKEN, lambda _: True)
    well_prefixes = {
        item.stem[: match.end()].casefold()
        for item in coordinates
        for match in _WELL_ROW.finditer(item.stem)
    }
    rules: dict[re.Pattern[str], Callable[[_TokenGroups], bool]] = {
        _CHANNEL_TOKEN: lambda _: True,
        _WAVELENGTH_TOKEN: _is_w_a_channel,
        _C_TOKEN: lambda groups: _is_c_a_channel(groups, well_prefixes, paths[0][0]),
        _DYE_TOKEN: lambda groups: _are_dyes_channels(groups, paths[0][0]),
    }
    for token, is_axis in rules.items():
        _extract_token(coordinates, select_unassigned("C", "channel"), token, is_axis)
    _extract_dye_directories(coordinates, select_unassigned("C", "channel"))
    return coordinates


def find_acquisition_directories(paths: Sequence[NamePath]) -> set[NamePath]:
    """Return the directories whose subdirectories are time points, channels or z planes."""
    roots = set()
    dye_names: dict[NamePath, set[str]] = defaultdict(set)
    for directory in {path[:-1] for path in paths}:
        if len(directory) > 1 and re.fullmatch(f"(?i){_DYES}", directory[-1]):
            dye_names[directory[:-1]].add(directory[-1])
        located = _locate_directory(directory)
        if located.movie_directory != directory and located.is_time_explicit:
            pairs = zip(directory, located.movie_directory, strict=False)
            roots.add(tuple(name for name, _ in takewhile(lambda pair: pair[0] == pair[1], pairs)))
    return roots | {
        root for root, names in dye_names.items() if len(names) > 1 and _has_stain(names)
    }


# For each set of files that differ only in a token, the token's match by the index of the file.
type _TokenGroups = Collection[dict[int, re.Match[str]]]


def _locate_directory(parts: NamePath) -> FileCoordinates:
    """Return the coordinates that the directory ``parts`` gives to all of its files."""
    located = FileCoordinates(parts[:1], "", parts[:1])
    for name in parts[1:]:
        if located.z is None and (match := _Z_DIRECTORY.fullmatch(name)):
            located = located._replace(z=int(match[1]))
        elif located.channel is None and (match := _CHANNEL_DIRECTORY.fullmatch(name)):
            located = located._replace(channel=Channel(int(match[1]), name, False))
        elif not located.time and (match := _TIME_DIRECTORY.fullmatch(name)):
            located = located._replace(
                directory=(*located.directory, name), time=match[2], is_time_explicit=bool(match[1])
            )
        else:
            located = located._replace(
                directory=(*located.directory, name),
                movie_directory=(*located.movie_directory, name),
            )
    if match := _INCUCYTE_DIRECTORY.search("/".join(parts)):
        year, month, day, hour, minute = match.groups("01")
        return located._replace(
            movie_directory=(*(parts[:-4] or parts[:1]), parts[-1]),
            time=f"20{year}y{month}m{day}d_{hour}h{minute}m",
        )
    return located


def _locate_file(directory: FileCoordinates, stem: str) -> FileCoordinates:
    stem = _METAXPRESS_GUID.sub("", stem)
    match = next(filter(None, (scheme.search(stem) for scheme in _VENDOR_NAMES)), None)
    if match is None:
        return directory._replace(stem=stem)
    fields = match.groupdict()
    if "time" in fields:
        directory = directory._replace(
            movie_directory=directory.directory, time=fields["time"], is_time_explicit=True
        )
    return directory._replace(
        stem=stem[: match.start()] + fields["field"] + stem[match.end() :],
        channel=create_channel(fields["channel"]),
        z=int(fields["z"]) if "z" in fields else directory.z,
        is_complete=True,
    )


def _find_last(token: re.Pattern[str], name: str) -> re.Match[str] | None:
    return [None, *token.finditer(name)][-1]


def _remove_match(match: re.Match[str]) -> str:
    return (match.string[: match.start()] + match.string[match.end() :]).lstrip(" _-")


def _extract_token(
    coordinates: list[FileCoordinates],
    indices: list[int],
    token: re.Pattern[str],
    is_axis: Callable[[_TokenGroups], bool],
) -> None:
    """Move ``token`` from the stem to the channel or z, in each family that ``is_axis`` accepts."""
    groups: dict[FileCoordinates, dict[int, re.Match[str]]] = defaultdict(dict)
    for index in indices:
        if match := _find_last(token, coordinates[index].stem):
            # The files of one channel may have z planes that those of another lack.
            groups[coordinates[index]._replace(stem=_remove_match(match), z=None)][index] = match
    families = defaultdict(list)
    for remainder in groups:
        families[remainder.family].append(remainder)
    for remainders in families.values():
        distinct_matches = [
            dict({match[0]: (index, match) for index, match in groups[key].items()}.values())
            for key in remainders
        ]
        if max(map(len, distinct_matches)) == 1 or not is_axis(distinct_matches):
            continue
        for remainder in remainders:
            for index, match in groups[remainder].items():
                item = coordinates[index]
                if token is _Z_TOKEN:
                    coordinates[index] = item._replace(stem=remainder.stem, z=int(match["number"]))
                else:
                    channel = _parse_channel(match)
                    coordinates[index] = item._replace(stem=remainder.stem, channel=channel)


def _parse_channel(match: re.Match[str]) -> Channel:
    if match.re is _DYE_TOKEN:
        return create_channel(match["name"])
    name = (match["name"] or "").strip(" -")
    return Channel(int(match["number"]), name or match["token"], bool(name))


def _is_c_a_channel(groups: _TokenGroups, well_prefixes: set[str], source: str) -> bool:
    """Return whether C1 and C2 are channels and not wells. Raise InputError if that is unclear."""
    matches = list(max(groups, key=len).values())
    match = min(matches, key=lambda item: int(item["number"]))
    name, start = match.string, match.start("token")
    if (
        len(matches) > _MAX_ABBREVIATED_CHANNELS
        or any(name[:start].casefold() + row in well_prefixes for row in "abdefgh")
        or _INCUCYTE_EXPORT_TAIL.match(name, match.end())
    ):
        return False
    if name == match["token"] and name[0] == "c":
        raise _make_ambiguous_channel_error(
            matches, source, "fields of view", "c{channel}", "{name}"
        )
    is_imagej_split = re.match(r"C[0-9]-", name) is not None
    if name[start] == "c" or is_imagej_split or match["name"] or int(match["number"]) == 0:
        return True
    if _OTHER_AXIS_TOKEN.search(name) or name[:start][-1:].isdecimal():
        return int(match["number"]) == 1
    if match["number"] != "1":
        return False
    raise _make_ambiguous_channel_error(matches, source, "wells", "C{channel}", "{well}")


def _is_w_a_channel(groups: _TokenGroups) -> bool:
    return all(
        len({match["number"] for match in group.values()})
        == len(group)
        <= _MAX_ABBREVIATED_CHANNELS
        for group in groups
    )


def _make_ambiguous_channel_error(
    matches: Sequence[re.Match[str]], source: str, other_meaning: str, *placeholders: str
) -> InputError:
    """Create the error for a token that may be a channel, with a pattern per placeholder."""
    match = matches[0]
    before, after = match.string[: match.start("token")], match.string[match.end() :]
    template = f"{mask_numbers(before)}/{mask_numbers(after)}"
    template = re.sub(r"(?i)(?<![a-z])(t|time|frame)#", r"\1{time}", template, count=1)
    channel_pattern, other_pattern = (
        template.replace("#", "{position}").replace("/", placeholder)
        for placeholder in placeholders
    )
    return InputError(
        f"{source}: {match.string} and {matches[1].string} may be two channels or two "
        f'{other_meaning}. Pass --pattern "{channel_pattern}" for channels, or --pattern '
        f'"{other_pattern}" for {other_meaning}, with {{time}} in place of any number that counts '
        "frames."
    )


def _has_stain(names: Collection[str]) -> bool:
    return any(re.fullmatch(f"(?i){_STAINS}", name) for name in names)


def _are_dyes_channels(groups: _TokenGroups, source: str) -> bool:
    """Return whether dye names are channels. GFP_1 and mCherry_1 may also be two conditions."""
    name_sets = {frozenset(match["name"] for match in group.values()) for group in groups}
    if any(map(_has_stain, name_sets)):
        return True
    matches = list(next(iter(groups)).values())
    if len(name_sets) == 1 and matches[0].start() == 0:
        raise _make_ambiguous_channel_error(matches, source, "conditions", "{channel}", "{name}")
    return len(name_sets) == 1


def _extract_dye_directories(coordinates: list[FileCoordinates], indices: list[int]) -> None:
    """Make channels of sibling directories such as GFP and DAPI whose files have the same names."""
    groups: dict[tuple[NamePath, str], list[int]] = defaultdict(list)
    is_dye = cache(re.compile(f"(?i){_DYES}").fullmatch)
    for index in indices:
        item = coordinates[index]
        if len(item.movie_directory) > 1 and is_dye(item.directory[-1]):
            groups[item.directory[:-1], item.stem].append(index)
    for group in groups.values():
        names = {coordinates[index].directory[-1] for index in group}
        if len(names) > 1 and _has_stain(names):
            for index in group:
                item = coordinates[index]
                coordinates[index] = item._replace(
                    directory=item.directory[:-1],
                    movie_directory=item.movie_directory[:-1],
                    channel=create_channel(item.directory[-1]),
                )
