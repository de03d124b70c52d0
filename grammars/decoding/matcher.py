"""Keeps an engine's matcher in step with a text, and feeds it only when a mask is needed."""

import time
from collections.abc import Callable
from os.path import commonprefix

import numpy as np
from numpy.typing import NDArray

from castwell.grammars.engines import Matcher

_SLOW_SECONDS = 0.05

Bitmask = NDArray[np.int32]  # a bit for each token


def bitmask_words(vocabulary_size: int) -> int:
    return -(-vocabulary_size // 32)


class LazyMatcher:
    """An engine that gives up or turns slow is dropped, and the cursor goes on alone."""

    def __init__(self, new_matcher: Callable[[], Matcher] | None) -> None:
        self._new_matcher = new_matcher
        self._matcher: Matcher | None = None
        self._fed_count = 0
        self._fed_draft: list[int] = []

    def fill(self, bitmask: Bitmask, tokens: list[int], draft: list[int]) -> bool:
        """Set the bits of what may follow `tokens` and `draft`. Return False if that is unknown.

        `tokens` must extend those of the last call. The draft need not come true.
        """
        if self._new_matcher is None:
            return False
        started = time.thread_time()
        if self._matcher is None:
            self._matcher = self._new_matcher()

        wanted = tokens[self._fed_count :] + draft
        kept = len(commonprefix([wanted, self._fed_draft]))
        if kept < len(self._fed_draft):
            self._matcher.rollback(len(self._fed_draft) - kept)
        self._fed_count = len(tokens)
        self._fed_draft = draft

        follows = self._matcher.consume_tokens(wanted[kept:])
        is_filled = follows and self._matcher.fill_bitmask(bitmask)
        if not is_filled or time.thread_time() - started > _SLOW_SECONDS:
            self._new_matcher = None
        return is_filled

    def reset(self) -> None:
        self._matcher = None
        self._fed_count = 0
        self._fed_draft = []
