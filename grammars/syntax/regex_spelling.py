"""Respells a regex, so that the libraries that read it all take it to mean the same.

Those are `re`'s parser, and for the final validation the `regex` package and jsonschema-rs.
"""

import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple, cast

import regex

from castwell.grammars.constraint import ConstraintError
from castwell.grammars.syntax import regex_classes

_ESCAPE = r"""
      (?P<surrogates> \\u [dD][89abAB][0-9a-fA-F]{2} \\u [dD][c-fC-F][0-9a-fA-F]{2} )
    | (?P<code_point> \\[ux] \{ [0-9a-fA-F]+ \} )
    | (?P<control> \\c [A-Za-z] )
    | (?P<property> \\[pP] (?: \{[^}]*\} | [A-Z] ) )
    | (?P<class> \\[dDsSwW] )
    | (?P<needless_escape> \\[<>\x80-\U0010ffff] )  # to jsonschema-rs, \< is a word's start
    | \\N \{[^}]*\}
    | \\.
"""
_PIECE = r"""
    | (?P<plain> [^\\(\[{\#]+ )  # in one piece, as a regex may be megabytes long
    | \{ (?: [0-9]+ | [0-9]*,[0-9]* ) \}
    | (?P<brace> \{ )  # of no quantifier: to the `regex` package, a{d} is a fuzzy match
    | \(\?\# (?: [^\\)] | \\. )*+ \)?
    | (?P<group_name> \(\?< [\w$]+ > )
    | (?P<set_start> \[ \^? \]? )
    | .
"""
_PIECE_IN_SET = r"""
    | (?P<plain> [^\\\[\]-]+ )
    | (?P<posix> \[: [a-z]+ :\] )
    | (?P<bracket> \[ (?= : ) )
    | (?P<hyphen_before_class> - (?= \\[dDsSwWpP] ) )
    | (?P<hyphen> - (?! \] ) )
    | (?P<set_end> \] )
    | .
"""
_FLAGS = re.DOTALL | re.VERBOSE
_OUTSIDE_SET = re.compile(_ESCAPE + _PIECE, _FLAGS)
_OUTSIDE_SET_IF_VERBOSE = re.compile(r"\# [^\n]* |" + _ESCAPE + _PIECE, _FLAGS)
_INSIDE_SET = re.compile(_ESCAPE + _PIECE_IN_SET, _FLAGS)
_VERBOSE_FLAG = re.compile(r"\(\?[a-z]*x[a-z]*\)")

# In ECMA-262 these are whole sets. In `re`, the closing bracket would be the first member.
_ECMA_SETS = {"[]": r"[^\x00-\U0010ffff]", "[^]": r"[\x00-\U0010ffff]"}
_POSIX_CLASSES = {
    "[:alnum:]": "0-9A-Za-z",
    "[:alpha:]": "A-Za-z",
    "[:ascii:]": r"\x00-\x7f",
    "[:blank:]": r"\t\x20",
    "[:cntrl:]": r"\x00-\x1f\x7f",
    "[:digit:]": "0-9",
    "[:graph:]": r"\x21-\x7e",
    "[:lower:]": "a-z",
    "[:print:]": r"\x20-\x7e",
    "[:punct:]": r"\x21-\x2f\x3a-\x40\x5b-\x60\x7b-\x7e",
    "[:space:]": r"\x09-\x0d\x20",
    "[:upper:]": "A-Z",
    "[:word:]": "0-9A-Za-z_",
    "[:xdigit:]": "0-9A-Fa-f",
}
_CLASS_KINDS = ("class", "property", "posix")
_CONTROL_CHARACTERS = 32


class Respelled(NamedTuple):
    pattern: str
    origins: list[int]  # for each offset up to the end, the offset in what the caller typed


class _Piece(NamedTuple):
    kind: str | None  # the name of its group in the patterns above
    text: str
    offset: int
    is_in_set: bool


@lru_cache(maxsize=256)  # a large schema repeats its patterns
def respell_for_validator(pattern: str, is_ecma: bool) -> str:
    """For jsonschema-rs if `is_ecma`. Otherwise for the `regex` package, which has POSIX's sets."""
    pieces = _unambiguous_pieces(pattern, is_ecma, has_posix=not is_ecma)
    return "".join(piece.text for piece in pieces)


def respell_for_python(pattern: str, is_ecma: bool, has_posix: bool) -> Respelled:
    """Without `has_posix`, `[[:alpha:]]` is what `re` takes it for: a set and then a bracket."""
    texts: list[str] = []
    origins: list[int] = []
    for kind, text, offset, is_in_set in _unambiguous_pieces(pattern, is_ecma, has_posix):
        respelled = text
        if kind == "property":
            respelled = _property_members(text, offset)
            if not is_in_set:
                respelled = f"[{respelled}]"
        elif kind == "set_start" and is_ecma:
            respelled = _ECMA_SETS.get(text, text)
        texts.append(respelled)
        if kind == "plain":
            origins += range(offset, offset + len(text))
        else:
            origins += [offset] * len(respelled)
    origins.append(len(pattern))
    return Respelled("".join(texts), origins)


def _unambiguous_pieces(pattern: str, is_ecma: bool, has_posix: bool) -> Iterator[_Piece]:
    previous_kind = None
    for piece in _pieces(pattern, is_ecma, has_posix):
        yield piece._replace(text=_unambiguous(piece, previous_kind))
        previous_kind = piece.kind


def _pieces(pattern: str, is_ecma: bool, has_posix: bool) -> Iterator[_Piece]:
    outside_set = _OUTSIDE_SET_IF_VERBOSE if _VERBOSE_FLAG.match(pattern) else _OUTSIDE_SET
    is_in_set = False
    offset = 0
    while offset < len(pattern):
        lexer = _INSIDE_SET if is_in_set else outside_set
        found = cast(
            re.Match[str], lexer.match(pattern, offset)
        )  # the last choice is any character
        piece = _Piece(found.lastgroup, found.group(), offset, is_in_set)
        if piece.kind == "posix" and not (has_posix and piece.text in _POSIX_CLASSES):
            piece = _Piece("bracket", "[", offset, is_in_set)
        elif piece.kind == "set_start":
            is_in_set = not (is_ecma and piece.text in _ECMA_SETS)
        elif piece.kind == "set_end":
            is_in_set = False
        yield piece
        offset += len(piece.text)


def _unambiguous(piece: _Piece, previous_kind: str | None) -> str:
    text = piece.text
    match piece.kind:
        case "surrogates":
            return bytes.fromhex(text.replace(r"\u", "")).decode("utf-16-be")
        case "code_point":
            return rf"\U{text[3:-1]:0>8}"
        case "control":
            return rf"\x{ord(text[-1]) % _CONTROL_CHARACTERS:02x}"
        case "needless_escape":
            return rf"\U{ord(text[-1]):08x}"
        case "group_name":  # no back-reference can use it, and dialects allow different names
            return "("
        case "posix":
            return _POSIX_CLASSES[text]
        case "brace" | "bracket" | "hyphen_before_class":
            return "\\" + text
        case "hyphen" if previous_kind in _CLASS_KINDS:  # as in [\w-.], which ECMA-262 allows
            return r"\-"
    if text == r"\Z":
        return r"\z"
    return text


def _property_members(escape: str, offset: int) -> str:
    try:
        return regex_classes.spell_members(regex_classes.matching(escape))
    except regex.error:
        raise ConstraintError(
            f"invalid regex at position {offset}: unknown property {escape}"
        ) from None
