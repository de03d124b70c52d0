"""Respells what other regex dialects have and `re` lacks, such as `\\p{L}` and `(?<name>...)`."""

import re
from typing import NamedTuple

import regex

from castwell.grammars.constraint import ConstraintError
from castwell.grammars.syntax import regex_classes

_PIECE = re.compile(
    r"""
      (?P<plain> [^\\(\[\]]+ )        # in one piece, as a regex may be megabytes long
    | \\[pP] (?: \{[^}]*\} | [A-Z] )  # a Unicode property
    | \\u \{ [0-9a-fA-F]+ \}          # a code point
    | \\c [A-Za-z]                    # a control character
    | \\.                             # any other escape
    | \(\?< (?![=!])                  # the start of a named group
    | \[ \^? \]?                      # the start of a set
    | .
    """,
    re.DOTALL | re.VERBOSE,
)
# In ECMA-262 these are whole sets. In `re`, the closing bracket would be the first member.
_ECMA_SETS = {"[]": r"[^\x00-\U0010ffff]", "[^]": r"[\x00-\U0010ffff]"}
_CONTROL_CHARACTERS = 32


class Respelled(NamedTuple):
    pattern: str
    origins: list[int]  # for each offset up to the end, the offset in what the caller typed


def respell_for_python(pattern: str, is_ecma: bool) -> Respelled:
    pieces: list[str] = []
    origins: list[int] = []
    is_in_set = False
    for match in _PIECE.finditer(pattern):
        piece = match.group()
        if piece[0] == "\\":
            piece = _respell_escape(piece, is_in_set, match.start())
        elif is_in_set:
            is_in_set = piece[-1] != "]"
        elif is_ecma and piece in _ECMA_SETS:
            piece = _ECMA_SETS[piece]
        elif piece[0] == "[":
            is_in_set = True
        elif piece == "(?<":
            piece = "(?P<"
        pieces.append(piece)
        if match["plain"]:
            origins += range(*match.span())
        else:
            origins += [match.start()] * len(piece)
    origins.append(len(pattern))
    return Respelled("".join(pieces), origins)


def _respell_escape(escape: str, is_in_set: bool, offset: int) -> str:
    letter = escape[1:2]
    argument = escape[2:]
    if letter == "z":
        return r"\Z"
    if not argument:
        return escape
    if letter == "u":
        digits = argument.strip("{}")
        return rf"\U{digits:0>8}"
    if letter == "c":
        return rf"\x{ord(argument) % _CONTROL_CHARACTERS:02x}"
    members = _property_members(escape, offset)
    return members if is_in_set else f"[{members}]"


def _property_members(escape: str, offset: int) -> str:
    try:
        return regex_classes.spell_members(regex_classes.matching(escape))
    except regex.error:
        raise ConstraintError(
            f"invalid regex at position {offset}: unknown property {escape}"
        ) from None
