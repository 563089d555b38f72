"""The parameters of simulated cells, and their polarity, tails and trajectories over time."""

from dataclasses import dataclass

import numpy as np

from shapespace.core.errors import InputError

STATES = ("polarised", "depolarising", "depolarised", "repolarising")  # in the order of the cycle
POLARISED, DEPOLARISING, DEPOLARISED, REPOLARISING = range(4)
TAIL_PHASES = ("none", "elongating", "retracting")
NO_TAIL, ELONGATING, RETRACTING = range(3)

_TRANSITION_MINUTES = 12.0  # the duration of depolarisation and of repolarisation
_TURN_RANGE_DEGREES = (60, 170)
_HEADING_NOISE = 0.018  # radians per √min, so runs between turns are nearly straight
_DEPOLARISED_SPEED_RATIO = 0.08  # to the polarised speed


@dataclass(frozen=True)
class Condition:
    """The median cell of one treatment, about which replicates, movies and cells vary.

    Parameters
    ----------
    name : str
        The value of the ``condition`` column.
    tail_share : float
        The approximate fraction of polarised time with a tail, from 0 to 1.
    tail_length_um : float
        The length at which a tail detaches and retracts, in µm.
    retraction_um_per_min : float
        The speed of tail retraction, in µm/min.
    speed_um_per_min : float
        The speed of a polarised cell, and therefore of tail elongation, in µm/min.
    radius_um : float
        The radius of a depolarised cell, in µm.
    polarised_min, depolarised_min : float
        The mean duration of each state, in minutes.

    Raises
    ------
    InputError
        If ``tail_share`` is outside [0, 1], or another number is not positive and finite.
    """

    name: str
    tail_share: float = 0.7
    tail_length_um: float = 45.0
    retraction_um_per_min: float = 1.6
    speed_um_per_min: float = 0.6
    radius_um: float = 17.0
    polarised_min: float = 150.0
    depolarised_min: float = 40.0

    def __post_init__(self) -> None:
        if not 0 <= self.tail_share <= 1:
            raise InputError(
                f"Condition {self.name!r}: tail_share must be from 0 to 1, not {self.tail_share}."
            )
        for name, value in vars(self).items():
            if name not in ("name", "tail_share") and not 0 < value < float("inf"):
                raise InputError(f"Condition {self.name!r}: {name} must be above 0, not {value}.")


CONTROL = Condition("control")
KNOCK_DOWN = Condition(
    "knock-down", tail_share=0.35, retraction_um_per_min=1.5 * CONTROL.retraction_um_per_min
)


@dataclass(frozen=True, eq=False)
class CellParameters:
    """Each cell's value of the numeric `Condition` fields. Arrays have shape (n_cells,)."""

    tail_share: np.ndarray
    tail_length_um: np.ndarray
    retraction_um_per_min: np.ndarray
    speed_um_per_min: np.ndarray
    radius_um: np.ndarray
    polarised_min: np.ndarray
    depolarised_min: np.ndarray


@dataclass(frozen=True, eq=False)
class Behaviour:
    """The polarity and tail of each cell in each frame. Arrays have shape (n_cells, n_frames)."""

    state: np.ndarray  # index into STATES
    polarity: np.ndarray  # from 0 (round) to 1
    tail_phase: np.ndarray  # index into TAIL_PHASES, for the interval since the previous frame
    tail_length_um: np.ndarray
    starts_repolarising: np.ndarray  # True in the first frame of a repolarisation


@dataclass(frozen=True, eq=False)
class Trajectories:
    """The motion of each cell. Arrays have shape (n_cells, n_frames)."""

    position_um: np.ndarray  # complex, x + iy
    heading: np.ndarray  # radians: the direction of the cell's front
    turn_angle: np.ndarray  # radians: the ground-truth turn, 0 in most frames


