"""Convert a study of format 1 to format 2, in memory.

Format 2 keeps the layout of the detections, the outlines, the map and its partition, so those
artifacts stay where they are. The analyses are dropped and recomputed. The corrections and the
annotations become one history.
"""

import hashlib
import json
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np
from pyarrow import parquet

from shapespace.core.errors import StudyError
from shapespace.edits.model import (
    Anchor,
    DrawRegionStep,
    Edit,
    HistoryEntry,
    LabelStep,
    ReplaceStep,
    StateModelStep,
    Step,
    UserWork,
    select_corrections,
)
from shapespace.edits.planning import EditPlanner
from shapespace.edits.replay import apply_corrections
from shapespace.geometry.polygons import Polygons, measure_polygons
from shapespace.settings import Settings
from shapespace.study.storage import files
from shapespace.study.storage.artifacts import (
    ARTIFACTS_DIRECTORY,
    compute_fingerprint,
    describe_artifact,
)
from shapespace.study.storage.history import compute_history_key, read_history
from shapespace.study.storage.manifest import Artifact, Manifest, Source
from shapespace.tracking.detections import Detections

_EDITS_NAME, _ANNOTATIONS_NAME = FORMAT_1_FILE_NAMES = "edits.jsonl", "annotations.json"
_DETECTION_FILES = ("facts.json", "objects.parquet", "offsets.npy", "vertices.npy")
# Stage name in format 1: its name in format 2, and files that it must have.
_RETAINED_STAGES = {
    "objects": ("objects", ("facts.json", "objects.parquet")),
    "shapes": (
        "shapes",
        (*_DETECTION_FILES, "nodes.npy", "excluded-offsets.npy", "excluded-vertices.npy"),
    ),
    "map": ("map", ("facts.json", "fitted.parquet", "nodes.npy", "weights.npy", "coordinates.npy")),
    "places": ("placement", ("places.parquet",)),
    "partition": ("partition", ("result.json",)),
}


def convert_manifest(directory: Path, stored: dict[str, Any]) -> Manifest:
    """Return the format-1 manifest ``stored`` in today's schema, with ``format_version`` 1."""

    def convert_artifact(name: str, required_files: tuple[str, ...]) -> Artifact:
        artifact_directory = directory / ARTIFACTS_DIRECTORY / name
        artifact = describe_artifact(artifact_directory, "", 1, stored["versions"])
        # Format 1 recorded no sizes or checksums. An impossible size marks a file as corrupt.
        for file_name in {*required_files, *artifact.files}:
            if not _is_readable(artifact_directory / file_name):
                artifact.files[file_name] = -1, None
        return artifact

    artifacts = {
        stage_name: convert_artifact(stored["parts"][old_name], required_files)
        for old_name, (stage_name, required_files) in _RETAINED_STAGES.items()
    }
    shapes_directory = directory / ARTIFACTS_DIRECTORY / artifacts["shapes"].name
    if (
        _is_readable(shapes_directory / "facts.json")
        and (files.load_metadata(shapes_directory)["orphans"])
    ):
        # Format 1 did not record the track and frames of an orphaned edit.
        del artifacts["shapes"], artifacts["placement"]
    sources = [
        source | {"part": convert_artifact(source["part"], (*_DETECTION_FILES, "previews.json"))}
        for source in stored["sources"]
    ]
    settings = {
        name: value for group in stored["settings"].values() for name, value in group.items()
    }
    entries = convert_history(directory, stored)
    is_current = stored["edits"] == _compute_format_1_key(directory)
    return Manifest(
        format_version=1,
        simulated=stored["simulated"],
        settings=Settings.model_validate(settings),
        inputs=stored["inputs"],
        notes=stored["notes"],
        history_length=len(entries),
        history_key=compute_history_key(UserWork(entries)) if is_current else "",
        sources=[Source.model_validate(source) for source in sources],
        artifacts=artifacts,
    )


def convert_history(directory: Path, stored: dict[str, Any]) -> list[HistoryEntry]:
    """Return the annotations of a format-1 study as history entries, then its corrections.

    In that order, undo and redo continue where they were.
    """
    corrections = read_history(directory / _EDITS_NAME)
    annotations = _read_annotations(directory)
    edits = [
        Edit.from_step(step, f"Draw region {step.name}")
        for step in convert_regions(annotations["regions"])
    ]
    if labels := annotations["labels"]:
        steps = list(_convert_labels(directory, stored, labels, UserWork(corrections)))
        edits.append(Edit(movie=None, description=f"Label {len(labels):,} outlines", steps=steps))
    if model_json := annotations["state_model"]:
        model_step = StateModelStep(state_model_json=model_json)
        edits.append(Edit.from_step(model_step, "Import a state model"))
    if not edits:
        return corrections
    modified = datetime.fromtimestamp((directory / _ANNOTATIONS_NAME).stat().st_mtime, UTC)
    time = modified.isoformat(timespec="seconds")
    return [*(HistoryEntry(time=time, event="edit", edit=edit) for edit in edits), *corrections]


