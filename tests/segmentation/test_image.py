import numpy as np
import pytest
import tifffile
from scipy import ndimage

import shapespace as ss
from shapespace.core.errors import InputError
from shapespace.core.parallel import use_workers
from shapespace.io.images.labels import is_label_image
from shapespace.segmentation.foreground import (
    MAX_MEAN_SHIFT_ITERATIONS,
    MEAN_SHIFT_TOLERANCE,
    find_modes,
)
from shapespace.segmentation.segmenter import is_bright_on_dark, segment_image
from shapespace.segmentation.splitting import find_suspected_clumps
from tests.segmentation.cases import SHAPE, X, Y, make_disc, render_image
from tests.segmentation.scores import (
    compute_length_errors,
    compute_overlaps,
    count_clumps,
    measure_completeness,
    read_mdamb231_frames,
    read_mef_images,
    score_segmentation,
    simulate_frames,
)

THREE_CELLS = make_disc(40, 40, 18) + 2 * make_disc(100, 80, 22) + 3 * make_disc(50, 150, 15)


def assert_matches_reference(labels, reference, min_jaccard=0.9):
    cells, jaccard = compute_overlaps(labels, reference)
    assert labels.max() == len(cells)
    assert jaccard.max(axis=1).min() >= min_jaccard


def test_mean_shift_matches_reference_implementation():
    image = np.random.default_rng(0).normal(0, 2, (14, 17)).astype(np.float32)
    image[:, 8:] += 9
    rows, columns = np.indices(image.shape)

    def find_reference_mode(y, x):
        lightness = float(image[y, x])
        for _ in range(MAX_MEAN_SHIFT_ITERATIONS):
            in_window = (np.hypot(rows - y, columns - x) <= 3.5) & (abs(image - lightness) <= 4)
            previous = y, x, lightness
            y, x = int(rows[in_window].mean() + 0.5), int(columns[in_window].mean() + 0.5)
            lightness = image[in_window].mean(dtype=float)
            if (y, x) == previous[:2] and abs(lightness - previous[2]) < MEAN_SHIFT_TOLERANCE * 4:
                break
        return lightness

    expected = [find_reference_mode(y, x) for y, x in np.ndindex(image.shape)]
    np.testing.assert_allclose(find_modes(image, np.arange(image.size), 3.5, 4), expected, 0, 1e-4)


@pytest.mark.parametrize(
    "convert",
    [
        lambda image: (image / 4).astype(np.uint8),
        lambda image: (image + 30_000).astype(">u2"),
        lambda image: (image - 5000).astype(np.int16),
        lambda image: image * 1e-30,
        lambda image: image + 1e12,
        np.asfortranarray,
        lambda image: np.clip(image, 100, 300),
        lambda image: image + 2 * X + 300 * np.exp(-((Y - 60) ** 2 + (X - 90) ** 2) / 2e4),
    ],
    ids=["8-bit", "offset", "signed", "tiny", "huge offset", "strided", "clipped", "uneven"],
)
def test_result_is_independent_of_dtype_offset_and_illumination(convert):
    image = convert(render_image(THREE_CELLS > 0))
    original = image.copy()
    labels = segment_image(image)
    assert labels.dtype == np.int32
    assert_matches_reference(labels, THREE_CELLS)
    np.testing.assert_array_equal(image, original)


@pytest.mark.parametrize(
    "image", [THREE_CELLS > 0, 200 * (THREE_CELLS > 0) + 7, render_image(0.08 * (THREE_CELLS > 0))]
)
def test_noiseless_and_noisy_images_are_segmented(image):
    assert_matches_reference(segment_image(image), THREE_CELLS, 0.85)


def test_hot_pixels_are_ignored():
    image = render_image(THREE_CELLS > 0)
    image[5::23, 7::31] = 65_535
    image[130, 20:22] = 65_535
    assert_matches_reference(segment_image(image), THREE_CELLS)


