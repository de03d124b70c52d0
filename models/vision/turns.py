"""Lets the step loop and the vision encoder take turns at a CPU's cores.

Both have threads that wait for each other by spinning, so side by side they waste much of the time.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager

_MAX_STEP_WAIT_SECONDS = 0.15  # a large image's layer takes seconds, and streams must go on


class Turns:
    def __init__(self) -> None:
        self._cores = threading.Lock()
        # Whoever waits holds this, so the other cannot take the cores twice in a row.
        self._next = threading.Lock()

    @contextmanager
    def for_a_step(self) -> Iterator[None]:
        with self._next:
            has_cores = self._cores.acquire(timeout=_MAX_STEP_WAIT_SECONDS)
        try:
            yield
        finally:
            if has_cores:
                self._cores.release()

    @contextmanager
    def for_encoding(self) -> Iterator[None]:
        self._take()
        try:
            yield
        finally:
            self._cores.release()

    def let_a_step_run(self) -> None:
        """Call this while encoding."""
        self._cores.release()
        self._take()

    def _take(self) -> None:
        with self._next:
            self._cores.acquire()
