"""Parses files in child processes, so that a stall or a crash costs only its own file."""

import asyncio
import os
import signal
from pathlib import Path

import msgspec

from castwell.app.documents import document as limits
from castwell.app.documents.document import Document, DocumentError, Job
from castwell.grammars.processes import spawn
from castwell.models.protocol import FRAME_LENGTH, frame

_MAX_PROCESSES = 4
_WALL_CLOCK_FACTOR = 10  # after which a process is taken to be frozen
_REPLIES = msgspec.msgpack.Decoder(Document | str)  # a string tells why there is no document


class _Child:
    def __init__(self) -> None:
        self._process, self._socket = spawn("castwell.app.documents.child")
        self._streams: tuple[asyncio.StreamReader, asyncio.StreamWriter] | None = None

    @property
    def is_alive(self) -> bool:
        return self._process.poll() is None

    async def parse(self, job: Job) -> Document | str:
        self._streams = self._streams or await asyncio.open_connection(sock=self._socket)
        reader, writer = self._streams
        writer.write(frame(job))
        (length,) = FRAME_LENGTH.unpack(await reader.readexactly(FRAME_LENGTH.size))
        reply: Document | str = _REPLIES.decode(await reader.readexactly(length))
        return reply

    def end(self) -> int:
        """Return its exit status."""
        if self._streams:
            self._streams[1].transport.abort()
        else:
            self._socket.close()
        self._process.kill()
        return self._process.wait()


class DocumentPool:
    """Processes start when they are needed, and are kept for later files."""

    def __init__(self, seconds: float = limits.SECONDS) -> None:
        self._seconds = seconds
        self._slots = asyncio.Semaphore(min(os.process_cpu_count() or 1, _MAX_PROCESSES))
        self._idle: list[_Child] = []

    async def read(
        self, file: bytes | Path, media_type: str, encoding: str = "UTF-8", with_scans: bool = False
    ) -> Document:
        """The content decides the format. `media_type` only tells HTML from text."""
        async with self._slots:
            try:
                content = file.read_bytes() if isinstance(file, Path) else file
            except OSError as error:
                raise DocumentError(f"cannot be read: {error.strerror}") from None
            job = Job(content, media_type, encoding, with_scans, self._seconds)
            reply = await self._parse(job)
        if isinstance(reply, str):
            raise DocumentError(reply)
        return reply

    async def _parse(self, job: Job) -> Document | str:
        child = self._take_child()
        try:
            async with asyncio.timeout(self._seconds * _WALL_CLOCK_FACTOR):
                reply = await child.parse(job)
        except (asyncio.IncompleteReadError, ConnectionError, TimeoutError) as error:
            if child.end() == -signal.SIGPROF or isinstance(error, TimeoutError):
                return f"takes over {self._seconds:g} seconds to read"
            return f"is damaged, or takes over {limits.MEMORY_BYTES >> 30} GiB to read"
        except BaseException:
            child.end()
            raise
        self._idle.append(child)
        return reply

    def _take_child(self) -> _Child:
        while self._idle:
            child = self._idle.pop()
            if child.is_alive:
                return child
            child.end()
        return _Child()

    def close(self) -> None:
        while self._idle:
            self._idle.pop().end()
