"""Spellings from OpenAPI 3.0 and older dialects, which turn up in schemas that name no dialect."""

from castwell.grammars.forms.schema.dialects import Schema

_MAY_REFUSE_NULL = ("$ref", "allOf", "anyOf", "oneOf", "const")


def respell(schema: Schema) -> None:
    """Rewrite one subschema, in place, as JSON Schema 2020-12 would say it."""
    for bound, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        if isinstance(schema.get(exclusive), bool):
            is_exclusive = schema.pop(exclusive)
            if is_exclusive and bound in schema:
                schema[exclusive] = schema.pop(bound)
    if isinstance(schema.get("items"), list):
        schema["prefixItems"] = schema.pop("items")
        if "additionalItems" in schema:
            schema["items"] = schema.pop("additionalItems")
    if schema.get("nullable") is True:
        _allow_null(schema)


def _allow_null(schema: Schema) -> None:
    types = schema.get("type")
    if isinstance(types, str):
        types = [types]
    if isinstance(types, list) and "null" not in types:
        schema["type"] = [*types, "null"]
    if isinstance(schema.get("enum"), list) and None not in schema["enum"]:
        schema["enum"].append(None)
    not_null = {keyword: schema.pop(keyword) for keyword in _MAY_REFUSE_NULL if keyword in schema}
    if not_null:
        schema["anyOf"] = [not_null, {"type": "null"}]
