"""Apply corrections to the automatic detections, and attach state labels to the result."""

import operator
from collections import deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from copy import copy
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

from shapespace.edits.anchors import SAME_CELL, SAME_OUTLINE, AnchorIndex
from shapespace.edits.model import (
    Anchor,
    ExclusionStep,
    FilterStep,
    LabelStep,
    NumberedEdit,
    Orphan,
    ReplaceStep,
    ResetStep,
    RetrackStep,
    Step,
    UserOutline,
    VerifyStep,
    group_orphans,
)
from shapespace.edits.overlap import compare_with_verified
from shapespace.geometry.polygons import PolygonMeasurements, Polygons, measure_polygons
from shapespace.tracking.detections import Detections
from shapespace.tracking.reasons import SHORT_TRACK
from shapespace.tracking.tracks import drop_short_tracks

EXCLUDED_BY_USER = "excluded by the user"
EXCLUDED_BY_FILTER = "outside the user's area filter"
EXCLUDED_BY_VERIFICATION = "not among the verified outlines"
REPLACEMENT_REASONS = {
    "merge": "merged by the user",
    "cut": "cut by the user",
    "draw": "redrawn by the user",
    "verify": "replaced by a verified outline",
}
USER_OUTLINE_LABELS = {"merge": "merged", "cut": "cut", "draw": "drawn", "verify": "verified"}
# Columns that a user outline does not inherit from the other objects of its movie.
_PER_OBJECT_COLUMNS = ("shape_id", "label", "frame", "source_track", "track", "parent", "reason")
_CACHED_STATE_COUNT = 16  # for undo to return to


class _Creation(NamedTuple):
    movie: str
    step: ReplaceStep | VerifyStep
    outline: UserOutline


