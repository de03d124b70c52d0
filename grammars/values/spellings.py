"""The spellings that one prompt offers, for each kind of value."""

import re
from decimal import Decimal
from functools import cached_property

from castwell.grammars.cursor import Cursor, Expected, Form, ValueKind
from castwell.grammars.values.amounts import find_amounts
from castwell.grammars.values.cursor import SettledCursor
from castwell.grammars.values.moments import Moments, MomentSource
from castwell.grammars.values.source import Meaning, Source, TableSource, Texts

_NULL_WORD = re.compile(r"\bnull\b", re.IGNORECASE)
_NULL_SPELLINGS = ("null", "Null", "NULL")
# These may be real strings, but are never a date or a decimal.
_ABSENT_SPELLINGS = ("", "N/A", "n/a", "None", "none", "Unknown", "unknown", "Not specified")
_NULL: Meaning[Texts] = Meaning(((b"null",),))
_GROUP_DIGITS = 3


class Spellings:
    def __init__(self, instructions: list[str], inputs: list[str], locale: str | None) -> None:
        """Both lists are the caller's texts. An instruction that speaks of null states none."""
        self._inputs = inputs
        self._texts = instructions + inputs
        self._locale = locale
        self._sources: dict[Expected, tuple[Source, ...]] = {}
        self._made: dict[tuple[ValueKind, str], Source | None] = {}

    def prepare(self, form: Form) -> bool:
        """Read the texts now, rather than in a step. Return whether the form can use any."""
        found = [self.sources(expected) for expected in form.all_expected()]
        return any(found)

    def wrap(self, start: Cursor) -> Cursor:
        return SettledCursor(start, self.sources)

    def sources(self, expected: Expected) -> tuple[Source, ...]:
        if expected not in self._sources:
            for key in expected:
                if key not in self._made:
                    self._made[key] = self._source(*key)
            self._sources[expected] = tuple(filter(None, map(self._made.get, sorted(expected))))
        return self._sources[expected]

    def _source(self, kind: ValueKind, quote: str) -> Source | None:
        match kind:
            case "number":
                # Before a JSON number, the engine's mask leaves out all else anyway.
                return self._amounts_source("", first_characters="-0123456789")
            case "decimal":
                return self._amounts_source(quote)
            case "null":
                if any(map(_NULL_WORD.search, self._inputs)):
                    return None
                return _nulls_source(_NULL_SPELLINGS)
            case "absent":
                return _nulls_source(_NULL_SPELLINGS + _ABSENT_SPELLINGS)
        return MomentSource(self._moments, kind, quote)

    @cached_property
    def _moments(self) -> Moments:
        return Moments(self._texts, self._locale)

    @cached_property
    def _amounts(self) -> dict[str, Meaning[Decimal]]:
        amounts: dict[str, Meaning[Decimal]] = {}
        for text in self._texts:
            amounts |= find_amounts(text, self._locale)
        return amounts

    def _amounts_source(self, quote: str, first_characters: str | None = None) -> Source | None:
        meanings = {}
        for spelling, meaning in self._amounts.items():
            if first_characters is None or spelling[0] in first_characters:
                texts = [_decimal_texts(value, quote) for value in meaning.values]
                meanings[f"{quote}{spelling}{quote}".encode()] = meaning.with_values(texts)
        return TableSource(meanings) if meanings else None


def _nulls_source(spellings: tuple[str, ...]) -> Source:
    return TableSource({f'"{spelling}"'.encode(): _NULL for spelling in spellings})


def _decimal_texts(value: Decimal, quote: str) -> Texts:
    """An integer may be spelled `1,250.00`. But `1.000` is a thousand, where it is an integer."""
    text = f"{value:f}"
    whole, _, decimals = text.partition(".")
    texts = [text]
    if decimals and not int(decimals) and len(decimals) != _GROUP_DIGITS:
        texts.append(whole)
    elif not decimals:
        texts.append(f"{whole}.00")  # for a pattern that asks for cents
    return tuple(f"{quote}{each}{quote}".encode() for each in texts)
