"""The section on tracks, directions, speeds, tail events and passages."""

import numpy as np
import pandas as pd
from matplotlib.colors import Normalize
from matplotlib.figure import Figure

from shapespace.analysis.dynamics.analysis import Dynamics
from shapespace.analysis.dynamics.comparisons import FAMILIES
from shapespace.analysis.dynamics.events import TAIL_EVENTS
from shapespace.analysis.groups.design import format_group_names
from shapespace.analysis.track_order import order_tracks
from shapespace.plots.colours import CATEGORY_COLOURS
from shapespace.plots.dynamics import (
    MIN_ROSE_STEPS,
    compute_roses,
    plot_noise_floors,
    plot_roses,
    plot_tracks,
)
from shapespace.plots.groups import MAX_GROUPS
from shapespace.plots.maps import style_map_axes
from shapespace.plots.style import add_colour_bar, add_group_legend, set_title, style_axes
from shapespace.plots.text import shorten_name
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
from shapespace.report.comparison_blocks import build_dynamics_tables
from shapespace.report.comparison_text import format_group_counts
from shapespace.report.content import ReportContent
from shapespace.report.dynamics_text import (
    METRIC_LABELS,
    format_dynamics_warnings,
    format_region_name,
    format_shape_speed_unit,
    format_skip_reason,
)
from shapespace.report.formatting import format_count, format_number, format_percent
from shapespace.report.group_figures import (
    SUPERPLOT_CAPTION,
    draw_dynamics_superplots,
    get_display_groups,
    list_dynamics_groups,
)
from shapespace.settings import TAILED

_EXAMPLE_TRACK_COUNT = 14
_MAX_EXAMPLE_FRAMES = 25
_MAX_ROSE_PANELS = 6


def build_section(content: ReportContent) -> Section | None:
    """Show example tracks, and compare speeds, persistence, events and passages."""
    result = content.get_result(Dynamics)
    if result is None:
        return None
    if result.grid is None:
        block_type = Paragraph if result.skip_reason == "no_tracks" else Notice
        skip_reason = block_type(format_skip_reason(result))
        return Section("dynamics", "Dynamics", [skip_reason], "Not analysed.")
    track_count = int((result.tracks["steps"] > 0).sum())
    introduction = (
        f"{format_count(len(result.steps), 'step')} of {result.lag:g} {result.time_unit} in "
        f"{format_count(track_count, 'track')}. No step spans a gap. Shape speed is the "
        f"{METRIC_LABELS[result.metric]} between a cell's successive outlines, whatever its "
        "movement and rotation."
    )
    warnings = format_dynamics_warnings(result)
    blocks: list[Block] = [
        Paragraph(introduction),
        _build_track_figure(content, result),
        _build_rose_figure(content, result),
        _build_speed_figure(content, result),
        _build_noise_floor_table(result),
        *([Notice(warnings)] if warnings else []),
        *build_dynamics_tables(result, "Speed", "speed"),
        *build_dynamics_tables(result, "Persistence", "persistence"),
        *_build_event_blocks(content, result),
        *_build_passage_blocks(result),
    ]
    summary = (
        f"How fast {format_count(track_count, 'track')} change shape and move, and their tails."
    )
    return Section("dynamics", "Dynamics", blocks, summary)


