"""Pair masks or outlines with their raw images, by name."""

import re
from collections import defaultdict
from collections.abc import Callable, Sequence
from pathlib import Path

from shapespace.io.images.coordinates import strip_channel
from shapespace.io.names import strip_suffix

type NameTokens = tuple[str, ...]

# These tokens describe the kind of file or directory, and do not identify a movie.
_MASK_TOKEN = re.compile(
    r"(cp|cellpose|mask|label|labelled|lbl|lblimg|seg|segm|segmented|segmentation|outline|roi|roiset"
    r"|track|trackmate)s?"
)
_IMAGE_TOKEN = re.compile(r"(raw|image|img|data|tif|tiff)s?")


def get_identifying_tokens(name: str) -> NameTokens:
    """Return the words and numbers in ``name`` that identify a movie.

    >>> get_identifying_tokens("A01_cp_masks")
    ('a', '1')
    """
    return tuple(
        token
        for token in _tokenize_name(name)
        if not (_MASK_TOKEN.fullmatch(token) or _IMAGE_TOKEN.fullmatch(token))
    )


def pair_by_name(
    movie_names: Sequence[str], image_names: Sequence[str], *, allow_partial: bool
) -> dict[str, str]:
    """Return the image name for each of ``movie_names`` that matches exactly one.

    Letter case, leading zeros and tokens such as "masks" and "raw" are ignored. With
    ``allow_partial``, the tokens of one name may be a contiguous subsequence of the other's.

    >>> pair_by_name(["A01_cp_masks", "b2"], ["a1_raw", "a10_raw"], allow_partial=False)
    {'A01_cp_masks': 'a1_raw'}
    """
    images_by_tokens: dict[NameTokens, list[str]] = defaultdict(list)
    images_by_subsequence: dict[NameTokens, list[str]] = defaultdict(list)
    for image_name in image_names:
        tokens = get_identifying_tokens(image_name)
        images_by_tokens[tokens].append(image_name)
        for subsequence in _list_subsequences(tokens):
            images_by_subsequence[subsequence].append(image_name)
    pairs = {}
    for movie_name in movie_names:
        tokens = get_identifying_tokens(movie_name)
        matches = images_by_tokens.get(tokens, []) if tokens else []
        if not matches and (field_tokens := get_identifying_tokens(strip_channel(movie_name))):
            # Masks are named after one channel's file, and raw images after all channels.
            matches = images_by_tokens.get(field_tokens, [])
        if allow_partial and not matches:
            shorter_names = filter(None, map(images_by_tokens.get, _list_subsequences(tokens)))
            matches = images_by_subsequence.get(tokens) or next(shorter_names, [])
        if len(matches) > 1:
            # The masks themselves may be among the images.
            raw_matches = [name for name in matches if not is_mask_name(name)]
            identical_matches = [name for name in matches if name == movie_name]
            matches = raw_matches if len(raw_matches) == 1 else identical_matches
        if matches:
            pairs[movie_name] = matches[0]
    return pairs


def pair_paths(files: Sequence[Path], images: Sequence[Path]) -> dict[Path, Path]:
    """Return the image of each of ``files`` that has a unique match, by full path or by name."""
    pairs: dict[Path, Path] = {}
    for get_tokens in (_get_path_tokens, _get_stem_tokens):
        paired_images = set(pairs.values())
        file_groups = _group_paths([file for file in files if file not in pairs], get_tokens)
        image_groups = _group_paths(
            [image for image in images if image not in paired_images], get_tokens
        )
        pairs |= {
            group[0]: image_groups[tokens][0]
            for tokens, group in file_groups.items()
            if tokens and len(group) == len(image_groups.get(tokens, ())) == 1
        }
    return pairs


def _get_stem_tokens(path: Path) -> NameTokens:
    return get_identifying_tokens(strip_suffix(path.name))


def _get_path_tokens(path: Path) -> NameTokens:
    return get_identifying_tokens(path.parent.as_posix()) + _get_stem_tokens(path)


def _group_paths(
    paths: Sequence[Path], get_tokens: Callable[[Path], NameTokens]
) -> dict[NameTokens, list[Path]]:
    groups = defaultdict(list)
    for path in paths:
        groups[get_tokens(path)].append(path)
    return groups


def is_mask_name(name: str) -> bool:
    """Return whether ``name`` has a word such as "mask" or "labels"."""
    return any(map(_MASK_TOKEN.fullmatch, _tokenize_name(name)))


def _tokenize_name(name: str) -> list[str]:
    """Split ``name`` into lower-case words, and numbers without leading zeros."""
    tokens = re.findall(r"[0-9]+|[^\W\d_]+", name.casefold())
    return [token.lstrip("0") or "0" for token in tokens]


def _list_subsequences(tokens: NameTokens) -> list[NameTokens]:
    """Return the distinct contiguous subsequences of ``tokens``, longest first."""
    subsequences = (
        tokens[start : start + length]
        for length in range(len(tokens), 0, -1)
        for start in range(len(tokens) - length + 1)
    )
    return list(dict.fromkeys(subsequences))
