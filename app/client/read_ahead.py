"""Starts work on items well before their results are wanted, so that the batch stays full."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from typing import Protocol

_WINDOW = 1024  # results held while an earlier one is unfinished


class _Future(Protocol):
    """What asyncio's futures and threads' futures have in common."""

    def done(self) -> bool: ...

    def cancel(self) -> bool: ...


def read_ahead[Item, F: _Future](items: Iterable[Item], start: Callable[[Item], F]) -> Generator[F]:
    """Yield each item's future, in order. Closing this cancels those that are left."""
    pending: deque[F] = deque()
    try:
        for item in items:
            pending.append(start(item))
            while pending and (len(pending) >= _WINDOW or pending[0].done()):
                yield pending[0]
                pending.popleft()
        while pending:
            yield pending[0]
            pending.popleft()
    finally:
        for future in pending:
            future.cancel()
