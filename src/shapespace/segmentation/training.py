"""Fine-tuning of the segmentation network on a few labelled images, within a time budget."""

from __future__ import annotations

import importlib.util
import os
import time
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import TYPE_CHECKING, Any

import cv2
import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import ndimage

from shapespace.core.errors import InputError
from shapespace.core.progress import report_progress
from shapespace.segmentation.network import (
    BUILT_IN_MODEL,
    MAX_SCALE,
    MIN_SCALE,
    NetworkSegmenter,
    describe_appearance,
    normalize_image,
    validate_image,
)
from shapespace.segmentation.network_maps import decode_maps, encode_labels
from shapespace.segmentation.network_model import OUTPUT_STRIDE, ModelMetadata, build_network
from shapespace.segmentation.scores import SegmentationScore, match_cells, score_segmentation

if TYPE_CHECKING:
    from shapespace.segmentation.augmentation import TrainingImage
    from shapespace.segmentation.optimization import NetworkTrainer

Rectangle = tuple[int, int, int, int]

MISSING_TORCH_MESSAGE = (
    'Training needs PyTorch. In the shapespace directory, run: pip install ".[train]"'
)
PROGRESS_STEP = "Training the segmenter"
# Images are resized so that the median equivalent diameter of their cells is in this range (px).
CELL_DIAMETER_RANGE = (36.0, 60.0)
# Context that is kept around marked rectangles, in resized pixels.
CONTEXT_MARGIN = 96
VALIDATION_FRACTION = 0.2
MIN_CELLS_FOR_VALIDATION = 4
MAX_VALIDATION_IMAGES = 4
# Fraction of the training time after which the held-out cells are scored and then trained on.
VALIDATION_PROGRESS = 0.4
LEARNING_RATE = 6e-4
RANDOM_WEIGHTS_LEARNING_RATE = 4e-3
WARMUP_STEPS = 10
CROP_SIZE = 160
CPU_BATCH_SIZE, GPU_BATCH_SIZE = 6, 32
MAX_ZOOM = 1.4
AUGMENTATION_STRENGTH = 0.6


@dataclass
class _LabelledImage:
    """An image at the network's scale, with consecutive labels and the mask of labelled pixels."""

    image: NDArray[np.float32]
    labels: NDArray[np.int32]
    is_labelled: NDArray[np.bool_]
    appearance: list[float]


