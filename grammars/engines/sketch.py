"""Loosens a form's grammar until any engine can take it.

A mask only has to allow all that the cursor does, which refuses whatever else the model picks.
"""

from collections import deque
from dataclasses import dataclass
from graphlib import CycleError, TopologicalSorter
from typing import Literal

from castwell.grammars.automata import chars
from castwell.grammars.automata.expr import (
    ANY_TEXT,
    EMPTY,
    ROOT,
    Alt,
    Call,
    Chars,
    Expr,
    Lexeme,
    Look,
    Repeat,
    Rules,
    Text,
    map_parts,
    walk,
)

SketchKind = Literal["json", "regular", "recursive"]

_MAX_COPIES = 16  # that counted repetitions, one inside another, may unroll into
_MAX_RANGES = 64
_MAX_INLINED_PARTS = 100_000


@dataclass(frozen=True)
class Sketch:
    """A grammar for the engines.

    In a JSON sketch, the longest match of a text or lexeme is always the right one. A regular
    sketch has one rule.
    """

    kind: SketchKind
    rules: Rules

    @classmethod
    def of(cls, rules: Rules, is_json: bool) -> Sketch:
        if is_json:
            return cls("json", rules)
        used: Rules = {}
        callees: dict[str, list[str]] = {}
        pending = deque([ROOT])
        while pending:
            name = pending.popleft()
            if name not in used:
                used[name] = _loosen(rules[name], _MAX_COPIES)
                callees[name] = [part.rule for part in walk(used[name]) if isinstance(part, Call)]
                pending += callees[name]
        loosened = cls("recursive", used)
        if _has_cycle(callees):
            return loosened
        return cls("regular", {ROOT: Lexeme(loosened.inlined())})

    def size(self) -> int:
        """Return the number of parts. Each character of a text is one."""
        size = 0
        for body in self.rules.values():
            for part in walk(body):
                size += len(part.text) if isinstance(part, Text) else 1
        return size

    def inlined(self, max_parts: int = _MAX_INLINED_PARTS) -> Expr:
        """Return one regular expression.

        It allows any text where a rule recurs, and for every call once `max_parts` are used up.
        """
        part_count = 0

        def inline(expr: Expr, callers: frozenset[str]) -> Expr:
            nonlocal part_count
            part_count += 1
            if not isinstance(expr, Call):
                return map_parts(expr, lambda part: inline(part, callers))
            if expr.rule in callers or part_count > max_parts:
                return ANY_TEXT
            return inline(self.rules[expr.rule], callers | {expr.rule})

        return inline(Call(ROOT), frozenset())


def _has_cycle(callees: dict[str, list[str]]) -> bool:
    try:
        TopologicalSorter(callees).prepare()
    except CycleError:
        return True
    return False


def _loosen(expr: Expr, max_copies: int) -> Expr:
    """Drop look-arounds, and the counts and long lists of ranges that engines unroll."""
    match expr:
        case Look() | Alt(()) | Chars(()):
            return EMPTY
        case Chars(ranges) if len(ranges) > _MAX_RANGES:
            return Chars(chars.union(ranges + chars.NON_ASCII))
        case Repeat(body, min_count, max_count):
            copies = max(min_count, max_count or 0, 1)
            if copies <= max_copies:
                return Repeat(_loosen(body, max_copies // copies), min_count, max_count)
            return Repeat(_loosen(body, max_copies), min(min_count, 1))
    return map_parts(expr, lambda part: _loosen(part, max_copies))
