import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from shapespace.analysis.groups.contrasts import compare_groups
from shapespace.analysis.groups.controls import choose_control
from shapespace.analysis.groups.design import ExperimentDesign, summarise_units
from shapespace.core.errors import InputError
from shapespace.settings import ComparisonOptions

LEVEL_COLUMNS = ["condition", "replicate", "movie", "track"]


def make_nested_table(control_replicates="abc", treatment_replicates="abc", ratio=1.5):
    """Return speeds in unbalanced tracks and movies, whose labels repeat in every replicate."""
    rng = np.random.default_rng(0)
    groups = ("KO", treatment_replicates, ratio), ("WT", control_replicates, 1)
    rows = [
        (group, replicate, f"m{movie}", track, scale * rng.lognormal(0, 0.2))
        for group, replicates, scale in groups
        for replicate in replicates
        for movie in range(2)
        for track in range(3 + movie)
        for _ in range(rng.integers(1, 6))
    ]
    return pd.DataFrame(rows, columns=[*LEVEL_COLUMNS, "speed"])


def compute_reference_means(table, unit="replicate"):
    """Return the means of the tracks' mean speeds per ``unit``, for KO and for WT."""
    means = table.groupby(LEVEL_COLUMNS)["speed"].mean()
    means = means.groupby(LEVEL_COLUMNS[: LEVEL_COLUMNS.index(unit) + 1]).mean()
    return means["KO"], means["WT"]


def compare_speed(table, **options):
    (row,) = compare_groups(table, "speed", **options).itertuples()
    return row


def assert_matches_scipy(row, expected):
    interval = expected.confidence_interval()
    assert_allclose([row.p, row.ci_low, row.ci_high], [expected.pvalue, *interval])


def test_shared_replicates_are_paired_in_any_row_order():
    table = make_nested_table().sample(frac=1, random_state=0)
    row = compare_speed(table)
    assert_matches_scipy(row, stats.ttest_rel(*compute_reference_means(table)))
    assert (row.group, row.control, row.paired, row.note) == ("KO", "WT", True, "")
    sample_sizes = row.n_group, row.n_replicates_group, row.n_movies_group, row.n_tracks_group
    assert sample_sizes == (3, 3, 6, 21)
    assert row.n_rows_group + row.n_rows_control == len(table)


def test_distinct_replicates_use_the_more_conservative_unpaired_test():
    table = make_nested_table(treatment_replicates="def")
    welch = stats.ttest_ind(*compute_reference_means(table), equal_var=False)
    assert_matches_scipy(compare_speed(table), welch)
    table = make_nested_table("abcdef", "gh")
    means = compute_reference_means(table)
    candidates = [stats.ttest_ind(*means, equal_var=equal_var) for equal_var in (True, False)]
    expected = max(candidates, key=lambda test: test.confidence_interval().high)
    assert_matches_scipy(compare_speed(table), expected)


def test_partly_paired_design_is_paired_only_with_enough_pairs():
    table = make_nested_table("abcd", "bcde")
    row = compare_speed(table)
    pairs = (means[list("bcd")] for means in compute_reference_means(table))
    assert_matches_scipy(row, stats.ttest_rel(*pairs))
    assert "2 of 8" in row.note
    assert not compare_speed(make_nested_table("abc", "cde")).paired


def test_ratio_scale_tests_logarithms_of_positive_means():
    table = make_nested_table()
    row = compare_speed(table, scale="ratio")
    expected = stats.ttest_rel(*map(np.log, compute_reference_means(table)))
    assert_allclose([row.ratio_low, row.ratio_high], np.exp(expected.confidence_interval()))
    assert_allclose(row.p, expected.pvalue)
    assert row.ratio_low < 1.5 < row.ratio_high
    row = compare_speed(table.assign(speed=table["speed"] - 1.2), scale="ratio")
    assert np.isnan(row.ratio)
    assert row.scale == "difference"


