"""Makes `bad_words` part of a cursor, so that decoding, closing and drafting all honour them."""

from __future__ import annotations

from collections.abc import Hashable

from grammars.cursor import Cursor, Field


class BanningCursor(Cursor):
    """Refuses a text that contains one of the words, however it is split into tokens."""

    __slots__ = ("_inner", "_longest", "_recent", "_words")

    def __init__(self, inner: Cursor, words: tuple[bytes, ...], longest: int = 0, recent: bytes = b"") -> None:
        self._inner, self._words, self._recent = inner, words, recent
        self._longest = longest or max(map(len, words))

    def _bans(self, data: bytes) -> bool:
        return any(map((self._recent + data).__contains__, self._words))

    def advance(self, data: bytes) -> Cursor | None:
        if (inner := self._inner.advance(data)) is None or self._bans(data):
            return None
        return BanningCursor(inner, self._words, self._longest, (self._recent + data)[-self._longest :])

    def ending(self) -> bytes | None:
        return self._inner.ending()

    @property
    def complete(self) -> bool:
        return self._inner.complete

    @property
    def finished(self) -> bool:
        return self._inner.finished

    @property
    def certain(self) -> bool:
        return self._inner.certain and not self._bans(self._inner.ending() or b"")

    def fails_check(self, data: bytes) -> bool:
        return self._inner.fails_check(data)

    @property
    def wide(self) -> bool:
        return self._inner.wide

    @property
    def room(self) -> int | None:
        return self._inner.room

    @property
    def place(self) -> Hashable:
        return None  # what a request picks under its own bans says nothing about others

    @property
    def value_bytes(self) -> int | None:
        return self._inner.value_bytes

    def hint(self) -> tuple[str, bytes]:
        return self._inner.hint()

    def fields(self, after: int = 0, ended: bool = False) -> list[Field]:
        return self._inner.fields(after, ended)
