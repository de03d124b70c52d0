"""The spellings that one prompt offers, for each kind of value."""

import re
from decimal import Decimal
from functools import cached_property

from castwell.grammars.cursor import Cursor, Expected, Form, ValueKind
from castwell.grammars.values.amounts import FoundAmounts, Meanings, find_amounts
from castwell.grammars.values.cursor import SettledCursor
from castwell.grammars.values.moments import Moments, MomentSource
from castwell.grammars.values.source import Meaning, Source, TableSource, Texts

_NULL_WORD = re.compile(r"\bnull\b", re.IGNORECASE)
_CENTS = re.compile(r"(?:C|(?<![A-Za-z])c)ents?(?![a-z])|[Pp]ence\b|[Mm]inor.?[Uu]nit|smallest")
_NULL_SPELLINGS = ("null", "Null", "NULL")
# These may be real strings, but are never a date or a decimal.
_ABSENT_SPELLINGS = ("", "N/A", "n/a", "None", "none", "Unknown", "unknown", "Not specified")
_NULL: Meaning[Texts] = Meaning(((b"null",),))
_GROUP_DIGITS = 3


class Spellings:
    def __init__(
        self,
        instructions: list[str],
        inputs: list[str],
        locale: str | None,
        wants_cents: bool = False,
    ) -> None:
        """Both lists are the caller's texts. An instruction that speaks of null states none.

        With `wants_cents`, 725 for 7,25 is no slip.
        """
        self._wants_cents = wants_cents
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
            case "integer" | "number" | "decimal":
                return self._amounts_source(kind, quote)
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
    def _amounts(self) -> list[FoundAmounts]:
        return [find_amounts(text, self._locale) for text in self._texts]

    def _amounts_source(self, kind: ValueKind, quote: str) -> Source | None:
        amounts: Meanings = {}
        wants_cents = self._wants_cents or any(map(speaks_of_cents, self._texts))
        if kind != "integer" and not wants_cents:  # an integer is often a count of cents
            for found in self._amounts:
                amounts |= found.slips
        for found in self._amounts:
            amounts |= found.spellings

        meanings = {}
        for spelling, meaning in amounts.items():
            # Before a JSON number, the engine's mask leaves out any other character anyway.
            if kind == "decimal" or spelling[0] in "-0123456789":
                texts = [_decimal_texts(value, quote) for value in meaning.values]
                meanings[f"{quote}{spelling}{quote}".encode()] = meaning.with_values(texts)
        return TableSource(meanings) if meanings else None


def speaks_of_cents(text: str) -> bool:
    return _CENTS.search(text) is not None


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
