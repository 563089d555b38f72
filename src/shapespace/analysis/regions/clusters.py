"""Clusters of shapes: exemplars, their hierarchy, and the assignment of new shapes."""

import warnings
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy.cluster.hierarchy import leaves_list, linkage
from scipy.spatial.distance import squareform

from shapespace.analysis.regions.affinity_propagation import find_exemplars, find_rare_exemplars
from shapespace.analysis.regions.geometric import validate_outline_coordinates
from shapespace.core.errors import InputError
from shapespace.distance.neighbours import find_neighbours
from shapespace.distance.pairwise import sample_distances
from shapespace.distance.tiles import Metric, RowTiles, ShapeBlocks, get_metric
from shapespace.embedding.affinity import MAX_DUPLICATE_DISTANCE, compute_affinity
from shapespace.embedding.landmarks import sample_landmarks
from shapespace.outlines.outlines import Outlines

_RELATIVE_PREFERENCE = 0.001  # times the median similarity


@dataclass(frozen=True, eq=False)
class ExemplarHierarchy:
    """The Ward linkage of the exemplars, with optimal leaf ordering."""

    linkage: np.ndarray  # (n_exemplars − 1, 4), in SciPy's format

    @classmethod
    def from_dissimilarities(cls, dissimilarities: np.ndarray) -> Self:
        """Build the hierarchy from a matrix of shape (n_exemplars, n_exemplars)."""
        if len(dissimilarities) == 1:
            return cls(np.empty((0, 4)))
        condensed = squareform(dissimilarities, checks=False)
        return cls(linkage(condensed, "ward", optimal_ordering=True))

    def __len__(self) -> int:
        return len(self.linkage) + 1

    @property
    def order(self) -> np.ndarray:
        """The exemplar indices in leaf order, in which similar exemplars are adjacent."""
        return np.asarray(leaves_list(self.linkage)) if len(self) > 1 else np.zeros(1, np.intp)

    def renumber_leaves(self) -> Self:
        """Return the same hierarchy for exemplars that have been sorted by `order`."""
        new_indices = np.concatenate([np.argsort(self.order), len(self) + np.arange(len(self) - 1)])
        children = new_indices[self.linkage[:, :2].astype(int)]
        return type(self)(np.hstack([children, self.linkage[:, 2:]]))

    def cut(self, n_clusters: int) -> np.ndarray:
        """Return each exemplar's cluster, numbered from 1 to ``n_clusters`` in leaf order."""
        if not 1 <= n_clusters <= len(self):
            raise InputError(
                f"The number of clusters must be from 1 to {len(self)}, the number of exemplars, "
                f"not {n_clusters}."
            )
        # Cutting by merge rank, not by height, gives n_clusters even where heights are tied.
        first_leaves = np.argsort(self.order).tolist()
        starts_cluster = np.zeros(len(self), np.int64)
        for merge_index, (left, right) in enumerate(self.linkage[:, :2].astype(int)):
            first_leaves.append(first_leaves[left])
            starts_cluster[first_leaves[right]] = merge_index >= len(self) - n_clusters
        labels: np.ndarray = 1 + starts_cluster.cumsum()[first_leaves[: len(self)]]
        return labels


@dataclass(frozen=True, eq=False)
class AffinityClusters:
    """The result of `affinity_clusters`.

    Attributes
    ----------
    exemplars : numpy.ndarray, shape (n_exemplars,)
        The exemplars' row indices, ascending.
    exemplar_of : numpy.ndarray, shape (n_shapes,)
        The row index of each shape's nearest exemplar.
    hierarchy : ExemplarHierarchy
        The dendrogram, whose leaves are indices into ``exemplars``.
    converged : bool
        Whether affinity propagation converged.
    iterations : int
        The number of iterations that it ran.
    n_clustered : int
        The size of the sample that it ran on.
    """

    exemplars: np.ndarray
    exemplar_of: np.ndarray
    hierarchy: ExemplarHierarchy
    converged: bool
    iterations: int
    n_clustered: int

    @property
    def ordered_exemplars(self) -> np.ndarray:
        """The exemplars' row indices in leaf order."""
        rows: np.ndarray = self.exemplars[self.hierarchy.order]
        return rows

    def cut(self, n_clusters: int = 4) -> np.ndarray:
        """Return each shape's cluster, numbered from 1 to ``n_clusters`` in leaf order."""
        return self.hierarchy.cut(n_clusters)[np.searchsorted(self.exemplars, self.exemplar_of)]


