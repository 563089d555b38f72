"""How often a whole study makes a claim: python -m benchmarks.findings [STUDIES]

Shapes and tracks are measured once. Each seeded study then assigns them to conditions and
replicates afresh, and runs the comparisons of shape, dynamics and turns with their joint
adjustment. The check of pixel resolution is omitted, since it can only remove claims.
"""

import sys
from collections import Counter
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

import shapespace as ss
from benchmarks.data import ROI_SET
from shapespace.analysis.dynamics.comparisons import compare_dynamics
from shapespace.analysis.groups.conditions import TESTED_FEATURES, compare_shapes, list_regions
from shapespace.analysis.groups.design import ExperimentDesign
from shapespace.analysis.groups.multiplicity import adjust_tables
from shapespace.analysis.summaries import get_coordinate_columns
from shapespace.analysis.turns.analysis import analyse_turns
from shapespace.analysis.turns.rates import compare_turn_rates
from shapespace.settings import ComparisonOptions
from shapespace.simulate.behaviour import CONTROL, KNOCK_DOWN

# One string per condition, with one character per replicate; and the fraction of its tracks that
# every condition but the first retains.
DESIGNS = {
    "2 conditions, paired 4": (("abcd", "abcd"), 1),
    "2 conditions, unpaired 3+3": (("abc", "def"), 1),
    "2 conditions, unbalanced 6+3, a third of the cells": (("abcdef", "ghi"), 1 / 3),
    "4 conditions, paired 3": (("abc",) * 4, 1),
    "4 conditions, unpaired 3+3+3+3": (("abc", "def", "ghi", "jkl"), 1),
    "4 conditions, unbalanced 5+2+3+4, half of the cells": (("abcde", "fg", "hij", "abck"), 1 / 2),
}
POOL_REPLICATE_COUNT = 14
CONTROL_NAMES = [f"control {index}" for index in range(4)]
KNOCK_DOWN_NAMES = [f"knock-down {index}" for index in range(2)]
TAIL_MEASURES = ("tailed_share", "retraction_speed")


class Pool(NamedTuple):
    """Measured tables, whose column ``track`` is a row index into ``tracks``."""

    tracks: pd.DataFrame  # movie, track, condition and replicate, as read or simulated
    tables: dict[str, pd.DataFrame]
    rate_columns: list[str]


def measure_pool(outlines):
    """Run the analyses of a study on ``outlines``, and return the tables that it compares."""
    coordinates = ss.ShapeSpace().fit(outlines).embedding_
    regions = ss.assign_regions(ss.find_regions(outlines, coordinates), outlines, coordinates)
    shapes = outlines.table.assign(
        **ss.measure_features(outlines),
        **regions.columns,
        **{f"dc{index + 1}": values for index, values in enumerate(coordinates.T)},
    )
    dynamics, turns = (
        ss.analyse_dynamics(shapes, outlines),
        analyse_turns(shapes, outlines, map_id=""),
    )
    tracks = shapes[["movie", "track", "condition", "replicate"]].drop_duplicates(ignore_index=True)
    index = pd.MultiIndex.from_frame(tracks[["movie", "track"]])
    columns = [
        "movie",
        "track",
        *TESTED_FEATURES,
        *regions.columns,
        *get_coordinate_columns(shapes),
    ]
    tables = {"shapes": shapes[columns], "turns": turns.tracks} | {
        name: getattr(dynamics, name) for name in ("tracks", "events", "sectors", "passages")
    }
    for name, table in tables.items():
        keys = pd.MultiIndex.from_frame(table[["movie", "track"]])
        tables[name] = table.assign(track=index.get_indexer(keys))
    has_events = turns.verdict == "better than chance"
    return Pool(tracks, tables, ["turn_rate", "event_rate"] if has_events else ["turn_rate"])


def simulate_pool():
    """Return default simulated dishes: four controls and two knock-downs in each replicate."""
    conditions = [replace(CONTROL, name=name) for name in CONTROL_NAMES]
    conditions += [replace(KNOCK_DOWN, name=name) for name in KNOCK_DOWN_NAMES]
    simulation = ss.simulate_experiment(conditions=conditions, replicates=POOL_REPLICATE_COUNT)
    return measure_pool(simulation.outlines)


