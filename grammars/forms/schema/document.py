"""A caller's schema: its draft, its subschemas, what its references point to, and validators for them."""

from __future__ import annotations

import json
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any
from urllib.parse import quote

import jsonschema_rs
import msgspec
from referencing import Registry
from referencing import jsonschema as dialects
from referencing.exceptions import Unresolvable

from castwell.grammars import limits
from castwell.grammars.constraint import ConstraintError, TooComplexError
from castwell.grammars.forms.schema.openapi import respell

_URI = "urn:castwell:schema"
_DRAFTS: dict[str, tuple[int, Any, int]] = {
    "draft-04": (4, dialects.DRAFT4, jsonschema_rs.Draft4),
    "draft-06": (6, dialects.DRAFT6, jsonschema_rs.Draft6),
    "draft-07": (7, dialects.DRAFT7, jsonschema_rs.Draft7),
    "2019-09": (2019, dialects.DRAFT201909, jsonschema_rs.Draft201909),
    "2020-12": (2020, dialects.DRAFT202012, jsonschema_rs.Draft202012),
}
# The first and the last draft in which a keyword means something.
_LIFETIMES = {
    **dict.fromkeys(("const", "contains", "propertyNames"), (6, 2020)),
    **dict.fromkeys(("if", "then", "else"), (7, 2020)),
    **dict.fromkeys(("contentMediaType", "contentEncoding"), (6, 7)),
    **dict.fromkeys(
        ("dependentRequired", "dependentSchemas", "minContains", "maxContains"), (2019, 2020)
    ),
    **dict.fromkeys(("unevaluatedItems", "unevaluatedProperties"), (2019, 2020)),
    **dict.fromkeys(("prefixItems", "$dynamicRef"), (2020, 2020)),
    "$recursiveRef": (2019, 2019),
}
_SAME_VALUE = (
    "allOf",
    "anyOf",
    "oneOf",
    "not",
    "if",
    "then",
    "else",
    "dependentSchemas",
    "dependencies",
)
_INNER_VALUES = (
    "properties",
    "patternProperties",
    "additionalProperties",
    "unevaluatedProperties",
    "propertyNames",
)
_INNER_ITEMS = ("prefixItems", "items", "additionalItems", "unevaluatedItems", "contains")
_BY_NAME = (
    "properties",
    "patternProperties",
    "dependentSchemas",
    "dependencies",
    "$defs",
    "definitions",
)
REFERENCES = ("$ref", "$dynamicRef", "$recursiveRef")


@dataclass(frozen=True, slots=True)
class Not:
    terms: Terms


# What a value must meet: all of these. A number stands for the subschema with that number.
Terms = tuple[int | Not, ...]
ANY: Terms = ()
NEVER: Terms = (Not(ANY),)


def negate(terms: Terms) -> Terms:
    return terms[0].terms if len(terms) == 1 and isinstance(terms[0], Not) else (Not(terms),)


def conjoin(*parts: Terms) -> Terms:
    return tuple(dict.fromkeys(term for part in parts for term in part))


def escape_pointer(name: str | int) -> str:
    return str(name).replace("~", "~0").replace("/", "~1")


class Validators:
    """jsonschema-rs validators for a schema and its parts, built when first needed."""

    def __init__(self, root: Any, draft: int) -> None:
        self._root, self._draft = root, draft
        self.sources: dict[
            int, str | dict[str, Any]
        ] = {}  # a JSON Pointer, or a schema that stands alone
        self._built: dict[int | None, jsonschema_rs.Validator] = {}
        self._registry: jsonschema_rs.Registry | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_built": {}, "_registry": None}

    def whole(self) -> jsonschema_rs.Validator:
        if None not in self._built:
            self._built[None] = jsonschema_rs.validator_for(
                self._root, validate_formats=True, offline=True
            )
        return self._built[None]

    def hold(self, terms: Terms, value: Any) -> bool:
        return all(
            not self.hold(term.terms, value)
            if isinstance(term, Not)
            else self._part(term).is_valid(value)
            for term in terms
        )

    def _part(self, number: int) -> jsonschema_rs.Validator:
        if number not in self._built:
            source = self.sources[number]
            if source == "":
                return self.whole()
            self._registry = self._registry or jsonschema_rs.Registry(
                [(_URI, self._root)], self._draft, _never_fetch
            )
            schema = {"$ref": f"{_URI}#{quote(source)}"} if isinstance(source, str) else source
            self._built[number] = jsonschema_rs.validator_for(
                schema, validate_formats=True, registry=self._registry, offline=True
            )
        return self._built[number]


