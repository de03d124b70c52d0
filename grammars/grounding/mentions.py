"""Finds where a document states a value, in whatever spelling."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from decimal import Decimal, InvalidOperation
from functools import cached_property
from typing import NamedTuple

from castwell.grammars.cursor import ValueKind
from castwell.grammars.grounding.stretches import MAX_PLACES, Place, Stretches
from castwell.grammars.grounding.words import (
    STEM_LETTERS,
    WORD,
    are_alike,
    stem,
    stems,
    telling_stems,
)
from castwell.grammars.values.amounts import amounts_by_place
from castwell.grammars.values.dates import Dates
from castwell.grammars.values.times import times_by_place

_MOMENT = re.compile(r"(?P<date>\d{4}-\d\d-\d\d)?(?:[T ]?(?P<clock>\d\d:\d\d)[\d:.Z+-]*)?")
_DOTTED_YEAR = re.compile(r"(?<=\d\.\d\d\.)\d{4}\b")  # the whole is no amount
_SCHEME = re.compile(r"https?://|mailto:|tel:")
_LONGEST_IDENTIFIER = 2000
_MAX_MOMENT_GAP = 40  # characters between a date and its time
_SCALE = re.compile(r"\s?(%|(?:per ?cent|k|thousand|m|mn|mio|million|bn?|billion)\b)", re.I)
_POWERS = {"%": -2, "p": -2, "k": 3, "t": 3, "m": 6, "b": 9}  # by a scale's first letter
_SPELLED_LANGUAGES = ("de", "en", "es", "fr", "it", "nl", "pt")


class _Word(NamedTuple):
    stem: str
    start: int
    end: int


class Mentions:
    def __init__(
        self, document: str, locale: str | None, kinds: set[ValueKind], wants_cents: bool = False
    ) -> None:
        """`kinds` are those that will be looked for. With `wants_cents`, 7,25 also states 725."""
        self._wants_cents = wants_cents
        self.document = document
        self.stretches = Stretches(document)
        self._words = [_Word(stem(word[0]), *word.span()) for word in WORD.finditer(document)]
        self._indexes_by_start = defaultdict[str, list[int]](list)
        for index, word in enumerate(self._words):
            self._indexes_by_start[word.stem[:STEM_LETTERS]].append(index)

        self._locale = locale
        # These are read now, rather than in a step.
        if kinds & {"integer", "number", "decimal"}:
            _ = self.number_spellings
        if "date" in kinds or "date-time" in kinds:
            self.date_spellings(with_iso=True)

    @cached_property
    def _numbers(self) -> dict[Decimal, list[Place]]:
        years = [(year.span(), Decimal(year[0])) for year in _DOTTED_YEAR.finditer(self.document)]
        in_words = self._spelled_numbers(self._locale)
        return _grouped([*self._amounts(self._locale), *years, *in_words])

    @cached_property
    def _dates(self) -> dict[str, list[Place]]:
        by_place = Dates(self.document, self._locale).by_place
        return _grouped(
            (place, day.isoformat()) for place in sorted(by_place) for day in by_place[place].values
        )

    @cached_property
    def _clocks(self) -> dict[str, list[Place]]:
        times = times_by_place(self.document)
        return _grouped((place, f"{time.hour:02}:{time.minute:02}") for place, time in times)

    @cached_property
    def number_spellings(self) -> dict[str, list[Place]]:
        """Each number as the document spells it, and as JSON does."""
        pairs = []
        for number, places in self._numbers.items():
            spellings = {f"{number:f}", f"{number.normalize():f}"}
            if number == number.to_integral_value():
                spellings.add(f"{number:.1f}")
            for place in places:
                pairs += [(place, each) for each in {*spellings, self.text_at(place)}]
        return _grouped(pairs)

    def date_spellings(self, with_iso: bool) -> dict[str, list[Place]]:
        places = [place for places in self._dates.values() for place in places]
        as_written = _grouped((place, self.text_at(place)) for place in places)
        return as_written | self._dates if with_iso else as_written

    def text_at(self, place: Place) -> str:
        return " ".join(self.document[slice(*place)].split())

    def _amounts(self, locale: str | None) -> Iterator[tuple[Place, Decimal]]:
        for (start, end), meaning in amounts_by_place(self.document, locale):
            scale = _SCALE.match(self.document, end)
            for number in dict.fromkeys(map(Decimal.copy_abs, meaning.values)):
                yield (start, end), number
                if self._wants_cents:
                    yield (start, end), number * 100
                if scale:
                    yield (start, scale.end()), number.scaleb(_POWERS[scale[1][0].lower()])

    def _spelled_numbers(self, locale: str | None) -> Iterator[tuple[Place, Decimal]]:
        from text_to_num import find_numbers

        tokens = [_Token(match) for match in re.finditer(r"[\w-]+|\S", self.document)]
        for language in dict.fromkeys(["en", (locale or "en")[:2]]):
            if language not in _SPELLED_LANGUAGES:
                continue
            for found in find_numbers(tokens, language, threshold=0):
                place = tokens[found.start].match.start(), tokens[found.end - 1].match.end()
                yield place, Decimal(str(found.value))

    def of_number(self, text: str) -> list[Place]:
        try:
            return self._numbers.get(Decimal(text).copy_abs(), [])[:MAX_PLACES]
        except InvalidOperation, TypeError:
            return []

    def of_formatted(self, value: str) -> list[Place]:
        """Find a date, a time, a decimal, or an identifier whose marks and case may differ."""
        moment = _MOMENT.fullmatch(value)
        places = self._of_moment(*moment.groups()) if moment else self.of_number(value)
        return places or self.of_identifier(value)

    def _of_moment(self, day: str | None, clock: str | None) -> list[Place]:
        days = self._dates.get(day, [])[:MAX_PLACES] if day else []
        clocks = self._clocks.get(clock, [])[:MAX_PLACES] if clock else []
        if not day:
            return clocks
        if clock and clock != "00:00" and not clocks:
            return []
        joined = [(min(first + second), max(first + second)) for first in days for second in clocks]
        return [place for place in joined if place[1] - place[0] <= 2 * _MAX_MOMENT_GAP] or days

    def of_quote(self, text: str, any_case: bool = False) -> list[Place]:
        return self.stretches.places(Stretches(text).data, any_case)

    def of_identifier(self, value: str) -> list[Place]:
        """Find a text's letters and digits, in any case and with any marks between them."""
        characters = [each for each in _SCHEME.sub("", value, count=1) if each.isalnum()]
        if not 0 < len(characters) <= _LONGEST_IDENTIFIER:
            return []
        loose = r"[\W_]{0,3}".join(characters)
        for pattern in (re.escape(value), loose):
            matches = re.finditer(rf"(?<!\w){pattern}(?!\w)", self.document, re.IGNORECASE)
            places = [match.span() for match in matches]
            if places:
                return places[:MAX_PLACES]
        return []

    def of_words(self, text: str) -> list[Place]:
        """Find the words of an option or a name, in their order and with any endings."""
        return list(self.of_stems(stems(text)))[:MAX_PLACES]

    def of_name(self, key: str) -> list[Place]:
        """Find a flag's name, or failing that the last of its words that is there."""
        name = telling_stems(key)
        for wanted in [name, *([word] for word in reversed(name))]:
            places = list(self.of_stems(wanted))
            if places:
                return places[:MAX_PLACES]
        return []

    def of_stems(self, wanted: list[str]) -> Iterable[Place]:
        for index in self._indexes_by_start.get(wanted[0][:STEM_LETTERS], []) if wanted else []:
            words = self._words[index : index + len(wanted)]
            found = [word.stem for word in words]
            if len(found) == len(wanted) and all(map(are_alike, wanted, found, strict=True)):
                yield words[0].start, words[-1].end


def _grouped[T](pairs: Iterable[tuple[Place, T]]) -> dict[T, list[Place]]:
    groups: dict[T, list[Place]] = {}
    for place, key in pairs:
        groups.setdefault(key, []).append(place)
    return groups


class _Token:
    """A word, as text2num takes it."""

    def __init__(self, match: re.Match[str]) -> None:
        self.match = match

    def text(self) -> str:
        return self.match[0].lower()

    def nt_separated(self, previous: object) -> bool:
        return False

    def not_a_number_part(self) -> bool:
        return self.text() == "o"  # which is zero only in speech
