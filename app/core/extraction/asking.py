"""The schema that the model is given: an optional key becomes a required one that may be null.

Left to itself, a small model writes the first few keys and stops. Nulls that the caller's schema
does not allow are taken out again, and the record is then checked against that schema.
"""

from collections.abc import Iterator
from typing import Any

from castwell.grammars import limits
from castwell.grammars.forms.schema.marks import OPTIONAL_KEYWORD

_NULL = {"type": "null"}
_DESCRIPTION_CHARACTERS = 300
_DEFINITIONS = ("$defs", "definitions")
# Beside any of these, a key's being there has a meaning of its own.
_ABOUT_KEYS = frozenset(
    "$ref allOf anyOf oneOf not if const enum dependencies dependentRequired dependentSchemas "  # noqa: SIM905
    "minProperties maxProperties patternProperties propertyNames".split()
)
_REFUSING_NULL = frozenset(["$ref", "allOf", "anyOf", "oneOf", "not", "if", "const", "enum"])


def ask_every_key(root: Any) -> bool:
    """Change the schema in place. Return whether there was anything to change."""
    schemas = list(_subschemas(root))
    if any(map(_refers_into_a_property, schemas)):
        return False
    has_changed = False
    for schema in schemas:
        properties = schema.get("properties")
        required = schema.get("required", [])
        if not (isinstance(properties, dict) and isinstance(required, list)):
            continue
        listed = {name for name in required if isinstance(name, str)}
        optional = [name for name in properties if name not in listed]
        if optional and _ABOUT_KEYS.isdisjoint(schema):
            properties |= {name: _or_null(properties[name]) for name in optional}
            schema["required"] = required + optional
            has_changed = True
    return has_changed


def field_descriptions(root: Any) -> dict[str, str]:
    """A key stands for its field, wherever the schema has it."""
    return {
        key: field["description"][:_DESCRIPTION_CHARACTERS]
        for schema in _subschemas(root)
        if isinstance(schema.get("properties"), dict)
        for key, field in schema["properties"].items()
        if isinstance(field, dict) and isinstance(field.get("description"), str)
    }


def _subschemas(schema: Any, depth: int = 0) -> Iterator[dict[str, Any]]:
    """Yield those that describe a value or a branch of one, and none that is a condition."""
    if not isinstance(schema, dict) or depth > limits.NESTING:
        return
    yield schema
    inner = [schema.get("items"), schema.get("additionalProperties")]
    for keyword in ("properties", *_DEFINITIONS):
        if isinstance(schema.get(keyword), dict):
            inner += schema[keyword].values()
    for keyword in ("anyOf", "oneOf", "allOf", "prefixItems"):
        if isinstance(schema.get(keyword), list):
            inner += schema[keyword]
    for subschema in inner:
        yield from _subschemas(subschema, depth + 1)


def _refers_into_a_property(schema: dict[str, Any]) -> bool:
    return "/properties/" in str(schema.get("$ref"))


def _or_null(schema: Any) -> Any:
    """It keeps its shape where it can, as decimals are recognised by that."""
    if not isinstance(schema, dict):
        return {"anyOf": [schema, _NULL], OPTIONAL_KEYWORD: True}
    types = schema.get("type", [])
    types = types if isinstance(types, list) else [types]
    others = _REFUSING_NULL.intersection(schema)
    if types and not others:
        if "null" in types:
            return schema
        return schema | {"type": [*types, "null"], OPTIONAL_KEYWORD: True}
    if not types and others == {"anyOf"} and isinstance(schema["anyOf"], list):
        if _NULL in schema["anyOf"]:
            return schema
        return schema | {"anyOf": [*schema["anyOf"], _NULL], OPTIONAL_KEYWORD: True}
    return {"anyOf": [schema, _NULL], OPTIONAL_KEYWORD: True}
