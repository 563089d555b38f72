"""MetaMorph's ``.nd`` file, whose keys and values describe the files of an acquisition."""

import re
from pathlib import Path

from shapespace.core.errors import InputError
from shapespace.io import limits

SUFFIX = ".nd"


def read_index(path: Path) -> dict[str, str]:
    """Return the values by key, without quotes. Raise InputError if ``path`` is not an index."""
    hint = "Pass the directory of the images."
    limits.check_limit(path, path.stat().st_size, limits.MAX_SIDECAR_BYTES, "bytes", hint)
    lines = (line.partition(",") for line in path.read_text("latin-1").splitlines())
    values = {key.strip(' "'): value.strip(' "') for key, _, value in lines}
    if "NDInfoFile" not in values:
        raise InputError(f"{path}: is not a MetaMorph .nd file. {hint}")
    return values


def list_indexed_paths(path: Path) -> list[Path]:
    """Return the images named ``NAME_w1GFP_s1_t1`` that the index ``NAME.nd`` describes."""
    wave_names = [
        re.escape(value) for key, value in read_index(path).items() if key.startswith("WaveName")
    ]
    name_pattern = re.compile(
        rf"(?i){re.escape(path.stem)}(_w[0-9]({'|'.join(['[^_]*', *wave_names])}))?"
        r"(_s[0-9]+)?(_t[0-9]+)?\.(tiff?|stk)"
    )
    paths = [sibling for sibling in path.parent.iterdir() if name_pattern.fullmatch(sibling.name)]
    if not paths:
        raise InputError(
            f"{path}: its directory has no images named like {path.stem}_w1_s1_t1.TIF. Put the "
            ".nd file in the directory of its images, under its original name."
        )
    return paths
