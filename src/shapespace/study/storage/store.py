"""Access to a study directory: any number of readers, and one writer at a time."""

import gc
import os
import shutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Self

from filelock import FileLock, Timeout

from shapespace.core.errors import StudyError
from shapespace.core.files import write_atomically
from shapespace.edits.model import HistoryEntry
from shapespace.study.storage import migration
from shapespace.study.storage.artifacts import (
    ARTIFACTS_DIRECTORY,
    TEMPORARY_PREFIX,
    delete_artifact,
    describe_artifact,
    find_corrupt_file,
    get_software_versions,
    write_artifact,
)
from shapespace.study.storage.history import HISTORY_NAME, encode_entries, read_history
from shapespace.study.storage.manifest import (
    FORMAT_VERSION,
    MANIFEST_NAME,
    Artifact,
    Location,
    Manifest,
    read_manifest_json,
    wrap_manifest_errors,
)

REPORT_NAME = "report.html"
MODELS_DIRECTORY = "models"
_LOCK_NAME = ".shapespace.lock"
# Marks a user-made directory as ours until the first commit. The lock file cannot: on Windows,
# filelock deletes it on release.
_UNFINISHED_NAME = ".shapespace.unfinished"
_IGNORED_NAMES = {_LOCK_NAME, ".DS_Store", "Thumbs.db", "desktop.ini"}


def read_manifest(directory: Path) -> Manifest:
    """Return a study's manifest in today's schema, or raise StudyError. Writes nothing."""
    stored = read_manifest_json(directory)
    with wrap_manifest_errors(directory):
        if stored["format_version"] < FORMAT_VERSION:
            return migration.convert_manifest(directory, stored)
        return Manifest.model_validate(stored)


@dataclass(eq=False)
class Store:
    """A study directory and its committed manifest, which is empty for a new study.

    A store that is not ``is_writable`` builds artifacts in a temporary directory instead.
    """

    directory: Path
    final_directory: Path  # a new study is built in a sibling directory, then renamed to this
    manifest: Manifest
    is_writable: bool
    was_migrated: bool = False
    _scratch: TemporaryDirectory[str] | None = None
    _verified: dict[str, Path] = field(default_factory=dict)  # artifact name: directory

    @classmethod
    def open_read_only(cls, directory: Path) -> Self:
        """Open the study in ``directory`` without locking or changing it."""
        return cls(directory, directory, read_manifest(directory), is_writable=False)

    @property
    def has_scratch_artifacts(self) -> bool:
        """Whether any artifact had to be rebuilt outside the study."""
        return self._scratch is not None

    def resolve_path(self, location: Location) -> Path:
        """Return an input's current path. One inside the study moves with it."""
        path = location.resolve_path(self.final_directory)
        is_inside = path.is_relative_to(self.final_directory)
        return self.directory / path.relative_to(self.final_directory) if is_inside else path

    def create_location(self, path: Path) -> Location:
        """Return the stored form of ``path``; the inverse of `resolve_path`."""
        path = path.absolute()
        if path.is_relative_to(self.directory):
            path = self.final_directory / path.relative_to(self.directory)
        return Location.from_path(path, self.final_directory)

    def read_history(self) -> list[HistoryEntry]:
        """Return all history entries that are on disk now."""
        if self.manifest.format_version < FORMAT_VERSION and self._is_format_1_on_disk():
            return list(self._converted_history)
        entries = read_history(path := self.directory / HISTORY_NAME)
        if len(entries) < self.manifest.history_length:
            raise StudyError(
                f"{path} is missing or truncated: it held at least {self.manifest.history_length} "
                "entries of your corrections, labels and regions. Restore it from a backup."
            )
        return entries

    def is_intact(self, artifact: Artifact) -> bool:
        """Return whether all files of ``artifact`` exist with their recorded content."""
        return self._find_corrupt_file(artifact) is None

    def get_directory(self, artifact: Artifact, hint: str = "") -> Path:
        """Return an artifact's directory, or raise StudyError that names its corrupt file."""
        if path := self._find_corrupt_file(artifact):
            hint = hint or "run shapespace update, which needs the study's inputs"
            raise StudyError(f"{path} is missing or corrupt. Restore it from a backup, or {hint}.")
        return self._verified[artifact.name]

    def has_artifact(self, name: str) -> bool:
        """Return whether an interrupted run left a finished artifact called ``name``."""
        return (self._get_output_directory() / name).is_dir() and name not in self._committed_names

    def build_artifact(
        self, name: str, key: str, algorithm_version: int, write: Callable[[Path], None]
    ) -> Artifact:
        """Return the artifact ``name``; unless `has_artifact`, call ``write(directory)`` first."""
        directory = self._get_output_directory() / name
        if not self.has_artifact(name):
            if directory.exists():
                delete_artifact(directory)
            write_artifact(directory, write)
            self._committed_names.discard(name)
        return self.adopt_artifact(name, key, algorithm_version)

    def adopt_artifact(self, name: str, key: str, algorithm_version: int) -> Artifact:
        """Return the manifest entry of the finished, uncommitted artifact ``name``."""
        directory = self._verified[name] = self._get_output_directory() / name
        return describe_artifact(directory, key, algorithm_version, get_software_versions())

    def commit(self, manifest: Manifest, report_html: str) -> None:
        """Make ``manifest`` the study's state, and delete the artifacts that it does not use."""
        with (
            write_atomically(self.directory / MANIFEST_NAME) as manifest_path,
            # Replaced first, so that a study that is up to date never has an older report.
            write_atomically(self.directory / REPORT_NAME) as report_path,
        ):
            report_path.write_text(report_html, encoding="utf-8")
            manifest_path.write_text(manifest.model_dump_json(indent=1), encoding="utf-8")
        for path in self.directory.glob(f"{TEMPORARY_PREFIX}*"):
            path.unlink()
        for name in (_UNFINISHED_NAME, *migration.FORMAT_1_FILE_NAMES):
            (self.directory / name).unlink(missing_ok=True)
        used_names = {artifact.name for artifact in manifest.list_artifacts()}
        for path in list((self.directory / ARTIFACTS_DIRECTORY).iterdir()):
            if path.is_dir() and path.name not in used_names:
                delete_artifact(path)

    def migrate_format(self) -> None:
        """Store a study of an older format in today's. Replacing the manifest commits that."""
        if self.manifest.format_version < FORMAT_VERSION:
            with write_atomically(self.directory / HISTORY_NAME) as path:
                path.write_bytes(encode_entries(self._converted_history))
            self.manifest = self.manifest.model_copy(update={"format_version": FORMAT_VERSION})
            with write_atomically(self.directory / MANIFEST_NAME) as path:
                path.write_text(self.manifest.model_dump_json(indent=1), encoding="utf-8")
            self.was_migrated = True

    def discard_unfinished(self) -> None:
        """Delete the artifacts of a study that has never been committed."""
        if not self.manifest.sources:
            shutil.rmtree(self.directory / ARTIFACTS_DIRECTORY, ignore_errors=True)

    @cached_property
    def _committed_names(self) -> set[str]:
        if not self.is_writable:
            return set()
        return {artifact.name for artifact in self.manifest.list_artifacts()}

    @cached_property
    def _converted_history(self) -> list[HistoryEntry]:
        return migration.convert_history(self.directory, read_manifest_json(self.directory))

    def _is_format_1_on_disk(self) -> bool:
        return bool(read_manifest_json(self.directory)["format_version"] < FORMAT_VERSION)

    def _get_output_directory(self) -> Path:
        if self.is_writable:
            return self.directory / ARTIFACTS_DIRECTORY
        if self._scratch is None:
            self._scratch = _ScratchDirectory(prefix="shapespace-", ignore_cleanup_errors=True)
        return Path(self._scratch.name)

    def _find_corrupt_file(self, artifact: Artifact) -> Path | None:
        if artifact.name not in self._verified:
            directory = self.directory / ARTIFACTS_DIRECTORY / artifact.name
            if path := find_corrupt_file(directory, artifact):
                return path
            self._verified[artifact.name] = directory
        return None


