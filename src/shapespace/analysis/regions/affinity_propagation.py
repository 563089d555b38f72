"""Exemplar selection by affinity propagation (Frey and Dueck, 2007) on a nearest-neighbour graph.

scikit-learn's implementation needs several dense matrices of all pairs. This one needs none.
"""

from typing import NamedTuple

import numpy as np

from shapespace.core.kernels import kernel
from shapespace.core.parallel import map_tasks, split_range
from shapespace.core.resources import require_memory
from shapespace.distance.neighbours import find_neighbours
from shapespace.distance.pairwise import fill_distance_matrix
from shapespace.distance.tiles import Metric, ShapeBlocks
from shapespace.embedding.affinity import compute_affinity

MAX_ITERATIONS = 1000
_STABLE_ITERATIONS = 100
_DAMPING = np.float32(0.9)
_UPDATE_RATE = np.float32(1) - _DAMPING
_MIN_NEIGHBOURS = 256
_MAX_NEIGHBOURS = 512
_BYTES_PER_EDGE = 48
_EDGES_PER_TASK = 2_500_000  # several milliseconds, so that thread overhead is negligible
_CANDIDATE_EXEMPLARS = 8  # per shape, when pruning
_OUTLIER_FRACTION = 0.02  # of all shapes: those that are searched for rare classes
_MAX_OUTLIERS = 2000


class ExemplarSearch(NamedTuple):
    """The exemplars, and the convergence of the message passing."""

    exemplars: np.ndarray  # row indices, ascending
    converged: bool
    iterations: int


