"""The regions of a map: fitted once per map, and assigned again whenever its shapes change."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Protocol

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from shapespace.analysis.regions.clusters import ClusterRegions
from shapespace.analysis.regions.geometric import (
    DrawnRegion,
    GridRegions,
    validate_outline_coordinates,
)
from shapespace.analysis.regions.som import SomRegions
from shapespace.core.errors import InputError
from shapespace.distance.alignment import mean_nodes
from shapespace.outlines.outlines import Outlines
from shapespace.settings import RegionOptions


class RegionSet(Protocol):
    """The interface of every kind of region. Each is a frozen dataclass of arrays and scalars."""

    @property
    def names(self) -> list[str]:
        """The names of regions 1, 2, …."""

    def assign(self, outlines: Outlines, coordinates: ArrayLike) -> np.ndarray:
        """Return each shape's region from 1, or 0 for none, independently of the other shapes."""


@dataclass(frozen=True, eq=False)
class FittedRegions:
    """The result of `find_regions`: the three partitions of one map."""

    grid: GridRegions
    som: SomRegions
    clusters: ClusterRegions


@dataclass(frozen=True, eq=False)
class AssignedRegions:
    """The result of `assign_regions`.

    Attributes
    ----------
    fitted : FittedRegions
        The partitions that were assigned.
    drawn_regions : list of DrawnRegion
        The user-defined regions that were assigned.
    columns : pandas.DataFrame
        A row per shape: ``grid_region``, ``som_region``, ``cluster``, ``exemplar``, and a boolean
        ``in_NAME`` per drawn region.
    summary : pandas.DataFrame
        A row per region: ``kind``, ``region``, ``name``, ``shapes`` (a count) and ``share``. The
        kind is a name in ``columns`` other than ``exemplar``, or ``dc1_slice`` or ``dc2_slice``.
    averages : numpy.ndarray, shape (len(summary), 512)
        The nodes of each region's mean shape. NaN for an empty region.
    """

    fitted: FittedRegions
    drawn_regions: list[DrawnRegion]
    columns: pd.DataFrame
    summary: pd.DataFrame
    averages: np.ndarray

    def select_kind(self, kind: str) -> tuple[pd.DataFrame, np.ndarray]:
        """Return the rows of ``summary`` and ``averages`` whose kind is ``kind``."""
        is_selected = (self.summary["kind"] == kind).to_numpy(bool)
        return self.summary[is_selected], self.averages[is_selected]


def find_regions(
    outlines: Outlines,
    coordinates: ArrayLike,
    options: RegionOptions | None = None,
    *,
    metric: str = "bam",
    reflection: bool = False,
    random_state: int = 0,
) -> FittedRegions:
    """Fit the grid, the self-organising map and the clusters.

    Parameters
    ----------
    outlines : Outlines
        At least 2 shapes.
    coordinates : array_like, shape (n_shapes, n_coordinates)
        Their map coordinates.
    options : RegionOptions, optional
        The number of regions of each kind, and the size of the clustering sample.
    metric : {"bam", "elastic"}
        The distance for clustering, as in `pairwise_distances`.
    reflection : bool
        Whether a shape and its mirror image are identical.
    random_state : int
        The seed of the samples for the self-organising map and the clusters.

    Returns
    -------
    FittedRegions
        ``grid``, ``som`` and ``clusters``, for `assign_regions`.

    Raises
    ------
    InputError
        If there are fewer than 2 shapes, or ``coordinates`` lacks a finite row per shape.
    """
    options = options or RegionOptions()
    coordinates = validate_outline_coordinates(outlines, coordinates)
    return FittedRegions(
        GridRegions.fit(coordinates, options.grid_columns, options.grid_rows),
        SomRegions.fit(
            coordinates, options.som_columns, options.som_rows, random_state=random_state
        ),
        ClusterRegions.fit(
            outlines,
            coordinates,
            options.clusters,
            metric=metric,
            reflection=reflection,
            sample=options.cluster_sample,
            random_state=random_state,
        ),
    )


