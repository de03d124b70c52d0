"""Deterministic automata over code points, for regular expressions with look-arounds."""

from bisect import bisect_left, bisect_right
from collections import deque
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache

from castwell.grammars import limits
from castwell.grammars.automata import chars
from castwell.grammars.automata.expr import ANY_CHAR, ANY_TEXT, Chars, Expr, Look, seq
from castwell.grammars.automata.nfa import Nfa
from castwell.grammars.constraint import TooComplexError

DEAD = -1


@dataclass(eq=False)
class Dfa:
    """Starts in state 0, unless it has no states. Every state can still reach an accepting one.

    Characters that the expression treats alike form a class. Classes are numbered plainest first.
    """

    classes: list[chars.Ranges]
    bounds: list[int]  # the first code point of each interval
    interval_classes: list[int]  # the last column of `moves` is for code points in no class
    moves: list[list[int]]
    distances: list[int]  # characters to the nearest accepting state

    def move(self, state: int, code_point: int) -> int:
        return self.moves[state][self.interval_classes[bisect_right(self.bounds, code_point) - 1]]

    def matches(self, text: str) -> bool:
        state = 0 if self.moves else DEAD
        for character in text:
            if state == DEAD:
                break
            state = self.move(state, ord(character))
        return state != DEAD and self.distances[state] == 0

    def alphabet(self) -> chars.Ranges:
        used = (
            ranges
            for kind, ranges in enumerate(self.classes)
            if any(row[kind] != DEAD for row in self.moves)
        )
        return chars.union(span for ranges in used for span in ranges)


@lru_cache(maxsize=256)
def build_dfa(expr: Expr) -> Dfa:
    return Subsets(Nfa(), expr).build()


# A thread is an NFA state and the look-arounds that it still owes. Each of those is a set of threads in turn,
# of which one must match (if the look-around is positive) or none may.
Debts = frozenset[tuple[bool, "Threads"]]
Thread = tuple[int, Debts]
Threads = frozenset[Thread]
Behind = tuple[Threads, ...]  # for each look-behind, its threads over the text so far


