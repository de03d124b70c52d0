"""The steps of the subset construction, for an NFA that has look-arounds.

A *thread* is one way through the NFA: a state, and the look-arounds that it has passed but that
the text has not decided yet. Each of those is a set of threads itself, which moves along with its
owner. After the "a" of `a(?!bc)b.`, the one thread waits for "b" and carries a negative look-around
whose own thread waits for "bc". A "c" after the "b" ends the owner; any other character frees it.

A look-behind cannot go back, so `.*` and its body run from the start of the text. It holds wherever
they have just matched.
"""

from collections.abc import Iterable
from typing import Any, NamedTuple

from castwell.grammars import limits
from castwell.grammars.automata.alphabet import Alphabet
from castwell.grammars.automata.expr import ANY_TEXT, END, START, Chars, Expr, Look, seq
from castwell.grammars.automata.nfa import Nfa
from castwell.grammars.constraint import TooComplexError

# Plain tuples, because an automaton makes and hashes them by the million.
OpenLook = tuple[bool, "Threads"]  # whether one of the threads must match, or else none may
OpenLooks = frozenset[OpenLook]
Thread = tuple[int, OpenLooks]
Threads = frozenset[Thread]
Behind = tuple[Threads, ...]  # for each look-behind, its threads over the text so far

NO_LOOKS: OpenLooks = frozenset()

# For estimating memory.
_BYTES_PER_SET = 400
_BYTES_PER_THREAD = 150
_BYTES_PER_OPEN_LOOK = 250


class LookState(NamedTuple):
    """A state of the NFA at which a look-around is met."""

    is_positive: bool
    entry: int  # of its body
    behind_slot: int | None  # a look-behind's index in `Behind`
    is_text_start: bool


def start_at(state: int) -> Threads:
    return frozenset([(state, NO_LOOKS)])


class Subsets:
    """Moves sets of threads through the NFA of some expressions, which share one alphabet."""

    def __init__(self, nfa: Nfa, *exprs: Expr) -> None:
        self.final = nfa.add_state(None)
        self.matched = nfa.add_sink()  # where a look-around rests once it has matched
        self.matched_behind = nfa.add_state(None)  # where a look-behind's body has just matched
        self.entries = [nfa.add(expr, self.final) for expr in exprs]

        self.behind_at_start: Behind = ()
        self.looks: dict[int, LookState] = {}
        self.text_end_entry: int | None = None  # of the look-ahead that says no character follows
        self._add_looks(nfa)

        # Nothing refers to the NFA or its expressions from here on, as they are slow to unpickle.
        self.alphabet = Alphabet(nfa)
        self._classes_by_state = self.alphabet.classes_by_state
        self.targets = list(map(tuple, nfa.targets))
        self.takes_character = [isinstance(label, Chars) for label in nfa.labels]
        self._roomier_twins = nfa.roomier_twins

        self.bytes_made = 0  # an estimate, for all the sets that have been remembered
        self._steps: dict[tuple[Threads, int], Threads] = {}
        self._closures: dict[tuple[Threads, Behind], Threads] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_steps": {}, "_closures": {}}

    def forget(self) -> None:
        self._steps = {}
        self._closures = {}

    def _add_looks(self, nfa: Nfa) -> None:
        bodies: dict[tuple[Expr, bool], tuple[int, int | None]] = {}
        for state, label in enumerate(nfa.labels):  # grows as the bodies are added
            if not isinstance(label, Look):
                continue
            key = (label.body, label.is_behind)
            if key not in bodies:
                bodies[key] = self._add_look_body(nfa, label)
            entry, behind_slot = bodies[key]
            self.looks[state] = LookState(label.is_positive, entry, behind_slot, label == START)
            if label == END:
                self.text_end_entry = entry

    def _add_look_body(self, nfa: Nfa, look: Look) -> tuple[int, int | None]:
        """Return its entry and, for a look-behind, its slot."""
        if not look.is_behind:
            return nfa.add(look.body, self.matched), None
        entry = nfa.add(seq(ANY_TEXT, look.body), self.matched_behind)
        self.behind_at_start += (start_at(entry),)
        return entry, len(self.behind_at_start) - 1

    def block(self, state: int) -> None:
        """End the threads in this state at the next character, as they could never match."""
        self._classes_by_state[state] = set()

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
            self.bytes_made += _estimated_bytes(stepped)
            self._steps[threads, class_id] = stepped
        return stepped

    def close(self, threads: Threads, behind: Behind) -> Threads:
        closed = self._closures.get((threads, behind))
        if closed is None:
            closed = self._without_needless(frozenset(self.close_in_order(threads, behind)))
            self.bytes_made += _estimated_bytes(closed)
            self._closures[threads, behind] = closed
        return closed

    def _without_needless(self, threads: Threads) -> Threads:
        """Drop each thread that differs from another only in having fewer optional rounds left.

        Without this, `(\\w+ ?){1,500}` would have a thread for each way to count the words so far.
        """
        needless = []
        for state, looks in threads:
            for twin in self._roomier_twins.get(state, ()):
                if (twin, looks) in threads:
                    needless.append((state, looks))
        if not needless:
            return threads
        return threads.difference(needless)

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
                stepped.append((self.targets[state][0], still_open))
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
            if self.takes_character[state] or state in (self.final, self.matched_behind):
                closed.append(thread)
            elif state in self.looks:
                _check_thread_count(len(seen))  # only look-arounds give a state several threads
                look = self.looks[state]
                opened = self._undecided([(look.is_positive, self._look_threads(look, behind))])
                if opened is not None:
                    pending.append((self.targets[state][0], looks | opened))
            else:
                for target in reversed(self.targets[state]):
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

    def _look_threads(self, look: LookState, behind: Behind) -> Threads:
        """Return the threads of a look-around that is met at this point of the text."""
        if look.behind_slot is None:
            return self.close(start_at(look.entry), behind)
        tracked = self.close(behind[look.behind_slot], behind)
        matches = [looks for state, looks in tracked if state == self.matched_behind]
        return frozenset((self.matched, looks) for looks in matches)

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


def _check_thread_count(count: int) -> None:
    if count > limits.NFA_STATES:
        raise TooComplexError(
            f"the pattern's look-arounds give over {limits.NFA_STATES:,} ways to read one text"
        )


def _estimated_bytes(threads: Threads) -> int:
    size = _BYTES_PER_SET + len(threads) * _BYTES_PER_THREAD
    for _, looks in threads:
        size += len(looks) * _BYTES_PER_OPEN_LOOK
    return size
