"""Slips that generators of schemas make in every dialect, and that have just one reading."""

import re
from urllib.parse import quote, unquote

from castwell.grammars.forms.schema.dialects import REFERENCES, SUBSCHEMAS_BY_NAME, Schema
from castwell.grammars.forms.schema.pointers import child_pointer
from castwell.grammars.syntax.regex_spelling import respell_for_validator

_NULL_IS_A_VALUE = ("const", "default")
_URI_KEYWORDS = (*REFERENCES, "$id", "id")
_URI_PUNCTUATION = "/:@!$&'()*+,;=?%"
_LONE_PERCENT = re.compile("%(?![0-9a-fA-F]{2})")
_DEFINITION = re.compile(r"#/(definitions|\$defs)/(.*)", re.DOTALL)


def repair(schema: Schema, root: Schema) -> None:
    """Rewrite one subschema, in place."""
    for keyword, value in list(schema.items()):
        if value is None and keyword not in _NULL_IS_A_VALUE:
            del schema[keyword]
        elif keyword in SUBSCHEMAS_BY_NAME and isinstance(value, dict):
            value |= {name: True for name, inner in value.items() if inner is None}
        elif keyword in _URI_KEYWORDS and isinstance(value, str):
            schema[keyword] = _as_uri(value, root)


def _as_uri(reference: str, root: Schema) -> str:
    """Generators paste a type's name into a reference as it is, as in `#/$defs/Box<string>`."""
    if _is_bare_name(reference, root):
        _, keyword, name = reference.split("/", 2)
        return "#" + quote(child_pointer(f"/{keyword}", name), safe="/$")
    parts = _LONE_PERCENT.sub("%25", reference).split("#", 1)
    return "#".join(quote(part, safe=_URI_PUNCTUATION) for part in parts)


def _is_bare_name(reference: str, root: Schema) -> bool:
    """Whether it ends in a definition's name, whose `/`, `~` or `%` is no part of a pointer."""
    match = _DEFINITION.fullmatch(reference)
    if match is None:
        return False
    keyword, name = match.groups()
    definitions = root.get(keyword)
    if not isinstance(definitions, dict) or name not in definitions:
        return False
    first_step = unquote(name).split("/")[0].replace("~1", "/").replace("~0", "~")
    return first_step not in definitions  # if it is, the reference is a proper one


def respell_patterns(schema: Schema) -> None:
    """jsonschema-rs refuses or misreads some spellings that ECMA-262 allows, such as `id{d}`."""
    if isinstance(schema.get("pattern"), str):
        schema["pattern"] = respell_for_validator(schema["pattern"], is_ecma=True)
    by_pattern = schema.get("patternProperties")
    if not isinstance(by_pattern, dict):
        return
    patterns = [respell_for_validator(pattern, is_ecma=True) for pattern in by_pattern]
    if len(set(patterns)) == len(patterns):  # or two spellings of one would lose a subschema
        schema["patternProperties"] = dict(zip(patterns, by_pattern.values(), strict=True))
