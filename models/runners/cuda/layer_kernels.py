"""Triton kernels for what lies between a decoder layer's matrix products."""

import triton
import triton.language as tl


@triton.jit
def add_and_rms_norm(
    residual: tl.tensor,
    update: tl.tensor,
    gains: tl.tensor,
    out: tl.tensor,
    epsilon: tl.float32,
    SIZE: tl.constexpr,
    PADDED_SIZE: tl.constexpr,
) -> None:
    """Add one row of `update` to the residual stream, and write the sum's RMSNorm to `out`."""
    column = tl.arange(0, PADDED_SIZE)
    cell = tl.program_id(0) * SIZE + column
    exists = column < SIZE
    total = tl.load(residual + cell, exists, 0.0)
    total += tl.load(update + cell, exists, 0.0).to(tl.float32)
    tl.store(residual + cell, total, exists)
    factor = tl.rsqrt(tl.sum(total * total, 0) / SIZE + epsilon)
    gain = tl.load(gains + column, exists, 0.0).to(tl.float32)
    tl.store(out + cell, total * factor * gain, exists)


@triton.jit
def rope_and_cache(
    qkv: tl.tensor,
    positions: tl.tensor,
    slots: tl.tensor,
    rope_cache: tl.tensor,
    qk_norms: tl.tensor,
    queries: tl.tensor,
    keys: tl.tensor,
    values: tl.tensor,
    epsilon: tl.float32,
    HEADS: tl.constexpr,
    KV_HEADS: tl.constexpr,
    SIZE: tl.constexpr,
    HAS_QK_NORMS: tl.constexpr,
) -> None:
    """Apply RoPE to one query or key of one row. A key goes to the cache, with its value."""
    half: tl.constexpr = SIZE // 2
    row = tl.program_id(0)
    head = tl.program_id(1)  # the keys' follow the queries'
    index = tl.arange(0, half)
    source = qkv + (row * (HEADS + 2 * KV_HEADS) + head) * SIZE + index
    low = tl.load(source).to(tl.float32)
    high = tl.load(source + half).to(tl.float32)
    if HAS_QK_NORMS:
        factor = tl.rsqrt(tl.sum(low * low + high * high, 0) / SIZE + epsilon)
        gains = qk_norms + tl.where(head >= HEADS, SIZE, 0) + index
        low = low * factor * tl.load(gains)
        high = high * factor * tl.load(gains + half)

    rotation = rope_cache + tl.load(positions + row) * SIZE + index
    cosine = tl.load(rotation)
    sine = tl.load(rotation + half)
    rotated_low = low * cosine - high * sine
    rotated_high = high * cosine + low * sine
    if head < HEADS:
        query = queries + (row * HEADS + head) * SIZE + index
        tl.store(query, rotated_low)
        tl.store(query + half, rotated_high)
    else:
        slot = tl.load(slots + row).to(tl.int64)
        offsets = (slot * KV_HEADS + head - HEADS) * SIZE + index
        tl.store(keys + offsets, rotated_low)
        tl.store(keys + offsets + half, rotated_high)
        value = source + KV_HEADS * SIZE
        tl.store(values + offsets, tl.load(value))
        tl.store(values + offsets + half, tl.load(value + half))


@triton.jit
def silu_and_multiply(
    gate_up: tl.tensor, out: tl.tensor, SIZE: tl.constexpr, BLOCK: tl.constexpr
) -> None:
    """A row of `gate_up` has SIZE gates and then SIZE ups."""
    row = tl.program_id(0)
    column = tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    exists = column < SIZE
    source = gate_up + row * 2 * SIZE + column
    gate = tl.load(source, exists, 0.0).to(tl.float32)
    up = tl.load(source + SIZE, exists, 0.0).to(tl.float32)
    tl.store(out + row * SIZE + column, gate * tl.sigmoid(gate) * up, exists)
