"""Applies RoPE to new queries and keys, and puts them and the values where attention reads them."""

from castwell.models.jit import subroutine
from castwell.models.runners.cpu.attention import query_start
from castwell.models.runners.cpu.batch import PassState
from castwell.models.runners.cpu.features import LANES
from castwell.models.runners.cpu.kv_cache import prefetch_key, write_key, write_value
from castwell.models.runners.cpu.norms import rms_norm
from castwell.models.runners.cpu.simd import Array, load, store
from castwell.models.runners.cpu.thread_pool import Thread, barrier
from castwell.models.runners.protocol import PAGE_TOKENS


@subroutine
def rope_and_cache(
    thread: Thread, state: PassState, layer: int, qk_norms: Array, rope_cache: Array
) -> None:
    """Go from `buffers.qkv` to `buffers.queries` and the cache.

    A unit of work is one row's key and value for one KV head, and the queries that share them.
    """
    dimensions, batch, cache, buffers, workspace = state
    rows = len(batch.tokens)
    size = dimensions.head_size
    group = dimensions.heads // dimensions.kv_heads
    key = workspace.staging[thread.rank, :size]
    value = workspace.staging[thread.rank, size : 2 * size]
    for unit in thread.part_of(rows * dimensions.kv_heads):
        # By head first, so that threads write to different cache lines.
        kv_head = unit // rows
        row = unit % rows
        position = batch.positions[row]
        page = batch.page_tables[batch.table_starts[row] + position // PAGE_TOKENS]
        token = position % PAGE_TOKENS
        prefetch_key(cache.keys[layer, page, kv_head], token, size)

        rotation = rope_cache[position]
        for member in range(group):
            source = buffers.qkv[row, (kv_head * group + member) * size :]
            if len(qk_norms):
                rms_norm(source, qk_norms[0], dimensions.norm_epsilon, source)
            start = query_start(dimensions, rows, kv_head, row * group + member)
            _rotate(source, rotation, buffers.queries, start)

        source = buffers.qkv[row, (dimensions.heads + kv_head) * size :]
        if len(qk_norms):
            rms_norm(source, qk_norms[1], dimensions.norm_epsilon, source)
        _rotate(source, rotation, key, 0)
        for index in range(0, size, LANES):  # converts to the cache's dtype
            store(value, index, load(source, dimensions.kv_heads * size + index))
        write_key(cache.keys[layer, page, kv_head], token, key)
        write_value(cache.values[layer, page, kv_head], token, value)
    barrier(thread)


@subroutine
def _rotate(source: Array, rotation: Array, out: Array, start: int) -> None:
    """`rotation` has the position's cosines and then its sines."""
    half = len(rotation) // 2
    for index in range(0, half, LANES):
        low = load(source, index)
        high = load(source, half + index)
        cosine = load(rotation, index)
        sine = load(rotation, half + index)
        store(out, start + index, low * cosine - high * sine)
        store(out, start + half + index, high * cosine + low * sine)
