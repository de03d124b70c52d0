"""Starts our own modules as child processes that talk over a socket."""

import os
import signal
import socket
import subprocess
import sys
import threading
import time
from multiprocessing.connection import Connection
from typing import Any

_ORPHAN_POLL_SECONDS = 0.5


def spawn(
    module: str, variables: dict[str, str] | None = None
) -> tuple[subprocess.Popen[bytes], socket.socket]:
    """Return the child, and our end of the socket that it gets from `connect_to_parent`."""
    ours, theirs = socket.socketpair()
    with theirs:
        # -P keeps the working folder off the path, where its modules could hide ours.
        command = [sys.executable, "-P", "-m", module, str(theirs.fileno()), str(os.getpid())]
        # By default glibc gives each thread a heap. It cannot trim those, and under the GIL they
        # gain nothing.
        environment = {"MALLOC_ARENA_MAX": "1", **(variables or {}), **os.environ}
        # A group of its own keeps Ctrl-C from it while it is importing and cannot yet ignore that.
        child = subprocess.Popen(  # noqa: S603
            command,
            stdin=subprocess.DEVNULL,
            pass_fds=[theirs.fileno()],
            env=environment,
            process_group=0,
        )
    return child, ours


def connect_to_parent() -> socket.socket:
    """Call this in the child. From then on it ends with its parent, and not before."""
    descriptor, parent_pid = map(int, sys.argv[1:3])
    # A signal to stop may reach every process of a service.
    for stop_signal in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop_signal, signal.SIG_IGN)
    end_with(parent_pid)
    connection = socket.socket(fileno=descriptor)
    connection.set_inheritable(False)
    return connection


def receive(parent: Connection) -> Any:
    """Raise EOFError once the parent has left, even if that was in the middle of a message."""
    try:
        return parent.recv()
    except OSError as error:
        raise EOFError from error


def end_with(parent_pid: int) -> None:
    """Make this process exit soon after its parent does."""

    def watch() -> None:
        while os.getppid() == parent_pid:
            time.sleep(_ORPHAN_POLL_SECONDS)
        os._exit(1)

    threading.Thread(target=watch, name="orphan-watch", daemon=True).start()
