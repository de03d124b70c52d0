"""A service whose worker a test plays, over the real protocol."""

import asyncio
import socket
from contextlib import AsyncExitStack, suppress
from unittest.mock import Mock

import msgspec
import pytest

from castwell.app.core import workers
from castwell.app.core.events import ArgumentsDelta
from castwell.app.core.service import Service
from castwell.app.core.settings import Settings
from castwell.models.chat.format import ChatFormat
from castwell.models.packing import Unpacker
from castwell.models.protocol import (
    FRAME_LENGTH,
    Close,
    Command,
    Delta,
    Done,
    Ready,
    Stats,
    Usage,
    WorkerSettings,
    frame,
)


class PlayedWorker:
    """It stands for each process that the service starts, one after another."""

    def __init__(self):
        self.chat_format = ChatFormat()
        self.requests = asyncio.Queue()
        self.closes = asyncio.Queue()
        self._serving = []

    def spawn(self, _module):
        ours, theirs = socket.socketpair()
        self._serving.append(asyncio.create_task(self._serve(theirs)))
        return Mock(), ours

    async def _serve(self, connection):
        reader, self._writer = await asyncio.open_connection(sock=connection)
        unpackers = {}

        async def read(kind):
            (length,) = FRAME_LENGTH.unpack(await reader.readexactly(FRAME_LENGTH.size))
            return msgspec.msgpack.decode(await reader.readexactly(length), type=kind)

        with suppress(asyncio.IncompleteReadError, ConnectionError):
            await read(WorkerSettings)
            self.send(Ready("cpu", "float32", "played", None, 99, 9, self.chat_format))
            while True:
                command = await read(Command)
                if isinstance(command, Close):
                    self.closes.put_nowait(command)
                    continue
                request = unpackers.setdefault(command.group, Unpacker()).unpack(command)
                self.requests.put_nowait((command.id, request))

    async def next_request(self):
        return await asyncio.wait_for(self.requests.get(), 10)

    def send(self, *events):
        self._writer.write(frame(events))

    async def write(self, text, tokens=1, stopped_by=None, scores=()):
        """Answer the next request with this text, and return that request."""
        request_id, request = await self.next_request()
        usage = Usage(10, 0, tokens)
        self.send(Done(request_id, text, "stop", None, usage, [], Stats(), stopped_by, [*scores]))
        return request

    def die(self):
        self._writer.close()


@pytest.fixture
def worker(monkeypatch):
    played = PlayedWorker()
    monkeypatch.setattr(workers, "spawn", played.spawn)
    monkeypatch.setattr(workers, "_MIN_PAUSE_SECONDS", 0.001)
    return played


@pytest.fixture
async def start(worker):
    async with AsyncExitStack() as stack:

        async def start_service(**settings):
            service = Service(Settings(WorkerSettings(max_num_seqs=1), **settings))
            await stack.enter_async_context(service.running())
            return service

        yield start_service


@pytest.fixture
def recite(start, worker):
    """Give a function that has a Reciter answer, and checks that its stream adds up."""
    services = []  # one, as a test has one model

    async def answer_of(model, text, prompt, **fields):
        if not services:
            worker.chat_format = model.renderer.chat_format
            services.append(await start())
        *events, answer = await model.events(services[0], worker, text, prompt, **fields)

        def streamed(kind):
            return "".join(event.text for event in events if isinstance(event, kind))

        assert streamed(Delta) == answer.done.text
        assert streamed(ArgumentsDelta) == "".join(call.arguments for call in answer.calls)
        return answer

    return answer_of
