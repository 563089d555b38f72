"""The section on the states of cells, and on how well they predict turns."""

from string import ascii_uppercase

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from shapespace.analysis.turns.examples import ElongationProfile
from shapespace.analysis.turns.model import MODEL_LABELLED, StateModel
from shapespace.analysis.turns.rates import MIN_RUN_LENGTH
from shapespace.analysis.turns.result import BETTER_THAN_CHANCE, Montage, TurnAnalysis
from shapespace.analysis.turns.scores import SHUFFLE_COUNT
from shapespace.plots.colours import assign_state_colours
from shapespace.plots.groups import plot_superplot
from shapespace.plots.montages import MONTAGE_HEIGHT, MONTAGE_WIDTH, plot_montages
from shapespace.plots.style import set_title
from shapespace.plots.text import shorten_name
from shapespace.plots.turns import (
    add_state_legend,
    plot_checked_track,
    plot_state_model,
    plot_state_trajectory,
    plot_turn_angles,
    plot_turn_delays,
    plot_turn_scores,
)
from shapespace.report.blocks import (
    PAGE_WIDTH,
    PLOT_LEFT,
    PLOT_RIGHT,
    Block,
    FigureBlock,
    Notice,
    Paragraph,
    Section,
    TableBlock,
)
from shapespace.report.comparison_blocks import build_comparison_table
from shapespace.report.comparison_text import (
    find_common_notes,
    format_axis_label,
    format_group_counts,
)
from shapespace.report.content import ReportContent
from shapespace.report.formatting import format_count, format_percent
from shapespace.report.turn_summary import (
    build_rate_labels,
    format_duration,
    format_verdict,
    list_rare_label_warnings,
    list_turn_notes,
)
from shapespace.settings import ComparisonOptions
from shapespace.stats.hypothesis_tests import format_p_value

# The placeholders are names of settings.
_SCORE_LABELS = {
    "precision": "Events within {turn_tolerance} of a real turn (precision)",
    "recall": "Real turns within {turn_tolerance} of an event (recall)",
    "turning": "Events that pass an angle check",
    "straight": "Segments between events that are straight",
    "on_time": "Straight–turn–straight, timed within {turn_tolerance}",
    "states": "Labelled frames given the right state",
    "forecast_auc": "Forecast {forecast_minutes} ahead: area under ROC curve",
    "forecast_precision": "Forecast: alarms followed by a turn",
    "forecast_recall": "Forecast: frames before a turn with an alarm",
}
_PROFILE_DESCRIPTIONS: dict[ElongationProfile, str] = {
    "falls_then_rises": "rounds up, then lengthens",
    "rises": "is round, then lengthens",
    "falls": "shortens",
    "stays_high": "stays long",
    "stays_low": "stays round",
    "stays_average": "changes little",
}
_MONTAGE_CAPTION = (
    "Times are from the {origin}, and colours are states. On the right, the same outlines lie "
    "along the path of the centroid."
)


def build_section(content: ReportContent) -> Section | None:
    """Show the verdict, then the states, examples, scores, checks, modes and rates by group."""
    result = content.get_result(TurnAnalysis)
    if result is None:
        return None
    model, verdict = result.model, format_verdict(result)
    is_negative = model is not None and result.verdict != BETTER_THAN_CHANCE
    blocks: list[Block] = [Notice(verdict) if is_negative else Paragraph(verdict)]
    blocks += map(Notice, [*list_rare_label_warnings(result), *list_turn_notes(result)])
    if model is not None:
        blocks += _build_model_blocks(content, result, model)
    summary = (
        "Not analysed."
        if model is None
        else f"Does shape predict turns? {result.verdict.capitalize()}."
    )
    return Section("turns", "States and turns", blocks, summary)