def update_regions(
    fitted: FittedRegions,
    previous_options: RegionOptions,
    options: RegionOptions,
    refit: Callable[[], FittedRegions],
) -> FittedRegions:
    """Return ``fitted`` with only the partitions whose options changed replaced.

    ``refit`` fits all partitions with ``options``, and is called at most once. A new number of
    clusters only cuts the existing hierarchy again.
    """

    def has_changed(*names: str) -> bool:
        return any(getattr(previous_options, name) != getattr(options, name) for name in names)

    refit = cache(refit)
    return FittedRegions(
        refit().grid if has_changed("grid_columns", "grid_rows") else fitted.grid,
        refit().som if has_changed("som_columns", "som_rows") else fitted.som,
        refit().clusters
        if has_changed("cluster_sample")
        else fitted.clusters.cut(min(options.clusters, len(fitted.clusters.nodes))),
    )


def assign_regions(
    fitted: FittedRegions,
    outlines: Outlines,
    coordinates: ArrayLike,
    drawn: Sequence[DrawnRegion] = (),
) -> AssignedRegions:
    """Assign shapes to regions, and compute each region's count and mean shape.

    Parameters
    ----------
    fitted : FittedRegions
        The result of `find_regions` on the same map.
    outlines : Outlines
        Any shapes, not only the fitted ones.
    coordinates : array_like, shape (n_shapes, n_coordinates)
        Their map coordinates.
    drawn : sequence of DrawnRegion
        User-defined regions with unique names.

    Returns
    -------
    AssignedRegions
        ``columns`` has a row per shape; ``summary`` and ``averages`` have a row per region.

    Raises
    ------
    InputError
        If ``coordinates`` lacks a finite row per shape, or two drawn regions have the same name.
    """
    coordinates = validate_outline_coordinates(outlines, coordinates)
    grid, clusters = fitted.grid, fitted.clusters
    if len({region.name for region in drawn}) < len(drawn):
        raise InputError("Two drawn regions have the same name. Rename one of them.")
    exemplar_numbers = clusters.assign_exemplars(outlines)
    columns = {
        "grid_region": grid.assign(outlines, coordinates),
        "som_region": fitted.som.assign(outlines, coordinates),
        "cluster": clusters.exemplar_clusters[exemplar_numbers - 1],
        "exemplar": exemplar_numbers,
    } | {region.column: region.contains(coordinates) for region in drawn}
    dc1_slices, dc2_slices = grid.assign_slices(coordinates)
    labels_by_kind = columns | {"dc1_slice": dc1_slices, "dc2_slice": dc2_slices}
    names_by_kind = {
        "grid_region": grid.names,
        "dc1_slice": [f"Coordinate 1, slice {k + 1}" for k in range(grid.n_columns)],
        "dc2_slice": [f"Coordinate 2, slice {k + 1}" for k in range(grid.n_rows)],
        "som_region": fitted.som.names,
        "cluster": clusters.names,
    } | {region.column: region.names for region in drawn}
    summaries, averages = [], []
    for kind, names in names_by_kind.items():
        labels = labels_by_kind[kind]
        summaries.append(_count_shapes(kind, labels, names))
        averages.append(
            mean_nodes(
                outlines.nodes, labels - 1, reflection=clusters.reflection, n_labels=len(names)
            )
        )
    return AssignedRegions(
        fitted,
        list(drawn),
        pd.DataFrame(columns),
        pd.concat(summaries, ignore_index=True),
        np.concatenate(averages),
    )


def _count_shapes(kind: str, labels: np.ndarray, names: list[str]) -> pd.DataFrame:
    """Return the rows of ``AssignedRegions.summary`` for one kind. Label 0 is in no region."""
    counts = np.bincount(labels, minlength=len(names) + 1)[1:]
    return pd.DataFrame(
        {
            "kind": kind,
            "region": np.arange(len(names)) + 1,
            "name": names,
            "shapes": counts,
            "share": counts / max(len(labels), 1),
        }
    )
