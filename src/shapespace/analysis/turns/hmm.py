"""Inference and parameter estimation for a hidden Markov model with Gaussian emissions.

All sequences are processed in one call: sequence k has the rows ``bounds[k]:bounds[k + 1]``.
"""

from typing import NamedTuple

import numpy as np

from shapespace.analysis.turns.paths import CentroidPaths
from shapespace.core.kernels import as_kernel_input, kernel

_TRANSITION_PSEUDOCOUNT = 0.05  # as in the paper
_PRIOR_FRAME_COUNT = 2.0  # the weight of the pooled covariance in each state's covariance
_EM_ITERATIONS = 4  # further iterations hardly change the states of simulated cells
# Both in the order of PAPER_STATES
_SUCCESSOR_STATES = (2, 3, 1, 0)
_INITIAL_DWELL_MINUTES = np.array([100.0, 40.0, 10.0, 10.0])


class HmmParameters(NamedTuple):
    """The fitted arrays of a `StateModel`, which documents their shapes."""

    means: np.ndarray
    covariances: np.ndarray
    start: np.ndarray
    transitions: np.ndarray


class Posteriors(NamedTuple):
    """The result of the forward-backward algorithm."""

    probabilities: np.ndarray  # (n_rows, n_states), conditioned on the whole sequence
    transition_counts: np.ndarray  # (n_states, n_states) expected counts


def compute_log_densities(
    observations: np.ndarray, means: np.ndarray, covariances: np.ndarray
) -> np.ndarray:
    """Return each state's Gaussian log density up to a constant, shape (n_rows, n_states)."""
    # Factorise the correlation matrices, since the scales may differ by many orders of magnitude.
    stds = np.sqrt(np.einsum("kii->ki", covariances))
    cholesky_factors = np.linalg.cholesky(covariances / stds[:, :, None] / stds[:, None, :])
    whitening_matrices = np.linalg.inv(cholesky_factors) / stds[:, None, :]
    log_densities = np.empty((len(observations), len(means)))
    for state, matrix in enumerate(whitening_matrices):
        whitened = (observations - means[state]) @ matrix.T
        squared_distances = np.einsum("ni,ni->n", whitened, whitened)
        log_densities[:, state] = np.log(matrix.diagonal()).sum() - squared_distances / 2
    return log_densities


def run_viterbi(
    log_densities: np.ndarray, bounds: np.ndarray, start: np.ndarray, transitions: np.ndarray
) -> np.ndarray:
    """Return the most probable sequence of states, shape (n_rows,)."""
    with np.errstate(divide="ignore"):
        inputs = _prepare_kernel_inputs(log_densities, bounds, np.log(start), np.log(transitions))
    scores, backpointers = np.empty(log_densities.shape), np.empty(log_densities.shape, np.int16)
    states = np.empty(len(log_densities), np.int64)
    _fill_viterbi_path(*inputs, scores, backpointers, states)
    return states


def run_forward_backward(
    log_densities: np.ndarray, bounds: np.ndarray, start: np.ndarray, transitions: np.ndarray
) -> Posteriors:
    """Return the posterior probabilities of the states, and the expected transition counts."""
    # The lower bound stops an extreme outlier from underflowing every reachable state to 0.
    relative = np.maximum(log_densities - log_densities.max(axis=1, keepdims=True), -600)
    inputs = _prepare_kernel_inputs(np.exp(relative), bounds, start, transitions)
    posteriors = Posteriors(np.zeros(log_densities.shape), np.zeros(transitions.shape))
    _fill_posteriors(*inputs, np.empty(log_densities.shape), *posteriors)
    return posteriors


