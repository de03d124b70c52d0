"""Sets of numbers, and a reader that refuses a digit once no number of the set begins that way."""

import math
import re
from collections.abc import Iterator
from dataclasses import dataclass, replace
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

from castwell.grammars.forms.reader import Reader

_MAX_DIGITS = 309  # any more are not finite as a float64
_MAX_DECIMALS = 330
_MAX_EXPONENT_DIGITS = 3
_WHOLE = rf"(?:0|[1-9]\d{{0,{_MAX_DIGITS - 1}}})"
_DECIMALS = rf"\.\d{{1,{_MAX_DECIMALS}}}"
_EXPONENT = rf"[eE][+-]?\d{{0,{_MAX_EXPONENT_DIGITS}}}"
_INTEGER_PREFIX = re.compile(rf"-?{_WHOLE}?".encode())
_NUMBER_PREFIX = re.compile(rf"-?(?:{_WHOLE}(?:\.|(?:{_DECIMALS})?(?:{_EXPONENT})?))?".encode())

_NEIGHBOURS_TRIED = 32
_EXTRA_DECIMALS_TRIED = 20
_FLOAT_INTEGER_LIMIT = 2**53
# Once the digits make a number this large, more decimals reach no other float64.
_PAST_FLOAT_PRECISION = 10**18


def exact(number: float) -> Fraction:
    """The number as it was written, rather than as binary floating point rounds it."""
    return Fraction(repr(number))


def inner_bound(bound: float, is_exclusive: bool, is_minimum: bool) -> tuple[Fraction, bool]:
    """Return a bound that every reader would call as strict, and whether it is exclusive.

    A large float is its digits to some validators, and its binary value to others.
    """
    if isinstance(bound, int) or abs(bound) < _FLOAT_INTEGER_LIMIT:
        return exact(bound), is_exclusive
    inward = math.nextafter(bound, math.inf if is_minimum else -math.inf)
    if is_exclusive and math.isfinite(inward):
        return Fraction(inward), False
    strictest = max if is_minimum else min
    return strictest(exact(bound), Fraction(bound)), is_exclusive


def common_multiple(left: Fraction | None, right: Fraction | None) -> Fraction | None:
    if left is None or right is None:
        return left or right
    numerator = math.lcm(left.numerator, right.numerator)
    return Fraction(numerator, math.gcd(left.denominator, right.denominator))


@dataclass(frozen=True)
class Numbers:
    """An exclusive bound is an inclusive one whose value is also in `excluded`."""

    minimum: Fraction | None = None
    maximum: Fraction | None = None
    multiple_of: Fraction | None = None
    not_multiple_of: frozenset[Fraction] = frozenset()
    excluded: frozenset[Fraction] = frozenset()
    is_integer: bool = False  # spelled without a point or an exponent

    def __contains__(self, value: Fraction) -> bool:
        return (
            (self.minimum is None or self.minimum <= value)
            and (self.maximum is None or value <= self.maximum)
            and (self.multiple_of is None or value % self.multiple_of == 0)
            and all(value % divisor for divisor in self.not_multiple_of)
            and value not in self.excluded
        )


INTEGERS = Numbers(multiple_of=Fraction(1), is_integer=True)


class NumberReader(Reader):
    """The state is the bytes read so far."""

    start = b""

    def __init__(self, numbers: Numbers) -> None:
        self.numbers = numbers
        self._is_unconstrained = numbers in (Numbers(), INTEGERS)
        self._syntax = _INTEGER_PREFIX if numbers.is_integer else _NUMBER_PREFIX

    def step(self, state: bytes, byte: int) -> bytes | None:
        state += bytes((byte,))
        if self._syntax.fullmatch(state) and self.ending(state) is not None:
            return state
        return None

    def ending(self, state: bytes) -> bytes | None:
        if not self._is_unconstrained:
            return _ending(self, state.decode())
        if not state[-1:].isdigit():
            return b"0"
        if math.isfinite(float(state)):
            return b""
        return None

    def is_accepting(self, state: bytes) -> bool:
        return self.ending(state) == b""


@lru_cache(maxsize=1 << 12)
def _ending(reader: NumberReader, text: str) -> bytes | None:
    """Propose ways to finish `text`, short ones first, and return the first that is allowed."""
    numbers = reader.numbers
    if _allows(numbers, text):
        return b""
    if "e" in text.lower():
        for digits in _exponent_endings(text):
            if _allows(numbers, text + digits):
                return digits.encode()
        return None
    found = []
    for sign in _possible_signs(text):
        for digits in _spellings(_magnitudes(numbers, sign), text.lstrip("-")):
            if _allows(numbers, sign + digits):
                found.append(sign + digits)
                break
    if not found:
        return None
    return min(found, key=len)[len(text) :].encode()


def _allows(numbers: Numbers, text: str) -> bool:
    if not text[-1:].isdigit():
        return False
    rounded = float(text)
    is_negative_zero = text[0] == "-" and rounded == 0
    if is_negative_zero or not math.isfinite(rounded):
        return False
    if Fraction(text) not in numbers:
        return False
    if text.lstrip("-").isdigit():
        return True
    # Any other spelling is read as a float64, which must conform too. A large one stands for its
    # exact binary value.
    if abs(rounded) >= _FLOAT_INTEGER_LIMIT and Fraction(rounded) not in numbers:
        return False
    return exact(rounded) in numbers


