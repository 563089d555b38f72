"""The stages from detections to outlines: ids and quality flags, corrections, and labels."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from shapespace.core.errors import InputError
from shapespace.core.parallel import split_range
from shapespace.core.progress import iterate_with_progress
from shapespace.core.resources import require_disk_space, require_memory
from shapespace.edits.model import LabelStep, NumberedEdit, Orphan, select_corrections
from shapespace.edits.replay import EditedState, apply_corrections, list_orphans_of_missing_movie
from shapespace.geometry.nodes import N_NODES
from shapespace.geometry.polygons import Polygons, measure_polygons
from shapespace.ingest.user_columns import prefix_column_name
from shapespace.io.tables.table import unify_spellings
from shapespace.outlines.outlines import Outlines, build_shape_table, compute_nodes
from shapespace.settings import QualityRules
from shapespace.study.storage import files
from shapespace.tracking import reasons
from shapespace.tracking.detections import Detections, concat_tables
from shapespace.tracking.quality import apply_quality_rules, validate_area_limits

type LabelSteps = Mapping[str, Sequence[tuple[NumberedEdit, LabelStep]]]

_POSITION_HASH_COLUMN = "mark"
_IDENTITY_COLUMNS = ("movie", "frame", "label", _POSITION_HASH_COLUMN)
_INTEGER_PATTERN = r"0|-?[1-9]\d{0,17}"
_MAX_BATCH_OBJECTS = 50_000
_MAX_BATCH_SOURCES = 50  # each source holds files open, and macOS allows 256
# In bytes, for the whole run: tables, and on disk the nodes too.
_MEMORY_PER_OBJECT = 3_000
_DISK_PER_OBJECT = 5_000


class SourceFiles(NamedTuple):
    """A source's stored detections, and what the study adds to them."""

    directory: Path  # of its artifact
    movies: dict[str, str]  # the reader's name for each movie: its name in the study
    columns: dict[str, str | None]  # from the sample sheet
    path: Path  # of the user's file, for messages

    def count_objects(self) -> int:
        """Return the number of detections."""
        return int(files.load_metadata(self.directory)["objects"])


class PreviousIds(NamedTuple):
    """The objects that a study had before an update, and the first id that it has never used."""

    objects: pd.DataFrame | None
    next_shape_id: int
    user_ids: Sequence[int]  # of outlines that the user created


class ResolvedLabels(NamedTuple):
    """The state labels, attached to objects."""

    states: dict[str, str]  # by shape_id
    orphans: list[Orphan]


def write_objects(
    directory: Path,
    sources: Sequence[SourceFiles],
    rules: QualityRules,
    previous: PreviousIds,
    reserved_columns: Collection[str],
) -> None:
    """Store the detections of all sources in one table, with ids and flags, before any edit.

    A column of an outline table that is among ``reserved_columns`` gets the prefix ``table_``.
    """
    tables = []
    for batch in _split_into_batches(sources):
        detections = Detections.concat([_load_source(sources[index], index) for index in batch])
        tables.append(apply_quality_rules(_add_position_hash(detections), rules).table)
    table = concat_tables(tables)
    for name in table.columns.intersection(list(reserved_columns)):
        table = table.rename(columns={name: prefix_column_name(name, "table_", table.columns)})
    for name in {"condition", "replicate"} & set(table):
        # Spellings are unified within each input table, but not yet between inputs.
        codes, values = pd.factorize(table[name])
        table[name] = pd.array(unify_spellings(values), "string").take(codes, allow_fill=True)
    validate_area_limits(table, rules)
    table["shape_id"], next_shape_id = assign_shape_ids(table, previous)
    files.save_table(directory, "objects", table)
    files.save_metadata(directory, {"next_shape_id": next_shape_id})


def load_previous_ids(directory: Path | None, user_ids: Sequence[int]) -> PreviousIds:
    """Read the ids in the directory of an ``objects`` or ``shapes`` artifact, if there is one."""
    min_shape_id = max(user_ids, default=-1) + 1
    if directory is None:
        return PreviousIds(None, min_shape_id, user_ids)
    next_shape_id = max(files.load_metadata(directory).get("next_shape_id", 0), min_shape_id)
    return PreviousIds(files.load_table(directory, "objects"), next_shape_id, user_ids)


