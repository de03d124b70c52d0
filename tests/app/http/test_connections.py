"""Idle connections and idle streams, without a model."""

import asyncio
import socket

import pytest
import uvicorn

from castwell.app.http import sse
from castwell.app.http.connections import GuardedProtocol
from castwell.app.http.exchange import Exchange


async def refuse(scope, receive, send):
    headers = [(b"content-length", b"0")]
    await send({"type": "http.response.start", "status": 401, "headers": headers})
    await send({"type": "http.response.body"})


@pytest.mark.parametrize(
    "sent", [b"", b"GET / HT", b"POST / HTTP/1.1\r\nHost: localhost\r\nContent-Length: 9\r\n\r\n"]
)
async def test_a_connection_that_brings_no_whole_request_is_closed(sent):
    config = uvicorn.Config(
        refuse, http=GuardedProtocol, lifespan="off", timeout_keep_alive=1, log_config=None
    )
    server = uvicorn.Server(config)
    with socket.create_server(("127.0.0.1", 0)) as listener:
        serving = asyncio.create_task(server.serve([listener]))
        reader, writer = await asyncio.open_connection(*listener.getsockname())
        writer.write(sent)
        await asyncio.sleep(0.3)
        writer.write(b"T" if sent else b"")  # any byte stops uvicorn's own timer
        data = await asyncio.wait_for(reader.read(), 10)
        server.should_exit = True
        await serving
    assert data.startswith(b"HTTP/1.1 401") == sent.startswith(b"POST")


async def test_an_idle_stream_is_kept_alive(monkeypatch):
    monkeypatch.setattr(sse, "KEEP_ALIVE_SECONDS", 0.01)
    woken = asyncio.Event()

    async def events():
        await woken.wait()
        yield b"late"

    stream = (await sse.event_stream(Exchange(), events(), bytes)).iterator
    assert await anext(stream) == b": keep-alive\n\n"
    woken.set()
    assert [data async for data in stream][-1] == b"late"
