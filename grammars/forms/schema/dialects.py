"""The versions of JSON Schema, the keywords that each has, and which keywords hold subschemas."""

import copy
from collections.abc import Iterator
from typing import Any, NamedTuple

import jsonschema_rs
from referencing import Resource, Specification
from referencing import jsonschema as specifications

Schema = dict[str, Any]

REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")
ANNOTATIONS = frozenset(
    {"title", "description", "default", "examples", "$comment"}
    | {"$schema", "$id", "$defs", "definitions"}
)
# Keywords whose subschemas apply to the value itself, and those whose apply to values inside it.
IN_PLACE_APPLICATORS = frozenset(
    {"allOf", "anyOf", "oneOf", "not", "if", "then", "else", "dependentSchemas", "dependencies"}
)
CHILD_APPLICATORS = frozenset(
    {"properties", "patternProperties", "additionalProperties", "unevaluatedProperties"}
    | {"propertyNames", "prefixItems", "items", "additionalItems", "unevaluatedItems", "contains"}
)
APPLICATORS = IN_PLACE_APPLICATORS | CHILD_APPLICATORS
SUBSCHEMA_KEYWORDS = APPLICATORS | {"$defs", "definitions"}
SUBSCHEMAS_BY_NAME = frozenset(
    {"properties", "patternProperties", "dependentSchemas", "dependencies", "$defs", "definitions"}
)

# The first and the last version in which a keyword means something.
_LIFETIMES = {
    **dict.fromkeys(("const", "contains", "propertyNames"), (6, 2020)),
    **dict.fromkeys(("if", "then", "else"), (7, 2020)),
    **dict.fromkeys(("contentMediaType", "contentEncoding"), (6, 7)),
    **dict.fromkeys(("dependentRequired", "dependentSchemas"), (2019, 2020)),
    **dict.fromkeys(("minContains", "maxContains"), (2019, 2020)),
    **dict.fromkeys(("unevaluatedItems", "unevaluatedProperties"), (2019, 2020)),
    **dict.fromkeys(("prefixItems", "$dynamicRef"), (2020, 2020)),
    "$recursiveRef": (2019, 2019),
}
_REF_SIBLINGS_SINCE = 2019  # earlier versions ignore the keywords beside a `$ref`


class Dialect(NamedTuple):
    version: int
    specification: Specification[Any]  # how `referencing` finds identifiers and anchors
    validator_id: int  # what jsonschema-rs calls it

    def create_resource(self, schema: Schema | bool) -> Resource[Any]:
        """The library's own walk fails on `dependencies` that mixes lists and subschemas."""
        specification: Any = self.specification  # its types hide that it can be copied
        ours: Specification[Any] = copy.replace(specification, subresources_of=all_subschemas)
        return ours.create_resource(schema)

    def effective_keywords(self, schema: Schema) -> Schema:
        """Return a copy of `schema` without the keywords that this dialect ignores."""
        if "$ref" in schema and self.version < _REF_SIBLINGS_SINCE:
            return {"$ref": schema["$ref"]}
        effective = dict(schema)
        for keyword in schema:
            if keyword in _LIFETIMES:
                first, last = _LIFETIMES[keyword]
                if not first <= self.version <= last:
                    del effective[keyword]
        return effective


_DIALECTS = {
    "draft-04": Dialect(4, specifications.DRAFT4, jsonschema_rs.Draft4),
    "draft-06": Dialect(6, specifications.DRAFT6, jsonschema_rs.Draft6),
    "draft-07": Dialect(7, specifications.DRAFT7, jsonschema_rs.Draft7),
    "2019-09": Dialect(2019, specifications.DRAFT201909, jsonschema_rs.Draft201909),
    "2020-12": Dialect(2020, specifications.DRAFT202012, jsonschema_rs.Draft202012),
}
DEFAULT_DIALECT = _DIALECTS["2020-12"]


def declared_dialect(root: Schema | bool) -> Dialect | None:
    if isinstance(root, bool):
        return None
    uri = str(root.get("$schema"))
    for name, dialect in _DIALECTS.items():
        if "json-schema.org/" in uri and name in uri:
            return dialect
    return None


def subschemas(schema: Schema, keywords: frozenset[str]) -> Iterator[tuple[object, Schema]]:
    """Yield each subschema under `keywords` that is not a boolean, with a label for where it is."""
    for keyword, value in schema.items():
        if keyword not in keywords:
            continue
        if keyword in SUBSCHEMAS_BY_NAME and isinstance(value, dict):
            by_key = value
        elif isinstance(value, list):
            by_key = dict(enumerate(value))
        else:
            by_key = {0: value}
        for key, inner in by_key.items():
            if isinstance(inner, dict):
                yield (keyword, key), inner


def all_subschemas(schema: Schema | bool) -> list[Schema]:
    if isinstance(schema, bool):
        return []
    return [inner for _, inner in subschemas(schema, SUBSCHEMA_KEYWORDS)]


def walk(outermost: object, seen: set[int]) -> Iterator[Schema]:
    """Yield each subschema whose `id` is new to `seen`. It may be changed before it is entered."""
    pending = [outermost]
    while pending:
        schema = pending.pop()
        if isinstance(schema, dict) and id(schema) not in seen:
            seen.add(id(schema))
            yield schema
            pending += all_subschemas(schema)
