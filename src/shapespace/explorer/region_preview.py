"""Data of the Regions view: partitions of the map under settings that are not saved."""

from typing import Literal, NamedTuple, TypedDict

import numpy as np

from shapespace.analysis.regions.geometric import GridRegions
from shapespace.analysis.regions.som import SomRegions
from shapespace.distance.alignment import mean_nodes
from shapespace.explorer.graphics import Icon, create_icons
from shapespace.explorer.map_data import (
    CategoryLegend,
    EncodedColumn,
    encode_categories,
    get_group_column,
    project_coordinates,
    sample_displayed_rows,
)
from shapespace.explorer.session import Session
from shapespace.settings import RegionOptions
from shapespace.study.study import Study

PartitionMethod = Literal["grid", "som", "clusters"]


class DendrogramData(TypedDict):
    """The hierarchy of the exemplars, which are numbered in leaf order."""

    merges: np.ndarray  # (n_exemplars - 1, 3): left child, right child, distance
    leaf_clusters: np.ndarray  # (n_exemplars,), counted from 0
    outlines: list[Icon]


class PartitionPreview(TypedDict):
    """A partition of the map. Unless noted, each field has one element per region."""

    names: list[str]
    shape_counts: np.ndarray
    mean_outlines: list[Icon]
    centroids: np.ndarray  # (n_regions, 2), on coordinates 1 and 2
    groups: CategoryLegend
    group_counts: np.ndarray  # (n_regions, n_groups)
    codes: np.ndarray  # the region of each displayed point, counted from 0
    grid_edges: tuple[np.ndarray, np.ndarray] | None  # along coordinates 1 and 2
    dendrogram: DendrogramData | None


class _Partition(NamedTuple):
    labels: np.ndarray  # (n_shapes,), counted from 1
    names: list[str]
    grid_edges: tuple[np.ndarray, np.ndarray] | None = None
    dendrogram: DendrogramData | None = None


def preview_partition(
    session: Session, study: Study, method: PartitionMethod, settings: dict[str, int]
) -> PartitionPreview:
    """Return the partition that ``study.update(**settings)`` would give, without saving it."""
    options = study.settings.replace(**settings).select(RegionOptions)
    groups = encode_categories(session, get_group_column(study))
    compute_partition = {"grid": _fit_grid, "som": _fit_som, "clusters": _cut_clusters}[method]
    return session.get_cached(
        (method, options),
        lambda study: _summarise_partition(study, compute_partition(study, options), groups),
    )


def _summarise_partition(
    study: Study, partition: _Partition, groups: EncodedColumn[CategoryLegend]
) -> PartitionPreview:
    codes = partition.labels - 1
    region_count, group_count = len(partition.names), len(groups.legend["names"])
    means = mean_nodes(
        study.outlines.nodes, codes, reflection=study.settings.reflection, n_labels=region_count
    )
    pair_codes = codes * group_count + groups.codes
    group_counts = np.bincount(pair_codes, minlength=region_count * group_count)
    shape_counts = np.bincount(codes, minlength=region_count)
    points = project_coordinates(study).points
    coordinate_sums = np.array([np.bincount(codes, values, region_count) for values in points.T])
    return PartitionPreview(
        names=partition.names,
        shape_counts=shape_counts,
        mean_outlines=create_icons(means),
        centroids=(coordinate_sums / np.maximum(shape_counts, 1)).T,
        groups=groups.legend,
        group_counts=group_counts.reshape(region_count, group_count),
        codes=codes[sample_displayed_rows(study)],
        grid_edges=partition.grid_edges,
        dendrogram=partition.dendrogram,
    )


def _fit_grid(study: Study, options: RegionOptions) -> _Partition:
    grid, size = study.partition.grid, (options.grid_columns, options.grid_rows)
    if size != (study.settings.grid_columns, study.settings.grid_rows):
        grid = GridRegions.fit(study.coordinates, *size)
    labels = grid.assign(study.outlines, study.coordinates)
    return _Partition(labels, grid.names, grid_edges=(grid.column_edges, grid.row_edges))


def _fit_som(study: Study, options: RegionOptions) -> _Partition:
    som, size = study.partition.som, (options.som_columns, options.som_rows)
    if size != (study.settings.som_columns, study.settings.som_rows):
        som = SomRegions.fit(study.coordinates, *size, random_state=study.settings.seed)
    return _Partition(som.assign(study.outlines, study.coordinates), som.names)


def _cut_clusters(study: Study, options: RegionOptions) -> _Partition:
    saved_clusters = study.partition.clusters
    clusters = saved_clusters.cut(min(options.clusters, len(saved_clusters.hierarchy)))
    dendrogram = DendrogramData(
        merges=clusters.hierarchy.linkage[:, :3],
        leaf_clusters=clusters.exemplar_clusters - 1,
        outlines=create_icons(clusters.nodes),
    )
    labels = clusters.exemplar_clusters[study.shapes["exemplar"].to_numpy() - 1]
    return _Partition(labels, clusters.names, dendrogram=dendrogram)
