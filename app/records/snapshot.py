"""A private copy of the input. A pipe can be read only once, and a file can change under a job."""

import csv
import hashlib
import io
import os
import stat
import tempfile
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import IO, NamedTuple

import click

from castwell.app.documents.kinds import binary_kind

_MAX_CELL_CHARACTERS = 1 << 30
_BLOCK_BYTES = 1 << 20

csv.field_size_limit(_MAX_CELL_CHARACTERS)


class CsvRow(NamedTuple):
    """A row of CSV, with the lines on which it begins and ends, counted from 1."""

    line: int
    last_line: int
    cells: list[str]

    def is_empty(self) -> bool:
        return not any(map(str.strip, self.cells))


class Lines:
    """Each read starts again from the top, so only one can be under way at a time."""

    def __init__(self, path: Path, text: IO[str]) -> None:
        self.path = path
        self._text = text

    def lines(self) -> Iterator[str]:
        self._text.seek(0)
        first = self._text.readline().removeprefix("\ufeff")
        if first:
            yield first
        while line := self._text.readline():
            yield line

    def csv_rows(self, separator: str, first_line: int, strict: bool = True) -> Iterator[CsvRow]:
        """Read CSV from `first_line` on, so that a stray quote above it does no harm."""
        lines = islice(self.lines(), first_line - 1, None)
        return parse_csv(lines, separator, first_line, strict)


class Snapshot(Lines):
    def __init__(self, path: Path, encoding: str) -> None:
        try:
            "".encode(encoding)
        except LookupError, UnicodeError:
            message = f"{encoding} is not a known text encoding"
            raise click.BadParameter(message, param_hint="--encoding") from None
        self.content = _copy(path)
        self.size = self.content.tell()
        self.kind = binary_kind(self.content)
        super().__init__(path, io.TextIOWrapper(self.content, encoding=encoding, newline=""))

    def close(self) -> None:
        self._text.close()

    def size_with_digest(self, wanted: str, prefix: bytes) -> int | None:
        """Return how many of the first bytes have this digest, if whole lines of them do."""
        digest = hashlib.sha256(prefix)
        self.content.seek(0)
        for line in self.content:
            text = line.rstrip(b"\r\n")
            for piece, rest in ((text, len(line) - len(text)), (line[len(text) :], 0)):
                digest.update(piece)
                if digest.hexdigest() == wanted:
                    return self.content.tell() - rest
        return None


def parse_csv(
    lines: Iterator[str], separator: str, first_line: int, strict: bool
) -> Iterator[CsvRow]:
    """`first_line` is the number, in the file, of the first of `lines`."""
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=strict)
    line = first_line
    try:
        for cells in reader:
            last_line = first_line - 1 + reader.line_num
            yield CsvRow(line, last_line, cells)
            line = last_line + 1
    except csv.Error:
        raise csv.Error(f"line {line}: a quote is not closed at the end of its cell") from None


def _copy(path: Path) -> io.BufferedRandom:
    try:
        copy = tempfile.TemporaryFile()  # noqa: SIM115 (it has no name, so a kill leaves nothing)
        try:
            for block in _blocks(path):
                copy.write(block)
            copy.flush()
        except BaseException:
            with suppress(OSError):  # closing tries the failed write again
                copy.close()
            raise
    except OSError as error:
        trouble = f"cannot write a temporary copy of {path}: {error.strerror}"
        raise click.ClickException(f"{trouble}; set TMPDIR to a folder with room for it") from None
    return copy


def _blocks(path: Path) -> Iterator[bytes]:
    try:
        with path.open("rb") as file:
            before = _version(file)
            while block := file.read(_BLOCK_BYTES):
                yield block
            if _version(file) != before:
                raise click.ClickException(f"{path} changed while it was being read")
    except OSError as error:
        raise click.ClickException(f"cannot read {path}: {error.strerror}") from None


def _version(file: IO[bytes]) -> tuple[int, int] | None:
    """Return something that changes when the file does, or None for a pipe."""
    status = os.fstat(file.fileno())
    if not stat.S_ISREG(status.st_mode):
        return None
    return status.st_size, status.st_mtime_ns
