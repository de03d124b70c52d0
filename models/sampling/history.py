"""Remembers which token the model usually writes in each state of a constraint."""

from collections.abc import Hashable

from castwell.grammars.cursor import Cursor

MAX_COUNT = 512  # counts are halved when they reach this, so that they follow the traffic

_MAX_STATES = 2048
_FREE_TEXT = -1  # any token that the constraint does not spell out: those are never remembered


class TokenCounts:
    """How often each token was written in one state."""

    __slots__ = ("_counts", "total")

    def __init__(self) -> None:
        self._counts: dict[int, int] = {}
        self.total = 0

    def add(self, token: int) -> None:
        self._counts[token] = self._counts.get(token, 0) + 1
        self.total += 1
        if self._counts[token] >= MAX_COUNT:
            self._counts = {known: count // 2 for known, count in self._counts.items() if count > 1}
            self.total = sum(self._counts.values())

    def commonest(self) -> tuple[int | None, int]:
        """Return the commonest token that the constraint spells out, and its count."""
        best = None
        best_count = 0
        for token, count in self._counts.items():
            if count > best_count and token != _FREE_TEXT:
                best = token
                best_count = count
        return best, best_count


class History:
    """For one compiled constraint, and so for one tenant, and for one adapter."""

    def __init__(self) -> None:
        self._by_state: dict[Hashable, TokenCounts] = {}

    def counts_at(self, cursor: Cursor) -> TokenCounts | None:
        return self._by_state.get(_key(cursor))

    def add(self, before: Cursor, token: int, after: Cursor) -> None:
        key = _key(before)
        if key is None:
            return
        counts = self._by_state.get(key)
        if counts is None:
            if len(self._by_state) >= _MAX_STATES:
                return
            counts = self._by_state[key] = TokenCounts()
        is_spelled_out = after.free_bytes == before.free_bytes
        counts.add(token if is_spelled_out else _FREE_TEXT)


def _key(cursor: Cursor) -> Hashable:
    """A free value's start and its middle have one state, but different tokens follow them."""
    key = cursor.state_key
    if key is not None and cursor.value_bytes:
        return (key,)
    return key
