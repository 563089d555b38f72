from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import shapely
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal

import shapespace as ss
from shapespace.analysis.retracing import rasterize_stacked
from shapespace.analysis.turns.sequences import TrackSequences
from shapespace.core.errors import InputError
from shapespace.geometry.polygons import Polygons
from shapespace.geometry.tracing import trace_objects
from shapespace.report.dynamics_text import (
    NO_TRACKS_MESSAGE,
    format_dynamics_warnings,
    format_skip_reason,
)
from shapespace.report.findings import list_findings
from shapespace.settings import ComparisonOptions, DynamicsOptions
from shapespace.simulate.behaviour import CONTROL
from shapespace.study.storage.schemas import DYNAMICS
from tests.analysis.dynamics.cases import get_comparison_row, make_shapes_table, run_dynamics
from tests.analysis.dynamics.planted_errors import average_measures, plant_mask_errors
from tests.geometry.cases import make_blob_polygon


@pytest.fixture(scope="module")
def small_experiment():
    outlines = ss.simulate_experiment(movies=1, cells=3, frames=30).outlines
    return outlines, make_shapes_table(outlines)


def make_tracked_outlines(polygons, *, frame, **columns):
    outlines = ss.Outlines.from_polygons(polygons, staircase="keep")
    return replace(outlines, table=outlines.table.assign(frame=frame, time=frame * 1.0, **columns))


def retrace_polygons(polygons):
    chunks = (polygons.take(slice(start, start + 100)) for start in range(0, len(polygons), 100))
    return Polygons.concat([trace_objects(rasterize_stacked(chunk)).polygons for chunk in chunks])


def make_static_cells(radii, frame_count):
    """Return one track per radius, of a constant shape traced at random sub-pixel offsets."""
    rng = np.random.default_rng(0)
    tracks, frames = np.indices((len(radii), frame_count)).reshape(2, -1)
    polygons = Polygons.from_list(
        [make_blob_polygon(track, radius=radii[track], centre=rng.random(2)) for track in tracks]
    )
    return make_tracked_outlines(retrace_polygons(polygons), track=tracks, frame=frames)


def test_rigid_motion_has_zero_shape_speed_and_steps_skip_gaps():
    frames = np.array([0, 1, 2, 7, 8, 9])
    polygon = make_blob_polygon(0, vertex_count=40)
    centred = polygon @ [1, 1j] - complex(*shapely.Polygon(polygon).centroid.coords[0])
    moved = [np.roll(centred, 3 * t) * np.exp(1j * t) + (3 + 4j) * t for t in frames]
    polygons = [np.column_stack([vertices.real, vertices.imag]) for vertices in moved]
    result = run_dynamics(make_tracked_outlines(polygons, track=1, frame=frames))
    assert result.steps["frame"].tolist() == [0, 1, 7, 8]
    assert result.steps["shape_speed"].max() < 0.001
    assert result.steps["noise_floor"].max() < 0.001
    assert_allclose(result.steps["migration_speed"], 5)
    assert_allclose(result.tracks[["duration", "directionality"]], [[4, 1]])
    assert result.columns["shape_speed"].isna().tolist() == [False, False, True] * 2


@pytest.mark.parametrize("metric", ["bam", "elastic"])
def test_shape_speed_uses_the_selected_metric(small_experiment, metric):
    outlines, shapes = small_experiment
    result = run_dynamics(outlines, shapes, metric=metric)
    movie, track = shapes[["movie", "track"]].iloc[0]
    in_track = (shapes["movie"] == movie) & (shapes["track"] == track)
    rows = shapes[in_track].sort_values("frame").index.to_numpy()
    distances = np.diagonal(ss.pairwise_distances(outlines[rows], metric=metric), 1)
    assert result.metric == metric
    assert_allclose(result.columns["shape_speed"][rows[:-1]], distances / result.lag, rtol=0.02)


def test_rasterization_fills_the_pixels_whose_centres_are_inside():
    polygon = make_blob_polygon(3, centre=(40.3, 37.8))
    image = rasterize_stacked(Polygons.from_list([polygon]))
    y, x = np.indices(image.shape) + np.floor(polygon.min(axis=0))[::-1, None, None]
    assert_array_equal(image, shapely.contains_xy(shapely.Polygon(polygon), x, y))


@pytest.mark.parametrize("metric", ["bam", "elastic"])
@pytest.mark.parametrize("radius", [8, 25])
def test_noise_floor_equals_the_speed_of_static_cells(radius, metric):
    tracks = run_dynamics(make_static_cells([radius] * 20, 12), metric=metric).tracks
    assert tracks["noise_floor"].mean() == pytest.approx(tracks["rms_shape_speed"].mean(), rel=0.2)


def test_elastic_noise_floor_scales_with_cell_size_within_one_movie():
    radii = np.repeat([6, 15, 50], 12)
    tracks = run_dynamics(make_static_cells(radii, 8), metric="elastic").tracks
    means = tracks.groupby(radii)[["noise_floor", "rms_shape_speed"]].mean()
    assert_allclose(means["noise_floor"], means["rms_shape_speed"], rtol=0.2)


