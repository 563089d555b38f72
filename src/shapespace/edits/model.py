"""The records of a study's history, which holds all user work.

A record refers to an object by an `Anchor`, never by a label or ``shape_id``, which a new
segmentation may give to another cell.
"""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import cached_property
from typing import Annotated, Literal, NamedTuple, Self

from pydantic import Field

from shapespace.core.stored_models import StoredModel, stored_as

ReplaceAction = Literal["merge", "cut", "draw"]
Rectangle = tuple[float, float, float, float]  # x_start, y_start, x_stop, y_stop, in pixels


class Anchor(NamedTuple):
    """An object's position and size, in pixels, when it was edited. Stored as a list."""

    frame: int
    x: float
    y: float
    area: float
    duplicate_index: int = 0  # among identical outlines, as when an ROI was added twice
    track: int = -1  # only for messages; -1 for a still
    is_ambiguous: bool = False  # a similar object lay within tolerance, so only equality matches


class ExclusionStep(StoredModel):
    """Exclude objects, or restore them."""

    action: Annotated[Literal["exclude", "restore"], stored_as("action")]
    anchors: Annotated[list[Anchor], stored_as("objects")]
    # Where a track reached an end of the frames that had been read, the step also applies to the
    # track's frames beyond that end.
    before_frame: Annotated[int | None, stored_as("before")] = None
    after_frame: Annotated[int | None, stored_as("after")] = None


class RetrackStep(StoredModel):
    """Make these objects, and no others, one track."""

    action: Annotated[Literal["retrack"], stored_as("action")] = "retrack"
    anchors: Annotated[list[Anchor], stored_as("objects")]
    track: Annotated[int, stored_as("track")]


class UserOutline(StoredModel):
    """An outline that the user made. Without a ``track_anchor`` it starts a track."""

    shape_id: Annotated[int, stored_as("shape_id")]
    vertices: Annotated[list[tuple[float, float]], stored_as("vertices")]
    track_anchor: Annotated[Anchor | None, stored_as("track_of")]


class ReplaceStep(StoredModel):
    """Replace zero or more objects of one frame by new outlines."""

    action: Annotated[ReplaceAction, stored_as("action")]
    frame: Annotated[int, stored_as("frame")]
    anchors: Annotated[list[Anchor], stored_as("objects")]
    outlines: Annotated[list[UserOutline], stored_as("outlines")]


class VerifyStep(StoredModel):
    """Declare that ``outlines`` are all the cells in a rectangle, or with None in the frame.

    The step holds copies of the outlines, which replace whatever a new segmentation finds there.
    ``ignored`` are the objects that a rule had excluded, which are neither cell nor background.
    """

    action: Annotated[Literal["verify"], stored_as("action")] = "verify"
    frame: Annotated[int, stored_as("frame")]
    rectangle: Annotated[Rectangle | None, stored_as("rectangle")]
    outlines: Annotated[list[UserOutline], stored_as("outlines")]
    ignored: Annotated[list[list[tuple[float, float]]], stored_as("ignored")]

    def contains_point(self, x: float, y: float) -> bool:
        """Return whether a point of this step's frame is in the verified region."""
        if self.rectangle is None:
            return True
        x_start, y_start, x_stop, y_stop = self.rectangle
        return x_start <= x <= x_stop and y_start <= y <= y_stop


class FilterStep(StoredModel):
    """Exclude objects by their area, in length_unit², and tracks by their length."""

    action: Annotated[Literal["filter"], stored_as("action")] = "filter"
    min_area: Annotated[float | None, stored_as("min_area")] = None
    max_area: Annotated[float | None, stored_as("max_area")] = None
    min_frames: Annotated[int | None, stored_as("min_frames")] = None


class ResetStep(StoredModel):
    """Cancel the earlier corrections of a movie, or those of one frame's outlines."""

    action: Annotated[Literal["reset"], stored_as("action")] = "reset"
    frame: Annotated[int | None, stored_as("frame")] = None


class LabelStep(StoredModel):
    """Give each anchored object of a movie a state; None removes its label."""

    action: Annotated[Literal["label"], stored_as("action")] = "label"
    movie: Annotated[str, stored_as("movie")]
    anchors: Annotated[list[Anchor], stored_as("objects")]
    states: Annotated[list[str | None], stored_as("states")]


class DrawRegionStep(StoredModel):
    """Define a region, which is valid only on the map ``map_id``."""

    action: Annotated[Literal["draw-region"], stored_as("action")] = "draw-region"
    name: Annotated[str, stored_as("name")]
    vertices: Annotated[list[list[float]], stored_as("vertices")]
    x_coordinate: Annotated[int, stored_as("x_coordinate")]
    y_coordinate: Annotated[int, stored_as("y_coordinate")]
    map_id: Annotated[str, stored_as("map_id")]


class RemoveRegionStep(StoredModel):
    """Delete a drawn region."""

    action: Annotated[Literal["remove-region"], stored_as("action")] = "remove-region"
    name: Annotated[str, stored_as("name")]


class StateModelStep(StoredModel):
    """Import a state model, given as JSON; None returns to training in the study."""

    action: Annotated[Literal["state-model"], stored_as("action")] = "state-model"
    state_model_json: Annotated[str | None, stored_as("model")]


CorrectionStep = ExclusionStep | RetrackStep | ReplaceStep | VerifyStep | FilterStep | ResetStep
Step = CorrectionStep | LabelStep | DrawRegionStep | RemoveRegionStep | StateModelStep