class Subsets:
    """The subset construction. Further expressions are added to share the first one's classes."""

    def __init__(self, nfa: Nfa, *exprs: Expr) -> None:
        self._nfa = nfa
        self._final = nfa.state(None)
        self._matched = nfa.state(
            ANY_CHAR, len(nfa.labels)
        )  # where a look-ahead rests once it has matched
        self._entries = [nfa.add(expr, self._final) for expr in exprs]
        self._look_entries: dict[Expr, int] = {}
        self._behind_entries: dict[Expr, int] = {}
        for label in nfa.labels:  # grows as the bodies of look-arounds are added
            if isinstance(label, Look) and label.behind and label.body not in self._behind_entries:
                self._behind_entries[label.body] = nfa.add(seq(ANY_TEXT, label.body), self._final)
            elif (
                isinstance(label, Look)
                and not label.behind
                and label.body not in self._look_entries
            ):
                self._look_entries[label.body] = nfa.add(label.body, self._matched)
        self._behind_slots = {body: slot for slot, body in enumerate(self._behind_entries)}
        self._nothing_behind = tuple(begin(entry) for entry in self._behind_entries.values())
        self._last_first = [targets[::-1] for targets in nfa.targets]  # as a stack needs them
        self._split_alphabet()
        self._steps: dict[tuple[Threads, int], Threads] = {}
        self._closures: dict[tuple[Threads, Behind], Threads] = {}

    def _split_alphabet(self) -> None:
        by_identity = {
            id(label): label.ranges for label in self._nfa.labels if isinstance(label, Chars)
        }
        sets = list(dict.fromkeys(by_identity.values()))
        bounds = sorted(
            {0, *(edge for ranges in sets for low, high in ranges for edge in (low, high + 1))}
        )
        members: list[list[int]] = [[] for _ in bounds]
        for index, ranges in enumerate(sets):
            for low, high in ranges:
                for interval in range(bisect_left(bounds, low), bisect_left(bounds, high + 1)):
                    members[interval].append(index)
        spans: dict[tuple[int, ...], list[tuple[int, int]]] = {}
        for interval, owners in enumerate(members):
            if owners:
                spans.setdefault(tuple(owners), []).append(
                    (bounds[interval], bounds[interval + 1] - 1)
                )
        order = sorted(spans, key=lambda owners: chars.plainest(tuple(spans[owners])))
        numbers = {owners: kind for kind, owners in enumerate(order)}
        self._classes = [tuple(spans[owners]) for owners in order]
        self._bounds = bounds
        self._interval_classes = [numbers.get(tuple(owners), len(order)) for owners in members]
        kinds: dict[chars.Ranges, set[int]] = {ranges: set() for ranges in sets}
        for kind, signature in enumerate(order):
            for index in signature:
                kinds[sets[index]].add(kind)
        kinds_by_identity = {identity: kinds[ranges] for identity, ranges in by_identity.items()}
        self._consumes = [kinds_by_identity.get(id(label), set()) for label in self._nfa.labels]

    def build(self) -> Dfa:
        behind = self._nothing_behind
        states = [(self._close(begin(self._entries[0]), behind), behind)]
        numbers = {states[0]: 0}
        moves: list[list[int]] = []
        accepting: list[bool] = []
        for threads, behind in states:  # grows
            accepting.append(self._accepts(threads))
            row = [DEAD] * (len(self._classes) + 1)
            moves.append(row)
            closed_behind = self._close_behind(behind)
            for kind in self._kinds(threads):
                if not (stepped := self._step(threads, kind)):
                    continue
                next_behind = self._step_behind(closed_behind, kind)
                reached = (self._close(stepped, next_behind), next_behind)
                row[kind] = numbers.setdefault(reached, len(states))
                if row[kind] == len(states):
                    states.append(reached)
            check_size(len(states))
        return Dfa(self._classes, self._bounds, self._interval_classes, *_trimmed(moves, accepting))

    def _kinds(self, threads: Iterable[Thread]) -> list[int]:
        """Return the classes that some thread can take."""
        return sorted(set().union(*(self._consumes[state] for state, _ in threads)))

    def _close_behind(self, behind: Behind) -> Behind:
        return tuple([self._close(tracked, behind) for tracked in behind])

    def _step_behind(self, closed: Behind, kind: int) -> Behind:
        return tuple([self._step(tracked, kind) for tracked in closed])

    def _step(self, threads: Threads, kind: int) -> Threads:
        if (known := self._steps.get((threads, kind))) is None:
            known = self._steps[threads, kind] = frozenset(self._step_in_order(threads, kind))
        return known

    def _close(self, threads: Threads, behind: Behind) -> Threads:
        if (known := self._closures.get((threads, behind))) is None:
            known = frozenset(self._close_in_order(threads, behind))
            self._closures[threads, behind] = known
        return known

    def _step_in_order(self, threads: Iterable[Thread], kind: int) -> list[Thread]:
        stepped = []
        for state, debts in threads:
            if kind in self._consumes[state]:
                owed = self._settle((positive, self._step(rest, kind)) for positive, rest in debts)
                if owed is not None:
                    stepped.append((self._nfa.targets[state][0], owed))
        return stepped

    def _close_in_order(self, threads: Iterable[Thread], behind: Behind) -> list[Thread]:
        """Follow every edge that takes no character, depth first."""
        pending = []
        for state, debts in threads:
            owed = self._settle((positive, self._close(rest, behind)) for positive, rest in debts)
            if owed is not None:
                pending.append((state, owed))
        pending.reverse()
        seen: set[Thread] = set()
        resting = []
        while pending:
            if (thread := pending.pop()) in seen:
                continue
            seen.add(thread)
            state, debts = thread
            label = self._nfa.labels[state]
            if isinstance(label, Chars) or state == self._final:
                resting.append(thread)
            elif not isinstance(label, Look):
                pending += [(target, debts) for target in self._last_first[state]]
            elif (owed := self._settle([(label.positive, self._look(label, behind))])) is not None:
                pending.append((self._nfa.targets[state][0], debts | owed))
        return resting

    def _look(self, look: Look, behind: Behind) -> Threads:
        if not look.behind:
            return self._close(begin(self._look_entries[look.body]), behind)
        tracked = self._close(behind[self._behind_slots[look.body]], behind)
        return frozenset((self._matched, debts) for state, debts in tracked if state == self._final)

    def _settle(self, debts: Iterable[tuple[bool, Threads]]) -> Debts | None:
        """Drop the look-arounds that now hold. Return None if one can no longer hold."""
        undecided = []
        for positive, threads in debts:
            matched = (self._matched, frozenset()) in threads
            if threads and not matched:
                undecided.append((positive, threads))
            elif matched != positive:
                return None
        return frozenset(undecided)

    def _accepts(self, threads: Iterable[Thread]) -> bool:
        return any(
            state in (self._final, self._matched)
            and all(self._accepts(rest) == positive for positive, rest in debts)
            for state, debts in threads
        )


def begin(state: int) -> Threads:
    return frozenset([(state, frozenset())])


def check_size(states: int) -> None:
    if states > limits.DFA_STATES:
        raise TooComplexError(f"the pattern needs more than {limits.DFA_STATES:,} states")


def _trimmed(moves: list[list[int]], accepting: list[bool]) -> tuple[list[list[int]], list[int]]:
    """Drop the states that cannot reach acceptance, and give the distance to it for the others."""
    sources: list[list[int]] = [[] for _ in moves]
    for state, row in enumerate(moves):
        for target in set(row) - {DEAD}:
            sources[target].append(state)
    distances = {state: 0 for state, accepts in enumerate(accepting) if accepts}
    pending = deque(distances)
    while pending:
        state = pending.popleft()
        for source in sources[state]:
            if source not in distances:
                distances[source] = distances[state] + 1
                pending.append(source)
    numbers = {state: number for number, state in enumerate(sorted(distances))}
    live_moves = [[numbers.get(target, DEAD) for target in moves[state]] for state in numbers]
    return live_moves, [distances[state] for state in numbers]
