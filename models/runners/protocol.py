"""What the scheduler hands a runner, and what it gets back."""

from itertools import pairwise
from typing import NamedTuple, Protocol

from castwell.models.arrays import Logits, TokenIds

PAGE_TOKENS = 64
MAX_DRAFT_ROWS = 1024  # in one pass, which bounds the memory for logits


def pages_for(tokens: int) -> int:
    return -(-tokens // PAGE_TOKENS)


class Chunk(NamedTuple):
    """Successive tokens of one sequence: part of a prompt, or the latest token and a draft."""

    tokens: list[int]
    position: int  # of the first token; the cache holds all before it
    pages: list[int]
    # One for each of the last tokens whose logits are wanted: whether most of them will be read.
    needs_all_logits: list[bool]
    adapter: int = 0  # its number; 0 for the base model


class PackedRows(NamedTuple):
    """A pass's chunks, end to end."""

    tokens: list[int]
    positions: list[int]
    table_starts: list[int]  # where each row's page table begins in `page_tables`
    page_tables: list[int]
    adapters: list[int]  # for each row
    chunk_ends: list[int]
    outputs: list[int]  # the rows whose logits are wanted

    def slots(self) -> list[int]:
        """Return where in the KV cache each row goes."""
        slots = []
        for table_start, position in zip(self.table_starts, self.positions, strict=True):
            page = self.page_tables[table_start + position // PAGE_TOKENS]
            slots.append(page * PAGE_TOKENS + position % PAGE_TOKENS)
        return slots

    def spans(self, max_rows: int) -> list[tuple[int, int]]:
        """Cut each chunk into runs of rows that attend together: a first row and a row count."""
        spans = []
        for start, end in pairwise([0, *self.chunk_ends]):
            for first_row in range(start, end, max_rows):
                spans.append((first_row, min(max_rows, end - first_row)))
        return spans


def pack_rows(chunks: list[Chunk]) -> PackedRows:
    rows = PackedRows([], [], [], [], [], [], [])
    for chunk in chunks:
        rows.tokens.extend(chunk.tokens)
        rows.positions.extend(range(chunk.position, chunk.position + len(chunk.tokens)))
        rows.table_starts.extend([len(rows.page_tables)] * len(chunk.tokens))
        rows.page_tables.extend(chunk.pages)
        rows.adapters.extend([chunk.adapter] * len(chunk.tokens))
        end = len(rows.tokens)
        rows.chunk_ends.append(end)
        rows.outputs.extend(range(end - len(chunk.needs_all_logits), end))
    return rows


class Runner(Protocol):
    name: str  # "tuned" or "portable", for operators

    def page_bytes(self) -> int: ...

    def allocate(self, pages: int) -> None:
        """Replace the KV cache with an empty one."""

    def copy_page(self, source: int, target: int) -> None: ...

    def run(self, chunks: list[Chunk]) -> None: ...

    def logits(self, output: int, tokens: TokenIds | None) -> Logits:
        """Return an output's logits for `tokens`, or for all.

        Outputs are numbered through the last run's chunks. The caller may change the array, if it
        does not ask for that output again.
        """