class EditedState:
    """The columns of the detections that corrections change, as NumPy arrays.

    Rows are those of the automatic detections, then one per user outline. A track keeps its number
    when one of its outlines is excluded, so an edited track may have gaps.
    """

    def __init__(self, automatic: Detections, min_frames: int) -> None:
        table = automatic.table
        self.orphans: list[Orphan] = []
        self._automatic = automatic
        self._movie, movie_names = pd.factorize(table["movie"])
        self._movie_codes: dict[str, int] = {name: code for code, name in enumerate(movie_names)}
        self._movie_attributes = _get_movie_attributes(table)
        self._pixel_area = (table["pixel_width"] * table["pixel_height"]).to_numpy()
        self._min_frames = np.full(len(movie_names), min_frames)
        self._creations: list[_Creation] = []
        self._user_polygons = Polygons.from_list([])
        self._measurements = measure_polygons(automatic.polygons)
        # A user outline exists once its step is applied; an object is current until replaced.
        self._exists, self._is_current = np.ones((2, len(table)), bool)
        self._ignores_min_frames = np.zeros(len(table), bool)
        self._successor = np.full(len(table), -1)  # the user outline that shows the same cell
        self._reason = table["reason"].to_numpy(object)
        self._frame = table["frame"].to_numpy()
        self._track, self._parent = (
            table[name].to_numpy(np.int64, na_value=-1) for name in ("track", "parent")
        )
        self._index = AnchorIndex(self._movie, self._frame, self._measurements)

    def apply_edits(self, edits: Sequence[NumberedEdit]) -> Self:
        """Return the state after ``edits``, leaving this one unchanged."""
        steps = list(_iter_active_steps(edits, self._movie_codes))
        state = copy(self)
        state._append_rows(
            [
                _Creation(movie, step, outline)
                for _, movie, step in steps
                if isinstance(step, ReplaceStep | VerifyStep)
                for outline in step.outlines
            ]
        )
        unmatched: dict[tuple[int, str], list[Anchor]] = {}
        verifications = _group_verifications(steps)
        for numbered, movie, step in steps:
            anchors = state._apply_step(self._movie_codes[movie], step)
            if not isinstance(step, RetrackStep):
                # The effect of the step is part of the outlines that were verified after it.
                anchors = [
                    anchor
                    for anchor in anchors
                    if not any(
                        number > numbered.number and verified.contains_point(anchor.x, anchor.y)
                        for number, verified in verifications.get((movie, anchor.frame), ())
                    )
                ]
            if anchors:
                unmatched.setdefault((numbered.number, movie), []).extend(anchors)
        edits_by_number = {numbered.number: numbered for numbered in edits}
        state.orphans = self.orphans + [
            orphan
            for (number, movie), anchors in sorted(unmatched.items())
            for orphan in group_orphans(edits_by_number[number], movie, anchors)
        ]
        return state

    def build_detections(self) -> Detections:
        """Return the corrected detections, with short tracks excluded."""
        detections, rows = self._automatic, np.flatnonzero(self._exists)
        if len(rows) > len(detections):
            detections = Detections.concat([detections, self._build_user_detections()])
        detections = detections.assign(reason=self._reason[rows]).with_tracks(
            self._track[rows], self._parent[rows]
        )
        # User outlines go to the end of their movie.
        if (np.diff(self._movie[rows]) < 0).any():
            order = np.argsort(self._movie[rows], kind="stable")
            detections, rows = detections.take(order), rows[order]
        min_frames = np.where(self._ignores_min_frames, 1, self._min_frames[self._movie])
        return drop_short_tracks(detections, min_frames[rows])

    def resolve_labels(
        self, movie: str, steps: Sequence[tuple[NumberedEdit, LabelStep]]
    ) -> tuple[dict[str, str], list[Orphan]]:
        """Return the state of each labelled ``shape_id`` of a movie, and the orphaned labels.

        A label on a replaced outline passes to the outline that replaced it.
        """
        latest: dict[tuple[float, ...], tuple[NumberedEdit, Anchor, str | None]] = {}
        for numbered, step in steps:
            for anchor, state in zip(step.anchors, step.states, strict=True):
                identity = anchor.frame, anchor.x, anchor.y, anchor.area, anchor.duplicate_index
                latest.pop(identity, None)
                latest[identity] = numbered, anchor, state
        anchors = [anchor for _, anchor, _ in latest.values()]
        rows = self._find_current_rows(self._movie_codes[movie], anchors)
        shape_ids = np.concatenate(
            [
                self._automatic.table["shape_id"].to_numpy(object),
                np.array([creation.outline.shape_id for creation in self._creations], object),
            ]
        )
        states: dict[str, str | None] = {}
        unmatched: dict[int, tuple[NumberedEdit, list[Anchor]]] = {}
        for row, (numbered, anchor, state) in zip(rows.tolist(), latest.values(), strict=True):
            if row >= 0:
                states[str(shape_ids[row])] = state
            elif state:
                unmatched.setdefault(numbered.number, (numbered, []))[1].append(anchor)
        orphans = [
            orphan
            for numbered, unmatched_anchors in unmatched.values()
            for orphan in group_orphans(numbered, movie, unmatched_anchors)
        ]
        return {shape_id: state for shape_id, state in states.items() if state}, orphans

    def _find_current_rows(self, movie_code: int, anchors: Sequence[Anchor]) -> np.ndarray:
        """Return the row that now shows each anchored cell, following replacements, or -1."""
        rows = self._index.match_anchors(movie_code, anchors, self._exists, SAME_CELL)
        while (is_replaced := (rows >= 0) & ~self._is_current[rows]).any():
            rows[is_replaced] = self._successor[rows[is_replaced]]
        return rows

    def _append_rows(self, creations: list[_Creation]) -> None:
        """Add a row per user outline. Every column is copied, so earlier states stay valid."""

        def extend(column: np.ndarray, values: object) -> np.ndarray:
            return np.concatenate([column, np.full(len(creations), values, column.dtype)])

        self._next_user_row = len(self._frame)
        self._exists, self._is_current, self._ignores_min_frames = (
            extend(column, False)
            for column in (self._exists, self._is_current, self._ignores_min_frames)
        )
        self._track, self._parent, self._successor = (
            extend(column, -1) for column in (self._track, self._parent, self._successor)
        )
        self._reason = extend(self._reason, "")
        self._min_frames = self._min_frames.copy()
        if not creations:
            return
        polygons = Polygons.from_list(creation.outline.vertices for creation in creations)
        attributes = self._movie_attributes.loc[[creation.movie for creation in creations]]
        self._creations = self._creations + creations
        self._user_polygons = Polygons.concat([self._user_polygons, polygons])
        self._measurements = PolygonMeasurements(
            *map(extend, self._measurements, measure_polygons(polygons), strict=True)
        )
        self._movie = extend(self._movie, [self._movie_codes[c.movie] for c in creations])
        self._frame = extend(self._frame, [creation.step.frame for creation in creations])
        self._pixel_area = extend(
            self._pixel_area, attributes["pixel_width"] * attributes["pixel_height"]
        )
        self._index = AnchorIndex(self._movie, self._frame, self._measurements)

    def _apply_step(self, movie_code: int, step: Step) -> list[Anchor]:
        """Apply one step, and return its anchors that match no object."""
        if isinstance(step, FilterStep):
            self._apply_filter(movie_code, step)
        if isinstance(step, VerifyStep):
            self._apply_verification(movie_code, step)
        if not isinstance(step, ExclusionStep | RetrackStep | ReplaceStep):
            return []
        matches = self._index.match_anchors(
            movie_code, step.anchors, self._is_current, SAME_OUTLINE
        )
        rows = matches[matches >= 0]
        if isinstance(step, ReplaceStep):
            return self._apply_replacement(movie_code, step, rows)
        if isinstance(step, RetrackStep):
            self._apply_retrack(movie_code, rows, step.track)
        else:
            self._apply_exclusion(movie_code, step, rows)
        return [anchor for anchor, row in zip(step.anchors, matches, strict=True) if row < 0]

    def _apply_exclusion(self, movie_code: int, step: ExclusionStep, rows: np.ndarray) -> None:
        movie_rows = self._index.get_rows(movie_code)
        for end_frame, is_beyond in (step.before_frame, np.less), (step.after_frame, np.greater):
            if end_frame is not None:
                tracks = self._track[rows[self._frame[rows] == end_frame]]
                is_unseen = is_beyond(self._frame[movie_rows], end_frame)
                unseen = movie_rows[is_unseen & (self._reason[movie_rows] == "")]
                rows = np.append(rows, unseen[np.isin(self._track[unseen], tracks[tracks >= 0])])
        is_restore = step.action == "restore"
        self._ignores_min_frames[rows] = is_restore
        self._reason[rows] = "" if is_restore else EXCLUDED_BY_USER
        if is_restore:
            self._separate_duplicates(movie_rows, self._track[rows])

    def _apply_filter(self, movie_code: int, step: FilterStep) -> None:
        rows = self._index.get_rows(movie_code)
        area = self._measurements.area[rows] * self._pixel_area[rows]
        is_outside = (area < (step.min_area or 0)) | (area > (step.max_area or np.inf))
        is_included = self._exists[rows] & (self._reason[rows] == "")
        self._reason[rows[is_outside & is_included]] = EXCLUDED_BY_FILTER
        if step.min_frames is not None:
            self._min_frames[movie_code] = step.min_frames

    def _apply_retrack(self, movie_code: int, rows: np.ndarray, track: int) -> None:
        if not len(rows):
            return
        # After a new segmentation, the number may belong to another cell.
        movie_rows = self._index.get_rows(movie_code)
        other_rows = np.setdiff1d(movie_rows[self._track[movie_rows] == track], rows)
        self._renumber_rows(movie_rows, other_rows, max(track, self._track[movie_rows].max()) + 1)
        self._renumber_rows(movie_rows, rows, track)
        self._separate_duplicates(movie_rows, np.array([track]))

    def _renumber_rows(self, movie_rows: np.ndarray, rows: np.ndarray, track: int) -> None:
        """Move rows to ``track``. The parent follows a first frame, and daughters a last frame."""
        if not len(rows):
            return
        first, last = rows[self._frame[rows].argmin()], rows[self._frame[rows].argmax()]
        frames, tracks = self._frame[movie_rows], self._track[movie_rows]
        has_first_frame = self._frame[first] == frames[tracks == self._track[first]].min()
        has_last_frame = self._frame[last] == frames[tracks == self._track[last]].max()
        if has_last_frame and self._track[last] >= 0:
            self._parent[movie_rows[self._parent[movie_rows] == self._track[last]]] = track
        self._parent[rows] = self._parent[first] if has_first_frame else -1
        self._track[rows] = track

    def _separate_duplicates(self, movie_rows: np.ndarray, tracks: np.ndarray) -> None:
        """Give a new track to each included object whose track already has one in its frame."""
        rows = movie_rows[np.isin(self._track[movie_rows], tracks[tracks >= 0])]
        rows = rows[self._exists[rows] & (self._reason[rows] == "")]
        while len(rows):
            keys = np.array([self._frame[rows], self._track[rows]])
            # Of two objects, the restored one moves.
            order = np.lexsort((self._ignores_min_frames[rows], *keys))
            rows = rows[order][1:][~np.diff(keys[:, order]).any(axis=0)]
            offsets = np.unique(self._track[rows], return_inverse=True)[1]
            self._track[rows] = self._track[movie_rows].max() + 1 + offsets
            self._parent[rows] = -1

    def _apply_replacement(
        self, movie_code: int, step: ReplaceStep, rows: np.ndarray
    ) -> list[Anchor]:
        new_rows = self._allocate_rows(len(step.outlines))
        if len(set(rows)) < len(step.anchors):
            return step.anchors[:1]
        if not step.anchors and self._is_segmented(movie_code, anchor := self._locate(new_rows[0])):
            track_anchor = step.outlines[0].track_anchor
            return [anchor._replace(track=track_anchor.track if track_anchor else -1)]
        track_anchors = [outline.track_anchor for outline in step.outlines]
        track_rows = [
            self._find_current_rows(movie_code, [anchor])[0] if anchor else -1
            for anchor in track_anchors
        ]
        self._is_current[rows] = False
        self._reason[rows] = REPLACEMENT_REASONS[step.action]
        unmatched = []
        for row, track_row, track_anchor in zip(new_rows, track_rows, track_anchors, strict=True):
            if not self._join_track(movie_code, row, track_row):
                self._start_track(movie_code, row)
            if track_anchor and (track_row < 0 or self._track[row] != self._track[track_row]):
                # The outline lost its track: keep it despite min_frames, and report it.
                self._ignores_min_frames[row] = True
                unmatched.append(track_anchor._replace(frame=step.frame))
            self._exists[row] = self._is_current[row] = True
        if step.action != "cut":
            self._successor[rows] = new_rows[0]
        elif (track := self._track[rows[0]]) >= 0:
            self._successor[rows] = next(iter(new_rows[self._track[new_rows] == track]), -1)
        return unmatched

    def _apply_verification(self, movie_code: int, step: VerifyStep) -> None:
        """Restore the verified outlines, where a new segmentation has changed the region."""
        new_rows = self._allocate_rows(len(step.outlines))
        rows = self._index.get_rows(movie_code, step.frame)
        rows = rows[self._is_current[rows] & (self._measurements.area[rows] > 0)]
        centroids = self._measurements.x[rows], self._measurements.y[rows]
        is_inside = np.fromiter(map(step.contains_point, *centroids, strict=True), bool)
        identical, superseded, is_unverified = compare_with_verified(
            step,
            list(map(self._get_polygon, rows.tolist())),
            is_inside & (self._reason[rows] == ""),
        )
        self._reason[rows[is_unverified]] = EXCLUDED_BY_VERIFICATION
        superseded_rows = rows[[index for _, index in superseded]]
        self._is_current[superseded_rows] = False
        self._reason[superseded_rows] = REPLACEMENT_REASONS[step.action]
        outline_rows, is_created = new_rows.copy(), identical < 0
        outline_rows[~is_created] = rows[identical[~is_created]]
        self._exists[new_rows[is_created]] = self._is_current[new_rows[is_created]] = True
        self._ignores_min_frames[new_rows[is_created]] = True
        for outline_index, index in reversed(superseded):
            self._successor[rows[index]] = outline_rows[outline_index]
        for outline_index, row in enumerate(outline_rows.tolist()):
            track_rows = [rows[index] for other, index in superseded if other == outline_index]
            # The adjacent frame comes first, since a false merge often has a track of its own.
            if is_created[outline_index] and (anchor := step.outlines[outline_index].track_anchor):
                track_rows.insert(0, self._find_current_rows(movie_code, [anchor])[0])
            has_joined = any(self._join_track(movie_code, row, other) for other in track_rows)
            if is_created[outline_index] and not has_joined:
                self._start_track(movie_code, row)

    def _allocate_rows(self, count: int) -> np.ndarray:
        """Return the next ``count`` rows of those that `_append_rows` added."""
        self._next_user_row += count
        return np.arange(self._next_user_row - count, self._next_user_row)

    def _get_polygon(self, row: int) -> np.ndarray:
        user_row = row - len(self._automatic)
        return self._automatic.polygons[row] if user_row < 0 else self._user_polygons[user_row]

    def _join_track(self, movie_code: int, row: int, track_row: int) -> bool:
        """Give ``row`` the track of ``track_row``, and return whether it was available."""
        if track_row < 0 or self._has_frame(movie_code, track_row, self._frame[row]):
            return False
        self._track[row], self._parent[row] = self._track[track_row], self._parent[track_row]
        return True

    def _start_track(self, movie_code: int, row: int) -> None:
        if (max_track := self._track[self._index.get_rows(movie_code)].max()) >= 0:
            self._track[row] = max_track + 1

    def _locate(self, row: int) -> Anchor:
        geometry = self._measurements.take(np.array([row]))
        return Anchor(int(self._frame[row]), geometry.x[0], geometry.y[0], geometry.area[0])

    def _is_segmented(self, movie_code: int, anchor: Anchor) -> bool:
        """Return whether the segmentation now includes the cell that was drawn at ``anchor``."""
        (row,) = self._index.match_anchors(movie_code, [anchor], self._is_current, SAME_OUTLINE)
        return bool(row >= 0 and self._reason[row] == "")

    def _has_frame(self, movie_code: int, track_row: int, frame: int) -> bool:
        """Return whether the track of ``track_row`` includes an object in ``frame``."""
        rows = self._index.get_rows(movie_code, frame)
        rows = rows[self._exists[rows] & (self._track[rows] == self._track[track_row])]
        return bool(self._track[track_row] >= 0 and "" in self._reason[rows])

    def _build_user_detections(self) -> Detections:
        """Return a row for each user outline that exists, in the order of creation."""
        exists = self._exists[len(self._automatic) :]
        creations = [self._creations[index] for index in np.flatnonzero(exists)]
        table = self._automatic.table
        attributes = self._movie_attributes.loc[[c.movie for c in creations]].reset_index()
        flags: dict[str, object] = dict.fromkeys(table.select_dtypes(bool), False)
        shape_ids = pd.Series([creation.outline.shape_id for creation in creations])
        return Detections.from_polygons(
            self._user_polygons if exists.all() else self._user_polygons.take(exists),
            **flags | {"touching": [creation.step.action == "cut" for creation in creations]},
            **{name: attributes[name] for name in attributes},
            shape_id=shape_ids.astype(table["shape_id"].dtype),
            frame=[creation.step.frame for creation in creations],
            label=[USER_OUTLINE_LABELS[creation.step.action] for creation in creations],
        )


