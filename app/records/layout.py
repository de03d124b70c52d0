"""How results look in CSV and in JSON Lines."""

import codecs
import csv
import io
import json
from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from castwell.app.records.formats import has_json_name
from castwell.app.records.reading import Table

_FORMULA_STARTS = ("=", "+", "-", "@")
# With any other keyword at its root, a schema may allow keys that `properties` does not list.
_SIMPLE_KEYWORDS = {
    "type",
    "properties",
    "required",
    "additionalProperties",
    "title",
    "description",
    "$defs",
    "definitions",
    "$schema",
    "$id",
}


class Result(NamedTuple):
    cells: dict[str, Any]
    status: str  # ok, closed, failed or bad
    value: Any = None
    note: str | None = None


class JsonLinesLayout:
    def __init__(self, table: Table) -> None:
        self._table = table

    def header(self) -> bytes:
        return b""

    def line(self, result: Result) -> bytes:
        line = {
            "input": result.cells,
            "value": result.value,
            "status": result.status,
            "note": result.note,
        }
        return msgspec.json.encode(line) + b"\n"

    def begins_with_rows(self, path: Path, count: int) -> bool:
        """Are the file's first `count` results those of the table's first rows?"""
        with path.open("rb") as file:
            for row in islice(self._table, count):
                expected_start = b'{"input":' + msgspec.json.encode(row.cells)
                if not file.readline().startswith(expected_start):
                    return False
        return True


class CsvLayout:
    """The input's columns, the record's fields or else one `value`, `status` and `note`."""

    def __init__(self, table: Table, schema: Any) -> None:
        self._table = table
        self._fields = _fields_of(schema)

    def header(self) -> bytes:
        # The mark tells Excel that the file is in UTF-8.
        return codecs.BOM_UTF8 + self._encode(self._column_names())

    def line(self, result: Result) -> bytes:
        if self._fields:
            record = result.value or {}
            values = [record.get(name) for name in self._fields]
        else:
            values = [result.value]
        outcome = [*map(_as_cell, values), result.status, _as_cell(result.note)]
        return self._encode(self._input_cells(result.cells) + outcome)

    def begins_with_rows(self, path: Path, count: int) -> bool:
        """Are the file's first `count` results those of the table's first rows?"""
        # A kill may have cut the last line inside a character.
        with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
            written = csv.reader(file, delimiter=self._table.separator)
            if next(written, []) != self._column_names():
                return False
            for row in islice(self._table, count):
                expected = self._input_cells(row.cells)
                cells = next(written, [])
                if cells[: len(expected)] != expected:
                    return False
        return True

    def _column_names(self) -> list[str]:
        names = dict.fromkeys(self._table.columns)  # an ordered set
        value_columns = self._fields or ["value"]
        for column in [*value_columns, "status", "note"]:
            name = column
            while name in names:
                name = f"result_{name}"
            names[name] = None
        return list(map(_as_cell, names))

    def _input_cells(self, cells: dict[str, Any]) -> list[str]:
        values = [cells.get(name, "") for name in self._table.columns]
        if self._table.is_csv:  # a spreadsheet's own cells stay as they were
            return values
        return list(map(_as_cell, values))

    def _encode(self, cells: Iterable[str]) -> bytes:
        line = io.StringIO()
        # All quoted, or a reader with another separator could find a formula inside a cell.
        csv.writer(line, delimiter=self._table.separator, quoting=csv.QUOTE_ALL).writerow(cells)
        return line.getvalue().encode()


def layout_for(path: Path, table: Table, schema: Any) -> JsonLinesLayout | CsvLayout:
    if has_json_name(path):
        return JsonLinesLayout(table)
    return CsvLayout(table, schema)


def _as_cell(value: Any) -> str:
    if value is None:
        return ""
    if not isinstance(value, str):
        return json.dumps(value, ensure_ascii=False)
    if value.lstrip().startswith(_FORMULA_STARTS):
        return f"'{value}"  # the apostrophe keeps a spreadsheet from running it
    return value


def _fields_of(schema: Any) -> list[str]:
    """Return a record's columns, or none if it could have other keys and must go whole into one."""
    if not isinstance(schema, dict) or schema.get("type") != "object":
        return []
    fields = list(schema.get("properties") or ())
    if schema.get("additionalProperties", False) is not False:
        return []
    if not _SIMPLE_KEYWORDS.issuperset(schema):
        return []
    required = set(schema.get("required") or ())
    if not required.issubset(fields):
        return []
    return fields
