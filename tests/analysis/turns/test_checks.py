import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from shapespace.analysis.track_order import order_tracks
from shapespace.analysis.turns.checks import check_events, check_segments, check_turns
from shapespace.analysis.turns.hmm import fit_supervised
from shapespace.analysis.turns.paths import CentroidPaths
from shapespace.analysis.turns.scores import score_events
from shapespace.analysis.turns.states import encode_states, find_events
from shapespace.core.errors import InputError
from shapespace.settings import PAPER_EVENT, TurnOptions

PUBLISHED = TurnOptions(turn_rule="published")


@pytest.fixture(scope="module")
def rpe1(shared_data):
    return pd.read_csv(shared_data / "rpe1" / "tracks.csv")


@pytest.fixture(scope="module")
def labelled_tracks(rpe1):
    return rpe1[rpe1["track"].isin(rpe1["track"][rpe1["state"].notna()])]


def build_paths_and_states(table):
    order = order_tracks(table)
    table, run_starts = table.iloc[order.rows], order.bounds[:-1]
    points = table[["x", "y"]].to_numpy() @ [1, 1j]
    frame_intervals = np.full(len(run_starts), 5.0)
    paths = CentroidPaths(points, order.bounds, frame_intervals, order.track[run_starts])
    return paths, encode_states(table["state"], PAPER_EVENT)[0]


def check_each_track(check, table, **options):
    return pd.concat(
        check(track[["x", "y"]], track["state"], **options) for _, track in table.groupby("track")
    )


def make_corner_track(degrees, frames_per_side=15):
    """Return the centroids and states of a cell that turns and repolarises at its middle frame."""
    steps = np.arange(-frames_per_side, frames_per_side + 1)
    points = steps * np.where(steps > 0, np.exp(1j * np.radians(degrees)), 1)
    states = ["depolarised"] * frames_per_side + ["repolarising"] + ["polarised"] * frames_per_side
    return np.column_stack([points.real, points.imag]), states


def test_authors_labels_reproduce_published_counts(labelled_tracks):
    events = check_each_track(check_turns, labelled_tracks, turn_rule="published")
    segments = check_each_track(check_segments, labelled_tracks, turn_rule="published")
    assert (len(events), events["is_turn"].sum()) == (25, 24)
    assert (segments["is_straight"].count(), segments["is_straight"].sum()) == (44, 36)
    delays = events["delay_min"].dropna()
    assert (len(delays), (delays.abs() <= 10).sum()) == (16, 11)


def test_standard_rule_skips_two_frame_segments_and_is_symmetric_in_x_and_y(labelled_tracks):
    is_straight = check_each_track(check_segments, labelled_tracks)["is_straight"]
    assert (is_straight.isna().sum(), is_straight.sum()) == (2, 36)
    transposed = labelled_tracks.rename(columns={"x": "y", "y": "x"})
    assert is_straight.equals(check_each_track(check_segments, transposed)["is_straight"])


def test_angles_and_widths_of_rpe1_track_343(rpe1):
    track = rpe1[rpe1["track"] == 343]
    centroids, states = track[["x", "y"]], track["state"]
    events = check_turns(centroids, states)
    assert events["frame"].tolist() == [25]
    assert_allclose(events[["local_angle", "distant_angle"]], [[72.08, 80.07]], atol=0.005)
    widths = check_segments(centroids, states, turn_rule="published")["width"]
    assert_allclose(widths, [0.0889, 0.0867], atol=5e-5)
    assert check_turns(centroids, states, frames=track["frame"])["frame"].tolist() == [86]


def test_random_events_turn_in_54_percent_of_cases(rpe1):
    paths, _ = build_paths_and_states(rpe1[rpe1["track"] <= 440])
    end_points = [paths.bounds[:-1], paths.bounds[1:] - 1]
    interior = np.setdiff1d(np.arange(len(paths.points)), end_points)
    rng, fractions = np.random.default_rng(0), []
    for _ in range(60):
        indices = np.sort(rng.choice(interior, 600, replace=False))
        separated = indices[np.diff(indices, prepend=-3) >= 3]
        indices = np.sort(rng.choice(separated, 460, replace=False))
        fractions.append(check_events(paths, indices, indices, PUBLISHED).is_turn.mean())
    assert np.mean(fractions) == pytest.approx(0.54, abs=0.015)


