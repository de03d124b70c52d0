"""The worker process. It ends when its parent closes their socket."""

import gc
import logging
import os
import socket
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import nullcontext, suppress
from queue import Empty
from typing import Any

import msgspec
from transformers.utils.logging import disable_progress_bar

from castwell.grammars.compile.cache import GrammarCache
from castwell.grammars.processes import connect_to_parent
from castwell.models.engine.cache_manager import CacheManager
from castwell.models.engine.generation import Generation
from castwell.models.engine.heap import HeapTrimmer
from castwell.models.engine.preprocessing import Preprocessor
from castwell.models.engine.scheduler import Scheduler
from castwell.models.engine.step_loop import StepLoop
from castwell.models.errors import StartError
from castwell.models.loading.loader import LoadedModel, load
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
from castwell.models.sampling.noise import compile_noise
from castwell.models.vision.turns import Turns

_log = logging.getLogger("castwell")

_HEARTBEAT_SECONDS = 0.5
_OBJECTS_PER_COLLECTION = 10_000  # a step makes thousands that are gone by the next
# The step loop lets go of the GIL often, and waits this long each time that it is taken.
_SWITCH_SECONDS = 0.0005


class _Parent:
    def __init__(self, connection: socket.socket) -> None:
        self._connection = connection
        self._stream = connection.makefile("rb")
        self._sending = threading.Lock()

    def send(self, events: list[Event]) -> None:
        with self._sending, suppress(ConnectionError):
            self._connection.sendall(frame(events))

    def frames(self, kind: Any) -> Iterator[Any]:
        decoder = msgspec.msgpack.Decoder(kind)
        with suppress(EOFError, ConnectionError):
            while True:
                (length,) = FRAME_LENGTH.unpack(self._read_exactly(FRAME_LENGTH.size))
                yield decoder.decode(self._read_exactly(length))

    def _read_exactly(self, size: int) -> bytes:
        data = self._stream.read(size)
        if len(data) < size:  # a parent that is killed may leave part of a frame
            raise EOFError
        return data


def main() -> None:
    parent = _Parent(connect_to_parent())
    settings: WorkerSettings = next(parent.frames(WorkerSettings))
    _set_up_process()
    try:
        model = load(settings)
    except StartError as error:
        parent.send([Fatal(str(error))])
        return

    cache_bytes = int(settings.grammar_cache_mb * 2**20)
    grammars = GrammarCache(model.vocabulary, cache_bytes, settings.engine)
    preprocessor = Preprocessor(
        model.renderer, model.vocabulary, grammars, model.defaults, parent.send, model.image_encoder
    )
    step_loop = _build_step_loop(model, settings)
    _warm_up(model)

    listener = threading.Thread(
        target=_listen, args=(parent, preprocessor), name="listen", daemon=True
    )
    listener.start()
    parent.send([model.ready])
    turns = model.image_encoder.turns if model.image_encoder else None
    _run(step_loop, preprocessor, parent, turns)
    preprocessor.close()
    grammars.close()


def _set_up_process() -> None:
    start_logging()
    threading.excepthook = _end_process
    sys.setswitchinterval(_SWITCH_SECONDS)
    if not sys.stderr.isatty():
        disable_progress_bar()
    os.environ["TOKENIZERS_PARALLELISM"] = "false"


def _end_process(failure: threading.ExceptHookArgs) -> None:
    """A worker without one of its threads could look healthy. One that has ended is replaced."""
    _log.error("a thread of the worker failed", exc_info=failure.exc_value)
    os._exit(1)


def _build_step_loop(model: LoadedModel, settings: WorkerSettings) -> StepLoop:
    cache = CacheManager(model.cache_size, model.runner.layout.window)
    scheduler = Scheduler[Generation](
        cache, settings.max_num_seqs, model.prefill_rows, model.attended_tokens
    )
    drafter = Drafter(model.vocabulary, model.pass_rows) if settings.drafts else None
    return StepLoop(model.runner, scheduler, drafter, model.device_sampler, model.pass_seconds)


def _warm_up(model: LoadedModel) -> None:
    compile_noise()
    model.vocabulary.warm()
    gc.collect()
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    gc.freeze()  # or each full collection would walk all of torch and transformers


def _listen(parent: _Parent, preprocessor: Preprocessor) -> None:
    for command in parent.frames(Command):
        preprocessor.receive(command)
    preprocessor.ready.put(None)


def _run(
    step_loop: StepLoop, preprocessor: Preprocessor, parent: _Parent, turns: Turns | None
) -> None:
    reported = Load()
    reported_at = 0.0
    heap = HeapTrimmer()
    while _take_arrivals(step_loop, preprocessor):
        with turns.for_a_step() if turns else nullcontext():
            events = step_loop.step()
        current = step_loop.load()
        if current != reported or time.monotonic() - reported_at > _HEARTBEAT_SECONDS:
            reported = current
            reported_at = time.monotonic()
            events.insert(0, current)
        if events:
            parent.send(events)
        if step_loop.is_idle:
            heap.trim_if_grown()


def _take_arrivals(step_loop: StepLoop, preprocessor: Preprocessor) -> bool:
    """Wait only if there is nothing else to do. Return False once the parent has left."""
    timeout = _HEARTBEAT_SECONDS if step_loop.is_idle else 0
    while True:
        try:
            arrival = preprocessor.ready.get(timeout=timeout)
        except Empty:
            return True
        if arrival is None:
            return False
        if isinstance(arrival, Close):
            for request_id in arrival.unfinished:
                step_loop.remove(request_id)
        elif preprocessor.is_wanted(arrival):
            step_loop.add(arrival)
        timeout = 0
