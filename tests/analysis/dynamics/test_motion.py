import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.stats import spearmanr

from shapespace.analysis.dynamics.analysis import correlate_markers
from shapespace.analysis.dynamics.events import (
    assign_sectors,
    count_directions,
    direction_events,
    find_passages,
)
from shapespace.analysis.dynamics.forecast import (
    compute_flow_field,
    find_next_shapes,
    forecast_migration,
    forecast_shape_change,
)
from shapespace.analysis.dynamics.motion import follow_tracks
from shapespace.analysis.dynamics.phases import find_phases, summarise_phases
from shapespace.analysis.regions.geometric import GridRegions
from shapespace.core.errors import InputError
from tests.analysis.dynamics.cases import make_track_table, simulate_phases


def make_random_walks(track_count=40, frame_count=60):
    return np.random.default_rng(0).normal(size=(track_count, frame_count, 2)).cumsum(axis=1)


def make_linear_track(*dc1_values):
    return make_track_table(np.column_stack([dc1_values, np.zeros(len(dc1_values))])[None])


def make_two_movies(**second_movie_options):
    second_movie = make_track_table(make_random_walks(1), movie="b", **second_movie_options)
    return pd.concat([make_track_table(make_random_walks(1)), second_movie])


def test_steps_are_independent_of_frame_rate():
    walks = make_random_walks()
    movies = make_track_table(walks), make_track_table(walks[:, ::2], interval=10.0, movie="b")
    motion = follow_tracks(pd.concat(movies, ignore_index=True))
    assert motion.lag == 10
    assert (motion.compute_step_changes(motion.times) == 10).all()
    assert_allclose(*np.split(motion.compute_step_changes(motion.coordinates), 2))


@pytest.mark.parametrize(("interval", "expected_lag"), [(2.0, 10), (4.99, 5), (7.5, 15)])
def test_default_lag_is_the_shortest_common_lag(interval, expected_lag):
    assert follow_tracks(make_two_movies(interval=interval)).lag == expected_lag


@pytest.mark.parametrize(
    ("movie_options", "message"),
    [
        ({"interval": 5.4}, "intervals of 5, 5.4"),
        ({"time_unit": "frame", "frame_interval": np.nan}, "b in frame.*frame_interval"),
        ({"length_unit": "px"}, "b in px.*pixel_size"),
    ],
)
def test_incompatible_movies_raise_input_error(movie_options, message):
    with pytest.raises(InputError, match=message):
        follow_tracks(make_two_movies(**movie_options))


def test_persistence_matches_its_definition():
    walks = make_random_walks(3, 12)
    walks[2] = 1
    expected = [
        np.mean(
            [
                np.linalg.norm(walk[t + 4] - walk[t])
                / np.linalg.norm(np.diff(walk[t : t + 5], axis=0), axis=1).sum()
                for t in range(8)
            ]
        )
        for walk in walks[:2]
    ]
    motion = follow_tracks(make_track_table(walks).sample(frac=1, random_state=0))
    assert_allclose(motion.compute_persistence(motion.map_points, 4), [*expected, np.nan])


def test_passages_span_from_leaving_the_origin_to_entering_the_destination():
    shapes = make_linear_track(0, 1, 0, 1, 2, 3, 3, 2, 0, 3, 0, 1, 3).drop(index=11)
    motion, is_low, is_high = follow_tracks(shapes), shapes["dc1"] == 0, shapes["dc1"] == 3
    actual = find_passages(motion, is_low, is_high)[["frame", "duration", "path_length", "speed"]]
    assert actual.to_numpy().tolist() == [[2, 15, 3, 0.2], [8, 5, 3, 0.6]]
    assert find_passages(motion, is_high, is_low)["frame"].tolist() == [6, 9]


def test_direction_events_merge_steps_of_one_sector_that_start_in_the_region():
    shapes = make_linear_track(0, 5, 10, 15, 5, 5, 10)
    events = direction_events(follow_tracks(shapes), shapes["dc1"] > 0)
    actual = events[["event", "frame", "duration", "speed"]].to_numpy().tolist()
    assert actual == [["right", 1, 10, 1], ["left", 3, 5, 2], ["right", 5, 5, 1]]
    assert assign_sectors(np.array([45, 46, 315, 316, np.nan]), 4).tolist() == [0, 1, 3, 0, -1]


