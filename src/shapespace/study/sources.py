"""Read the detections of each source of a study, once."""

from collections.abc import Collection, Sequence
from functools import partial
from itertools import compress
from pathlib import Path
from typing import Literal, NamedTuple, TypedDict

from shapespace.core.errors import WARNING_PREFIX, InputError
from shapespace.core.parallel import is_cluster_active, map_distributed
from shapespace.core.progress import iterate_with_progress
from shapespace.ingest.inputs import get_raw_image_path, read_detections, validate_input
from shapespace.ingest.previews import Previews, create_previews
from shapespace.ingest.raw_images import RawImages
from shapespace.ingest.segmenter_checks import save_preview_on_error
from shapespace.io.names import make_movie_names_unique
from shapespace.settings import ReadOptions, Settings
from shapespace.study.listing import (
    SourceCandidate,
    compute_digest_as,
    create_candidates,
    get_read_options,
    list_sources,
    match_moved_sources,
    merge_moved_inputs,
    raise_if_copied,
    raise_if_inputs_dropped,
)
from shapespace.study.models import bind_stored_models
from shapespace.study.runner import select_changed_settings
from shapespace.study.storage import files, schemas
from shapespace.study.storage.artifacts import compute_fingerprint
from shapespace.study.storage.manifest import Artifact, Source, SourceEntry, StudyInput
from shapespace.study.storage.store import Store
from shapespace.tracking.detections import Detections

# Raise it with any change to what is read or segmented. Detections are primary data, so those of
# an older version are replaced only by a refit, and only if their source is still there.
READ_ALGORITHM_VERSION = 2

type Command = Literal["run", "update", "add"]


class SourceMetadata(TypedDict):
    """The ``facts.json`` of a source's artifact."""

    objects: int
    movies: list[str]
    segmented: bool
    notes: list[str]


class SourceSet(NamedTuple):
    """The result of `read_sources`."""

    inputs: list[StudyInput]  # a moved input replaces its old entry
    sources: list[Source]
    notes: list[str]
    is_unchanged: bool  # the same content and options as before, wherever the files are now


def read_sources(
    store: Store,
    inputs: Sequence[StudyInput],
    settings: Settings,
    *,
    command: Command,
    reserved_columns: Collection[str],
    refit: bool,
    has_user_work: bool,
) -> SourceSet:
    """Validate all sources, then read those that are new or changed.

    A sheet column whose name is in ``reserved_columns`` is renamed. Raises InputError that lists
    every invalid source, or StudyError if ``command`` would duplicate a source or drop one from a
    study that ``has_user_work``.
    """
    reusable = _index_reusable_artifacts(store, refit)
    listing = list_sources(store, inputs, reserved_columns)
    candidates = create_candidates(store, listing.entries, settings)
    _validate_candidates(candidates, listing.errors, reusable)
    match_moved_sources(store, candidates)
    if (merged_inputs := merge_moved_inputs(store, inputs, candidates)) != list(inputs):
        inputs, listing = merged_inputs, list_sources(store, merged_inputs, reserved_columns)
        candidates = create_candidates(store, listing.entries, settings)
        match_moved_sources(store, candidates)
    moved = {id(candidate.origin) for candidate in candidates if not candidate.is_absent}
    candidates = [c for c in candidates if not (c.is_absent and id(c.origin) in moved)]
    if command == "add":
        raise_if_copied(store, candidates)
    if command == "run" and has_user_work:
        raise_if_inputs_dropped(store, inputs, candidates)
    is_repeated = [_has_same_content_and_options(store, candidate) for candidate in candidates]
    for candidate in compress(candidates, is_repeated):
        if artifact := _get_irreproducible_artifact(store, candidate, refit):
            reusable.setdefault(_compute_read_key(candidate.digest, candidate.options), artifact)
    with save_preview_on_error(store.final_directory):
        artifacts = _read_candidates(store, candidates, reusable)
    sources = _build_sources(store, candidates, artifacts)
    is_unchanged = len(candidates) == len(store.manifest.sources) and all(is_repeated)
    notes = listing.notes + _describe_overridden_options(sources, settings)
    notes += _describe_mixed_segmentation(store, sources)
    return SourceSet(list(inputs), sources, notes, is_unchanged)


def load_source_metadata(store: Store, source: Source) -> SourceMetadata:
    """Return the object count, movies and notes of a source."""
    metadata: SourceMetadata = files.load_metadata(store.get_directory(source.artifact))
    return metadata


