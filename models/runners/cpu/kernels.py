"""The forward pass of a Llama-style decoder over a packed batch.

An array of activations is float32, or uint16 for bfloat16; the residual stream is always float32. Each matrix is a run
of panels (see `tile`). A page of keys holds panels of tokens and a page of values panels of dimensions, so attention
multiplies by the cache where it lies.
"""

import math
from typing import NamedTuple

import numpy as np

from castwell.models.jit import kernel, subroutine
from castwell.models.runners.cpu.projection import ADD, GATE, REPLACE, Int8, Member, project
from castwell.models.runners.cpu.simd import (
    LANES,
    LOG2_E,
    Array,
    exp2,
    filled,
    first_lanes,
    fma,
    items_per_word,
    larger,
    largest,
    load,
    prefetch,
    store,
    total,
)
from castwell.models.runners.cpu.thread_pool import Counters, meet, take_ticket
from castwell.models.runners.cpu.tile import PANEL, TILE_ROWS, address_of, multiply_tile
from castwell.models.runners.protocol import PAGE_TOKENS


class Shape(NamedTuple):
    layers: int
    hidden: int
    intermediate: int
    heads: int
    kv_heads: int
    head_size: int
    vocabulary: int  # padded to whole panels
    pages: int
    epsilon: float
    scale: float


class Weights(NamedTuple):
    embeddings: Array
    matrices: Array  # for each layer QKV, output, gate and up by half panels, and down
    head: Array
    norms: Array  # two for each layer, then the final one
    biases: Array  # of QKV; empty if there are none
    head_norms: Array  # for queries and for keys in each layer; empty if there are none
    rotations: Array  # for each position, cosines and then sines


class Buffers(NamedTuple):
    keys: Array
    values: Array
    residual: Array
    picked: Array  # the residual of the rows whose logits are wanted
    normed: Array
    qkv: Array
    queries: Array
    attended: Array
    gated: Array
    logits: Array
    scratch: Array  # float32, a row for each thread
    staging: Array  # activations, a row for each thread


class Rows(NamedTuple):
    tokens: Array
    positions: Array
    table_starts: Array  # where each row's page table begins in `tables`
    tables: Array
    spans: Array  # first row and row count: a few rows of one sequence, which attend together
    output_spans: int  # this many, at the front, hold rows whose logits are wanted
    outputs: Array  # those rows
    wide_outputs: int  # this many, at the front, get logits for the whole vocabulary


@subroutine
def _inverse_rms(array: Array, start: int, size: int, epsilon: float) -> float:
    squares = filled(0.0)
    for index in range(start, start + size, LANES):
        squares = fma(load(array, index), load(array, index), squares)
    return 1.0 / math.sqrt(total(squares) / size + epsilon)


@subroutine
def _normalize(
    source: Array, out: Array, norms: Array, norm: int, first: int, last: int, shape: Shape
) -> None:
    size = shape.hidden
    for row in range(first, last):
        factor = _inverse_rms(source, row * size, size, shape.epsilon)
        for index in range(0, size, LANES):
            store(
                out,
                row * size + index,
                load(source, row * size + index) * factor * load(norms, norm * size + index),
            )


@subroutine
def _page_start(shape: Shape, layer: int, page: int, kv_head: int) -> int:
    return ((layer * shape.pages + page) * shape.kv_heads + kv_head) * PAGE_TOKENS * shape.head_size


