"""Finds the numbers that a text spells otherwise than JSON does, and what each stands for."""

import re
from collections.abc import Iterator
from decimal import Decimal
from typing import Literal, NamedTuple

import regex

from castwell.grammars.values import locales
from castwell.grammars.values.source import Meaning

_MAX_CHARACTERS = 40
_MAX_GROUPS = 5
_TELLING_DIGITS = 5  # fewer may well be the digits of some other number
_CONTEXT = 16  # characters on either side

_RUN = re.compile(r"[0-9]+(?:[.,'\u2019\u00a0\u202f\u2009][0-9]+)*")
_NEXT_GROUP = re.compile(r" [0-9]{3}(?![0-9])")
_SPACES = re.compile(r"[\u00a0\u202f\u2009]")
_SILENT_MARKS = re.compile(r"['\u2019\s]")
_MARK = re.compile(r"[^0-9]")
# Groups are of three digits, or in India of two and then three.
_GROUPED = r"[1-9]\d{{0,2}}(?:(?P<mark>[{0}'\u2019\s])\d{{2,3}}(?=(?P=mark)))*[{0}'\u2019\s]\d{{3}}"
_SHAPES = {
    ".": re.compile(rf"(?:\d+|{_GROUPED.format(',')})(?:\.\d+)?"),
    ",": re.compile(rf"(?:\d+|{_GROUPED.format('.')})(?:,\d+)?"),
}
_LOCALE_WITH = {".": "en", ",": "de"}

_CURRENCY = r"[A-Z]{0,3}\p{Sc}|(?<!\p{L})(?:[A-Z]{3}|RM|R[sp]\.?|Fr\.|kr\.?|zł|Kč|Ft|lei)(?!\p{L})"
_BEFORE = regex.compile(
    rf"(?r)(?P<outer>\()?(?P<minus>[\u2212-])?(?:(?P<currency>{_CURRENCY})[^\S\n]?)?"
    r"(?P<inner>[(\u2212-])?\Z"
)
_AFTER = regex.compile(
    rf"(?P<inner>\)|-(?!\S))?(?:[^\S\n]?(?P<currency>{_CURRENCY}|[Ee]uros?\b|円|元))?(?P<outer>\))?"
)
# After these a bracket opens a value. After other words it may open an aside.
_OPENS_VALUE = re.compile(r"(?:^|[:=|\n\t]|  |\b(?:is|was|of|at|to)) *\Z")


Meanings = dict[str, Meaning[Decimal]]  # by spelling
_Place = tuple[int, int]


class FoundAmounts(NamedTuple):
    """Only spellings that JSON would refuse, or would read otherwise."""

    spellings: Meanings
    slips: Meanings  # the right digits with the wrong marks, as 1.23456 is for 1.234,56


class Amount(NamedTuple):
    """A number in a text, with what stands around it."""

    digits: str  # with their marks
    before: str  # a currency, a sign or a bracket
    after: str
    currency: str
    sign: Literal["none", "negative", "doubtful"]
    is_enclosed: bool


def find_amounts(text: str, locale: str | None) -> FoundAmounts:
    amounts = list(dict.fromkeys(_amounts(text).values()))
    mark = _decimal_mark(amounts, locale)
    copies: Meanings = {}
    rewritings: Meanings = {}
    slips: Meanings = {}
    stated: set[Decimal] = set()
    # Digits that also stand without a sign keep that meaning.
    for amount in sorted(amounts, key=lambda amount: amount.sign != "none"):
        unsigned = _unsigned_meaning(amount, mark)
        signed = _signed(unsigned, amount)
        stated.add(signed.values[0])
        for spelling, meaning in _copies(amount, unsigned, signed):
            copies.setdefault(spelling, meaning)
        for spelling, meaning in _rewritings(unsigned, signed):
            rewritings.setdefault(spelling, meaning)
        for spelling in _slips(amount):
            slips.setdefault(spelling, signed)
            slips.setdefault(f"-{spelling}", _negated(unsigned))

    for spelling, meaning in rewritings.items():
        if Decimal(spelling) not in stated or not meaning.is_sure:
            copies.setdefault(spelling, meaning)
    for spelling in list(slips):
        if spelling in copies or abs(Decimal(spelling)) in stated:
            del slips[spelling]
    return FoundAmounts(_unlike_json(copies), _unlike_json(slips))


