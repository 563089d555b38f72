"""Artefacts that must not be reported as turns or as differences between groups."""

import numpy as np
import pandas as pd
import pytest
import shapely

import shapespace as ss
from shapespace.analysis.turns.analysis import analyse_turns
from shapespace.analysis.turns.paths import compute_body_offsets
from shapespace.report.findings import list_findings
from shapespace.report.turn_summary import list_turn_notes
from shapespace.settings import ComparisonOptions
from tests.analysis.dynamics.cases import get_comparison_row, make_shapes_table, run_dynamics

ANGLES = np.linspace(0, 2 * np.pi, 48, endpoint=False)
CELL_RADIUS = 12


def make_vertex_table(rng, *, speed=4.0, tail_length=0.0, frame_count=60, **columns):
    """Return six randomly walking cells, whose tails appear independently of their motion."""
    tracks = []
    for track in range(6):
        heading = rng.normal(0, 0.6, frame_count).cumsum()
        path = 900 * track + (speed * np.exp(1j * heading)).cumsum()
        has_tail = np.sin(np.arange(frame_count) / 3 + track) > 0
        tail_lengths = tail_length * has_tail + rng.uniform(0, 0.3, frame_count)
        radii = 1 + np.outer(tail_lengths, np.exp(-(((ANGLES - np.pi) / 0.22) ** 2)))
        points = (CELL_RADIUS * radii * np.exp(1j * ANGLES) + path[:, None]).ravel()
        frame = np.repeat(np.arange(frame_count), len(ANGLES))
        vertices = {"shape_id": 1000 * track + frame, "x": points.real, "y": points.imag}
        tracks.append(pd.DataFrame(vertices | {"track": track, "frame": frame}))
    return pd.concat(tracks).assign(**columns)


def read_vertex_tables(directory, tables):
    pd.concat(tables).to_parquet(directory / "cells.parquet")
    outlines = ss.read_outlines(directory / "cells.parquet")
    return outlines, make_shapes_table(outlines)


def make_experiment(directory, modify_recording):
    """Return two groups of identical cells; ``modify_recording`` is applied to the second."""
    tables = []
    for replicate in range(3):
        rng = np.random.default_rng(replicate)
        table = make_vertex_table(rng, replicate=replicate, frame_interval=5.0)
        tables.append(table.assign(condition="control"))
        tables.append(modify_recording(table).assign(condition="drug"))
    return read_vertex_tables(directory, tables)


def test_centroid_displacement_by_a_tail_is_not_a_turn(tmp_path):
    table = make_vertex_table(np.random.default_rng(0), speed=0, tail_length=2.5)
    outlines, shapes = read_vertex_tables(tmp_path, [table])
    assert np.ptp(shapes["x"][shapes["track"] == 0]) > 0.5 * CELL_RADIUS
    assert analyse_turns(shapes, outlines, map_id="").real_turns.empty


def test_body_offsets_match_shapely_reference(tmp_path):
    table = make_vertex_table(np.random.default_rng(0), tail_length=2.5, frame_count=12)
    outlines = read_vertex_tables(tmp_path, [table])[0][::5]
    for vertices, offset in zip(outlines.polygons, compute_body_offsets(outlines), strict=True):
        cell = shapely.Polygon(vertices)
        centre = cell.centroid
        for _ in range(6):
            centre = cell.intersection(centre.buffer(1.2 * np.sqrt(cell.area / np.pi))).centroid
        expected = complex(centre.x - cell.centroid.x, centre.y - cell.centroid.y)
        assert abs(offset - expected) < 0.02 * CELL_RADIUS


def subsample_frames(table):
    return table[table["frame"] % 3 == 0].eval("frame = frame // 3").assign(frame_interval=15.0)


def insert_gaps(table):
    return table[table["frame"] % 15 != 14]


@pytest.mark.parametrize("modify_recording", [subsample_frames, insert_gaps])
def test_frame_rate_and_gaps_do_not_bias_turn_rate_or_directionality(tmp_path, modify_recording):
    outlines, shapes = make_experiment(tmp_path, modify_recording)
    row = get_comparison_row(analyse_turns(shapes, outlines, map_id=""), "turn_rate")
    assert row["mean_group"] == pytest.approx(row["mean_control"], rel=0.15)
    row = get_comparison_row(run_dynamics(outlines, shapes), "directionality")
    assert row["mean_group"] == pytest.approx(row["mean_control"], rel=0.05)


def test_turn_rates_are_omitted_if_only_some_movies_have_a_frame_interval(tmp_path):
    outlines, shapes = make_experiment(tmp_path, lambda table: table.assign(frame_interval=np.nan))
    result = analyse_turns(shapes, outlines, map_id="")
    assert result.comparisons.empty
    assert any("no common lag" in note for note in list_turn_notes(result))


def test_turns_are_reported_in_frames_without_a_frame_interval(tmp_path):
    outlines, shapes = make_experiment(tmp_path, lambda table: table)
    timed = analyse_turns(shapes, outlines, map_id="")
    shapes = shapes.assign(frame_interval=np.nan, time_unit="frame", time=shapes["frame"])
    untimed = analyse_turns(shapes, outlines, map_id="")
    assert untimed.tracks["hours"].isna().all()
    assert untimed.tracks["turn_rate"].tolist() == pytest.approx(timed.tracks["turn_rate"] / 12)
    text = " ".join(finding.sentence for finding in list_findings([untimed]))
    assert "per frame" in text
    assert "hour" not in text
    assert " min" not in text


def test_control_without_tracks_is_not_replaced(tmp_path):
    outlines, shapes = make_experiment(tmp_path, lambda table: table)
    shapes["track"] = shapes["track"].mask(shapes["condition"] == "control")
    shapes["condition"] = shapes["condition"].mask(shapes["replicate"] == "2", "other drug")
    for options in ComparisonOptions(), ComparisonOptions(control="control"):
        dynamics = run_dynamics(outlines, shapes, None, options)
        assert dynamics.comparisons.empty
        assert "has no tracks" in list_findings([dynamics])[0].note
        assert analyse_turns(shapes, outlines, None, options, map_id="").comparisons.empty
