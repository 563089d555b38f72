"""The elastic distance as a `Metric`, with a SIMD kernel. `elastic_reference` defines it.

A shape's *record* is a float32 row: the real and the imaginary parts of its alignment spectrum,
then one descriptor *sequence* for the even points and one for the odd points. A sequence starts
`BAND_RADIUS` points early and wraps past its end, so the *window* of any shift is contiguous.
"""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from llvmlite import ir
from numba import types

from shapespace.core.kernels import kernel
from shapespace.distance.elastic_reference import (
    BAND_RADIUS,
    CANDIDATE_COUNT,
    DESCRIPTOR_LENGTH,
    HARMONIC_COUNT,
    OFF_PEAK_FACTOR,
    SHIFT_COUNT,
    STEP_COUNT,
    TIE_BREAK_SLOPE,
    WARP_PENALTY,
    compute_alignment_spectrum,
    compute_point_descriptors,
    normalize_start_point,
)
from shapespace.distance.simd import (
    INT64,
    LANES,
    ComplexVector,
    Vector,
    VectorPointer,
    allocate_aligned_zeros,
    compute_twiddle_table,
    emit_fft_power,
    emit_interleave,
    emit_loop,
    intrinsic,
    multiply_conjugate,
    pad_index_pairs,
)
from shapespace.geometry.nodes import compute_node_perimeters, mirror_nodes

