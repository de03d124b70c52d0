"""The sources of dates, times and date-times: a prompt's spellings, and the model's own."""

import re
from datetime import date
from functools import cache

from castwell.grammars.automata.dfa import build_dfa
from castwell.grammars.cursor import ValueKind
from castwell.grammars.forms.literals_reader import LiteralsReader
from castwell.grammars.forms.pattern_reader import PatternReader
from castwell.grammars.forms.reader import Reader
from castwell.grammars.syntax.regex import parse_regex
from castwell.grammars.values import locales
from castwell.grammars.values.dates import Dates, in_words
from castwell.grammars.values.readers import Chain, Either
from castwell.grammars.values.source import Meaning, Source, Texts
from castwell.grammars.values.times import MIDNIGHT, ZONES, Time, find_times, read_time

_DAY = r"(0?[1-9]|[12]\d|3[01])"
_MONTH = r"(0?[1-9]|1[0-2])"
_YEAR = r"[12]\d\d\d"
_ORDINAL = rf"{_DAY}(st|nd|rd|th)?"
_NUMERIC_DATE = "|".join(
    rf"({_DAY}{mark}{_MONTH}|{_MONTH}{mark}{_DAY}){mark}({_YEAR}|\d\d)"
    rf"|{_YEAR}{mark}{_MONTH}{mark}{_DAY}"
    for mark in ("/", "-", r"\.")
)
_CLOCK = r"([01]?\d|2[0-3]):[0-5]\d(:[0-5]\d(\.\d{1,12})?)?"
_HALF_DAY_CLOCK = r"(0?[1-9]|1[0-2])(:[0-5]\d(:[0-5]\d)?)? ?([AP]M|[ap]m|[ap]\.m\.)"
_ZONE = rf"Z| ({'|'.join(ZONES)})"
_OFFSET_CLOCK = r"([01]\d|2[0-3]):[0-5]\d:[0-5]\d(\.\d{3})?[+-](0\d|1[0-4]):[0-5]\d"
_JOINERS = (
    "T",
    " ",
    ", ",
    " - ",
    " at ",
    ", at ",
    " on ",
    " um ",
    " à ",
    " a las ",
    " om ",
    " às ",
)
_JOINER = re.compile("|".join(sorted(_JOINERS, key=len, reverse=True)))


def _pattern(regex: str) -> Reader:
    return PatternReader(build_dfa(parse_regex(regex)))


def _literals(texts: list[str]) -> Reader:
    return LiteralsReader(text.encode() for text in texts)


@cache
def _own_dates() -> Reader:
    """What a model may write for a date that the prompt does not spell."""
    names = list(locales.months_of_many_languages())
    any_month = _literals(names + [name.capitalize() for name in names])
    english_month = _literals([name.capitalize() for name in locales.month_numbers("en")])
    day_before = _pattern(rf"({_ORDINAL}|{_DAY}\.) (of |de )?|{_DAY}-")
    return Either(
        _pattern(_NUMERIC_DATE),
        Chain(day_before, any_month, _pattern(rf"(\.?,? (de )?|-){_YEAR}")),
        Chain(english_month, _pattern(rf"\.?( {_ORDINAL})?,? {_YEAR}")),
    )


@cache
def _own_times() -> Reader:
    return _pattern(rf"({_CLOCK}|{_HALF_DAY_CLOCK})({_ZONE})?|{_OFFSET_CLOCK}")