def find_exemplars(
    metric: Metric, nodes: np.ndarray, bandwidth: float, preference: float, rng: np.random.Generator
) -> ExemplarSearch:
    """Run affinity propagation, prune redundant exemplars, and return each cluster's medoid.

    Similarity is `compute_affinity` at ``bandwidth``. ``preference`` is each shape's similarity to
    itself, so an exemplar costs ``1 - preference``.
    """
    # Clusters grow with the number of shapes, and converge slowly if they exceed the graph degree.
    degree = min(int(np.clip(len(nodes) // 32, _MIN_NEIGHBOURS, _MAX_NEIGHBOURS)), len(nodes) - 1)
    require_memory(
        _BYTES_PER_EDGE * degree * len(nodes),
        f"Clustering {len(nodes):,} shapes",
        "Choose the exemplars from a sample of a few thousand.",
    )
    graph = find_neighbours(metric, nodes, None, degree)
    search = _pass_messages(
        graph.rows, compute_affinity(graph.distances, bandwidth), preference, rng
    )
    del graph  # release its memory before the next neighbour search
    labels = _assign_to_pruned_exemplars(metric, nodes, search.exemplars, bandwidth, 1 - preference)
    return search._replace(exemplars=_find_medoids(metric, nodes, labels, bandwidth))


def _pass_messages(
    neighbours: np.ndarray, similarities: np.ndarray, preference: float, rng: np.random.Generator
) -> ExemplarSearch:
    """Find the exemplars, where shape i can select itself or one of ``neighbours[i]``.

    Both arrays have shape (n_shapes, degree). Each row of ``similarities`` must be descending.
    """
    shape_count = len(neighbours)
    # Edge 0 of each shape is its self-loop.
    targets = np.column_stack([np.arange(shape_count), neighbours]).astype(np.uint32)
    scores = np.column_stack([np.full(shape_count, preference, np.float32), similarities])
    # The noise breaks ties between duplicate shapes, whose messages would otherwise oscillate.
    scores += np.float32(1e-6) * rng.random(scores.shape, np.float32)
    responsibilities, availabilities = np.zeros_like(scores), np.zeros_like(scores)
    column_sums = np.zeros(shape_count, np.float32)
    row_slices = split_range(shape_count, max(1, _EDGES_PER_TASK // scores.shape[1]))

    def update_rows(rows: slice) -> np.ndarray:
        return _update_messages(
            targets[rows], scores[rows], responsibilities[rows], availabilities[rows], column_sums
        )

    is_exemplar, stable_count = np.zeros(shape_count, bool), 0
    for iteration in range(1, MAX_ITERATIONS + 1):
        column_sums = np.sum(list(map_tasks(update_rows, row_slices)), axis=0)
        self_responsibilities = responsibilities[:, 0]
        # `_update_messages` updates availabilities in the next iteration, so anticipate that here.
        beliefs = (
            self_responsibilities
            + _DAMPING * availabilities[:, 0]
            + _UPDATE_RATE * (column_sums - self_responsibilities)
        )
        stable_count = stable_count + 1 if np.array_equal(is_exemplar, beliefs > 0) else 1
        is_exemplar = beliefs > 0
        if stable_count >= _STABLE_ITERATIONS and is_exemplar.any():
            return ExemplarSearch(np.flatnonzero(is_exemplar), True, iteration)
    is_exemplar[beliefs.argmax()] = True
    return ExemplarSearch(np.flatnonzero(is_exemplar), False, MAX_ITERATIONS)


@kernel
def _update_messages(
    targets: np.ndarray,
    scores: np.ndarray,
    responsibilities: np.ndarray,
    availabilities: np.ndarray,
    column_sums: np.ndarray,
) -> np.ndarray:
    """Update the messages of some rows in place, and return their terms of the next column sums.

    ``column_sums[k]`` is r(k,k) + Σᵢ max(0, r(i,k)), the only value of column k that an
    availability depends on. The other arrays have shape (n_rows, 1 + degree).
    """
    partial_sums = np.zeros(len(column_sums), np.float32)
    zero, edge_count = np.float32(0), scores.shape[1]
    target_sums = np.empty(edge_count, np.float32)
    for row in range(len(scores)):
        columns, s, r, a = targets[row], scores[row], responsibilities[row], availabilities[row]
        self_availability = _DAMPING * a[0] + _UPDATE_RATE * (column_sums[columns[0]] - r[0])
        for j in range(edge_count):
            target_sums[j] = column_sums[columns[j]]
        for j in range(edge_count):
            a[j] = _DAMPING * a[j] + _UPDATE_RATE * min(zero, target_sums[j] - max(zero, r[j]))
        a[0] = self_availability

        best, second_best, best_edge = np.float32(-np.inf), np.float32(-np.inf), 0
        for j in range(edge_count):
            # a[j] ≤ 0 for j > 0 and s is descending, so no later edge can exceed second_best.
            if s[j] < second_best:
                break
            value = a[j] + s[j]
            if value > second_best:
                if value > best:
                    best, second_best, best_edge = value, best, j
                else:
                    second_best = value
        best_responsibility = _DAMPING * r[best_edge] + _UPDATE_RATE * (s[best_edge] - second_best)
        for j in range(edge_count):
            r[j] = _DAMPING * r[j] + _UPDATE_RATE * (s[j] - best)
        r[best_edge] = best_responsibility

        partial_sums[columns[0]] += min(zero, r[0])
        positive_stop = 0
        for j in range(edge_count):
            positive_stop = max(positive_stop, j + 1 if r[j] > 0 else 0)
        for j in range(positive_stop):
            if r[j] > 0:
                partial_sums[columns[j]] += r[j]
    return partial_sums


def _assign_to_pruned_exemplars(
    metric: Metric, nodes: np.ndarray, exemplars: np.ndarray, bandwidth: float, exemplar_cost: float
) -> np.ndarray:
    """Return each shape's nearest index into ``exemplars``, among those that raise net similarity.

    In a cluster that is larger than the graph degree, sparse message passing can leave several
    exemplars where dense message passing would leave one.
    """
    is_active = np.ones(len(exemplars), bool)
    while True:
        active_count = int(is_active.sum())
        candidate_count = min(_CANDIDATE_EXEMPLARS, active_count)
        active_nodes = nodes[exemplars[is_active]]
        nearest = find_neighbours(metric, nodes, active_nodes, candidate_count, step=None)
        candidates: np.ndarray = np.flatnonzero(is_active)[nearest.rows]
        similarities = compute_affinity(nearest.distances, bandwidth)
        _prune_exemplars(similarities, candidates, is_active, exemplar_cost)
        if is_active.sum() == active_count:
            return candidates[:, 0]


def _prune_exemplars(
    similarities: np.ndarray, candidates: np.ndarray, is_active: np.ndarray, exemplar_cost: float
) -> None:
    """Greedily clear ``is_active`` where an exemplar's similarity gain is below ``exemplar_cost``.

    ``candidates`` (exemplar indices) and ``similarities`` have shape (n_shapes, n_candidates).
    """
    rows = np.arange(len(candidates))
    while is_active.sum() > 1:
        active_similarities = similarities * is_active[candidates]
        best_columns = active_similarities.argmax(axis=1)
        best = active_similarities[rows, best_columns]
        active_similarities[rows, best_columns] = 0
        margins = best - active_similarities.max(axis=1)
        gains = np.bincount(candidates[rows, best_columns], margins, len(is_active))
        min_gain_index = np.where(is_active, gains, np.inf).argmin()
        if gains[min_gain_index] >= exemplar_cost:
            break
        is_active[min_gain_index] = False


def _find_medoids(
    metric: Metric, nodes: np.ndarray, labels: np.ndarray, bandwidth: float
) -> np.ndarray:
    """Return the sorted rows that maximize the summed similarity within each of ``labels``."""

    def find_medoid(label: int) -> int:
        members = np.flatnonzero(labels == label)
        blocks, sums = ShapeBlocks.from_nodes(metric, nodes[members]), np.zeros(len(members))
        for rows, columns, distances in blocks.map_upper_triangle(lambda *tile: tile):
            similarities = compute_affinity(distances, bandwidth)
            sums[rows] += similarities.sum(axis=1)
            if rows != columns:
                sums[columns] += similarities.sum(axis=0)
        return int(members[sums.argmax()])

    return np.sort(list(map_tasks(find_medoid, np.unique(labels).tolist())))


def find_rare_exemplars(
    metric: Metric,
    nodes: np.ndarray,
    exemplars: np.ndarray,
    bandwidth: float,
    exemplar_cost: float,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return the rows of additional exemplars among the shapes farthest from ``exemplars``.

    A sample can contain too few members of a rare class to give it an exemplar, however large the
    class is. Exemplars are added greedily while their similarity gain exceeds ``exemplar_cost``.
    """
    nearest = find_neighbours(metric, nodes, nodes[exemplars], 1, step=None)
    exemplar_distances = nearest.distances[:, 0]
    outlier_count = int(_OUTLIER_FRACTION * len(nodes)) + 1
    outliers = np.argsort(-exemplar_distances, kind="stable")[:outlier_count]
    rows = np.sort(rng.permutation(outliers)[:_MAX_OUTLIERS])
    distances = np.empty((len(rows), len(rows)), np.float32)
    fill_distance_matrix(distances, metric, nodes[rows])
    similarities = compute_affinity(distances, bandwidth)
    np.fill_diagonal(similarities, 0)
    best_similarities = compute_affinity(exemplar_distances[rows], bandwidth)
    sample_weight = len(outliers) / len(rows)
    selected: list[int] = []
    while True:
        gains = np.maximum(similarities - best_similarities, 0).sum(axis=1) * sample_weight
        if gains[best_index := int(gains.argmax())] <= exemplar_cost:
            return rows[selected]
        selected.append(best_index)
        best_similarities = np.maximum(best_similarities, similarities[best_index])
        best_similarities[best_index] = 1
