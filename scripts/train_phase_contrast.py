"""Train the built-in ``phase-contrast`` model from random weights.

    python scripts/train_phase_contrast.py DATA_DIRECTORY -o phase-contrast.onnx

``DATA_DIRECTORY`` holds the two data sets in ``DATA_CREDITS``: ``usiigaci/images/fieldNN.tif`` with
``usiigaci/labels/fieldNN.png``, and ``mdamb231/frames/*.tif`` with ``mdamb231/RoiSet.zip``. All
other images are simulated. Training needs PyTorch.
"""

from __future__ import annotations

import argparse
import multiprocessing
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import asdict, dataclass, replace
from pathlib import Path

import cv2
import numpy as np
import torch
from simulated_microscopy import simulate_labels, simulate_microscope, simulate_thickness
from training_data import (
    DATA_CREDITS,
    MDAMB231_TRAINING_FRAMES,
    VALIDATION_FIELDS,
    read_mdamb231,
    read_usiigaci,
)

from shapespace.segmentation.augmentation import (
    Augmenter,
    Batch,
    CropSampler,
    TrainingImage,
    blur_images,
)
from shapespace.segmentation.network import NetworkSegmenter, describe_appearance, normalize_image
from shapespace.segmentation.network_maps import encode_labels
from shapespace.segmentation.network_model import ModelMetadata, build_network
from shapespace.segmentation.optimization import NetworkTrainer, select_device
from shapespace.segmentation.scores import score_segmentation

WARMUP_STEPS = 30


@dataclass(frozen=True)
class Recipe:
    """The settings of one training run."""

    step_count: int
    decay_fraction: float
    learning_rate: float
    weight_decay: float
    crop_size: int
    crops_per_batch: dict[str, int]
    # Crops are generated for several steps at once, since small GPU kernels are launch-bound.
    steps_per_draw: int
    textured_image_count: int
    simulated_image_count: int


RECIPES = {
    "short": Recipe(
        step_count=1900,
        decay_fraction=0.23,
        learning_rate=4e-3,
        weight_decay=0.05,
        crop_size=160,
        crops_per_batch={"usiigaci": 7, "mdamb231": 1, "textured": 1, "simulated": 1},
        steps_per_draw=2,
        textured_image_count=12,
        simulated_image_count=16,
    ),
    "long": Recipe(
        step_count=6000,
        decay_fraction=0.7,
        learning_rate=4e-3,
        weight_decay=0.1,
        crop_size=256,
        crops_per_batch={"usiigaci": 36, "mdamb231": 3, "textured": 9, "simulated": 12},
        steps_per_draw=8,
        textured_image_count=68,
        simulated_image_count=96,
    ),
}


def prepare_image(source: str, seed: int, image: np.ndarray, labels: np.ndarray) -> TrainingImage:
    """Return one training image of ``source``; simulated sources hold optical thickness."""
    rng = np.random.default_rng(seed)
    if source == "simulated":
        labels = simulate_labels(rng)
        values = simulate_thickness(rng, labels)
    elif source == "textured":
        values = simulate_thickness(rng, labels, normalize_image(image, 1))
    else:
        values = normalize_image(image, 1)
    is_labelled = np.ones(labels.shape, bool)
    if source == "mdamb231":
        # The ROIs omit border cells and some others, which must not be learnt as background.
        kernel = np.ones((11, 11), np.uint8)
        omitted = (image > 30) & (cv2.dilate((labels > 0).astype(np.uint8), kernel) == 0)
        is_labelled = (cv2.dilate(omitted.astype(np.uint8), kernel, iterations=2) == 0) | (
            labels > 0
        )
    return TrainingImage(values.astype(np.float32), encode_labels(labels), is_labelled)


def prepare_sources(data_directory: Path, recipe: Recipe) -> dict[str, list[TrainingImage]]:
    """Return the training images of each source in ``recipe.crops_per_batch``."""
    fields = read_usiigaci(data_directory)
    training_fields = [pair for number, pair in fields.items() if number not in VALIDATION_FIELDS]
    frames = read_mdamb231(data_directory)
    inputs = {
        "usiigaci": training_fields,
        "mdamb231": [frames[index] for index in MDAMB231_TRAINING_FRAMES],
        "textured": [
            training_fields[3 * index % len(training_fields)]
            for index in range(recipe.textured_image_count)
        ],
        "simulated": [(None, None)] * recipe.simulated_image_count,
    }
    with ProcessPoolExecutor(mp_context=multiprocessing.get_context("spawn")) as executor:
        futures = {
            source: [
                executor.submit(prepare_image, source, seed, *pair)
                for seed, pair in enumerate(pairs)
            ]
            for source, pairs in inputs.items()
        }
    return {source: [future.result() for future in group] for source, group in futures.items()}


