"""Short runs of float32 as SIMD vectors in Numba, whose own loops leave such runs scalar.

Arrays must be contiguous, offsets count values from their start, and lengths must be constants.
Nothing checks bounds. LLVM fits the vectors to whatever registers the processor has.
"""

from collections.abc import Iterator
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import extending, types
from numba.core.cgutils import make_anonymous_struct, unpack_tuple
from numba.extending import models, register_model

# Callers leave out each function's first argument, which Numba's annotations do not show.
intrinsic: Any = extending.intrinsic
LANES = 16
FLOAT, INT = ir.FloatType(), ir.IntType(32)


class Vector(types.Type):
    """Kept in parts of 16 values, because LLVM moves longer odd lengths through the stack."""

    def __init__(self, length: int) -> None:
        self.parts = [min(LANES, length - done) for done in range(0, length, LANES)]
        super().__init__(f"Vector({length})")


@register_model(Vector)
class VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Vector) -> None:
        parts = [ir.VectorType(FLOAT, count) for count in kind.parts]
        super().__init__(manager, kind, ir.LiteralStructType(parts))


def whole_vectors(length: int) -> int:
    return -(-length // LANES) * LANES


@numba.njit
def aligned_zeros(length: int) -> np.ndarray:
    """Starts on a cache line: a vector that straddles two takes twice as long to move."""
    zeros = np.zeros(length + LANES, np.float32)
    first = -np.int64(zeros.ctypes.data // 4) % LANES
    return zeros[first : first + length]


def _pointers(context: Any, builder: Any, kind: Any, array: Any, at: Any, length: Any) -> Iterator:
    data = context.make_array(kind)(context, builder, array).data
    for number, count in enumerate(Vector(length.literal_value).parts):
        first = builder.gep(builder.gep(data, [at]), [INT(number * LANES)])
        yield builder.bitcast(first, ir.VectorType(data.type.pointee, count).as_pointer())


def _side_by_side(builder: Any, *vectors: Any) -> Iterator:
    parts = [unpack_tuple(builder, vector, len(vector.type)) for vector in vectors]
    return zip(*parts, strict=True)


def _picked(builder: Any, vector: Any, lanes: list[int]) -> Any:
    return builder.shuffle_vector(vector, vector, ir.VectorType(INT, len(lanes))(lanes))


@intrinsic(prefer_literal=True)
def load(_: Any, array: Any, at: Any, length: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointers = _pointers(context, builder, array, values[0], values[1], length)
        return make_anonymous_struct(builder, [builder.load(own, align=4) for own in pointers])

    return Vector(length.literal_value)(array, types.intp, length), emit


@intrinsic(prefer_literal=True)
def store(_: Any, array: Any, at: Any, vector: Any, length: Any) -> Any:
    """The vector's first `length` values. The array may be of float32 or int32."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        pointers = _pointers(context, builder, array, values[0], values[1], length)
        for pointer, (part,) in zip(pointers, _side_by_side(builder, values[2]), strict=False):
            kind = pointer.type.pointee
            part = _picked(builder, part, list(range(kind.count)))
            builder.store(part if part.type == kind else builder.fptosi(part, kind), pointer, 4)

    return types.void(array, types.intp, vector, length), emit


def _add_scaled(builder: Any, total: Any, scale: Any, part: Any) -> Any:
    first = builder.insert_element(ir.VectorType(FLOAT, 1)(None), scale, INT(0))
    scales = _picked(builder, first, [0] * part.type.count)
    return builder.fadd(total, builder.fmul(scales, part, flags=["contract"]), flags=["contract"])


@intrinsic
def add_scaled(_: Any, total: Any, scale: Any, vector: Any) -> Any:
    """total + scale × vector."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = _side_by_side(builder, values[0], values[2])
        sums = [_add_scaled(builder, before, values[1], added) for before, added in pairs]
        return make_anonymous_struct(builder, sums)

    return vector(total, types.float32, vector), emit


@intrinsic
def add_outer(_: Any, total: Any, scales: Any, at: Any, vector: Any) -> Any:
    """Adds scales[at + i] × vector to the i-th 16 values of the total."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        first = builder.gep(
            context.make_array(scales)(context, builder, values[1]).data, [values[2]]
        )
        added, sums = builder.extract_value(values[3], 0), []
        for number, (before,) in enumerate(_side_by_side(builder, values[0])):
            scale = builder.load(builder.gep(first, [INT(number)]))
            sums.append(_add_scaled(builder, before, scale, added))
        return make_anonymous_struct(builder, sums)

    return total(total, scales, types.intp, vector), emit


@intrinsic
def larger(_: Any, first: Any, first_tag: Any, second: Any, second_tag: Any) -> Any:
    """In each lane, the larger value and its tag. A tie goes to the first, and a NaN is kept."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        found, tags = [], []
        for old, old_tag, new, new_tag in _side_by_side(builder, *values):
            is_nan = builder.fcmp_unordered("uno", new, new)
            wins = builder.or_(builder.fcmp_ordered(">", new, old), is_nan)
            found.append(builder.select(wins, new, old))
            tags.append(builder.select(wins, new_tag, old_tag))
        pair = [make_anonymous_struct(builder, own) for own in (found, tags)]
        return context.make_tuple(builder, signature.return_type, pair)

    return types.UniTuple(first, 2)(first, first_tag, second, second_tag), emit
