"""Gives each sequence its part of the cache: pages, and where a model has them, the other stores.

Sliding-window layers have pages of their own, which a sequence gives back as the window moves on.
Recurrent layers have one slot of state for each sequence.
"""

from typing import NamedTuple

from castwell.models.engine.kv_cache import PagePool, Prefix
from castwell.models.engine.sequence import Sequence
from castwell.models.engine.state_pool import Snapshot, StatePool
from castwell.models.runners.protocol import CacheSize, Copy, Store

_WORTH_A_SNAPSHOT = 16  # tokens that it would save


class Hit(NamedTuple):
    """The longest start of a sequence that every store holds."""

    prefix: Prefix
    window_prefix: Prefix | None
    snapshot: Snapshot | None
    seen_before: int  # so many tokens have been computed for some sequence, which may be more

    @property
    def length(self) -> int:
        return self.prefix.length


class CacheManager:
    def __init__(self, size: CacheSize, window: int = 0) -> None:
        self._pages = PagePool(size.pages)
        self._window = window
        self._window_pages = PagePool(size.window_pages, window) if window else None
        self._states = StatePool(size.states) if size.states else None
        self._copies: list[Copy] = []

    @property
    def pages_in_use(self) -> int:
        return self._pages.in_use

    @property
    def has_states(self) -> bool:
        return self._states is not None

    def take_copies(self) -> list[Copy]:
        """Return those to make before the next pass, in order."""
        copies = self._copies
        self._copies = []
        return copies

    def find(self, sequence: Sequence) -> Hit:
        tokens = sequence.keyed_tokens()[:-1]  # the last must run, for its logits
        scope = sequence.cache_scope
        prefix = self._pages.find(tokens, scope)
        seen_before = prefix.length
        while True:
            length = prefix.length
            window_prefix = None
            snapshot = None
            if self._window_pages:
                window_prefix = self._window_pages.find(tokens[:length], scope)
                length = window_prefix.length
            if self._states:
                snapshot = self._states.find(tokens[:length], scope)
                length = snapshot.length if snapshot else 0
            if length == prefix.length:
                return Hit(prefix, window_prefix, snapshot, seen_before)
            prefix = self._pages.find(tokens[:length], scope)

    def claim(self, sequence: Sequence, hit: Hit, rows: int) -> bool:
        """Start a sequence from a hit, if there is room for it and a pass of so many rows."""
        reach = self._reach(sequence, hit.length, rows)
        if not self._has_room(sequence, hit, reach):
            return False
        sequence.pages = self._pages.claim(hit.prefix, len(sequence.tokens))
        self._copy_partial_page(Store.PAGES, hit.prefix, sequence.pages)
        if self._window_pages and hit.window_prefix:
            sequence.window_pages = self._window_pages.claim(hit.window_prefix, reach)
            self._copy_partial_page(Store.WINDOW_PAGES, hit.window_prefix, sequence.window_pages)
        sequence.computed = hit.length
        sequence.absorbed = hit.snapshot.absorbed if hit.snapshot else hit.length
        if self._states:
            sequence.state = self._states.take()
            if hit.snapshot:
                self._copies.append(Copy(Store.STATES, hit.snapshot.slot, sequence.state))
        if hit.seen_before - hit.length >= _WORTH_A_SNAPSHOT:
            self.plan_snapshot(sequence, hit.seen_before)
        return True

    def _has_room(self, sequence: Sequence, hit: Hit, reach: int) -> bool:
        if self._states and not self._states.has_room_for_a_sequence:
            return False
        pool = self._window_pages
        if pool and hit.window_prefix and not pool.can_claim(hit.window_prefix, reach):
            return False
        return self._pages.can_claim(hit.prefix, len(sequence.tokens))

    def _reach(self, sequence: Sequence, computed: int, rows: int) -> int:
        """Return how many tokens the window's pages must reach.

        A whole window is taken from the start, so that a long prompt does not run short later.
        """
        end = max(computed, self._window) + rows
        return min(sequence.chunk_end(end), len(sequence.tokens))

    def _copy_partial_page(self, store: Store, prefix: Prefix, table: list[int]) -> None:
        if prefix.partial_page is not None:
            self._copies.append(Copy(store, prefix.partial_page, table[len(prefix.pages)]))

    def plan_snapshot(self, sequence: Sequence, position: int) -> None:
        """Others share so many of its tokens. The end of a prompt gets a snapshot anyway."""
        if self._states and sequence.computed < position < len(sequence.tokens) - 1:
            sequence.snapshot_at = min(position, sequence.snapshot_at or position)

    def grow(self, sequence: Sequence, rows: int) -> bool:
        """Make room for a pass of up to so many of its pending tokens, if there is any."""
        pool = self._window_pages
        if pool:
            # The last row may have to run again.
            if pool.has_pages_behind(sequence.window_pages, sequence.computed - 1):
                self._remember(sequence)
                pool.slide(sequence.window_pages, sequence.computed - 1)
            if not pool.grow(sequence.window_pages, self._reach(sequence, sequence.computed, rows)):
                return False
        return self._pages.grow(sequence.pages, len(sequence.tokens))

    def grow_for_draft(self, sequence: Sequence, draft_tokens: int) -> bool:
        token_count = len(sequence.tokens) + draft_tokens
        if self._window_pages and not self._window_pages.grow(sequence.window_pages, token_count):
            return False
        return self._pages.grow(sequence.pages, token_count)

    def advance(self, sequence: Sequence, count: int) -> None:
        """Record that a pass runs `count` pending tokens.

        A device keeps passes in order, so later ones may use those tokens at once.
        """
        is_prefill = sequence.pending > 1
        sequence.computed += count
        # The last token gives logits, so the state does not absorb it yet.
        sequence.absorbed = min(sequence.computed, len(sequence.tokens) - 1)
        if not is_prefill:
            return
        self._remember(sequence)
        has_reached_branch = 0 < sequence.snapshot_at <= sequence.computed
        if has_reached_branch:
            sequence.snapshot_at = 0
        if has_reached_branch or not sequence.pending:
            self._take_snapshot(sequence)

    def _take_snapshot(self, sequence: Sequence) -> None:
        states = self._states
        if not states or not states.free:
            return
        tokens = sequence.keyed_tokens()[: sequence.absorbed]
        if not states.has(tokens, sequence.cache_scope):
            slot = states.take()
            self._copies.append(Copy(Store.STATES, sequence.state, slot))
            states.release(slot, tokens, sequence.absorbed, sequence.cache_scope)

    def release(self, sequence: Sequence) -> None:
        """What it has computed stays in the cache until the room is needed."""
        self._remember(sequence)
        self._pages.release(sequence.pages)
        if self._window_pages:
            self._window_pages.release(sequence.window_pages)
        if self._states:
            tokens = sequence.keyed_tokens()[: sequence.computed]
            self._states.release(sequence.state, tokens, sequence.absorbed, sequence.cache_scope)
        sequence.computed = 0
        sequence.snapshot_at = 0

    def _remember(self, sequence: Sequence) -> None:
        computed = sequence.keyed_tokens()[: sequence.computed]
        self._pages.remember(sequence.pages, computed, sequence.cache_scope)
        if self._window_pages:
            self._window_pages.remember(sequence.window_pages, computed, sequence.cache_scope)
