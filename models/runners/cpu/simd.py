"""Gives numba a vector of float32 as wide as this processor's registers.

Arrays are read as flat memory, and one of uint16 holds bfloat16.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, models, register_model

_FEATURES = (
    cpu_target.target_context.codegen().magic_tuple()[2].split(",")
)  # honours NUMBA_CPU_FEATURES
HAS_BFLOAT16 = "+avx512bf16" in _FEATURES
HAS_VNNI = "+avx512vnni" in _FEATURES
LANES = 16 if "+avx512f" in _FEATURES else 8
HAS_INT8 = HAS_VNNI or (LANES == 8 and "+avx2" in _FEATURES)

FLOATS = ir.VectorType(ir.FloatType(), LANES)
WORDS = ir.VectorType(ir.IntType(32), LANES)
_HALVES = ir.VectorType(ir.IntType(16), LANES)
_BYTES = ir.VectorType(ir.IntType(8), LANES)

_NODES = np.cos(np.linspace(0, np.pi, 32)) / 2
_EXP2_SERIES = np.polyfit(_NODES, 2**_NODES, 5)

LOG2_E = float(np.log2(np.e))

Array = np.typing.NDArray[Any]
Emit = Callable[..., Any]


class _VectorType(types.Type):  # type: ignore[misc]
    pass


VECTOR = _VectorType("Vector")
register_model(_VectorType)(
    lambda manager, numba_type: models.PrimitiveModel(manager, numba_type, FLOATS)
)


def _teach(function: Emit, emit: Emit, result: Any, overloading: bool) -> None:
    def lowered(context: Any, builder: Any, kind: Any, value: Any) -> Any:
        if isinstance(kind, types.Array):
            return context.make_array(kind)(context, builder, value).data
        if kind == VECTOR:
            return value
        if isinstance(kind, types.Float) or overloading:
            return splat(builder, context.cast(builder, value, kind, types.float32))
        return context.cast(builder, value, kind, types.int64)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        value = emit(
            builder,
            *(
                lowered(context, builder, *pair)
                for pair in zip(signature.args, arguments, strict=True)
            ),
        )
        return context.get_dummy_value() if value is None else value

    class Template(AbstractTemplate):  # type: ignore[misc]
        key = function

        def generic(self, kinds: Any, _: Any) -> Any:
            return result(*kinds) if not overloading or VECTOR in kinds else None

    infer_global(function, types.Function(Template))
    pairs = [(VECTOR, VECTOR), (VECTOR, types.Number), (types.Number, VECTOR)]
    for kinds in pairs if overloading else [(types.VarArg(types.Any),)]:
        lower_builtin(function, *kinds)(generate)


def primitive(result: Any) -> Callable[[Emit], Emit]:
    """Let kernels call a function that emits LLVM code, less its first argument.

    An array reaches it as a pointer to its data, an integer as an int64 and a float as a vector.
    """

    def define(emit: Emit) -> Emit:
        _teach(emit, emit, result, overloading=False)
        return emit

    return define


def call(builder: Any, name: str, result: Any, *arguments: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments)


def at(builder: Any, pointer: Any, offset: Any, kind: Any) -> Any:
    return builder.bitcast(builder.gep(pointer, [offset]), kind.as_pointer())


def holds_bfloat16(pointer: Any) -> bool:
    return bool(pointer.type.pointee == ir.IntType(16))


def per_word(pointer: Any) -> int:
    return 32 // int(getattr(pointer.type.pointee, "width", 32))


def splat(builder: Any, scalar: Any) -> Any:
    kind = ir.VectorType(scalar.type, LANES)
    first = builder.insert_element(kind(ir.Undefined), scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, WORDS(None))


@primitive(types.int64)
def items_per_word(builder: Any, array: Any) -> Any:
    """Unlike `itemsize` this is a constant, so dividing by it costs nothing."""
    return ir.IntType(64)(per_word(array))


@primitive(VECTOR)
def filled(builder: Any, value: Any) -> Any:
    return value


@primitive(VECTOR)
def load(builder: Any, array: Any, offset: Any) -> Any:
    if per_word(array) == 4:
        return builder.sitofp(builder.load(at(builder, array, offset, _BYTES), align=1), FLOATS)
    if not holds_bfloat16(array):
        return builder.load(at(builder, array, offset, FLOATS), align=4)
    halves = builder.load(at(builder, array, offset, _HALVES), align=2)
    return builder.bitcast(builder.shl(builder.zext(halves, WORDS), WORDS([16] * LANES)), FLOATS)


@primitive(types.none)
def store(builder: Any, array: Any, offset: Any, vector: Any) -> None:
    if holds_bfloat16(
        array
    ):  # activations are bfloat16 only on a processor that has this instruction
        vector = call(builder, "llvm.x86.avx512bf16.cvtneps2bf16.512", _HALVES, vector)
    elif per_word(array) == 4:
        whole = builder.fptosi(call(builder, f"llvm.rint.v{LANES}f32", FLOATS, vector), WORDS)
        vector = builder.trunc(whole, _BYTES)
    builder.store(vector, at(builder, array, offset, vector.type), align=1)


@primitive(VECTOR)
def fma(builder: Any, left: Any, right: Any, addend: Any) -> Any:
    return call(builder, f"llvm.fmuladd.v{LANES}f32", FLOATS, left, right, addend)


@primitive(VECTOR)
def larger(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", left, right), left, right)


@primitive(VECTOR)
def first_lanes(builder: Any, vector: Any, count: Any, otherwise: Any) -> Any:
    limit = splat(builder, builder.trunc(count, ir.IntType(32)))
    return builder.select(
        builder.icmp_signed("<", WORDS(list(range(LANES))), limit), vector, otherwise
    )


def _fold(builder: Any, vector: Any, combine: Emit) -> Any:
    distance = LANES
    while distance := distance // 2:
        swapped = builder.shuffle_vector(
            vector, vector, WORDS([lane ^ distance for lane in range(LANES)])
        )
        vector = combine(vector, swapped)
    return builder.extract_element(vector, ir.IntType(32)(0))


@primitive(types.float32)
def total(builder: Any, vector: Any) -> Any:
    return _fold(builder, vector, builder.fadd)


@primitive(types.float32)
def largest(builder: Any, vector: Any) -> Any:
    return _fold(builder, vector, lambda left, right: larger(builder, left, right))


@primitive(VECTOR)
def exp2(builder: Any, vector: Any) -> Any:
    """Good to about 2e-7, for powers under 128. Stops at 2**-100, well before numbers turn subnormal and slow."""
    power = larger(builder, vector, FLOATS([-100.0] * LANES))
    shifter = FLOATS(
        [1.5 * 2**23] * LANES
    )  # adding this leaves the nearest integer in the low bits
    shifted = builder.fadd(power, shifter)
    rest = builder.fsub(power, builder.fsub(shifted, shifter))
    series, *lower = (FLOATS([float(coefficient)] * LANES) for coefficient in _EXP2_SERIES)
    for coefficient in lower:
        series = fma(builder, series, rest, coefficient)
    exponent = builder.shl(builder.bitcast(shifted, WORDS), WORDS([23] * LANES))
    return builder.bitcast(builder.add(builder.bitcast(series, WORDS), exponent), FLOATS)


@primitive(types.none)
def prefetch(builder: Any, array: Any, offset: Any) -> None:
    """Start to bring a cache line into the second-level cache."""
    word = ir.IntType(32)
    call(
        builder,
        "llvm.prefetch.p0",
        ir.VoidType(),
        at(builder, array, offset, ir.IntType(8)),
        word(0),
        word(2),
        word(1),
    )


for _operator, _emit in (
    (operator.add, ir.IRBuilder.fadd),
    (operator.sub, ir.IRBuilder.fsub),
    (operator.mul, ir.IRBuilder.fmul),
    (operator.truediv, ir.IRBuilder.fdiv),
):
    _teach(_operator, _emit, VECTOR, overloading=True)