def _build_track_figure(content: ReportContent, result: Dynamics) -> FigureBlock:
    shapes, names = content.shapes, list_dynamics_groups(result)[:MAX_GROUPS]
    order = order_tracks(shapes)
    first_indices = order.bounds[:-1]
    first_rows = order.rows[first_indices]
    frame_counts = np.diff(order.bounds).clip(max=_MAX_EXAMPLE_FRAMES)
    group_of_run = get_display_groups(
        shapes[result.comparison_options.group].iloc[first_rows], result
    )
    # Longest first, with ties broken at random so that the sample is otherwise unbiased.
    ranked_runs = np.argsort(np.random.default_rng(0).random(len(first_rows)) - frame_counts)
    runs_per_group = max(_EXAMPLE_TRACK_COUNT // len(names), 3)
    example_runs = np.concatenate(
        [ranked_runs[group_of_run[ranked_runs] == name][:runs_per_group] for name in names]
    )
    indices = np.concatenate(
        [first_indices[run] + np.arange(frame_counts[run]) for run in example_runs]
    )
    rows, runs = order.rows[indices], order.run[indices]
    if len(names) > 1:
        colours = np.array([content.group_colours[name] for name in group_of_run[runs]])
    else:
        colours = np.array(CATEGORY_COLOURS)[pd.factorize(runs)[0] % 7]

    figure = Figure((PAGE_WIDTH, 4.3))
    ax = figure.add_axes((PLOT_LEFT, 0.12, 0.56 - PLOT_LEFT, 0.77))
    plot_tracks(content.view.points[rows], runs, colours, ax=ax)
    style_map_axes(content.view, ax=ax)
    if len(names) > 1:
        add_group_legend({name: content.group_colours[name] for name in names}, ax=ax)
    positions = shapes[["x", "y"]].to_numpy(float)
    displacements = positions[rows] - positions[first_rows[runs]]
    ax = figure.add_axes((0.649, 0.12, PLOT_RIGHT - 0.649, 0.77))
    plot_tracks(displacements, runs, colours, ax=ax)
    style_axes(ax, *(f"{axis} from the start ({result.length_unit})" for axis in "xy"))
    limit = 1.08 * np.abs(displacements).max() or 1
    ax.set(xlim=(-limit, limit), ylim=(limit, -limit))
    table = content.get_source_table("movie", "track", "frame", "x", "y").iloc[rows]
    caption = (
        f"{format_count(len(example_runs), 'track')}, chosen at random among the longest, for up "
        f"to {_MAX_EXAMPLE_FRAMES} frames each. Left: on the map. Right: in the dish, from a "
        "common start. A dot marks the end."
    )
    return FigureBlock("tracks", figure, table, "Tracks on the map and in real space", caption)


def _build_rose_figure(content: ReportContent, result: Dynamics) -> FigureBlock:
    step_groups = format_group_names(result.steps[result.comparison_options.group])
    roses, grid = compute_roses(content.view, result.steps, step_groups)
    names = list_dynamics_groups(result)
    panel_names = names[:_MAX_ROSE_PANELS]
    column_count = min(len(panel_names), 2)
    row_count = -(-len(panel_names) // column_count)
    height = 5.0 if column_count == 1 else 3.0 * row_count
    figure = Figure((PAGE_WIDTH, height))
    bottom, top = 0.55 / height, 1 - 0.55 / height
    panels = figure.add_gridspec(
        row_count,
        column_count,
        left=PLOT_LEFT,
        right=0.86,
        top=top,
        bottom=bottom,
        hspace=0.55,
        wspace=0.14,
    )
    norm = Normalize(0, roses["map_speed"].quantile(0.95) if len(roses) else 1)
    groups = get_display_groups(roses["group"], result)
    for index, name in enumerate(panel_names):
        ax, group_roses = figure.add_subplot(panels[index]), roses[groups == name]
        petals = plot_roses(group_roses, grid, norm, ax=ax)
        set_title(ax, shorten_name(name, 28), format_count(int(group_roses["steps"].sum()), "step"))
    bar_axes = figure.add_axes((0.885, bottom, 0.014, top - bottom))
    add_colour_bar(petals, f"Map speed (per {result.time_unit})", ax=bar_axes)
    caption = (
        f"Which way shapes move from each of {grid.n_columns} × {grid.n_rows} equal parts of the "
        "map, which are the same for all groups. A petal's area is its share of the steps that "
        f"start there, and its colour their mean speed. Parts with fewer than {MIN_ROSE_STEPS} "
        "steps are blank."
    )
    if len(names) > len(panel_names):
        caption += f" The first {len(panel_names)} of {len(names)} groups are drawn."
    return FigureBlock("roses", figure, roses, "Rose plots on a grid", caption)


def _build_speed_figure(content: ReportContent, result: Dynamics) -> FigureBlock:
    measures = ["rms_shape_speed", *FAMILIES["speed"], *FAMILIES["persistence"]]
    panels = [(result.tracks, measure) for measure in measures]
    figure = draw_dynamics_superplots(result, panels, content.group_colours)
    groups = get_display_groups(result.noise_floors["group"], result)
    noise_floors = result.noise_floors["noise_floor"].set_axis(groups)
    noise_floors = noise_floors.reindex(list_dynamics_groups(result)[:MAX_GROUPS])
    plot_noise_floors(noise_floors.to_numpy(), ax=figure.axes[0])
    caption = (
        f"{SUPERPLOT_CAPTION} The dashed line is the noise floor, which the second panel takes "
        f"out. Persistence is displacement over path length in {result.persistence_steps} steps. "
        "Directionality is the same for the whole track, and tends to fall with its length."
    )
    return FigureBlock("speeds", figure, result.tracks, "Speed and persistence by group", caption)


def _build_noise_floor_table(result: Dynamics) -> TableBlock:
    groups = get_display_groups(result.noise_floors["group"], result)
    rows = [
        [
            group,
            f"{row.steps:,}",
            format_number(row.shape_speed),
            format_number(row.noise_floor),
            format_percent(row.noise_floor, row.shape_speed),
        ]
        for group, row in zip(groups, result.noise_floors.itertuples(), strict=True)
    ]
    unit = format_shape_speed_unit(result)
    header = ["Group", "Steps", f"RMS speed ({unit})", f"Noise floor ({unit})", "Share"]
    title = "Noise floor: the part of shape speed that does not last from one step to the next"
    return TableBlock(title, header, rows)


def _build_event_blocks(content: ReportContent, result: Dynamics) -> list[Block]:
    events = result.events
    scope = f"in {format_region_name(result.event_region)}"
    if result.event_region == TAILED:
        scope = "among the shapes with a long thin tail"
    if events.empty:
        return [
            Paragraph(f"No cell lengthens or shortens {scope}."),
            *build_dynamics_tables(result, "Tails", "tails"),
        ]
    panels = [(result.tracks, "tailed_share"), *((events, name) for name in FAMILIES["events"])]
    groups = events[result.comparison_options.group]
    counts = [format_group_counts(groups, kind, events["event"] == kind) for kind in TAIL_EVENTS]
    caption = (
        f"{' and '.join(counts)} {scope}. An event is a run of steps in which a cell only "
        "lengthens or only shortens, and its speed is that of the tip from the centroid. "
        "Events are averaged by track, and tracks by replicate. A table counts only the events of "
        "the replicates that its test could use. "
        f"{SUPERPLOT_CAPTION}"
    )
    figure = draw_dynamics_superplots(result, panels, content.group_colours)
    return [
        FigureBlock("tail-events", figure, events, "Tails and their speeds by group", caption),
        *build_dynamics_tables(result, "Tails, elongation and retraction", "tails", "events"),
        *build_dynamics_tables(result, f"Speed by direction on the map, {scope}", "sectors"),
    ]


def _build_passage_blocks(result: Dynamics) -> list[Block]:
    passages = result.passages
    if passages.empty:
        return []
    groups = get_display_groups(passages[result.comparison_options.group], result)
    by_route = passages.assign(group=groups).groupby(["origin", "destination", "group"], sort=False)
    summary = by_route[["duration", "path_length", "speed"]].median().assign(count=by_route.size())
    rows = [
        [*map(format_region_name, route[:2]), route[2], f"{count:,}", *map(format_number, medians)]
        for route, *medians, count in summary.itertuples()
    ]
    ranks = {name: rank for rank, name in enumerate(list_dynamics_groups(result))}
    rows.sort(key=lambda row: (row[0], row[1], ranks.get(row[2], len(ranks))))
    unit = result.time_unit
    header = ["From", "To", "Group", "Passages", f"Duration ({unit})", "Path", f"Path per {unit}"]
    return [
        TableBlock("Passages between regions (medians)", header, rows, text_columns=3),
        *build_dynamics_tables(
            result, "Passage times (means of tracks, then of replicates)", "passages"
        ),
    ]
