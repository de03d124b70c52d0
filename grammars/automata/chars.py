"""Sets of characters as sorted ranges of code points, and characters whose bytes have only partly arrived."""

from collections.abc import Iterable
from functools import lru_cache
from typing import TypeVar

Ranges = tuple[tuple[int, int], ...]
_Key = TypeVar("_Key")

LAST = 0x10FFFF
EVERY: Ranges = ((0, 0xD7FF), (0xE000, LAST))  # lone surrogates are not text
NON_ASCII: Ranges = ((0x80, 0xD7FF), (0xE000, LAST))

# Filler that a text must have is drawn from the first of these that fits: it reads plainly and takes few tokens.
_PLAINEST: Ranges = (
    (0x61, 0x7A),
    (0x30, 0x39),
    (0x41, 0x5A),
    (0x23, 0x5B),
    (0x5D, 0x7E),
    (0x20, 0x22),
    (0x5C, 0x5C),
)
_PLAINEST += ((0x0A, 0x0A), (0x09, 0x09), (0xC0, LAST), (0, LAST))


def union(ranges: Iterable[tuple[int, int]]) -> Ranges:
    merged: list[tuple[int, int]] = []
    for low, high in sorted(ranges):
        if merged and low <= merged[-1][1] + 1:
            merged[-1] = (merged[-1][0], max(high, merged[-1][1]))
        else:
            merged.append((low, high))
    return tuple(merged)


def grouped(pairs: Iterable[tuple[Ranges, _Key]]) -> tuple[tuple[Ranges, _Key], ...]:
    """Unite the sets that have the same key. The sets must not overlap, and come back sorted."""
    spans: dict[_Key, list[tuple[int, int]]] = {}
    for ranges, key in pairs:
        if ranges:
            spans.setdefault(key, []).extend(ranges)
    return tuple(sorted((union(parts), key) for key, parts in spans.items()))


def intersect(left: Ranges, right: Ranges) -> Ranges:
    common = []
    i = j = 0
    while i < len(left) and j < len(right):
        low, high = max(left[i][0], right[j][0]), min(left[i][1], right[j][1])
        if low <= high:
            common.append((low, high))
        if left[i][1] < right[j][1]:
            i += 1
        else:
            j += 1
    return tuple(common)


def invert(ranges: Ranges) -> Ranges:
    starts = [0, *(high + 1 for _, high in ranges)]
    ends = [*(low - 1 for low, _ in ranges), LAST]
    return intersect(
        tuple(gap for gap in zip(starts, ends, strict=True) if gap[0] <= gap[1]), EVERY
    )


def of(characters: Iterable[str]) -> Ranges:
    return intersect(union((ord(character), ord(character)) for character in characters), EVERY)


def plainest(ranges: Ranges) -> tuple[int, int]:
    """Return a rank (lower is plainer) and the plainest code point of a set that is not empty."""
    return next(
        (rank, both[0][0])
        for rank, plain in enumerate(_PLAINEST)
        if (both := intersect((plain,), ranges))
    )


@lru_cache(maxsize=1 << 14)
def read_utf8(data: bytes) -> int | Ranges:
    """Return the code point that `data` spells, or those it may yet spell: none if it is malformed."""
    lead = data[0]
    if lead < 0x80:
        return lead
    if not 0xC2 <= lead <= 0xF4 or any(byte >> 6 != 2 for byte in data[1:]):
        return ()
    size, smallest = (2, 0x80) if lead < 0xE0 else (3, 0x800) if lead < 0xF0 else (4, 0x10000)
    bits = lead & (0x7F >> size)
    for byte in data[1:]:
        bits = bits << 6 | byte & 0x3F
    missing = 6 * (size - len(data))
    possible = intersect(((max(bits << missing, smallest), (bits + 1 << missing) - 1),), EVERY)
    return bits if possible and not missing else possible


def is_wide(ranges: Ranges) -> bool:
    """Whether the set has most lowercase letters, and with them a large part of any vocabulary."""
    return sum(high - low + 1 for low, high in intersect(ranges, ((ord("a"), ord("z")),))) > 12
