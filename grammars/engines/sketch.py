"""Loosens a form's grammar until any engine can take it, and writes its parts in the engines' notations.

A mask only has to allow all that the cursor allows: the cursor refuses whatever else the model picks.
"""

from __future__ import annotations

from collections.abc import Callable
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
    Seq,
    Text,
    map_parts,
    walk,
)

SketchKind = Literal["json", "regular", "recursive"]

_MOST_REPEATS = 16
_MOST_RANGES = 64
_MOST_INLINED = 100_000


@dataclass(frozen=True)
class Sketch:
    """In a JSON sketch the longest match of a text or lexeme is always the right one. A regular one has one rule."""

    kind: SketchKind
    rules: Rules

    @classmethod
    def of(cls, rules: Rules, is_json: bool) -> Sketch:
        if is_json:
            return cls("json", rules)
        used: Rules = {}
        calls: dict[str, list[str]] = {}
        names = [ROOT]
        for name in names:  # grows
            if name not in used:
                used[name] = _loosened(rules[name], _MOST_REPEATS)
                calls[name] = [part.rule for part in walk(used[name]) if isinstance(part, Call)]
                names += calls[name]
        try:
            TopologicalSorter(calls).prepare()
        except CycleError:
            return cls("recursive", used)
        return cls("regular", {ROOT: Lexeme(cls("recursive", used).inlined())})

    def size(self) -> int:
        return sum(
            len(p.text) if isinstance(p, Text) else 1
            for body in self.rules.values()
            for p in walk(body)
        )

    def inlined(self, most_parts: int = _MOST_INLINED) -> Expr:
        """Return one regular expression, with any text allowed where a rule recurs or too many parts are used."""
        parts = 0

        def inline(expr: Expr, inside: frozenset[str]) -> Expr:
            nonlocal parts
            parts += 1
            if not isinstance(expr, Call):
                return map_parts(expr, lambda part: inline(part, inside))
            if expr.rule in inside or parts > most_parts:
                return ANY_TEXT
            return inline(self.rules[expr.rule], inside | {expr.rule})

        return inline(Call(ROOT), frozenset())


ANYTHING = Sketch("regular", {ROOT: Lexeme(ANY_TEXT)})


def _loosened(expr: Expr, repeats: int) -> Expr:
    """Drop look-arounds, and the counts and long lists of ranges that engines unroll."""
    match expr:
        case Look() | Alt(()) | Chars(()):
            return EMPTY
        case Chars(ranges) if len(ranges) > _MOST_RANGES:
            return Chars(chars.union(ranges + chars.NON_ASCII))
        case Repeat(body, least, most) if (count := max(least, most or 0, 1)) <= repeats:
            return Repeat(_loosened(body, repeats // count), least, most)
        case Repeat(body, least):
            return Repeat(_loosened(body, repeats), min(least, 1))
    return map_parts(expr, lambda part: _loosened(part, repeats))


def spell_range(ranges: chars.Ranges) -> str:
    return (
        "["
        + "".join(_escaped(low) + f"-{_escaped(high)}" * (low < high) for low, high in ranges)
        + "]"
    )


def spell_text(text: str) -> str:
    return "".join(_escaped(ord(character)) for character in text)


def _escaped(code_point: int) -> str:
    """All three notations read these escapes, so nothing that a caller wrote can become syntax."""
    if code_point < 0x80 and chr(code_point).isalnum():
        return chr(code_point)
    return f"\\u{code_point:04x}" if code_point <= 0xFFFF else f"\\U{code_point:08x}"


def spell(expr: Expr, leaf: Callable[[Expr], str | None], joiner: str = " ") -> str:
    """Write out sequences, choices and repetitions, which the notations share. `leaf` writes the rest."""
    if (spelled := leaf(expr)) is not None:
        return spelled
    match expr:
        case Seq(parts):
            return (
                joiner.join(spell(part, leaf, joiner) for part in parts)
                if parts
                else spell(Text(""), leaf)
            )
        case Alt(parts):
            return "(" + "|".join(spell(part, leaf, joiner) for part in parts) + ")"
        case Repeat(body, least, most):
            count = {(0, 1): "?", (0, None): "*", (1, None): "+", (1, 1): ""}.get((least, most))
            return f"({spell(body, leaf, joiner)})" + (
                f"{{{least},{'' if most is None else most}}}" if count is None else count
            )
        case Lexeme(body):
            return spell(body, leaf, joiner)
    raise TypeError(f"{expr} cannot be written")


def spell_regex(expr: Expr) -> str:
    def leaf(part: Expr) -> str | None:
        if isinstance(part, Text):
            return spell_text(part.text)
        return (
            (spell_range(part.ranges) if part.ranges else "") if isinstance(part, Chars) else None
        )

    return spell(expr, leaf, joiner="")
