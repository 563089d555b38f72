"""The diffusion map: its solution, the exact solver, and the sign convention of its axes."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from shapespace.distance.pairwise import DISTANCE_STEP, fill_distance_matrix
from shapespace.distance.tiles import Metric, ShapeBlocks
from shapespace.embedding.affinity import MatrixProduct, QuantizedDistanceMatrix, compute_affinity
from shapespace.embedding.extension import (
    NystromExtension,
    compute_affinity_sums,
    make_bandwidth_error,
)
from shapespace.geometry.nodes import NodePolygons
from shapespace.outlines.features import measure_polygon_features

_OVERSAMPLING = 10  # vectors in the eigensolver's block beyond n_components
_WARM_START_SHAPES = 256
_RANDOM_START_VECTORS = 4  # these cover directions that the warm-start sample misses
_MAX_ITERATIONS = 300
_MAX_SUBSPACE_BLOCKS = 12  # the search subspace is restarted at this size
_MAX_SIGN_SAMPLE = 4000
# For coordinates 1 and 2: a feature, and the required sign of its correlation with the coordinate.
_SIGN_CONVENTION = (("radius_ratio", -1), ("solidity", 1))


@dataclass(frozen=True, eq=False)
class DiffusionMap:
    """The output of a solver. q denotes the row sums of the affinity matrix W."""

    coordinates: np.ndarray  # (n_shapes, n_components): λₖψₖ
    eigenvalues: np.ndarray  # (n_components,): λₖ
    extension: NystromExtension
    stationary_distribution: np.ndarray  # (n_shapes,): q / Σq, under which ψₖ has unit variance
    reference_rows: np.ndarray  # (n_reference,): the shapes in ``extension.nodes``
    sample_weights: np.ndarray  # (n_reference,): the number of shapes that each one represents


class _Eigenpairs(NamedTuple):
    eigenvalues: np.ndarray  # λ
    eigenvectors: np.ndarray  # ψ, with Σ (q/Σq) ψ² = 1
    coordinates: np.ndarray  # Q⁻¹Wψ, which equals λψ
    stationary_distribution: np.ndarray  # q / Σq


def solve_exact_map(
    metric: Metric, nodes: np.ndarray, n_components: int, bandwidth: float | None
) -> DiffusionMap:
    """Compute the diffusion map from all pairwise distances. Axis signs are arbitrary.

    If ``bandwidth`` is None, ``metric`` derives it from the median distance.
    """
    matrix = QuantizedDistanceMatrix(metric, nodes, step=DISTANCE_STEP)
    bandwidth = bandwidth or metric.compute_bandwidth(matrix.compute_median())
    start_vectors = _make_start_vectors(metric, nodes, n_components + _OVERSAMPLING, bandwidth)
    eigenpairs = _compute_eigenpairs(
        matrix.make_affinity_product(bandwidth), start_vectors, n_components
    )
    weights = np.column_stack([np.ones(len(nodes)), eigenpairs.eigenvectors])
    return DiffusionMap(
        eigenpairs.coordinates,
        eigenpairs.eigenvalues,
        NystromExtension(nodes, weights, bandwidth),
        eigenpairs.stationary_distribution,
        reference_rows=np.arange(len(nodes)),
        sample_weights=weights[:, 0],
    )


def _make_start_vectors(
    metric: Metric, nodes: np.ndarray, vector_count: int, bandwidth: float
) -> np.ndarray:
    """Return the eigensolver's initial block, shape (len(nodes), vector_count).

    Large inputs get a warm start from the map of a small sample, which saves two of five passes.
    """
    # The result does not depend on the initial block, so the seed is fixed.
    rng = np.random.default_rng(0)
    vectors = rng.standard_normal((len(nodes), vector_count))
    if len(nodes) < 48 * _WARM_START_SHAPES or vector_count > _WARM_START_SHAPES:
        return vectors
    sample = nodes[np.sort(rng.choice(len(nodes), _WARM_START_SHAPES, replace=False))]
    distances = np.empty((len(sample), len(sample)))
    fill_distance_matrix(distances, metric, sample)
    eigenvectors = np.linalg.eigh(compute_affinity(distances, bandwidth))[1]
    leading_vectors = eigenvectors[:, -1 - vector_count + _RANDOM_START_VECTORS :]
    sample_blocks = ShapeBlocks.from_nodes(metric, sample)
    sums = compute_affinity_sums(sample_blocks, leading_vectors, bandwidth, nodes, None)
    if (sums[:, -1] != 0).all():
        vectors[:, _RANDOM_START_VECTORS:] = sums[:, :-1] / sums[:, -1:]
    return vectors


def _compute_eigenpairs(
    multiply_by_affinity: MatrixProduct, start_vectors: np.ndarray, n_components: int
) -> _Eigenpairs:
    """Solve W ψ = λ Q ψ for the ``n_components`` largest non-trivial λ, where Q = diag(q).

    A pass over W costs about the same for one vector as for a dozen, so this is a block Krylov
    method: each pass extends the subspace by the residuals of all leading Ritz vectors.
    ``start_vectors`` has shape (n_shapes, k), with k > ``n_components``.
    """
    shape_count = len(start_vectors)
    block_size = min(start_vectors.shape[1], shape_count - 1)
    start_basis = np.linalg.qr(np.column_stack([np.ones(shape_count), start_vectors]))[0]
    products = multiply_by_affinity(start_basis)
    row_sums = products[:, :1] / start_basis[0, 0]
    sqrt_row_sums = np.sqrt(row_sums)
    # From here, products = S @ basis for the symmetric S = Q^(−1/2) W Q^(−1/2). The trivial
    # eigenvector of S is the first basis vector, and is deflated.
    basis, triangular = np.linalg.qr(sqrt_row_sums * start_basis)
    products = products / sqrt_row_sums @ np.linalg.inv(triangular)
    trivial, basis, products = basis[:, :1], basis[:, 1:], products[:, 1:]

    for _ in range(_MAX_ITERATIONS):
        products -= trivial @ (trivial.T @ products)
        ritz_values, rotation = np.linalg.eigh((basis.T @ products + products.T @ basis) / 2)
        ritz_values, rotation = ritz_values[::-1], rotation[:, ::-1]
        ritz_vectors = basis @ rotation[:, :block_size]
        ritz_products = products @ rotation[:, :block_size]
        residuals = ritz_products - ritz_vectors * ritz_values[:block_size]
        # The second term covers the rounding error of the float32 products.
        tolerances = 5e-4 * np.abs(ritz_values[:n_components]) + 1e-6 * ritz_values[0]
        converged = (np.linalg.norm(residuals[:, :n_components], axis=0) <= tolerances).all()
        free_dimensions = shape_count - 1 - basis.shape[1]
        if converged or not free_dimensions:
            distribution = row_sums / row_sums.sum()
            return _Eigenpairs(
                ritz_values[:n_components],
                ritz_vectors[:, :n_components] / np.sqrt(distribution),
                ritz_products[:, :n_components] / np.sqrt(distribution),
                distribution[:, 0],
            )
        if basis.shape[1] >= _MAX_SUBSPACE_BLOCKS * block_size:
            restart = rotation[:, : 4 * block_size]
            basis, products = basis @ restart, products @ restart
        directions = residuals[:, :free_dimensions]
        # One orthogonalization is insufficient when a residual is mostly rounding error.
        for _ in range(2):
            directions = (
                directions - trivial @ (trivial.T @ directions) - basis @ (basis.T @ directions)
            )
            directions = np.linalg.qr(directions)[0]
        new_products = multiply_by_affinity(directions / sqrt_row_sums) / sqrt_row_sums
        basis, products = np.hstack([basis, directions]), np.hstack([products, new_products])
    raise make_bandwidth_error()


def normalize_signs(diffusion_map: DiffusionMap, nodes: np.ndarray) -> DiffusionMap:
    """Return ``diffusion_map`` with axis signs that do not depend on the row order.

    Coordinate 1 decreases with ``radius_ratio``, so elongated cells are on the right. Coordinate 2
    increases with ``solidity``. The other coordinates have a non-negative third moment.
    """
    coordinates = diffusion_map.coordinates
    signs = np.where(diffusion_map.stationary_distribution @ coordinates**3 < 0, -1.0, 1.0)
    for axis, (feature, direction) in enumerate(_SIGN_CONVENTION[: coordinates.shape[1]]):
        # A sample at evenly spaced ranks depends on neither the row order nor the sign.
        stride = -(-len(nodes) // _MAX_SIGN_SAMPLE)
        rows = np.argsort(-np.abs(coordinates[:, axis]))[stride // 2 :: stride]
        features = measure_polygon_features(NodePolygons(nodes[rows]))
        values = direction * features[feature].fillna(0).to_numpy()
        # A constant feature, such as the solidity of ellipses, cannot determine a sign.
        if values.std() > 1e-5:
            signs[axis] = -1 if coordinates[rows, axis] @ (values - values.mean()) < 0 else 1
    extension = diffusion_map.extension
    extension = replace(extension, weights=extension.weights * [1, *signs])
    return replace(diffusion_map, coordinates=coordinates * signs, extension=extension)
