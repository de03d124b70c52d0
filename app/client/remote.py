"""Reaches a server over HTTP."""

import re
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

import httpx
import msgspec

from castwell.app.api.errors import status_of_code
from castwell.app.client.errors import (
    BusyError,
    CastwellError,
    ErrorDetail,
    RequestError,
    UnavailableError,
    error_for,
    unexpected_reply,
)
from castwell.app.client.transport import Operation

_SILENT_SECONDS = 3600
_PATHS = {"check": "/grammars/check", "extract": "/extract"}
_EVENT = re.compile(rb"event: (.*)\ndata: (.*)")


class _ErrorBody(msgspec.Struct):
    error: ErrorDetail


class HttpClients:
    """Makes a client for each connection, as httpx's own pool is slow with many."""

    def __init__(self, url: str, api_key: str | None) -> None:
        self._base_url = url.rstrip("/").removesuffix("/v1")
        self._headers = {"Content-Type": "application/json"}
        if api_key:
            self._headers["Authorization"] = f"Bearer {api_key}"
        self._tls = httpx.create_ssl_context()  # slow to make

    def new(self) -> httpx.AsyncClient:
        return httpx.AsyncClient(
            base_url=self._base_url,
            headers=self._headers,
            timeout=_SILENT_SECONDS,
            verify=self._tls,
        )


class RemoteTransport:
    def __init__(self, url: str, api_key: str | None) -> None:
        self._clients = HttpClients(url, api_key)
        self._made: list[httpx.AsyncClient] = []
        self._idle: list[httpx.AsyncClient] = []
        self._has_answered = False

    async def start(self) -> None:
        """Connections are made when they are needed."""

    async def close(self) -> None:
        for client in self._made:
            await client.aclose()

    async def call(self, operation: Operation, body: bytes) -> bytes:
        async with self._post(operation, body) as reply:
            return await reply.aread()

    async def stream(self, operation: Operation, body: bytes) -> AsyncGenerator[tuple[str, bytes]]:
        async with self._post(operation, body) as reply:
            async for name, data in _events(reply):
                if name == "error":
                    detail = msgspec.json.decode(data, type=_ErrorBody).error
                    raise error_for(status_of_code(detail.code or ""), detail)
                yield name, data

    @asynccontextmanager
    async def _post(self, operation: Operation, body: bytes) -> AsyncIterator[httpx.Response]:
        path = _PATHS.get(operation, f"/generate/{operation}")
        try:
            async with self._client() as client, client.stream("POST", path, content=body) as reply:
                self._has_answered = True
                if reply.status_code != 200:
                    await reply.aread()
                    raise _error_of(reply)
                yield reply
        except (httpx.RequestError, httpx.InvalidURL) as cause:
            error = UnavailableError(f"cannot reach the server: {cause!r}")
            error.may_pass = self._has_answered  # until then, a wrong address is likelier
            raise error from cause

    @asynccontextmanager
    async def _client(self) -> AsyncIterator[httpx.AsyncClient]:
        if not self._idle:
            self._made.append(self._clients.new())
            self._idle.append(self._made[-1])
        client = self._idle.pop()
        try:
            yield client
        finally:
            self._idle.append(client)


async def _events(reply: httpx.Response) -> AsyncIterator[tuple[str, bytes]]:
    # Not aiter_lines, which also splits at characters that JSON may hold raw, such as U+2028.
    unfinished = b""
    async for received in reply.aiter_bytes():
        *blocks, unfinished = (unfinished + received).split(b"\n\n")
        for block in blocks:
            event = _EVENT.fullmatch(block)
            if event:  # and not a keep-alive
                yield event[1].decode(), event[2]


def _error_of(reply: httpx.Response) -> CastwellError:
    status = reply.status_code
    try:
        error = error_for(status, msgspec.json.decode(reply.content, type=_ErrorBody).error)
    except msgspec.DecodeError, UnicodeDecodeError:
        error = unexpected_reply(status, reply.content)
        # These two mean the same whoever says them.
        if status == 413:
            error = RequestError(str(error))
        elif status == 429:
            error = BusyError(str(error))
    if isinstance(error, BusyError):
        seconds = _retry_after(reply)
        if seconds is not None:
            error.retry_seconds = seconds
    return error


def _retry_after(reply: httpx.Response) -> float | None:
    """The header holds either seconds or a date."""
    value = reply.headers.get("Retry-After", "")
    if value.isdecimal():
        return float(value)
    try:
        date = parsedate_to_datetime(value)
    except ValueError, OverflowError:
        return None
    return (date.replace(tzinfo=date.tzinfo or UTC) - datetime.now(UTC)).total_seconds()
