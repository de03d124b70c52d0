"""A cursor is a position in a constraint: the authority on what the text may go on with.

Cursors never change once made, so drafts, searches and rollback just hold on to old ones.
"""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Hashable
from typing import Any, NamedTuple

from grammars.expr import Rules


class Field(NamedTuple):
    """A complete JSON value and the bytes of the text that it spans."""

    pointer: str
    start: int
    end: int


class Cursor(ABC):
    __slots__ = ()

    @abstractmethod
    def advance(self, data: bytes) -> Cursor | None:
        """Return the cursor after `data`, or None if no conforming text goes on like that."""

    @abstractmethod
    def ending(self) -> bytes | None:
        """Return the cheapest way to finish. Unless `certain`, it may fail a check or be missing."""

    @property
    @abstractmethod
    def complete(self) -> bool:
        """Whether the text may end here."""

    @property
    @abstractmethod
    def finished(self) -> bool:
        """Whether the text must end here."""

    @property
    def certain(self) -> bool:
        """Whether `ending` is sure to work, so that the text so far need never be undone."""
        return True

    def fails_check(self, data: bytes) -> bool:
        """Whether `data` has the right syntax, but closes a value that is not allowed."""
        return False

    @property
    def wide(self) -> bool:
        """Whether much of the vocabulary is likely to be allowed next."""
        return False

    @property
    def room(self) -> int | None:
        """How many more characters fit in the open JSON string, if it is nearly full."""
        return None

    @property
    def needs_mask(self) -> bool:
        """Where most tokens are allowed, the best one nearly always is, and a mask would be wasted work."""
        return not self.wide or self.room is not None

    @property
    def place(self) -> Hashable:
        """Names this position in a way that holds across requests and tells nothing of free text."""
        return None

    @property
    def free_bytes(self) -> int:
        """A count that grows with each byte that the constraint does not itself spell out."""
        return 0

    @property
    def value_bytes(self) -> int | None:
        """How much of a free JSON string or number has been written, if the cursor is in one."""
        return None

    def hint(self) -> tuple[str, bytes]:
        """Return the kind of guess that the constraint offers for what comes next, and the guess."""
        return "", b""

    def fields(self, after: int = 0, ended: bool = False) -> list[Field]:
        """Return the JSON values that have closed, skipping the first `after`."""
        return []


class Form(ABC):
    """A constraint, parsed. It is plain data, built in one process and used in another."""

    @abstractmethod
    def start(self) -> Cursor: ...

    @abstractmethod
    def sketch(self) -> Rules:
        """Return a grammar for the engines. It allows all that the cursor does, and may allow more."""

    def warm(self) -> None:  # noqa: B027 (most forms have nothing to build)
        """Build now what would otherwise be built in the middle of a step."""

    def fault(self, text: str) -> str | None:
        """Validate a whole text, and return what is wrong with it. Forms with an outside validator use that."""
        end = self.start().advance(text.encode())
        return None if end and end.complete else "it does not match"


class Reader(ABC):
    """Reads one unit of text, such as a string or a number, a byte at a time. Its states are immutable."""

    start: Any
    spelled_out = False  # whether every text is written in the constraint

    @abstractmethod
    def step(self, state: Any, byte: int) -> Any:
        """Return the next state, or None if no text of this reader goes on with `byte`."""

    @abstractmethod
    def ending(self, state: Any) -> bytes | None:
        """Return the shortest way to finish. Only a reader with no texts at all returns None."""

    @abstractmethod
    def complete(self, state: Any) -> bool: ...

    def finished(self, state: Any) -> bool:
        return False

    def wide(self, state: Any) -> bool:
        return False

    def room(self, state: Any) -> int | None:
        return None


class ReaderCursor(Cursor):
    """Follows a text that is a single unit: a regex's match or a choice."""

    __slots__ = ("_free_bytes", "_reader", "_state")

    def __init__(self, reader: Reader, state: Any = None, free_bytes: int = 0) -> None:
        self._reader = reader
        self._state = reader.start if state is None else state
        self._free_bytes = free_bytes

    def advance(self, data: bytes) -> Cursor | None:
        state = self._state
        for byte in data:
            if (state := self._reader.step(state, byte)) is None:
                return None
        return ReaderCursor(self._reader, state, 0 if self._reader.spelled_out else self._free_bytes + len(data))

    def ending(self) -> bytes | None:
        return self._reader.ending(self._state)

    @property
    def complete(self) -> bool:
        return self._reader.complete(self._state)

    @property
    def finished(self) -> bool:
        return self._reader.finished(self._state)

    @property
    def wide(self) -> bool:
        return self._reader.wide(self._state)

    @property
    def place(self) -> Hashable:
        return self._state if self._reader.spelled_out else None

    @property
    def free_bytes(self) -> int:
        return self._free_bytes

    def hint(self) -> tuple[str, bytes]:
        return "ending", b"" if self.wide else (self.ending() or b"")[:32]


class FreeCursor(Cursor):
    """Follows a text that has no constraint."""

    __slots__ = ()
    complete = wide = True
    finished = False

    def advance(self, data: bytes) -> Cursor:
        return self

    def ending(self) -> bytes:
        return b""
