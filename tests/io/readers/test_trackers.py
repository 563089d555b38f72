from xml.etree import ElementTree

import numpy as np
import pytest
import tifffile
from numpy.testing import assert_allclose

from shapespace.core.errors import InputError
from shapespace.ingest.inputs import read_outlines
from tests.io.cases import draw_discs, read_input
from tests.io.readers import writers


def test_trackmate_lineage_gaps_and_filters(tmp_path):
    frames_and_x = [(0, 5), (1, 5), (2, 3), (2, 20), (4, 20), (0, 60), (1, 60)]
    tracks = [[(0, 1), (1, 2), (3, 1), (3, 4)], [(5, 6)]]
    path = writers.write_trackmate(
        tmp_path / "a.xml", [(t, writers.make_square(x, 5)) for t, x in frames_and_x], tracks, [0]
    )
    table = read_input(path).table
    assert list(table["reason"]) == [""] * 5 + ["track filtered out in TrackMate"] * 2
    assert list(table["track"][:2]) == [0, 0]
    assert table["track"][:5].nunique() == 4
    assert list(table["parent"].fillna(-1)[:5]) == [-1, -1, 0, 0, -1]
    assert list(table.loc[0, ["pixel_width", "frame_interval"]]) == [0.5, 0.5]
    assert list(read_input(path, frames=(2, 3)).table["parent"]) == [0, 0]


def test_trackmate_sample_agrees_with_stored_measurements(shared_data):
    path = shared_data / "formats/trackmate-xml/Ecoli_growth_on_agar_pad.xml"
    spots = {spot.get("name"): spot for spot in ElementTree.parse(path).iter("Spot")}
    table = read_outlines(path, staircase="keep").table
    expected = [
        [
            float(spots[label].get(name))
            for name in ("POSITION_X", "POSITION_Y", "AREA", "POSITION_T")
        ]
        for label in table["label"]
    ]
    assert_allclose(table[["x", "y", "area", "time"]], expected, rtol=0.01)
    split_count = sum(
        int(track.get("NUMBER_SPLITS")) for track in ElementTree.parse(path).iter("Track")
    )
    assert read_input(path).table["parent"].nunique() == split_count


@pytest.mark.parametrize(
    "headers", ["", "Spot ID,Track ID,X,Y,T,Frame\n" * 2 + ",,(um),(um),(sec),\n"]
)
def test_spots_are_matched_to_labels_by_position(tmp_path, headers):
    x_positions = (15, 45, 75)
    movie = [
        draw_discs(*[(9 * t + n + 1, x + t, 20, 8) for n, x in enumerate(x_positions)])
        for t in range(3)
    ]
    metadata = {"axes": "TYX", "unit": "um"}
    tifffile.imwrite(
        tmp_path / "LblImg_a.tif",
        np.float32(movie),
        imagej=True,
        resolution=(2, 2),
        metadata=metadata,
    )
    rows = [
        f"{9 * t + n},{track},{(x + t) / 2},10,{30 * t},{t}\n"
        for t in (2, 0, 1)
        for n, (x, track) in enumerate(zip(x_positions, ("4", "0", ""), strict=True))
    ]
    path = tmp_path / "spots.csv"
    path.write_text(
        "ID,TRACK_ID,POSITION_X,POSITION_Y,POSITION_T,FRAME\n" + headers + "".join(rows)
    )
    for input_path in tmp_path, path:
        table = read_input(input_path).table
        assert [list(table["track"][n::3]) for n in (0, 1)] == [[4] * 3, [0] * 3]
        assert table["track"][2::3].nunique() == 3
        assert (table["frame_interval"] == 0.5).all() == bool(headers)
    path.write_text(path.read_text().replace(",10,", ",90,"))
    with pytest.raises(InputError, match="lie on no cell"):
        read_input(path)


def test_cell_tracking_challenge_lineage(tmp_path):
    frames = [
        [(1, 40, 20, 12)],
        [(2, 20, 20, 8), (3, 70, 20, 8)],
        [(2, 20, 20, 8)],
        [(4, 70, 20, 8)],
    ]
    for frame, cells in enumerate(frames):
        tifffile.imwrite(tmp_path / f"mask{frame:03}.tif", draw_discs(*cells))
    (tmp_path / "res_track.txt").write_text("1 0 0 0\n2 1 2 1\n3 1 1 1\n4 3 3 3\n")
    table = read_input(tmp_path).table
    assert list(table["track"]) == [1, 2, 3, 2, 4]
    assert list(table["parent"].fillna(0)) == [0, 1, 1, 1, 0]


def test_point_directory_tracks_split_at_missing_file(tmp_path):
    for name in (
        "m1/c1/f8",
        "m1/c1/f9",
        "m1/c1/f11",
        "m1/c2/f9",
        "m1/c2/f11",
        "m2/c1/f1",
        "m2/c1/f2",
    ):
        writers.write_points(tmp_path / f"{name}.txt", writers.make_square(5, 5))
    writers.write_points(tmp_path / "m1/c2/f10.txt", writers.make_square(5, 5)[:2])
    titled_path = tmp_path / "m2/c1/f1.txt"
    titled_path.write_text(
        "Cell 1\n\n" + titled_path.read_text().replace(".", ",").replace("\t", ";")
    )
    outlines = read_outlines(tmp_path)
    assert list(outlines.table["frame"]) == [0, 1, 3, 1, 3, 0, 1]
    assert list(outlines.table.groupby("movie")["track"].nunique()) == [4, 1]
    assert list(outlines.excluded["label"]) == ["c2/f10"]
    assert set(read_input(tmp_path / "m2").table["movie"]) == {"m2"}
