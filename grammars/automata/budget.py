"""Bounds the memory that all the lazy automata of a process take together."""

from typing import Protocol
from weakref import WeakKeyDictionary


class Forgetful(Protocol):
    def forget(self) -> None:
        """Let go of all that can be made again."""


class Budget:
    """Past the limit, those that have grown most forget, so one pattern cannot slow the others.

    It takes no lock, as a time limit may stop its caller at any statement. A race only miscounts a
    few bytes.
    """

    def __init__(self, max_bytes: int) -> None:
        self.max_bytes = max_bytes
        self._sizes: WeakKeyDictionary[Forgetful, int] = WeakKeyDictionary()
        self._total = 0  # too high, once some have been deleted

    def charge(self, owner: Forgetful, size: int) -> None:
        self._sizes[owner] = self._sizes.get(owner, 0) + size
        self._total += size
        if self._total > self.max_bytes:
            self._shrink()

    def _shrink(self) -> None:
        """Free a quarter of the limit, so that this is seldom needed."""
        sizes = dict(self._sizes.copy())
        total = sum(sizes.values())
        for owner in sorted(sizes, key=sizes.__getitem__, reverse=True):
            if total <= self.max_bytes * 3 // 4:
                break
            owner.forget()
            self._sizes.pop(owner, None)
            total -= sizes[owner]
        self._total = total