def open_raw_images(
    store: Store, sources: Sequence[Source], settings: Settings, movie: str
) -> tuple[RawImages, str] | None:
    """Return the raw images that hold ``movie`` and its name among them, if they can be found."""
    for source in sources:
        reader_names = {name: reader_name for reader_name, name in source.movies.items()}
        if movie in reader_names:
            path = get_raw_image_path(
                store.resolve_path(source.location),
                store.resolve_path(source.image) if source.image else None,
                load_source_metadata(store, source)["segmented"],
            )
            if path is None or not path.exists():
                return None
            raw_images = RawImages(path, get_read_options(settings, source), source.movies)
            return (raw_images, reader_names[movie]) if reader_names[movie] in raw_images else None
    return None


def _compute_read_key(digest: str, options: ReadOptions) -> str:
    changed_options = select_changed_settings(options, ReadOptions.model_fields)
    return compute_fingerprint("read", READ_ALGORITHM_VERSION, digest, changed_options)


def _index_reusable_artifacts(store: Store, refit: bool) -> dict[str, Artifact]:
    """Return the previous sources' artifacts by the key that they would have today."""
    reusable = {}
    for source in store.manifest.sources:
        options = get_read_options(store.manifest.settings, source)
        can_reread = store.resolve_path(source.location).exists()
        is_outdated = source.artifact.algorithm_version != READ_ALGORITHM_VERSION
        if not can_reread or (
            store.is_intact(source.artifact)
            and not (refit and is_outdated and not options.segmenter_name.is_user_function)
        ):
            reusable[_compute_read_key(source.digest, options)] = source.artifact
    return reusable


def _has_same_content_and_options(store: Store, candidate: SourceCandidate) -> bool:
    """Return whether the study has read ``candidate`` in this way, under any path."""
    if (origin := candidate.origin) is None:
        return False
    options = candidate.options, get_read_options(store.manifest.settings, origin)
    # Two user functions cannot be compared, so they count as the same here.
    ignored = {"segmenter"} if all(o.segmenter_name.is_user_function for o in options) else None
    return (
        options[0].model_dump(exclude=ignored) == options[1].model_dump(exclude=ignored)
        and compute_digest_as(store, candidate, origin) == origin.digest
    )


def _get_irreproducible_artifact(
    store: Store, candidate: SourceCandidate, refit: bool
) -> Artifact | None:
    """Return a renamed source's previous detections, if reading it again would not give them."""
    segmenter = candidate.options.segmenter_name
    if candidate.origin is None or (segmenter.function and segmenter.is_user_function):
        return None
    artifact = candidate.origin.artifact
    is_outdated = artifact.algorithm_version != READ_ALGORITHM_VERSION and not refit
    is_irreproducible = is_outdated or segmenter.is_user_function
    return artifact if is_irreproducible and store.is_intact(artifact) else None


def _validate_candidates(
    candidates: list[SourceCandidate], errors: list[str], reusable: dict[str, Artifact]
) -> None:
    """Check the headers of all sources that must be read, and raise one error for them all."""
    errors, seen_paths = list(errors), set()
    for candidate in iterate_with_progress(candidates, "Checking inputs", len(candidates)):
        try:
            if candidate.path.resolve() in seen_paths:
                raise InputError(f"{candidate.path} is listed twice. List each input once.")
            seen_paths.add(candidate.path.resolve())
            if (
                _compute_read_key(candidate.unchanged_digest or "", candidate.options)
                not in reusable
            ):
                validate_input(candidate.path, candidate.options, candidate.image_path)
        except InputError as error:
            errors.append(str(error))
    if len(errors) > 1:
        lines = "".join(f"\n- {error}" for error in errors)
        raise InputError(f"{len(errors)} problems, so nothing was read:{lines}")
    if errors:
        raise InputError(errors[0])


