import numpy as np
import pandas as pd
import pytest
from scipy import stats

from benchmarks.statistics import DESIGNS, EFFECTS, count_rejections, simulate_table
from shapespace.analysis.groups.contrasts import compare_groups
from shapespace.analysis.groups.multiplicity import adjust_tables


@pytest.mark.parametrize("design", list(DESIGNS)[:3])
def test_false_positive_rate_is_controlled_in_nested_designs(design):
    run_count = 60
    counts = count_rejections(run_count, **DESIGNS[design])
    assert counts.max() <= stats.binom.ppf(0.99, run_count, 0.05)


def test_testing_tracks_inflates_the_false_positive_rate():
    rng = np.random.default_rng(0)
    tables = (simulate_table(rng, ("abc", "def"))[0] for _ in range(30))
    p_values = [compare_groups(table, "value", test="kruskal")["p"][0] for table in tables]
    assert np.mean(np.less(p_values, 0.05)) > 0.3


@pytest.mark.parametrize("effect", EFFECTS)
def test_distribution_test_has_power_with_three_replicates_per_group(effect):
    counts = count_rejections(15, replicates=("abc", "def"), dish_std=0.1, **EFFECTS[effect])
    assert counts[2] / 15 >= 0.8


@pytest.mark.parametrize("replicates", ["abcdabcd", "abcdefgh"])
def test_weighted_adjustment_controls_false_claims_beside_a_true_effect(replicates):
    rng, run_count, names = np.random.default_rng(0), 60, list("0123456789")
    labels = {"condition": np.repeat(["WT", "KO"], 40), "replicate": np.repeat([*replicates], 10)}
    false_count = true_count = 0
    for _ in range(run_count):
        dish_effects = np.linspace(0, 0.5, 10) * rng.normal(size=(8, 10))
        values = rng.normal(size=(80, 10)) + np.repeat(dish_effects, 10, axis=0)
        values[40:, 0] += 2
        table = compare_groups(pd.DataFrame(values, columns=names).assign(**labels), names)
        is_claimed = adjust_tables([table.assign(test_set="shape", artefact="")])[0]["significant"]
        true_count += is_claimed[0]
        false_count += is_claimed[1:].any()
    assert false_count <= stats.binom.ppf(0.99, run_count, 0.05)
    assert true_count >= 0.9 * run_count
