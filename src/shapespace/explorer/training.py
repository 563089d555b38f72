"""Data and jobs of the Correct view's training panel.

The candidate is the newest trained model in the study's directory that the study does not use yet.
"""

from importlib.util import find_spec
from typing import TypedDict

import numpy as np
from pydantic import BaseModel, Field

from shapespace.core.errors import InputError, StudyError
from shapespace.edits.model import Rectangle
from shapespace.edits.replay import list_verifications
from shapespace.explorer.session import Job, Session
from shapespace.geometry.tracing import trace_objects
from shapespace.segmentation.network import NetworkSegmenter
from shapespace.segmentation.scores import SegmentationScore
from shapespace.segmentation.training import MISSING_TORCH_MESSAGE
from shapespace.study import training
from shapespace.study.mapping import is_imported_map
from shapespace.study.models import save_model
from shapespace.study.sources import load_source_metadata
from shapespace.study.stages import MAP
from shapespace.study.study import Study

_SUGGESTION_COUNT = 5


class TrainingRequest(BaseModel):
    """The time budget of a training job."""

    max_seconds: float = Field(gt=0, allow_inf_nan=False)


class ApplyRequest(BaseModel):
    """The candidate that the page has shown, and whether to fit a new map."""

    model: str
    refit: bool = False


class VerifiedFrame(TypedDict):
    """The verified rectangles of a frame. None is the whole frame."""

    movie: str
    frame: int
    rectangles: list[Rectangle | None]


class CandidateModel(TypedDict):
    """A model's name in the study, and its `SegmentationScore` before and after training."""

    name: str
    initial_score: SegmentationScore | None
    validation_score: SegmentationScore | None


class TrainingSummary(TypedDict):
    """The state of the training panel."""

    verified_frames: list[VerifiedFrame]
    suggestions: list[dict[str, object]]  # each a `FrameConfidence`
    candidate: CandidateModel | None
    install_hint: str | None  # if PyTorch is missing
    can_apply: bool  # the study segments at least one input itself
    is_map_in_use: bool  # a new map would make user work stale, or discard an imported map


def summarise_training(session: Session) -> TrainingSummary:
    """Return the verified frames, the suggested frames and the candidate model."""
    with session.lock:
        study = session.study
        verifications = list_verifications(session.corrections.user_work.corrections)
    candidate = None
    if name := training.find_candidate_name(study):
        network = _get_network(session, name)
        candidate = CandidateModel(
            name=name,
            initial_score=network.initial_score,
            validation_score=network.validation_score,
        )
    ranking = _get_ranking(session, name or training.get_network_name(study))
    unverified = [item for item in ranking if (item.movie, item.frame) not in verifications]
    return TrainingSummary(
        verified_frames=[
            VerifiedFrame(movie=movie, frame=frame, rectangles=[step.rectangle for step in steps])
            for (movie, frame), steps in sorted(verifications.items())
        ],
        suggestions=[item._asdict() for item in unverified[:_SUGGESTION_COUNT]],
        candidate=candidate,
        install_hint=None if find_spec("torch") else MISSING_TORCH_MESSAGE,
        can_apply=bool(candidate) and session.get_cached("is segmented", _has_segmented_source),
        is_map_in_use=bool(candidate) and _is_map_in_use(study),
    )


def start_training(session: Session, request: TrainingRequest) -> Job:
    """Start a job that trains on the verified frames, and stores the model as the candidate."""
    directory = session.study.directory

    def train_candidate() -> None:
        model = Study.open(directory).train_segmenter(max_seconds=request.max_seconds)
        save_model(directory, model)

    return session.start_job("Training", train_candidate)


def predict_frame_outlines(session: Session, movie: str, frame: int) -> list[np.ndarray]:
    """Return the candidate's outlines of one frame, before tracking and quality rules."""
    study = session.study
    if (name := training.find_candidate_name(study)) is None:
        return []
    (image,) = training.iter_planes(study, [(movie, frame)])
    if image is None:
        raise InputError(f"Frame {frame} of {movie} has no raw image.")
    polygons = trace_objects(_get_network(session, name)(image)).polygons
    return [vertices.round(2) for vertices in polygons]


def start_applying(session: Session, request: ApplyRequest) -> Job:
    """Start a job that segments all movies with the candidate, and replays the user work."""
    study = session.study
    if request.model != training.find_candidate_name(study):
        raise StudyError(f"{request.model} is not the study's newest model. Compare it again.")
    return session.start_job(
        "Applying the model",
        lambda: Study.open(study.directory).update(segmenter=request.model, refit=request.refit),
    )


def start_frame_ranking(session: Session) -> Job:
    """Start a job that ranks frames by the confidence of the candidate or the study's network."""
    study = session.study
    name = training.find_candidate_name(study) or training.get_network_name(study)

    def rank_frames() -> None:
        ranking = training.rank_frames(study, _get_network(session, name))
        _get_ranking(session, name)[:] = ranking

    return session.start_job("Suggesting frames", rank_frames)


def _get_network(session: Session, name: str) -> NetworkSegmenter:
    return session.get_cached(("network", name), lambda study: training.load_network(study, name))


def _get_ranking(session: Session, name: str) -> list[training.FrameConfidence]:
    """Return the list that `start_frame_ranking` fills for the network ``name``."""
    return session.get_cached(("frame ranking", name), lambda _: [])


def _has_segmented_source(study: Study) -> bool:
    store = study.runner.store
    return any(
        load_source_metadata(store, source)["segmented"] for source in study.manifest.sources
    )


def _is_map_in_use(study: Study) -> bool:
    has_user_work = study.list_drawn_regions() or study.imported_state_model
    map_directory = study.runner.store.get_directory(study.runner.get_artifact(MAP))
    return bool(has_user_work) or is_imported_map(map_directory)
