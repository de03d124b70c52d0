"""Triton kernels for what lies between a decoder layer's matrix products.

An argument that is None leaves its step out when the kernel is compiled.
"""

import triton
import triton.language as tl

_MAX_INT8 = tl.constexpr(127)
_MIN_SCALE = tl.constexpr(1e-30)


@triton.jit
def _norm_factor(values: tl.tensor, epsilon: tl.float32, SIZE: tl.constexpr) -> tl.tensor:
    return tl.rsqrt(tl.sum(values * values, -1, keep_dims=True) / SIZE + epsilon)


@triton.jit
def add_and_rms_norm(
    residual: tl.tensor,
    update: tl.tensor,
    update_gains: tl.tensor | None,
    gains: tl.tensor | None,
    out: tl.tensor,
    scale: tl.float32,
    epsilon: tl.float32,
    SIZE: tl.constexpr,
    PADDED_SIZE: tl.constexpr,
) -> None:
    """Add one row of `update` to the residual stream, scale the sum, and write its RMSNorm."""
    column = tl.arange(0, PADDED_SIZE)
    cell = tl.program_id(0) * SIZE + column
    exists = column < SIZE
    added = tl.load(update + cell, exists, 0.0).to(tl.float32)
    if update_gains is not None:
        added *= _norm_factor(added, epsilon, SIZE) * tl.load(update_gains + column, exists, 0.0)
    total = (tl.load(residual + cell, exists, 0.0) + added) * scale
    tl.store(residual + cell, total, exists)
    if gains is not None:
        total *= _norm_factor(total, epsilon, SIZE) * tl.load(gains + column, exists, 0.0)
    tl.store(out + cell, total, exists)


@triton.jit
def _rotated(
    heads: tl.tensor,
    is_head: tl.tensor,
    gains: tl.tensor | None,
    rotation: tl.tensor,
    epsilon: tl.float32,
    SIZE: tl.constexpr,
    PADDED_SIZE: tl.constexpr,
    FREQUENCIES: tl.constexpr,
) -> tl.tensor:
    """Return queries or keys after their norm and RoPE. `rotation` has cosines, and then sines."""
    index = tl.arange(0, PADDED_SIZE)[None, :]
    is_low = index < FREQUENCIES
    turns = index < 2 * FREQUENCIES
    partner_index = tl.where(is_low, index + FREQUENCIES, index - FREQUENCIES)
    own = tl.load(heads + index, is_head & (index < SIZE), 0.0).to(tl.float32)
    partner = tl.load(heads + partner_index, is_head & turns, 0.0).to(tl.float32)
    if gains is not None:
        factor = _norm_factor(own, epsilon, SIZE)
        own *= factor * tl.load(gains + index, index < SIZE, 0.0)
        partner *= factor * tl.load(gains + partner_index, turns, 0.0)
    cosine = tl.load(rotation + index % FREQUENCIES, turns, 1.0)
    sine = tl.load(rotation + FREQUENCIES + index % FREQUENCIES, turns, 0.0)
    return own * cosine + tl.where(is_low, -partner, partner) * sine


