"""The tokens of one answer so far, with their text and the cursor after each."""

from bisect import bisect_left

from castwell.grammars.cursor import Conversion, Cursor, Field, conversions_from, with_conversions
from castwell.grammars.vocabulary import Vocabulary


class Output:
    def __init__(
        self, start: Cursor, vocabulary: Vocabulary, drops_space: bool, given: bytes = b""
    ) -> None:
        """With `drops_space`, a space at the start of the first token is no part of the text.

        The text begins with `given`, which the caller wrote. The first token has its last space.
        """
        self.given = given
        self.vocabulary = vocabulary
        self.drops_space = drops_space
        self.tokens: list[int] = []
        self.text = bytearray(given.removesuffix(b" "))
        self.cursor = start
        self._cursors = [start]
        self._lengths = [len(self.text)]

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

    def conversions(self, start: int = 0) -> list[Conversion]:
        """Return those that end after an offset in `text`."""
        return conversions_from(self.cursor.latest_conversion, lambda each: each.end <= start)

    def converted(self, start: int = 0, end: int | None = None) -> bytes:
        """Return a stretch of `text` as the caller gets it."""
        conversions = self.conversions(start)
        whole_from = start
        if conversions and start == len(self.given):  # the caller may have opened the first
            whole_from = min(start, conversions[0].start)
        stretch = with_conversions(bytes(self.text[whole_from:end]), whole_from, conversions)
        return stretch[start - whole_from :]

    def decided_length(self, token_count: int, length: int) -> int:
        """Cut a length within the first tokens, so that no conversion can straddle it."""
        undecided_from = self._cursors[token_count].undecided_from
        if undecided_from is not None:
            length = min(length, undecided_from)
        return min([length, *(conversion.start for conversion in self.conversions(length))])

    def fields_ending_after(self, length: int) -> list[Field]:
        """Return the JSON values that end after a token's end, and last of all the whole one."""
        _, offset = self._cursors[bisect_left(self._lengths, length)].as_read(length)
        cursor, _ = self.cursor.as_read(len(self.text))
        return [each for each in cursor.fields(ended=True) if each.end > offset or not each.pointer]

    def ambiguous_pointers(self) -> list[str]:
        """Return the values whose spelling had several readings. A regex's whole text is one."""
        cursor, _ = self.cursor.as_read(len(self.text))
        conversions = conversions_from(cursor.latest_conversion)
        starts = [each.start for each in conversions if each.is_ambiguous]
        if not starts:
            return []
        pointers = {field.start: field.pointer for field in cursor.fields(ended=True)}
        return [pointers.get(start, "") for start in starts]
