"""The columns of a table of results, and the cells that a result has in them."""

from collections.abc import Iterator
from datetime import date
from typing import Any, NamedTuple

from castwell.app.core.outline import resolve
from castwell.app.records.rows import Input, Result, single_confidences

# With any other keyword, an object may have keys that `properties` does not list.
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
_ANNOTATIONS = {"default", "examples", "x-quote"}
_MAX_DEPTH = 8
_MAX_FIELDS = 5000


class _Field(NamedTuple):
    path: tuple[str, ...]  # the keys that lead to it; none for the whole record
    schema: Any


class Columns:
    """The input's columns, the record's fields or else one `value`, and then the outcome."""

    def __init__(self, rows: Input, schema: Any, extras: list[str], is_dotted: bool) -> None:
        """`extras` may be `confidence` and `sources`. With `is_dotted`, objects are spread out."""
        self.inputs = rows.columns
        self._extras = extras
        self._fields = [_Field((key,), None) for key in _keys_of(schema)] or [_Field((), schema)]
        if is_dotted:
            self._fields = list(_dotted(schema, schema, ()))

        names = dict.fromkeys(self.inputs)  # an ordered set
        fields = [".".join(field.path) or "value" for field in self._fields]
        for column in [*fields, "status", "note", *extras]:
            name = column
            while name in names:
                name = f"result_{name}"
            names[name] = None
        self.names = list(names)
        self.status_index = len(self.inputs) + len(fields)

        self.date_types = dict(rows.date_columns)  # by name
        self.json_types: dict[str, Any] = {}  # by name, for a column that has no values
        for name, field in zip(self.names[len(self.inputs) :], self._fields, strict=False):
            if isinstance(field.schema, dict):
                self.json_types[name] = field.schema.get("type")
                if field.schema.get("format") == "date":
                    self.date_types[name] = date

    def input_cells(self, cells: dict[str, Any]) -> list[Any]:
        return [cells.get(name) for name in self.inputs]

    def outcome_cells(self, result: Result) -> list[Any]:
        cells = [_value_at(result.value, field.path) for field in self._fields]
        cells += [result.status, result.note]
        if "confidence" in self._extras:
            # Sorting by the lowest brings up the rows to check.
            cells.append(min(single_confidences(result).values(), default=None))
        if "sources" in self._extras:
            cells.append(result.sources or None)
        return cells


def _value_at(value: Any, path: tuple[str, ...]) -> Any:
    for key in path:
        value = value.get(key) if isinstance(value, dict) else None
    return value


def field_paths(schema: Any) -> list[tuple[str, ...]]:
    """Return the keys that lead to each field that gets a column."""
    return [field.path for field in _dotted(schema, schema, ())]


def _keys_of(schema: Any) -> list[str]:
    """Return an object's keys, or none if it could have others and must go whole into a cell."""
    if not isinstance(schema, dict) or schema.get("type") != "object":
        return []
    keys = list(schema.get("properties") or ())
    if schema.get("additionalProperties", False) is not False:
        return []
    if not _SIMPLE_KEYWORDS.issuperset(schema):
        return []
    return keys if set(schema.get("required") or ()).issubset(keys) else []


def _dotted(root: Any, schema: Any, path: tuple[str, ...], width: int = 1) -> Iterator[_Field]:
    """`width` is how many fields there would be if all were like this one."""
    schema = _without_null(root, schema)
    keys = _keys_of(schema)
    if not keys or len(path) >= _MAX_DEPTH or width * len(keys) > _MAX_FIELDS:
        yield _Field(path, schema)
        return
    for key in keys:
        yield from _dotted(root, schema["properties"][key], (*path, key), width * len(keys))


def _without_null(root: Any, schema: Any) -> Any:
    """Return what a value is if it is not null, as far as that is one plain schema."""
    for _ in range(_MAX_DEPTH):
        if not isinstance(schema, dict):
            break
        schema = {key: each for key, each in schema.items() if key not in _ANNOTATIONS}
        if isinstance(schema.get("type"), list):
            types = [name for name in schema["type"] if name != "null"]
            schema["type"] = types[0] if len(types) == 1 else types
        if "properties" in schema:
            break
        branches = [each for each in schema.get("anyOf", []) if each != {"type": "null"}]
        inner = branches[0] if len(branches) == 1 else resolve(root, schema.get("$ref"))
        if inner is None:
            break
        schema = inner
    return schema
