"""A study's strata and trends, for shape, dynamics and turns."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from shapespace.analysis.dynamics.analysis import Dynamics
from shapespace.analysis.dynamics.comparisons import FAMILIES, RATIO_FAMILIES, compare_dynamics
from shapespace.analysis.groups.conditions import (
    PRIMARY_KINDS,
    TESTED_FEATURES,
    ConditionComparison,
    list_regions,
)
from shapespace.analysis.groups.contrasts import find_unit_conflict
from shapespace.analysis.groups.design import format_group_names
from shapespace.analysis.groups.doses import MIN_DOSE_COUNT, DoseAxis, parse_doses
from shapespace.analysis.groups.effects import EffectScale
from shapespace.analysis.groups.interactions import compute_interactions
from shapespace.analysis.groups.measures import MIX, MeasureTable
from shapespace.analysis.groups.multiplicity import ARTEFACT_NOTES, TestSet
from shapespace.analysis.groups.strata import (
    find_crossed_columns,
    list_factor_columns,
    list_labels,
    map_groups_to_treatments,
    rename_groups,
    select_stratum_options,
    split_strata,
)
from shapespace.analysis.groups.trends import (
    build_dose_design,
    compute_trends,
    concat_nonempty,
    validate_dose_count,
)
from shapespace.analysis.turns.rates import compare_turn_rates
from shapespace.analysis.turns.result import TurnAnalysis
from shapespace.distance.alignment import mean_nodes, sample_rows
from shapespace.outlines.features import FEATURES
from shapespace.settings import POOLED, ComparisonOptions, DesignOptions

_MAX_AVERAGED_SHAPES = 300  # per dose
_TURN_RATES = ["turn_rate", "event_rate"]
_SHAPE_ROW = "shape row"  # in a table of tracks or events: the row of the track's first shape

type ShapeComparer = Callable[[pd.DataFrame, np.ndarray, ComparisonOptions], ConditionComparison]


@dataclass(frozen=True, eq=False)
class DesignAnalysis:
    """The comparisons within strata, their interactions, and the trends along a dose.

    The tables have the column ``stratum``. They have no columns if they do not apply.
    """

    by: str | None = None  # the column of the strata
    crossed_columns: list[str] = field(default_factory=list)  # detected without the setting `by`
    treatments: dict[str, str] = field(default_factory=dict)  # each group's name in its stratum
    strata: dict[str, ConditionComparison] = field(default_factory=dict)  # see `select_stratum`
    skipped_strata: list[str] = field(default_factory=list)  # without the control or a second group
    unassigned_count: int = 0  # shapes without a stratum
    overall: pd.DataFrame = field(default_factory=pd.DataFrame)
    comparisons: pd.DataFrame = field(default_factory=pd.DataFrame)
    track_comparisons: pd.DataFrame = field(default_factory=pd.DataFrame)  # dynamics and turns
    interactions: pd.DataFrame = field(default_factory=pd.DataFrame)
    trend: str | None = None  # the column of the doses
    dose_unit: str = ""
    trends: pd.DataFrame = field(default_factory=pd.DataFrame)
    trend_points: pd.DataFrame = field(default_factory=pd.DataFrame)
    trend_curves: pd.DataFrame = field(default_factory=pd.DataFrame)
    path: pd.DataFrame = field(default_factory=pd.DataFrame)  # dose and mean coordinates
    path_averages: np.ndarray | None = None  # (len(path), n_nodes): the mean shapes

    @property
    def replaces_pooled_tests(self) -> bool:
        """Whether comparisons that ignore the strata must be withheld."""
        return bool(self.by or self.crossed_columns)

    def select_stratum(self, name: str) -> ConditionComparison:
        """Return the comparison of shapes in one stratum, with the study's adjusted p-values."""
        overall, comparisons = (
            table[table["stratum"] == name] for table in (self.overall, self.comparisons)
        )
        return replace(self.strata[name], overall=overall, comparisons=comparisons)

    def tabulate_tests(self) -> pd.DataFrame:
        """Return all tests as rows of the ``comparisons`` export."""
        table = concat_nonempty(
            [
                self.overall.assign(kind="overall"),
                self.comparisons,
                self.track_comparisons,
                self.interactions.assign(kind="interaction"),
                self.trends.assign(kind="trend"),
            ]
        )
        if self.by and len(table) and self.by not in table:
            table[self.by] = table["stratum"]
        return table