def _never_fetch(uri: str) -> Any:
    raise ValueError(f"{uri} is outside the schema")


class Document:
    def __init__(self, source: str) -> None:
        self._root = root = _decode(source)
        self._find_pointers()  # first of all for its limit on nesting
        declared = str(root.get("$schema")) if isinstance(root, dict) else ""
        name = next(
            (name for name in _DRAFTS if "json-schema.org/" in declared and name in declared), None
        )
        self._loose = name is None
        if self._loose and isinstance(root, dict):
            root.pop("$schema", None)
        self.draft, self._dialect, library_draft = _DRAFTS[name or "2020-12"]
        self.validators = Validators(root, library_draft)
        self.schemas: list[dict[str, Any]] = []  # without the keywords that this draft ignores
        self.targets: dict[tuple[int, str], Terms] = {}
        self.has_dynamic_scope = False
        self._numbers: dict[int, int] = {}
        self._originals: list[dict[str, Any]] = []
        try:
            self._find_subschemas()
        except (
            AttributeError,
            TypeError,
            ValueError,
        ):  # a malformed schema, which the validator describes best
            self._validate()
            raise
        pointers = self._find_pointers()
        self.validators.sources = {
            number: pointers[identity] for identity, number in self._numbers.items()
        }
        self._check_effort()
        self._validate()
        self.root = self.terms(root)

    def terms(self, schema: Any) -> Terms:
        return (
            (self._numbers[id(schema)],) if isinstance(schema, dict) else ANY if schema else NEVER
        )

    def constant(self, value: Any) -> Terms:
        """Add a subschema that allows only `value`."""
        self.validators.sources[len(self.schemas)] = schema = {"const": value}
        self.schemas.append(schema)
        return (len(self.schemas) - 1,)

    def where(self, number: int) -> str:
        source = self.validators.sources[number]
        return f"#{source}" if isinstance(source, str) else "a constant"

    def _find_pointers(self) -> dict[int, str]:
        pointers = {}
        pending: list[tuple[Any, str, int]] = (
            [] if isinstance(self._root, bool) else [(self._root, "", 0)]
        )
        while pending:
            value, pointer, depth = pending.pop()
            if depth > limits.NESTING:
                raise TooComplexError(f"the schema is nested more than {limits.NESTING} deep")
            pointers[id(value)] = pointer
            for key, inner in value.items() if isinstance(value, dict) else enumerate(value):
                if isinstance(inner, dict | list):
                    pending.append((inner, f"{pointer}/{escape_pointer(key)}", depth + 1))
        return pointers

    def _find_subschemas(self) -> None:
        resource = self._dialect.create_resource(self._root)
        registry = Registry().with_resource(_URI, resource)
        references = []
        pending = [(self._root, registry.resolver(_URI).in_subresource(resource))]
        while pending:
            while pending:
                schema, resolver = pending.pop()
                if isinstance(schema, dict) and id(schema) not in self._numbers:
                    number = self._add(schema)
                    keywords = (*_SAME_VALUE, *_INNER_VALUES, *_INNER_ITEMS, "$defs", "definitions")
                    for _, inner in _subschemas(schema, keywords):
                        pending.append(
                            (inner, resolver.in_subresource(self._dialect.create_resource(inner)))
                        )
                    references += [
                        (number, key, resolver) for key in REFERENCES if key in self.schemas[number]
                    ]
            # References go after the subschemas around them, which may be respelled, and may lead to new ones.
            found, references = references, []
            for number, keyword, resolver in found:
                pending += self._resolve(number, keyword, resolver)
        self.targets = {key: self.terms(target) for key, target in self.targets.items()}

    def _add(self, schema: dict[str, Any]) -> int:
        if self._loose:
            respell(schema)
        self._numbers[id(schema)] = len(self.schemas)
        self._originals.append(schema)
        known = {
            keyword: value
            for keyword, value in schema.items()
            if keyword not in _LIFETIMES
            or _LIFETIMES[keyword][0] <= self.draft <= _LIFETIMES[keyword][1]
        }
        self.schemas.append(
            {"$ref": schema["$ref"]} if self.draft <= 7 and "$ref" in schema else known
        )
        return len(self.schemas) - 1

    def _resolve(self, number: int, keyword: str, resolver: Any) -> list[tuple[Any, Any]]:
        reference = self.schemas[number][keyword]
        try:
            resolved = resolver.lookup(reference)
        except Unresolvable:
            where = self._find_pointers()[id(self._originals[number])]
            raise ConstraintError(
                f"invalid schema at #{where}/{keyword}: {reference!r} is not in the schema, and nothing is fetched"
            ) from None
        target = resolved.contents
        anchor = "$dynamicAnchor" if keyword == "$dynamicRef" else "$recursiveAnchor"
        if keyword != "$ref" and isinstance(target, dict) and anchor in target:
            rivals = [schema for schema in self._originals if schema.get(anchor) == target[anchor]]
            if (
                len(rivals) > 1
            ):  # the target depends on the path taken, so only the whole document can be judged
                self.has_dynamic_scope = target = True
        self.targets[number, keyword] = target
        return [(target, resolved.resolver)]

    def _validate(self) -> None:
        try:
            self.validators.whole()
        except jsonschema_rs.ValidationError as error:
            where = "".join(f"/{escape_pointer(step)}" for step in error.instance_path)
            raise ConstraintError(f"invalid schema at #{where}: {error.message[:300]}") from None

    def _check_effort(self) -> None:
        """Refuse what would make a validator loop, overflow its stack, or try exponentially many subschemas."""
        visits: dict[
            int, dict[object, int]
        ] = {}  # for the value itself (None), and for each value inside it
        open_numbers: set[int] = set()

        def count(number: int, chain: tuple[int, ...]) -> dict[object, int]:
            if number in chain:
                raise ConstraintError(
                    f"invalid schema at {self.where(number)}: its $ref leads straight back to it"
                )
            if len(open_numbers) > limits.NESTING * 4 or len(chain) > limits.NESTING:
                raise TooComplexError(
                    f"over {limits.NESTING} references follow one another at {self.where(number)}"
                )
            if number in visits or number in open_numbers:
                return visits.get(number, {})
            open_numbers.add(number)
            schema = self.schemas[number]
            same = [self.terms(inner) for _, inner in _subschemas(schema, _SAME_VALUE)]
            same += [self.targets[number, keyword] for keyword in REFERENCES if keyword in schema]
            totals: dict[object, int] = {None: 1}
            for term in (term for terms in same for term in terms):
                if isinstance(term, int):
                    for part, tries in count(term, (*chain, number)).items():
                        totals[part] = totals.get(part, 0) + tries
            for part, inner in _subschemas(schema, _INNER_VALUES + _INNER_ITEMS):
                totals[part] = totals.get(part, 0) + max(
                    count(self._numbers[id(inner)], ()).values(), default=0
                )
            if max(totals.values()) > limits.VALIDATION_VISITS:
                raise TooComplexError(
                    f"validating a value at {self.where(number)} may take over {limits.VALIDATION_VISITS:,} subschemas"
                )
            open_numbers.remove(number)
            visits[number] = totals
            return totals

        if self.schemas:
            count(0, ())


def _decode(source: str) -> Any:
    try:
        root = msgspec.json.decode(source)
    except msgspec.DecodeError as error:
        raise ConstraintError(f"the schema is not JSON: {error}") from None
    if not isinstance(root, dict | bool):
        raise ConstraintError(f"a schema is an object or a boolean, not {json.dumps(root)[:40]}")
    return root


def _subschemas(
    schema: dict[str, Any], keywords: tuple[str, ...]
) -> Iterator[tuple[object, dict[str, Any]]]:
    """Yield each subschema that is not a boolean, with a name for its position."""
    for keyword, value in schema.items():
        if keyword in keywords:
            by_name = keyword in _BY_NAME and isinstance(value, dict)
            for key, inner in (
                value.items()
                if by_name
                else enumerate(value if isinstance(value, list) else [value])
            ):
                if isinstance(inner, dict):
                    yield (keyword, key), inner
