"""Training of a segmenter on a study's verified frames, and the choice of frames to verify."""

import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from typing import NamedTuple

import numpy as np

from shapespace.core.errors import InputError
from shapespace.core.progress import iterate_with_progress
from shapespace.edits.model import VerifyStep
from shapespace.edits.replay import USER_OUTLINE_LABELS, classify_objects, list_verifications
from shapespace.geometry.polygons import Polygons, measure_polygons
from shapespace.geometry.rasterization import rasterize_polygons
from shapespace.ingest.training_data import MAX_TRAINING_IMAGES
from shapespace.segmentation.network import NetworkSegmenter
from shapespace.segmentation.training import train_segmenter
from shapespace.settings import PHASE_CONTRAST
from shapespace.study.corrections import Corrections
from shapespace.study.models import load_study_segmenter
from shapespace.study.results import StudyResults
from shapespace.study.storage.store import MODELS_DIRECTORY
from shapespace.tracking.detections import Detections

type FrameKey = tuple[str, int]  # movie and frame

MAX_RANKED_FRAMES = 60
# Keys of a model's provenance: the verifications that it was trained on, and its starting point.
_VERIFICATIONS_KEY, _INITIAL_MODEL_KEY = "verified_edits", "initial_model"


class FrameConfidence(NamedTuple):
    """A network's `NetworkPrediction.confidence` in one frame."""

    movie: str
    frame: int
    confidence: float


def train_study_segmenter(
    study: StudyResults,
    initial_model: str | os.PathLike[str] | None,
    max_seconds: float,
    random_state: int,
    device: str | None,
) -> NetworkSegmenter:
    """Implement `Study.train_segmenter`."""
    corrections = Corrections(study.runner)
    images, labels = read_verified_images(study, corrections)
    digests = [
        edit.digest[:16]
        for _, edit in corrections.user_work.corrections
        if isinstance(edit.steps[0], VerifyStep)
    ]
    initial: str | os.PathLike[str] | NetworkSegmenter | None = initial_model
    initial_name = PHASE_CONTRAST
    if initial_model == "auto":
        initial_name = get_network_name(study)
        # A model that has seen these cells would make the held-out score meaningless.
        provenance = load_network(study, initial_name).metadata.training
        if set(digests) & set(provenance.get(_VERIFICATIONS_KEY, ())):
            initial_name = provenance[_INITIAL_MODEL_KEY]
        initial = load_network(study, initial_name)
    model = train_segmenter(images, labels, initial, max_seconds, random_state, device=device)
    provenance = {_VERIFICATIONS_KEY: digests, _INITIAL_MODEL_KEY: str(initial_name)}
    metadata = replace(model.metadata, training=model.metadata.training | provenance)
    return NetworkSegmenter(model.network, metadata)


def read_verified_images(
    study: StudyResults, corrections: Corrections
) -> tuple[list[np.ndarray], list[np.ndarray]]:
    """Return the raw image and the label image of each verified frame; -1 is unlabelled.

    Raises InputError if there are none or too many, or if the raw images of one are missing.
    """
    verifications = list_verifications(corrections.user_work.corrections)
    frame_keys = sorted(key for key in verifications if key[0] in corrections.movies)
    if not frame_keys:
        raise InputError(
            f"{study.directory} has no verified frame. Correct one and verify it, in the "
            "explorer's Correct view or with study.corrections.verify(movie, frame)."
        )
    if len(frame_keys) > MAX_TRAINING_IMAGES:
        raise InputError(
            f"{study.directory} has {len(frame_keys):,} verified frames, and training accepts "
            f"{MAX_TRAINING_IMAGES}. Reset some of them."
        )
    images, labels = [], []
    for (movie, frame), image in zip(frame_keys, iter_planes(study, frame_keys), strict=True):
        if image is None:
            raise InputError(
                f"Frame {frame} of {movie} is verified, but has no raw image. Restore the input, "
                "or name its raw images in the sample sheet's image column."
            )
        detections = corrections.get_detections(movie)
        in_frame = detections.take(np.flatnonzero(detections.table["frame"] == frame))
        images.append(image)
        labels.append(_rasterize_verified(in_frame, verifications[movie, frame], image.shape))
    return images, labels