def test_roses_use_one_grid_for_all_groups():
    steps = pd.DataFrame(
        {"dc1": [0, 0, 0, 9], "dc2": 0, "direction": [1, 359, 90, 180], "map_speed": [1, 3, 5, 7]}
    )
    roses = count_directions(steps, GridRegions.fit([[0, 0], [9, 1]]), pd.Series(list("aaab")))
    assert roses.to_numpy().tolist() == [
        ["a", 1, 0, 2, 2, 2 / 3],
        ["a", 1, 90, 1, 5, 1 / 3],
        ["b", 4, 180, 1, 7, 1],
    ]


@pytest.mark.parametrize(
    "parameters",
    [{}, {"coordinate_count": 2}, {"drift": 1.0}, {"autocorrelation": 0.5}, {"mean_dwell": 24}],
)
def test_simulated_phases_are_recovered(parameters):
    coordinates, expected = simulate_phases(1, **parameters)
    motion = follow_tracks(make_track_table(coordinates))
    phases = find_phases(motion)
    assert (phases == expected.ravel()).mean() >= 0.85
    summary = summarise_phases(motion, phases)
    assert summary["directed_share"].mean() == pytest.approx((expected == 0).mean(), abs=0.04)
    expected_rate = (np.diff(expected) != 0).mean() / 5
    assert summary["switch_rate"].mean() == pytest.approx(expected_rate, rel=0.3)


def test_short_runs_have_no_phase_and_stationary_runs_are_confined():
    shapes = make_track_table(np.ones((1, 20, 2))).drop(index=5)
    assert find_phases(follow_tracks(shapes)).tolist() == [-1] * 5 + [2] * 14


def test_forecast_and_flow_field_recover_a_rotation():
    rng = np.random.default_rng(0)
    starts = rng.normal(size=(40, 1)) + 1j * rng.normal(size=(40, 1))
    orbits = starts * np.exp(0.3j * np.arange(42))
    shapes = make_track_table(np.stack([orbits.real, orbits.imag], axis=-1))
    motion = follow_tracks(shapes)
    forecast, flow = forecast_shape_change(motion), compute_flow_field(motion)
    assert forecast.score.low > 0.95
    expected = (flow["dc1"] + 1j * flow["dc2"]) * (np.exp(0.3j) - 1)
    assert_allclose(flow["dc1_change"] + 1j * flow["dc2_change"], expected)
    first_rows = np.arange(40) * 42
    errors = orbits.ravel()[find_next_shapes(forecast, shapes, first_rows)] - orbits[:, 1]
    assert np.median(np.abs(errors)) < 0.25 * np.median(np.abs(orbits[:, 1] - orbits[:, 0]))


def test_track_identity_does_not_leak_into_the_skill_score():
    rng = np.random.default_rng(0)
    shapes = make_track_table(rng.normal(size=(30, 1, 5)) + 0.01 * rng.normal(size=(30, 40, 5)))
    shapes["x"], shapes["y"] = shapes["frame"] * rng.uniform(1, 3, 30)[shapes["track"]], 0.0
    assert forecast_migration(follow_tracks(shapes))["migration_speed"].score.skill < 0


def test_random_walks_have_no_skill_and_four_tracks_have_no_forecast():
    motion = follow_tracks(make_track_table(make_random_walks()))
    assert forecast_shape_change(motion).score.skill < 0.01
    assert forecast_shape_change(follow_tracks(make_track_table(make_random_walks(4)))) is None


def test_markers_are_ranked_within_movies():
    rng = np.random.default_rng(0)
    speeds = rng.normal(size=200)
    tracks = pd.DataFrame(
        {"movie": "a", "speed": speeds, "intensity_mean_1": speeds + rng.random(200)}
    )
    expected = spearmanr(speeds, tracks["intensity_mean_1"]).statistic
    assert correlate_markers(tracks, ["speed"])["correlation"][0] == pytest.approx(expected)
    movie_offsets = np.arange(200) % 2 * 10
    tracks = tracks.assign(
        movie=movie_offsets,
        speed=speeds + movie_offsets,
        intensity_mean_1=movie_offsets + rng.random(200),
    )
    assert abs(correlate_markers(tracks, ["speed"])["correlation"][0]) < 0.15
