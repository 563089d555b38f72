"""Inference, the model file format, the flow encoding and the scores."""

import json
import pickle
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import onnx
import pytest
import tifffile
from numpy.testing import assert_array_equal

from shapespace.core.errors import InputError
from shapespace.segmentation.network import WEIGHTS_DIRECTORY, NetworkSegmenter, normalize_image
from shapespace.segmentation.network_maps import CONTACT, FLOW_X, decode_maps, encode_labels
from shapespace.segmentation.scores import score_segmentation


@pytest.fixture(scope="module")
def segmenter():
    return NetworkSegmenter.load()


@pytest.fixture(scope="module")
def image():
    """Three bright cells, one of them cut by the border."""
    values = np.zeros((150, 203), np.float32)
    for centre in [(50, 50), (130, 95), (195, 30)]:
        cv2.ellipse(values, centre, (24, 16), 30, 0, 360, 100, cv2.FILLED)
    noise = np.random.default_rng(0).normal(20, 2, values.shape)
    return (cv2.GaussianBlur(values, (0, 0), 1.5) + noise).astype(np.uint8)


def read_field(shared_data, number):
    directory = shared_data / "usiigaci"
    labels = cv2.imread(directory / "labels" / f"field{number:02}.png", cv2.IMREAD_UNCHANGED)
    return tifffile.imread(directory / "images" / f"field{number:02}.tif"), labels


def convert_to_output(targets):
    """Return the maps that a perfect network would predict for ``targets``."""
    maps = np.stack([cv2.resize(plane, None, fx=0.5, fy=0.5) for plane in targets])
    maps[:FLOW_X] = 10 * maps[:FLOW_X] - 5
    return maps


def test_scores_follow_their_definitions():
    reference = np.array([[1, 1, 1, 1, 2, 2, 2, 2, 3, 3, 0, 0, 0, 0]])
    predicted = np.array([[5, 5, 5, 0, 6, 6, 0, 0, 9, 9, 9, 9, 9, 4]])
    score = score_segmentation([reference], [predicted])
    # Cell 2 is only half covered. Cell 3 is covered, but its Jaccard index is below 0.5.
    assert score.jaccard == pytest.approx((3 / 4 + 0 + 2 / 5) / 3)
    assert score.f1 == pytest.approx(2 * 1 / (3 + 4))


def test_empty_prediction_scores_zero():
    score = score_segmentation([np.ones((2, 2), int)], [np.zeros((2, 2), int)])
    assert (score.jaccard, score.f1) == (0, 0)


def test_decoding_recovers_touching_curved_and_large_cells():
    labels = np.zeros((260, 400), np.int32)
    cv2.circle(labels, (40, 40), 25, 1, cv2.FILLED)
    cv2.circle(labels, (75, 45), 22, 2, cv2.FILLED)
    cv2.ellipse(labels, (80, 170), (55, 55), 0, 20, 300, 3, 12)
    cv2.circle(labels, (290, 130), 95, 4, cv2.FILLED)
    actual, confidence = decode_maps(
        convert_to_output(encode_labels(labels)), labels.shape, (0.5, 0.5)
    )
    score = score_segmentation([labels], [actual])
    assert score.f1 == 1
    assert score.jaccard > 0.95
    assert confidence > 0.9


def test_basins_without_contact_are_one_cell():
    labels = np.zeros((60, 120), np.int32)
    labels[20:40, 10:60], labels[20:40, 60:110] = 1, 2
    maps = convert_to_output(encode_labels(labels))
    assert decode_maps(maps, labels.shape, (0.5, 0.5))[0].max() == 2
    maps[CONTACT] = -8
    assert decode_maps(maps, labels.shape, (0.5, 0.5))[0].max() == 1


def test_cells_are_numbered_consecutively_with_border_cells(segmenter, image):
    labels = segmenter(image)
    assert (labels.shape, labels.dtype) == (image.shape, np.int32)
    assert sorted([labels[50, 50], labels[95, 130], labels[30, -1]]) == [1, 2, 3]
    assert labels.max() == 3


def test_gain_and_offset_do_not_matter(segmenter, image):
    assert np.mean(segmenter(image * 0.004 - 7) != segmenter(image)) < 1e-4


def test_non_finite_pixels_are_background(segmenter, image):
    damaged = image.astype(float)
    damaged[130:, :30], damaged[0, 0] = np.nan, np.inf
    assert score_segmentation([segmenter(image)], [segmenter(damaged)]).jaccard > 0.95


