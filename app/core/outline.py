"""Writes a JSON Schema as a list of its fields, from which small models answer better.

The outline only informs the model. It may pass over what it cannot read, as the constraint is
compiled from the schema itself.
"""

import json
import sys
from typing import Any
from urllib.parse import unquote

import msgspec

_TYPES = ("string", "integer", "number", "boolean", "null", "array", "object")
_MAX_REFERENCE = 1024  # characters
_BRANCHES = ("anyOf", "oneOf", "allOf")
_LIMITS = (
    "format",
    "pattern",
    "minimum",
    "exclusiveMinimum",
    "maximum",
    "exclusiveMaximum",
    "multipleOf",
    "minLength",
    "maxLength",
    "minItems",
    "maxItems",
    "uniqueItems",
    "default",
    "examples",
)
_MAX_DEPTH = 16
_MAX_SUBSCHEMAS = 20_000
_MIN_SUBSCHEMAS = 500
_BYTES_PER_SUBSCHEMA = 256  # a long value counts as so many


def outline(source: str, max_characters: int) -> str | None:
    """Return None if the source is no JSON, which compiling will report."""
    try:
        root = msgspec.json.decode(source)
    except msgspec.DecodeError, RecursionError:
        return None
    return _Outliner(root, max_characters, _MAX_SUBSCHEMAS).write_answer()


