"""Server-sent events."""

from collections.abc import AsyncIterator, Callable

import msgspec
from litestar.response import Stream

from app.errors import ApiError


def event(data: object, name: str | None = None) -> bytes:
    """JSON has no raw line breaks once it is compact, so no text can forge an event."""
    line = b"data: " + msgspec.json.encode(data).replace(b"\n", b" ") + b"\n\n"
    return f"event: {name}\n".encode() + line if name else line


async def event_stream(events: AsyncIterator[bytes], on_error: Callable[[ApiError], bytes]) -> Stream:
    """Wait for the first event, so that an early refusal is still an HTTP error."""
    first = await anext(events)

    async def all_events() -> AsyncIterator[bytes]:
        yield first
        try:
            async for later in events:
                yield later
        except ApiError as error:
            yield on_error(error)

    headers = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
    return Stream(all_events(), media_type="text/event-stream", headers=headers, status_code=200)
