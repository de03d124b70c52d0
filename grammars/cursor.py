"""A cursor is a state of a constraint: the authority on what the text may go on with.

Cursors never change once made, so drafts, searches and rollback just hold on to old ones.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Literal, NamedTuple

from castwell.grammars.automata.expr import Rules

LONGEST_HINT = 32  # bytes

HintKind = Literal[
    "none",
    "ending",  # of a regex, a choice or a grammar; the others are JSON's
    "key_start",
    "key",
    "colon",
    "value_start",
    "item_start",
    "literal",
    "free_value",
    "next_member",
    "next_item",
    "close",
    "markup",  # around arguments that are not written as JSON
]


class Hint(NamedTuple):
    """What the constraint suggests will come next. Hints of one kind come true about as often."""

    kind: HintKind
    text: bytes
    is_forced: bool = False  # the constraint has no other branch here


NO_HINT = Hint("none", b"")


class Field(NamedTuple):
    """A complete JSON value and the bytes of the text that it spans."""

    pointer: str
    start: int
    end: int


# "null" is a string that may be null, and "absent" a date, time or decimal that may be.
ValueKind = Literal["integer", "number", "decimal", "date", "time", "date-time", "null", "absent"]
Expected = frozenset[tuple[ValueKind, str]]  # each kind, with the quote that goes around it

NOTHING_EXPECTED: Expected = frozenset()


@dataclass(frozen=True, slots=True, eq=False, repr=False)
class Conversion:
    """Some bytes that the model wrote, and the text that stands for them in the answer."""

    start: int
    end: int
    text: bytes
    is_ambiguous: bool
    growth: int  # how much longer the answer is than what the model wrote, up to here
    previous: Conversion | None


def conversions_from(
    latest: Conversion | None, is_too_early: Callable[[Conversion], bool] = lambda _: False
) -> list[Conversion]:
    """Return those that come after the last that is too early, in order."""
    found = []
    while latest and not is_too_early(latest):
        found.append(latest)
        latest = latest.previous
    return found[::-1]


def with_conversions(stretch: bytes, start: int, conversions: list[Conversion]) -> bytes:
    """Apply those that lie wholly in a stretch of the text, which begins at `start`."""
    pieces = []
    done = 0
    for conversion in conversions:
        if start + done <= conversion.start and conversion.end <= start + len(stretch):
            pieces += [stretch[done : conversion.start - start], conversion.text]
            done = conversion.end - start
    return b"".join([*pieces, stretch[done:]])


class Cursor(ABC):
    __slots__ = ()

    @abstractmethod
    def advance(self, data: bytes) -> Cursor | None:
        """Return the cursor after `data`, or None if no conforming text goes on like that."""

    @abstractmethod
    def ending(self) -> bytes | None:
        """Return the cheapest way to finish. Unless `is_certain`, it may be wrong or None."""

    @property
    @abstractmethod
    def is_accepting(self) -> bool:
        """Whether the text may end here."""

    @property
    @abstractmethod
    def must_end(self) -> bool:
        """Whether nothing may follow."""

    @property
    def is_certain(self) -> bool:
        """Whether `ending` is sure to work, so that the text so far need never be undone."""
        return True

    def fails_check(self, data: bytes) -> bool:
        """Whether `data` has the right syntax, but closes a value that is not allowed."""
        return False

    def detours(self) -> list[bytes] | None:
        """Return all that a search for another ending should try here, or None for every byte."""
        return None

    @property
    def allows_many_tokens(self) -> bool:
        """Whether much of the vocabulary is likely to be allowed next."""
        return False

    @property
    def characters_left(self) -> int | None:
        """How many more characters fit in the open JSON string, if it is nearly full."""
        return None

    @property
    def needs_mask(self) -> bool:
        """Where most tokens are allowed, the best one nearly always is, and a mask is wasted."""
        return not self.allows_many_tokens or self.characters_left is not None

    @property
    def state_key(self) -> Hashable:
        """Names this state in a way that holds across requests and tells nothing of free text."""
        return None

    @property
    def free_bytes(self) -> int:
        """A count that grows with each byte that the constraint does not itself spell out."""
        return 0

    @property
    def value_bytes(self) -> int | None:
        """How much of a free JSON string or number has been written, if the cursor is in one."""
        return None

    @property
    def expected(self) -> Expected:
        """If a value begins here, the kinds that it may be, of those that have other spellings."""
        return NOTHING_EXPECTED

    @property
    def latest_conversion(self) -> Conversion | None:
        return None

    @property
    def undecided_from(self) -> int | None:
        """The offset of a value that may yet be converted. No engine's mask holds inside one."""
        return None

    @property
    def continuation(self) -> bytes | None:
        """How the document goes on, if the cursor is in a quote of it."""
        return None

    @property
    def innermost(self) -> Cursor:
        """The constraint's own cursor, which this one may wrap."""
        return self

    def as_read(self, length: int) -> tuple[Cursor, int]:
        """Undo `Form.as_written`. Take this cursor's offset, and also return that of the result."""
        return self, length

    def hint(self) -> Hint:
        return NO_HINT

    def fields(self, after: int = 0, ended: bool = False) -> list[Field]:
        """Return the JSON values that have closed, skipping the first `after`.

        `ended` says that the text stops here, which is all that closes a lone number.
        """
        return []


