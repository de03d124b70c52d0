"""The bounded queue between the routes and the worker process."""

import asyncio
import logging
from collections.abc import Awaitable, Callable

import msgspec

from app.errors import ApiError
from grammars.processes import spawn
from models.messages import (
    FRAME_LENGTH,
    Abort,
    Check,
    Command,
    Delta,
    Event,
    Failed,
    Fatal,
    Generate,
    Load,
    Ready,
    Reply,
    WorkerSettings,
    frame,
)

_log = logging.getLogger("castwell")


class RequestQueue:
    def __init__(self, settings: WorkerSettings, most_waiting: int) -> None:
        self._settings = settings
        self._capacity = settings.max_num_seqs + most_waiting
        self._commands: asyncio.Queue[Command] = asyncio.Queue()
        self._replies: dict[str, asyncio.Queue[Reply]] = {}
        self.ready: Ready | None = None
        self.load = Load()

    def __len__(self) -> int:
        return len(self._replies)

    def submit(self, request: Generate | Check) -> Callable[[], Awaitable[Reply]]:
        """Return a function that gives the request's next reply. Each but the last is a Delta."""
        if self.ready is None:
            raise ApiError("not_ready", "the model is still loading")
        if len(self) >= self._capacity:
            raise ApiError("overloaded", f"the queue is full, with {self._capacity} requests")
        replies = self._replies[request.id] = asyncio.Queue[Reply]()
        self._commands.put_nowait(request)
        return replies.get

    def abort(self, request_id: str) -> None:
        if request_id in self._replies:
            self._commands.put_nowait(Abort(request_id))
            self._deliver(Failed(request_id, "client_disconnected", "the client disconnected"))

    def _deliver(self, reply: Reply) -> None:
        if (replies := self._replies.get(reply.id)) is not None:
            replies.put_nowait(reply)
            if not isinstance(reply, Delta):
                del self._replies[reply.id]

    async def run(self, on_ready: Callable[[Ready], None]) -> str:
        """Keep a worker running until cancelled. If one cannot start, return why."""
        while (reason := await self._run_worker(on_ready)) is None:
            _log.error("The worker died, and is being started again")
        return reason

    async def _run_worker(self, on_ready: Callable[[Ready], None]) -> str | None:
        process, connection = spawn("models.worker")
        reader, writer = await asyncio.open_connection(sock=connection)
        writer.write(frame(self._settings))
        self._commands = asyncio.Queue()
        feeding = asyncio.create_task(self._feed(writer))
        decoder = msgspec.msgpack.Decoder(list[Event])
        try:
            while True:
                (length,) = FRAME_LENGTH.unpack(await reader.readexactly(FRAME_LENGTH.size))
                for event in decoder.decode(await reader.readexactly(length)):
                    if isinstance(event, Fatal):
                        return event.message
                    if isinstance(event, Ready):
                        self.ready = event
                        on_ready(event)
                    elif isinstance(event, Load):
                        self.load = event
                    else:
                        self._deliver(event)
        except (asyncio.IncompleteReadError, ConnectionError):
            status = await asyncio.to_thread(process.wait)
            return None if self.ready else f"the worker died while loading the model (status {status})"
        finally:
            self.ready, self.load = None, Load()
            for request_id in list(self._replies):
                self._deliver(Failed(request_id, "worker_died", "the worker stopped before it finished this request"))
            feeding.cancel()
            writer.close()
            process.kill()  # it holds nothing to save, and its sandboxes end when it does
            process.wait()

    async def _feed(self, writer: asyncio.StreamWriter) -> None:
        while True:
            batch = [await self._commands.get()]
            batch += [self._commands.get_nowait() for _ in range(self._commands.qsize())]
            writer.write(frame(batch))
            await writer.drain()
