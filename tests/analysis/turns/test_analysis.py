import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal
from pandas.testing import assert_frame_equal

from shapespace.analysis.turns import training
from shapespace.analysis.turns.analysis import SHAPE_COLUMNS, analyse_turns
from shapespace.analysis.turns.checks import check_turns
from shapespace.analysis.turns.forecast import build_lagged_features
from shapespace.analysis.turns.result import (
    BETTER_THAN_CHANCE,
    NO_BETTER_THAN_CHANCE,
    TOO_FEW_CASES,
)
from shapespace.analysis.turns.sequences import TrackSequences
from shapespace.core.errors import InputError
from shapespace.report.findings import list_findings
from shapespace.report.turn_summary import format_turn_summary, list_turn_notes
from shapespace.settings import TurnOptions
from shapespace.study.storage.schemas import TURNS
from tests.analysis.turns.cases import LABEL_COLUMNS, run_turn_analysis, simulate_study


@pytest.fixture(scope="module")
def default_result():
    return run_turn_analysis(*simulate_study())


@pytest.mark.parametrize(
    ("use_labels", "options"),
    [
        (False, {}),
        (True, {}),
        (False, {"state_velocity": True}),
        (True, {"turn_rule": "published"}),
    ],
)
def test_model_recovers_states_and_turns_of_another_simulation(use_labels, options):
    shapes, simulation = simulate_study()
    labels = simulation.table[LABEL_COLUMNS] if use_labels else None
    model = run_turn_analysis(shapes, simulation, TurnOptions(**options), labels=labels).model
    assert model.labelled == ("user-labelled" if use_labels else "model-labelled")
    shapes, simulation = simulate_study(1)
    result, truth = run_turn_analysis(shapes, simulation, model=model), simulation.table
    assert (result.states["state"] == truth["state"]).mean() >= 0.9
    true_turns = truth[truth["is_turn"]].reset_index()
    pairs = true_turns.merge(result.events, on=["movie", "track"])
    detected = pairs["index"][(pairs["frame_x"] - pairs["frame_y"]).abs() <= 2]
    assert detected.nunique() >= 0.8 * len(true_turns)


def test_verdict_is_better_than_chance_when_turns_follow_shape(default_result):
    scores = default_result.scores.set_index("score")
    assert default_result.verdict == BETTER_THAN_CHANCE
    assert any(item.significant and not item.group for item in list_findings([default_result]))
    assert default_result.scored_track_count == 72
    assert scores.loc["recall", "value"] > 0.8 > 0.3 > scores.loc["recall", "chance_high"]
    assert scores.loc["forecast_auc", "low"] > 0.8
    assert (scores["low"] <= scores["value"]).all()
    assert (scores["value"] <= scores["high"]).all()
    assert set(default_result.comparisons["value"]) == {"turn_rate", "event_rate"}


@pytest.mark.parametrize("seed", range(4))
def test_verdict_is_no_better_than_chance_when_turns_are_independent_of_shape(seed):
    shapes, simulation = simulate_study(seed, turns_follow_shape=False)
    labels = simulation.table[LABEL_COLUMNS] if seed % 2 else None
    result = run_turn_analysis(shapes, simulation, labels=labels)
    assert NO_BETTER_THAN_CHANCE in format_turn_summary(result)
    assert result.scores.set_index("score").loc["forecast_auc", "verdict"] == NO_BETTER_THAN_CHANCE
    assert set(result.comparisons["value"]) == {"turn_rate"}


def test_real_turns_match_simulated_turns():
    shapes, simulation = simulate_study(0, turns_follow_shape=False)
    expected = np.flatnonzero(simulation.table["is_turn"])
    actual = run_turn_analysis(shapes, simulation).real_turns["shape_id"].to_numpy()
    assert (np.abs(actual[:, None] - expected).min(axis=1) <= 2).mean() > 0.95
    assert len(actual) > 0.75 * len(expected)


def test_tracks_are_scored_only_by_models_not_trained_on_them(monkeypatch):
    decode_states, held_out_runs = training.decode_states, []

    def record_held_out_runs(model, sequences):
        held_out_runs.extend(set(sequences.run_names) - set(model.trained_on))
        return decode_states(model, sequences)

    monkeypatch.setattr(training, "decode_states", record_held_out_runs)
    shapes, simulation = simulate_study()
    result = run_turn_analysis(shapes[shapes["frame"] != 30], simulation)
    # The gap splits each track into two runs.
    assert len(held_out_runs) == len(set(held_out_runs)) == 2 * 72
    rescored = run_turn_analysis(shapes, simulation, model=result.model)
    assert (rescored.scored_track_count, rescored.verdict) == (0, TOO_FEW_CASES)


