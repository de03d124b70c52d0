"""Cursors over what the model writes, around the constraint's own over the converted text."""

import re
from abc import abstractmethod
from bisect import bisect_right
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from castwell.grammars.cursor import (
    NO_HINT,
    Conversion,
    Cursor,
    Expected,
    Field,
    Hint,
    WrappingCursor,
    conversions_from,
)
from castwell.grammars.values.source import Meaning, Source, Texts

_TO_NEXT_VALUE = re.compile(rb"[^:,\[]*.?", re.DOTALL)  # a value can begin only after these
_WHITESPACE = re.compile(rb"[ \n\t]+")
_NUMBER_BYTES = frozenset(b"0123456789.eE")
_SEPARATORS = frozenset(b".,' ")
_QUOTE = b'"'

_FindSources = Callable[[Expected], tuple[Source, ...]]
_Thread = tuple[Source, Any]  # a source that has the spelling so far, and its reader's state


class _ValueCursor(Cursor):
    __slots__ = ()

    def advance(self, data: bytes) -> _ValueCursor | None:
        cursor: _ValueCursor | None = self
        offset = 0
        while cursor and offset < len(data):
            cursor, offset = cursor.read_some(data, offset)
        return cursor

    @abstractmethod
    def read_some(self, data: bytes, offset: int) -> tuple[_ValueCursor | None, int]:
        """Read at least one byte, and return the offset of the next."""


class SettledCursor(_ValueCursor, WrappingCursor):
    """All the text so far is either as the constraint wants it, or has been converted."""

    __slots__ = ("_find_sources", "_latest", "_sources", "length")

    def __init__(
        self,
        inner: Cursor,
        find_sources: _FindSources,
        length: int = 0,
        latest: Conversion | None = None,
    ) -> None:
        self._inner = inner
        self._find_sources = find_sources
        self.length = length  # of what the model wrote
        self._latest = latest
        expected = inner.expected
        self._sources = find_sources(expected) if expected else ()

    def read_some(self, data: bytes, offset: int) -> tuple[_ValueCursor | None, int]:
        pattern = _WHITESPACE if self._sources else _TO_NEXT_VALUE
        piece = pattern.match(data, offset)
        if piece:
            return self.after_plain(piece[0]), piece.end()
        threads = tuple((source, source.reader.start) for source in self._sources)
        return _OpenCursor(self, b"", threads, None, None).read_some(data, offset)

    def detours(self) -> list[bytes] | None:
        return self._inner.detours()

    def after_plain(self, data: bytes) -> SettledCursor | None:
        inner = self._inner.advance(data)
        if inner is None:
            return None
        return SettledCursor(inner, self._find_sources, self.length + len(data), self._latest)

    def after_converted(
        self, spelling: bytes, text: bytes, is_ambiguous: bool = False
    ) -> SettledCursor | None:
        """Return None unless the constraint allows `text` as a whole value."""
        inner = self._inner.advance(text)
        if inner is None or not (text.endswith(_QUOTE) or _can_close_value(inner)):
            return None
        end = self.length + len(spelling)
        growth = len(text) - len(spelling) + (self._latest.growth if self._latest else 0)
        conversion = Conversion(self.length, end, text, is_ambiguous, growth, self._latest)
        return SettledCursor(inner, self._find_sources, end, conversion)

    @property
    def latest_conversion(self) -> Conversion | None:
        return self._latest

    @property
    def undecided_from(self) -> int | None:
        # A JSON value begins with a quote or a digit, whatever its spelling. A regex's need not.
        return 0 if self._sources and not self.length else None

    def fields(self, after: int = 0, ended: bool = False) -> list[Field]:
        fields = self._inner.fields(after, ended)
        if not fields or self._latest is None:
            return fields
        earliest = min(field.start for field in fields)
        conversions = conversions_from(self._latest, lambda each: each.end + each.growth < earliest)
        ends = [conversion.end + conversion.growth for conversion in conversions]

        def as_written(offset: int) -> int:
            index = bisect_right(ends, offset)
            before = conversions[index - 1] if index else None
            if before is None:
                before = conversions[0].previous if conversions else self._latest
            return offset - (before.growth if before else 0)

        return [
            Field(pointer, as_written(start), as_written(end)) for pointer, start, end in fields
        ]

    @property
    def allows_many_tokens(self) -> bool:
        return self._inner.allows_many_tokens or self.undecided_from is not None


def _can_close_value(cursor: Cursor) -> bool:
    return cursor.is_accepting or any(cursor.advance(closer) for closer in (b",", b"}", b"]"))


class _Converted(NamedTuple):
    """A way to read an open value as a spelling, with whatever came after that."""

    cursor: _ValueCursor
    is_just_made: bool


