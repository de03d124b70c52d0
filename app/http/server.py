"""Runs the application and its worker under uvicorn."""

import asyncio
import gc
import json
import socket
import sys
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import click
import uvicorn
from litestar import Litestar

from castwell.app.core.service import Service
from castwell.app.core.settings import Settings
from castwell.app.http.application import create_app
from castwell.app.http.connections import GuardedProtocol
from castwell.app.http.endpoints import check_endpoints, load_endpoint
from castwell.models.logs import start_logging
from castwell.models.protocol import Ready

_IDLE_SECONDS = 75
_LONGEST_UNREAD_SECONDS = 24 * 3600
_EXAMPLE = {
    "prompt": "Ada Lovelace was born in London in 1815.",
    "temperature": 0,  # sampled, a small model now and then runs on until its budget ends
    "schema": {
        "type": "object",
        "properties": {"name": {"type": "string"}, "year": {"type": "integer"}},
        "required": ["name", "year"],
    },
}


class _DrainingServer(uvicorn.Server):
    """At its own deadline uvicorn cuts connections. Just before, whatever still runs gets a proper error."""

    def __init__(self, config: uvicorn.Config, service: Service) -> None:
        super().__init__(config)
        self._service = service

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        asyncio.get_running_loop().call_later(
            self._service.settings.drain_seconds, self._service.queue.stop_all
        )
        await super().shutdown(sockets)


def serve(settings: Settings) -> None:
    """Run until a signal stops it."""
    start_logging()
    service = Service(settings)
    endpoints = list(map(load_endpoint, settings.endpoints))
    supervising: list[asyncio.Task[None]] = []

    def announce(ready: Ready) -> None:
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(settings.host, settings.host)  # noqa: S104
        url = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        key = ' -H "Authorization: Bearer $CASTWELL_API_KEY"' if settings.api_keys else ""
        click.echo(
            f"Castwell is serving {settings.served_model_name} ({ready.device}, {ready.dtype}) at {url}. Try:\n\n"
            f"curl {url}/generate/json -H 'Content-Type: application/json' -d '{json.dumps(_EXAMPLE)}'{key}\n"
        )

    async def supervise() -> None:
        """The server stops when this does, for whatever reason."""
        try:
            async with service.running() as workers:
                await check_endpoints(service, endpoints)
                if service.queue.ready:
                    announce(service.queue.ready)
                await workers
        finally:
            server.should_exit = True

    @asynccontextmanager
    async def lifespan(_: Litestar) -> AsyncIterator[None]:
        supervising.append(asyncio.create_task(supervise()))
        yield
        supervising[0].cancel()
        await asyncio.wait(supervising)

    app = create_app(service, endpoints, [lifespan])
    config = uvicorn.Config(
        app,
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
    gc.freeze()  # or each full collection would walk every module, with the event loop stopped
    listener, server = config.bind_socket(), _DrainingServer(config, service)
    if (
        sys.platform == "linux"
    ):  # connections inherit this, so a reply that is never read is not held for ever
        milliseconds = int(
            min(settings.request_timeout + _IDLE_SECONDS, _LONGEST_UNREAD_SECONDS) * 1000
        )
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT, milliseconds)
    server.run([listener])
    for task in supervising:
        if not task.cancelled():
            task.result()
