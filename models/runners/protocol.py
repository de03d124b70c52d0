"""What the scheduler hands a runner, and what it gets back."""

from enum import Enum, auto
from itertools import pairwise
from typing import NamedTuple, Protocol

from castwell.models.arrays import Logits, TokenIds
from castwell.models.chat.image_spans import PromptImages

PAGE_TOKENS = 64
MAX_DRAFT_ROWS = 1024  # in one pass, which bounds the memory for logits
MAX_OUTPUTS_WITH_STATE = 16  # of one chunk, which bounds what a slot keeps to replay them
NO_PAGE = -1  # in a table, for a page that the window has left behind


def pages_for(tokens: int) -> int:
    return -(-tokens // PAGE_TOKENS)


class Store(Enum):
    PAGES = auto()  # keys and values of the layers with full attention
    WINDOW_PAGES = auto()  # those of the layers with a sliding window
    STATES = auto()  # a slot holds one sequence's state in all recurrent layers


class CacheLayout(NamedTuple):
    """What one item of each store takes. A store that the model has no use for takes nothing."""

    page_bytes: int
    window_page_bytes: int = 0
    state_bytes: int = 0
    window: int = 0  # the widest among the layers that use the window's pages


class CacheSize(NamedTuple):
    pages: int
    window_pages: int = 0
    states: int = 0

    @classmethod
    def of_each(cls, count: int) -> CacheSize:
        return cls(count, count, count)


class Copy(NamedTuple):
    store: Store
    source: int
    target: int


class Chunk(NamedTuple):
    """Successive tokens of one sequence: part of a prompt, or the latest token and a draft.

    Recurrent state cannot be rewound, so it *absorbs* only the tokens whose logits are not wanted.
    For the outputs, the slot keeps what it takes to absorb them later, and the sequence's next
    chunk says how many of them were accepted. At position 0 the slot's contents are ignored.
    """

    tokens: list[int]
    position: int  # of the first token; the cache holds all before it
    pages: list[int]
    # One for each of the last tokens whose logits are wanted: whether most of them will be read.
    needs_all_logits: list[bool]
    adapter: int = 0  # its number; 0 for the base model
    window_pages: list[int] | None = None  # None for the same numbers as `pages`
    state: int = 0  # its slot
    replayed: int = 0  # outputs of its last chunk, which the state absorbs first
    images: PromptImages | None = None


class PackedRows(NamedTuple):
    """A pass's chunks, end to end."""

    tokens: list[int]
    positions: list[int]
    table_starts: list[int]  # where each row's page table begins in `page_tables`
    page_tables: list[int]
    window_tables: list[int]  # laid out like those
    adapters: list[int]  # for each row
    chunk_ends: list[int]
    outputs: list[int]  # the rows whose logits are wanted

    def slots(self, store: Store = Store.PAGES) -> list[int]:
        """Return where in the KV cache each row goes."""
        tables = self.page_tables if store is Store.PAGES else self.window_tables
        slots = []
        for table_start, position in zip(self.table_starts, self.positions, strict=True):
            page = tables[table_start + position // PAGE_TOKENS]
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
    rows = PackedRows([], [], [], [], [], [], [], [])
    for chunk in chunks:
        rows.tokens.extend(chunk.tokens)
        rows.positions.extend(range(chunk.position, chunk.position + len(chunk.tokens)))
        rows.table_starts.extend([len(rows.page_tables)] * len(chunk.tokens))
        rows.page_tables.extend(chunk.pages)
        padded = (chunk.window_pages or chunk.pages) + [NO_PAGE] * len(chunk.pages)
        rows.window_tables.extend(padded[: len(chunk.pages)])
        rows.adapters.extend([chunk.adapter] * len(chunk.tokens))
        end = len(rows.tokens)
        rows.chunk_ends.append(end)
        rows.outputs.extend(range(end - len(chunk.needs_all_logits), end))
    return rows


class Runner(Protocol):
    name: str  # for operators: "tuned", "portable", or on CUDA without graphs, "eager"
    layout: CacheLayout

    def allocate(self, size: CacheSize) -> None:
        """Replace the cache with an empty one."""

    def copy(self, copy: Copy) -> None: ...

    def run(self, chunks: list[Chunk]) -> None: ...

    def logits(self, output: int, tokens: TokenIds | None) -> Logits:
        """Return an output's logits for `tokens`, or for all.

        Outputs are numbered through the last run's chunks. The caller may change the array, if it
        does not ask for that output again.
        """
