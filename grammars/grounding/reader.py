"""The reader for a quote: a string that meets its own keywords and is a stretch of the document."""

from typing import Any, NamedTuple

from castwell.grammars.forms.reader import Reader
from castwell.grammars.grounding.stretches import Stretches

_QUOTE = ord('"')
_MAX_SEARCHED_BYTES = 4000  # for a way to finish


class QuoteState(NamedTuple):
    inner: Any
    written: bytes  # from the opening quote on
    offsets: list[int] | None  # where the document goes on; None before the first character
    ending: bytes


class QuoteReader(Reader):
    """It also reads one placeholder, the shortest string allowed, for when no stretch will do."""

    is_string = True

    def __init__(self, inner: Reader, placeholder: bytes, stretches: Stretches) -> None:
        self._inner = inner
        self._placeholder = placeholder
        self._stretches = stretches
        self.start = QuoteState(inner.start, b"", None, placeholder)

    def step(self, state: QuoteState, byte: int) -> QuoteState | None:
        inner = self._inner.step(state.inner, byte)
        if inner is None:
            return None
        data = bytes((byte,))
        written = state.written + data
        if not state.written:
            return QuoteState(inner, written, None, self._placeholder[1:])
        if self._inner.is_accepting(inner):
            can_end = any(map(self._stretches.can_end, state.offsets or ()))
            is_allowed = can_end or written == self._placeholder
            return QuoteState(inner, written, [], b"") if is_allowed else None

        offsets = [offset + 1 for offset in self._stretches.following(state.offsets, data)]
        ending: bytes | None = state.ending[1:]
        if not state.ending.startswith(data):
            ending = self._find_ending(inner, offsets)
        return None if ending is None else QuoteState(inner, written, offsets, ending)

    def _find_ending(self, inner: Any, offsets: list[int]) -> bytes | None:
        data = self._stretches.data
        fuel = _MAX_SEARCHED_BYTES
        for start in offsets:
            state = inner
            for end in range(start, min(start + fuel, len(data) + 1)):
                fuel -= 1
                if self._stretches.can_end(end) and self._inner.step(state, _QUOTE):
                    return data[start:end] + b'"'
                state = self._inner.step(state, data[end]) if end < len(data) else None
                if state is None:
                    break
        return None

    def ending(self, state: QuoteState) -> bytes:
        return state.ending

    def is_accepting(self, state: QuoteState) -> bool:
        return self._inner.is_accepting(state.inner)

    must_end = is_accepting
