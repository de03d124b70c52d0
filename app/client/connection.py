"""Sends requests over a transport, and waits out a server that is busy or briefly away."""

import asyncio
import json
from collections.abc import AsyncGenerator, Awaitable, Callable, Mapping
from contextlib import aclosing
from typing import Any

import msgspec

from castwell.app.client.errors import (
    CLOSED,
    BusyError,
    RequestError,
    UnavailableError,
    unexpected_reply,
)
from castwell.app.client.transport import Operation, Transport

_RETRY_SECONDS = (0.5, 1, 2, 4, 8, 15)
_MIN_BUSY_SECONDS = 0.1
_MAX_BUSY_SECONDS = 3600


class Connection:
    def __init__(
        self,
        transport: Transport,
        concurrency: int,
        timeout: float | None = None,
        on_busy: Callable[[], None] = lambda: None,
    ) -> None:
        """`timeout` bounds the wait for a reply or an event, with all its retries."""
        self._transport = transport
        self._slots = asyncio.Semaphore(concurrency)
        self._timeout = timeout
        self._on_busy = on_busy
        self._starting = asyncio.Lock()
        self._is_started = False
        self._is_closed = False

    async def start(self) -> None:
        async with self._starting:
            if self._is_closed:
                raise UnavailableError(CLOSED)
            if not self._is_started:
                await self._transport.start()
                self._is_started = True

    async def close(self) -> None:
        async with self._starting:
            self._is_closed = True
            await self._transport.close()

    async def call[T](self, operation: Operation, body: Mapping[str, Any], kind: type[T]) -> T:
        """Return the reply as a `kind`."""
        async with self._slots:
            encoded = _encode(body)
            reply = await self._retrying(lambda: self._transport.call(operation, encoded))
        return decode(reply, kind)

    async def stream(
        self, operation: Operation, body: Mapping[str, Any]
    ) -> AsyncGenerator[tuple[str, bytes]]:
        """Yield events up to `done`. Once one has come, a failure is not retried."""
        encoded = _encode({**body, "stream": True})

        async def begin() -> tuple[AsyncGenerator[tuple[str, bytes]], tuple[str, bytes]]:
            events = self._transport.stream(operation, encoded)
            return events, await _next_event(events)

        events, (name, data) = await self._retrying(begin)
        async with aclosing(events):
            while name != "done":
                yield name, data
                name, data = await self._in_time(_next_event(events))
        yield name, data

    async def _retrying[T](self, attempt: Callable[[], Awaitable[T]]) -> T:
        await self.start()  # loading a model is not held to the timeout
        return await self._in_time(self._until_answered(attempt))

    async def _until_answered[T](self, attempt: Callable[[], Awaitable[T]]) -> T:
        pauses = list(_RETRY_SECONDS)
        while True:
            try:
                return await attempt()
            except BusyError as error:  # such a server is alive, so these tries have no limit
                self._on_busy()
                pause = min(max(error.retry_seconds, _MIN_BUSY_SECONDS), _MAX_BUSY_SECONDS)
            except UnavailableError as error:
                if not error.may_pass or not pauses or self._is_closed:
                    raise
                pause = pauses.pop(0)
            await asyncio.sleep(pause)
            await self.start()  # raises if the client was closed meanwhile

    async def _in_time[T](self, waiting: Awaitable[T]) -> T:
        try:
            async with asyncio.timeout(self._timeout):
                return await waiting
        except TimeoutError:
            raise UnavailableError(f"no answer within {self._timeout} seconds") from None


async def _next_event(events: AsyncGenerator[tuple[str, bytes]]) -> tuple[str, bytes]:
    event = await anext(events, None)
    if event is None:
        raise UnavailableError("the stream ended before the answer did")
    return event


def _encode(body: Mapping[str, Any]) -> bytes:
    try:
        return msgspec.json.encode(body)
    except (TypeError, UnicodeEncodeError, RecursionError) as error:
        message = f"the request cannot be written as JSON: {error}"
        raise RequestError(message, "invalid_request") from None


def decode[T](reply: bytes, kind: type[T]) -> T:
    try:
        # Unlike msgspec, `json` reads every number that a schema may allow.
        return msgspec.convert(json.loads(reply), kind)
    except ValueError, msgspec.ValidationError:
        raise unexpected_reply(200, reply) from None
