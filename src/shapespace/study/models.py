"""The study's copies of segmentation models, which are named by their content."""

import hashlib
import re
from collections.abc import Sequence
from functools import cache
from pathlib import Path

from shapespace.core.errors import StudyError
from shapespace.core.files import write_atomically
from shapespace.core.parallel import is_cluster_active
from shapespace.segmentation.loading import CellposeSegmenter, load_segmenter
from shapespace.segmentation.segmenter import MeanShiftSegmenter, Segmenter, TrainedSegmenter
from shapespace.settings import (
    CELLPOSE,
    MEAN_SHIFT,
    PHASE_CONTRAST,
    ReadOptions,
    SegmenterName,
    Settings,
)
from shapespace.study.storage.manifest import StudyInput
from shapespace.study.storage.store import MODELS_DIRECTORY, Store

_STORED_NAME = re.compile(rf"{MODELS_DIRECTORY}/({PHASE_CONTRAST}-)?[0-9a-f]{{16}}\.onnx")


def store_models(
    store: Store, inputs: Sequence[StudyInput], settings: Settings
) -> tuple[list[StudyInput], Settings]:
    """Copy the models of ``inputs`` and ``settings`` into the study, and refer to the copies."""
    stored_inputs = []
    for study_input in inputs:
        if segmenter := study_input.options.get("segmenter"):
            name = Settings().replace(segmenter=segmenter).segmenter_name
            options = study_input.options | {"segmenter": _store_segmenter(store, name)}
            study_input = study_input.model_copy(update={"options": options})
        stored_inputs.append(study_input)
    if settings.segmenter:
        settings = settings.replace(segmenter=_store_segmenter(store, settings.segmenter_name))
    return stored_inputs, settings


def save_model(study_directory: Path, model: TrainedSegmenter) -> SegmenterName:
    """Write ``model`` into a study, and return the value of ``segmenter`` that selects it."""
    content, built_in = model.to_bytes(), load_segmenter(PHASE_CONTRAST)
    is_built_in = isinstance(built_in, TrainedSegmenter) and built_in.to_bytes() == content
    prefix = f"{PHASE_CONTRAST}-" if is_built_in else ""
    name = SegmenterName(f"{MODELS_DIRECTORY}/{prefix}{_hash_content(content)}.onnx")
    if not _is_intact(study_directory, name):
        (study_directory / MODELS_DIRECTORY).mkdir(exist_ok=True)
        with write_atomically(study_directory / name) as temporary_path:
            temporary_path.write_bytes(content)
    return name.bind_function(model)


def load_study_segmenter(study_directory: Path, name: str, device: str | None = None) -> Segmenter:
    """Call `load_segmenter`, with the name of a stored model relative to the study."""
    if not _STORED_NAME.fullmatch(name):
        return load_segmenter(name, device=device)
    if not _is_intact(study_directory, name):
        raise StudyError(
            f"{study_directory / name}, the study's segmentation model, is missing or corrupt. "
            "Restore it from a backup, or pass a model to --segmenter."
        )
    return load_segmenter(study_directory / name)


def bind_stored_models(store: Store, all_options: Sequence[ReadOptions]) -> list[ReadOptions]:
    """Return ``all_options`` with their segmenters loaded, each only once."""
    load_once = cache(lambda name, device: load_study_segmenter(store.directory, name, device))

    def bind_model(options: ReadOptions) -> ReadOptions:
        name = options.segmenter_name
        # Cellpose is too large to send to a cluster, so each task there loads it.
        is_local_cellpose = name == CELLPOSE and not is_cluster_active()
        if name.function or not (is_local_cellpose or _STORED_NAME.fullmatch(name)):
            return options
        bound_name = name.bind_function(load_once(name, options.device))
        return options.model_copy(update={"segmenter": bound_name})

    return list(map(bind_model, all_options))


def _store_segmenter(store: Store, name: SegmenterName) -> SegmenterName:
    """Return the name under which a later process can load the segmenter, if there is one."""
    segmenter = name.function
    if segmenter is None:
        is_stored = _STORED_NAME.fullmatch(name) and (
            _is_intact(store.directory, name) or not Path(name).is_file()
        )
        if is_stored or name in (MEAN_SHIFT, CELLPOSE) or name.is_user_function:
            return name
        segmenter = load_segmenter(name)
    if isinstance(segmenter, TrainedSegmenter):
        return save_model(store.directory, segmenter)
    if isinstance(segmenter, CellposeSegmenter):
        return SegmenterName(CELLPOSE).bind_function(segmenter)
    return SegmenterName(MEAN_SHIFT) if segmenter == MeanShiftSegmenter() else name


def _hash_content(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:16]


def _is_intact(study_directory: Path, name: str) -> bool:
    path = study_directory / name
    return path.is_file() and path.stem.endswith(_hash_content(path.read_bytes()))
