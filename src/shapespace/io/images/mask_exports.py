"""Select one of the files that ilastik or Cell-ACDC export for the same image."""

import re
from collections.abc import Sequence

from shapespace.io.files import InputFile

# In order of preference. The last ones hold no cells.
_ILASTIK_EXPORTS = (
    "tracking-result",
    "object-identities",
    "multicut-segmentation",
    "simple-segmentation",
    "object-predictions",
    "probabilities",
    "object-probabilities",
    "uncertainty",
    "features",
)
_ILASTIK_NAME = re.compile(
    rf"(?i)(.*?)[_-]({'|'.join(_ILASTIK_EXPORTS).replace('-', '[ _-]')})(_[0-9]+)?\.\w+"
)
_CELL_ACDC_NAME = re.compile(r"(.*)_segm(_.+)?\.npz")


def select_preferred_exports(files: Sequence[InputFile]) -> list[InputFile]:
    """Drop each export for whose image there is a better one, so that no cell is read twice."""
    ranks: dict[InputFile, tuple[tuple[str, ...], int]] = {}
    best_ranks: dict[tuple[str, ...], int] = {}
    for file in files:
        if match := _ILASTIK_NAME.fullmatch(file.name):
            rank = _ILASTIK_EXPORTS.index(re.sub("[ _]", "-", match[2].lower()))
        elif match := _CELL_ACDC_NAME.fullmatch(file.name):
            rank = bool(match[2])  # such as _segm_nucleus
        else:
            continue
        key = (*file.parts[:-1], match[1])
        ranks[file], best_ranks[key] = (key, rank), min(rank, best_ranks.get(key, rank))
    dropped = {file for file, (key, rank) in ranks.items() if rank > best_ranks[key]}
    return [file for file in files if file not in dropped]


def is_class_map_name(name: str) -> bool:
    """Return whether ``name`` is that of ilastik's export with one value per pixel class."""
    return re.search(r"(?i)simple[ _-]segmentation", name) is not None


def is_probability_name(name: str) -> bool:
    """Return whether ``name`` says that the pixels are probabilities."""
    return re.search(r"(?i)probabilit|(?<![a-z])probs?(?![a-z])", name) is not None