def train_segmenter(
    images: Sequence[ArrayLike],
    labels: Sequence[ArrayLike],
    initial_model: str | os.PathLike[str] | NetworkSegmenter | None = BUILT_IN_MODEL,
    max_seconds: float = 180,
    random_state: int = 0,
    *,
    rectangles: Sequence[Sequence[Rectangle] | None] | None = None,
    device: str | None = None,
    max_steps: int | None = None,
) -> NetworkSegmenter:
    """Fine-tune the segmentation network on labelled images. Requires PyTorch.

    A fifth of the cells are held out at first. They are scored after 40% of the training and then
    join it, so the model learns from every cell and its ``validation_score`` is conservative.

    Parameters
    ----------
    images : sequence of array_like, shape (height, width)
        Raw images of one magnification. Their shapes may differ.
    labels : sequence of array_like of int, shape (height, width)
        One label image per image: 0 is background, and each cell has its own positive value.
        Negative pixels are ignored. If no labelled cell touches an image border, the border cells
        that ``initial_model`` detects are ignored too.
    initial_model : str, path, NetworkSegmenter or None
        ``"phase-contrast"``, a model or its path, or None for random weights.
    max_seconds : float
        Wall-clock budget in seconds. Preparation and scoring count towards it, but are not
        interrupted, so a budget of a few seconds can be exceeded.
    random_state : int
        Seed of the held-out cells and the augmentation.
    rectangles : sequence, optional
        Per image, None if all of it is labelled, or its labelled rectangles
        ``(x_start, y_start, x_stop, y_stop)`` in pixels, with exclusive stops.
    device : str, optional
        A PyTorch device such as ``"cpu"`` or ``"cuda"``. By default a GPU if there is one.
    max_steps : int, optional
        Number of gradient steps. If they fit in the budget, the result on one CPU is reproducible.

    Returns
    -------
    NetworkSegmenter
        The model. Its ``validation_score`` and ``initial_score`` are None with fewer than 4 cells.

    Raises
    ------
    InputError
        If the inputs are inconsistent or contain no cell, or PyTorch or ``device`` is unavailable.
    """
    start_time = time.monotonic()
    if not 0 < max_seconds < np.inf or (max_steps is not None and max_steps < 1):
        raise InputError(f"max_seconds={max_seconds} and max_steps={max_steps} must be positive.")
    inputs = _validate_inputs(images, labels, rectangles)
    cell_diameter = _measure_cell_diameter(inputs)
    if importlib.util.find_spec("torch") is None:
        raise InputError(MISSING_TORCH_MESSAGE)
    from shapespace.segmentation.augmentation import TrainingImage
    from shapespace.segmentation.optimization import NetworkTrainer, select_device

    torch_device = select_device(device)
    if initial_model is None:
        initial = NetworkSegmenter(build_network(random_state=random_state), ModelMetadata())
    elif isinstance(initial_model, NetworkSegmenter):
        initial = initial_model
    else:
        initial = NetworkSegmenter.load(initial_model)
    report_progress(PROGRESS_STEP, 0, 100)

    scale = np.clip(cell_diameter, *CELL_DIAMETER_RANGE) / cell_diameter
    scale = float(np.clip(scale, MIN_SCALE, MAX_SCALE))
    ignore_border = initial_model is not None and not any(
        _find_border_labels(label_image).size for _, label_image, _ in inputs
    )
    items = [
        _prepare_image(*arrays, scale, initial if ignore_border else None) for arrays in inputs
    ]
    training_set = [
        TrainingImage(item.image, encode_labels(item.labels), item.is_labelled) for item in items
    ]
    held_out = _select_validation_regions(items, np.random.default_rng(random_state))

    trainer = NetworkTrainer(initial.network, torch_device)
    provenance: dict[str, Any] = {
        "image_count": len(items),
        "cell_count": sum(len(_get_cell_ids(item)) for item in items),
        "random_state": random_state,
        "device": torch_device.type,
    }
    if held_out:
        provenance["initial_score"] = asdict(_score_regions(initial, items, held_out))
    schedule = _Schedule(
        start_time + max_seconds,
        max_steps,
        RANDOM_WEIGHTS_LEARNING_RATE if initial_model is None else LEARNING_RATE,
    )
    if held_out:
        reduced_set = [
            TrainingImage(item.image, item.targets, item.is_labelled & ~held_out[index])
            if index in held_out
            else item
            for index, item in enumerate(training_set)
        ]
        _run_steps(trainer, reduced_set, schedule, VALIDATION_PROGRESS, random_state)
        intermediate = NetworkSegmenter(trainer.export_network(), ModelMetadata())
        provenance["validation_score"] = asdict(_score_regions(intermediate, items, held_out))
    _run_steps(trainer, training_set, schedule, 1.0, random_state + 1)
    report_progress(PROGRESS_STEP, 100, 100)

    provenance["step_count"] = schedule.step_count
    appearances = [item.appearance for item in items]
    metadata = ModelMetadata(scale, cell_diameter * scale, appearances, provenance)
    return NetworkSegmenter(trainer.export_network(), metadata)


class _Schedule:
    """Progress and learning rate, from the step count if that is limited, else from the clock."""

    def __init__(self, deadline: float, max_steps: int | None, peak_learning_rate: float) -> None:
        self.start_time = time.monotonic()
        # The reserve covers the last step and the export.
        self.duration = max(0.99 * (deadline - self.start_time) - 1, 1e-3)
        self.max_steps = max_steps
        self.peak_learning_rate = peak_learning_rate
        self.step_count = 0

    def get_progress(self) -> float:
        elapsed = (time.monotonic() - self.start_time) / self.duration
        if self.max_steps is None or elapsed >= 1:
            return min(elapsed, 1.0)
        return self.step_count / self.max_steps

    def get_learning_rate(self) -> float:
        warmup = (self.step_count + 1) / WARMUP_STEPS
        return self.peak_learning_rate * min(warmup, 1 - self.get_progress())


