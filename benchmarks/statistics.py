"""False-positive rates and power of the default tests: python -m benchmarks.statistics [RUNS]"""

import sys

import numpy as np
import pandas as pd

from shapespace.analysis.groups.contrasts import compare_groups
from shapespace.analysis.groups.design import ExperimentDesign
from shapespace.analysis.groups.distributions import compare_distributions
from shapespace.settings import ComparisonOptions
from shapespace.stats.hypothesis_tests import ALPHA

AXES = np.array([1.0, 0.6, 0.4, 0.3, 0.2])  # SDs between cells along five coordinates
MOVIES_PER_DISH = 10
DESIGNS = {
    "paired 3+3, true blocks": {"replicates": ("abc", "abc"), "day_std": 0.5},
    "paired 3+3, names merely repeat": {"replicates": ("abc", "abc")},
    "unpaired 3+3": {"replicates": ("abc", "def")},
    "unpaired 2+6": {"replicates": ("abcdef", "gh")},
    "unpaired 3+3, a fifth of the cells": {"replicates": ("abc", "def"), "track_counts": (10, 2)},
    "unpaired 3+6, a fifth of the cells": {
        "replicates": ("abcdef", "ghi"),
        "track_counts": (10, 2),
    },
    "partly paired 4+4": {"replicates": ("abcd", "bcde"), "day_std": 0.5},
    "one pair in 3+3": {"replicates": ("abc", "cde"), "day_std": 0.5},
    "three groups": {"replicates": ("abc", "abc", "abc"), "day_std": 0.5},
    "paired, one direction": {"replicates": ("abc", "abc"), "dish_std": [1, 0, 0, 0, 0]},
    "unpaired, one direction": {"replicates": ("abc", "def"), "dish_std": [1, 0, 0, 0, 0]},
}
EFFECTS = {
    "shift of 1 SD": {"shift": 1.0},
    "spread 1.5 times": {"std_ratio": 1.5},
    "tails 30% to 10%": {"tail_fractions": (0.3, 0.1)},
}


def simulate_table(
    rng,
    replicates,
    day_std=0.0,
    dish_std=0.3,
    movie_std=0.3,
    track_counts=(10, 10),
    shift=0,
    std_ratio=1,
    tail_fractions=(0, 0),
):
    """Return a table with one row per track, and its coordinates, shape (n_tracks, 5).

    ``replicates`` has one string per group, with one character per replicate. SDs are relative to
    the SD between cells. ``track_counts`` (per movie) and ``tail_fractions`` hold one value for the
    control and one for the other groups.
    """
    names = sorted(set("".join(replicates)))
    day_effects = {name: day_std * rng.normal(size=len(AXES)) for name in names}
    points, labels = [], []
    for group, group_replicates in enumerate(replicates):
        treated = int(group > 0)
        for name in group_replicates:
            cells = rng.normal(size=(MOVIES_PER_DISH, track_counts[treated], len(AXES)))
            cells *= std_ratio**treated
            cells += day_effects[name] + np.multiply(dish_std, rng.normal(size=len(AXES)))
            cells += movie_std * rng.normal(size=(MOVIES_PER_DISH, 1, len(AXES)))
            has_tail = rng.random(cells.shape[:2]) < tail_fractions[treated]
            cells[..., 0] += shift * treated + 4 * has_tail
            points.append(cells.reshape(-1, len(AXES)) * AXES)
            movies = np.repeat(np.arange(MOVIES_PER_DISH), track_counts[treated])
            labels.append(np.column_stack(np.broadcast_arrays(group, ord(name), movies)))
    points = np.vstack(points)
    table = pd.DataFrame(np.vstack(labels), columns=["condition", "replicate", "movie"])
    return table.assign(value=points[:, 0], in_region=points[:, 0] > 1), points


def count_rejections(run_count, seed=0, **design):
    """Count the significant runs for a value, a region's fraction and the whole distribution."""
    rng, counts = np.random.default_rng(seed), np.zeros(3, int)
    for _ in range(run_count):
        table, points = simulate_table(rng, **design)
        results = [
            compare_groups(table, "value"),
            compare_groups(table, "in_region"),
            compare_distributions(ExperimentDesign.from_table(table, ComparisonOptions()), points),
        ]
        counts += [result["p_adjusted"].min() < ALPHA for result in results]
    return counts


def main(run_count=1000):
    def print_rates(name, **design):
        rates = count_rejections(run_count, **design) / run_count
        print(f"| {name} | {' | '.join(f'{rate:.1%}' for rate in rates)} |", flush=True)

    print(f"| {run_count:,} runs | Value | Region | Whole mix |\n|---|---|---|---|")
    for name, design in DESIGNS.items():
        print_rates(f"No effect: {name}", **design)
    for name, effect in EFFECTS.items():
        print_rates(
            f"{name}, paired", replicates=("abc", "abc"), day_std=0.3, dish_std=0.1, **effect
        )
        print_rates(f"{name}, unpaired", replicates=("abc", "def"), dish_std=0.1, **effect)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
