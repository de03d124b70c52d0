"""Regexes, read by Python's own parser.

Python's `re`, the `regex` package and ECMA-262 disagree on classes such as `\\w`. Each is therefore read as the
characters that all of them accept or, where a match counts against the text, as those that any of them accepts.
"""

import re
import warnings
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from re import _parser
from typing import Any

import regex

from castwell.grammars.automata import chars
from castwell.grammars.automata.expr import (
    END,
    START,
    Alt,
    Chars,
    Expr,
    Look,
    Repeat,
    alt,
    optional,
    seq,
)
from castwell.grammars.constraint import ConstraintError

_AGREED = {"DIGIT": r"[0-9]", "WORD": r"[0-9A-Za-z_]", "SPACE": r"[ \t-\r]"}
_DISPUTED = {"DIGIT": r"\d", "WORD": r"[\w\p{N}]", "SPACE": r"[\s\x1c-\x1f\ufeff]"}
_PYTHON = {"DIGIT": r"\d", "WORD": r"\w", "SPACE": r"\s"}
_NEWLINE = Chars(chars.of("\n"))
_UNSUPPORTED = {
    "GROUPREF": "a back-reference",
    "GROUPREF_EXISTS": "a conditional group",
    "ATOMIC_GROUP": "an atomic group",
    "POSSESSIVE_REPEAT": "a possessive quantifier",
}
_PIECE = re.compile(
    r"\\[pP](?:\{[^}]*\}|[A-Z])|\\u\{[0-9a-fA-F]+\}|\\c[A-Za-z]|\\.|\(\?<(?![=!])|\[\^?\]?|.", re.S
)


def parse_regex(pattern: str, *, ecma: bool = False, surely: bool = True) -> Expr:
    """Return what surely matches `pattern` in every dialect or, if not `surely`, what may match in some."""
    tree = _parse(pattern, ecma)
    return _Dialect(ecma, surely, tree.state.flags).sequence(tree)


def parse_python_regex(pattern: str) -> Expr:
    """Return what `re` makes of `pattern`, to the last character."""
    tree = _parse(pattern, ecma=False)
    return _Python(ecma=False, surely=True, flags=tree.state.flags).sequence(tree)


def _parse(pattern: str, ecma: bool) -> Any:
    spelled, origins = _in_python_spelling(pattern, ecma)
    try:
        with warnings.catch_warnings(
            action="ignore"
        ):  # about sets that a later Python may read differently
            return _parser.parse(spelled)
    except re.error as error:
        position = origins[min(error.pos or 0, len(origins) - 1)]
        raise ConstraintError(f"invalid regex at position {position}: {error.msg}") from None
    except (OverflowError, ValueError) as error:
        raise ConstraintError(f"invalid regex: {error}") from None


def _in_python_spelling(pattern: str, ecma: bool) -> tuple[str, list[int]]:
    """Respell what `re` lacks. Also return, for each new position, the position that the caller typed."""
    pieces: list[str] = []
    origins: list[int] = []
    in_set = False
    for match in _PIECE.finditer(pattern):
        piece = match[0]
        if piece[0] == "[" and not in_set:
            in_set = not (ecma and piece[-1] == "]")
            piece = (
                piece
                if in_set
                else {"[]": r"[^\x00-\U0010ffff]", "[^]": r"[\x00-\U0010ffff]"}[piece]
            )
        elif piece[0] != "\\" and piece[-1] == "]":
            in_set = False
        elif piece == "(?<" and not in_set:
            piece = "(?P<"
        elif piece[:2] in (r"\p", r"\P") and len(piece) > 2:
            try:
                piece = _spell(_matching(piece)) if in_set else f"[{_spell(_matching(piece))}]"
            except regex.error:
                raise ConstraintError(
                    f"invalid regex at position {match.start()}: unknown property {piece}"
                ) from None
        elif piece.startswith(r"\u{"):
            piece = rf"\U{piece[3:-1]:0>8}"
        elif piece.startswith(r"\c") and len(piece) > 2:
            piece = rf"\x{ord(piece[2]) % 32:02x}"
        elif piece == r"\z":
            piece = r"\Z"
        pieces.append(piece)
        origins += [match.start()] * len(piece)
    return "".join(pieces), [*origins, len(pattern)]


