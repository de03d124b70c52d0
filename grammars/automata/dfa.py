"""Deterministic automata over code points, for regular expressions with look-arounds."""

from bisect import bisect_right
from collections import deque
from dataclasses import dataclass
from functools import lru_cache

from castwell.grammars.automata import chars
from castwell.grammars.automata.expr import Expr
from castwell.grammars.automata.nfa import Nfa
from castwell.grammars.automata.numbering import Numbering, check_state_count
from castwell.grammars.automata.subsets import Subsets, start_at

DEAD = -1

MoveTable = list[list[int]]  # the next state, by state and class


@dataclass(eq=False)
class Dfa:
    """Starts in state 0, unless it has no states. Every state can still reach an accepting one.

    Characters that the expression treats alike form a class. Classes are numbered plainest first.
    """

    classes: list[chars.Ranges]
    interval_starts: list[int]  # the first code point of each interval
    interval_classes: list[int]
    moves: MoveTable  # its last column is for the code points in no class
    distances: list[int]  # characters to the nearest accepting state

    def move(self, state: int, code_point: int) -> int:
        interval = bisect_right(self.interval_starts, code_point) - 1
        return self.moves[state][self.interval_classes[interval]]

    def matches(self, text: str) -> bool:
        if not self.moves:
            return False
        state = 0
        for character in text:
            state = self.move(state, ord(character))
            if state == DEAD:
                return False
        return self.distances[state] == 0

    def used_characters(self) -> chars.Ranges:
        """Return the characters that occur in some accepted text."""
        used: list[chars.Range] = []
        for class_id, ranges in enumerate(self.classes):
            if any(targets[class_id] != DEAD for targets in self.moves):
                used += ranges
        return chars.union(used)


@lru_cache(maxsize=256)
def build_dfa(expr: Expr) -> Dfa:
    subsets = Subsets(Nfa(), expr)
    moves, accepting = _explore(subsets)
    distances = _distances(moves, accepting)

    live_states = sorted(distances)  # those that can reach an accepting one
    numbers = {state: number for number, state in enumerate(live_states)}
    live_moves = []
    for state in live_states:
        live_moves.append([numbers.get(target, DEAD) for target in moves[state]])
    return Dfa(
        classes=subsets.alphabet.classes,
        interval_starts=subsets.alphabet.interval_starts,
        interval_classes=subsets.alphabet.interval_classes,
        moves=live_moves,
        distances=[distances[state] for state in live_states],
    )


def sources_by_state(moves: MoveTable) -> list[list[int]]:
    """Return, for each state, the states that have a move to it."""
    sources: list[list[int]] = [[] for _ in moves]
    for state, targets in enumerate(moves):
        for target in set(targets) - {DEAD}:
            sources[target].append(state)
    return sources


def _explore(subsets: Subsets) -> tuple[MoveTable, list[int]]:
    """Make a state of each set of threads that a text reaches. Also return the accepting states."""
    [entry] = subsets.entries
    behind = subsets.behind_at_start
    states = Numbering((subsets.close(start_at(entry), behind), behind))
    column_count = len(subsets.alphabet.classes) + 1
    moves = []
    accepting = []
    for state, (threads, behind) in enumerate(states):
        if subsets.accepts(threads):
            accepting.append(state)
        targets = [DEAD] * column_count
        closed_behind = subsets.close_behind(behind)
        for class_id in subsets.next_classes(threads):
            stepped = subsets.step(threads, class_id)
            if stepped:
                next_behind = subsets.step_behind(closed_behind, class_id)
                next_threads = subsets.close(stepped, next_behind)
                targets[class_id] = states.number((next_threads, next_behind))
        moves.append(targets)
        check_state_count(len(states))
    return moves, accepting


def _distances(moves: MoveTable, accepting: list[int]) -> dict[int, int]:
    """Return the fewest characters to an accepting state, for the states that can reach one."""
    sources = sources_by_state(moves)
    distances = dict.fromkeys(accepting, 0)
    pending = deque(accepting)
    while pending:
        state = pending.popleft()
        for source in sources[state]:
            if source not in distances:
                distances[source] = distances[state] + 1
                pending.append(source)
    return distances
