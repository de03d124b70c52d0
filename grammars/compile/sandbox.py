"""Runs the compiler in child processes, so that a constraint which stalls or crashes it costs only its own request."""

import signal
import threading
import time
from collections import deque
from concurrent.futures import CancelledError
from contextlib import suppress
from typing import Any, get_args

from castwell.grammars.compile.fork_server import Child, ForkServer
from castwell.grammars.compile.sandbox_jobs import Job
from castwell.grammars.constraint import SandboxKilledError, TooComplexError
from castwell.grammars.engines import EngineName
from castwell.grammars.vocabulary import Vocabulary

MOST_PROCESSES = 4
_PATIENCE_SECONDS = 0.2  # a job waits this long for a busy process, and then another is started
_POLL_SECONDS = 0.2  # a cancelled job that ends within this time keeps its process
_WALL_CLOCK_FACTOR = (
    100  # times a job's processor time, after which its process is taken to be frozen
)


class EngineOverwhelmedError(TooComplexError):
    """The job ran out of time or crashed after it had turned to an engine."""


class _Slot:
    """Room for one process, which is forked when a job needs it."""

    def __init__(self) -> None:
        self.child: Child | None = None
        self.loading: EngineName | None = None
        self.loaded: EngineName | None = None  # by the child itself, and not by the fork server
        self.uses_engine = False
        self.is_bloated = False

    def run(self, child: Child, job: Job, cancelled: threading.Event) -> Any:
        self.child = child
        self.uses_engine = False
        child.connection.send(job)
        deadline = time.monotonic() + job.seconds * _WALL_CLOCK_FACTOR
        while True:
            while not child.connection.poll(_POLL_SECONDS):
                if cancelled.is_set() and not self.loading:  # the next job would only load it again
                    self.end()
                    raise CancelledError
                if time.monotonic() > deadline:
                    raise TimeoutError
            kind, value = child.connection.recv()
            match kind:
                case "result":
                    return value
                case "error":
                    raise value
                case "loading":
                    self.loading = value
                case "loaded":
                    self.loaded = value
                case "uses engine":
                    self.uses_engine = True
                case "bloated":
                    self.is_bloated = True

    def end(self) -> int:
        """Return the exit status. With no child, the fork server was killed."""
        child, self.child = self.child, None
        return child.end() if child else -signal.SIGKILL


class Sandbox:
    """Its methods block, and any thread may call them."""

    def __init__(self, vocabulary: Vocabulary, only_engine: EngineName | None = None) -> None:
        self._vocabulary = vocabulary
        others = [name for name in get_args(EngineName) if only_engine and name != only_engine]
        self._unavailable = dict.fromkeys(others, f"is ruled out by --engine {only_engine}")
        self._fork_server = ForkServer(vocabulary)
        self._idle: _Slot | None = None  # one spare is enough, and each takes memory
        self._busy = 0
        self._line: deque[threading.Thread] = deque()
        self._changed = threading.Condition()

    def run(self, job: Job, cancelled: threading.Event) -> Any:
        """Return the job's result. Once `cancelled` is set, the job is stopped."""
        was_killed = False
        while True:
            slot = self._take()
            try:
                if cancelled.is_set():
                    raise CancelledError
                return slot.run(slot.child or self._fork(), job, cancelled)
            except (EOFError, OSError):
                status = slot.end()
            finally:
                self._give_back(slot)

            if status == -signal.SIGKILL:  # no constraint causes this signal
                if was_killed:
                    raise SandboxKilledError(
                        "the process that compiles constraints was killed twice in a row"
                    )
                was_killed = True
            elif slot.loading:
                self._unavailable[slot.loading] = f"crashed while loading (status {status})"
            else:
                raise _why_it_ended(slot, job, status)

    def _fork(self) -> Child:
        with self._changed:
            if self._fork_server.has_ended:
                self._fork_server = ForkServer(self._vocabulary)
        return self._fork_server.fork(self._unavailable)

    def _has_spare(self) -> bool:
        return self._idle is not None or not self._busy

    def _take(self) -> _Slot:
        thread = threading.current_thread()
        with self._changed:
            self._line.append(
                thread
            )  # or one that has just given a slot back would take it again, for ever
            self._changed.wait_for(
                lambda: self._line[0] is thread and self._has_spare(), _PATIENCE_SECONDS
            )
            self._changed.wait_for(lambda: self._line[0] is thread and self._busy < MOST_PROCESSES)
            self._line.popleft()
            self._changed.notify_all()
            slot, self._idle = self._idle or _Slot(), None
            self._busy += 1
        if (
            slot.child and slot.child.connection.poll()
        ):  # it was killed while idle, which is no fault of this job
            slot.end()
        return slot

    def _give_back(self, slot: _Slot) -> None:
        with self._changed:
            is_kept = bool(slot.child) and not slot.is_bloated and not self._idle
            if is_kept:
                self._idle = slot
            self._busy -= 1
            self._changed.notify_all()
        engine, slot.loaded = slot.loaded, None
        if not is_kept:
            slot.end()
        if engine:
            self._share(engine)

    def _share(self, engine: EngineName) -> None:
        """Have the fork server load an engine that has proved safe, so that no later child has to."""
        with suppress(EOFError, OSError):  # the next job starts a new one
            self._fork_server.preload(engine)
        with self._changed:
            older, self._idle = self._idle, None
        if older:
            older.end()

    def close(self) -> None:
        if self._idle:
            self._idle.end()
        self._fork_server.end()


def _why_it_ended(slot: _Slot, job: Job, status: int) -> TooComplexError:
    error = EngineOverwhelmedError if slot.uses_engine else TooComplexError
    if status == -signal.SIGPROF:
        return error(f"the constraint takes over {job.seconds:.3g} seconds to process")
    return error("the constraint is too large or too deep: processing it crashed")