def analyse_design(
    shapes: pd.DataFrame,
    nodes: np.ndarray,
    pooled: tuple[ConditionComparison, Dynamics, TurnAnalysis],
    options: DesignOptions,
    *,
    user_columns: Sequence[str],
    compare_shapes: ShapeComparer,
    reflection: bool = False,
) -> DesignAnalysis:
    """Stratify by ``options.by`` or a crossed one of ``user_columns``, and fit ``options.trend``.

    ``pooled`` holds the analyses of all ``shapes``. ``compare_shapes`` is `compare_conditions`.
    p is not adjusted; see `adjust_results`.
    """
    comparison, dynamics, turns = pooled
    group_options = comparison.options
    group = group_options.group
    factors = list_factor_columns(shapes, user_columns, group_options)
    result = DesignAnalysis(by=None if options.by == POOLED else options.by)
    # Without groups, the doses are the treatment that another column can be crossed with.
    treatment = group if len(comparison.groups) > 1 else options.trend
    if options.by is None and treatment in user_columns:
        crossed_columns, by = find_crossed_columns(
            shapes,
            [name for name in factors if name != treatment],
            group_options.model_copy(update={"group": treatment}),
        )
        result = DesignAnalysis(by=by, crossed_columns=crossed_columns)
        if by is None and set(crossed_columns) - {options.trend}:
            return result  # a trend would pool the strata too
    if not (result.by or options.trend):
        return result
    if result.by:
        split_strata(shapes, result.by, group)  # validates the column
        treatments = map_groups_to_treatments(shapes, result.by, group, factors)
        result = replace(result, treatments=treatments)
    tables = _list_measure_tables(shapes, dynamics, turns, group_options)
    if result.by and len(comparison.groups) > 1:
        result = _compare_strata(result, result.by, tables, nodes, pooled, compare_shapes)
    if options.trend:
        result = _fit_trends(result, options.trend, tables, nodes, pooled, reflection)
    return result


def _list_measure_tables(
    shapes: pd.DataFrame, dynamics: Dynamics, turns: TurnAnalysis, options: ComparisonOptions
) -> dict[str, MeasureTable]:
    """Return the tables "shapes", "tracks", "turns" and those of events, with `_SHAPE_ROW`."""
    regions = {r.name: r.mask for r in list_regions(shapes) if r.kind in PRIMARY_KINDS}
    scales: dict[str, EffectScale] = {MIX: "difference"}
    for name in TESTED_FEATURES:
        if not find_unit_conflict(shapes, name, options.group):
            scales[name] = "ratio" if FEATURES[name].is_size else "difference"
    scales |= dict.fromkeys(regions, "difference")
    shapes = shapes.assign(**regions, **{_SHAPE_ROW: np.arange(len(shapes))})
    tables = {"shapes": MeasureTable(shapes, scales, "shape")}
    first_rows = shapes[["movie", "track", _SHAPE_ROW]].drop_duplicates(["movie", "track"])
    if dynamics.skip_reason is None:
        sources = {name: getattr(dynamics, name) for name in ("events", "sectors", "passages")}
        for name, table in ({"tracks": dynamics.tracks} | sources).items():
            scales = {
                measure: "ratio" if family in RATIO_FAMILIES else "difference"
                for family, measures in FAMILIES.items()
                for measure in measures
                if (family if family in sources else "tracks") == name
                and table[measure].notna().any()
            }
            tables[name] = MeasureTable(table.merge(first_rows), scales, "dynamics")
    if turns.model is not None:
        scales = {name: "difference" for name in _TURN_RATES if turns.tracks[name].notna().any()}
        tables["turns"] = MeasureTable(turns.tracks.merge(first_rows), scales, "turns")
    return tables