def _build_model_blocks(
    content: ReportContent, result: TurnAnalysis, model: StateModel
) -> list[Block]:
    blocks: list[Block] = [
        Paragraph(_describe_method(content, result, model)),
        _build_states_figure(content, result, model),
        _build_transition_table(result, model),
    ]
    if result.examples:
        blocks.append(_build_examples_figure(result, model))
    if len(result.scores):
        settings = {
            name: format_duration(getattr(content.settings, name), result)
            for name in ("turn_tolerance", "forecast_minutes")
        }
        labels = [_SCORE_LABELS[name].format_map(settings) for name in result.scores["score"]]
        blocks += [_build_scores_figure(result, labels), _build_score_table(result.scores, labels)]
    if (result.angles["at"] == "event").any():
        blocks.append(_build_checks_figure(content, result, model))
    if result.mode_examples:
        blocks.append(_build_modes_figure(result, model))
    if len(result.comparisons):
        blocks.append(_build_rates_figure(content, result))
        blocks.append(
            build_comparison_table("Rates of turns", result.comparisons, build_rate_labels(result))
        )
        if common_notes := find_common_notes(result.comparisons["note"]):
            blocks.append(Paragraph(" ".join(common_notes)))
    return blocks


def _describe_method(content: ReportContent, result: TurnAnalysis, model: StateModel) -> str:
    if model.labelled == MODEL_LABELLED:
        training = (
            "The states are model-labelled: they come from elongation and its rate of change, and "
            "nobody has checked them. Label some frames to train a model of your own."
        )
    else:
        tracks = format_count(len(model.trained_on), "track")
        training = f"It was trained on the labelled frames of {tracks}."
    return (
        f"A hidden Markov model gives each tracked shape a state, from shape alone. {training} An "
        f"event is the sequence {' → '.join(result.event)}, and predicts a turn. A real turn is a "
        f"corner of {content.settings.turn_local_angle:g}° or more in the path of both the "
        f"centroid and the body. {_format_event_counts(content, result)}"
    )


def _format_event_counts(content: ReportContent, result: TurnAnalysis) -> str:
    """State the counts of events and real turns by group, and why those of the scores differ."""
    counts = []
    for column, noun in ("events", "event"), ("real_turns", "real turn"):
        by_row = result.tracks[column].astype(int)
        counts.append(format_group_counts(result.tracks[content.settings.group], noun, by_row))
    return (
        f"There are {counts[0]} and {counts[1]}. The scores can count others, since they decode "
        "each track with a model that was not trained on it."
    )


def _build_states_figure(
    content: ReportContent, result: TurnAnalysis, model: StateModel
) -> FigureBlock:
    figure, colours = Figure((PAGE_WIDTH, 3.9)), assign_state_colours(model.names)
    panel_count = 2 if result.examples else 1
    grid = figure.add_gridspec(
        1, panel_count, left=PLOT_LEFT, right=PLOT_RIGHT, bottom=0.13, top=0.84, wspace=0.07
    )
    ax = figure.add_subplot(grid[0])
    plot_state_model(content.view, result.states["state"], model, ax=ax)
    set_title(ax, "", "States on the map")
    caption = "Diamonds are the means of the states’ Gaussians, and ellipses lie at two SDs."
    if result.examples:
        ax = figure.add_subplot(grid[1])
        plot_state_trajectory(content.view, result.examples[0], colours, ax=ax)
        set_title(ax, "", "Cell A")
        ax.set(ylabel="", yticks=[])
        caption += " Cell A starts at the star, and its large dots are the stills below."
    add_state_legend(colours, figure)
    table = content.get_source_table().assign(state=result.states["state"].array)
    return FigureBlock("turn-states", figure, table, "The states on the map", caption)


def _build_transition_table(result: TurnAnalysis, model: StateModel) -> TableBlock:
    counts = result.states["state"].value_counts()
    rows = [
        [name, format_percent(counts.get(name, 0), counts.sum()), *map(format_percent, row)]
        for name, row in zip(model.names, model.transitions, strict=True)
    ]
    header = ["State", "Shapes", *(f"To {name}" for name in model.names)]
    title = f"States, and the chance of each {format_duration(model.frame_interval, result)} later"
    return TableBlock(title, header, rows)


def _build_examples_figure(result: TurnAnalysis, model: StateModel) -> FigureBlock:
    montages = dict(zip(ascii_uppercase, result.examples, strict=False))
    descriptions = [_format_montage_location(montage) for montage in result.examples]
    caption = "Events picked at random from those that pass an angle check. "
    caption += _MONTAGE_CAPTION.format(origin="event")
    return _build_montage_figure(
        "turn-examples", montages, descriptions, model, caption, result.is_frame_interval_assumed
    )


