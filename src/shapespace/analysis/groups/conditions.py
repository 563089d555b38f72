"""The comparison of a study's groups: overall, by region and by feature, with batch checks."""

import re
from collections import defaultdict
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from shapespace.analysis.groups.contrasts import (
    Contrast,
    UnitConflict,
    compute_contrasts,
    find_unit_conflict,
    tabulate_contrasts,
)
from shapespace.analysis.groups.design import (
    BATCH_COLUMN_PATTERN,
    ExperimentDesign,
    get_numeric_column,
)
from shapespace.analysis.groups.distributions import compare_distributions
from shapespace.analysis.groups.effects import EffectScale
from shapespace.analysis.groups.multiplicity import TestSet, adjust_tables, mark_artefacts
from shapespace.analysis.groups.resolution import OutlineMeasurer, find_resolution_artefacts
from shapespace.analysis.regions.descriptions import profile_regions
from shapespace.distance.alignment import mean_nodes, sample_rows
from shapespace.outlines.features import FEATURES, measure_features
from shapespace.outlines.outlines import Outlines
from shapespace.settings import ComparisonOptions

TESTED_FEATURES = ("area", "axis_ratio", "solidity", "circularity")
# The values of the column ``kind``: these two, and the keys of NUMBERED_REGION_KINDS.
FEATURE_KIND = "feature"
DRAWN_KIND = "drawn"
# For each column of region numbers, the prefix of its regions' names in exported tables.
NUMBERED_REGION_KINDS = {
    "som_region": "SOM region",
    "cluster": "cluster",
    "grid_region": "grid region",
}
# Clusters and the grid divide the same shapes as the SOM regions, so they test each effect again.
PRIMARY_KINDS = (DRAWN_KIND, "som_region", FEATURE_KIND)
_MAX_AVERAGED_SHAPES = 200  # per region and group, which is sufficient for a figure


class RegionMembership(NamedTuple):
    """The shapes whose entry in ``labels`` equals ``label``."""

    kind: str  # DRAWN_KIND or a key of NUMBERED_REGION_KINDS
    name: str
    labels: np.ndarray  # (n_shapes,)
    label: int

    @property
    def mask(self) -> np.ndarray:
        """Whether each shape is in the region, shape (n_shapes,)."""
        return np.asarray(self.labels == self.label)


@dataclass(frozen=True)
class Confounder:
    """A column in which ``groups`` share no value with ``control``, their reference."""

    column: str
    groups: list[str]
    control: str


@dataclass(frozen=True, eq=False)
class ConditionComparison:
    """The contrasts between groups. With fewer than two groups, only ``variance`` has rows."""

    settings: dict[str, str | None]  # the fields of ComparisonOptions
    groups: list[str]  # the control first
    has_control: bool  # if False, all pairs of groups are compared
    length_unit: str
    overall: pd.DataFrame  # from `compare_distributions`
    # The columns of `compare_groups`, for regions and features.
    comparisons: pd.DataFrame
    unit_conflicts: list[UnitConflict]  # the features that were not compared
    counts: pd.DataFrame  # kind, region, group, shapes, fraction, mean_share
    averages: np.ndarray  # (len(counts), n_nodes): the mean shape of each row of ``counts``
    region_profiles: pd.DataFrame  # from `profile_regions`
    variance: pd.DataFrame  # level, variance, share
    confounders: list[Confounder]
    touching_count: int  # shapes that touch another cell
    # The same rows as ``overall`` and ``comparisons``, without an adjusted p, or none if
    # ``touching_count`` is 0.
    overall_without_touching: pd.DataFrame
    comparisons_without_touching: pd.DataFrame

    @property
    def options(self) -> ComparisonOptions:
        """The options of the comparison."""
        return ComparisonOptions.model_validate(self.settings)