class FreeCursor(Cursor):
    """Follows a text that has no constraint."""

    __slots__ = ()
    is_accepting = True
    allows_many_tokens = True
    must_end = False

    def advance(self, data: bytes) -> Cursor:
        return self

    def ending(self) -> bytes:
        return b""


class WrappingCursor(Cursor):
    """Answers as another cursor does, where a subclass does not say otherwise."""

    __slots__ = ("_inner",)
    _inner: Cursor

    @property
    def is_accepting(self) -> bool:
        return self._inner.is_accepting

    @property
    def must_end(self) -> bool:
        return self._inner.must_end

    @property
    def is_certain(self) -> bool:
        return self._inner.is_certain

    @property
    def allows_many_tokens(self) -> bool:
        return self._inner.allows_many_tokens

    @property
    def characters_left(self) -> int | None:
        return self._inner.characters_left

    @property
    def state_key(self) -> Hashable:
        return self._inner.state_key

    @property
    def free_bytes(self) -> int:
        return self._inner.free_bytes

    @property
    def value_bytes(self) -> int | None:
        return self._inner.value_bytes

    @property
    def expected(self) -> Expected:
        return self._inner.expected

    @property
    def continuation(self) -> bytes | None:
        return self._inner.continuation

    @property
    def innermost(self) -> Cursor:
        return self._inner.innermost

    def ending(self) -> bytes | None:
        return self._inner.ending()

    def fails_check(self, data: bytes) -> bool:
        return self._inner.fails_check(data)

    def hint(self) -> Hint:
        return self._inner.hint()

    def fields(self, after: int = 0, ended: bool = False) -> list[Field]:
        return self._inner.fields(after, ended)


class Form(ABC):
    """A constraint, parsed. It is plain data, built in one process and used in another."""

    has_masks = True  # whether an engine can follow what the model writes

    @property
    def grown_bytes(self) -> int:
        """An estimate of what it has built since it was compiled."""
        return 0

    @abstractmethod
    def start(self) -> Cursor: ...

    def as_written(self, start: Cursor) -> Cursor:
        """Return a cursor over what the model writes, for one that is or wraps `start()`."""
        return start

    @abstractmethod
    def sketch(self) -> Rules:
        """Return a grammar for the engines. It allows all that the cursor does, and maybe more."""

    def all_expected(self) -> set[Expected]:
        """Return what a cursor may have as `expected`, apart from unions of those."""
        return {self.start().expected}

    def warm(self) -> None:  # noqa: B027 (most forms have nothing to build)
        """Build now what would otherwise be built in the middle of a step."""

    def fault(self, text: str) -> str | None:
        """Validate a whole text, and return what is wrong with it.

        A form that has an independent validator overrides this to use it.
        """
        end = self.start().advance(text.encode())
        if end is None or not end.is_accepting:
            return "it does not match"
        return None
