"""Reads what `%import`, `%llguidance` and `%regex` are given."""

import re
from functools import cache

import msgspec
from lark.load_grammar import load_grammar, stdlib_loader

from castwell.grammars.syntax.llguidance_lark.nodes import (
    Definitions,
    Json,
    Node,
    Regex,
    Substring,
)
from castwell.grammars.syntax.llguidance_lark.tokens import MistakeError, Token

# Lark's own patterns for these need lazy quantifiers, which llguidance takes as greedy ones.
_GREEDY_PATTERNS = {
    "ESCAPED_STRING": r'"(?:\\.|[^"\\])*"',
    "C_COMMENT": r"/\*(?:[^*]|\*+[^*/])*\*+/",
}
_WORD_CHUNK = re.compile(r"\s+|\w+|[^\s\w]+")
_Bound = float | bool | None


class _Options(msgspec.Struct):
    """Other options, such as `no_forcing`, do not change which texts there are."""

    ignore_once: bool | None = None
    allow_initial_skip: bool | None = None
    allow_invalid_utf8: bool | None = None


class _StructuredRegex(msgspec.Struct, forbid_unknown_fields=True):
    substring_chunks: list[str] | None = None
    substring_words: str | None = None
    substring_chars: str | None = None
    type: str | None = None
    minimum: _Bound = None
    maximum: _Bound = None
    exclusive_minimum: _Bound = msgspec.field(default=None, name="exclusiveMinimum")
    exclusive_maximum: _Bound = msgspec.field(default=None, name="exclusiveMaximum")
    multiple_of: _Bound = msgspec.field(default=None, name="multipleOf")


def imported(library: str, name: Token) -> Regex:
    if library != "common":
        raise MistakeError(name.offset, f"cannot import `{library}`, only common")
    if name.text not in _common_patterns():
        raise MistakeError(name.offset, f"`common` has no terminal {name.text}")
    return Regex(name.offset, _common_patterns()[name.text])


@cache
def _common_patterns() -> dict[str, str]:
    _, source = stdlib_loader(None, "common.lark")
    grammar, _ = load_grammar(source, "common", import_paths=[], global_keep_all_tokens=False)
    terminals, _, _ = grammar.compile([], "*")
    patterns = {str(terminal.name): terminal.pattern.to_regexp() for terminal in terminals}
    return patterns | _GREEDY_PATTERNS


def apply_options(token: Token, definitions: Definitions) -> None:
    options = _decode(token, _Options)
    if options.allow_invalid_utf8:
        raise MistakeError(token.offset, "`allow_invalid_utf8` is not supported: an answer is text")
    if options.ignore_once is not None:
        definitions.ignores_once = options.ignore_once
    if options.allow_initial_skip is not None:
        definitions.ignores_at_start = options.allow_initial_skip


def structured_regex(token: Token) -> Node:
    given = _decode(token, _StructuredRegex)
    found: list[Node] = []
    if given.substring_chunks is not None:
        found.append(Substring(token.offset, tuple(given.substring_chunks)))
    if given.substring_words is not None:
        found.append(Substring(token.offset, tuple(_WORD_CHUNK.findall(given.substring_words))))
    if given.substring_chars is not None:
        found.append(Substring(token.offset, tuple(given.substring_chars)))
    if given.type in ("integer", "number"):
        found.append(Json(token.offset, token.text, is_terminal=True))
    if len(found) != 1:
        raise MistakeError(
            token.offset,
            "`%regex` takes one of `substring_chunks`, `substring_words`, `substring_chars`, "
            'or a `type` that is "integer" or "number"',
        )
    return found[0]


def _decode[T](token: Token, kind: type[T]) -> T:
    try:
        return msgspec.json.decode(token.text, type=kind)
    except msgspec.DecodeError as error:
        raise MistakeError(token.offset, f"in `{token.kind}`: {error}") from None
