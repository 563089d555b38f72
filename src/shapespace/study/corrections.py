"""Record user work in a study's history: corrections of outlines and tracks, and state labels."""

from collections.abc import Mapping
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from shapespace.core.errors import InputError, StudyError
from shapespace.edits.model import (
    Edit,
    FilterStep,
    HistoryEntry,
    ResetStep,
    Step,
    UserWork,
    select_corrections,
    split_history,
)
from shapespace.edits.planning import EditPlanner, Scope, ShapeId
from shapespace.edits.replay import EditedState, ReplayCache
from shapespace.outlines.outlines import build_shape_table
from shapespace.study.objects import load_objects
from shapespace.study.runner import StageRunner
from shapespace.study.stages import OBJECTS, SOURCES
from shapespace.study.storage import files
from shapespace.study.storage.history import HISTORY_NAME, append_entry, get_history_size
from shapespace.study.storage.manifest import Manifest
from shapespace.study.storage.store import open_transaction, read_manifest
from shapespace.tracking.detections import Detections


class Corrections:
    """The user's changes to the automatic result. Each is on disk when its method returns.

    Objects are named by ``shape_id``, and points are x, y in pixels. `objects` shows the effect at
    once; the map, tables and report follow with `Study.update`. State labels, drawn regions and an
    imported state model share this history, so `undo` reverts them too.

    Every method that changes the study raises InputError for an impossible edit, and StudyError if
    another program has changed the study since it was opened.
    """

    def __init__(self, runner: StageRunner) -> None:
        self._runner, self._directory = runner, runner.store.directory
        # Read before the entries, so that an entry appended in between makes this object outdated.
        self._history_size = get_history_size(self._directory)
        self.user_work = UserWork(runner.store.read_history())
        # Only the most recently used movie is held in memory.
        self._replay_caches: dict[str, ReplayCache] = {}
        self._detections: dict[str, tuple[EditedState, Detections]] = {}
        self._labels: dict[str, tuple[list[str], dict[str, str]]] = {}

    @property
    def revision(self) -> int:
        """The number of history entries that this object has seen."""
        return len(self.user_work.entries)

    @property
    def is_current(self) -> bool:
        """Whether no other program has edited the study or changed its objects."""
        return self._is_consistent_with(read_manifest(self._directory))

    @property
    def movies(self) -> list[str]:
        """All movies that have objects, included or not."""
        return list(self._source_indices)

    @property
    def history(self) -> pd.DataFrame:
        """A row per edit, oldest first. ``undone`` marks those that `redo` would restore."""
        active, undone = split_history(self.user_work.entries)
        rows = [
            (edit.movie, edit.description, index >= len(active))
            for index, edit in enumerate(active + undone[::-1])
        ]
        return pd.DataFrame(rows, columns=["movie", "description", "undone"])

    def get_detections(self, movie: str) -> Detections:
        """Return the objects and polygons of ``movie`` with all corrections applied."""
        state = self._replay_movie(movie)
        if movie not in self._detections or self._detections[movie][0] is not state:
            self._detections = {movie: (state, state.build_detections())}
        return self._detections[movie][1]

    def get_labels(self, movie: str) -> dict[str, str]:
        """Return the state of each labelled object of ``movie``, by ``shape_id`` as text."""
        steps = self.user_work.labels.get(movie)
        if not steps or movie not in self._source_indices:
            return {}
        edits = select_corrections(self.user_work.corrections, [movie])
        digests = [edit.digest for _, edit in (*edits, *(numbered for numbered, _ in steps))]
        if movie not in self._labels or self._labels[movie][0] != digests:
            self._labels[movie] = digests, self._replay_movie(movie).resolve_labels(movie, steps)[0]
        return self._labels[movie][1]

    def objects(self, movie: str) -> pd.DataFrame:
        """List the objects of a movie with all corrections applied.

        Parameters
        ----------
        movie : str
            One of `movies`.

        Returns
        -------
        pandas.DataFrame
            A row per object. ``reason`` is empty if it is included.
        """
        return build_shape_table(self.get_detections(movie))

    def exclude(self, shape_id: ShapeId, scope: Scope = "outline") -> None:
        """Exclude an outline. The rest of its track keeps its number.

        Parameters
        ----------
        shape_id : int or str
            The outline.
        scope : {"outline", "onward", "track"}
            Only this outline, its track from this frame on, or its whole track.
        """
        self.record_edit(self._plan_for(shape_id).plan_exclusion("exclude", shape_id, scope))

    def restore(self, shape_id: ShapeId, scope: Scope = "outline") -> None:
        """Include an outline that the user or a quality rule excluded.

        Parameters
        ----------
        shape_id : int or str
            The outline.
        scope : {"outline", "onward", "track"}
            As for `exclude`.
        """
        self.record_edit(self._plan_for(shape_id).plan_exclusion("restore", shape_id, scope))

    def merge(
        self, first: ShapeId, second: ShapeId, *, line: ArrayLike | None = None, onward: bool = True
    ) -> None:
        """Bridge two fragments of a cell. The result has the larger fragment's track.

        Parameters
        ----------
        first, second : int or str
            Two outlines of one frame.
        line : array_like, shape (n_points, 2), optional
            Where to bridge, in pixels. By default, where the fragments are closest.
        onward : bool
            Also merge them in every later frame that holds both tracks.
        """
        self.record_edit(self._plan_for(first).plan_merge(first, second, line, onward))

    def cut(self, shape_id: ShapeId, line: ArrayLike) -> None:
        """Cut touching cells apart. Each continues the track that leads into it.

        Parameters
        ----------
        shape_id : int or str
            The outline around the cells.
        line : array_like, shape (n_points, 2)
            The cut, in pixels. It starts and ends outside the outline.
        """
        self.record_edit(self._plan_for(shape_id).plan_cut(shape_id, line))

    def draw(
        self, movie: str, frame: int, vertices: ArrayLike, *, track: int | None = None
    ) -> None:
        """Add an outline.

        Parameters
        ----------
        movie : str
            One of `movies`.
        frame : int
            Counted from 0.
        vertices : array_like, shape (n_vertices, 2)
            In pixels.
        track : int, optional
            By default, the track that ends at this position in the previous frame.
        """
        self.record_edit(self._create_planner(movie).plan_drawing(frame, vertices, track))

    def redraw(self, shape_id: ShapeId, vertices: ArrayLike) -> None:
        """Replace an outline, keeping its track and its state label.

        Parameters
        ----------
        shape_id : int or str
            The outline to replace.
        vertices : array_like, shape (n_vertices, 2)
            The new outline, in pixels.
        """
        self.record_edit(self._plan_for(shape_id).plan_redraw(shape_id, vertices))

    def join(self, first: ShapeId, second: ShapeId) -> None:
        """Make one track of two.

        Parameters
        ----------
        first, second : int or str
            An outline of each track. One track must end just before the other starts.
        """
        self.record_edit(self._plan_for(first).plan_join(first, second))

    def split(self, shape_id: ShapeId) -> None:
        """Split a track.

        Parameters
        ----------
        shape_id : int or str
            The outline at which the new track starts.
        """
        self.record_edit(self._plan_for(shape_id).plan_split(shape_id))

    def rename(self, shape_id: ShapeId, track: int) -> None:
        """Renumber a track.

        Parameters
        ----------
        shape_id : int or str
            An outline of the track.
        track : int
            A number that is not in use in its movie.
        """
        self.record_edit(self._plan_for(shape_id).plan_rename(shape_id, track))

    def verify(self, movie: str, frame: int, rectangle: ArrayLike | None = None) -> None:
        """Mark the outlines of a frame as correct and complete, for `Study.train_segmenter`.

        They are stored, and replace whatever a new segmentation finds there. Outlines that the
        user excluded count as background; those that a rule excluded are ignored. `reset` and
        `undo` cancel a verification.

        Parameters
        ----------
        movie : str
            One of `movies`.
        frame : int
            Counted from 0.
        rectangle : tuple of float, optional
            ``(x_start, y_start, x_stop, y_stop)`` in pixels. Only this part of the frame is
            verified, with every outline that reaches into it.
        """
        self.record_edit(self._create_planner(movie).plan_verification(frame, rectangle))

    def filter(
        self,
        movie: str | None = None,
        *,
        min_area: float | None = None,
        max_area: float | None = None,
        min_frames: int | None = None,
    ) -> None:
        """Exclude outlines by area and tracks by length.

        Parameters
        ----------
        movie : str, optional
            By default, all movies.
        min_area, max_area : float, optional
            In µm², or px² if uncalibrated.
        min_frames : int, optional
            The length of the shortest track to keep.
        """
        limits = {"min_area": min_area, "max_area": max_area, "min_frames": min_frames}
        limits = {name: value for name, value in limits.items() if value is not None}
        if not limits or not all(0 < (value or 0) < np.inf for value in limits.values()):
            raise InputError("Give a positive min_area, max_area or min_frames.")
        if (min_area or 0) > (max_area or np.inf) or (min_frames or 0) % 1:
            raise InputError("min_area must be below max_area, and min_frames an integer.")
        if movie is not None:
            self._require_movie(movie)
        elif (min_area or max_area) and self._objects["length_unit"].nunique() > 1:
            raise InputError(
                "Some movies are in µm and others in pixels, so one limit on area cannot hold for "
                "all. Filter one movie at a time."
            )
        text = ", ".join(f"{name.replace('_', ' ')} {value:g}" for name, value in limits.items())
        step = FilterStep(min_area=min_area, max_area=max_area, min_frames=min_frames)
        description = f"Filter: {text}" if movie else f"Filter: {text} in all movies"
        self.record_edit(Edit.from_step(step, description, movie))

    def reset(self, movie: str, frame: int | None = None) -> None:
        """Cancel corrections. State labels stay.

        Parameters
        ----------
        movie : str
            One of `movies`.
        frame : int, optional
            Cancel only the corrections of this frame's outlines.
        """
        self._require_movie(movie)
        description = "Reset the movie" if frame is None else f"Reset frame {frame}"
        self.record_edit(Edit.from_step(ResetStep(frame=frame), description, movie))

    def undo(self) -> None:
        """Revert the last edit of any kind, or raise InputError if there is none."""
        if not self.user_work.active_edits:
            raise InputError("There is nothing to undo.")
        self._append_entry("undo")

    def redo(self) -> None:
        """Restore the edit that was last undone, or raise InputError if there is none."""
        if not split_history(self.user_work.entries)[1]:
            raise InputError("There is nothing to redo.")
        self._append_entry("redo")

    def record_labels(self, states: Mapping[str, str | None]) -> None:
        """Record one edit that gives each ``shape_id`` its state. Unknown ids are skipped."""
        states_by_movie: dict[str, dict[str, str | None]] = {}
        for shape_id, movie in self._find_movies(list(states)).items():
            states_by_movie.setdefault(movie, {})[shape_id] = states[shape_id] or None
        steps: list[Step] = [
            self._create_planner(movie).plan_labels(movie_states)
            for movie, movie_states in states_by_movie.items()
        ]
        if steps:
            names = set(states.values())
            outlines = f"{len(states):,} outline{'s' * (len(states) != 1)}"
            description = f"Label {outlines}" if any(names) else f"Unlabel {outlines}"
            if len(names) == 1 and any(names):
                description += f" as {names.pop()}"
            only_movie = next(iter(states_by_movie)) if len(steps) == 1 else None
            self.record_edit(Edit(movie=only_movie, description=description, steps=steps))

    def record_edit(self, edit: Edit) -> None:
        """Append ``edit`` to the history."""
        self._append_entry("edit", edit)

    @cached_property
    def _objects(self) -> pd.DataFrame:
        table = files.load_table(self._runner.load(OBJECTS), "objects")
        return table[["movie", "length_unit"]].set_index(table["shape_id"].astype("string"))

    @cached_property
    def _source_indices(self) -> dict[str, int]:
        sources = enumerate(self._runner.sources)
        return {movie: index for index, source in sources for movie in source.movies.values()}

    def _require_movie(self, movie: str) -> None:
        if movie not in self._source_indices:
            raise InputError(
                f"There is no movie {movie!r}. There are: {', '.join(self.movies[:10])}."
            )

    def _replay_movie(self, movie: str) -> EditedState:
        self._require_movie(movie)
        if movie not in self._replay_caches:
            index = self._source_indices[movie]
            automatic = load_objects(
                self._runner.load(OBJECTS), SOURCES.select(self._runner), range(index, index + 1)
            )
            automatic = automatic.take((automatic.table["movie"] == movie).to_numpy(bool))
            self._replay_caches = {movie: ReplayCache(automatic, self._runner.settings.min_frames)}
        edits = select_corrections(self.user_work.corrections, [movie])
        return self._replay_caches[movie].replay_edits(edits)

    def _find_movies(self, shape_ids: list[str]) -> dict[str, str]:
        """Return the movie of each of ``shape_ids`` that is in the study."""
        rows = self._objects.index.get_indexer(shape_ids)
        movies = self._objects["movie"].iloc[rows[rows >= 0]].to_dict()
        if missing_ids := set(shape_ids) - movies.keys():
            for _, edit in self.user_work.corrections:
                created_ids = missing_ids.intersection(map(str, edit.created_ids))
                movies |= dict.fromkeys(created_ids, edit.movie)
        return dict(movies)

    def _create_planner(self, movie: str) -> EditPlanner:
        next_automatic_id = files.load_metadata(self._runner.load(OBJECTS))["next_shape_id"]
        next_shape_id = max(next_automatic_id, max(self.user_work.created_ids, default=-1) + 1)
        return EditPlanner(self.get_detections(movie), next_shape_id)

    def _plan_for(self, shape_id: ShapeId) -> EditPlanner:
        if not (movies := self._find_movies([str(shape_id)])):
            raise InputError(f"There is no shape_id {shape_id} in this study.")
        return self._create_planner(movies[str(shape_id)])

    def _append_entry(
        self, event: Literal["edit", "undo", "redo"], edit: Edit | None = None
    ) -> None:
        entry = HistoryEntry.create(event, edit)
        size_before_migration = get_history_size(self._directory)
        with open_transaction(self._directory) as store:
            if store.was_migrated and size_before_migration == self._history_size:
                self._history_size = get_history_size(self._directory)
            if not self._is_consistent_with(store.manifest):
                raise StudyError(
                    f"{self._directory} was changed by another program or window, so this edit "
                    "was not made. Open the study again."
                )
            append_entry(self._directory / HISTORY_NAME, entry)
            self._history_size = get_history_size(self._directory)
        self.user_work = UserWork([*self.user_work.entries, entry])

    def _is_consistent_with(self, manifest: Manifest) -> bool:
        opened = self._runner.store.manifest
        return (
            OBJECTS.name in manifest.artifacts
            and manifest.artifacts[OBJECTS.name].name == opened.artifacts[OBJECTS.name].name
            and manifest.settings.min_frames == opened.settings.min_frames
            and get_history_size(self._directory) == self._history_size
        )