class ReplayCache:
    """Replays lists of corrections, resuming from a recent state whose edits are a prefix."""

    def __init__(self, automatic: Detections, min_frames: int) -> None:
        self._initial_state = EditedState(automatic, min_frames)
        self._recent: deque[tuple[Sequence[NumberedEdit], EditedState]] = deque(
            maxlen=_CACHED_STATE_COUNT
        )

    def replay_edits(self, edits: Sequence[NumberedEdit]) -> EditedState:
        """Return the state after ``edits``."""
        # A reset cancels steps that the states before it have already applied.
        min_length = max(
            (n for n, (_, edit) in enumerate(edits, 1) if isinstance(edit.steps[0], ResetStep)),
            default=0,
        )
        get_edit = operator.attrgetter("edit")
        prefixes = [
            (applied, state)
            for applied, state in self._recent
            if min_length <= len(applied) <= len(edits)
            and all(map(operator.is_, map(get_edit, applied), map(get_edit, edits), strict=False))
        ]
        applied, state = max(
            prefixes, key=lambda prefix: len(prefix[0]), default=((), self._initial_state)
        )
        if len(applied) < len(edits):
            state = state.apply_edits(edits[len(applied) :])
            self._recent.append((edits, state))
        return state


def apply_corrections(
    automatic: Detections, edits: Sequence[NumberedEdit], min_frames: int
) -> tuple[Detections, list[Orphan]]:
    """Return the corrected detections, with short tracks excluded, and the orphaned edits."""
    if not edits or not len(automatic):
        return drop_short_tracks(automatic, min_frames), []
    state = EditedState(automatic, min_frames).apply_edits(edits)
    return state.build_detections(), state.orphans


