"""Finds the likely tokens that a mask allows and the constraint refuses.

A mask may allow too much, and such tokens must not count toward `top_k`, `top_p` or `min_p`.
Asking about every token would take too long, so the search stops where they hardly matter.
"""

import math
from typing import NamedTuple

from castwell.grammars.decoding.guide import Guide

CONTENDERS = 64  # the likeliest tokens, among which the search nearly always ends

_NEGLIGIBLE = math.log(1e-3)  # of the likeliest allowed token's weight
_ALLOWED_IN_A_ROW = 32  # then this is free text


class Contenders(NamedTuple):
    """Likeliest first."""

    tokens: list[int]
    logits: list[float]


def find_refused(
    contenders: Contenders, guide: Guide, temperature: float, top_k: int
) -> tuple[list[int], bool]:
    """Return the ranks of those that are refused, and whether that is all that matter."""
    refused: list[int] = []
    floor = -math.inf
    allowed = 0
    in_a_row = 0
    for rank, (token, logit) in enumerate(zip(*contenders, strict=True)):
        if logit <= floor:
            return refused, True
        if not guide.allows(token):
            refused.append(rank)
            in_a_row = 0
            continue
        floor = max(floor, logit + temperature * _NEGLIGIBLE)
        allowed += 1
        in_a_row += 1
        if allowed == top_k or (in_a_row >= _ALLOWED_IN_A_ROW and not 0 < top_k <= CONTENDERS):
            return refused, True
    return refused, False
