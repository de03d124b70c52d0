"""Recognises the schemas of decimals, whose strings a client parses although no keyword says so."""

from castwell.grammars.forms.schema.alternatives import Alternatives
from castwell.grammars.forms.schema.dialects import Schema
from castwell.grammars.forms.schema.document import Document
from castwell.grammars.forms.schema.strings import Strings
from castwell.grammars.forms.schema.terms import Terms

_DECIMALS = Strings(patterns=frozenset([(r"^-?[0-9]+(\.[0-9]+)?$", True)]))
_STRING = {"type": "string"}
_NULL = {"type": "null"}
_MAX_REFERENCES = 8


def narrow_decimals(document: Document, terms: Terms, alternatives: Alternatives) -> Alternatives:
    """This comes after rewriting, as a narrower subschema would make its negation wider."""
    schema = next(filter(_is_decimal, _schemas(document, terms)), None)
    if schema is None:
        return alternatives
    # Bounds are given for the number alone, so no string could be held to them.
    has_bounds = "anyOf" in schema and len(schema["anyOf"][0]) > 1
    narrowed = []
    for alternative in alternatives:
        if alternative.values != Strings():
            narrowed.append(alternative)
        elif not has_bounds:
            narrowed.append(alternative._replace(values=_DECIMALS))
    return narrowed


def _schemas(document: Document, terms: Terms) -> list[Schema]:
    numbers = [term for term in terms if isinstance(term, int)]
    for number in numbers:  # grows as references are followed
        if "$ref" in document.schemas[number] and len(numbers) < len(terms) + _MAX_REFERENCES:
            numbers += [term for term in document.target(number, "$ref") if isinstance(term, int)]
    return [document.schemas[number] for number in numbers]


def _is_decimal(schema: Schema) -> bool:
    """msgspec names the format. pydantic gives a number, a plain string and perhaps null."""
    if schema.get("format") == "decimal":
        return "anyOf" not in schema
    match schema.get("anyOf"):
        case [{"type": "number"}, *others]:
            return others in ([_STRING], [_STRING, _NULL])
    return False
