"""Writes results in order, in a way that survives a kill."""

import fcntl
import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click
import msgspec

from castwell.app.records.layout import Result, layout_for
from castwell.app.records.reading import Table

_MOVE_IT = "move it, or give another --output"


class Progress(msgspec.Struct):
    """Kept beside the output. It shows that the output is this job's own, and how much of it is whole."""

    job: str
    rows: int = 0
    marked: int = 0
    size: int = 0
    digest: str = hashlib.sha256().hexdigest()


class Output:
    def __init__(self, path: Path, job: str, table: Table, schema: Any) -> None:
        self._path = path
        self._state = path.with_name(f"{path.name}.castwell")
        self._table = table
        self._layout = layout_for(path, table, schema)
        self.progress = Progress(job)
        with _writing(path):
            if not path.exists():
                self._save()
            elif not self._state.exists():
                raise self._not_ours()
            # With a buffer, closing would try a failed write again.
            self._file = path.open("a+b", buffering=0)
            try:
                self._resume(job)
            except BaseException:
                self.close()
                raise

    def write(self, results: list[Result]) -> None:
        self.progress.rows += len(results)
        self.progress.marked += sum(result.status != "ok" for result in results)
        with _writing(self._path):
            self._append(b"".join(map(self._layout.line, results)))

    def finish(self) -> None:
        """Check that the file, as it now is, has one result for each row."""
        with _writing(self._path):
            self._check_in_place()
            if self._digest_on_disk().hexdigest() != self.progress.digest:
                raise self._changed()
        if self.progress.rows != self._table.count:
            message = f"{self._path} has {self.progress.rows} results for {self._table.count} rows"
            raise click.ClickException(message)

    def close(self) -> None:
        self._file.close()

    def _resume(self, job: str) -> None:
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise click.ClickException(f"another job is writing {self._path}") from None
        try:
            with _writing(self._state):
                self.progress = msgspec.json.decode(self._state.read_bytes(), type=Progress)
        except msgspec.DecodeError:
            raise self._not_ours() from None
        self._digest = self._digest_on_disk()
        if self.progress.job != job or self._digest.hexdigest() != self.progress.digest:
            raise self._not_ours()
        self._check_rows()
        header = self._layout.header()
        header_is_missing = bool(header) and not self.progress.size
        finished = self.progress.rows == self._table.count and not header_is_missing
        if finished and os.fstat(self._file.fileno()).st_size > self.progress.size:
            raise self._not_ours()
        if not self.progress.rows:  # nothing to keep, and the header may be of another reading
            self.progress = Progress(job)
            self._digest = hashlib.sha256()
            self._save()
        self._file.truncate(self.progress.size)  # what a killed run wrote and did not get to count
        if not self.progress.size:
            self._append(header)

    def _check_rows(self) -> None:
        """The same bytes give other rows under another header, encoding or version of Castwell."""
        rows = self.progress.rows
        if not rows:
            return
        if rows > self._table.count or not self._layout.begins_with_rows(self._path, rows):
            raise click.ClickException(
                f"the results in {self._path} are not those of the first rows of "
                f"{self._table.source.path}, which was read differently when they were written; "
                f"{_MOVE_IT}"
            )

    def _digest_on_disk(self) -> "hashlib._Hash":
        digest = hashlib.sha256()
        self._file.seek(0)
        while block := self._file.read(min(self.progress.size - self._file.tell(), 1 << 20)):
            digest.update(block)
        return digest

    def _check_in_place(self) -> None:
        """Writes to a file that was deleted or replaced succeed, and go nowhere."""
        own = os.fstat(self._file.fileno())
        if not self._path.exists() or not os.path.samestat(own, self._path.stat()):
            raise self._changed()
        if own.st_size != self.progress.size:
            raise self._changed()

    def _append(self, data: bytes) -> None:
        self._check_in_place()
        unwritten = memoryview(data)
        while unwritten:
            unwritten = unwritten[self._file.write(unwritten) :]
        os.fsync(self._file.fileno())
        self._digest.update(data)
        self.progress.size += len(data)
        self.progress.digest = self._digest.hexdigest()
        self._save()

    def _save(self) -> None:
        fresh = self._state.with_name(f"{self._state.name}.new")
        with _writing(self._state):
            fresh.write_bytes(msgspec.json.encode(self.progress))
            fresh.replace(self._state)

    def _not_ours(self) -> click.ClickException:
        message = f"{self._path} exists and is not this job's own; {_MOVE_IT}"
        return click.ClickException(message)

    def _changed(self) -> click.ClickException:
        return click.ClickException(
            f"{self._path} was deleted, replaced or changed while the job ran, so it is not whole"
        )


@contextmanager
def _writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        advice = "once that is put right, the same command resumes"
        raise click.ClickException(f"cannot write {path}: {error.strerror}; {advice}") from None
