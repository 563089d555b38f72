from functools import partial

import numpy as np
import pytest
import roifile
import shapely

from shapespace.geometry.polygons import Polygons
from shapespace.tracking import reasons
from shapespace.tracking.detections import Detections
from shapespace.tracking.linking import are_frames_unrelated
from shapespace.tracking.masks import trace_mask_frames
from shapespace.tracking.polygons import detect_polygons
from shapespace.tracking.tracks import (
    assign_tracks,
    drop_short_tracks,
    split_at_gaps,
)
from tests.geometry.cases import make_blob_polygon, make_disc_mask

make_blob = partial(make_blob_polygon, 0)


def make_disc_polygon(*, radius, centre):
    return shapely.get_coordinates(shapely.Point(centre).buffer(radius))[:-1]


def make_detections(cells, make_polygon=make_blob):
    """Return detections from tuples of (frame, name, x, radius), with an optional y."""
    polygons = [
        make_polygon(radius=radius, centre=(x, y[0] if y else 0)) for _, _, x, radius, *y in cells
    ]
    return Detections.from_polygons(
        Polygons.from_list(polygons),
        frame=[cell[0] for cell in cells],
        source_track=[cell[1] for cell in cells],
    )


def get_column(detections, name="track"):
    return detections.table[name].fillna(-1).tolist()


def test_labels_that_follow_cells_are_track_numbers():
    tracked = assign_tracks(
        make_detections([(t, n, 50 * i + t, 10) for t in range(3) for i, n in enumerate("74")])
    )
    assert get_column(tracked) == [7, 4] * 3
    assert "they are the tracks" in tracked.notes[0]


def test_one_swap_among_per_frame_labels_relinks_by_overlap():
    names = [[1, 2, 3] if t < 90 else [2, 1, 3] for t in range(100)]
    cells = make_detections(
        [(t, str(n), 50 * i, 10) for t in range(100) for i, n in enumerate(names[t])]
    )
    assert get_column(assign_tracks(cells)) == [1, 2, 3] * 100
    assert get_column(assign_tracks(cells, trust_tracks=True)) == np.ravel(names).tolist()


def test_new_cell_does_not_inherit_reused_label():
    cells = make_detections([(t, "1", 0 if t < 5 else 300, 10) for t in range(10)])
    assert get_column(assign_tracks(cells)) == [1] * 5 + [2] * 5


@pytest.mark.parametrize("name", [None, "cell"])
def test_fast_cells_are_linked_by_distance(name):
    cells = make_detections([(t, name, 30 * t, 10, y) for t in range(4) for y in (0, 60)])
    assert get_column(assign_tracks(cells)) == [1, 2] * 4


@pytest.mark.parametrize(("name", "trust_tracks"), [(None, False), ("1", False), ("1", True)])
def test_division_ends_mother_track_and_sets_parent(name, trust_tracks):
    mother = [(t, name, 0, 14) for t in range(2)]
    daughters = [(t, name, x, 8) for t in (2, 3) for x in (-10, 10)]
    cells = make_detections(mother + daughters, make_disc_polygon)
    tracked = assign_tracks(cells, trust_tracks=trust_tracks)
    assert get_column(tracked) == [1, 1, 2, 3, 2, 3]
    assert get_column(tracked, "parent") == [-1, -1, 1, 1, 1, 1]


def test_daughters_with_mother_label_get_separate_tracks():
    movie = (
        np.array(
            [make_disc_mask(48, 30, 15)] * 2
            + [make_disc_mask(34, 30, 10) | make_disc_mask(62, 30, 10)] * 2
        )
        * 5
    )
    tracked = assign_tracks(trace_mask_frames(movie.__getitem__, range(4)))
    assert get_column(tracked) == [5, 5, 6, 7, 6, 7]
    assert get_column(tracked, "parent") == [-1, -1, 5, 5, 5, 5]


def test_merge_ends_both_tracks_and_separation_is_not_division():
    separate = [[(t, None, x, 8) for x in (-10, 10)] for t in (0, 2)]
    tracked = assign_tracks(make_detections([*separate[0], (1, None, 0, 17), *separate[1]]))
    assert get_column(tracked) == [1, 2, 3, 4, 5]
    assert tracked.table["parent"].isna().all()
    assert get_column(tracked, "clump") == [False, False, True, False, False]


