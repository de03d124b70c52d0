"""The tokens that Lark's `dynamic_complete` lexer finds for a terminal, as an automaton.

Lark takes the match that `re` finds in the whole text. Unless the terminal is ignored, it also
takes the match that `re` finds in each beginning of that match, cut out of the text. So in "aab",
`/a+/` has the tokens "aa" and "a", but only "aa" if it is ignored.
"""

from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from castwell.grammars.automata import chars
from castwell.grammars.automata.expr import EMPTY, Expr, Look, Moves, map_parts
from castwell.grammars.automata.numbering import Numbering, check_state_count
from castwell.grammars.automata.subsets import Threads, start_at
from castwell.grammars.constraint import ConstraintError
from castwell.grammars.syntax.terminals.guards import NO_GUARD, Guard
from castwell.grammars.syntax.terminals.runs import NO_RUN, Run, Runs
from castwell.grammars.syntax.terminals.widths import widths

TEXT_START: chars.Ranges = ((-1, -1),)  # stands for the character before the first
ANY_PREVIOUS = chars.union(TEXT_START + chars.EVERY)

_set_of = lru_cache(maxsize=1024)(chars.of)


@dataclass(eq=False)
class Scanner:
    entries: Moves  # the first state, by the character before the token
    moves: list[Moves]
    guards: list[Guard | None]  # what must follow a token that ends in each state, if one can

    @property
    def has_tokens(self) -> bool:
        return any(guard is not None for guard in self.guards)

    @property
    def can_be_empty(self) -> bool:
        return any(self.guards[entry] is not None for _, entry in self.entries)

    @property
    def sees_previous(self) -> bool:
        return len(self.entries) > 1

    @property
    def sees_neighbours(self) -> bool:
        return self.sees_previous or any(guard not in (None, NO_GUARD) for guard in self.guards)


def scan_text(text: str) -> Scanner:
    moves: list[Moves] = []
    for next_state, character in enumerate(text, start=1):
        moves.append(((_set_of(character), next_state),))
    moves.append(())
    guards: list[Guard | None] = [None] * len(text)
    guards.append(NO_GUARD)
    return Scanner(entries=((ANY_PREVIOUS, 0),), moves=moves, guards=guards)


@lru_cache(maxsize=256)
def scan_pattern(pattern: Expr, writable: Expr, is_ignored: bool) -> Scanner:
    """Return the tokens of `pattern`, which is what `re` reads, that also fit `writable`.

    We write fewer characters for a class such as `\\w` than `re` takes, but all that it takes
    decide where a match ends.
    """
    return _ScannerBuilder(pattern, _without_looks(writable), is_ignored).build()


def _without_looks(expr: Expr) -> Expr:
    if isinstance(expr, Look):
        return EMPTY
    return map_parts(expr, _without_looks)


class _State(NamedTuple):
    in_text: Run  # the call of `re` that sees the whole text
    cut_out: Run  # the call that sees nothing before the token
    writable: Threads


_DEAD = _State(NO_RUN, NO_RUN, frozenset())


class _ScannerBuilder:
    def __init__(self, pattern: Expr, writable: Expr, is_ignored: bool) -> None:
        reach_behind = widths(pattern).reach_behind
        if reach_behind > 1:
            raise ConstraintError(
                "a look-behind reaches more than one character before the terminal, "
                "which cannot be enforced while decoding"
            )
        self._sees_previous = reach_behind > 0
        self._is_ignored = is_ignored
        self._is_narrowed = writable != _without_looks(pattern)
        if not self._is_narrowed:
            writable = EMPTY  # which is never stepped, and so always accepts
        self._runs = Runs(pattern, writable)
        self._subsets = self._runs.subsets
        self._classes = self._subsets.alphabet.classes

    def build(self) -> Scanner:
        states: Numbering[_State] = Numbering()
        entries = [(previous, states.number(state)) for previous, state in self._first_states()]
        moves = []
        for state in states:
            live_moves = []
            for class_id in self._subsets.next_classes(state.in_text.threads):
                target = self._step(state, class_id)
                if target is not _DEAD:
                    live_moves.append((self._classes[class_id], states.number(target)))
            moves.append(chars.union_by_key(live_moves))
            check_state_count(len(states))
        guards = self._runs.guards([self._run_if_token_ends(state) for state in states])
        return Scanner(chars.union_by_key(entries), moves, guards)

    def _first_states(self) -> list[tuple[chars.Ranges, _State]]:
        """Return the first state for each class of the character before the token."""
        subsets = self._subsets
        pattern_entry, writable_entry = subsets.entries
        threads = start_at(pattern_entry)
        cut_out = self._runs.close(threads, subsets.behind_at_start)
        writable = subsets.close(start_at(writable_entry), ())
        at_text_start = self._state(cut_out, cut_out, writable)
        if not self._sees_previous:
            return [(ANY_PREVIOUS, at_text_start)]

        first_states = [(TEXT_START, at_text_start)]
        behind = subsets.close_behind(subsets.behind_at_start)
        for class_id, previous in enumerate(self._classes):
            in_text = self._runs.close(threads, subsets.step_behind(behind, class_id))
            first_states.append((previous, self._state(in_text, cut_out, writable)))
        return first_states

    def _step(self, state: _State, class_id: int) -> _State:
        writable = state.writable
        if self._is_narrowed:
            writable = self._subsets.close(self._subsets.step(writable, class_id), ())
        in_text = self._runs.step(state.in_text, class_id)
        cut_out = self._runs.step(state.cut_out, class_id)
        return self._state(in_text, cut_out, writable)

    def _state(self, in_text: Run, cut_out: Run, writable: Threads) -> _State:
        if not writable or self._runs.is_over(in_text):
            return _DEAD
        return _State(in_text, cut_out, writable)

    def _run_if_token_ends(self, state: _State) -> Run:
        """Return the run whose marked match must win for a token to end in this state."""
        runs = self._runs
        if not self._subsets.accepts(state.writable):
            return NO_RUN
        can_stop_short = not self._is_ignored and runs.surely_gets_here(state.in_text)
        if can_stop_short and runs.wins_at_end(runs.mark(state.cut_out)):
            return runs.won
        return runs.mark(state.in_text)