def _read_candidates(
    store: Store, candidates: list[SourceCandidate], reusable: dict[str, Artifact]
) -> list[Artifact]:
    """Return each candidate's artifact, reading those that have none yet."""
    keys = [_compute_read_key(candidate.digest, candidate.options) for candidate in candidates]
    artifacts, pending = dict(reusable), {}
    for key, candidate in zip(keys, candidates, strict=True):
        if key not in artifacts and not store.has_artifact(f"read-{key}"):
            pending[key] = candidate.path, candidate.options, candidate.image_path
    # Locally, one source at a time keeps all cores busy. A cluster reads many at once.
    bound_options = bind_stored_models(store, [options for _, options, _ in pending.values()])
    tasks = [
        (path, options, image_path)
        for (path, _, image_path), options in zip(pending.values(), bound_options, strict=True)
    ]
    is_distributed = is_cluster_active() and len(tasks) > 1
    results = map_distributed(_read_source, tasks) if is_distributed else map(_read_source, tasks)
    step = "Reading inputs" if tasks else None
    for key, result in iterate_with_progress(zip(pending, results, strict=True), step, len(tasks)):
        write = partial(_save_source, *result)
        artifacts[key] = store.build_artifact(f"read-{key}", key, READ_ALGORITHM_VERSION, write)
    for key in set(keys) - artifacts.keys():
        artifacts[key] = store.adopt_artifact(f"read-{key}", key, READ_ALGORITHM_VERSION)
    return [artifacts[key] for key in keys]


def _read_source(task: tuple[Path, ReadOptions, Path | None]) -> tuple[Detections, Previews]:
    path, options, image_path = task
    detections = read_detections(path, options, image_path)
    raw_path = get_raw_image_path(path, image_path, "segmented" in detections.table)
    if not len(detections) or raw_path is None:
        return detections, Previews([])
    frames_by_movie = detections.table.groupby("movie", sort=False)["frame"]
    frame_ranges = {str(movie): (frames.min(), frames.max()) for movie, frames in frames_by_movie}
    with RawImages(raw_path, options, frame_ranges) as raw_images:
        return detections, create_previews(raw_images, frame_ranges)


def _save_source(detections: Detections, previews: Previews, directory: Path) -> None:
    files.save_table(directory, "objects", detections.table)
    files.save_polygons(directory, detections.polygons)
    metadata = SourceMetadata(
        objects=len(detections),
        movies=detections.table["movie"].unique().tolist(),
        segmented="segmented" in detections.table,
        notes=list(detections.notes),
    )
    files.save_metadata(directory, metadata)
    schemas.PREVIEWS.save(directory, previews)


def _build_sources(
    store: Store, candidates: list[SourceCandidate], artifacts: list[Artifact]
) -> list[Source]:
    """Return the sources with unique movie names. User work refers to these, so they persist."""
    names: dict[tuple[Path, str], str] = {}
    movies_by_source = [
        files.load_metadata(store.get_directory(artifact))["movies"] for artifact in artifacts
    ]
    for candidate, movies in zip(candidates, movies_by_source, strict=True):
        previous = candidate.origin.movies if candidate.origin else {}
        origin = candidate.origin
        if (
            origin
            and len(movies) == len(previous)
            and previous.keys().isdisjoint(movies)
            and compute_digest_as(store, candidate, origin) == origin.digest
        ):
            # Readers name movies after their file or directory, which was renamed.
            previous = dict(zip(movies, previous.values(), strict=True))
        names |= {(candidate.path, name): previous[name] for name in movies if name in previous}
    used_names = set(names.values())
    all_movies = [
        (candidate.path, name)
        for candidate, movies in zip(candidates, movies_by_source, strict=True)
        for name in movies
    ]
    for movie, name in zip(all_movies, make_movie_names_unique(all_movies), strict=True):
        if movie not in names:
            while name in used_names:
                name += "+"
            names[movie] = name
            used_names.add(name)
    return [
        Source(
            **{name: getattr(candidate.entry, name) for name in SourceEntry.model_fields},
            stat_signature=candidate.stat_signature,
            digest=candidate.digest,
            artifact=artifact,
            movies={name: names[candidate.path, name] for name in movies},
        )
        for candidate, artifact, movies in zip(candidates, artifacts, movies_by_source, strict=True)
    ]


def _describe_overridden_options(sources: list[Source], settings: Settings) -> list[str]:
    return [
        f"--{name.replace('_', '-')} {value} does not hold for the {count:,} inputs that have "
        "their own, from a sample sheet or from add."
        for name, value in select_changed_settings(settings, ReadOptions.model_fields).items()
        if (count := sum(source.options.get(name, value) != value for source in sources))
    ]


def _describe_mixed_segmentation(store: Store, sources: list[Source]) -> list[str]:
    versions = {source.artifact.algorithm_version for source in sources}
    if len(versions) > 1:
        segmented = (s for s in sources if load_source_metadata(store, s)["segmented"])
        versions = {source.artifact.algorithm_version for source in segmented}
    if len(versions) <= 1:
        return []
    return [
        f"{WARNING_PREFIX}some movies were segmented by an older release, so their outlines "
        "differ from the others'. To segment all alike, run: shapespace update STUDY --refit"
    ]
