"""Follows a JSON text through a schema's graph, a byte at a time."""

from __future__ import annotations

import json
from collections.abc import Hashable
from enum import Enum, auto
from functools import cache
from typing import Any

from castwell.grammars import limits
from castwell.grammars.cursor import LONGEST_HINT, NO_HINT, Cursor, Field, Hint, HintKind
from castwell.grammars.forms.reader import Reader
from castwell.grammars.forms.schema.levels import Level, Option, Slot, joined, shortest_of
from castwell.grammars.forms.schema.nodes import (
    ArrayVariant,
    Graph,
    Member,
    ObjectVariant,
    ScalarVariant,
    Variant,
)
from castwell.grammars.forms.schema.shapes import identity
from castwell.grammars.forms.schema.strings import StringReader

_QUOTE, _COMMA, _COLON, _SPACE, _NEWLINE, _TAB = b'",: \n\t'
_OPEN_OBJECT, _CLOSE_OBJECT, _OPEN_ARRAY, _CLOSE_ARRAY = b"{}[]"


class _Phase(Enum):
    BEFORE_KEY = auto()
    KEY = auto()
    BEFORE_COLON = auto()
    BEFORE_VALUE = auto()
    SCALAR = auto()
    AFTER_VALUE = auto()
    DONE = auto()


BEFORE_KEY, KEY, BEFORE_COLON, BEFORE_VALUE, SCALAR, AFTER_VALUE, DONE = _Phase

# A reader, its state, and what it reads: a scalar's variant, or a member with the option that it leaves.
_Reading = tuple[Reader, Any, Any]
_Chunk = tuple[Any, int, bytes]  # the chunks before, this one's offset, its bytes
_FieldLink = tuple[
    Any, int, Level, int, int
]  # the links before, their number, the value's level, start and end