def compare_conditions(
    shapes: pd.DataFrame,
    nodes: np.ndarray,
    options: ComparisonOptions | None = None,
    *,
    reflection: bool = False,
    locate_outlines: OutlineMeasurer | None = None,
) -> ConditionComparison:
    """Compare the groups of ``shapes``, which has one row per row of ``nodes``.

    The group column and ``dc1`` to ``dcK`` are required. Features, ``touching``, ``som_region``,
    ``cluster``, ``grid_region``, boolean ``in_NAME`` columns and batch columns are used if present.
    ``locate_outlines`` returns the coordinates and regions of new outlines. Without it, the bias
    from pixel resolution is estimated for features only.
    """
    options = options or ComparisonOptions()
    design = ExperimentDesign.from_table(shapes, options)
    coordinates = shapes.filter(regex=r"^dc\d+$").to_numpy(float)
    has_contrasts = bool(design.contrasts)
    regions = list_regions(shapes) if has_contrasts else []
    features, unit_conflicts = {}, []
    for name in filter(shapes.__contains__, TESTED_FEATURES if has_contrasts else ()):
        if conflict := find_unit_conflict(shapes, name, options.group):
            # Shape is dimensionless, so the other comparisons remain valid.
            unit_conflicts.append(conflict)
        else:
            features[name] = get_numeric_column(shapes, name)

    def measure_outlines(outlines: Outlines) -> pd.DataFrame:
        table = measure_features(outlines)
        if locate_outlines is None:
            return table
        located = locate_outlines(outlines)
        masks = {region.name: np.zeros(len(table), bool) for region in regions}
        masks |= {region.name: region.mask for region in list_regions(located)}
        return pd.concat([table, located, pd.DataFrame(masks, table.index)], axis=1)

    def compare_rows(row_mask: np.ndarray) -> list[pd.DataFrame]:
        tables = compare_shapes(design, coordinates, regions, features, row_mask, options.test)
        return [table.assign(p_adjusted=np.nan) for table in tables]

    overall, comparisons = _mark_resolution_artefacts(
        compare_rows(np.ones(len(shapes), bool)), design, shapes, nodes, measure_outlines
    )
    overall, comparisons = adjust_tables([overall, comparisons])
    is_touching = np.zeros(len(shapes), bool)
    if "touching" in shapes:
        is_touching = shapes["touching"].to_numpy(bool, na_value=False)
    overall_without_touching, comparisons_without_touching = (
        compare_rows(~is_touching) if is_touching.any() else (overall[:0], comparisons[:0])
    )
    counts, averages = summarise_regions(regions, design, nodes, reflection)
    return ConditionComparison(
        settings=options.model_dump(),
        groups=design.groups,
        has_control=design.has_control,
        length_unit=shapes["length_unit"].iloc[0] if "length_unit" in shapes else "px",
        overall=overall,
        comparisons=comparisons,
        unit_conflicts=unit_conflicts,
        counts=counts,
        averages=averages,
        region_profiles=profile_regions({region.name: region.mask for region in regions}, shapes),
        variance=decompose_variance(shapes, coordinates, options.group),
        confounders=find_confounders(shapes, design, options.group) if has_contrasts else [],
        touching_count=int(is_touching.sum()),
        overall_without_touching=overall_without_touching,
        comparisons_without_touching=comparisons_without_touching,
    )


def compare_shapes(
    design: ExperimentDesign,
    coordinates: np.ndarray,
    regions: list[RegionMembership],
    features: dict[str, np.ndarray],
    row_mask: np.ndarray,
    test: str,
) -> list[pd.DataFrame]:
    """Return the tests of whole distributions and those of single values, for `adjust_tables`."""
    contrasts: list[Contrast] = []
    for region in regions:
        indicator = np.where(row_mask, region.mask, np.nan)
        contrasts += compute_contrasts(design, region.name, indicator, test)
    for name, values in features.items():
        scale: EffectScale = "ratio" if FEATURES[name].is_size else "difference"
        masked_values = np.where(row_mask, values, np.nan)
        contrasts += compute_contrasts(design, name, masked_values, test, scale)
    kind_of_region = {region.name: region.kind for region in regions}
    kinds = [kind_of_region.get(contrast.value, FEATURE_KIND) for contrast in contrasts]
    test_sets: list[TestSet] = ["shape" if kind in PRIMARY_KINDS else "partition" for kind in kinds]
    overall = compare_distributions(design, coordinates, row_mask)
    return [
        overall.assign(test_set="mix", artefact=""),
        tabulate_contrasts(contrasts).assign(
            kind=np.array(kinds, object),
            row_type="shape",
            test_set=np.array(test_sets, object),
            artefact="",
        ),
    ]


def list_regions(shapes: pd.DataFrame) -> list[RegionMembership]:
    """Return every drawn region of ``shapes``, then every non-empty numbered region."""
    regions = []
    for column in shapes.columns:
        if column.startswith("in_") and pd.api.types.is_bool_dtype(shapes[column]):
            name = f"drawn region “{column.removeprefix('in_')}”"
            labels = shapes[column].to_numpy(int, na_value=0)
            regions.append(RegionMembership(DRAWN_KIND, name, labels, 1))
    for kind in filter(shapes.__contains__, NUMBERED_REGION_KINDS):
        labels = shapes[kind].to_numpy(int)
        regions += [
            RegionMembership(kind, f"{NUMBERED_REGION_KINDS[kind]} {label}", labels, label)
            for label in np.unique(labels)
        ]
    return regions


