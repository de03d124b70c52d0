"""A cursor over arguments in a model's own syntax, around the schema's over their JSON."""

from collections.abc import Hashable, Iterator
from typing import NamedTuple

from castwell.grammars.cursor import (
    LONGEST_HINT,
    Conversion,
    Cursor,
    Hint,
    conversions_from,
    with_conversions,
)
from castwell.grammars.forms.arguments.moves import START, Phase, State, Transcoder

_JOINED_HINTS = 3  # one move may take several: a string's end and the comma after it


class _Reading(NamedTuple):
    """One thing that the text may be. A bare `12` may be a number, or the start of a string."""

    inner: Cursor
    state: State  # after the move that has been begun
    owed: bytes  # the rest of that move's text
    unsettled: bytes  # the JSON that no conversion has yet


class _Settled(NamedTuple):
    """The part of the text whose JSON is known, whatever follows."""

    latest: Conversion | None = None
    length: int = 0
    inner_length: int = 0


class ArgumentsCursor(Cursor):
    """Its conversions cover the whole text. Its readings are in the order of their precedence."""

    __slots__ = ("_length", "_readings", "_settled", "_transcoder")
    is_certain = False  # the syntax may be unable to hold a string, or may read it as a number
    needs_mask = False  # engines know only the JSON

    def __init__(
        self, transcoder: Transcoder, readings: list[_Reading], length: int, settled: _Settled
    ) -> None:
        self._transcoder = transcoder
        self._readings = readings
        self._length = length
        self._settled = settled

    @classmethod
    def at_start(cls, transcoder: Transcoder, in_object: Cursor) -> ArgumentsCursor:
        """`in_object` has read the opening brace."""
        reading = _Reading(in_object, START, transcoder.syntax.opening.encode(), b"{")
        return cls(transcoder, [reading], 0, _Settled())

    def advance(self, data: bytes) -> Cursor | None:
        """A token may run past the end, as `")]` does. The rest of it converts to nothing."""
        if not data:
            return self
        readings = self._readings
        for byte in data:
            readings = self._step(readings, byte)
            if not readings:
                return None
            if _is_done(readings[0]):
                break
        length = self._length + len(data)
        settled = self._settled
        if len(readings) == 1 and readings[0].inner.undecided_from is None:
            settled = self._settle(readings[0], length)
            readings = [readings[0]._replace(unsettled=b"")]
        return ArgumentsCursor(self._transcoder, readings, length, settled)

    def _step(self, readings: list[_Reading], byte: int) -> list[_Reading]:
        """Of readings that have come to the same place, only the first goes on."""
        found: dict[Hashable, _Reading] = {}
        for reading in readings:
            for following in self._following(reading, byte):
                if _is_done(following):
                    return [following]
                found.setdefault((following.state, following.owed), following)
        return list(found.values())

    def _following(self, reading: _Reading, byte: int) -> Iterator[_Reading]:
        if reading.owed:
            if reading.owed[0] == byte:
                yield reading._replace(owed=reading.owed[1:])
            return
        is_taken = False
        for move in self._transcoder.moves(reading.state, byte):
            if move.is_fallback and is_taken:
                return
            inner = reading.inner.advance(move.json)
            if inner is None or (move.is_spelling and inner.undecided_from is None):
                continue
            is_taken = is_taken or not move.is_fallback
            yield _Reading(inner, move.state, move.text[1:], reading.unsettled + move.json)

    def _settle(self, reading: _Reading, length: int) -> _Settled:
        latest, start, inner_start = self._settled
        spelled = conversions_from(
            reading.inner.latest_conversion, lambda each: each.end <= inner_start
        )
        text = with_conversions(reading.unsettled, inner_start, spelled)
        growth = len(text) - (length - start) + (latest.growth if latest else 0)
        conversion = Conversion(start, length, text, False, growth, latest)
        return _Settled(conversion, length, inner_start + len(reading.unsettled))

    def ending(self) -> bytes | None:
        endings = []
        for inner, state, owed, _ in self._readings:
            text, last = self._transcoder.from_json(state, inner.ending() or b"")
            if last.phase is Phase.DONE:
                endings.append(owed + text)
        return min(endings, key=len, default=None)

    def fails_check(self, data: bytes) -> bool:
        readings = self._readings
        for byte in data:
            for inner, state, owed, _ in readings:
                moves = [] if owed else self._transcoder.moves(state, byte)
                refused = [move.json for move in moves if inner.advance(move.json) is None]
                if any(map(inner.fails_check, refused)):
                    return True
            readings = self._step(readings, byte)
        return False

    def hint(self) -> Hint:
        inner, state, owed, _ = self._readings[0]
        first = inner.hint()
        data = b""
        for _ in range(_JOINED_HINTS):
            piece = inner.hint().text
            data += piece
            following = inner.advance(piece)
            if following is None or following.value_bytes is not None:
                break
            inner = following
        text, _ = self._transcoder.from_json(state, data)
        text = (owed + text)[:LONGEST_HINT]
        if owed:
            return Hint("markup", text, is_forced=len(self._readings) == 1)
        return first._replace(text=text)

    @property
    def is_accepting(self) -> bool:
        return _is_done(self._readings[0])

    must_end = is_accepting

    @property
    def allows_many_tokens(self) -> bool:
        return any(not each.owed and each.inner.allows_many_tokens for each in self._readings)

    @property
    def state_key(self) -> Hashable:
        inner, state, owed, _ = self._readings[0]
        key = inner.state_key
        return key and (key, state.phase, state.quote, owed)

    @property
    def free_bytes(self) -> int:
        return max(reading.inner.free_bytes for reading in self._readings)

    @property
    def value_bytes(self) -> int | None:
        written = self._readings[0].inner.value_bytes
        return written and min(written, self._length)  # JSON's escapes are longer

    @property
    def latest_conversion(self) -> Conversion | None:
        return self._settled.latest

    @property
    def undecided_from(self) -> int | None:
        return self._settled.length if self._settled.length < self._length else None

    def as_read(self, length: int) -> tuple[Cursor, int]:
        reading = self._readings[0]
        return reading.inner, self._settled.inner_length + len(reading.unsettled)


def _is_done(reading: _Reading) -> bool:
    return reading.state.phase is Phase.DONE and not reading.owed
