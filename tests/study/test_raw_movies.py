import numpy as np
import pytest
import tifffile
from scipy import ndimage

import shapespace as ss
from shapespace.geometry.polygons import Polygons
from shapespace.settings import QualityRules
from shapespace.tracking.detections import Detections
from shapespace.tracking.quality import apply_quality_rules
from tests.study.cases import make_label_movie, write_movie

TRUTH = make_label_movie()


@pytest.fixture
def movie(tmp_path):
    photon_counts = 100 + 400 * ndimage.gaussian_filter((TRUTH > 0) * 1.0, (0, 0.7, 0.7))
    return write_movie(
        tmp_path / "raw.tif", np.random.default_rng(0).poisson(photon_counts).astype(np.uint16)
    )


def test_a_raw_movie_needs_no_options(movie, tmp_path):
    study = ss.Study.run(movie, tmp_path / "study")
    truth = ss.Outlines.from_labels(TRUTH).table.sort_values(["frame", "x"])
    actual = study.shapes.sort_values(["frame", "x"])
    np.testing.assert_allclose(actual[["x", "y", "area"]], truth[["x", "y", "area"]], rtol=0.08)
    assert actual.groupby("track").size().tolist() == [6, 6, 6]
    assert actual["intensity_mean_0"].between(420, 500).all()
    movie.unlink()
    assert [(p.frame, is_included.sum()) for p, _, is_included in study.previews] == [
        (0, 3),
        (2, 3),
        (5, 3),
    ]


def test_any_function_can_segment(movie, tmp_path):
    def segment_left_cells(image):
        return ndimage.label(image > 300)[0] * (np.arange(image.shape[1]) < 160)

    study = ss.Study.run(movie, tmp_path / "study", segmenter=segment_left_cells)
    assert len(study.shapes) == 12
    reopened = ss.Study.open(study.directory)
    assert len(reopened.update(n_components=2).shapes) == 12
    with pytest.raises(ss.InputError, match=r"your own function.*segment_left_cells"):
        reopened.update(frames=(0, 5))
    assert len(reopened.update(segmenter=lambda image: ndimage.label(image > 300)[0]).shapes) == 18


def test_segment_writes_tracked_labels(movie, tmp_path):
    ss.segment_movie(movie, tmp_path / "labels.tif", pixel_size=0.5)
    labels = tifffile.imread(tmp_path / "labels.tif")
    assert ((labels > 0) & (TRUTH > 0)).sum() > 0.93 * ((labels > 0) | (TRUTH > 0)).sum()
    is_overlap = (labels > 0) & (TRUTH > 0)
    assert len(set(zip(labels[is_overlap], TRUTH[is_overlap], strict=True))) == 3
    assert set(ss.read_outlines(tmp_path / "labels.tif").table["pixel_width"]) == {0.5}
    with pytest.raises(ss.InputError, match="movie itself"):
        ss.segment_movie(movie, movie)


@pytest.mark.parametrize("segmenter", [None, lambda image: ndimage.label(image > 300)[0]])
def test_tracks_stay_whole_across_a_blank_frame(movie, tmp_path, segmenter):
    frames = tifffile.imread(movie)
    frames[3] = np.random.default_rng(1).poisson(100, frames[3].shape)
    study = ss.Study.run(write_movie(movie, frames), tmp_path / "study", segmenter=segmenter)
    assert study.shapes.groupby("track")["frame"].agg(list).tolist() == [[0, 1, 2, 4, 5]] * 3
    assert study.excluded["reason"].tolist() == ["interpolated between frames"] * 3


def test_a_movie_of_noise_has_no_cells(tmp_path):
    noise = np.random.default_rng(0).poisson(100, TRUTH.shape).astype(np.uint16)
    ss.segment_movie(write_movie(tmp_path / "a.tif", noise), tmp_path / "labels.tif")
    np.testing.assert_array_equal(tifffile.imread(tmp_path / "labels.tif"), 0 * TRUTH)
    with pytest.raises(ss.InputError, match="No shapes"):
        ss.Study.run(tmp_path / "a.tif", tmp_path / "study")


def test_mitosis_and_death_are_flagged():
    angles = np.linspace(0, 2 * np.pi, 40, endpoint=False)
    ellipse, circle = (
        np.c_[30 * np.cos(angles), 10 * np.sin(angles)],
        11 * np.c_[np.cos(angles), np.sin(angles)],
    )
    rounding = [ellipse] * 6 + [circle] * 4
    detections = Detections.from_polygons(
        Polygons.from_list(rounding * 2 + [circle] * 3 + [circle] * 10),
        track=np.repeat([1, 2, 3, 4], [10, 10, 3, 10]),
        parent=[None] * 20 + [2] * 3 + [None] * 10,
        frame=[*range(10), *range(13), *range(10)],
    )
    table = apply_quality_rules(detections, QualityRules(deaths="exclude")).table
    assert np.flatnonzero(table["dying"]).tolist() == [6, 7, 8, 9]
    assert np.flatnonzero(table["dividing"]).tolist() == [16, 17, 18, 19, 20, 21]
    assert (table["reason"] == "likely dying").tolist() == table["dying"].tolist()
