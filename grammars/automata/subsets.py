"""The steps of the subset construction, for an NFA that has look-arounds.

A *thread* is one way through the NFA: a state, and the look-arounds that it has passed but that
the text has not decided yet. Each of those is a set of threads itself, which moves along with its
owner. After the "a" of `a(?!bc)b.`, the one thread waits for "b" and carries a negative look-around
whose own thread waits for "bc". A "c" after the "b" ends the owner; any other character frees it.

A look-behind cannot go back, so `.*` and its body run from the start of the text. It holds wherever
they have just matched.
"""

from collections.abc import Iterable

from castwell.grammars.automata.alphabet import Alphabet
from castwell.grammars.automata.expr import ANY_TEXT, Chars, Expr, Look, seq
from castwell.grammars.automata.nfa import Nfa

# Plain tuples, because an automaton makes and hashes them by the million.
OpenLook = tuple[bool, "Threads"]  # whether one of the threads must match, or else none may
OpenLooks = frozenset[OpenLook]
Thread = tuple[int, OpenLooks]
Threads = frozenset[Thread]
Behind = tuple[Threads, ...]  # for each look-behind, its threads over the text so far

NO_LOOKS: OpenLooks = frozenset()


def start_at(state: int) -> Threads:
    return frozenset([(state, NO_LOOKS)])


class Subsets:
    """Moves sets of threads through the NFA of some expressions, which share one alphabet."""

    def __init__(self, nfa: Nfa, *exprs: Expr) -> None:
        self._nfa = nfa
        self.final = nfa.add_state(None)
        self.matched = nfa.add_sink()  # where a look-around rests once it has matched
        self.entries = [nfa.add(expr, self.final) for expr in exprs]

        self._ahead_entries: dict[Expr, int] = {}
        self._behind_slots: dict[Expr, int] = {}
        self.behind_at_start: Behind = ()
        for label in nfa.labels:  # grows as the bodies of look-arounds are added
            if isinstance(label, Look):
                self._add_look(label)

        self.alphabet = Alphabet(nfa)
        self._classes_by_state = self.alphabet.classes_by_state
        self._targets_last_first = [targets[::-1] for targets in nfa.targets]  # for a stack
        self._steps: dict[tuple[Threads, int], Threads] = {}
        self._closures: dict[tuple[Threads, Behind], Threads] = {}

    def _add_look(self, look: Look) -> None:
        if look.is_behind and look.body not in self._behind_slots:
            entry = self._nfa.add(seq(ANY_TEXT, look.body), self.final)
            self._behind_slots[look.body] = len(self.behind_at_start)
            self.behind_at_start += (start_at(entry),)
        elif not look.is_behind and look.body not in self._ahead_entries:
            self._ahead_entries[look.body] = self._nfa.add(look.body, self.matched)

    def next_classes(self, threads: Iterable[Thread]) -> list[int]:
        """Return the classes that some thread can take."""
        class_ids: set[int] = set()
        for state, _ in threads:
            class_ids |= self._classes_by_state[state]
        return sorted(class_ids)

    def accepts(self, threads: Iterable[Thread]) -> bool:
        """Whether some thread matches if the text ends here."""
        for state, looks in threads:
            if state not in (self.final, self.matched):
                continue
            if all(self.accepts(inner) == is_positive for is_positive, inner in looks):
                return True
        return False

    def step(self, threads: Threads, class_id: int) -> Threads:
        stepped = self._steps.get((threads, class_id))
        if stepped is None:
            stepped = frozenset(self.step_in_order(threads, class_id))
            self._steps[threads, class_id] = stepped
        return stepped

    def close(self, threads: Threads, behind: Behind) -> Threads:
        closed = self._closures.get((threads, behind))
        if closed is None:
            closed = frozenset(self.close_in_order(threads, behind))
            self._closures[threads, behind] = closed
        return closed

    def step_behind(self, closed: Behind, class_id: int) -> Behind:
        return tuple([self.step(threads, class_id) for threads in closed])

    def close_behind(self, behind: Behind) -> Behind:
        return tuple([self.close(threads, behind) for threads in behind])

    def step_in_order(self, threads: Iterable[Thread], class_id: int) -> list[Thread]:
        """Take one character of a class."""
        stepped = []
        for state, looks in threads:
            if class_id not in self._classes_by_state[state]:
                continue
            still_open: OpenLooks | None = looks
            if looks:
                moved = ((is_positive, self.step(inner, class_id)) for is_positive, inner in looks)
                still_open = self._undecided(moved)
            if still_open is not None:
                stepped.append((self._nfa.targets[state][0], still_open))
        return stepped

    def close_in_order(self, threads: Iterable[Thread], behind: Behind) -> list[Thread]:
        """Follow every edge that takes no character, depth first."""
        pending = self._with_looks_closed(threads, behind)
        pending.reverse()
        seen: set[Thread] = set()
        closed = []
        while pending:
            thread = pending.pop()
            if thread in seen:
                continue
            seen.add(thread)
            state, looks = thread
            label = self._nfa.labels[state]
            if isinstance(label, Chars) or state == self.final:
                closed.append(thread)
            elif isinstance(label, Look):
                opened = self._undecided([(label.is_positive, self._look_threads(label, behind))])
                if opened is not None:
                    pending.append((self._nfa.targets[state][0], looks | opened))
            else:
                for target in self._targets_last_first[state]:
                    pending.append((target, looks))
        return closed

    def _with_looks_closed(self, threads: Iterable[Thread], behind: Behind) -> list[Thread]:
        """Close the threads inside each thread's look-arounds, which may decide those."""
        surviving = []
        for state, looks in threads:
            still_open: OpenLooks | None = looks
            if looks:
                closed = ((is_positive, self.close(inner, behind)) for is_positive, inner in looks)
                still_open = self._undecided(closed)
            if still_open is not None:
                surviving.append((state, still_open))
        return surviving

    def _look_threads(self, look: Look, behind: Behind) -> Threads:
        """Return the threads of a look-around that is met at this point of the text."""
        if not look.is_behind:
            return self.close(start_at(self._ahead_entries[look.body]), behind)
        tracked = self.close(behind[self._behind_slots[look.body]], behind)
        return frozenset((self.matched, looks) for state, looks in tracked if state == self.final)

    def _undecided(self, looks: Iterable[OpenLook]) -> OpenLooks | None:
        """Drop the look-arounds that hold for good. Return None if one has failed for good."""
        undecided = []
        for is_positive, threads in looks:
            has_matched = (self.matched, NO_LOOKS) in threads
            if threads and not has_matched:
                undecided.append((is_positive, threads))
            elif has_matched != is_positive:
                return None
        return frozenset(undecided)
