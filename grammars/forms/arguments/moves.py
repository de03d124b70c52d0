"""An argument syntax as a transducer: in each state, the texts that may come, with their JSON."""

import json
from collections.abc import Iterator
from enum import Enum, auto
from functools import cache, lru_cache
from typing import NamedTuple

from castwell.grammars.constraint import JSON_WORDS, PYTHON_WORDS, ArgumentSyntax, Notation

_CACHED_STATES = 512
_BYTES = [bytes((byte,)) for byte in range(256)]
_ESCAPES = [b"\\" + bytes((letter,)) for letter in b'"\\bfnrtu']
_NUMBER_STARTS = b"-0123456789"
_NUMBER_BYTES = _NUMBER_STARTS + b".eE+"
_STRUCTURE = b'"{}[]:'


class Phase(Enum):
    JUST_OPENED = auto()
    AFTER_COMMA = auto()
    IN_KEY = auto()
    BEFORE_VALUE = auto()
    IN_STRING = auto()
    IN_NUMBER = auto()
    AFTER_VALUE = auto()
    DONE = auto()


class State(NamedTuple):
    phase: Phase
    brackets: str  # those that are open, as JSON has them
    quote: str = ""  # that began the key or the string
    matched: bytes = b""  # the string ends in this much of the text that would end it


START = State(Phase.JUST_OPENED, "{")


class Move(NamedTuple):
    text: bytes
    json: bytes
    state: State
    is_fallback: bool = False  # it counts only if no other move takes its byte
    is_spelling: bool = False  # it counts only within a number that is spelled as in the prompt


class Transcoder:
    """Of several moves, the first is the one that the template makes, or else the likelier."""

    def __init__(self, syntax: ArgumentSyntax) -> None:
        self.syntax = syntax
        self._indexes = lru_cache(_CACHED_STATES)(self._index)

    def moves(self, state: State, byte: int) -> list[Move]:
        """Return those whose text begins with the byte."""
        by_text, _ = self._indexes(state)
        return by_text.get(byte, [])

    def from_json(self, state: State, data: bytes) -> tuple[bytes, State]:
        """Write as much of a JSON text as the syntax can. Also return the state after that."""
        text = bytearray()
        offset = 0
        while offset < len(data):
            _, by_json = self._indexes(state)
            for move in by_json.get(data[offset], ()):
                if data.startswith(move.json, offset):
                    text += move.text
                    offset += len(move.json)
                    state = move.state
                    break
            else:
                if data[offset] != ord(" "):
                    break
                offset += 1
        return bytes(text), state

    def _index(self, state: State) -> tuple[dict[int, list[Move]], dict[int, list[Move]]]:
        by_text: dict[int, list[Move]] = {}
        by_json: dict[int, list[Move]] = {}
        for move in self._visible_moves(state):
            by_text.setdefault(move.text[0], []).append(move)
            if not move.is_spelling:
                by_json.setdefault(move.json[0], []).append(move)
        return by_text, by_json

    def _visible_moves(self, state: State) -> Iterator[Move]:
        """A move without text, such as into a bare string, is joined to each that may follow."""
        for move in self._all_moves(state):
            if move.text:
                yield move
                continue
            for following in self._visible_moves(move.state):
                yield following._replace(json=move.json + following.json)

    def _all_moves(self, state: State) -> Iterator[Move]:
        brackets = state.brackets
        match state.phase:
            case Phase.JUST_OPENED:
                yield self._close(brackets)
                yield from self._entry(brackets)
            case Phase.AFTER_COMMA:
                yield from self._entry(brackets)
            case Phase.IN_KEY:
                yield from self._in_key(state)
            case Phase.BEFORE_VALUE:
                yield from self._value(brackets)
            case Phase.IN_STRING:
                yield from self._in_string(state)
            case Phase.IN_NUMBER:
                yield from self._after_value(brackets)
                for byte in _BYTES:
                    if byte not in _STRUCTURE:
                        yield Move(byte, byte, state, is_spelling=byte not in _NUMBER_BYTES)
            case Phase.AFTER_VALUE:
                yield from self._after_value(brackets)

    def _notation(self, brackets: str) -> Notation:
        return self.syntax.top if len(brackets) == 1 else self.syntax.nested

    def _close(self, brackets: str) -> Move:
        bracket = b"}" if brackets.endswith("{") else b"]"
        if len(brackets) == 1:
            return Move(self.syntax.closing.encode(), bracket, State(Phase.DONE, ""))
        return Move(bracket, bracket, State(Phase.AFTER_VALUE, brackets[:-1]))

    def _entry(self, brackets: str) -> Iterator[Move]:
        if brackets.endswith("["):
            yield from self._value(brackets)
            return
        notation = self._notation(brackets)
        for quote in _quotes(notation.key_quote):
            text = notation.before_key + quote
            yield Move(text.encode(), b'"', State(Phase.IN_KEY, brackets, quote))

    def _in_key(self, state: State) -> Iterator[Move]:
        before_value = State(Phase.BEFORE_VALUE, state.brackets)
        for after_key in _with_and_without_space(self._notation(state.brackets).after_key):
            yield Move((state.quote + after_key).encode(), b'":', before_value)
        for text, data in _characters(state.quote):
            yield Move(text, data, state, is_fallback=True)

    def _value(self, brackets: str) -> Iterator[Move]:
        """A bare string comes last, so that `7` is a number wherever the schema allows one."""
        notation = self._notation(brackets)
        for words in dict.fromkeys((notation.words, JSON_WORDS, PYTHON_WORDS)):
            for word, meaning in zip(words, JSON_WORDS, strict=True):
                yield Move(word.encode(), meaning.encode(), State(Phase.AFTER_VALUE, brackets))
        for byte in _NUMBER_STARTS:
            yield Move(_BYTES[byte], _BYTES[byte], State(Phase.IN_NUMBER, brackets))
        for bracket in "{[":
            opened = State(Phase.JUST_OPENED, brackets + bracket)
            yield Move(bracket.encode(), bracket.encode(), opened)
        for quote in _quotes(notation.quote):
            yield Move(quote.encode(), b'"', State(Phase.IN_STRING, brackets, quote))

    def _in_string(self, state: State) -> Iterator[Move]:
        for move in self._after_value(state.brackets):
            yield Move(state.quote.encode() + move.text, b'"' + move.json, move.state)
        end = (state.quote or self._notation(state.brackets).after_value.strip()).encode()
        for text, data in _characters(state.quote):
            matched = b""
            if not _has_escapes(state.quote):
                matched = state.matched + text
            while not end.startswith(matched):
                matched = matched[1:]
            if matched != end:
                yield Move(text, data, state._replace(matched=matched))

    def _after_value(self, brackets: str) -> Iterator[Move]:
        """What follows a value is one move with its end, so that the schema judges it at once."""
        notation = self._notation(brackets)
        close = self._close(brackets)
        for after_value in dict.fromkeys((notation.after_value, notation.after_value.lstrip())):
            for comma in _with_and_without_space(notation.comma):
                text = after_value + comma
                yield Move(text.encode(), b",", State(Phase.AFTER_COMMA, brackets))
            yield close._replace(text=after_value.encode() + close.text)


