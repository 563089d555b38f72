"""Error rates of the tests of strata, interactions and trends: python -m benchmarks.designs [RUNS]

Each run simulates a table of cells, with variation between replicates, dishes and movies. Every
column of measurements is an independent simulation, which lets many runs share one table.
"""

import sys
from itertools import product

import numpy as np
import pandas as pd

import shapespace as ss
from shapespace.analysis.groups.doses import DoseAxis
from shapespace.analysis.groups.interactions import compute_interactions
from shapespace.analysis.groups.measures import MIX
from shapespace.analysis.groups.trends import compute_trends
from shapespace.settings import ComparisonOptions

DOSES = np.array([0, 0.1, 0.3, 1, 3, 10])
EC50 = 1.0
REPLICATE_SD, DISH_SD, MOVIE_SD = 0.3, 0.1, 0.15  # cells have an SD of 1
MOVIE_COUNT, CELL_COUNT = 3, 20
# For each design: the columns within whose values replicates are distinct, and their number.
DESIGNS = {"paired": ((), 3), "unpaired": (("line", "condition", "dose"), 4)}


def simulate_cells(dishes, nested_in, replicate_count, column_count, rng):
    """Return a row per cell of ``dishes``, columns of noise, and their mean replicate shifts."""
    dishes = dishes.merge(pd.DataFrame({"replicate": range(replicate_count)}), how="cross")
    keys = [name for name in nested_in if name in dishes]
    replicates = dishes["replicate"] = dishes.groupby([*keys, "replicate"]).ngroup()
    movie = np.arange(len(dishes) * MOVIE_COUNT).repeat(CELL_COUNT)
    dish = movie // MOVIE_COUNT
    levels = (replicates.to_numpy()[dish], REPLICATE_SD), (dish, DISH_SD), (movie, MOVIE_SD)
    shifts = [rng.normal(0, std, (rows.max() + 1, column_count))[rows] for rows, std in levels]
    noise = sum(shifts) + rng.normal(size=(len(movie), column_count))
    table = dishes.iloc[dish].reset_index(drop=True).assign(movie=movie)
    return table, noise, shifts[0].mean(axis=0)


def add_measures(table, values):
    """Return ``table`` with a column per column of ``values``, and the names of those."""
    names = [f"run_{index}" for index in range(values.shape[1])]
    return table.join(pd.DataFrame(values, columns=names)), names


def compute_coverage(low, high, expected):
    return np.mean((low <= expected) & (expected <= high))


def measure_mix_rate(table, noise, signal, compute_p_value):
    """Return the fraction of runs with p below 0.05. Each run takes two columns of ``noise``."""
    runs = noise.T.reshape(-1, 2, len(noise))
    return np.mean([compute_p_value(table.assign(dc1=x + signal, dc2=y)) < 0.05 for x, y in runs])


def measure_strata(design, run_count, mix_run_count=0):
    """Return the rates for a drug that adds 1.5 SD in line B only, which also differs from A."""
    dishes = pd.DataFrame(product("AB", ["control", "drug"]), columns=["line", "condition"])
    table, noise, _ = simulate_cells(
        dishes, *DESIGNS[design], 2 * run_count, np.random.default_rng(0)
    )
    is_b, is_drug = (table["line"] == "B").to_numpy(), (table["condition"] == "drug").to_numpy()

    def compare_lines(signal):
        measures = add_measures(table, noise[:, :run_count] + signal[:, None])
        result = ss.compare_groups(*measures, by="line")
        return result[result["line"] == "A"], result[result["line"] == "B"]

    planted, additive = 1.0 * is_b + 1.5 * (is_b & is_drug), 1.0 * is_b + 1.0 * is_drug
    (line_a, line_b), (_, null) = compare_lines(planted), compare_lines(additive)
    rates = {
        "stratum": (
            (line_a["p"] < 0.05).mean(),
            compute_coverage(line_b["ci_low"], line_b["ci_high"], 1.5),
            (line_b["p"] < 0.05).mean(),
        ),
        "interaction": (
            (null["interaction_p"] < 0.05).mean(),
            compute_coverage(line_b["interaction_low"], line_b["interaction_high"], 1.5),
            (line_b["interaction_p"] < 0.05).mean(),
        ),
    }

    def compute_p_value(cells):
        tests = compute_interactions(cells, {MIX: "difference"}, "line", ComparisonOptions())
        return tests["p"].item()

    if mix_run_count:
        null_rate, power = (
            measure_mix_rate(table, noise[:, : 2 * mix_run_count], signal, compute_p_value)
            for signal in (1.0 * is_b, 1.5 * (is_b & is_drug))
        )
        rates["interaction, mix"] = null_rate, np.nan, power
    return rates


def measure_trends(design, run_count, mix_run_count=0):
    """Return the rates for a Hill curve that rises by 1.5 SD, and by 3 SD for the EC50."""
    dishes = pd.DataFrame({"dose": DOSES})
    table, noise, shifts = simulate_cells(
        dishes, *DESIGNS[design], 2 * run_count, np.random.default_rng(1)
    )
    axis, doses = DoseAxis.from_doses(DOSES), table["dose"].to_numpy()
    response = doses / (doses + EC50)

    def fit_runs(amplitude):
        cells, names = add_measures(table, noise[:, :run_count] + amplitude * response[:, None])
        scales = dict.fromkeys(names, "difference")
        return compute_trends(cells, scales, doses, axis, ComparisonOptions())

    null, planted, steep = fit_runs(0).tests, fit_runs(1.5).tests, fit_runs(3)
    slope = np.polyfit(axis.positions, 1.5 * DOSES / (DOSES + EC50), 1)[0]
    determined, curves = steep.tests.dropna(subset="ec50"), steep.curves
    expected_curve = 3 * curves["dose"] / (curves["dose"] + EC50)
    if design == "paired":  # the band excludes the shifts of whole replicates
        expected_curve += np.repeat(shifts[:run_count], len(curves) // run_count)
    rates = {
        "trend": (
            (null["p"] < 0.05).mean(),
            compute_coverage(planted["ci_low"], planted["ci_high"], slope),
            (planted["p"] < 0.05).mean(),
        ),
        "EC50": (
            null["ec50"].notna().mean(),
            compute_coverage(determined["ec50_low"], determined["ec50_high"], EC50),
            len(determined) / run_count,
        ),
        "curve": (np.nan, compute_coverage(curves["low"], curves["high"], expected_curve), np.nan),
    }

    def compute_p_value(cells):
        trends = compute_trends(cells, {MIX: "difference"}, doses, axis, ComparisonOptions())
        return trends.tests["p"].item()

    if mix_run_count:
        null_rate, power = (
            measure_mix_rate(table, noise[:, : 2 * mix_run_count], signal, compute_p_value)
            for signal in (0, 1.5 * response)
        )
        rates["trend, mix"] = null_rate, np.nan, power
    return rates


if __name__ == "__main__":
    run_count = int(sys.argv[1]) if len(sys.argv) > 1 else 1000
    print("Design, test: false positives, coverage, power")
    for design, measure in product(DESIGNS, (measure_strata, measure_trends)):
        for name, values in measure(design, run_count, run_count).items():
            print(f"{design}, {name}:", *(f"{value:.1%}" for value in values), flush=True)