def _select_rows(table: pd.DataFrame, shape_rows: np.ndarray) -> pd.DataFrame:
    return table[table[_SHAPE_ROW].isin(shape_rows)].reset_index(drop=True)


def _compare_strata(
    result: DesignAnalysis,
    by: str,
    tables: dict[str, MeasureTable],
    nodes: np.ndarray,
    pooled: tuple[ConditionComparison, Dynamics, TurnAnalysis],
    compare_shapes: ShapeComparer,
) -> DesignAnalysis:
    comparison, dynamics, _ = pooled
    options, treatments = comparison.options, result.treatments
    group, labels = options.group, tables["shapes"].table[by]
    tables = {
        name: item._replace(
            table=rename_groups(item.table, group, treatments).assign(
                **{by: labels.array.take(item.table[_SHAPE_ROW].to_numpy())}
            )
        )
        for name, item in tables.items()
    }
    shapes = tables["shapes"].table
    names = list_labels(shapes[group])
    options = options.model_copy(update={"control": treatments.get(options.control or "")})
    strata, skipped, track_chunks = {}, [], []
    for name, rows in split_strata(shapes, by, group).items():
        subsets = {key: _select_rows(item.table, rows) for key, item in tables.items()}
        stratum_options = select_stratum_options(subsets["shapes"], options, names)
        if stratum_options is None:
            skipped.append(name)
            continue
        stratum = compare_shapes(subsets["shapes"], nodes[rows], stratum_options)
        if stratum.overall.empty:
            skipped.append(name)
            continue
        # A region has one description, from the shapes of all strata.
        if len(comparison.region_profiles):
            stratum = replace(stratum, region_profiles=comparison.region_profiles)
        strata[name] = stratum
        if "tracks" in subsets and select_stratum_options(
            subsets["tracks"], stratum_options, names
        ):
            table = compare_dynamics(
                subsets["tracks"],
                {key: subsets[key] for key in FAMILIES if key in subsets},
                stratum_options,
                dynamics.noise_warning,
            )
            track_chunks.append(table.assign(stratum=name, kind="dynamics"))
        if "turns" in subsets and select_stratum_options(subsets["turns"], stratum_options, names):
            table = compare_turn_rates(subsets["turns"], _TURN_RATES, stratum_options)
            track_chunks.append(table.assign(stratum=name, kind="turns"))
    result = replace(
        result,
        strata=strata,
        skipped_strata=skipped,
        unassigned_count=int(labels.isna().sum()),
        overall=concat_nonempty([s.overall.assign(stratum=name) for name, s in strata.items()]),
        comparisons=concat_nonempty([s.comparisons.assign(stratum=n) for n, s in strata.items()]),
        track_comparisons=concat_nonempty(track_chunks),
    )
    chunks = [
        compute_interactions(table, scales, by, options).assign(topic=topic)
        for table, scales, topic in tables.values()
        if len(strata) > 1 and table[by].notna().any()
    ]
    sources = [result.overall, result.comparisons, result.track_comparisons]
    return replace(result, interactions=_label_tests(chunks, "interaction", sources))


