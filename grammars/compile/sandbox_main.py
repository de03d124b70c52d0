"""The fork server's process. Each of its children is a sandbox."""

import gc
import os
import resource
import signal
import sys
import threading
import traceback
from contextlib import suppress
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle

from castwell.grammars import limits
from castwell.grammars.compile.sandbox_jobs import JobRunner
from castwell.grammars.engines import Engine, EngineName, load_engine
from castwell.grammars.processes import connect_to_parent, end_with
from castwell.grammars.vocabulary import Vocabulary


def _fork(
    parent: Connection, vocabulary: Vocabulary, engines: dict[EngineName, Engine | str]
) -> int:
    with Connection(recv_handle(parent)) as connection:
        own_pid = os.getpid()
        gc.freeze()  # or a collection in the child would copy every page that it shares
        pid = os.fork()
        if pid:
            return pid
        try:
            parent.close()
            end_with(own_pid)
            with suppress(EOFError, ConnectionError):
                JobRunner(connection, vocabulary, engines).serve()
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)


def _end(pid: int) -> int:
    os.kill(pid, signal.SIGKILL)
    return os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def main() -> None:
    parent = Connection(connect_to_parent().detach())
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    sys.setrecursionlimit(25 * limits.NESTING)
    threading.stack_size(limits.COMPILE_STACK_BYTES)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    vocabulary: Vocabulary = parent.recv()
    vocabulary.warm()
    engines: dict[EngineName, Engine | str] = {}
    while True:
        command, argument = parent.recv()
        match command:
            case "fork":
                parent.send(_fork(parent, vocabulary, engines | argument))
            case "end":
                parent.send(_end(argument))
            case "preload":
                if argument not in engines:
                    engines[argument] = load_engine(argument, vocabulary)
                parent.send(None)


if __name__ == "__main__":
    with suppress(EOFError, ConnectionError):
        main()
