"""The SIMD kernels of BAM: a coarse search over a tile, and a fine search over listed pairs.

The Fourier coefficients of a closed curve decay quickly, so a few harmonics and a coarse grid of
shifts locate the peak of the correlation |c(r)|, and interpolation gives its height. Each search
bounds its error, and returns `NEEDS_REFINEMENT` where the bound exceeds the tolerance.

A shape's *record* is a float32 row: the real parts of its harmonics, their imaginary parts, and its
energy, error factor and slack factor (see `ShiftSearch.weights`).
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from shapespace.core.kernels import kernel
from shapespace.distance.simd import (
    INT64,
    LANES,
    ComplexVector,
    TermLoader,
    Vector,
    VectorPointer,
    compute_twiddle_table,
    emit_fft_power,
    emit_interleave,
    emit_loop,
    emit_set_bit_loop,
    emit_threshold_bitmask,
    intrinsic,
    multiply_conjugate,
)
from shapespace.geometry.nodes import N_NODES

# Every distance d is within ABSOLUTE_TOLERANCE + RELATIVE_TOLERANCE · d of the definition.
ABSOLUTE_TOLERANCE = 1e-4
RELATIVE_TOLERANCE = 1e-3
NEEDS_REFINEMENT = -1.0

_BATCH_SIZE = 32 // LANES  # vectors processed together; their buffers must fit the L1 cache
_ROUNDING_ERROR = 5e-7  # float32 error of d², as a fraction of the sum of the two energies
# With our winding, harmonic −1 dominates, and |c(r)| varies with the offset from it.
_HARMONIC_OFFSETS = np.fft.fftfreq(N_NODES, 1 / N_NODES) + 1
_STENCIL = np.arange(-2, 3)

# Loads the record element whose index is the sum of a run-time index and a compile-time offset.
type RecordLoader = Callable[[ir.Value, int], Vector]


class PairTerms(NamedTuple):
    """The inputs of a search for `LANES` pairs of shapes a, b."""

    load_product: TermLoader  # aₖ conj(bₖ)
    energy: Vector  # sum of the two energies
    error: Vector  # product of the two error factors
    slack: Vector  # product of the two slack factors


@dataclass(frozen=True)
class ShiftSearch:
    """A search for the correlation peak with ``harmonic_count`` terms at ``shift_count`` shifts."""

    harmonic_count: int
    shift_count: int

    @cached_property
    def harmonics(self) -> np.ndarray:
        """The retained harmonics, in record order."""
        return np.arange(self.harmonic_count) - self.harmonic_count // 2

    @property
    def record_length(self) -> int:
        """The number of float32 values per record, padded to a multiple of `LANES`."""
        return 2 * self.harmonic_count + LANES

    @cached_property
    def weights(self) -> np.ndarray:
        """Weights, shape (N_NODES, 3), from a power spectrum to energy, error² and slack².

        By Cauchy–Schwarz, the product of two shapes' *error* factors bounds the change in |c| from
        truncation and interpolation. The product of their *slack* factors bounds the difference
        between a peak of |c| and its value at the nearest sampled shift.
        """
        angles = _HARMONIC_OFFSETS * 2 * np.pi / self.shift_count
        positions = np.linspace(0, 0.5, 9)
        interpolation = np.vander(positions, len(_STENCIL)) @ np.linalg.inv(np.vander(_STENCIL))
        interpolated = interpolation @ np.exp(1j * np.outer(_STENCIL, angles))
        residuals = np.abs(interpolated - np.exp(1j * np.outer(positions, angles))).max(axis=0)
        is_retained = np.isin(_HARMONIC_OFFSETS - 1, self.harmonics)
        error, slack = np.where(is_retained, residuals, 1), np.where(is_retained, angles**2 / 8, 0)
        return np.column_stack([np.ones(N_NODES), error, slack])

    @cached_property
    def twiddles(self) -> np.ndarray:
        """The FFT twiddle table. Kernels load it faster from an argument than from a constant."""
        return compute_twiddle_table(self.shift_count)

    def load_pair_terms(self, load_a: RecordLoader, load_b: RecordLoader) -> PairTerms:
        """Combine the records of shapes a and b, lane by lane."""
        loaders = load_a, load_b

        def load_product(start: ir.Value, offset: int) -> ComplexVector:
            imag_offset = offset + self.harmonic_count
            a, b = ((load(start, offset), load(start, imag_offset)) for load in loaders)
            return multiply_conjugate(a, b)

        energy, error, slack = (
            [load(INT64(0), 2 * self.harmonic_count + term) for load in loaders]
            for term in range(3)
        )
        return PairTerms(
            load_product, energy[0] + energy[1], error[0] * error[1], slack[0] * slack[1]
        )

    def emit_search(
        self,
        load_terms: Callable[[ir.Value], PairTerms],
        vector_count: ir.Value,
        twiddles: VectorPointer,
        out: VectorPointer,
    ) -> None:
        """Store d or `NEEDS_REFINEMENT` in ``out``, for at most `_BATCH_SIZE` vectors of pairs.

        Each stage is a long dependency chain. Running one stage for the entire batch before the
        next lets the CPU overlap the chains.
        """
        builder = out.builder
        shift_count, word_count = self.shift_count, self.shift_count // 64
        # Buffer layout per vector: |c|² at each shift with circular padding of two at both ends,
        # then the candidate threshold and the peak.
        threshold_index, peak_index, stride = shift_count + 4, shift_count + 5, shift_count + 6
        buffers = VectorPointer.allocate_on_stack(builder, _BATCH_SIZE * stride)
        bitmasks = cgutils.alloca_once(builder, INT64, _BATCH_SIZE * word_count)  # type: ignore[no-untyped-call]

        def get_bitmask_address(vector: ir.Value, word: int) -> ir.Value:
            return builder.gep(bitmasks, [builder.add(vector, INT64(word * _BATCH_SIZE))])

        with emit_loop(builder, vector_count) as vector:
            buffer = buffers.advance(vector, vectors=stride)
            powers = buffer.advance(INT64(2), vectors=1)
            buffer[peak_index] = emit_fft_power(
                load_terms(vector).load_product, self.harmonic_count, shift_count, twiddles, powers
            )
            peak = buffer[peak_index].sqrt()
            threshold = (peak * (1 - _ROUNDING_ERROR) - load_terms(vector).slack).max(0)
            buffer[threshold_index] = threshold * threshold

        # An elongated cell has two peaks of similar height, so every shift that could be adjacent
        # to the highest peak is a candidate for interpolation.
        with emit_loop(builder, vector_count) as vector:
            buffer = buffers.advance(vector, vectors=stride)
            for pad in range(2):
                wrapped = buffer[shift_count + pad], buffer[2 + pad]
                buffer[pad], buffer[shift_count + 2 + pad] = wrapped
            for word in range(word_count):
                powers = buffer.advance(INT64(2 + 64 * word), vectors=1)
                bitmask = emit_threshold_bitmask(powers, buffer[threshold_index])
                builder.store(bitmask, get_bitmask_address(vector, word))

        with emit_loop(builder, vector_count) as vector:
            buffer = buffers.advance(vector, vectors=stride)
            for word in range(word_count):
                bitmask = builder.load(get_bitmask_address(vector, word))
                with emit_set_bit_loop(builder, bitmask) as shift:
                    window = buffer.advance(shift, vectors=1)
                    samples = [window[64 * word + offset] for offset in range(5)]
                    height = _interpolate_peak(samples, N_NODES // shift_count)
                    # Masking makes a pair's result independent of the pairs in the other lanes.
                    height = height.where(samples[2] > buffer[threshold_index], 0)
                    buffer[peak_index] = buffer[peak_index].max(height)

        with emit_loop(builder, vector_count) as vector:
            peak = buffers.advance(vector, vectors=stride)[peak_index].sqrt()
            out.advance(vector, vectors=1)[0] = _convert_peak_to_distance(peak, load_terms(vector))


COARSE_SEARCH = ShiftSearch(harmonic_count=48, shift_count=64)
FINE_SEARCH = ShiftSearch(harmonic_count=96, shift_count=128)
_FINE_RECORD_LENGTH = FINE_SEARCH.record_length


def _convert_peak_to_distance(peak: Vector, terms: PairTerms) -> Vector:
    """Return d for the maximum ``peak`` of |c|, or `NEEDS_REFINEMENT` if it may be inaccurate."""
    distance = (terms.energy - peak * 2).max(0).sqrt()
    tolerance = distance * RELATIVE_TOLERANCE + ABSOLUTE_TOLERANCE
    # The permitted error of d², less a margin for the exact solver's 16-bit storage.
    max_error = tolerance * (distance * 2 - tolerance) * 0.95
    error_bound = terms.error * 2 + terms.energy * _ROUNDING_ERROR
    return distance.where(max_error > error_bound, NEEDS_REFINEMENT)


def _interpolate_peak(samples: list[Vector], nodes_per_step: int) -> Vector:
    """Return the maximum of the quartic through five ``samples``, within ±½ step of the middle."""
    far_left, left, middle, right, far_right = samples
    first_difference, second_difference = right - left, right + left - middle * 2
    cubic = (far_right - far_left - first_difference * 2) * (1 / 12)
    quartic = (far_right + far_left - middle * 2 - second_difference * 4) * (1 / 24)
    linear, quadratic = first_difference * 0.5 - cubic, second_difference * 0.5 - quartic
    # Where the curve is not concave, the tiny divisor selects the higher end of the interval.
    x = (linear * (nodes_per_step / 2) / (-quadratic).max(1e-30)).round()
    x = x.min(nodes_per_step / 2).max(-nodes_per_step / 2) * (1 / nodes_per_step)
    return (((quartic * x + cubic) * x + quadratic) * x + linear) * x + middle


def _make_interleaved_loader(records: VectorPointer) -> RecordLoader:
    return lambda start, offset: records.advance(start, vectors=1)[offset]


@intrinsic
def _search_row(
    _typing_context: Any, row: Any, columns: Any, twiddles: Any, out: Any, start: Any, count: Any
) -> Any:
    """Compare the record ``row`` with the interleaved groups ``columns[start:start + count]``."""

    def codegen(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        pointers = VectorPointer.from_arguments(context, builder, signature, arguments)
        row, columns, twiddles, out = pointers
        start, count = arguments[-2:]

        def load_row(index: ir.Value, offset: int) -> Vector:
            return row.advance(index, scalars=1).broadcast_scalar(offset)

        def load_terms(vector: ir.Value) -> PairTerms:
            group = columns.advance(builder.add(start, vector), vectors=COARSE_SEARCH.record_length)
            return COARSE_SEARCH.load_pair_terms(load_row, _make_interleaved_loader(group))

        COARSE_SEARCH.emit_search(load_terms, count, twiddles, out.advance(start, vectors=1))

    return types.void(row, columns, twiddles, out, types.int64, types.int64), codegen


@intrinsic
def _interleave_records(_typing_context: Any, records: Any, out: Any, rows: Any) -> Any:
    """Copy the fine record ``records[rows[i]]`` to lane i of ``out``, for each lane."""

    def codegen(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        records, out, rows = VectorPointer.from_arguments(context, builder, signature, arguments)
        emit_interleave(records, rows, _FINE_RECORD_LENGTH, _FINE_RECORD_LENGTH // LANES, out)

    return types.void(records, out, rows), codegen


@intrinsic
def _search_pairs(_typing_context: Any, a: Any, b: Any, twiddles: Any, out: Any, count: Any) -> Any:
    """Compare ``count`` interleaved groups of fine records in ``a`` and ``b``, lane by lane."""

    def codegen(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        a, b, twiddles, out = VectorPointer.from_arguments(context, builder, signature, arguments)

        def load_terms(vector: ir.Value) -> PairTerms:
            groups = (records.advance(vector, vectors=_FINE_RECORD_LENGTH) for records in (a, b))
            return FINE_SEARCH.load_pair_terms(*map(_make_interleaved_loader, groups))

        FINE_SEARCH.emit_search(load_terms, arguments[-1], twiddles, out)

    return types.void(a, b, twiddles, out, types.int64), codegen


@kernel
def fill_coarse_tile(
    rows: np.ndarray, columns: np.ndarray, twiddles: np.ndarray, upper_only: bool, out: np.ndarray
) -> None:
    """Compare the coarse records ``rows`` with the interleaved groups of records ``columns``.

    ``out`` has shape (n_rows, n_groups * LANES). ``upper_only`` skips groups below the diagonal.
    """
    # One batch of columns stays in the L1 cache during the loop over the rows.
    for start in range(0, len(columns), _BATCH_SIZE):
        count = min(_BATCH_SIZE, len(columns) - start)
        for row in range(min(len(rows), (start + count) * LANES) if upper_only else len(rows)):
            _search_row(rows[row], columns, twiddles, out[row], start, count)


@kernel
def fill_fine_pairs(
    a: np.ndarray,
    b: np.ndarray,
    a_rows: np.ndarray,
    b_rows: np.ndarray,
    twiddles: np.ndarray,
    out: np.ndarray,
) -> None:
    """Set ``out[i]`` to the distance between fine records ``a[a_rows[i]]`` and ``b[b_rows[i]]``.

    ``len(out)`` must be a multiple of `LANES`.
    """
    a_group = np.empty((_FINE_RECORD_LENGTH, LANES), np.float32)
    b_group = np.empty((_FINE_RECORD_LENGTH, LANES), np.float32)
    for start in range(0, len(out), LANES):
        _interleave_records(a, a_group, a_rows[start:])
        _interleave_records(b, b_group, b_rows[start:])
        _search_pairs(a_group, b_group, twiddles, out[start:], 1)
