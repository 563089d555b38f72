import cv2
import numpy as np
import pytest
import shapely
from numpy.testing import assert_allclose, assert_array_equal
from skimage.measure import find_contours

from shapespace.core.errors import InputError
from shapespace.geometry.polygons import Polygons, measure_polygons
from shapespace.tracking import reasons
from shapespace.tracking.polygons import MAX_VERTICES, detect_polygons
from tests.geometry.cases import (
    load_osteosarcoma_polygons,
    make_blob_polygon,
    make_disc_mask,
    rasterize_polygon,
)
from tests.tracking.cases import trace_label_image


def detect_outlines(polygons, **options):
    return detect_polygons(Polygons.from_list(polygons), **options)


def make_cell_mask(seed):
    mask = rasterize_polygon(make_blob_polygon(seed, radius=15, centre=(30, 28)), (60, 90))
    mask[28, 30:70] = True
    return mask


def trace_chain(mask, method=cv2.CHAIN_APPROX_NONE):
    return cv2.findContours(mask.astype(np.uint8), cv2.RETR_EXTERNAL, method)[0][0][:, 0]


def trace_corner_path(mask):
    y, x = np.nonzero(mask)
    return shapely.get_coordinates(shapely.union_all(shapely.box(x, y, x + 1, y + 1)).exterior)


def trace_marching_squares(mask):
    return max(find_contours(mask, 0.5, fully_connected="high"), key=len)[:, ::-1]


CONVENTIONS = {
    "chain": (trace_chain, False),
    "chain in a ROI": (trace_chain, True),
    "chain of end points": (lambda mask: trace_chain(mask, cv2.CHAIN_APPROX_SIMPLE), False),
    "chain of centres from the corner": (lambda mask: trace_chain(mask) + 0.5, True),
    "wand": (trace_corner_path, True),
    "corners from the centre": (lambda mask: trace_corner_path(mask) - 0.5, False),
    "marching squares": (trace_marching_squares, False),
    "marching squares from the corner": (lambda mask: trace_marching_squares(mask) + 0.5, True),
}


@pytest.mark.parametrize("convention", CONVENTIONS)
def test_every_vertex_convention_gives_outline_of_mask(convention):
    trace, corner_origin = CONVENTIONS[convention]
    block = np.pad(np.ones((6, 9), bool), 3)
    masks = [*map(make_cell_mask, range(6)), block, make_disc_mask(9, 9, 2)]
    detections = detect_outlines([trace(mask) for mask in masks], corner_origin=corner_origin)
    assert detections.kept.all()
    for polygon, mask in zip(detections.polygons, masks, strict=True):
        assert_allclose(polygon, trace_label_image(mask).polygons[0], atol=1e-9)


def test_chain_result_is_invariant_to_start_direction_and_extra_vertices():
    chain = trace_chain(make_cell_mask(0), cv2.CHAIN_APPROX_SIMPLE)
    intermediate = chain + 0.37 * (np.roll(chain, -1, axis=0) - chain)
    padded = np.stack([chain, chain, intermediate, intermediate], axis=1).reshape(-1, 2)
    detections = detect_outlines(
        [chain, np.roll(padded, 5, axis=0)[::-1], chain + np.array([0.123, -70.7])]
    )
    assert_allclose(detections.polygons[1], detections.polygons[0], atol=1e-9)
    assert_allclose(detections.polygons[2] - (0.123, -70.7), detections.polygons[0], atol=1e-9)


def test_coordinates_rounded_in_micrometres_still_follow_grid():
    chain = trace_chain(make_cell_mask(0))
    detections = detect_outlines([chain, np.round(chain * 0.3217, 3) / 0.3217])
    assert_allclose(detections.polygons[1], detections.polygons[0], atol=0.01)


def test_off_grid_polygons_are_unchanged_among_chains():
    off_grid = [make_blob_polygon(0), np.rint(make_blob_polygon(1, vertex_count=16))]
    detections = detect_outlines([trace_chain(make_cell_mask(0)), *off_grid], corner_origin=True)
    assert "1 of 3 outlines follow the pixel grid" in detections.notes[0]
    assert_array_equal(detections.polygons.take([1, 2]).vertices, np.vstack(off_grid) - 0.5)


