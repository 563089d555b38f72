"""Data of the Correct view: correction requests, edited detections, flags and the history."""

from typing import Literal, TypedDict

import numpy as np
import pandas as pd
from pydantic import BaseModel, Field

from shapespace.edits.model import Rectangle
from shapespace.edits.planning import Scope
from shapespace.edits.replay import REPLACEMENT_REASONS
from shapespace.explorer.movie_data import FrameOutline, describe_outlines
from shapespace.explorer.session import Session
from shapespace.geometry.polygons import measure_polygons
from shapespace.study.corrections import Corrections
from shapespace.tracking.detections import Detections

_FLAG_LABELS = {
    "touching": "touches another",
    "area_jump": "area jumps",
    "outline_jump": "outline jumps",
    "clump": "merged cells",
    "dividing": "dividing",
    "dying": "likely dying",
    "at_border": "at the image edge",
    "stray_share": "had stray pieces",
    "hole_share": "had holes",
    "repaired": "had a loop",
}

_Vertices = list[tuple[float, float]]


class _BaseRequest(BaseModel, extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True):
    """``action`` names a method of `Corrections`, and the other fields are its arguments."""


class _ExclusionRequest(_BaseRequest):
    action: Literal["exclude", "restore"]
    shape_id: str
    scope: Scope = "outline"


class _MergeRequest(_BaseRequest):
    action: Literal["merge"]
    first: str
    second: str
    line: _Vertices | None = None
    onward: bool = True


class _CutRequest(_BaseRequest):
    action: Literal["cut"]
    shape_id: str
    line: _Vertices


class _DrawRequest(_BaseRequest):
    action: Literal["draw"]
    movie: str
    frame: int
    vertices: _Vertices
    track: int | None = None


class _RedrawRequest(_BaseRequest):
    action: Literal["redraw"]
    shape_id: str
    vertices: _Vertices


class _JoinRequest(_BaseRequest):
    action: Literal["join"]
    first: str
    second: str


class _SplitRequest(_BaseRequest):
    action: Literal["split"]
    shape_id: str


class _RenameRequest(_BaseRequest):
    action: Literal["rename"]
    shape_id: str
    track: int


class _VerifyRequest(_BaseRequest):
    action: Literal["verify"]
    movie: str
    frame: int
    rectangle: Rectangle | None = None


class _FilterRequest(_BaseRequest):
    action: Literal["filter"]
    movie: str | None = None
    min_area: float | None = None
    max_area: float | None = None
    min_frames: int | None = Field(None, lt=10**9)


class _ResetRequest(_BaseRequest):
    action: Literal["reset"]
    movie: str
    frame: int | None = None


class _HistoryRequest(_BaseRequest):
    action: Literal["undo", "redo"]


CorrectionRequest = (
    _ExclusionRequest
    | _MergeRequest
    | _CutRequest
    | _DrawRequest
    | _RedrawRequest
    | _JoinRequest
    | _SplitRequest
    | _RenameRequest
    | _VerifyRequest
    | _FilterRequest
    | _ResetRequest
    | _HistoryRequest
)


class FlagSearchRequest(BaseModel):
    """A search for the next outline with ``flag``, from ``shape_id`` or the start of ``frame``."""

    movie: str
    flag: str
    frame: int
    shape_id: str = ""
    reverse: bool = False


class FlagMatch(TypedDict):
    """A flagged outline, and its index among the movie's outlines with that flag."""

    shape_id: str
    frame: int
    index: int
    total_count: int


class DetectionOutline(FrameOutline):
    """An outline with all edits applied. ``reason`` is "" unless it is excluded."""

    reason: str
    area: float  # the movie's length unit, squared
    frame_range: tuple[int, int] | None  # of the track's included outlines
    flags: list[str]


class HistoryItem(TypedDict):
    """An edit of any kind. ``movie`` is None if the edit is not specific to one movie."""

    movie: str | None
    description: str
    is_undone: bool


class OrphanItem(TypedDict):
    """The location of outlines that the edit ``number`` refers to and that no longer exist."""

    number: int
    movie: str
    track: int | None
    frames: list[int]  # ascending
    description: str


class CorrectionSummary(TypedDict):
    """The study's history, oldest first, and one movie's outline count per flag."""

    history: list[HistoryItem]
    orphans: list[OrphanItem]
    flag_counts: dict[str, int]


def apply_correction(corrections: Corrections, request: CorrectionRequest) -> None:
    """Call the method that ``request.action`` names. The edit is on disk when this returns."""
    getattr(corrections, request.action)(**request.model_dump(exclude={"action"}))


