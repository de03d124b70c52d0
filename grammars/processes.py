"""Starts our own modules as child processes that talk over a socket."""

import signal
import socket
import subprocess
import sys


def spawn(module: str) -> tuple[subprocess.Popen[bytes], socket.socket]:
    ours, theirs = socket.socketpair()
    with theirs:
        # -P keeps the working folder off the path: it may well have an `app.py` or a `models/` of its own.
        command = [sys.executable, "-P", "-m", module, str(theirs.fileno())]
        return subprocess.Popen(command, stdin=subprocess.DEVNULL, pass_fds=[theirs.fileno()]), ours  # noqa: S603


def connect_to_parent() -> socket.socket:
    """The child is to end when this socket closes, and not before: Ctrl-C reaches the whole process group."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    connection = socket.socket(fileno=int(sys.argv[1]))
    connection.set_inheritable(False)
    return connection
