"""`Study`: everything that the commands do."""

import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from shapespace.analysis.regions.geometric import DrawnRegion
from shapespace.analysis.turns.model import StateModel
from shapespace.analysis.turns.states import match_labels
from shapespace.core.errors import InputError
from shapespace.edits.model import DrawRegionStep, Edit, RemoveRegionStep, StateModelStep, UserWork
from shapespace.io.state_labels import read_state_labels
from shapespace.settings import (
    AddOptions,
    PlacementSettings,
    Settings,
    validate_options,
)
from shapespace.study.corrections import Corrections
from shapespace.study.demo import create_demo_study
from shapespace.study.exports import export_results
from shapespace.study.listing import list_changed_inputs
from shapespace.study.objects import build_label_table
from shapespace.study.pipeline import run_pipeline
from shapespace.study.results import StudyResults
from shapespace.study.signatures import InputPaths, PathLike, SettingsKeywords
from shapespace.study.stages import RESULT_COLUMNS, create_drawn_regions
from shapespace.study.storage.history import compute_history_key
from shapespace.study.storage.manifest import StudyInput, read_manifest_json
from shapespace.study.storage.store import REPORT_NAME, Store, open_transaction
from shapespace.study.summary import StudyInfo, summarise_study

if TYPE_CHECKING:
    from shapespace.segmentation.network import NetworkSegmenter


def _get_study_type() -> type[Study]:
    return Study


