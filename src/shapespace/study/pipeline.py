"""Bring a study up to date: read its sources, run every stage, and commit the result."""

import hashlib
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from shapespace.core.errors import InputError
from shapespace.edits.model import Edit, HistoryEntry, UserWork
from shapespace.settings import Settings
from shapespace.study import mapping, reporting
from shapespace.study.models import store_models
from shapespace.study.results import StudyResults
from shapespace.study.runner import Stage, StageRunner
from shapespace.study.sources import Command, read_sources
from shapespace.study.stages import MAP, PARTITION, PLACEMENT, RESULT_COLUMNS, STAGES
from shapespace.study.storage import schemas
from shapespace.study.storage.history import HISTORY_NAME, append_entry, compute_history_key
from shapespace.study.storage.manifest import Manifest, StudyInput
from shapespace.study.storage.store import Store


def run_pipeline(
    store: Store,
    inputs: Sequence[StudyInput],
    settings: Settings,
    command: Command,
    *,
    refit: bool = False,
    simulated: bool = False,
    saved_map_path: Path | None = None,
) -> None:
    """Update the study in ``store`` for these inputs and settings.

    The map is kept unless ``refit`` is set or one of its settings has changed. The command "run"
    refits too, unless it repeats the analysis of a study that holds user work.
    """
    entries = store.read_history()
    inputs, settings = store_models(store, inputs, settings)
    source_set = read_sources(
        store,
        inputs,
        settings,
        command=command,
        reserved_columns=RESULT_COLUMNS,
        refit=refit or (command == "run" and not entries),
        has_user_work=bool(entries),
    )
    previous, imported_entries = store.manifest, []
    try:
        if saved_map_path:
            saved_map = mapping.read_saved_map(saved_map_path)
            settings = mapping.apply_map_settings(settings, saved_map, saved_map_path)
            previous = _import_map(store, saved_map, saved_map_path, settings)
            imported_entries = _import_regions(saved_map, UserWork(entries))
        elif command == "run":
            refit = not (entries and source_set.is_unchanged and _has_fitted_map(store))
        user_work = UserWork([*entries, *imported_entries])
        runner = StageRunner(store, source_set.sources, settings, user_work, previous, refit=refit)
        runner.get_directory(MAP)
    except InputError:
        # These inputs make no study, so there is nothing to resume from.
        store.discard_unfinished()
        raise
    runner.get_directory(PARTITION)  # raises if this primary result is corrupt
    manifest = Manifest(
        simulated=simulated,
        settings=settings,
        inputs=source_set.inputs,
        notes=source_set.notes,
        history_length=len(user_work.entries),
        history_key=compute_history_key(user_work),
        sources=source_set.sources,
        artifacts={stage.name: runner.get_artifact(stage) for stage in STAGES},
    )
    for entry in imported_entries:
        append_entry(store.directory / HISTORY_NAME, entry)
    results = StudyResults(manifest, runner)
    report_html = reporting.render_study_report(results, store.final_directory.name)
    store.commit(manifest, report_html)


def _has_fitted_map(store: Store) -> bool:
    artifact = store.manifest.artifacts[MAP.name]
    return store.is_intact(artifact) and not mapping.is_imported_map(store.get_directory(artifact))


def _import_map(
    store: Store, saved_map: mapping.SavedMap, path: Path, settings: Settings
) -> Manifest:
    """Store a saved map and its partition, and return a manifest that has them as its results."""
    key = hashlib.sha256(path.read_bytes()).hexdigest()[:16]
    artifacts = dict(store.manifest.artifacts)
    for stage in PLACEMENT, PARTITION:
        artifacts.pop(stage.name, None)
    writers: dict[Stage[Any], Callable[[Path], None]] = {
        MAP: partial(mapping.write_map, space=saved_map.space)
    }
    if saved_map.partition:
        writers[PARTITION] = partial(schemas.PARTITION.save, record=saved_map.partition)
    for stage, write in writers.items():
        name = f"{stage.name}-{key}"
        artifact = store.manifest.artifacts.get(stage.name)
        if not (artifact and artifact.name == name and store.is_intact(artifact)):
            artifact = store.build_artifact(name, key, stage.algorithm_version, write)
        artifacts[stage.name] = artifact
    return Manifest(
        settings=settings.replace(**dict(saved_map.region_options)), artifacts=artifacts
    )


def _import_regions(saved_map: mapping.SavedMap, user_work: UserWork) -> list[HistoryEntry]:
    """Return history entries for the saved map's drawn regions whose names are not in use."""
    return [
        HistoryEntry.create("edit", Edit.from_step(step, f"Import region {step.name}"))
        for step in saved_map.drawn_regions
        if step.name not in user_work.regions
    ]
