"""Strata, interactions and trends, on tables."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from scipy.optimize import curve_fit

import shapespace as ss
from benchmarks.designs import measure_strata, measure_trends
from shapespace.analysis.groups.doses import parse_doses
from shapespace.analysis.groups.strata import find_crossed_columns, list_factor_columns
from shapespace.settings import ComparisonOptions


def build_sheet(**levels):
    table = pd.DataFrame(product(*levels.values(), [1, 2, 3]), columns=[*levels, "replicate"])
    noise = np.random.default_rng(0).normal(size=len(table))
    return table.assign(movie=range(len(table)), response=noise)


def detect_crossing(table, **settings):
    options = ComparisonOptions(**settings)
    factors = list_factor_columns(table, list(table.columns.drop("response")), options)
    return find_crossed_columns(table, factors, options)


def test_each_osteosarcoma_line_has_its_own_control(shared_data):
    directory = shared_data / "osteosarcoma"
    outlines = ss.read_outlines(directory / "cells.txt")
    rows = outlines.table["shape_id"].to_numpy()
    lines, treatments = (
        np.array((directory / name).read_text().split())[rows]
        for name in ("cell_lines.txt", "treatments.txt")
    )
    table = ss.measure_features(outlines).assign(line=lines, treatment=treatments)
    result = ss.compare_groups(table, "area", group="treatment", by="line")
    means = table.groupby(["line", "treatment"])["area"].mean()
    expected = [means[r.line, r.group] / means[r.line, "control"] for r in result.itertuples()]
    assert len(result) == 4
    np.testing.assert_allclose(result["ratio"], expected, rtol=1e-5)
    by_cell = ss.compare_groups(table, "area", group="treatment", by="line", unit="shape")
    ratios = by_cell[by_cell["group"] == "cytd"].set_index("line")["ratio"]
    assert ratios.round(2).to_dict() == {"dlm8": 5.24, "dunn": 2.34}

    composite = table.assign(condition=table["line"] + " " + table["treatment"])
    actual = ss.compare_groups(composite, "area", by="line")
    np.testing.assert_allclose(sorted(actual["ratio"]), sorted(expected), rtol=1e-5)


def test_interaction_matches_a_linear_model_of_paired_differences():
    table = build_sheet(line=["A", "B"], condition=["control", "drug"])
    table["replicate"] = table["line"] + table["replicate"].astype(str)
    wide = table.pivot(index=["line", "replicate"], columns="condition", values="response")
    expected = smf.ols("I(drug - control) ~ line", wide.reset_index()).fit()
    actual = ss.compare_groups(table, "response", by="line").iloc[1]
    assert actual["interaction"] == pytest.approx(expected.params.iloc[1])
    # With equal sizes, Welch's statistic is Student's, with at most as many degrees of freedom.
    assert expected.pvalues.iloc[1] <= actual["interaction_p"] < 1.5 * expected.pvalues.iloc[1]


def test_crossed_designs_are_detected():
    table = build_sheet(line=["HeLa", "RPE1"], condition=["DMSO", "drug"])
    assert detect_crossing(table) == (["line"], "line")
    composite = table.assign(drug=table["condition"], condition=table["line"] + table["condition"])
    assert detect_crossing(composite) == (["line", "drug"], "line")
    assert detect_crossing(composite, control="HeLaDMSO") == ([], None)
    names = table.assign(condition=table["line"] + "_" + table["condition"]).drop(columns="line")
    assert detect_crossing(names) == (["condition"], None)
    three_factors = build_sheet(line="AB", coating=["glass", "gel"], condition=["DMSO", "drug"])
    assert detect_crossing(three_factors) == (["line", "coating"], None)


@pytest.mark.parametrize(
    "column", [{"well": ["A1", "A2"]}, {"plate": ["x", "y"]}, {"view": [1, 2]}, {"line": ["A"]}]
)
def test_identifiers_and_batches_are_not_factors(column):
    assert detect_crossing(build_sheet(**column, condition=["DMSO", "drug"])) == ([], None)


def test_doses_are_converted_to_one_unit():
    labels = ["0", "DMSO", "0.1% DMSO", "300 nM", "0.3 µM", "0,3uM", "Y27632 1 μM", "1e1 uM", None]
    doses, unit = parse_doses(pd.DataFrame({"dose": labels}), "dose")
    np.testing.assert_array_equal(doses, [0, 0, 0, 0.3, 0.3, 0.3, 1, 10, np.nan])
    assert unit == "uM"


@pytest.mark.parametrize(
    ("doses", "message"),
    [
        (["0", "1 uM", "2 mg/ml"], "cannot be converted"),
        (["0", "1 uM", "2"], "cannot be converted"),
        (["0", "1 nM", "1,000 nM"], "unambiguous"),
        (["0", "low", "high"], "'low'"),
        ([0, 1], "2 distinct doses"),
    ],
)
def test_invalid_doses_are_named(doses, message):
    with pytest.raises(ss.InputError, match=message):
        ss.fit_trend(build_sheet(dose=doses), "response", "dose")


def test_slope_matches_a_linear_model_with_replicate_slopes():
    table = build_sheet(dose=[0, 1, 2, 3])
    slopes = [
        smf.ols("response ~ dose", t).fit().params["dose"] for _, t in table.groupby("replicate")
    ]
    expected = smf.ols("slope ~ 1", pd.DataFrame({"slope": slopes})).fit()
    actual = ss.fit_trend(table, "response", "dose").loc[0, ["slope", "ci_low", "ci_high", "p"]]
    assert list(actual) == pytest.approx(
        [*expected.params, *expected.conf_int().iloc[0], *expected.pvalues]
    )
    assert ss.fit_trend(table.drop(columns="replicate"), "response", "dose")["p"].isna().all()


def test_ec50_matches_nonlinear_least_squares_and_needs_a_plateau():
    table = build_sheet(dose=[0, 0.03, 0.1, 0.3, 1, 3, 10])
    dose, noise = table["dose"], 0.02 * table["response"]
    table = table.assign(saturating=dose / (dose + 0.5) + noise, linear=dose / 10 + noise)

    def evaluate_hill(x, bottom, amplitude, ec50, hill):
        return bottom + amplitude * x**hill / (x**hill + ec50**hill)

    expected = curve_fit(evaluate_hill, dose, table["saturating"], [0, 1, 0.5, 1])[0][2]
    actual = ss.fit_trend(table, ["saturating", "linear"], "dose")["ec50"]
    assert actual[0] == pytest.approx(expected, rel=0.08)
    assert np.isnan(actual[1])


@pytest.mark.parametrize("design", ["paired", "unpaired"])
def test_error_rates(design):
    rates = measure_strata(design, 100) | measure_trends(design, 100)
    for name in "stratum", "interaction", "trend":
        false_positive_rate, coverage, power = rates[name]
        # These limits are three binomial SDs from 5% and 95%, for 100 runs.
        assert false_positive_rate <= 0.12
        assert coverage >= 0.88
        assert power >= 0.6
