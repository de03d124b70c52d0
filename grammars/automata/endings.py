"""Finds how a text can be finished from a state of a DFA, making few other states.

Under a minimum length, a text *owes* some more characters. A state's *distance* is the fewest
characters, and at least those owed, after which the text is accepted. It is INFINITE if there is
no such text.
"""

import heapq
from collections.abc import Iterator
from itertools import count

from castwell.grammars import limits
from castwell.grammars.automata.dfa import BUDGET, Dfa, State
from castwell.grammars.automata.numbering import check_state_count
from castwell.grammars.automata.outlook import INFINITE, Frontier
from castwell.grammars.constraint import TooComplexError

_BYTES_PER_DISTANCE = 100
_BYTES_PER_PLACE = 100
_LONG_ENDING = 64  # characters; along a shorter one, states are worth making, as texts share them

_Node = tuple[State, int]  # a state, and the characters owed


def distance(dfa: Dfa, state: State, owed: int = 0, limit: int = INFINITE - 1) -> int:
    """If the distance is over `limit`, return any number that is over it too."""
    estimate, is_exact = _estimate(dfa, state, owed)
    if is_exact or estimate > limit:
        return estimate
    return _Search(dfa, (state, owed)).run(limit)


def _estimate(dfa: Dfa, state: State, owed: int) -> tuple[int, bool]:
    """Return a lower bound on the distance, and whether it is the distance itself."""
    if owed in state.distances:
        return state.distances[owed], True
    if state.most < owed:
        return INFINITE, True
    if owed:
        unpadded = distance(dfa, state)
        if unpadded >= owed or state.has_loop:
            return max(unpadded, owed), True
    return max(state.fewest, owed, 1, state.lower_bounds.get(owed, 0)), False


class _Search:
    """A* to a node whose distance is known. What it learns is kept in the states, for later ones.

    Among equals it goes deepest first, and makes a node's successors one at a time. So where the
    estimates are right, it makes few states apart from those on the way.
    """

    def __init__(self, dfa: Dfa, origin: _Node) -> None:
        self._dfa = dfa
        _, self._owed_at_origin = origin
        self._depths: dict[_Node, int] = {}
        self._parents: dict[_Node, _Node | None] = {}
        # The least length of an ending through a node, minus its depth, a tie-breaker, the node,
        # and the successors that it has left. A node whose distance is known has None for those.
        self._heap: list[tuple[int, int, int, _Node, Iterator[_Node] | None]] = []
        self._arrivals = count()
        self._max_bytes_made = dfa.bytes_made + limits.DFA_BYTES
        self._reach(origin, depth=0, parent=None)

    def run(self, limit: int) -> int:
        while self._heap:
            length, _, _, node, successors = self._heap[0]
            if successors is None or length > limit:
                self._note_lower_bounds(length)
                if successors is None:
                    self._note_path(node, length)
                return length
            self._check_limits()
            successor = next(successors, None)
            if successor is None:
                heapq.heappop(self._heap)
            else:
                self._reach(successor, self._depths[node] + 1, node)
        for state, owed in self._depths:
            state.distances[owed] = INFINITE
        BUDGET.charge(self._dfa, _BYTES_PER_DISTANCE * len(self._depths))
        return INFINITE

    def _check_limits(self) -> None:
        check_state_count(len(self._depths) - self._owed_at_origin)
        if self._dfa.bytes_made > self._max_bytes_made:
            raise TooComplexError(
                f"finding a text that the pattern allows takes over {limits.DFA_BYTES >> 20} MiB"
            )

    def _reach(self, node: _Node, depth: int, parent: _Node | None) -> None:
        if self._depths.get(node, INFINITE) <= depth:
            return
        state, owed = node
        estimate, is_exact = _estimate(self._dfa, state, owed)
        if estimate == INFINITE:
            return
        self._depths[node] = depth
        self._parents[node] = parent
        successors = None if is_exact else self._successors(state, owed)
        entry = (depth + estimate, -depth, next(self._arrivals), node, successors)
        heapq.heappush(self._heap, entry)

    def _successors(self, state: State, owed: int) -> Iterator[_Node]:
        for _, target in self._dfa.successors(state):
            if target is state:
                state.has_loop = True
            yield target, max(owed - 1, 0)

    def _note_lower_bounds(self, length: int) -> None:
        """No ending from the origin is shorter than `length`."""
        for (state, owed), depth in self._depths.items():
            if length - depth > max(state.fewest, owed, state.lower_bounds.get(owed, 0)):
                state.lower_bounds[owed] = length - depth
        BUDGET.charge(self._dfa, _BYTES_PER_DISTANCE * len(self._depths))

    def _note_path(self, last: _Node, length: int) -> None:
        node = self._parents[last]
        while node is not None:
            state, owed = node
            state.distances[owed] = length - self._depths[node]
            node = self._parents[node]


def plainest_ending(dfa: Dfa, state: State, owed: int, length: int) -> str:
    """Return the plainest of the shortest endings. `length` is the state's distance.

    Successive tokens ask for nearly the same text. So the last one is kept, and is joined as soon
    as its path is met.
    """
    last_path, last_text = dfa.last_ending
    path = []
    characters = []
    place: State | Frontier = state
    while length:
        # The NFA's own states are far cheaper to follow than new states of the DFA.
        if length > _LONG_ENDING and isinstance(place, State) and length == place.fewest:
            place = place.frontier or place
        if length <= len(last_path) and last_path[length - 1] == place:
            break
        path.append(place)
        if isinstance(place, State):
            class_id = _plainest_class(dfa, place, owed, length)
            place = dfa.move_by_class(place, class_id)
        else:
            class_id, place = dfa.outlook.plainest_step(place)
        characters.append(dfa.plainest_characters[class_id])
        owed = max(owed - 1, 0)
        length -= 1
    text = "".join(characters) + last_text[len(last_text) - length :]
    if path:
        dfa.last_ending = (last_path[:length] + path[::-1], text)
        BUDGET.charge(dfa, _BYTES_PER_PLACE * max(len(text) - len(last_text), 0))
    return text


def _plainest_class(dfa: Dfa, state: State, owed: int, length: int) -> int:
    is_padded = length != state.distances.get(0)
    if not is_padded and state.plainest_class is not None:
        return state.plainest_class
    still_owed = max(owed - 1, 0) if is_padded else 0
    for class_id, target in dfa.successors(state):
        if distance(dfa, target, still_owed, limit=length - 1) < length:
            if not is_padded:
                state.plainest_class = class_id
            return class_id
    raise AssertionError("no text of this length is accepted")