def rank_frames(study: StudyResults, network: NetworkSegmenter) -> list[FrameConfidence]:
    """Score up to ``MAX_RANKED_FRAMES`` evenly spaced frames; the least confident comes first."""
    tables = study.outlines.table, study.outlines.excluded
    all_keys = sorted(
        {
            (str(movie), int(frame))
            for table in tables
            for movie, frame in table[["movie", "frame"]].drop_duplicates().to_numpy(object)
        }
    )
    indices = np.linspace(0, len(all_keys) - 1, min(len(all_keys), MAX_RANKED_FRAMES)).round()
    frame_keys = [all_keys[int(index)] for index in indices]
    images = iterate_with_progress(iter_planes(study, frame_keys), "Scoring frames", len(indices))
    confidences = [
        FrameConfidence(movie, frame, network.predict(image).confidence)
        for (movie, frame), image in zip(frame_keys, images, strict=True)
        if image is not None
    ]
    return sorted(confidences, key=lambda item: item.confidence)


def iter_planes(study: StudyResults, frame_keys: Sequence[FrameKey]) -> Iterator[np.ndarray | None]:
    """Yield the plane that a segmenter gets for each frame, or None if it has no raw image."""
    for movie, movie_keys in groupby(frame_keys, key=lambda key: key[0]):
        if (source := study.open_raw_images(movie)) is None:
            yield from (None for _ in movie_keys)
            continue
        raw_images, name = source
        with raw_images:
            for _, frame in movie_keys:
                has_image = frame in raw_images.get_frames(name)
                yield raw_images.read_segmented_plane(name, frame) if has_image else None


def get_network_name(study: StudyResults) -> str:
    """Return the name of the study's network, or of the built-in one if it uses no network."""
    name = study.settings.segmenter_name
    return str(name) if name.startswith(f"{MODELS_DIRECTORY}/") else PHASE_CONTRAST


def find_candidate_name(study: StudyResults) -> str | None:
    """Return the name of the newest trained model in the study, unless the study uses it."""
    paths = (study.directory / MODELS_DIRECTORY).glob(f"{'[0-9a-f]' * 16}.onnx")
    newest = max(paths, key=lambda path: path.stat().st_mtime_ns, default=None)
    name = f"{MODELS_DIRECTORY}/{newest.name}" if newest else None
    return None if name == study.settings.segmenter else name


def load_network(study: StudyResults, name: str) -> NetworkSegmenter:
    """Load the built-in network, or one that is stored in the study."""
    network = load_study_segmenter(study.directory, name)
    if not isinstance(network, NetworkSegmenter):
        raise InputError(f"The segmenter {name} is not a trainable network.")
    return network


def _rasterize_verified(
    detections: Detections, steps: Sequence[VerifyStep], shape: tuple[int, ...]
) -> np.ndarray:
    """Return the label image of one frame's corrected ``detections``, with -1 outside ``steps``."""

    def rasterize(polygons: Polygons) -> np.ndarray:
        numbers = np.arange(1, len(polygons) + 1)
        return rasterize_polygons(polygons, numbers, shape)[0].astype(np.int32)

    detections = detections.take(measure_polygons(detections.polygons).area > 0)
    is_cell, is_ignored = classify_objects(detections.table)
    is_user_outline = detections.table["label"].isin(USER_OUTLINE_LABELS.values()).to_numpy(bool)
    labels = rasterize(detections.polygons.take(is_cell))
    is_user_pixel = rasterize(detections.polygons.take(is_cell & is_user_outline)) > 0
    is_labelled = np.zeros(shape, bool)
    for step in steps:
        x_start, y_start, x_stop, y_stop = np.ceil(step.rectangle or (0, 0, *shape[::-1]))
        region = slice(int(y_start), int(y_stop)), slice(int(x_start), int(x_stop))
        # A new segmentation may include an object there, which the user has never verified.
        was_ignored = rasterize(Polygons.from_list(step.ignored)) > 0
        is_labelled[region] = (is_user_pixel | ~was_ignored)[region]
    is_labelled &= (labels > 0) | (rasterize(detections.polygons.take(is_ignored)) == 0)
    return np.where(is_labelled, labels, -1)