@pytest.mark.parametrize("fill_value", [0, np.nan])
def test_padding_is_excluded_from_background_and_counts_as_border(fill_value):
    image = render_image(THREE_CELLS > 0)
    image[:30] = fill_value
    labels = segment_image(image)
    assert labels.max() == 3
    assert labels[0, 40] > 0


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize(
    "intensity", [0.05, 0.1, 3, 100, 100 + 3 * X, 2000 * np.cos((X - Y) / 250) ** 4]
)
def test_empty_frames_have_no_cells(intensity, seed):
    assert not segment_image(np.random.default_rng(seed).poisson(intensity, SHAPE)).any()


@pytest.mark.parametrize("shape", [(1, 1), (1, 90), (90, 2), (5, 5), (9, 700)])
def test_small_and_narrow_images_have_no_cells(shape):
    for image in (np.full(shape, 9), np.random.default_rng(0).normal(size=shape)):
        np.testing.assert_array_equal(segment_image(image), np.zeros(shape))


def test_dense_field_is_segmented():
    centres = [(y, x) for y in range(16, 150, 31) for x in range(16, 190, 31)]
    cells = sum(label * make_disc(*centre, 14) for label, centre in enumerate(centres, 1))
    assert_matches_reference(segment_image(render_image(cells > 0) + X / 2), cells, 0.85)