@pytest.mark.parametrize("shape", [(1, 1), (3, 70), (200, 200)])
def test_images_without_cells_give_no_labels(segmenter, shape):
    for values in (np.full(shape, 7), np.random.default_rng(0).normal(100, 5, shape)):
        assert_array_equal(segmenter(values), np.zeros(shape))


@pytest.mark.parametrize(
    "values", [np.zeros((4, 8, 8)), np.zeros((0, 5)), np.zeros((4, 4), complex)]
)
def test_invalid_image_is_rejected(segmenter, values):
    with pytest.raises(InputError, match="2-D"):
        segmenter(values)


def test_cell_diameter_rescales_the_input(segmenter, image):
    enlarged = cv2.resize(image, None, fx=5, fy=5)
    expected = cv2.resize(segmenter(image), None, fx=5, fy=5, interpolation=cv2.INTER_NEAREST)
    actual = NetworkSegmenter.load(cell_diameter=200)(enlarged)
    assert score_segmentation([expected], [actual]).jaccard > 0.85
    with pytest.raises(InputError, match="cell_diameter=0"):
        NetworkSegmenter.load(cell_diameter=0)


def test_threads_and_pickles_give_the_same_labels(segmenter, image):
    images = [image, image.T, image[::-1, :120], image[40:]] * 2
    with ThreadPoolExecutor(4) as executor:
        results = list(executor.map(pickle.loads(pickle.dumps(segmenter)), images))
    for actual, source in zip(results, images, strict=True):
        assert_array_equal(actual, segmenter(source))


def test_inference_does_not_import_pytorch():
    code = (
        "import sys, numpy; from shapespace.segmentation import network, training;"
        "network.NetworkSegmenter.load()(numpy.eye(40)); print('torch' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


def test_saved_model_equals_the_original(segmenter, tmp_path):
    path = tmp_path / "models" / "model"
    segmenter.save(path)
    assert path.read_bytes() == (WEIGHTS_DIRECTORY / "phase-contrast.onnx").read_bytes()
    assert path.stat().st_size <= 5_000_000
    assert NetworkSegmenter.load(path).metadata == segmenter.metadata


def test_invalid_model_files_are_rejected(segmenter, tmp_path):
    path = tmp_path / "model"
    with pytest.raises(InputError, match="not found"):
        NetworkSegmenter.load(path)
    for content in (b"", b"file,image\n", segmenter.to_bytes()[:100_000], pickle.dumps([1])):
        path.write_bytes(content)
        with pytest.raises(InputError, match="not a valid shapespace model"):
            NetworkSegmenter.load(path)


def test_newer_format_is_rejected(segmenter, tmp_path):
    network = onnx.load_model_from_string(segmenter.to_bytes())
    onnx.helper.set_model_props(network, {"shapespace": json.dumps({"format_version": 99})})
    (tmp_path / "model").write_bytes(network.SerializeToString())
    with pytest.raises(InputError, match=r"format version 99.*Upgrade"):
        NetworkSegmenter.load(tmp_path / "model")


def test_held_out_fields_reach_the_target(segmenter, shared_data):
    images, references = zip(*(read_field(shared_data, number) for number in (12, 34)), strict=True)
    score = score_segmentation(references, map(segmenter, images))
    assert score.jaccard >= 0.70
    assert score.f1 >= 0.82


def test_tiles_leave_no_seams(segmenter, shared_data):
    normalized = normalize_image(read_field(shared_data, 1)[0][:701, :655], 1)
    expected, actual = (
        decode_maps(segmenter.compute_maps(normalized, size), normalized.shape, (0.5, 0.5))[0]
        for size in (1280, 544)
    )
    score = score_segmentation([expected], [actual])
    assert score.f1 == 1
    assert score.jaccard > 0.995


def test_confidence_falls_with_image_quality(segmenter, shared_data):
    field = read_field(shared_data, 12)[0][256:768, 256:768]
    blurred = cv2.GaussianBlur(field, (0, 0), 4)
    assert 1 >= segmenter.predict(field).confidence > segmenter.predict(blurred).confidence >= 0


def test_unfamiliar_images_point_to_training(segmenter, shared_data):
    field = read_field(shared_data, 1)[0]
    fluorescence = tifffile.imread(shared_data / "mef/images/MEF_wildtype/xy001c1.tif")
    assert segmenter.check_familiarity(field) is None
    assert "shapespace train" in segmenter.check_familiarity(fluorescence)
    assert "shapespace train" in segmenter.check_familiarity(
        cv2.resize(field[:300, :300], (900, 900))
    )
