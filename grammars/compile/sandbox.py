"""Runs the compiler in child processes, so that a stall or a crash costs only its own request.

`Sandbox` hands each job to a child that `ForkServer` has made. In the child, `JobRunner` runs it.
"""

import logging
import signal
import threading
import time
from collections import deque
from concurrent.futures import CancelledError
from contextlib import suppress
from typing import cast

from castwell.grammars.compile.fork_server import Child, ForkServer
from castwell.grammars.compile.sandbox_jobs import Job, Report
from castwell.grammars.constraint import SandboxKilledError, TooComplexError
from castwell.grammars.engines import EngineName
from castwell.grammars.vocabulary import Vocabulary

MAX_PROCESSES = 4
_PATIENCE_SECONDS = 0.2  # a job waits this long for a busy process, and then another is started
_POLL_SECONDS = 0.2  # a cancelled job that ends within this time keeps its process
# A process is taken to be frozen after this many times its job's allowance of processor time.
_WALL_CLOCK_FACTOR = 100


class EngineOverwhelmedError(TooComplexError):
    """The job ran out of time or crashed after it had turned to an engine."""

    def __init__(self, message: str, engines: frozenset[EngineName]) -> None:
        super().__init__(message)
        self.engines = engines  # all that the job had tried


class _Slot:
    """Holds one process, which is forked when a job needs it, and what it has reported."""

    def __init__(self) -> None:
        self.child: Child | None = None
        self.preloads = 0  # how many the fork server had done when it made the child
        self.loading_engine: EngineName | None = None
        self.loaded_engine: EngineName | None = None  # by the child, and not by the fork server
        self.used_engines: set[EngineName] = set()
        self.is_bloated = False

    def run[T](self, child: Child, job: Job[T], cancelled: threading.Event) -> T:
        self.child = child
        self.used_engines = set()
        child.connection.send(job)
        deadline = time.monotonic() + job.seconds * _WALL_CLOCK_FACTOR
        while True:
            self._wait_for_report(child, deadline, cancelled)
            report, value = child.connection.recv()
            match report:
                case Report.RESULT:
                    return cast(T, value)
                case Report.ERROR:
                    raise value
                case Report.LOADING:
                    self.loading_engine = value
                case Report.LOADED:
                    self.loaded_engine = value
                case Report.BROKEN:
                    _warn_of_broken_engine(*value)
                case Report.USES_ENGINE:
                    self.used_engines.add(value)
                case Report.BLOATED:
                    self.is_bloated = True

    def _wait_for_report(self, child: Child, deadline: float, cancelled: threading.Event) -> None:
        while not child.connection.poll(_POLL_SECONDS):
            # An engine is left to finish loading, as the next job would only load it again.
            if cancelled.is_set() and not self.loading_engine:
                self.end()
                raise CancelledError
            if time.monotonic() > deadline:
                raise TimeoutError

    def end(self) -> int:
        """End the process, and return its exit status."""
        child = self.child
        if not child:  # the fork server was killed before it could make one
            return -signal.SIGKILL
        self.child = None
        return child.end()


class Sandbox:
    """A small pool of processes. Its methods block, and any thread may call them."""

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._vocabulary = vocabulary
        self._unavailable_engines: dict[EngineName, str] = {}  # each with the reason
        self._fork_server = ForkServer(vocabulary)
        self._preloads = 0
        self._idle: _Slot | None = None  # one spare is enough, and each takes memory
        self._busy_count = 0
        # Without a queue, a thread that has just released a slot would take it again, for ever.
        self._waiting: deque[threading.Thread] = deque()
        self._changed = threading.Condition()

    def run[T](self, job: Job[T], cancelled: threading.Event) -> T:
        """Return the job's result. Once `cancelled` is set, the job is stopped.

        If its process dies through no fault of the job's, the job runs again in another.
        """
        was_killed = False
        while True:
            slot = self._acquire()
            try:
                if cancelled.is_set():
                    raise CancelledError
                return slot.run(slot.child or self._fork(slot), job, cancelled)
            except EOFError, OSError:
                status = slot.end()
            finally:
                self._release(slot)

            if status == -signal.SIGKILL:  # no constraint causes this signal
                if was_killed:
                    message = "the process that compiles constraints was killed twice in a row"
                    raise SandboxKilledError(message)
                was_killed = True
            elif slot.loading_engine:
                reason = f"crashed while loading (status {status})"
                self._unavailable_engines[slot.loading_engine] = reason
                _warn_of_broken_engine(slot.loading_engine, reason)
            else:
                raise _error_for_exit(slot, status, job.seconds)

    def close(self) -> None:
        if self._idle:
            self._idle.end()
        self._fork_server.end()

    def _fork(self, slot: _Slot) -> Child:
        with self._changed:
            slot.preloads = self._preloads
            if self._fork_server.has_ended:
                self._fork_server = ForkServer(self._vocabulary)
        return self._fork_server.fork(self._unavailable_engines)

    def _acquire(self) -> _Slot:
        """Wait briefly for a process that exists already, and then settle for a new one."""
        thread = threading.current_thread()

        def is_first() -> bool:
            return self._waiting[0] is thread

        with self._changed:
            self._waiting.append(thread)
            self._changed.wait_for(lambda: is_first() and self._has_spare(), _PATIENCE_SECONDS)
            self._changed.wait_for(lambda: is_first() and self._busy_count < MAX_PROCESSES)
            self._waiting.popleft()
            self._changed.notify_all()
            slot = self._idle or _Slot()
            self._idle = None
            self._busy_count += 1
        if slot.child and slot.child.connection.poll():
            slot.end()  # it was killed while idle, which is no fault of this job
        return slot

    def _has_spare(self) -> bool:
        return self._idle is not None or not self._busy_count

    def _release(self, slot: _Slot) -> None:
        engine = slot.loaded_engine
        slot.loaded_engine = None
        with self._changed:
            # An older child would hold its own copy of an engine, with hundreds of megabytes.
            is_current = slot.preloads == self._preloads
            is_kept = bool(slot.child) and is_current and not slot.is_bloated and not self._idle
            if is_kept:
                self._idle = slot
            self._busy_count -= 1
            self._changed.notify_all()
        if not is_kept:
            slot.end()
        if engine:
            self._share_engine(engine)

    def _share_engine(self, engine: EngineName) -> None:
        """Have the fork server load an engine that proved safe, so that no later child has to."""
        with suppress(EOFError, OSError):  # the next job starts a new fork server
            self._fork_server.preload(engine)
        with self._changed:
            self._preloads += 1
            forked_earlier = self._idle
            self._idle = None
        if forked_earlier:
            forked_earlier.end()


def _warn_of_broken_engine(name: EngineName, reason: str) -> None:
    """Requests go on without it, so only the log tells the operator."""
    logging.getLogger(__name__).warning("the engine %s %s", name, reason)


def _error_for_exit(slot: _Slot, status: int, allowed_seconds: float) -> TooComplexError:
    if status == -signal.SIGPROF:
        message = f"the constraint takes over {allowed_seconds:.3g} seconds to process"
    else:
        message = "the constraint is too large or too deep: processing it crashed"
    if slot.used_engines:
        return EngineOverwhelmedError(message, frozenset(slot.used_engines))
    return TooComplexError(message)
