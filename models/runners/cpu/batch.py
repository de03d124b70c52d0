"""What the kernels are told of one pass."""

from typing import NamedTuple

import numpy as np

from castwell.models.runners.cpu.plans import ABSENT, records
from castwell.models.runners.cpu.simd import Array
from castwell.models.runners.cpu.tile import TILE_ROWS
from castwell.models.runners.images import pack_images
from castwell.models.runners.protocol import Chunk, PackedRows, pack_rows

_SPAN_ROWS = 2 * TILE_ROWS
_NO_IMAGES = np.empty((0, 0, 0), np.float32)


class Rows(NamedTuple):
    """All of a pass's rows, or only those whose logits are wanted."""

    tokens: Array
    positions: Array
    last_visible: Array  # see `PackedImages`
    table_starts: Array
    adapters: Array
    image_rows: Array  # each one's index in `Batch.images`, or ABSENT
    origins: Array  # each one's number among all rows
    spans: Array  # first row and row count: a few rows of one sequence, which attend together


class Run(NamedTuple):
    """A chunk, as recurrent layers see it."""

    first_row: int
    rows: int
    outputs: int
    slot: int
    replayed: int
    is_fresh: int  # its sequence begins here


class Batch(NamedTuple):
    rows: Rows
    output_spans: int  # this many, at the front of the rows' spans, hold an output
    outputs: Rows
    output_order: Array  # in which the outputs go to the head
    full_outputs: int  # this many, at the front of that, get logits for the whole vocabulary
    tables: Array  # the page tables, and then those of the window
    runs: Array
    rope_positions: Array  # [axis, row]
    images: Array  # as `ImageSpan.embeddings`


def make_batch(chunks: list[Chunk], image_token: int) -> Batch:
    """`image_token` replaces the placeholders, which may lie outside the vocabulary."""
    packed = pack_rows(chunks)
    images = pack_images(chunks, packed)
    count = len(packed.tokens)
    by_row = [
        packed.tokens,
        packed.positions,
        images.last_visible,
        packed.table_starts,
        packed.adapters,
        [ABSENT] * count,
        range(count),
    ]
    fields = np.array(by_row)
    spans, output_spans = _spans(packed)
    rows = Rows._make([*fields, spans])
    embeddings = _NO_IMAGES
    if images.embeddings is not None:
        embeddings = images.embeddings.float().numpy()
        rows.tokens[images.rows] = image_token
        rows.image_rows[images.rows] = range(len(images.rows))

    needs_few = np.array([not flag for chunk in chunks for flag in chunk.needs_all_logits], bool)
    return Batch(
        rows=rows,
        output_spans=output_spans,
        outputs=Rows._make([*fields.take(packed.outputs, axis=1), _spans_of_outputs(chunks)]),
        output_order=needs_few.argsort(stable=True),
        full_outputs=int(len(needs_few) - needs_few.sum()),
        tables=np.array([packed.page_tables, packed.window_tables]),
        runs=records(Run, list(map(_run, chunks, packed.chunk_ends, strict=True))),
        rope_positions=images.rope_positions,
        images=embeddings,
    )


def _run(chunk: Chunk, end_row: int) -> Run:
    rows = len(chunk.tokens)
    outputs = len(chunk.needs_all_logits)
    return Run(end_row - rows, rows, outputs, chunk.state, chunk.replayed, chunk.position == 0)


def _spans(packed: PackedRows) -> tuple[Array, int]:
    """Put first those that hold an output, and also return their number."""
    outputs = set(packed.outputs)
    output_spans = []
    other_spans = []
    for first_row, rows in packed.spans(_SPAN_ROWS):
        if first_row + rows - 1 in outputs:  # outputs are the last rows of their chunk
            output_spans.append((first_row, rows))
        else:
            other_spans.append((first_row, rows))
    return np.array(output_spans + other_spans), len(output_spans)


def _spans_of_outputs(chunks: list[Chunk]) -> Array:
    spans = []
    first_output = 0
    for chunk in chunks:
        if chunk.needs_all_logits:
            spans.append((first_output, len(chunk.needs_all_logits)))
            first_output += len(chunk.needs_all_logits)
    return np.array(spans, np.int64).reshape(-1, 2)
