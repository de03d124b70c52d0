"""Inside a sandbox: runs one job at a time, under limits on time and memory that the kernel enforces."""

import os
import resource
import signal
import threading
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any, NamedTuple

import psutil

from castwell.grammars import limits
from castwell.grammars.compile.compiler import Compiler
from castwell.grammars.constraint import ConstraintError, TooComplexError
from castwell.grammars.engines import Engine, EngineName, load_engine
from castwell.grammars.vocabulary import Vocabulary

_MOST_KEPT_BYTES = limits.COMPILE_MEMORY_BYTES // 4  # left over from earlier jobs
_QUICK_SECONDS = (
    0.1  # of processor time; after it, a job gives way to forward passes and to quick jobs
)
_SLOW_NICENESS = 10


class Job(NamedTuple):
    function: Callable[..., Any]  # a method of Compiler
    arguments: tuple[object, ...]
    seconds: float = limits.COMPILE_SECONDS


def _data_bytes() -> int:
    """This process's memory, as RLIMIT_DATA counts it."""
    return int(psutil.Process().memory_info().data)


def _limit_memory(size: int | None) -> None:
    """None lifts the limit as far as is allowed."""
    _, ceiling = resource.getrlimit(resource.RLIMIT_DATA)
    with suppress(ValueError):  # the ceiling is lower
        resource.setrlimit(resource.RLIMIT_DATA, (ceiling if size is None else size, ceiling))


class JobRunner:
    def __init__(
        self, parent: Connection, vocabulary: Vocabulary, engines: dict[EngineName, Engine | str]
    ) -> None:
        self._parent = parent
        self._vocabulary = vocabulary
        self._engines = engines
        self._compiler = Compiler(vocabulary, self._engine)
        self._library_bytes = 0
        self._allow_for_libraries(_data_bytes() + limits.COMPILE_STACK_BYTES)

    def _allow_for_libraries(self, size: int) -> None:
        self._library_bytes += size
        _limit_memory(self._library_bytes + limits.COMPILE_MEMORY_BYTES)

    def _engine(self, name: EngineName) -> Engine | str:
        if name not in self._engines:
            self._load_engine(name)
        self._parent.send(("uses engine", None))
        return self._engines[name]

    def _load_engine(self, name: EngineName) -> None:
        """The time and memory that this takes are not the job's."""
        seconds_left, _ = signal.setitimer(signal.ITIMER_PROF, 0)
        _limit_memory(None)
        bytes_before = _data_bytes()
        self._parent.send(
            ("loading", name)
        )  # so that the parent knows what to blame if the import kills us
        try:
            self._engines[name] = load_engine(name, self._vocabulary)
            self._parent.send(("loaded", name))
        except BaseException as error:  # a broken package can raise anything, even SystemExit
            self._engines[name] = f"could not be loaded ({type(error).__name__}: {error})"
        self._parent.send(("loading", None))
        self._allow_for_libraries(_data_bytes() - bytes_before)
        signal.setitimer(signal.ITIMER_PROF, seconds_left)

    def serve(self) -> None:
        """Each job has a new thread: Linux keeps a priority for each, and one that was lowered cannot be raised."""
        while True:
            job: Job = self._parent.recv()
            signal.setitimer(
                signal.ITIMER_PROF, job.seconds
            )  # unhandled, so it ends native code too
            thread = threading.Thread(target=self._run, args=[job], name="job")
            thread.start()
            thread.join(_QUICK_SECONDS)
            while thread.is_alive():
                seconds_left, _ = signal.getitimer(signal.ITIMER_PROF)
                if 0 < seconds_left < job.seconds - _QUICK_SECONDS:
                    with suppress(OSError):  # it has just ended
                        os.setpriority(os.PRIO_PROCESS, thread.native_id or 0, _SLOW_NICENESS)
                    thread.join()
                thread.join(_QUICK_SECONDS)

    def _run(self, job: Job) -> None:
        try:
            reply = self._outcome(job)
            signal.setitimer(signal.ITIMER_PROF, 0)
            if _data_bytes() > self._library_bytes + _MOST_KEPT_BYTES:
                self._parent.send(("bloated", None))
            self._parent.send(reply)
        except (
            BaseException
        ):  # a library's panic, or no memory for the reply; the parent must not wait on
            os._exit(1)

    def _outcome(self, job: Job) -> tuple[str, object]:
        try:
            return "result", job.function(self._compiler, *job.arguments)
        except ConstraintError as error:
            return "error", type(error)(
                str(error)
            )  # without the traceback, which holds all that the job made
        except RecursionError:
            return "error", TooComplexError(
                f"the constraint is nested more than {limits.NESTING} deep"
            )
        except (MemoryError, SystemError):  # the latter is how Python 3.11 fails to make a frame
            pass  # nothing can be made until the traceback has been let go
        except Exception as error:  # a library's complaint about some odd input
            return "error", ConstraintError(
                f"the constraint could not be compiled: {type(error).__name__}: {error}"
            )
        return "error", TooComplexError(
            f"the constraint takes over {limits.COMPILE_MEMORY_BYTES >> 20} MiB to process"
        )
