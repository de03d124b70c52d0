"""A reader follows one unit of text, such as a string or a number, a byte at a time."""

from abc import ABC, abstractmethod
from collections.abc import Hashable
from typing import Any

from castwell.grammars.cursor import LONGEST_HINT, NOTHING_EXPECTED, Cursor, Expected, Hint


class Reader(ABC):
    """Its states are immutable. A method that `Cursor` has too means the same here."""

    start: Any
    is_spelled_out = False  # whether every text is written in the constraint
    is_string = False  # whether it reads a JSON string that is not spelled out

    @abstractmethod
    def step(self, state: Any, byte: int) -> Any:
        """Return the next state, or None if no text of this reader goes on with `byte`."""

    @abstractmethod
    def ending(self, state: Any) -> bytes | None:
        """Return the shortest way to finish. Only a reader with no texts at all returns None."""

    @abstractmethod
    def is_accepting(self, state: Any) -> bool: ...

    def must_end(self, state: Any) -> bool:
        return False

    def allows_many_tokens(self, state: Any) -> bool:
        return False

    def characters_left(self, state: Any) -> int | None:
        return None


class ReaderCursor(Cursor):
    """Follows a text that is a single unit: a regex's match or a choice."""

    __slots__ = ("_expected", "_free_bytes", "_reader", "_state")

    def __init__(
        self,
        reader: Reader,
        state: Any = None,
        free_bytes: int = 0,
        expected: Expected = NOTHING_EXPECTED,
    ) -> None:
        self._reader = reader
        self._state = reader.start if state is None else state
        self._free_bytes = free_bytes
        self._expected = expected

    def advance(self, data: bytes) -> Cursor | None:
        state = self._state
        for byte in data:
            state = self._reader.step(state, byte)
            if state is None:
                return None
        if self._reader.is_spelled_out:
            return ReaderCursor(self._reader, state)
        return ReaderCursor(self._reader, state, self._free_bytes + len(data))

    def ending(self) -> bytes | None:
        return self._reader.ending(self._state)

    @property
    def is_accepting(self) -> bool:
        return self._reader.is_accepting(self._state)

    @property
    def must_end(self) -> bool:
        return self._reader.must_end(self._state)

    @property
    def allows_many_tokens(self) -> bool:
        return self._reader.allows_many_tokens(self._state)

    @property
    def state_key(self) -> Hashable:
        return self._state if self._reader.is_spelled_out else None

    @property
    def free_bytes(self) -> int:
        return self._free_bytes

    @property
    def expected(self) -> Expected:
        return self._expected

    def hint(self) -> Hint:
        if self.allows_many_tokens:
            return Hint("ending", b"")
        ending = self.ending() or b""
        return Hint("ending", ending[:LONGEST_HINT])
