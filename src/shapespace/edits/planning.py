"""Validate a user's request against the current state of a movie, and express it as an `Edit`."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from itertools import count
from typing import Literal

import numpy as np
import shapely
from numpy.typing import ArrayLike
from shapely.ops import nearest_points, split

from shapespace.core.errors import InputError
from shapespace.edits.anchors import AnchorIndex
from shapespace.edits.model import (
    Anchor,
    Edit,
    ExclusionStep,
    LabelStep,
    Rectangle,
    ReplaceAction,
    ReplaceStep,
    RetrackStep,
    Step,
    UserOutline,
    VerifyStep,
)
from shapespace.edits.overlap import compute_overlap, create_area
from shapespace.edits.replay import REPLACEMENT_REASONS, classify_objects
from shapespace.geometry.polygons import PolygonMeasurements, measure_polygons
from shapespace.tracking import reasons
from shapespace.tracking.detections import Detections

Scope = Literal["outline", "onward", "track"]
ShapeId = int | str

_SCOPE_NAMES = {"outline": "outline", "onward": "track from outline", "track": "track of outline"}
_INVALID_OUTLINE_REASONS = (reasons.CROSSES_ITSELF, reasons.TOO_MANY_VERTICES)
_VALID_NUMBERS = range(10**9)  # of frames and tracks
_BRIDGE_RADIUS = 3.0  # px around each end of a bridge
_MIN_COMPONENT_FRACTION = 0.02  # of the area; smaller components are drawing artefacts
_MAX_DRAWN_OVERLAP = 0.5  # with an existing outline, as a fraction of the smaller area
_MIN_PREDECESSOR_OVERLAP = 0.3


@dataclass(frozen=True, eq=False)
class EditPlanner:
    """Creates edits for one movie's corrected detections.

    New outlines get consecutive ids from ``next_shape_id``.
    """

    detections: Detections
    next_shape_id: int

    def plan_exclusion(
        self, action: Literal["exclude", "restore"], shape_id: ShapeId, scope: Scope
    ) -> Edit:
        """Return the edit that excludes or restores an outline, or part or all of its track."""
        if scope not in _SCOPE_NAMES:
            raise InputError(f"scope must be one of {', '.join(_SCOPE_NAMES)}, not {scope!r}.")
        row = self._get_editable_row(shape_id)
        rows = np.array([row]) if scope == "outline" else self._get_track_rows(row)
        if scope == "onward":
            rows = rows[self._frames[rows] >= self._frames[row]]
        # Invalid outlines keep their reason, so that no later restore can include them.
        is_invalid = self.detections.table["reason"].iloc[rows].isin(_INVALID_OUTLINE_REASONS)
        rows = rows[~is_invalid.to_numpy(bool)]
        if not len(rows):
            raise InputError(f"Outline {shape_id} is not a valid shape. Redraw it instead.")
        first, last = int(self._frames[rows].min()), int(self._frames[rows].max())
        extends_forward = action == "exclude" and scope != "outline"
        extends_backward = extends_forward and scope == "track"
        step = ExclusionStep(
            action=action,
            anchors=self._create_anchors(rows),
            before_frame=first if extends_backward and first == self._frames.min() else None,
            after_frame=last if extends_forward and last == self._frames.max() else None,
        )
        return self._create_edit(f"{action.capitalize()} {_SCOPE_NAMES[scope]} {shape_id}", [step])

    def plan_merge(
        self, first: ShapeId, second: ShapeId, line: ArrayLike | None, onward: bool
    ) -> Edit:
        """Return the edit that bridges two fragments; with ``onward``, in later frames too."""
        rows = self._get_editable_row(first), self._get_editable_row(second)
        if rows[0] == rows[1] or self._frames[rows[0]] != self._frames[rows[1]]:
            raise InputError("To merge, choose two different outlines of one frame.")
        # The larger fragment determines the track.
        body, fragment = sorted(rows, key=lambda row: -self._measurements.area[row])
        pairs = [(body, fragment, line)]
        if onward:
            bodies, fragments = self._get_later_rows(body), self._get_later_rows(fragment)
            pairs += [
                (row, fragments[frame], None)
                for frame, row in bodies.items()
                if fragments.get(frame, row) != row
            ]
        polygons = self.detections.polygons
        steps: list[Step] = []
        for shape_id, (body, fragment, bridge) in enumerate(pairs, start=self.next_shape_id):
            vertices = _bridge_outlines(polygons[body], polygons[fragment], bridge)
            outline = self._create_outline(shape_id, vertices, body)
            steps.append(self._create_replacement("merge", [body, fragment], [outline]))
        return self._create_edit(f"Merge outlines {first} and {second}", steps)

    def plan_cut(self, shape_id: ShapeId, line: ArrayLike) -> Edit:
        """Return the edit that cuts an outline along ``line``."""
        row = self._get_editable_row(shape_id)
        components = _cut_outline(self.detections.polygons[row], line)
        track_rows = self._find_predecessors(components, self._frames[row], row)
        continued = self._tracks[[track_row for track_row in track_rows if track_row is not None]]
        if None in track_rows and self._tracks[row] not in continued:
            track_rows[track_rows.index(None)] = row
        outlines = list(
            map(self._create_outline, count(self.next_shape_id), components, track_rows)
        )
        step = self._create_replacement("cut", [row], outlines)
        return self._create_edit(f"Cut outline {shape_id}", [step])

    def plan_redraw(self, shape_id: ShapeId, vertices: ArrayLike) -> Edit:
        """Return the edit that replaces an outline within its track."""
        row = self._get_editable_row(shape_id)
        outline = self._create_outline(self.next_shape_id, _clean_drawn_outline(vertices), row)
        step = self._create_replacement("draw", [row], [outline])
        return self._create_edit(f"Redraw outline {shape_id}", [step])

    def plan_drawing(self, frame: int, vertices: ArrayLike, track: int | None) -> Edit:
        """Return the edit that adds an outline to ``track``, or to the track that overlaps it."""
        cleaned = _clean_drawn_outline(vertices)
        if int(frame) not in _VALID_NUMBERS:
            raise InputError(f"Frames count from 0, so there is no frame {frame}.")
        area = create_area(cleaned)
        for row in np.flatnonzero(self._is_present & (self._frames == frame)).tolist():
            other_area = create_area(self.detections.polygons[row])
            if compute_overlap(area, other_area) > _MAX_DRAWN_OVERLAP:
                raise InputError(
                    f"Outline {self.detections.table['shape_id'].iloc[row]} already lies there. "
                    "Redraw or restore that one instead."
                )
        if track is None:
            (track_row,) = self._find_predecessors([cleaned], frame, None)
        else:
            rows = np.flatnonzero((self._tracks == track) & self._is_editable)
            if not len(rows) or (self._frames[rows[self._is_present[rows]]] == frame).any():
                raise InputError(f"Track {track} does not exist, or already has frame {frame}.")
            track_row = rows[np.abs(self._frames[rows] - frame).argmin()]
        outline = self._create_outline(self.next_shape_id, cleaned, track_row)
        step = ReplaceStep(action="draw", frame=frame, anchors=[], outlines=[outline])
        return self._create_edit(f"Draw an outline in frame {frame}", [step])

    def plan_join(self, first: ShapeId, second: ShapeId) -> Edit:
        """Return the edit that makes one track of two consecutive ones."""
        early_rows, late_rows = sorted(
            (self._get_track_rows(self._get_tracked_row(shape_id)) for shape_id in (first, second)),
            key=lambda rows: self._get_present_frames(rows).min(),
        )
        early, late = int(self._tracks[early_rows[0]]), int(self._tracks[late_rows[0]])
        end = self._get_present_frames(early_rows).max()
        start = self._get_present_frames(late_rows).min()
        if early == late:
            raise InputError(f"Both outlines are in track {early}. Choose one of another track.")
        if start <= end:
            raise InputError(
                f"Tracks {early} and {late} both have frame {start}, so they cannot be one cell."
            )
        if start > end + 1:
            raise InputError(
                f"Track {early} ends in frame {end} and track {late} starts in frame {start}. "
                "A join bridges no gaps: draw or restore the outlines between them first."
            )
        anchors = self._create_anchors(np.concatenate([early_rows, late_rows]))
        step = RetrackStep(anchors=anchors, track=early)
        return self._create_edit(f"Join tracks {early} and {late}", [step])

    def plan_split(self, shape_id: ShapeId) -> Edit:
        """Return the edit that starts a new track at an outline."""
        row = self._get_tracked_row(shape_id)
        rows, frame = self._get_track_rows(row), self._frames[row]
        if frame == self._frames[rows].min():
            raise InputError(f"Outline {shape_id} is the first of its track. Choose a later one.")
        anchors = self._create_anchors(rows[self._frames[rows] >= frame])
        step = RetrackStep(anchors=anchors, track=int(self._tracks.max()) + 1)
        return self._create_edit(f"Split track {self._tracks[row]} before frame {frame}", [step])

    def plan_rename(self, shape_id: ShapeId, track: int) -> Edit:
        """Return the edit that gives an outline's track the unused number ``track``."""
        row = self._get_tracked_row(shape_id)
        if track != int(track) or int(track) not in _VALID_NUMBERS:
            raise InputError(f"A track number is an integer from 0 to {_VALID_NUMBERS[-1]:,}.")
        if track in self._tracks:
            raise InputError(
                f"Track number {track} is in use. To make one track of two, join them."
            )
        step = RetrackStep(anchors=self._create_anchors(self._get_track_rows(row)), track=track)
        return self._create_edit(f"Rename track {self._tracks[row]} to {track}", [step])

    def plan_verification(self, frame: int, rectangle: ArrayLike | None) -> Edit:
        """Return the edit that stores the outlines that reach into ``rectangle``, or the frame."""
        bounds = None if rectangle is None else _validate_rectangle(rectangle)
        polygons, centroids = self.detections.polygons, self._measurements
        rows = np.flatnonzero(self._is_editable & (self._frames == frame))
        if not self._frames.min() <= frame <= self._frames.max() or frame != int(frame):
            raise InputError(
                f"Cannot verify frame={frame}: {self._movie} has outlines in frames "
                f"{self._frames.min()} to {self._frames.max()}. Draw its cells first."
            )
        if bounds is not None:
            box, areas = shapely.box(*bounds), [create_area(polygons[row]) for row in rows.tolist()]
            has_centroid = shapely.intersects_xy(box, centroids.x[rows], centroids.y[rows])
            rows = rows[has_centroid | shapely.intersects(box, np.array(areas, object))]
        is_cell, is_ignored = classify_objects(self.detections.table.iloc[rows])
        outlines = [
            self._create_outline(shape_id, polygons[row], self._find_adjacent_row(row))
            for shape_id, row in enumerate(rows[is_cell].tolist(), start=self.next_shape_id)
        ]
        ignored = [polygons[row].tolist() for row in rows[is_ignored].tolist()]
        step = VerifyStep(frame=int(frame), rectangle=bounds, outlines=outlines, ignored=ignored)
        region = "frame" if bounds is None else "a rectangle in frame"
        return self._create_edit(f"Verify {region} {step.frame}", [step])

    def plan_labels(self, states: Mapping[str, str | None]) -> LabelStep:
        """Return the step that gives each ``shape_id`` of this movie its state."""
        shape_ids = self.detections.table["shape_id"].astype("string")
        rows = np.flatnonzero(shape_ids.isin(list(states)) & (self._measurements.area > 0))
        return LabelStep(
            movie=self._movie,
            anchors=self._create_anchors(rows),
            states=[states[shape_id] for shape_id in shape_ids.iloc[rows]],
        )

    @cached_property
    def _movie(self) -> str:
        return str(self.detections.table["movie"].iloc[0])

    @cached_property
    def _measurements(self) -> PolygonMeasurements:
        return measure_polygons(self.detections.polygons)

    @cached_property
    def _frames(self) -> np.ndarray:
        return np.asarray(self.detections.table["frame"])

    @cached_property
    def _tracks(self) -> np.ndarray:
        return np.asarray(self.detections.table["track"].to_numpy(np.int64, na_value=-1))

    @cached_property
    def _is_editable(self) -> np.ndarray:
        is_replaced = self.detections.table["reason"].isin(REPLACEMENT_REASONS.values())
        return np.asarray((self._measurements.area > 0) & ~is_replaced.to_numpy(bool))

    @cached_property
    def _is_present(self) -> np.ndarray:
        """A mask of the objects that are included, or would be in a longer track."""
        return np.asarray(self.detections.table["reason"].isin(["", reasons.SHORT_TRACK]), bool)

    @cached_property
    def _index(self) -> AnchorIndex:
        return AnchorIndex(np.zeros(len(self._frames), int), self._frames, self._measurements)

    def _get_editable_row(self, shape_id: ShapeId) -> int:
        table = self.detections.table
        rows = np.flatnonzero(table["shape_id"].astype("string") == str(shape_id))
        if not len(rows):
            raise InputError(f"There is no shape_id {shape_id} in this movie.")
        row = int(rows[0])
        if not self._is_editable[row]:
            raise InputError(f"Object {shape_id} cannot be edited: {table['reason'].iloc[row]}.")
        return row

    def _get_tracked_row(self, shape_id: ShapeId) -> int:
        if self._tracks[row := self._get_editable_row(shape_id)] < 0:
            raise InputError(f"Outline {shape_id} is a still, and has no track.")
        return row

    def _get_track_rows(self, row: int) -> np.ndarray:
        if self._tracks[row] < 0:
            return np.array([row])
        return np.flatnonzero((self._tracks == self._tracks[row]) & self._is_editable)

    def _find_adjacent_row(self, row: int) -> int | None:
        """Return a row of the same track in the previous or the next frame, if there is one."""
        rows = self._get_track_rows(row)
        rows = rows[self._is_present[rows] & (abs(self._frames[rows] - self._frames[row]) == 1)]
        return int(rows[0]) if len(rows) else None

    def _get_later_rows(self, row: int) -> dict[int, int]:
        """Return the rows of the track of ``row`` in later frames, by frame."""
        rows = self._get_track_rows(row)
        rows = rows[self._frames[rows] > self._frames[row]]
        return dict(zip(self._frames[rows].tolist(), rows.tolist(), strict=True))

    def _get_present_frames(self, rows: np.ndarray) -> np.ndarray:
        """Return the frames of those ``rows`` that are present, or of all if none is."""
        present_rows = rows[self._is_present[rows]]
        return np.asarray(self._frames[present_rows if len(present_rows) else rows])

    def _find_predecessors(
        self, outlines: list[np.ndarray], frame: int, replaced_row: int | None
    ) -> list[int | None]:
        """Return, for each outline, the row in the previous frame whose track it can continue."""
        is_in_frame = (self._frames == frame) & self._is_present
        if replaced_row is not None:
            is_in_frame[replaced_row] = False
        is_candidate = (
            (self._frames == frame - 1)
            & self._is_editable
            & ~np.isin(self._tracks, [-1, *self._tracks[is_in_frame]])
        )
        candidates = {
            row: create_area(self.detections.polygons[row])
            for row in np.flatnonzero(is_candidate).tolist()
        }
        predecessors: list[int | None] = []
        for area in map(create_area, outlines):
            overlaps = {
                row: overlap
                for row, candidate in candidates.items()
                if row not in predecessors
                and (overlap := compute_overlap(area, candidate)) > _MIN_PREDECESSOR_OVERLAP
            }
            predecessors.append(max(overlaps, key=overlaps.__getitem__, default=None))
        return predecessors

    def _create_anchors(self, rows: ArrayLike) -> list[Anchor]:
        return self._index.create_anchors(0, np.asarray(rows, int), self._tracks, self._is_editable)

    def _create_outline(
        self, shape_id: int, vertices: np.ndarray, track_row: int | None
    ) -> UserOutline:
        track_anchor = None if track_row is None else self._create_anchors([track_row])[0]
        return UserOutline(shape_id=shape_id, vertices=vertices.tolist(), track_anchor=track_anchor)

    def _create_replacement(
        self, action: ReplaceAction, rows: list[int], outlines: list[UserOutline]
    ) -> ReplaceStep:
        frame, anchors = int(self._frames[rows[0]]), self._create_anchors(rows)
        return ReplaceStep(action=action, frame=frame, anchors=anchors, outlines=outlines)

    def _create_edit(self, description: str, steps: list[Step]) -> Edit:
        return Edit(movie=self._movie, description=description, steps=steps)


