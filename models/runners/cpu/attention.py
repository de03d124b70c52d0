"""Paged attention, for prompts, decoding and drafts alike.

Several query heads share a KV head, as in grouped-query attention. Its queries are numbered by row
and then by head, so those of successive rows make a matrix. That is taken a tile at a time:
score it against the keys, take the softmax, and weigh the values.
"""

from typing import NamedTuple

import numpy as np

from castwell.models.jit import inlined, subroutine
from castwell.models.runners.cpu.activations import times_sigmoid
from castwell.models.runners.cpu.batch import Rows
from castwell.models.runners.cpu.features import LANES
from castwell.models.runners.cpu.kv_cache import KVCache, page_start
from castwell.models.runners.cpu.plans import AttentionPlan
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
from castwell.models.runners.protocol import PAGE_TOKENS


class AttentionInputs(NamedTuple):
    rows: Rows
    tables: Array  # the page tables of the layer's store
    cache: KVCache
    projected: Array
    queries: Array
    scratch: Array  # these two are the workspace's
    staging: Array


class _QueryTile(NamedTuple):
    """Successive queries of one sequence and one KV head."""

    kv_head: int
    page_table: Array  # from the first page that any of them sees; tokens are counted from there
    size: int  # the number of queries
    context: int  # the end of the tokens that the last one sees
    stride: int  # between their scores


@subroutine
def query_start(plan: AttentionPlan, rows: int, kv_head: int, query: int) -> int:
    """Return where a KV head's query lies in `buffers.queries`, in a batch of so many rows."""
    group = plan.heads // plan.kv_heads
    return (kv_head * rows * group + query) * plan.head_size


@subroutine
def attend(
    thread: Thread, plan: AttentionPlan, inputs: AttentionInputs, spans: int, out: Array
) -> None:
    """Take so many of the spans.

    A task is one span and one KV head. They differ in cost, so a thread takes a ticket for the
    next whenever it is free.
    """
    tasks = spans * plan.kv_heads
    task = take_ticket(thread, tasks)
    while task < tasks:
        _attend_span(thread, plan, inputs, task % spans, task // spans, out)
        task = take_ticket(thread, tasks)
    barrier(thread)


@inlined
def _attend_span(
    thread: Thread,
    plan: AttentionPlan,
    inputs: AttentionInputs,
    span: int,
    kv_head: int,
    out: Array,
) -> None:
    rows = inputs.rows
    scores = inputs.scratch[thread.rank]
    shares = inputs.staging[thread.rank]
    head_size = plan.head_size
    group = plan.heads // plan.kv_heads
    scale = np.float32(plan.scale * LOG2_E)
    last_visible = rows.last_visible if plan.looks_ahead_in_images else rows.positions
    first_row = rows.spans[span, 0]
    end_row = first_row + rows.spans[span, 1]
    for first in range(first_row * group, end_row * group, TILE_ROWS):
        size = min(TILE_ROWS, end_row * group - first)
        first_page = _first_visible(plan, rows.positions[first // group]) // PAGE_TOKENS
        skipped = first_page * PAGE_TOKENS
        context = last_visible[(first + size - 1) // group] + 1 - skipped
        stride = (context + PANEL - 1) // PANEL * PANEL
        page_table = inputs.tables[rows.table_starts[first_row] + first_page :]
        tile = _QueryTile(kv_head, page_table, size, context, stride)
        sums = scores[TILE_ROWS * stride :]
        weighted = sums[LANES:]

        start = query_start(plan, len(rows.tokens), kv_head, first)
        is_cold = first == first_row * group
        _score(plan, tile, Block(inputs.queries, start, head_size), inputs.cache, is_cold, scores)
        for query in range(size):
            row = (first + query) // group
            for token in range(_first_visible(plan, rows.positions[row]) - skipped):
                scores[query * stride + token] = -np.inf
            visible = last_visible[row] + 1 - skipped
            sums[query] = _exponentiate(scores, query * stride, visible, context, scale, shares)
        _weigh_values(plan, tile, shares, inputs.cache, weighted)
        for query in range(size):
            row = (first + query) // group
            head = kv_head * group + (first + query) % group
            result = weighted[query * head_size :]
            _write_head(plan, head, result, 1.0 / sums[query], inputs.projected[row], out[row])


@subroutine
def _first_visible(plan: AttentionPlan, position: int) -> int:
    if not plan.window:
        return 0
    return max(position - plan.window + 1, 0)


@inlined
def _score(
    plan: AttentionPlan,
    tile: _QueryTile,
    queries: Block,
    cache: KVCache,
    is_cold: bool,
    scores: Array,
) -> None:
    """Multiply by the keys. A span's first tile finds the values cold, and prefetches them."""
    prefetch_step = MAX_PREFETCH_BYTES if is_cold else 0
    for token in range(0, tile.context, PANEL):
        page = page_start(cache, plan, tile.page_table[token // PAGE_TOKENS], tile.kv_head)
        start = page + token % PAGE_TOKENS * plan.head_size
        keys = Block(cache.keys, start, PANEL)
        ahead = Prefetch(address_of(cache.values, start), prefetch_step)
        out = Block(scores, token, tile.stride)
        multiply_tile(queries, keys, out, tile.size, plan.head_size, False, ahead)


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
def _weigh_values(
    plan: AttentionPlan, tile: _QueryTile, shares: Array, cache: KVCache, weighted: Array
) -> None:
    nothing_ahead = Prefetch(address_of(weighted, 0), 0)
    for token in range(0, tile.context, PAGE_TOKENS):
        page = page_start(cache, plan, tile.page_table[token // PAGE_TOKENS], tile.kv_head)
        depth = min(PAGE_TOKENS, tile.context - token)
        left = Block(shares, token, tile.stride)
        for column in range(0, plan.head_size, PANEL):
            panel = Block(cache.values, page + column * PAGE_TOKENS, PANEL)
            out = Block(weighted, column, plan.head_size)
            multiply_tile(left, panel, out, tile.size, depth, token > 0, nothing_ahead)


@subroutine
def _write_head(
    plan: AttentionPlan, head: int, weighted: Array, factor: float, projected: Array, out: Array
) -> None:
    gates = plan.gates + head * plan.gate_stride
    for index in range(0, plan.head_size, LANES):
        result = load(weighted, index) * factor
        if plan.gate_size == 1:
            result = times_sigmoid(result, filled(projected[gates]))
        elif plan.gate_size:
            result = times_sigmoid(result, load(projected, gates + index))
        store(out, head * plan.head_size + index, result)
