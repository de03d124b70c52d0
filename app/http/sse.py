"""Server-sent events."""

import asyncio
from collections.abc import AsyncIterator, Callable

import msgspec
from litestar.response import Stream

from castwell.app.http.errors import ApiError
from castwell.app.http.tracing import TRACE

KEEP_ALIVE_SECONDS = 10.0


def event(data: object, name: str | None = None) -> bytes:
    """JSON has no raw line breaks once it is compact, so no text can forge an event."""
    line = b"data: " + msgspec.json.encode(data).replace(b"\n", b" ") + b"\n\n"
    return f"event: {name}\n".encode() + line if name else line


async def event_stream(
    events: AsyncIterator[bytes], on_error: Callable[[ApiError], bytes]
) -> Stream:
    """Wait a while for the first event, so that an early refusal is still an HTTP error."""

    def fetch() -> asyncio.Future[bytes | None]:
        future = asyncio.ensure_future(anext(events, None))
        future.add_done_callback(
            lambda _: future.cancelled() or future.exception()
        )  # unread if the client has left
        return future

    upcoming = fetch()
    if (await asyncio.wait([upcoming], timeout=KEEP_ALIVE_SECONDS))[0]:
        upcoming.result()

    async def all_events(upcoming: asyncio.Future[bytes | None]) -> AsyncIterator[bytes]:
        try:
            while True:
                if not (await asyncio.wait([upcoming], timeout=KEEP_ALIVE_SECONDS))[0]:
                    yield b": keep-alive\n\n"
                elif (data := upcoming.result()) is None:
                    return
                else:
                    yield data
                    upcoming = fetch()
        except ApiError as error:
            trace.error = error.code
            yield on_error(error)
        finally:
            upcoming.cancel()

    trace = TRACE.get()
    headers = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
    return Stream(
        all_events(upcoming), media_type="text/event-stream", headers=headers, status_code=200
    )