@subroutine
def _place(
    row: int,
    kv_head: int,
    layer: int,
    staging: Array,
    shape: Shape,
    weights: Weights,
    buffers: Buffers,
    rows: Rows,
) -> None:
    """Finish a key, its value and the queries that share them, and put each where attention reads it."""
    size, half, qkv = shape.head_size, shape.head_size // 2, buffers.qkv
    width, group = (shape.heads + 2 * shape.kv_heads) * size, shape.heads // shape.kv_heads
    position, per_word = rows.positions[row], items_per_word(staging)
    page, token = (
        rows.tables[rows.table_starts[row] + position // PAGE_TOKENS],
        position % PAGE_TOKENS,
    )
    start = _page_start(shape, layer, page, kv_head)
    key_at = start + token // PANEL * PANEL * size + token % PANEL * per_word
    value_at = start + token // per_word * PANEL * per_word + token % per_word
    for index in range(
        0, size, per_word
    ):  # the page is cold, and each word of a key goes to another line of it
        prefetch(buffers.keys, key_at + index * PANEL)
    for part in range(group + 2):  # the queries, the key, the value
        is_query = part < group
        head = (
            kv_head * group + part
            if is_query
            else shape.heads + (part - group) * shape.kv_heads + kv_head
        )
        at = row * width + head * size
        for index in range(0, size if len(weights.biases) else 0, LANES):
            store(
                qkv,
                at + index,
                load(qkv, at + index) + load(weights.biases, layer * width + head * size + index),
            )
        if part > group:
            for index in range(0, size, LANES):
                store(staging, size + index, load(qkv, at + index))
            break
        if len(weights.head_norms):
            factor = _inverse_rms(qkv, at, size, shape.epsilon)
            for index in range(0, size, LANES):
                gain = load(weights.head_norms, (2 * layer + (not is_query)) * size + index)
                store(qkv, at + index, load(qkv, at + index) * factor * gain)
        out = buffers.queries if is_query else staging
        out_at = ((kv_head * len(rows.tokens) + row) * group + part) * size if is_query else 0
        for index in range(0, half, LANES):
            low, high = load(qkv, at + index), load(qkv, at + half + index)
            cosine = load(weights.rotations, position * size + index)
            sine = load(weights.rotations, position * size + half + index)
            store(out, out_at + index, low * cosine - high * sine)
            store(out, out_at + half + index, high * cosine + low * sine)
    for index in range(size):
        buffers.keys[key_at + index // per_word * PANEL * per_word + index % per_word] = staging[
            index
        ]
        panel_at = index // PANEL * PANEL * PAGE_TOKENS
        buffers.values[value_at + panel_at + index % PANEL * per_word] = staging[size + index]


@subroutine
def _attend(
    span: int,
    kv_head: int,
    layer: int,
    scores: Array,
    shares: Array,
    shape: Shape,
    buffers: Buffers,
    rows: Rows,
) -> None:
    size, group = shape.head_size, shape.heads // shape.kv_heads
    first_row, queries = rows.spans[2 * span], rows.spans[2 * span + 1] * group
    table, first_position = rows.table_starts[first_row], rows.positions[first_row]
    keys, values, scale = buffers.keys, buffers.values, np.float32(shape.scale * LOG2_E)
    for query in range(0, queries, TILE_ROWS):
        count = min(TILE_ROWS, queries - query)
        context = first_position + (query + count - 1) // group + 1
        stride = (context + PANEL - 1) // PANEL * PANEL
        query_at = ((kv_head * len(rows.tokens) + first_row) * group + query) * size
        for token in range(0, context, PANEL):
            at = _page_start(shape, layer, rows.tables[table + token // PAGE_TOKENS], kv_head)
            at += token % PAGE_TOKENS * size
            ahead, step = address_of(values, at), 2 * PANEL * (query == 0)
            multiply_tile(
                buffers.queries,
                query_at,
                size,
                keys,
                at,
                scores,
                token,
                stride,
                count,
                size,
                0,
                ahead,
                step,
            )
        sums_at = (
            TILE_ROWS * stride
        )  # `scores` also holds each query's sum, and after those its weighted values
        out_at = sums_at + LANES
        for line in range(count):
            visible, at = first_position + (query + line) // group + 1, line * stride
            for token in range(visible // LANES * LANES, context, LANES):
                store(
                    scores,
                    at + token,
                    first_lanes(load(scores, at + token), visible - token, -np.inf),
                )
            top = filled(-np.inf)
            for token in range(0, visible, LANES):
                top = larger(top, load(scores, at + token))
            shift, mass = filled(-largest(top) * scale), filled(0.0)
            for token in range(0, context, LANES):
                share = exp2(fma(load(scores, at + token), scale, shift))
                mass = mass + share
                store(shares, at + token, share)
            scores[sums_at + line] = total(mass)
        for token in range(0, context, PAGE_TOKENS):
            start = _page_start(shape, layer, rows.tables[table + token // PAGE_TOKENS], kv_head)
            depth = min(PAGE_TOKENS, context - token)
            for index in range(0, size, PANEL):
                at, to, ahead = start + index * PAGE_TOKENS, out_at + index, address_of(scores, 0)
                multiply_tile(
                    shares,
                    token,
                    stride,
                    values,
                    at,
                    scores,
                    to,
                    size,
                    count,
                    depth,
                    token > 0,
                    ahead,
                    0,
                )
        for line in range(count):
            row, head = (
                first_row + (query + line) // group,
                kv_head * group + (query + line) % group,
            )
            factor = 1.0 / scores[sums_at + line]
            for index in range(0, size, LANES):
                weighted = load(scores, out_at + line * size + index) * factor
                store(buffers.attended, (row * shape.heads + head) * size + index, weighted)


@subroutine
def _gather(source: Array, picks: Array, out: Array, size: int, first: int, last: int) -> None:
    for row in range(first, last):
        for index in range(0, size, LANES):
            store(out, row * size + index, load(source, picks[row] * size + index))


@kernel
def forward(
    thread: int,
    threads: int,
    counters: Counters,
    shape: Shape,
    weights: Weights,
    buffers: Buffers,
    rows: Rows,
    int8: Int8 | None,
) -> None:
    """Fill the cache for every row. Leave the outputs' final hidden states in `normed`, and logits in `logits`."""
    hidden, inner, matrices = shape.hidden, shape.intermediate, weights.matrices
    width = shape.heads * shape.head_size
    qkv_width = width + 2 * shape.kv_heads * shape.head_size
    residual, normed, attended, gated = (
        buffers.residual,
        buffers.normed,
        buffers.attended,
        buffers.gated,
    )
    scratch, staging = buffers.scratch[thread], buffers.staging[thread]
    count, spans = len(rows.tokens), len(rows.spans) // 2
    first, last = count * thread // threads, count * (thread + 1) // threads
    member = Member(thread, threads, counters, scratch, gated)
    # As plain integers, or numba would compile its subroutines again for each literal.
    at = tickets = zero = thread - thread
    replace, add, gate = zero + REPLACE, zero + ADD, zero + GATE

    _gather(weights.embeddings, rows.tokens, residual, hidden, first, last)
    for layer in range(shape.layers):
        _normalize(residual, normed, weights.norms, 2 * layer, first, last, shape)
        meet(counters, threads)
        at = project(
            member,
            normed,
            count,
            hidden,
            matrices,
            at,
            qkv_width,
            width * hidden,
            replace,
            buffers.qkv,
            int8,
        )
        units = (
            count * shape.kv_heads
        )  # split by head first, so that threads write to different cache lines
        for unit in range(units * thread // threads, units * (thread + 1) // threads):
            _place(unit % count, unit // count, layer, staging, shape, weights, buffers, rows)
        meet(counters, threads)

        is_last = layer == shape.layers - 1
        spans = rows.output_spans if is_last else spans
        while True:
            task = take_ticket(counters) - tickets
            if task >= spans * shape.kv_heads:
                break
            _attend(task % spans, task // spans, layer, scratch, staging, shape, buffers, rows)
        tickets += spans * shape.kv_heads + threads  # each thread took one too many
        meet(counters, threads)
        if is_last:  # only rows whose logits are wanted need the rest
            count = len(rows.outputs)
            first, last = count * thread // threads, count * (thread + 1) // threads
            _gather(residual, rows.outputs, buffers.picked, hidden, first, last)
            _gather(attended, rows.outputs, buffers.queries, width, first, last)
            residual, attended = buffers.picked, buffers.queries
            meet(counters, threads)

        at = project(
            member,
            attended,
            count,
            width,
            matrices,
            at,
            hidden,
            2 * inner * hidden,
            add,
            residual,
            int8,
        )
        _normalize(residual, normed, weights.norms, 2 * layer + 1, first, last, shape)
        meet(counters, threads)
        at = project(
            member,
            normed,
            count,
            hidden,
            matrices,
            at,
            2 * inner,
            inner * hidden,
            gate,
            scratch,
            int8,
        )
        at = project(
            member,
            gated,
            count,
            inner,
            matrices,
            at,
            hidden,
            qkv_width * hidden,
            add,
            residual,
            int8,
        )

    _normalize(residual, normed, weights.norms, 2 * shape.layers, first, last, shape)
    meet(counters, threads)
    count, head = rows.wide_outputs, weights.head
    project(
        member,
        normed,
        count,
        hidden,
        head,
        zero,
        shape.vocabulary,
        zero,
        replace,
        buffers.logits,
        None,
    )


@kernel
def some_logits(
    head: Array, hidden_states: Array, row: int, size: int, tokens: Array, out: Array
) -> None:
    for slot in range(len(tokens)):
        products = filled(0.0)
        for index in range(0, size, LANES):
            products = fma(
                load(head, tokens[slot] * size + index),
                load(hidden_states, row * size + index),
                products,
            )
        out[slot] = total(products)
