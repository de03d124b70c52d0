"""Parses JSON a byte at a time, and refuses a byte that the schema's graph has no way for."""

import json
from enum import Enum, auto
from typing import Any, Self

from castwell.grammars import limits
from castwell.grammars.forms.reader import Reader
from castwell.grammars.forms.schema.frames import Frame, Option, Slot
from castwell.grammars.forms.schema.graph import (
    ArrayVariant,
    Graph,
    Member,
    ObjectVariant,
    ScalarVariant,
    Variant,
)
from castwell.grammars.forms.schema.value_sets import identity

_QUOTE, _COMMA, _COLON, _NEWLINE, _TAB = b'",:\n\t'
_OPEN_OBJECT, _CLOSE_OBJECT, _OPEN_ARRAY, _CLOSE_ARRAY = b"{}[]"
_WHITESPACE = frozenset(b" \n\t")


class Phase(Enum):
    BEFORE_KEY = auto()
    IN_KEY = auto()
    BEFORE_COLON = auto()
    BEFORE_VALUE = auto()
    IN_SCALAR = auto()
    AFTER_VALUE = auto()
    DONE = auto()


# A global is much faster to look up than an enum's attribute.
BEFORE_KEY, IN_KEY, BEFORE_COLON, BEFORE_VALUE, IN_SCALAR, AFTER_VALUE, DONE = Phase

# These three are plain tuples because they are made for every byte, token or value.
# One thing that the open key or scalar may be: (reader, its state, meaning). The meaning of a
# scalar is its variant, and that of a key is (member, the object's option after that member).
Reading = tuple[Reader, Any, Any]
# The text as a linked list, which states share: (earlier chunks, offset, bytes).
_Chunk = tuple[Any, int, bytes]
# The values that have closed, likewise: (earlier values, index, frame, start, end).
_ClosedValue = tuple[Any, int, Frame, int, int]


