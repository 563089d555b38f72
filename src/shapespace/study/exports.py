"""What can be exported from a study, and in which formats."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from platformdirs import user_cache_path

from shapespace.analysis.summaries import summarise_movies, summarise_replicates, summarise_tracks
from shapespace.core.errors import InputError
from shapespace.core.files import write_atomically
from shapespace.distance.pairwise import pairwise_distances
from shapespace.edits.model import UserWork
from shapespace.io.export.geff_graphs import write_geff
from shapespace.io.export.h5ad import write_h5ad
from shapespace.io.export.outlines import (
    write_geojson,
    write_imagej_rois,
    write_label_images,
    write_vertex_table,
)
from shapespace.io.export.tables import TABLE_SUFFIXES, write_table
from shapespace.io.files import is_zarr_node
from shapespace.outlines.outlines import Outlines
from shapespace.report.turn_summary import format_turn_summary
from shapespace.study.mapping import write_saved_map
from shapespace.study.reporting import write_figures
from shapespace.study.results import StudyResults
from shapespace.study.stages import PARTITION, STAGES
from shapespace.tracking.detections import concat_tables

type Writer = Callable[[StudyResults, Path], None]

_MAX_DISTANCE_TABLE_SHAPES = 5000


def _compute_distances(results: StudyResults) -> np.ndarray:
    settings = results.settings
    return pairwise_distances(
        results.outlines,
        metric=settings.metric,
        reflection=settings.reflection,
        keep_size=settings.keep_size,
    )


def _build_distance_table(results: StudyResults) -> pd.DataFrame:
    shape_ids = results.outlines.table["shape_id"]
    if len(shape_ids) > _MAX_DISTANCE_TABLE_SHAPES:
        raise InputError(
            f"A table of {len(shape_ids):,} × {len(shape_ids):,} distances is too large for most "
            "programs. Export it as .npy, whose rows and columns are in the order of the shapes "
            "table."
        )
    distances = pd.DataFrame(_compute_distances(results), columns=shape_ids.astype(str))
    return pd.concat([shape_ids, distances], axis=1)


def _list_stage_tables(name: str, results: StudyResults) -> list[pd.DataFrame]:
    """Return the table of each stage that declares the export ``name``."""
    stages = [stage for stage in STAGES if name in stage.exports]
    return [stage.exports[name](results.load_result(stage)) for stage in stages]


def _build_stage_table(name: str, results: StudyResults) -> pd.DataFrame:
    table = concat_tables(_list_stage_tables(name, results))
    if table.columns.empty:
        analysis = next(stage.name for stage in STAGES if name in stage.exports)
        raise InputError(
            f"Cannot export table={name!r}: the {analysis} analysis was skipped for these data. "
            "The report gives the reason."
        )
    return table


def _build_track_table(results: StudyResults) -> pd.DataFrame:
    table = summarise_tracks(results.shapes)
    for stage_table in filter(len, _list_stage_tables("tracks", results)):
        new_columns = stage_table.columns.difference(table.columns, sort=False)
        table = table.merge(stage_table[["movie", "track", *new_columns]], how="left")
    return table


def _write_state_model(results: StudyResults, path: Path) -> None:
    if results.turns.model is None:
        raise InputError(f"This study has no state model. {format_turn_summary(results.turns)}")
    path.write_text(results.turns.model.to_json(), encoding="utf-8")


def _write_map(results: StudyResults, path: Path) -> None:
    drawn_regions = UserWork(results.runner.store.read_history()).select_regions(results.map_id)
    partition_directory = results.runner.get_directory(PARTITION)
    write_saved_map(path, results.space, results.settings, partition_directory, drawn_regions)


def _create_outline_writers(
    write: Callable[[Outlines, Path], None], *suffixes: str
) -> dict[str, Writer]:
    return dict.fromkeys(suffixes, lambda results, path: write(results.outlines, path))


def _create_table_writers(build: Callable[[StudyResults], pd.DataFrame]) -> dict[str, Writer]:
    return dict.fromkeys(TABLE_SUFFIXES, lambda results, path: write_table(build(results), path))


# Export name: its writers by suffix. These draw on the whole study; stages declare the others.
EXPORTS: dict[str, dict[str, Writer]] = {
    "shapes": _create_table_writers(lambda results: results.shapes)
    | {
        ".h5ad": lambda results, path: write_h5ad(
            results.shapes, results.settings.model_dump(), path
        )
    },
    "tracks": _create_table_writers(_build_track_table)
    | _create_outline_writers(write_geff, ".geff"),
    "movies": _create_table_writers(lambda r: summarise_movies(r.shapes, r.excluded)),
    "replicates": _create_table_writers(lambda r: summarise_replicates(r.shapes, r.excluded)),
    "inputs": _create_table_writers(
        lambda r: r.inputs.assign(notes=r.inputs["notes"].map(" ".join))
    ),
    "excluded": _create_table_writers(lambda results: results.excluded),
    "outlines": _create_outline_writers(write_vertex_table, *TABLE_SUFFIXES)
    | _create_outline_writers(write_imagej_rois, ".zip")
    | _create_outline_writers(write_geojson, ".geojson")
    | _create_outline_writers(write_geff, ".geff")
    | _create_outline_writers(write_label_images, ".tif", ".tiff"),
    "distances": _create_table_writers(_build_distance_table)
    | {".npy": lambda results, path: np.save(path, _compute_distances(results))},
    "state-model": {".json": _write_state_model},
    "map": dict.fromkeys([".shapemap", ".npz"], _write_map),
    "figures": {".zip": write_figures},
}
EXPORTS |= {
    name: _create_table_writers(partial(_build_stage_table, name))
    for stage in STAGES
    for name in stage.exports
    if name not in EXPORTS
}


def export_results(results: StudyResults, table: str, path: Path, *, overwrite: bool) -> None:
    """Write one of `EXPORTS` in the format that the suffix of ``path`` names."""
    if (writers := EXPORTS.get(table.lower())) is None:
        raise InputError(f"There is no table {table!r}. Choose from: {', '.join(EXPORTS)}.")
    if (write := writers.get(path.suffix.lower())) is None:
        raise InputError(
            f"{path}: to export {table}, end the name in one of: {', '.join(writers)}."
        )
    if path.exists():
        _raise_if_protected(results, path, overwrite)
    path.parent.mkdir(parents=True, exist_ok=True)
    with write_atomically(path) as temporary_path:
        write(results, temporary_path)
    with suppress(OSError):
        receipt_path = _get_receipt_path(path)
        receipt_path.parent.mkdir(parents=True, exist_ok=True)
        receipt_path.touch()


def _raise_if_protected(results: StudyResults, path: Path, overwrite: bool) -> None:
    resolved_path = path.resolve()
    for location in results.manifest.list_locations():
        if resolved_path.is_relative_to(location.resolve_path(results.directory).resolve()):
            raise InputError(f"{path} is an input of this study. Export under another name.")
    if path.is_dir() and not (path.suffix.lower() == ".geff" and is_zarr_node(path)):
        raise InputError(f"{path} is a directory, so it was left as it is. Choose another name.")
    if (
        not overwrite
        and (path.is_dir() or path.stat().st_size)
        and not _get_receipt_path(path).exists()
    ):
        raise InputError(
            f"{path} exists and is not an unchanged earlier export, so it was left as it is. "
            "Choose another name, or replace it with --overwrite."
        )


def _get_receipt_path(path: Path) -> Path:
    """Return the empty file whose existence shows that we exported the content of ``path``."""
    digest = hashlib.sha256()
    for file_path in filter(Path.is_file, [path, *sorted(path.rglob("*"))]):
        with file_path.open("rb") as file:
            hashlib.file_digest(file, lambda: digest)
    return user_cache_path("shapespace") / "exports" / digest.hexdigest()
