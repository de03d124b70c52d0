"""Puts the routes, the queue and uvicorn together."""

import asyncio
import json
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from importlib.metadata import version
from typing import Any

import click
import uvicorn
from litestar import Litestar, get
from litestar.di import Provide
from litestar.openapi import OpenAPIConfig
from litestar.openapi.plugins import JsonRenderPlugin

from app.access import guard
from app.errors import error_response
from app.routes import health, native, openai
from app.service import HttpRequest, Service
from app.settings import Settings
from models.messages import Ready

_EXAMPLE = {
    "prompt": "Ada Lovelace was born in London in 1815.",
    "schema": {
        "type": "object",
        "properties": {"name": {"type": "string"}, "year": {"type": "integer"}},
        "required": ["name", "year"],
    },
}


@get("/openapi.json", include_in_schema=False)
async def openapi_document(request: HttpRequest) -> dict[str, Any]:
    return request.app.openapi_schema.to_schema()


def serve(settings: Settings) -> None:
    """Run until a signal stops it."""
    logging.basicConfig(format="%(message)s")
    service = Service(settings)
    failures: list[str] = []

    def announce(ready: Ready) -> None:
        host = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(settings.host, settings.host)  # noqa: S104
        url = f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}"
        key = ' -H "Authorization: Bearer $CASTWELL_API_KEY"' if settings.api_keys else ""
        click.echo(
            f"Castwell is serving {settings.served_model_name} ({ready.device}, {ready.dtype}) at {url}. Try:\n\n"
            f"curl {url}/generate/json -H 'Content-Type: application/json' -d '{json.dumps(_EXAMPLE)}'{key}\n"
        )

    async def run_queue() -> None:
        try:
            failures.append(await service.queue.run(announce))
        finally:
            server.should_exit = True

    @asynccontextmanager
    async def lifespan(_: Litestar) -> AsyncIterator[None]:
        task = asyncio.create_task(run_queue())
        yield
        task.cancel()
        with suppress(asyncio.CancelledError):
            await task

    async def provide_service() -> Service:
        return service

    app = Litestar(
        [native.router, openai.router, health.health, openapi_document],
        dependencies={"service": Provide(provide_service)},
        exception_handlers={Exception: error_response},
        guards=[guard(settings)],
        lifespan=[lifespan],
        logging_config=None,
        request_max_body_size=settings.max_body_bytes,
        openapi_config=OpenAPIConfig(
            "Castwell", version("castwell"), render_plugins=[JsonRenderPlugin()], use_handler_docstrings=True
        ),
    )
    config = uvicorn.Config(
        app, settings.host, settings.port, log_level="warning", timeout_keep_alive=75, timeout_graceful_shutdown=30
    )
    listener, server = config.bind_socket(), uvicorn.Server(config)
    server.run([listener])
    if failures:
        raise click.ClickException(failures[0])
