"""An event loop on a thread of its own, so that blocking calls work even where a loop runs."""

import asyncio
import threading
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import CancelledError, Future
from typing import Any

from castwell.app.client.errors import CLOSED, UnavailableError


class LoopThread:
    def __init__(self, on_stop: Callable[[], Awaitable[None]]) -> None:
        self._loop = asyncio.new_event_loop()
        self._stopping = asyncio.Event()
        self._is_stopped = False
        self._thread = threading.Thread(target=self._run, args=[on_stop], daemon=True)
        self._thread.start()

    def _run(self, on_stop: Callable[[], Awaitable[None]]) -> None:
        async def wait_for_stop() -> None:
            await self._stopping.wait()
            await on_stop()

        with asyncio.Runner(loop_factory=lambda: self._loop) as runner:
            runner.run(wait_for_stop())

    def start[T](self, work: Coroutine[Any, Any, T]) -> Future[T]:
        if self._is_stopped:
            work.close()
            raise UnavailableError(CLOSED)
        return asyncio.run_coroutine_threadsafe(work, self._loop)

    def wait_for[T](self, work: Coroutine[Any, Any, T]) -> T:
        return self.result_of(self.start(work))

    def result_of[T](self, future: Future[T]) -> T:
        try:
            return future.result()
        except CancelledError:  # by the end of the loop
            raise UnavailableError(CLOSED) from None
        finally:
            future.cancel()  # after Ctrl-C

    def stop(self) -> None:
        self._is_stopped = True
        self._loop.call_soon_threadsafe(self._stopping.set)
        if threading.current_thread() is not self._thread:  # garbage is collected on any thread
            self._thread.join()
