"""Parses tokens into definitions, by recursive descent."""

import json
import re

from castwell.grammars import limits
from castwell.grammars.constraint import TooComplexError
from castwell.grammars.syntax.llguidance_lark import directives
from castwell.grammars.syntax.llguidance_lark.nodes import (
    Choice,
    Definitions,
    Intersection,
    Json,
    Lexeme,
    Literal,
    Negation,
    Node,
    Regex,
    Repetition,
    RuleName,
    Sequence,
    Stopped,
    TerminalName,
)
from castwell.grammars.syntax.llguidance_lark.tokens import MistakeError, Token
from castwell.grammars.syntax.regex_classes import spell_members

_QUANTIFIERS = {"*": (0, None), "+": (1, None), "?": (0, 1)}
_AFTER_SEQUENCE = frozenset({"newline", "|", "&", "->", ")", "]", "}", "end"})
_STRING_ESCAPE = re.compile(r"\\(.)")
_MAX_QUOTED_CHARACTERS = 40

_NO_PARAMETERS = "parametric rules are not supported"
_REFUSALS = {
    "special": "special tokens such as `{}` are not supported; write a tag as a string, in quotes",
    "reference": "`{}` refers to another grammar, and there is none; use `%json` or `%lark`",
    "%int_ranges": "`%int_ranges` is not supported",
    "%if": f"`%if`: {_NO_PARAMETERS}",
    "::": f"`::`: {_NO_PARAMETERS}",
    "%declare": "`%declare` is not supported in llguidance's dialect",
    "%extend": "`%extend` is not supported in llguidance's dialect",
    "%override": "`%override` is not supported in llguidance's dialect",
    "{": "templates are not supported in llguidance's dialect",
}
_REFUSED_OPTIONS = {
    "max_tokens": "`max_tokens` is not supported on a rule; bound its length, as in /.{0,80}/",
    "temperature": "`temperature` is not supported on a rule; set it for the request",
}


def parse_definitions(tokens: list[Token]) -> Definitions:
    return _Parser(tokens).parse_definitions(closer="end")


class _Parser:
    def __init__(self, tokens: list[Token]) -> None:
        self._tokens = tokens
        self._index = 0
        self._depth = 0

    def parse_definitions(self, closer: str) -> Definitions:
        definitions = Definitions(self._next.offset)
        self._take("newline")
        while not self._take(closer):
            self._parse_statement(definitions)
            if self._next.kind != closer:
                self._expect("newline", "the end of the line")
        return definitions

    def _parse_statement(self, definitions: Definitions) -> None:
        token = self._next
        if self._take("%ignore"):
            definitions.ignored.append(self._parse_choice())
        elif self._take("%import"):
            self._parse_import(definitions)
        elif self._take("%llguidance"):
            directives.apply_options(token, definitions)
        elif self._take("terminal"):
            self._skip_priority()
            self._expect(":")
            _define(definitions.terminals, token, self._parse_choice())
        else:
            self._parse_rule(definitions)

    def _parse_import(self, definitions: Definitions) -> None:
        library = self._expect("rule", "a library's name").text
        if self._take("."):
            name = self._expect("terminal", "a terminal's name")
            alias = name
            if self._take("->"):
                alias = self._expect("terminal", "a terminal's name")
            _define(definitions.terminals, alias, directives.imported(library, name))
            return
        self._expect("(")
        while not self._take(")"):
            name = self._expect("terminal", "a terminal's name")
            _define(definitions.terminals, name, directives.imported(library, name))
            self._take(",")

    def _parse_rule(self, definitions: Definitions) -> None:
        self._take("!")  # these two only shape a tree
        self._take("?")
        name = self._expect("rule", "a rule, a terminal or a directive")
        self._skip_priority()
        options = self._parse_options()
        self._expect(":")
        _define(definitions.rules, name, _with_options(self._parse_choice(), options))

    def _skip_priority(self) -> None:
        if self._take("."):
            self._expect("number", "a priority")

    def _parse_options(self) -> dict[str, Node | None]:
        options: dict[str, Node | None] = {}
        if not self._take("["):
            return options
        while not self._take("]"):
            key = self._expect("rule", "an option's name")
            if key.text in _REFUSED_OPTIONS:
                raise MistakeError(key.offset, _REFUSED_OPTIONS[key.text])
            if key.text not in ("lazy", "suffix", "stop", "capture", "stop_capture"):
                raise MistakeError(key.offset, f"unknown option `{key.text}`")
            options[key.text] = None
            if key.text in ("suffix", "stop") or self._next.kind == "=":
                self._expect("=")
                options[key.text] = self._parse_atom()
            self._take(",")
        return options

    def _parse_choice(self) -> Node:
        offset = self._next.offset
        self._depth += 1
        if self._depth > limits.NESTING:
            message = f"groups are nested more than {limits.NESTING} deep"
            raise MistakeError(offset, message, TooComplexError)
        parts = [self._parse_intersection()]
        while self._take("|") or self._take("newline", "|"):
            parts.append(self._parse_intersection())
        self._depth -= 1
        return _joined(Choice, offset, parts)

    def _parse_intersection(self) -> Node:
        parts = [self._parse_sequence()]
        offset = self._next.offset
        while self._take("&"):
            parts.append(self._parse_sequence())
        if self._take("->"):
            self._expect("rule", "an alias")
        return _joined(Intersection, offset, parts)

    def _parse_sequence(self) -> Node:
        offset = self._next.offset
        parts = []
        while self._next.kind not in _AFTER_SEQUENCE:
            parts.append(self._parse_repetition(self._parse_atom()))
        return _joined(Sequence, offset, parts)

    def _parse_repetition(self, body: Node) -> Node:
        token = self._next
        if token.kind in _QUANTIFIERS:
            self._take(token.kind)
            return Repetition(token.offset, body, *_QUANTIFIERS[token.kind])
        if self._comes("~", "number"):
            self._take("~")
            min_count, max_count = self._parse_counts(separator="..")
        elif self._comes("{", "number") or self._comes("{", ","):
            self._take("{")
            min_count, max_count = self._parse_counts(separator=",")
            self._expect("}")
        else:
            return body
        if max_count is not None and max_count < min_count:
            raise MistakeError(token.offset, "the repetition's maximum is below its minimum")
        return Repetition(token.offset, body, min_count, max_count)

    def _parse_counts(self, separator: str) -> tuple[int, int | None]:
        min_count = self._parse_count() or 0
        if self._take(separator):
            return min_count, self._parse_count()
        return min_count, min_count

    def _parse_count(self) -> int | None:
        token = self._next
        if not self._take("number"):
            return None
        if token.text.startswith("-"):
            raise MistakeError(token.offset, "a count cannot be negative")
        if float(token.text) > limits.NFA_STATES:  # `int` refuses thousands of digits
            message = f"a count cannot be over {limits.NFA_STATES:,}"
            raise MistakeError(token.offset, message, TooComplexError)
        return int(token.text)

    def _parse_atom(self) -> Node:
        token = self._next
        if self._take("~"):
            return Negation(token.offset, self._parse_atom())
        if self._take("("):
            group = self._parse_choice()
            self._expect(")")
            return group
        if self._take("["):
            group = self._parse_choice()
            self._expect("]")
            return Repetition(token.offset, group, 0, 1)
        if self._take("%lark"):
            self._expect("{")
            return self.parse_definitions(closer="}")
        if self._take("string", ".."):
            return _range(token, self._expect("string", "a string"))
        leaf = _leaf(token)
        self._take(token.kind)
        return leaf

    @property
    def _next(self) -> Token:
        return self._tokens[self._index]

    def _comes(self, *kinds: str) -> bool:
        coming = self._tokens[self._index : self._index + len(kinds)]
        return tuple(token.kind for token in coming) == kinds

    def _take(self, *kinds: str) -> bool:
        """Pass the next tokens if they are of these kinds."""
        if not self._comes(*kinds):
            return False
        self._index += len(kinds)
        return True

    def _expect(self, kind: str, description: str | None = None) -> Token:
        token = self._next
        if not self._take(kind):
            raise _unexpected(token, description or f"`{kind}`")
        return token


