"""The read-only interface to a study's results."""

from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Self, cast

import numpy as np
import pandas as pd

from shapespace.analysis.claims import adjust_results
from shapespace.analysis.designs import DesignAnalysis
from shapespace.analysis.dynamics.analysis import Dynamics
from shapespace.analysis.groups.conditions import ConditionComparison
from shapespace.analysis.regions.fidelity import Fidelity
from shapespace.analysis.regions.partition import AssignedRegions, FittedRegions
from shapespace.analysis.turns.result import TurnAnalysis
from shapespace.edits.model import UserWork
from shapespace.embedding.axes import AxisDescriptions
from shapespace.embedding.estimator import ShapeSpace
from shapespace.geometry.polygons import Polygons
from shapespace.ingest.previews import Preview
from shapespace.ingest.raw_images import RawImages
from shapespace.outlines.outlines import Outlines
from shapespace.report.findings import Finding, list_findings
from shapespace.settings import PlacementSettings, Settings
from shapespace.study import mapping, objects, sources, stages
from shapespace.study.runner import Stage, StageRunner
from shapespace.study.storage import files, schemas
from shapespace.study.storage.manifest import Manifest
from shapespace.study.storage.store import Store


class StudyResults:
    """One state of a study. Each result is loaded on first use.

    A derived result that is corrupt, or that an older release stored, is recomputed in a temporary
    directory. The study itself changes only with an update.
    """

    def __init__(self, manifest: Manifest, runner: StageRunner) -> None:
        self.manifest, self.runner = manifest, runner

    @classmethod
    def from_store(cls, store: Store) -> Self:
        """Return the committed results of a store that is not writable."""
        manifest = store.manifest
        user_work = UserWork(store.read_history()[: manifest.history_length])
        runner = StageRunner(store, manifest.sources, manifest.settings, user_work, manifest)
        return cls(manifest, runner)

    @property
    def directory(self) -> Path:
        """The study's directory."""
        return self.runner.store.directory

    @property
    def settings(self) -> Settings:
        """All settings that the results were computed with."""
        return self.manifest.settings

    @property
    def outlines(self) -> Outlines:
        """The included shapes."""
        return self.runner.load(stages.SHAPES)

    @cached_property
    def space(self) -> ShapeSpace:
        """The fitted map."""
        space = mapping.load_map(self.runner.get_directory(stages.MAP))
        space.set_params(**dict(self.settings.select(PlacementSettings)))
        return space

    @property
    def map_id(self) -> str:
        """The identifier that ties drawn regions and state models to this map."""
        return mapping.compute_map_id(self.space)

    @cached_property
    def scaled_outlines(self) -> Outlines:
        """The included shapes as the map compares them: at their size, with ``keep_size``."""
        return self.space.compared(self.outlines)

    @property
    def placement(self) -> pd.DataFrame:
        """A row per included shape: ``placed``, ``unlike_reference`` and its coordinates."""
        return self.runner.load(stages.PLACEMENT)

    @cached_property
    def coordinates(self) -> np.ndarray:
        """The coordinates of the included shapes, shape (n_shapes, n_components)."""
        return mapping.get_coordinates(self.placement)

    @cached_property
    def shapes(self) -> pd.DataFrame:
        """A row per included shape: identity, position, coordinates, features, regions, flags."""
        return stages.build_shapes_table(self.runner, stages.STAGES)

    @cached_property
    def excluded(self) -> pd.DataFrame:
        """A row per object that was read but excluded, with its ``reason``."""
        table = self.outlines.excluded.drop(columns=stages.INTERNAL_COLUMNS, errors="ignore")
        table.insert(1, "reason", table.pop("reason"))
        return table

    @cached_property
    def inputs(self) -> pd.DataFrame:
        """A row per file or directory: objects read and kept, notes on reading, and SHA-256."""
        included_counts = self.outlines.table["source"].value_counts()
        rows = []
        for index, source in enumerate(self.manifest.sources):
            metadata = sources.load_source_metadata(self.runner.store, source)
            rows.append(
                {
                    "file": source.location.relative or source.location.absolute,
                    "read": metadata["objects"],
                    "kept": int(included_counts.get(index, 0)),
                    "notes": metadata["notes"],
                    "sha256": source.digest,
                }
            )
        return pd.DataFrame(rows)

    @property
    def axes(self) -> AxisDescriptions:
        """Each coordinate's correlations with the features, its caption and its sample shapes."""
        return self.runner.load(stages.AXES)

    @property
    def partition(self) -> FittedRegions:
        """The grid, the self-organising map and the clusters, which can assign new shapes."""
        return self.runner.load(stages.PARTITION)

    @property
    def regions(self) -> AssignedRegions:
        """The fraction of shapes in each region, and its average shape."""
        return self.runner.load(stages.REGIONS)

    @property
    def fidelity(self) -> Fidelity:
        """How well the map and two features preserve the distances."""
        return self.runner.load(stages.FIDELITY)

    @property
    def comparison(self) -> ConditionComparison:
        """The contrasts between groups: overall, by region and by feature; the batch check."""
        return self.load_result(stages.COMPARISON)

    @property
    def dynamics(self) -> Dynamics:
        """Steps, tracks, events, passages, phases and forecasts."""
        return self.load_result(stages.DYNAMICS)

    @property
    def turns(self) -> TurnAnalysis:
        """The state model, the predicted turns and their scores."""
        return self.load_result(stages.TURNS)

    @property
    def design(self) -> DesignAnalysis:
        """The comparisons within strata, their interactions, and the trends along a dose."""
        return self.load_result(stages.DESIGN)

    @property
    def findings(self) -> list[Finding]:
        """The claims, then the exploratory results. Each has ``sentence`` and ``significant``."""
        return list_findings([self.comparison, self.dynamics, self.turns, self.design])

    @cached_property
    def orphaned_edits(self) -> pd.DataFrame:
        """A row per edit and track whose objects no longer exist, as after a new segmentation.

        The columns are the edit's ``number`` in the history and its ``kind`` ("correction" or
        "label"), ``movie``, ``track``, the first ``frame``, all ``frames``, the edit's
        ``description``, and the count of ``missing`` objects.
        """
        rows = [
            (number, kind, movie, track, min(frames, default=None), frames, text, len(frames))
            for kind, stage in (("correction", stages.SHAPES), ("label", stages.LABELS))
            for number, movie, track, frames, text in objects.load_orphans(
                self.runner.get_directory(stage)
            )
        ]
        columns = "number", "kind", "movie", "track", "frame", "frames", "description", "missing"
        table = pd.DataFrame(rows, columns=columns).astype({"track": "Int64", "frame": "Int64"})
        return table.sort_values("number", kind="stable", ignore_index=True)

    @property
    def versions(self) -> dict[str, str]:
        """Each library's version, or versions, that computed the results."""
        artifacts = [source.artifact for source in self.manifest.sources]
        artifacts += [self.runner.get_artifact(stage) for stage in stages.STAGES]
        versions: dict[str, dict[str, None]] = {}
        for artifact in artifacts:
            for library, version in artifact.versions.items():
                versions.setdefault(library, {})[version] = None
        return {library: ", ".join(distinct) for library, distinct in versions.items()}

    @property
    def previews(self) -> list[tuple[Preview, Polygons, np.ndarray]]:
        """The stored sample frames, each with its polygons and a mask of the included ones."""
        store = self.runner.store
        previews = [
            replace(preview, movie=source.movies[preview.movie])
            for source in self.manifest.sources
            for preview in schemas.PREVIEWS.load(store.get_directory(source.artifact)).frames
        ]
        if not previews:
            return []
        excluded_polygons = files.load_polygons(
            self.runner.get_directory(stages.SHAPES), "excluded-"
        )
        included_rows, excluded_rows = (
            table.groupby(["movie", "frame"]).indices
            for table in (self.outlines.table, self.excluded)
        )
        overlays, no_rows = [], np.empty(0, int)
        for preview in previews:
            frame_key = preview.movie, preview.frame
            included = self.outlines.polygons.take(included_rows.get(frame_key, no_rows))
            excluded = excluded_polygons.take(excluded_rows.get(frame_key, no_rows))
            polygons = Polygons.concat([included, excluded])
            overlays.append((preview, polygons, np.arange(len(polygons)) < len(included)))
        return overlays

    def load_result[Result](self, stage: Stage[Result]) -> Result:
        """Return the result of ``stage``, with any p-values adjusted across the whole study."""
        if "comparisons" not in stage.exports:
            return self.runner.load(stage)
        return cast("Result", self._adjusted_results[stage.name])

    @cached_property
    def _adjusted_results(self) -> dict[str, object]:
        results = {
            stage.name: self.runner.load(stage)
            for stage in stages.STAGES
            if "comparisons" in stage.exports
        }
        return dict(zip(results, adjust_results(list(results.values())), strict=True))

    def open_raw_images(self, movie: str) -> tuple[RawImages, str] | None:
        """Return the raw images that hold ``movie`` and its name among them, if they exist."""
        return sources.open_raw_images(
            self.runner.store, self.manifest.sources, self.settings, movie
        )
