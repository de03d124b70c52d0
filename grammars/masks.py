"""Keeps an engine's matcher in step with a text, and asks it for a mask only when one is needed."""

import time
from collections.abc import Callable

import numpy as np
from numpy.typing import NDArray

from grammars.engines import Matcher

_SLOW_SECONDS = 0.05


class Masks:
    """An engine that gives up or turns slow is dropped for the rest of the text, and the cursor goes on alone."""

    def __init__(self, new_matcher: Callable[[], Matcher] | None, vocabulary_size: int) -> None:
        self._new_matcher, self._size = new_matcher, vocabulary_size
        self._matcher: Matcher | None = None
        self._fed = 0
        self._bits = np.zeros(-(-vocabulary_size // 32), np.int32)

    def after(self, tokens: list[int]) -> NDArray[np.bool_] | None:
        """Return which tokens may follow `tokens`, which must extend those of the last call, or None if unknown."""
        if self._new_matcher is None:
            return None
        started = time.thread_time()
        self._matcher = self._matcher or self._new_matcher()
        fresh, self._fed = tokens[self._fed :], len(tokens)
        worked = self._matcher.feed(fresh) and self._matcher.fill(self._bits)
        if not worked or time.thread_time() - started > _SLOW_SECONDS:
            self._new_matcher = None
        return (
            np.unpackbits(self._bits.view(np.uint8), count=self._size, bitorder="little").view(bool) if worked else None
        )

    def restart(self) -> None:
        self._matcher, self._fed = None, 0
