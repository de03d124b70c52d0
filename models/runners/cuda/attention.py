"""Paged attention, for prompts, decoding and drafts alike."""

from typing import NamedTuple

import torch
import triton

from castwell.models.runners.cuda.attention_kernels import attend, merge_parts
from castwell.models.runners.cuda.batch import Batch
from castwell.models.runners.cuda.spans import max_parts
from castwell.models.runners.protocol import Store
from castwell.models.runners.stock import Attention
from castwell.models.runners.tensor_cache import LayerCache

_MIN_BLOCK = 16  # the least that `tl.dot` takes along a dimension


class _Tiling(NamedTuple):
    max_queries: int  # in one program: a span's rows times the heads that share a KV head
    keys: int  # at a step
    warps: int
    stages: int


# By the most bytes of a head. Each keeps within 99 kB of shared memory, which is what sm_89 has.
_TILINGS = {
    256: _Tiling(max_queries=64, keys=64, warps=4, stages=2),
    512: _Tiling(max_queries=64, keys=32, warps=8, stages=2),
    1024: _Tiling(max_queries=32, keys=16, warps=8, stages=2),
    2048: _Tiling(max_queries=16, keys=16, warps=8, stages=1),
}


def max_span_rows(heads: int, cache: LayerCache) -> int:
    group = heads // cache.keys.shape[1]
    return max(_tiling(cache).max_queries // group, 1)


def paged_attention(
    attention: Attention, queries: torch.Tensor, cache: LayerCache, batch: Batch
) -> torch.Tensor:
    """The queries, like the result, are [row, head, size]."""
    rows, heads, key_size = queries.shape
    _, kv_heads, value_size = cache.values.shape
    group = heads // kv_heads
    tiling = _tiling(cache)
    out = queries.new_empty((rows, heads, value_size))
    log_sums = queries.new_empty((max_parts(rows, batch.span_rows), heads), dtype=torch.float32)
    parts = log_sums.new_empty((*log_sums.shape, value_size))
    attend[len(batch.splits), kv_heads](
        queries.contiguous(),
        cache.keys,
        cache.values,
        attention.sinks,
        batch.splits,
        batch.page_tables,
        batch.positions,
        batch.last_visible if attention.looks_ahead_in_images else batch.positions,
        batch.first_parts,
        out,
        parts,
        log_sums,
        float(attention.scale),
        SOFT_CAP=attention.soft_cap,
        WINDOW=attention.window,
        IS_CHUNKED=attention.is_chunked,
        IN_WINDOW_PAGES=cache.store is Store.WINDOW_PAGES,
        GROUP=group,
        KEY_SIZE=key_size,
        VALUE_SIZE=value_size,
        PADDED_KEY_SIZE=_block_size(key_size),
        PADDED_VALUE_SIZE=_block_size(value_size),
        QUERIES=_block_size(min(rows, batch.span_rows) * group),
        KEYS=tiling.keys,
        num_warps=tiling.warps,
        num_stages=tiling.stages,
    )
    merge_parts[rows, heads](
        parts,
        log_sums,
        batch.first_parts,
        batch.part_counts,
        out,
        SIZE=value_size,
        PADDED_SIZE=_block_size(value_size),
    )
    return out


def _tiling(cache: LayerCache) -> _Tiling:
    size = max(cache.keys.shape[2], cache.values.shape[2])
    head_bytes = _block_size(size) * cache.keys.itemsize
    return _TILINGS[min(max(head_bytes, min(_TILINGS)), max(_TILINGS))]


def _block_size(size: int) -> int:
    power_of_two: int = triton.next_power_of_2(size)
    return max(power_of_two, _MIN_BLOCK)
