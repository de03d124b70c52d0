"""The worker process. It ends when the HTTP process closes their socket."""

import gc
import logging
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

from castwell.grammars.compile.cache import GrammarCache
from castwell.grammars.processes import connect_to_parent
from castwell.models.engine.heap import HeapTrimmer
from castwell.models.engine.kv_cache import PagePool
from castwell.models.engine.preprocessing import Intake
from castwell.models.engine.scheduler import Scheduler
from castwell.models.engine.sequence import Generation
from castwell.models.engine.step_loop import Stepper
from castwell.models.errors import StartError
from castwell.models.loading.loader import load
from castwell.models.logs import start_logging
from castwell.models.protocol import (
    FRAME_LENGTH,
    Close,
    Command,
    Event,
    Fatal,
    Load,
    WorkerSettings,
    frame,
)
from castwell.models.sampling.drafter import Drafter
from castwell.models.sampling.noise import noisy

_log = logging.getLogger("castwell")

_HEARTBEAT_SECONDS = 0.5
_OBJECTS_PER_COLLECTION = 10_000  # a step makes thousands that are gone by the next
_SWITCH_SECONDS = (
    0.0005  # the step loop lets go of the GIL often, and waits this long each time that it is taken
)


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


def _end_process(failure: threading.ExceptHookArgs) -> None:
    """A worker that has lost a thread could look healthy and answer nothing. One that has ended is replaced."""
    _log.error("a thread of the worker failed", exc_info=failure.exc_value)
    os._exit(1)


def main() -> None:
    parent = _Parent(connect_to_parent())
    settings: WorkerSettings = next(parent.frames(WorkerSettings))
    start_logging()
    threading.excepthook = _end_process
    sys.setswitchinterval(_SWITCH_SECONDS)
    if not sys.stderr.isatty():
        disable_progress_bar()
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    try:
        model = load(settings)
    except StartError as error:
        parent.send([Fatal(str(error))])
        return
    ready = model.ready
    grammars = GrammarCache(
        model.vocabulary, int(settings.grammar_cache_mb * 2**20), settings.engine
    )
    intake = Intake(model.prompter, model.vocabulary, grammars, model.defaults, parent.send)
    pool = PagePool(ready.cache_pages)
    scheduler = Scheduler[Generation](
        pool, settings.max_num_seqs, model.prefill_rows, model.attended_tokens
    )
    drafter = Drafter(model.vocabulary, model.pass_rows) if settings.drafts else None
    stepper = Stepper(model.runner, scheduler, drafter, model.picker, model.pass_seconds)
    noisy(
        np.zeros(1, np.float32), np.zeros(1, np.int64), 1.0, 0, 0
    )  # compiles it before a request needs it
    model.vocabulary.warm()
    gc.collect()
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    gc.freeze()  # or each full collection would walk all of torch and transformers

    def listen() -> None:
        for command in parent.frames(Command):
            intake.receive(command)
        intake.ready.put(None)

    threading.Thread(target=listen, name="intake", daemon=True).start()
    parent.send([ready])
    _generate(stepper, intake, parent)
    intake.close()
    grammars.close()


def _generate(stepper: Stepper, intake: Intake, parent: _Parent) -> None:
    reported, reported_at = Load(), 0.0
    heap = HeapTrimmer()
    while True:
        with suppress(Empty):
            wait = _HEARTBEAT_SECONDS * stepper.idle
            while arrival := intake.ready.get(timeout=wait):
                wait = 0
                if isinstance(arrival, Close):
                    for request_id in arrival.unfinished:
                        stepper.remove(request_id)
                elif intake.is_wanted(arrival):
                    stepper.add(arrival)
            return
        events = stepper.step()
        if (
            load := stepper.load()
        ) != reported or time.monotonic() - reported_at > _HEARTBEAT_SECONDS:
            reported, reported_at = load, time.monotonic()
            events.insert(0, load)
        if events:
            parent.send(events)
        if stepper.idle:
            heap.trim_if_grown()


if __name__ == "__main__":
    main()
