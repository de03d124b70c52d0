"""Guesses what a JSON text goes on with, from its schema and from its layout so far."""

from castwell.grammars.cursor import LONGEST_HINT, NO_HINT, Hint, HintKind
from castwell.grammars.forms.schema.graph import ObjectVariant, ScalarVariant, Variant
from castwell.grammars.forms.schema.parser import (
    AFTER_VALUE,
    BEFORE_COLON,
    BEFORE_KEY,
    BEFORE_VALUE,
    DONE,
    IN_KEY,
    ParserState,
)

_COLON_HINT = Hint("colon", b":")


def next_hint(state: ParserState) -> Hint:
    """Where the schema has several ways on, suggest the first."""
    if state.readings:
        return _rest_of_scalar(state)
    phase = state.phase
    if phase is DONE:
        return NO_HINT
    if phase is BEFORE_COLON:
        return _COLON_HINT
    if phase is BEFORE_VALUE:
        variants = state.next_variants()
        if variants:
            return _start_of_value(state, variants)
    if phase is BEFORE_KEY:
        members = state.next_members()
        if members:
            member, _ = members[0]
            text = _usual_gap(state, state.frame.depth) + (member.spelled_key or b'"')
            return Hint("key_start", text, is_forced=len(members) == 1)
    if phase is AFTER_VALUE and not state.gap:
        frame = state.frame
        if frame.is_object and _expects_member(state):
            return Hint("next_member", b",", is_forced=not frame.closable_variants())
        if not frame.is_object and state.next_items():
            return Hint("next_item", b",", is_forced=not frame.closable_variants())
    return _end_of_container(state)


def _expects_member(state: ParserState) -> bool:
    """An object mostly closes after its last member, even if some were passed over."""
    variant, progress = state.frame.options[0]
    if isinstance(variant, ObjectVariant) and variant.is_past_last_member(progress):
        return not state.frame.closable_variants()
    return bool(state.next_members())


def _rest_of_scalar(state: ParserState) -> Hint:
    reader, reader_state, _ = state.readings[0]
    kind: HintKind = "free_value"
    if state.phase is IN_KEY:
        kind = "key"
    elif reader.is_spelled_out:
        kind = "literal"
    text = (reader.ending(reader_state) or b"")[:LONGEST_HINT]
    if not text:  # a number or a word may end here, so look past it
        closed = state.after_scalar()
        if closed:
            text = next_hint(closed).text
    return Hint(kind, text, is_forced=len(state.readings) == 1)


def _start_of_value(state: ParserState, variants: list[Variant]) -> Hint:
    """Suggest the whole of a constant, but of a free value only its opening quote or bracket."""
    first = variants[0]
    text = first.shortest or b""
    is_forced = False
    if not (isinstance(first, ScalarVariant) and first.reader.is_spelled_out):
        text = text[:1].strip(b"-0123456789")
        openers = {(variant.shortest or b"")[:1] for variant in variants}
        is_forced = len(openers) == 1
    if not state.frame.is_object:
        return Hint("item_start", _usual_gap(state, state.frame.depth) + text, is_forced)
    if not state.gap:
        text = b" " + text
    return Hint("value_start", text, is_forced)


def _end_of_container(state: ParserState) -> Hint:
    text = b"}" if state.frame.is_object else b"]"
    if state.indent is not None:
        text = _usual_gap(state, state.frame.depth - 1) + text
    return Hint("close", text)


def _usual_gap(state: ParserState, depth: int) -> bytes:
    """Return what is left of the whitespace that the text has so far put before a key or item."""
    if state.indent is not None and state.frame.depth:
        usual = b"\n" + b" " * (state.indent * depth)
    elif state.frame.count:
        usual = b" "
    else:
        return b""
    if usual.startswith(state.gap):
        return usual[len(state.gap) :]
    return b""
