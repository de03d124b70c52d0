"""Guards: what the tokens so far demand of the rest of the text.

A token of `/a(?!bc)/` leaves the guard "not bc". After a "b" that becomes "not c", and after any
other character nothing is left of it. Rules are written out once for each guard that they meet, so
guards that allow the same texts should be equal. Each demand is therefore a minimal DFA.
"""

from functools import cached_property, lru_cache
from typing import NamedTuple
from weakref import WeakValueDictionary

from castwell.grammars.automata import chars
from castwell.grammars.automata.dfa import MoveTable
from castwell.grammars.automata.expr import Moves
from castwell.grammars.automata.numbering import Numbering

# Every DFA here begins with the same two states. In a condition's, the start comes next.
FAILED = 0  # allows no text
SATISFIED = 1  # allows every text
_START = 2


class _State(NamedTuple):
    is_accepting: bool
    moves: Moves


_Dfa = tuple[_State, ...]
_SINKS = {FAILED: _State(False, ()), SATISFIED: _State(True, ((chars.EVERY, SATISFIED),))}


class _Condition:
    """A minimal DFA for the rest of the text. Two that allow the same texts are one object."""

    def __init__(self, dfa: _Dfa) -> None:
        self._dfa = dfa
        self.is_accepting = dfa[_START].is_accepting

    @cached_property
    def moves(self) -> list[tuple[chars.Ranges, Guard]]:
        """The characters that may come next, each set with the guard after it."""
        moves = self._dfa[_START].moves
        return [(ranges, _guard_from(self._dfa, target)) for ranges, target in moves]


Guard = frozenset[_Condition]  # all of which must hold
NO_GUARD: Guard = frozenset()

_conditions: WeakValueDictionary[_Dfa, _Condition] = WeakValueDictionary()


def allows_end(guard: Guard) -> bool:
    return all(condition.is_accepting for condition in guard)


@lru_cache(maxsize=4096)
def step_guard(guard: Guard, ranges: chars.Ranges) -> tuple[tuple[chars.Ranges, Guard], ...]:
    """Return the parts of `ranges` that a guard lets through, each with the guard after it."""
    parts = chars.union_by_key([(ranges, NO_GUARD)])
    for condition in guard:
        narrowed = []
        for part, guard_so_far in parts:
            for allowed, next_guard in condition.moves:
                narrowed.append((chars.intersect(part, allowed), guard_so_far | next_guard))
        parts = chars.union_by_key(narrowed)
    return parts


def guards_by_state(
    classes: list[chars.Ranges], moves: MoveTable, accepting: list[bool]
) -> list[Guard | None]:
    """Return, for each state of a DFA, the guard that allows the texts it accepts, if it has any.

    The DFA has a move for every class, and begins with the states FAILED and SATISFIED.
    """
    blocks = _equivalence_blocks(moves, accepting)
    merged_states = dict(_SINKS)
    for state, block in enumerate(blocks):
        if block in merged_states:
            continue
        live_moves = []
        for ranges, target in zip(classes, moves[state], strict=True):
            if blocks[target] != FAILED:
                live_moves.append((ranges, blocks[target]))
        merged_states[block] = _State(accepting[state], chars.union_by_key(live_moves))
    minimal = tuple(merged_states.values())
    guards = {block: _guard_from(minimal, block) for block in merged_states if block != FAILED}
    return [guards.get(block) for block in blocks]


def _equivalence_blocks(moves: MoveTable, accepting: list[bool]) -> list[int]:
    """Give the same number to the states that accept the same texts (Moore's algorithm)."""
    blocks = [int(is_accepting) for is_accepting in accepting]
    while True:
        signatures: Numbering[tuple[int, ...]] = Numbering()
        refined = []
        for block, targets in zip(blocks, moves, strict=True):
            target_blocks = [blocks[target] for target in targets]
            refined.append(signatures.number((block, *target_blocks)))
        if refined == blocks:
            return blocks
        blocks = refined


def _guard_from(minimal: _Dfa, start: int) -> Guard:
    """Return the guard that allows what a minimal DFA accepts from `start`."""
    if start == SATISFIED:
        return NO_GUARD
    # With their states numbered in the order in which they are reached, equivalent DFAs are equal.
    reached = Numbering(FAILED, SATISFIED, start)
    states = []
    for old_number in reached:
        is_accepting, old_moves = minimal[old_number]
        moves = tuple((ranges, reached.number(target)) for ranges, target in old_moves)
        states.append(_State(is_accepting, moves))
    dfa = tuple(states)
    return frozenset([_conditions.setdefault(dfa, _Condition(dfa))])