def test_large_field_with_narrow_spacing_is_segmented():
    y, x = np.indices((210, 1260))
    cells = (1 + y // 42 * 30 + x // 42) * (np.hypot(y % 42 - 21, x % 42 - 21) < 19)
    assert_matches_reference(segment_image(render_image(cells > 0)), cells)


def test_cell_covering_most_of_image_is_segmented():
    cell = make_disc(80, 100, 76)
    assert_matches_reference(segment_image(render_image(cell)), cell)


def test_dim_and_bright_cells_are_both_segmented():
    assert_matches_reference(
        segment_image(render_image(np.array([0, 1, 10, 0.3])[THREE_CELLS])), THREE_CELLS, 0.85
    )


@pytest.mark.parametrize("width", [2, 3, 8])
def test_tail_at_tenth_of_body_brightness_is_included(width):
    body, tail = make_disc(60, 45, 22), (abs(Y - 50 - X / 4) < width / 2) & (X > 45) & (X < 170)
    labels = segment_image(render_image(np.maximum(body, 0.1 * tail), brightness=1000))
    assert labels.max() == 1
    assert abs(compute_length_errors(labels, body | tail)[0]) < 0.02


def test_dark_nucleus_is_filled():
    cell = make_disc(80, 80, 35)
    assert_matches_reference(segment_image(render_image(cell - 0.7 * make_disc(80, 85, 18))), cell)


def test_dark_nucleus_does_not_split_elongated_cell():
    cell = (np.hypot((Y - 80) / 25, (X - 100) / 80) < 1).astype(int)
    intensity = cell * np.where(abs(X - 100) < 16, 0.3, 1)
    assert_matches_reference(segment_image(render_image(intensity), edge_level=0.2), cell, 0.85)


def test_hole_with_bright_rim_is_not_filled():
    ring = make_disc(80, 100, 60) - make_disc(80, 100, 30)
    halo = 0.45 * (make_disc(80, 100, 30) - make_disc(80, 100, 23))
    assert segment_image(render_image(ring + halo))[80, 100] == 0


def test_small_cell_on_gradient_is_segmented():
    cell = make_disc(80, 100, 8)
    assert_matches_reference(segment_image(render_image(cell) + X), cell, 0.85)


@pytest.mark.parametrize("lamella_brightness", [0.13, 0.15, 0.2, 0.4])
def test_lamella_is_included_unless_edge_level_is_high(lamella_brightness):
    cell, body = make_disc(80, 100, 62) * (X > 115), make_disc(80, 100, 42)
    cell |= body
    image = render_image(np.maximum(lamella_brightness * cell, body), brightness=1000)
    assert_matches_reference(segment_image(image), cell, 0.95)
    assert_matches_reference(segment_image(image, edge_level=0.6), body)


@pytest.mark.parametrize("second_brightness", [1, 0.4])
def test_cells_joined_by_neck_are_split(second_brightness):
    pair = np.maximum(make_disc(80, 60, 25), 2 * make_disc(80, 107, 25))
    assert_matches_reference(
        segment_image(render_image(np.array([0, 1, second_brightness])[pair])), pair, 0.85
    )


def test_clump_is_not_split_and_is_flagged():
    clump = make_disc(50, 60, 25) | make_disc(50, 98, 25)
    ellipse = np.hypot((Y - 125) / 15, (X - 100) / 60) < 1
    labels = segment_image(render_image(clump | ellipse))
    assert_matches_reference(labels, clump + 2 * ellipse)
    assert find_suspected_clumps(labels) == [labels[50, 60]]


def test_clump_is_flagged_as_touching_except_with_custom_segmenter(tmp_path):
    path = tmp_path / "raw.tif"
    cells = make_disc(50, 60, 25) | make_disc(50, 98, 25) | make_disc(120, 150, 20)
    tifffile.imwrite(path, render_image(cells).astype(np.uint16))
    assert ss.read_outlines(path).table.sort_values("y")["touching"].tolist() == [True, False]
    custom = ss.read_outlines(path, segmenter=lambda _: ndimage.label(cells)[0])
    assert custom.table["touching"].tolist() == [False, False]


def test_previous_frame_splits_clump():
    pair = np.where(X < 79, 1, 2) * (make_disc(80, 60, 25) | make_disc(80, 98, 25))
    previous = 7 * make_disc(80, 52, 25) + 10**12 * make_disc(80, 106, 25)
    assert_matches_reference(segment_image(render_image(pair > 0), previous=previous), pair)


def test_larger_bandwidths_give_smoother_outlines():
    image = render_image(0.06 * (THREE_CELLS > 0))

    def measure_perimeter(**bandwidths):
        mask = segment_image(image, **bandwidths) > 0
        return (mask & ~ndimage.binary_erosion(mask)).sum()

    assert (
        measure_perimeter(range_bandwidth=0.01)
        > measure_perimeter()
        < measure_perimeter(spatial_bandwidth=1)
    )


def test_result_is_independent_of_thread_count():
    image = render_image(THREE_CELLS > 0)
    with use_workers(1):
        single_threaded = segment_image(image)
    with use_workers(3):
        np.testing.assert_array_equal(segment_image(image), single_threaded)


@pytest.mark.parametrize(
    ("image", "options", "message"),
    [
        (np.zeros((4, 9, 9)), {}, "one channel"),
        (np.zeros((0, 9)), {}, "one plane"),
        (THREE_CELLS, {"spatial_bandwidth": 0}, "spatial bandwidth"),
        (THREE_CELLS, {"range_bandwidth": np.nan}, "range bandwidth"),
        (THREE_CELLS, {"edge_level": 30}, "edge level"),
        (THREE_CELLS, {"previous": THREE_CELLS[1:]}, "previous frame"),
    ],
)
def test_invalid_input_raises_input_error(image, options, message):
    with pytest.raises(InputError, match=message):
        segment_image(image, **options)


def test_accuracy_on_simulated_movies():
    pairs = [(segment_image(image), truth) for image, truth in simulate_frames(seed=5, every=8)]
    score = score_segmentation(pairs)
    assert score.jaccard.mean() >= 0.9
    assert score.is_false.mean() <= 0.1
    assert np.abs(np.concatenate([compute_length_errors(*pair) for pair in pairs])).mean() <= 0.05


def assert_whole_cells(rows):
    coverage, bright_ring, added_background = np.concatenate(rows).mean(axis=0)
    assert coverage >= 0.98
    assert bright_ring <= 0.02
    assert added_background <= 0.02


def test_mef_cells_are_whole(shared_data):
    images = read_mef_images(shared_data)
    assert_whole_cells([measure_completeness(im, segment_image(im), mask) for im, mask in images])


def test_area_is_steady_in_simulated_movie():
    simulation = ss.simulate_experiment(replicates=1, movies=1, cells=4, frames=12, seed=3)
    movie = ss.RenderedMovie(simulation, simulation.table["movie"][0])
    log_ratios = []
    for frame in range(len(movie)):
        labels, truth = segment_image(movie.image(frame)), movie.labels(frame)
        matches = compute_overlaps(labels, truth)[1].argmax(axis=1) + 1
        areas, true_areas = np.bincount(labels.ravel())[matches], np.bincount(truth.ravel())[1:]
        log_ratios.append(np.log(areas / true_areas))
    assert np.abs(log_ratios).max() < 0.08
    assert np.abs(np.diff(log_ratios, axis=0)).mean() < 0.015


def test_only_bright_cells_on_dark_background_suit_mean_shift():
    cells = THREE_CELLS > 0
    fluorescence, thickness = render_image(cells), ndimage.gaussian_filter(1.0 * cells, 2)
    assert is_bright_on_dark(fluorescence)
    assert is_bright_on_dark(render_image(0 * cells))
    assert is_bright_on_dark(render_image(make_disc(80, 100, 76)))
    assert is_bright_on_dark(render_image(np.hypot(Y % 40 - 20, X % 40 - 20) < 18))
    assert is_bright_on_dark(
        render_image(0 * cells) + 2000 * np.cos(np.hypot(X - 90, Y - 70) / 150)
    )
    assert not is_bright_on_dark(1000 - fluorescence)
    assert not is_bright_on_dark(render_image(1 + 3 * np.gradient(thickness)[0]))
    assert not is_bright_on_dark(render_image(1 + thickness - 1.3 * cells))


def test_suitability_of_real_images(shared_data):
    for path in sorted(shared_data.glob("usiigaci/images/*.tif"))[::8]:
        assert not is_bright_on_dark(tifffile.imread(path))
    for pattern in "mdamb231/frames/*.tif", "mef/images/*/*.tif":
        assert all(
            map(is_bright_on_dark, map(tifffile.imread, sorted(shared_data.glob(pattern))[::5]))
        )


def add_bright_speck(image):
    modified = image.astype(float)
    modified[100:110, 100:110] = 100 * modified.max()
    return modified


@pytest.mark.parametrize(
    "preprocess",
    [lambda image: (image - np.median(image)).clip(0), lambda image: image // 32, add_bright_speck],
    ids=["background subtracted", "few grey levels", "bright speck"],
)
def test_preprocessed_mef_cells_are_whole(shared_data, preprocess):
    rows, object_count = [], 0
    for image, mask in list(read_mef_images(shared_data))[::2]:
        labels = segment_image(preprocess(image))
        rows.append(measure_completeness(image, labels, mask))
        object_count += len(score_segmentation([(labels, mask)]).is_false)
    assert_whole_cells(rows)
    assert object_count < 1.5 * sum(map(len, rows))


def test_accuracy_on_mdamb231(shared_data):
    pairs = [(segment_image(image), truth) for image, truth in read_mdamb231_frames(shared_data, 8)]
    assert score_segmentation(pairs).jaccard.mean() >= 0.7
    single_cells, clumps = count_clumps(pairs)
    assert clumps[1] >= clumps.sum() / 3
    assert single_cells[1] <= 0.05 * single_cells.sum()


def test_saturated_cells_on_black_are_not_detected_as_labels():
    rng, mask = np.random.default_rng(0), np.hypot(*np.ogrid[-50:50, -50:50]) < 30
    image = rng.poisson(ndimage.gaussian_filter(300.0 * mask, 1) + 100) - 120
    assert not is_label_image(image.clip(0, 255).astype(np.uint8))
    assert is_label_image(np.kron(rng.permutation(100).reshape(10, 10), np.ones((6, 6), int)))
