"""Sets of numbers, and a reader that refuses a digit as soon as no number of the set begins that way."""

from __future__ import annotations

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import lru_cache

from castwell.grammars.forms.reader import Reader

_MOST_DIGITS = 308  # any more may not be finite as a float64
_MOST_DECIMALS = 330
_WHOLE = rf"(?:0|[1-9]\d{{0,{_MOST_DIGITS - 1}}})"
_DECIMALS = rf"\.\d{{1,{_MOST_DECIMALS}}}"
_INTEGER_BEGUN = re.compile(rf"-?{_WHOLE}?".encode())
_NUMBER_BEGUN = re.compile(
    rf"-?(?:{_WHOLE}(?:\.|(?:{_DECIMALS})?(?:[eE][+-]?\d{{0,3}})?))?".encode()
)
_NEIGHBOURS_TRIED = 32
_PAST_FLOAT_PRECISION = (
    10**18
)  # once the digits make a number this large, more decimals reach no other float64


def exact(number: float) -> Fraction:
    """The number as it was written, rather than as binary floating point rounds it."""
    return Fraction(repr(number))


def common_multiple(left: Fraction | None, right: Fraction | None) -> Fraction | None:
    if left is None or right is None:
        return left or right
    return Fraction(
        math.lcm(left.numerator, right.numerator), math.gcd(left.denominator, right.denominator)
    )


@dataclass(frozen=True)
class Numbers:
    low: Fraction | None = None
    high: Fraction | None = None
    step: Fraction | None = None
    off_steps: frozenset[Fraction] = frozenset()  # not a multiple of any of these
    excluded: frozenset[Fraction] = (
        frozenset()
    )  # an exclusive bound is an inclusive one with its value here
    as_integer: bool = False  # spelled without a point or an exponent

    def __contains__(self, value: Fraction) -> bool:
        return (
            (self.low is None or self.low <= value)
            and (self.high is None or value <= self.high)
            and (self.step is None or value % self.step == 0)
            and all(value % step for step in self.off_steps)
            and value not in self.excluded
        )


INTEGERS = Numbers(step=Fraction(1), as_integer=True)


class NumberReader(Reader):
    """The state is the bytes read so far."""

    start = b""

    def __init__(self, numbers: Numbers) -> None:
        self.numbers = numbers
        self._plain = numbers in (Numbers(), INTEGERS)
        self._begun = _INTEGER_BEGUN if numbers.as_integer else _NUMBER_BEGUN

    def step(self, state: bytes, byte: int) -> bytes | None:
        state += bytes((byte,))
        return state if self._begun.fullmatch(state) and self.ending(state) is not None else None

    def ending(self, state: bytes) -> bytes | None:
        if not self._plain:
            return _ending(self, state.decode())
        if not state[-1:].isdigit():
            return b"0"
        return b"" if math.isfinite(float(state)) else None

    def is_accepting(self, state: bytes) -> bool:
        return self.ending(state) == b""


@lru_cache(maxsize=1 << 12)
def _ending(reader: NumberReader, text: str) -> bytes | None:
    numbers = reader.numbers
    if _allows(numbers, text):
        return b""
    if "e" in text.lower():
        return next(
            (digits.encode() for digits in _exponents(text) if _allows(numbers, text + digits)),
            None,
        )
    found = []
    for sign in ("", "-") if not text else ("-" * text.startswith("-"),):
        spellings = _spellings(_magnitudes(numbers, negative=bool(sign)), text.lstrip("-"))
        found.append(
            next((sign + digits for digits in spellings if _allows(numbers, sign + digits)), "")
        )
    return min(filter(None, found), key=len)[len(text) :].encode() if any(found) else None


def _allows(numbers: Numbers, text: str) -> bool:
    if (
        not text[-1:].isdigit()
        or not math.isfinite(rounded := float(text))
        or (text[0] == "-" and not rounded)
    ):
        return False
    if text.lstrip("-").isdigit():
        return Fraction(text) in numbers
    # Any other spelling is read as a float64, which must conform too. A large one stands for its exact binary value.
    readings = (
        Fraction(text),
        exact(rounded),
        Fraction(rounded) if abs(rounded) >= 2**53 else exact(rounded),
    )
    return all(reading in numbers for reading in readings)


def _exponents(text: str) -> Iterator[str]:
    room = 3 - (len(text) - len(text.rstrip("0123456789")))
    for size in range(1, room + 1):
        for value in range(min(10**size, _MOST_DECIMALS)):
            for sign in ("", "-") if text[-1] in "eE" else ("",):
                yield f"{sign}{value:0{size}}"


def _magnitudes(numbers: Numbers, negative: bool) -> Numbers:
    low, high = numbers.low, numbers.high
    if negative:
        low, high = None if high is None else -high, None if low is None else -low
    return replace(numbers, low=max(low or Fraction(0), Fraction(0)), high=high)


def _spellings(magnitudes: Numbers, begun: str) -> Iterator[str]:
    """Yield unsigned spellings that begin with `begun` and are within the bounds and on the step, short ones first."""
    _, point, decimals = begun.partition(".")
    if point or begun == "0":
        start = Fraction(begun.rstrip("."))
        spans = [(start, start + Fraction(1, 10 ** len(decimals)))]
    elif begun:
        spans = []
        for scale in (10**more for more in range(_MOST_DIGITS - len(begun) + 1)):
            if (magnitudes.high is not None and int(begun) * scale > magnitudes.high) or len(
                spans
            ) > _NEIGHBOURS_TRIED:
                break
            if (int(begun) + 1) * scale > max(magnitudes.low or 0, magnitudes.step or 0):
                spans.append((Fraction(int(begun) * scale), Fraction((int(begun) + 1) * scale)))
    else:
        spans = [(Fraction(0), Fraction(10**_MOST_DIGITS))]
    fewest = max(len(decimals), 1) if point else 0
    for places in range(fewest, 1 if magnitudes.as_integer else _MOST_DECIMALS + 1):
        grid = common_multiple(magnitudes.step, Fraction(1, 10**places)) or Fraction(1)
        if places > fewest:
            spans = [span for span in spans if span[0] * 10**places < _PAST_FLOAT_PRECISION]
        for start, end in spans if all(grid % step for step in magnitudes.off_steps) else ():
            first = math.ceil(max(start, magnitudes.low or 0) / grid)
            for multiple in range(first, first + _NEIGHBOURS_TRIED + len(magnitudes.excluded)):
                if (value := multiple * grid) >= end or (
                    magnitudes.high is not None and value > magnitudes.high
                ):
                    break
                digits = f"{int(value * 10**places):0{places + 1}}"
                yield f"{digits[:-places]}.{digits[-places:]}" if places else digits
        deep_enough = not magnitudes.step and places > fewest + 20 and not _tiny(magnitudes, spans)
        if grid == magnitudes.step or deep_enough or not spans:
            return


def _tiny(magnitudes: Numbers, spans: list[tuple[Fraction, Fraction]]) -> bool:
    """Whether the numbers sought are so near zero that a float64 tells many more decimals apart."""
    return (
        bool(spans) and spans[0][0] == 0 and magnitudes.high is not None and 0 < magnitudes.high < 1
    )
