"""How locales write numbers and dates, from Babel's copy of Unicode's CLDR."""

import re
from decimal import Decimal
from functools import cache
from typing import TYPE_CHECKING, Literal

if TYPE_CHECKING:
    from babel import Locale

Order = Literal["dmy", "mdy", "ymd"]

# Those whose months are recognised without being asked for.
_LANGUAGES = (
    "en de fr es it pt nl sv da nb fi pl cs sk hu ro hr sl bg ru uk el tr id ms he hi ca et lt"
)
_FIELD_LETTERS = {"d": "d", "M": "m", "L": "m", "y": "y"}


def parse_locale(name: str) -> Locale:
    """Take `de-DE` or `de_DE`, in any case. Raise ValueError if it is unknown."""
    from babel import Locale, UnknownLocaleError

    try:
        return Locale.parse(name.replace("-", "_"))
    except UnknownLocaleError, ValueError:
        raise ValueError(f"`{name}` is not a known locale, such as en-GB or de") from None


_cached_locale = cache(parse_locale)


def locale_name(name: str) -> str:
    """Return the one spelling of a locale's name. Raise ValueError if it is unknown."""
    locale = parse_locale(name)
    return "_".join(filter(None, [locale.language, locale.script, locale.territory]))


@cache
def decimal_mark(locale: str) -> str:
    from babel.numbers import get_decimal_symbol

    return get_decimal_symbol(parse_locale(locale))


def parse_number(text: str, locale: str) -> Decimal:
    from babel.numbers import parse_decimal

    return parse_decimal(text, _cached_locale(locale))


@cache
def date_order(locale: str) -> Order:
    pattern = re.sub("'[^']*'", "", parse_locale(locale).date_formats["short"].pattern)
    first = next(_FIELD_LETTERS[letter] for letter in pattern if letter in _FIELD_LETTERS)
    orders: dict[str, Order] = {"d": "dmy", "m": "mdy", "y": "ymd"}
    return orders[first]


@cache
def month_numbers(locale: str) -> dict[str, int]:
    """By each name, whole or shortened, in lower case and without a final dot."""
    numbers = {"sept": 9} if locale == "en" else {}
    months = parse_locale(locale).months
    for context in ("format", "stand-alone"):
        for width in ("wide", "abbreviated"):
            for number, name in months[context][width].items():
                word = name.split()[-1].removeprefix("d\u2019").rstrip(".").lower()
                if not any(map(str.isdigit, word)):
                    numbers[word] = number
    return numbers


@cache
def months_of_many_languages() -> dict[str, list[int]]:
    """A name can have two: `listopad` is November in Polish, and October in Croatian."""
    months: dict[str, list[int]] = {}
    for language in [*_LANGUAGES.split(), "de_AT"]:
        for name, number in month_numbers(language).items():
            if number not in months.setdefault(name, []):
                months[name].append(number)
    return months | {name: [number] for name, number in month_numbers("en").items()}


@cache
def currency_codes() -> frozenset[str]:
    from babel.core import get_global

    return frozenset(get_global("all_currencies"))