def _run_steps(
    trainer: NetworkTrainer,
    training_set: list[TrainingImage],
    schedule: _Schedule,
    stop_progress: float,
    random_state: int,
) -> None:
    from shapespace.segmentation.augmentation import Augmenter, Batch, CropSampler

    augmenter = Augmenter(trainer.device, random_state)
    sampler = CropSampler([item for item in training_set if item.is_labelled.any()], augmenter)
    batch_size = CPU_BATCH_SIZE if trainer.device.type == "cpu" else GPU_BATCH_SIZE
    while (progress := schedule.get_progress()) < stop_progress:
        report_progress(PROGRESS_STEP, int(100 * progress), 100)
        batch = sampler.draw_batch(batch_size, CROP_SIZE, max_zoom=MAX_ZOOM)
        images = augmenter.perturb_intensities(batch.images, AUGMENTATION_STRENGTH)
        trainer.run_step(Batch(images, batch.targets, batch.weights), schedule.get_learning_rate())
        schedule.step_count += 1


def _validate_inputs(
    images: Sequence[ArrayLike],
    labels: Sequence[ArrayLike],
    rectangles: Sequence[Sequence[Rectangle] | None] | None,
) -> list[tuple[NDArray[Any], NDArray[np.int32], NDArray[np.bool_]]]:
    """Return the image, consecutive labels and labelled mask of each image with labelled pixels."""
    if rectangles is None:
        rectangles = [None] * len(images)
    if not len(images) == len(labels) == len(rectangles):
        raise InputError(
            f"Got {len(images)} images, {len(labels)} label images and {len(rectangles)} entries "
            "of rectangles; pass lists with one entry per image."
        )
    inputs = []
    for index, image_rectangles in enumerate(rectangles):
        image = validate_image(images[index], f"images[{index}]")
        values = validate_image(labels[index], f"labels[{index}]")
        if values.shape != image.shape:
            raise InputError(
                f"labels[{index}] has shape {values.shape} and images[{index}] has shape "
                f"{image.shape}; they must be equal."
            )
        if values.dtype.kind == "f" and not np.array_equal(values, np.rint(values)):
            raise InputError(
                f"labels[{index}] has non-integer values, so it is not a label image. "
                "Check the order of images and labels."
            )
        is_labelled = np.full(image.shape, image_rectangles is None)
        for rectangle in image_rectangles if image_rectangles is not None else ():
            x_start, y_start, x_stop, y_stop = (max(round(value), 0) for value in rectangle)
            region = is_labelled[y_start:y_stop, x_start:x_stop]
            if region.size == 0:
                raise InputError(
                    f"rectangles[{index}] contains {tuple(rectangle)}, which covers no pixel of an "
                    f"image of shape {image.shape}. Use (x_start, y_start, x_stop, y_stop)."
                )
            region[:] = True
        is_labelled &= values >= 0
        if is_labelled.any():
            inputs.append((image, _renumber_labels(values), is_labelled))
    return inputs


def _renumber_labels(values: NDArray[Any]) -> NDArray[np.int32]:
    """Number the cells from 1. A binary mask is split into its connected components."""
    cell_ids = np.unique(values[values > 0])
    if len(cell_ids) == 1:
        return np.asarray(ndimage.label(values > 0, np.ones((3, 3)))[0], np.int32)
    return np.searchsorted(cell_ids, values, side="right").astype(np.int32)


def _measure_cell_diameter(
    inputs: list[tuple[NDArray[Any], NDArray[np.int32], NDArray[np.bool_]]],
) -> float:
    areas = [
        area
        for _, labels, is_labelled in inputs
        for area in np.bincount(labels.ravel())[np.unique(labels[is_labelled & (labels > 0)])]
    ]
    if not areas:
        raise InputError(
            "labels contains no cell in the labelled regions. Give each cell a positive value."
        )
    return float(2 * np.sqrt(np.median(areas) / np.pi))


def _find_border_labels(labels: NDArray[np.int32]) -> NDArray[np.int32]:
    border = np.concatenate([labels[0], labels[-1], labels[:, 0], labels[:, -1]])
    return np.unique(border[border > 0])


def _resize_labels(labels: NDArray[np.int32], shape: tuple[int, ...]) -> NDArray[np.int32]:
    """Resize by nearest neighbour, with the outer edge interpolated so that it has no steps."""
    if labels.shape == shape:
        return labels
    size = shape[::-1]
    interpolation = cv2.INTER_AREA if shape[0] < labels.shape[0] else cv2.INTER_LINEAR
    coverage = cv2.resize((labels > 0).astype(np.float32), size, interpolation=interpolation)
    expanded = np.where(labels > 0, labels, ndimage.maximum_filter(labels, 3))
    nearest = cv2.resize(expanded, size, interpolation=cv2.INTER_NEAREST_EXACT)
    return np.where(coverage >= 0.5, nearest, 0).astype(np.int32)


