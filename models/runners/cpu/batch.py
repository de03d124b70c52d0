"""What the kernels are told of one pass."""

from typing import NamedTuple

import numpy as np

from castwell.models.runners.cpu.buffers import Buffers, Workspace
from castwell.models.runners.cpu.kv_cache import KVCache
from castwell.models.runners.cpu.simd import Array
from castwell.models.runners.cpu.tile import TILE_ROWS
from castwell.models.runners.llama import Dimensions
from castwell.models.runners.protocol import Chunk, pack_rows

_SPAN_ROWS = 2 * TILE_ROWS


class Batch(NamedTuple):
    """A pass's rows. The first five are as in `PackedRows`."""

    tokens: Array
    positions: Array
    table_starts: Array
    page_tables: Array
    adapters: Array
    spans: Array  # first row and row count: a few rows of one sequence, which attend together
    output_spans: int  # this many, at the front, hold rows whose logits are wanted
    outputs: Array  # those rows
    full_outputs: int  # this many, at the front, get logits for the whole vocabulary
    output_adapters: Array


class PassState(NamedTuple):
    """All that a pass uses besides the weights."""

    dimensions: Dimensions
    batch: Batch
    cache: KVCache
    buffers: Buffers
    workspace: Workspace


def make_batch(chunks: list[Chunk]) -> Batch:
    """Put first the outputs that need all their logits, and the spans that hold an output."""
    packed = pack_rows(chunks)
    flags = [flag for chunk in chunks for flag in chunk.needs_all_logits]
    needs_all_logits = dict(zip(packed.outputs, flags, strict=True))
    full_outputs = [row for row in packed.outputs if needs_all_logits[row]]
    other_outputs = [row for row in packed.outputs if not needs_all_logits[row]]

    output_spans = []
    other_spans = []
    for first_row, rows in packed.spans(_SPAN_ROWS):
        if first_row + rows - 1 in needs_all_logits:  # outputs are the last rows of their chunk
            output_spans.append((first_row, rows))
        else:
            other_spans.append((first_row, rows))

    adapters = np.array(packed.adapters)
    outputs = np.array(full_outputs + other_outputs, np.int64)
    return Batch(
        tokens=np.array(packed.tokens),
        positions=np.array(packed.positions),
        table_starts=np.array(packed.table_starts),
        page_tables=np.array(packed.page_tables),
        adapters=adapters,
        spans=np.array(output_spans + other_spans),
        output_spans=len(output_spans),
        outputs=outputs,
        full_outputs=len(full_outputs),
        output_adapters=adapters[outputs],
    )