def test_shuffled_events_turn_in_77_percent_of_cases_in_labelled_tracks(labelled_tracks):
    paths, states = build_paths_and_states(labelled_tracks)
    events = check_events(paths, *find_events(states, paths.run, [1, 3, 0]), PUBLISHED)
    scores = score_events(paths, events, events.true_turn, PUBLISHED, np.random.default_rng(0))
    (turning,) = [row for row in scores if row.score == "turning"]
    assert turning.value == 24 / 25
    assert turning.chance == pytest.approx(0.77, abs=0.03)


def test_pooled_counts_do_not_inflate_unobserved_transitions(labelled_tracks):
    paths, states = build_paths_and_states(labelled_tracks)
    values = np.column_stack([paths.points.real, paths.points.imag])
    pooled = fit_supervised(values, states, paths, 4)
    counts = np.array([[575, 9, 17, 0], [0, 188, 0, 25], [0, 17, 10, 0], [25, 0, 0, 2]]) + 0.05
    assert_allclose(pooled.transitions, counts / counts.sum(axis=1, keepdims=True))
    assert_allclose(pooled.start * 887, [616, 217, 27, 27])
    published = fit_supervised(values, states, paths, 4, published=True)
    assert published.transitions[2, 3] == pytest.approx(0.088, abs=5e-4)
    assert_allclose(published.covariances[0], np.cov(values[states == 0].T, bias=True), rtol=1e-5)


@pytest.mark.parametrize(
    ("degrees", "is_turn"), [(0, False), (24, False), (26, True), (-170, True)]
)
def test_corner_has_its_angle_and_is_a_turn_above_the_threshold(degrees, is_turn):
    (event,) = check_turns(*make_corner_track(degrees)).itertuples()
    assert (event.frame, event.is_turn) == (15, is_turn)
    assert_allclose([event.local_angle, event.distant_angle], abs(degrees), atol=1e-9)


def test_local_angle_and_width_do_not_depend_on_frame_rate():
    def check_arc(check, interval):
        points, states = make_corner_track(0, frames_per_side=int(100 / interval))
        arc = np.exp(1j * points[:, 0] * interval / 100)
        return check(np.column_stack([arc.real, arc.imag]), states, frame_interval=interval)

    for check, column in (check_turns, "local_angle"), (check_segments, "width"):
        assert_allclose(check_arc(check, 1)[column], check_arc(check, 5)[column], rtol=0.06)


def test_codes_spellings_and_user_defined_states_give_the_same_event():
    points, states = make_corner_track(90)
    expected = check_turns(points, states)
    codes = np.repeat([2.0, 4.0, 1.0], [15, 1, 15])
    assert check_turns(points, codes).equals(expected)
    us_spellings = [state.replace("is", "iz").title() for state in states]
    assert check_turns(points, us_spellings).equals(expected)
    custom_states = np.repeat(["Rest", "go"], [15, 16])
    assert check_turns(points, custom_states, event="rest, go").equals(expected)


def test_no_event_spans_a_gap_or_an_unlabelled_frame():
    points, states = make_corner_track(90)
    assert check_turns(points, states, frames=np.r_[0:15, 16:32]).empty
    assert check_turns(points, [*states[:14], None, *states[15:]]).empty
    assert list(check_turns([], []))[:4] == ["frame", "local_angle", "distant_angle", "is_turn"]


def test_stationary_cell_does_not_turn():
    (event,) = check_turns(np.full((31, 2), 0.1), make_corner_track(0)[1]).itertuples()
    assert np.isnan(event.local_angle)
    assert not event.is_turn


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"states": ["polarised"]}, "a state for each frame"),
        ({"states": ["polarsed"] * 31}, "'polarsed' is not one of"),
        ({"centroids": np.full((31, 2), np.nan)}, "Centroid 0 is missing"),
        ({"frame_interval": 0}, "above 0"),
        ({"frames": [0] * 31}, "strictly increasing"),
    ],
)
def test_invalid_argument_raises_with_the_cause(overrides, message):
    centroids, states = make_corner_track(90)
    with pytest.raises(InputError, match=message):
        check_turns(**{"centroids": centroids, "states": states} | overrides)


def test_reversal_is_a_corner_at_the_frame_of_departure():
    points = np.r_[0:20, [20] * 6, 19:4:-1].astype(complex)
    paths = CentroidPaths(points, np.array([0, len(points)]), np.array([5.0]), np.array([0]))
    indices, angles = paths.find_corners(np.array([4.0]), 0.5, 40)
    assert (indices.tolist(), angles.tolist()) == ([25], [180])
