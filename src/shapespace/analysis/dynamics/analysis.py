"""The complete analysis of dynamics, with comparisons between groups and marker correlations."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

import numpy as np
import pandas as pd

from shapespace.analysis.dynamics.comparisons import FAMILIES, NoiseWarning, compare_dynamics
from shapespace.analysis.dynamics.events import (
    PASSAGE_DIRECTIONS,
    SECTORS,
    TAIL_EVENTS,
    count_directions,
    direction_events,
    find_tailed_shapes,
    find_two_way_passages,
    resolve_passage_regions,
    resolve_region,
    tail_events,
)
from shapespace.analysis.dynamics.forecast import (
    Forecast,
    compute_flow_field,
    forecast_migration,
    forecast_shape_change,
    select_forecast_examples,
)
from shapespace.analysis.dynamics.motion import Motion, follow_tracks
from shapespace.analysis.dynamics.noise import NoiseEstimate, estimate_noise
from shapespace.analysis.dynamics.phases import PHASES, find_phases, summarise_phases
from shapespace.analysis.dynamics.speeds import (
    MetricName,
    get_metric_name,
    measure_steps,
    summarise_tracks,
)
from shapespace.analysis.groups.design import (
    format_group_names,
    resolve_track_control,
    validate_design_columns,
)
from shapespace.analysis.regions.geometric import GridRegions
from shapespace.analysis.track_order import choose_window_length
from shapespace.core.errors import InputError
from shapespace.distance.tiles import Metric, get_metric
from shapespace.outlines.outlines import Outlines
from shapespace.settings import TAILED, ComparisonOptions, DynamicsOptions
from shapespace.tracking.jumps import get_outline_jumps

SPEED_COLUMNS = ("shape_speed", "map_speed", "migration_speed")
MARKER_PREFIX = "intensity_mean_"
_MARKER_MEASURES = (*FAMILIES["speed"], "map_persistence", "migration_persistence")
_MIN_MARKER_TRACKS = 5
_MIN_WINDOW_LENGTH = 5  # shapes
_MAX_PERIMETER_RATIO = 1.2  # between groups; used if the noise floor cannot be estimated

DynamicsSkipReason = Literal["no_tracks", "lag_too_long", "invalid_tracks"]


@dataclass(frozen=True, eq=False)
class Dynamics:
    """How the shapes of a study change. If ``skip_reason`` is set, all tables are empty."""

    # One row per shape: the speeds of the step that starts there, and its phase.
    columns: pd.DataFrame
    skip_reason: DynamicsSkipReason | None = None
    error_message: str = ""  # for "invalid_tracks": the InputError that `follow_tracks` raised
    lag: float = 1.0  # in time_unit
    length_unit: str = ""
    time_unit: str = ""
    metric: MetricName = "bam"  # of shape_speed and noise_floor
    persistence_steps: int = 0
    event_region: str = TAILED
    passage_regions: list[str] = field(default_factory=list)  # two names, or none
    # The fields of ComparisonOptions, with the control resolved.
    comparison_settings: dict[str, str | None] = field(default_factory=dict)
    steps: pd.DataFrame = field(default_factory=pd.DataFrame)
    tracks: pd.DataFrame = field(default_factory=pd.DataFrame)
    events: pd.DataFrame = field(default_factory=pd.DataFrame)  # elongations and retractions
    sectors: pd.DataFrame = field(default_factory=pd.DataFrame)  # events by direction on the map
    passages: pd.DataFrame = field(default_factory=pd.DataFrame)
    grid: GridRegions | None = None
    roses: pd.DataFrame = field(default_factory=pd.DataFrame)
    # One row per group: group, steps, and the RMS of shape_speed and noise_floor.
    noise_floors: pd.DataFrame = field(default_factory=pd.DataFrame)
    flow: pd.DataFrame = field(default_factory=pd.DataFrame)
    next_shape: Forecast | None = None
    examples: np.ndarray | None = None  # (n, 2): rows of shapes and of their predicted successors
    migration: dict[str, Forecast] = field(default_factory=dict)
    markers: pd.DataFrame = field(default_factory=pd.DataFrame)
    comparisons: pd.DataFrame = field(default_factory=pd.DataFrame)
    untracked_control: str | None = None  # if set, this control has no tracks to compare with
    window_length: int | None = None  # if set, directionality and passages use runs of this length
    noise_warning: NoiseWarning | None = None

    @property
    def comparison_options(self) -> ComparisonOptions:
        """The options with which the groups were compared."""
        return ComparisonOptions.model_validate(self.comparison_settings)


def analyse_dynamics(
    shapes: pd.DataFrame,
    outlines: Outlines,
    metric: Metric | str = "bam",
    options: DynamicsOptions | None = None,
    comparison: ComparisonOptions | None = None,
    *,
    grid: GridRegions | None = None,
    random_state: int = 0,
) -> Dynamics:
    """Measure the speeds, events, phases and forecasts of all tracks, and compare the groups.

    Parameters
    ----------
    shapes : pandas.DataFrame
        One row per outline, with coordinates and features, as in ``study.shapes``.
    outlines : Outlines
        The outlines, in the same order.
    metric : {"bam", "elastic"} or Metric
        The distance for shape speed and its noise floor. A name implies ``reflection=False``.
    options : DynamicsOptions, optional
        The lag, the persistence window, and the regions for events and passages.
    comparison : ComparisonOptions, optional
        The group column, control, unit and test.
    grid : GridRegions, optional
        The grid of the rose plots. By default 4 × 2, fitted to ``shapes``.
    random_state : int
        The seed for the noise floor and the forecasts.

    Returns
    -------
    Dynamics
        Tables with times in ``time_unit`` and lengths in ``length_unit``. If the shapes have no
        usable tracks, ``skip_reason`` is set and the tables are empty.

    Raises
    ------
    InputError
        If ``metric`` is unknown, or a setting names a column, group or region that does not exist.
    """
    metric = get_metric(metric, reflection=False) if isinstance(metric, str) else metric
    options, comparison = options or DynamicsOptions(), comparison or ComparisonOptions()
    design_columns = validate_design_columns(shapes, comparison)
    no_columns = pd.DataFrame(index=range(len(shapes)))
    shapes = shapes.assign(outline_jump=get_outline_jumps(shapes, outlines.polygons))
    try:
        motion = follow_tracks(shapes, lag=options.step_lag, carry=design_columns)
    except InputError as error:
        # The other analyses of a study do not depend on dynamics.
        return Dynamics(no_columns, "invalid_tracks", str(error))
    if not motion.is_single_lag.any():
        if options.step_lag and motion.n_tracks:
            return Dynamics(no_columns, "lag_too_long", lag=motion.lag)
        return Dynamics(no_columns, "no_tracks")
    event_mask = resolve_region(shapes, options.event_region, "event_region")
    passage_masks = resolve_passage_regions(shapes, options)

    phases = find_phases(motion)
    steps = measure_steps(motion, outlines, metric)
    distances = (steps["shape_speed"] * steps["duration"]).to_numpy()
    noise = estimate_noise(
        motion, distances, steps[comparison.group], outlines, metric, random_state=random_state
    )
    steps["noise_floor"] = noise.noise_floors / steps["duration"]
    steps["phase"] = _get_phase_names(phases[motion.step_starts])
    group_labels = shapes[comparison.group].iloc[motion.order.rows]
    window_length = choose_window_length(motion.order, group_labels, _MIN_WINDOW_LENGTH)
    matched_motion = motion.split_into_windows(window_length) if window_length else motion
    tracks = summarise_tracks(motion, steps, options.persistence_steps, matched_motion).assign(
        **summarise_phases(motion, phases), **_average_markers_and_tails(motion)
    )
    events = _add_columns_by_kind(tail_events(motion, event_mask), "event", "speed", TAIL_EVENTS)
    sectors = _add_columns_by_kind(direction_events(motion, event_mask), "event", "speed", SECTORS)
    passages = find_two_way_passages(matched_motion, passage_masks)
    passages = _add_columns_by_kind(passages, "passage", "duration", PASSAGE_DIRECTIONS)

    comparison, untracked_control = resolve_track_control(tracks, shapes, comparison)
    columns = _build_shape_columns(motion, steps, phases)
    steps = steps[motion.is_single_lag].reset_index(drop=True)
    step_groups = format_group_names(steps[comparison.group])
    noise_floors = _summarise_noise_floors(steps, step_groups)
    noise_warning = _check_noise_floors(noise, shapes, comparison.group)
    event_tables = {"events": events, "sectors": sectors, "passages": passages}
    comparisons = compare_dynamics(tracks, event_tables, comparison, noise_warning)
    grid = grid or GridRegions.fit(shapes.filter(["dc1", "dc2"]).to_numpy(float))
    next_shape = forecast_shape_change(motion, random_state=random_state)
    length_unit, time_unit = shapes[["length_unit", "time_unit"]].iloc[motion.order.rows[0]]
    return Dynamics(
        columns,
        lag=motion.lag,
        length_unit=length_unit,
        time_unit=time_unit,
        metric=get_metric_name(metric),
        persistence_steps=options.persistence_steps,
        event_region=options.event_region,
        passage_regions=list(passage_masks),
        comparison_settings=comparison.model_dump(),
        steps=steps,
        tracks=tracks,
        events=events,
        sectors=sectors,
        passages=passages,
        grid=grid,
        roses=count_directions(steps, grid, step_groups),
        noise_floors=noise_floors,
        flow=compute_flow_field(motion),
        next_shape=next_shape,
        examples=select_forecast_examples(next_shape, shapes) if next_shape else None,
        migration=forecast_migration(
            motion, window=options.persistence_steps, random_state=random_state
        ),
        markers=correlate_markers(tracks, _MARKER_MEASURES),
        comparisons=comparisons if untracked_control is None else comparisons[:0],
        untracked_control=untracked_control,
        window_length=window_length,
        noise_warning=noise_warning,
    )


def list_marker_columns(table: pd.DataFrame) -> list[str]:
    """Return the non-empty columns that hold a channel's mean intensity."""
    return [name for name in table if name.startswith(MARKER_PREFIX) and table[name].notna().any()]