def convert_regions(drawings: list[dict[str, Any]]) -> list[DrawRegionStep]:
    """Return the steps for the ``regions`` list of annotations or of a ``.shapemap`` file."""
    return [
        DrawRegionStep.model_validate(drawing["region"] | {"map_id": drawing["map_id"]})
        for drawing in drawings
    ]


def _read_annotations(directory: Path) -> dict[str, Any]:
    path = directory / _ANNOTATIONS_NAME
    defaults: dict[str, Any] = {"regions": [], "labels": {}, "state_model": None}
    try:
        return defaults | dict(json.loads(path.read_bytes())) if path.exists() else defaults
    except ValueError:
        raise StudyError(f"{path} is corrupt. Restore it from a backup.") from None


def _convert_labels(
    directory: Path, stored: dict[str, Any], labels: dict[str, str], corrections: UserWork
) -> Iterator[Step]:
    """Yield steps that anchor each labelled ``shape_id`` to the outline that has it."""
    pending: dict[str, str | None] = dict(labels)
    for detections in _iter_labelled_movies(directory, stored, set(labels), corrections):
        step = EditPlanner(detections, 0).plan_labels(pending)
        for shape_id in detections.table["shape_id"]:
            pending.pop(str(shape_id), None)
        yield step
    # An outline of an edit that is undone or orphaned can return, and its label with it.
    for edit in (entry.edit for entry in corrections.entries if entry.edit):
        for replacement in (step for step in edit.steps if isinstance(step, ReplaceStep)):
            for outline in replacement.outlines:
                if state := pending.pop(str(outline.shape_id), None):
                    size = measure_polygons(Polygons.from_list([outline.vertices]))
                    anchor = Anchor(replacement.frame, size.x[0], size.y[0], size.area[0])
                    yield LabelStep(movie=edit.movie or "", anchors=[anchor], states=[state])
    if pending:
        # Format 1 stored no position for these outlines, which are gone. They become orphans.
        anchors = [Anchor(-1, index, 0, 1) for index in range(len(pending))]
        yield LabelStep(movie="", anchors=anchors, states=list(pending.values()))


def _iter_labelled_movies(
    directory: Path, stored: dict[str, Any], shape_ids: set[str], corrections: UserWork
) -> Iterator[Detections]:
    """Yield the corrected detections of each movie that may hold one of ``shape_ids``."""
    artifacts_directory = directory / ARTIFACTS_DIRECTORY
    objects_directory = artifacts_directory / stored["parts"]["objects"]
    _require_readable(objects_directory / "objects.parquet")
    objects = files.load_table(objects_directory, "objects")
    labelled_movies = set(objects["movie"][objects["shape_id"].astype(str).isin(shape_ids)])
    labelled_movies |= {edit.movie for _, edit in corrections.corrections if edit.created_ids}
    for source_index, source in enumerate(stored["sources"]):
        for movie in sorted(labelled_movies.intersection(source["movies"].values())):
            table = objects[objects["source"] == source_index].reset_index(drop=True)
            for name in "vertices.npy", "offsets.npy":
                _require_readable(artifacts_directory / source["part"] / name)
            polygons = files.load_polygons(artifacts_directory / source["part"])
            automatic = Detections(table, polygons).take(np.asarray(table["movie"] == movie, bool))
            edits = select_corrections(corrections.corrections, [movie])
            yield apply_corrections(automatic, edits, 1)[0]


def _compute_format_1_key(directory: Path) -> str:
    """Return the fingerprint that format 1 stored as ``edits``, for the user work on disk."""
    path = directory / _EDITS_NAME
    entries, lines = read_history(path), path.read_bytes().splitlines() if path.exists() else []
    # Format 1 hashed each edit's JSON, which is the last value of its line.
    digests = {
        id(entry.edit): hashlib.sha256(line.partition(b'"edit":')[2][:-1]).hexdigest()
        for entry, line in zip(entries, lines, strict=False)
    }
    active_digests = [digests[id(edit)] for edit in UserWork(entries).active_edits]
    return compute_fingerprint(active_digests, _read_annotations(directory))


def _require_readable(path: Path) -> None:
    if not _is_readable(path):
        raise StudyError(
            f"{path} is missing or corrupt, and the study's state labels refer to it. Restore it "
            "from a backup."
        )


def _is_readable(path: Path) -> bool:
    """Return whether a file exists and its header or footer can be parsed."""
    try:
        match path.suffix:
            case ".npy":
                np.load(path, mmap_mode="r")
            case ".parquet":
                parquet.read_metadata(path)
            case ".json":
                json.loads(path.read_bytes())
    except OSError, ValueError, EOFError:
        return False
    return True
