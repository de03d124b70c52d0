"""Cursors for where a model goes on from a text that the caller has begun."""

from castwell.grammars.cursor import (
    NO_HINT,
    Conversion,
    Cursor,
    Hint,
    WrappingCursor,
    conversions_from,
)


def going_on_from(given: bytes, cursor: Cursor) -> Cursor | None:
    """`cursor` has read the caller's text. Return None if it has changed that text, or may yet."""
    for conversion in conversions_from(cursor.latest_conversion):
        if conversion.text != given[conversion.start : conversion.end]:
            return None
    undecided_from = cursor.undecided_from
    if undecided_from is None:
        return _SpaceFirstCursor(cursor) if given.endswith(b" ") else cursor
    if given[undecided_from:] == b'"':
        return _OpenStringCursor(cursor, undecided_from)
    return None


class _SpaceFirstCursor(WrappingCursor):
    """Takes only a token that begins with the text's last space, which the prompt leaves out.

    Tokenizers join a space to the word after it, so a model that reads a lone one writes nonsense.
    """

    __slots__ = ()
    characters_left = None
    state_key = None

    def __init__(self, after_space: Cursor) -> None:
        self._inner = after_space

    def advance(self, data: bytes) -> Cursor | None:
        if not data:
            return self
        if not data.startswith(b" "):
            return None
        return self._inner.advance(data[1:])

    def ending(self) -> bytes | None:
        ending = self._inner.ending()
        if not ending:  # the caller has the space already
            return ending
        return b" " + ending

    def fails_check(self, data: bytes) -> bool:
        return False

    def hint(self) -> Hint:
        return NO_HINT

    @property
    def latest_conversion(self) -> Conversion | None:
        return self._inner.latest_conversion


class _OpenStringCursor(WrappingCursor):
    """The caller wrote a value's opening quote, so the value may convert only to a string."""

    __slots__ = ("_quote_offset",)

    def __init__(self, inner: Cursor, quote_offset: int) -> None:
        self._inner = inner
        self._quote_offset = quote_offset

    def advance(self, data: bytes) -> Cursor | None:
        inner = self._inner.advance(data)
        if inner is None:
            return None
        offset = self._quote_offset
        conversions = conversions_from(inner.latest_conversion, lambda each: each.start < offset)
        if any(each.start == offset and not each.text.startswith(b'"') for each in conversions):
            return None
        return _OpenStringCursor(inner, offset) if inner.undecided_from == offset else inner

    @property
    def latest_conversion(self) -> Conversion | None:
        return self._inner.latest_conversion

    @property
    def undecided_from(self) -> int | None:
        return self._quote_offset