def amounts_by_place(text: str, locale: str | None) -> Iterator[tuple[_Place, Meaning[Decimal]]]:
    """Yield the start and end of each number's digits, and its meaning without a sign."""
    amounts = _amounts(text)
    mark = _decimal_mark(list(amounts.values()), locale)
    for place, amount in amounts.items():
        yield place, _unsigned_meaning(amount, mark)


def _unlike_json(meanings: Meanings) -> Meanings:
    return {
        spelling: meaning
        for spelling, meaning in meanings.items()
        if not meaning.is_sure or spelling != f"{meaning.values[0]:f}"
    }


def _amounts(text: str) -> dict[_Place, Amount]:
    """A plain space may part two numbers or two groups, so both are tried."""
    found = {}
    runs = list(_RUN.finditer(text))
    for index, first in enumerate(runs):
        for last in runs[index : index + _MAX_GROUPS]:
            digits = text[first.start() : last.end()]
            if len(digits) <= _MAX_CHARACTERS and _possible_marks(digits):
                place = first.start(), last.end()
                found[place] = _with_surroundings(text, *place)
            if not _NEXT_GROUP.match(text, last.end()):
                break
    return found


def _possible_marks(digits: str) -> list[str]:
    """Return the decimal marks under which the digits are a number."""
    return [mark for mark, shape in _SHAPES.items() if shape.fullmatch(digits)]


def _with_surroundings(text: str, start: int, end: int) -> Amount:
    digits = text[start:end]
    leading = text[max(start - _CONTEXT, 0) : start]
    before = _BEFORE.search(leading)
    after = _AFTER.match(text[end : end + _CONTEXT])
    if before is None or after is None:
        raise AssertionError("both patterns match the empty text")
    currency = next(filter(_is_currency, [before["currency"], after["currency"]]), "")
    is_bracketed = "(" in before[0] and ")" in after[0]
    is_like_money = bool(currency) or not digits.isdigit()

    sign: Literal["none", "negative", "doubtful"] = "none"
    if "\u2212" in before[0] and not leading[: before.start()][-1:].isdigit():
        sign = "negative"
    elif is_like_money and (after["inner"] == "-" or (before["minus"] and before["currency"])):
        sign = "negative" if not leading[: before.start()][-1:].isalnum() else "none"
    elif is_like_money and is_bracketed:
        opens_value = currency and before["inner"] and before["currency"]
        is_sure = opens_value or _OPENS_VALUE.search(leading[: before.start()])
        sign = "negative" if is_sure else "doubtful"
    is_enclosed = leading.endswith(("(", "[")) and text.startswith((")", "]"), end)
    if currency or sign != "none":
        return Amount(digits, before[0], after[0], currency, sign, is_enclosed)
    return Amount(digits, "", "", "", sign, is_enclosed)


def _is_currency(word: str | None) -> bool:
    if word and len(word) == 3 and word.isascii() and word.isalpha() and word.isupper():
        return word in locales.currency_codes()
    return bool(word)


def _decimal_mark(amounts: list[Amount], locale: str | None) -> str | None:
    """Sums of money tell it best. A bare `3.1` may be a section, and `3,4` a list."""
    strong = set()
    weak = set()
    for amount in amounts:
        marks = _possible_marks(amount.digits)
        if len(marks) != 1:
            continue
        if amount.currency or len(_MARK.findall(amount.digits.replace(" ", ""))) > 1:
            strong.add(marks[0])
        elif not amount.is_enclosed:
            weak.add(marks[0])
    if len(strong) == 1:
        return strong.pop()
    if locale:
        return locales.decimal_mark(locale)
    if len(weak) == 1 and not strong:
        return weak.pop()
    return None