def affinity_clusters(
    outlines: Outlines,
    *,
    metric: str = "bam",
    reflection: bool = False,
    sample: int | None = 40_000,
    random_state: int = 0,
) -> AffinityClusters:
    """Find exemplars by affinity propagation, and link them by Ward's method.

    Similarity is W = exp(−d² / 2d̄²), where d̄ is the mean distance. The preference is 0.001 times
    the median of W, and the damping is 0.9. The dissimilarity of two exemplars is 1 minus the
    correlation of their similarities to all shapes. No matrix of all pairs is allocated.

    Parameters
    ----------
    outlines : Outlines
        At least 2 shapes.
    metric : {"bam", "elastic"}
        The distance between outlines, as in `pairwise_distances`.
    reflection : bool
        Whether a shape and its mirror image are identical.
    sample : int or None
        Select the exemplars from at most this many shapes, favouring outliers. Above it, time is
        linear in the number of shapes, not quadratic. None uses all shapes.
    random_state : int
        The seed of the sample, and of the noise that breaks ties.

    Returns
    -------
    AffinityClusters
        The exemplars, each shape's nearest exemplar, and the hierarchy.

    Raises
    ------
    InputError
        If ``outlines`` or ``sample`` has fewer than 2 shapes, or memory is too low.

    Warns
    -----
    RuntimeWarning
        If affinity propagation does not converge.
    """
    clusters = _cluster_nodes(get_metric(metric, reflection), outlines.nodes, sample, random_state)
    if not clusters.converged:
        warnings.warn(
            f"Affinity propagation did not converge in {clusters.iterations:,} iterations, so the "
            "exemplars are its last estimate. Check that another random_state gives similar ones.",
            RuntimeWarning,
            stacklevel=2,
        )
    return clusters


def _cluster_nodes(
    metric: Metric, nodes: np.ndarray, sample_size: int | None, random_state: int
) -> AffinityClusters:
    """Implement `affinity_clusters`, without its warning."""
    if len(nodes) < 2:
        raise InputError(f"Clustering needs at least 2 shapes, not {len(nodes)}.")
    if sample_size is not None and sample_size < 2:
        raise InputError(f"sample must be at least 2 shapes, not {sample_size}.")
    rng = np.random.default_rng(random_state)
    distances = sample_distances(metric, nodes, rng)
    bandwidth = max(float(distances.mean()), MAX_DUPLICATE_DISTANCE) ** 2
    preference = _RELATIVE_PREFERENCE * float(np.median(compute_affinity(distances, bandwidth)))
    rows = sample_landmarks(metric, nodes, sample_size or len(nodes), rng)[0]
    is_sampled = len(rows) < len(nodes)

    search = find_exemplars(
        metric, nodes[rows] if is_sampled else nodes, bandwidth, preference, rng
    )
    exemplars = rows[search.exemplars]
    if is_sampled:
        # A rare class gets an exemplar if it would get one in a sample of ten times the size.
        cost = (1 - preference) * max(1, len(nodes) / (10 * len(rows)))
        rare_exemplars = find_rare_exemplars(metric, nodes, exemplars, bandwidth, cost, rng)
        exemplars = np.union1d(exemplars, rare_exemplars)
    nearest_indices, dissimilarities = _compare_with_exemplars(metric, nodes, exemplars, bandwidth)
    return AffinityClusters(
        exemplars,
        exemplars[nearest_indices],
        ExemplarHierarchy.from_dissimilarities(dissimilarities),
        search.converged,
        search.iterations,
        n_clustered=len(rows),
    )


