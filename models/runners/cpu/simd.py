"""What kernels can do with a vector of LANES float32 values. `+`, `-`, `*` and `/` work too.

Arrays are read as flat memory, with no check of bounds, and one of uint16 holds bfloat16.
"""

import operator
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numpy.typing import NDArray

from castwell.models.runners.cpu.features import LANES
from castwell.models.runners.cpu.intrinsics import (
    FLOATS,
    INT8,
    INT16,
    INT32,
    INT64,
    VECTOR,
    WORDS,
    Builder,
    Value,
    call,
    constant,
    define_operator,
    intrinsic,
    item_type,
    per_word,
    pointer_to,
    splat,
)

Array = NDArray[Any]

LOG2_E = float(np.log2(np.e))

_HALVES = ir.VectorType(INT16, LANES)
_BYTES = ir.VectorType(INT8, LANES)

_MANTISSA_BITS = 23
_MIN_POWER = -100.0  # well before numbers turn subnormal and slow
_NODES = np.cos(np.linspace(0, np.pi, 32)) / 2
_EXP2_SERIES = np.polyfit(_NODES, 2**_NODES, 5).tolist()  # for powers within 1/2 of zero

define_operator(operator.add, ir.IRBuilder.fadd)
define_operator(operator.sub, ir.IRBuilder.fsub)
define_operator(operator.mul, ir.IRBuilder.fmul)
define_operator(operator.truediv, ir.IRBuilder.fdiv)


@intrinsic(types.int64)
def items_per_word(builder: Builder, array: Value) -> Value:
    """Unlike `itemsize` this is a constant, so dividing by it costs nothing."""
    return INT64(per_word(array))


@intrinsic(types.int64)
def quotient(builder: Builder, dividend: Value, divisor: Value) -> Value:
    """As `//`, without its checks for zero and for signs, which add up over a pass's tiles."""
    return builder.udiv(dividend, divisor)


@intrinsic(types.int64)
def address_of(builder: Builder, array: Value, offset: Value) -> Value:
    return builder.ptrtoint(builder.gep(array, [offset]), INT64)


@intrinsic(types.none)
def prefetch(builder: Builder, array: Value, offset: Value) -> None:
    """Start to bring a cache line into the second-level cache."""
    address = pointer_to(builder, INT8, array, offset)
    for_reading = INT32(0)
    second_level = INT32(2)
    as_data = INT32(1)
    call(builder, "llvm.prefetch.p0", ir.VoidType(), address, for_reading, second_level, as_data)


@intrinsic(VECTOR)
def filled(builder: Builder, number: Value) -> Value:
    return number  # a float arrives as a vector


@intrinsic(VECTOR)
def load(builder: Builder, array: Value, offset: Value) -> Value:
    if item_type(array) == INT8:
        octets = builder.load(pointer_to(builder, _BYTES, array, offset), align=1)
        return builder.sitofp(octets, FLOATS)
    if item_type(array) == INT16:
        halves = builder.load(pointer_to(builder, _HALVES, array, offset), align=2)
        words = builder.shl(builder.zext(halves, WORDS), constant(WORDS, 16))
        return builder.bitcast(words, FLOATS)
    return builder.load(pointer_to(builder, FLOATS, array, offset), align=4)


@intrinsic(types.none)
def store(builder: Builder, array: Value, offset: Value, vector: Value) -> None:
    if item_type(array) == INT8:
        rounded = call(builder, f"llvm.rint.v{LANES}f32", FLOATS, vector)
        vector = builder.trunc(builder.fptosi(rounded, WORDS), _BYTES)
    elif item_type(array) == INT16:
        # Activations are bfloat16 only on a processor that has this instruction.
        vector = call(builder, "llvm.x86.avx512bf16.cvtneps2bf16.512", _HALVES, vector)
    builder.store(vector, pointer_to(builder, vector.type, array, offset), align=1)


@intrinsic(VECTOR)
def fma(builder: Builder, left: Value, right: Value, addend: Value) -> Value:
    return call(builder, f"llvm.fmuladd.v{LANES}f32", FLOATS, left, right, addend)


@intrinsic(VECTOR)
def maximum(builder: Builder, left: Value, right: Value) -> Value:
    return builder.select(builder.fcmp_ordered(">", left, right), left, right)


@intrinsic(VECTOR)
def first_lanes(builder: Builder, vector: Value, count: Value, otherwise: Value) -> Value:
    """Keep `count` lanes, and replace the rest."""
    limit = splat(builder, builder.trunc(count, INT32))
    is_kept = builder.icmp_signed("<", WORDS(list(range(LANES))), limit)
    return builder.select(is_kept, vector, otherwise)


@intrinsic(types.float32)
def reduce_sum(builder: Builder, vector: Value) -> Value:
    return _reduce(builder, vector, builder.fadd)


@intrinsic(types.float32)
def reduce_max(builder: Builder, vector: Value) -> Value:
    return _reduce(builder, vector, partial(maximum, builder))


def _reduce(builder: Builder, vector: Value, combine: Callable[[Value, Value], Value]) -> Value:
    distance = LANES // 2
    while distance:
        partners = WORDS([lane ^ distance for lane in range(LANES)])
        vector = combine(vector, builder.shuffle_vector(vector, vector, partners))
        distance //= 2
    return builder.extract_element(vector, INT32(0))


@intrinsic(VECTOR)
def exp2(builder: Builder, vector: Value) -> Value:
    """Good to about 2e-7, for powers under 128. It stops at 2**_MIN_POWER.

    A polynomial takes the power's fraction, and its nearest integer is added to the exponent.
    """
    power = maximum(builder, vector, constant(FLOATS, _MIN_POWER))
    # Adding this leaves the nearest integer in the low bits.
    shifter = constant(FLOATS, 1.5 * 2**_MANTISSA_BITS)
    shifted = builder.fadd(power, shifter)
    fraction = builder.fsub(power, builder.fsub(shifted, shifter))
    series = constant(FLOATS, _EXP2_SERIES[0])
    for coefficient in _EXP2_SERIES[1:]:
        series = fma(builder, series, fraction, constant(FLOATS, coefficient))
    exponent = builder.shl(builder.bitcast(shifted, WORDS), constant(WORDS, _MANTISSA_BITS))
    return builder.bitcast(builder.add(builder.bitcast(series, WORDS), exponent), FLOATS)