def _has_escapes(quote: str) -> bool:
    return quote in ('"', "'")


def _quotes(usual: str) -> list[str]:
    """A model that knows Python may use either of its quotes."""
    if _has_escapes(usual):
        return list(dict.fromkeys((usual, '"', "'")))
    return [usual]


def _with_and_without_space(text: str) -> list[str]:
    return list(dict.fromkeys((text, text.rstrip(" "))))


@cache
def _characters(quote: str) -> list[tuple[bytes, bytes]]:
    """Return what may stand between such quotes, each with its JSON."""
    plain = [(byte, _in_json(byte)) for byte in _BYTES]
    if not _has_escapes(quote):
        return plain
    escaped = [(escape, escape) for escape in _ESCAPES] + [(b"\\'", b"'"), (b"\\/", b"/")]
    plain = [(byte, data) for byte, data in plain if byte not in (b"\\", quote.encode())]
    printable = [(byte, data) for byte, data in plain if byte >= b" "]
    controls = [(byte, data) for byte, data in plain if byte < b" "]
    return printable + escaped + controls


def _in_json(byte: bytes) -> bytes:
    if not byte.isascii():
        return byte
    return json.dumps(byte.decode(), ensure_ascii=False)[1:-1].encode()


transcoder_for = cache(Transcoder)


def write_arguments(syntax: ArgumentSyntax, arguments: str) -> str | None:
    """Return a JSON object as the model would write it, or None if the syntax cannot hold it."""
    if not arguments.startswith("{"):
        return None
    text, state = transcoder_for(syntax).from_json(START, arguments[1:].encode())
    if state.phase is not Phase.DONE:
        return None
    return syntax.opening + text.decode()
