"""Goes on from a text that ends in a space.

Tokenizers join a space to the word after it, so a model that reads a lone one writes nonsense.
The space is therefore kept out of the prompt, and the first token must begin with it.
"""

from castwell.grammars.cursor import NO_HINT, Cursor, Hint, WrappingCursor


class SpaceFirstCursor(WrappingCursor):
    """The caller already has the space, so the text may also end without it."""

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
        return ending and b" " + ending

    def fails_check(self, data: bytes) -> bool:
        return False

    def hint(self) -> Hint:
        return NO_HINT