def assign_dishes(pool, replicates, rng, knock_down=False):
    """Return each track's condition and replicate index, or -1, by sampling whole dishes.

    The variation between replicates and between dishes is therefore the simulator's.
    """
    tracks = pool.tracks
    labels = np.full((len(tracks), 2), -1)
    sources = rng.permutation(tracks["replicate"].unique())
    for index, name in enumerate(sorted(set("".join(replicates)))):
        dishes = rng.permutation(CONTROL_NAMES).tolist()
        if knock_down:
            dishes[1] = rng.choice(KNOCK_DOWN_NAMES)
        for condition in (number for number, names in enumerate(replicates) if name in names):
            in_dish = tracks["replicate"].eq(sources[index]) & tracks["condition"].eq(
                dishes[condition]
            )
            labels[in_dish.to_numpy(bool)] = condition, index
    return labels


def assign_tracks(pool, replicates, rng):
    """Return each track's condition and replicate index, in equal numbers and at random."""
    dishes = [(index, ord(name)) for index, names in enumerate(replicates) for name in names]
    return np.array(dishes)[rng.permutation(len(pool.tracks)) % len(dishes)]


def list_claims(pool, labels):
    """Return the names of the measures that a study of the tracks with ``labels`` claims."""
    options, tables = ComparisonOptions(control="0"), {}
    for name, table in pool.tables.items():
        condition, replicate = labels[table["track"]].T
        table = table.assign(condition=condition, replicate=replicate, movie=replicate)
        tables[name] = table[condition >= 0]
    shapes = tables.pop("shapes")
    comparisons = [
        *compare_shapes(
            ExperimentDesign.from_table(shapes, options),
            shapes[get_coordinate_columns(shapes)].to_numpy(),
            list_regions(shapes),
            {name: shapes[name].to_numpy() for name in TESTED_FEATURES},
            np.ones(len(shapes), bool),
            options.test,
        ),
        compare_turn_rates(tables.pop("turns"), pool.rate_columns, options),
        compare_dynamics(tables.pop("tracks"), tables, options),
    ]
    return {
        row.get("value", "mix of shapes")
        for table in adjust_tables(comparisons)
        for row in table[table["significant"]].to_dict("records")
    }


def print_false_claims(title, pool, assign, study_count):
    """Print the number of studies with any claim, which take the `DESIGNS` in turn."""
    counts, totals = Counter(), Counter()
    for seed in range(study_count):
        rng, name = np.random.default_rng(seed), list(DESIGNS)[seed % len(DESIGNS)]
        replicates, retained_fraction = DESIGNS[name]
        labels = assign(pool, replicates, rng)
        labels[(labels[:, 0] > 0) & (rng.random(len(labels)) > retained_fraction)] = -1
        counts[name] += bool(list_claims(pool, labels))
        totals[name] += 1
    print(f"{title}, no effect: {counts.total()} of {study_count} studies make a claim")
    for name in totals:
        print(f"  {name}: {counts[name]} of {totals[name]}", flush=True)


def print_power(pool, study_count):
    """Print how often the knock-down is found with four paired replicates, and by what."""
    counts = Counter()
    for seed in range(study_count):
        rng = np.random.default_rng(seed)
        claims = list_claims(pool, assign_dishes(pool, ("abcd", "abcd"), rng, knock_down=True))
        counts.update(claims)
        counts["any claim"] += bool(claims)
        counts["either tail effect"] += bool(claims.intersection(TAIL_MEASURES))
    print(f"Knock-down, {study_count} studies:")
    for name, count in counts.most_common():
        print(f"  {name}: {count / study_count:.0%}", flush=True)


def main(study_count=400):
    pool = simulate_pool()
    print_power(pool, min(study_count, 60))
    print_false_claims("Simulated", pool, assign_dishes, study_count)
    pool = measure_pool(ss.read_outlines(ROI_SET, min_frames=5))
    print_false_claims(f"{len(pool.tracks)} real tracks", pool, assign_tracks, study_count)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
