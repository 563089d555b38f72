"""List a study's sources, and match them to those it has read, wherever they have moved."""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from shapespace.core.errors import InputError, StudyError
from shapespace.core.progress import iterate_with_progress
from shapespace.ingest.sample_sheet import is_sample_sheet, read_sample_sheet
from shapespace.io.images.sequences import describe_ungrouped_frames
from shapespace.io.readers.registry import find_nested_input_errors, list_input_files
from shapespace.settings import ReadOptions, Settings, validate_options
from shapespace.study.storage.artifacts import compute_fingerprint
from shapespace.study.storage.manifest import Source, SourceEntry, StudyInput
from shapespace.study.storage.store import Store


@dataclass
class SourceListing:
    """The sources that the inputs expand to, and the errors and notes of the sample sheets."""

    entries: list[SourceEntry] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)


@dataclass(eq=False)
class SourceCandidate:
    """A listed source, with its counterpart in the previous manifest if it has one."""

    entry: SourceEntry
    path: Path
    image_path: Path | None
    options: ReadOptions
    origin: Source | None

    @cached_property
    def named_files(self) -> list[tuple[str, Path]]:
        # Names are hashed too, since they determine movie names and the order of frames.
        roots = [path.parent for path in (self.path, self.image_path) if path]
        return [
            (next((f.relative_to(r).as_posix() for r in roots if f.is_relative_to(r)), f.name), f)
            for f in list_input_files(self.path, self.image_path)
        ]

    @cached_property
    def is_absent(self) -> bool:
        """Whether the source was read before and its file is gone."""
        return isinstance(self.entry, Source) and not self.path.exists()

    @cached_property
    def stat_signature(self) -> str:
        if self.origin and self.is_absent:
            return self.origin.stat_signature
        stats = [(name, path.stat()) for name, path in self.named_files]
        return compute_fingerprint([(name, s.st_size, s.st_mtime_ns) for name, s in stats])

    @cached_property
    def unchanged_digest(self) -> str | None:
        """The previous digest, if the files' names, sizes and times are the same."""
        is_unchanged = self.origin and self.origin.stat_signature == self.stat_signature
        return self.origin.digest if self.origin and is_unchanged else None

    @cached_property
    def digest(self) -> str:
        return self.unchanged_digest or self.compute_digest({})

    def compute_digest(self, renamed_roots: dict[str, str]) -> str:
        """Return the digest that the files would have if these top-level names were changed."""
        digest = hashlib.sha256()
        for (name, _), file_hash in zip(self.named_files, self._file_hashes, strict=True):
            root, separator, remainder = name.partition("/")
            digest.update(f"{renamed_roots.get(root, root)}{separator}{remainder}".encode())
            digest.update(file_hash)
        return digest.hexdigest()

    @cached_property
    def _file_hashes(self) -> list[bytes]:
        hashes = []
        for _, path in self.named_files:
            with path.open("rb") as file:
                hashes.append(hashlib.file_digest(file, "sha256").digest())
        return hashes


def list_changed_inputs(store: Store, reserved_columns: Collection[str]) -> list[str]:
    """Return the names of the inputs and sources that differ from what the study has read."""
    manifest = store.manifest
    listing = list_sources(store, manifest.inputs, reserved_columns)
    listed, stored = (_describe_entries(store, e) for e in (listing.entries, manifest.sources))
    changed_names = [
        Path(study_input.location.absolute).name
        for index, study_input in enumerate(manifest.inputs)
        if listed[index] != stored[index]
    ]
    for candidate in create_candidates(store, manifest.sources, manifest.settings):
        try:
            is_changed = candidate.origin and candidate.digest != candidate.origin.digest
        except InputError, OSError:
            # A raw image that is gone counts as unchanged, like a source that is gone.
            is_changed = candidate.image_path is None or candidate.image_path.exists()
        if is_changed:
            changed_names.append(candidate.path.name)
    return changed_names


def _describe_entries(store: Store, entries: Sequence[SourceEntry]) -> dict[int, list[object]]:
    """Return the paths, options and columns of ``entries``, by input index."""
    descriptions: dict[int, list[object]] = defaultdict(list)
    for entry in entries:
        paths = [
            store.resolve_path(location) for location in (entry.location, entry.image) if location
        ]
        descriptions[entry.input_index].append((paths, entry.options, entry.columns))
    return descriptions


def get_read_options(settings: Settings, entry: SourceEntry) -> ReadOptions:
    """Return the study's reading options, overridden by those of one source."""
    return validate_options(ReadOptions, dict(settings.select(ReadOptions)) | entry.options)


def list_sources(
    store: Store, inputs: Sequence[StudyInput], reserved_columns: Collection[str]
) -> SourceListing:
    """Expand sample sheets. An input of the study that is gone keeps its previous sources."""
    listing = SourceListing()
    for index, study_input in enumerate(inputs):
        path = store.resolve_path(study_input.location)
        is_sheet, is_gone = is_sample_sheet(path), not path.exists()
        previous = _get_previous_sources(store, study_input) if is_sheet or is_gone else []
        if previous and (is_gone or _are_sheet_files_gone(store, path, previous)):
            listing.entries += [s.model_copy(update={"input_index": index}) for s in previous]
            subject = f"{path.name} was" if is_gone else f"The files of {path.name} were"
            listing.notes.append(f"{subject} not found, so what was read before was kept.")
        elif is_sheet:
            try:
                sheet = read_sample_sheet(path, reserved_columns=reserved_columns)
            except InputError as error:
                listing.errors.append(str(error))
                continue
            listing.errors += sheet.errors
            listing.notes += sheet.notes
            listing.entries += [
                SourceEntry(
                    location=store.create_location(row.path),
                    image=store.create_location(row.image) if row.image else None,
                    input_index=index,
                    options=study_input.options | dict(row.options),
                    columns=row.columns | study_input.columns,
                )
                for row in sheet.rows
            ]
        else:
            listing.entries.append(SourceEntry(**dict(study_input), input_index=index))
    paths = [path for item in inputs if (path := store.resolve_path(item.location)).exists()]
    listing.errors += find_nested_input_errors(paths)
    listing.notes += describe_ungrouped_frames(paths)
    return listing


