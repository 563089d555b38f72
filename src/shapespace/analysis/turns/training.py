"""Training of the state model, with cross-validation by track."""

from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np

from shapespace.analysis.turns.hmm import fit_supervised, fit_unsupervised
from shapespace.analysis.turns.model import MODEL_LABELLED, USER_LABELLED, StateModel
from shapespace.analysis.turns.paths import CentroidPaths
from shapespace.analysis.turns.sequences import TrackSequences
from shapespace.analysis.turns.states import UNLABELLED
from shapespace.settings import PAPER_STATES, TurnOptions
from shapespace.stats.regression import FOLD_COUNT, assign_folds

MIN_LABELS_PER_STATE = 3
MAX_SAMPLE_SHAPES = 50_000  # for training and scoring; more would change neither


@dataclass(frozen=True, eq=False)
class EncodedLabels:
    """The state labels of a study."""

    states: np.ndarray  # for each row of the shapes table, an index into names or UNLABELLED
    names: tuple[str, ...]

    def count_states(self, sequences: TrackSequences) -> np.ndarray:
        """Return the number of labels in ``sequences`` for each of ``names``."""
        return np.bincount(self.states[sequences.rows] + 1, minlength=len(self.names) + 1)[1:]

    def find_rare_states(self, sequences: TrackSequences) -> np.ndarray:
        """Return a mask of the ``names`` with too few labels in ``sequences`` to be trained."""
        return self.count_states(sequences) < MIN_LABELS_PER_STATE

    def drop_states(self, state_mask: np.ndarray) -> Self:
        """Return the labels without the ``names`` in ``state_mask``."""
        new_indices = np.where(state_mask, UNLABELLED, np.cumsum(~state_mask) - 1)
        names = tuple(self.names[index] for index in np.flatnonzero(~state_mask))
        return type(self)(np.append(new_indices, UNLABELLED)[self.states], names)


class HeldOutStates(NamedTuple):
    """Runs, and their states as decoded by a model that was not trained on their tracks."""

    sequences: TrackSequences
    states: np.ndarray  # one per point


def decode_states(model: StateModel, sequences: TrackSequences) -> np.ndarray:
    """Return the Viterbi state of each point, as an index into ``model.names``."""
    return model.decode(sequences.stack_values(model.observations), sequences.paths.bounds)


def train_model(
    sequences: TrackSequences, labels: EncodedLabels | None, options: TurnOptions, map_id: str
) -> StateModel:
    """Fit a model to ``sequences``. No state of ``labels`` may be rare in them."""
    paths = sequences.paths
    observation_names = ["dc1", "dc2"]
    if labels is None or not options.published:
        observation_names += ["elongation", "elongation_rate"]
    if options.state_velocity:
        observation_names += ["dc1_rate", "dc2_rate"]
    observations = sequences.stack_values(observation_names)
    if labels is None:
        elongation, rate = sequences.values["elongation"], sequences.values["elongation_rate"]
        parameters = fit_unsupervised(observations, elongation, rate, paths)
    else:
        states = labels.states[sequences.rows]
        parameters = fit_supervised(
            observations, states, paths, len(labels.names), published=options.published
        )
    return StateModel(
        list(PAPER_STATES if labels is None else labels.names),
        observation_names,
        *parameters,
        frame_interval=float(np.median(paths.frame_interval[paths.run])),
        labelled=MODEL_LABELLED if labels is None else USER_LABELLED,
        trained_on=sequences.run_names.unique().tolist(),
        map_id=map_id,
    )


def cross_validate(
    sequences: TrackSequences,
    labels: EncodedLabels | None,
    options: TurnOptions,
    map_id: str,
    rng: np.random.Generator,
) -> tuple[StateModel, HeldOutStates]:
    """Train a model on a sample of tracks, and decode each fold with a model of the other folds.

    Tracks without labels are decoded by the returned model. A fold is not scored if the other
    folds have too few labels of a state.
    """
    is_training = _get_training_mask(sequences, labels)
    is_sampled = _sample_tracks(sequences.paths, is_training, rng)
    if labels is not None:
        is_sampled |= _find_runs_of_undersampled_states(sequences, labels, is_sampled)
    is_sampled |= _sample_tracks(sequences.paths, ~is_training, rng)
    sample, is_training = sequences.select_runs(is_sampled), is_training[is_sampled]
    model = train_model(sample.select_runs(is_training), labels, options, map_id)

    states, run = decode_states(model, sample), sample.paths.run
    folds = np.full(len(is_training), -1)
    folds[is_training] = assign_folds(sample.paths.track[is_training], rng)
    is_scored = np.ones(len(folds), bool)
    for fold in np.unique(folds[is_training]):
        is_held_out = folds == fold
        training_set = sample.select_runs(is_training & ~is_held_out)
        if labels is not None and labels.find_rare_states(training_set).any():
            is_scored[is_held_out] = False
            continue
        fold_model = train_model(training_set, labels, options, map_id)
        states[is_held_out[run]] = decode_states(fold_model, sample.select_runs(is_held_out))
    return model, HeldOutStates(sample.select_runs(is_scored), states[is_scored[run]])


def decode_held_out_tracks(
    model: StateModel, sequences: TrackSequences, rng: np.random.Generator
) -> HeldOutStates:
    """Decode a sample of the tracks that are not in ``model.trained_on``."""
    tracks = sequences.paths.track
    training_tracks = tracks[sequences.run_names.isin(model.trained_on).to_numpy(bool)]
    is_sampled = _sample_tracks(sequences.paths, ~np.isin(tracks, training_tracks), rng)
    sample = sequences.select_runs(is_sampled)
    return HeldOutStates(sample, decode_states(model, sample))


def _get_training_mask(sequences: TrackSequences, labels: EncodedLabels | None) -> np.ndarray:
    """Return a mask of the runs whose track has a labelled frame; all True without ``labels``."""
    paths = sequences.paths
    if labels is None:
        return np.ones(len(paths.track), bool)
    return np.isin(paths.track, paths.track[paths.run[labels.states[sequences.rows] >= 0]])


def _sample_tracks(
    paths: CentroidPaths, is_eligible: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return a run mask of random eligible tracks, with up to about `MAX_SAMPLE_SHAPES` shapes."""
    shape_counts = np.bincount(paths.track, np.diff(paths.bounds) * is_eligible)
    tracks = rng.permutation(np.flatnonzero(shape_counts))
    track_count = int(np.searchsorted(shape_counts[tracks].cumsum(), MAX_SAMPLE_SHAPES)) + 1
    return np.isin(paths.track, tracks[: max(track_count, FOLD_COUNT)])


def _find_runs_of_undersampled_states(
    sequences: TrackSequences, labels: EncodedLabels, is_sampled: np.ndarray
) -> np.ndarray:
    """Return a run mask of the tracks with a state that is rare in the runs of ``is_sampled``."""
    paths = sequences.paths
    undersampled = np.flatnonzero(labels.find_rare_states(sequences.select_runs(is_sampled)))
    is_undersampled = np.isin(labels.states[sequences.rows], undersampled)
    return np.isin(paths.track, paths.track[paths.run[is_undersampled]])