def list_frame_detections(session: Session, movie: str, frame: int) -> list[DetectionOutline]:
    """Return the included and excluded outlines of one frame, with all edits applied."""
    with session.lock:
        detections = session.corrections.get_detections(movie)
    in_frame = detections.take(np.flatnonzero(detections.table["frame"] == frame))
    areas = measure_polygons(
        in_frame.polygons, in_frame.table["pixel_width"], in_frame.table["pixel_height"]
    ).area
    is_visible = (areas > 0) & ~_is_replaced(in_frame.table)
    table = in_frame.table[is_visible]
    included = detections.table.loc[detections.kept, ["track", "frame"]]
    frame_ranges = included.groupby("track")["frame"].agg(["min", "max"]).reindex(table["track"])
    flags = _compute_flags(table)
    return [
        DetectionOutline(
            **outline,
            reason=reason,
            area=area,
            frame_range=None if np.isnan(first_frame) else (int(first_frame), int(last_frame)),
            flags=flags.columns[is_flagged].tolist(),
        )
        for outline, reason, area, (first_frame, last_frame), is_flagged in zip(
            describe_outlines(table, in_frame.polygons.take(is_visible)),
            table["reason"],
            areas[is_visible],
            frame_ranges.to_numpy(float),
            flags.to_numpy(bool),
            strict=True,
        )
    ]


def summarise_corrections(session: Session, movie: str) -> CorrectionSummary:
    """Return the history and the orphaned edits of the study, and the flag counts of ``movie``."""
    with session.lock:
        corrections, orphans = session.corrections, session.study.orphaned_edits
        history, detections = corrections.history, corrections.get_detections(movie)
    flag_counts = _compute_search_flags(detections).sum()
    return CorrectionSummary(
        history=[
            HistoryItem(movie=row.movie, description=row.description, is_undone=row.undone)
            for row in history.itertuples()
        ],
        orphans=[
            OrphanItem(
                number=row.number,
                movie=row.movie,
                track=row.track,
                frames=row.frames,
                description=row.description,
            )
            for row in orphans.itertuples()
        ],
        flag_counts={flag: count for flag, count in flag_counts.items() if count},
    )


def find_next_flagged(session: Session, request: FlagSearchRequest) -> FlagMatch | None:
    """Return the next flagged outline in frame order, wrapping around; None if there is none."""
    with session.lock:
        detections = session.corrections.get_detections(request.movie)
    flags, table = _compute_search_flags(detections), detections.table
    if request.flag not in flags or not flags[request.flag].any():
        return None
    frames = table["frame"].to_numpy()
    rows = np.flatnonzero(flags[request.flag])
    rows = rows[np.argsort(frames[rows], kind="stable")]
    frame_rows = np.flatnonzero(frames == request.frame)
    is_selected = table["shape_id"].iloc[frame_rows].astype(str) == request.shape_id
    # Without a selected outline, the search starts just before the frame's first row.
    start_row = next(iter(frame_rows[is_selected.to_numpy(bool)]), -0.5)
    sort_keys = frames[rows] * len(table) + rows
    start_key = request.frame * len(table) + start_row
    if request.reverse:
        index = int(sort_keys.searchsorted(start_key, "left") - 1) % len(rows)
    else:
        index = int(sort_keys.searchsorted(start_key, "right")) % len(rows)
    return FlagMatch(
        shape_id=str(table["shape_id"].iloc[rows[index]]),
        frame=frames[rows[index]],
        index=index,
        total_count=len(rows),
    )


def _compute_flags(table: pd.DataFrame) -> pd.DataFrame:
    """Return one boolean column per quality flag, named by its label in the page."""
    # A study from an earlier version lacks the newer flags.
    flags = table.reindex(columns=list(_FLAG_LABELS), fill_value=False)
    return flags.gt(0).rename(columns=_FLAG_LABELS)


def _compute_search_flags(detections: Detections) -> pd.DataFrame:
    """Return the flags of the included outlines, with the columns "any flag" and "left out"."""
    flags = _compute_flags(detections.table) & detections.kept[:, None]
    flags.insert(0, "any flag", flags.any(axis=1))
    is_drawable = detections.polygons.vertex_counts > 2
    flags["left out"] = ~detections.kept & ~_is_replaced(detections.table) & is_drawable
    return flags


def _is_replaced(table: pd.DataFrame) -> np.ndarray:
    """Return a mask of the outlines that a merge, cut or redraw has replaced."""
    return np.asarray(table["reason"].isin(REPLACEMENT_REASONS.values()), bool)
