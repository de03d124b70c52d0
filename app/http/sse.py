"""Server-sent events."""

import asyncio
from collections.abc import AsyncIterator, Callable

import msgspec
from litestar.response import Stream

from castwell.app.core.errors import ServiceError
from castwell.app.http.exchange import Exchange

KEEP_ALIVE_SECONDS = 10.0

_HEADERS = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}


def encode_event(data: object, name: str | None = None) -> bytes:
    """JSON has no raw line breaks once it is compact, so no text can forge an event."""
    line = b"data: " + msgspec.json.encode(data).replace(b"\n", b" ") + b"\n\n"
    if name is None:
        return line
    return f"event: {name}\n".encode() + line


async def event_stream(
    exchange: Exchange, events: AsyncIterator[bytes], on_error: Callable[[ServiceError], bytes]
) -> Stream:
    """Wait a while for the first event, so that an early refusal is still an HTTP error."""
    first = _fetch_next(events)
    if await _arrives_soon(first):
        first.result()

    async def kept_alive() -> AsyncIterator[bytes]:
        upcoming = first
        try:
            while True:
                while not await _arrives_soon(upcoming):
                    yield b": keep-alive\n\n"
                data = upcoming.result()
                if data is None:
                    return
                yield data
                upcoming = _fetch_next(events)
        except ServiceError as error:
            exchange.error_code = error.code
            yield on_error(error)
        finally:
            upcoming.cancel()

    return Stream(kept_alive(), media_type="text/event-stream", headers=_HEADERS, status_code=200)


def _fetch_next(events: AsyncIterator[bytes]) -> asyncio.Future[bytes | None]:
    future = asyncio.ensure_future(anext(events, None))
    # If the client has left, nothing else reads the error, and asyncio would log it.
    future.add_done_callback(lambda _: future.cancelled() or future.exception())
    return future


async def _arrives_soon(future: asyncio.Future[bytes | None]) -> bool:
    done, _ = await asyncio.wait([future], timeout=KEEP_ALIVE_SECONDS)
    return bool(done)
