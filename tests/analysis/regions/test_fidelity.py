import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.stats import linregress

import shapespace as ss
from shapespace.analysis.regions.fidelity import check_fidelity, class_distances
from tests.analysis.regions.cases import make_lobed_outlines


@pytest.fixture(scope="module")
def fidelity_case():
    outlines = ss.simulate_experiment(replicates=2, movies=1, cells=5, frames=10).outlines
    coordinates = ss.ShapeSpace().fit_transform(outlines)
    fidelity = check_fidelity(outlines, coordinates, 1 + (coordinates[:, 0] > 0))
    row_by_id = dict(zip(outlines.table["shape_id"], range(len(outlines)), strict=True))
    return outlines, coordinates, fidelity, lambda ids: ids.map(row_by_id).to_numpy()


def test_pairs_and_fits_match_direct_computation(fidelity_case):
    outlines, coordinates, fidelity, get_rows = fidelity_case
    pairs = fidelity.pairs
    first, second = get_rows(pairs["first_id"]), get_rows(pairs["second_id"])
    assert (first != second).all()
    assert_allclose(pairs["distance"], ss.pairwise_distances(outlines)[first, second], atol=3e-4)
    assert_allclose(
        pairs["map_distance"], np.hypot(*(coordinates[first] - coordinates[second]).T[:2])
    )
    for fit in fidelity.fits.itertuples():
        line = linregress(pairs["distance"].astype(float), pairs[fit.measure])
        expected = line.rvalue, line.rvalue**2, line.slope, line.intercept
        assert_allclose([fit.r, fit.r_squared, fit.slope, fit.intercept], expected)


def test_matches_are_nearest_shapes_of_other_tracks(fidelity_case):
    outlines, _, fidelity, get_rows = fidelity_case
    track_codes = outlines.table.groupby(["movie", "track"]).ngroup().to_numpy()
    distances = ss.pairwise_distances(outlines)
    for (_, method), group in fidelity.matches.query("rank > 0").groupby(["query_id", "method"]):
        query, matches = get_rows(group["query_id"])[0], get_rows(group["shape_id"])
        assert len({track_codes[query], *track_codes[matches]}) == 6
        if method == "outline":
            min_distance = distances[query, track_codes != track_codes[query]].min()
            assert distances[query, matches[0]] == pytest.approx(min_distance, abs=1e-4)


def test_class_pairs_are_uniform_and_exclude_unlabelled_shapes():
    labels = ["a", "b", None, "a", "b", "a", "c"]
    pairs = class_distances(make_lobed_outlines([2, 3, 4, 2, 3, 2, 5]), labels, n_pairs=4000)
    pair_ids = np.sort(pairs[["first_id", "second_id"]])
    assert 2 not in pair_ids
    for same_class, pair_count in (True, 4), (False, 11):
        counts = np.unique(pair_ids[pairs["same_class"] == same_class], axis=0, return_counts=True)[
            1
        ]
        assert_allclose(counts, np.full(pair_count, 4000 / pair_count), rtol=0.15)
    assert (pairs["same_class"] == (pairs["first_class"] == pairs["second_class"])).all()
    distances = pairs.groupby("same_class")["distance"]
    assert distances.max()[True] < distances.min()[False]


def test_class_distances_with_degenerate_labels():
    outlines = make_lobed_outlines([2, 3, 4])
    assert class_distances(outlines, [7, 7, 7])["same_class"].all()
    assert not class_distances(outlines, [1, 2, 3])["same_class"].any()
    assert class_distances(outlines, [None] * 3).empty
    with pytest.raises(ss.InputError, match="as many labels"):
        class_distances(outlines, [1])