def _exponent_endings(text: str) -> Iterator[str]:
    digits_written = len(text) - len(text.rstrip("0123456789"))
    signs = [""]
    if text[-1] in "eE":
        signs.append("-")
    for width in range(1, _MAX_EXPONENT_DIGITS - digits_written + 1):
        for value in range(min(10**width, _MAX_DECIMALS)):
            for sign in signs:
                yield f"{sign}{value:0{width}}"


def _possible_signs(text: str) -> list[str]:
    if not text:
        return ["", "-"]
    if text.startswith("-"):
        return ["-"]
    return [""]


def _magnitudes(numbers: Numbers, sign: str) -> Numbers:
    """Return `numbers` with the bounds that the absolute values of those with `sign` have."""
    minimum = numbers.minimum
    maximum = numbers.maximum
    if sign == "-":
        minimum = _negated(numbers.maximum)
        maximum = _negated(numbers.minimum)
    if minimum is None or minimum < 0:
        minimum = Fraction(0)
    return replace(numbers, minimum=minimum, maximum=maximum)


def _negated(bound: Fraction | None) -> Fraction | None:
    if bound is None:
        return None
    return -bound


class _Interval(NamedTuple):
    start: Fraction
    end: Fraction  # exclusive


def _spellings(magnitudes: Numbers, prefix: str) -> Iterator[str]:
    """Yield unsigned spellings that start with `prefix` and may be in the set, short ones first.

    The numbers that start with "12" lie in the intervals [12, 13), [120, 130) and so on. Those
    with a given count of decimals that also meet `multiple_of` lie on a grid: for multiples of
    0.25 its spacing is 1 with no decimals, 0.5 with one and 0.25 with two. So for one count after
    another, this yields the first few points of that grid in each interval.
    """
    intervals = _intervals(magnitudes, prefix)
    _, point, fraction = prefix.partition(".")
    min_decimals = 0
    if point:
        min_decimals = max(len(fraction), 1)
    max_decimals = 0 if magnitudes.is_integer else _MAX_DECIMALS

    for decimals in range(min_decimals, max_decimals + 1):
        scale = 10**decimals
        spacing = common_multiple(magnitudes.multiple_of, Fraction(1, scale)) or Fraction(1)
        if decimals > min_decimals:
            intervals = [each for each in intervals if each.start * scale < _PAST_FLOAT_PRECISION]
        if not intervals:
            return
        # If the spacing is a multiple of a forbidden divisor, so is every point of the grid.
        if all(spacing % divisor for divisor in magnitudes.not_multiple_of):
            for interval in intervals:
                for value in _grid_points(magnitudes, interval, spacing):
                    yield _with_point(int(value * scale), decimals)
        if spacing == magnitudes.multiple_of:  # more decimals give no finer grid
            return
        has_tried_enough = decimals > min_decimals + _EXTRA_DECIMALS_TRIED
        if has_tried_enough and not magnitudes.multiple_of and not _is_tiny(magnitudes, intervals):
            return


def _intervals(magnitudes: Numbers, prefix: str) -> list[_Interval]:
    """Return where the numbers whose spelling starts with `prefix` lie, in ascending order."""
    if not prefix:
        return [_Interval(Fraction(0), Fraction(10**_MAX_DIGITS))]
    _, point, fraction = prefix.partition(".")
    if point or prefix == "0":  # the whole part can take no more digits
        start = Fraction(prefix.rstrip("."))
        return [_Interval(start, start + Fraction(1, 10 ** len(fraction)))]

    smallest = max(magnitudes.minimum or 0, magnitudes.multiple_of or 0)
    intervals: list[_Interval] = []
    for more_digits in range(_MAX_DIGITS - len(prefix) + 1):
        width = 10**more_digits
        first = int(prefix) * width
        if _is_too_large(magnitudes, first) or len(intervals) > _NEIGHBOURS_TRIED:
            break
        if first + width > smallest:
            intervals.append(_Interval(Fraction(first), Fraction(first + width)))
    return intervals


def _grid_points(magnitudes: Numbers, interval: _Interval, spacing: Fraction) -> Iterator[Fraction]:
    """Yield the first few multiples of `spacing` that are in `interval` and within the bounds."""
    first = math.ceil(max(interval.start, magnitudes.minimum or 0) / spacing)
    for multiple in range(first, first + _NEIGHBOURS_TRIED + len(magnitudes.excluded)):
        value = multiple * spacing
        if value >= interval.end or _is_too_large(magnitudes, value):
            return
        yield value


def _with_point(scaled: int, decimals: int) -> str:
    """Spell `scaled` / 10 ** `decimals`."""
    if not decimals:
        return str(scaled)
    digits = str(scaled).zfill(decimals + 1)
    return f"{digits[:-decimals]}.{digits[-decimals:]}"


def _is_too_large(magnitudes: Numbers, value: Fraction | int) -> bool:
    return magnitudes.maximum is not None and value > magnitudes.maximum


def _is_tiny(magnitudes: Numbers, intervals: list[_Interval]) -> bool:
    """Whether the numbers sought are so near zero that a float64 tells many more decimals apart."""
    return intervals[0].start == 0 and magnitudes.maximum is not None and 0 < magnitudes.maximum < 1
