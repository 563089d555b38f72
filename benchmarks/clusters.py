"""Clusters beside scikit-learn, and at the paper's size: python -m benchmarks.clusters"""

import numpy as np
from sklearn.cluster import affinity_propagation

import shapespace as ss
from benchmarks.data import load_real_cells
from benchmarks.maps import PAPER_SIZE
from benchmarks.timing import describe_machine, measure_cost
from shapespace.analysis.regions.clusters import affinity_clusters
from shapespace.analysis.regions.som import SomRegions


def compute_dense_similarities(outlines):
    """Return the paper's similarities, with the preference on the diagonal."""
    distances = ss.pairwise_distances(outlines)
    mean = distances.sum(dtype=float) / (len(distances) * (len(distances) - 1))
    similarities = np.exp(-(distances**2) / np.float32(2 * mean**2))
    np.fill_diagonal(similarities, 0.001 * np.median(similarities))
    return similarities


def assign_exemplars_with_sklearn(similarities):
    exemplars, labels = affinity_propagation(
        similarities,
        preference=similarities[0, 0],
        damping=0.9,
        convergence_iter=100,
        max_iter=1000,
        random_state=0,
    )
    return exemplars[labels]


def compute_loss(similarities, exemplar_of):
    """Return the number of shapes minus the net similarity."""
    return len(exemplar_of) - similarities[np.arange(len(exemplar_of)), exemplar_of].sum()


if __name__ == "__main__":
    print(describe_machine())
    cells = load_real_cells(PAPER_SIZE)
    sample_cells = cells[np.random.default_rng(0).choice(18_000, 3000, replace=False)]
    affinity_clusters(sample_cells[:300])
    full_run = measure_cost(lambda: affinity_clusters(cells))
    print(
        f"{PAPER_SIZE:,} shapes: {full_run.seconds:.1f} s, peak {full_run.peak_gb:.2f} GB, "
        f"{len(full_run.result.exemplars)} exemplars, {full_run.result.iterations} iterations"
    )
    sampled = measure_cost(lambda: affinity_clusters(cells, sample=3000))
    print(f"from a sample of 3,000: {sampled.seconds:.1f} s")
    shapespace_run = measure_cost(lambda: affinity_clusters(sample_cells), repeats=3)
    similarities = compute_dense_similarities(sample_cells)
    peer = measure_cost(lambda: assign_exemplars_with_sklearn(similarities))
    print(
        f"3,000 shapes: {shapespace_run.seconds:.2f} s with distances, loss "
        f"{compute_loss(similarities, shapespace_run.result.exemplar_of):.1f}; "
        f"scikit-learn {peer.seconds:.1f} s "
        f"without, {peer.seconds / shapespace_run.seconds:.0f}× as long, "
        f"loss {compute_loss(similarities, peer.result):.1f}"
    )
    coordinates = ss.ShapeSpace(solver="landmarks").fit_transform(cells)
    for points in coordinates, np.resize(coordinates, (1_000_000, 5)):
        measurement = measure_cost(lambda p=points: SomRegions.fit(p).assign(cells, p), repeats=3)
        print(f"self-organising map of {len(points):,} shapes: {1000 * measurement.seconds:.0f} ms")
