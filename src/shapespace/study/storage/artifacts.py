"""Artifacts: immutable directories that appear atomically and can be checked for corruption."""

import hashlib
import json
import platform
import shutil
import zlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from importlib.metadata import version
from pathlib import Path

from pydantic_core import to_jsonable_python

from shapespace.core.files import flush_to_disk
from shapespace.core.version import __version__
from shapespace.study.storage.manifest import Artifact

ARTIFACTS_DIRECTORY = "parts"
TEMPORARY_PREFIX = ".draft-"
_RECORDED_LIBRARIES = ("numpy", "scipy", "numba", "pandas")
_MAX_CHECKSUM_BYTES = 2**20  # larger files are checked by size alone, to keep opening quick


def compute_fingerprint(*values: object) -> str:
    """Return a short hash of JSON-compatible values or pydantic models."""
    text = json.dumps(to_jsonable_python(values), sort_keys=True)
    return hashlib.sha256(text.encode()).hexdigest()[:16]


@cache
def get_software_versions() -> dict[str, str]:
    """Return the versions of shapespace, Python and the numerical libraries."""
    libraries = {name: version(name) for name in _RECORDED_LIBRARIES}
    return {"shapespace": __version__, "python": platform.python_version()} | libraries


def write_artifact(directory: Path, write: Callable[[Path], None]) -> None:
    """Create ``directory`` atomically, with the files that ``write`` puts in a temporary one."""
    temporary_directory = directory.with_name(TEMPORARY_PREFIX + directory.name)
    shutil.rmtree(temporary_directory, ignore_errors=True)
    temporary_directory.mkdir(parents=True)
    try:
        write(temporary_directory)
        for path in temporary_directory.iterdir():
            flush_to_disk(path)
        temporary_directory.rename(directory)
    finally:
        shutil.rmtree(temporary_directory, ignore_errors=True)


def delete_artifact(directory: Path) -> None:
    """Delete an artifact, renaming it first so that its name never holds only some of its files."""
    trash = directory.with_name(f"{TEMPORARY_PREFIX}old-{compute_fingerprint(directory.name)}")
    shutil.rmtree(trash, ignore_errors=True)
    # Windows keeps a directory that a reader has open; a later commit deletes it.
    with suppress(OSError):
        shutil.rmtree(directory.rename(trash))


def describe_artifact(
    directory: Path, key: str, algorithm_version: int, versions: dict[str, str]
) -> Artifact:
    """Return the manifest entry of the artifact in ``directory``."""
    paths = sorted(path for path in directory.glob("*") if not path.name.startswith("."))
    return Artifact(
        name=directory.name,
        key=key,
        algorithm_version=algorithm_version,
        versions=versions,
        files={path.name: _summarise_file(path) for path in paths},
    )


def find_corrupt_file(directory: Path, artifact: Artifact) -> Path | None:
    """Return a file of ``artifact`` that is missing from ``directory`` or has changed, if any."""
    for name, (size, checksum) in artifact.files.items():
        if not (path := directory / name).is_file() or path.stat().st_size != size:
            return path
        if checksum is not None and zlib.crc32(path.read_bytes()) != checksum:
            return path
    return None


def _summarise_file(path: Path) -> tuple[int, int | None]:
    size = path.stat().st_size
    return size, zlib.crc32(path.read_bytes()) if size <= _MAX_CHECKSUM_BYTES else None