def _unexpected(token: Token, expected: str) -> MistakeError:
    if token.kind in _REFUSALS:
        refusal = _REFUSALS[token.kind]
        return MistakeError(
            token.offset, refusal.replace("{}", token.text[:_MAX_QUOTED_CHARACTERS])
        )
    return MistakeError(token.offset, f"expected {expected}")


def _define(defined: dict[str, Node], name: Token, body: Node) -> None:
    if name.text in defined:
        raise MistakeError(name.offset, f"`{name.text}` is defined twice")
    defined[name.text] = body


def _joined(kind: type[Sequence | Choice | Intersection], offset: int, parts: list[Node]) -> Node:
    if len(parts) == 1:
        return parts[0]
    return kind(offset, tuple(parts))


def _with_options(body: Node, options: dict[str, Node | None]) -> Node:
    """Captures are left out, as they name parts of the text and do not change it."""
    suffix = options.get("suffix")
    stop = options.get("stop")
    if stop and suffix:
        raise MistakeError(stop.offset, "a rule cannot have both `stop` and `suffix`")
    if suffix:
        is_lazy = suffix != Literal(suffix.offset, "")
        return Lexeme(body.offset, Sequence(body.offset, (body, suffix)), is_lazy)
    if isinstance(stop, Literal) and stop.text:
        return Stopped(stop.offset, body, stop.text)
    if stop and not isinstance(stop, Literal):
        raise MistakeError(stop.offset, "`stop` is supported only as a string; use `suffix`")
    if stop or "lazy" in options:
        return Lexeme(body.offset, body, is_lazy="lazy" in options)
    return body


def _leaf(token: Token) -> Node:
    match token.kind:
        case "rule":
            return RuleName(token.offset, token.text)
        case "terminal":
            return TerminalName(token.offset, token.text)
        case "string" if token.text.endswith("i"):
            return Regex(token.offset, f"(?i){re.escape(_unquoted(token))}")
        case "string":
            return Literal(token.offset, _unquoted(token))
        case "regex":
            pattern, _, flags = token.text[1:].rpartition("/")
            return Regex(token.offset, f"(?{flags}){pattern}" if flags else pattern)
        case "%json":
            return Json(token.offset, token.text, is_terminal=False)
        case "%regex":
            return directives.structured_regex(token)
    raise _unexpected(token, "a name, a string, a regex or a group")


def _unquoted(token: Token) -> str:
    """A string is JSON's, but may also have `\\xNN`."""

    def as_json(escape: re.Match[str]) -> str:
        return r"\u00" if escape[1] == "x" else escape.group()

    quoted = _STRING_ESCAPE.sub(as_json, token.text.removesuffix("i"))
    try:
        return str(json.loads(quoted, strict=False))
    except ValueError:
        raise MistakeError(token.offset, "the string has an unknown or incomplete escape") from None


def _range(first: Token, last: Token) -> Regex:
    low = _unquoted(first)
    high = _unquoted(last)
    if len(low) != 1 or len(high) != 1 or high < low:
        raise MistakeError(first.offset, "a range goes from one character to a later one")
    return Regex(first.offset, f"[{spell_members(((ord(low), ord(high)),))}]")
