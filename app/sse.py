"""Server-sent events."""

from collections.abc import AsyncIterator

import msgspec
from litestar.response import Stream


def event(data: object, name: str | None = None) -> bytes:
    """JSON has no raw line breaks once it is compact, so no text can forge an event."""
    line = b"data: " + msgspec.json.encode(data).replace(b"\n", b" ") + b"\n\n"
    return f"event: {name}\n".encode() + line if name else line


def event_stream(events: AsyncIterator[bytes]) -> Stream:
    headers = {"Cache-Control": "no-cache", "X-Accel-Buffering": "no"}
    return Stream(events, media_type="text/event-stream", headers=headers, status_code=200)