def _format_montage_location(montage: Montage) -> str:
    turn = montage.path[montage.path["minutes"] == 0].iloc[0]
    return f"{shorten_name(str(turn['movie']), 40)}, track {turn['track']}, frame {turn['frame']}"


def _build_modes_figure(result: TurnAnalysis, model: StateModel) -> FigureBlock:
    montages = {
        f"Mode {mode}": montage
        for mode, montage in zip(result.modes["mode"], result.mode_examples, strict=True)
    }
    descriptions = [
        _PROFILE_DESCRIPTIONS[mode.elongation_profile]
        + ("; bent or branched" if mode.is_concave else "")
        + f" ({mode.share:.0%}, n = {mode.turns:,})"
        for mode in result.modes.itertuples()
    ]
    caption = (
        "Real turns grouped by their sequence of shapes, with the most typical of each group. "
        "Turns near the end of a track are not grouped. "
        "The groups and their words are model-labelled, and may be parts of a continuum. "
    ) + _MONTAGE_CAPTION.format(origin="turn")
    return _build_montage_figure(
        "turn-modes", montages, descriptions, model, caption, result.is_frame_interval_assumed
    )


def _build_montage_figure(
    name: str,
    montages: dict[str, Montage],
    descriptions: list[str],
    model: StateModel,
    caption: str,
    in_frames: bool,
) -> FigureBlock:
    """Draw ``montages``, whose keys identify them in the titles and in the source table."""
    left, legend_inches = 0.02, 0.35
    width = PLOT_RIGHT - left
    axes_inches = len(montages) * MONTAGE_HEIGHT * width * PAGE_WIDTH / MONTAGE_WIDTH
    figure = Figure((PAGE_WIDTH, axes_inches + legend_inches))
    ax = figure.add_axes((left, 0, width, axes_inches / (axes_inches + legend_inches)))
    titles = [f"{key}: {text}" for key, text in zip(montages, descriptions, strict=True)]
    colours = assign_state_colours(model.names)
    plot_montages(list(montages.values()), titles, colours, ax=ax, in_frames=in_frames)
    add_state_legend(colours, figure)
    paths = [montage.path.assign(strip=key) for key, montage in montages.items()]
    table = pd.concat(paths, ignore_index=True)
    return FigureBlock(name, figure, table, "Film strips of cells that turn", caption)


def _build_scores_figure(result: TurnAnalysis, labels: list[str]) -> FigureBlock:
    height = 0.7 + 0.27 * len(labels)
    figure = Figure((PAGE_WIDTH, height))
    ax = figure.add_axes((0.33, 0.35 / height, PLOT_RIGHT - 0.34, 1 - 0.7 / height))
    plot_turn_scores(result.scores, labels, ax=ax)
    caption = (
        f"Scores on {format_count(result.scored_track_count, 'track')}, each decoded by a model "
        f"that was not trained on it, with 95% intervals. Grey bars hold 95% of {SHUFFLE_COUNT} "
        "shuffles, in which each track’s events move to random times of that track. The forecast "
        "knows past shapes only, and sounds an alarm in one frame of five. To count as better than "
        "chance, a score must beat the shuffles by a clear margin."
    )
    return FigureBlock("turn-scores", figure, result.scores, "Scores beside chance", caption)


def _build_score_table(scores: pd.DataFrame, labels: list[str]) -> TableBlock:
    rows = [
        [
            label,
            score.verdict,
            f"{score.cases:,}",
            f"{score.value:.0%} ({score.low:.0%}–{score.high:.0%})",
            f"{score.chance:.0%} ({score.chance_low:.0%}–{score.chance_high:.0%})",
            format_p_value(score.p),
        ]
        for label, score in zip(labels, scores.itertuples(), strict=True)
    ]
    header = ["Score", "Verdict", "n", "Found", "Shuffled", "p"]
    return TableBlock("Scores on held-out tracks", header, rows, text_columns=2)