def make_rod_detections(frames):
    """Return detections of horizontal rods. Each frame is a list of their left and right ends."""
    rods = [
        (frame, shapely.LineString([(left + 4, 0), (right - 4, 0)]).buffer(4))
        for frame, spans in enumerate(frames)
        for left, right in spans
    ]
    polygons = Polygons.from_list(shapely.get_coordinates(rod)[:-1] for _, rod in rods)
    return Detections.from_polygons(polygons, frame=[frame for frame, _ in rods])


def test_growing_rod_divides_without_rounding():
    mother = [[(0, length)] for length in range(30, 61, 5)]
    tracked = assign_tracks(make_rod_detections(mother + [[(0, 30), (31, 61)]] * 3))
    assert get_column(tracked, "parent") == [-1] * 7 + [1] * 6
    assert not tracked.table["clump"].any()


def test_cell_that_is_fragmented_for_one_frame_is_neither_mother_nor_clump():
    whole = [[(0, 60)]] * 4
    tracked = assign_tracks(make_rod_detections([*whole, [(0, 30), (31, 60)], *whole]))
    assert tracked.table["parent"].isna().all()
    assert not tracked.table["clump"].any()


def test_tracks_split_at_missing_and_excluded_frames():
    tracked = assign_tracks(make_detections([(t, "8", 0, 10) for t in (0, 1, 3, 4, 5, 6)]))
    assert get_column(tracked) == [8, 8, 9, 9, 9, 9]
    resplit = split_at_gaps(tracked.exclude(tracked.table["frame"] == 4, "manual"))
    assert get_column(resplit.take(resplit.kept)) == [8, 8, 9, 10, 10]


def test_parent_is_last_run_of_mother():
    cells = [(t, "1", 0, 14) for t in range(3)] + [(3, "1", x, 8) for x in (-10, 10)]
    detections = make_detections(cells, make_disc_polygon)
    tracked = assign_tracks(detections.exclude(np.arange(5) == 1, "manual"))
    assert get_column(tracked, "parent")[3:] == [get_column(tracked)[2]] * 2 != [1, 1]


def test_short_tracks_are_excluded_only_in_long_enough_movies():
    def make_movie(name, frame_count):
        cells = [(t, "1", 0, 10) for t in range(frame_count)] + [(0, "2", 90, 10)]
        return make_detections(cells).assign(movie=name)

    movies = Detections.concat(
        [make_movie("long", 5), make_movie("short", 4), make_movie("still", 1)]
    )
    tracked = drop_short_tracks(assign_tracks(movies), 5)
    assert tracked.table["reason"].tolist() == [""] * 5 + [reasons.SHORT_TRACK] + [""] * 7
    assert get_column(tracked)[-2:] == [-1, -1]
    stills = drop_short_tracks(assign_tracks(movies, stills=True), 5)
    assert stills.kept.all()
    assert stills.table["track"].isna().all()


@pytest.mark.parametrize("cell_count", [3, 10, 60])
def test_stills_are_distinguished_from_movie(cell_count):
    random_centres = np.random.default_rng(0).uniform(0, 400, (6, cell_count, 2))
    drifting_centres = random_centres[0] + 3 * np.arange(6)[:, None, None]
    for centres, expected in (random_centres, True), (drifting_centres, False):
        cells = [(t, None, x, 12, y) for t in range(6) for x, y in centres[t]]
        assert are_frames_unrelated(make_detections(cells)) is expected


def test_centred_crops_are_inconclusive_and_single_moving_cell_is_movie():
    assert (
        are_frames_unrelated(
            make_detections([(t, None, 0, radius) for t, radius in enumerate([9, 14, 10, 13])])
        )
        is None
    )
    assert are_frames_unrelated(make_detections([(t, None, 5 * t, 10) for t in range(3)])) is False


def get_links(table, name):
    table = table[["frame", name]].reset_index()
    pairs = table.merge(table.assign(frame=table["frame"] - 1), on=["frame", name])
    return set(zip(pairs["index_x"], pairs["index_y"], strict=True))


def test_real_tracks_are_recovered_with_and_without_names(shared_data):
    rois = roifile.roiread(shared_data / "mdamb231" / "RoiSet.zip")
    cells = detect_polygons(
        Polygons.from_list(roi.coordinates() for roi in rois),
        corner_origin=True,
        frame=[roi.position - 1 for roi in rois],
        source_track=[roi.name for roi in rois],
    )
    expected_links = get_links(cells.table, "source_track")
    assert get_links(assign_tracks(cells).table, "track") == expected_links
    actual_links = get_links(assign_tracks(cells.assign(source_track=None)).table, "track")
    assert len(actual_links & expected_links) >= 0.97 * max(len(expected_links), len(actual_links))
    assert are_frames_unrelated(cells) is False
