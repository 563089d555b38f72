"""State names and labels, and the events that sequences of states form."""

from collections.abc import Iterable, Sequence

import numpy as np
import pandas as pd

from shapespace.core.errors import InputError
from shapespace.settings import PAPER_STATES, normalize_state_name

UNLABELLED = -1
# The paper's numeric codes for its states start at 1, and 0 means unlabelled.
_PAPER_CODES = {str(code): name for code, name in enumerate(("", *PAPER_STATES))}


def encode_states(labels: Iterable[object], event: Sequence[str]) -> tuple[np.ndarray, list[str]]:
    """Return each label's index into the state names (`UNLABELLED` if blank), and those names.

    Letter case is ignored. The paper's states come first, and the others in alphabetical order. The
    numbers 0 to 4 are read as the paper's codes only if ``event`` consists of the paper's states.
    """
    label_indices, unique_labels = pd.factorize(pd.Series(list(labels), dtype=object))
    codes = _PAPER_CODES if set(event) <= set(PAPER_STATES) else {}
    first_spellings: dict[str, str] = {}
    label_names = []
    for label in unique_labels:
        text = str(label).strip()
        name = codes.get(text.removesuffix(".0"), normalize_state_name(text))
        label_names.append(first_spellings.setdefault(name.casefold(), name))
    names = [name for name in PAPER_STATES if name in label_names]
    names += sorted(set(label_names) - {"", *PAPER_STATES})
    states = [names.index(name) if name else UNLABELLED for name in label_names]
    # pd.factorize gives missing labels the index -1, which selects the last element.
    return np.array([*states, UNLABELLED], np.int64)[label_indices], names


def match_labels(
    shapes: pd.DataFrame, labels: pd.DataFrame, event: Sequence[str]
) -> tuple[np.ndarray, list[str], int]:
    """Join a table of state labels to ``shapes``, by movie, track and frame or by shape_id.

    Returns each shape's state as in `encode_states`, the state names, and the number of labels that
    match no shape. Raises InputError if ``labels`` lacks a column, gives one shape two states, or
    matches no shape at all.
    """
    keys = ["movie", "track", "frame"] if {"track", "frame"} <= set(labels) else ["shape_id"]
    if "movie" not in labels and shapes["movie"].nunique() == 1:
        keys = [key for key in keys if key != "movie"]
    if missing_columns := [name for name in [*keys, "state"] if name not in labels]:
        raise InputError(
            f"The state labels have no column {missing_columns[0]}. Give each state with its "
            "movie, track and frame, or with its shape_id."
        )
    labels = labels.reset_index(drop=True)
    label_states, names = encode_states(labels["state"], event)
    dtypes = {key: "string" if key == "movie" else "Float64" for key in keys}
    try:
        encoded = labels[keys].astype(dtypes).assign(state=label_states)
    except (TypeError, ValueError) as error:
        raise InputError(
            f"The state labels must number their tracks, frames and shapes as the study does "
            f"({error})."
        ) from error
    encoded = encoded[label_states >= 0].drop_duplicates()
    if (is_conflict := encoded.duplicated(keys)).any():
        location = ", ".join(f"{key} {labels[key].iloc[is_conflict.idxmax()]}" for key in keys)
        raise InputError(f"The state labels give {location} two states. Keep one.")
    joined = shapes[keys].astype(dtypes).merge(encoded.dropna(), how="left", on=keys)
    states = joined["state"].fillna(UNLABELLED).to_numpy(np.int64)
    if (states < 0).all():
        raise InputError(
            f"None of the state labels belongs to a shape of the study. Copy {', '.join(keys)} "
            "from its table of shapes; frames count from 0."
        )
    return states, names, len(encoded) - int((states >= 0).sum())


def find_state_indices(states: Sequence[str], names: Sequence[str]) -> list[int] | None:
    """Return the index of each of ``states`` in ``names``, ignoring case; None if one is absent."""
    indices = {name.casefold(): index for index, name in enumerate(names)}
    keys = [state.casefold() for state in states]
    return [indices[key] for key in keys] if indices.keys() >= set(keys) else None


def find_events(
    states: np.ndarray, run: np.ndarray, pattern: Sequence[int] | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return the first and last point index of each event, in ascending order.

    A dwell is a maximal sequence of frames in one state. An event is a sequence of dwells in the
    states of ``pattern`` within one run, and spans the penultimate dwell. For a ``pattern`` of two
    states it is the first frame of the second dwell, and for one state it is the whole dwell.
    """
    if pattern is None:
        return np.empty(0, np.int64), np.empty(0, np.int64)
    is_dwell_start = (np.diff(states, prepend=-2) != 0) | (np.diff(run, prepend=-1) != 0)
    dwell_starts = np.flatnonzero(is_dwell_start)
    dwell_ends = np.append(dwell_starts[1:], len(states)) - 1
    # The first dwell of each sequence that matches the pattern so far
    matches = np.arange(len(dwell_starts) - len(pattern) + 1)
    for offset, state in enumerate(pattern):
        indices = dwell_starts[matches + offset]
        matches = matches[(states[indices] == state) & (run[indices] == run[dwell_starts[matches]])]
    if len(pattern) == 2:
        return dwell_starts[matches + 1], dwell_starts[matches + 1]
    matches += max(len(pattern) - 2, 0)
    return dwell_starts[matches], dwell_ends[matches]