class Edit(StoredModel):
    """One user action, which undo reverts as a whole. A ``movie`` of None means every movie."""

    movie: Annotated[str | None, stored_as("movie")]
    description: Annotated[str, stored_as("description")]
    steps: Annotated[list[Annotated[Step, Field(discriminator="action")]], stored_as("steps")]

    @classmethod
    def from_step(cls, step: Step, description: str, movie: str | None = None) -> Self:
        """Return an edit that has one step."""
        return cls(movie=movie, description=description, steps=[step])

    @cached_property
    def digest(self) -> str:
        """The SHA-256 of the edit's content."""
        return hashlib.sha256(self.model_dump_json().encode()).hexdigest()

    @cached_property
    def created_ids(self) -> list[int]:
        """The ``shape_id`` of each outline that the edit creates, or may create on replay."""
        return [
            outline.shape_id
            for step in self.steps
            if isinstance(step, ReplaceStep | VerifyStep)
            for outline in step.outlines
        ]


class HistoryEntry(StoredModel):
    """One line of the history file."""

    time: Annotated[str, stored_as("time")]
    event: Annotated[Literal["edit", "undo", "redo"], stored_as("event")]
    edit: Annotated[Edit | None, stored_as("edit")] = None

    @classmethod
    def create(cls, event: Literal["edit", "undo", "redo"], edit: Edit | None = None) -> Self:
        """Return an entry with the current time."""
        return cls(time=datetime.now(UTC).isoformat(timespec="seconds"), event=event, edit=edit)


class NumberedEdit(NamedTuple):
    """An edit and its position, from 1, among the active edits."""

    number: int
    edit: Edit


class Orphan(NamedTuple):
    """The objects of one track that an edit refers to and that no longer exist.

    Stored as a list.
    """

    number: int  # of the edit
    movie: str
    track: int | None  # as numbered when the edit was made
    frames: list[int]
    description: str


def split_history(entries: Sequence[HistoryEntry]) -> tuple[list[Edit], list[Edit]]:
    """Return the active edits, oldest first, and the redo stack, with the next edit last."""
    active: list[Edit] = []
    undone: list[Edit] = []
    for entry in entries:
        if entry.edit is not None:
            active.append(entry.edit)
            undone.clear()
        elif entry.event == "undo":
            undone.append(active.pop())
        else:
            active.append(undone.pop())
    return active, undone


def select_corrections(edits: Sequence[NumberedEdit], movies: Sequence[str]) -> list[NumberedEdit]:
    """Return the edits that apply to any of ``movies``."""
    targets = {None, *movies}
    return [numbered for numbered in edits if numbered.edit.movie in targets]


def group_orphans(numbered: NumberedEdit, movie: str, anchors: Sequence[Anchor]) -> list[Orphan]:
    """Return one `Orphan` per track of an edit's unmatched ``anchors``."""
    frames_by_track: dict[int, list[int]] = {}
    for anchor in anchors:
        frames_by_track.setdefault(anchor.track, []).append(anchor.frame)
    description = numbered.edit.description
    return [
        Orphan(numbered.number, movie, None if track < 0 else track, sorted(frames), description)
        for track, frames in frames_by_track.items()
    ]


@dataclass(frozen=True, eq=False)
class UserWork:
    """The active user work that results from a sequence of history entries, by kind."""

    entries: Sequence[HistoryEntry]

    @cached_property
    def active_edits(self) -> list[Edit]:
        """The edits that have not been undone, oldest first."""
        return split_history(self.entries)[0]

    @cached_property
    def corrections(self) -> list[NumberedEdit]:
        """The edits of outlines and tracks."""
        return [
            NumberedEdit(number, edit)
            for number, edit in enumerate(self.active_edits, start=1)
            if isinstance(edit.steps[0], CorrectionStep)
        ]

    @cached_property
    def labels(self) -> dict[str, list[tuple[NumberedEdit, LabelStep]]]:
        """The label steps of each movie, oldest first."""
        steps_by_movie: dict[str, list[tuple[NumberedEdit, LabelStep]]] = {}
        for numbered, step in self._iter_steps():
            if isinstance(step, LabelStep):
                steps_by_movie.setdefault(step.movie, []).append((numbered, step))
        return steps_by_movie

    @cached_property
    def regions(self) -> dict[str, DrawRegionStep]:
        """The drawn regions by name, on any map."""
        regions: dict[str, DrawRegionStep] = {}
        for _, step in self._iter_steps():
            if isinstance(step, DrawRegionStep | RemoveRegionStep):
                regions.pop(step.name, None)
            if isinstance(step, DrawRegionStep):
                regions[step.name] = step
        return regions

    @cached_property
    def state_model_json(self) -> str | None:
        """The imported state model."""
        steps = [step for _, step in self._iter_steps() if isinstance(step, StateModelStep)]
        return steps[-1].state_model_json if steps else None

    @property
    def created_ids(self) -> list[int]:
        """The ``shape_id`` of every outline that the user has created, undone ones included."""
        edits = (entry.edit for entry in self.entries if entry.edit)
        return [shape_id for edit in edits for shape_id in edit.created_ids]

    def select_regions(self, map_id: str, *, stale: bool = False) -> list[DrawRegionStep]:
        """Return the regions drawn on the map ``map_id``; with ``stale``, those on any other."""
        return [step for step in self.regions.values() if (step.map_id != map_id) == stale]

    def _iter_steps(self) -> Iterator[tuple[NumberedEdit, Step]]:
        for number, edit in enumerate(self.active_edits, start=1):
            for step in edit.steps:
                yield NumberedEdit(number, edit), step
