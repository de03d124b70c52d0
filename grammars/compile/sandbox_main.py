"""The fork server's process. Each of its children is a sandbox."""

import gc
import os
import resource
import signal
import sys
import threading
import traceback
import warnings
from contextlib import suppress
from multiprocessing.connection import Connection
from multiprocessing.reduction import recv_handle

from castwell.grammars import limits
from castwell.grammars.compile.compiler import EngineOrReason
from castwell.grammars.compile.sandbox_jobs import JobRunner
from castwell.grammars.engines import EngineName, load_engine
from castwell.grammars.processes import connect_to_parent, end_with, receive
from castwell.grammars.vocabulary import Vocabulary

_FRAMES_PER_NESTING = 25  # Python frames allowed for each step into a constraint


def _fork(
    parent: Connection, vocabulary: Vocabulary, engines: dict[EngineName, EngineOrReason]
) -> int:
    """Return the new sandbox's id. In the sandbox itself, this never returns."""
    with Connection(recv_handle(parent)) as connection:
        fork_server_pid = os.getpid()
        gc.freeze()  # or a collection in the child would copy every page that it shares
        pid = os.fork()
        if pid:
            return pid
        try:
            parent.close()
            end_with(fork_server_pid)
            with suppress(EOFError, ConnectionError):
                JobRunner(connection, vocabulary, engines).serve()
        except BaseException:
            traceback.print_exc()
        finally:
            os._exit(1)


def _end(pid: int) -> int:
    os.kill(pid, signal.SIGKILL)
    _, wait_status = os.waitpid(pid, 0)
    return os.waitstatus_to_exitcode(wait_status)


def main() -> None:
    parent = Connection(connect_to_parent().detach())
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    sys.setrecursionlimit(_FRAMES_PER_NESTING * limits.NESTING)
    threading.stack_size(limits.COMPILE_STACK_BYTES)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    # The other threads only sleep, and hold no lock that a child could need.
    warnings.filterwarnings("ignore", "This process .* is multi-threaded", DeprecationWarning)

    vocabulary: Vocabulary = receive(parent)
    vocabulary.warm()
    engines: dict[EngineName, EngineOrReason] = {}
    while True:
        command, argument = receive(parent)
        match command:
            case "fork":  # the argument has the engines that the child must not load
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