def _spell(ranges: chars.Ranges) -> str:
    return "".join(rf"\U{low:08x}-\U{high:08x}" for low, high in ranges)


@cache
def _all_characters() -> str:
    return "".join(map(chr, range(chars.LAST + 1)))


@lru_cache(maxsize=256)
def _matching(character_class: str, last: int = chars.LAST) -> chars.Ranges:
    alphabet = _all_characters() if last == chars.LAST else "".join(map(chr, range(last + 1)))
    return tuple(
        (run.start(), run.end() - 1) for run in regex.finditer(f"{character_class}+", alphabet)
    )


@cache
def _matching_in_python(name: str, ascii_only: bool) -> chars.Ranges:
    runs = re.finditer(f"{_PYTHON[name]}+", _all_characters(), re.A if ascii_only else 0)
    return tuple((run.start(), run.end() - 1) for run in runs)


@cache
def _cased_characters() -> str:
    return "".join(regex.findall(r"\p{Changes_When_Casemapped}", _all_characters()))


@lru_cache(maxsize=1024)
def _in_any_case(ranges: chars.Ranges, surely: bool, ascii_only: bool) -> chars.Ranges:
    if not ranges:
        return ranges
    pattern = f"(?i{'a' * ascii_only})[{_spell(ranges)}]"
    found, also_found = (
        set(re.findall(pattern, _cased_characters())),
        set(regex.findall(pattern, _cased_characters())),
    )
    # Such twins as the Kelvin sign for "k" are not what anyone means by ignoring case.
    plain = {twin for twin in found & also_found if twin.swapcase().swapcase() == twin}
    return chars.union(ranges + chars.of(plain if surely else found | also_found))


@cache
def _uncased() -> chars.Ranges:
    return chars.invert(chars.of(_cased_characters()))


@lru_cache(maxsize=1024)
def _cased_matches_in_python(character_class: str, flags: int) -> chars.Ranges:
    return chars.of(re.findall(character_class, _cased_characters(), flags))


@lru_cache(maxsize=1024)
def _without_cased(ranges: chars.Ranges) -> chars.Ranges:
    return chars.intersect(ranges, _uncased())


