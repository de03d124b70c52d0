"""Runs the compiler in child processes, so that a constraint which stalls or crashes it costs only its own request."""

import signal
import threading
from collections.abc import Callable
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any, TypeVar, TypeVarTuple, get_args

from grammars import limits
from grammars.compiler import Compiler
from grammars.constraint import TooComplexError
from grammars.engines import EngineName
from grammars.processes import spawn
from grammars.vocabulary import Vocabulary

_Arguments = TypeVarTuple("_Arguments")
_Result = TypeVar("_Result")

MOST_PROCESSES = 4
_PATIENCE_SECONDS = 0.5  # a job waits this long for a busy process, and then another is started


class _Process:
    def __init__(self) -> None:
        self.child, socket = spawn("grammars.sandbox_main")
        self.connection = Connection(socket.detach())
        self.loading: EngineName | None = None

    def ask(self, message: object) -> Any:
        self.connection.send(message)
        while True:
            kind, value = self.connection.recv()
            if kind == "result":
                return value
            if kind == "error":
                raise value
            self.loading = value

    def end(self) -> int:
        self.connection.close()
        self.child.kill()
        return self.child.wait()


class Sandbox:
    """Its methods block, and any thread may call them."""

    def __init__(self, vocabulary: Vocabulary, only_engine: EngineName | None = None) -> None:
        self._vocabulary = vocabulary
        others = [name for name in get_args(EngineName) if only_engine and name != only_engine]
        self._unavailable = dict.fromkeys(others, f"is ruled out by --engine {only_engine}")
        self._idle: list[_Process] = []
        self._count = 0
        self._changed = threading.Condition()

    def warm(self) -> None:
        self._give_back(self._take())

    def run(self, job: Callable[[Compiler, *_Arguments], _Result], *arguments: *_Arguments) -> _Result:
        while True:
            process = self._take()
            try:
                result: _Result = process.ask((job, arguments))
            except (EOFError, ConnectionError):
                status = process.end()
            else:
                return result
            finally:
                self._give_back(process)
            if process.loading:
                self._unavailable[process.loading] = f"crashed while loading (status {status})"
            elif status == -signal.SIGPROF:
                raise TooComplexError(f"the constraint takes over {limits.COMPILE_SECONDS:g} seconds to process")
            else:
                raise TooComplexError("the constraint is too large or too deep: processing it crashed")

    def _take(self) -> _Process:
        with self._changed:
            while not self._idle and self._count:
                if not self._changed.wait(_PATIENCE_SECONDS) and self._count < MOST_PROCESSES:
                    break
            while self._idle:
                if (process := self._idle.pop()).child.poll() is None:
                    return process
                process.end()  # something else killed it, which is no fault of the next constraint
                self._count -= 1
            self._count += 1
        process = _Process()
        with suppress(EOFError, ConnectionError):  # the first job will find out
            process.ask((self._vocabulary, self._unavailable))
        return process

    def _give_back(self, process: _Process) -> None:
        with self._changed:
            if self._idle:  # one spare is enough, and each takes memory
                process.end()
            if process.connection.closed:
                self._count -= 1
            else:
                self._idle.append(process)
            self._changed.notify()

    def close(self) -> None:
        while self._idle:
            self._idle.pop().end()
