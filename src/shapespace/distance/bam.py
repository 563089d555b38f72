"""The best alignment metric (BAM) and its float64 reference implementation.

    d(u, v)² = min over shift r and angle θ of mean_j |v(j) − exp(iθ) u(j + r)|²

`BamMetric` tries a coarse search, then a fine search, then the reference implementation, until the
error bound of a pair is within the tolerance.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
from scipy import fft

from shapespace.core.parallel import split_range
from shapespace.distance.bam_kernel import (
    COARSE_SEARCH,
    FINE_SEARCH,
    ShiftSearch,
    fill_coarse_tile,
    fill_fine_pairs,
)
from shapespace.distance.simd import LANES, allocate_aligned_zeros, pad_index_pairs
from shapespace.geometry.nodes import mirror_nodes


def compute_correlation(u: np.ndarray, v: np.ndarray) -> np.ndarray:
    """Return c(r) = mean_j u(j + r) conj(v(j)) for every shift r, along the last axis."""
    return np.asarray(fft.ifft(fft.fft(u) * fft.fft(v).conj(), overwrite_x=True) / u.shape[-1])


def compute_reference_distances(
    u: np.ndarray, v: np.ndarray, *, reflection: bool = False
) -> np.ndarray:
    """Return the exact BAM distance between the rows of the node arrays ``u`` and ``v``.

    The arrays broadcast. The optimal angle is −arg c(r), which gives
    d² = mean|u|² + mean|v|² − 2 max|c(r)|.
    """
    u, v = np.asarray(u, np.complex128), np.asarray(v, np.complex128)
    energy = np.mean(np.abs(u) ** 2, axis=-1) + np.mean(np.abs(v) ** 2, axis=-1)
    peak = np.abs(compute_correlation(u, v)).max(axis=-1)
    distances: np.ndarray = np.sqrt(np.maximum(energy - 2 * peak, 0))
    if reflection:
        distances = np.minimum(distances, compute_reference_distances(mirror_nodes(u), v))
    return distances


@dataclass(frozen=True, eq=False)
class BamBlock:
    """A block of shapes with the precomputed records of both searches."""

    nodes: np.ndarray
    coarse_records: np.ndarray  # (n_shapes, record_length) float32
    fine_records: np.ndarray

    @classmethod
    def from_nodes(cls, nodes: np.ndarray) -> Self:
        # Not SciPy's FFT, whose rounding of a row depends on the row's index in the block.
        coefficients = np.fft.fft(nodes, norm="forward")
        power = np.square(coefficients.real) + np.square(coefficients.imag)
        return cls(
            nodes,
            _build_records(COARSE_SEARCH, coefficients, power),
            _build_records(FINE_SEARCH, coefficients, power),
        )

    @cached_property
    def interleaved_records(self) -> np.ndarray:
        """The coarse records, shape (n_groups, record_length, LANES); the last group is padded."""
        group_count = -(-len(self.nodes) // LANES)
        rows = np.minimum(np.arange(group_count * LANES), len(self.nodes) - 1)
        groups = allocate_aligned_zeros((group_count, self.coarse_records.shape[1], LANES))
        groups[:] = self.coarse_records[rows].reshape(group_count, LANES, -1).transpose(0, 2, 1)
        return groups

    @cached_property
    def mirrored(self) -> BamBlock:
        """The block of the mirror images."""
        return BamBlock.from_nodes(mirror_nodes(self.nodes))


def _build_records(search: ShiftSearch, coefficients: np.ndarray, power: np.ndarray) -> np.ndarray:
    """Return the records of ``search``, given Fourier ``coefficients`` and their ``power``."""
    retained = np.take(coefficients, search.harmonics, axis=1)
    # Not a matrix product, whose rounding depends on the size of the block.
    energy, error, slack = (np.vecdot(power, weights) for weights in search.weights.T.copy())
    terms = np.column_stack([energy, np.sqrt(error), np.sqrt(slack)])
    records = allocate_aligned_zeros((len(retained), search.record_length))
    unpadded = records[:, : 2 * search.harmonic_count + 3]
    np.concatenate([retained.real, retained.imag, terms], axis=1, out=unpadded)
    return records


@dataclass(frozen=True)
class BamMetric:
    """BAM as a `Metric`. With ``reflection``, a shape also matches its mirror image."""

    reflection: bool = False
    max_exact_shapes: ClassVar[int] = 40_000  # their pairwise distances take 1.6 GB

    def prepare_block(self, nodes: np.ndarray) -> BamBlock:
        return BamBlock.from_nodes(nodes)

    def compute_upper_bound(self, block: BamBlock) -> float:
        energies = block.coarse_records[:, 2 * COARSE_SEARCH.harmonic_count]
        return float(np.sqrt(2 * energies.max()))

    def compute_bounding_points(self, block: BamBlock) -> np.ndarray:
        """Return the magnitudes of the low harmonics.

        Rotation and shift change only the phases of the Fourier coefficients, so the Euclidean
        distance between their magnitudes is a lower bound of BAM.
        """
        harmonics = block.coarse_records[:, : 2 * COARSE_SEARCH.harmonic_count]
        real, imag = np.split(harmonics, 2, axis=1)
        return np.asarray(np.hypot(real, imag)[:, np.abs(COARSE_SEARCH.harmonics) < 16])

    def compute_bandwidth(self, median_distance: float) -> float:
        return median_distance

    def compute_tile(self, rows: BamBlock, columns: BamBlock) -> np.ndarray:
        is_symmetric = rows is columns
        distances = _compute_tile(rows, columns, is_symmetric)
        if self.reflection:
            mirrored_distances = _compute_tile(rows.mirrored, columns, is_symmetric)
            np.minimum(distances, mirrored_distances, out=distances)
        return distances + distances.T if is_symmetric else distances

    def compute_pairs(
        self, a: BamBlock, b: BamBlock, a_rows: np.ndarray, b_rows: np.ndarray
    ) -> np.ndarray:
        distances = _compute_pairs(a, b, a_rows, b_rows)
        if self.reflection:
            np.minimum(distances, _compute_pairs(a.mirrored, b, a_rows, b_rows), out=distances)
        return distances


def _compute_tile(rows: BamBlock, columns: BamBlock, upper_only: bool) -> np.ndarray:
    """Return distances without reflection; with ``upper_only``, 0 on and below the diagonal."""
    groups = columns.interleaved_records
    padded = np.empty((len(rows.nodes), len(groups) * LANES), np.float32)
    fill_coarse_tile(rows.coarse_records, groups, COARSE_SEARCH.twiddles, upper_only, padded)
    distances = np.ascontiguousarray(padded[:, : len(columns.nodes)])
    if upper_only:
        distances = np.triu(distances, 1)
    unresolved = np.flatnonzero(distances < 0)
    row_indices, column_indices = np.divmod(unresolved, distances.shape[1])
    distances.ravel()[unresolved] = _compute_pairs(rows, columns, row_indices, column_indices)
    return distances


def _compute_pairs(a: BamBlock, b: BamBlock, a_rows: np.ndarray, b_rows: np.ndarray) -> np.ndarray:
    """Return distances without reflection, by the fine search or the reference implementation."""
    rows = pad_index_pairs(a_rows, b_rows)
    padded = np.empty(rows.shape[1], np.float32)
    fill_fine_pairs(a.fine_records, b.fine_records, rows[0], rows[1], FINE_SEARCH.twiddles, padded)
    distances = padded[: len(a_rows)]
    unresolved = np.flatnonzero(distances < 0)
    for chunk in split_range(len(unresolved), 64):
        pairs = unresolved[chunk]
        u, v = a.nodes[a_rows[pairs]], b.nodes[b_rows[pairs]]
        distances[pairs] = compute_reference_distances(u, v)
    return distances
