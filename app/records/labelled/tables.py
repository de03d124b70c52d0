"""Makes records of a table that has a column for each field."""

from typing import Any

import click

from castwell.app.core.learning.places import FieldPath, Place
from castwell.app.records.columns import field_paths
from castwell.app.records.labelled.cells import CellReader
from castwell.app.records.prompt_template import column_key
from castwell.app.records.reading import Table
from castwell.app.records.rows import Row

_OUTCOMES = ("status", "note", "confidence", "sources")  # the columns that a job adds


class TableLabels:
    def __init__(self, table: Table, rows: list[Row], schema: Any, locale: str | None) -> None:
        self._root = Place.of(schema)
        self._status_columns = _namesakes(table, "status")[-1:]
        self._columns: dict[FieldPath, str] = {}
        for path in field_paths(schema):
            own_path, name = _find_column(table, path)
            self._columns[own_path] = name
        self._readers = {
            path: CellReader(self._root.at(path), [row.cells.get(name) for row in rows], locale)
            for path, name in self._columns.items()
        }

    def status_if_empty(self, row: Row) -> Any:
        """Return the status that a job gave a row, unless someone has filled its fields in."""
        if any(row.cells.get(name) not in (None, "") for name in self._columns.values()):
            return None
        return next(map(row.cells.get, self._status_columns), None)

    def record(self, row: Row) -> Any:
        return self._value(self._root, row)

    def _value(self, place: Place, row: Row) -> Any:
        if place.path in self._columns:
            return self._readers[place.path].read(row.cells.get(self._columns[place.path]))
        schema = place.objects[0]
        members = {key: self._value(place.member(key), row) for key in schema["properties"]}
        if place.path and all(member is None for member in members.values()):
            return None
        record = {}
        for key, member in members.items():
            inner = place.member(key)
            if member is not None or inner.allows_null:
                record[key] = member
            elif key in schema.get("required", ()):
                record[key] = _empty(inner)
        return record


def _empty(place: Place) -> Any:
    """Return what an empty cell means where there must be a value."""
    if place.objects:
        required = place.objects[0].get("required", ())
        return {key: _empty(place.member(key)) for key in required}
    if place.allows_null:
        return None
    if "array" in place.types:
        return []
    return "" if "string" in place.types else None


def _namesakes(table: Table, name: str) -> list[str]:
    """A job puts `result_` before a name that is taken: by the input, and then by a field."""
    by_key = {column_key(each): each for each in table.columns}
    keys = (column_key("result_" * count + name) for count in range(3))
    return [by_key[key] for key in keys if key in by_key]


def _find_column(table: Table, path: FieldPath) -> tuple[FieldPath, str]:
    """An object may be whole in one column."""
    for length in range(len(path), 0, -1) if path else [0]:
        name = ".".join(path[:length]) or "value"
        columns = _namesakes(table, name)
        if name in _OUTCOMES and len(columns) > 1:
            columns.pop()
        if columns:
            return path[:length], columns[-1]
    missing = ".".join(path) or "value"
    message = f"{table.path} has no column for the field `{missing}`"
    raise click.ClickException(f"{message}; it has {', '.join(table.columns)}")