@dataclass(frozen=True)
class _Dialect:
    ecma: bool
    surely: bool
    flags: int

    @property
    def opposite(self) -> "_Dialect":
        return replace(self, surely=not self.surely)

    def sequence(self, tree: Any) -> Expr:
        return seq(*(self._item(operation.name, argument) for operation, argument in tree))

    def _item(self, operation: str, argument: Any) -> Expr:
        match operation:
            case "LITERAL" | "NOT_LITERAL":
                return self._set([("LITERAL", argument)], negated=operation == "NOT_LITERAL")
            case "IN":
                members = [(member.name, value) for member, value in argument]
                negated = members[0][0] == "NEGATE"
                return self._set(members[negated:], negated)
            case "ANY":
                line_ends = (
                    ""
                    if self.flags & re.S
                    else "\n\r\u2028\u2029"
                    if self.ecma and self.surely
                    else "\n"
                )
                return Chars(chars.invert(chars.of(line_ends)))
            case "BRANCH":
                return alt(*map(self.sequence, argument[1]))
            case "SUBPATTERN":
                _, flags_on, flags_off, body = argument
                if flags_on & re.U:
                    flags_off |= re.A
                return replace(self, flags=(self.flags | flags_on) & ~flags_off).sequence(body)
            case "MAX_REPEAT" | "MIN_REPEAT":
                least, most, body = argument
                if most == _parser.MAXREPEAT:
                    most = None
                return Repeat(self.sequence(body), least, most, lazy=operation == "MIN_REPEAT")
            case "ASSERT" | "ASSERT_NOT":
                positive = operation == "ASSERT"
                return Look(
                    (self if positive else self.opposite).sequence(argument[1]),
                    positive,
                    argument[0] < 0,
                )
            case "AT":
                return self._anchor(argument.name)
            case "FAILURE":
                return Alt(())
        raise ConstraintError(
            f"the regex has {_UNSUPPORTED[operation]}, which cannot be enforced while decoding"
        )

    def _set(self, members: list[tuple[str, Any]], negated: bool) -> Chars:
        if negated:
            return Chars(chars.invert(self.opposite._set(members, negated=False).ranges))
        listed = chars.union(
            value if kind == "RANGE" else (value, value)
            for kind, value in members
            if kind != "CATEGORY"
        )
        if self.flags & re.I:
            listed = self._ignoring_case(listed, members)
        classes = (
            span
            for kind, value in members
            if kind == "CATEGORY"
            for span in self._class(value.name)
        )
        return Chars(chars.intersect(chars.union((*listed, *classes)), chars.EVERY))

    def _ignoring_case(self, listed: chars.Ranges, members: list[tuple[str, Any]]) -> chars.Ranges:
        return _in_any_case(listed, self.surely, bool(self.flags & re.A))

    def _class(self, category: str) -> chars.Ranges:
        name = category.rpartition("_")[2]
        if "_NOT_" in category:
            return chars.invert(self.opposite._class(name))
        return self._named_class(name)

    def _named_class(self, name: str) -> chars.Ranges:
        return (
            _matching(_AGREED[name], 0x7F)
            if self.surely or self.flags & re.A
            else _matching(_DISPUTED[name])
        )

    def _anchor(self, anchor: str) -> Expr:
        multiline = self.flags & re.M
        match anchor:
            case "AT_BEGINNING" if multiline:
                return alt(START, Look(_NEWLINE, behind=True))
            case "AT_BEGINNING" | "AT_BEGINNING_STRING":
                return START
            case "AT_END" if multiline:
                return alt(END, Look(_NEWLINE))
            case "AT_END" if not (self.ecma and self.surely):
                return Look(seq(optional(_NEWLINE), END))
            case "AT_END" | "AT_END_STRING":
                return END
        word, maybe_word = Chars(self._class("WORD")), Chars(self.opposite._class("WORD"))
        after_word, after_other = (
            Look(word, behind=True),
            Look(maybe_word, positive=False, behind=True),
        )
        before_word, before_other = Look(word), Look(maybe_word, positive=False)
        if anchor == "AT_BOUNDARY":
            return alt(seq(after_word, before_other), seq(after_other, before_word))
        not_empty = alt(
            replace(START, positive=True), replace(END, positive=True)
        )  # `re` finds no \B in ""
        return alt(seq(after_word, before_word), seq(after_other, before_other, not_empty))


class _Python(_Dialect):
    """With one judge, no character is in dispute."""

    @property
    def opposite(self) -> "_Dialect":
        return self

    def _named_class(self, name: str) -> chars.Ranges:
        return _matching_in_python(name, bool(self.flags & re.A))

    def _ignoring_case(self, listed: chars.Ranges, members: list[tuple[str, Any]]) -> chars.Ranges:
        if not listed:
            return listed
        # Beyond U+FFFF, `re` folds a single member of a set and a range differently.
        spelled = ""
        for kind, value in members:
            if kind == "LITERAL":
                spelled += re.escape(chr(value))
            elif kind == "RANGE":
                spelled += _spell((value,))
            else:
                escape = _PYTHON[value.name.rpartition("_")[2]]
                spelled += escape.upper() if "_NOT_" in value.name else escape
        cased = _cased_matches_in_python(f"[{spelled}]", self.flags & (re.I | re.A))
        return chars.union(cased + _without_cased(listed))
