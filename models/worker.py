"""The worker process. It ends when the HTTP process closes their socket."""

import gc
import os
import socket
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from queue import Empty
from typing import Any

import msgspec
import numpy as np
from transformers.utils.logging import disable_progress_bar

from grammars.cache import GrammarCache
from grammars.processes import connect_to_parent
from models.drafting import Drafter
from models.errors import StartError
from models.generation import Generation
from models.intake import Intake
from models.loading import load
from models.logs import start_logging
from models.messages import FRAME_LENGTH, Abort, Command, Event, Fatal, Load, WorkerSettings, frame
from models.noise import noisy
from models.pages import PagePool
from models.scheduler import Scheduler
from models.stepper import Stepper

_HEARTBEAT_SECONDS = 0.5


class _Parent:
    def __init__(self, connection: socket.socket) -> None:
        self._connection, self._stream = connection, connection.makefile("rb")
        self._sending = threading.Lock()

    def send(self, events: list[Event]) -> None:
        with self._sending, suppress(ConnectionError):
            self._connection.sendall(frame(events))

    def frames(self, kind: Any) -> Iterator[Any]:
        decoder = msgspec.msgpack.Decoder(kind)
        with suppress(ConnectionError):
            while header := self._stream.read(FRAME_LENGTH.size):
                yield decoder.decode(self._stream.read(FRAME_LENGTH.unpack(header)[0]))


def main() -> None:
    parent = _Parent(connect_to_parent())
    settings: WorkerSettings = next(parent.frames(WorkerSettings))
    start_logging()
    if not sys.stderr.isatty():
        disable_progress_bar()
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    try:
        model = load(settings)
    except StartError as error:
        parent.send([Fatal(str(error))])
        return
    ready = model.ready
    grammars = GrammarCache(model.vocabulary, int(settings.grammar_cache_mb * 2**20), settings.engine)
    intake = Intake(model.prompter, model.vocabulary, grammars, model.defaults, parent.send)
    scheduler = Scheduler[Generation](PagePool(ready.cache_pages), settings.max_num_seqs, model.prefill_rows)
    drafter = Drafter(model.vocabulary, model.pass_rows) if settings.drafts else None
    stepper = Stepper(model.runner, scheduler, drafter, model.picker, model.pass_seconds)
    noisy(np.zeros(1, np.float32), np.zeros(1, np.int64), 1.0, 0, 0)  # compiles it before a request needs it
    gc.collect()
    gc.freeze()  # or each full collection would walk all of torch and transformers

    def listen() -> None:
        try:
            for commands in parent.frames(list[Command]):
                for command in commands:
                    intake.receive(command)
        finally:
            intake.ready.put(None)

    threading.Thread(target=listen, name="intake", daemon=True).start()
    parent.send([ready])
    _generate(stepper, intake, parent)
    intake.close()
    grammars.close()


def _generate(stepper: Stepper, intake: Intake, parent: _Parent) -> None:
    reported, reported_at = Load(), 0.0
    while True:
        with suppress(Empty):
            wait = _HEARTBEAT_SECONDS * stepper.idle
            while arrival := intake.ready.get(timeout=wait):
                wait = 0
                if isinstance(arrival, Abort):
                    stepper.remove(arrival.id)
                elif intake.wanted(arrival.request.id):
                    stepper.add(arrival)
            return
        events = stepper.step()
        if (load := stepper.load()) != reported or time.monotonic() - reported_at > _HEARTBEAT_SECONDS:
            reported, reported_at = load, time.monotonic()
            events.insert(0, load)
        if events:
            parent.send(events)


if __name__ == "__main__":
    main()
