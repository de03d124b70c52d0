"""Paged attention, for prompts, decoding and drafts alike.

Several query heads share a KV head, as in grouped-query attention. Its queries are numbered by row
and then by head, so those of successive rows make a matrix. That is taken a tile at a time:
score it against the keys, take the softmax, and weigh the values.
"""

from typing import NamedTuple

import numpy as np

from castwell.models.jit import inlined, subroutine
from castwell.models.runners.cpu.batch import PassState
from castwell.models.runners.cpu.features import LANES
from castwell.models.runners.cpu.kv_cache import KVCache
from castwell.models.runners.cpu.simd import (
    LOG2_E,
    Array,
    address_of,
    exp2,
    filled,
    first_lanes,
    fma,
    load,
    maximum,
    reduce_max,
    reduce_sum,
    store,
)
from castwell.models.runners.cpu.thread_pool import Thread, barrier, take_ticket
from castwell.models.runners.cpu.tile import (
    MAX_PREFETCH_BYTES,
    PANEL,
    TILE_ROWS,
    Block,
    Prefetch,
    multiply_tile,
)
from castwell.models.runners.llama import Dimensions
from castwell.models.runners.protocol import PAGE_TOKENS


class _QueryTile(NamedTuple):
    """Successive queries of one sequence and one KV head."""

    kv_head: int
    page_table: Array
    size: int  # the number of queries
    head_size: int
    context: int  # the number of tokens that the last one sees
    stride: int  # between their scores


@subroutine
def query_start(dimensions: Dimensions, rows: int, kv_head: int, query: int) -> int:
    """Return where a KV head's query lies in `buffers.queries`, in a batch of so many rows."""
    group = dimensions.heads // dimensions.kv_heads
    return (kv_head * rows * group + query) * dimensions.head_size


@subroutine
def attend(thread: Thread, state: PassState, layer: int) -> None:
    """Go from `buffers.queries` to `buffers.attended`.

    A task is one span and one KV head. They differ in cost, so a thread takes a ticket for the
    next whenever it is free.
    """
    kv_heads = state.dimensions.kv_heads
    spans = len(state.batch.spans)
    # In each earlier layer, every thread took one ticket too many.
    first_ticket = layer * (spans * kv_heads + thread.pool_size)
    if layer == state.dimensions.layers - 1:
        spans = state.batch.output_spans
    task = take_ticket(thread) - first_ticket
    while task < spans * kv_heads:
        _attend_span(thread, state, layer, task % spans, task // spans)
        task = take_ticket(thread) - first_ticket
    barrier(thread)


@inlined
def _attend_span(thread: Thread, state: PassState, layer: int, span: int, kv_head: int) -> None:
    dimensions, batch, cache, buffers, workspace = state
    scores = workspace.scratch[thread.rank]
    shares = workspace.staging[thread.rank]
    head_size = dimensions.head_size
    group = dimensions.heads // dimensions.kv_heads
    scale = np.float32(dimensions.attention_scale * LOG2_E)
    first_row = batch.spans[span, 0]
    end_row = first_row + batch.spans[span, 1]
    page_table = batch.page_tables[batch.table_starts[first_row] :]
    for first in range(first_row * group, end_row * group, TILE_ROWS):
        size = min(TILE_ROWS, end_row * group - first)
        context = batch.positions[(first + size - 1) // group] + 1
        stride = (context + PANEL - 1) // PANEL * PANEL
        tile = _QueryTile(kv_head, page_table, size, head_size, context, stride)
        sums = scores[TILE_ROWS * stride :]
        weighted = sums[LANES:]

        start = query_start(dimensions, len(batch.tokens), kv_head, first)
        is_cold = first == first_row * group
        _score(tile, Block(buffers.queries, start, head_size), cache, layer, is_cold, scores)
        for query in range(size):
            visible = batch.positions[(first + query) // group] + 1
            sums[query] = _exponentiate(scores, query * stride, visible, context, scale, shares)
        _weigh_values(tile, shares, cache.values[layer], weighted)
        for query in range(size):
            out = buffers.attended[(first + query) // group]
            head = kv_head * group + (first + query) % group
            factor = 1.0 / sums[query]
            for index in range(0, head_size, LANES):
                result = load(weighted, query * head_size + index) * factor
                store(out, head * head_size + index, result)


@inlined
def _score(
    tile: _QueryTile, queries: Block, cache: KVCache, layer: int, is_cold: bool, scores: Array
) -> None:
    """Multiply by the keys. A span's first tile finds the values cold, and prefetches them."""
    prefetch_step = MAX_PREFETCH_BYTES if is_cold else 0
    for token in range(0, tile.context, PANEL):
        page = tile.page_table[token // PAGE_TOKENS]
        start = token % PAGE_TOKENS * tile.head_size
        keys = Block(cache.keys[layer, page, tile.kv_head], start, PANEL)
        ahead = Prefetch(address_of(cache.values[layer, page, tile.kv_head], start), prefetch_step)
        out = Block(scores, token, tile.stride)
        multiply_tile(queries, keys, out, tile.size, tile.head_size, False, ahead)


@inlined
def _exponentiate(
    scores: Array, start: int, visible: int, context: int, scale: np.float32, shares: Array
) -> float:
    """Write the numerators of one query's softmax, and return their sum.

    The query sees only the first `visible` tokens of its tile's context.
    """
    for token in range(visible // LANES * LANES, context, LANES):
        masked = first_lanes(load(scores, start + token), visible - token, -np.inf)
        store(scores, start + token, masked)
    top = filled(-np.inf)
    for token in range(0, visible, LANES):
        top = maximum(top, load(scores, start + token))
    shift = filled(-reduce_max(top) * scale)
    mass = filled(0.0)
    for token in range(0, context, LANES):
        share = exp2(fma(load(scores, start + token), scale, shift))
        mass = mass + share
        store(shares, start + token, share)
    total: float = reduce_sum(mass)
    return total


@inlined
def _weigh_values(tile: _QueryTile, shares: Array, values: Array, weighted: Array) -> None:
    nothing_ahead = Prefetch(address_of(weighted, 0), 0)
    for token in range(0, tile.context, PAGE_TOKENS):
        page = values[tile.page_table[token // PAGE_TOKENS], tile.kv_head]
        depth = min(PAGE_TOKENS, tile.context - token)
        left = Block(shares, token, tile.stride)
        for column in range(0, tile.head_size, PANEL):
            panel = Block(page, column * PAGE_TOKENS, PANEL)
            out = Block(weighted, column, tile.head_size)
            multiply_tile(left, panel, out, tile.size, depth, token > 0, nothing_ahead)