def test_tracks_of_two_frames_have_no_corrected_speed():
    outlines = make_static_cells([8, 8, 40, 40], 2)
    groups = np.repeat(["small", "control"], 4)
    result = run_dynamics(replace(outlines, table=outlines.table.assign(condition=groups)))
    assert result.tracks["corrected_shape_speed"].isna().all()
    assert "not corrected" in format_dynamics_warnings(result)


@pytest.mark.parametrize(
    ("metric", "is_resampled"), [("bam", False), ("bam", True), ("elastic", False)]
)
def test_noise_correction_removes_the_apparent_speed_of_smaller_cells(metric, is_resampled):
    # The same shapes at two scales, without tails, which would be thinner than a pixel.
    simulation = ss.simulate_experiment(
        conditions=[replace(CONTROL, tail_share=0)], movies=1, cells=4, frames=40, frame_interval=1
    )
    table, polygons, rng = simulation.table, simulation.polygons, np.random.default_rng(0)
    scales = {"control": 1.5, "small": 0.4}
    scaled = Polygons.concat(
        [Polygons(polygons.vertices * scale, polygons.offsets) for scale in scales.values()]
    )
    labels = pd.concat(
        [table.assign(condition=name, movie=table["movie"] + name) for name in scales],
        ignore_index=True,
    )[["movie", "condition", "replicate", "track", "frame"]]
    traced = retrace_polygons(scaled.translate(rng.random((len(scaled), 2))))
    if is_resampled:
        rings = shapely.linearrings(
            traced.vertices, indices=np.repeat(np.arange(len(traced)), traced.vertex_counts)
        )
        points = shapely.line_interpolate_point(rings[:, None], np.arange(50) / 50, normalized=True)
        traced = shapely.get_coordinates(points).reshape(-1, 50, 2)
    result = run_dynamics(make_tracked_outlines(traced, **labels), metric=metric)
    uncorrected = ss.compare_groups(result.tracks, "shape_speed", scale="ratio").iloc[0]
    corrected = get_comparison_row(result, "corrected_shape_speed")
    assert uncorrected["ratio_low"] > 1.05
    assert corrected["ratio"] == pytest.approx(1, abs=0.05)
    assert corrected["p"] > 0.05
    control_floor, small_floor = result.noise_floors["noise_floor"]
    assert small_floor > {"bam": 2, "elastic": 1.5}[metric] * control_floor
    assert "differ in size" in format_dynamics_warnings(result)


def test_one_frame_tail_loss_gives_no_speed_event_or_change_of_observations(shared_cases):
    outlines = ss.read_outlines(shared_cases / "one-frame-tail-loss" / "masks.tif")
    shapes = make_shapes_table(outlines)
    result = run_dynamics(outlines, shapes.assign(som_region=1 + (shapes["frame"] == 6)))
    assert result.steps["frame"].tolist() == [0, 1, 2, 3, 4, *range(7, 13)]
    assert result.steps["shape_speed"].max() < 0.001
    assert_allclose(result.steps["migration_speed"], 1, rtol=0.01)
    assert result.events.empty
    assert result.passages.empty
    assert result.tracks[["duration", "tailed_share"]].to_numpy().tolist() == [[13, 1]]
    sequences = TrackSequences.from_shapes(shapes, outlines)
    assert np.ptp(sequences.stack_values(["dc1", "dc2", "elongation"]), axis=0).max() < 0.001
    assert_allclose(np.diff(sequences.body_centres), 1, atol=0.01)


def test_clumps_have_no_steps(shared_cases):
    outlines = ss.read_outlines(shared_cases / "parting-and-mitosis" / "masks.tif")
    speeds = run_dynamics(outlines).columns["shape_speed"]
    assert speeds[outlines.table["clump"]].isna().tolist() == [True] * 8


def test_mask_errors_in_5_percent_of_frames_change_each_measure_by_under_10_percent():
    clean = ss.simulate_experiment().outlines
    space = ss.ShapeSpace().fit(clean[::10])
    quartiles = np.quantile(space.embedding_[:, 0], [0.25, 0.5, 0.75])

    def measure_dynamics(outlines):
        shapes = make_shapes_table(outlines, space.transform(outlines))
        regions = 1 + np.searchsorted(quartiles, shapes["dc1"])
        return average_measures(run_dynamics(outlines, shapes.assign(som_region=regions)))

    ratios = measure_dynamics(plant_mask_errors(clean, 0.05, seed=0)[0]) / measure_dynamics(clean)
    assert len(ratios) >= 16
    assert ratios.between(0.9, 1.1).all(), ratios.to_dict()


