"""Deterministic automata over code points, for regular expressions with look-arounds.

A state is made when a text first reaches it. Requests and threads share a DFA with no lock, and a
time limit may stop any of them midway. So each thing that is stored is true on its own, and may be
forgotten.
"""

from bisect import bisect_right
from collections.abc import Iterator
from dataclasses import dataclass, field, fields
from functools import lru_cache
from operator import attrgetter
from typing import Any

from castwell.grammars import limits
from castwell.grammars.automata import chars
from castwell.grammars.automata.budget import Budget
from castwell.grammars.automata.expr import Expr
from castwell.grammars.automata.nfa import Nfa
from castwell.grammars.automata.outlook import INFINITE, Frontier, Outlook
from castwell.grammars.automata.subsets import Behind, Subsets, Threads, start_at

BUDGET = Budget(limits.DFA_BYTES)

_MANY_STATES = 1_000

# For estimating memory.
_BYTES_PER_STATE = 700
_BYTES_PER_MOVE = 130
_BYTES_PER_CLASS = 8

MoveTable = list[list[int]]  # of an automaton that is built whole: the next state, by class


@dataclass(eq=False, slots=True)
class State:
    """It refers to no other state, so a cursor that holds it keeps no others in memory."""

    threads: Threads
    behind: Behind
    is_accepting: bool
    next_classes: tuple[int, ...]  # no other class leads to an accepted text
    # Bounds on how many more characters an accepted text has.
    fewest: int
    most: int
    frontier: Frontier = ()  # if `fewest` is sure to be enough

    # What endings.py has found. The keys are counts of characters that the text must still have.
    distances: dict[int, int] = field(default_factory=dict)
    lower_bounds: dict[int, int] = field(default_factory=dict)  # of distances not yet known
    has_loop: bool = False  # some character leads back to it
    plainest_class: int | None = None  # the first of a shortest ending
    must_end: bool | None = None
    allows_free_text: bool | None = None

    def __reduce__(self) -> tuple[type[State], tuple[object, ...]]:
        """This is several times as quick as the default for slots."""
        return State, _get_fields(self)


_get_fields = attrgetter(*(each.name for each in fields(State)))


NOWHERE = State(frozenset(), (), is_accepting=False, next_classes=(), fewest=INFINITE, most=-1)


class Dfa:
    """Characters that the expression treats alike form a class, numbered plainest first.

    A state may be unable to reach an accepting one. endings.py finds out.
    """

    def __init__(self, expr: Expr) -> None:
        self._subsets = Subsets(Nfa(), expr)
        self.outlook = Outlook(self._subsets)
        alphabet = self._subsets.alphabet
        self.classes = alphabet.classes
        self.plainest_characters = [chr(chars.plainest(each).code_point) for each in self.classes]
        self._interval_starts = alphabet.interval_starts
        self._interval_classes = alphabet.interval_classes

        self._own_bytes_made = 0
        self._states: dict[tuple[Threads, Behind], State] = {}
        self._moves: dict[tuple[State, int], State] = {}
        # The latest ending, with the state or frontier at each count of characters left.
        self.last_ending: tuple[list[State | Frontier], str] = ([], "")
        [entry] = self._subsets.entries
        self.start = self._state(start_at(entry), self._subsets.behind_at_start)

    def __getstate__(self) -> dict[str, Any]:
        """Many states are slow to load, and not worth it if no search was needed to find them."""
        needed_no_search = self.start.frontier and len(self.start.distances) == 1
        if needed_no_search and len(self._states) > _MANY_STATES:
            return {**self.__dict__, "_states": {}, "_moves": {}}
        return self.__dict__

    @property
    def bytes_made(self) -> int:
        """An estimate, which includes what has been forgotten. So it measures work too."""
        return self._own_bytes_made + self._subsets.bytes_made

    def move(self, state: State, code_point: int) -> State:
        class_id = self._interval_classes[bisect_right(self._interval_starts, code_point) - 1]
        return self._moves.get((state, class_id)) or self.move_by_class(state, class_id)

    def move_by_class(self, state: State, class_id: int) -> State:
        target = self._moves.get((state, class_id))
        if target is None:
            bytes_before = self.bytes_made
            target = self._make_target(state, class_id)
            self._moves[state, class_id] = target
            self._own_bytes_made += _BYTES_PER_MOVE
            BUDGET.charge(self, self.bytes_made - bytes_before)
        return target

    def successors(self, state: State) -> Iterator[tuple[int, State]]:
        """Yield each class that may come next, and the state after it, which is made only then."""
        for class_id in state.next_classes:
            yield class_id, self.move_by_class(state, class_id)

    def matches(self, text: str) -> bool:
        state = self.start
        for character in text:
            if not state.next_classes:
                return False
            state = self.move(state, ord(character))
        return state.is_accepting

    def used_characters(self) -> chars.Ranges:
        """Return the characters that occur in some accepted text, and perhaps others."""
        used: list[chars.Range] = []
        for class_id in self.outlook.later_classes(self.start.threads):
            used += self.classes[class_id]
        return chars.union(used)

    def forget(self) -> None:
        """The states that cursors hold stay valid."""
        self._subsets.forget()
        self._states = {}
        self._moves = {}
        self.last_ending = ([], "")

    def _make_target(self, state: State, class_id: int) -> State:
        subsets = self._subsets
        stepped = subsets.step(state.threads, class_id)
        if not stepped:
            return self._state(stepped, ())
        behind = subsets.step_behind(subsets.close_behind(state.behind), class_id)
        return self._state(stepped, behind)

    def _state(self, unclosed: Threads, behind: Behind) -> State:
        threads = self._subsets.close(unclosed, behind)
        state = self._states.get((threads, behind))
        if state is None:
            is_accepting = self._subsets.accepts(threads)
            next_classes = tuple(sorted(self.outlook.next_classes(threads)))
            fewest, most = self.outlook.lengths(threads)
            state = State(threads, behind, is_accepting, next_classes, fewest, most)
            if 0 < fewest < INFINITE:
                state.frontier = self.outlook.sure_frontier(threads, fewest)
            if is_accepting or state.frontier or fewest == INFINITE:
                state.distances[0] = fewest
            self._states[threads, behind] = state
            self._own_bytes_made += _BYTES_PER_STATE + _BYTES_PER_CLASS * len(next_classes)
        return state


@lru_cache(maxsize=256)
def build_dfa(expr: Expr) -> Dfa:
    return Dfa(expr)
