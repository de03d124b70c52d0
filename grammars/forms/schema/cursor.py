"""The cursor for a JSON Schema: a parser's state, with all that decoding asks of one."""

from collections.abc import Hashable
from typing import Self

from castwell.grammars.cursor import NOTHING_EXPECTED, Cursor, Expected, Field, Hint
from castwell.grammars.forms.schema.detours import list_detours
from castwell.grammars.forms.schema.endings import cheapest_ending
from castwell.grammars.forms.schema.frames import Option
from castwell.grammars.forms.schema.hints import next_hint
from castwell.grammars.forms.schema.parser import (
    AFTER_VALUE,
    BEFORE_KEY,
    BEFORE_VALUE,
    DONE,
    IN_KEY,
    IN_SCALAR,
    ParserState,
)


class JsonCursor(ParserState, Cursor):
    """What is asked for every token uses plain loops, which cost far less than generators."""

    __slots__ = ()

    def ending(self) -> bytes | None:
        return cheapest_ending(self)

    def hint(self) -> Hint:
        return next_hint(self)

    def detours(self) -> list[bytes] | None:
        return list_detours(self)

    def fails_check(self, data: bytes) -> bool:
        lenient = self._copy()
        lenient._is_checking = False
        return lenient.advance(data) is not None

    def _at_end_of_text(self) -> Self:
        """Return the cursor if the text stops here, which is all that closes a lone number."""
        if self.phase is IN_SCALAR and self.frame.depth == 0:
            return self.after_scalar() or self
        return self

    @property
    def is_accepting(self) -> bool:
        return self._at_end_of_text().phase is DONE

    @property
    def must_end(self) -> bool:
        if self.phase is IN_SCALAR and self.frame.depth == 0:
            return all(reader.must_end(state) for reader, state, _ in self.readings)
        return self.phase is DONE

    @property
    def is_certain(self) -> bool:
        if not self.frame.is_certain:
            return False
        if self.phase is IN_SCALAR:
            return all(variant.is_certain for _, _, variant in self.readings)
        # A key that the schema does not name is uncertain: the cheapest may be taken already.
        if self.phase is IN_KEY:
            return all(member.spelled_key for _, _, (member, _) in self.readings)
        if self.phase is BEFORE_KEY:
            return all(member.spelled_key for member, _ in self.next_members())
        return True

    @property
    def allows_many_tokens(self) -> bool:
        for reader, state, _ in self.readings:  # noqa: SIM110
            if reader.allows_many_tokens(state):
                return True
        return False

    @property
    def characters_left(self) -> int | None:
        max_left = None
        for reader, state, _ in self.readings:
            left = reader.characters_left(state)
            if left is None:
                return None
            max_left = max(max_left or 0, left)
        return max_left

    @property
    def state_key(self) -> Hashable:
        frame = self.frame
        spelled_so_far = None
        for reader, state, _ in self.readings:
            if reader.is_spelled_out:
                spelled_so_far = state
                break
        where: Hashable = None
        if self.phase in (BEFORE_KEY, IN_KEY, AFTER_VALUE):
            if frame.options:
                where = _position(frame.options[0])
        elif frame.slots:
            node, option = frame.slots[0]
            where = node, option and _position(option)
        return self.phase, where, spelled_so_far, self.gap, self.indent, frame.count > 0

    @property
    def free_bytes(self) -> int:
        return self._free_bytes

    @property
    def value_bytes(self) -> int | None:
        written = None
        for reader, _, _ in self.readings:
            if not reader.is_spelled_out:
                written = self._offset - self._scalar_start
                if reader.is_string:
                    return written - 1  # for the opening quote
        return written

    @property
    def expected(self) -> Expected:
        expected = NOTHING_EXPECTED
        if self.phase is BEFORE_VALUE:
            for node, _ in self.frame.slots:
                expected |= self.graph[node].expected
        return expected

    def fields(self, after: int = 0, ended: bool = False) -> list[Field]:
        closed = self._closed_values
        if ended:
            closed = self._at_end_of_text()._closed_values
        found = []
        while closed:
            closed, index, frame, start, end = closed
            if index < after:
                break
            found.append(Field(frame.value_pointer(), start, end))
        return found[::-1]


def _position(option: Option) -> Hashable:
    """An object's furthest member stands for its progress, which has too many values to recur."""
    variant, progress = option
    return variant, progress.bit_length()