def test_staircase_is_inferred_per_file_and_can_be_overridden():
    chain = trace_chain(make_cell_mask(0))
    polygons = [chain, *map(make_blob_polygon, range(5))]
    assert_array_equal(detect_outlines(polygons).polygons[0], chain)
    assert_array_equal(
        detect_outlines(polygons, staircase="remove").polygons[0],
        detect_outlines([chain]).polygons[0],
    )
    unsmoothed = detect_outlines([chain], staircase="keep")
    assert unsmoothed.kept.all()
    assert_array_equal(unsmoothed.polygons[0], chain)
    with pytest.raises(InputError, match="staircase"):
        detect_outlines(polygons, staircase="yes")


def test_staircase_removal_is_idempotent_on_real_outlines(shared_data):
    first_pass = detect_outlines(load_osteosarcoma_polygons(shared_data))
    second_pass = detect_polygons(first_pass.polygons)
    assert first_pass.notes[0].startswith("The outlines follow the pixel grid (chains")
    assert second_pass.kept.all()
    assert_array_equal(second_pass.polygons.vertices, first_pass.polygons.vertices)


INVALID_POLYGONS = [
    ([], reasons.TOO_FEW_VERTICES),
    ([(0, 0), (5, 5), (5, 5), (0, 0)], reasons.TOO_FEW_VERTICES),
    ([(1, 1)] * 4, reasons.TOO_FEW_VERTICES),
    ([(0, 0), (9, np.nan), (0, 9)], reasons.MISSING_COORDINATE),
    ([(0, 0), (9, np.inf), (0, 9)], reasons.MISSING_COORDINATE),
    ([(0, 0), (1, 2), (3, 6)], reasons.NO_AREA),
    ([(0, 0), (20, 20), (20, 0), (0, 20)], reasons.CROSSES_ITSELF),
    (make_blob_polygon(0, vertex_count=5)[[0, 2, 4, 1, 3]], reasons.CROSSES_ITSELF),
    (make_blob_polygon(0, vertex_count=MAX_VERTICES + 1), reasons.TOO_MANY_VERTICES),
]


@pytest.mark.parametrize(
    "valid_polygon",
    [make_blob_polygon(0), trace_chain(make_cell_mask(0))],
    ids=["off-grid", "chain"],
)
def test_invalid_polygons_are_excluded_and_valid_ones_included(valid_polygon):
    detections = detect_outlines(
        [valid_polygon] * 4 + [polygon for polygon, _ in INVALID_POLYGONS], frame=0
    )
    assert detections.table["reason"].tolist() == [""] * 4 + [
        reason for _, reason in INVALID_POLYGONS
    ]


def test_existing_reason_takes_precedence():
    assert detect_outlines([[], make_blob_polygon(0)], reason=["a point", ""]).table[
        "reason"
    ].tolist() == ["a point", ""]


def test_small_loop_is_removed():
    detections = detect_outlines([[(0, 0), (42, 0), (40, -2), (40, 40), (0, 40)]])
    assert detections.kept.all()
    assert detections.table["repaired"].all()
    assert measure_polygons(detections.polygons).area[0] == pytest.approx(1600)


def test_contacts_are_flagged_within_one_frame_only():
    mask, column = make_disc_mask(30, 30, 20), np.arange(96)
    halves = [trace_chain(mask & side) for side in (column < 30, column >= 30, column > 32)]
    detections = detect_outlines(
        [halves[0], halves[1], halves[0], halves[2], halves[1]], frame=[0, 0, 1, 1, 2]
    )
    assert detections.table["touching"].tolist() == [True, True, False, False, False]
    assert not detect_outlines(halves[:2]).table["touching"].any()
    assert not detect_outlines(map(make_blob_polygon, range(20)), frame=0).table["touching"].any()