@pytest.mark.parametrize("seed", [0, 1, 2])
def test_knock_down_has_fewer_tails_and_faster_retraction(seed):
    result = run_dynamics(ss.simulate_experiment(seed=seed).outlines)
    retraction = get_comparison_row(result, "retraction_speed")
    assert 1 < retraction["ratio_low"] < 1.5 < retraction["ratio_high"]
    assert retraction["mean_control"] == pytest.approx(CONTROL.retraction_um_per_min, rel=0.25)
    assert get_comparison_row(result, "elongation_speed")["p_adjusted"] > 0.05
    assert get_comparison_row(result, "tailed_share")["difference"] < 0
    sentences = [finding.sentence for finding in list_findings([result])]
    assert any("retraction speed is higher in knock-down" in sentence for sentence in sentences)
    assert result.migration["migration_speed"].score.low > 0.2


def test_migration_forecast_has_no_skill_if_migration_is_independent_of_shape():
    outlines = ss.simulate_experiment(turns_follow_shape=False, movies=1).outlines
    assert all(forecast.score.low < 0 for forecast in run_dynamics(outlines).migration.values())


def test_result_is_independent_of_row_order(small_experiment):
    outlines, shapes = small_experiment
    rows = np.random.default_rng(0).permutation(len(shapes))
    expected, actual = (
        run_dynamics(outlines, shapes),
        run_dynamics(outlines[rows], shapes.iloc[rows]),
    )
    assert_frame_equal(expected.tracks, actual.tracks, rtol=1e-3)
    expected_columns = expected.columns.iloc[rows].reset_index(drop=True)
    assert_frame_equal(expected_columns, actual.columns, rtol=1e-3)


def test_custom_columns_and_regions_are_used(small_experiment):
    outlines, shapes = small_experiment
    shapes = shapes.assign(
        drug=shapes["condition"], donor=shapes["replicate"], in_round=shapes["circularity"] > 0.7
    )
    options = DynamicsOptions(step_lag=10, passage_from="round", passage_to="tailed")
    comparison = ComparisonOptions(group="drug", unit="donor", control="knock-down")
    result = run_dynamics(outlines, shapes, options, comparison)
    assert set(result.steps["duration"]) == {10}
    assert set(result.passages["origin"]) == {"round", "tailed"}
    assert set(result.comparisons["control"] + result.comparisons["unit"]) == {"knock-downdonor"}


@pytest.mark.parametrize("setting", ["event_region", "passage_from", "passage_to"])
@pytest.mark.parametrize(
    ("region", "cause"), [("long", "no region 'long'"), ("som_region:9", "in use is 2")]
)
def test_unknown_region_error_names_setting_value_and_remedy(
    small_experiment, setting, region, cause
):
    outlines, shapes = small_experiment
    shapes = shapes.assign(som_region=1 + shapes["frame"] % 2)
    remedy = f"--{setting.replace('_', '-')} default"
    with pytest.raises(InputError, match=f"{setting}='{region}'.*{cause}.*{remedy}"):
        run_dynamics(outlines, shapes, DynamicsOptions(**{setting: region}))


@pytest.mark.parametrize("setting", ["group", "control", "unit"])
def test_unknown_comparison_setting_error_names_setting_value_and_remedy(small_experiment, setting):
    with pytest.raises(InputError, match=f"{setting}='missing'.*--{setting} default"):
        run_dynamics(*small_experiment, None, ComparisonOptions(**{setting: "missing"}))


def test_control_without_events_remains_the_control(small_experiment):
    outlines, shapes = small_experiment
    shapes = shapes.assign(solidity=shapes["solidity"].where(shapes["condition"] != "control", 1))
    result = run_dynamics(outlines, shapes, None, ComparisonOptions(control="control"))
    assert "no values for control" in get_comparison_row(result, "retraction_speed")["note"]


def test_untracked_shapes_and_invalid_lags_have_a_skip_reason(small_experiment):
    outlines, shapes = small_experiment
    untracked = run_dynamics(outlines, shapes.assign(track=pd.NA))
    assert format_skip_reason(untracked) == NO_TRACKS_MESSAGE
    for lag, expected in (7, "a lag of 7 is not"), (500, "No track lasts for the lag of 500"):
        result = run_dynamics(outlines, shapes, DynamicsOptions(step_lag=lag))
        assert expected in format_skip_reason(result)


def test_result_round_trips_through_storage(small_experiment, tmp_path):
    outlines, shapes = small_experiment
    result = run_dynamics(outlines, shapes)
    DYNAMICS.save(tmp_path, result)
    loaded = DYNAMICS.load(tmp_path)
    assert list_findings([loaded]) == list_findings([result])
    assert_allclose(loaded.next_shape.predict(shapes), result.next_shape.predict(shapes))


def test_mdamb231_steps_are_mostly_noise(shared_data):
    outlines = ss.read_outlines(shared_data / "mdamb231" / "RoiSet.zip", min_frames=5)
    result = run_dynamics(outlines)
    (rms,) = result.noise_floors.to_dict("records")
    assert len(outlines) == 17_373
    assert 0.85 < rms["noise_floor"] / rms["shape_speed"] < 0.95
    assert result.comparisons.empty
    assert "px/frame" in list_findings([result])[0].sentence
