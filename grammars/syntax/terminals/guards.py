"""What the tokens so far demand of the rest of the text."""

from __future__ import annotations

from functools import cached_property, lru_cache
from typing import NamedTuple
from weakref import WeakValueDictionary

from castwell.grammars.automata import chars
from castwell.grammars.automata.expr import Moves
from castwell.grammars.syntax.terminals.numbering import Numbering

# The first two states of a table: one allows no text, and one every text.
BROKEN = 0
MET = 1


class _Row(NamedTuple):
    may_end: bool
    moves: Moves


_Table = tuple[_Row, ...]
_SINKS = (_Row(False, ()), _Row(True, ((chars.EVERY, MET),)))
_FIRST = len(_SINKS)


class _Condition:
    """A minimal DFA for the rest of the text. Two that allow the same texts are one object."""

    def __init__(self, table: _Table) -> None:
        self._table = table
        self.may_end = table[_FIRST].may_end

    @cached_property
    def moves(self) -> list[tuple[chars.Ranges, Guard]]:
        moves = self._table[_FIRST].moves
        return [(ranges, _guard_from(self._table, target)) for ranges, target in moves]


Guard = frozenset[_Condition]  # all of which must hold
ALWAYS: Guard = frozenset()

_conditions: WeakValueDictionary[_Table, _Condition] = WeakValueDictionary()


def may_end(guard: Guard) -> bool:
    return all(condition.may_end for condition in guard)


@lru_cache(maxsize=4096)
def passing(guard: Guard, ranges: chars.Ranges) -> tuple[tuple[chars.Ranges, Guard], ...]:
    """Return the parts of `ranges` that a guard lets through, each with the guard after it."""
    parts = chars.grouped([(ranges, ALWAYS)])
    for condition in guard:
        narrowed = []
        for part, owed in parts:
            for allowed, after in condition.moves:
                narrowed.append((chars.intersect(part, allowed), owed | after))
        parts = chars.grouped(narrowed)
    return parts


def guards_of(
    classes: list[chars.Ranges],
    moves: list[list[int]],
    accepting: list[bool],
) -> list[Guard | None]:
    """Return, for each state of a DFA, the texts that it accepts: None if there are none.

    The DFA has a move for every class, and begins with the states BROKEN and MET.
    """
    blocks = _equivalent(moves, accepting)
    rows = dict(enumerate(_SINKS))
    for state, block in enumerate(blocks):
        if block not in rows:
            edges = zip(classes, (blocks[target] for target in moves[state]), strict=True)
            alive = chars.grouped(edge for edge in edges if edge[1] != BROKEN)
            rows[block] = _Row(accepting[state], alive)
    table = tuple(rows.values())
    guards = {block: _guard_from(table, block) for block in rows if block != BROKEN}
    return [guards.get(block) for block in blocks]


def _equivalent(moves: list[list[int]], accepting: list[bool]) -> list[int]:
    """Number the states so that those which accept the same texts are alike (Moore's algorithm)."""
    blocks = [int(accepts) for accepts in accepting]
    while True:
        signatures: Numbering[tuple[int, ...]] = Numbering()
        refined = []
        for block, row in zip(blocks, moves, strict=True):
            signature = (block, *(blocks[target] for target in row))
            refined.append(signatures.number(signature))
        if refined == blocks:
            return blocks
        blocks = refined


def _guard_from(table: _Table, start: int) -> Guard:
    """Numbered in the order in which they are reached, equal automata have equal tables."""
    if start == MET:
        return ALWAYS
    states = Numbering(BROKEN, MET, start)
    rows = []
    for state in states:
        moves = tuple((ranges, states.number(target)) for ranges, target in table[state].moves)
        rows.append(_Row(table[state].may_end, moves))
    renumbered = tuple(rows)
    return frozenset([_conditions.setdefault(renumbered, _Condition(renumbered))])
