"""Paged attention, for prompts, decoding and drafts alike."""

import torch
import triton

from castwell.models.runners.cuda.attention_kernels import attend, merge_splits
from castwell.models.runners.cuda.batch import SPAN_FIELDS, Batch
from castwell.models.runners.stock import Attention
from castwell.models.runners.tensor_cache import LayerCache

_MAX_QUERIES = 64  # in one program: a span's rows times the heads that share a KV head
_MIN_BLOCK = 16  # the least that `tl.dot` takes along a dimension
_SMALL_HEAD_BYTES = 256


def span_rows(group: int) -> int:
    """`group` is the number of query heads that share a KV head."""
    return _MAX_QUERIES // group


def paged_attention(
    attention: Attention, queries: torch.Tensor, cache: LayerCache, batch: Batch
) -> torch.Tensor:
    """The queries, like the result, are [row, head, size]."""
    rows, heads, size = queries.shape
    kv_heads = cache.keys.shape[1]
    group = heads // kv_heads
    splits = _context_splits(rows)
    padded_size = _block_size(size)
    sizes = {"SIZE": size, "PADDED_SIZE": padded_size, "SPLITS": splits}

    out = torch.empty_like(queries, memory_format=torch.contiguous_format)
    parts = out
    if splits > 1:
        parts = queries.new_empty((rows, heads, splits, size), dtype=torch.float32)
    log_sums = queries.new_empty((rows, heads, splits), dtype=torch.float32)
    attend[len(batch.spans) // SPAN_FIELDS, kv_heads, splits](
        queries.contiguous(),
        cache.keys,
        cache.values,
        batch.spans,
        batch.page_tables,
        parts,
        log_sums,
        attention.scale,
        attention.window,
        attention.soft_cap,
        GROUP=group,
        QUERIES=min(_block_size(rows * group), _MAX_QUERIES),
        KEYS=_keys_per_step(padded_size * queries.element_size()),
        num_stages=2,
        **sizes,
    )
    if splits > 1:
        merge_splits[(rows * heads,)](parts, log_sums, out, **sizes)
    return out


def _context_splits(rows: int) -> int:
    """A few rows alone would leave most of the card idle, so programs share out their context."""
    if rows <= 4:
        return 16
    if rows <= 32:
        return 4
    return 1


def _block_size(size: int) -> int:
    power_of_two: int = triton.next_power_of_2(size)
    return max(power_of_two, _MIN_BLOCK)


def _keys_per_step(head_bytes: int) -> int:
    """Keep within shared memory."""
    return 64 if head_bytes <= _SMALL_HEAD_BYTES else 32
