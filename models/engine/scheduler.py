"""Decides which tokens of which sequences go into each forward pass."""

import math
from collections import Counter, deque
from collections.abc import Set
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from castwell.models.engine.kv_cache import PagePool, Prefix

_WORTH_WAITING_FOR = 32  # tokens of a prefix that another sequence is computing


@dataclass(eq=False)
class Sequence:
    tokens: list[int]  # the prompt, then the output
    tenant: int = 0
    group: str = ""  # the same for all that one HTTP request asks for
    computed: int = 0  # tokens whose keys and values are in the cache
    cached_tokens: int | None = None  # of the prompt, when it was first admitted
    pages: list[int] = field(default_factory=list)
    removals: int = 0  # a pass that began before the latest one is void for this sequence
    last_served: int = 0  # the latest step that gave it a token

    @property
    def pending(self) -> int:
        return len(self.tokens) - self.computed


S = TypeVar("S", bound=Sequence)


class Scheduler(Generic[S]):
    def __init__(
        self,
        pool: PagePool,
        most_running: int,
        prefill_rows: int,
        attended_tokens: float = math.inf,
    ) -> None:
        """The last two bound a pass, and so how long the other sequences wait for it.

        `prefill_rows` are its prompt tokens, and `attended_tokens` the cached tokens that one tenant's decoding reads.
        """
        self.pool = pool
        self._most_running = most_running
        self.prefill_rows = prefill_rows
        self.attended_tokens = attended_tokens
        self.waiting: deque[S] = deque()
        self.running: list[S] = []  # oldest first

    def admit(self) -> list[tuple[int, int]]:
        """Start waiting sequences. Return the pages that must be copied before the next pass, in order.

        The tenant with the fewest running goes first, and may take the place of one that has many more.
        """
        copies: list[tuple[int, int]] = []
        served_enough: set[int] = set()
        while sequence := self._next_in_line(served_enough):
            counts = Counter(other.tenant for other in self.running)
            prefix = self._prefix_if_due(sequence)
            if (
                prefix
                and len(self.running) < self._most_running
                and (pages := self.pool.claim(prefix, len(sequence.tokens)))
            ):
                if prefix.partial_page is not None:
                    copies.append((prefix.partial_page, pages[len(prefix.pages)]))
                sequence.pages, sequence.computed = pages, prefix.length
                if sequence.cached_tokens is None:
                    sequence.cached_tokens = prefix.length
                self.waiting.remove(sequence)
                self.running.append(sequence)
            elif prefix and max(counts.values(), default=0) > counts[sequence.tenant] + 1:
                served_enough.add(self._preempt().tenant)
            else:
                served_enough.add(sequence.tenant)
        return copies

    def _next_in_line(self, passed_over: Set[int]) -> S | None:
        """Within a tenant, the group with the fewest running goes first, so that none waits for all of a fan-out."""
        candidates = [sequence for sequence in self.waiting if sequence.tenant not in passed_over]
        if not candidates:
            return None
        by_tenant = Counter(sequence.tenant for sequence in self.running)
        by_group = Counter(sequence.group for sequence in self.running)
        tenant = min({sequence.tenant: None for sequence in candidates}, key=by_tenant.__getitem__)
        best = None
        for sequence in candidates:
            if sequence.tenant != tenant:
                continue
            if sequence.group not in by_group:
                return sequence
            if best is None or by_group[sequence.group] < by_group[best.group]:
                best = sequence
        return best

    def _prefix_if_due(self, sequence: S) -> Prefix | None:
        """Return None while its tenant's other prompts fill a pass, or compute what this one can reuse."""
        prefilling = [
            other for other in self.running if other.pending > 1 and other.tenant == sequence.tenant
        ]
        if (
            sum(min(other.pending, self.prefill_rows // 2) for other in prefilling)
            >= self.prefill_rows
        ):
            return None
        prefix = self.pool.find(
            sequence.tokens[:-1], sequence.tenant
        )  # the last token must run, for its logits
        ahead = sequence.tokens[: prefix.length + _WORTH_WAITING_FOR]
        underway = any(
            other.computed < len(ahead) and other.tokens[: len(ahead)] == ahead
            for other in prefilling
        )
        return None if underway else prefix

    def _preempt(self) -> S:
        """Restart the youngest sequence of the tenant that has the most."""
        counts = Counter(sequence.tenant for sequence in self.running)
        self.restart(
            victim := max(reversed(self.running), key=lambda sequence: counts[sequence.tenant])
        )
        return victim

    def plan(
        self, most_decoding: int | None = None, resting: Set[int] = frozenset()
    ) -> dict[S, int]:
        """Return how many pending tokens of each sequence to run. Some make way if the cache is full.

        The `resting` tenants get none.
        """
        for sequence in self.running.copy():
            while sequence.pages and not self.pool.grow(sequence.pages, len(sequence.tokens)):
                self._preempt()
        awake = [sequence for sequence in self.running if sequence.tenant not in resting]
        decoding = set(self._decoding(awake)[:most_decoding])
        counts = {sequence: int(sequence in decoding) for sequence in awake}
        prompts = [sequence for sequence in awake if sequence.pending > 1]
        # Each tenant's oldest prompt goes first, and a long one leaves room for the others.
        places = {
            s: sum(other.tenant == s.tenant for other in prompts[:index])
            for index, s in enumerate(prompts)
        }
        rows, tenants = self.prefill_rows, len({sequence.tenant for sequence in prompts})
        for share in (max(rows // max(tenants, 2), 1), rows):
            for sequence in sorted(prompts, key=places.__getitem__):
                more = min(sequence.pending - counts[sequence], share, rows)
                counts[sequence] += more
                rows -= more
        return {sequence: count for sequence, count in counts.items() if count}

    def _decoding(self, sequences: list[S]) -> list[S]:
        """Return those that get their next token from this pass. If not all can, they take turns."""
        chosen = []
        attended: Counter[int] = Counter()
        for sequence in sorted(sequences, key=lambda sequence: sequence.last_served):
            if sequence.pending == 1 and attended[sequence.tenant] < self.attended_tokens:
                attended[sequence.tenant] += len(sequence.tokens)
                chosen.append(sequence)
        return chosen

    def advance(self, sequence: S, count: int) -> None:
        """Record that a pass runs `count` pending tokens. A device keeps the order, so later passes may use them."""
        sequence.computed += count
        if count > 1:
            self.pool.remember(
                sequence.pages, sequence.tokens[: sequence.computed], sequence.tenant
            )

    def restart(self, sequence: S) -> None:
        """Take a sequence's pages away. It is the next to be admitted, and finds in the cache what is left of them."""
        self.remove(sequence)
        self.waiting.appendleft(sequence)

    def remove(self, sequence: S) -> None:
        if not sequence.pages:
            self.waiting.remove(sequence)
            return
        self.running.remove(sequence)
        self.pool.remember(sequence.pages, sequence.tokens[: sequence.computed], sequence.tenant)
        self.pool.release(sequence.pages)
        sequence.computed, sequence.removals = 0, sequence.removals + 1
