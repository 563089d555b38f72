"""Cached simulated studies that share one map."""

from dataclasses import replace
from functools import cache

import numpy as np

from shapespace.analysis.turns.analysis import analyse_turns
from shapespace.embedding.estimator import ShapeSpace
from shapespace.outlines.features import measure_features
from shapespace.simulate.experiment import simulate_experiment

LABEL_COLUMNS = ["movie", "track", "frame", "state"]


@cache
def fit_shared_space():
    simulation = simulate_experiment(replicates=1, movies=2, cells=6, seed=99)
    return ShapeSpace(n_components=2).fit(simulation.outlines[::17])


@cache
def simulate_study(seed=0, turns_follow_shape=True):
    """Return the table of shapes and the simulation, which has 72 tracks of 60 frames."""
    simulation = simulate_experiment(seed=seed, turns_follow_shape=turns_follow_shape)
    outlines = simulation.outlines
    dc1, dc2 = fit_shared_space().transform(outlines).T
    features = measure_features(outlines)[["radius_ratio", "solidity"]]
    return outlines.table.assign(dc1=dc1, dc2=dc2).join(features), simulation


def run_turn_analysis(shapes, simulation, *options, **kwargs):
    """Analyse ``shapes``, whose index selects their outlines from ``simulation``."""
    outlines = simulation.outlines[np.asarray(shapes.index)]
    shapes = shapes.reset_index(drop=True)
    return analyse_turns(shapes, replace(outlines, table=shapes), *options, map_id="map", **kwargs)
