"""What the scheduler hands a runner, and what it gets back."""

from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

PAGE_TOKENS = 64

Logits = NDArray[np.float32]
TokenIds = NDArray[np.int64]


class Chunk(NamedTuple):
    """Successive tokens of one sequence: part of a prompt, or the latest token and a draft."""

    tokens: list[int]
    position: int  # of the first token; the cache holds all before it
    pages: list[int]
    wide: list[bool]  # one for each of the last tokens whose logits are wanted: whether most of them will be read


class Runner(Protocol):
    name: str

    def page_bytes(self) -> int: ...

    def allocate(self, pages: int) -> None:
        """Replace the KV cache with an empty one."""

    def copy_page(self, source: int, target: int) -> None: ...

    def run(self, chunks: list[Chunk]) -> None: ...

    def logits(self, output: int, tokens: TokenIds | None) -> Logits:
        """Return an output's logits for `tokens`, or for all. Outputs are numbered through the last run's chunks.

        The caller may change the array, and may ask for an output only once.
        """