class JsonCursor(Cursor):
    """`advance` copies the cursor, and only that fresh copy is ever changed."""

    __slots__ = (
        "_checking",
        "_fields",
        "_free_bytes",
        "_gap",
        "_graph",
        "_indent",
        "_level",
        "_offset",
        "_phase",
        "_readings",
        "_start",
        "_text",
    )

    def __init__(self, graph: Graph, node: int, only: Variant | None = None) -> None:
        """Follow a value of `node`, or `only` one of its variants, which need not be live."""
        self._graph = graph
        self._level = Level.document(node, only)
        self._phase = BEFORE_VALUE
        self._readings: list[_Reading] = []
        self._gap = b""  # whitespace since the last JSON token
        self._indent: int | None = None  # columns to a level, if the text is laid out in lines
        self._text: _Chunk = (None, 0, b"")
        self._offset = self._start = self._free_bytes = 0
        self._fields: _FieldLink | None = None
        self._checking = True

    def _copy(self) -> JsonCursor:
        new = JsonCursor.__new__(JsonCursor)
        new._graph, new._level, new._phase, new._readings = (
            self._graph,
            self._level,
            self._phase,
            self._readings,
        )
        new._gap, new._indent, new._text, new._offset = (
            self._gap,
            self._indent,
            self._text,
            self._offset,
        )
        new._start, new._free_bytes, new._fields = self._start, self._free_bytes, self._fields
        new._checking = self._checking
        return new

    def advance(self, data: bytes) -> JsonCursor | None:
        cursor = self._copy()
        cursor._text = (self._text, self._offset, data)
        for byte in data:
            if not (cursor._read(byte) if cursor._readings else cursor._punctuate(byte)):
                return None
            cursor._offset += 1
        return cursor

    def fails_check(self, data: bytes) -> bool:
        lenient = self._copy()
        lenient._checking = False
        return lenient.advance(data) is not None

    def _punctuate(self, byte: int) -> bool:
        phase, level = self._phase, self._level
        if phase is BEFORE_COLON:
            self._phase = BEFORE_VALUE
            return byte == _COLON
        if byte in (_SPACE, _NEWLINE, _TAB):
            return self._blank(byte)
        gap, self._gap = self._gap, b""
        if byte == (_CLOSE_OBJECT if level.is_object else _CLOSE_ARRAY):
            return (phase is AFTER_VALUE or self._just_opened) and self._close_container(
                self._offset + 1
            )
        if gap[:1] == b"\n":
            self._indent = (len(gap) - 1) // level.depth
        if phase is AFTER_VALUE:
            return byte == _COMMA and not gap and self._expect_next()
        if phase is BEFORE_VALUE and byte in (_OPEN_OBJECT, _OPEN_ARRAY):
            return self._open_container(byte == _OPEN_OBJECT)
        self._start = self._offset
        if phase is BEFORE_KEY:
            self._phase = KEY
            self._readings = [
                (member.key, member.key.start, (member, left)) for member, left in self._members()
            ]
        elif phase is BEFORE_VALUE:
            self._phase = SCALAR
            self._readings = [
                (v.reader, v.reader.start, v)
                for v in self._variants()
                if isinstance(v, ScalarVariant)
            ]
        return self._read(byte)

    @property
    def _just_opened(self) -> bool:
        level = self._level
        return (
            level.depth > 0
            and not level.count
            and self._phase is (BEFORE_KEY if level.is_object else BEFORE_VALUE)
        )

    def _blank(self, byte: int) -> bool:
        """Allow one space, or one line break and an indent. After a value, only the container's end may follow."""
        gap, level = self._gap, self._level
        self._gap += bytes((byte,))
        if gap:
            return gap[0] == _NEWLINE and byte != _NEWLINE and len(gap) <= limits.INDENT
        if self._phase is AFTER_VALUE and not self._closable():
            return False
        return byte != _TAB and level.depth > 0

    def _closable(self) -> list[Variant]:
        level = self._level
        return [
            variant
            for variant, progress in level.options
            if variant.may_close(progress, level.count)
        ]

    def _variants(self) -> list[Variant]:
        live = self._graph.live
        if self._level.only:
            return [self._level.only]
        return [
            variant
            for node in dict.fromkeys(node for node, _ in self._level.slots)
            for variant in live[node]
        ]

    def _members(self) -> list[tuple[Member, Option]]:
        return [
            (member, (variant, progress))
            for variant, index in self._level.options
            if isinstance(variant, ObjectVariant)
            for member, progress in variant.next_members(self._graph, index, self._level.count)
        ]

    def _expect_next(self) -> bool:
        level = self._level
        if level.is_object:
            self._phase = BEFORE_KEY
            return bool(self._members())
        slots: list[Slot] = [
            (node, (variant, progress))
            for variant, counted in level.options
            if isinstance(variant, ArrayVariant)
            for node, progress in variant.next_items(self._graph, counted, level.count)
        ]
        self._phase, self._level = BEFORE_VALUE, level.expecting(slots)
        return bool(slots)

    def _open_container(self, is_object: bool) -> bool:
        kind = ObjectVariant if is_object else ArrayVariant
        options: list[Option] = [
            (variant, 0) for variant in self._variants() if isinstance(variant, kind)
        ]
        self._level = Level(self._level, is_object, self._offset, options)
        self._expect_next()
        return bool(options) and self._level.depth <= limits.JSON_DEPTH

    def _close_container(self, end: int) -> bool:
        variants, level = self._closable(), self._level
        self._level = level.parent or level
        return self._close_value(variants, level.start, end)

    def _read(self, byte: int) -> bool:
        readings = []
        spelled_out = False
        for reader, state, meaning in self._readings:
            if (state := reader.step(state, byte)) is not None:
                readings.append((reader, state, meaning))
                spelled_out |= reader.spelled_out
        if not readings:  # a number or a word ends at the first byte that is not part of it
            return (
                self._phase is SCALAR and self._close_scalar(self._offset) and self._punctuate(byte)
            )
        self._readings = readings
        if byte == _QUOTE and readings[0][0].is_accepting(readings[0][1]):
            return self._close_key() if self._phase is KEY else self._close_scalar(self._offset + 1)
        if not spelled_out and (byte != _QUOTE or self._offset > self._start):
            self._free_bytes += 1
        return True

    def _close_key(self) -> bool:
        level, key = self._level, json.loads(self._slice(self._start, self._offset + 1).decode())
        slots: list[Slot] = []
        unnamed = False
        for _, _, (member, option) in self._readings:
            if (
                member.spelled
                or not self._checking
                or not (key in option[0].names or key in level.seen)
            ):
                slots.append((member.node, option))
                unnamed |= not member.spelled
        self._phase, self._readings, self._level = (
            BEFORE_COLON,
            [],
            level.expecting(slots, key, remember=unnamed),
        )
        return bool(slots)

    def _close_scalar(self, end: int) -> bool:
        variants = [
            variant for reader, state, variant in self._readings if reader.is_accepting(state)
        ]
        self._readings = []
        return self._close_value(variants, self._start, end)

    def _close_value(self, variants: list[Variant], start: int, end: int) -> bool:
        def parse() -> Any:
            return json.loads(self._slice(start, end).decode())

        if self._checking and any(variant.checks for variant in variants):
            value = parse()
            holds = cache(lambda checks: self._graph.validators.hold(checks, value))
            variants = [variant for variant in variants if holds(variant.checks)]
        if not variants:
            return False
        nodes = {variant.node for variant in variants}
        if not (
            level := self._level.after_value(
                nodes, lambda: identity(parse()) if self._checking else object()
            )
        ):
            return False
        self._fields = (
            self._fields,
            self._fields[1] + 1 if self._fields else 0,
            self._level,
            start,
            end,
        )
        self._level, self._phase = level, AFTER_VALUE if level.depth else DONE
        return True

    def _slice(self, start: int, end: int) -> bytes:
        earlier, offset, data = self._text
        pieces = [data]
        while offset > start:
            earlier, offset, data = earlier
            pieces.append(data)
        return b"".join(reversed(pieces))[start - offset : end - offset]

    def _ended(self) -> JsonCursor:
        """Return the cursor as it is if the text stops here, which is all that closes a lone number."""
        if (
            self._phase is SCALAR
            and not self._level.depth
            and (cursor := self._copy())._close_scalar(self._offset)
        ):
            return cursor
        return self

    @property
    def is_accepting(self) -> bool:
        return self._ended()._phase is DONE

    @property
    def must_end(self) -> bool:
        if self._phase is SCALAR and not self._level.depth:
            return all(reader.must_end(state) for reader, state, _ in self._readings)
        return self._phase is DONE

    @property
    def certain(self) -> bool:
        if self._phase is SCALAR:
            return self._level.certain and all(variant.certain for _, _, variant in self._readings)
        if (
            self._phase is KEY or self._phase is BEFORE_KEY
        ):  # the cheapest free key may be taken already
            members = [meaning for _, _, meaning in self._readings] or self._members()
            return self._level.certain and all(member.spelled for member, _ in members)
        return self._level.certain

    def ending(self) -> bytes | None:
        """Which items are free to fill a unique array is known only once its open item has closed."""
        text = self._cheapest()
        array = (
            self._level if self._level.is_object or self._phase is SCALAR else self._level.parent
        )
        while array and not array.certain and not array.lacks_unique_items(besides=1):
            array = array.parent
        if array is None or array.certain or text is None:
            return text
        cursor: JsonCursor | None = self
        for length in range(1, len(text) + 1):
            if not (cursor := cursor and cursor.advance(text[length - 1 : length])):
                break
            if cursor._level.depth == array.depth and cursor._level.count > array.count:
                return joined(text[:length], cursor.ending())
        return text

    def _cheapest(self) -> bytes | None:
        graph, level, phase = self._graph, self._level, self._phase
        endings: list[bytes | None] = []
        if phase is SCALAR:
            endings = [
                joined(reader.ending(state), level.ending_after(graph, variant.node))
                for reader, state, variant in self._readings
            ]
        elif phase is KEY or (phase is BEFORE_KEY and level.count):
            keys = self._readings or [
                (m.key, m.key.start, (m, option)) for m, option in self._members()
            ]
            endings = [
                joined(
                    key.ending(state),
                    b":",
                    graph.shortest[member.node],
                    level.ending(graph, option, level.count + 1),
                )
                for key, state, (member, option) in keys
            ]
        elif (
            phase is AFTER_VALUE
            or self._just_opened
            or (phase is BEFORE_VALUE and level.lacks_unique_items(0))
        ):
            options = [option for option in level.options if self._may_follow(option)]
            endings = [level.ending(graph, option, level.count) for option in options]
            if phase is not AFTER_VALUE:
                endings = [ending and ending.removeprefix(b",") for ending in endings]
        elif phase is DONE:
            return b""
        else:
            colon = b":" if phase is BEFORE_COLON else b""
            endings = [
                joined(colon, graph.shortest[node], level.ending_after(graph, node))
                for node, _ in level.slots
            ]
        return shortest_of(endings)

    def _may_follow(self, option: Option) -> bool:
        """Whitespace after a value commits the text to closing, and a comma to going on."""
        closes = option[0].may_close(option[1], self._level.count)
        return (
            closes or not self._gap
            if self._phase is AFTER_VALUE
            else self._just_opened or not closes
        )

    @property
    def allows_many_tokens(self) -> bool:
        return any(reader.allows_many_tokens(state) for reader, state, _ in self._readings)

    @property
    def characters_left(self) -> int | None:
        most = None
        for reader, state, _ in self._readings:
            if (room := reader.characters_left(state)) is None:
                return None
            most = max(most or 0, room)
        return most

    @property
    def state_key(self) -> Hashable:
        level = self._level
        spelled = next((state for reader, state, _ in self._readings if reader.spelled_out), None)
        options = level.options if self._phase in (BEFORE_KEY, KEY, AFTER_VALUE) else level.slots
        return (
            self._phase,
            options[0] if options else None,
            spelled,
            self._gap,
            self._indent,
            level.count > 0,
        )

    @property
    def free_bytes(self) -> int:
        return self._free_bytes

    @property
    def value_bytes(self) -> int | None:
        if not self._readings or all(reader.spelled_out for reader, _, _ in self._readings):
            return None
        quoted = any(isinstance(reader, StringReader) for reader, _, _ in self._readings)
        return self._offset - self._start - quoted

    def hint(self) -> Hint:
        if self._readings:
            return self._hint_in_scalar()
        if self._phase is DONE:
            return NO_HINT
        if self._phase is BEFORE_COLON:
            return Hint("colon", b":")
        if self._phase is BEFORE_VALUE:
            variants = self._variants()
            if variants:
                return self._hint_before_value(variants)
        if self._phase is BEFORE_KEY:
            members = self._members()
            if members:
                key = members[0][0].spelled or b'"'
                gap = self._usual_gap(self._level.depth)
                return Hint("key_start", gap + key, is_forced=len(members) == 1)
        return self._hint_comma_or_close()

    def _hint_in_scalar(self) -> Hint:
        reader, state, _ = self._readings[0]
        kind: HintKind = "free_value"
        if self._phase is KEY:
            kind = "key"
        elif reader.spelled_out:
            kind = "literal"
        text = (reader.ending(state) or b"")[:LONGEST_HINT]
        if not text:  # a number may end here, so look past it
            closed = self._copy()
            if closed._close_scalar(self._offset):
                text = closed.hint().text
        return Hint(kind, text, is_forced=len(self._readings) == 1)

    def _hint_before_value(self, variants: list[Variant]) -> Hint:
        first = variants[0]
        opener = first.shortest or b""
        is_forced = False
        if not (isinstance(first, ScalarVariant) and first.reader.spelled_out):
            opener = opener[:1].strip(b"-0123456789")
            is_forced = len({(variant.shortest or b"")[:1] for variant in variants}) == 1
        if not self._level.is_object:
            return Hint("item_start", self._usual_gap(self._level.depth) + opener, is_forced)
        space = b"" if self._gap else b" "
        return Hint("value_start", space + opener, is_forced)

    def _hint_comma_or_close(self) -> Hint:
        level = self._level
        if self._phase is AFTER_VALUE and not self._gap and self._copy()._expect_next():
            kind: HintKind = "next_member" if level.is_object else "next_item"
            return Hint(kind, b",", is_forced=not self._closable())
        closer = b"}" if level.is_object else b"]"
        if self._indent is None:
            return Hint("close", closer)
        return Hint("close", self._usual_gap(level.depth - 1) + closer)

    def _usual_gap(self, depth: int) -> bytes:
        """Return what is left of the whitespace that the text has so far put before a key or an item."""
        if self._indent is not None and self._level.depth:
            usual = b"\n" + b" " * (self._indent * depth)
        else:
            usual = b" " * (self._level.count > 0)
        return usual[len(self._gap) :] if usual.startswith(self._gap) else b""

    def fields(self, after: int = 0, ended: bool = False) -> list[Field]:
        found = []
        link = (self._ended() if ended else self)._fields
        while link and link[1] >= after:
            link, _, level, start, end = link
            found.append(Field(level.inner_pointer(), start, end))
        return found[::-1]