def _get_previous_sources(store: Store, study_input: StudyInput) -> list[Source]:
    if study_input not in store.manifest.inputs:
        return []
    index = store.manifest.inputs.index(study_input)
    return [source for source in store.manifest.sources if source.input_index == index]


def _are_sheet_files_gone(store: Store, path: Path, sources: list[Source]) -> bool:
    """Distinguish a sheet whose disk is not mounted from one that now lists other files."""
    if any(store.resolve_path(source.location).exists() for source in sources):
        return False
    with suppress(InputError):
        return not read_sample_sheet(path).rows
    return False


def create_candidates(
    store: Store, entries: Sequence[SourceEntry], settings: Settings
) -> list[SourceCandidate]:
    """Return a candidate per entry, whose ``origin`` is the previous source at the same path."""
    previous = {store.resolve_path(source.location): source for source in store.manifest.sources}
    return [
        SourceCandidate(
            entry,
            path := store.resolve_path(entry.location),
            store.resolve_path(entry.image) if entry.image else None,
            get_read_options(settings, entry),
            previous.get(path),
        )
        for entry in entries
    ]


def compute_digest_as(store: Store, candidate: SourceCandidate, source: Source) -> str:
    """Return the candidate's digest under the file or directory names that ``source`` had."""
    pairs = [(candidate.path, source.location), (candidate.image_path, source.image)]
    renamed_roots = {
        path.name: previous_name
        for path, location in pairs
        if path and location and (previous_name := store.resolve_path(location).name) != path.name
    }
    return candidate.compute_digest(renamed_roots) if renamed_roots else candidate.digest


def match_moved_sources(store: Store, candidates: list[SourceCandidate]) -> None:
    """Set the ``origin`` of each new path whose content is that of a source no longer listed."""
    matched = {id(candidate.origin) for candidate in candidates if not candidate.is_absent}
    unmatched = [source for source in store.manifest.sources if id(source) not in matched]
    for candidate in iterate_with_progress(candidates, "Looking for changes", len(candidates)):
        digest = candidate.digest
        if candidate.origin is None and unmatched:
            moved = (source for source in unmatched if source.digest == digest)
            renamed = (s for s in unmatched if compute_digest_as(store, candidate, s) == s.digest)
            candidate.origin = next(moved, None) or next(renamed, None)
            unmatched = [source for source in unmatched if source is not candidate.origin]


def merge_moved_inputs(
    store: Store, inputs: Sequence[StudyInput], candidates: list[SourceCandidate]
) -> list[StudyInput]:
    """Return ``inputs`` with each absent one replaced by the new inputs that hold its sources."""
    present = {id(c.origin): c for c in candidates if c.origin and not c.is_absent}
    merged: dict[int, list[StudyInput]] = {index: [item] for index, item in enumerate(inputs)}
    absent_by_input: dict[int, list[SourceCandidate]] = defaultdict(list)
    for candidate in candidates:
        if candidate.is_absent:
            absent_by_input[candidate.entry.input_index].append(candidate)
    for index, absent in absent_by_input.items():
        if any(id(candidate.origin) not in present for candidate in absent):
            continue
        merged[index] = []
        for old in absent:
            new_entry = present[id(old.origin)].entry
            for new_input in merged.pop(new_entry.input_index, []):
                is_direct = new_input.location == new_entry.location
                inherited = old.entry if is_direct else inputs[index]
                merged[index].append(
                    StudyInput(
                        location=new_input.location,
                        options=inherited.options | new_input.options,
                        columns=inherited.columns | new_input.columns,
                    )
                )
    return [item for items in merged.values() for item in items]


def raise_if_copied(store: Store, candidates: list[SourceCandidate]) -> None:
    """Raise StudyError if a new source has the name and content of one that the study has."""
    originals = {candidate.digest: candidate.path for candidate in candidates if candidate.origin}
    for candidate in candidates:
        if candidate.origin is None and candidate.digest in originals:
            raise StudyError(
                f"{candidate.path} is a copy of {originals[candidate.digest]}, which is already in "
                f"{store.final_directory}. Adding it would count its cells twice."
            )


def raise_if_inputs_dropped(
    store: Store, inputs: Sequence[StudyInput], candidates: list[SourceCandidate]
) -> None:
    """Raise StudyError if ``inputs`` omit an input of the study that has not merely moved."""
    listed_paths = {store.resolve_path(item.location) for item in inputs}
    matched = {id(candidate.origin) for candidate in candidates}
    for source in store.manifest.sources:
        path = store.resolve_path(store.manifest.inputs[source.input_index].location)
        if path not in listed_paths and id(source) not in matched:
            raise StudyError(
                f"{store.final_directory} holds corrections, labels or regions, and was made from "
                f"{path}, which is not among these inputs. It was left as it is. List that input "
                "too, or choose another directory."
            )
