"""Keeps an engine's matcher in step with a text, and asks it for a mask only when one is needed."""

import time
from collections.abc import Callable
from os.path import commonprefix

import numpy as np
from numpy.typing import NDArray

from castwell.grammars.engines import Matcher

_SLOW_SECONDS = 0.05


class Masks:
    """An engine that gives up or turns slow is dropped for the rest of the text, and the cursor goes on alone."""

    def __init__(self, new_matcher: Callable[[], Matcher] | None) -> None:
        self._new_matcher = new_matcher
        self._matcher: Matcher | None = None
        self._fed = 0
        self._fed_ahead: list[int] = []

    def fill(self, bits: NDArray[np.int32], tokens: list[int], ahead: list[int]) -> bool:
        """Set the bits of what may follow `tokens` and then `ahead`, or return False if that is not known.

        `tokens` must extend those of the last call. `ahead` is a draft, which need not come true.
        """
        if self._new_matcher is None:
            return False
        started = time.thread_time()
        self._matcher = self._matcher or self._new_matcher()
        wanted = tokens[self._fed :] + ahead
        kept = len(commonprefix([wanted, self._fed_ahead]))
        if kept < len(self._fed_ahead):
            self._matcher.rewind(len(self._fed_ahead) - kept)
        self._fed, self._fed_ahead = len(tokens), ahead
        worked = self._matcher.feed(wanted[kept:]) and self._matcher.fill(bits)
        if not worked or time.thread_time() - started > _SLOW_SECONDS:
            self._new_matcher = None
        return worked

    def restart(self) -> None:
        self._matcher, self._fed, self._fed_ahead = None, 0, []
