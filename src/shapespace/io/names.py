"""Movie names: derived from file paths, and unique within a study."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from shapespace.core.errors import InputError

_SUFFIX = re.compile(r"(?<=.)(\.ome)?\.[a-z][a-z0-9]{0,6}$", re.IGNORECASE)


_NUMBER = re.compile(r"([0-9]+)")


def get_sort_key(parts: Sequence[str]) -> list[list[str | int]]:
    """Return a key that sorts paths naturally, t2 before t10; it is faster than natsort's."""
    return [
        [int(token) if index % 2 else token for index, token in enumerate(_NUMBER.split(part))]
        for part in parts
    ]


def strip_suffix(name: str) -> str:
    """Return a file name without its suffix; ``.ome.tif`` counts as one suffix."""
    return _SUFFIX.sub("", name)


def name_movie_after_directory(parts: Sequence[str]) -> str:
    """Return a directory's or zip's path relative to the input, or else the input's name.

    ``parts`` are path components that start with the name of the input.
    """
    return "/".join(re.sub(r"(?i)(?<=.)\.zip$", "", part) for part in parts[1:] or parts)


def name_movie_after_file(parts: Sequence[str]) -> str:
    """Return a file's path relative to the input, without its suffix."""
    return name_movie_after_directory([*parts[:-1], strip_suffix(parts[-1])])


def make_movie_names_unique(movies: Sequence[tuple[Path, str]]) -> list[str]:
    """Return a unique name for each pair of input path and movie name.

    A name that occurs in several inputs is prefixed with as many path components as necessary.

    >>> make_movie_names_unique([(Path("a/rois.zip"), "rois"), (Path("b/rois.zip"), "rois")])
    ['a/rois', 'b/rois']
    """
    paths = [Path(path).resolve() for path, _ in movies]
    names = [name for _, name in movies]
    qualified_names = list(map(_iter_qualified_names, paths, names, strict=True))
    while collisions := _find_name_collisions(names):
        for indices in collisions:
            if len({paths[index] for index in indices}) == 1:
                raise InputError(f"{movies[indices[0]][0]} is listed twice. List each input once.")
            stems = {paths[index].with_name(strip_suffix(paths[index].name)) for index in indices}
            for index in indices:
                path = paths[index]
                if len(stems) == 1:
                    names[index] = f"{names[index]} ({path.suffix[1:] or 'folder'})"
                else:
                    names[index] = next(qualified_names[index], f"{path}/{movies[index][1]}")
    return names


def _iter_qualified_names(path: Path, name: str) -> Iterator[str]:
    """Yield ``name`` prefixed with an increasing number of the last components of ``path``."""
    input_name = path.name if path.is_dir() else strip_suffix(path.name)
    prefixes = [*path.parts[1:-1], *([] if input_name == name else [input_name])]
    for count in range(1, len(prefixes) + 1):
        yield "/".join([*prefixes[-count:], name])


def _find_name_collisions(names: Sequence[str]) -> list[list[int]]:
    """Return the indices of each name that occurs more than once."""
    indices_by_name = defaultdict(list)
    for index, name in enumerate(names):
        indices_by_name[name].append(index)
    return [indices for indices in indices_by_name.values() if len(indices) > 1]
