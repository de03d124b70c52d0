"""How many characters a regex takes, and how many it sees before its start."""

from math import inf
from typing import NamedTuple

from castwell.grammars.automata.expr import Alt, Chars, Expr, Look, Repeat, Seq


class Widths(NamedTuple):
    least: float
    most: float
    behind: float


def widths(expr: Expr) -> Widths:
    match expr:
        case Chars():
            return Widths(1, 1, 0)
        case Seq(parts):
            total = Widths(0, 0, 0)
            for part in map(widths, parts):
                behind = max(total.behind, part.behind - total.least)
                total = Widths(total.least + part.least, total.most + part.most, behind)
            return total
        case Alt(parts) if parts:
            leasts, mosts, behinds = zip(*map(widths, parts), strict=True)
            return Widths(min(leasts), max(mosts), max(behinds))
        case Repeat(body, least, most):
            once = widths(body)
            if not once.most or most == 0:
                return Widths(0, 0, once.behind)
            return Widths(once.least * least, once.most * (most or inf), once.behind)
        case Look(body, behind=True):
            seen = widths(body)
            return Widths(0, 0, seen.most + seen.behind)
        case Look(body):
            return Widths(0, 0, widths(body).behind)
    return Widths(0, 0, 0)