def _validate_points(values: ArrayLike, min_count: int, name: str) -> np.ndarray:
    try:
        points = np.asarray(values, float)
    except TypeError, ValueError:
        points = np.empty(0)
    if points.ndim != 2 or points.shape[1] != 2 or not np.isfinite(points).all():
        raise InputError(f"Give the {name} as rows of x, y in pixels.")
    if len(np.unique(points, axis=0)) < min_count:
        raise InputError(f"The {name} needs at least {min_count} different points.")
    return points


def _validate_rectangle(values: ArrayLike) -> Rectangle:
    try:
        x_start, y_start, x_stop, y_stop = np.asarray(values, float).tolist()
        if 1 <= x_stop - max(x_start, 0) < np.inf and 1 <= y_stop - max(y_start, 0) < np.inf:
            return max(x_start, -0.5), max(y_start, -0.5), x_stop, y_stop
    except TypeError, ValueError:
        pass
    raise InputError(
        f"rectangle={values!r} covers no pixel. Give (x_start, y_start, x_stop, y_stop) in pixels."
    )


def _extract_components(area: shapely.Geometry) -> list[np.ndarray]:
    """Return the outer boundary of each component that is not negligible, largest first."""
    return [
        np.array(component.exterior.coords[:-1])
        for component in sorted(shapely.get_parts(area), key=lambda component: -component.area)
        if component.area > _MIN_COMPONENT_FRACTION * area.area
    ]