def test_gap_in_a_track_ends_events_segments_and_counted_time():
    shapes, simulation = simulate_study()
    result = run_turn_analysis(shapes[shapes["frame"] != 30], simulation)
    events, segments = result.events, result.segments
    assert len(events)
    # An event also needs the frame before it and the frame after it.
    assert not ((events["frame"] - 1 <= 30) & (events["last_frame"] + 1 >= 30)).any()
    assert not ((segments["first_frame"] <= 30) & (segments["last_frame"] >= 30)).any()
    assert result.tracks["hours"].tolist() == pytest.approx([57 * 5 / 60] * 72)


def test_declared_columns_are_sufficient(default_result):
    shapes, simulation = simulate_study()
    result = analyse_turns(shapes[list(SHAPE_COLUMNS)], simulation.outlines, map_id="map")
    for name in "states", "events", "tracks", "scores", "comparisons":
        assert_frame_equal(getattr(result, name), getattr(default_result, name))


def test_forecast_features_do_not_depend_on_later_frames():
    shapes, simulation = simulate_study()
    modified_shapes = shapes.assign(dc1=shapes["dc1"].where(shapes["frame"] <= 30, 0))
    sequences = [
        TrackSequences.from_shapes(table, simulation.outlines)
        for table in (shapes, modified_shapes)
    ]
    original, modified = (
        build_lagged_features(sequence.stack_values(["dc1", "dc1_rate"]), sequence.paths)
        for sequence in sequences
    )
    assert_array_equal((original == modified).all(axis=1), sequences[0].frames <= 30)


def test_result_matches_single_tracks_and_is_invariant_to_row_order_and_scale(default_result):
    shapes, simulation = simulate_study()
    # The analysis interpolates the centroids of the few outlines that are flagged as jumps.
    sequences = TrackSequences.from_shapes(shapes, simulation.outlines)
    points = sequences.paths.points[np.argsort(sequences.rows)]
    decoded = shapes.assign(state=default_result.states["state"], x=points.real, y=points.imag)
    tracks = decoded.groupby(["movie", "track"])
    expected = pd.concat(check_turns(track[["x", "y"]], track["state"]) for _, track in tracks)
    assert_frame_equal(default_result.events[list(expected)], expected.reset_index(drop=True))
    scaled = shapes.assign(dc1=shapes["dc1"] * 1e-7, dc2=shapes["dc2"] * 1e-7)
    states = run_turn_analysis(scaled.sample(frac=1, random_state=0), simulation).states
    assert_frame_equal(states.sort_values("shape_id", ignore_index=True), default_result.states)


def test_large_study_is_scored_on_a_sample_and_fully_decoded(monkeypatch):
    monkeypatch.setattr(training, "MAX_SAMPLE_SHAPES", 1200)
    result = run_turn_analysis(*simulate_study())
    assert result.scored_track_count == len(result.model.trained_on) == 20
    assert result.states["state"].notna().all()


def test_user_defined_states_and_event():
    shapes, simulation = simulate_study()
    is_moving = simulation.table["state"].isin(["polarised", "repolarising"])
    labels = shapes[["shape_id"]].assign(state=np.where(is_moving, "Run", "rest"))[:900]
    result = run_turn_analysis(shapes, simulation, TurnOptions(event="rest,run"), labels=labels)
    assert (result.model.names, result.verdict) == (["Run", "rest"], BETTER_THAN_CHANCE)
    state_score = result.scores.set_index("score").loc["states"]
    assert state_score["cases"] == 900
    assert state_score["value"] > 0.9 > state_score["chance_high"]
    assert "--event" in list_turn_notes(run_turn_analysis(shapes, simulation, labels=labels))[0]
    with pytest.raises(InputError, match="walk"):
        run_turn_analysis(shapes, simulation, TurnOptions(event="rest,walk"), labels=labels)


@pytest.mark.parametrize(
    ("corrupt_labels", "message"),
    [
        (lambda labels: labels.drop(columns="movie"), "no column movie"),
        (lambda labels: labels.assign(movie=labels["movie"] + ".tif"), "None of the state labels"),
        (lambda labels: labels.assign(track="cell 1"), "must number their tracks"),
        (
            lambda labels: pd.concat([labels, labels[:1].assign(state="x")]),
            "track 1, frame 0 two states",
        ),
    ],
)
def test_invalid_labels_raise_with_the_cause(corrupt_labels, message):
    shapes, simulation = simulate_study()
    labels = corrupt_labels(simulation.table[LABEL_COLUMNS])
    with pytest.raises(InputError, match=message):
        run_turn_analysis(shapes, simulation, labels=labels)


