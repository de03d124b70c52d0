"""A file of results that survives a kill.

Results are appended and synced, and only then counted in `OUTPUT.castwell`, which is replaced in
one step. So the file always begins with what was counted, and a resumed job cuts off the rest.
"""

import fcntl
import hashlib
import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

import click
import msgspec

VERSION = 2
MOVE_IT = "move it, or give another --output"

_BLOCK_BYTES = 1 << 20


class Progress(msgspec.Struct):
    """Shows that the output is this job's own, and how much of it is whole.

    Stored jobs hold these fields by name. Version 1 has only the first four.
    """

    job: str  # a digest of the options; in version 1, of the input too
    rows: int = 0
    size: int = 0  # in bytes
    digest: str = hashlib.sha256().hexdigest()  # of the journal's first `size` bytes
    version: int = 1
    is_finished: bool = False  # so whatever lies beyond `size` is someone else's
    successor: Progress | None = None  # for the file that is about to replace the journal
    exports: list[str] = []  # the digests that OUTPUT may have, if it is not the journal


class Journal:
    def __init__(self, output: Path, path: Path, job: str) -> None:
        """`path` is that of the output itself, unless that is exported at the end."""
        self.path = path
        self._output = output
        self._progress_path = output.with_name(f"{output.name}.castwell")
        self.progress = Progress(job, version=VERSION)
        with reporting_errors(path):
            if not (output.exists() or path.exists()):
                self.save_progress()
            elif not self._progress_path.exists():
                raise self.not_ours_error()
            # With a buffer, closing would try a failed write again.
            self._file = path.open("a+b", buffering=0)
            try:
                self._lock()
                self._load_progress()
            except BaseException:
                self.close()
                raise

    def close(self) -> None:
        self._file.close()

    def _lock(self) -> None:
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise click.ClickException(f"another job is writing {self._output}") from None

    def _load_progress(self) -> None:
        with reporting_errors(self._progress_path):
            stored = self._progress_path.read_bytes()
        try:
            progress = msgspec.json.decode(stored, type=Progress)
        except msgspec.DecodeError:
            raise self.not_ours_error() from None
        if progress.version > VERSION:
            raise click.ClickException(f"{self._output} was written by a later Castwell")
        for candidate in filter(None, [progress.successor, progress]):
            self.progress = candidate
            self._digest = self._digest_on_disk()
            if self._digest.hexdigest() == candidate.digest:
                return
        raise self.not_ours_error()

    @property
    def has_uncounted_end(self) -> bool:
        return os.fstat(self._file.fileno()).st_size > self.progress.size

    def read(self, start: int, size: int) -> bytes:
        return os.pread(self._file.fileno(), size, start)

    def lines(self, start: int) -> Iterator[bytes]:
        """Yield those that have been counted."""
        with self.path.open("rb") as file:
            file.seek(start)
            while file.tell() < self.progress.size:
                yield file.readline(self.progress.size - file.tell())

    def resume(self, job: str, header: bytes) -> None:
        """Call this once the stored results have proved to be this job's."""
        progress = self.progress
        if not progress.rows:  # nothing to keep, and the header may be of another reading
            progress = Progress(job, exports=progress.exports)
            self._digest = hashlib.sha256()
        self.progress = msgspec.structs.replace(
            progress, job=job, version=VERSION, is_finished=False, successor=None
        )
        self.save_progress()
        with reporting_errors(self.path):
            self._file.truncate(self.progress.size)  # what a killed run did not get to count
        if not self.progress.size:
            self.append(header, rows=0)

    def append(self, data: bytes, rows: int) -> None:
        with reporting_errors(self.path):
            self._check_in_place()
            unwritten = memoryview(data)
            while unwritten:
                unwritten = unwritten[self._file.write(unwritten) :]
            os.fsync(self._file.fileno())
        self._digest.update(data)
        self.progress.rows += rows
        self.progress.size += len(data)
        self.progress.digest = self._digest.hexdigest()
        self.save_progress()

    def check_whole(self) -> None:
        with reporting_errors(self.path):
            self._check_in_place()
            if self._digest_on_disk().hexdigest() != self.progress.digest:
                raise self._changed_error()

    def rewrite(self, pieces: Iterable[bytes], rows: int) -> None:
        """Replace the file in one step. Nothing can be appended afterwards."""
        digest = hashlib.sha256()
        size = 0
        with replacing(self.path) as fresh:
            with fresh.open("wb") as file:
                for piece in pieces:
                    digest.update(piece)
                    size += file.write(piece)
            successor = msgspec.structs.replace(
                self.progress, rows=rows, size=size, digest=digest.hexdigest()
            )
            self.progress.successor = successor
            self.save_progress()
        self.progress = successor
        self.save_progress()

    def save_progress(self) -> None:
        fresh = self._progress_path.with_name(f"{self._progress_path.name}.new")
        with reporting_errors(self._progress_path):
            fresh.write_bytes(msgspec.json.encode(self.progress))
            fresh.replace(self._progress_path)

    def _digest_on_disk(self) -> hashlib._Hash:
        """Hash as much of the file as has been counted."""
        digest = hashlib.sha256()
        for start in range(0, self.progress.size, _BLOCK_BYTES):
            digest.update(self.read(start, min(self.progress.size - start, _BLOCK_BYTES)))
        return digest

    def _check_in_place(self) -> None:
        """Writes to a file that was deleted or replaced succeed, and go nowhere."""
        opened = os.fstat(self._file.fileno())
        if not self.path.exists() or not os.path.samestat(opened, self.path.stat()):
            raise self._changed_error()
        if opened.st_size != self.progress.size:
            raise self._changed_error()

    def not_ours_error(self) -> click.ClickException:
        return click.ClickException(f"{self._output} exists and is not this job's own; {MOVE_IT}")

    def _changed_error(self) -> click.ClickException:
        return click.ClickException(
            f"{self.path} was deleted, replaced or changed while the job ran, so it is not whole"
        )


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Give a path to write, whose file then takes the place of `path`."""
    target = path.resolve()
    fresh = target.with_name(f"{target.name}.castwell.part")
    try:
        with reporting_errors(path):
            fresh.touch()
            if target.exists():
                shutil.copymode(target, fresh)
            yield fresh
            with fresh.open("rb") as file:
                os.fsync(file.fileno())
            fresh.replace(target)
    finally:
        fresh.unlink(missing_ok=True)


@contextmanager
def reporting_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        advice = "once that is put right, the same command resumes"
        raise click.ClickException(f"cannot write {path}: {error.strerror}; {advice}") from None


def digest_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
