"""Runs the application and its worker under uvicorn."""

import asyncio
import json
import socket
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress

import click
import uvicorn
from litestar import Litestar

from app.application import create_app
from app.bodies import schema_constraint
from app.endpoints import load_endpoint
from app.errors import ApiError
from app.service import Service
from app.settings import Settings
from models.logs import start_logging
from models.messages import Ready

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
        asyncio.get_running_loop().call_later(self._service.settings.drain_seconds, self._service.queue.stop_all)
        await super().shutdown(sockets)


def serve(settings: Settings) -> None:
    """Run until a signal stops it."""
    start_logging()
    service = Service(settings)
    endpoints = list(map(load_endpoint, settings.endpoints))
    failures: list[str] = []
    tasks: list[asyncio.Task[None]] = []

    async def announce(ready: Ready) -> None:
        for endpoint in endpoints:
            try:
                await service.check(None, schema_constraint(endpoint.schema, settings.extra_keys), [], None)
            except ApiError as error:
                failures.append(f"--endpoint {endpoint.name}: {error}")
                server.should_exit = True
                return
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(settings.host, settings.host)  # noqa: S104
        url = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        key = ' -H "Authorization: Bearer $CASTWELL_API_KEY"' if settings.api_keys else ""
        click.echo(
            f"Castwell is serving {settings.served_model_name} ({ready.device}, {ready.dtype}) at {url}. Try:\n\n"
            f"curl {url}/generate/json -H 'Content-Type: application/json' -d '{json.dumps(_EXAMPLE)}'{key}\n"
        )

    async def run_queue() -> None:
        try:
            failures.append(await service.queue.run(lambda ready: tasks.append(asyncio.create_task(announce(ready)))))
        finally:
            server.should_exit = True

    @asynccontextmanager
    async def lifespan(_: Litestar) -> AsyncIterator[None]:
        task = asyncio.create_task(run_queue())
        yield
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task

    app = create_app(service, endpoints, [lifespan])
    config = uvicorn.Config(
        app,
        settings.host,
        settings.port,
        log_level="warning",
        log_config=None,
        lifespan="on",
        timeout_keep_alive=75,
        timeout_graceful_shutdown=int(settings.drain_seconds) + 2,
    )
    listener, server = config.bind_socket(), _DrainingServer(config, service)
    server.run([listener])
    if failures:
        raise click.ClickException(failures[0])