class _OpenCursor(_ValueCursor):
    """Within a value whose text so far begins a spelling.

    It follows up to three things: the spellings that may yet be completed, the longest that has
    been, and the text as it is. When no spelling goes on, it settles on one of the last two.
    """

    __slots__ = ("_converted", "_following", "_plain", "_spelling", "_start", "_threads")

    def __init__(
        self,
        start: SettledCursor,
        spelling: bytes,
        threads: tuple[_Thread, ...],
        plain: _ValueCursor | None,
        converted: _Converted | None,
    ) -> None:
        self._start = start
        self._spelling = spelling
        self._threads = threads
        self._plain = plain
        self._converted = converted
        # No mask narrows the tokens here, and those that are tried share their first bytes.
        self._following: dict[int, _ValueCursor | None] = {}

    def read_some(self, data: bytes, offset: int) -> tuple[_ValueCursor | None, int]:
        byte = data[offset]
        if byte not in self._following:
            self._following[byte] = self._step(byte)
        return self._following[byte], offset + 1

    def _step(self, byte: int) -> _ValueCursor | None:
        data = bytes((byte,))
        spelling = self._spelling + data
        threads = []
        for source, state in self._threads:
            following = source.reader.step(state, byte)
            if following is not None:
                threads.append((source, following))
        plain = self._plain_after(data)
        converted = self._converted_after(data)

        whole = self._convert(spelling, threads, plain)
        if whole:
            converted = _Converted(whole, is_just_made=True)
        is_closed_string = len(spelling) > 1 and data == _QUOTE and spelling.startswith(_QUOTE)
        if not threads or is_closed_string:
            return converted.cursor if converted else plain

        if not (plain or converted) and byte in _SEPARATORS:
            converted = self._without_separator(data)
        cursor = _OpenCursor(self._start, spelling, tuple(threads), plain, converted)
        is_open_ended = any(source.is_open_ended for source, _ in threads)
        if plain or converted or is_open_ended or cursor.ending() is not None:
            return cursor
        return None

    def _plain_after(self, data: bytes) -> _ValueCursor | None:
        if not self._spelling:
            return self._start.after_plain(data)
        return self._plain and self._plain.advance(data)

    def _converted_after(self, data: bytes) -> _Converted | None:
        if self._converted is None:
            return None
        cursor, is_just_made = self._converted
        if is_just_made and data[0] in _NUMBER_BYTES:  # that would change the converted number
            return None
        following = cursor.advance(data)
        return _Converted(following, is_just_made=False) if following else None

    def _convert(
        self, spelling: bytes, threads: list[_Thread], plain: Cursor | None
    ) -> SettledCursor | None:
        for source, state in threads:
            meaning = source.meaning(spelling) if source.reader.is_accepting(state) else None
            if meaning:
                return _converted(self._start, spelling, meaning, is_plain_too=plain is not None)
        return None

    def _without_separator(self, separator: bytes) -> _Converted | None:
        """A model that writes `2,` may be done with the number, although the prompt has 2,500."""
        if not isinstance(self._best, SettledCursor) or self._spelling.startswith(_QUOTE):
            return None
        cursor = self._best.after_converted(separator, b"")
        return _Converted(cursor, is_just_made=True) if cursor else None

    @property
    def _best(self) -> _ValueCursor | None:
        """What the value is if no longer spelling is completed."""
        return self._converted.cursor if self._converted else self._plain

    def ending(self) -> bytes | None:
        if self._best:
            return self._best.ending()
        for source, state in self._threads:
            for completion in source.completions(state):
                spelling = self._spelling + completion
                meaning = source.meaning(spelling)
                after = meaning and _converted(self._start, spelling, meaning, is_plain_too=False)
                if after:
                    return completion + (after.ending() or b"")
        return None

    @property
    def latest_conversion(self) -> Conversion | None:
        return (self._best or self._start).latest_conversion

    @property
    def innermost(self) -> Cursor:
        return (self._best or self._start).innermost

    @property
    def undecided_from(self) -> int:
        return self._start.length

    def fields(self, after: int = 0, ended: bool = False) -> list[Field]:
        if ended and self._best:
            return self._best.fields(after, ended)
        return self._start.fields(after)

    @property
    def is_accepting(self) -> bool:
        return self._best is not None and self._best.is_accepting

    @property
    def must_end(self) -> bool:
        return self._plain is not None and self._plain.must_end and self.is_accepting

    @property
    def is_certain(self) -> bool:
        return False

    def fails_check(self, data: bytes) -> bool:
        return self._best is not None and self._best.fails_check(data)

    @property
    def allows_many_tokens(self) -> bool:
        return True

    @property
    def state_key(self) -> Hashable:
        return self._plain and self._plain.state_key

    @property
    def free_bytes(self) -> int:
        if self._plain:
            return self._plain.free_bytes
        return self._start.free_bytes + len(self._spelling)

    @property
    def value_bytes(self) -> int | None:
        if self._plain:
            return self._plain.value_bytes
        return len(self._spelling.removeprefix(_QUOTE))

    def hint(self) -> Hint:
        return self._best.hint() if self._best else NO_HINT


def _converted(
    start: SettledCursor, spelling: bytes, meaning: Meaning[Texts], is_plain_too: bool
) -> SettledCursor | None:
    """Return the cursor after the first value that is allowed, if there is one."""
    may_be_items = is_plain_too and b"," in spelling and meaning.is_list != "no"
    if may_be_items and meaning.is_list == "yes":
        return None
    allowed = []
    for texts in meaning.values:
        as_written_first = sorted(texts, key=lambda text: text != spelling)
        for text in as_written_first:
            if start.after_converted(spelling, text):
                allowed.append(text)
                break
    if not allowed:
        return None
    is_ambiguous = may_be_items or (len(allowed) > 1 and not meaning.is_sure)
    return start.after_converted(spelling, allowed[0], is_ambiguous)
