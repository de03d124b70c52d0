"""Which kinds of value each node expects, of those that a model may spell in other ways."""

from functools import cache, lru_cache
from typing import get_args

from castwell.grammars.cursor import Expected, ValueKind
from castwell.grammars.forms.kinds import kinds_matched_by
from castwell.grammars.forms.literals_reader import LiteralsReader
from castwell.grammars.forms.schema.graph import ScalarVariant, Variant
from castwell.grammars.forms.schema.numbers import NumberReader
from castwell.grammars.forms.schema.strings import StringReader

_UNQUOTED = ("integer", "number")
EVERY_KIND: Expected = frozenset(
    (kind, "" if kind in _UNQUOTED else '"') for kind in get_args(ValueKind)
)


def find_expected(variants: list[Variant]) -> Expected:
    readers = [variant.reader for variant in variants if isinstance(variant, ScalarVariant)]
    strings = [_kinds_of(reader) for reader in readers if isinstance(reader, StringReader)]
    is_nullable = any(
        isinstance(reader, LiteralsReader) and reader.has(b"null") for reader in readers
    )
    is_special = bool(strings) and all(strings)  # any other string may stay as it is written

    quoted: list[ValueKind] = []
    if is_special:
        quoted = [kind for kinds in strings for kind in kinds]
    if strings and is_nullable:
        quoted.append("absent" if is_special else "null")
    kinds: set[tuple[ValueKind, str]] = {(kind, '"') for kind in quoted}
    for reader in readers:
        if isinstance(reader, NumberReader):
            kinds.add(("integer" if reader.numbers.is_integer else "number", ""))
    return _shared(frozenset(kinds))


@lru_cache(maxsize=16)
def _kinds_of(reader: StringReader) -> list[ValueKind]:
    return kinds_matched_by(reader.dfa)


@cache
def _shared(expected: Expected) -> Expected:
    """Thousands of nodes have the same few."""
    return expected
