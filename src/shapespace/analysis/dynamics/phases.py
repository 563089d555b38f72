"""Segmentation of tracks into phases of directed, diffusive and confined change of shape.

Each phase is a predictor of the next coordinates: directed extrapolates the recent velocity,
diffusive predicts no change, and confined predicts a return towards the recent mean. Every frame
is predicted forwards and backwards in time. The result is the sequence of phases that minimises
the prediction error plus a penalty per switch. Errors are relative to the local step length, so
the result does not depend on speed.
"""

import numpy as np

from shapespace.analysis.dynamics.motion import Motion
from shapespace.core.kernels import kernel
from shapespace.stats.descriptive import divide_or_nan

PHASES = ("directed", "diffusive", "confined")
MIN_PHASE_STEPS = 8  # per run; shorter runs cannot distinguish the phases
_HISTORY_LENGTH = 5  # frames per prediction
_MOMENTUM = 0.7  # directed: the fraction of the recent velocity that persists
_REVERSION_RATE = 0.5  # confined: the fraction of the distance to the recent mean per step
_SWITCH_PENALTY = 1.5
# Added per frame. A random walk often appears directed for a few frames, so that phase costs most.
_PHASE_PENALTIES = np.array([0.15, 0.0, 0.03])


def find_phases(motion: Motion) -> np.ndarray:
    """Return an index into `PHASES` per index of ``motion``, or -1 in runs that are too short."""
    points, order, bounds = motion.coordinates, motion.order, motion.order.bounds
    past_counts = order.run_offsets
    future_counts = order.run_lengths - 1 - past_counts
    forward_costs = _compute_prediction_costs(points, past_counts)
    backward_costs = _compute_prediction_costs(points[::-1], future_counts[::-1])[::-1]
    # The predictors are for one lag, so a step that skips an outline is evidence for no phase.
    long_steps = motion.step_starts[~motion.is_single_lag]
    forward_costs[long_steps + 1] = backward_costs[long_steps] = -_PHASE_PENALTIES / 2
    # The other steps of its run get more weight, so that evidence per unit of time is constant.
    skip_counts = np.bincount(order.run[long_steps], minlength=len(bounds) - 1)[order.run]
    weights = (order.run_lengths + skip_counts) / (order.run_lengths - skip_counts)
    costs = (forward_costs + backward_costs + _PHASE_PENALTIES) * weights[:, None]
    phases = np.empty(len(points), np.int64)
    _decode_phases(costs, bounds, _SWITCH_PENALTY, phases)
    path = motion.compute_cumulative_path(points)
    is_stationary_run = path[bounds[1:] - 1] == path[bounds[:-1]]
    phases[is_stationary_run[order.run]] = PHASES.index("confined")
    return np.where(past_counts + future_counts >= MIN_PHASE_STEPS, phases, -1)


def summarise_phases(motion: Motion, phases: np.ndarray) -> dict[str, np.ndarray]:
    """Return each track's fraction of time in each phase, and its switches per unit of time."""
    step_phases = phases[motion.step_starts]
    weights = np.where(step_phases >= 0, 1.0, np.nan)
    fractions = {
        f"{name}_share": motion.compute_track_means(weights * (step_phases == index))
        for index, name in enumerate(PHASES)
    }
    is_switch = motion.compute_step_changes(phases) != 0
    switch_rates = weights * is_switch / motion.compute_step_changes(motion.times)
    return fractions | {"switch_rate": motion.compute_track_means(switch_rates)}


def _compute_prediction_costs(points: np.ndarray, past_counts: np.ndarray) -> np.ndarray:
    """Return the cost of each phase at each point, shape (n, 3).

    ``past_counts`` is the number of preceding points in the same run.
    """
    indices = np.arange(len(points))
    history_lengths = np.minimum(past_counts, _HISTORY_LENGTH)
    previous, oldest = indices - np.minimum(past_counts, 1), indices - history_lengths
    steps = points - points[previous]
    velocities = (points[previous] - points[oldest]) / np.maximum(history_lengths - 1, 1)[:, None]
    sums = points.cumsum(axis=0) - points
    recent_means = (sums - sums[oldest]) / np.maximum(history_lengths, 1)[:, None]
    residuals = (
        steps - _MOMENTUM * velocities,
        steps,
        steps - _REVERSION_RATE * (recent_means - points[previous]),
    )
    errors = np.column_stack([np.einsum("ij,ij->i", residual, residual) for residual in residuals])
    step_squares = errors[:, 1].cumsum()
    mean_square_steps = (step_squares - step_squares[oldest]) / np.maximum(history_lengths, 1)
    relative_errors = divide_or_nan(errors, mean_square_steps[:, None])
    costs: np.ndarray = np.nan_to_num(np.log(0.5 + relative_errors)) * (past_counts > 1)[:, None]
    return costs


@kernel
def _decode_phases(
    costs: np.ndarray, bounds: np.ndarray, switch_penalty: float, phases: np.ndarray
) -> None:
    """Fill ``phases`` by the Viterbi algorithm on each run. ``costs`` is accumulated in place."""
    for run in range(len(bounds) - 1):
        start, stop = bounds[run], bounds[run + 1]
        for j in range(start + 1, stop):
            switch_cost = min(costs[j - 1, 0], costs[j - 1, 1], costs[j - 1, 2]) + switch_penalty
            for k in range(3):
                costs[j, k] += min(costs[j - 1, k], switch_cost)
        for j in range(stop - 1, start - 1, -1):
            best = 0
            for k in range(1, 3):
                if costs[j, k] < costs[j, best]:
                    best = k
            if j < stop - 1 and costs[j, phases[j + 1]] <= costs[j, best] + switch_penalty:
                best = phases[j + 1]
            phases[j] = best