def list_orphans_of_missing_movie(numbered: NumberedEdit, movie: str) -> list[Orphan]:
    """Return the orphans of an edit whose ``movie`` is no longer in the study."""
    anchors: list[Anchor] = []
    for step in numbered.edit.steps:
        if isinstance(step, LabelStep) and step.movie == movie:
            anchors += [a for a, state in zip(step.anchors, step.states, strict=True) if state]
        elif isinstance(step, ReplaceStep):
            anchors += step.anchors[:1] or [Anchor(step.frame, 0, 0, 0)]
        elif isinstance(step, VerifyStep):
            anchors.append(Anchor(step.frame, 0, 0, 0))
        elif isinstance(step, ExclusionStep | RetrackStep):
            anchors += step.anchors
        elif isinstance(step, FilterStep):
            return [Orphan(numbered.number, movie, None, [], numbered.edit.description)]
    return group_orphans(numbered, movie, anchors)


def classify_objects(table: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    """Return masks of the corrected objects that a verification counts as cells, and as ignored.

    The rest, which the user excluded or replaced, is background.
    """
    reason = table["reason"]
    # An outline that is drawn in one frame only is alone in its track.
    is_lone_user_outline = table["label"].isin(USER_OUTLINE_LABELS.values()) & (
        reason == SHORT_TRACK
    )
    is_cell = np.asarray((reason == "") | is_lone_user_outline, bool)
    rejections = [EXCLUDED_BY_USER, EXCLUDED_BY_VERIFICATION, *REPLACEMENT_REASONS.values()]
    return is_cell, ~is_cell & ~np.asarray(reason.isin(rejections), bool)


def list_verifications(edits: Sequence[NumberedEdit]) -> dict[tuple[str, int], list[VerifyStep]]:
    """Return the verifications that no reset cancels, oldest first, by movie and frame."""
    grouped = _group_verifications(_iter_active_steps(edits, ()))
    return {key: [step for _, step in numbered_steps] for key, numbered_steps in grouped.items()}


def _group_verifications(
    steps: Iterable[tuple[NumberedEdit, str, Step]],
) -> dict[tuple[str, int], list[tuple[int, VerifyStep]]]:
    """Return each `VerifyStep` with the number of its edit, by movie and frame."""
    grouped: dict[tuple[str, int], list[tuple[int, VerifyStep]]] = {}
    for numbered, movie, step in steps:
        if isinstance(step, VerifyStep):
            grouped.setdefault((movie, step.frame), []).append((numbered.number, step))
    return grouped


def _iter_active_steps(
    edits: Sequence[NumberedEdit], movies: Collection[str]
) -> Iterator[tuple[NumberedEdit, str, Step]]:
    """Yield the edit, the movie and the step, for each step that no later reset cancels."""
    steps_by_movie: dict[str, list[tuple[NumberedEdit, Step]]] = {}
    for numbered in edits:
        for movie in movies if numbered.edit.movie is None else [numbered.edit.movie]:
            steps = steps_by_movie.setdefault(movie, [])
            for step in numbered.edit.steps:
                if not isinstance(step, ResetStep):
                    steps.append((numbered, step))
                elif step.frame is None:
                    steps.clear()
                else:
                    steps[:] = [
                        (earlier_edit, remainder)
                        for earlier_edit, earlier_step in steps
                        for remainder in _remove_frame(earlier_step, step.frame)
                    ]
    for movie, steps in steps_by_movie.items():
        yield from ((numbered, movie, step) for numbered, step in steps)


def _remove_frame(step: Step, frame: int) -> list[Step]:
    """Return what remains of ``step`` without its changes to the outlines of ``frame``."""
    if isinstance(step, ExclusionStep):
        anchors = [anchor for anchor in step.anchors if anchor.frame != frame]
        return [step.model_copy(update={"anchors": anchors})]
    return [] if isinstance(step, ReplaceStep | VerifyStep) and step.frame == frame else [step]


def _get_movie_attributes(table: pd.DataFrame) -> pd.DataFrame:
    """Return the values that all objects of a movie have in common, such as its calibration."""
    columns = table.select_dtypes(exclude=bool).drop(columns=list(_PER_OBJECT_COLUMNS))
    measurements = columns.filter(regex="^intensity_|_share$").columns
    movies = columns.drop(columns=measurements).groupby("movie")
    return movies.first().where(movies.nunique(dropna=False) == 1)
