"""Short runs of float32 as SIMD vectors in Numba, whose own loops leave such runs scalar.

Arrays must be contiguous, offsets count values from their start, and lengths must be constants.
Nothing checks bounds. LLVM fits the vectors to whatever registers the processor has.
"""

from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.extending import models, register_model

# Callers leave out each function's first argument, which Numba's annotations do not show.
intrinsic: Any = extending.intrinsic
LANES = 16
FLOAT, INT = ir.FloatType(), ir.IntType(32)


class Vector(types.Type):
    def __init__(self, length: int) -> None:
        self.length = length
        super().__init__(f"Vector({length})")


@register_model(Vector)
class VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Vector) -> None:
        super().__init__(manager, kind, ir.VectorType(FLOAT, kind.length))


def _pointer(context: Any, builder: Any, kind: Any, array: Any, at: Any, length: int) -> Any:
    first = builder.gep(context.make_array(kind)(context, builder, array).data, [at])
    return builder.bitcast(first, ir.VectorType(FLOAT, length).as_pointer())


def _spread(builder: Any, value: Any, length: int) -> Any:
    first = builder.insert_element(ir.VectorType(FLOAT, length)(None), value, INT(0))
    return builder.shuffle_vector(first, first, ir.VectorType(INT, length)(None))


def _add_scaled(builder: Any, total: Any, scale: Any, vector: Any) -> Any:
    product = builder.fmul(_spread(builder, scale, vector.type.count), vector, flags=["contract"])
    return builder.fadd(total, product, flags=["contract"])


@intrinsic(prefer_literal=True)
def load(_: Any, array: Any, at: Any, length: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pointer = _pointer(context, builder, array, values[0], values[1], length.literal_value)
        return builder.load(pointer, align=4)

    return Vector(length.literal_value)(array, types.intp, length), emit


@intrinsic
def store(_: Any, array: Any, at: Any, vector: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        pointer = _pointer(context, builder, array, values[0], values[1], vector.length)
        builder.store(values[2], pointer, align=4)

    return types.void(array, types.intp, vector), emit


@intrinsic
def add_scaled(_: Any, total: Any, scale: Any, vector: Any) -> Any:
    """total + scale × vector."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        return _add_scaled(builder, *values)

    return vector(total, types.float32, vector), emit


@intrinsic
def larger(_: Any, first: Any, first_tag: Any, second: Any, second_tag: Any) -> Any:
    """In each lane, the larger value and its tag. A tie goes to the first, and a NaN is kept."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        wins = builder.or_(
            builder.fcmp_ordered(">", values[2], values[0]),
            builder.fcmp_unordered("uno", values[2], values[2]),
        )
        pair = [builder.select(wins, values[2 + part], values[part]) for part in range(2)]
        return context.make_tuple(builder, signature.return_type, pair)

    return types.UniTuple(first, 2)(first, first_tag, second, second_tag), emit


@intrinsic(prefer_literal=True)
def accumulate(_: Any, target: Any, to: Any, scale: Any, source: Any, at: Any, length: Any) -> Any:
    """Adds `scale` times the source's run to the target's, a register at a time."""

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        for done in range(0, length.literal_value, LANES):
            count, skip = min(LANES, length.literal_value - done), values[1].type(done)
            into, out_of = (
                _pointer(context, builder, kind, array, builder.add(start, skip), count)
                for kind, array, start in ((target, *values[:2]), (source, *values[3:5]))
            )
            total, added = builder.load(into, align=4), builder.load(out_of, align=4)
            builder.store(_add_scaled(builder, total, values[2], added), into, align=4)

    return types.void(target, types.intp, types.float32, source, types.intp, length), emit
