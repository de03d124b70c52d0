"""Ends connections that send no request. uvicorn would keep them, and their memory, for ever."""

import asyncio

from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from castwell.app.api import limits


class GuardedProtocol(HttpToolsProtocol):
    """Unlike uvicorn's keep-alive timer, this runs from the start, until a whole head has come."""

    _timer: asyncio.TimerHandle | None = None
    _head_bytes: int | None = None  # while a head is being read

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._start_timer()

    def connection_lost(self, exc: Exception | None) -> None:
        self._stop_timer()
        super().connection_lost(exc)

    def data_received(self, data: bytes | memoryview) -> None:
        if self._head_bytes is not None and self._head_bytes > limits.HEAD_BYTES:
            self.send_400_response(f"The request's headers are over {limits.HEAD_BYTES:,} bytes.")
            return
        super().data_received(data)
        if self._head_bytes is not None:
            self._head_bytes += len(data)

    def on_message_begin(self) -> None:
        super().on_message_begin()
        self._head_bytes = 0

    def on_headers_complete(self) -> None:
        self._head_bytes = None
        self._stop_timer()
        super().on_headers_complete()

    def on_response_complete(self) -> None:
        if not self.pipeline and not self.transport.is_closing():
            self._start_timer()
        super().on_response_complete()

    def _start_timer(self) -> None:
        self._stop_timer()
        self._timer = self.loop.call_later(self.timeout_keep_alive, self.transport.close)

    def _stop_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
