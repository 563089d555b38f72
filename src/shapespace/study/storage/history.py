"""``history.jsonl``: the append-only log of all user work, with a line per edit, undo or redo."""

import os
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

from pydantic import ValidationError

from shapespace.core.errors import StudyError
from shapespace.edits.model import HistoryEntry, UserWork
from shapespace.study.storage.artifacts import compute_fingerprint

HISTORY_NAME = "history.jsonl"


def encode_entries(entries: Sequence[HistoryEntry]) -> bytes:
    """Return the lines that store ``entries``."""
    return b"".join(entry.model_dump_json().encode() + b"\n" for entry in entries)


def read_history(path: Path) -> list[HistoryEntry]:
    """Return the entries of a history file, oldest first; none if the file does not exist."""
    # Text after the last newline is an append that a crash interrupted before it was confirmed.
    lines = path.read_bytes().split(b"\n")[:-1] if path.exists() else []
    entries = []
    for line_number, line in enumerate(lines, start=1):
        try:
            entries.append(_parse_entry(line))
        except ValidationError:
            raise StudyError(
                f"{path}: line {line_number} is corrupt. Restore the file from a backup."
            ) from None
    return entries


def append_entry(path: Path, entry: HistoryEntry) -> None:
    """Append a line and flush it to disk. The caller holds the study's lock."""
    existed = path.exists()
    with path.open("a+b", buffering=0) as file:
        size = file.seek(0, os.SEEK_END)
        file.seek(max(size - 1, 0))
        if size and file.read(1) != b"\n":
            size = file.truncate(path.read_bytes().rfind(b"\n") + 1)
        try:
            line = encode_entries([entry])
            while line:
                line = line[file.write(line) :]
            os.fsync(file.fileno())
        except OSError:
            file.truncate(size)
            if not existed:
                file.close()
                path.unlink()
            raise


def compute_history_key(user_work: UserWork) -> str:
    """Return a fingerprint of the active edits."""
    return compute_fingerprint([edit.digest for edit in user_work.active_edits])


def get_history_size(directory: Path) -> int:
    """Return the size of a study's history file, which changes with every entry."""
    path = directory / HISTORY_NAME
    return path.stat().st_size if path.exists() else 0


@lru_cache(maxsize=8192)
def _parse_entry(line: bytes) -> HistoryEntry:
    # The explorer rereads the history after every edit, when only the last line is new.
    return HistoryEntry.model_validate_json(line)
