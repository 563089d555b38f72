import numpy as np
import pandas as pd
from numpy.testing import assert_allclose

from shapespace.analysis.summaries import summarise_movies, summarise_replicates, summarise_tracks
from shapespace.outlines.outlines import Outlines
from tests.io.cases import draw_discs

MASKS = np.stack([draw_discs((3, 50 + frame, 20, 12), (7, 9, 9, 5)) for frame in range(3)])


def test_summaries_count_excluded_objects_and_separate_units():
    table = Outlines.from_labels(MASKS, pixel_size=0.5, frame_interval=2).table
    shapes = pd.concat([table.assign(movie=name) for name in "ab"], ignore_index=True).assign(
        dc1=np.arange(12.0), length_unit=["µm"] * 6 + ["px"] * 6, dose="high"
    )
    excluded = shapes[:4].assign(movie=["a", "a", "c", "c"])

    tracks = summarise_tracks(shapes)
    assert tracks[["track", "duration", "mean_dc1"]][:2].values.tolist() == [[3, 4, 2], [7, 4, 3]]

    movies = summarise_movies(shapes, excluded)
    counts = movies[["movie", "n_shapes", "n_tracks", "loss"]].values.tolist()
    assert counts == [["a", 6, 2, 0.25], ["b", 6, 2, 0], ["c", 0, 0, 1]]
    assert_allclose(movies["mean_dc1"], [2.5, 8.5, np.nan])
    assert movies["dose"][0] == "high"

    replicates = summarise_replicates(shapes, excluded)
    counts = replicates[["length_unit", "n_movies", "loss"]].values.tolist()
    assert counts == [["µm", 2, 0.4], ["px", 1, 0]]


def test_stills_have_no_tracks():
    outlines = Outlines.from_labels(MASKS[0])
    assert summarise_tracks(outlines.table).empty
    assert summarise_movies(outlines.table, outlines.excluded)["n_tracks"].tolist() == [0]
