"""The reader for a fixed list of texts."""

from bisect import bisect_left
from collections.abc import Iterable

from castwell.grammars.forms.reader import Reader

_AFTER_ANY_TEXT = b"\xff"  # no UTF-8 has this byte, so it sorts last


class LiteralsReader(Reader):
    """Reads one of a list of texts. The state is the bytes read so far."""

    start = b""
    is_spelled_out = True

    def __init__(self, texts: Iterable[bytes]) -> None:
        self.texts = sorted(set(texts))
        self._shortest = min(self.texts, key=len, default=None)

    def step(self, state: bytes, byte: int) -> bytes | None:
        state += bytes((byte,))
        first = bisect_left(self.texts, state)
        if first < len(self.texts) and self.texts[first].startswith(state):
            return state
        return None

    def ending(self, state: bytes) -> bytes | None:
        if not state:
            return self._shortest
        first = bisect_left(self.texts, state)
        end = bisect_left(self.texts, state + _AFTER_ANY_TEXT)
        shortest = min(self.texts[first:end], key=len)
        return shortest[len(state) :]

    def starting_with(self, prefix: bytes, max_count: int) -> list[bytes]:
        first = bisect_left(self.texts, prefix)
        return [text for text in self.texts[first : first + max_count] if text.startswith(prefix)]

    def has(self, text: bytes) -> bool:
        return self.starting_with(text, 1) == [text]

    def has_between(self, first: bytes, last: bytes) -> bool:
        return bisect_left(self.texts, first) < bisect_left(self.texts, last)

    def is_accepting(self, state: bytes) -> bool:
        return self.texts[bisect_left(self.texts, state)] == state

    def must_end(self, state: bytes) -> bool:
        last = bisect_left(self.texts, state + _AFTER_ANY_TEXT) - 1
        return self.texts[last] == state