def distort_phase_contrast(images: torch.Tensor, random: Augmenter) -> torch.Tensor:
    """Change the halo, add relief and invert the contrast of a random subset of real crops."""
    count = len(images)
    wide = blur_images(images, random.draw_log_uniform(count, 1.5, 8), radius=16)
    gradient_y, gradient_x = torch.gradient(torch.lerp(images, wide, 0.5), dim=(2, 3))
    relief = gradient_x * random.draw_normal(count, 1, 1, 1)
    relief = relief + gradient_y * random.draw_normal(count, 1, 1, 1)
    distorted = images * random.draw_uniform(count, 0.1, 1)
    distorted = distorted + (images - wide) * random.draw_uniform(count, -0.1, 1)
    distorted = distorted + 2.5 * relief * random.draw_bernoulli(count, 0.5)
    distorted = distorted * (1 - 2 * random.draw_bernoulli(count, 0.4).float())
    return torch.where(random.draw_bernoulli(count, 0.25), distorted, images)


def generate_batches(
    sources: dict[str, list[TrainingImage]], random: Augmenter, recipe: Recipe
) -> Iterator[Batch]:
    """Yield augmented batches that mix the sources, without end."""
    samplers = {source: CropSampler(images, random) for source, images in sources.items()}
    while True:
        batches = []
        for source, sampler in samplers.items():
            count = recipe.crops_per_batch[source] * recipe.steps_per_draw
            batch = sampler.draw_batch(count, recipe.crop_size, max_zoom=2.0)
            images = batch.images
            if source == "usiigaci":
                images = distort_phase_contrast(images, random)
            elif source != "mdamb231":
                images = simulate_microscope(images, random)
            batches.append(replace(batch, images=random.perturb_intensities(images, 1.0)))
        images, targets, weights = (
            torch.cat([getattr(batch, name) for batch in batches])
            for name in ("images", "targets", "weights")
        )
        for offset in range(recipe.steps_per_draw):
            rows = slice(offset, None, recipe.steps_per_draw)
            yield Batch(images[rows], targets[rows], weights[rows])


def train_network(trainer: NetworkTrainer, batches: Iterator[Batch], recipe: Recipe) -> None:
    """Train with a learning rate that warms up, stays constant and decays linearly."""
    start_time = time.monotonic()
    for step in range(recipe.step_count):
        decay = (1 - step / recipe.step_count) / recipe.decay_fraction
        factor = min((step + 1) / WARMUP_STEPS, 1, decay)
        loss = trainer.run_step(next(batches), recipe.learning_rate * factor)
        if step % 500 == 0:
            print(
                f"step {step}, {time.monotonic() - start_time:.0f} s: loss {loss:.4f}", flush=True
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data_directory", type=Path)
    parser.add_argument("-o", "--output", type=Path, required=True)
    parser.add_argument("--recipe", choices=RECIPES, default="long", help="short is for a CPU")
    parser.add_argument("--steps", type=int, help="replaces the recipe's step count")
    parser.add_argument("--device", default="auto")
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()

    recipe = RECIPES[options.recipe]
    recipe = replace(recipe, step_count=options.steps or recipe.step_count)
    torch.backends.cudnn.benchmark = True
    device = select_device(options.device)
    sources = prepare_sources(options.data_directory, recipe)
    trainer = NetworkTrainer(build_network(random_state=options.seed), device, recipe.weight_decay)
    batches = generate_batches(sources, Augmenter(device, options.seed), recipe)
    train_network(trainer, batches, recipe)

    real_images = sources["usiigaci"] + sources["mdamb231"]
    metadata = ModelMetadata(
        appearances=[describe_appearance(item.image).round(4).tolist() for item in real_images],
        training={
            "data": DATA_CREDITS,
            "step_count": recipe.step_count,
            "random_state": options.seed,
        },
    )
    segmenter = NetworkSegmenter(trainer.export_network(), metadata)
    fields = read_usiigaci(options.data_directory)
    images, references = zip(*(fields[number] for number in VALIDATION_FIELDS), strict=True)
    score = score_segmentation(references, map(segmenter, images))
    metadata = replace(metadata, training={**metadata.training, "validation_score": asdict(score)})
    NetworkSegmenter(segmenter.network, metadata).save(options.output)
    print(f"Fields {VALIDATION_FIELDS}: {score}")


if __name__ == "__main__":
    main()
