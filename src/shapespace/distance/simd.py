"""Code generation for float32 SIMD arithmetic and FFTs inside Numba intrinsics.

Numba's auto-vectorizer cannot keep a complete FFT in registers. Here, Python arithmetic on a
`Vector` emits LLVM vector instructions, which LLVM lowers to AVX-512, AVX2 or NEON. Functions named
``emit_*`` run at compile time and append instructions to the function being compiled.
"""

import cmath
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial, reduce
from typing import Any

import numpy as np
from llvmlite import ir
from numba import extending
from numba.core import cgutils, types
from numba.core.registry import cpu_target

# The width of one register; wider vectors would spill. Results do not depend on the width.
# These CPU features are in Numba's cache key, so a cached kernel always has this process's width.
*_, _CPU_FEATURES = cpu_target.target_context.codegen().magic_tuple()
LANES = 16 if "+avx512f" in _CPU_FEATURES else 8
INT64 = ir.IntType(64)
_FLOAT_VECTOR = ir.VectorType(ir.FloatType(), LANES)
_INT_VECTOR = ir.VectorType(ir.IntType(32), LANES)
_FIRST_PASS_SIZE = 8  # points per transform in the first FFT pass

# Numba's annotation includes the typing context as a parameter, but callers do not pass it.
intrinsic: Callable[[Callable[..., Any]], Any] = extending.intrinsic

type Operand = Vector | float
type ComplexVector = tuple[Vector, Vector]
# Loads the term whose index is the sum of a run-time index and a compile-time offset.
type TermLoader = Callable[[ir.Value, int], ComplexVector]
# A multiplication by exp(iφ), as tan φ and cos φ; None if φ is 0.
type Twiddle = tuple[Operand, Operand] | None


def allocate_aligned_zeros(shape: tuple[int, ...]) -> np.ndarray:
    """Return float32 zeros aligned to 64 bytes, so that no vector spans two cache lines."""
    size = int(np.prod(shape))
    buffer = np.zeros(size + 16, np.float32)
    start = -buffer.ctypes.data % 64 // 4
    return buffer[start : start + size].reshape(shape)


