"""The cursor for a record that quotes a document."""

from collections.abc import Hashable
from typing import Self

from castwell.grammars.cursor import Cursor
from castwell.grammars.forms.literals_reader import LiteralsReader
from castwell.grammars.forms.reader import Reader
from castwell.grammars.forms.schema.cursor import JsonCursor
from castwell.grammars.forms.schema.frames import Frame
from castwell.grammars.forms.schema.graph import ROOT_NODE, ArrayVariant, Graph, Mark, ScalarVariant
from castwell.grammars.forms.schema.parser import BEFORE_KEY, BEFORE_VALUE, IN_SCALAR
from castwell.grammars.grounding.reader import QuoteReader, QuoteState
from castwell.grammars.grounding.stretches import Stretches

NUMBER_STARTS = b"-0123456789"

_NUMBERS_IN_ORDER = (b"-", b":")  # JSON's numbers, and nothing else, sort between these
_COPIED_BYTES = 20


class QuotingCursor(JsonCursor):
    """A string is a quote, unless it is a constant, has a format or is marked as free."""

    __slots__ = ("stretches",)

    def __init__(self, graph: Graph, stretches: Stretches) -> None:
        super().__init__(graph, ROOT_NODE)
        self.stretches = stretches

    @staticmethod
    def inside(cursor: Cursor) -> QuotingCursor:
        """Return the one that other cursors wrap."""
        innermost = cursor.innermost
        if not isinstance(innermost, QuotingCursor):
            raise TypeError("the cursor quotes no document")
        return innermost

    def _copy(self) -> Self:
        copy = super()._copy()
        copy.stretches = self.stretches
        return copy

    def reader_for(self, variant: ScalarVariant) -> Reader:
        if not variant.reader.is_string or self.has_mark("format") or self.is_free:
            return variant.reader
        kinds = {kind for kind, quote in self.graph[variant.node].expected if quote}
        if kinds - {"null"}:  # its pattern is that of a date or a decimal
            return variant.reader
        return QuoteReader(variant.reader, variant.shortest or b'""', self.stretches)

    def has_mark(self, mark: Mark, frame: Frame | None = None) -> bool:
        """Whether the value that begins here, or is open, has it."""
        slots = (frame or self.frame).slots
        return any(mark in self.graph[node].marks for node, _ in slots)

    @property
    def is_free(self) -> bool:
        """Whether this value, or one around it, need not be in the document."""
        frame: Frame | None = self.frame
        while frame and not self.has_mark("free", frame):
            frame = frame.parent
        return frame is not None

    @property
    def quote(self) -> QuoteState | None:
        """The state of the quote that is open, if one is."""
        for _, state, _ in self.readings:
            if isinstance(state, QuoteState):
                return state
        return None

    @property
    def begins_quote(self) -> bool:
        opened = self.advance(b'"')
        return opened is not None and opened.quote is not None

    @property
    def key(self) -> str:
        """The key of the value that begins here or is open, or of the list that it is in."""
        frame = self.frame
        while frame.parent and not frame.is_object:
            frame = frame.parent
        return frame.key

    @property
    def field(self) -> Hashable:
        """The same wherever a value with the same key and schema begins."""
        return self.key, self.is_free, tuple(node for node, _ in self.frame.slots)

    def constants(self) -> list[LiteralsReader]:
        """Return those that the value which begins here may be."""
        variants = self.next_variants()
        readers = [variant.reader for variant in variants if isinstance(variant, ScalarVariant)]
        return [reader for reader in readers if isinstance(reader, LiteralsReader)]

    def arrays(self) -> list[ArrayVariant]:
        """Return those that the value which begins here may be."""
        return [variant for variant in self.next_variants() if isinstance(variant, ArrayVariant)]

    @property
    def takes_stated_number(self) -> bool:
        return any(not quote for _, quote in self.expected) and not self.is_free

    def is_held(self, first_byte: bytes) -> bool:
        """Whether a value that begins here like this is a quote, or a number of the document."""
        if first_byte == b'"':
            return self.begins_quote
        return first_byte in NUMBER_STARTS and self.takes_stated_number

    def placeholder(self, first_byte: bytes) -> bytes:
        """Return the shortest string or number. What follows a number is needed to close it."""
        is_string = first_byte == b'"'
        texts = [variant.shortest or b"" for variant in self.next_variants()]
        text = min(texts, key=lambda text: (text.startswith(b'"') != is_string, len(text)))
        after = self.advance(text)
        return text + after.hint().text if after and after.phase is IN_SCALAR else text

    def due_text(self) -> bytes:
        """Return the text up to the next value, as far as the schema leaves no choice."""
        rest = self.due_constant()
        if rest is None:
            return self._due_key()
        after_comma = self.advance(rest + b",")
        if after_comma and not self.advance(rest + b"}"):
            key = after_comma._due_key()
            return key and rest + b"," + key
        return b""  # the model closes it, in a token that also tells what follows

    def _due_key(self) -> bytes:
        if self.phase is BEFORE_VALUE and not self.frame.depth:
            hint = self.hint()
            opened = self.advance(b"{") if hint.is_forced and hint.text == b"{" else None
            key = opened._due_key() if opened else b""
            return key and b"{" + key
        if self.phase is not BEFORE_KEY:
            return b""
        hint = self.hint()
        may_close = self.is_just_opened() and self.frame.closable_variants()
        if not hint.is_forced or may_close or hint.text.strip() == b'"':
            return b""
        return hint.text + b":"

    def due_constant(self) -> bytes | None:
        """Return the rest of the open value, if that can be only one constant."""
        if self.phase is not IN_SCALAR or len(self.readings) != 1:
            return None
        reader, written, _ = self.readings[0]
        texts = reader.starting_with(written, 2) if isinstance(reader, LiteralsReader) else []
        return texts[0][len(written) :] if len(texts) == 1 else None

    @property
    def allows_many_tokens(self) -> bool:
        """Where a value is chosen, all logits are read: they tell what the model would prefer."""
        if self.phase is IN_SCALAR:
            return self.due_constant() is None
        if self.phase is BEFORE_VALUE:
            texts = [variant.shortest or b"" for variant in self.next_variants()]
            is_number = any(text[:1] in NUMBER_STARTS for text in texts)
            return is_number or any(
                reader.has_between(*_NUMBERS_IN_ORDER) for reader in self.constants()
            )
        return super().allows_many_tokens

    @property
    def continuation(self) -> bytes | None:
        quote = self.quote
        if not (quote and quote.offsets):
            return None
        return self.stretches.data[quote.offsets[0] : quote.offsets[0] + _COPIED_BYTES]
