"""Writes results in order, in a way that survives a kill."""

import csv
import fcntl
import hashlib
import io
import json
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import click
import msgspec

from app.batch.formats import has_json_name
from app.batch.reading import Table

_FORMULA_STARTS = ("=", "+", "-", "@")


class Result(NamedTuple):
    cells: dict[str, Any]
    status: str  # ok, closed, failed or bad
    value: Any = None
    note: str | None = None


class Progress(msgspec.Struct):
    """Kept beside the output. It shows that the output is this job's own, and how much of it is whole."""

    job: str
    rows: int = 0
    marked: int = 0
    size: int = 0
    digest: str = hashlib.sha256().hexdigest()


def _cell(value: Any) -> str:
    """An apostrophe keeps a spreadsheet from running text as a formula."""
    if not isinstance(value, str):
        return "" if value is None else json.dumps(value, ensure_ascii=False)
    return f"'{value}" if value.lstrip().startswith(_FORMULA_STARTS) else value


class Output:
    def __init__(self, path: Path, job: str, table: Table, schema: Any, source_is_csv: bool) -> None:
        self._as_csv, self._table, self._source_is_csv = not has_json_name(path), table, source_is_csv
        self._state = path.with_name(f"{path.name}.castwell")
        self._fields = _fields_of(schema)
        self._digest = hashlib.sha256()
        not_ours = click.ClickException(f"{path} exists and is not this job's own; move it, or give another --output")
        self.progress = Progress(job)
        if path.exists():
            try:
                self.progress = msgspec.json.decode(self._state.read_bytes(), type=Progress)
            except (OSError, msgspec.DecodeError):
                raise not_ours from None
        else:
            self._save()
        self._file = path.open("a+b")
        try:
            fcntl.flock(self._file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise click.ClickException(f"another job is writing {path}") from None
        self._file.seek(0)
        while block := self._file.read(min(self.progress.size - self._file.tell(), 1 << 20)):
            self._digest.update(block)
        if self.progress.job != job or self._digest.hexdigest() != self.progress.digest:
            raise not_ours
        if self.progress.rows < table.count:
            self._file.truncate(self.progress.size)  # what a killed run wrote and did not get to count
        if self._as_csv and not self.progress.size:
            header = list(table.columns)
            for name in [*(self._fields or ["value"]), "status", "note"]:
                while name in header:
                    name = f"result_{name}"  # noqa: PLW2901
                header.append(name)
            self._append(b"\xef\xbb\xbf" + self._csv_line(map(_cell, header)))  # the mark tells Excel that it is UTF-8

    def write(self, results: list[Result]) -> None:
        self.progress.rows += len(results)
        self.progress.marked += sum(result.status != "ok" for result in results)
        self._append(b"".join(map(self._line, results)))

    def _line(self, result: Result) -> bytes:
        if not self._as_csv:
            line = {"input": result.cells, "value": result.value, "status": result.status, "note": result.note}
            return msgspec.json.encode(line) + b"\n"
        given = [result.cells.get(name, "") for name in self._table.columns]
        values = [(result.value or {}).get(name) for name in self._fields] or [result.value]
        given = given if self._source_is_csv else list(map(_cell, given))  # a spreadsheet's own cells stay as they were
        return self._csv_line([*given, *map(_cell, values), result.status, _cell(result.note)])

    def _csv_line(self, cells: Iterable[str]) -> bytes:
        line = io.StringIO()  # all quoted, or a reader with another separator could find a formula inside a cell
        csv.writer(line, delimiter=self._table.separator, quoting=csv.QUOTE_ALL).writerow(cells)
        return line.getvalue().encode()

    def _append(self, data: bytes) -> None:
        self._file.write(data)
        self._file.flush()
        os.fsync(self._file.fileno())
        self._digest.update(data)
        self.progress.size, self.progress.digest = self.progress.size + len(data), self._digest.hexdigest()
        self._save()

    def _save(self) -> None:
        fresh = self._state.with_name(f"{self._state.name}.new")
        fresh.write_bytes(msgspec.json.encode(self.progress))
        fresh.replace(self._state)


def _fields_of(schema: Any) -> list[str]:
    """Return the columns for a record, or none if it could have other keys and must go whole into one."""
    if not isinstance(schema, dict) or schema.get("type") != "object":
        return []
    plain = {"type", "properties", "required", "title", "description", "$defs", "definitions", "$schema", "$id"}
    listed = list(schema.get("properties") or ())
    closed = schema.get("additionalProperties", False) is False and set(schema) <= plain | {"additionalProperties"}
    return listed if closed and set(schema.get("required") or ()) <= set(listed) else []
