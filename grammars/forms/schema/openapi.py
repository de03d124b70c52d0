"""Spellings from OpenAPI 3.0 and older drafts, which turn up in schemas that name no draft."""

from typing import Any

_NULL_HIDERS = ("$ref", "allOf", "anyOf", "oneOf", "const")


def respell(schema: dict[str, Any]) -> None:
    """Rewrite one subschema, in place, as draft 2020-12 would say it."""
    for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if isinstance(schema.get(exclusive), bool) and schema.pop(exclusive) and bound in schema:
            schema[exclusive] = schema.pop(bound)
    if isinstance(schema.get("items"), list):
        schema["prefixItems"] = schema.pop("items")
        if "additionalItems" in schema:
            schema["items"] = schema.pop("additionalItems")
    if schema.get("nullable") is True:
        types = [schema["type"]] if isinstance(schema.get("type"), str) else schema.get("type")
        if isinstance(types, list) and "null" not in types:
            schema["type"] = [*types, "null"]
        if isinstance(schema.get("enum"), list) and None not in schema["enum"]:
            schema["enum"].append(None)
        if hidden := {
            keyword: schema.pop(keyword) for keyword in _NULL_HIDERS if keyword in schema
        }:
            schema["anyOf"] = [hidden, {"type": "null"}]
