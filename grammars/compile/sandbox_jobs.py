"""Inside a sandbox: runs one job at a time, under the kernel's limits on time and memory."""

import os
import resource
import signal
import threading
from collections.abc import Callable
from contextlib import suppress
from enum import Enum, auto
from multiprocessing.connection import Connection
from typing import NamedTuple

import psutil

from castwell.grammars import limits
from castwell.grammars.compile.compiler import Compiler, EngineOrReason
from castwell.grammars.constraint import ConstraintError, TooComplexError
from castwell.grammars.engines import EngineName, load_engine
from castwell.grammars.processes import receive
from castwell.grammars.vocabulary import Vocabulary

_MAX_LEFTOVER_BYTES = limits.COMPILE_MEMORY_BYTES // 4  # from earlier jobs
# After this much processor time, a job gives way to forward passes and to quick jobs.
_QUICK_SECONDS = 0.1
_SLOW_NICENESS = 10


class Job[T](NamedTuple):
    function: Callable[..., T]  # a method of Compiler
    arguments: tuple[object, ...]
    seconds: float = limits.COMPILE_SECONDS


class Report(Enum):
    """What a sandbox tells its parent, each with a value. A job's last is RESULT or ERROR."""

    RESULT = auto()
    ERROR = auto()
    LOADING = auto()  # the engine to blame if the process dies, or None when the import is over
    LOADED = auto()  # an engine that has proved safe to load
    BROKEN = auto()  # an engine that could not be loaded, and why
    USES_ENGINE = auto()  # a stall or a crash from here on may be this engine's fault
    BLOATED = auto()  # the process holds too much memory to be given another job


class JobRunner:
    """Limits processor time with ITIMER_PROF. Its signal is unhandled, so it ends native code."""

    def __init__(
        self, parent: Connection, vocabulary: Vocabulary, engines: dict[EngineName, EngineOrReason]
    ) -> None:
        self._parent = parent
        self._vocabulary = vocabulary
        self._engines = engines
        self._compiler = Compiler(vocabulary, self._get_engine)
        self._library_bytes = 0
        self._allow_for_libraries(_data_bytes() + limits.COMPILE_STACK_BYTES)

    def serve(self) -> None:
        while True:
            job: Job[object] = receive(self._parent)
            signal.setitimer(signal.ITIMER_PROF, job.seconds)
            # Linux keeps a priority for each thread, and one that was lowered cannot be raised.
            thread = threading.Thread(target=self._run, args=[job], name="job")
            thread.start()
            _wait_and_demote_if_slow(thread, job.seconds)

    def _run(self, job: Job[object]) -> None:
        try:
            report, value = self._outcome(job)
            signal.setitimer(signal.ITIMER_PROF, 0)
            if _data_bytes() > self._library_bytes + _MAX_LEFTOVER_BYTES:
                self._send(Report.BLOATED)
            self._send(report, value)
        except BaseException:
            # A library's panic, or no memory for the reply. The parent must not wait on.
            os._exit(1)

    def _outcome(self, job: Job[object]) -> tuple[Report, object]:
        try:
            return Report.RESULT, job.function(self._compiler, *job.arguments)
        except ConstraintError as error:
            # A copy has no traceback, which would hold all that the job made.
            return Report.ERROR, type(error)(str(error))
        except RecursionError:
            message = f"the constraint is nested more than {limits.NESTING} deep"
            return Report.ERROR, TooComplexError(message)
        except MemoryError:
            pass  # nothing can be made until the traceback has been let go
        except Exception as error:  # a library's complaint about some odd input
            message = f"the constraint could not be compiled: {type(error).__name__}: {error}"
            return Report.ERROR, ConstraintError(message)
        message = f"the constraint takes over {limits.COMPILE_MEMORY_BYTES >> 20} MiB to process"
        return Report.ERROR, TooComplexError(message)

    def _get_engine(self, name: EngineName) -> EngineOrReason:
        if name == "cursor":  # it has no library to load or to blame
            return load_engine(name, self._vocabulary)
        if name not in self._engines:
            self._load_engine(name)
        self._send(Report.USES_ENGINE, name)
        return self._engines[name]

    def _load_engine(self, name: EngineName) -> None:
        """The time and memory that this takes are not the job's."""
        seconds_left, _ = signal.setitimer(signal.ITIMER_PROF, 0)
        _limit_memory(None)
        bytes_before = _data_bytes()

        self._send(Report.LOADING, name)
        try:
            self._engines[name] = load_engine(name, self._vocabulary)
            self._send(Report.LOADED, name)
        except BaseException as error:  # a broken package can raise anything, even SystemExit
            self._engines[name] = f"could not be loaded ({type(error).__name__}: {error})"
            self._send(Report.BROKEN, (name, self._engines[name]))
        self._send(Report.LOADING, None)

        self._allow_for_libraries(_data_bytes() - bytes_before)
        signal.setitimer(signal.ITIMER_PROF, seconds_left)

    def _allow_for_libraries(self, size: int) -> None:
        self._library_bytes += size
        _limit_memory(self._library_bytes + limits.COMPILE_MEMORY_BYTES)

    def _send(self, report: Report, value: object = None) -> None:
        self._parent.send((report, value))


def _wait_and_demote_if_slow(thread: threading.Thread, allowed_seconds: float) -> None:
    thread.join(_QUICK_SECONDS)
    while thread.is_alive():
        seconds_left, _ = signal.getitimer(signal.ITIMER_PROF)  # 0 while an engine loads
        if 0 < seconds_left < allowed_seconds - _QUICK_SECONDS:
            with suppress(OSError):  # it has just ended
                os.setpriority(os.PRIO_PROCESS, thread.native_id or 0, _SLOW_NICENESS)
            thread.join()
        thread.join(_QUICK_SECONDS)


def _data_bytes() -> int:
    """This process's memory, as RLIMIT_DATA counts it."""
    return int(psutil.Process().memory_info().data)


def _limit_memory(size: int | None) -> None:
    """None lifts the limit as far as is allowed."""
    _, ceiling = resource.getrlimit(resource.RLIMIT_DATA)
    if size is None:
        size = ceiling
    with suppress(ValueError):  # the ceiling is lower
        resource.setrlimit(resource.RLIMIT_DATA, (size, ceiling))
