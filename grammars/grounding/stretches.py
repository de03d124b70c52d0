"""A document as a JSON string would spell it, indexed for quoting."""

from collections import defaultdict
from collections.abc import Sequence
from json.encoder import encode_basestring

import regex

from castwell.grammars.grounding.words import WORD

MAX_PLACES = 256  # that are reported for one value

Place = tuple[int, int]  # a start and an end, in characters of the document

_PIECE = regex.compile(rf"(\s*+)({WORD.pattern}|\S)")


class Stretches:
    """A stretch is a run of whole words and marks. Offsets are into `data`.

    That has one space for each run of white space.
    """

    def __init__(self, document: str) -> None:
        self._starts: dict[int, int] = {}  # the character at each, as for the ends
        self._ends: dict[int, int] = {}
        self.line_breaks: set[int] = set()  # the spaces that stand for one
        data = bytearray()
        for piece in _PIECE.finditer(document.rstrip()):
            gap, text = piece.groups()
            if gap and data:
                if "\n" in gap:
                    self.line_breaks.add(len(data))
                data += b" "
            self._starts[len(data)] = piece.start(2)
            data += encode_basestring(text)[1:-1].encode()
            self._ends[len(data)] = piece.end(2)
        self.data = bytes(data)
        self._folded = fold_case(self.data)

        self._starts_by_byte = defaultdict[int, list[int]](list)  # in lower case
        for start in self._starts:
            self._starts_by_byte[self._folded[start]].append(start)
            if self.data[start] != self._folded[start]:
                self._starts_by_byte[self.data[start]].append(start)

    def can_end(self, offset: int) -> bool:
        return offset in self._ends

    def following(self, offsets: Sequence[int] | None, data: bytes) -> list[int]:
        """Return those of the offsets at which `data` comes next. None stands for all starts."""
        return self._matching(self.data, offsets, data)

    def following_in_any_case(self, offsets: Sequence[int] | None, data: bytes) -> list[int]:
        return self._matching(self._folded, offsets, fold_case(data))

    def _matching(self, text: bytes, offsets: Sequence[int] | None, data: bytes) -> list[int]:
        if offsets is None:
            offsets = self._starts_by_byte.get(data[0], [])
        return [offset for offset in offsets if text.startswith(data, offset)]

    def places(self, data: bytes, any_case: bool = False) -> list[Place]:
        """Return where the document has a stretch, given as it is between a string's quotes."""
        find = self.following_in_any_case if any_case else self.following
        starts = find(None, data) if data else []
        whole = [start for start in starts if self.can_end(start + len(data))]
        return [(self._starts[at], self._ends[at + len(data)]) for at in whole[:MAX_PLACES]]


def fold_case(data: bytes) -> bytes:
    """Lower the letters, except the few whose length that would change."""
    if data.isascii():
        return data.lower()
    pieces = []
    for character in data.decode(errors="surrogateescape"):
        own = character.encode(errors="surrogateescape")
        lower = character.lower().encode(errors="surrogateescape")
        pieces.append(lower if len(lower) == len(own) else own)
    return b"".join(pieces)
