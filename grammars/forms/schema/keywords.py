"""Reads the keywords that speak of one value directly, as opposed to those that combine subschemas."""

from collections.abc import Iterator
from fractions import Fraction
from typing import Any

from castwell.grammars.constraint import ConstraintError
from castwell.grammars.forms.schema import formats
from castwell.grammars.forms.schema.document import ANY, NEVER, Document, Terms, conjoin
from castwell.grammars.forms.schema.numbers import INTEGERS, Numbers, exact
from castwell.grammars.forms.schema.shapes import (
    Arrays,
    Contains,
    KeyRule,
    Objects,
    Shape,
    Structure,
    Values,
    intersect,
)
from castwell.grammars.forms.schema.strings import Strings, surely

_TYPES = ("number", "string", "null", "boolean", "object", "array")


def own_shapes(document: Document, number: int) -> list[Shape]:
    schema = document.schemas[number]
    types = schema.get("type", _TYPES)
    shapes = []
    for name in [types] if isinstance(types, str) else types:
        structure: Structure | None
        checked = False
        match name:
            case "null":
                structure = Values.of(None)
            case "boolean":
                structure = Values.of(True, False)
            case "number" | "integer":
                structure = _numbers(schema, INTEGERS if name == "integer" else Numbers())
            case "string":
                structure = _strings(document, number)
                checked = schema.get("format") in formats.CHECKED
                checked |= "contentMediaType" in schema or "contentEncoding" in schema
            case "array":
                structure, checked = (
                    _arrays(document, schema),
                    schema.get("unevaluatedItems", True) is not True,
                )
            case _:
                structure, checked = (
                    _objects(document, number),
                    schema.get("unevaluatedProperties", True) is not True,
                )
        if structure:
            shapes.append(Shape(structure, (number,) if checked else ANY))
    return shapes


def constants(document: Document, values: list[Any]) -> Iterator[Shape]:
    if scalars := [value for value in values if not isinstance(value, list | dict)]:
        yield Shape(Values.of(*scalars))
    for value in values:
        if isinstance(value, list):
            yield Shape(
                Arrays(tuple(map(document.constant, value)), least=len(value), most=len(value))
            )
        elif isinstance(value, dict):
            named = {name: document.constant(inner) for name, inner in value.items()}
            yield Shape(Objects(named, frozenset(value), most=len(value), order=tuple(value)))


def _numbers(schema: dict[str, Any], numbers: Structure | None) -> Structure | None:
    for side, inclusive, exclusive in (
        ("low", "minimum", "exclusiveMinimum"),
        ("high", "maximum", "exclusiveMaximum"),
    ):
        for keyword in (inclusive, exclusive):
            if numbers and keyword in schema and not isinstance(schema[keyword], bool):
                bound: Any = exact(schema[keyword])
                excluded = (
                    keyword == exclusive or schema.get(exclusive) is True
                )  # draft 4 has a flag
                numbers = intersect(
                    numbers,
                    Numbers(**{side: bound}, excluded=frozenset[Fraction]([bound] * excluded)),
                )
    if numbers and "multipleOf" in schema:
        return intersect(numbers, Numbers(step=exact(schema["multipleOf"])))
    return numbers


def _sizes(schema: dict[str, Any], noun: str) -> tuple[int, int | None]:
    most = schema.get(f"max{noun}")
    return int(schema.get(f"min{noun}", 0)), None if most is None else int(most)


def _strings(document: Document, number: int) -> Structure | None:
    schema = document.schemas[number]
    patterns = (
        [(_pattern(document, number, "pattern", schema["pattern"]), True)]
        if "pattern" in schema
        else []
    )
    names = frozenset([schema.get("format", "")]).intersection(formats.PATTERNS)
    by_format = Strings(most=formats.MAX_LENGTHS.get(schema.get("format", "")), formats=names)
    return intersect(Strings(*_sizes(schema, "Length"), frozenset(patterns)), by_format)


def _pattern(document: Document, number: int, keyword: str, pattern: str) -> str:
    try:
        surely(pattern, True, "")
    except ConstraintError as error:
        raise type(error)(f"at {document.where(number)}/{keyword}: {error}") from None
    return pattern


def _arrays(document: Document, schema: dict[str, Any]) -> Arrays:
    prefix, rest = schema.get("prefixItems", []), schema.get("items", True)
    if isinstance(rest, list):
        prefix, rest = rest, schema.get("additionalItems", True)
    contains: tuple[Contains, ...] = ()
    if "contains" in schema:
        contains = (
            Contains(
                document.terms(schema["contains"]), *_sizes({"minContains": 1} | schema, "Contains")
            ),
        )
    unique = bool(schema.get("uniqueItems"))
    return Arrays(
        tuple(map(document.terms, prefix)),
        document.terms(rest),
        *_sizes(schema, "Items"),
        unique,
        contains,
    )


def _objects(document: Document, number: int) -> Objects:
    schema = document.schemas[number]
    by_pattern = tuple(
        (_pattern(document, number, "patternProperties", pattern), document.terms(inner))
        for pattern, inner in schema.get("patternProperties", {}).items()
    )
    rule = KeyRule(by_pattern, document.terms(schema.get("additionalProperties", True)))
    properties, required = schema.get("properties", {}), schema.get("required", [])
    named: dict[str, Terms] = {
        name: conjoin(document.terms(inner), rule.pattern_terms(name))
        for name, inner in properties.items()
    }
    named |= {name: rule.terms(name) for name in required if name not in named}
    others = schema.get("additionalProperties", schema.get("unevaluatedProperties", False))
    return Objects(
        named,
        frozenset(required),
        (rule,) if by_pattern or rule.otherwise else (),
        document.terms(schema.get("propertyNames", True)),
        *_sizes(schema, "Properties"),
        order=tuple(properties),
        lists_keys="properties" in schema or schema.get("unevaluatedProperties") is False,
        invites_keys=document.terms(others) != NEVER
        or schema.get("propertyNames", False) is not False,
    )