def outline_fields(schemas: list[Any]) -> list[str]:
    """Return the list alone for each, as for tools' parameters. They share one limit of work."""
    max_subschemas = max(_MAX_SUBSCHEMAS // len(schemas), _MIN_SUBSCHEMAS)
    return [_Outliner(schema, sys.maxsize, max_subschemas).write_fields() for schema in schemas]


class _Value:
    """What a subschema says of one value, with its references and branches merged."""

    def __init__(self) -> None:
        self.types: dict[str, None] = {}  # in order, as are the next two
        self.notes: dict[str, None] = {}
        self.descriptions: dict[str, None] = {}
        self.objects: list[dict[str, Any]] = []  # subschemas whose fields are listed under it

    def summary(self, is_required: bool = True) -> str:
        """A required string is the usual field, and gets no words."""
        notes = list(self.notes)
        if self.types.keys() - {"string"}:
            notes.insert(0, " or ".join(self.types))
        if not is_required:
            notes.append("optional")
        return f" ({', '.join(notes)})" if notes else ""


class _Outliner:
    def __init__(self, root: Any, max_characters: int, max_subschemas: int) -> None:
        self._root = root
        self._characters_left = max_characters
        self._subschemas_left = max_subschemas
        self._lines: list[str] = []
        self._constants: set[str] = set()
        self._enums_read: set[int] = set()  # by id
        self._listed_under: dict[int, str] = {}  # by the id of an object's subschema

    def write_answer(self) -> str:
        value = self._read(self._root)
        for description in value.descriptions:
            self._add_line(f"{description}\n")
        summary = "" if value.types.keys() == {"object"} else value.summary()
        ending = " with these fields:" if value.objects else "."
        self._add_line(f"Answer in JSON{summary}{ending}")
        return self._finish(value)

    def write_fields(self) -> str:
        return self._finish(self._read(self._root))

    def _finish(self, value: _Value) -> str:
        self._list_objects(value, "the whole", depth=0)
        # Beside its field, a list of constants makes a small model take the first of them.
        if self._constants:
            self._add_line(f"Terms that may come up: {', '.join(sorted(self._constants))}.")
        return "\n".join(self._lines)

    def _add_line(self, line: str) -> None:
        if len(line) <= self._characters_left:
            self._lines.append(line)
            self._characters_left -= len(line) + 1

    def _list_objects(self, value: _Value, name: str, depth: int) -> None:
        indent = "  " * depth
        for index, schema in enumerate(value.objects):
            if index:
                self._add_line(f"{indent}Or:")
            if id(schema) in self._listed_under:
                self._add_line(f"{indent}- the same fields as in {self._listed_under[id(schema)]}")
            elif depth < _MAX_DEPTH:
                self._listed_under[id(schema)] = name[:_MAX_REFERENCE]
                self._list_fields(schema, depth)

    def _list_fields(self, schema: dict[str, Any], depth: int) -> None:
        required = {name for name in _list(schema.get("required")) if isinstance(name, str)}
        for name, subschema in schema["properties"].items():
            if self._subschemas_left <= 0:
                return
            value = self._read(subschema)
            line = f"{'  ' * depth}- {name}{value.summary(name in required)}"
            if value.descriptions:
                line += f": {' '.join(value.descriptions)}"
            self._add_line(line)
            self._list_objects(value, name, depth + 1)

    def _read(self, schema: Any) -> _Value:
        value = _Value()
        self._merge(value, schema, prefix="", merged=set(), depth=0)
        return value

    def _merge(self, value: _Value, schema: Any, prefix: str, merged: set[int], depth: int) -> None:
        """`prefix` goes before the names of types: the fields of items are listed as an array's."""
        self._subschemas_left -= 1
        is_spent = depth > _MAX_DEPTH or self._subschemas_left < 0
        if is_spent or not isinstance(schema, dict) or id(schema) in merged:
            return
        merged.add(id(schema))
        self._read_keywords(value, schema, prefix)

        inner = [resolve(self._root, schema.get("$ref"))]
        for keyword in _BRANCHES:
            inner += _list(schema.get(keyword))[: max(self._subschemas_left, 0)]
        for subschema in inner:
            self._merge(value, subschema, prefix, merged, depth + 1)
        if "items" in schema or "prefixItems" in schema:
            items = [*_list(schema.get("prefixItems")), *_list(schema.get("items"))]
            for subschema in items[: max(self._subschemas_left, 0)]:
                self._merge(value, subschema, f"{prefix}array of ", merged, depth + 1)
            if any(name.startswith(f"{prefix}array of ") for name in value.types):
                value.types.pop(f"{prefix}array", None)

    def _read_keywords(self, value: _Value, schema: dict[str, Any], prefix: str) -> None:
        stated = _list(schema.get("type"))[: len(_TYPES)]
        for name in stated:
            if name in _TYPES:
                value.types[f"{prefix}{name}"] = None
        description = schema.get("description")
        if isinstance(description, str) and self._spend_on(description):
            value.descriptions[description.strip()] = None
        if isinstance(schema.get("properties"), dict) and schema["properties"]:
            value.objects.append(schema)
        for keyword in _LIMITS:
            if schema.get(keyword) is not None and self._spend_on(schema[keyword]):
                value.notes[f"{keyword} {_spelled(schema[keyword])}"] = None
        if "const" in schema and self._spend_on(schema["const"]):
            value.notes[f"always {_spelled(schema['const'])}"] = None
        constants = schema.get("enum")
        if isinstance(constants, list) and id(constants) not in self._enums_read:
            self._enums_read.add(id(constants))
            self._constants.update(_spelled(each) for each in constants if each is not None)

    def _spend_on(self, value: Any) -> bool:
        """A large value that many fields refer to must not be spelled again for each."""
        self._subschemas_left -= len(msgspec.json.encode(value)) // _BYTES_PER_SUBSCHEMA
        return self._subschemas_left > 0


def resolve(root: Any, reference: Any) -> Any:
    """Follow a JSON Pointer within the document, as nearly all references are."""
    if not isinstance(reference, str) or not reference.startswith("#"):
        return None
    target = root
    for step in unquote(reference[:_MAX_REFERENCE]).split("/")[1:]:
        if not isinstance(target, dict):
            return None
        target = target.get(step.replace("~1", "/").replace("~0", "~"))
    return target


def _list(value: Any) -> list[Any]:
    if value is None:
        return []
    return value if isinstance(value, list) else [value]


def _spelled(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)