def simulate_behaviour(
    parameters: CellParameters, frame_count: int, frame_interval: float, rng: np.random.Generator
) -> Behaviour:
    """Advance every cell through the cycle of ``STATES``. ``frame_interval`` is in minutes."""
    tail_fraction = parameters.tail_share
    cell_count = len(tail_fraction)
    elongation_per_frame = parameters.speed_um_per_min * frame_interval
    retraction_per_frame = parameters.retraction_um_per_min * frame_interval
    frames_per_tail = parameters.tail_length_um * (
        1 / elongation_per_frame + 1 / retraction_per_frame
    )
    tail_rate = tail_fraction / (tail_fraction + (1 - tail_fraction) * frames_per_tail)
    polarity_step_by_state = np.array([0, -1, 0, 1]) * frame_interval / _TRANSITION_MINUTES
    # A cell depolarises only once its tail is this short, so retraction keeps its nominal speed.
    max_depolarising_tail = parameters.retraction_um_per_min * _TRANSITION_MINUTES / 2

    def sample_durations(mean_minutes: np.ndarray) -> np.ndarray:
        durations: np.ndarray = mean_minutes * rng.gamma(6, 1 / 6, cell_count)
        return durations

    state, phase = np.full(cell_count, POLARISED), np.full(cell_count, NO_TAIL)
    polarity = np.ones(cell_count)
    tail_length, max_tail_length = np.zeros(cell_count), np.zeros(cell_count)
    remaining_minutes = sample_durations(parameters.polarised_min) * rng.random(cell_count)
    # A burn-in of two cycles desynchronizes the cells before the first frame.
    cycle_minutes = np.mean(parameters.polarised_min + parameters.depolarised_min)
    burn_in_frames = int(2 * cycle_minutes / frame_interval)
    has_transitioned = np.zeros(cell_count, bool)
    history = []
    for frame in range(-burn_in_frames, frame_count):
        remaining_minutes -= frame_interval
        has_expired = remaining_minutes <= 0
        previous_state = state

        phase[(phase == RETRACTING) & (tail_length == 0)] = NO_TAIL
        # Every run starts without a tail. A higher probability in its first frame compensates.
        probability = np.where(has_transitioned, tail_fraction, tail_rate)
        can_start_tail = (state == POLARISED) & (phase == NO_TAIL) & ~has_expired
        starts_tail = can_start_tail & (rng.random(cell_count) < probability)
        phase[(phase == ELONGATING) & (has_expired | (tail_length >= max_tail_length))] = RETRACTING
        phase[starts_tail] = ELONGATING
        sampled_lengths = parameters.tail_length_um * rng.uniform(0.6, 1.4, cell_count)
        max_tail_length = np.where(starts_tail, sampled_lengths, max_tail_length)
        length_change = np.choose(phase, [0, elongation_per_frame, -retraction_per_frame])
        tail_length = np.maximum(tail_length + length_change, 0)

        next_polarity = polarity + polarity_step_by_state[state]
        exit_conditions = [
            has_expired & (tail_length <= max_depolarising_tail),  # POLARISED
            (next_polarity <= 0) & (tail_length == 0),  # DEPOLARISING
            has_expired,  # DEPOLARISED
            next_polarity >= 1,  # REPOLARISING
        ]
        has_transitioned = np.choose(state, exit_conditions).astype(bool)
        state = (state + has_transitioned) % len(STATES)
        transient_polarity = np.clip(polarity + polarity_step_by_state[state], 0, 1)
        polarity = np.choose(state, [1, transient_polarity, 0, transient_polarity])
        durations = sample_durations(
            np.where(state == POLARISED, parameters.polarised_min, parameters.depolarised_min)
        )
        remaining_minutes = np.where(has_transitioned, durations, remaining_minutes)
        if frame >= 0:
            starts_repolarising = (previous_state == DEPOLARISED) & has_transitioned
            history.append((state, polarity, phase.copy(), tail_length, starts_repolarising))
    return Behaviour(*(np.stack(values, axis=1) for values in zip(*history, strict=True)))


def simulate_trajectories(
    behaviour: Behaviour,
    speed_um_per_min: np.ndarray,
    frame_interval: float,
    rng: np.random.Generator,
    *,
    turns_follow_shape: bool,
) -> Trajectories:
    """Simulate straight runs, with a turn at each repolarisation or else at random frames."""
    shape = behaviour.state.shape
    if turns_follow_shape:
        is_turn = behaviour.starts_repolarising
        relative_speed = (
            _DEPOLARISED_SPEED_RATIO + (1 - _DEPOLARISED_SPEED_RATIO) * behaviour.polarity
        )
    else:
        # Speed must be independent of shape too, since a slow cell's jitter is detected as turns.
        is_turn = rng.random(shape) < behaviour.starts_repolarising.mean()
        relative_speed = np.ones(shape)
    turn_signs = rng.choice([-1, 1], shape)
    turn_angle = is_turn * turn_signs * np.radians(rng.uniform(*_TURN_RANGE_DEGREES, shape))
    heading_noise = rng.normal(0, _HEADING_NOISE * np.sqrt(frame_interval), shape)
    initial_heading = rng.uniform(0, 2 * np.pi, (shape[0], 1))
    heading = initial_heading + np.cumsum(turn_angle + heading_noise, axis=1)
    jitter = 0.1 * (rng.normal(size=shape) + 1j * rng.normal(size=shape))
    relative_velocity = relative_speed * np.exp(1j * heading) + jitter
    steps = speed_um_per_min[:, None] * frame_interval * relative_velocity
    return Trajectories(np.cumsum(steps, axis=1), heading, turn_angle)
