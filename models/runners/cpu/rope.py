"""Applies RoPE to new queries and keys, and puts them and the values where attention reads them."""

import math
from typing import NamedTuple

import numpy as np

from castwell.models.jit import inlined, subroutine
from castwell.models.runners.cpu.attention import AttentionInputs, query_start
from castwell.models.runners.cpu.features import LANES
from castwell.models.runners.cpu.kv_cache import page_start, prefetch_key, write_key, write_value
from castwell.models.runners.cpu.norms import rms_norm
from castwell.models.runners.cpu.plans import ABSENT, AttentionPlan
from castwell.models.runners.cpu.simd import Array, load, store
from castwell.models.runners.cpu.thread_pool import Thread, barrier
from castwell.models.runners.protocol import PAGE_TOKENS


class Frequency(NamedTuple):
    """See `Rope`."""

    radians: float  # for each position
    axis: int
    scale: float


@subroutine
def find_rotations(thread: Thread, frequencies: Array, positions: Array, rotations: Array) -> None:
    """Write each row's cosines and sines. A table of all positions could take gigabytes."""
    for row in thread.part_of(positions.shape[1]):
        for number in range(len(frequencies)):
            frequency = frequencies[number]
            # The stock model rounds the angle in the same way.
            angle = np.float32(positions[frequency.axis, row]) * np.float32(frequency.radians)
            rotations[row, 0, number] = math.cos(angle) * frequency.scale
            rotations[row, 1, number] = math.sin(angle) * frequency.scale
    barrier(thread)


@subroutine
def rope_and_cache(
    thread: Thread,
    plan: AttentionPlan,
    inputs: AttentionInputs,
    rotations: Array,
    vectors: Array,
    epsilon: float,
) -> None:
    """Go from `inputs.projected` to `inputs.queries` and the cache.

    A unit of work is one row's key and value for one KV head, and the queries that share them.
    """
    rows, tables, cache, projected, queries, scratch, staging = inputs
    count = len(rows.tokens)
    size = plan.head_size
    group = plan.heads // plan.kv_heads
    head = scratch[thread.rank]
    staged = staging[thread.rank, :size]
    for unit in thread.part_of(count * plan.kv_heads):
        # By head first, so that threads write to different cache lines.
        kv_head = unit // count
        row = unit % count
        position = rows.positions[row]
        page = tables[rows.table_starts[row] + position // PAGE_TOKENS]
        start = page_start(cache, plan, page, kv_head)
        token = position % PAGE_TOKENS
        prefetch_key(cache.keys[start:], token, size)

        rotation = rotations[rows.origins[row]]
        for member in range(group):
            source = projected[row, (kv_head * group + member) * plan.query_stride :]
            source = _normed(source, size, vectors, plan.query_norm, epsilon, head)
            first = query_start(plan, count, kv_head, row * group + member)
            _rotate(source, plan, rotation, queries[first:])
        if plan.keys == ABSENT:
            continue

        source = projected[row, plan.keys + kv_head * size :]
        source = _normed(source, size, vectors, plan.key_norm, epsilon, head)
        _rotate(source, plan, rotation, staged)
        write_key(cache.keys[start:], token, staged)

        source = projected[row, plan.values + kv_head * size :]
        source = _normed(source, size, vectors, plan.value_norm, epsilon, head)
        for index in range(0, size, LANES):  # converts to the cache's dtype
            store(staged, index, load(source, index))
        write_value(cache.values[start:], token, staged)
    barrier(thread)


@inlined
def _normed(
    source: Array, size: int, vectors: Array, norm: int, epsilon: float, spare: Array
) -> Array:
    if norm == ABSENT:
        return source
    rms_norm(source, size, vectors[norm:], epsilon, spare)
    return spare


@subroutine
def _rotate(source: Array, plan: AttentionPlan, rotation: Array, out: Array) -> None:
    half = plan.frequencies
    for index in range(0, half, LANES):
        low = load(source, index)
        high = load(source, half + index)
        cosine = load(rotation[0], plan.first_frequency + index)
        sine = load(rotation[1], plan.first_frequency + index)
        store(out, index, low * cosine - high * sine)
        store(out, half + index, high * cosine + low * sine)
    for index in range(2 * half, plan.head_size, LANES):
        store(out, index, load(source, index))
