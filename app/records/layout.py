"""How results look in CSV and in JSON Lines, the two formats that can be appended to."""

import codecs
import csv
import io
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import msgspec

from castwell.app.records.columns import Columns
from castwell.app.records.rows import Input, Result, as_text

_FORMULA_STARTS = ("=", "+", "-", "@")


class Stored(NamedTuple):
    """A result that has been read back."""

    identity: bytes  # of its row
    status: str
    size: int  # in bytes


class _Head(msgspec.Struct):
    input: msgspec.Raw
    status: str


class JsonLinesLayout:
    def header(self) -> bytes:
        return b""

    def line(self, result: Result) -> bytes:
        return msgspec.json.encode(result) + b"\n"

    def identity(self, cells: dict[str, Any]) -> bytes:
        return msgspec.json.encode(cells)

    def read(self, lines: Iterable[bytes]) -> Iterator[Stored]:
        for line in lines:
            head = msgspec.json.decode(line, type=_Head)
            yield Stored(bytes(head.input), head.status, len(line))


class CsvLayout:
    def __init__(self, rows: Input, columns: Columns) -> None:
        self._rows = rows
        self._columns = columns

    def header(self) -> bytes:
        # The mark tells Excel that the file is in UTF-8.
        return codecs.BOM_UTF8 + self._encode(map(_as_cell, self._columns.names))

    def line(self, result: Result) -> bytes:
        outcome = map(_as_cell, self._columns.outcome_cells(result))
        return self._encode([*self._input_cells(result.cells), *outcome])

    def identity(self, cells: dict[str, Any]) -> bytes:
        return msgspec.json.encode(self._input_cells(cells))

    def read(self, lines: Iterable[bytes]) -> Iterator[Stored]:
        """`lines` begin after the header."""
        sizes = []

        def decoded() -> Iterator[str]:
            for line in lines:
                sizes.append(len(line))
                yield line.decode()

        for cells in csv.reader(decoded(), delimiter=self._rows.separator):
            identity = msgspec.json.encode(cells[: len(self._columns.inputs)])
            yield Stored(identity, cells[self._columns.status_index], sum(sizes))
            sizes.clear()

    def _input_cells(self, cells: dict[str, Any]) -> list[str]:
        values = self._columns.input_cells(cells)
        if self._rows.is_csv:  # a spreadsheet's own cells stay as they were
            return [value or "" for value in values]
        return list(map(_as_cell, values))

    def _encode(self, cells: Iterable[str]) -> bytes:
        line = io.StringIO()
        # All quoted, or a reader with another separator could find a formula inside a cell.
        csv.writer(line, delimiter=self._rows.separator, quoting=csv.QUOTE_ALL).writerow(cells)
        return line.getvalue().encode()


Layout = JsonLinesLayout | CsvLayout


def _as_cell(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, str) and value.lstrip().startswith(_FORMULA_STARTS):
        return f"'{value}"  # the apostrophe keeps a spreadsheet from running it
    return as_text(value)


def unescaped(cell: str) -> str:
    """Take away the apostrophe that `_as_cell` puts before a formula."""
    rest = cell.removeprefix("'")
    return rest if rest.lstrip().startswith(_FORMULA_STARTS) else cell
