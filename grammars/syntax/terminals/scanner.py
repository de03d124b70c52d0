"""The tokens that Lark's `dynamic_complete` lexer finds for a terminal, as an automaton.

Lark takes the match that `re` finds in the whole text. Unless the terminal is ignored, it also
takes the match that `re` finds in each beginning of that match, cut out of the text.

`re` returns the first match that backtracking comes to. So threads are kept in that order, and a
match drops the threads after it.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

from castwell.grammars.automata import chars
from castwell.grammars.automata.dfa import Behind, Subsets, Thread, Threads, begin, check_size
from castwell.grammars.automata.expr import ANY_CHAR, EMPTY, Expr, Look, Moves, map_parts
from castwell.grammars.constraint import ConstraintError
from castwell.grammars.syntax.terminals.guards import ALWAYS, BROKEN, MET, Guard, guards_of
from castwell.grammars.syntax.terminals.numbering import Numbering
from castwell.grammars.syntax.terminals.ordered import OrderedNfa
from castwell.grammars.syntax.terminals.widths import widths

TEXT_START: chars.Ranges = ((-1, -1),)  # stands for the character before the first
ANY_PREVIOUS = chars.union(TEXT_START + chars.EVERY)
_only = lru_cache(maxsize=1024)(chars.of)


@dataclass(eq=False)
class Scanner:
    entries: Moves  # the first state, by the character before the token
    moves: list[Moves]
    guards: list[Guard | None]  # for each state in which a token can end, what must follow it

    @property
    def has_tokens(self) -> bool:
        return any(guard is not None for guard in self.guards)

    @property
    def may_be_empty(self) -> bool:
        return any(self.guards[entry] is not None for _, entry in self.entries)

    @property
    def sees_neighbours(self) -> bool:
        return len(self.entries) > 1 or any(self.guards)


def scan_text(text: str) -> Scanner:
    moves: list[Moves] = [((_only(character), at + 1),) for at, character in enumerate(text)]
    return Scanner(((ANY_PREVIOUS, 0),), [*moves, ()], [*(None for _ in text), ALWAYS])


@lru_cache(maxsize=256)
def scan_pattern(pattern: Expr, written: Expr, ignored: bool) -> Scanner:
    """Return the tokens of `pattern`, which is what `re` reads, that also fit `written`.

    We write fewer characters for a class such as `\\w` than `re` takes, but all that it takes
    decide where a match ends.
    """
    return _Builder(pattern, _without_looks(written), ignored).scanner()


def _without_looks(expr: Expr) -> Expr:
    return EMPTY if isinstance(expr, Look) else map_parts(expr, _without_looks)


class _Run(NamedTuple):
    """A call of `re`, part of the way through its text."""

    threads: tuple[Thread, ...]
    behind: Behind


class _State(NamedTuple):
    in_text: _Run
    cut_out: _Run  # the call that sees nothing before the token
    written: Threads


_NO_RUN = _Run((), ())
_DEAD = _State(_NO_RUN, _NO_RUN, frozenset())


class _Builder(Subsets):
    """A match that still owes a look-ahead stays among the threads, in `_matched` or `_token`."""

    def __init__(self, pattern: Expr, written: Expr, ignored: bool) -> None:
        self._reach = widths(pattern).behind
        if self._reach > 1:
            raise ConstraintError(
                "a look-behind reaches more than one character before the terminal, "
                "which cannot be enforced while decoding"
            )
        nfa = OrderedNfa()
        self._token = nfa.state(ANY_CHAR, len(nfa.labels))  # the match whose guard is being found
        self._narrowed = written != _without_looks(pattern)
        super().__init__(nfa, pattern, written if self._narrowed else EMPTY)
        self._ignored = ignored
        self._runs: dict[tuple[_Run, int], _Run] = {}
        self._won = _Run(((self._token, frozenset()),), ())  # the token, whatever follows

    def scanner(self) -> Scanner:
        states: Numbering[_State] = Numbering()
        entries = chars.grouped((ranges, states.number(state)) for ranges, state in self._starts())
        moves = []
        for state in states:
            row = []
            for kind in self._kinds(state.in_text.threads):
                after = self._state_after(state, kind)
                if after is not _DEAD:
                    row.append((self._classes[kind], states.number(after)))
            moves.append(chars.grouped(row))
            check_size(len(states))
        return Scanner(entries, moves, self._guards([self._if_ended(state) for state in states]))

    def _starts(self) -> list[tuple[chars.Ranges, _State]]:
        first = begin(self._entries[0])
        cut_out = self._run(first, self._nothing_behind)
        written = self._close(begin(self._entries[1]), ())
        if not self._reach:
            return [(ANY_PREVIOUS, self._state(cut_out, cut_out, written))]
        starts = [(TEXT_START, self._state(cut_out, cut_out, written))]
        behind = self._close_behind(self._nothing_behind)
        for kind, ranges in enumerate(self._classes):
            in_text = self._run(first, self._step_behind(behind, kind))
            starts.append((ranges, self._state(in_text, cut_out, written)))
        return starts

    def _state_after(self, state: _State, kind: int) -> _State:
        written = state.written
        if self._narrowed:
            written = self._close(self._step(written, kind), ())
        in_text = self._run_after(state.in_text, kind)
        return self._state(in_text, self._run_after(state.cut_out, kind), written)

    def _state(self, in_text: _Run, cut_out: _Run, written: Threads) -> _State:
        if not written or all(state == self._matched for state, _ in in_text.threads):
            return _DEAD
        return _State(in_text, cut_out, written)

    def _run_after(self, run: _Run, kind: int) -> _Run:
        if (run, kind) not in self._runs:
            stepped = self._step_in_order(self._with_matches_in(self._matched, run), kind)
            behind = self._step_behind(self._close_behind(run.behind), kind)
            self._runs[run, kind] = self._run(stepped, behind)
        return self._runs[run, kind]

    def _run(self, threads: Iterable[Thread], behind: Behind) -> _Run:
        """Drop the threads after a sure match. An earlier match goes too: its work is done."""
        kept = []
        for state, debts in self._close_in_order(threads, behind):
            if state == self._matched and not debts:
                break
            kept.append((state, debts))
            if state in (self._final, self._token) and not debts:
                break
        return _Run(tuple(kept), behind) if kept else _NO_RUN

    def _with_matches_in(self, rest: int, run: _Run) -> tuple[Thread, ...]:
        """Return the threads, with those that match here moved to `rest`."""
        return tuple((rest if at == self._final else at, debts) for at, debts in run.threads)

    def _if_ended(self, state: _State) -> _Run:
        """Return the run that must settle for `_token` if the token is to end in this state."""
        if not self._accepts(state.written):
            return _NO_RUN
        may_stop_short = not self._ignored and self._gets_this_far(state.in_text)
        if may_stop_short and self._token_wins_at_end(self._token_ended(state.cut_out)):
            return self._won
        return self._token_ended(state.in_text)

    def _gets_this_far(self, run: _Run) -> bool:
        """Whether `re` matches up to here or further, whatever follows."""
        states = [state for state, _ in run.threads]
        return (self._final, frozenset()) in run.threads and self._matched not in states

    def _token_ended(self, run: _Run) -> _Run:
        return _Run(self._with_matches_in(self._token, run), run.behind)

    def _token_wins_at_end(self, run: _Run) -> bool:
        for state, debts in run.threads:
            if state == self._token and self._accepts([(self._final, debts)]):
                return True
            if self._accepts([(state, debts)]):
                return False
        return False

    def _guards(self, firsts: list[_Run]) -> list[Guard | None]:
        """Return, for each run, the texts on which `re` settles for the token."""
        runs = Numbering(_NO_RUN, self._won)

        def number(run: _Run) -> int:
            if all(state != self._token for state, _ in run.threads):
                return BROKEN
            if run.threads == self._won.threads:
                return MET
            return runs.number(run)

        starts = [number(run) for run in firsts]
        moves = []
        for run in runs:
            moves.append([number(self._run_after(run, kind)) for kind in range(len(self._classes))])
            check_size(len(runs))
        guards = guards_of(self._classes, moves, [self._token_wins_at_end(run) for run in runs])
        return [guards[start] for start in starts]
