"""The diffusion map from each shape's distances to a few thousand landmarks.

The affinity matrix has a low-rank approximation W ≈ F Λ⁻¹ Fᵀ. F is the product of
W(shapes, landmarks) with the leading eigenvectors of W(landmarks, landmarks), and Λ holds their
eigenvalues. The map then follows from a small eigenproblem, in time and memory that are linear in
the number of shapes.
"""

import numpy as np

from shapespace.distance.neighbours import find_neighbours
from shapespace.distance.tiles import Metric, RowTiles, ShapeBlocks
from shapespace.embedding.affinity import QuantizedDistanceMatrix, compute_affinity
from shapespace.embedding.diffusion import DiffusionMap
from shapespace.embedding.extension import (
    NystromExtension,
    compute_affinity_sums,
    make_bandwidth_error,
)

_PIVOT_COUNT = 32
_EXTRA_RANK = 59  # the rank of the approximation beyond n_components
_ERROR_SAMPLE_SIZE = 128


def solve_landmark_map(
    metric: Metric,
    nodes: np.ndarray,
    n_components: int,
    bandwidth: float,
    n_landmarks: int,
    rng: np.random.Generator,
    *,
    group_codes: np.ndarray | None = None,
    step: str | None = None,
) -> DiffusionMap:
    """Compute the diffusion map of the low-rank affinity matrix. Axis signs are arbitrary.

    ``group_codes`` is passed to `sample_landmarks`.
    """
    rows, sample_weights = sample_landmarks(metric, nodes, n_landmarks, rng, group_codes)
    landmarks = nodes[rows]
    landmark_values, landmark_vectors = _decompose_landmark_affinity(
        metric, landmarks, sample_weights, bandwidth, n_components, rng
    )
    landmark_vectors = landmark_vectors.astype(np.float32)
    landmark_blocks = ShapeBlocks.from_nodes(metric, landmarks)
    factors = compute_affinity_sums(landmark_blocks, landmark_vectors, bandwidth, nodes, step)

    row_sum_coefficients = factors.sum(axis=0) / landmark_values
    row_sums = factors @ row_sum_coefficients
    if not (row_sums > 0).all():
        raise make_bandwidth_error()
    sqrt_row_sums = np.sqrt(row_sums)[:, None]
    factors /= sqrt_row_sums
    # With Q^(−1/2) F = U R and U orthonormal, the operator is U (R Λ⁻¹ Rᵀ) Uᵀ.
    triangular = np.linalg.cholesky(factors.T @ factors, upper=True)
    values, vectors = np.linalg.eigh(triangular / landmark_values @ triangular.T)
    trivial_index = np.abs(vectors.T @ triangular @ row_sum_coefficients).argmax()
    order = np.argsort(-values)
    order = order[order != trivial_index][:n_components]
    coefficients = (
        np.linalg.solve(triangular, vectors[:, order]) * values[order] * np.sqrt(row_sums.sum())
    )
    # With fewer distinct shapes than coordinates, the last coordinates are zero.
    missing_count = n_components - len(order)
    coefficients = np.pad(coefficients, [(0, 0), (0, missing_count)])
    weights = landmark_vectors @ np.column_stack([row_sum_coefficients, coefficients])
    return DiffusionMap(
        coordinates=factors @ coefficients / sqrt_row_sums,
        eigenvalues=np.pad(values[order], (0, missing_count)),
        extension=NystromExtension(landmarks, weights, bandwidth),
        stationary_distribution=row_sums / row_sums.sum(),
        reference_rows=rows,
        sample_weights=sample_weights,
    )


def sample_landmarks(
    metric: Metric,
    nodes: np.ndarray,
    sample_size: int,
    rng: np.random.Generator,
    group_codes: np.ndarray | None = None,
) -> tuple[np.ndarray, np.ndarray]:
    """Draw an importance sample of at most ``sample_size`` shapes.

    Outliers dominate the later coordinates, and a uniform sample would miss them. Half of the
    probability is therefore proportional to the squared distance to the nearest random pivot.
    ``group_codes`` holds each shape's condition, from 0. The smallest condition gets at least a
    fifth of the probability that an equal split would give it.

    Returns
    -------
    rows
        Indices into ``nodes``, ascending.
    sample_weights
        The number of shapes that each sampled shape represents.
    """
    if sample_size >= len(nodes):
        return np.arange(len(nodes)), np.ones(len(nodes))
    pivots = nodes[rng.choice(len(nodes), min(_PIVOT_COUNT, sample_size), replace=False)]
    pivot_distances = find_neighbours(metric, nodes, pivots, 1, step=None).distances[:, 0]
    squared_distances = pivot_distances.astype(float) ** 2
    importance = squared_distances + squared_distances.mean() + 1e-12
    if group_codes is not None:
        group_totals = np.bincount(group_codes, importance)
        importance *= np.maximum(1, group_totals.mean() / 4 / group_totals)[group_codes]
    # Priority sampling: the highest rejected priority gives unbiased weights.
    priorities = importance / (1 - rng.random(len(nodes)))
    order = np.argsort(-priorities)
    rows = np.sort(order[:sample_size])
    return rows, np.maximum(1, priorities[order[sample_size]] / importance[rows])