def _compare_with_exemplars(
    metric: Metric, nodes: np.ndarray, exemplars: np.ndarray, bandwidth: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return each shape's nearest index into ``exemplars``, and their dissimilarity matrix.

    Both come from one pass over the distances between shapes and exemplars.
    """
    nearest_indices = np.empty(len(nodes), np.intp)

    def process_row_block(rows: slice, tiles: RowTiles) -> np.ndarray:
        distances = np.hstack([tile for _, tile in tiles])
        nearest_indices[rows] = distances.argmin(axis=1)
        similarities = compute_affinity(distances.astype(float), bandwidth)
        return np.vstack([similarities.sum(axis=0), similarities.T @ similarities])

    blocks = ShapeBlocks.from_nodes(metric, nodes[exemplars])
    moments = np.zeros((len(exemplars) + 1, len(exemplars)))
    step = "Comparing shapes with exemplars"
    for block_moments in blocks.map_row_blocks(nodes, process_row_block, step=step):
        moments += block_moments
    nearest_indices[exemplars] = np.arange(len(exemplars))
    sums, gram = moments[0], moments[1:]
    scatter = gram - np.outer(sums, sums) / len(nodes)
    norms = np.sqrt(np.maximum(np.diag(scatter), 1e-12))
    return nearest_indices, np.clip(1 - scatter / np.outer(norms, norms), 0, 2)


@dataclass(frozen=True, eq=False)
class ClusterRegions:
    """Clusters as regions of a map: a shape is in the cluster of its nearest exemplar.

    Create one with `fit`, or take it from ``find_regions(...).clusters``.

    Attributes
    ----------
    nodes : numpy.ndarray, shape (n_exemplars, 512)
        A copy of the exemplars' outlines, in leaf order.
    coordinates : numpy.ndarray, shape (n_exemplars, n_coordinates)
        The exemplars' map coordinates.
    shape_ids : numpy.ndarray, shape (n_exemplars,)
        The exemplars' ``shape_id``.
    hierarchy : ExemplarHierarchy
        The dendrogram of the exemplars.
    n_clusters : int
        The number of clusters into which ``hierarchy`` is cut.
    metric : str
        The distance between outlines.
    reflection : bool
        Whether a shape and its mirror image are identical.
    converged : bool
        Whether affinity propagation converged.
    n_clustered : int
        The size of the sample that it ran on.
    """

    nodes: np.ndarray
    coordinates: np.ndarray
    shape_ids: np.ndarray
    hierarchy: ExemplarHierarchy
    n_clusters: int
    metric: str
    reflection: bool
    converged: bool
    n_clustered: int

    @classmethod
    def fit(
        cls,
        outlines: Outlines,
        coordinates: ArrayLike,
        n_clusters: int = 4,
        *,
        metric: str = "bam",
        reflection: bool = False,
        sample: int | None = None,
        random_state: int = 0,
    ) -> Self:
        """Cluster ``outlines`` as `affinity_clusters` does, and store the exemplars.

        Parameters
        ----------
        outlines : Outlines
            At least 2 shapes.
        coordinates : array_like, shape (n_shapes, n_coordinates)
            Their map coordinates, which are stored for plots and do not affect the clusters.
        n_clusters : int
            The number of clusters. It is limited to the number of exemplars.
        metric, reflection, sample, random_state
            As in `affinity_clusters`.

        Returns
        -------
        ClusterRegions

        Raises
        ------
        InputError
            If ``coordinates`` does not match ``outlines``, or as in `affinity_clusters`.
        """
        clusters = _cluster_nodes(
            get_metric(metric, reflection), outlines.nodes, sample, random_state
        )
        rows = clusters.ordered_exemplars
        return cls(
            nodes=np.array(outlines.nodes[rows]),
            coordinates=validate_outline_coordinates(outlines, coordinates)[rows],
            shape_ids=outlines.table["shape_id"].to_numpy()[rows],
            hierarchy=clusters.hierarchy.renumber_leaves(),
            n_clusters=1,
            metric=metric,
            reflection=reflection,
            converged=clusters.converged,
            n_clustered=clusters.n_clustered,
        ).cut(min(n_clusters, len(rows)))

    @property
    def names(self) -> list[str]:
        """The names of clusters 1, 2, …."""
        return [f"Cluster {k + 1}" for k in range(self.n_clusters)]

    @property
    def exemplar_clusters(self) -> np.ndarray:
        """Each exemplar's cluster, numbered from 1, shape (n_exemplars,)."""
        return self.hierarchy.cut(self.n_clusters)

    def cut(self, n_clusters: int) -> Self:
        """Cut the same hierarchy into another number of clusters.

        Parameters
        ----------
        n_clusters : int
            From 1 to the number of exemplars.

        Returns
        -------
        ClusterRegions

        Raises
        ------
        InputError
            If ``n_clusters`` is out of range.
        """
        return replace(self, n_clusters=int(self.hierarchy.cut(n_clusters).max()))

    def assign_exemplars(self, outlines: Outlines) -> np.ndarray:
        """Find each shape's nearest exemplar.

        Parameters
        ----------
        outlines : Outlines
            Any number of shapes.

        Returns
        -------
        numpy.ndarray of int, shape (n_shapes,)
            Exemplars numbered from 1 in leaf order.
        """
        metric = get_metric(self.metric, self.reflection)
        step = "Assigning shapes to clusters"
        nearest = find_neighbours(metric, outlines.nodes, self.nodes, 1, step=step)
        exemplar_numbers: np.ndarray = nearest.rows[:, 0] + 1
        return exemplar_numbers

    def assign(self, outlines: Outlines, coordinates: ArrayLike) -> np.ndarray:
        """Find each shape's cluster.

        Parameters
        ----------
        outlines : Outlines
            Any number of shapes.
        coordinates : array_like
            Ignored.

        Returns
        -------
        numpy.ndarray of int, shape (n_shapes,)
            Clusters numbered from 1 in leaf order.
        """
        cluster_numbers: np.ndarray = self.exemplar_clusters[self.assign_exemplars(outlines) - 1]
        return cluster_numbers
