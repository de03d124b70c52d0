"""Sets of strings, and a reader for them as JSON spells them."""

import json
import re
from dataclasses import dataclass
from functools import lru_cache
from json.encoder import encode_basestring

from castwell.grammars.automata import chars
from castwell.grammars.automata.dfa import NOWHERE, Dfa, build_dfa
from castwell.grammars.automata.expr import ANY_TEXT, END, Alt, Expr, Look, Seq, Text, alt, seq
from castwell.grammars.forms.pattern_reader import PatternReader, PatternState
from castwell.grammars.forms.schema import formats
from castwell.grammars.syntax.regex import parse_regex

_QUOTE, _BACKSLASH, _SPACE = b'"\\ '
_PLAIN_BYTES = frozenset(range(_SPACE, 0x80)) - {_QUOTE, _BACKSLASH}
_NOT_PRINTABLE_ASCII = chars.invert(((0x20, 0x7E),))

_SHORT_ESCAPES = dict(zip(b'"\\/bfnrt', b'"\\/\b\f\n\r\t', strict=True))  # letter: code point
_ESCAPE_LETTERS = {code_point: letter for letter, code_point in _SHORT_ESCAPES.items()}
_UNICODE_ESCAPE_BYTES = len(rb"\u0000")
_UNICODE_ESCAPE_PREFIX = re.compile(
    rb"\\u[0-9a-fA-F]{0,3}|\\u[0-9a-fA-F]{4}(?:\\|\\u[0-9a-fA-F]{0,4})?"
)
_LEAD_SURROGATES = ((0xD800, 0xDBFF),)
_TRAIL_SURROGATES = ((0xDC00, 0xDFFF),)

# Outside the quotes, a state has one of these for its count of characters.
_OPENING = -1
_CLOSED = -2
_NEARLY_FULL = 8  # while this many more characters fit, most tokens do

# Each regex comes with whether it must be found (True) or must not be.
Patterns = frozenset[tuple[str, bool]]


def spell_json(value: object) -> bytes:
    return json.dumps(value, ensure_ascii=False).encode()


@dataclass(frozen=True)
class Strings:
    min_size: int = 0  # in characters
    max_size: int | None = None
    patterns: Patterns = frozenset()
    formats: frozenset[str] = frozenset()
    excluded: frozenset[str] = frozenset()

    def __contains__(self, text: str) -> bool:
        return (
            self.min_size <= len(text)
            and (self.max_size is None or len(text) <= self.max_size)
            and text not in self.excluded
            and _dfa(self.patterns, self.formats, frozenset()).matches(text)
        )


def surely_matches(pattern: str, text: str) -> bool:
    """Whether every regex dialect finds `pattern` in `text`."""
    return _dfa(frozenset([(pattern, True)]), frozenset(), frozenset()).matches(text)


def may_match(pattern: str, text: str) -> bool:
    """Whether some regex dialect finds `pattern` in `text`."""
    return not _dfa(frozenset([(pattern, False)]), frozenset(), frozenset()).matches(text)


@lru_cache(maxsize=256)
def _dfa(patterns: Patterns, format_names: frozenset[str], excluded: frozenset[str]) -> Dfa:
    """One expression consumes the text, and every other condition is a look-ahead before it."""
    whole = [parse_regex(formats.PATTERNS[name], is_ecma=True) for name in sorted(format_names)]
    conditions: list[Expr] = []
    for pattern, is_wanted in sorted(patterns):
        expr = parse_regex(pattern, is_ecma=True, in_every_dialect=is_wanted)
        if is_wanted and _is_anchored_at_end(expr):
            whole.append(seq(ANY_TEXT, expr))  # which is quicker to follow than a look-ahead
        else:
            conditions.append(Look(seq(ANY_TEXT, expr), is_wanted))
        if is_wanted and (pattern, False) in patterns:  # a search would try every state
            conditions.append(Alt(()))
    if excluded:
        any_excluded = alt(*map(Text, sorted(excluded)))
        conditions.append(Look(seq(any_excluded, END), is_positive=False))
    body, *others = whole or [ANY_TEXT]
    conditions += [Look(seq(other, END)) for other in others]
    return build_dfa(seq(*conditions, body))


def _is_anchored_at_end(expr: Expr) -> bool:
    if isinstance(expr, Seq) and expr.parts:
        return _is_anchored_at_end(expr.parts[-1])
    if isinstance(expr, Alt):
        return all(map(_is_anchored_at_end, expr.parts))
    return expr == END


