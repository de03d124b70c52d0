"""Decides which tokens of which sequences go into each forward pass."""

from collections import deque
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from models.pages import PagePool

_WORTH_WAITING_FOR = 32  # tokens of a prefix that another sequence is computing


@dataclass(eq=False)
class Sequence:
    tokens: list[int]  # the prompt, then the output
    computed: int = 0  # tokens whose keys and values are in the cache
    cached_tokens: int | None = None  # of the prompt, when it was first admitted
    pages: list[int] = field(default_factory=list)

    @property
    def pending(self) -> int:
        return len(self.tokens) - self.computed


S = TypeVar("S", bound=Sequence)


class Scheduler(Generic[S]):
    def __init__(self, pool: PagePool, most_running: int, prefill_rows: int) -> None:
        """`prefill_rows` bounds the prompt tokens in a pass, and so how long the other sequences wait for it."""
        self.pool, self._most_running, self._prefill_rows = pool, most_running, prefill_rows
        self.waiting: deque[S] = deque()
        self.running: list[S] = []  # oldest first

    def admit(self) -> list[tuple[int, int]]:
        """Start waiting sequences. Return the pages that must be copied before the next pass, in order."""
        copies = []
        while self.waiting and len(self.running) < self._most_running:
            prefilling = [other for other in self.running if other.pending > 1]
            if sum(min(other.pending, self._prefill_rows // 2) for other in prefilling) >= self._prefill_rows:
                break
            sequence = self.waiting[0]
            prefix = self.pool.find(sequence.tokens[:-1])  # the last token must run, for its logits
            ahead = sequence.tokens[: prefix.length + _WORTH_WAITING_FOR]
            if any(other.computed < len(ahead) and other.tokens[: len(ahead)] == ahead for other in prefilling):
                break
            if not (pages := self.pool.claim(prefix, len(sequence.tokens))):
                break
            if prefix.partial_page is not None:
                copies.append((prefix.partial_page, pages[len(prefix.pages)]))
            sequence.pages, sequence.computed = pages, prefix.length
            if sequence.cached_tokens is None:
                sequence.cached_tokens = prefix.length
            self.running.append(self.waiting.popleft())
        return copies

    def plan(self) -> dict[S, int]:
        """Return how many pending tokens of each sequence to run. The youngest make way if the cache is full."""
        for sequence in self.running:  # may shrink from the end
            while not self.pool.grow(sequence.pages, len(sequence.tokens)):
                self.restart(youngest := self.running[-1])
                if youngest is sequence:
                    break
        counts = dict.fromkeys(self.running, 0)
        rows = self._prefill_rows
        for share in (self._prefill_rows // 2, self._prefill_rows):  # a long prompt leaves room for short ones
            for sequence in self.running:
                more = min(sequence.pending - counts[sequence], share, rows if sequence.pending > 1 else 1)
                counts[sequence] += more
                rows -= more * (sequence.pending > 1)
        return {sequence: count for sequence, count in counts.items() if count}

    def advance(self, sequence: S, count: int) -> None:
        """Record that a pass has run `count` pending tokens."""
        sequence.computed += count
        if count > 1:
            self.pool.remember(sequence.pages, sequence.tokens[: sequence.computed])

    def restart(self, sequence: S) -> None:
        """Take a sequence's pages away. It is the next to be admitted, and finds in the cache what is left of them."""
        self.remove(sequence)
        self.waiting.appendleft(sequence)

    def remove(self, sequence: S) -> None:
        if not sequence.pages:
            self.waiting.remove(sequence)
            return
        self.running.remove(sequence)
        self.pool.remember(sequence.pages, sequence.tokens[: sequence.computed])
        self.pool.release(sequence.pages)
        sequence.computed = 0
