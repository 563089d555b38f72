import numpy as np
import pytest
import shapely
from numpy.testing import assert_allclose, assert_array_equal

from shapespace.core.errors import InputError
from shapespace.core.parallel import use_workers
from shapespace.simulate.behaviour import CONTROL, STATES, Condition
from shapespace.simulate.experiment import Variation, simulate_experiment

NO_VARIATION = Variation(0, 0, 0, 0)
TRACK_KEY = ["movie", "track"]


def as_shapely(simulation):
    return shapely.polygons(simulation.polygons.vertices.reshape(len(simulation.table), -1, 2))


@pytest.fixture(scope="module")
def experiment():
    return simulate_experiment(cells=7, frames=100)


def test_table_has_complete_design(experiment):
    table = experiment.table
    assert len(table) == len(experiment.polygons) == 2 * 3 * 2 * 7 * 100
    assert set(table.groupby(["condition", "replicate"])["movie"].nunique()) == {2}
    assert not table.duplicated([*TRACK_KEY, "frame"]).any()


@pytest.mark.parametrize(
    "condition",
    [CONTROL, Condition("long", tail_share=1, tail_length_um=150, radius_um=8, polarised_min=600)],
)
def test_outlines_have_no_self_intersections(condition):
    assert shapely.is_valid(as_shapely(simulate_experiment(conditions=[condition], seed=3))).all()


@pytest.mark.parametrize("allow_overlap", [False, True])
def test_cells_stay_in_field_and_overlap_only_if_allowed(allow_overlap):
    simulation = simulate_experiment(replicates=1, cells=5, frames=30, allow_overlap=allow_overlap)
    vertices = simulation.polygons.vertices
    assert vertices.min() > 1
    assert (vertices.max(axis=0) < np.array(simulation.field_shape[::-1]) - 2).all()
    cells = as_shapely(simulation).reshape(-1, 5, 30)
    first, second = np.triu_indices(5, 1)
    assert shapely.intersects(cells[:, first], cells[:, second]).any() == allow_overlap


def test_ground_truth_matches_polygons(experiment):
    table, cells = experiment.table, as_shapely(experiment)
    centroids = shapely.get_coordinates(shapely.centroid(cells)) * experiment.pixel_size
    assert_allclose(centroids, table[["x", "y"]], atol=1e-3)
    has_tail = (table["tail_length"] > 20).to_numpy()
    diameter = 2 * shapely.minimum_bounding_radius(cells[has_tail]) * experiment.pixel_size
    assert_allclose(table["length"][has_tail], diameter, rtol=0.03)


def test_outlines_are_calibrated_and_in_table_order():
    simulation = simulate_experiment(replicates=1, frames=8, pixel_size=0.3)
    table = simulation.outlines.table
    assert_allclose(table["area"], shapely.area(as_shapely(simulation)) * 0.3**2)
    assert_allclose(table[["x", "y"]], simulation.table[["x", "y"]], atol=1e-3)
    assert list(table["condition"]) == list(simulation.table["condition"])


def test_states_follow_cycle_and_turns_start_repolarisation(experiment):
    codes = experiment.table["state"].map(STATES.index).to_numpy(int).reshape(-1, 100)
    assert set(np.unique(np.diff(codes) % 4)) == {0, 1}
    turns = experiment.table["is_turn"].to_numpy().reshape(-1, 100)
    assert_array_equal(turns[:, 1:], (codes[:, :-1] == 2) & (codes[:, 1:] == 3))


def test_circularity_is_high_when_depolarised_and_low_with_tail(experiment):
    table, cells = experiment.table, as_shapely(experiment)
    circularity = 4 * np.pi * shapely.area(cells) / shapely.length(cells) ** 2
    assert np.median(circularity[(table["state"] == "depolarised").to_numpy(bool)]) > 0.75
    assert np.median(circularity[table["tail_length"] > 30]) < 0.4


@pytest.mark.parametrize("frame_interval", [2, 5])
def test_knock_down_has_fewer_tails_that_retract_faster(frame_interval):
    table = simulate_experiment(frame_interval=frame_interval, variation=NO_VARIATION).table
    table["speed"] = -table.groupby(TRACK_KEY)["tail_length"].diff() / frame_interval
    retracting = table[(table["tail_phase"] == "retracting") & (table["tail_length"] > 0)]
    assert_allclose(retracting.groupby("condition")["speed"].mean(), [1.6, 2.4])
    polarised = table[table["state"] == "polarised"]
    tail_fraction = (polarised["tail_length"] > 0).groupby(polarised["condition"]).mean()
    assert_allclose(tail_fraction, [0.7, 0.35], atol=0.12)


@pytest.mark.parametrize("turns_follow_shape", [True, False])
def test_trajectories_turn_by_ground_truth_angle(turns_follow_shape):
    table = simulate_experiment(turns_follow_shape=turns_follow_shape).table
    positions = (table["x"] + 1j * table["y"]).to_numpy().reshape(-1, 60)
    cell, frame = np.nonzero(table["is_turn"].to_numpy().reshape(-1, 60)[:, 20:-5])
    frame += 20
    incoming = positions[cell, frame - 1] - positions[cell, frame - 20]
    outgoing = positions[cell, frame + 5] - positions[cell, frame]
    expected_angles = np.radians(table["turn_angle"].to_numpy().reshape(-1, 60)[cell, frame])
    assert np.median(
        np.abs(np.angle(outgoing / incoming / np.exp(1j * expected_angles)))
    ) < np.radians(20)


def test_turns_can_be_independent_of_shape():
    table = simulate_experiment(cells=12, turns_follow_shape=False).table
    polarised_fraction_at_turns = (table["state"][table["is_turn"]] == "polarised").mean()
    assert polarised_fraction_at_turns == pytest.approx(
        (table["state"] == "polarised").mean(), abs=0.08
    )


def test_replicate_variation_is_common_to_conditions():
    simulation = simulate_experiment(replicates=8, frames=10, variation=Variation(0.2, 0, 0, 0))
    table = simulation.table.assign(area=shapely.area(as_shapely(simulation)))
    areas = table.pivot_table("area", "replicate", "condition")
    assert areas.corr().iloc[0, 1] > 0.95


def test_result_depends_on_seed_and_not_on_thread_count():
    def simulate_vertices(seed, worker_count):
        with use_workers(worker_count):
            return simulate_experiment(frames=20, seed=seed).polygons.vertices

    assert_array_equal(simulate_vertices(1, 1), simulate_vertices(1, 3))
    assert not np.array_equal(simulate_vertices(1, 1), simulate_vertices(2, 1))


def test_single_cell_in_single_frame():
    counts = {"replicates": 1, "movies": 1, "cells": 1, "frames": 1}
    assert len(simulate_experiment(conditions=[CONTROL], **counts).outlines) == 1


def test_invalid_parameters_raise_input_error():
    with pytest.raises(InputError, match="frames must be above 0"):
        simulate_experiment(frames=0)
    with pytest.raises(InputError, match="unique names"):
        simulate_experiment(conditions=[CONTROL, CONTROL])
    with pytest.raises(InputError, match="tail_share"):
        Condition("drug", tail_share=1.5)
    with pytest.raises(InputError, match="radius_um"):
        Condition("drug", radius_um=0)