def summarise_regions(
    regions: list[RegionMembership], design: ExperimentDesign, nodes: np.ndarray, reflection: bool
) -> tuple[pd.DataFrame, np.ndarray]:
    """Return a row of counts and a mean shape (NaN if empty) per region and group.

    ``fraction`` pools the group's shapes, whereas ``mean_share`` weights its units equally.
    """
    group_count, group_of_row = len(design.groups), design.group_of_row
    group_sizes = np.bincount(group_of_row)
    weights = design.compute_row_weights() / np.bincount(design.group_of_unit)[group_of_row]
    rows, averages = [], [np.empty((0, nodes.shape[1]), nodes.dtype)]
    for region in regions:
        members = np.flatnonzero(region.mask[design.rows])
        members_by_group = [members[group_of_row[members] == index] for index in range(group_count)]
        for group, indices, size in zip(design.groups, members_by_group, group_sizes, strict=True):
            count, mean_fraction = len(indices), weights[indices].sum()
            rows.append((region.kind, region.name, group, count, count / size, mean_fraction))
        sample = np.concatenate(
            [sample_rows(indices, _MAX_AVERAGED_SHAPES) for indices in members_by_group]
        )
        averages.append(
            mean_nodes(
                nodes[design.rows[sample]],
                group_of_row[sample],
                reflection=reflection,
                n_labels=group_count,
            )
        )
    columns = ["kind", "region", "group", "shapes", "fraction", "mean_share"]
    return pd.DataFrame(rows, columns=columns), np.concatenate(averages)


def decompose_variance(shapes: pd.DataFrame, coordinates: np.ndarray, group: str) -> pd.DataFrame:
    """Split the variance of ``coordinates`` by nested level: ``level``, ``variance``, ``share``.

    A level's component is the variance of its members' means, minus the sampling variance from the
    levels below. The groups' component is the unadjusted variance of their means. A level with one
    member per parent is not identifiable, and its variance is attributed to the level above.
    """
    if shapes[group].isna().all():
        shapes = shapes.assign(**{group: ""})
    design = ExperimentDesign.from_table(shapes, ComparisonOptions(group=group))
    level_names = ["shape", *(level.name for level in design.levels)]
    level_parents = [*(level.parent_indices for level in design.levels), design.group_of_unit]
    means = coordinates[design.rows].T
    sampling_variances, components = np.zeros(len(design.rows)), []
    for name, parents in zip(level_names, level_parents, strict=True):
        child_counts = np.bincount(parents)
        parent_means = np.array([np.bincount(parents, values) for values in means]) / child_counts
        variance = 0.0
        if degrees_of_freedom := len(parents) - len(child_counts):
            expected_squares = (sampling_variances * (1 - 1 / child_counts)[parents]).sum()
            observed_squares = np.square(means - parent_means[:, parents]).sum()
            variance = max(0.0, (observed_squares - expected_squares) / degrees_of_freedom)
            components.append((name, variance))
        means = parent_means
        sampling_variances = np.bincount(parents, sampling_variances + variance) / child_counts**2
    if len(design.groups) > 1:
        components.append((group, means.var(axis=1).sum()))
    table = pd.DataFrame(components[::-1], columns=["level", "variance"])
    return table.assign(share=table["variance"] / (table["variance"].sum() or 1))


def find_confounders(
    shapes: pd.DataFrame, design: ExperimentDesign, group: str
) -> list[Confounder]:
    """Find the groups that share no replicate, batch or pixel size with their reference."""
    group_of_row, confounders = design.group_of_row, []
    for column in shapes.columns.drop(group):
        is_batch_column = re.search(BATCH_COLUMN_PATTERN, column.lower())
        if column not in ("replicate", "pixel_width") and not is_batch_column:
            continue
        codes, labels = pd.factorize(shapes[column].iloc[design.rows])
        has_label = np.zeros((len(design.groups), len(labels) + 1), bool)
        has_label[group_of_row, codes] = True
        has_label = has_label[:, :-1]  # code -1, a missing value, indexed the last column
        has_any_label, confounded_groups = has_label.any(axis=1), defaultdict(list)
        for index, control in design.contrasts:
            overlaps = (has_label[index] & has_label[control]).any()
            if has_any_label[index] and has_any_label[control] and not overlaps:
                confounded_groups[design.groups[control]].append(design.groups[index])
        confounders += [Confounder(column, names, key) for key, names in confounded_groups.items()]
    return confounders


def _mark_resolution_artefacts(
    tables: list[pd.DataFrame],
    design: ExperimentDesign,
    shapes: pd.DataFrame,
    nodes: np.ndarray,
    measure: OutlineMeasurer,
) -> list[pd.DataFrame]:
    """Mark the rows of the result of `compare_shapes` that pixel resolution can explain."""
    overall, comparisons = tables
    if overall.empty:
        return tables
    tests = pd.concat([overall, comparisons] if len(comparisons) else [overall], ignore_index=True)
    tests = tests.reindex(columns=comparisons.columns)
    is_dimensionless = ~tests["value"].isin([name for name in FEATURES if FEATURES[name].is_size])
    tests["p"] = tests["p"].where(is_dimensionless)
    is_artefact = find_resolution_artefacts(tests, design, shapes, nodes, measure)
    masks = np.split(is_artefact, [len(overall)])
    return [
        mark_artefacts(table, mask, "resolution") for table, mask in zip(tables, masks, strict=True)
    ]
