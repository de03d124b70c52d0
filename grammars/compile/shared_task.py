"""Work that several callers wait for, and that stops when the last of them leaves."""

import threading
from collections.abc import Callable
from concurrent.futures import Future


class SharedTask[T]:
    def __init__(self, work: Callable[[threading.Event], T]) -> None:
        """`work` is given an event that tells it to stop."""
        self._work = work
        self._cancelled = threading.Event()
        self._lock = threading.Lock()
        self._waiters: set[Future[T]] = set()
        self._can_join = True

    def join(self) -> Future[T]:
        """Return a future to wait on or to cancel. It is cancelled already if the task is over."""
        future: Future[T] = Future()
        with self._lock:
            if not self._can_join:
                future.cancel()
                return future
            self._waiters.add(future)
        future.add_done_callback(self._leave)
        return future

    def _leave(self, future: Future[T]) -> None:
        with self._lock:
            self._waiters.discard(future)
            if not self._waiters:
                self._can_join = False
                self._cancelled.set()

    def run(self) -> None:
        if self._cancelled.is_set():
            return
        try:
            result = self._work(self._cancelled)
        except BaseException as error:  # a panic in a Rust library is no Exception
            for future in self._close():
                future.set_exception(error)
        else:
            for future in self._close():
                future.set_result(result)

    def _close(self) -> list[Future[T]]:
        """Return the futures that still wait, which can then no longer be cancelled."""
        with self._lock:
            self._can_join = False
            waiters = list(self._waiters)
        return [future for future in waiters if future.set_running_or_notify_cancel()]
