"""Finds the cheapest way to finish a JSON text that has been begun."""

from castwell.grammars.forms.schema.frames import Frame, joined, shortest_of
from castwell.grammars.forms.schema.parser import (
    AFTER_VALUE,
    BEFORE_COLON,
    BEFORE_KEY,
    BEFORE_VALUE,
    DONE,
    IN_KEY,
    IN_SCALAR,
    ParserState,
)

_Endings = list[bytes | None]  # one for each thing that the text may be


def cheapest_ending(state: ParserState) -> bytes | None:
    text = shortest_of(_endings(state))
    array = _array_lacking_unique_items(state)
    if text is None or array is None:
        return text
    # Which items are free to fill a unique array is known only once its open item has closed.
    # So follow the text that far, and ask again from there.
    for offset in range(len(text)):
        following = state.advance(text[offset : offset + 1])
        if following is None:
            break
        state = following
        if state.frame.depth == array.depth and state.frame.count > array.count:
            return joined(text[: offset + 1], cheapest_ending(state))
    return text


def _array_lacking_unique_items(state: ParserState) -> Frame | None:
    """Return the innermost unique array that has an open item, and needs more after that one."""
    frame: Frame | None = state.frame
    if not state.frame.is_object and state.phase is not IN_SCALAR:  # it is between two items
        frame = state.frame.parent
    while frame and not frame.is_certain:
        if frame.lacks_unique_items(besides=1):
            return frame
        frame = frame.parent
    return None


def _endings(state: ParserState) -> _Endings:
    phase = state.phase
    if phase is IN_SCALAR:
        return _from_scalar(state)
    if phase is IN_KEY or (phase is BEFORE_KEY and state.frame.count):
        return _from_key(state)
    if phase is AFTER_VALUE:
        return _after_value(state)
    if phase is DONE:
        return [b""]
    if state.is_just_opened() or (phase is BEFORE_VALUE and state.frame.lacks_unique_items(0)):
        return _from_entry(state)
    return _from_value(state)


def _from_scalar(state: ParserState) -> _Endings:
    endings = []
    for reader, reader_state, variant in state.readings:
        rest = reader.ending(reader_state)
        endings.append(joined(rest, state.frame.ending_after(state.graph, variant.node)))
    return endings


def _from_key(state: ParserState) -> _Endings:
    frame = state.frame
    endings = []
    for reader, reader_state, (member, option) in state.readings or state.key_readings():
        key = reader.ending(reader_state)
        value = state.graph[member.node].shortest
        endings.append(joined(key, b":", value, frame.ending(state.graph, option, frame.count + 1)))
    return endings


def _from_value(state: ParserState) -> _Endings:
    colon = b":" if state.phase is BEFORE_COLON else b""
    endings = []
    for node, _ in state.frame.slots:
        value = state.graph[node].shortest
        endings.append(joined(colon, value, state.frame.ending_after(state.graph, node)))
    return endings


def _after_value(state: ParserState) -> _Endings:
    frame = state.frame
    endings = []
    for option in frame.options:
        variant, progress = option
        # Whitespace after a value commits the text to closing.
        if not state.gap or variant.can_close(progress, frame.count):
            endings.append(frame.ending(state.graph, option, frame.count))
    return endings


def _from_entry(state: ParserState) -> _Endings:
    """Let the container choose its next member or item, after its opening bracket or a comma."""
    frame = state.frame
    endings = []
    for option in frame.options:
        variant, progress = option
        # A comma commits the text to going on.
        if state.is_just_opened() or not variant.can_close(progress, frame.count):
            ending = frame.ending(state.graph, option, frame.count)
            endings.append(ending and ending.removeprefix(b","))
    return endings
