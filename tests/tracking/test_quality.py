import numpy as np
import pytest

from shapespace.core.errors import InputError
from shapespace.geometry.polygons import Polygons
from shapespace.settings import QualityRules
from shapespace.tracking import reasons
from shapespace.tracking.detections import Detections
from shapespace.tracking.masks import trace_mask_frames
from shapespace.tracking.quality import apply_quality_rules
from shapespace.tracking.tracks import assign_tracks, drop_short_tracks
from tests.io.cases import draw_discs


def make_square_detections(areas, **columns):
    unit_square = np.array([(0, 0), (1, 0), (1, 1), (0, 1)])
    polygons = Polygons.from_list([unit_square * area**0.5 for area in areas])
    return Detections.from_polygons(
        polygons, **{"track": 1, "frame": np.arange(len(areas))} | columns
    )


def apply_rules(detections, **options):
    rules = QualityRules(**options)
    return drop_short_tracks(apply_quality_rules(detections, rules), rules.min_frames).table


@pytest.mark.parametrize(
    ("areas", "expected_rows"),
    [
        ([1, 1, 1, 2, 1, 1, 1], [3]),
        ([1, 1, 1, 2, 2, 1, 1, 1], [3, 4]),
        ([1, 1, 1, 2, 2, 2], [3]),
        ([2, 1, 1, 1, 1], [0]),
        ([1, 1, 1, 1, 0.4], [4]),
        (1.2 ** np.arange(9), []),
    ],
)
def test_area_jumps_are_flagged(areas, expected_rows):
    assert (
        np.flatnonzero(apply_rules(make_square_detections(areas))["area_jump"]).tolist()
        == expected_rows
    )


def test_exclusion_splits_track_before_length_filter():
    table = apply_rules(make_square_detections([1, 1, 1, 2, 1, 1, 1, 1, 1]), area_jumps="exclude")
    assert table["reason"].tolist() == [reasons.SHORT_TRACK] * 3 + [reasons.AREA_JUMP] + [""] * 5


def test_frames_around_division_are_excluded():
    track, frame = np.repeat([1, 2, 3], 4), np.r_[0:8, 4:8]
    detections = make_square_detections(
        [1] * 12, track=track, frame=frame, parent=[None] * 4 + [1] * 8
    )
    table = apply_rules(detections, divisions="exclude", min_frames=1)
    assert np.flatnonzero(table["reason"] == reasons.DIVIDING).tolist() == [2, 3, 4, 5, 8, 9]


def test_area_limits_are_in_physical_units():
    detections = make_square_detections(
        [100, 400, 900], track=None, pixel_width=0.5, pixel_height=0.5
    )
    actual = apply_rules(detections, min_area=50, max_area=200)["reason"].tolist()
    assert actual == [reasons.BELOW_MIN_AREA, "", reasons.ABOVE_MAX_AREA]
    with pytest.raises(InputError, match="others in pixels"):
        apply_rules(detections.assign(length_unit=["px", "µm", "µm"]), min_area=50)


def test_included_border_cell_has_one_track_and_small_object_stays_excluded():
    frames = [draw_discs((1, x, 20, 9), (2, 95, 0, 1)) for x in (12, 11, 8, 8, 11, 12, 8, 11)]
    detections = assign_tracks(trace_mask_frames(frames.__getitem__, range(8)))
    assert (apply_rules(detections)["reason"] != "").all()
    table = apply_rules(detections, border="keep")
    cell = table[table["label"] == "1"]
    assert set(zip(cell["track"], cell["reason"], strict=True)) == {(1, "")}
    assert cell["frame"][cell["at_border"]].tolist() == [2, 3, 6]
    assert set(table["reason"][table["label"] == "2"]) == {reasons.TOO_SMALL}


@pytest.mark.parametrize(
    ("stretches", "expected_rows"),
    [
        ([1] * 5 + [2] + [1] * 5, [5]),
        ([1] * 5 + [2, 2] + [1] * 5, [5, 6]),
        ([1] * 9 + [2], [9]),
        ([1] * 5 + [2] * 5, []),
        ([1, 1.3, 1.6, 1.9, 2.2, 1.9, 1.6, 1.3, 1], []),
    ],
)
def test_outline_jumps_are_changes_of_shape_that_do_not_last(stretches, expected_rows):
    squares = make_square_detections([400] * len(stretches))
    factors = np.array(stretches, float)[:, None] ** [0.5, -0.5]  # the area is constant
    table = apply_rules(Detections(squares.table, squares.polygons.scale(factors)))
    assert np.flatnonzero(table["outline_jump"]).tolist() == expected_rows
    assert (table["reason"] == "").all()


def test_detections_without_the_clump_column_are_no_clumps():
    detections = make_square_detections([1] * 5)
    stored = Detections(detections.table.drop(columns="clump"), detections.polygons)
    assert not apply_rules(stored)["clump"].any()


def test_empty_detections_get_flag_columns():
    assert "dividing" in apply_rules(Detections.concat([]))
