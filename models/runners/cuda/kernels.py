"""Triton kernels. The cache holds each layer's keys and values as [slot, head, size]."""

import triton
import triton.language as tl

from castwell.models.runners.protocol import PAGE_TOKENS

_PAGE = tl.constexpr(PAGE_TOKENS)
_UNSEEN = tl.constexpr(-1e30)  # finite, so that a query which sees no key in its split gives no NaN


@triton.jit
def attend(
    queries: tl.tensor,
    keys: tl.tensor,
    values: tl.tensor,
    spans: tl.tensor,
    tables: tl.tensor,
    out: tl.tensor,
    log_sums: tl.tensor,
    scale: tl.float32,
    window: tl.int32,
    soft_cap: tl.float32,
    GROUP: tl.constexpr,
    SIZE: tl.constexpr,
    PADDED_SIZE: tl.constexpr,
    LINES: tl.constexpr,
    STEP: tl.constexpr,
    SPLITS: tl.constexpr,
) -> None:
    """One program takes a span's queries that share a key head, and one split of their context.

    A span is a first row, a row count, the first row's position and where its page table starts.
    """
    span, kv_head, split = tl.program_id(0), tl.program_id(1), tl.program_id(2)
    kv_heads = tl.num_programs(1)
    first_row, count = tl.load(spans + 4 * span), tl.load(spans + 4 * span + 1)
    first_position, table = tl.load(spans + 4 * span + 2), tl.load(spans + 4 * span + 3)
    if count == 0:  # padding
        return
    line, dimension = tl.arange(0, LINES), tl.arange(0, PADDED_SIZE)
    used = line < count * GROUP
    position = first_position + line // GROUP
    query_index = ((first_row + line // GROUP) * kv_heads + kv_head) * GROUP + line % GROUP
    cells = used[:, None] & (dimension < SIZE)[None, :]
    query = tl.load(queries + query_index[:, None] * SIZE + dimension[None, :], cells, 0.0)

    end = first_position + count
    begin = tl.where(window > 0, tl.maximum(first_position - window + 1, 0) // STEP * STEP, 0)
    share = tl.cdiv(tl.cdiv(end - begin, STEP), SPLITS) * STEP
    top, mass = tl.full([LINES], _UNSEEN, tl.float32), tl.zeros([LINES], tl.float32)
    weighted = tl.zeros([LINES, PADDED_SIZE], tl.float32)
    for start in range(begin + split * share, tl.minimum(begin + (split + 1) * share, end), STEP):
        token = start + tl.arange(0, STEP)
        slot = tl.load(tables + table + start // _PAGE).to(tl.int64) * _PAGE + token % _PAGE
        at = (slot[:, None] * kv_heads + kv_head) * SIZE + dimension[None, :]
        present = (token < end)[:, None] & (dimension < SIZE)[None, :]
        scores = (
            tl.dot(query, tl.trans(tl.load(keys + at, present, 0.0)), input_precision="ieee")
            * scale
        )
        if soft_cap > 0:
            scores = soft_cap * (2 * tl.sigmoid(2 * scores / soft_cap) - 1)  # tanh
        distance = position[:, None] - token[None, :]
        visible = (distance >= 0) & ((window == 0) | (distance < window))
        new_top = tl.maximum(top, tl.max(tl.where(visible, scores, _UNSEEN), 1))
        shares, fade = (
            tl.exp(tl.where(visible, scores - new_top[:, None], _UNSEEN)),
            tl.exp(top - new_top),
        )
        value = tl.load(values + at, present, 0.0)
        weighted = weighted * fade[:, None] + tl.dot(
            shares.to(value.dtype), value, input_precision="ieee"
        )
        top, mass = new_top, mass * fade + tl.sum(shares, 1)
    mass = tl.maximum(mass, 1e-30)
    part = query_index * SPLITS + split
    tl.store(out + part[:, None] * SIZE + dimension[None, :], weighted / mass[:, None], cells)
    if SPLITS > 1:
        tl.store(log_sums + part, top + tl.log(mass), used)


@triton.jit
def merge_splits(
    parts: tl.tensor,
    log_sums: tl.tensor,
    out: tl.tensor,
    SIZE: tl.constexpr,
    PADDED_SIZE: tl.constexpr,
    SPLITS: tl.constexpr,
) -> None:
    part, dimension = tl.program_id(0) * SPLITS + tl.arange(0, SPLITS), tl.arange(0, PADDED_SIZE)
    logs = tl.load(log_sums + part)
    shares = tl.exp(logs - tl.max(logs, 0))
    results = tl.load(
        parts + part[:, None] * SIZE + dimension[None, :], (dimension < SIZE)[None, :], 0.0
    )
    merged = tl.sum(results * shares[:, None], 0) / tl.sum(shares, 0)
    tl.store(out + tl.program_id(0) * SIZE + dimension, merged, dimension < SIZE)


@triton.jit
def add_and_normalize(
    residual: tl.tensor,
    update: tl.tensor,
    gains: tl.tensor,
    out: tl.tensor,
    epsilon: tl.float32,
    SIZE: tl.constexpr,
    PADDED_SIZE: tl.constexpr,
) -> None:
    column = tl.arange(0, PADDED_SIZE)
    at, used = tl.program_id(0) * SIZE + column, column < SIZE
    total = tl.load(residual + at, used, 0.0) + tl.load(update + at, used, 0.0).to(tl.float32)
    tl.store(residual + at, total, used)
    factor = tl.rsqrt(tl.sum(total * total, 0) / SIZE + epsilon)
    tl.store(out + at, total * factor * tl.load(gains + column, used, 0.0).to(tl.float32), used)


@triton.jit
def place(
    qkv: tl.tensor,
    positions: tl.tensor,
    slots: tl.tensor,
    rotations: tl.tensor,
    gains: tl.tensor,
    queries: tl.tensor,
    keys: tl.tensor,
    values: tl.tensor,
    epsilon: tl.float32,
    HEADS: tl.constexpr,
    KV_HEADS: tl.constexpr,
    HALF: tl.constexpr,
    NORMALIZE: tl.constexpr,
) -> None:
    """Normalise and rotate one head of one row. A key goes to the cache, and takes its value along."""
    row, head, index = tl.program_id(0), tl.program_id(1), tl.arange(0, HALF)
    source = qkv + (row * (HEADS + 2 * KV_HEADS) + head) * 2 * HALF + index
    low, high = tl.load(source).to(tl.float32), tl.load(source + HALF).to(tl.float32)
    if NORMALIZE:
        factor = tl.rsqrt(tl.sum(low * low + high * high, 0) / (2 * HALF) + epsilon)
        gain = gains + tl.where(head >= HEADS, 2 * HALF, 0) + index
        low, high = low * factor * tl.load(gain), high * factor * tl.load(gain + HALF)
    rotation = rotations + tl.load(positions + row) * 2 * HALF + index
    cosine, sine = tl.load(rotation), tl.load(rotation + HALF)
    low, high = low * cosine - high * sine, high * cosine + low * sine
    if head < HEADS:
        query = queries + (row * HEADS + head) * 2 * HALF + index
        tl.store(query, low)
        tl.store(query + HALF, high)
    else:
        at = (tl.load(slots + row).to(tl.int64) * KV_HEADS + head - HEADS) * 2 * HALF + index
        tl.store(keys + at, low)
        tl.store(keys + at + HALF, high)
        tl.store(values + at, tl.load(source + KV_HEADS * 2 * HALF))
        tl.store(values + at + HALF, tl.load(source + KV_HEADS * 2 * HALF + HALF))


@triton.jit
def gate(gate_and_up: tl.tensor, out: tl.tensor, SIZE: tl.constexpr, BLOCK: tl.constexpr) -> None:
    row, column = tl.program_id(0), tl.program_id(1) * BLOCK + tl.arange(0, BLOCK)
    source = gate_and_up + row * 2 * SIZE + column
    gates, ups = (
        tl.load(source, column < SIZE, 0.0).to(tl.float32),
        tl.load(source + SIZE, column < SIZE, 0.0),
    )
    tl.store(
        out + row * SIZE + column, gates * tl.sigmoid(gates) * ups.to(tl.float32), column < SIZE
    )