def _decompose_landmark_affinity(
    metric: Metric,
    landmarks: np.ndarray,
    sample_weights: np.ndarray,
    bandwidth: float,
    n_components: int,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Return Λ and V with VᵀWV = Λ: the dominant eigenpairs of the weighted landmark affinity.

    Uses randomized subspace iteration. BAM is not Euclidean, so some eigenvalues are negative.
    """
    matrix = QuantizedDistanceMatrix(metric, landmarks)
    multiply_by_affinity = matrix.make_affinity_product(bandwidth)
    sqrt_weights = np.sqrt(sample_weights)[:, None]
    rank = n_components + _EXTRA_RANK
    products = np.hstack([sqrt_weights, rng.standard_normal((len(landmarks), rank + rank // 4))])
    for _ in range(4):
        basis = np.linalg.qr(products)[0]
        products = sqrt_weights * multiply_by_affinity(sqrt_weights * basis)
    values, rotation = np.linalg.eigh((basis.T @ products + products.T @ basis) / 2)
    dominant = np.argsort(-np.abs(values))[:rank]
    # Smaller eigenvalues are rounding error, which division by them would amplify.
    dominant = dominant[np.abs(values[dominant]) > 1e-7 * np.abs(values).max()]
    return values[dominant], sqrt_weights * basis @ rotation[:, dominant]


def estimate_landmark_error(
    metric: Metric, nodes: np.ndarray, diffusion_map: DiffusionMap, rng: np.random.Generator
) -> np.ndarray:
    """Estimate each coordinate's RMS error against the exact map, as a fraction of its SD.

    The exact operator is applied to the approximate eigenvectors on a sample of shapes. The
    residual is the error of the coordinates. Its projection on another coordinate, divided by the
    difference between the two eigenvalues, gives the angle by which those axes are rotated.
    """
    eigenvalues, distribution = diffusion_map.eigenvalues, diffusion_map.stationary_distribution
    divisors = np.where(eigenvalues == 0, np.inf, eigenvalues)
    eigenvectors = diffusion_map.coordinates / divisors
    # The error is concentrated in outliers, so they are oversampled and downweighted.
    probabilities = distribution * (eigenvectors.shape[1] + np.square(eigenvectors).sum(axis=1))
    probabilities /= probabilities.sum()
    sample = rng.choice(len(nodes), _ERROR_SAMPLE_SIZE, p=probabilities)
    sample_weights = distribution[sample] / probabilities[sample] / len(sample)

    bandwidth = diffusion_map.extension.bandwidth
    weights = np.column_stack([np.ones(len(nodes)), eigenvectors])

    def sum_row_block(rows: slice, tiles: RowTiles) -> np.ndarray:
        distances = np.hstack([tile for _, tile in tiles])
        block_sums: np.ndarray = (
            compute_affinity(distances.astype(float), bandwidth).T @ weights[rows]
        )
        return block_sums

    sample_blocks = ShapeBlocks.from_nodes(metric, nodes[sample])
    block_sums = sample_blocks.map_row_blocks(nodes, sum_row_block, step="Checking the map")
    sums = np.sum(list(block_sums), axis=0)
    residuals = sums[:, 1:] / sums[:, :1] - diffusion_map.coordinates[sample]
    projections = (sample_weights * eigenvectors[sample].T) @ residuals
    eigengaps = np.abs(np.subtract.outer(eigenvalues, eigenvalues))
    rotation_sines = np.sin(np.arctan2(2 * np.abs(projections), eigengaps) / 2)
    np.fill_diagonal(rotation_sines, 0)
    errors: np.ndarray = np.sqrt(
        sample_weights @ np.square(residuals / divisors) + np.square(rotation_sines).sum(axis=0)
    )
    return errors
