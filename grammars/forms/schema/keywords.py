"""Reads the keywords that restrict one type of value, as opposed to combining subschemas."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from castwell.grammars.constraint import ConstraintError
from castwell.grammars.forms.schema import formats
from castwell.grammars.forms.schema.alternatives import Alternative, Alternatives
from castwell.grammars.forms.schema.dialects import Schema
from castwell.grammars.forms.schema.document import Document
from castwell.grammars.forms.schema.numbers import INTEGERS, Numbers, exact, inner_bound
from castwell.grammars.forms.schema.strings import Patterns, Strings, surely_matches
from castwell.grammars.forms.schema.terms import NEVER, conjoin
from castwell.grammars.forms.schema.value_sets import (
    Arrays,
    Constants,
    Contains,
    KeyRule,
    Objects,
    ValueSet,
    intersect,
)
from castwell.grammars.syntax.regex import parse_regex

_ALL_TYPES = ("number", "string", "null", "boolean", "object", "array")


def own_alternatives(document: Document, number: int) -> Alternatives:
    """Return an alternative for each type that a subschema allows."""
    schema = document.schemas[number]
    type_names = schema.get("type", _ALL_TYPES)
    if isinstance(type_names, str):
        type_names = [type_names]
    alternatives = []
    for type_name in type_names:
        values = _values_of_type(document, number, type_name)
        if values is None:
            continue
        if _needs_check(schema, values):
            alternatives.append(Alternative(values, checks=(number,)))
        else:
            alternatives.append(Alternative(values))
    return alternatives


def constant_alternatives(document: Document, values: list[Any]) -> Alternatives:
    """Return alternatives that allow just `values`."""
    alternatives = []
    scalars = [value for value in values if not isinstance(value, list | dict)]
    if scalars:
        alternatives.append(Alternative(Constants.of(*scalars)))
    for value in values:
        if isinstance(value, list):
            items = tuple(map(document.add_constant, value))
            arrays = Arrays(items, min_size=len(value), max_size=len(value))
            alternatives.append(Alternative(arrays))
        elif isinstance(value, dict):
            named = {name: document.add_constant(inner) for name, inner in value.items()}
            objects = Objects(named, frozenset(value), max_size=len(value), order=tuple(value))
            alternatives.append(Alternative(objects))
    return alternatives


def _values_of_type(document: Document, number: int, type_name: str) -> ValueSet | None:
    schema = document.schemas[number]
    match type_name:
        case "null":
            return Constants.of(None)
        case "boolean":
            return Constants.of(True, False)
        case "number":
            return _numbers(schema, Numbers())
        case "integer":
            return _numbers(schema, INTEGERS)
        case "string":
            return _strings(document, number)
        case "array":
            return _arrays(document, schema)
    return _objects(document, number)


def _needs_check(schema: Schema, values: ValueSet) -> bool:
    """Whether the subschema has a keyword for this type that only the validator enforces."""
    match values:
        case Strings():
            has_content = "contentMediaType" in schema or "contentEncoding" in schema
            return has_content or schema.get("format") in formats.CHECKED
        case Arrays():
            return schema.get("unevaluatedItems", True) is not True
        case Objects():
            return schema.get("unevaluatedProperties", True) is not True
    return False


def _numbers(schema: Schema, numbers: ValueSet) -> ValueSet | None:
    for restriction in _number_restrictions(schema):
        narrowed = intersect(numbers, restriction)
        if narrowed is None:
            return None
        numbers = narrowed
    return numbers


def _number_restrictions(schema: Schema) -> Iterator[Numbers]:
    for inclusive, exclusive in (("minimum", "exclusiveMinimum"), ("maximum", "exclusiveMaximum")):
        for keyword in (inclusive, exclusive):
            if keyword not in schema or isinstance(schema[keyword], bool):
                continue
            is_exclusive = keyword == exclusive or schema.get(exclusive) is True  # as in draft 4
            bound, is_exclusive = inner_bound(schema[keyword], is_exclusive, inclusive == "minimum")
            excluded = [bound] if is_exclusive else []
            if inclusive == "minimum":
                yield Numbers(minimum=bound, excluded=frozenset(excluded))
            else:
                yield Numbers(maximum=bound, excluded=frozenset(excluded))
    if "multipleOf" in schema:
        yield Numbers(multiple_of=exact(schema["multipleOf"]))


def _count_bounds(schema: Schema, noun: str, default_min: int = 0) -> tuple[int, int | None]:
    """Read a pair of keywords such as `minItems` and `maxItems`."""
    min_count = int(schema.get(f"min{noun}", default_min))
    max_count = schema.get(f"max{noun}")
    if max_count is None:
        return min_count, None
    return min_count, int(max_count)


def _strings(document: Document, number: int) -> ValueSet | None:
    schema = document.schemas[number]
    patterns: Patterns = frozenset()
    if "pattern" in schema:
        _check_pattern(document, number, "pattern", schema["pattern"])
        patterns = frozenset([(schema["pattern"], True)])
    name = schema.get("format", "")
    by_format = Strings()
    if name in formats.PATTERNS:
        by_format = Strings(max_size=formats.MAX_LENGTHS.get(name), formats=frozenset([name]))
    min_size, max_size = _count_bounds(schema, "Length")
    return intersect(Strings(min_size, max_size, patterns), by_format)


def check_patterns(document: Document) -> None:
    """Refuse a pattern that cannot be enforced now, and not when some text first comes near it."""
    checked: set[str] = set()
    for number in document.in_use:
        schema = document.schemas[number]
        patterns = dict.fromkeys(schema.get("patternProperties", ()), "patternProperties")
        if "pattern" in schema and "string" in schema.get("type", "string"):
            patterns[schema["pattern"]] = "pattern"
        for pattern in patterns.keys() - checked:
            with _placing_errors(document, number, patterns[pattern]):
                parse_regex(pattern, is_ecma=True)
            checked.add(pattern)


def _check_pattern(document: Document, number: int, keyword: str, pattern: str) -> None:
    """Compile a pattern while an error can still say where it is."""
    with _placing_errors(document, number, keyword):
        surely_matches(pattern, "")


@contextmanager
def _placing_errors(document: Document, number: int, keyword: str) -> Iterator[None]:
    try:
        yield
    except ConstraintError as error:
        raise type(error)(f"at {document.where(number)}/{keyword}: {error}") from None


def _arrays(document: Document, schema: Schema) -> Arrays:
    prefix = schema.get("prefixItems", [])
    rest = schema.get("items", True)
    if isinstance(rest, list):  # as dialects before 2020-12 say it
        prefix = rest
        rest = schema.get("additionalItems", True)
    contains: tuple[Contains, ...] = ()
    if "contains" in schema:
        min_count, max_count = _count_bounds(schema, "Contains", default_min=1)
        contains = (Contains(document.terms(schema["contains"]), min_count, max_count),)
    min_size, max_size = _count_bounds(schema, "Items")
    return Arrays(
        prefix=tuple(map(document.terms, prefix)),
        rest=document.terms(rest),
        min_size=min_size,
        max_size=max_size,
        is_unique=bool(schema.get("uniqueItems")),
        contains=contains,
    )


def _objects(document: Document, number: int) -> Objects:
    schema = document.schemas[number]
    by_pattern = []
    for pattern, inner in schema.get("patternProperties", {}).items():
        _check_pattern(document, number, "patternProperties", pattern)
        by_pattern.append((pattern, document.terms(inner)))
    rule = KeyRule(tuple(by_pattern), document.terms(schema.get("additionalProperties", True)))
    rules: tuple[KeyRule, ...] = ()
    if rule.by_pattern or rule.otherwise:
        rules = (rule,)

    properties = schema.get("properties", {})
    required = schema.get("required", [])
    named = {}
    for name, inner in properties.items():
        named[name] = conjoin(document.terms(inner), rule.pattern_terms(name))
    for name in required:
        if name not in named:
            named[name] = rule.terms(name)

    unevaluated: Schema | bool = schema.get("unevaluatedProperties", False)
    other_values = schema.get("additionalProperties", unevaluated)
    describes_other_keys = schema.get("propertyNames", False) is not False
    min_size, max_size = _count_bounds(schema, "Properties")
    return Objects(
        named=named,
        required=frozenset(required),
        rules=rules,
        key_terms=document.terms(schema.get("propertyNames", True)),
        min_size=min_size,
        max_size=max_size,
        order=tuple(properties),
        has_key_list="properties" in schema or schema.get("unevaluatedProperties") is False,
        is_open=document.terms(other_values) != NEVER or describes_other_keys,
    )
