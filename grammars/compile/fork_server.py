"""Makes sandbox processes by forking one that has loaded the vocabulary.

That takes milliseconds, not a second. So a sandbox can be killed whenever that helps, and a new
one is there before anyone notices. `sandbox_main` is the other end of the connection.
"""

import signal
import socket
import struct
import threading
from multiprocessing.connection import Connection
from multiprocessing.reduction import send_handle
from typing import Any, Literal, NamedTuple

from castwell.grammars.engines import EngineName
from castwell.grammars.processes import spawn
from castwell.grammars.vocabulary import Vocabulary

_TRANSFER_SECONDS = 120  # after which the other side is taken to be frozen

_Command = Literal["fork", "preload", "end"]


def _connection_with_timeout(channel: socket.socket) -> Connection:
    timeval = struct.pack("ll", _TRANSFER_SECONDS, 0)
    for option in (socket.SO_SNDTIMEO, socket.SO_RCVTIMEO):
        channel.setsockopt(socket.SOL_SOCKET, option, timeval)
    return Connection(channel.detach())


class Child(NamedTuple):
    pid: int
    connection: Connection
    server: ForkServer

    def end(self) -> int:
        """Kill it, and return its exit status."""
        self.connection.close()
        return self.server.end_child(self.pid)


class ForkServer:
    """Any thread may call its methods.

    If its process has died they raise EOFError or OSError, and it stays ended.
    """

    def __init__(self, vocabulary: Vocabulary) -> None:
        self._process, channel = spawn("castwell.grammars.compile.sandbox_main")
        self._connection = _connection_with_timeout(channel)
        self._unsent_vocabulary: Vocabulary | None = vocabulary
        self._lock = threading.Lock()

    @property
    def has_ended(self) -> bool:
        return self._process.poll() is not None

    def _ask(
        self, command: _Command, argument: object, channel: socket.socket | None = None
    ) -> Any:
        """Return the reply. `channel` is passed on to the process, for a new child to use."""
        with self._lock:
            try:
                if self._unsent_vocabulary:
                    self._connection.send(self._unsent_vocabulary)
                    self._unsent_vocabulary = None
                self._connection.send((command, argument))
                if channel:
                    send_handle(self._connection, channel.fileno(), self._process.pid)
                return self._connection.recv()
            except EOFError, OSError:
                self.end()
                raise

    def fork(self, unavailable_engines: dict[EngineName, str]) -> Child:
        """`unavailable_engines` says, for each engine that the child must not load, why."""
        ours, theirs = socket.socketpair()
        with ours, theirs:
            pid = self._ask("fork", unavailable_engines, theirs)
            return Child(pid, _connection_with_timeout(ours), self)

    def preload(self, engine: EngineName) -> None:
        """For an engine that a child has loaded safely. Later children then start with it."""
        self._ask("preload", engine)

    def end_child(self, pid: int) -> int:
        try:
            status: int = self._ask("end", pid)
        except EOFError, OSError:  # its children end with it
            return -signal.SIGKILL
        return status

    def end(self) -> None:
        self._process.kill()
        self._process.wait()
