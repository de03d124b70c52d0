"""Splits a grammar's source into tokens."""

import json
import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import NamedTuple, cast

from castwell.grammars.constraint import ConstraintError

_TOKEN = re.compile(
    r"""
      (?P<blank> [ \t\r]+ | (?:\#|//) [^\n]* )
    | (?P<newline> \n )
    | (?P<rule> _?[a-z] (?: [_a-z0-9] | -(?!>) )* )
    | (?P<terminal> _?[A-Z] (?: [_A-Z0-9] | -(?!>) )* )
    | (?P<string> " (?: \\. | [^"\\\n] )*+ " i? )
    | (?P<regex> / (?: \\. | [^/\\] )++ / [imslux]* )
    | (?P<number> [+-]? [0-9]+ )
    | (?P<json> % (?: json | regex | llguidance | int_ranges ) \b \s* )
    | (?P<special> < [^<>\s]+ > )
    | (?P<reference> @ [\w-]+ )
    | (?P<symbol> %[a-z]+ | -> | \.\. | :: | . )
    """,
    re.DOTALL | re.VERBOSE,
)
_EXTENSIONS = frozenset(
    {"%json", "%regex", "%llguidance", "%int_ranges", "%lark", "%if", "&", "::"}
    | {"special", "reference"}
)


class MistakeError(Exception):
    """Becomes a ConstraintError of its `kind`, once the offset is a line and a column."""

    def __init__(
        self, offset: int, cause: str, kind: type[ConstraintError] = ConstraintError
    ) -> None:
        super().__init__(cause)
        self.offset = offset
        self.kind = kind


@contextmanager
def blamed_on(offset: int) -> Iterator[None]:
    try:
        yield
    except ConstraintError as error:
        raise MistakeError(offset, str(error), type(error)) from None


class Token(NamedTuple):
    """A symbol or a directive is its own kind. For one that takes JSON, the text is that JSON."""

    kind: str
    text: str
    offset: int


def tokenize(source: str) -> list[Token]:
    """The last two tokens are a newline and the end. No two newlines follow one another."""
    source += "\n"
    tokens = [Token("newline", "\n", 0)]
    offset = 0
    while offset < len(source):
        match = cast(re.Match[str], _TOKEN.match(source, offset))  # any character is a symbol
        token = Token(str(match.lastgroup), match.group(), offset)
        offset = match.end()
        if token.kind == "json":
            offset = _end_of_json(source, offset)
            token = Token(token.text.strip(), source[match.end() : offset], token.offset)
        elif token.kind == "symbol":
            token = token._replace(kind=token.text)
        is_empty_line = token.kind == tokens[-1].kind == "newline"
        if token.kind != "blank" and not is_empty_line:
            tokens.append(token)
    return [*tokens, Token("end", "", len(source) - 1)]


def _end_of_json(source: str, start: int) -> int:
    try:
        _, end = json.JSONDecoder(parse_int=str).raw_decode(source, start)
    except json.JSONDecodeError as error:
        raise MistakeError(error.pos, f"invalid JSON: {error.msg}") from None
    return end


def has_extension(tokens: list[Token]) -> bool:
    """Whether the source has syntax that only llguidance reads."""
    for index, (token, following) in enumerate(pairwise(tokens)):
        has_dash = token.kind in ("rule", "terminal") and "-" in token.text
        is_count = token.kind == "{" and following.kind in ("number", ",")
        is_negation = token.kind == "~" and following.kind != "number"
        is_option = following.kind == "[" and tokens[index - 1].kind == "newline"
        is_option = is_option and token.kind == "rule"
        if token.kind in _EXTENSIONS or token.text == '""':
            return True
        if has_dash or is_count or is_negation or is_option:
            return True
    return False