@triton.jit
def rope_and_cache(
    projected: tl.tensor,
    rotations: tl.tensor,
    slots: tl.tensor,
    query_gains: tl.tensor | None,
    key_gains: tl.tensor | None,
    value_gains: tl.tensor | None,
    queries: tl.tensor,
    keys: tl.tensor,
    values: tl.tensor,
    epsilon: tl.float32,
    ROW_SIZE: tl.constexpr,
    QUERY_STRIDE: tl.constexpr,
    KEY_COLUMN: tl.constexpr,
    VALUE_COLUMN: tl.constexpr,
    HEADS: tl.constexpr,
    KV_HEADS: tl.constexpr,
    SIZE: tl.constexpr,
    PADDED_SIZE: tl.constexpr,
    FREQUENCIES: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Apply RoPE to a block of one row's heads. Keys go to the cache, with their values."""
    row = tl.program_id(0)
    first_head = tl.program_id(1) * BLOCK
    head = (first_head + tl.arange(0, BLOCK))[:, None]
    index = tl.arange(0, PADDED_SIZE)[None, :]
    exists = index < SIZE
    source = projected + row * ROW_SIZE
    rotation = rotations + row * 2 * FREQUENCIES
    is_query = head < HEADS
    own_queries = source + head * QUERY_STRIDE
    query = _rotated(
        own_queries, is_query, query_gains, rotation, epsilon, SIZE, PADDED_SIZE, FREQUENCIES
    )
    tl.store(queries + (row * HEADS + head) * SIZE + index, query, is_query & exists)
    if first_head >= KV_HEADS:
        return

    is_key = head < KV_HEADS
    own = source + head * SIZE
    key = _rotated(
        own + KEY_COLUMN, is_key, key_gains, rotation, epsilon, SIZE, PADDED_SIZE, FREQUENCIES
    )
    value = tl.load(own + VALUE_COLUMN + index, is_key & exists, 0.0).to(tl.float32)
    if value_gains is not None:
        value *= _norm_factor(value, epsilon, SIZE) * tl.load(value_gains + index, exists, 0.0)
    offsets = (tl.load(slots + row).to(tl.int64) * KV_HEADS + head) * SIZE + index
    tl.store(keys + offsets, key, is_key & exists)
    tl.store(values + offsets, value, is_key & exists)


@triton.jit
def multiply_by_gates(
    values: tl.tensor,
    gates: tl.tensor,
    out: tl.tensor,
    ACTIVATION: tl.constexpr,
    SIZE: tl.constexpr,
    HEAD_SIZE: tl.constexpr,
    VALUE_STRIDE: tl.constexpr,
    GATE_STRIDE: tl.constexpr,
    GATE_HEAD_STRIDE: tl.constexpr,
    GATE_SIZE: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """A head has a gate for each value, or one for all. An MLP's row counts as one head."""
    row = tl.program_id(0)
    column = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    exists = column < SIZE
    gate_column = column
    if HEAD_SIZE != SIZE or GATE_SIZE != SIZE:
        gate_column = column // HEAD_SIZE * GATE_HEAD_STRIDE + column % GATE_SIZE
    gate = tl.load(gates + row * GATE_STRIDE + gate_column, exists, 0.0).to(tl.float32)
    value = tl.load(values + row * VALUE_STRIDE + column, exists, 0.0).to(tl.float32)
    if ACTIVATION == "SILU":
        gate *= tl.sigmoid(gate)
    elif ACTIVATION == "GELU":
        # (1 + tanh(x)) / 2 is sigmoid(2x), and the factor is twice sqrt(2 / pi).
        gate *= tl.sigmoid(1.5957691216057308 * (gate + 0.044715 * gate * gate * gate))
    else:
        gate = tl.sigmoid(gate)
    tl.store(out + row * SIZE + column, gate * value, exists)


@triton.jit
def rms_norm_and_gate(
    values: tl.tensor,
    gates: tl.tensor,
    gains: tl.tensor,
    epsilon: tl.float32,
    GATE_STRIDE: tl.constexpr,
    SIZE: tl.constexpr,
    PADDED_SIZE: tl.constexpr,
) -> None:
    """Replace one head of one row with its RMSNorm, times the SiLU of its gates."""
    row = tl.program_id(0)
    head = tl.program_id(1)
    index = tl.arange(0, PADDED_SIZE)
    exists = index < SIZE
    cells = values + (row * tl.num_programs(1) + head) * SIZE + index
    value = tl.load(cells, exists, 0.0).to(tl.float32)
    gate = tl.load(gates + row * GATE_STRIDE + head * SIZE + index, exists, 0.0).to(tl.float32)
    value *= _norm_factor(value, epsilon, SIZE) * tl.load(gains + index, exists, 0.0)
    tl.store(cells, value * gate * tl.sigmoid(gate), exists)


@triton.jit
def quantize_rows(
    rows: tl.tensor,
    out: tl.tensor,
    scales: tl.tensor,
    SIZE: tl.constexpr,
    PADDED_SIZE: tl.constexpr,
) -> None:
    """Round one row to int8, with a scale of its own."""
    row = tl.program_id(0)
    column = tl.arange(0, PADDED_SIZE)
    values = tl.load(rows + row * SIZE + column, column < SIZE, 0.0).to(tl.float32)
    scale = tl.maximum(tl.max(tl.abs(values), 0) / _MAX_INT8, _MIN_SCALE)
    tl.store(scales + row, scale)
    tl.store(out + row * SIZE + column, tl.floor(values / scale + 0.5).to(tl.int8), column < SIZE)


@triton.jit
def scale_products(
    products: tl.tensor,
    row_scales: tl.tensor,
    column_scales: tl.tensor,
    biases: tl.tensor | None,
    out: tl.tensor,
    STRIDE: tl.constexpr,
    SIZE: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    """Turn part of a row of an int8 matrix product back into floats."""
    row = tl.program_id(0)
    column = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    exists = column < SIZE
    result = tl.load(products + row * STRIDE + column, exists, 0).to(tl.float32)
    result *= tl.load(row_scales + row) * tl.load(column_scales + column, exists, 0.0)
    if biases is not None:
        result += tl.load(biases + column, exists, 0.0).to(tl.float32)
    tl.store(out + row * SIZE + column, result, exists)