_BAND_WIDTH = 2 * BAND_RADIUS + 1
_WINDOW_POINTS = -(-(STEP_COUNT + 2 * BAND_RADIUS) // 8) * 8  # padded to complete vectors
_SEQUENCE_POINTS = STEP_COUNT + _WINDOW_POINTS
# Lengths in float32 values.
_SPECTRUM_LENGTH = 2 * HARMONIC_COUNT
_SEQUENCE_LENGTH = _SEQUENCE_POINTS * DESCRIPTOR_LENGTH
_WINDOW_LENGTH = _WINDOW_POINTS * DESCRIPTOR_LENGTH

_SEQUENCE_INDICES = (
    2 * ((np.arange(_SEQUENCE_POINTS) - BAND_RADIUS) % STEP_COUNT) + np.arange(2)[:, None]
)
_TWIDDLES = compute_twiddle_table(SHIFT_COUNT)
# Gives a median pair the diffusion kernel weight that it has under BAM, whose median among cells is
# about 0.05.
_BANDWIDTH_FACTOR = 20.0


@dataclass(frozen=True, eq=False)
class ElasticBlock:
    """A block of shapes with the precomputed inputs of the kernel."""

    # (n_reflections, n_shapes, record_length) float32; a template uses records[0].
    records: np.ndarray
    start_scores: np.ndarray  # the maximum over the reflections; see normalize_start_point
    perimeters: np.ndarray
    max_descriptor_norm: float


@dataclass(frozen=True)
class ElasticMetric:
    """The elastic distance. With ``reflection``, a shape also matches its mirror image."""

    reflection: bool = False
    max_exact_shapes: ClassVar[int] = 8_000  # their pairwise distances take about 30 s on one core

    def prepare_block(self, nodes: np.ndarray) -> ElasticBlock:
        reflections = [nodes, mirror_nodes(nodes)] if self.reflection else [nodes]
        normalized, scores = normalize_start_point(np.concatenate(reflections))
        descriptors = compute_point_descriptors(normalized)
        spectra = compute_alignment_spectrum(normalized)
        sequences = np.take(descriptors.astype(np.float32), _SEQUENCE_INDICES, axis=1)
        fields = [spectra.real, spectra.imag, sequences.reshape(len(descriptors), -1)]
        records = np.concatenate(fields, axis=1, dtype=np.float32)
        scores = scores.reshape(len(reflections), -1)
        order = np.argsort(-scores, axis=0) * len(nodes) + np.arange(len(nodes))
        max_norm = float(np.sqrt(np.vecdot(descriptors, descriptors).max()))
        perimeters = compute_node_perimeters(nodes)
        return ElasticBlock(records[order], scores.max(axis=0), perimeters, max_norm)

    def compute_upper_bound(self, block: ElasticBlock) -> float:
        return 2 * block.max_descriptor_norm

    def compute_bandwidth(self, median_distance: float) -> float:
        return _BANDWIDTH_FACTOR * median_distance**2

    def compute_tile(self, rows: ElasticBlock, columns: ElasticBlock) -> np.ndarray:
        distances = np.zeros((len(rows.perimeters), len(columns.perimeters)), np.float32)
        if rows is columns:
            i, j = np.triu_indices(len(distances), 1)
        else:
            i, j = np.divmod(np.arange(distances.size), distances.shape[1])
        distances[i, j] = self.compute_pairs(rows, columns, i, j)
        return distances + distances.T if rows is columns else distances

    def compute_pairs(
        self, a: ElasticBlock, b: ElasticBlock, a_rows: np.ndarray, b_rows: np.ndarray
    ) -> np.ndarray:
        distances = np.empty(len(a_rows), np.float32)
        # The choice of template depends only on the shapes, which makes the distance symmetric.
        a_is_template = a.start_scores[a_rows] >= b.start_scores[b_rows]
        b_is_template = ~a_is_template
        distances[a_is_template] = _warp_pairs(a, b, a_rows[a_is_template], b_rows[a_is_template])
        distances[b_is_template] = _warp_pairs(b, a, b_rows[b_is_template], a_rows[b_is_template])
        return distances


def _warp_pairs(
    templates: ElasticBlock,
    queries: ElasticBlock,
    template_rows: np.ndarray,
    query_rows: np.ndarray,
) -> np.ndarray:
    """Return the minimum warp cost of each pair over the reflections of its query."""
    rows = pad_index_pairs(template_rows, query_rows)
    perimeter_sums = templates.perimeters[rows[0]] + queries.perimeters[rows[1]]
    penalties = (perimeter_sums * (WARP_PENALTY / 2)).astype(np.float32)
    buffers = allocate_aligned_zeros((2, templates.records.shape[2], LANES))
    costs = np.full(rows.shape[1], np.inf, np.float32)
    for records in queries.records:
        _minimize_pair_costs(
            templates.records[0], records, rows[0], rows[1], penalties, _TWIDDLES, buffers, costs
        )
    return costs[: len(template_rows)]


@intrinsic
def _interleave_ranges(
    _typing_context: Any, records: Any, out: Any, starts: Any, length: Any
) -> Any:
    """Copy ``length`` values of ``records`` from flat index ``starts[i]`` to lane i of ``out``."""

    def codegen(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        records, out, starts = VectorPointer.from_arguments(context, builder, signature, arguments)
        emit_interleave(records, starts, 1, builder.udiv(arguments[-1], INT64(LANES)), out)

    return types.void(records, out, starts, types.int64), codegen


@intrinsic
def _find_candidate_shifts(
    _typing_context: Any, template: Any, query: Any, twiddles: Any, out: Any
) -> Any:
    """Store in ``out`` the `CANDIDATE_COUNT` shifts at which interleaved spectra correlate best."""

    def codegen(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        pointers = VectorPointer.from_arguments(context, builder, signature, arguments)
        template, query, twiddles, out = pointers

        def load_product(start: ir.Value, offset: int) -> ComplexVector:
            a, b = query.advance(start, vectors=1), template.advance(start, vectors=1)
            imag_offset = offset + HARMONIC_COUNT
            return multiply_conjugate((a[offset], a[imag_offset]), (b[offset], b[imag_offset]))

        # The power at each shift, with circular padding of one at both ends.
        powers = VectorPointer.allocate_on_stack(builder, SHIFT_COUNT + 2)
        unpadded = powers.advance(INT64(1), vectors=1)
        emit_fft_power(load_product, HARMONIC_COUNT, SHIFT_COUNT, twiddles, unpadded)
        powers[0], powers[SHIFT_COUNT + 1] = powers[SHIFT_COUNT], powers[1]
        best_scores = VectorPointer.allocate_on_stack(builder, CANDIDATE_COUNT)
        best_shifts = VectorPointer.allocate_on_stack(builder, CANDIDATE_COUNT)
        counter = VectorPointer.allocate_on_stack(builder, 1)
        counter[0] = Vector.from_constant(builder, 0)
        for rank in range(CANDIDATE_COUNT):
            best_scores[rank], best_shifts[rank] = Vector.from_constant(builder, -1), counter[0]
        with emit_loop(builder, SHIFT_COUNT) as index:
            window, shift = powers.advance(index, vectors=1), counter[0]
            counter[0] = shift + 1
            left, right = window[0] * (1 + TIE_BREAK_SLOPE), window[2] * (1 - TIE_BREAK_SLOPE)
            score = window[1].where(window[1] > left.max(right), window[1] * OFF_PEAK_FACTOR)
            score = score * (shift * -TIE_BREAK_SLOPE + 1)
            # Branch-free insertion into the sorted candidates.
            for rank in range(CANDIDATE_COUNT):
                best_score, best_shift = best_scores[rank], best_shifts[rank]
                is_better = score > best_score
                best_scores[rank], score = score.max(best_score), score.min(best_score)
                best_shifts[rank] = shift.where(is_better, best_shift)
                shift = best_shift.where(is_better, shift)
        for rank in range(CANDIDATE_COUNT):
            out[rank] = best_shifts[rank]

    return types.void(template, query, twiddles, out), codegen


def _emit_optimal_rotation(template: VectorPointer, query: VectorPointer) -> ComplexVector:
    """Return the cosine and sine of the angle that rotates ``template`` onto ``query``."""
    builder = template.builder
    sums = VectorPointer.allocate_on_stack(builder, 8)
    for index in range(8):
        sums[index] = Vector.from_constant(builder, 0)
    with emit_loop(builder, STEP_COUNT) as step:
        a, b = (points.advance(step, vectors=DESCRIPTOR_LENGTH) for points in (template, query))
        for index in range(4):
            sums[index] = a[index].multiply_add(b[index], sums[index])
            sums[4 + index] = a[index].multiply_add(b[index ^ 1], sums[4 + index])
    cosine, sine = sums[0] + sums[1] + sums[2] + sums[3], sums[4] - sums[5] + sums[6] - sums[7]
    norm = (cosine * cosine + sine * sine).sqrt().max(1e-30)
    return cosine / norm, sine / norm


@intrinsic
def _minimize_warp_cost(
    _typing_context: Any, template: Any, query: Any, penalties: Any, out: Any
) -> Any:
    """Set ``out`` to the minimum of itself and the warp cost between two interleaved windows."""

    def codegen(context: Any, builder: ir.IRBuilder, signature: Any, arguments: Any) -> None:
        pointers = VectorPointer.from_arguments(context, builder, signature, arguments)
        template, query, penalties, out = pointers
        unwarped_query = query.advance(INT64(BAND_RADIUS), vectors=DESCRIPTOR_LENGTH)
        cosine, sine = _emit_optimal_rotation(template, unwarped_query)
        costs = VectorPointer.allocate_on_stack(builder, _BAND_WIDTH)
        for offset in range(_BAND_WIDTH):
            costs[offset] = Vector.from_constant(builder, 0)
        with emit_loop(builder, STEP_COUNT) as step:
            a, b = (points.advance(step, vectors=DESCRIPTOR_LENGTH) for points in (template, query))
            descriptor = [a[index] for index in range(DESCRIPTOR_LENGTH)]
            for index in (0, 2):
                x, y = descriptor[index : index + 2]
                descriptor[index : index + 2] = x * cosine - y * sine, x * sine + y * cosine
            left_cost = costs[1]  # at the edge of the band, the only neighbour is used twice
            for offset in range(_BAND_WIDTH):
                differences = [
                    descriptor[index] - b[offset * DESCRIPTOR_LENGTH + index]
                    for index in range(DESCRIPTOR_LENGTH)
                ]
                squared_distance = differences[0] * differences[0]
                for difference in differences[1:]:
                    squared_distance = difference.multiply_add(difference, squared_distance)
                cost, has_right = costs[offset], offset + 1 < _BAND_WIDTH
                neighbour_cost = left_cost.min(costs[offset + 1]) if has_right else left_cost
                costs[offset] = squared_distance.sqrt() + cost.min(neighbour_cost + penalties[0])
                left_cost = cost
        for offset in range(_BAND_WIDTH):
            out[0] = out[0].min(costs[offset] * (1 / STEP_COUNT))

    return types.void(template, query, penalties, out), codegen


@kernel
def _minimize_pair_costs(
    templates: np.ndarray,
    queries: np.ndarray,
    template_rows: np.ndarray,
    query_rows: np.ndarray,
    penalties: np.ndarray,
    twiddles: np.ndarray,
    buffers: np.ndarray,
    out: np.ndarray,
) -> None:
    """Set ``out[i]`` to the minimum of itself and the distance between the records of pair i.

    ``len(out)`` must be a multiple of `LANES`. ``buffers`` has shape (2, record_length, LANES).
    """
    template, query = buffers[0], buffers[1]
    starts, shifts = np.empty(LANES, np.int64), np.empty((CANDIDATE_COUNT, LANES), np.float32)
    record_length = templates.shape[1]
    for pair in range(0, len(out), LANES):
        for lane in range(LANES):
            starts[lane] = query_rows[pair + lane] * record_length
        _interleave_ranges(queries, query, starts, _SPECTRUM_LENGTH)
        for lane in range(LANES):
            starts[lane] = template_rows[pair + lane] * record_length
        _interleave_ranges(templates, template, starts, _SPECTRUM_LENGTH + _WINDOW_LENGTH)
        _find_candidate_shifts(template, query, twiddles, shifts)
        template_points = template[_SPECTRUM_LENGTH + BAND_RADIUS * DESCRIPTOR_LENGTH :]
        for rank in range(CANDIDATE_COUNT):
            for lane in range(LANES):
                shift = np.int64(shifts[rank, lane])
                sequence_start = _SPECTRUM_LENGTH + (shift & 1) * _SEQUENCE_LENGTH
                window_start = sequence_start + (shift >> 1) * DESCRIPTOR_LENGTH
                starts[lane] = query_rows[pair + lane] * record_length + window_start
            _interleave_ranges(queries, query, starts, _WINDOW_LENGTH)
            _minimize_warp_cost(template_points, query, penalties[pair:], out[pair:])
