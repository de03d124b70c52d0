"""Ways to reach a server. Each gives a function that makes a client: a shared pool is slow with many connections."""

from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager

import httpx

from castwell.app.core.settings import Settings

NewClient = Callable[[], httpx.AsyncClient]


@asynccontextmanager
async def remote(url: str, api_key: str | None) -> AsyncIterator[NewClient]:
    headers, tls = (
        {"Authorization": f"Bearer {api_key}"} if api_key else {},
        httpx.create_ssl_context(),
    )
    base_url = url.rstrip("/").removesuffix("/v1")
    yield lambda: httpx.AsyncClient(base_url=base_url, headers=headers, timeout=3600, verify=tls)


@asynccontextmanager
async def local(settings: Settings) -> AsyncIterator[NewClient]:
    """The application runs in this process, so there is no port, and no server to outlive a kill."""
    from castwell.app.core.service import Service
    from castwell.app.http.application import create_app

    async with (service := Service(settings)).running():
        transport = httpx.ASGITransport(create_app(service))
        yield lambda: httpx.AsyncClient(transport=transport, base_url="http://localhost")
