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
                if not file.readline().startswith(b'{"input":' + msgspec.json.encode(row.cells)):
                    return False
        return True


class CsvLayout:
    def __init__(self, table: Table, schema: Any) -> None:
        self._table = table
        self._fields = _fields_of(schema)

    def header(self) -> bytes:
        return codecs.BOM_UTF8 + self._encoded(self._names())  # the mark tells Excel it is UTF-8

    def line(self, result: Result) -> bytes:
        values = [(result.value or {}).get(name) for name in self._fields] or [result.value]
        given = self._given(result.cells)
        return self._encoded([*given, *map(_cell, values), result.status, _cell(result.note)])

    def begins_with_rows(self, path: Path, count: int) -> bool:
        """Are the file's first `count` results those of the table's first rows?"""
        # A kill may have cut the last line inside a character.
        with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
            written = csv.reader(file, delimiter=self._table.separator)
            if next(written, []) != self._names():
                return False
            for row in islice(self._table, count):
                given = self._given(row.cells)
                if next(written, [])[: len(given)] != given:
                    return False
        return True

    def _names(self) -> list[str]:
        names = dict.fromkeys(self._table.columns)
        for field in [*(self._fields or ["value"]), "status", "note"]:
            name = field
            while name in names:
                name = f"result_{name}"
            names[name] = None
        return list(map(_cell, names))

    def _given(self, cells: dict[str, Any]) -> list[str]:
        given = [cells.get(name, "") for name in self._table.columns]
        if self._table.is_csv:  # a spreadsheet's own cells stay as they were
            return given
        return list(map(_cell, given))

    def _encoded(self, cells: Iterable[str]) -> bytes:
        line = io.StringIO()
        # All quoted, or a reader with another separator could find a formula inside a cell.
        csv.writer(line, delimiter=self._table.separator, quoting=csv.QUOTE_ALL).writerow(cells)
        return line.getvalue().encode()


def layout_for(path: Path, table: Table, schema: Any) -> JsonLinesLayout | CsvLayout:
    if has_json_name(path):
        return JsonLinesLayout(table)
    return CsvLayout(table, schema)


def _cell(value: Any) -> str:
    """An apostrophe keeps a spreadsheet from running text as a formula."""
    if not isinstance(value, str):
        return "" if value is None else json.dumps(value, ensure_ascii=False)
    return f"'{value}" if value.lstrip().startswith(_FORMULA_STARTS) else value


def _fields_of(schema: Any) -> list[str]:
    """Return the columns for a record, or none if it could have other keys and must go whole into one."""
    if not isinstance(schema, dict) or schema.get("type") != "object":
        return []
    plain = {
        "type",
        "properties",
        "required",
        "title",
        "description",
        "$defs",
        "definitions",
        "$schema",
        "$id",
    }
    listed = list(schema.get("properties") or ())
    closed = schema.get("additionalProperties", False) is False and set(schema) <= plain | {
        "additionalProperties"
    }
    return listed if closed and set(schema.get("required") or ()) <= set(listed) else []
