"""Numbers an automaton's states as they are found."""

from collections.abc import Hashable, Iterator
from typing import Generic, TypeVar

_State = TypeVar("_State", bound=Hashable)


class Numbering(Generic[_State]):
    """Iterating goes on to the states that are numbered meanwhile."""

    def __init__(self, *first: _State) -> None:
        self._states = list(first)
        self._numbers = {state: number for number, state in enumerate(first)}

    def __iter__(self) -> Iterator[_State]:
        return iter(self._states)

    def __len__(self) -> int:
        return len(self._states)

    def number(self, state: _State) -> int:
        if state not in self._numbers:
            self._numbers[state] = len(self._states)
            self._states.append(state)
        return self._numbers[state]
