"""Decides which tokens of which sequences go into each forward pass."""

import math
from collections import Counter, deque
from collections.abc import Set
from os.path import commonprefix

from castwell.models.engine.cache_manager import CacheManager, Hit
from castwell.models.engine.sequence import Sequence
from castwell.models.runners.protocol import Copy

_WORTH_WAITING_FOR = 32  # tokens of a prefix that another sequence is computing


class Scheduler[S: Sequence]:
    def __init__(
        self,
        cache: CacheManager,
        max_running: int,
        prefill_rows: int,
        attended_tokens: float = math.inf,
    ) -> None:
        """The last two bound a pass, and so how long the other sequences wait for it.

        `prefill_rows` are its prompt tokens. `attended_tokens` are the cached tokens that one
        tenant's decoding reads.
        """
        self.cache = cache
        self._max_running = max_running
        self.prefill_rows = prefill_rows
        self.attended_tokens = attended_tokens
        self.waiting: deque[S] = deque()
        self.running: list[S] = []  # oldest first

    def admit(self) -> list[Copy]:
        """Start waiting sequences. Return the copies to make before the next pass, in order.

        The tenant with the fewest running goes first, and may preempt one that has many more.
        """
        passed_over: set[int] = set()  # tenants
        while sequence := self._next_in_line(passed_over):
            hit = self._hit_if_due(sequence)
            if hit and self._try_start(sequence, hit):
                continue
            if hit and self._is_crowded_out(sequence.tenant):
                passed_over.add(self._preempt().tenant)
            else:
                passed_over.add(sequence.tenant)
        return self.cache.take_copies()

    def _running_by_tenant(self) -> Counter[int]:
        return Counter(sequence.tenant for sequence in self.running)

    def _next_in_line(self, passed_over: Set[int]) -> S | None:
        """A tenant's group with the fewest running goes first, so none waits out a fan-out."""
        candidates = [sequence for sequence in self.waiting if sequence.tenant not in passed_over]
        if not candidates:
            return None
        tenants = dict.fromkeys(sequence.tenant for sequence in candidates)
        tenant = min(tenants, key=self._running_by_tenant().__getitem__)
        by_group = Counter(sequence.group for sequence in self.running)
        best = None
        for sequence in candidates:
            if sequence.tenant != tenant:
                continue
            if sequence.group not in by_group:
                return sequence
            if best is None or by_group[sequence.group] < by_group[best.group]:
                best = sequence
        return best

    def _hit_if_due(self, sequence: S) -> Hit | None:
        """Return None while its tenant's other prompts fill a pass or compute what it can reuse."""
        prefilling = [
            other for other in self.running if other.pending > 1 and other.tenant == sequence.tenant
        ]
        rows = sum(min(other.pending, self.prefill_rows // 2) for other in prefilling)
        if rows >= self.prefill_rows:
            return None
        hit = self.cache.find(sequence)
        worth_waiting = min(hit.length + _WORTH_WAITING_FOR, len(sequence.tokens))
        for other in prefilling:
            shared = _shared_tokens(sequence, other)
            if shared > other.computed and shared >= worth_waiting:
                self.cache.plan_snapshot(other, shared)
                return None
        return hit

    def _try_start(self, sequence: S, hit: Hit) -> bool:
        if len(self.running) >= self._max_running:
            return False
        if not self.cache.claim(sequence, hit, self.prefill_rows):
            return False
        if sequence.cached_tokens is None:
            sequence.cached_tokens = hit.length
        self.waiting.remove(sequence)
        self.running.append(sequence)
        return True

    def _is_crowded_out(self, tenant: int) -> bool:
        counts = self._running_by_tenant()
        return max(counts.values(), default=0) > counts[tenant] + 1

    def _preempt(self) -> S:
        """Restart the youngest sequence of the tenant that has the most."""
        counts = self._running_by_tenant()
        victim = max(reversed(self.running), key=lambda sequence: counts[sequence.tenant])
        self.restart(victim)
        return victim

    def schedule(
        self, max_decoding: int | None = None, resting: Set[int] = frozenset()
    ) -> dict[S, int]:
        """Return how many pending tokens of each sequence to run. The `resting` tenants get none.

        Sequences are preempted if the cache is full.
        """
        for sequence in self.running.copy():
            while sequence.pages and not self.cache.grow(sequence, self.prefill_rows):
                self._preempt()
        counts = {sequence: 0 for sequence in self.running if sequence.tenant not in resting}
        for sequence in self._decoding(list(counts))[:max_decoding]:
            counts[sequence] = 1
        counts |= self._prefill_chunks([sequence for sequence in counts if sequence.pending > 1])
        return {sequence: count for sequence, count in counts.items() if count}

    def _decoding(self, sequences: list[S]) -> list[S]:
        """Return those that get their next token from this pass. If not all can, they alternate."""
        chosen = []
        attended: Counter[int] = Counter()
        for sequence in sorted(sequences, key=lambda sequence: sequence.last_served):
            if sequence.pending == 1 and attended[sequence.tenant] < self.attended_tokens:
                attended[sequence.tenant] += len(sequence.tokens)
                chosen.append(sequence)
        return chosen

    def _prefill_chunks(self, prompts: list[S]) -> dict[S, int]:
        """Each tenant's oldest prompt goes first, and a long one leaves rows for the others."""
        by_tenant: Counter[int] = Counter()
        ranks = {}
        for sequence in prompts:
            ranks[sequence] = by_tenant[sequence.tenant]
            by_tenant[sequence.tenant] += 1

        counts = dict.fromkeys(sorted(prompts, key=ranks.__getitem__), 0)
        rows_left = self.prefill_rows
        fair_share = max(self.prefill_rows // max(len(by_tenant), 2), 1)
        for share in (fair_share, self.prefill_rows):
            for sequence in counts:
                stop = sequence.snapshot_at or len(sequence.tokens)
                start = sequence.computed + counts[sequence]
                end = min(stop, start + share, start + rows_left)
                if end > start:
                    more = sequence.chunk_end(end) - start
                    counts[sequence] += more
                    rows_left -= more
        return counts

    def restart(self, sequence: S) -> None:
        """Free a sequence's pages. It is admitted next, and finds in the cache what is left."""
        self.remove(sequence)
        self.waiting.appendleft(sequence)

    def remove(self, sequence: S) -> None:
        if not sequence.pages:
            self.waiting.remove(sequence)
            return
        self.running.remove(sequence)
        self.cache.release(sequence)
        sequence.removals += 1


def _shared_tokens(sequence: Sequence, other: Sequence) -> int:
    if sequence.cache_scope != other.cache_scope:
        return 0
    return len(commonprefix([sequence.keyed_tokens(), other.keyed_tokens()]))
