"""Writes results in order, in a way that survives a kill.

Results are appended and synced, and only then counted in `OUTPUT.castwell`, which is replaced in
one step. So the output always begins with what was counted, and a resumed job cuts off the rest.
"""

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
_BLOCK_BYTES = 1 << 20


class Progress(msgspec.Struct):
    """Shows that the output is this job's own, and how much of it is whole.

    Stored jobs hold these fields by name.
    """

    job: str  # a digest of the input and the options
    rows: int = 0
    marked: int = 0  # rows whose status is not `ok`
    size: int = 0  # in bytes
    digest: str = hashlib.sha256().hexdigest()  # of the output's first `size` bytes


class Output:
    def __init__(self, path: Path, job: str, table: Table, schema: Any) -> None:
        self._path = path
        self._progress_path = path.with_name(f"{path.name}.castwell")
        self._table = table
        self._layout = layout_for(path, table, schema)
        self.progress = Progress(job)
        with _reporting_errors(path):
            if not path.exists():
                self._save_progress()
            elif not self._progress_path.exists():
                raise self._not_ours_error()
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
        with _reporting_errors(self._path):
            self._append(b"".join(map(self._layout.line, results)))

    def finish(self) -> None:
        """Check that the file, as it now is, has one result for each row."""
        with _reporting_errors(self._path):
            self._check_in_place()
            if self._digest_on_disk().hexdigest() != self.progress.digest:
                raise self._changed_error()
        if self.progress.rows != self._table.row_count:
            message = (
                f"{self._path} has {self.progress.rows} results for {self._table.row_count} rows"
            )
            raise click.ClickException(message)

    def close(self) -> None:
        self._file.close()

    def _resume(self, job: str) -> None:
        self._lock()
        self.progress = self._load_progress()
        self._digest = self._digest_on_disk()
        if self.progress.job != job or self._digest.hexdigest() != self.progress.digest:
            raise self._not_ours_error()
        self._check_rows()

        header = self._layout.header()
        is_header_missing = bool(header) and not self.progress.size
        is_finished = self.progress.rows == self._table.row_count and not is_header_missing
        if is_finished and os.fstat(self._file.fileno()).st_size > self.progress.size:
            raise self._not_ours_error()  # the job had no more to write, so someone else did

        if not self.progress.rows:  # nothing to keep, and the header may be of another reading
            self.progress = Progress(job)
            self._digest = hashlib.sha256()
            self._save_progress()
        self._file.truncate(self.progress.size)  # what a killed run wrote and did not get to count
        if not self.progress.size:
            self._append(header)

    def _lock(self) -> None:
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise click.ClickException(f"another job is writing {self._path}") from None

    def _load_progress(self) -> Progress:
        with _reporting_errors(self._progress_path):
            stored = self._progress_path.read_bytes()
        try:
            return msgspec.json.decode(stored, type=Progress)
        except msgspec.DecodeError:
            raise self._not_ours_error() from None

    def _check_rows(self) -> None:
        """The same bytes give other rows under another header, encoding or version of Castwell."""
        rows = self.progress.rows
        if not rows:
            return
        if rows > self._table.row_count or not self._layout.begins_with_rows(self._path, rows):
            raise click.ClickException(
                f"the results in {self._path} are not those of the first rows of "
                f"{self._table.source.path}, which was read differently when they were written; "
                f"{_MOVE_IT}"
            )

    def _digest_on_disk(self) -> hashlib._Hash:
        """Hash as much of the file as has been counted."""
        digest = hashlib.sha256()
        self._file.seek(0)
        while block := self._file.read(min(self.progress.size - self._file.tell(), _BLOCK_BYTES)):
            digest.update(block)
        return digest

    def _check_in_place(self) -> None:
        """Writes to a file that was deleted or replaced succeed, and go nowhere."""
        opened = os.fstat(self._file.fileno())
        if not self._path.exists() or not os.path.samestat(opened, self._path.stat()):
            raise self._changed_error()
        if opened.st_size != self.progress.size:
            raise self._changed_error()

    def _append(self, data: bytes) -> None:
        self._check_in_place()
        unwritten = memoryview(data)
        while unwritten:
            written_bytes = self._file.write(unwritten)
            unwritten = unwritten[written_bytes:]
        os.fsync(self._file.fileno())
        self._digest.update(data)
        self.progress.size += len(data)
        self.progress.digest = self._digest.hexdigest()
        self._save_progress()

    def _save_progress(self) -> None:
        fresh = self._progress_path.with_name(f"{self._progress_path.name}.new")
        with _reporting_errors(self._progress_path):
            fresh.write_bytes(msgspec.json.encode(self.progress))
            fresh.replace(self._progress_path)

    def _not_ours_error(self) -> click.ClickException:
        message = f"{self._path} exists and is not this job's own; {_MOVE_IT}"
        return click.ClickException(message)

    def _changed_error(self) -> click.ClickException:
        return click.ClickException(
            f"{self._path} was deleted, replaced or changed while the job ran, so it is not whole"
        )


@contextmanager
def _reporting_errors(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        advice = "once that is put right, the same command resumes"
        raise click.ClickException(f"cannot write {path}: {error.strerror}; {advice}") from None
