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
        return subprocess.Popen(command, stdin=subprocess.DEVNULL, pass_fds=[theirs.fileno()]), ours  # noqa: S603


def connect_to_parent() -> socket.socket:
    """The child ends with its parent, and not before: a signal to stop may reach the whole process group."""
    for stop in (signal.SIGINT, signal.SIGTERM):
        signal.signal(stop, signal.SIG_IGN)

    def end_with(parent: int) -> None:
        while os.getppid() == parent:
            time.sleep(0.5)
        os._exit(1)

    threading.Thread(target=end_with, args=[int(sys.argv[2])], name="orphan-watch", daemon=True).start()
    connection = socket.socket(fileno=int(sys.argv[1]))
    connection.set_inheritable(False)
    return connection
