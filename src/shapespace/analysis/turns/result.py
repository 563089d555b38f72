"""The result of the analysis of turns."""

from dataclasses import dataclass, field
from typing import Final, Literal

import numpy as np
import pandas as pd

from shapespace.analysis.turns.model import StateModel

type Verdict = Literal["better than chance", "no better than chance", "too few to judge"]
type TurnSkipReason = Literal["no_tracks", "one_coordinate", "too_few_tracks", "too_few_labels"]

BETTER_THAN_CHANCE: Final = "better than chance"
NO_BETTER_THAN_CHANCE: Final = "no better than chance"
TOO_FEW_CASES: Final = "too few to judge"


@dataclass(frozen=True, eq=False)
class Montage:
    """A few stills of one cell around a turn, at one scale and each centred on the cell."""

    length_unit: str
    side_length: float  # of a still, in length_unit
    # One row per frame around the turn: the identifiers of the track, shape_id, frame, x, y, dc1,
    # dc2, state, and minutes from the turn
    path: pd.DataFrame
    stills: np.ndarray  # row indices into ``path``
    outlines: list[np.ndarray]  # each still's vertices, shape (n_vertices, 2), in length_unit
    images: np.ndarray | None  # (n_stills, size, size) uint8; None without raw images


@dataclass(frozen=True, eq=False)
class TurnAnalysis:
    """The states and events of a study's tracks, and how well the events predict turns.

    ``states``, ``events``, ``segments`` and ``tracks`` come from ``model`` and cover all tracks.
    ``scores``, ``angles`` and ``delays`` come from held-out tracks. The identifiers of a track are
    the columns ``movie``, ``condition``, ``replicate`` and ``track``.

    Attributes
    ----------
    skip_reason : str or None
        Why the analysis was skipped. ``model`` is then None, and the tables are empty.
    verdict : str
        "better than chance", "no better than chance" or "too few to judge"; "" if skipped.
    model : StateModel or None
        The model that decoded ``states``.
    states : DataFrame
        One row per shape: ``shape_id``, ``state`` and ``state_probability``.
    events, segments : DataFrame
        The identifiers, and the columns of `check_turns` and of `check_segments`.
    real_turns : DataFrame
        The identifiers, ``shape_id``, ``frame``, ``angle`` in degrees and ``mode``.
    tracks : DataFrame
        The identifiers, ``hours``, ``events``, ``real_turns``, and ``event_rate`` and
        ``turn_rate`` per hour. Without a frame interval, the rates are per frame.
    scores : DataFrame
        One row per score, with its interval, null distribution, p-value and verdict.
    angles : DataFrame
        ``distant_angle`` in degrees, and ``at``: "event" or "midpoint".
    delays : DataFrame
        ``delay_min`` from the true turn, and ``of``: "before", "event", "after" or "shuffled".
    modes : DataFrame
        One row per cluster of real turns: ``mode``, ``elongation_profile``, ``is_concave``,
        ``turns`` and ``share``.
    examples, mode_examples : list of Montage
        Up to four events that pass an angle check, and the most central turn of each mode.
    comparisons : DataFrame
        The result of `compare_groups` for the rates.
    rare_labels : DataFrame
        ``state``, ``movie``, ``track`` and ``frame`` of the labels that were not used for training,
        because their state is on fewer than three tracked shapes.
    """

    skip_reason: TurnSkipReason | None = None
    verdict: Verdict | Literal[""] = ""
    model: StateModel | None = None
    states: pd.DataFrame = field(default_factory=pd.DataFrame)
    events: pd.DataFrame = field(default_factory=pd.DataFrame)
    segments: pd.DataFrame = field(default_factory=pd.DataFrame)
    real_turns: pd.DataFrame = field(default_factory=pd.DataFrame)
    tracks: pd.DataFrame = field(default_factory=pd.DataFrame)
    scores: pd.DataFrame = field(default_factory=pd.DataFrame)
    angles: pd.DataFrame = field(default_factory=pd.DataFrame)
    delays: pd.DataFrame = field(default_factory=pd.DataFrame)
    modes: pd.DataFrame = field(default_factory=pd.DataFrame)
    examples: list[Montage] = field(default_factory=list)
    mode_examples: list[Montage] = field(default_factory=list)
    comparisons: pd.DataFrame = field(default_factory=pd.DataFrame)
    rare_labels: pd.DataFrame = field(default_factory=pd.DataFrame)

    # The remaining fields are the values that the report's summary and notes quote.
    event: tuple[str, ...] = ()  # the setting
    turn_tolerance: float = 0.0  # the setting, in minutes
    long_track_count: int = 0  # tracks with a run of MIN_RUN_LENGTH frames
    min_track_count: int = 0  # how many of those the analysis requires
    scored_track_count: int = 0
    label_counts: dict[str, int] = field(default_factory=dict)  # tracked labels per trained state
    unmatched_label_count: int = 0  # labels that belong to no shape
    frame_intervals: tuple[float, ...] = ()  # the distinct intervals of the tracks, in minutes
    is_frame_interval_assumed: bool = False  # for at least one movie
    has_common_lag: bool = True  # if False, the rates are NaN
    window_length: int | None = None  # in frames, if the rates were counted in windows
    control: str | None = None  # the control group of ``comparisons``
    untracked_control: str | None = None  # the control group, if it has no tracks
