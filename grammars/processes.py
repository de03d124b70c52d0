"""Starts our own modules as child processes that talk over a socket."""

import os
import signal
import socket
import subprocess
import sys
import threading
import time


def spawn(module: str) -> tuple[subprocess.Popen[bytes], socket.socket]:
    ours, theirs = socket.socketpair()
    with theirs:
        # -P keeps the working folder off the path: it may well have an `app.py` or a `models/` of its own.
        command = [sys.executable, "-P", "-m", module, str(theirs.fileno()), str(os.getpid())]
        # glibc cannot trim the heaps that it otherwise gives each thread, and under the GIL they gain nothing.
        environment = {"MALLOC_ARENA_MAX": "1", **os.environ}
        # In a group of its own, Ctrl-C does not reach it while it is still importing and cannot ignore that.
        child = subprocess.Popen(  # noqa: S603
            command,
            stdin=subprocess.DEVNULL,
            pass_fds=[theirs.fileno()],
            env=environment,
            process_group=0,
        )
    return child, ours


def connect_to_parent() -> socket.socket:
    """The child ends with its parent, and not before: a signal to stop may reach every process of a service."""
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.SIG_IGN)
    end_with(int(sys.argv[2]))
    connection = socket.socket(fileno=int(sys.argv[1]))
    connection.set_inheritable(False)
    return connection


def end_with(parent: int) -> None:
    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=watch, name="orphan-watch", daemon=True).start()