def _clean_drawn_outline(vertices: ArrayLike) -> np.ndarray:
    """Return a freehand outline without the small loops where its ends cross."""
    components = _extract_components(create_area(_validate_points(vertices, 3, "outline")))
    if len(components) != 1:
        raise InputError("The outline crosses itself or encloses no area. Draw it again.")
    return components[0]


def _bridge_outlines(first: np.ndarray, second: np.ndarray, line: ArrayLike | None) -> np.ndarray:
    """Return the outline around two fragments and a bridge between them.

    The bridge is the convex hull of the fragments' parts near its two ends. The ends are the
    closest points of the fragments, or each fragment's nearest point to an end of ``line``.
    """
    fragments = create_area(first), create_area(second)
    if line is None:
        ends = nearest_points(*fragments)
    else:
        line_ends = shapely.MultiPoint(_validate_points(line, 2, "bridge")[[0, -1]])
        ends = tuple(nearest_points(fragment.boundary, line_ends)[0] for fragment in fragments)
    contacts = [
        fragment.intersection(end.buffer(_BRIDGE_RADIUS))
        for fragment, end in zip(fragments, ends, strict=True)
    ]
    bridge = shapely.union_all(contacts).convex_hull
    return _extract_components(shapely.union_all([*fragments, bridge]))[0]


def _cut_outline(outline: np.ndarray, line: ArrayLike) -> list[np.ndarray]:
    """Return the components into which ``line`` divides an outline, largest first."""
    cut = shapely.LineString(_validate_points(line, 2, "cut"))
    components = _extract_components(split(create_area(outline), cut))
    if len(components) < 2:
        raise InputError("The line does not divide the outline. Start and end it outside the cell.")
    return components
