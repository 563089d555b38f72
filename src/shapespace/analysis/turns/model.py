"""A trained hidden Markov model of cell states, and its JSON format."""

import json
from dataclasses import dataclass, fields
from typing import Self

import numpy as np

from shapespace.analysis.turns.hmm import compute_log_densities, run_forward_backward, run_viterbi
from shapespace.core.errors import InputError

OBSERVATIONS = ("dc1", "dc2", "elongation", "elongation_rate", "dc1_rate", "dc2_rate")
USER_LABELLED, MODEL_LABELLED = "user-labelled", "model-labelled"
_FORMAT_VERSION = 1
_ARRAY_FIELDS = ("means", "covariances", "start", "transitions")


@dataclass(frozen=True, eq=False)
class StateModel:
    """A hidden Markov model of cell states with one Gaussian per state.

    A study trains one (``study.turns.model``). It is valid only on the map that it was trained on.

    Attributes
    ----------
    names : list of str
        The states.
    observations : list of str
        The observed values: "dc1", "dc2", and any of "elongation", "elongation_rate", "dc1_rate"
        and "dc2_rate". Rates are per minute.
    means : ndarray, shape (n_states, n_observations)
        The mean of each state's Gaussian.
    covariances : ndarray, shape (n_states, n_observations, n_observations)
        The covariance of each state's Gaussian.
    start : ndarray, shape (n_states,)
        The probability of each state in the first frame.
    transitions : ndarray, shape (n_states, n_states)
        The probability per frame of going from the row's state to the column's.
    frame_interval : float
        The median frame interval of the training data, in minutes.
    labelled : {"user-labelled", "model-labelled"}
        Whether the model was trained on the user's labels or without labels.
    trained_on : list of str
        The training runs, as "movie/track at x, y". Their tracks are excluded from scoring.
    map_id : str
        The identifier of the map.
    """

    names: list[str]
    observations: list[str]
    means: np.ndarray
    covariances: np.ndarray
    start: np.ndarray
    transitions: np.ndarray
    frame_interval: float
    labelled: str
    trained_on: list[str]
    map_id: str

    def require_map(self, map_id: str) -> None:
        """Check that the model belongs to a map. Coordinates on other maps are not comparable.

        Parameters
        ----------
        map_id : str
            The identifier of the map, as in ``study.map_id``.

        Raises
        ------
        InputError
            If the model was trained on another map.
        """
        if map_id != self.map_id:
            raise InputError(
                "The state model was trained on another map, so its states do not apply to this "
                "one. Train a model in this study, or add the shapes to the model's study."
            )

    def decode(self, values: np.ndarray, bounds: np.ndarray) -> np.ndarray:
        """Find the most probable sequence of states with the Viterbi algorithm.

        Parameters
        ----------
        values : ndarray, shape (n_frames, n_observations)
            The ``observations`` of concatenated sequences of consecutive frames.
        bounds : ndarray of int, shape (n_sequences + 1,)
            Sequence k has the rows ``bounds[k]:bounds[k + 1]``, and must not be empty.

        Returns
        -------
        ndarray of int, shape (n_frames,)
            Indices into ``names``.
        """
        log_densities = compute_log_densities(values, self.means, self.covariances)
        return run_viterbi(log_densities, bounds, self.start, self.transitions)

    def compute_posteriors(self, values: np.ndarray, bounds: np.ndarray) -> np.ndarray:
        """Compute the probability of each state in each frame, given its whole sequence.

        Parameters
        ----------
        values, bounds : ndarray
            As for `decode`.

        Returns
        -------
        ndarray, shape (n_frames, n_states)
        """
        log_densities = compute_log_densities(values, self.means, self.covariances)
        posteriors = run_forward_backward(log_densities, bounds, self.start, self.transitions)
        return posteriors.probabilities

    def to_json(self) -> str:
        """Serialise the model.

        Returns
        -------
        str
            JSON that `from_json` reads without loss of precision.
        """
        arrays = {name: getattr(self, name).tolist() for name in _ARRAY_FIELDS}
        document = {"state_model_format": _FORMAT_VERSION} | vars(self) | arrays
        return json.dumps(document, indent=1, ensure_ascii=False)

    @classmethod
    def from_json(cls, text: str | bytes, *, source: str = "The state model") -> Self:
        """Parse and validate a model.

        Parameters
        ----------
        text : str or bytes
            The output of `to_json`.
        source : str
            The name of the file, for error messages.

        Returns
        -------
        StateModel

        Raises
        ------
        InputError
            If ``text`` is not a valid state model, or has an unknown format version.
        """
        try:
            document = json.loads(text)
            if (version := document["state_model_format"]) == _FORMAT_VERSION:
                values = {field.name: document[field.name] for field in fields(cls)}
                values.update({name: np.array(values[name], float) for name in _ARRAY_FIELDS})
                model = cls(**values)
                model._validate_fields()
                return model
        except (ValueError, KeyError, TypeError, np.linalg.LinAlgError) as error:
            raise InputError(
                f"{source} is corrupt or is not a state model ({error}). Export it again."
            ) from error
        raise InputError(f"{source} has the unknown format version {version}. Update shapespace.")

    def _validate_fields(self) -> None:
        state_count, observation_count = len(self.names), len(self.observations)
        expected_shapes = {
            "means": (state_count, observation_count),
            "covariances": (state_count, observation_count, observation_count),
            "start": (state_count,),
            "transitions": (state_count, state_count),
        }
        for name, shape in expected_shapes.items():
            array = getattr(self, name)
            if array.shape != shape or not np.isfinite(array).all():
                raise ValueError(f"{name} must be finite and have shape {shape}")
        if not all(isinstance(name, str) for name in [*self.names, *self.trained_on]):
            raise ValueError("names and trained_on must contain strings")
        if self.observations[:2] != ["dc1", "dc2"] or set(self.observations) - set(OBSERVATIONS):
            raise ValueError(f"observations {self.observations} are not supported")
        probabilities = np.vstack([self.start, self.transitions])
        if (probabilities < 0).any() or not np.allclose(probabilities.sum(axis=1), 1):
            raise ValueError("start and each row of transitions must be non-negative and sum to 1")
        if not self.frame_interval > 0:
            raise ValueError("frame_interval must be above 0")
        np.linalg.cholesky(self.covariances)  # raises unless they are positive definite
