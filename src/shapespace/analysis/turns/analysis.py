"""The whole analysis of turns: training, scoring, decoding and the comparison of groups."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from shapespace.analysis.groups.design import resolve_track_control
from shapespace.analysis.track_order import order_tracks
from shapespace.analysis.turns.checks import check_events
from shapespace.analysis.turns.examples import (
    FrameReader,
    MontageFrames,
    cluster_turns,
    create_montage,
    select_event_examples,
    select_mode_examples,
)
from shapespace.analysis.turns.forecast import FORECAST_INPUTS, score_forecast
from shapespace.analysis.turns.model import StateModel
from shapespace.analysis.turns.paths import find_real_turns
from shapespace.analysis.turns.rates import MIN_RUN_LENGTH, compare_turn_rates, compute_turn_rates
from shapespace.analysis.turns.result import BETTER_THAN_CHANCE, Montage, TurnAnalysis
from shapespace.analysis.turns.scores import (
    ScoreRow,
    decide_verdict,
    score_events,
    score_states,
    tabulate_angles,
    tabulate_delays,
)
from shapespace.analysis.turns.sequences import TrackSequences
from shapespace.analysis.turns.states import (
    UNLABELLED,
    find_events,
    find_state_indices,
    match_labels,
)
from shapespace.analysis.turns.training import (
    EncodedLabels,
    HeldOutStates,
    cross_validate,
    decode_held_out_tracks,
    decode_states,
)
from shapespace.core.errors import InputError
from shapespace.outlines.outlines import Outlines
from shapespace.settings import PAPER_EVENT, PAPER_STATES, ComparisonOptions, TurnOptions
from shapespace.stats.regression import FOLD_COUNT, assign_folds

# `analyse_turns` reads these, and the columns that ComparisonOptions.group and .unit name.
SHAPE_COLUMNS = (
    *("shape_id", "movie", "condition", "replicate", "track", "frame", "x", "y"),
    *("frame_interval", "time_unit", "dc1", "dc2", "radius_ratio", "solidity", "area"),
)


def analyse_turns(
    shapes: pd.DataFrame,
    outlines: Outlines,
    options: TurnOptions | None = None,
    comparison_options: ComparisonOptions | None = None,
    *,
    labels: pd.DataFrame | None = None,
    model: StateModel | None = None,
    map_id: str,
    seed: int = 0,
    read_frame: FrameReader | None = None,
) -> TurnAnalysis:
    """Decode the state of each tracked shape, predict turns from the states, and score them.

    Parameters
    ----------
    shapes : DataFrame
        One row per outline, with `SHAPE_COLUMNS`. Missing features are measured from ``outlines``.
    outlines : Outlines
        The shapes, in the same order.
    options, comparison_options : optional
        The settings for turns, and for comparing their rates between groups.
    labels : DataFrame, optional
        ``state`` with ``movie``, ``track`` and ``frame``, or with ``shape_id``. The labels train
        the model, or score ``model`` if it is given. A state on fewer than three tracked shapes is
        not trained, and is listed in the result's ``rare_labels``.
    model : StateModel, optional
        A trained model. With neither ``labels`` nor ``model``, the states are model-labelled.
    map_id : str
        The identifier of the map that ``dc1`` and ``dc2`` belong to.
    seed : int
        The seed for sampling, folds and shuffles.
    read_frame : callable, optional
        Takes a movie and a frame number, and returns an 8-bit greyscale image or None. The
        montages are cropped from these images.

    Returns
    -------
    TurnAnalysis
        With a ``skip_reason`` if the data cannot show turns.

    Raises
    ------
    InputError
        If ``model`` belongs to another map, ``labels`` is invalid, or a state of ``labels`` or of a
        custom ``options.event`` is unknown to the model.
    """
    options = options or TurnOptions()
    if model is not None:
        model.require_map(map_id)
    result = _check_requirements(shapes, FOLD_COUNT if model is None and labels is None else 1)
    if result.skip_reason:
        return result
    sequences = TrackSequences.from_shapes(shapes, outlines)

    encoded_labels = None
    if labels is not None:
        label_states, label_names, unmatched_count = match_labels(shapes, labels, options.event)
        encoded_labels = EncodedLabels(label_states, tuple(label_names))
        result = replace(result, unmatched_label_count=unmatched_count)
    if model is not None:
        state_names: Sequence[str] = model.names
    elif encoded_labels is None:
        state_names = PAPER_STATES
    else:
        state_names = encoded_labels.names
        result, encoded_labels = _drop_rare_states(result, encoded_labels, sequences)
        if encoded_labels is None:
            # Fall back to the default model, if it can be trained and has the event's states.
            state_names = PAPER_STATES
            has_event_states = find_state_indices(options.event, state_names) is not None
            if result.long_track_count < FOLD_COUNT or not has_event_states:
                return replace(result, skip_reason="too_few_labels")

    rng = np.random.default_rng(seed)
    # The matrices have too few columns to benefit from BLAS threads, which would only spin.
    with threadpool_limits(1, "blas"):
        if model is None:
            model, held_out = cross_validate(sequences, encoded_labels, options, map_id, rng)
        else:
            held_out = decode_held_out_tracks(model, sequences, rng)
            if encoded_labels is not None:
                encoded_labels = _encode_for_model(encoded_labels, model)
        if options.event != PAPER_EVENT:
            _require_states(options.event, state_names, "event")
        pattern = find_state_indices(options.event, model.names)
        result = _add_scores(result, held_out, pattern, encoded_labels, options, rng)
        states = decode_states(model, sequences)
        state_table = _build_state_table(model, sequences, states)

    paths, frames = sequences.paths, sequences.frames
    events = check_events(paths, *find_events(states, paths.run, pattern), options)
    real_turns, turn_angles = find_real_turns(
        paths, sequences.body_centres, sequences.cell_radius, options
    )
    modes = cluster_turns(sequences, real_turns, rng)
    comparison_options = comparison_options or ComparisonOptions()
    rates = compute_turn_rates(sequences, events, real_turns, options, comparison_options)
    decoded_names = state_table["state"].to_numpy(object)

    def create_montages(selections: list[MontageFrames]) -> list[Montage]:
        return [
            create_montage(selection, sequences, outlines, decoded_names, read_frame)
            for selection in selections
        ]

    segments = events.segments
    result = replace(
        result,
        model=model,
        states=state_table,
        events=sequences.get_identifiers(events.first, "shape_id").join(
            events.to_table(frames, paths)
        ),
        segments=sequences.get_identifiers(segments.first).join(segments.to_table(frames)),
        real_turns=sequences.get_identifiers(real_turns, "shape_id", "frame").assign(
            angle=turn_angles, mode=pd.arrays.IntegerArray(modes.labels, modes.labels == 0)
        ),
        tracks=rates.tracks,
        modes=modes.summary,
        examples=create_montages(select_event_examples(paths, states, events, rng)),
        mode_examples=create_montages(select_mode_examples(paths, modes)),
        event=options.event,
        turn_tolerance=options.turn_tolerance,
        frame_intervals=tuple(np.unique(paths.frame_interval).tolist()),
        is_frame_interval_assumed=bool(shapes["frame_interval"].iloc[sequences.rows].isna().any()),
        has_common_lag=rates.has_common_lag,
        window_length=rates.window_length,
    )
    return _add_comparisons(result, shapes, comparison_options)


def _check_requirements(shapes: pd.DataFrame, min_track_count: int) -> TurnAnalysis:
    """Return an empty result with the track counts, and a skip reason if a requirement fails."""
    order = order_tracks(shapes)
    if not len(order.find_step_starts()):
        return TurnAnalysis(skip_reason="no_tracks")
    if "dc2" not in shapes:
        return TurnAnalysis(skip_reason="one_coordinate")
    long_track_count = len(np.unique(order.track[order.find_step_starts(MIN_RUN_LENGTH - 1)]))
    return TurnAnalysis(
        skip_reason="too_few_tracks" if long_track_count < min_track_count else None,
        long_track_count=long_track_count,
        min_track_count=min_track_count,
    )


def _drop_rare_states(
    result: TurnAnalysis, labels: EncodedLabels, sequences: TrackSequences
) -> tuple[TurnAnalysis, EncodedLabels | None]:
    """Return ``result`` with the rare labels and label counts, and the remaining labels if any."""
    is_rare = labels.find_rare_states(sequences)
    rows = np.flatnonzero(np.isin(labels.states, np.flatnonzero(is_rare)))
    rare_labels = sequences.shapes[["movie", "track", "frame"]].iloc[rows].reset_index(drop=True)
    rare_labels.insert(0, "state", pd.array(labels.names, "string").take(labels.states[rows]))
    labels = labels.drop_states(is_rare)
    label_counts = dict(zip(labels.names, labels.count_states(sequences).tolist(), strict=True))
    result = replace(result, rare_labels=rare_labels, label_counts=label_counts)
    return result, labels if labels.names else None


def _encode_for_model(labels: EncodedLabels, model: StateModel) -> EncodedLabels:
    """Convert ``labels`` to indices into ``model.names``."""
    indices = _require_states(labels.names, model.names, "labels")
    return EncodedLabels(np.array([*indices, UNLABELLED])[labels.states], tuple(model.names))


def _require_states(states: Sequence[str], names: Sequence[str], source: str) -> list[int]:
    """Return the index of each of ``states`` in the model's ``names``, or raise InputError."""
    indices = find_state_indices(states, names)
    if indices is None:
        raise InputError(
            f"The states of the {source} ({', '.join(states)}) are not all among the model's "
            f"({', '.join(names)}). Use those, or train a model from labels with your states."
        )
    return indices