def test_unit_and_test_options_select_the_level_and_the_test():
    table = make_nested_table(ratio=1.1)
    table["movie"] += table["condition"]
    expected = stats.ttest_ind(*compute_reference_means(table, "movie"), equal_var=False)
    assert_matches_scipy(compare_speed(table, unit="movie"), expected)
    row = compare_speed(table, test="kruskal")
    assert_allclose(row.p, stats.kruskal(*compute_reference_means(table, "track")).pvalue)
    assert (row.unit, row.n_group, row.n_replicates_group) == ("track", 21, 3)
    expected = stats.kruskal(*(speeds for _, speeds in table.groupby("condition")["speed"]))
    assert_allclose(compare_speed(table, test="kruskal", unit="shape").p, expected.pvalue)
    by_donor = compare_speed(table.rename(columns={"replicate": "donor"}), unit="donor")
    assert by_donor.p == compare_speed(table).p


@pytest.mark.parametrize(
    "table",
    [
        make_nested_table("a", "a"),
        make_nested_table("abc", "a"),
        make_nested_table().drop(columns="replicate"),
        make_nested_table().assign(replicate=pd.NA),
        make_nested_table().assign(
            replicate=lambda table: table["replicate"].where(table["condition"] == "WT")
        ),
    ],
)
def test_unreplicated_design_has_an_effect_but_no_p_value(table):
    row = compare_speed(table)
    assert row.difference > 0.3
    assert np.isnan([row.p, row.p_adjusted, row.ci_low]).all()
    assert "--unit movie" in row.note
    assert compare_speed(table, unit="track").p < 0.001


def test_rows_with_missing_group_unit_or_value_are_excluded():
    table = make_nested_table()
    invalid_rows = table[:3].assign(
        condition=[None, "KO", "KO"], replicate=["a", None, "a"], speed=[99, 99, np.inf]
    )
    row = compare_speed(pd.concat([table, invalid_rows]))
    assert_allclose(row.p, compare_speed(table).p)
    assert "lack of a replicate: 1" in row.note
    assert "no values" in compare_speed(table.assign(speed=np.nan)).note
    assert np.isnan(compare_speed(table.assign(speed=0.1)).p)
    for subset in table[:0], table[table["condition"] == "WT"], table.assign(condition=None):
        assert compare_groups(subset, "speed").empty


def test_row_weights_and_unit_summaries_match_the_nested_means():
    table, options = make_nested_table(), ComparisonOptions()
    row_mask = np.random.default_rng(0).random(len(table)) < 0.5
    design = ExperimentDesign.from_table(table, options)
    actual = np.bincount(design.unit_of_row, design.compute_row_weights(row_mask) * table["speed"])
    assert_allclose(actual, np.concatenate(compute_reference_means(table[row_mask])))
    actual = summarise_units(table, "speed", options)["mean"]
    assert_allclose(actual, np.concatenate(compute_reference_means(table)[::-1]))


def make_field_table(cell_counts):
    """Return areas in WT and KO, whose second replicate has a field of one very large object."""
    rng = np.random.default_rng(0)
    rows = [
        (group, replicate, f"{group}{replicate}_{field}", scale * rng.normal(100, 5))
        for group, scale in (("WT", 1), ("KO", 1.05))
        for replicate in range(4)
        for field, count in enumerate(cell_counts)
        for _ in range(count)
    ]
    rows.append(("KO", 1, "sparse", 400))
    return pd.DataFrame(rows, columns=["condition", "replicate", "movie", "area"])


@pytest.mark.parametrize("unit", ["replicate", "movie"])
def test_field_with_one_cell_does_not_weigh_as_much_as_a_full_one(unit):
    (row,) = compare_groups(make_field_table([40, 60]), "area", unit=unit).itertuples()
    assert row.ratio == pytest.approx(1.05, abs=0.015)
    assert ("too few cells: 1 of 17 movies" in row.note) == (unit == "movie")