def assign_shape_ids(objects: pd.DataFrame, previous: PreviousIds) -> tuple[pd.Series, int]:
    """Return each object's ``shape_id``, and the first number that has never been used.

    An object that the study already had keeps its id. A new one takes the id that its source gave
    it if all ids of that source are free, and otherwise a new number. Ids are integers, unless the
    user's are text.
    """
    shape_ids = pd.Series(pd.NA, index=objects.index, dtype="string")
    used_ids = set(map(str, previous.user_ids))
    if previous.objects is not None:
        previous_ids = previous.objects["shape_id"].astype("string")
        columns = [name for name in _IDENTITY_COLUMNS if name in previous.objects]
        previous_keys = _get_identity_keys(previous.objects, columns).assign(shape_id=previous_ids)
        keys = _get_identity_keys(objects, columns)
        shape_ids = keys.merge(previous_keys, how="left")["shape_id"]
        used_ids.update(previous_ids if "shape_id" in objects else ())
    if "shape_id" in objects:
        unassigned = objects["shape_id"][shape_ids.isna()].dropna()
        for _, source_ids in unassigned.groupby(objects["source"]):
            if source_ids.is_unique and used_ids.isdisjoint(source_ids):
                shape_ids[source_ids.index] = source_ids
                used_ids.update(source_ids)
    numbers = shape_ids[shape_ids.str.fullmatch(_INTEGER_PATTERN, na=False)].astype(np.int64)
    first_id = max(previous.next_shape_id, int(numbers.max()) + 1 if len(numbers) else 0)
    is_new = shape_ids.isna()
    new_ids = pd.Series(first_id + np.arange(is_new.sum()), index=shape_ids.index[is_new])
    if len(numbers) + len(new_ids) == len(shape_ids):
        return pd.concat([numbers, new_ids]).sort_index(), first_id + len(new_ids)
    return shape_ids.fillna(new_ids.astype("string")), first_id + len(new_ids)


def load_objects(directory: Path, sources: Sequence[SourceFiles], indices: range) -> Detections:
    """Return the automatic detections of consecutive sources, from an ``objects`` artifact."""
    filters = [("source", ">=", indices.start), ("source", "<", indices.stop)]
    table = files.load_table(directory, "objects", filters).drop(columns=_POSITION_HASH_COLUMN)
    polygons = [files.load_polygons(sources[index].directory) for index in indices]
    return Detections(table, Polygons.concat(polygons))


def write_shapes(
    directory: Path,
    objects_directory: Path,
    sources: Sequence[SourceFiles],
    corrections: Sequence[NumberedEdit],
    min_frames: int,
) -> None:
    """Apply the corrections, and store the included outlines' nodes and the excluded polygons."""
    _require_resources(directory, sources)
    movies = {movie for source in sources for movie in source.movies.values()}
    orphans = [
        orphan
        for numbered in corrections
        if numbered.edit.movie is not None and numbered.edit.movie not in movies
        for orphan in list_orphans_of_missing_movie(numbered, numbered.edit.movie)
    ]
    tables, vertex_counts, excluded_polygons = [], [np.zeros(1, np.int64)], []
    batches = list(_split_into_batches(sources))
    with (
        files.open_array_writer(directory, "nodes", np.complex64, N_NODES) as append_nodes,
        files.open_array_writer(directory, "vertices", np.float64, 2) as append_vertices,
    ):
        for batch in iterate_with_progress(batches, "Resampling outlines", len(batches)):
            batch_movies = [movie for index in batch for movie in sources[index].movies.values()]
            detections, batch_orphans = apply_corrections(
                load_objects(objects_directory, sources, batch),
                select_corrections(corrections, batch_movies),
                min_frames,
            )
            orphans += batch_orphans
            tables.append(build_shape_table(detections))
            excluded_polygons.append(detections.polygons.take(~detections.kept))
            included_rows = np.flatnonzero(detections.kept)
            for span in split_range(len(included_rows), 16_384):
                chunk = detections.take(included_rows[span])
                append_nodes(compute_nodes(chunk.table, chunk.polygons))
                append_vertices(chunk.polygons.vertices)
                vertex_counts.append(chunk.polygons.vertex_counts)
    table = concat_tables(tables)
    _raise_if_no_shapes(table, [source.path for source in sources])
    files.save_table(directory, "objects", table)
    files.save_array(directory, "offsets", np.concatenate(vertex_counts).cumsum())
    files.save_polygons(directory, Polygons.concat(excluded_polygons), "excluded-")
    files.save_metadata(directory, {"orphans": orphans})


def load_outlines(directory: Path) -> Outlines:
    """Open a ``shapes`` artifact. Nodes and vertices stay on disk."""
    objects = files.load_table(directory, "objects")
    is_included = objects["reason"] == ""
    return Outlines(
        files.load_array(directory, "nodes"),
        objects[is_included].drop(columns="reason").reset_index(drop=True),
        files.load_polygons(directory),
        objects[~is_included].reset_index(drop=True),
    )


def load_orphans(directory: Path) -> list[Orphan]:
    """Return the orphans that a ``shapes`` or ``labels`` artifact lists."""
    return [Orphan(*values) for values in files.load_metadata(directory)["orphans"]]