def _fit_trends(
    result: DesignAnalysis,
    column: str,
    tables: dict[str, MeasureTable],
    nodes: np.ndarray,
    pooled: tuple[ConditionComparison, Dynamics, TurnAnalysis],
    reflection: bool,
) -> DesignAnalysis:
    comparison, dynamics, _ = pooled
    shapes, options = tables["shapes"].table, comparison.options
    doses, dose_unit = parse_doses(shapes, column)
    by = None if result.by == column else result.by
    series = _split_series(shapes, doses, by, options.group, result.treatments)
    axes = {name: DoseAxis.from_doses(doses[rows]) for name, rows in series.items()}
    validate_dose_count(max(axes.values(), key=lambda axis: len(axis.doses)), column)
    fits, paths, averages = [], [], []
    for name, rows in series.items():
        if len((axis := axes[name]).doses) < MIN_DOSE_COUNT:
            continue
        for table, scales, topic in tables.values():
            if len(subset := _select_rows(table, rows)):
                trends = compute_trends(subset, scales, doses[subset[_SHAPE_ROW]], axis, options)
                fits.append([item.assign(stratum=name, topic=topic) for item in trends])
        subset = shapes.iloc[rows]
        design, level_of_unit = build_dose_design(subset, doses[rows], axis, options)
        coordinates = subset.filter(regex=r"^dc\d+$")
        unit_means = pd.DataFrame(
            {c: design.compute_unit_means(coordinates[c].to_numpy(float))[0] for c in coordinates}
        )
        path = unit_means.groupby(level_of_unit).mean()
        paths.append(path.assign(stratum=name, dose=axis.doses, position=axis.positions))
        samples = [sample_rows(rows[doses[rows] == d], _MAX_AVERAGED_SHAPES) for d in axis.doses]
        levels = np.repeat(np.arange(len(samples)), list(map(len, samples)))
        averages.append(mean_nodes(nodes[np.concatenate(samples)], levels, reflection=reflection))
    tests, points, curves = zip(*fits, strict=True)
    sources = [comparison.overall, comparison.comparisons, dynamics.comparisons]
    if by:
        sources = [result.overall, result.comparisons, result.track_comparisons]
    return replace(
        result,
        trend=column,
        dose_unit=dose_unit,
        trends=_label_tests(tests, "trend", sources).assign(dose_unit=dose_unit),
        trend_points=concat_nonempty(points),
        trend_curves=concat_nonempty(curves),
        path=concat_nonempty(paths),
        path_averages=np.concatenate(averages),
    )


def _split_series(
    shapes: pd.DataFrame, doses: np.ndarray, by: str | None, group: str, treatments: dict[str, str]
) -> dict[str, np.ndarray]:
    """Return the rows of each dose series: a stratum, or a group if groups share nonzero doses.

    Rows of a stratum or group that has only the dose 0 are the control of those that lack it.
    """

    def share_controls(subsets: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        controls = [rows for rows in subsets.values() if not doses[rows].any()]
        return {
            name: rows if 0 in doses[rows] else np.sort(np.concatenate([rows, *controls]))
            for name, rows in subsets.items()
            if doses[rows].any()
        }

    has_dose, series = np.isfinite(doses), {}
    strata = split_strata(shapes, by, group) if by else {"": np.arange(len(shapes))}
    strata = share_controls({name: rows[has_dose[rows]] for name, rows in strata.items()})
    labels = format_group_names(shapes[group])
    for name, rows in strata.items():
        pairs = pd.DataFrame({"dose": doses[rows], "group": labels.array[rows]})
        distinct = pairs[pairs["dose"] != 0].drop_duplicates().dropna()
        # "300 nM" and "0.3 µM" are two labels, but each has one dose.
        if distinct["dose"].is_unique or (
            distinct["group"].is_unique and distinct["dose"].duplicated().mean() < 1 / 3
        ):
            series[name] = rows
            continue
        groups = {str(key): rows[i] for key, i in pairs.groupby("group").indices.items()}
        for key, group_rows in share_controls(groups).items():
            series[", ".join(filter(None, [name, treatments.get(key, key)]))] = group_rows
    return series or {"": np.flatnonzero(has_dose)}


def _label_tests(
    chunks: Sequence[pd.DataFrame], test_set: TestSet, sources: Sequence[pd.DataFrame]
) -> pd.DataFrame:
    """Add the columns for `adjust_tables`. A value that is an artefact in ``sources`` stays one."""
    if (table := concat_nonempty(chunks)).empty:
        return table
    artefacts = {
        row.get("value", MIX): row["artefact"]
        for source in sources
        for row in source.to_dict("records")
        if row["artefact"]
    }
    return table.assign(
        test_set=np.where(table["value"] == MIX, "mix", test_set),
        artefact=[artefacts.get(value, "") for value in table["value"]],
        note=[ARTEFACT_NOTES[artefacts[v]] if v in artefacts else "" for v in table["value"]],
    )