def fit_supervised(
    observations: np.ndarray,
    labels: np.ndarray,
    paths: CentroidPaths,
    state_count: int,
    *,
    published: bool = False,
) -> HmmParameters:
    """Estimate the parameters from ``labels``, which are -1 for unlabelled rows.

    Every state must occur. Transitions between consecutive labelled frames are pooled over tracks.
    With ``published``, the tracks' transition probabilities are averaged instead, which inflates
    the transitions that a track does not contain.
    """
    is_labelled = labels >= 0
    sources = np.flatnonzero(is_labelled[:-1] & is_labelled[1:] & (np.diff(paths.run) == 0))
    groups = paths.track[paths.run[sources]] if published else np.zeros(len(sources), np.int64)
    unique_groups, group_indices = np.unique(groups, return_inverse=True)
    group_count = max(len(unique_groups), 1)
    counts = np.full((group_count, state_count, state_count), _TRANSITION_PSEUDOCOUNT)
    np.add.at(counts, (group_indices, labels[sources], labels[sources + 1]), 1)
    one_hot_labels = np.eye(state_count)[labels[is_labelled]]
    means, covariances, start = _fit_gaussians(
        observations[is_labelled], one_hot_labels, 0 if published else _PRIOR_FRAME_COUNT
    )
    return HmmParameters(means, covariances, start, _normalize_rows(counts).mean(axis=0))


def fit_unsupervised(
    observations: np.ndarray,
    elongation: np.ndarray,
    elongation_rate: np.ndarray,
    paths: CentroidPaths,
) -> HmmParameters:
    """Initialise the paper's four states from elongation and its rate, and refine them by EM.

    The initial weights remain in every E step as a prior. Unconstrained EM would reassign the rare
    states to the largest source of variance, such as tail length, and their names would be wrong.
    """
    log_prior = _compute_log_prior(elongation, elongation_rate)
    exit_probabilities = np.minimum(np.median(paths.frame_interval) / _INITIAL_DWELL_MINUTES, 0.9)
    successors = np.eye(4)[list(_SUCCESSOR_STATES)]
    cycle_transitions = np.diag(1 - exit_probabilities) + exit_probabilities[:, None] * successors
    # Other transitions are rare but possible: a change of polarity may abort or take under a frame.
    transitions = _normalize_rows(cycle_transitions + 1e-4)
    posteriors = run_forward_backward(log_prior, paths.bounds, np.full(4, 0.25), transitions)
    for iteration in range(_EM_ITERATIONS + 1):
        means, covariances, start = _fit_gaussians(
            observations, posteriors.probabilities + 1e-9, _PRIOR_FRAME_COUNT
        )
        counts = (cycle_transitions > 0) * (posteriors.transition_counts + 1)
        transitions = _normalize_rows(counts + 1e-4)
        if iteration < _EM_ITERATIONS:
            log_densities = log_prior + compute_log_densities(observations, means, covariances)
            posteriors = run_forward_backward(log_densities, paths.bounds, start, transitions)
    return HmmParameters(means, covariances, start, transitions)


def _compute_log_prior(elongation: np.ndarray, elongation_rate: np.ndarray) -> np.ndarray:
    """Return log weights, shape (n_rows, 4), for elongated, round, shortening and lengthening."""
    # Otsu's threshold separates round from elongated shapes.
    sorted_elongation = np.sort(elongation)
    lower_counts = np.arange(1, len(sorted_elongation))
    upper_counts = lower_counts[::-1]
    sums = np.cumsum(sorted_elongation)
    lower_means, upper_means = sums[:-1] / lower_counts, (sums[-1] - sums[:-1]) / upper_counts
    split = np.argmax(lower_counts * upper_counts * (upper_means - lower_means) ** 2)
    low, high = lower_means[split], upper_means[split]
    # The class means are at ±2, and the rate is in robust standard deviations.
    scaled_elongation = 4 * (elongation - (low + high) / 2) / max(high - low, 1e-6)
    scaled_rate = elongation_rate / max(1.48 * float(np.median(np.abs(elongation_rate))), 1e-6)

    not_elongated = _log_sigmoid(2 - scaled_elongation)
    log_weights = [
        _log_sigmoid(2 * scaled_elongation),
        _log_sigmoid(-2 * scaled_elongation),
        _log_sigmoid(-2 * scaled_rate - 2) + not_elongated,
        _log_sigmoid(2 * scaled_rate - 2) + not_elongated,
    ]
    return np.column_stack([2 * log_weight for log_weight in log_weights])


def _log_sigmoid(values: np.ndarray) -> np.ndarray:
    return np.asarray(-np.logaddexp(0, -values))