def write_labels(
    directory: Path,
    objects_directory: Path,
    sources: Sequence[SourceFiles],
    corrections: Sequence[NumberedEdit],
    labels: LabelSteps,
) -> None:
    """Attach the state labels to the corrected objects, and store them by ``shape_id``."""
    states: dict[str, str] = {}
    orphans: list[Orphan] = []
    pending = dict(labels)
    for index, source in enumerate(sources):
        if movies := [movie for movie in source.movies.values() if movie in pending]:
            automatic = load_objects(objects_directory, sources, range(index, index + 1))
            state = EditedState(automatic, 1).apply_edits(select_corrections(corrections, movies))
            for movie in movies:
                movie_states, movie_orphans = state.resolve_labels(movie, pending.pop(movie))
                states |= movie_states
                orphans += movie_orphans
    for movie, steps in pending.items():
        for numbered, _ in steps:
            orphans += list_orphans_of_missing_movie(numbered, movie)
    files.save_metadata(directory, {"states": states, "orphans": orphans})


def load_labels(directory: Path) -> ResolvedLabels:
    """Open a ``labels`` artifact."""
    return ResolvedLabels(files.load_metadata(directory)["states"], load_orphans(directory))


def build_label_table(shapes: pd.DataFrame, states: Mapping[str, str]) -> pd.DataFrame:
    """Return shape_id, movie, track, frame and state of the labelled rows of ``shapes``."""
    labelled = shapes if states else shapes.iloc[:0]
    labelled = labelled[["shape_id", "movie", "track", "frame"]]
    return labelled.assign(state=labelled["shape_id"].astype(str).map(states)).dropna(
        subset="state"
    )


def _split_into_batches(sources: Sequence[SourceFiles]) -> Iterator[range]:
    """Yield ranges of source indices that are small enough to hold in memory at once."""
    start = object_count = 0
    for stop, source in enumerate(sources, start=1):
        object_count += source.count_objects()
        is_full = object_count >= _MAX_BATCH_OBJECTS or stop - start == _MAX_BATCH_SOURCES
        if is_full or stop == len(sources):
            yield range(start, stop)
            start, object_count = stop, 0


def _load_source(source: SourceFiles, index: int) -> Detections:
    """Return a source's detections under the study's movie names, with the sheet's columns."""
    table = files.load_table(source.directory, "objects")
    # An empty cell of the sheet leaves the value that the file itself gives.
    columns = {
        name: pd.array([value] * len(table), dtype="string")
        for name, value in source.columns.items()
        if value is not None or name not in table
    }
    detections = Detections(table, files.load_polygons(source.directory)).assign(**columns)
    return detections.assign(source=index, movie=table["movie"].map(source.movies))


def _add_position_hash(detections: Detections) -> Detections:
    # The position distinguishes an object from another that a new segmentation gives its label.
    measurements = measure_polygons(detections.polygons)
    centroids = pd.DataFrame(np.column_stack([measurements.x, measurements.y]).round(2))
    position_hash = pd.util.hash_pandas_object(centroids, index=False)
    return detections.assign(**{_POSITION_HASH_COLUMN: position_hash})


def _get_identity_keys(objects: pd.DataFrame, columns: list[str]) -> pd.DataFrame:
    keys = objects[columns]
    return keys.assign(duplicate_index=keys.groupby(columns, dropna=False).cumcount())


def _require_resources(directory: Path, sources: Sequence[SourceFiles]) -> None:
    object_count = sum(source.count_objects() for source in sources)
    vertex_bytes = sum((source.directory / "vertices.npy").stat().st_size for source in sources)
    operation = f"A study of {object_count:,} objects"
    hint = "Map a part of them, and use --map for the rest."
    require_memory(object_count * _MEMORY_PER_OBJECT, operation, hint)
    require_disk_space(vertex_bytes + object_count * _DISK_PER_OBJECT, directory, operation)


def _raise_if_no_shapes(objects: pd.DataFrame, paths: Sequence[Path]) -> None:
    reason_counts = objects["reason"].value_counts()
    if "" in reason_counts:
        return
    subject = paths[0] if len(paths) == 1 else f"the {len(paths)} inputs"
    if reason_counts.empty:
        raise InputError(
            f"No shapes in {subject}: it holds no cell or outline. Check the input, and any "
            "--frames or --channel."
        )
    causes = ", ".join(f"{count:,} {reason}" for reason, count in reason_counts.items())
    hint = "Lower --min-frames, or use --stills." if reasons.SHORT_TRACK in reason_counts else ""
    raise InputError(
        f"No shapes in {subject}: every object was excluded ({causes}). {hint}".strip()
    )
