"""Sends a job's requests, and waits out a server that is busy or briefly away."""

import asyncio
from contextlib import suppress
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import Any, TypeVar

import click
import httpx
import msgspec

_RETRY_SECONDS = (0.5, 1, 2, 4, 8, 15)
_BUSY_SECONDS = 1  # after a 429 that names no time
_SHORTEST_WAIT = 0.1
_LONGEST_WAIT = 3600
_REFUSALS = (400, 413, 422, 500)
_PASSING_TROUBLES = (408, 500, 502, 503, 504)

_Reply = TypeVar("_Reply")


class Refusal(msgspec.Struct):
    """The server's verdict on one request, which a second try would not change."""

    message: str


class Generated(msgspec.Struct):
    value: Any
    finish_reason: str
    closed: list[str]


class _ErrorBody(msgspec.Struct):
    error: Refusal


class Poster:
    """Trouble that is not a verdict on one request stops the job, so that it can be resumed."""

    def __init__(self, clients: list[httpx.AsyncClient]) -> None:
        self._idle = asyncio.Queue[httpx.AsyncClient]()
        for client in clients:
            self._idle.put_nowait(client)
        self._reached = False
        self._said_busy = False

    async def check(self, schema: Any) -> dict[str, Any] | Refusal:
        return await self._post("/grammars/check", {"schema": schema}, dict[str, Any])

    async def generate(self, body: dict[str, Any]) -> Generated | Refusal:
        return await self._post("/generate/json", body, Generated)

    async def _post(self, route: str, body: dict[str, Any], kind: type[_Reply]) -> _Reply | Refusal:
        client = await self._idle.get()
        try:
            for pause in (*_RETRY_SECONDS, None):
                try:
                    reply = await self._post_when_admitted(client, route, body)
                except httpx.RequestError as error:
                    trouble = f"cannot reach the server: {error!r}"
                    may_pass = self._reached  # until then, the address is likelier wrong than down
                else:
                    verdict = _verdict(reply, kind)
                    if verdict is not None:
                        return verdict
                    trouble = _described(reply)
                    may_pass = reply.status_code in _PASSING_TROUBLES
                if pause is None or not may_pass:
                    break
                await asyncio.sleep(pause)
        finally:
            self._idle.put_nowait(client)
        raise click.ClickException(f"{trouble}; run the same command again to resume")

    async def _post_when_admitted(
        self,
        client: httpx.AsyncClient,
        route: str,
        body: dict[str, Any],
    ) -> httpx.Response:
        """A server that answers 429 is alive, so there is no limit to these tries."""
        while True:
            reply = await client.post(route, json=body)
            self._reached = True
            if reply.status_code != 429:
                return reply
            if not self._said_busy:
                click.echo("the server is busy; the job waits for it", err=True)
                self._said_busy = True
            seconds = _retry_after(reply)
            await asyncio.sleep(min(max(seconds, _SHORTEST_WAIT), _LONGEST_WAIT))


def _verdict(reply: httpx.Response, kind: type[_Reply]) -> _Reply | Refusal | None:
    with suppress(ValueError, msgspec.ValidationError):  # a proxy answers in its own way
        if reply.status_code == 200:
            return msgspec.convert(reply.json(), kind)
        if reply.status_code in _REFUSALS:
            return msgspec.convert(reply.json(), _ErrorBody).error
    if reply.status_code == 413:  # whoever says so, the request is too large
        return Refusal(_described(reply))
    return None


def _described(reply: httpx.Response) -> str:
    text = " ".join(reply.text[:200].split())
    return f"the server answered {reply.status_code}: {text}"


def _retry_after(reply: httpx.Response) -> float:
    """The header holds either seconds or a date."""
    value = reply.headers.get("Retry-After", "")
    if value.isdecimal():
        return float(value)
    try:
        date = parsedate_to_datetime(value)
    except (ValueError, OverflowError):
        return _BUSY_SECONDS
    return (date.replace(tzinfo=date.tzinfo or UTC) - datetime.now(UTC)).total_seconds()
