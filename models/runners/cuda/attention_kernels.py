"""Triton kernels for paged attention. The cache holds keys and values as [slot, head, size].

As in FlashAttention, the softmax is taken a block of keys at a time. A query carries its top score
so far, and the mass and weighted values relative to that, which fade when a higher score comes.
"""

import triton
import triton.language as tl

from castwell.models.runners.cuda.batch import SPAN_FIELDS
from castwell.models.runners.protocol import PAGE_TOKENS

_PAGE_TOKENS = tl.constexpr(PAGE_TOKENS)
_SPAN_FIELDS = tl.constexpr(SPAN_FIELDS)
# With these, a query that sees no key in its split gives no NaN.
_UNSEEN = tl.constexpr(-1e30)
_MIN_MASS = tl.constexpr(1e-30)


@triton.jit
def attend(
    queries: tl.tensor,
    keys: tl.tensor,
    values: tl.tensor,
    spans: tl.tensor,
    page_tables: tl.tensor,
    out: tl.tensor,
    log_sums: tl.tensor,
    scale: tl.float32,
    window: tl.int32,
    soft_cap: tl.float32,
    GROUP: tl.constexpr,
    SIZE: tl.constexpr,
    PADDED_SIZE: tl.constexpr,
    QUERIES: tl.constexpr,
    KEYS: tl.constexpr,
    SPLITS: tl.constexpr,
) -> None:
    """One program takes a span's queries that share a KV head, and one split of their context."""
    span = spans + _SPAN_FIELDS * tl.program_id(0)
    kv_head = tl.program_id(1)
    kv_heads = tl.num_programs(1)
    split = tl.program_id(2)
    first_row = tl.load(span)
    rows = tl.load(span + 1)
    first_position = tl.load(span + 2)
    table_start = tl.load(span + 3)
    if rows == 0:  # padding
        return

    query = tl.arange(0, QUERIES)
    dimension = tl.arange(0, PADDED_SIZE)
    is_query = query < rows * GROUP
    is_cell = is_query[:, None] & (dimension < SIZE)[None, :]
    position = first_position + query // GROUP
    query_index = ((first_row + query // GROUP) * kv_heads + kv_head) * GROUP + query % GROUP
    query_block = tl.load(queries + query_index[:, None] * SIZE + dimension[None, :], is_cell, 0.0)

    context = first_position + rows
    split_start, split_end = _split_bounds(split, first_position, context, window, KEYS, SPLITS)
    top = tl.full([QUERIES], _UNSEEN, tl.float32)
    mass = tl.zeros([QUERIES], tl.float32)
    weighted = tl.zeros([QUERIES, PADDED_SIZE], tl.float32)
    for start in range(split_start, split_end, KEYS):
        token = start + tl.arange(0, KEYS)
        page = tl.load(page_tables + table_start + start // _PAGE_TOKENS).to(tl.int64)
        slot = page * _PAGE_TOKENS + token % _PAGE_TOKENS
        offsets = (slot[:, None] * kv_heads + kv_head) * SIZE + dimension[None, :]
        is_cached = (token < context)[:, None] & (dimension < SIZE)[None, :]
        scores = _scores(query_block, tl.load(keys + offsets, is_cached, 0.0), scale, soft_cap)
        top, shares, fade = _softmax_step(scores, _is_visible(position, token, window), top)
        value_block = tl.load(values + offsets, is_cached, 0.0)
        update = tl.dot(shares.to(value_block.dtype), value_block, input_precision="ieee")
        weighted = weighted * fade[:, None] + update
        mass = mass * fade + tl.sum(shares, 1)

    mass = tl.maximum(mass, _MIN_MASS)
    part = query_index * SPLITS + split
    tl.store(out + part[:, None] * SIZE + dimension[None, :], weighted / mass[:, None], is_cell)
    if SPLITS > 1:
        tl.store(log_sums + part, top + tl.log(mass), is_query)


@triton.jit
def _split_bounds(
    split: tl.tensor,
    first_position: tl.tensor,
    context: tl.tensor,
    window: tl.int32,
    KEYS: tl.constexpr,
    SPLITS: tl.constexpr,
) -> tl.tuple:
    """Splits begin at multiples of KEYS, so that no block of keys crosses a page."""
    first_visible = tl.maximum(first_position - window + 1, 0)
    start = tl.where(window > 0, first_visible // KEYS * KEYS, 0)
    size = tl.cdiv(tl.cdiv(context - start, KEYS), SPLITS) * KEYS
    return start + split * size, tl.minimum(start + (split + 1) * size, context)


@triton.jit
def _scores(
    queries: tl.tensor, keys: tl.tensor, scale: tl.float32, soft_cap: tl.float32
) -> tl.tensor:
    scores = tl.dot(queries, tl.trans(keys), input_precision="ieee") * scale
    if soft_cap > 0:
        scores = soft_cap * (2 * tl.sigmoid(2 * scores / soft_cap) - 1)  # tanh
    return scores


@triton.jit
def _is_visible(position: tl.tensor, token: tl.tensor, window: tl.int32) -> tl.tensor:
    distance = position[:, None] - token[None, :]
    return (distance >= 0) & ((window == 0) | (distance < window))


@triton.jit
def _softmax_step(scores: tl.tensor, is_visible: tl.tensor, top: tl.tensor) -> tl.tuple:
    """Return the new top scores, these keys' shares, and the factor for what came before."""
    new_top = tl.maximum(top, tl.max(tl.where(is_visible, scores, _UNSEEN), 1))
    shares = tl.exp(tl.where(is_visible, scores - new_top[:, None], _UNSEEN))
    return new_top, shares, tl.exp(top - new_top)


@triton.jit
def merge_splits(
    parts: tl.tensor,
    log_sums: tl.tensor,
    out: tl.tensor,
    SIZE: tl.constexpr,
    PADDED_SIZE: tl.constexpr,
    SPLITS: tl.constexpr,
) -> None:
    """One program averages a query's results, each weighted by the mass of its split."""
    query = tl.program_id(0)
    part = query * SPLITS + tl.arange(0, SPLITS)
    dimension = tl.arange(0, PADDED_SIZE)
    is_cell = dimension < SIZE
    log_sum = tl.load(log_sums + part)
    shares = tl.exp(log_sum - tl.max(log_sum, 0))
    results = tl.load(parts + part[:, None] * SIZE + dimension[None, :], is_cell[None, :], 0.0)
    merged = tl.sum(results * shares[:, None], 0) / tl.sum(shares, 0)
    tl.store(out + query * SIZE + dimension, merged, is_cell)
