"""A pass's rows on the device. They travel as one array of integers, so as to take one copy."""

from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from castwell.models.runners.cuda.spans import max_splits, split_spans
from castwell.models.runners.images import PackedImages, pack_images
from castwell.models.runners.protocol import (
    PAGE_TOKENS,
    CacheLayout,
    CacheSize,
    Chunk,
    PackedRows,
    Store,
    pack_rows,
    pages_for,
)

# A first row, a row count, its number among its span's, their count, and where its tables start.
SPLIT_FIELDS = 6
CHUNK_FIELDS = 6  # as in `StateChunk`
_ROW_FIELDS = 14
# Triton compiles a kernel again for a pointer that is not a multiple of 16 bytes.
_ALIGNMENT = 4
_FAR = 1 << 30


class StateChunk(NamedTuple):
    """A chunk, as a recurrent layer sees it."""

    first_row: int
    absorbed: int  # rows, before the outputs
    outputs: int
    position: int
    state: int
    replayed: int


class Pass(NamedTuple):
    """All that the host knows of it."""

    chunks: list[Chunk]
    rows: PackedRows
    images: PackedImages

    @classmethod
    def of(cls, chunks: list[Chunk]) -> Pass:
        rows = pack_rows(chunks)
        return cls(chunks, rows, pack_images(chunks, rows))

    def state_chunks(self) -> list[StateChunk]:
        state_chunks = []
        for chunk, end in zip(self.chunks, self.rows.chunk_ends, strict=True):
            rows = len(chunk.tokens)
            outputs = len(chunk.needs_all_logits)
            state = chunk.position, chunk.state, chunk.replayed
            state_chunks.append(StateChunk(end - rows, rows - outputs, outputs, *state))
        return state_chunks


class Batch(NamedTuple):
    """Rows past the real ones write to a spare page. Splits and chunks past them are empty."""

    tokens: torch.Tensor
    positions: torch.Tensor
    last_visible: torch.Tensor
    adapters: torch.Tensor
    slots: torch.Tensor
    window_slots: torch.Tensor
    first_parts: torch.Tensor  # where a row's parts begin
    part_counts: torch.Tensor  # 0 if its context is not split
    states: torch.Tensor
    rows_before: torch.Tensor  # in its chunk, as is the next
    rows_after: torch.Tensor
    rope_positions: torch.Tensor  # [axis, row]
    splits: torch.Tensor  # [split, field]
    chunks: torch.Tensor  # [chunk, field]
    page_tables: torch.Tensor  # and then the window's
    span_rows: int
    eager: Pass | None  # None in a graph, which may depend on nothing but the tensors

    def slots_in(self, store: Store) -> torch.Tensor:
        return self.slots if store is Store.PAGES else self.window_slots


class BatchLayout(NamedTuple):
    """Where a batch's fields lie in that array. Each is padded to this many rows or spans."""

    rows: int
    spans: int  # no fewer than the chunks
    span_rows: int

    def max_size(self, context: int) -> int:
        """Each span may be a sequence of its own, with its page tables."""
        return sum(self._sizes()) + 2 * self.spans * pages_for(context)

    def _sizes(self) -> list[int]:
        splits = max_splits(self.spans) * SPLIT_FIELDS
        return [
            _ROW_FIELDS * _aligned(self.rows),
            _aligned(splits),
            _aligned(self.spans * CHUNK_FIELDS),
        ]

    def view(self, numbers: torch.Tensor, eager: Pass | None = None) -> Batch:
        sizes = self._sizes()
        tables_size = len(numbers) - sum(sizes)
        by_row, splits, chunks, tables = numbers.split_with_sizes([*sizes, tables_size])
        by_row = by_row.view(_ROW_FIELDS, -1)[:, : self.rows]
        splits = splits[: max_splits(self.spans) * SPLIT_FIELDS].view(-1, SPLIT_FIELDS)
        chunks = chunks[: self.spans * CHUNK_FIELDS].view(-1, CHUNK_FIELDS)
        fields = [*by_row[:-3], by_row[-3:], splits, chunks, tables, self.span_rows, eager]
        return Batch._make(fields)

    def encode(self, given: Pass, layout: CacheLayout, size: CacheSize) -> NDArray[np.int32]:
        """The spare pages follow those of `size`. A store that the model lacks is left out."""
        packed = given.rows
        tables = packed.page_tables
        window_slots = []
        if layout.window_page_bytes:
            tables = tables + packed.window_tables
            window_slots = packed.slots(Store.WINDOW_PAGES)
        chunks = given.state_chunks() if layout.state_bytes else []
        splits, first_parts, part_counts = _split_fields(packed, self.span_rows)
        states, rows_before, rows_after = _state_fields(chunks)
        rows = _aligned(self.rows)
        _, splits_size, chunks_size = self._sizes()
        fields = [
            _padded(packed.tokens, rows),
            _padded(packed.positions, rows),
            _padded(given.images.last_visible, rows),
            _padded(packed.adapters, rows),
            _padded(packed.slots(), rows, size.pages * PAGE_TOKENS),
            _padded(window_slots, rows, size.window_pages * PAGE_TOKENS),
            _padded(first_parts, rows),
            _padded(part_counts, rows),
            _padded(states, rows),
            _padded(rows_before, rows),
            _padded(rows_after, rows, _FAR),  # so that no state keeps them
            *(_padded(axis, rows) for axis in given.images.rope_positions),
            _padded(splits, splits_size),
            _padded([field for chunk in chunks for field in chunk], chunks_size),
            np.array(tables, np.int32),
        ]
        return np.concatenate(fields)


def _split_fields(packed: PackedRows, span_rows: int) -> tuple[list[int], list[int], list[int]]:
    """Return the splits end to end, and each row's first part and count of parts."""
    splits: list[int] = []
    first_parts = [0] * len(packed.tokens)
    part_counts = [0] * len(packed.tokens)
    parts = 0
    for split in split_spans(packed, span_rows):
        table_start = packed.table_starts[split.first_row]
        splits += *split, table_start, table_start + len(packed.page_tables)
        if split.number == 1:  # once for each span that has several
            for row in range(split.first_row, split.first_row + split.rows):
                first_parts[row] = parts
                part_counts[row] = split.siblings
                parts += split.siblings
    return splits, first_parts, part_counts


def _state_fields(chunks: list[StateChunk]) -> tuple[list[int], list[int], list[int]]:
    states: list[int] = []
    rows_before: list[int] = []
    rows_after: list[int] = []
    for chunk in chunks:
        rows = range(chunk.absorbed + chunk.outputs)
        states += [chunk.state] * len(rows)
        rows_before += rows
        rows_after += reversed(rows)
    return states, rows_before, rows_after


def _aligned(size: int) -> int:
    return -(-size // _ALIGNMENT) * _ALIGNMENT


def _padded(
    numbers: list[int] | NDArray[np.int64], size: int, filler: int = 0
) -> NDArray[np.int32]:
    padded = np.full(size, filler, np.int32)
    padded[: len(numbers)] = numbers
    return padded
