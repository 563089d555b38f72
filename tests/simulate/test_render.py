import numpy as np
import pytest
from scipy import ndimage

from shapespace.core.errors import InputError
from shapespace.geometry.polygons import measure_polygons
from shapespace.simulate.experiment import simulate_experiment
from shapespace.simulate.render import Microscope, RenderedMovie

SIMULATION = simulate_experiment(replicates=1, movies=1, cells=4, frames=30)
MOVIE_NAME = SIMULATION.table["movie"][0]
MOVIE_TABLE = SIMULATION.table[SIMULATION.table["movie"] == MOVIE_NAME]
NO_ARTEFACTS = {"vignetting": 0, "hot_pixels": 0, "texture": 0, "cell_variation": 0}


def test_frames_are_independent_of_rendering_order():
    movie = RenderedMovie(SIMULATION, MOVIE_NAME)
    later, first = movie.image(7), movie.image(0)
    assert (len(movie), first.shape, first.dtype) == (30, SIMULATION.field_shape, np.uint16)
    np.testing.assert_array_equal(RenderedMovie(SIMULATION, MOVIE_NAME).image(7), later)
    assert (RenderedMovie(SIMULATION, MOVIE_NAME, seed=1).image(7) != later).any()


def test_labels_match_ground_truth_position_and_area():
    labels, cells = (
        RenderedMovie(SIMULATION, MOVIE_NAME).labels(12),
        MOVIE_TABLE[MOVIE_TABLE["frame"] == 12],
    )
    centres = ndimage.center_of_mass(labels > 0, labels, cells["track"])
    np.testing.assert_allclose(centres, cells[["y", "x"]] / SIMULATION.pixel_size, atol=0.4)
    areas = np.abs(measure_polygons(SIMULATION.polygons).area[cells.index])
    np.testing.assert_allclose(np.bincount(labels.ravel())[1:], areas, rtol=0.04)


def test_tail_brightness_bleaching_and_noise_match_microscope():
    movie = RenderedMovie(
        SIMULATION, MOVIE_NAME, microscope=Microscope(**NO_ARTEFACTS, lamella_width_um=0)
    )
    cell = MOVIE_TABLE.loc[MOVIE_TABLE["tail_length"].idxmax()]
    signal = movie.image(cell["frame"]) - 220.0
    labels = movie.labels(cell["frame"])
    inside = signal[ndimage.binary_erosion(labels == cell["track"])]
    body = 900 * 0.7 ** (cell["frame"] / 29)
    assert np.median(inside) == pytest.approx(body, rel=0.03)
    assert np.median(inside[inside < 0.2 * body]) == pytest.approx(0.1 * body, rel=0.15)
    outside = signal[~ndimage.binary_dilation(labels, iterations=6)]
    assert outside.std() == pytest.approx(np.sqrt(120 + 3**2), rel=0.03)


def test_lamella_dims_only_the_front_edge():
    plain, with_lamella = (
        RenderedMovie(SIMULATION, MOVIE_NAME, microscope=Microscope(**NO_ARTEFACTS, **lamella))
        for lamella in ({"lamella_width_um": 0}, {"lamella_width_um": 6, "lamella_brightness": 0.3})
    )
    depth_um = ndimage.distance_transform_edt(plain.labels(0)) * SIMULATION.pixel_size
    is_inside = ndimage.binary_erosion(plain.labels(0), iterations=2)
    ratio = (with_lamella.image(0)[is_inside] - 220.0) / (plain.image(0)[is_inside] - 220.0)
    assert np.median(ratio[ratio < 0.5]) == pytest.approx(0.3, abs=0.03)
    assert 0.1 < (ratio < 0.5).mean() < 0.4
    assert depth_um[is_inside][ratio < 0.5].max() < 6


def test_unknown_movie_or_frame_raises_input_error():
    with pytest.raises(InputError, match="no movie"):
        RenderedMovie(SIMULATION, "other")
    with pytest.raises(InputError, match="0 to 29"):
        RenderedMovie(SIMULATION, MOVIE_NAME).image(30)
