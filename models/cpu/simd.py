"""Gives numba a vector of float32 as wide as this processor's registers.

Arrays are read as flat memory, and one of uint16 holds bfloat16.
"""

import math
import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin, models, register_model

_FEATURES = cpu_target.target_context.codegen().magic_tuple()[2].split(",")  # honours NUMBA_CPU_FEATURES
HAS_BFLOAT16 = "+avx512bf16" in _FEATURES
LANES = 16 if "+avx512f" in _FEATURES else 8

FLOATS = ir.VectorType(ir.FloatType(), LANES)
WORDS = ir.VectorType(ir.IntType(32), LANES)
_HALVES = ir.VectorType(ir.IntType(16), LANES)

Emit = Callable[..., Any]


class _VectorType(types.Type):  # type: ignore[misc]
    pass


VECTOR = _VectorType("Vector")
register_model(_VectorType)(lambda manager, numba_type: models.PrimitiveModel(manager, numba_type, FLOATS))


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
            builder, *(lowered(context, builder, *pair) for pair in zip(signature.args, arguments, strict=True))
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


def splat(builder: Any, scalar: Any) -> Any:
    kind = ir.VectorType(scalar.type, LANES)
    first = builder.insert_element(kind(ir.Undefined), scalar, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, WORDS(None))


@primitive(VECTOR)
def filled(builder: Any, value: Any) -> Any:
    return value


@primitive(VECTOR)
def load(builder: Any, array: Any, offset: Any) -> Any:
    if not holds_bfloat16(array):
        return builder.load(at(builder, array, offset, FLOATS), align=4)
    halves = builder.load(at(builder, array, offset, _HALVES), align=2)
    return builder.bitcast(builder.shl(builder.zext(halves, WORDS), WORDS([16] * LANES)), FLOATS)


@primitive(types.none)
def store(builder: Any, array: Any, offset: Any, vector: Any) -> None:
    if holds_bfloat16(array):  # round to nearest, ties to even
        bits, sixteen = builder.bitcast(vector, WORDS), WORDS([16] * LANES)
        odd = builder.and_(builder.lshr(bits, sixteen), WORDS([1] * LANES))
        rounded = builder.add(builder.add(bits, WORDS([0x7FFF] * LANES)), odd)
        vector = builder.trunc(builder.lshr(rounded, sixteen), _HALVES)
    builder.store(vector, at(builder, array, offset, vector.type), align=2)


@primitive(VECTOR)
def fma(builder: Any, left: Any, right: Any, addend: Any) -> Any:
    return call(builder, f"llvm.fmuladd.v{LANES}f32", FLOATS, left, right, addend)


@primitive(VECTOR)
def larger(builder: Any, left: Any, right: Any) -> Any:
    return builder.select(builder.fcmp_ordered(">", left, right), left, right)


@primitive(VECTOR)
def first_lanes(builder: Any, vector: Any, count: Any, otherwise: Any) -> Any:
    limit = splat(builder, builder.trunc(count, ir.IntType(32)))
    return builder.select(builder.icmp_signed("<", WORDS(list(range(LANES))), limit), vector, otherwise)


def _fold(builder: Any, vector: Any, combine: Emit) -> Any:
    distance = LANES
    while distance := distance // 2:
        swapped = builder.shuffle_vector(vector, vector, WORDS([lane ^ distance for lane in range(LANES)]))
        vector = combine(vector, swapped)
    return builder.extract_element(vector, ir.IntType(32)(0))


@primitive(types.float32)
def total(builder: Any, vector: Any) -> Any:
    return _fold(builder, vector, builder.fadd)


@primitive(types.float32)
def largest(builder: Any, vector: Any) -> Any:
    return _fold(builder, vector, lambda left, right: larger(builder, left, right))


@primitive(VECTOR)
def exp(builder: Any, vector: Any) -> Any:
    """Good to about 2e-7. Gives exactly 0 below -80, well before numbers turn subnormal and slow."""

    def constant(value: float) -> Any:
        return FLOATS([value] * LANES)

    capped = builder.select(builder.fcmp_ordered("<", vector, constant(80.0)), vector, constant(80.0))
    shifter = constant(1.5 * 2**23)  # adding this leaves the nearest integer in the low bits
    shifted = fma(builder, capped, constant(1 / math.log(2)), shifter)
    whole = builder.fsub(shifted, shifter)
    rest = fma(builder, whole, constant(-0.693359375), capped)  # ln 2 in two parts, of which the first is exact
    rest = fma(builder, whole, constant(0.693359375 - math.log(2)), rest)
    series = constant(1 / math.factorial(6))
    for power in reversed(range(6)):
        series = fma(builder, series, rest, constant(1 / math.factorial(power)))
    exponent = builder.shl(builder.bitcast(shifted, WORDS), WORDS([23] * LANES))
    scaled = builder.bitcast(builder.add(builder.bitcast(series, WORDS), exponent), FLOATS)
    return builder.select(builder.fcmp_ordered("<", vector, constant(-80.0)), constant(0.0), scaled)


for _operator, _emit in (
    (operator.add, ir.IRBuilder.fadd),
    (operator.sub, ir.IRBuilder.fsub),
    (operator.mul, ir.IRBuilder.fmul),
    (operator.truediv, ir.IRBuilder.fdiv),
):
    _teach(_operator, _emit, VECTOR, overloading=True)
