"""Numbers an automaton's states as they are found."""

from collections.abc import Hashable, Iterator

from castwell.grammars import limits
from castwell.grammars.constraint import TooComplexError


class Numbering[State: Hashable]:
    """Iterating goes on to the states that are numbered meanwhile, so a loop explores them all."""

    def __init__(self, *first_states: State) -> None:
        self._states = list(first_states)
        self._numbers = {state: number for number, state in enumerate(first_states)}

    def __iter__(self) -> Iterator[State]:
        return iter(self._states)

    def __len__(self) -> int:
        return len(self._states)

    def number(self, state: State) -> int:
        unused = len(self._states)
        number = self._numbers.setdefault(state, unused)
        if number == unused:
            self._states.append(state)
        return number


def check_state_count(count: int) -> None:
    if count > limits.DFA_STATES:
        raise TooComplexError(f"the pattern needs more than {limits.DFA_STATES:,} states")
