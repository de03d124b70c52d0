"""What the model thought of each token of an extraction."""

import math
from bisect import bisect_left, bisect_right
from typing import NamedTuple

from castwell.grammars.cursor import Cursor
from castwell.grammars.decoding.guide import Guide
from castwell.grammars.forms.schema.parser import IN_SCALAR
from castwell.grammars.grounding.cursor import NUMBER_STARTS, QuotingCursor

# A model that has copied for so long means this stretch, whatever slips it makes later.
_TELLING_TOKENS = 4


class Step(NamedTuple):
    share: float = 1  # its move's share of all the moves
    willingness: float = 1


class Trail:
    """Offsets are into the text as the model wrote it."""

    def __init__(self, guide: Guide) -> None:
        self._guide = guide
        self._output = guide.output
        self._steps: list[Step] = []
        self._offsets: list[int] = []  # at which each token begins

    def add(self, step: Step) -> None:
        self._offsets.append(self._output.length_after(len(self._steps)))
        self._steps.append(step)

    def keep(self, token_count: int) -> None:
        del self._steps[token_count:]
        del self._offsets[token_count:]

    def _token_at(self, offset: int) -> int:
        return bisect_right(self._offsets, offset) - 1

    def _steps_between(self, start: int, end: int) -> list[Step]:
        return self._steps[self._token_at(start) : bisect_left(self._offsets, end)]

    def willingness(self, start: int, end: int) -> float:
        """The probability that the model wanted a value which begins as this one does."""
        steps = self._steps_between(start, end)[:_TELLING_TOKENS]
        if self._output.text[start] in NUMBER_STARTS:  # cut short, it would be another number
            steps = self._steps_between(start, end + 1)
        return math.prod(step.willingness for step in steps)

    def confidence(self, start: int, end: int) -> float:
        shares = math.prod(step.share for step in self._steps_between(start, end))
        return shares * self.willingness(start, end)

    def cursor_at(self, offset: int) -> Cursor:
        index = self._token_at(offset)
        cursor = self._output.cursor_after(index)
        return cursor.advance(bytes(self._output.text[self._offsets[index] : offset])) or cursor

    def open_value_start(self) -> int | None:
        """Return where the scalar that is being written began, if one is."""
        cursor = self._output.cursor
        if cursor.undecided_from is not None and cursor.undecided_from < len(self._output.text):
            return cursor.undecided_from
        inner = QuotingCursor.inside(cursor)
        return len(self._output.text) - inner.scalar_bytes if inner.phase is IN_SCALAR else None

    def rewrite(self, start: int, text: bytes, confidence: float) -> bool:
        """Put `text` for all that was written from `start` on, if the constraint allows that."""
        index = self._token_at(start)
        data = bytes(self._output.text[self._offsets[index] : start]) + text
        if not self._guide.rewrite(index, data):
            return False
        self.keep(index)
        self.add(Step(share=confidence))
        while len(self._steps) < len(self._output.tokens):
            self.add(Step())
        return True