def _build_checks_figure(
    content: ReportContent, result: TurnAnalysis, model: StateModel
) -> FigureBlock:
    figure = Figure((PAGE_WIDTH, 3.3))
    ax = figure.add_axes((0.0, 0.14, 0.3, 0.76))
    is_event, angles = result.angles["at"] == "event", result.angles["distant_angle"]
    plot_turn_angles(angles[is_event].to_numpy(), angles[~is_event].to_numpy(), ax=ax)
    set_title(ax, "", "Distant angles")
    caption = (
        "Changes of direction at events, and at the midpoints of the segments between them; a "
        "wedge’s area is its share, and the rings mark the stated share and a quarter of it."
    )
    timed_events = result.events[result.events["true_frame"].notna()]
    delay_count = int((result.delays["of"] == "event").sum())
    if len(timed_events) and delay_count:
        ax = figure.add_axes((0.375, 0.16, 0.27, 0.74))
        sequence = _select_example_sequence(content, result, timed_events)
        plot_checked_track(*sequence, assign_state_colours(model.names), ax=ax)
        set_title(ax, "", "Straight–turn–straight")
        ax = figure.add_axes((0.72, 0.16, PLOT_RIGHT - 0.72, 0.74))
        plot_turn_delays(
            result.delays, model.frame_interval, ax=ax, in_frames=result.is_frame_interval_assumed
        )
        set_title(ax, "", f"Timing of {format_count(delay_count, 'turn')}")
        caption += (
            " In a turn between straight segments, the true turn is the point farthest from the "
            "dotted line. Picking such sequences already puts a corner near the event, so shuffled "
            "events are a fairer control than midpoints."
        )
    table = pd.concat([result.angles, result.delays], ignore_index=True)
    return FigureBlock("turn-checks", figure, table, "Angles and timing of events", caption)


def _select_example_sequence(
    content: ReportContent, result: TurnAnalysis, timed_events: pd.DataFrame
) -> tuple[pd.DataFrame, int, int]:
    """Select the straight-turn-straight sequence whose distant angle is nearest to 90°.

    Returns its shapes in frame order, and the row indices of its event and its true turn.
    """
    deviations = (timed_events["distant_angle"] - 90).abs().fillna(90)
    event = timed_events.iloc[int(np.argmin(deviations))]

    def get_track_mask(table: pd.DataFrame) -> np.ndarray:
        is_in_track = (table["track"] == event["track"]) & (table["movie"] == event["movie"])
        return np.asarray(is_in_track.to_numpy(bool, na_value=False))

    segments = result.segments[get_track_mask(result.segments)]
    first_frame = segments["first_frame"][segments["first_frame"] < event["frame"]].max()
    last_frame = segments["last_frame"][segments["last_frame"] > event["last_frame"]].min()
    track_mask = get_track_mask(content.shapes)
    track = content.shapes[track_mask].assign(state=result.states["state"].array[track_mask])
    track = track[track["frame"].between(first_frame, last_frame)].sort_values("frame")
    return track, int(event["frame"] - first_frame), int(event["true_frame"] - first_frame)


def _build_rates_figure(content: ReportContent, result: TurnAnalysis) -> FigureBlock:
    figure, columns = Figure((PAGE_WIDTH, 3.6)), result.comparisons["value"].unique()
    grid = figure.add_gridspec(
        1, len(columns), left=PLOT_LEFT, right=PLOT_RIGHT, bottom=0.22, top=0.93
    )
    options = content.settings.select(ComparisonOptions).model_copy(
        update={"control": result.control}
    )
    for index, column in enumerate(columns):
        phrase, unit = build_rate_labels(result)[column]
        label = format_axis_label(phrase.removeprefix("the "), unit)
        ax = figure.add_subplot(grid[index])
        plot_superplot(
            result.tracks,
            column,
            result.comparisons,
            options,
            ax=ax,
            label=label,
            colours=content.group_colours,
        )
    caption = (
        "Small dots are tracks, and large markers the means that are tested. A track’s rate counts "
        f"only its runs of {MIN_RUN_LENGTH} or more frames."
    )
    return FigureBlock("turn-rates", figure, result.tracks, "Rates of turns by group", caption)