def correlate_markers(tracks: pd.DataFrame, measures: Sequence[str]) -> pd.DataFrame:
    """Return Spearman's correlation across tracks, with one row per marker and measure.

    Tracks are ranked within their movie, so that brightness differences between movies have no
    effect.
    """
    rows = []
    for marker in list_marker_columns(tracks):
        for measure in measures:
            complete = tracks[["movie", marker, measure]].dropna()
            by_movie = complete.groupby("movie")[[marker, measure]]
            ranks = ((by_movie.rank() - 0.5) / by_movie.transform("count") - 0.5).to_numpy(float)
            products = ranks.T @ ranks
            if len(complete) >= _MIN_MARKER_TRACKS and products.diagonal().all():
                correlation = products[0, 1] / np.sqrt(products.diagonal().prod())
                channel = marker.removeprefix(MARKER_PREFIX)
                rows.append((channel, measure, correlation, len(complete)))
    return pd.DataFrame(rows, columns=["marker", "measure", "correlation", "tracks"])


def _get_phase_names(phases: np.ndarray) -> pd.api.extensions.ExtensionArray:
    return pd.array(list(PHASES), dtype="string").take(phases, allow_fill=True)


def _average_markers_and_tails(motion: Motion) -> dict[str, np.ndarray]:
    """Return each track's mean marker intensities and its fraction of tailed shapes."""
    columns = {name: motion.get_column(name) for name in list_marker_columns(motion.shapes)}
    columns["tailed_share"] = find_tailed_shapes(motion.shapes)[motion.order.rows].astype(float)
    indices = np.arange(len(motion.times))
    return {name: motion.compute_track_means(values, indices) for name, values in columns.items()}