class StringReader(PatternReader):
    """Reads a string with its quotes, and matches the characters that its escapes stand for."""

    is_string = True

    def __init__(self, strings: Strings) -> None:
        dfa = _dfa(strings.patterns, strings.formats, strings.excluded)
        super().__init__(dfa, strings.min_size, strings.max_size)
        self._opened = self.start
        self.start = (NOWHERE, _OPENING, b"")
        self._is_unconstrained = strings == Strings()
        self._escapable = chars.EVERY  # the characters that may be written as \uXXXX
        if strings.patterns or strings.formats:
            # Under a pattern, \u0030 for "0" would only be a way for the model to dodge the mask.
            self._escapable = _NOT_PRINTABLE_ASCII

    def decode(self, data: bytes) -> int | chars.Ranges:
        first = data[0]
        if first == _BACKSLASH:
            return _read_escape(data, self._escapable)
        if first < _SPACE:  # a control character must be escaped
            return ()
        return chars.read_utf8(data)

    def spell(self, text: str) -> bytes:
        return encode_basestring(text)[1:-1].encode()

    def spell_character(self, code_point: int, partial: bytes) -> bytes:
        if not partial.startswith(b"\\"):
            return super().spell_character(code_point, partial)
        if partial == b"\\" and code_point in _ESCAPE_LETTERS:
            return bytes([_BACKSLASH, _ESCAPE_LETTERS[code_point]])
        code_units = chr(code_point).encode("utf-16-be").hex(" ", 2).split()
        return "".join(f"\\u{unit}" for unit in code_units).encode()

    def step(self, state: PatternState, byte: int) -> PatternState | None:
        _, count, partial = state
        if count < 0:
            if count == _OPENING and byte == _QUOTE:
                return self._opened
            return None
        if not partial:
            if self._is_unconstrained and byte in _PLAIN_BYTES:
                return state
            if byte == _QUOTE:
                return (NOWHERE, _CLOSED, b"") if super().is_accepting(state) else None
        return super().step(state, byte)

    def ending(self, state: PatternState) -> bytes | None:
        _, count, partial = state
        if count == _CLOSED:
            return b""
        opener = b""
        if count == _OPENING:
            opener = b'"'
            state = self._opened
        if self._is_unconstrained and not partial:
            return opener + b'"'
        inside = super().ending(state)
        if inside is None:
            return None
        return opener + inside + b'"'

    def is_accepting(self, state: PatternState) -> bool:
        _, count, _ = state
        return count == _CLOSED

    must_end = is_accepting

    def allows_many_tokens(self, state: PatternState) -> bool:
        _, count, _ = state
        return count >= 0 and super().allows_many_tokens(state)

    def characters_left(self, state: PatternState) -> int | None:
        _, count, partial = state
        if self.max_length is None or count < 0 or partial:
            return None
        left = self.max_length - count
        return left if left < _NEARLY_FULL else None


@lru_cache(maxsize=1 << 12)
def _read_escape(data: bytes, escapable: chars.Ranges) -> int | chars.Ranges:
    """Return the code point that an escape spells, or those that it may yet spell."""
    if data == b"\\":
        short = [(code_point, code_point) for code_point in _ESCAPE_LETTERS]
        return chars.union([*escapable, *short])
    if len(data) == 2 and data[1] in _SHORT_ESCAPES:
        return _SHORT_ESCAPES[data[1]]
    if not _UNICODE_ESCAPE_PREFIX.fullmatch(data):
        return ()

    first = _code_units(data[:_UNICODE_ESCAPE_BYTES])
    second = _code_units(data[_UNICODE_ESCAPE_BYTES:])
    spans: list[tuple[int, int]] = []
    if len(data) <= _UNICODE_ESCAPE_BYTES:
        spans += first
    for min_lead, max_lead in chars.intersect(first, _LEAD_SURROGATES):
        for min_trail, max_trail in chars.intersect(second, _TRAIL_SURROGATES):
            spans.append((_paired(min_lead, min_trail), _paired(max_lead, max_trail)))
    possible = chars.intersect(chars.union(spans), escapable)

    if len(possible) == 1 and len(data) % _UNICODE_ESCAPE_BYTES == 0:
        [(lowest, highest)] = possible
        if lowest == highest:
            return lowest
    return possible


def _code_units(escape: bytes) -> chars.Ranges:
    r"""Return the UTF-16 code units that the start of a \uXXXX escape may stand for."""
    digits = escape[2:]
    return ((int(digits.ljust(4, b"0"), 16), int(digits.ljust(4, b"f"), 16)),)


def _paired(lead: int, trail: int) -> int:
    """Return the code point of a surrogate pair."""
    return 0x10000 + ((lead - 0xD800) << 10) + trail - 0xDC00
