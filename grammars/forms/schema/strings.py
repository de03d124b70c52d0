"""Sets of strings, and a reader for them as JSON spells them."""

import json
import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

from castwell.grammars.automata import chars
from castwell.grammars.automata.dfa import Dfa, build_dfa
from castwell.grammars.automata.expr import ANY_TEXT, END, Expr, Look, Text, alt, seq
from castwell.grammars.forms.plain_readers import Pattern, PatternState
from castwell.grammars.forms.schema import formats
from castwell.grammars.syntax.regex import parse_regex

_QUOTE, _BACKSLASH = b'"\\'
_SHORT_ESCAPES = dict(zip(b'"\\/bfnrt', b'"\\/\b\f\n\r\t', strict=True))
_UNICODE_ESCAPE_BEGUN = re.compile(
    rb"\\u[0-9a-fA-F]{0,3}|\\u[0-9a-fA-F]{4}(?:\\|\\u[0-9a-fA-F]{0,4})?"
)
_NOT_PRINTABLE_ASCII = chars.invert(((0x20, 0x7E),))
_OPENING, _CLOSED = (-2, 0, b""), (-3, 0, b"")
_NEARLY_FULL = 8  # with room for this many characters, most tokens fit


def spell_json(value: Any) -> bytes:
    return json.dumps(value, ensure_ascii=False).encode()


@dataclass(frozen=True)
class Strings:
    least: int = 0
    most: int | None = None
    patterns: frozenset[tuple[str, bool]] = frozenset()  # each must be found (True) or must not be
    formats: frozenset[str] = frozenset()
    excluded: frozenset[str] = frozenset()


@lru_cache(maxsize=256)
def _dfa(
    patterns: frozenset[tuple[str, bool]], format_names: frozenset[str], excluded: frozenset[str]
) -> Dfa:
    looks: list[Expr] = [
        Look(seq(ANY_TEXT, parse_regex(pattern, ecma=True, surely=wanted)), wanted)
        for pattern, wanted in sorted(patterns)
    ]
    if excluded:
        looks.append(Look(seq(alt(*map(Text, sorted(excluded))), END), positive=False))
    first, *others = [
        parse_regex(formats.PATTERNS[name], ecma=True) for name in sorted(format_names)
    ] or [ANY_TEXT]
    return build_dfa(seq(*looks, *(Look(seq(other, END)) for other in others), first))


def surely(pattern: str, found: bool, text: str) -> bool:
    """Whether every regex dialect finds `pattern` in `text` or, if not `found`, none does."""
    return _dfa(frozenset([(pattern, found)]), frozenset(), frozenset()).matches(text)


def admits(strings: Strings, text: str) -> bool:
    return (
        strings.least <= len(text) <= (len(text) if strings.most is None else strings.most)
        and text not in strings.excluded
        and _dfa(strings.patterns, strings.formats, frozenset()).matches(text)
    )


class StringReader(Pattern):
    """Reads a string with its quotes, and matches the characters that its escapes stand for."""

    start = _OPENING

    def __init__(self, strings: Strings) -> None:
        self.any_characters = not (strings.patterns or strings.formats)
        super().__init__(
            _dfa(strings.patterns, strings.formats, strings.excluded), strings.least, strings.most
        )
        self._unbounded = strings == Strings()

    def read(self, data: bytes) -> int | chars.Ranges:
        if data[0] == _BACKSLASH:
            # Under a pattern, \u0030 for "0" would only be a way for the model to dodge the mask.
            return _read_escape(data, chars.EVERY if self.any_characters else _NOT_PRINTABLE_ASCII)
        return () if data[0] < 0x20 else chars.read_utf8(data)

    def spell(self, code_point: int, begun: bytes = b"") -> bytes:
        if not begun.startswith(b"\\"):
            return spell_json(chr(code_point))[1:-1]
        if begun == b"\\" and (
            short := [letter for letter, meant in _SHORT_ESCAPES.items() if meant == code_point]
        ):
            return bytes([_BACKSLASH, *short])
        return (
            "\\u" + chr(code_point).encode("utf-16-be").hex(" ", 2).replace(" ", "\\u")
        ).encode()

    def step(self, state: PatternState, byte: int) -> PatternState | None:
        if state[0] < 0:
            return Pattern.start if state == _OPENING and byte == _QUOTE else None
        if not state[2]:
            if byte == _QUOTE:
                return _CLOSED if super().is_accepting(state) else None
            if self._unbounded and 0x20 <= byte < 0x80 and byte != _BACKSLASH:
                return state
        return super().step(state, byte)

    def ending(self, state: PatternState) -> bytes | None:
        if state == _CLOSED:
            return b""
        inside = super().ending(Pattern.start if state == _OPENING else state)
        return None if inside is None else b'"' * (state == _OPENING) + inside + b'"'

    def is_accepting(self, state: PatternState) -> bool:
        return state == _CLOSED

    must_end = is_accepting

    def allows_many_tokens(self, state: PatternState) -> bool:
        return state[0] >= 0 and super().allows_many_tokens(state)

    def characters_left(self, state: PatternState) -> int | None:
        position, count, begun = state
        if self.most is None or position < 0 or begun:
            return None
        return left if (left := self.most - count) < _NEARLY_FULL else None


@lru_cache(maxsize=1 << 12)
def _read_escape(data: bytes, by_number: chars.Ranges) -> int | chars.Ranges:
    if len(data) == 1:
        return chars.union((*by_number, *((meant, meant) for meant in _SHORT_ESCAPES.values())))
    if len(data) == 2 and data[1] in _SHORT_ESCAPES:
        return _SHORT_ESCAPES[data[1]]
    if not _UNICODE_ESCAPE_BEGUN.fullmatch(data):
        return ()
    first, second = (
        (int(unit.ljust(4, b"0"), 16), int(unit.ljust(4, b"f"), 16))
        for unit in (data[2:6], data[8:])
    )
    spans = [first] if len(data) <= 6 else []
    for lead_low, lead_high in chars.intersect((first,), ((0xD800, 0xDBFF),)):
        for trail_low, trail_high in chars.intersect((second,), ((0xDC00, 0xDFFF),)):
            spans.append((_paired(lead_low, trail_low), _paired(lead_high, trail_high)))
    possible = chars.intersect(chars.union(spans), by_number)
    whole = len(data) in (6, 12) and possible and possible[0][0] == possible[-1][1]
    return possible[0][0] if whole else possible


def _paired(lead: int, trail: int) -> int:
    return 0x10000 + ((lead - 0xD800) << 10) + trail - 0xDC00
