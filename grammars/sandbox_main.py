"""The sandbox process. It runs one job at a time, under limits on time and memory that the kernel enforces."""

import os
import resource
import signal
import sys
from contextlib import suppress
from multiprocessing.connection import Connection

from grammars import limits
from grammars.compiler import Compiler
from grammars.constraint import ConstraintError, TooComplexError
from grammars.engines import Engine, EngineName, load_engine
from grammars.processes import connect_to_parent


def main() -> None:
    parent = Connection(connect_to_parent().detach())
    os.environ["TOKENIZERS_PARALLELISM"] = "false"
    sys.setrecursionlimit(25 * limits.NESTING)
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(ValueError):  # there is a lower limit already
        resource.setrlimit(resource.RLIMIT_DATA, (limits.COMPILE_MEMORY_BYTES,) * 2)
    vocabulary, unavailable = parent.recv()
    engines: dict[EngineName, Engine | str] = unavailable

    def engine(name: EngineName) -> Engine | str:
        if name not in engines:
            seconds_left, _ = signal.setitimer(signal.ITIMER_PROF, 0)
            parent.send(("loading", name))  # so that the parent knows what to blame if the import kills us
            try:
                engines[name] = load_engine(name, vocabulary)
            except BaseException as error:  # a broken package can raise anything, even SystemExit
                engines[name] = f"could not be loaded ({type(error).__name__}: {error})"
            parent.send(("loading", None))
            signal.setitimer(signal.ITIMER_PROF, seconds_left)
        return engines[name]

    compiler = Compiler(vocabulary, engine)
    vocabulary.longest_by_start  # noqa: B018 (built now rather than in the first job)
    parent.send(("result", None))
    while True:
        job, arguments = parent.recv()
        signal.setitimer(signal.ITIMER_PROF, limits.COMPILE_SECONDS)  # unhandled, so it ends native code too
        try:
            reply = "result", job(compiler, *arguments)
        except ConstraintError as error:
            reply = "error", error
        except RecursionError:
            reply = "error", TooComplexError(f"the constraint is nested more than {limits.NESTING} deep")
        except MemoryError:
            reply = "error", TooComplexError("compiling the constraint takes too much memory")
        except Exception as error:  # a library's complaint about some odd input
            reply = "error", ConstraintError(f"the constraint could not be compiled: {type(error).__name__}: {error}")
        signal.setitimer(signal.ITIMER_PROF, 0)
        parent.send(reply)


if __name__ == "__main__":
    with suppress(EOFError, ConnectionError):
        main()