class Study(StudyResults):
    """An analysis stored in a directory: its settings, outlines, map, tables and report.

    Create one with `run` or `demo`, and reopen it with `open`.
    """

    @classmethod
    def open(cls, folder: PathLike) -> Self:
        """Open a stored study, without changing it. Its inputs need not exist.

        Parameters
        ----------
        folder : path-like
            The study's directory.

        Returns
        -------
        Study

        Raises
        ------
        StudyError
            If the directory is not a study, or has a newer format.
        """
        return cls.from_store(Store.open_read_only(Path(folder).absolute()))

    @SettingsKeywords(Settings, _get_study_type).declare_run
    @classmethod
    def run(
        cls,
        inputs: InputPaths,
        folder: PathLike,
        *,
        saved_map: PathLike | None = None,
        **settings: Any,
    ) -> Self:
        """Analyse the inputs, and store the results and the report.

        Parameters
        ----------
        inputs : path-like or iterable of path-like
            A sample sheet; or movies, masks or outlines, as files or directories.
        folder : path-like
            A new or empty directory, or a study of these inputs, whose user work is kept.
        saved_map : path-like, optional
            A ``.shapemap`` file to place the shapes on, instead of fitting a map.
        **settings
            The options of ``shapespace run``, such as ``pixel_size=0.65`` (µm).

        Returns
        -------
        Study

        Raises
        ------
        InputError
            If an input or a setting is invalid.
        StudyError
            If ``folder`` holds other files, or user work on other inputs.
        """
        validated = validate_options(Settings, settings)
        with open_transaction(Path(folder)) as store:
            locations = map(store.create_location, _list_paths(inputs))
            study_inputs = [StudyInput(location=location) for location in locations]
            saved_map_path = Path(saved_map) if saved_map else None
            run_pipeline(store, study_inputs, validated, "run", saved_map_path=saved_map_path)
        return cls.open(folder)

    @classmethod
    def demo(cls, folder: PathLike, *, seed: int = 0) -> Self:
        """Simulate an experiment, and analyse it from its pixels.

        Parameters
        ----------
        folder : path-like
            A new or empty directory, or an earlier demo.
        seed : int
            Seed of the simulation.

        Returns
        -------
        Study

        Raises
        ------
        StudyError
            If ``folder`` holds anything else.
        """
        create_demo_study(Path(folder), seed)
        return cls.open(folder)

    @SettingsKeywords(Settings, _get_study_type).declare_update
    def update(self, *, refit: bool = False, **settings: Any) -> Self:
        """Recompute what user work, changed inputs or new settings have made stale.

        Inputs that no longer exist count as unchanged.

        Parameters
        ----------
        refit : bool
            Fit the map again. Otherwise it is kept and changed shapes are placed on it, unless one
            of its settings changes.
        **settings
            The settings to change, as for `run`. None unsets an optional one.

        Returns
        -------
        Study
            This object, with the new results.

        Raises
        ------
        InputError
            If an input or a setting is invalid.
        StudyError
            If another program is changing the study, or a file of it cannot be rebuilt.
        """
        with self._open_transaction() as store:
            manifest = store.manifest
            changed = manifest.settings.replace(**settings)
            run_pipeline(
                store, manifest.inputs, changed, "update", refit=refit, simulated=manifest.simulated
            )
        return self

    @SettingsKeywords(AddOptions, _get_study_type).declare_add
    def add(
        self,
        inputs: InputPaths,
        *,
        condition: str | None = None,
        replicate: str | None = None,
        **options: Any,
    ) -> Self:
        """Place the shapes of more inputs on the map, which does not change.

        Parameters
        ----------
        inputs : path-like or iterable of path-like
            As for `run`. One that the study already has, also at a new path, is not added twice.
        condition, replicate : str, optional
            Of these inputs.
        **options
            Reading options, such as ``pixel_size``, for these inputs alone; and ``placement`` and
            ``n_neighbours``, which apply to all placed shapes.

        Returns
        -------
        Study
            This object, with the new results.

        Raises
        ------
        InputError, StudyError
            As for `update`.
        """
        validated = validate_options(AddOptions, options)
        options = {name: getattr(validated, name) for name in options}
        placement = {n: options.pop(n) for n in PlacementSettings.model_fields if n in options}
        columns = {"condition": condition, "replicate": replicate}
        columns = {name: value for name, value in columns.items() if value is not None}
        with self._open_transaction() as store:
            manifest = store.manifest
            # An input that the study has takes the new options, so the command can be repeated.
            inputs_by_path = {store.resolve_path(item.location): item for item in manifest.inputs}
            for location in map(store.create_location, _list_paths(inputs)):
                path = store.resolve_path(location)
                previous = inputs_by_path.get(path, StudyInput(location=location))
                inputs_by_path[path] = StudyInput(
                    location=location,
                    options=previous.options | options,
                    columns=previous.columns | columns,
                )
            settings = manifest.settings.replace(**placement)
            all_inputs = list(inputs_by_path.values())
            run_pipeline(store, all_inputs, settings, "add", simulated=manifest.simulated)
        return self

    def draw_region(
        self, name: str, vertices: ArrayLike, *, coordinates: tuple[int, int] = (1, 2)
    ) -> None:
        """Save a polygon on the map as a region. After `update`, ``in_NAME`` marks its shapes.

        Parameters
        ----------
        name : str
            It replaces any region of this name.
        vertices : array_like, shape (n_vertices, 2)
            In units of the two coordinates.
        coordinates : tuple of int
            The two coordinates, counted from 1.

        Raises
        ------
        InputError
            If the polygon encloses nothing, or the map lacks those coordinates.
        """
        region = DrawnRegion(name, np.asarray(vertices, float).tolist(), *coordinates)
        region.contains(self.coordinates[:1])
        step = DrawRegionStep(
            name=name,
            vertices=region.vertices,
            x_coordinate=region.x_coordinate,
            y_coordinate=region.y_coordinate,
            map_id=self.map_id,
        )
        self._refresh_corrections().record_edit(Edit.from_step(step, f"Draw region {name}"))

    def remove_region(self, name: str) -> None:
        """Delete a drawn region.

        Parameters
        ----------
        name : str
            The region's name.

        Raises
        ------
        InputError
            If there is no such region.
        """
        corrections = self._refresh_corrections()
        if name not in corrections.user_work.regions:
            raise InputError(f"There is no drawn region {name!r}.")
        corrections.record_edit(
            Edit.from_step(RemoveRegionStep(name=name), f"Delete region {name}")
        )

    def label_states(self, states: Mapping[int | str, str | None]) -> None:
        """Label shapes with states. `update` then trains the state model on all labels.

        Parameters
        ----------
        states : mapping
            ``shape_id``: the state's name, or None to remove the label.

        Raises
        ------
        InputError
            If a ``shape_id`` to label is not in ``study.shapes``.
        """
        states_by_id = {str(shape_id): state for shape_id, state in states.items()}
        labelled_ids = pd.Index([shape_id for shape_id, state in states_by_id.items() if state])
        if len(unknown_ids := labelled_ids.difference(self._included_ids)):
            raise InputError(
                f"states contains shape_id {unknown_ids[0]}, which is not in study.shapes "
                "(unknown or excluded)."
            )
        self._refresh_corrections().record_labels(states_by_id)

    def import_labels(self, path: PathLike) -> int:
        """Label shapes from a table.

        Parameters
        ----------
        path : path-like
            A table with ``state``, and ``movie``, ``track`` and ``frame`` or ``shape_id``.

        Returns
        -------
        int
            The number of its rows that match no included shape.

        Raises
        ------
        InputError
            If the table cannot be read.
        """
        table = read_state_labels(Path(path))
        codes, names, unmatched_count = match_labels(self.shapes, table, self.settings.event)
        pairs = zip(self.shapes["shape_id"], codes, strict=True)
        self.label_states({shape_id: names[code] for shape_id, code in pairs if code >= 0})
        return unmatched_count

    def use_state_model(self, path: PathLike | None) -> None:
        """Decode states with a model that another study exported.

        Parameters
        ----------
        path : path-like or None
            The model's JSON file. None returns to training a model in this study.

        Raises
        ------
        InputError
            If the file is invalid, or the model belongs to another map.
        """
        model = StateModel.from_json(Path(path).read_bytes(), source=str(path)) if path else None
        if model:
            model.require_map(self.map_id)
        step = StateModelStep(state_model_json=model.to_json() if model else None)
        description = "Import a state model" if model else "Remove the imported state model"
        self._refresh_corrections().record_edit(Edit.from_step(step, description))

    def train_segmenter(
        self,
        *,
        initial_model: PathLike | None = "auto",
        max_seconds: float = 180,
        random_state: int = 0,
        device: str | None = None,
    ) -> "NetworkSegmenter":  # noqa: UP037  # quoted, since inspect.signature evaluates it
        """Train a segmenter on the frames marked by ``corrections.verify``. Requires PyTorch.

        The study does not change. ``update(segmenter=model)`` applies the model to all movies.

        Parameters
        ----------
        initial_model : path-like or None
            As for `train_segmenter`. ``"auto"`` is the study's network, or else the built-in one.
            If the study's network was trained on these frames, it is the one that it started from.
        max_seconds, random_state, device
            As for `train_segmenter`.

        Returns
        -------
        NetworkSegmenter

        Raises
        ------
        InputError
            If no cell is verified, a verified frame has no raw image, or PyTorch is missing.
        """
        from shapespace.study.training import train_study_segmenter  # ONNX is slow to import

        return train_study_segmenter(self, initial_model, max_seconds, random_state, device)

    def list_drawn_regions(self, *, stale: bool = False) -> list[DrawnRegion]:
        """List the drawn regions, including those that await an `update`.

        Parameters
        ----------
        stale : bool
            List those drawn on an earlier map instead of those on this one.

        Returns
        -------
        list of DrawnRegion
        """
        return create_drawn_regions(self._read_user_work().select_regions(self.map_id, stale=stale))

    def info(self) -> StudyInfo:
        """Summarise the study, as ``shapespace info --json`` does.

        Returns
        -------
        dict
            JSON-compatible counts, findings, settings and versions.
        """
        return summarise_study(self, self._read_user_work(), self.list_changed_inputs())

    def export(self, table: str, path: PathLike, *, overwrite: bool = False) -> None:
        """Write a table or another result to a file.

        Parameters
        ----------
        table : str
            Such as "shapes", "outlines", "tracks", "map" or "figures".
        path : path-like
            Its suffix selects the format.
        overwrite : bool
            Replace an existing file even if it is not an unchanged earlier export.

        Raises
        ------
        InputError
            If the study has no such table, or ``path`` is an input or an unrelated file.
        """
        export_results(self, table, Path(path), overwrite=overwrite)

    def list_changed_inputs(self) -> list[str]:
        """List the inputs whose content has changed since they were read.

        Returns
        -------
        list of str
            Their file names. An input that no longer exists counts as unchanged.
        """
        return list_changed_inputs(self.runner.store, RESULT_COLUMNS)

    @cached_property
    def corrections(self) -> Corrections:
        """Exclude, merge, cut, draw, join, undo and so on. Call `update` afterwards."""
        return Corrections(self.runner)

    @property
    def state_labels(self) -> pd.DataFrame:
        """A row per labelled shape: ``shape_id``, ``movie``, ``track``, ``frame`` and ``state``."""
        corrections = self.corrections if self.corrections.is_current else Corrections(self.runner)
        tables = [
            build_label_table(corrections.objects(movie).query("reason == ''"), states)
            for movie in corrections.user_work.labels
            if (states := corrections.get_labels(movie))
        ]
        no_labels = build_label_table(self.outlines.table, {})
        return pd.concat(tables or [no_labels], ignore_index=True)

    @property
    def imported_state_model(self) -> StateModel | None:
        """The model given to `use_state_model`, if any."""
        model_json = self._read_user_work().state_model_json
        return StateModel.from_json(model_json) if model_json else None

    @property
    def has_unapplied_edits(self) -> bool:
        """Whether any user work awaits an `update`."""
        return compute_history_key(self._read_user_work()) != self.manifest.history_key

    @property
    def is_stale(self) -> bool:
        """Whether user work or an input has changed since the results were computed."""
        return self.has_unapplied_edits or bool(self.list_changed_inputs())

    @property
    def report(self) -> Path:
        """The path of the report."""
        return self.directory / REPORT_NAME

    def __repr__(self) -> str:
        return f"<Study {self.directory}>"

    @cached_property
    def _included_ids(self) -> pd.Index:
        return pd.Index(self.outlines.table["shape_id"].astype(str))

    def _read_user_work(self) -> UserWork:
        return UserWork(self.runner.store.read_history())

    def _refresh_corrections(self) -> Corrections:
        """Return `corrections`, after taking in what other programs have changed."""
        if not self.corrections.is_current:
            self._reload()
        return self.corrections

    def _reload(self) -> None:
        corrections = self.__dict__.get("corrections")
        self.__dict__ = type(self).open(self.directory).__dict__
        if corrections and corrections.is_current:
            self.corrections = corrections

    @contextmanager
    def _open_transaction(self) -> Iterator[Store]:
        """Lock the study and yield its store, then show the new results."""
        read_manifest_json(self.directory)  # A study that was deleted is not created again.
        with open_transaction(self.directory) as store:
            yield store
        self._reload()


def _list_paths(inputs: InputPaths) -> list[Path]:
    paths = [Path(inputs)] if isinstance(inputs, str | os.PathLike) else list(map(Path, inputs))
    if not paths:
        raise InputError("No input was given. Give at least one file or directory.")
    return paths
