"""Follows a call of `re` through a text, one character at a time and with no backtracking.

`re` returns the first match that backtracking comes to. So threads are kept in that order, and a
match drops the threads after it. A match that has an open look-ahead is not sure yet: it stays
among the threads, in a state that takes any character, until the text decides it.
"""

from collections.abc import Iterable
from typing import NamedTuple

from castwell.grammars.automata.expr import Expr
from castwell.grammars.automata.numbering import Numbering, check_state_count
from castwell.grammars.automata.subsets import NO_LOOKS, Behind, Subsets, Thread
from castwell.grammars.syntax.terminals.guards import FAILED, SATISFIED, Guard, guards_by_state
from castwell.grammars.syntax.terminals.ordered import OrderedNfa


class Run(NamedTuple):
    """A call of `re`, part of the way through its text."""

    threads: tuple[Thread, ...]
    behind: Behind


NO_RUN = Run((), ())


class Runs:
    """Makes and advances the runs of some patterns.

    A thread that matches here is in the state `final`. Once the text goes on, it rests in
    `matched`. To learn whether `re` returns one particular match, that one is *marked*: it rests in
    a state of its own.
    """

    def __init__(self, *patterns: Expr) -> None:
        nfa = OrderedNfa()
        self._marked = nfa.add_sink()
        self.subsets = Subsets(nfa, *patterns)
        self._final = self.subsets.final
        self._matched = self.subsets.matched
        self._steps: dict[tuple[Run, int], Run] = {}
        # The run that returns the marked match, whatever follows.
        self.won = Run(((self._marked, NO_LOOKS),), ())

    def close(self, threads: Iterable[Thread], behind: Behind) -> Run:
        """Drop the threads after a sure match. An earlier match goes too: its work is done."""
        kept = []
        for state, looks in self.subsets.close_in_order(threads, behind):
            if state == self._matched and not looks:
                break
            kept.append((state, looks))
            if state in (self._final, self._marked) and not looks:
                break
        if not kept:
            return NO_RUN
        return Run(tuple(kept), behind)

    def step(self, run: Run, class_id: int) -> Run:
        stepped = self._steps.get((run, class_id))
        if stepped is None:
            subsets = self.subsets
            threads = subsets.step_in_order(self._with_matches_in(self._matched, run), class_id)
            behind = subsets.step_behind(subsets.close_behind(run.behind), class_id)
            stepped = self.close(threads, behind)
            self._steps[run, class_id] = stepped
        return stepped

    def mark(self, run: Run) -> Run:
        """Mark the match that ends here."""
        return Run(self._with_matches_in(self._marked, run), run.behind)

    def _with_matches_in(self, resting_state: int, run: Run) -> tuple[Thread, ...]:
        threads = []
        for state, looks in run.threads:
            if state == self._final:
                threads.append((resting_state, looks))
            else:
                threads.append((state, looks))
        return tuple(threads)

    def is_over(self, run: Run) -> bool:
        """Whether no match can end here or further on."""
        return all(state == self._matched for state, _ in run.threads)

    def surely_gets_here(self, run: Run) -> bool:
        """Whether `re` matches up to here or further, whatever follows."""
        if (self._final, NO_LOOKS) not in run.threads:
            return False
        return all(state != self._matched for state, _ in run.threads)

    def wins_at_end(self, run: Run) -> bool:
        """Whether `re` returns the marked match if the text ends here."""
        for state, looks in run.threads:
            if state == self._marked and self.subsets.accepts([(self._final, looks)]):
                return True
            if self.subsets.accepts([(state, looks)]):
                return False
        return False

    def guards(self, marked_runs: list[Run]) -> list[Guard | None]:
        """Return, for each run, what must follow for `re` to return the marked match.

        That is None if no text will do.
        """
        runs = Numbering(NO_RUN, self.won)  # FAILED and SATISFIED

        def number(run: Run) -> int:
            if all(state != self._marked for state, _ in run.threads):
                return FAILED
            if run.threads == self.won.threads:
                return SATISFIED
            return runs.number(run)

        classes = self.subsets.alphabet.classes
        starts = [number(run) for run in marked_runs]
        moves = []
        for run in runs:
            moves.append([number(self.step(run, class_id)) for class_id in range(len(classes))])
            check_state_count(len(runs))
        accepting = [self.wins_at_end(run) for run in runs]
        guards = guards_by_state(classes, moves, accepting)
        return [guards[start] for start in starts]
