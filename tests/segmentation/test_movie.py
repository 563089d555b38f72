import threading

import numpy as np
import pytest
from scipy import ndimage

from shapespace.core.errors import InputError
from shapespace.core.parallel import use_workers
from shapespace.segmentation.segmenter import MeanShiftSegmenter, segment_frames
from shapespace.segmentation.temporal import MAX_PROPAGATED_FRAMES, resolve_frames
from tests.segmentation.cases import SHAPE, X, make_disc, render_image

SEPARATE = render_image(make_disc(80, 52, 25) | make_disc(80, 106, 25))
TOUCHING = render_image(make_disc(80, 62, 25) | make_disc(80, 96, 25))


def count_cells(images, *segmenter):
    label_images = segment_frames(images.__getitem__, range(len(images)), *segmenter)
    return [frame.labels.max() for frame in resolve_frames(label_images)]


def count_labels(label_images):
    return [len(np.unique(frame.labels)) - 1 for frame in resolve_frames(label_images)]


def test_touching_cells_stay_separate():
    movie = [SEPARATE] * 3 + [TOUCHING] * 3 + [SEPARATE]
    assert (
        count_cells(movie) == count_cells(movie, MeanShiftSegmenter(spatial_bandwidth=4)) == [2] * 7
    )
    assert count_cells(movie, lambda image: ndimage.label(image > 300)[0]) == [2] * 7
    assert count_cells([TOUCHING]) == [1]


@pytest.mark.parametrize("gap_width", [0, 5])
@pytest.mark.parametrize("duration", [1, 2])
def test_brief_false_split_is_joined(duration, gap_width):
    cell = make_disc(80, 80, 30)
    bisected = cell * np.where(X < 80, 7, 10**12) * (abs(X - 80) >= gap_width / 2)
    for frame in resolve_frames([cell] * 2 + [bisected] * duration + [cell] * 2):
        assert len(np.unique(frame.labels)) == 2
        np.testing.assert_array_equal(frame.labels > 0, cell)


def test_division_is_not_joined():
    cell = make_disc(80, 80, 30)
    assert count_labels([cell] * 3 + [cell * np.where(X < 80, 1, 2)] * 3) == [1, 1, 1, 2, 2, 2]


def test_cell_missed_in_one_frame_is_interpolated():
    other = 2 * make_disc(30, 170, 15)
    movie = [make_disc(80, 76, 25) + other, other, make_disc(80, 84, 25) + other]
    before, missed, after = resolve_frames(movie)
    (label,) = missed.interpolated_labels
    assert ((missed.labels == label) != make_disc(80, 80, 25)).sum() < 0.05 * np.pi * 25**2
    assert before.interpolated_labels == after.interpolated_labels == []
    assert other.max() == 2


def test_departed_or_long_absent_cell_is_not_interpolated():
    cell, blank = make_disc(80, 50, 20), np.zeros(SHAPE, int)
    assert count_labels([cell, blank, make_disc(80, 150, 20)]) == [1, 0, 1]
    assert count_labels([cell, blank, blank, cell]) == [1, 0, 0, 1]
    assert count_labels([cell, make_disc(80, 80, 20), cell]) == [1, 1, 1]


def test_split_is_propagated_for_limited_frames():
    cell_counts = count_cells([SEPARATE] * 25 + [TOUCHING] * 25)
    assert cell_counts.count(2) == 25 + MAX_PROPAGATED_FRAMES


def test_empty_frames_and_shape_changes_reset_propagation():
    assert count_cells([SEPARATE, *np.zeros((2, *SHAPE)), TOUCHING, SEPARATE[20:]]) == [
        2,
        0,
        0,
        1,
        2,
    ]


def test_frames_are_streamed():
    read_indices = []
    with use_workers(2):
        frames = segment_frames(lambda frame: read_indices.append(frame) or SEPARATE, range(1000))
        next(frames)
        frames.close()
    assert len(read_indices) < 10


def test_custom_segmenter_runs_on_calling_thread_and_its_labels_are_unmodified():
    thread_ids, output_buffer = set(), np.zeros(SHAPE, np.uint16)

    def copy_labels(image):
        thread_ids.add(threading.get_ident())
        output_buffer[:] = image
        return output_buffer

    movie = [9 * make_disc(80, 52, 25) + 4 * make_disc(80, 106, 25), 300 * make_disc(80, 80, 55)]
    with use_workers(2):
        label_images = list(segment_frames(movie.__getitem__, [0, 1], copy_labels))
    np.testing.assert_array_equal(label_images, movie)
    assert thread_ids == {threading.get_ident()}


@pytest.mark.parametrize(
    ("result", "message"),
    [
        (None, "image's shape"),
        ((X, None), "tuple"),
        (X[1:], "image's shape"),
        (X / 7, "fractions"),
        (X - 1, "negative"),
    ],
)
def test_invalid_segmenter_result_raises_input_error(result, message):
    with pytest.raises(InputError, match=f"frame 3.*{message}"):
        list(segment_frames(lambda _: SEPARATE, [3], lambda _: result))
