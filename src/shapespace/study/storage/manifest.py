"""``study.json``: a study's settings, inputs and current artifacts."""

import json
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import Field

from shapespace.core.errors import StudyError
from shapespace.core.stored_models import StoredModel, stored_as
from shapespace.settings import Settings

MANIFEST_NAME = "study.json"
FORMAT_VERSION = 2


class Location(StoredModel):
    """An input's path, both absolute and relative, so that either it or the study can move."""

    absolute: Annotated[str, stored_as("absolute")]
    relative: Annotated[str | None, stored_as("relative")] = None  # None on another drive

    @classmethod
    def from_path(cls, path: Path, study_directory: Path) -> Self:
        """Return the location of ``path`` as seen from ``study_directory``."""
        # Symbolic links are not resolved: a movie is named after the link that the user made.
        absolute, relative = os.path.abspath(path), None  # noqa: PTH100
        with suppress(ValueError):
            relative = Path(os.path.relpath(absolute, study_directory.absolute())).as_posix()
        return cls(absolute=absolute, relative=relative)

    def resolve_path(self, study_directory: Path) -> Path:
        """Return the relative path if it exists, and otherwise the absolute one."""
        if self.relative is not None:
            path = Path(os.path.normpath(study_directory.absolute() / self.relative))
            if path.exists():
                return path
        return Path(self.absolute)


class Artifact(StoredModel):
    """One stage's immutable result: a directory under ``parts``."""

    name: Annotated[str, stored_as("name")]
    key: Annotated[str, stored_as("key")]  # fingerprint of all that it was computed from
    algorithm_version: Annotated[int, stored_as("algorithm_version")]
    versions: Annotated[dict[str, str], stored_as("versions")]  # of the software that computed it
    # File name: size in bytes, and CRC-32 unless the file is large.
    files: Annotated[dict[str, tuple[int, int | None]], stored_as("files")]


class StudyInput(StoredModel):
    """A file, directory or sample sheet as the user gave it."""

    location: Annotated[Location, stored_as("location")]
    options: Annotated[dict[str, object], stored_as("options")] = {}  # override the settings
    columns: Annotated[dict[str, str | None], stored_as("columns")] = {}  # such as its condition


class SourceEntry(StoredModel):
    """A file or directory to read: an input, or a row of a sample sheet."""

    location: Annotated[Location, stored_as("location")]
    image: Annotated[Location | None, stored_as("image")] = None  # its raw images
    input_index: Annotated[int, stored_as("input")]
    options: Annotated[dict[str, object], stored_as("options")] = {}
    columns: Annotated[dict[str, str | None], stored_as("columns")] = {}


class Source(SourceEntry):
    """A source that has been read."""

    # Of its files' names, sizes and modification times; while it is equal, so is the digest.
    stat_signature: Annotated[str, stored_as("stamp")]
    digest: Annotated[str, stored_as("digest")]  # SHA-256 over its files' names and bytes
    artifact: Annotated[Artifact, stored_as("part")]
    # The name that the reader gives each movie: its name in the study.
    movies: Annotated[dict[str, str], stored_as("movies")] = {}


class Manifest(StoredModel):
    """A study's state. Replacing its file commits a change."""

    format: Annotated[Literal["shapespace study"], stored_as("format")] = "shapespace study"
    format_version: Annotated[int, stored_as("format_version")] = FORMAT_VERSION
    simulated: Annotated[bool, stored_as("simulated")] = False
    settings: Annotated[Settings, stored_as("settings")] = Field(default_factory=Settings)
    inputs: Annotated[list[StudyInput], stored_as("inputs")] = []
    notes: Annotated[list[str], stored_as("notes")] = []  # on the inputs and sample sheets
    # The results include this many history entries, whose active edits have this fingerprint.
    history_length: Annotated[int, stored_as("history_length")] = 0
    history_key: Annotated[str, stored_as("history_key")] = ""
    sources: Annotated[list[Source], stored_as("sources")] = []
    artifacts: Annotated[dict[str, Artifact], stored_as("parts")] = {}  # by stage name

    def list_locations(self) -> list[Location]:
        """Return every user file or directory that the study was made from."""
        images = [source.image for source in self.sources if source.image]
        return [*(i.location for i in self.inputs), *(s.location for s in self.sources), *images]

    def list_artifacts(self) -> list[Artifact]:
        """Return the artifacts of all sources and stages."""
        return [*(source.artifact for source in self.sources), *self.artifacts.values()]


@contextmanager
def wrap_manifest_errors(directory: Path) -> Iterator[None]:
    """Convert an error in parsing the manifest of ``directory`` into a StudyError."""
    try:
        yield
    except ValueError, LookupError, TypeError:
        raise StudyError(
            f"{directory / MANIFEST_NAME} is corrupt, or is not a shapespace study's. "
            "Restore it from a backup, or run the analysis into another directory."
        ) from None


def read_manifest_json(directory: Path) -> dict[str, Any]:
    """Return the parsed manifest of any supported format version, or raise StudyError."""
    if not (directory / MANIFEST_NAME).is_file():
        cause = f"has no {MANIFEST_NAME}" if directory.exists() else "does not exist"
        raise StudyError(f"{directory} {cause}. Make a study with: shapespace run INPUT -o STUDY")
    with wrap_manifest_errors(directory):
        stored: dict[str, Any] = json.loads((directory / MANIFEST_NAME).read_bytes())
        if stored["format"] != Manifest.model_fields["format"].default:
            raise ValueError(stored["format"])
        if stored["format_version"] > FORMAT_VERSION:
            raise StudyError(
                f"{directory} has study format {stored['format_version']}, and this shapespace "
                f"reads formats up to {FORMAT_VERSION}. Upgrade shapespace to open it."
            )
    return stored
