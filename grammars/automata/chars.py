"""Sets of characters, as sorted ranges of code points."""

from bisect import bisect_right
from collections.abc import Iterable
from functools import lru_cache
from typing import NamedTuple

Range = tuple[int, int]  # the lowest and the highest code point
Ranges = tuple[Range, ...]

MAX_ASCII = 0x7F
MAX_CODE_POINT = 0x10FFFF
EVERY: Ranges = ((0, 0xD7FF), (0xE000, MAX_CODE_POINT))  # lone surrogates are not text
NON_ASCII: Ranges = ((MAX_ASCII + 1, 0xD7FF), (0xE000, MAX_CODE_POINT))

_LOWERCASE: Range = (ord("a"), ord("z"))
_MOST_OF_THE_LETTERS = 13

# Filler that a text must have comes from the first of these that fits, so that it reads plainly
# and takes few tokens.
_PLAINEST_FIRST: Ranges = (
    _LOWERCASE,
    (ord("0"), ord("9")),
    (ord("A"), ord("Z")),
    (ord("#"), ord("[")),
    (ord("]"), ord("~")),
    (ord(" "), ord('"')),
    (ord("\\"), ord("\\")),
    (ord("\n"), ord("\n")),
    (ord("\t"), ord("\t")),
    (ord("À"), MAX_CODE_POINT),
    (0, MAX_CODE_POINT),
)

_UTF8_LEAD_BYTES = range(0xC2, 0xF5)
_UTF8_CONTINUATION_BYTES = range(0x80, 0xC0)
_UTF8_CONTINUATION_BITS = 6


def of(characters: Iterable[str]) -> Ranges:
    singles = [(code_point, code_point) for code_point in map(ord, characters)]
    return intersect(union(singles), EVERY)


def union(ranges: Iterable[Range]) -> Ranges:
    merged: list[Range] = []
    for low, high in sorted(ranges):
        if merged:
            last_low, last_high = merged[-1]
            if low <= last_high + 1:
                merged[-1] = (last_low, max(high, last_high))
                continue
        merged.append((low, high))
    return tuple(merged)


def union_by_key[Key](pairs: Iterable[tuple[Ranges, Key]]) -> tuple[tuple[Ranges, Key], ...]:
    """Unite the sets that have the same key. The sets must not overlap, and come back sorted."""
    by_key: dict[Key, list[Range]] = {}
    for ranges, key in pairs:
        if ranges:
            by_key.setdefault(key, []).extend(ranges)
    return tuple(sorted((union(parts), key) for key, parts in by_key.items()))


def intersect(left: Ranges, right: Ranges) -> Ranges:
    common = []
    left_index = right_index = 0
    while left_index < len(left) and right_index < len(right):
        left_low, left_high = left[left_index]
        right_low, right_high = right[right_index]
        if left_low <= right_high and right_low <= left_high:
            common.append((max(left_low, right_low), min(left_high, right_high)))
        if left_high < right_high:
            left_index += 1
        else:
            right_index += 1
    return tuple(common)


def invert(ranges: Ranges) -> Ranges:
    gaps = []
    gap_start = 0
    for low, high in ranges:
        if gap_start < low:
            gaps.append((gap_start, low - 1))
        gap_start = high + 1
    if gap_start <= MAX_CODE_POINT:
        gaps.append((gap_start, MAX_CODE_POINT))
    return intersect(tuple(gaps), EVERY)


def contains(ranges: Ranges, code_point: int) -> bool:
    index = bisect_right(ranges, (code_point, MAX_CODE_POINT))
    if index == 0:
        return False
    _, high = ranges[index - 1]
    return code_point <= high


def has_most_letters(ranges: Ranges) -> bool:
    """Whether the set has most lowercase letters, and with them a large part of any vocabulary."""
    letters = intersect(ranges, (_LOWERCASE,))
    return sum(high - low + 1 for low, high in letters) >= _MOST_OF_THE_LETTERS


class Plainest(NamedTuple):
    """A set's best character for filler. Of two, the lesser is the plainer."""

    rank: int
    code_point: int


def plainest(ranges: Ranges) -> Plainest:
    for rank, preferred in enumerate(_PLAINEST_FIRST):
        for low, _ in intersect((preferred,), ranges):
            return Plainest(rank, low)
    raise ValueError("the set is empty")


@lru_cache(maxsize=1 << 14)
def read_utf8(data: bytes) -> int | Ranges:
    """Return the code point that `data` spells or, while bytes are missing, those it may yet spell.

    Malformed bytes give the empty set.
    """
    lead = data[0]
    if lead <= MAX_ASCII:
        return lead
    if lead not in _UTF8_LEAD_BYTES:
        return ()
    size, min_code_point = _utf8_sequence(lead)
    bits = lead & (0x7F >> size)
    for byte in data[1:]:
        if byte not in _UTF8_CONTINUATION_BYTES:
            return ()
        bits = (bits << _UTF8_CONTINUATION_BITS) | (byte & 0x3F)

    missing_bits = _UTF8_CONTINUATION_BITS * (size - len(data))
    low = max(bits << missing_bits, min_code_point)
    high = ((bits + 1) << missing_bits) - 1
    if low > high:
        return ()
    possible = intersect(((low, high),), EVERY)
    if possible and not missing_bits:
        return bits
    return possible


def _utf8_sequence(lead: int) -> tuple[int, int]:
    """Return how many bytes a lead byte announces, and the first code point that needs as many."""
    if lead < 0xE0:
        return 2, 0x80
    if lead < 0xF0:
        return 3, 0x800
    return 4, 0x10000