class Moments:
    """The dates and times of a prompt's texts. Where two spell one alike, the later counts."""

    def __init__(self, texts: list[str], locale: str | None) -> None:
        by_text = [Dates(text, locale) for text in texts or [""]]
        with_dates = [dates for dates in by_text if dates.meanings]
        self._conventions = (with_dates or by_text)[-1]
        self._spelled: dict[str, Meaning[date]] = {}
        self.times: dict[str, Time] = {}
        for dates, text in zip(by_text, texts, strict=False):
            self._spelled |= dates.meanings
            self.times |= find_times(text)
        self._dates = self._in_iso_form() | self._spelled | self._with_month_named()

    def _in_iso_form(self) -> dict[str, Meaning[date]]:
        """A model may convert a date itself, and may have taken the wrong reading."""
        stated = {meaning.values[0] for meaning in self._spelled.values() if meaning.is_sure}
        meanings = {}
        for meaning in self._spelled.values():
            for value in meaning.values:
                if value in stated:
                    continue
                others = [other for other in meaning.values if other != value]
                in_order = [*others, value] if meaning.is_sure else [value, *others]
                meanings[value.isoformat()] = meaning.with_values(in_order)
        return meanings

    def _with_month_named(self) -> dict[str, Meaning[date]]:
        """The model decides an ambiguous date, by going on as in `03/04/2024 (April 3)`."""
        meanings = {}
        for spelling, meaning in self._spelled.items():
            for value in () if meaning.is_sure else meaning.values:
                others = [other for other in meaning.values if other != value]
                meanings[f"{spelling} ({in_words(value)})"] = meaning.with_values([value, *others])
        return meanings

    def is_undecided(self, spelling: str) -> bool:
        return spelling in self._spelled and not self._spelled[spelling].is_sure

    def date_of(self, spelling: str) -> Meaning[date] | None:
        return self._dates.get(spelling) or self._conventions.read(spelling)

    def time_of(self, spelling: str) -> Time | None:
        if spelling in self.times:
            return self.times[spelling]
        time = read_time(spelling)
        return time and self._as_stated(time)

    def _as_stated(self, time: Time) -> Time:
        """A model that converts a time itself tends to lose its PM, or to put Z for its zone."""
        alike = {
            stated
            for stated in self.times.values()
            if (stated.hour % 12, stated.minute) == (time.hour % 12, time.minute)
        }
        if len(alike) != 1:
            return time
        (stated,) = alike
        is_shifted = stated.zone and time.zone not in (None, "Z", stated.zone)
        if stated.hour < time.hour or is_shifted:
            return time
        return time._replace(hour=stated.hour, zone=stated.zone or time.zone)

    def date_reader(self) -> Reader:
        return _with_literals(_own_dates(), list(self._dates))

    def time_reader(self) -> Reader:
        return _with_literals(_own_times(), list(self.times))


def _with_literals(own: Reader, spellings: list[str]) -> Reader:
    return Either(own, _literals(spellings)) if spellings else own


class MomentSource(Source):
    is_open_ended = True

    def __init__(self, moments: Moments, kind: ValueKind, quote: str) -> None:
        self._moments = moments
        self._kind = kind
        self._quote = quote
        # Midnight would be wrong if the prompt has a time, so then the model must write one.
        self._takes_date_alone = kind == "date" or not moments.times
        self.reader = self._unquoted_reader()
        if quote:
            self.reader = Chain(_literals([quote]), self.reader, _literals([quote]))

    def _unquoted_reader(self) -> Reader:
        times = self._moments.time_reader()
        if self._kind == "time":
            return times
        dates = self._moments.date_reader()
        if self._kind == "date":
            return dates
        joiner = _literals(list(_JOINERS))
        forms = [Chain(dates, joiner, times), Chain(times, joiner, dates)]
        return Either(*forms, dates) if self._takes_date_alone else Either(*forms)

    def meaning(self, spelling: bytes) -> Meaning[Texts] | None:
        text = spelling.decode().strip(self._quote)
        if self._kind == "time":
            time = self._moments.time_of(text)
            return Meaning((self._quoted(time.texts()),)) if time else None

        dates = None
        if self._takes_date_alone and not self._moments.is_undecided(text):
            dates = self._moments.date_of(text)
        if self._kind == "date":
            return dates and dates.with_values(self._quoted([f"{day}"]) for day in dates.values)
        if dates:
            return self._date_times(dates, MIDNIGHT)
        return self._joined(text)

    def _joined(self, text: str) -> Meaning[Texts] | None:
        for joiner in _JOINER.finditer(text):
            first = text[: joiner.start()]
            second = text[joiner.end() :]
            for date_text, time_text in ((first, second), (second, first)):
                time = self._moments.time_of(time_text)
                dates = self._moments.date_of(date_text) if time else None
                if time and dates:
                    return self._date_times(dates, time)
        return None

    def _date_times(self, dates: Meaning[date], time: Time) -> Meaning[Texts]:
        values = []
        for day in dates.values:
            texts = [f"{day}{joiner}{clock}" for joiner in "T " for clock in time.texts()]
            values.append(self._quoted(texts))
        return dates.with_values(values)

    def _quoted(self, texts: list[str]) -> Texts:
        return tuple(f"{self._quote}{text}{self._quote}".encode() for text in texts)