def test_rare_state_is_not_trained_and_its_location_is_reported():
    shapes, simulation = simulate_study()
    labels = simulation.table[LABEL_COLUMNS]
    expected = run_turn_analysis(shapes, simulation, labels=labels.drop(index=67))
    labels = labels.assign(state=labels["state"].where(labels.index != 67, "polarsed"))
    result = run_turn_analysis(shapes, simulation, labels=labels)
    movie = shapes["movie"][67]
    assert result.rare_labels.to_numpy().tolist() == [["polarsed", movie, 2, 7]]
    assert result.model.to_json() == expected.model.to_json()
    assert result.label_counts == labels["state"].drop(index=67).value_counts().to_dict()
    summary = format_turn_summary(result)
    assert "“polarsed” is on fewer than 3" in summary
    assert f"{movie}, track 2, frame 7" in summary


def test_rare_state_of_a_custom_event_gives_no_events():
    shapes, simulation = simulate_study()
    labels = shapes[["shape_id"]][:22].assign(state=np.repeat(["rest", "run"], [20, 2]))
    result = run_turn_analysis(shapes, simulation, TurnOptions(event="rest,run"), labels=labels)
    assert (result.model.names, len(result.events)) == (["rest"], 0)
    assert result.rare_labels["frame"].tolist() == [20, 21]
    assert "(rest, run), so there are no events" in list_turn_notes(result)[0]


def test_only_rare_states_fall_back_to_the_default_model_or_skip_training(default_result):
    shapes, simulation = simulate_study()
    labels = shapes[["shape_id"]][:2].assign(state="rest")
    result = run_turn_analysis(shapes, simulation, labels=labels)
    assert result.model.to_json() == default_result.model.to_json()
    assert len(result.rare_labels) == 2
    for table, options in (shapes, TurnOptions(event="rest,run")), (shapes[:60], TurnOptions()):
        result = run_turn_analysis(table, simulation, options, labels=labels)
        assert (result.model, result.skip_reason) == (None, "too_few_labels")
        assert "track 1, frame 1" in format_turn_summary(result)


def test_training_sample_includes_a_state_that_only_one_track_has(monkeypatch):
    monkeypatch.setattr(training, "MAX_SAMPLE_SHAPES", 300)
    shapes, simulation = simulate_study()
    labels = simulation.table[LABEL_COLUMNS]
    labels = labels.assign(state=labels["state"].where(labels.index >= 3, "dividing"))
    result = run_turn_analysis(shapes, simulation, labels=labels)
    assert "dividing" in result.model.names
    assert np.isfinite(result.model.means).all()
    assert result.rare_labels.empty


def test_model_from_another_map_raises(default_result):
    shapes, simulation = simulate_study()
    with pytest.raises(InputError, match="another map"):
        analyse_turns(shapes, simulation.outlines, model=default_result.model, map_id="other")


def test_unsuitable_data_give_a_skip_reason():
    shapes, simulation = simulate_study()
    for table, expected_text in [
        (shapes.assign(track=pd.NA), "not followed over time"),
        (shapes.drop(columns="dc2"), "two coordinates"),
        (shapes[:240], "Too few tracks"),
    ]:
        result = run_turn_analysis(table, simulation)
        assert result.model is None
        assert expected_text in format_turn_summary(result)


def test_missing_frame_interval_defaults_to_five_minutes_with_a_note(default_result):
    shapes, simulation = simulate_study()
    result = run_turn_analysis(shapes.assign(frame_interval=np.nan), simulation)
    assert "assumed to be 5 min apart" in list_turn_notes(result)[0]
    assert_frame_equal(result.events, default_result.events)


def test_stills_are_centred_on_the_cell_and_the_result_round_trips(tmp_path):
    shapes, simulation = simulate_study()
    columns = np.indices(simulation.field_shape)[1]
    gradient = np.rint(255 * columns / columns.max()).astype(np.uint8)
    result = run_turn_analysis(shapes, simulation, read_frame=lambda movie, frame: gradient)
    TURNS.save(tmp_path, result)
    loaded = TURNS.load(tmp_path)
    assert loaded.model.to_json() == result.model.to_json()
    assert format_turn_summary(loaded) == format_turn_summary(result)
    assert len(loaded.examples) == len(loaded.mode_examples) == 4
    for montage in loaded.examples:
        for image, outline in zip(montage.images, montage.outlines, strict=True):
            centre_x = (outline[:, 0].min() + outline[:, 0].max()) / 2 / simulation.pixel_size
            expected = 255 * centre_x / columns.max()
            assert image[49:51, 49:51].mean() == pytest.approx(expected, abs=1)


def test_frame_interval_above_the_tolerance_gives_a_note():
    shapes, simulation = simulate_study()
    result = run_turn_analysis(shapes.assign(frame_interval=30.0), simulation)
    assert "within one frame" in list_turn_notes(result)[0]
