"""Data of the Label view: state labels, the model's predictions and the outcome of training."""

from collections import Counter
from typing import Annotated, TypedDict

from pydantic import BaseModel, StringConstraints

from shapespace.analysis.turns.result import TurnAnalysis
from shapespace.explorer.movie_data import TrackPath
from shapespace.plots.colours import PAPER_STATE_PALETTE_INDICES
from shapespace.report.formatting import format_count
from shapespace.report.turn_summary import (
    format_skip_reason,
    format_turn_summary,
    list_rare_label_warnings,
    list_turn_notes,
)
from shapespace.settings import PAPER_STATES
from shapespace.study.study import Study

_StateName = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1, max_length=60)]


class LabelRequest(BaseModel):
    """States by ``shape_id``. None removes a label."""

    states: dict[str, _StateName | None]


class TrackLabels(TypedDict):
    """The label of each shape of a track, and the label count of each state in the study."""

    labels: list[str | None]
    # Pairs, because JavaScript reorders object keys that look like integers.
    state_counts: list[tuple[str, int]]
    state_palette_indices: dict[str, int]


class PredictedEvent(TypedDict):
    """A predicted turn. ``is_turn`` is whether the trajectory passes an angle check."""

    frame: int
    is_turn: bool


class TrackPrediction(TypedDict):
    """The model's verdict, and its output along a track. The lists are empty without a model."""

    summary: str
    notes: list[str]
    state_names: list[str]
    states: list[str | None]
    probabilities: list[float]
    events: list[PredictedEvent]


class TrainingOutcome(TypedDict):
    """What the last update did with the user's labels."""

    message: str
    uses_all_labels: bool


def get_track_labels(study: Study, movie: str, track: int) -> TrackLabels:
    """Return the saved labels along ``track``, whether or not the results include them."""
    shape_ids = TrackPath.from_study(study, movie, track).shapes["shape_id"]
    corrections = study.corrections
    # This runs after every saved label: get_labels is cached per movie, study.state_labels is not.
    labels_by_movie = {name: corrections.get_labels(name) for name in corrections.user_work.labels}
    counts = Counter(state for labels in labels_by_movie.values() for state in labels.values())
    state_counts = dict.fromkeys(PAPER_STATES, 0) | dict(sorted(counts.items()))
    labels = labels_by_movie.get(movie, {})
    return TrackLabels(
        labels=[labels.get(str(shape_id)) for shape_id in shape_ids],
        state_counts=list(state_counts.items()),
        state_palette_indices=PAPER_STATE_PALETTE_INDICES,
    )


def get_track_prediction(study: Study, movie: str, track: int) -> TrackPrediction:
    """Return the decoded states and the predicted turns along ``track``."""
    turns, shapes = study.turns, TrackPath.from_study(study, movie, track).shapes
    summary, notes = format_turn_summary(turns), list_turn_notes(turns)
    if turns.model is None:
        return TrackPrediction(
            summary=summary, notes=notes, state_names=[], states=[], probabilities=[], events=[]
        )
    events = turns.events.query("movie == @movie and track == @track")
    return TrackPrediction(
        summary=summary,
        notes=notes,
        state_names=list(turns.model.names),
        states=shapes["state"].tolist(),
        probabilities=shapes["state_probability"].tolist(),
        events=[
            PredictedEvent(frame=row.frame, is_turn=row.is_turn) for row in events.itertuples()
        ],
    )


def describe_training(study: Study) -> TrainingOutcome:
    """Report which of the study's labels trained the state model in the last update."""
    orphans = study.orphaned_edits
    return format_training_outcome(
        study.turns,
        attached_count=len(study.state_labels),
        orphaned_count=int(orphans.loc[orphans["kind"] == "label", "missing"].sum()),
        is_model_imported=study.imported_state_model is not None,
    )


def format_training_outcome(
    turns: TurnAnalysis, *, attached_count: int, orphaned_count: int, is_model_imported: bool
) -> TrainingOutcome:
    """Describe how many labels trained the model of ``turns``, and why the others did not.

    Parameters
    ----------
    turns
        The result of the analysis.
    attached_count
        The number of labels on shapes that are in the results.
    orphaned_count
        The number of labels whose outline no longer exists.
    is_model_imported
        Whether the study decodes with an imported model instead of training one.
    """
    trained_count, untracked_count = 0, 0
    if turns.skip_reason:
        summary = f"Your labels were not used. {format_skip_reason(turns)}"
    elif is_model_imported:
        summary = "No model was trained: the study uses an imported one, which your labels score."
    else:
        trained_count = sum(turns.label_counts.values())
        untracked_count = attached_count - trained_count - len(turns.rare_labels)
        summary = (
            f"The model is trained on {trained_count:,} of your labels."
            if trained_count
            else "None of your labels could be used, so the states are model-labelled."
        )
    warnings = list_rare_label_warnings(turns)
    if untracked_count > 0:
        warnings.append(f"Not used: {format_count(untracked_count, 'label')} outside any track.")
    if orphaned_count:
        warnings.append(
            f"Not used: {format_count(orphaned_count, 'label')} on outlines that no longer exist. "
            "The Correct view lists them."
        )
    return TrainingOutcome(
        message=" ".join([summary, *warnings]), uses_all_labels=trained_count > 0 and not warnings
    )
