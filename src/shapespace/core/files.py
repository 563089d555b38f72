"""Atomic file writes: a reader sees either the previous file or the complete new one."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def write_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary sibling of ``path``, and rename it to ``path`` if the block succeeds.

    The temporary path has the suffixes of ``path``, from which writers infer the file format.
    If the block creates a directory, it replaces the directory ``path`` in two renames.
    """
    # tempfile is not used, because it creates files that only their owner can read.
    suffixes = "".join(path.suffixes[-2:])
    temporary_path = path.with_name(f".draft-{uuid.uuid4().hex[:12]}{suffixes}")
    try:
        yield temporary_path
        if not temporary_path.is_dir():
            flush_to_disk(temporary_path)
            temporary_path.replace(path)
        elif path.is_dir():
            previous_path = path.rename(f"{temporary_path}.old")
            temporary_path.rename(path)
            previous_path.rename(temporary_path)
        else:
            path.unlink(missing_ok=True)
            temporary_path.rename(path)
    finally:
        if temporary_path.is_dir() and not temporary_path.is_symlink():
            shutil.rmtree(temporary_path)
        temporary_path.unlink(missing_ok=True)


def flush_to_disk(path: Path) -> None:
    """Call fsync on ``path``, so that its contents survive a power failure."""
    with path.open("rb+") as file:
        os.fsync(file.fileno())
