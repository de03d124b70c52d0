"""Ways to reach a server. Each gives a function that makes a client: a shared pool is slow with many connections."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import Any, cast

import click
import httpx

from app.settings import Settings

NewClient = Callable[[], httpx.AsyncClient]


@asynccontextmanager
async def remote(url: str, api_key: str | None) -> AsyncIterator[NewClient]:
    headers, tls = {"Authorization": f"Bearer {api_key}"} if api_key else {}, httpx.create_ssl_context()
    base_url = url.rstrip("/").removesuffix("/v1")
    yield lambda: httpx.AsyncClient(base_url=base_url, headers=headers, timeout=3600, verify=tls)


@asynccontextmanager
async def local(settings: Settings) -> AsyncIterator[NewClient]:
    """The application runs in this process, so there is no port, and no server to outlive a kill."""
    from app.application import create_app
    from app.service import Service

    service, ready = Service(settings), asyncio.get_running_loop().create_future()
    worker = asyncio.create_task(service.queue.run(lambda _: None if ready.done() else ready.set_result(None)))
    try:
        await asyncio.wait([ready, worker], return_when=asyncio.FIRST_COMPLETED)
        if worker.done():
            raise click.ClickException(worker.result())
        transport = httpx.ASGITransport(cast(Any, create_app(service)))
        yield lambda: httpx.AsyncClient(transport=transport, base_url="http://localhost")
    finally:
        worker.cancel()
        with suppress(asyncio.CancelledError):
            await worker