class _ScratchDirectory(TemporaryDirectory[str]):
    """A temporary directory that is deleted with its last reference, without a warning."""

    def __del__(self) -> None:
        self.cleanup()


@contextmanager
def lock_study(directory: Path) -> Iterator[None]:
    """Hold the write lock of ``directory``, or raise StudyError if another process does."""
    try:
        lock = FileLock(directory / _LOCK_NAME).acquire(timeout=0)
    except Timeout:
        raise StudyError(
            f"Another program is changing {directory}. Try again when it is done."
        ) from None
    with lock:
        yield


@contextmanager
def open_transaction(study_directory: Path) -> Iterator[Store]:
    """Lock a study, or the path for a new one, and yield it in today's format.

    Raises StudyError for any other directory that holds files.
    """
    final_directory = Path(os.path.abspath(study_directory))  # noqa: PTH100
    is_new = not final_directory.exists()
    manifest_path = final_directory / MANIFEST_NAME
    if manifest_path.exists():
        read_manifest_json(final_directory)  # before a lock file is put into a foreign directory
    elif not is_new and not _is_available(final_directory):
        raise StudyError(
            f"{final_directory} exists and is not a shapespace study, so it was left as it is. "
            "Choose a new or empty directory."
        )
    directory = final_directory
    if is_new:
        directory = final_directory.with_name(f".{final_directory.name}.unfinished")
    directory.mkdir(parents=True, exist_ok=True)
    store = None
    try:
        with lock_study(directory):
            if not (has_manifest := manifest_path.exists()):
                (directory / _UNFINISHED_NAME).touch()
            manifest = read_manifest(directory) if has_manifest else Manifest()
            store = Store(directory, final_directory, manifest, is_writable=True)
            store.migrate_format()
            yield store
    except BaseException:
        # Finished artifacts stay, so that the same command resumes from them.
        has_artifacts = any(directory.glob(f"{ARTIFACTS_DIRECTORY}/*"))
        if store and not manifest_path.exists() and not has_artifacts:
            for name in [""] if is_new else [ARTIFACTS_DIRECTORY, MODELS_DIRECTORY]:
                shutil.rmtree(directory / name, ignore_errors=True)
            for name in _LOCK_NAME, _UNFINISHED_NAME:
                (directory / name).unlink(missing_ok=True)
        raise
    if is_new:
        try:
            directory.rename(final_directory)
        except PermissionError:
            # Windows cannot move a memory-mapped file, and uncollected figures may refer to one.
            gc.collect()
            directory.rename(final_directory)


def _is_available(directory: Path) -> bool:
    """Return whether ``directory`` is empty, or holds only an unfinished study."""
    if not directory.is_dir():
        return False
    names = {path.name for path in directory.iterdir()} - _IGNORED_NAMES
    return not names or _UNFINISHED_NAME in names
