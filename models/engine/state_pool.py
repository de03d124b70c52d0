"""Bookkeeping for recurrent state: which slots are in use, and which prefixes the others hold.

State cannot be rewound. So a prefix can be reused only up to a *snapshot*: a free slot that holds
the state at exactly that token.
"""

from array import array
from collections import OrderedDict
from typing import NamedTuple


class Snapshot(NamedTuple):
    slot: int
    length: int  # of the prefix that it is for
    absorbed: int  # as a sequence's


class _Key(NamedTuple):
    scope: str
    tokens: bytes


def _key(tokens: list[int], scope: str) -> _Key:
    return _Key(scope, array("I", tokens).tobytes())


class StatePool:
    def __init__(self, size: int) -> None:
        # Or under load, sequences would take the snapshot of the instruction that they share.
        self._kept_for_snapshots = (size + 2) // 4
        self._empty = list(reversed(range(size)))  # the last is the next to be taken
        self._snapshots: OrderedDict[_Key, Snapshot] = OrderedDict()  # least recently used first

    @property
    def free(self) -> int:
        return len(self._empty) + len(self._snapshots)

    @property
    def has_room_for_a_sequence(self) -> bool:
        return self.free > self._kept_for_snapshots

    def find(self, tokens: list[int], scope: str) -> Snapshot | None:
        """Return the snapshot of the longest prefix, which then counts as used."""
        data = _key(tokens, scope).tokens
        keys = [key for key in self._snapshots if key.scope == scope]
        matches = [key for key in keys if data.startswith(key.tokens)]
        if not matches:
            return None
        longest = max(matches, key=lambda key: len(key.tokens))
        self._snapshots.move_to_end(longest)
        return self._snapshots[longest]

    def has(self, tokens: list[int], scope: str) -> bool:
        return _key(tokens, scope) in self._snapshots

    def take(self) -> int:
        """A slot must be free. It keeps its contents until it is written to."""
        if self._empty:
            return self._empty.pop()
        _, snapshot = self._snapshots.popitem(last=False)
        return snapshot.slot

    def release(self, slot: int, tokens: list[int], absorbed: int, scope: str) -> None:
        """Keep the slot as the snapshot of `tokens`, unless there is one."""
        if not tokens or self.has(tokens, scope):
            self._empty.append(slot)
        else:
            self._snapshots[_key(tokens, scope)] = Snapshot(slot, len(tokens), absorbed)
