"""Runs the application under uvicorn."""

import asyncio
import gc
import json
import socket
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import uvicorn
from litestar import Litestar

from castwell.app.core.settings import Settings
from castwell.app.http.application import Application
from castwell.app.http.connections import GuardedProtocol
from castwell.models.logs import start_logging

_IDLE_SECONDS = 75
_MAX_UNREAD_SECONDS = 24 * 3600
_LOOPBACK_OF = {"0.0.0.0": "127.0.0.1", "::": "::1"}  # noqa: S104
_EXAMPLE = {
    "prompt": "Ada Lovelace was born in London in 1815.",
    "temperature": 0,  # sampled, a small model now and then runs on until its budget ends
    "schema": {
        "type": "object",
        "properties": {"name": {"type": "string"}, "year": {"type": "integer"}},
        "required": ["name", "year"],
    },
}


def serve(settings: Settings) -> None:
    """Run until a signal stops it, or raise StartError."""
    start_logging()
    _Server(settings).run_to_end()


class _Server(uvicorn.Server):
    """It listens while the model loads, so that probes get an answer."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._application = Application(settings)
        self._running: asyncio.Task[None] | None = None
        config = uvicorn.Config(
            self._application.asgi([self._lifespan]),
            settings.host,
            settings.port,
            http=GuardedProtocol,
            log_level="warning",
            log_config=None,
            lifespan="on",
            timeout_keep_alive=_IDLE_SECONDS,
            timeout_graceful_shutdown=int(settings.drain_seconds) + 2,
        )
        config.load()
        super().__init__(config)
        self._listener = config.bind_socket()
        _drop_unread_replies(self._listener, settings.request_timeout + _IDLE_SECONDS)

    def run_to_end(self) -> None:
        gc.freeze()  # or each full collection would walk every module, with the event loop stopped
        self.run([self._listener])
        if self._running and not self._running.cancelled():
            self._running.result()

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        """At its deadline uvicorn cuts connections. Just before, what still runs gets an error."""
        queue = self._application.service.queue
        asyncio.get_running_loop().call_later(self._settings.drain_seconds, queue.close_all)
        await super().shutdown(sockets)

    @asynccontextmanager
    async def _lifespan(self, _: Litestar) -> AsyncIterator[None]:
        self._running = asyncio.create_task(self._run_application())
        yield
        self._running.cancel()
        await asyncio.wait([self._running])

    async def _run_application(self) -> None:
        """The server stops when this does, for whatever reason."""
        try:
            async with self._application.running() as supervisor:
                self._announce()
                await supervisor
        finally:
            self.should_exit = True

    def _announce(self) -> None:
        ready = self._application.service.queue.ready
        if ready is None:
            return
        host = _LOOPBACK_OF.get(self._settings.host, self._settings.host)
        if ":" in host:
            host = f"[{host}]"
        url = f"http://{host}:{self._listener.getsockname()[1]}"
        command = f"curl {url}/generate/json -H 'Content-Type: application/json'"
        command += f" -d '{json.dumps(_EXAMPLE)}'"
        if self._settings.api_keys:
            command += ' -H "Authorization: Bearer $CASTWELL_API_KEY"'
        model = f"{self._settings.model_name} ({ready.device}, {ready.dtype})"
        print(f"Castwell is serving {model} at {url}. Try:\n\n{command}\n", flush=True)


def _drop_unread_replies(listener: socket.socket, seconds: float) -> None:
    """Connections inherit this, so a reply that is never read is not held for ever."""
    if sys.platform == "linux":
        milliseconds = int(min(seconds, _MAX_UNREAD_SECONDS) * 1000)
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, milliseconds)