def _fit_gaussians(
    observations: np.ndarray, weights: np.ndarray, prior_frame_count: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each state's mean, covariance and fraction of ``weights``, (n_rows, n_states)."""
    frame_counts = weights.sum(axis=0)
    means = weights.T @ observations / frame_counts[:, None]
    scatter = np.empty((len(means), observations.shape[1], observations.shape[1]))
    for state, mean in enumerate(means):
        residuals = observations - mean
        scatter[state] = (residuals.T * weights[:, state]) @ residuals
    pooled = scatter.sum(axis=0) / frame_counts.sum()
    total_counts = frame_counts + prior_frame_count
    covariances = (scatter + prior_frame_count * pooled) / total_counts[:, None, None]
    # The regularisation is relative to each observation's variance, so units do not matter.
    variances = pooled.diagonal() + means.var(axis=0)
    regularisation = np.diag(np.where(variances > 0, 1e-6 * variances, 1))
    return means, covariances + regularisation, frame_counts / frame_counts.sum()


def _normalize_rows(counts: np.ndarray) -> np.ndarray:
    return np.asarray(counts / counts.sum(axis=-1, keepdims=True))


def _prepare_kernel_inputs(
    emissions: np.ndarray, bounds: np.ndarray, start: np.ndarray, transitions: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    return (
        as_kernel_input(emissions, np.float64),
        as_kernel_input(bounds, np.int64),
        as_kernel_input(start, np.float64),
        as_kernel_input(transitions, np.float64),
    )


@kernel
def _fill_viterbi_path(
    log_densities: np.ndarray,
    bounds: np.ndarray,
    log_start: np.ndarray,
    log_transitions: np.ndarray,
    scores: np.ndarray,
    backpointers: np.ndarray,
    states: np.ndarray,
) -> None:
    state_count = len(log_start)
    for sequence in range(len(bounds) - 1):
        first, last = bounds[sequence], bounds[sequence + 1] - 1
        for j in range(state_count):
            scores[first, j] = log_start[j] + log_densities[first, j]
        for row in range(first + 1, last + 1):
            for j in range(state_count):
                best_score, best_source = -np.inf, 0
                for i in range(state_count):
                    score = scores[row - 1, i] + log_transitions[i, j]
                    if score > best_score:
                        best_score, best_source = score, i
                scores[row, j] = best_score + log_densities[row, j]
                backpointers[row, j] = best_source
        states[last] = 0
        for j in range(state_count):
            if scores[last, j] > scores[last, states[last]]:
                states[last] = j
        for row in range(last, first, -1):
            states[row - 1] = backpointers[row, states[row]]


@kernel
def _fill_posteriors(
    likelihoods: np.ndarray,
    bounds: np.ndarray,
    start: np.ndarray,
    transitions: np.ndarray,
    filtered: np.ndarray,
    smoothed: np.ndarray,
    transition_counts: np.ndarray,
) -> None:
    state_count = len(start)
    for sequence in range(len(bounds) - 1):
        first, last = bounds[sequence], bounds[sequence + 1] - 1
        for row in range(first, last + 1):
            total = 0.0
            for j in range(state_count):
                predicted = start[j]
                if row > first:
                    predicted = 0.0
                    for i in range(state_count):
                        predicted += filtered[row - 1, i] * transitions[i, j]
                filtered[row, j] = predicted * likelihoods[row, j]
                total += filtered[row, j]
            for j in range(state_count):
                filtered[row, j] /= total
        # The backward pass distributes each state's probability over its predecessors.
        for j in range(state_count):
            smoothed[last, j] = filtered[last, j]
        for row in range(last - 1, first - 1, -1):
            for j in range(state_count):
                predicted = 0.0
                for i in range(state_count):
                    predicted += filtered[row, i] * transitions[i, j]
                if predicted > 0:
                    for i in range(state_count):
                        joint = smoothed[row + 1, j] * (
                            filtered[row, i] * transitions[i, j] / predicted
                        )
                        smoothed[row, i] += joint
                        transition_counts[i, j] += joint