def _unsigned_meaning(amount: Amount, decimal_mark: str | None) -> Meaning[Decimal]:
    digits = amount.digits
    is_english_money = amount.before.endswith(("$", "£")) and not amount.before.endswith("R$")
    likeliest = decimal_mark or "."
    if decimal_mark is None and amount.currency and "." in digits and not is_english_money:
        likeliest = ","  # few prices have three decimals
    marks = sorted(_possible_marks(digits), key=lambda mark: mark != likeliest)
    values = tuple(dict.fromkeys(_parse(digits, mark) for mark in marks))
    is_sure = len(values) == 1 or decimal_mark is not None or (is_english_money and "," in digits)

    if amount.currency or set(_MARK.findall(digits)) != {","}:
        return Meaning(values, is_sure)
    return Meaning(values, is_sure, "yes" if amount.is_enclosed else "maybe")


def _parse(digits: str, decimal_mark: str) -> Decimal:
    if digits.isdigit():
        return Decimal(digits)
    return locales.parse_number(_SILENT_MARKS.sub("", digits), _LOCALE_WITH[decimal_mark])


def _negated(meaning: Meaning[Decimal]) -> Meaning[Decimal]:
    return meaning.with_values(value.copy_negate() if value else value for value in meaning.values)


def _signed(unsigned: Meaning[Decimal], amount: Amount) -> Meaning[Decimal]:
    """Where a field cannot be negative, it gets the amount without its sign."""
    negative = _negated(unsigned).values
    if amount.sign == "negative":
        return unsigned.with_values([*negative, *unsigned.values])
    if amount.sign == "doubtful":
        return unsigned._replace(values=(*unsigned.values, *negative), is_sure=False)
    return unsigned


def _copies(
    amount: Amount, unsigned: Meaning[Decimal], signed: Meaning[Decimal]
) -> Iterator[tuple[str, Meaning[Decimal]]]:
    """A model may copy the digits with or without what stands on either side."""
    for before in _trimmed(amount.before, amount.before.lstrip("(-\u2212")):
        for after in _trimmed(amount.after, amount.after.rstrip(")")):
            spelling = before + amount.digits + after
            for variant in {spelling, _SPACES.sub(" ", spelling)}:
                yield variant, _negated(unsigned) if "-" in before else signed
                if not before.startswith(("(", "-", "\u2212")):
                    yield f"-{variant}", _negated(unsigned)


def _trimmed(whole: str, part: str) -> list[str]:
    return list(dict.fromkeys(["", part, whole]))


def _rewritings(
    unsigned: Meaning[Decimal], signed: Meaning[Decimal]
) -> Iterator[tuple[str, Meaning[Decimal]]]:
    """A model may also write a reading as JSON does, and may have taken the wrong one."""
    if len(signed.values) == 1:
        return
    for value in unsigned.values:
        meaning = signed
        if not signed.is_sure:  # the model has decided, but for a sign that it left out
            same_digits = [each for each in signed.values if abs(each) == value]
            others = [each for each in signed.values if abs(each) != value]
            meaning = signed.with_values([*same_digits, *others])
        plain = f"{value:f}"
        shortest = f"{value.normalize():f}"
        yield plain, meaning
        if len(shortest) > 2:  # any shorter is too likely to be some other number
            yield shortest, meaning
            if "." not in shortest:
                yield f"{shortest}.0", meaning


def _slips(amount: Amount) -> Iterator[str]:
    """A model that knows JSON to have no commas drops them, even the decimal one."""
    groups = _MARK.split(amount.digits)
    digits = "".join(groups)
    is_json = len(groups) == 1 or (len(groups) == 2 and "." in amount.digits)
    is_telling = amount.currency or len(digits) >= _TELLING_DIGITS
    if is_json or not is_telling or digits.startswith("0"):
        return
    yield digits
    if amount.currency and len(groups[-1]) == 2:  # it may take the cents for a group
        yield f"{digits}0"
    for count in range(1, len(groups)):
        yield f"{''.join(groups[:count])}.{''.join(groups[count:])}"
