"""Triton kernels for paged attention. The cache holds keys and values as [slot, head, size].

As in FlashAttention, the softmax is taken a block of keys at a time. A query carries its top score
so far, and the mass and weighted values relative to that, which fade when a higher score comes.
"""

import triton
import triton.language as tl

from castwell.models.runners.cuda.batch import SPLIT_FIELDS
from castwell.models.runners.cuda.spans import MAX_SPLITS
from castwell.models.runners.protocol import PAGE_TOKENS

_PAGE_TOKENS = tl.constexpr(PAGE_TOKENS)
_SPLIT_FIELDS = tl.constexpr(SPLIT_FIELDS)
_MAX_SPLITS = tl.constexpr(MAX_SPLITS)
# With these, a query that sees no key in its split gives no NaN.
_UNSEEN = tl.constexpr(-1e30)
_MIN_MASS = tl.constexpr(1e-30)


@triton.jit
def attend(
    queries: tl.tensor,
    keys: tl.tensor,
    values: tl.tensor,
    sinks: tl.tensor | None,
    splits: tl.tensor,
    page_tables: tl.tensor,
    positions: tl.tensor,
    last_visible: tl.tensor,
    first_parts: tl.tensor,
    out: tl.tensor,
    parts: tl.tensor,
    log_sums: tl.tensor,
    scale: tl.float32,
    SOFT_CAP: tl.constexpr,
    WINDOW: tl.constexpr,
    IS_CHUNKED: tl.constexpr,
    IN_WINDOW_PAGES: tl.constexpr,
    GROUP: tl.constexpr,
    KEY_SIZE: tl.constexpr,
    VALUE_SIZE: tl.constexpr,
    PADDED_KEY_SIZE: tl.constexpr,
    PADDED_VALUE_SIZE: tl.constexpr,
    QUERIES: tl.constexpr,
    KEYS: tl.constexpr,
) -> None:
    """One program takes a span's queries that share a KV head, and one split of their context."""
    fields = splits + _SPLIT_FIELDS * tl.program_id(0)
    rows = tl.load(fields + 1)
    if rows == 0:  # padding
        return
    kv_head = tl.program_id(1)
    kv_heads = tl.num_programs(1)
    first_row = tl.load(fields)
    split = tl.load(fields + 2)
    siblings = tl.load(fields + 3)
    table = page_tables + tl.load(fields + (5 if IN_WINDOW_PAGES else 4))

    query = tl.arange(0, QUERIES)
    key_cell = tl.arange(0, PADDED_KEY_SIZE)[None, :]
    value_cell = tl.arange(0, PADDED_VALUE_SIZE)[None, :]
    is_query = query < rows * GROUP
    row = first_row + tl.minimum(query // GROUP, rows - 1)
    head = kv_head * GROUP + query % GROUP
    heads = kv_heads * GROUP
    query_index = (row * heads + head)[:, None]
    query_block = tl.load(queries + query_index * KEY_SIZE + key_cell, key_cell < KEY_SIZE, 0.0)
    first = _first_visible(tl.load(positions + row), WINDOW, IS_CHUNKED)
    last = tl.load(last_visible + row)

    top = tl.full([QUERIES], _UNSEEN, tl.float32)
    mass = tl.zeros([QUERIES], tl.float32)
    if sinks is not None:  # a sink is a key with a fixed score and no value
        top = tl.where(split == 0, tl.load(sinks + head).to(tl.float32), top)
        mass = tl.where(split == 0, 1.0, mass)
    weighted = tl.zeros([QUERIES, PADDED_VALUE_SIZE], tl.float32)
    context = tl.max(last, 0) + 1
    split_start, split_end = _split_bounds(split, siblings, tl.min(first, 0), context, KEYS)
    for start in range(split_start, split_end, KEYS):
        token = start + tl.arange(0, KEYS)
        page = tl.load(table + start // _PAGE_TOKENS).to(tl.int64)
        index = ((page * _PAGE_TOKENS + token % _PAGE_TOKENS) * kv_heads + kv_head)[:, None]
        is_cached = (token < context)[:, None]
        is_key = is_cached & (key_cell < KEY_SIZE)
        key_block = tl.load(keys + index * KEY_SIZE + key_cell, is_key, 0.0)
        scores = _scores(query_block, key_block, scale, SOFT_CAP)
        is_visible = (token[None, :] >= first[:, None]) & (token[None, :] <= last[:, None])
        top, shares, fade = _softmax_step(scores, is_visible, top)
        is_value = is_cached & (value_cell < VALUE_SIZE)
        value_block = tl.load(values + index * VALUE_SIZE + value_cell, is_value, 0.0)
        update = tl.dot(shares.to(value_block.dtype), value_block, input_precision="ieee")
        weighted = weighted * fade[:, None] + update
        mass = mass * fade + tl.sum(shares, 1)

    mass = tl.maximum(mass, _MIN_MASS)
    result = weighted / mass[:, None]
    is_result = is_query[:, None] & (value_cell < VALUE_SIZE)
    if siblings == 1:
        tl.store(out + query_index * VALUE_SIZE + value_cell, result, is_result)
    else:
        part = (tl.load(first_parts + row) + split) * heads + head
        tl.store(parts + part[:, None] * VALUE_SIZE + value_cell, result, is_result)
        tl.store(log_sums + part, top + tl.log(mass), is_query)


@triton.jit
def _first_visible(
    position: tl.tensor, WINDOW: tl.constexpr, IS_CHUNKED: tl.constexpr
) -> tl.tensor:
    if WINDOW == 0:
        first = tl.zeros_like(position)
    elif IS_CHUNKED:
        first = position // WINDOW * WINDOW
    else:
        first = tl.maximum(position - WINDOW + 1, 0)
    return first


@triton.jit
def _split_bounds(
    split: tl.tensor, siblings: tl.tensor, first: tl.tensor, context: tl.tensor, KEYS: tl.constexpr
) -> tl.tuple:
    """Splits begin at multiples of KEYS, so that no block of keys crosses a page."""
    start = first // KEYS * KEYS
    size = tl.cdiv(tl.cdiv(context - start, KEYS), siblings) * KEYS
    return start + split * size, tl.minimum(start + (split + 1) * size, context)


@triton.jit
def _scores(
    queries: tl.tensor, keys: tl.tensor, scale: tl.float32, SOFT_CAP: tl.constexpr
) -> tl.tensor:
    scores = tl.dot(queries, tl.trans(keys), input_precision="ieee") * scale
    if SOFT_CAP > 0:
        scores = SOFT_CAP * (2 * tl.sigmoid(2 * scores / SOFT_CAP) - 1)  # tanh
    return scores


@triton.jit
def _softmax_step(scores: tl.tensor, is_visible: tl.tensor, top: tl.tensor) -> tl.tuple:
    """Return the new top scores, these keys' shares, and the factor for what came before."""
    new_top = tl.maximum(top, tl.max(tl.where(is_visible, scores, _UNSEEN), 1))
    shares = tl.exp(tl.where(is_visible, scores - new_top[:, None], _UNSEEN))
    return new_top, shares, tl.exp(top - new_top)


@triton.jit
def merge_parts(
    parts: tl.tensor,
    log_sums: tl.tensor,
    first_parts: tl.tensor,
    part_counts: tl.tensor,
    out: tl.tensor,
    SIZE: tl.constexpr,
    PADDED_SIZE: tl.constexpr,
) -> None:
    """One program averages a query's parts, each weighted by the mass of its split."""
    row = tl.program_id(0)
    head = tl.program_id(1)
    heads = tl.num_programs(1)
    count = tl.load(part_counts + row)
    if count == 0:
        return

    split = tl.arange(0, _MAX_SPLITS)
    part = (tl.load(first_parts + row) + split) * heads + head
    cell = tl.arange(0, PADDED_SIZE)
    log_sum = tl.load(log_sums + part, split < count, _UNSEEN)
    shares = tl.exp(log_sum - tl.max(log_sum, 0))
    is_result = (split < count)[:, None] & (cell < SIZE)[None, :]
    results = tl.load(parts + part[:, None] * SIZE + cell[None, :], is_result, 0.0)
    merged = tl.sum(results * shares[:, None], 0) / tl.sum(shares, 0)
    tl.store(out + (row * heads + head) * SIZE + cell, merged, cell < SIZE)
