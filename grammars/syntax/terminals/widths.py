"""How many characters a regex takes, and how many it sees before its start."""

from math import inf
from typing import NamedTuple

from castwell.grammars.automata.expr import Alt, Chars, Expr, Look, Repeat, Seq


class Widths(NamedTuple):
    min_width: float
    max_width: float
    reach_behind: float


def widths(expr: Expr) -> Widths:
    match expr:
        case Chars():
            return Widths(1, 1, 0)
        case Seq(parts):
            min_width = max_width = reach_behind = 0.0
            for part in map(widths, parts):
                reach_behind = max(reach_behind, part.reach_behind - min_width)
                min_width += part.min_width
                max_width += part.max_width
            return Widths(min_width, max_width, reach_behind)
        case Alt(parts) if parts:
            min_widths, max_widths, reaches = zip(*map(widths, parts), strict=True)
            return Widths(min(min_widths), max(max_widths), max(reaches))
        case Repeat(body, min_count, max_count):
            once = widths(body)
            if once.max_width == 0 or max_count == 0:  # zero times infinity is not a number
                return Widths(0, 0, once.reach_behind)
            max_width = once.max_width * (max_count or inf)
            return Widths(once.min_width * min_count, max_width, once.reach_behind)
        case Look(body, is_behind=True):
            seen = widths(body)
            return Widths(0, 0, seen.max_width + seen.reach_behind)
        case Look(body):
            return Widths(0, 0, widths(body).reach_behind)
    return Widths(0, 0, 0)
