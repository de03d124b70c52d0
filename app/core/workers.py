"""Keeps one worker process alive."""

import asyncio
import logging
import time
from collections.abc import Callable
from typing import NoReturn

import msgspec

from castwell.app.core.metrics import Metrics
from castwell.app.core.requests import Caller
from castwell.grammars.processes import spawn
from castwell.models.errors import StartError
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

_MIN_PAUSE_SECONDS = 0.25
_MAX_PAUSE_SECONDS = 30.0
_HEALTHY_SECONDS = 60  # after which earlier deaths are forgotten
_MIN_STALL_SECONDS = 2

_EVENTS = msgspec.msgpack.Decoder(list[Event])


class Worker:
    def __init__(
        self,
        settings: WorkerSettings,
        hang_seconds: float,
        metrics: Metrics,
        on_reply: Callable[[Reply], None],
        on_change: Callable[[Worker], None],
    ) -> None:
        """`on_change` is called when it becomes ready, and when it dies."""
        self._settings = settings
        self._hang_seconds = hang_seconds
        self._metrics = metrics
        self._on_reply = on_reply
        self._on_change = on_change
        self._writer: asyncio.StreamWriter | None = None
        self._packers: dict[str, Packer] = {}  # by group
        self._heard_at = 0.0
        self._has_started = False
        self.ready: Ready | None = None
        self.load = Load()
        self.request_ids: set[str] = set()

    @property
    def is_responsive(self) -> bool:
        """A worker is given up on long before it is replaced."""
        patience = max(self._hang_seconds / 10, _MIN_STALL_SECONDS)
        return self.ready is not None and time.monotonic() - self._heard_at < patience

    def submit(self, caller: Caller, adapter: int, request_id: str, request: Request) -> None:
        group = caller.id
        if group not in self._packers:
            self._packers[group] = Packer(group, caller.tenant, adapter)
        self._write(self._packers[group].pack(request_id, request))
        self.request_ids.add(request_id)

    def close_group(self, group: str, unfinished: list[str]) -> None:
        if self._packers.pop(group, None):
            self._write(Close(group, unfinished))

    def _write(self, message: object) -> None:
        """Admission bounds what can pile up here. If the worker is gone, the reader finds out."""
        if self._writer and not self._writer.is_closing():
            self._writer.write(frame(message))

    async def run(self) -> NoReturn:
        """Replace the process whenever it stops. Raise StartError if the first never gets ready."""
        pause = _MIN_PAUSE_SECONDS
        while True:
            started = time.monotonic()
            try:
                reason = await self._run_process()
            except Exception as error:  # such as no memory for another process
                _log.exception("the link to a worker failed")
                reason = f"the link to the worker failed with {type(error).__name__}"
            if not self._has_started:
                raise StartError(reason)
            self._on_change(self)
            pause = min(2 * pause, _MAX_PAUSE_SECONDS)
            if time.monotonic() - started > _HEALTHY_SECONDS:
                pause = _MIN_PAUSE_SECONDS
            _log.error("Starting a new worker in %g s, because %s", pause, reason)
            self._metrics.restarts.inc()
            await asyncio.sleep(pause)

    async def _run_process(self) -> str:
        """Return why it stopped."""
        process, connection = spawn("castwell.models.engine.worker_main")
        try:
            reader, self._writer = await asyncio.open_connection(sock=connection)
            self._write(self._settings)
            while True:
                for event in await self._read_events(reader):
                    if isinstance(event, Fatal):
                        return event.message
                    self._handle(event)
        except TimeoutError:
            return f"the worker was silent for {self._hang_seconds:g} s"
        except asyncio.IncompleteReadError, ConnectionError:
            return "the worker died" if self.ready else "the worker died while loading the model"
        finally:
            self.ready = None
            self.load = Load()
            self._packers.clear()
            if self._writer:
                self._writer.close()
            process.kill()  # it holds nothing to save, and its sandboxes end when it does
            process.wait()

    async def _read_events(self, reader: asyncio.StreamReader) -> list[Event]:
        # Loading may take any time. After that, a worker reports every second.
        async with asyncio.timeout(self._hang_seconds if self.ready else None):
            (length,) = FRAME_LENGTH.unpack(await reader.readexactly(FRAME_LENGTH.size))
            payload = await reader.readexactly(length)
        self._heard_at = time.monotonic()
        return _EVENTS.decode(payload)

    def _handle(self, event: Ready | Load | Reply) -> None:
        if isinstance(event, Ready):
            self.ready = event
            self._has_started = True
            self._on_change(self)
        elif isinstance(event, Load):
            self.load = event
        else:
            self._on_reply(event)
