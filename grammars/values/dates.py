"""Finds the dates in a text, and what each stands for."""

from contextlib import suppress
from datetime import date, datetime

import regex

from castwell.grammars.values import locales
from castwell.grammars.values.locales import Order
from castwell.grammars.values.source import Meaning

_ORDERS: tuple[Order, ...] = ("mdy", "dmy", "ymd")
_ENGLISH_MONTHS = (
    "January February March April May June July August September October November December"
)

_DAY = r"(?P<day>[0-9]{1,2})(?:st|nd|rd|th|er|e|[.º°ª])?"
_MONTH = r"(?P<month>\p{L}[\p{L}\p{M}]{1,15})\.?"
_YEAR = r"(?:(?P<year>[0-9]{4})|['\u2019]?(?P<year>[0-9]{2})(?![:.,][0-9]))"
_GAP = r"(?:,?\s{1,2}(?:(?:del?|of|day of)\s|d['\u2019])?|[,/-]?)"
_NUMERIC = regex.compile(
    r"(?<![0-9]|[0-9][./-])(?P<first>[0-9]{1,4})(?P<mark>[./-]) ?(?P<second>[0-9]{1,2})"
    r"(?P=mark) ?(?P<third>[0-9]{1,4})(?![0-9]|(?P=mark)[0-9])"
)
_NAMED = [
    regex.compile(pattern, regex.IGNORECASE)
    for pattern in (
        rf"(?<![0-9]){_DAY}{_GAP}{_MONTH}{_GAP}{_YEAR}(?![0-9])",
        rf"(?<!\p{{L}}){_MONTH}{_GAP}{_DAY}(?![0-9]){_GAP}{_YEAR}(?![0-9])",
        rf"(?<![0-9])(?P<year>[0-9]{{4}})\.?{_GAP}{_MONTH}{_GAP}(?P<day>[0-9]{{1,2}})(?![0-9])",
        r"(?P<year>[0-9]{4}) ?[年년] ?(?P<month>[0-9]{1,2}) ?[月월] ?(?P<day>[0-9]{1,2}) ?[日일]",
        r"(?P<day>[0-9]{1,2}) (?:tháng|thg) (?P<month>[0-9]{1,2})(?:,| năm) (?P<year>[0-9]{4})",
    )
]
_MONTH_ALONE = regex.compile(rf"{_MONTH},? (?P<year>[0-9]{{4}})")


class Dates:
    """The dates of one text, whose numeric ones tell each other's order."""

    def __init__(self, text: str, locale: str | None) -> None:
        self._locale = locale
        numeric = list(_NUMERIC.finditer(text))
        self.shown_orders = _shown_orders(numeric)
        named = [match for pattern in _NAMED for match in pattern.finditer(text, overlapped=True)]
        self.meanings: dict[str, Meaning[date]] = {}
        self.by_place: dict[tuple[int, int], Meaning[date]] = {}
        for match in numeric + named:
            meaning = self.read(match[0])
            if meaning:
                self.by_place[match.span()] = meaning
                self.meanings[" ".join(match[0].split())] = meaning
                if match[0].replace("\u00a0", "").replace("\u202f", "").isprintable():
                    self.meanings[match[0]] = meaning

    def read(self, spelling: str) -> Meaning[date] | None:
        match = _NUMERIC.fullmatch(spelling)
        if match:
            return self._read_numeric(match)
        for pattern in _NAMED:
            match = pattern.fullmatch(spelling)
            if match:
                days = [(month, int(match["day"])) for month in self._months(match["month"])]
                return _meaning(match["year"], days)
        match = _MONTH_ALONE.fullmatch(spelling)
        if match:  # any day will do, so it is ambiguous
            months = self._months(match["month"])
            return _meaning(match["year"], [(month, day) for month in months for day in (1, 2)])
        return None

    def _months(self, name: str) -> list[int]:
        if name.isdecimal():
            return [int(name)]
        word = name.lower()
        if self._locale and word in locales.month_numbers(self._locale):
            return [locales.month_numbers(self._locale)[word]]
        return locales.months_of_many_languages().get(word, [])

    def _read_numeric(self, match: regex.Match[str]) -> Meaning[date] | None:
        by_order = _readings(match)
        if not by_order:
            return None
        preferences = [self.shown_orders]
        if self._locale:
            preferences.append({locales.date_order(self._locale)})
        if match["mark"] == ".":  # no locale puts the month first with dots
            preferences.append({"dmy", "ymd"})
        if ". " not in match[0]:  # a short year comes first only in Korea, which writes `24. 3. 14`
            preferences.append({"dmy", "mdy"})

        orders = list(by_order)
        for preferred in preferences:
            orders = [order for order in orders if order in preferred] or orders
        likely = dict.fromkeys(by_order[order] for order in orders)
        values = dict.fromkeys([*likely, *by_order.values()]) if len(likely) == 1 else likely
        return Meaning(tuple(values), is_sure=len(likely) == 1)


def _readings(match: regex.Match[str]) -> dict[Order, date]:
    parts = match.group("first", "second", "third")
    readings = {}
    for order in _ORDERS:
        fields = dict(zip(order, parts, strict=True))
        if len(fields["m"]) <= 2 and len(fields["d"]) <= 2:
            meaning = _meaning(fields["y"], [(int(fields["m"]), int(fields["d"]))])
            if meaning:
                readings[order] = meaning.values[0]
    return readings


def _shown_orders(numeric: list[regex.Match[str]]) -> set[Order]:
    """Return the orders that fit every date. One that begins with a whole year tells nothing."""
    orders = set(_ORDERS)
    for match in numeric:
        readings = _readings(match)
        if readings and len(match["first"]) <= 2:
            orders &= readings.keys()
    return orders


def _meaning(year: str, days: list[tuple[int, int]]) -> Meaning[date] | None:
    """`days` has each month and day that may be meant."""
    if len(year) not in (2, 4):
        return None
    number = int(year) if len(year) == 4 else datetime.strptime(year, "%y").year
    values = []
    for month, day in days:
        with suppress(ValueError):
            values.append(date(number, month, day))
    return Meaning(tuple(values), is_sure=len(values) == 1) if values else None


def in_words(value: date) -> str:
    return f"{_ENGLISH_MONTHS.split()[value.month - 1]} {value.day}"
