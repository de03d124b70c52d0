"""Finds the annotations that bear on extraction, for each node."""

from castwell.grammars.forms.schema.dialects import Schema
from castwell.grammars.forms.schema.document import Document
from castwell.grammars.forms.schema.graph import Mark
from castwell.grammars.forms.schema.terms import Terms

OPTIONAL_KEYWORD = "x-castwell-optional"  # null stands here for a key that is left out

_MAX_SUBSCHEMAS = 32  # for one node


def has_marks(document: Document) -> bool:
    return any(map(_own_marks, document.schemas))


def find_marks(document: Document, terms: Terms) -> frozenset[Mark]:
    return frozenset(mark for schema in _applied(document, terms) for mark in _own_marks(schema))


def _own_marks(schema: Schema) -> list[Mark]:
    marks: list[Mark] = []
    if schema.get("x-quote") is False:
        marks.append("free")
    if "format" in schema:
        marks.append("format")
    if schema.get(OPTIONAL_KEYWORD) is True:
        marks.append("optional")
    return marks


def _applied(document: Document, terms: Terms) -> list[Schema]:
    """Return the subschemas that are about the value itself, through references and branches."""
    pending = list(terms)
    found: dict[int, Schema] = {}
    while pending and len(found) < _MAX_SUBSCHEMAS:
        number = pending.pop()
        if not isinstance(number, int) or number in found:
            continue
        schema = document.schemas[number]
        found[number] = schema
        if "$ref" in schema:
            pending += document.target(number, "$ref")
        for keyword in ("anyOf", "oneOf", "allOf"):
            for branch in schema.get(keyword, [])[:_MAX_SUBSCHEMAS]:
                pending += document.terms(branch)
    return list(found.values())
