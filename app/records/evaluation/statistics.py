"""Shares with their uncertainty, and measures of confidence."""

import math
from bisect import bisect_left, bisect_right
from collections import defaultdict
from itertools import groupby

import msgspec

from castwell.app.core.learning.calibration import Rated

_Z = 1.96  # for 95%
_BINS = 10


class Share(msgspec.Struct):
    share: float
    low: float  # the ends of a 95% Wilson interval
    high: float
    count: int
    total: int

    @classmethod
    def of(cls, by_row: list[tuple[int, int]]) -> Share:
        """Each row gives a count and its total.

        The values of one row tend to fail together, so they count for fewer than they are.
        """
        count = sum(each for each, _ in by_row)
        total = sum(each for _, each in by_row)
        if not total:
            return cls(0, 0, 1, 0, 0)
        share = count / total
        variance = sum((each - share * size) ** 2 for each, size in by_row) / total**2
        size: float = len(by_row)
        if variance > 1e-12:
            size = min(share * (1 - share) / variance, total)
        spread = _Z * math.sqrt(share * (1 - share) / size + (_Z / size / 2) ** 2)
        middle = share + _Z**2 / size / 2
        low, high = ((middle + sign * spread) / (1 + _Z**2 / size) for sign in (-1, 1))
        return cls(round(share, 4), round(abs(low), 4), round(high, 4), count, total)

    @classmethod
    def of_rows(cls, flags: list[bool]) -> Share:
        return cls.of([(flag, 1) for flag in flags])

    def __str__(self) -> str:
        return f"{self.share:.1%} ({self.low:.0%} to {self.high:.0%})"


class Cut(msgspec.Struct):
    """The rows whose confidence is at least a threshold."""

    threshold: float
    kept: int
    right: int


def cuts_of(rows: Rated) -> list[Cut]:
    """Return one for each threshold that keeps other rows, the highest first."""
    cuts = []
    kept = 0
    right = 0
    for confidence, alike in groupby(sorted(rows, reverse=True), key=lambda row: row[0]):
        flags = [is_right for _, is_right in alike]
        kept += len(flags)
        right += sum(flags)
        cuts.append(Cut(confidence, kept, right))
    return cuts


def area_under_roc(values: Rated) -> float | None:
    """The chance that a right value has more confidence than a wrong one."""
    right = [confidence for confidence, is_right in values if is_right]
    wrong = sorted(confidence for confidence, is_right in values if not is_right)
    if not (right and wrong):
        return None
    twice_below = sum(bisect_left(wrong, each) + bisect_right(wrong, each) for each in right)
    return round(twice_below / (2 * len(right) * len(wrong)), 4)


def calibration_error(values: Rated) -> float | None:
    """The mean gap between confidence and accuracy, in ten bins of equal width."""
    if not values:
        return None
    gaps = defaultdict[int, float](float)
    for confidence, is_right in values:
        gaps[min(int(confidence * _BINS), _BINS - 1)] += confidence - is_right
    return round(sum(map(abs, gaps.values())) / len(values), 4)