class ParserState:
    """Public methods never change a state. Private ones are called only on a fresh copy.

    Those that take in a byte return whether it is allowed. If it is not, the copy is dropped.
    """

    __slots__ = (
        "_closed_values",
        "_free_bytes",
        "_is_checking",
        "_offset",
        "_scalar_start",
        "_text",
        "frame",
        "gap",
        "graph",
        "indent",
        "phase",
        "readings",
    )

    def __init__(self, graph: Graph, node: int, only_variant: Variant | None = None) -> None:
        """Expect a value of `node`, or of only one of its variants, which need not be live."""
        self.graph = graph
        self.frame = Frame.for_document(node, only_variant)
        self.phase = BEFORE_VALUE
        self.readings: list[Reading] = []  # empty outside a key or a scalar
        self.gap = b""  # whitespace since the last JSON token
        self.indent: int | None = None  # columns for each depth, if the text is laid out in lines
        self._text: _Chunk = (None, 0, b"")
        self._offset = 0
        self._scalar_start = 0  # the offset of the open key or scalar
        self._free_bytes = 0
        self._closed_values: _ClosedValue | None = None
        self._is_checking = True  # whether values are judged when they close

    def _copy(self) -> Self:
        copy = object.__new__(type(self))
        copy.graph = self.graph
        copy.frame = self.frame
        copy.phase = self.phase
        copy.readings = self.readings
        copy.gap = self.gap
        copy.indent = self.indent
        copy._text = self._text
        copy._offset = self._offset
        copy._scalar_start = self._scalar_start
        copy._free_bytes = self._free_bytes
        copy._closed_values = self._closed_values
        copy._is_checking = self._is_checking
        return copy

    def advance(self, data: bytes) -> Self | None:
        state = self._copy()
        state._text = (self._text, self._offset, data)
        for byte in data:
            if state.readings:
                if not state._read_scalar(byte):
                    return None
            elif not state._read_structure(byte):
                return None
            state._offset += 1
        return state

    def after_scalar(self) -> Self | None:
        """Return the state if the open number or word stops here, or None if it cannot."""
        state = self._copy()
        if state._close_scalar(self._offset):
            return state
        return None

    @property
    def scalar_bytes(self) -> int:
        """How much of the open key or scalar has been read."""
        return self._offset - self._scalar_start

    def is_just_opened(self) -> bool:
        """Whether the last JSON token was an opening bracket."""
        frame = self.frame
        if frame.depth == 0 or frame.count > 0:
            return False
        if frame.is_object:
            return self.phase is BEFORE_KEY
        return self.phase is BEFORE_VALUE

    def next_variants(self) -> list[Variant]:
        """Return what the next value may be."""
        if self.frame.only_variant:
            return [self.frame.only_variant]
        variants = []
        for node in dict(self.frame.slots):  # each node once
            variants += self.graph[node].live
        return variants

    def reader_for(self, variant: ScalarVariant) -> Reader:
        """A subclass may narrow what the value that begins here can be."""
        return variant.reader

    def next_members(self) -> list[tuple[Member, Option]]:
        """Return what the open object's next member may be, with the option that each leaves."""
        found: list[tuple[Member, Option]] = []
        for variant, progress in self.frame.options:
            if isinstance(variant, ObjectVariant):
                for member, after in variant.next_members(self.graph, progress, self.frame.count):
                    found.append((member, (variant, after)))
        return found

    def next_items(self) -> list[Slot]:
        """Return what the open array's next item may be."""
        slots: list[Slot] = []
        for variant, progress in self.frame.options:
            if isinstance(variant, ArrayVariant):
                for node, after in variant.next_items(self.graph, progress, self.frame.count):
                    slots.append((node, (variant, after)))
        return slots

    def key_readings(self) -> list[Reading]:
        """Return the readings with which the next key starts."""
        return [
            (member.key_reader, member.key_reader.start, (member, option))
            for member, option in self.next_members()
        ]

    def _read_structure(self, byte: int) -> bool:
        """Take in a byte that comes outside any key or scalar, and may begin one."""
        phase = self.phase
        if phase is BEFORE_COLON:
            self.phase = BEFORE_VALUE
            return byte == _COLON
        if byte in _WHITESPACE:
            return self._read_whitespace(byte)

        gap = self.gap
        self.gap = b""
        closer = _CLOSE_OBJECT if self.frame.is_object else _CLOSE_ARRAY
        if byte == closer:
            return (phase is AFTER_VALUE or self.is_just_opened()) and self._close_container()
        if gap[:1] == b"\n":
            self.indent = (len(gap) - 1) // self.frame.depth
        if phase is AFTER_VALUE:
            return byte == _COMMA and not gap and self._expect_entry()
        if phase is BEFORE_KEY:
            self.phase = IN_KEY
            self.readings = self.key_readings()
        elif phase is DONE:
            return False
        elif byte in (_OPEN_OBJECT, _OPEN_ARRAY):
            return self._open_container(is_object=byte == _OPEN_OBJECT)
        else:
            self.phase = IN_SCALAR
            self.readings = []
            for variant in self.next_variants():
                if isinstance(variant, ScalarVariant):
                    reader = self.reader_for(variant)
                    self.readings.append((reader, reader.start, variant))
        self._scalar_start = self._offset
        return self._read_scalar(byte)

    def _read_whitespace(self, byte: int) -> bool:
        """Allow one space, or one line break and an indent."""
        gap = self.gap
        self.gap += bytes((byte,))
        if gap:
            return gap[0] == _NEWLINE and byte != _NEWLINE and len(gap) <= limits.INDENT
        # Only the container's end may follow whitespace after a value.
        if self.phase is AFTER_VALUE and not self.frame.closable_variants():
            return False
        return byte != _TAB and self.frame.depth > 0

    def _read_scalar(self, byte: int) -> bool:
        """Take in a byte of a key or a scalar."""
        readings = []
        is_free = True
        for reader, state, meaning in self.readings:
            next_state = reader.step(state, byte)
            if next_state is not None:
                readings.append((reader, next_state, meaning))
                if reader.is_spelled_out:
                    is_free = False
        if not readings:  # a number or a word ends at the first byte that is not part of it
            has_closed = self.phase is IN_SCALAR and self._close_scalar(self._offset)
            return has_closed and self._read_structure(byte)
        self.readings = readings
        if byte == _QUOTE:
            reader, state, _ = readings[0]  # all agree on where a string ends
            if reader.is_accepting(state):
                if self.phase is IN_KEY:
                    return self._close_key()
                return self._close_scalar(self._offset + 1)
            if self._offset == self._scalar_start:  # the opening quote is no free text
                return True
        if is_free:
            self._free_bytes += 1
        return True

    def _expect_entry(self) -> bool:
        """Go on to the open container's next member or item, if it can have one."""
        if self.frame.is_object:
            self.phase = BEFORE_KEY
            return bool(self.next_members())
        slots = self.next_items()
        self.phase = BEFORE_VALUE
        self.frame = self.frame.before_value(slots)
        return bool(slots)

    def _open_container(self, is_object: bool) -> bool:
        kind = ObjectVariant if is_object else ArrayVariant
        options: list[Option] = [
            (variant, 0) for variant in self.next_variants() if isinstance(variant, kind)
        ]
        self.frame = Frame(self.frame, is_object, self._offset, options)
        self._expect_entry()  # one that can have none may still be empty
        return bool(options) and self.frame.depth <= limits.JSON_DEPTH

    def _close_container(self) -> bool:
        frame = self.frame
        self.frame = frame.parent or frame
        return self._close_value(frame.closable_variants(), frame.start, self._offset + 1)

    def _close_key(self) -> bool:
        key = self._parse(self._scalar_start, self._offset + 1)
        slots: list[Slot] = []
        may_repeat = False
        for _, _, (member, option) in self.readings:
            if not member.spelled_key:
                variant, _ = option
                if self._is_checking and (key in variant.names or key in self.frame.seen):
                    continue
                may_repeat = True
            slots.append((member.node, option))
        self.phase = BEFORE_COLON
        self.readings = []
        self.frame = self.frame.before_value(slots, key, may_repeat)
        return bool(slots)

    def _close_scalar(self, end: int) -> bool:
        variants = []
        for reader, state, variant in self.readings:
            if reader.is_accepting(state):
                variants.append(variant)
        self.readings = []
        return self._close_value(variants, self._scalar_start, end)

    def _close_value(self, variants: list[Variant], start: int, end: int) -> bool:
        def identify() -> object:
            if self._is_checking:
                return identity(self._parse(start, end))
            return object()  # equal to no other item

        if self._is_checking and any(variant.checks for variant in variants):
            variants = self._passing_checks(variants, self._parse(start, end))
        if not variants:
            return False
        frame = self.frame.after_value({variant.node for variant in variants}, identify)
        if frame is None:
            return False
        index = 0
        if self._closed_values:
            _, last_index, _, _, _ = self._closed_values
            index = last_index + 1
        self._closed_values = (self._closed_values, index, self.frame, start, end)
        self.frame = frame
        self.phase = AFTER_VALUE if frame.depth else DONE
        return True

    def _passing_checks(self, variants: list[Variant], value: object) -> list[Variant]:
        distinct_checks = {variant.checks for variant in variants}
        accept = self.graph.validators.accept
        passed = {checks for checks in distinct_checks if accept(checks, value)}
        return [variant for variant in variants if variant.checks in passed]

    def _parse(self, start: int, end: int) -> Any:
        """Return the value that the text has between two offsets."""
        earlier, offset, data = self._text
        pieces = [data]
        while offset > start:
            earlier, offset, data = earlier
            pieces.append(data)
        text = b"".join(reversed(pieces))
        return json.loads(text[start - offset : end - offset].decode())