def _prepare_image(
    image: NDArray[Any],
    labels: NDArray[np.int32],
    is_labelled: NDArray[np.bool_],
    scale: float,
    border_detector: NetworkSegmenter | None,
) -> _LabelledImage:
    """Normalise and resize an image, and crop it around its labelled pixels."""
    normalized = normalize_image(image, scale)
    labels = _resize_labels(labels, normalized.shape)
    is_labelled = _resize_labels(is_labelled.astype(np.int32), normalized.shape) > 0
    if border_detector is not None:
        detections = _segment_normalized(border_detector, normalized)
        is_border_cell = np.isin(detections, _find_border_labels(detections))
        is_labelled &= (labels > 0) | ~ndimage.maximum_filter(is_border_cell, 9)
    if not is_labelled.any():
        raise InputError("A labelled region is smaller than a cell. Mark larger rectangles.")
    (box,) = ndimage.find_objects(is_labelled.astype(np.uint8))
    crop = tuple(
        slice(max(axis.start - CONTEXT_MARGIN, 0), axis.stop + CONTEXT_MARGIN) for axis in box
    )
    appearance = describe_appearance(normalized).round(4).tolist()
    return _LabelledImage(normalized[crop], labels[crop], is_labelled[crop], appearance)


def _segment_normalized(
    segmenter: NetworkSegmenter, image: NDArray[np.float32]
) -> NDArray[np.int32]:
    ratio = 1 / OUTPUT_STRIDE
    return decode_maps(segmenter.compute_maps(image), image.shape, (ratio, ratio))[0]


def _find_cells_within(labels: NDArray[np.int32], region: NDArray[np.bool_]) -> NDArray[np.intp]:
    """Return the labels of the cells that have more than half of their area in ``region``."""
    areas = np.bincount(labels.ravel())
    return np.flatnonzero(2 * np.bincount(labels[region], minlength=len(areas))[1:] > areas[1:]) + 1


def _get_cell_ids(item: _LabelledImage) -> NDArray[np.intp]:
    return _find_cells_within(item.labels, item.is_labelled)


def _select_validation_regions(
    items: list[_LabelledImage], rng: np.random.Generator
) -> dict[int, NDArray[np.bool_]]:
    """Return, by image index, the labelled pixels that are nearest to a held-out cell."""
    cell_ids = [_get_cell_ids(item) for item in items]
    cell_count = sum(map(len, cell_ids))
    if cell_count < MIN_CELLS_FOR_VALIDATION:
        return {}
    image_indices = rng.permutation([index for index, ids in enumerate(cell_ids) if len(ids)])
    candidates = [
        (int(index), cell_id)
        for index in image_indices[:MAX_VALIDATION_IMAGES]
        for cell_id in cell_ids[index]
    ]
    selected = rng.permutation(candidates)[: round(VALIDATION_FRACTION * cell_count)]
    regions = {}
    for index in np.unique(selected[:, 0]).tolist():
        item = items[index]
        nearest = ndimage.distance_transform_edt(
            item.labels == 0, return_distances=False, return_indices=True
        )
        is_selected = np.isin(item.labels[tuple(nearest)], selected[selected[:, 0] == index, 1])
        regions[index] = is_selected & item.is_labelled
    return regions


def _score_regions(
    segmenter: NetworkSegmenter, items: list[_LabelledImage], regions: dict[int, NDArray[np.bool_]]
) -> SegmentationScore:
    """Score the cells in ``regions`` against the predictions that lie there or cover them."""
    references, predictions = [], []
    for index, region in regions.items():
        labels = items[index].labels
        reference = labels * np.isin(labels, _find_cells_within(labels, region))
        predicted = _segment_normalized(segmenter, items[index].image)
        included = np.union1d(
            _find_cells_within(predicted, region), match_cells(reference, predicted)[1]
        )
        references.append(reference)
        predictions.append(predicted * np.isin(predicted, included))
    return score_segmentation(references, predictions)
