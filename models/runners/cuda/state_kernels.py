"""Triton kernels for layers with recurrent state. They read and write a sequence's slot in place.

A *history* is a ring of a sequence's latest rows, as [slot, position modulo its length, column].
As it goes by position, rows that were rejected are simply written over.
"""

import triton
import triton.language as tl

from castwell.models.runners.cuda.batch import CHUNK_FIELDS
from castwell.models.runners.decoder import L2_NORM_EPSILON

_CHUNK_FIELDS = tl.constexpr(CHUNK_FIELDS)
_L2_NORM_EPSILON = tl.constexpr(L2_NORM_EPSILON)
_SOFTPLUS_IS_LINEAR = tl.constexpr(20.0)  # past this, as in torch
_SOFTPLUS_IS_EXP = tl.constexpr(-9.0)  # below this, where adding 1 would lose the digits


@triton.jit
def _in_history(
    history: tl.tensor,
    state: tl.tensor,
    position: tl.tensor,
    LENGTH: tl.constexpr,
    ROW_SIZE: tl.constexpr,
) -> tl.tensor:
    return history + (state.to(tl.int64) * LENGTH + position % LENGTH) * ROW_SIZE


@triton.jit
def remember(
    rows: tl.tensor,
    history: tl.tensor,
    positions: tl.tensor,
    states: tl.tensor,
    rows_after: tl.tensor,
    LENGTH: tl.constexpr,
    STRIDE: tl.constexpr,
    ROW_SIZE: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Copy part of a row to its history, if it is among the last of its chunk."""
    row = tl.program_id(0)
    if tl.load(rows_after + row) >= LENGTH:
        return
    column = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    exists = column < ROW_SIZE
    place = _in_history(history, tl.load(states + row), tl.load(positions + row), LENGTH, ROW_SIZE)
    tl.store(place + column, tl.load(rows + row * STRIDE + column, exists), exists)


@triton.jit
def convolve(
    rows: tl.tensor,
    history: tl.tensor,
    taps: tl.tensor,
    biases: tl.tensor | None,
    positions: tl.tensor,
    states: tl.tensor,
    rows_before: tl.tensor,
    out: tl.tensor,
    LENGTH: tl.constexpr,
    STRIDE: tl.constexpr,
    CHANNELS: tl.constexpr,
    TAPS: tl.constexpr,
    HAS_SILU: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Convolve some channels of one row. What came before its chunk is in the history."""
    row = tl.program_id(0)
    channel = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    exists = channel < CHANNELS
    position = tl.load(positions + row)
    state = tl.load(states + row)
    before = tl.load(rows_before + row)
    total = tl.zeros([BLOCK], tl.float32)
    for back in tl.static_range(TAPS):
        tap = tl.load(taps + (TAPS - 1 - back) * CHANNELS + channel, exists, 0.0)
        if back <= before:
            total += tap * tl.load(rows + (row - back) * STRIDE + channel, exists, 0.0)
        elif back <= position:
            place = _in_history(history, state, position - back, LENGTH, CHANNELS)
            total += tap * tl.load(place + channel, exists, 0.0)
    if biases is not None:
        total += tl.load(biases + channel, exists, 0.0).to(tl.float32)
    if HAS_SILU:
        total *= tl.sigmoid(total)
    tl.store(out + row * CHANNELS + channel, total, exists)


@triton.jit
def _unit_vector(vector: tl.tensor) -> tl.tensor:
    return vector * tl.rsqrt(tl.sum(vector * vector, 0) + _L2_NORM_EPSILON)


@triton.jit
def _softplus(value: tl.tensor) -> tl.tensor:
    power = tl.exp(tl.minimum(value, _SOFTPLUS_IS_LINEAR))
    curved = tl.where(value < _SOFTPLUS_IS_EXP, power, tl.log(1 + power))
    return tl.where(value > _SOFTPLUS_IS_LINEAR, value, curved)


@triton.jit
def delta_gates(
    projected: tl.tensor,
    rates: tl.tensor,
    step_biases: tl.tensor,
    out: tl.tensor,
    ROW_SIZE: tl.constexpr,
    HEADS: tl.constexpr,
    PADDED_HEADS: tl.constexpr,
) -> None:
    """Turn the strengths and steps at the end of a row into what `scan` takes."""
    row = tl.program_id(0)
    head = tl.arange(0, PADDED_HEADS)
    exists = head < HEADS
    source = projected + (row + 1) * ROW_SIZE - 2 * HEADS + head
    strength = tl.load(source, exists, 0.0).to(tl.float32)
    step = tl.load(source + HEADS, exists, 0.0).to(tl.float32)
    step += tl.load(step_biases + head, exists, 0.0)
    target = out + row * 2 * HEADS + head
    tl.store(target, tl.sigmoid(strength), exists)
    tl.store(target + HEADS, -tl.load(rates + head, exists, 0.0) * _softplus(step), exists)


@triton.jit
def scan(
    vectors: tl.tensor,
    gates: tl.tensor,
    vector_history: tl.tensor,
    gate_history: tl.tensor,
    matrices: tl.tensor,
    chunks: tl.tensor,
    out: tl.tensor,
    LENGTH: tl.constexpr,
    IS_DELTA_RULE: tl.constexpr,
    KEY_HEADS: tl.constexpr,
    HEADS: tl.constexpr,
    KEY_SIZE: tl.constexpr,
    VALUE_SIZE: tl.constexpr,
    PADDED_KEY_SIZE: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """One program takes some columns of a head's state through a chunk, a token at a time.

    It starts with the replayed tokens, and saves the state when it comes to the outputs.
    """
    columns: tl.constexpr = 2 * KEY_HEADS * KEY_SIZE + HEADS * VALUE_SIZE
    fields = chunks + _CHUNK_FIELDS * tl.program_id(0)
    first_row = tl.load(fields)
    absorbed = tl.load(fields + 1)
    outputs = tl.load(fields + 2)
    position = tl.load(fields + 3)
    state = tl.load(fields + 4)
    replayed = tl.load(fields + 5)
    if absorbed + outputs == 0:  # padding
        return

    head = tl.program_id(1)
    key_index = tl.arange(0, PADDED_KEY_SIZE)
    value_index = tl.program_id(2) * BLOCK + tl.arange(0, BLOCK)
    is_key = key_index < KEY_SIZE
    is_value = value_index < VALUE_SIZE
    query_columns = head // (HEADS // KEY_HEADS) * KEY_SIZE + key_index
    key_columns = KEY_HEADS * KEY_SIZE + query_columns
    value_columns = 2 * KEY_HEADS * KEY_SIZE + head * VALUE_SIZE + value_index

    cells = matrices + (state.to(tl.int64) * HEADS + head) * KEY_SIZE * VALUE_SIZE
    cells += key_index[:, None] * VALUE_SIZE + value_index[None, :]
    is_cell = is_key[:, None] & is_value[None, :]
    matrix = tl.zeros([PADDED_KEY_SIZE, BLOCK], tl.float32)
    if position > 0:
        matrix = tl.load(cells, is_cell, 0.0)
    elif absorbed == 0:
        tl.store(cells, matrix, is_cell)
    for offset in range(-replayed, absorbed + outputs):
        row = (first_row + offset).to(tl.int64)
        vector_row = vectors + row * columns
        gate_row = gates + row * 2 * HEADS
        if offset < 0:
            vector_row = _in_history(vector_history, state, position + offset, LENGTH, columns)
            gate_row = _in_history(gate_history, state, position + offset, LENGTH, 2 * HEADS)
        query = tl.load(vector_row + query_columns, is_key, 0.0).to(tl.float32)
        key = tl.load(vector_row + key_columns, is_key, 0.0).to(tl.float32)
        value = tl.load(vector_row + value_columns, is_value, 0.0).to(tl.float32)
        strength = tl.load(gate_row + head)

        matrix *= tl.exp(tl.load(gate_row + HEADS + head))
        if IS_DELTA_RULE:
            query = _unit_vector(query) * KEY_SIZE**-0.5
            key = _unit_vector(key)
            value -= tl.sum(matrix * key[:, None], 0)
        matrix += key[:, None] * (strength * value)[None, :]
        if offset >= 0:
            result = tl.sum(matrix * query[:, None], 0)
            tl.store(out + (row * HEADS + head) * VALUE_SIZE + value_index, result, is_value)
        if offset == absorbed - 1:
            tl.store(cells, matrix, is_cell)