def _add_scores(
    result: TurnAnalysis,
    held_out: HeldOutStates,
    pattern: list[int] | None,
    labels: EncodedLabels | None,
    options: TurnOptions,
    rng: np.random.Generator,
) -> TurnAnalysis:
    """Return ``result`` with the scores, verdict, angles and delays of the held-out tracks."""
    sequences, states = held_out
    paths = sequences.paths
    events = check_events(paths, *find_events(states, paths.run, pattern), options)
    real_turns, _ = find_real_turns(paths, sequences.body_centres, sequences.cell_radius, options)
    folds = assign_folds(paths.track, rng)
    scores = score_events(paths, events, real_turns, options, rng)
    inputs = sequences.stack_values(FORECAST_INPUTS)
    scores += score_forecast(inputs, paths, real_turns, folds, options.forecast_minutes, rng)
    if labels is not None:
        scores += score_states(paths, states, labels.states[sequences.rows], rng)
    return replace(
        result,
        verdict=decide_verdict(scores),
        scores=pd.DataFrame(scores, columns=list(ScoreRow._fields)),
        scored_track_count=len(np.unique(paths.track)),
        angles=tabulate_angles(paths, events),
        delays=tabulate_delays(paths, events, options, rng),
    )


def _build_state_table(
    model: StateModel, sequences: TrackSequences, states: np.ndarray
) -> pd.DataFrame:
    """Return `TurnAnalysis.states` for the decoded ``states``. Untracked shapes have none."""
    shape_count = len(sequences.shapes)
    shape_states, probabilities = np.full(shape_count, -1), np.full(shape_count, np.nan)
    observations = sequences.stack_values(model.observations)
    posteriors = model.compute_posteriors(observations, sequences.paths.bounds)
    shape_states[sequences.rows] = states
    probabilities[sequences.rows] = np.minimum(posteriors[np.arange(len(states)), states], 1)
    return pd.DataFrame(
        {
            "shape_id": sequences.shapes["shape_id"].to_numpy(),
            "state": pd.array(model.names, "string").take(shape_states, allow_fill=True),
            "state_probability": probabilities,
        }
    )


def _add_comparisons(
    result: TurnAnalysis, shapes: pd.DataFrame, options: ComparisonOptions
) -> TurnAnalysis:
    """Return ``result`` with the comparison of its tracks' rates between groups."""
    options, untracked_control = resolve_track_control(result.tracks, shapes, options)
    columns = []
    if untracked_control is None:
        columns.append("turn_rate")
        # The rate of events is a rate of turns only if the events predict turns.
        if result.verdict == BETTER_THAN_CHANCE:
            columns.append("event_rate")
    return replace(
        result,
        comparisons=compare_turn_rates(result.tracks, columns, options),
        control=options.control,
        untracked_control=untracked_control,
    )
