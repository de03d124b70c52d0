"""Holds a string to a constraint, where the model writes it inside a tool call's markup."""

import json
import re
from functools import cache
from typing import NamedTuple

import regex

from castwell.grammars.cursor import Conversion, Cursor, Hint

_ESCAPE = regex.compile(  # `re` cannot tell that a text is the start of a match
    rb"""\\(?:["'\\/bfnrt]"""
    rb"|u[dD][89abAB][[:xdigit:]]{2}\\u[dD][c-fC-F][[:xdigit:]]{2}"
    rb"|u(?![dD][89a-fA-F])[[:xdigit:]]{4})"
)
_ESCAPED_BYTES = [bytes((byte,)) for byte in b"\"'\\/\b\f\n\r\t"]


class Quoting(NamedTuple):
    closing: str  # the markup that ends the string
    has_escapes: bool  # JSON's, which Python shares


@cache
def _markup_starts(quoting: Quoting) -> re.Pattern[bytes]:
    first_bytes = quoting.closing.encode()[:1]
    if quoting.has_escapes:
        first_bytes += b"\\"
    return re.compile(b"[%s]" % re.escape(first_bytes))


class _Read(NamedTuple):
    """The part of the text whose meaning is known, whatever follows."""

    inner: Cursor
    length: int = 0
    latest: Conversion | None = None

    def plus(self, data: bytes) -> _Read | None:
        inner = self.inner.advance(data)
        if inner is None:
            return None
        return _Read(inner, self.length + len(data), self.latest)

    def plus_escape(self, escape: bytes) -> _Read | None:
        text = b"'" if escape == b"\\'" else json.loads(b'"%s"' % escape).encode()
        inner = self.inner.advance(text)
        if inner is None:
            return None
        return _Read(inner, self.length + len(escape), self.conversion(escape, text))

    def conversion(self, written: bytes, text: bytes) -> Conversion:
        growth = len(text) - len(written)
        if self.latest:
            growth += self.latest.growth
        return Conversion(self.length, self.length + len(written), text, False, growth, self.latest)


class QuotedCursor(Cursor):
    """Escapes convert to what they mean, and the closing markup to nothing.

    That markup counts only where the string conforms. Anywhere else it is text, and so is a
    backslash that begins no escape.
    """

    __slots__ = ("_held", "_is_closed", "_quoting", "_read")
    needs_mask = False  # engines know nothing of the markup

    def __init__(
        self, quoting: Quoting, read: _Read, held: bytes = b"", is_closed: bool = False
    ) -> None:
        """`held` is closing markup, or the start of that or of an escape."""
        self._quoting = quoting
        self._read = read
        self._held = held
        self._is_closed = is_closed

    @classmethod
    def at_start(cls, quoting: Quoting, inner: Cursor) -> QuotedCursor:
        return cls(quoting, _Read(inner))

    def advance(self, data: bytes) -> Cursor | None:
        """A token may run past the end, as `"}}` does."""
        if self._is_closed:
            return None if data else self
        quoting = self._quoting
        closing = quoting.closing.encode()
        rest = self._held + data
        read = self._read
        while rest:
            if closing.startswith(rest[: len(closing)]) and read.inner.is_accepting:
                return QuotedCursor(quoting, read, rest, is_closed=len(rest) >= len(closing))
            escape = _ESCAPE.match(rest, partial=True) if quoting.has_escapes else None
            if escape and escape.partial:
                takes_one = any(read.inner.advance(byte) for byte in _ESCAPED_BYTES)
                return QuotedCursor(quoting, read, rest) if takes_one else None
            if escape:
                following = read.plus_escape(escape[0])
            else:
                markup = _markup_starts(quoting).search(rest, 1)
                following = read.plus(rest[: markup.start()] if markup else rest)
            if following is None:
                return None
            rest = rest[following.length - read.length :]
            read = following
        return QuotedCursor(quoting, read)

    def ending(self) -> bytes | None:
        if self.is_accepting:
            return b""
        ending = self._read.inner.ending()
        if self._held or ending is None:
            return None
        return self._written(ending)

    def hint(self) -> Hint:
        hint = self._read.inner.hint()
        return hint._replace(text=self._written(hint.text), is_forced=False)

    def _written(self, text: bytes) -> bytes:
        if not self._quoting.has_escapes:
            return text
        quote = self._quoting.closing.encode()
        return text.replace(b"\\", b"\\\\").replace(quote, b"\\" + quote).replace(b"\n", b"\\n")

    @property
    def is_accepting(self) -> bool:
        return self._read.inner.is_accepting

    @property
    def must_end(self) -> bool:
        return self._is_closed or self._read.inner.must_end

    @property
    def is_certain(self) -> bool:
        return self._read.inner.is_certain and not self._held

    @property
    def allows_many_tokens(self) -> bool:
        return self._read.inner.allows_many_tokens

    @property
    def latest_conversion(self) -> Conversion | None:
        """If the text ends here, what is held is no part of it."""
        if self._held:
            return self._read.conversion(self._held, b"")
        return self._read.latest

    @property
    def undecided_from(self) -> int | None:
        return self._read.length if self._held else None
