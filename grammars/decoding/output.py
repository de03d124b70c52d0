"""The tokens of one answer so far, with their text and the cursor after each."""

from castwell.grammars.cursor import Cursor
from castwell.grammars.vocabulary import Vocabulary


class Output:
    def __init__(self, start: Cursor, vocabulary: Vocabulary, drops_space: bool) -> None:
        """With `drops_space`, a space at the start of the first token is no part of the text."""
        self.vocabulary = vocabulary
        self.drops_space = drops_space
        self.tokens: list[int] = []
        self.text = bytearray()
        self.cursor = start
        self._cursors = [start]
        self._lengths = [0]

    @property
    def drops_next_space(self) -> bool:
        return self.drops_space and not self.tokens

    def next_bytes(self, token: int) -> bytes:
        """Return what the token would add to the text."""
        data = self.vocabulary.tokens[token]
        if self.drops_next_space:
            return data.removeprefix(b" ")
        return data

    def append(self, token: int, cursor: Cursor) -> None:
        self.text += self.next_bytes(token)
        self.tokens.append(token)
        self.cursor = cursor
        self._cursors.append(cursor)
        self._lengths.append(len(self.text))

    def pop(self) -> None:
        self.tokens.pop()
        self._cursors.pop()
        self._lengths.pop()
        self.cursor = self._cursors[-1]
        del self.text[self._lengths[-1] :]

    def cursor_after(self, token_count: int) -> Cursor:
        return self._cursors[token_count]

    def length_after(self, token_count: int) -> int:
        return self._lengths[token_count]
