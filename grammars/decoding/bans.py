"""Makes `bad_words` part of a cursor, so that decoding, closing and drafting honour them."""

from bisect import bisect_right
from collections.abc import Hashable, Iterable

from castwell.grammars.cursor import Cursor, WrappingCursor


class Bans:
    """The words and the tokens that a text must not have."""

    def __init__(self, words: Iterable[str] = (), tokens: Iterable[int] = ()) -> None:
        self.tokens = frozenset(tokens)
        # Backwards and sorted, so that one bisection tells whether a text ends in a word. That
        # takes a list in which no entry begins with another. Such entries are dropped, as a word
        # that ends in a shorter one bans nothing more.
        self._backwards: list[bytes] = []
        for backwards in sorted(word.encode()[::-1] for word in words):
            if not self._backwards or not backwards.startswith(self._backwards[-1]):
                self._backwards.append(backwards)
        self.longest_word = max(map(len, self._backwards), default=0)

    def __bool__(self) -> bool:
        return bool(self.tokens or self._backwards)

    def forbids(self, before: bytes, data: bytes) -> bool:
        """Whether `data` completes a word. `before` is the end of a text that has none."""
        text = (before + data)[::-1]
        if len(self._backwards) <= len(data):  # fewer searches this way
            return any(word in text for word in self._backwards)
        for start in range(len(data)):
            rest = text[start : start + self.longest_word]
            index = bisect_right(self._backwards, rest)
            if index and rest.startswith(self._backwards[index - 1]):
                return True
        return False

    def guard(self, cursor: Cursor) -> Cursor:
        """Return a cursor that also refuses the words."""
        return _BanningCursor(cursor, self) if self._backwards else cursor


NO_BANS = Bans()


class _BanningCursor(WrappingCursor):
    """Refuses a text that contains one of the words, however it is split into tokens."""

    __slots__ = ("_bans", "_recent")

    def __init__(self, inner: Cursor, bans: Bans, recent: bytes = b"") -> None:
        self._inner = inner
        self._bans = bans
        self._recent = recent

    def advance(self, data: bytes) -> Cursor | None:
        inner = self._inner.advance(data)
        if inner is None or self._bans.forbids(self._recent, data):
            return None
        recent = (self._recent + data)[-self._bans.longest_word :]
        return _BanningCursor(inner, self._bans, recent)

    @property
    def is_certain(self) -> bool:
        return self._inner.is_certain and not self._bans.forbids(
            self._recent, self._inner.ending() or b""
        )

    @property
    def state_key(self) -> Hashable:
        return None  # what a request picks under its own bans says nothing about others