def _add_columns_by_kind(
    table: pd.DataFrame, kind_column: str, value_column: str, kinds: Sequence[str]
) -> pd.DataFrame:
    """Add a column ``{kind}_{value_column}`` per kind, with NaN in the rows of other kinds."""
    values, row_kinds = table[value_column], table[kind_column]
    return table.assign(
        **{f"{kind}_{value_column}": values.where(row_kinds == kind) for kind in kinds}
    )


def _summarise_noise_floors(steps: pd.DataFrame, groups: pd.Series) -> pd.DataFrame:
    by_group = steps.groupby(groups.rename("group"), dropna=False, sort=False)
    return by_group.agg(
        steps=("duration", "size"),
        shape_speed=("shape_speed", _compute_rms),
        noise_floor=("noise_floor", _compute_rms),
    ).reset_index()


def _compute_rms(values: pd.Series) -> float:
    return float(np.sqrt(np.square(values).mean()))


def _check_noise_floors(
    noise: NoiseEstimate, shapes: pd.DataFrame, group: str
) -> NoiseWarning | None:
    """Return a warning code if noise could bias the comparison of groups."""
    if np.isnan(noise.noise_floors).all():
        perimeters = (shapes["perimeter"] / shapes["pixel_width"]).groupby(shapes[group]).median()
        if len(perimeters) and perimeters.max() > _MAX_PERIMETER_RATIO * perimeters.min():
            return "unequal_size"
    return "unequal_noise" if noise.differs_between_groups else None


def _build_shape_columns(motion: Motion, steps: pd.DataFrame, phases: np.ndarray) -> pd.DataFrame:
    """Return the speeds and the phase in the row order of the shapes table."""
    shape_count, rows = len(motion.shapes), motion.order.rows
    speeds = np.full((shape_count, len(SPEED_COLUMNS)), np.nan)
    speeds[rows[motion.step_starts]] = steps[list(SPEED_COLUMNS)].to_numpy()
    phase_indices = np.full(shape_count, -1)
    phase_indices[rows] = phases
    table = pd.DataFrame(speeds, columns=list(SPEED_COLUMNS))
    return table.assign(phase=_get_phase_names(phase_indices))
