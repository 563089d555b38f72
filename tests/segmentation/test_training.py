"""Fine-tuning and its augmentation."""

import time

import cv2
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from shapespace.core.errors import InputError
from shapespace.core.progress import on_progress
from shapespace.segmentation import training
from shapespace.segmentation.network import NetworkSegmenter
from shapespace.segmentation.network_maps import FLOW_X, FOREGROUND, encode_labels
from shapespace.segmentation.scores import score_segmentation
from shapespace.segmentation.training import train_segmenter

torch = pytest.importorskip("torch", reason="training needs PyTorch: install shapespace[train]")

from shapespace.segmentation.augmentation import Augmenter, CropSampler, TrainingImage  # noqa: E402
from shapespace.segmentation.optimization import NetworkTrainer  # noqa: E402

CPU = torch.device("cpu")


@pytest.fixture(autouse=True)
def reduce_batch_size(monkeypatch):
    """Use batches with a sixth of the default pixel count, to limit the tests' CPU time."""
    monkeypatch.setattr(training, "CROP_SIZE", 96)
    monkeypatch.setattr(training, "CPU_BATCH_SIZE", 3)


def simulate_image(seed, radius=20):
    """Return nine cells whose labels are 30% wider than their bright bodies."""
    rng = np.random.default_rng(seed)
    image = np.zeros((10 * radius, 10 * radius), np.float32)
    labels = np.zeros(image.shape, np.int32)
    for label, position in enumerate(np.ndindex(3, 3), start=1):
        centre = (radius * (2 + 3 * np.array(position) + rng.uniform(-0.3, 0.3, 2))).astype(int)
        cv2.circle(labels, centre.tolist(), radius, 10 * label, cv2.FILLED)
        cv2.circle(image, centre.tolist(), round(radius / 1.3), 1, cv2.FILLED)
    return image + rng.normal(0, 0.05, image.shape), labels


def test_pytorch_and_opencv_compute_the_same_maps():
    segmenter = NetworkSegmenter.load()
    trainer = NetworkTrainer(segmenter.network, CPU)
    trainer.dtype = torch.float32
    image = simulate_image(0)[0][:96, :160].astype(np.float32)
    actual = trainer.compute_maps(torch.from_numpy(image)[None, None]).detach().numpy()
    assert_allclose(actual[0], segmenter.compute_maps(image), atol=2e-3)


def test_augmented_flow_points_into_the_augmented_cell():
    labels = cv2.circle(np.zeros((200, 200), np.int32), (100, 100), 15, 1, cv2.FILLED)
    item = TrainingImage(labels.astype(np.float32), encode_labels(labels), labels >= 0)
    batch = CropSampler([item], Augmenter(CPU, 0)).draw_batch(16, 256, max_zoom=1.5)
    foreground, flow = batch.targets[:, FOREGROUND], batch.targets[:, FLOW_X:]
    assert (torch.nn.functional.avg_pool2d(batch.images, 2)[:, 0] - foreground).abs().max() < 0.5
    normals = torch.stack(torch.gradient(foreground, dim=(2, 1)), 1)
    cosines = torch.cosine_similarity(normals, flow)[(foreground > 0.3) & (foreground < 0.7)]
    assert cosines.mean() > 0.9


def test_fine_tuning_learns_the_labelling_convention(tmp_path):
    image, labels = simulate_image(0)
    events = []
    with on_progress(lambda *event: events.append(event)):
        trained = train_segmenter([image], [labels], max_steps=25, device="cpu")
    test_image, test_labels = simulate_image(1)
    assert score_segmentation([test_labels], [NetworkSegmenter.load()(test_image)]).jaccard < 0.8
    assert score_segmentation([test_labels], [trained(test_image)]).jaccard > 0.85
    assert trained.validation_score.reference_count == 2
    assert trained.validation_score.jaccard > trained.initial_score.jaccard
    assert trained.check_familiarity(test_image) is None

    completed = [done for _, done, _ in events]
    assert completed == sorted(completed)
    assert (completed[0], completed[-1]) == (0, events[-1][2])

    trained.save(tmp_path / "model")
    loaded = NetworkSegmenter.load(tmp_path / "model")
    assert_array_equal(loaded(test_image), trained(test_image))
    assert loaded.validation_score == trained.validation_score


@pytest.mark.parametrize(("radius", "expected_scale"), [(9, 2.0), (20, 1.0), (60, 0.5)])
def test_scale_adapts_to_cell_size(radius, expected_scale):
    image, labels = simulate_image(0, radius)
    trained = train_segmenter([image], [labels], max_steps=1)
    assert trained.metadata.scale == pytest.approx(expected_scale, rel=0.02)
    assert trained(image).max() == 9


def test_labels_outside_rectangles_do_not_affect_the_model():
    image, labels = simulate_image(0)
    partial_labels = labels * (labels <= 30)
    models = [
        train_segmenter(
            [image], [values], rectangles=[[(0, 0, 64, 200)]], max_steps=2, device="cpu"
        )
        for values in (labels, partial_labels)
    ]
    assert models[0].to_bytes() == models[1].to_bytes()
    assert models[0].metadata.training["cell_count"] == 3
    assert models[0].validation_score is None


def test_training_stops_within_the_budget():
    image, labels = simulate_image(0)
    start_time = time.monotonic()
    trained = train_segmenter([image], [labels], initial_model=None, max_seconds=6)
    # The tolerance is for one step on a loaded machine.
    assert time.monotonic() - start_time < 12
    assert trained.metadata.training["step_count"] > 0


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"labels": []}, "1 images, 0 label images"),
        ({"labels": [np.ones((5, 5), int)]}, r"labels\[0\] has shape"),
        ({"labels": [np.full((200, 200), 0.5)]}, "non-integer"),
        ({"labels": [np.zeros((200, 200), int)]}, "no cell"),
        ({"rectangles": [[(300, 0, 400, 50)]]}, "covers no pixel"),
        ({"max_seconds": 0}, "max_seconds=0"),
        ({"device": "abacus"}, "device='abacus'"),
        ({"initial_model": "missing-model"}, "not found"),
    ],
)
def test_invalid_arguments_are_rejected(arguments, message):
    image, labels = simulate_image(0)
    with pytest.raises(InputError, match=message):
        train_segmenter(**{"images": [image], "labels": [labels], **arguments})
