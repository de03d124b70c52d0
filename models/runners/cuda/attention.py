"""Paged attention for prompts, decoding and drafts alike."""

from typing import NamedTuple

import torch
import triton

from castwell.models.runners.cuda import kernels
from castwell.models.runners.stock import Attention

_LINES = 64  # queries in one program: a span's rows times the heads that share a key


class Batch(NamedTuple):
    """On the device. Rows past the real ones write to a spare page, and spans past the real ones are empty."""

    tokens: torch.Tensor
    positions: torch.Tensor
    slots: torch.Tensor
    spans: torch.Tensor
    tables: torch.Tensor


def span_rows(group: int) -> int:
    return _LINES // group


def paged_attention(
    attention: Attention,
    queries: torch.Tensor,
    keys: torch.Tensor,
    values: torch.Tensor,
    batch: Batch,
) -> torch.Tensor:
    rows, heads, size = queries.shape
    kv_heads = keys.shape[1]
    group = heads // kv_heads
    splits = (
        16 if rows <= 4 else 4 if rows <= 32 else 1
    )  # a few rows alone would leave most of the card idle
    sizes = {"SIZE": size, "PADDED_SIZE": max(triton.next_power_of_2(size), 16), "SPLITS": splits}
    lines = min(max(triton.next_power_of_2(rows * group), 16), _LINES)
    step = (
        64 if sizes["PADDED_SIZE"] * queries.element_size() <= 256 else 32
    )  # keeps within shared memory
    out = torch.empty_like(queries, memory_format=torch.contiguous_format)
    parts = (
        queries.new_empty((rows, heads, splits, size), dtype=torch.float32) if splits > 1 else out
    )
    log_sums = queries.new_empty((rows, heads, splits), dtype=torch.float32)
    kernels.attend[len(batch.spans) // 4, kv_heads, splits](
        *(queries.contiguous(), keys, values, batch.spans, batch.tables, parts, log_sums),
        *(attention.scale, attention.window, attention.soft_cap),
        **sizes,
        GROUP=group,
        LINES=lines,
        STEP=step,
        num_stages=2,
    )
    if splits > 1:
        kernels.merge_splits[(rows * heads,)](parts, log_sums, out, **sizes)
    return out
