import json
from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import logsumexp, softmax
from scipy.stats import multivariate_normal

from shapespace.analysis.turns.model import USER_LABELLED, StateModel
from shapespace.core.errors import InputError


def make_random_model(rng):
    factors = rng.normal(size=(4, 2, 2))
    transitions = rng.dirichlet(np.ones(4), 4) * (1 - np.eye(4, k=1))
    return StateModel(
        ["a", "b", "µ", "d"],
        ["dc1", "dc2"],
        rng.normal(size=(4, 2)),
        factors @ factors.transpose(0, 2, 1) + 0.1 * np.eye(2),
        rng.dirichlet(np.ones(4)),
        transitions / transitions.sum(axis=1, keepdims=True),
        5.0,
        USER_LABELLED,
        ["movie/1"],
        "map",
    )


def sample_observations(model, frame_count, rng):
    states = [rng.choice(4, p=model.start)]
    while len(states) < frame_count:
        states.append(rng.choice(4, p=model.transitions[states[-1]]))
    return np.array([rng.multivariate_normal(model.means[s], model.covariances[s]) for s in states])


def decode_reference(model, values):
    """Return the Viterbi path and the posteriors of one sequence, computed in log space."""
    emissions = np.column_stack(
        [
            multivariate_normal(mean, covariance).logpdf(values)
            for mean, covariance in zip(model.means, model.covariances, strict=True)
        ]
    )
    with np.errstate(divide="ignore"):
        transitions = np.log(model.transitions)
    forward = [np.log(model.start) + emissions[0]]
    best, backward = list(forward), [np.zeros(4)]
    for emission, reversed_emission in zip(emissions[1:], emissions[:0:-1], strict=True):
        forward.append(logsumexp(forward[-1][:, None] + transitions, axis=0) + emission)
        best.append((best[-1][:, None] + transitions).max(axis=0) + emission)
        backward.append(logsumexp(transitions + reversed_emission + backward[-1], axis=1))
    path = [best[-1].argmax()]
    for scores in best[-2::-1]:
        path.append((scores + transitions[:, path[-1]]).argmax())
    return path[::-1], softmax(np.add(forward, backward[::-1]), axis=1)


@pytest.mark.parametrize("scale", [(1, 1), (1e-7, 1e-7), (1e7, 1e7), (1e-9, 1e6)])
def test_decoding_agrees_with_log_space_reference_at_any_scale(scale):
    rng = np.random.default_rng(0)
    model, lengths = make_random_model(rng), [1, 2, 40, 3000, 7]
    values, bounds = sample_observations(model, sum(lengths), rng), np.cumsum([0, *lengths])
    paths, posteriors = zip(
        *(decode_reference(model, run) for run in np.split(values, bounds[1:-1])), strict=True
    )
    scaled = replace(
        model, means=model.means * scale, covariances=model.covariances * np.outer(scale, scale)
    )
    assert_array_equal(scaled.decode(values * scale, bounds), np.concatenate(paths))
    assert_allclose(
        scaled.compute_posteriors(values * scale, bounds), np.vstack(posteriors), atol=1e-9
    )


def test_posteriors_sum_to_one_despite_extreme_outliers():
    values = np.zeros((9, 2))
    values[3:6] = [[1e6, 0], [0, 1e6], [-1e6, 1e6]]
    posteriors = make_random_model(np.random.default_rng(1)).compute_posteriors(
        values, np.array([0, 9])
    )
    assert_allclose(posteriors.sum(axis=1), 1)


def test_json_round_trip_is_exact_and_keeps_the_map_id():
    model = make_random_model(np.random.default_rng(2))
    loaded = StateModel.from_json(model.to_json())
    for name, value in vars(model).items():
        assert_array_equal(getattr(loaded, name), value)
    loaded.require_map("map")
    with pytest.raises(InputError, match="another map"):
        loaded.require_map("other")


@pytest.mark.parametrize(
    "overrides",
    [
        {"state_model_format": 2},
        {"means": [[0, 0]]},
        {"start": [1, 1, 1, 1]},
        {"observations": ["dc1", "colour"]},
        {"covariances": np.zeros((4, 2, 2)).tolist()},
    ],
)
def test_corrupt_json_raises_with_the_file_name(overrides):
    document = json.loads(make_random_model(np.random.default_rng(3)).to_json())
    for text in json.dumps(document | overrides), json.dumps(document)[:99], "[]":
        with pytest.raises(InputError, match=r"^model\.json"):
            StateModel.from_json(text, source="model.json")
