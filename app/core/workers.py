"""Keeps one worker process alive."""

import asyncio
import logging
import time
from collections.abc import Callable

import msgspec

from castwell.app.core.metrics import Metrics
from castwell.grammars.processes import spawn
from castwell.models.packing import Packer
from castwell.models.protocol import (
    FRAME_LENGTH,
    Close,
    Event,
    Fatal,
    Load,
    Ready,
    Reply,
    Request,
    WorkerSettings,
    frame,
)

_log = logging.getLogger("castwell")

_FIRST_PAUSE, _LONGEST_PAUSE = 0.25, 30.0
_HEALTHY_SECONDS = 60  # after which earlier deaths are forgotten
_SHORTEST_STALL_SECONDS = 2


class Worker:
    def __init__(self, settings: WorkerSettings, hang_seconds: float, metrics: Metrics) -> None:
        self._settings, self._hang_seconds, self._metrics = settings, hang_seconds, metrics
        self._writer: asyncio.StreamWriter | None = None
        self._packers: dict[str, Packer] = {}  # by group
        self._heard_at = 0.0
        self._has_started = False
        self.ready: Ready | None = None
        self.load = Load()
        self.requests: set[str] = set()

    @property
    def is_responsive(self) -> bool:
        """A worker is given up on long before it is replaced."""
        patience = max(self._hang_seconds / 10, _SHORTEST_STALL_SECONDS)
        return self.ready is not None and time.monotonic() - self._heard_at < patience

    def submit(self, group: str, request: Request) -> None:
        if group not in self._packers:
            self._packers[group] = Packer(group)
        self._write(self._packers[group].pack(request))
        self.requests.add(request.id)

    def close_group(self, group: str, unfinished: list[str]) -> None:
        if self._packers.pop(group, None):
            self._write(Close(group, unfinished))

    def _write(self, message: object) -> None:
        """Admission bounds what can pile up here. If the worker is gone, the reading side finds out."""
        if self._writer and not self._writer.is_closing():
            self._writer.write(frame(message))

    async def run(
        self, deliver: Callable[[Reply], None], changed: Callable[["Worker"], None]
    ) -> str:
        """Run until cancelled, calling `changed` when it becomes ready or dies. If it never starts, return why."""
        pause = _FIRST_PAUSE
        while True:
            started = time.monotonic()
            try:
                reason = await self._run_once(deliver, changed)
            except Exception as error:  # such as no memory for another process
                _log.exception("the link to a worker failed")
                reason = f"the link to the worker failed with {type(error).__name__}"
            if not self._has_started:
                return reason
            changed(self)
            pause = (
                _FIRST_PAUSE
                if time.monotonic() - started > _HEALTHY_SECONDS
                else min(2 * pause, _LONGEST_PAUSE)
            )
            _log.error("Starting a new worker in %g s, because %s", pause, reason)
            self._metrics.restarts.inc()
            await asyncio.sleep(pause)

    async def _run_once(
        self, deliver: Callable[[Reply], None], changed: Callable[["Worker"], None]
    ) -> str:
        process, connection = spawn("castwell.models.engine.worker")
        decoder = msgspec.msgpack.Decoder(list[Event])
        try:
            reader, self._writer = await asyncio.open_connection(sock=connection)
            self._write(self._settings)
            while True:
                async with asyncio.timeout(
                    self._hang_seconds if self.ready else None
                ):  # it reports every second
                    (length,) = FRAME_LENGTH.unpack(await reader.readexactly(FRAME_LENGTH.size))
                    events = decoder.decode(await reader.readexactly(length))
                self._heard_at = time.monotonic()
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
            self._packers.clear()
            if self._writer:
                self._writer.close()
            process.kill()  # it holds nothing to save, and its sandboxes end when it does
            process.wait()