def pad_index_pairs(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Stack two index arrays as int64, zero-padded in length to a multiple of `LANES`."""
    pair_count = len(first)
    padded = np.zeros((2, pair_count + -pair_count % LANES), np.int64)
    padded[:, :pair_count] = first, second
    return padded


@dataclass(frozen=True)
class Vector:
    """`LANES` float32 values in the function being compiled."""

    builder: ir.IRBuilder
    value: ir.Value

    @classmethod
    def from_constant(cls, builder: ir.IRBuilder, constant: float) -> Vector:
        """Return a vector with ``constant`` in every lane."""
        return cls(builder, _FLOAT_VECTOR([float(np.float32(constant))] * LANES))

    def _to_value(self, operand: Operand) -> ir.Value:
        if isinstance(operand, Vector):
            return operand.value
        return self.from_constant(self.builder, operand).value

    def _emit_binary(self, operation: Callable[..., ir.Value], other: Operand) -> Vector:
        # "contract" permits fused multiply-adds, and no other optimization that changes results.
        result = operation(self.value, self._to_value(other), flags=["contract"])
        return Vector(self.builder, result)

    def _emit_call(self, name: str, *others: Operand) -> Vector:
        operands = map(self._to_value, (self, *others))
        result = _call_llvm_intrinsic(self.builder, f"{name}.v{LANES}f32", _FLOAT_VECTOR, *operands)
        return Vector(self.builder, result)

    def __add__(self, other: Operand) -> Vector:
        return self._emit_binary(self.builder.fadd, other)

    def __sub__(self, other: Operand) -> Vector:
        return self._emit_binary(self.builder.fsub, other)

    def __mul__(self, other: Operand) -> Vector:
        return self._emit_binary(self.builder.fmul, other)

    def __truediv__(self, other: Operand) -> Vector:
        return self._emit_binary(self.builder.fdiv, other)

    def __neg__(self) -> Vector:
        return Vector(self.builder, self.builder.fneg(self.value))

    def __gt__(self, other: Operand) -> ir.Value:
        return self.builder.fcmp_ordered(">", self.value, self._to_value(other))

    def __lt__(self, other: Operand) -> ir.Value:
        return self.builder.fcmp_ordered("<", self.value, self._to_value(other))

    def where(self, mask: ir.Value, other: Operand) -> Vector:
        """Return this vector in the lanes where ``mask`` is true, and ``other`` elsewhere."""
        return Vector(self.builder, self.builder.select(mask, self.value, self._to_value(other)))

    def max(self, other: Operand) -> Vector:
        return self.where(self > other, other)

    def min(self, other: Operand) -> Vector:
        return self.where(self < other, other)

    def multiply_add(self, factor: Operand, addend: Vector) -> Vector:
        """Return ``self * factor + addend``, fused if the CPU supports it."""
        return self + addend if factor == 1.0 else self._emit_call("fmuladd", factor, addend)

    def sqrt(self) -> Vector:
        return self._emit_call("sqrt")

    def round(self) -> Vector:
        return self._emit_call("rint")


@dataclass(frozen=True)
class VectorPointer:
    """A pointer to float32 memory in the function being compiled, indexed in vectors."""

    builder: ir.IRBuilder
    pointer: ir.Value

    @classmethod
    def from_arguments(
        cls, context: Any, builder: ir.IRBuilder, signature: Any, arguments: Sequence[ir.Value]
    ) -> list[VectorPointer]:
        """Return a pointer for each array among an intrinsic's ``arguments``; all contiguous."""
        arrays = [
            context.make_array(argument_type)(context, builder, argument)
            for argument_type, argument in zip(signature.args, arguments, strict=True)
            if isinstance(argument_type, types.Array)
        ]
        pointer_type = _FLOAT_VECTOR.as_pointer()
        return [cls(builder, builder.bitcast(array.data, pointer_type)) for array in arrays]

    @classmethod
    def allocate_on_stack(cls, builder: ir.IRBuilder, vector_count: int) -> VectorPointer:
        """Return a pointer to ``vector_count`` uninitialized vectors."""
        with builder.goto_entry_block():
            return cls(builder, builder.alloca(_FLOAT_VECTOR, vector_count))

    def _get_address(self, index: int) -> ir.Value:
        return self.builder.gep(self.pointer, [INT64(index)])

    def advance(self, count: ir.Value, *, vectors: int = 0, scalars: int = 0) -> VectorPointer:
        """Return the pointer plus a run-time ``count`` of strides of ``vectors`` or ``scalars``."""
        offset = self.builder.mul(count, INT64(vectors * LANES + scalars))
        start = self.builder.bitcast(self.pointer, ir.FloatType().as_pointer())
        address = self.builder.bitcast(
            self.builder.gep(start, [offset]), _FLOAT_VECTOR.as_pointer()
        )
        return VectorPointer(self.builder, address)

    def __getitem__(self, index: int) -> Vector:
        return Vector(self.builder, self.builder.load(self._get_address(index), align=4))

    def __setitem__(self, index: int, vector: Vector) -> None:
        self.builder.store(vector.value, self._get_address(index), align=4)

    def broadcast_scalar(self, index: int) -> Vector:
        """Load the float32 at scalar ``index`` into every lane."""
        builder = self.builder
        scalars = builder.bitcast(self.pointer, ir.FloatType().as_pointer())
        scalar = builder.load(builder.gep(scalars, [INT64(index)]))
        first_lane = builder.insert_element(_FLOAT_VECTOR(None), scalar, INT64(0))
        return Vector(builder, builder.shuffle_vector(first_lane, first_lane, _INT_VECTOR(None)))


@contextmanager
def emit_loop(builder: ir.IRBuilder, count: ir.Value | int) -> Iterator[ir.Value]:
    """Emit a loop of ``count`` iterations around the ``with`` block, and yield its index."""
    with cgutils.for_range(builder, INT64(count) if isinstance(count, int) else count) as loop:
        yield loop.index


@contextmanager
def emit_set_bit_loop(builder: ir.IRBuilder, bitmask: ir.Value) -> Iterator[ir.Value]:
    """Emit a loop over the set bits of ``bitmask``, and yield the bit index."""
    remaining = cgutils.alloca_once_value(builder, bitmask)  # type: ignore[no-untyped-call]
    with cgutils.for_range(builder, builder.ctpop(bitmask)):
        bitmask = builder.load(remaining)
        builder.store(builder.and_(bitmask, builder.sub(bitmask, INT64(1))), remaining)
        yield builder.cttz(bitmask, cgutils.true_bit)


def emit_threshold_bitmask(vectors: VectorPointer, threshold: Vector) -> ir.Value:
    """Return an int64 whose bit i is set if any lane of ``vectors[i]`` exceeds ``threshold``."""
    builder = vectors.builder
    bitmask = INT64(0)
    for start in (0, 32):
        accumulators = [_INT_VECTOR(None)] * 4
        for index in range(32):
            is_above = vectors[start + index] > threshold
            bit = builder.select(is_above, _INT_VECTOR([1 << index] * LANES), _INT_VECTOR(None))
            accumulators[index % 4] = builder.or_(accumulators[index % 4], bit)
        word = _call_llvm_intrinsic(
            builder,
            f"vector.reduce.or.v{LANES}i32",
            _INT_VECTOR.element,
            reduce(builder.or_, accumulators),
        )
        bitmask = builder.or_(bitmask, builder.shl(builder.zext(word, INT64), INT64(start)))
    return bitmask


def emit_interleave(
    source: VectorPointer,
    indices: VectorPointer,
    stride: int,
    vector_count: ir.Value | int,
    out: VectorPointer,
) -> None:
    """Copy `LANES` ranges of ``source`` to ``out``, range i to lane i.

    Range i starts at scalar ``indices[i] * stride``, where ``indices`` points to int64 values, and
    is ``vector_count`` vectors long.
    """
    builder = source.builder
    index_pointer = builder.bitcast(indices.pointer, INT64.as_pointer())
    starts = [
        source.advance(builder.load(builder.gep(index_pointer, [INT64(lane)])), scalars=stride)
        for lane in range(LANES)
    ]
    with emit_loop(builder, vector_count) as block:
        transposed = _emit_transpose([start.advance(block, vectors=1)[0] for start in starts])
        for index, vector in enumerate(transposed):
            out.advance(block, vectors=LANES)[index] = vector


def _emit_transpose(vectors: list[Vector]) -> list[Vector]:
    """Transpose a square matrix of `LANES` vectors, with one shuffle pass per index bit."""
    builder, vectors, lanes = vectors[0].builder, list(vectors), np.arange(LANES)
    for bit in 2 ** np.arange(LANES.bit_length() - 1):
        lower_mask = np.where(lanes & bit, LANES + lanes - bit, lanes)
        for row in lanes[lanes & bit == 0]:
            pair = vectors[row].value, vectors[row + bit].value
            vectors[row], vectors[row + bit] = (
                Vector(builder, builder.shuffle_vector(*pair, _INT_VECTOR(mask.tolist())))
                for mask in (lower_mask, lower_mask + bit)
            )
    return vectors


def _call_llvm_intrinsic(
    builder: ir.IRBuilder, name: str, return_type: ir.Type, *arguments: ir.Value
) -> ir.Value:
    signature = ir.FunctionType(return_type, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder.module, signature, f"llvm.{name}")  # type: ignore[no-untyped-call]
    return builder.call(function, arguments)


def multiply_conjugate(a: ComplexVector, b: ComplexVector) -> ComplexVector:
    """Return ``a * conj(b)``."""
    (a_real, a_imag), (b_real, b_imag) = a, b
    return a_real * b_real + a_imag * b_imag, a_imag * b_real - a_real * b_imag


def compute_twiddle_table(size: int) -> np.ndarray:
    """Return the second-pass twiddles of `emit_fft_power`: per transform, pairs of tan φ, cos φ."""
    second_pass_size = size // _FIRST_PASS_SIZE
    # Butterflies are indexed as in a binary heap: output r of the stage of size n is at n/4 + r.
    butterflies = [(2, 0)] + [
        (n, r) for n in 2 ** np.arange(2, second_pass_size.bit_length()) for r in range(n // 4)
    ]
    revolutions = [
        [(r + transform / _FIRST_PASS_SIZE) / n for n, r in butterflies]
        for transform in range(_FIRST_PASS_SIZE)
    ]
    angles = 2 * np.pi * np.array(revolutions)
    return np.stack([np.tan(angles), np.cos(angles)], axis=-1).astype(np.float32)


def emit_fft_power(
    load_term: TermLoader, term_count: int, size: int, twiddles: VectorPointer, out: VectorPointer
) -> Vector:
    """Store |Σₖ pₖ exp(2πikr / size)|² in ``out[r]`` for each r < ``size``; return the maximum.

    ``load_term`` gives the ``term_count`` terms pₖ. The FFT has two passes of transforms that fit
    in registers. The passes are not unrolled, so that their code fits the CPU's micro-op cache.
    """
    builder, second_pass_size = out.builder, size // _FIRST_PASS_SIZE
    intermediate = VectorPointer.allocate_on_stack(builder, 2 * size)
    with emit_loop(builder, second_pass_size) as transform:
        column = intermediate.advance(transform, vectors=2)
        inputs = [
            partial(load_term, transform, offset) if offset < term_count else None
            for offset in range(0, size, second_pass_size)
        ]
        for r, (real, imag) in _emit_radix2_fft(inputs, _compute_constant_twiddle):
            column[2 * second_pass_size * r], column[2 * second_pass_size * r + 1] = real, imag

    maximum = VectorPointer.allocate_on_stack(builder, 1)
    maximum[0] = Vector.from_constant(builder, 0)
    with emit_loop(builder, _FIRST_PASS_SIZE) as transform:
        row = intermediate.advance(transform, vectors=2 * second_pass_size)
        powers = out.advance(transform, vectors=1)
        twiddle_row = twiddles.advance(transform, scalars=second_pass_size)
        inputs = [partial(_load_complex, row, k) for k in range(second_pass_size)]
        for r, (real, imag) in _emit_radix2_fft(inputs, partial(_load_twiddle, twiddle_row)):
            powers[_FIRST_PASS_SIZE * r] = power = real.multiply_add(real, imag * imag)
            maximum[0] = maximum[0].max(power)
    return maximum[0]


def _load_complex(vectors: VectorPointer, index: int) -> ComplexVector:
    return vectors[2 * index], vectors[2 * index + 1]


def _compute_constant_twiddle(size: int, r: int) -> Twiddle:
    factor = cmath.exp(2j * cmath.pi * r / size)
    return (factor.imag / factor.real, factor.real) if r else None


def _load_twiddle(twiddle_row: VectorPointer, size: int, r: int) -> Twiddle:
    index = 2 * (size // 4 + r)
    return twiddle_row.broadcast_scalar(index), twiddle_row.broadcast_scalar(index + 1)


def _emit_radix2_fft(
    inputs: Sequence[Callable[[], ComplexVector] | None],
    get_twiddle: Callable[[int, int], Twiddle],
) -> Iterator[tuple[int, ComplexVector]]:
    """Yield each output index r and its value. None in the second half of ``inputs`` means zero.

    Inputs are loaded lazily and outputs yielded immediately, which reduces register pressure.
    """
    size = len(inputs)
    if size == 1:
        if inputs[0] is not None:
            yield 0, inputs[0]()
        return
    evens = dict(_emit_radix2_fft(inputs[::2], get_twiddle))
    odds = dict(_emit_radix2_fft(inputs[1::2], get_twiddle))
    for r, (even_real, even_imag) in evens.items():
        if not odds:
            yield from [(0, evens[0]), (1, evens[0])]
            return
        real, imag = odds[r]
        quadrant, remainder = divmod(r, max(size // 4, 1))
        tangent, cosine = get_twiddle(size, remainder) or (None, 1.0)
        if tangent is not None:
            # With the cosine factored out, a butterfly is six fused multiply-adds.
            real, imag = (-imag).multiply_add(tangent, real), real.multiply_add(tangent, imag)
        if quadrant:
            real, imag = -imag, real
        if tangent is None:
            yield r, (even_real + real, even_imag + imag)
            yield r + size // 2, (even_real - real, even_imag - imag)
            continue
        real, imag = real.multiply_add(cosine, even_real), imag.multiply_add(cosine, even_imag)
        # Computed as 2·even − sum, the difference overwrites its input and needs no register copy.
        difference = even_real.multiply_add(2, -real), even_imag.multiply_add(2, -imag)
        yield r, (real, imag)
        yield r + size // 2, difference
