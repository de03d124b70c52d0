"""Keeps one worker process alive."""

import asyncio
import logging
import time
from collections.abc import Callable

import msgspec

from app.metrics import Metrics
from grammars.processes import spawn
from models.messages import FRAME_LENGTH, Command, Event, Fatal, Load, Ready, Reply, WorkerSettings, frame

_log = logging.getLogger("castwell")

_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 30.0
_HEALTHY_SECONDS = 60  # after which earlier deaths are forgotten


class Worker:
    def __init__(self, settings: WorkerSettings, hang_seconds: float, metrics: Metrics) -> None:
        self._settings, self._hang_seconds, self._metrics = settings, hang_seconds, metrics
        self._commands: asyncio.Queue[Command] = asyncio.Queue()
        self._has_started = False
        self.ready: Ready | None = None
        self.load = Load()
        self.requests: set[str] = set()

    def send(self, command: Command) -> None:
        self._commands.put_nowait(command)

    async def run(self, deliver: Callable[[Reply], None], changed: Callable[["Worker"], None]) -> str:
        """Run until cancelled, calling `changed` when it becomes ready or dies. If it never starts, return why."""
        pause = _FIRST_PAUSE
        while True:
            started = time.monotonic()
            reason = await self._run_once(deliver, changed)
            if not self._has_started:
                return reason
            changed(self)
            pause = _FIRST_PAUSE if time.monotonic() - started > _HEALTHY_SECONDS else min(2 * pause, _LONGEST_PAUSE)
            _log.error("Starting a new worker in %g s, because %s", pause, reason)
            self._metrics.restarts.inc()
            await asyncio.sleep(pause)

    async def _run_once(self, deliver: Callable[[Reply], None], changed: Callable[["Worker"], None]) -> str:
        process, connection = spawn("models.worker")
        reader, writer = await asyncio.open_connection(sock=connection)
        writer.write(frame(self._settings))
        self._commands = asyncio.Queue()
        feeding = asyncio.create_task(self._feed(writer))
        decoder = msgspec.msgpack.Decoder(list[Event])
        try:
            while True:
                async with asyncio.timeout(self._hang_seconds if self.ready else None):  # it reports every second
                    (length,) = FRAME_LENGTH.unpack(await reader.readexactly(FRAME_LENGTH.size))
                    events = decoder.decode(await reader.readexactly(length))
                for event in events:
                    if isinstance(event, Fatal):
                        return event.message
                    if isinstance(event, Ready):
                        self.ready, self._has_started = event, True
                        changed(self)
                    elif isinstance(event, Load):
                        self.load = event
                    else:
                        deliver(event)
        except TimeoutError:
            return f"the worker was silent for {self._hang_seconds:g} s"
        except (asyncio.IncompleteReadError, ConnectionError):
            return "the worker died" if self.ready else "the worker died while loading the model"
        finally:
            self.ready, self.load = None, Load()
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