@pytest.mark.parametrize("unit", ["movie", "track"])
def test_units_that_both_groups_share_are_paired(unit):
    table = make_nested_table().sample(frac=1, random_state=0)
    row = compare_speed(table, unit=unit)
    assert_matches_scipy(row, stats.ttest_rel(*compute_reference_means(table, unit)))
    assert not compare_speed(table.drop(columns="movie"), unit="track").paired


def test_all_pairs_are_compared_without_a_control_in_any_row_order():
    table = pd.concat(
        make_nested_table(ratio=ratio).query("condition == 'KO'").assign(condition=name)
        for name, ratio in {"line 10": 3, "line 2": 2, "line 1": 1}.items()
    )
    for ordered_table in table, table[::-1]:
        result = compare_groups(ordered_table, "speed")
        assert result["group"].tolist() == ["line 2", "line 10", "line 10"]
        assert result["control"].tolist() == ["line 1", "line 1", "line 2"]
        assert_allclose(result["ratio"], [2, 3, 1.5])
    with pytest.raises(InputError, match=r"None of the 33 groups.*--control"):
        compare_groups(table.assign(condition=1 + np.arange(len(table)) % 33), "speed")


def test_effect_size_is_in_sds_between_cells():
    table = make_field_table([500])[:-1]
    assert compare_groups(table, "area")["effect_size"].item() == pytest.approx(1, abs=0.1)


def test_p_values_are_adjusted_across_values_and_groups():
    third_group = make_nested_table(ratio=2).query("condition == 'KO'").assign(condition="X")
    table = pd.concat([make_nested_table(), third_group])
    result = compare_groups(table.assign(squared=table["speed"] ** 2), ["speed", "squared"])
    assert result["group"].tolist() == ["KO", "X"] * 2
    assert_allclose(result["p_adjusted"].min(), 4 * result["p"].min())


@pytest.mark.parametrize(
    ("group_names", "expected"),
    [
        (["siKIF1C", "siControl"], "siControl"),
        (["WT + drug", "growth", "WT"], "WT"),
        (["b", "growth"], None),
        (["10 uM", "0.3 uM", "0 uM"], "0 uM"),
        (["Y27632_10µM", "Y27632_0µM"], "Y27632_0µM"),
        (["100", "0,5", "0.0"], "0.0"),
        (["day 10", "day 0"], "day 0"),
        (["0 nM", "DMSO"], "DMSO"),
        (["0.05 mg/ml", "10 mg/ml"], None),
        (["clone 1", "clone 0"], None),
        (["KO 0 h", "line 2, 0 h", "KO 4 h"], None),
        (["ctrl A", "ctrl B"], None),
        (["KO+WT", "KO", "parental"], "parental"),
        (["siKIF1C", "siKIF1C + WT rescue", "siNT"], "siNT"),
        (["WT drug", "KO vehicle", "WT vehicle"], "WT vehicle"),
        (["pos ctrl", "neg ctrl"], "neg ctrl"),
    ],
)
def test_default_control_is_selected_by_name(group_names, expected):
    assert choose_control(group_names) == expected


@pytest.mark.parametrize("control", [0, 0.0])
def test_control_can_be_numeric(control):
    table = make_nested_table()
    table["condition"] = np.where(table["condition"] == "WT", 0, 0.5)
    assert compare_speed(table, control=control).group == "0.5"


def test_invalid_comparisons_raise_input_error_with_the_cause():
    table = make_nested_table()
    table["length_unit"] = np.where(table["condition"] == "WT", "µm", "px")
    for value, options, message in [
        ("speed", {}, "px in KO; µm in WT"),
        ("speed", {"control": "wild"}, "not one of the groups"),
        ("speed", {"unit": "donor"}, "no column 'donor'"),
        ("speed", {"test": "anova"}, "no test"),
        ("movie", {}, "does not hold numbers"),
    ]:
        with pytest.raises(InputError, match=message):
            compare_groups(table, value, **options)
    assert len(compare_groups(table.assign(solidity=table["speed"]), "solidity")) == 1
