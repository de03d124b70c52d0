"""What the NFA alone tells of the texts that threads may go on with.

It is quick to find, and errs only by allowing too much. Searches use it to skip what cannot match.
Where no look-around lies on the shortest ways to finish, it is exact, and no search is needed.
"""

from array import array
from collections import defaultdict

from castwell.grammars.automata.subsets import NO_LOOKS, OpenLooks, Subsets, Threads

INFINITE = 1 << 40

Lengths = tuple[int, int]  # the fewest and the most characters until the text ends
# The states of the NFA at which all the shortest ways to finish take their next character.
Frontier = tuple[int, ...]

_ANY_LENGTH: Lengths = (0, INFINITE)
_NO_LENGTH: Lengths = (INFINITE, -1)
_AT_THE_END: Lengths = (0, 0)


class Outlook:
    def __init__(self, subsets: Subsets) -> None:
        self._subsets = subsets
        self._classes_by_state = subsets.alphabet.classes_by_state
        # Each state's lengths. Arrays take a tenth of the memory that pairs would.
        self._fewest = array("q", [0]) * len(subsets.targets)
        self._most = array("q", [INFINITE]) * len(subsets.targets)
        self._most[subsets.final] = 0
        # The states whose shortest ways to finish pass a look-around that may fail.
        self._doubtful: set[int] = set()
        self._measure_states()

    def lengths(self, threads: Threads) -> Lengths:
        """Return bounds on how many more characters a text has, if one of the threads matches."""
        lengths = _NO_LENGTH
        for state, looks in threads:
            own = self._state_lengths(state)
            for is_positive, inner in looks:
                if is_positive:
                    own = _both(own, self.lengths(inner))
                elif (self._subsets.text_end_entry, NO_LOOKS) in inner:
                    own = _both(own, _AT_THE_END)
            lengths = _either(lengths, own)
        return lengths

    def sure_frontier(self, threads: Threads, fewest: int) -> Frontier:
        """Return the frontier, or none unless all the ways of `fewest` characters are sure."""
        states = []
        for state, looks in threads:
            if self._fewest[state] <= fewest:
                if looks or state in self._doubtful:
                    return ()
                states.append(state)
        return tuple(sorted(states))

    def plainest_step(self, frontier: Frontier) -> tuple[int, Frontier]:
        """Return the first class that a sure frontier takes, and the frontier after it."""
        targets = self._subsets.targets
        class_id = min([min(self._classes_by_state[state]) for state in frontier])
        pending = [
            targets[each][0] for each in frontier if class_id in self._classes_by_state[each]
        ]
        fewest = self._fewest[pending[0]]
        seen = set()
        following = []
        while pending:
            state = pending.pop()
            if state in seen or self._fewest[state] != fewest:
                continue
            seen.add(state)
            if self._subsets.takes_character[state]:
                following.append(state)
            else:
                pending += targets[state]
        return class_id, tuple(sorted(following))

    def next_classes(self, threads: Threads) -> set[int]:
        """Return the classes that may come next."""
        classes: set[int] = set()
        for state, looks in threads:
            own = self._classes_by_state[state]
            for is_positive, inner in looks:
                if is_positive:
                    own = own & self.next_classes(inner)
            classes |= own
        return classes

    def later_classes(self, threads: Threads) -> set[int]:
        """Return the classes that may come anywhere in the rest of the text."""
        states_by_looks: defaultdict[OpenLooks, list[int]] = defaultdict(list)
        for state, looks in threads:
            _, most = self.lengths(frozenset([(state, looks)]))
            if most > 0:
                states_by_looks[looks].append(state)
        classes: set[int] = set()
        for looks, states in states_by_looks.items():
            own = self._reachable_classes(states)
            for is_positive, inner in looks:
                if is_positive:
                    own &= self.later_classes(inner)
            classes |= own
        return classes

    def _reachable_classes(self, pending: list[int]) -> set[int]:
        classes: set[int] = set()
        seen = set(pending)
        while pending:
            state = pending.pop()
            if self._most[state] > 0:
                classes |= self._classes_by_state[state]
                unseen = set(self._subsets.targets[state]) - seen
                seen |= unseen
                pending += unseen
        return classes

    def _state_lengths(self, state: int) -> Lengths:
        return self._fewest[state], self._most[state]

    def _measure_states(self) -> None:
        """An NFA is built backwards. So only a look-around's body, or a loop's, comes later."""
        subsets = self._subsets
        measured = {subsets.final, subsets.matched, subsets.matched_behind}
        pending = list(reversed(range(len(subsets.targets))))
        while pending:
            state = pending[-1]
            if state in measured:
                pending.pop()
                continue
            needed = [target for target in subsets.targets[state] if target < state]
            if state in subsets.looks:
                needed.append(subsets.looks[state].entry)
            missing = [other for other in needed if other not in measured]
            if missing:
                pending += missing
                continue
            lengths = self._measure(state)
            self._fewest[state], self._most[state] = lengths
            measured.add(state)
            if lengths == _NO_LENGTH and subsets.takes_character[state]:
                subsets.block(state)
            if self._is_doubtful(state):
                self._doubtful.add(state)

    def _is_doubtful(self, state: int) -> bool:
        subsets = self._subsets
        fewest = self._fewest[state]
        targets = subsets.targets[state]
        if state in subsets.looks:
            # Where the text ends, the lengths do tell whether a look-ahead such as `$` holds.
            look = subsets.looks[state]
            is_measured = look.is_positive or look.entry == subsets.text_end_entry
            if fewest or not is_measured or look.behind_slot is not None:
                return True
            return look.entry in self._doubtful or targets[0] in self._doubtful
        for target in targets:
            if target in self._doubtful and self._fewest[target] <= fewest:
                return True
        return False

    def _measure(self, state: int) -> Lengths:
        """Threads wait only where a character comes next, so `^` never holds on their way."""
        subsets = self._subsets
        lengths = _NO_LENGTH
        for target in subsets.targets[state]:
            if target < state:
                lengths = _either(lengths, self._state_lengths(target))
        if lengths == _NO_LENGTH:
            return lengths
        fewest, most = lengths

        if subsets.takes_character[state]:
            if not self._classes_by_state[state]:
                return _NO_LENGTH
            return fewest + 1, min(most + 1, INFINITE)
        if state in subsets.looks:
            return _both(lengths, self._allowed_by_look(state))
        if max(subsets.targets[state]) >= state:  # a loop
            return fewest, INFINITE
        return lengths

    def _allowed_by_look(self, state: int) -> Lengths:
        look = self._subsets.looks[state]
        if look.is_text_start:
            return _NO_LENGTH
        if look.is_positive and look.behind_slot is None:
            return self._state_lengths(look.entry)
        if not look.is_positive and look.entry == self._subsets.text_end_entry:
            return _AT_THE_END
        return _ANY_LENGTH


def _both(one: Lengths, other: Lengths) -> Lengths:
    fewest = max(one[0], other[0])
    most = min(one[1], other[1])
    if fewest > most:
        return _NO_LENGTH
    return fewest, most


def _either(one: Lengths, other: Lengths) -> Lengths:
    if one is _NO_LENGTH:
        return other
    return min(one[0], other[0]), max(one[1], other[1])
