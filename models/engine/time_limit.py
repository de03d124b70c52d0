"""Stops Python code on the main thread once it has taken too much processor time."""

import signal
import time
from collections.abc import Callable

_MIN_TIMER_SECONDS = 0.01


class TimeLimitExceeded(BaseException):
    """Like KeyboardInterrupt it comes from nowhere, so no `except Exception` may catch it."""


class TimeLimit:
    """There is one timer, so only the latest instance works."""

    def __init__(self) -> None:
        self._deadline: float | None = None
        signal.signal(signal.SIGVTALRM, self._on_timer)

    def call[T](self, seconds: float, function: Callable[[], T]) -> T:
        """The function may be stopped at any statement, so it must change nothing shared."""
        try:
            self._deadline = time.thread_time() + seconds
            signal.setitimer(signal.ITIMER_VIRTUAL, seconds)
            return function()
        finally:
            self._deadline = None
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)

    def _on_timer(self, *_: object) -> None:
        if self._deadline is None:
            return
        seconds_left = self._deadline - time.thread_time()
        if seconds_left <= 0:
            self._deadline = None
            raise TimeLimitExceeded
        # The timer counts other threads' time too, so it has run out early.
        signal.setitimer(signal.ITIMER_VIRTUAL, max(seconds_left, _MIN_TIMER_SECONDS))
