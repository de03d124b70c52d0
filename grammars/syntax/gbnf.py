"""Parses GBNF, the `root ::= ...` dialect of EBNF, by recursive descent."""

import re
from typing import NoReturn

from castwell.grammars import limits
from castwell.grammars.automata import chars
from castwell.grammars.automata.expr import (
    ANY_CHAR,
    ROOT,
    Call,
    Chars,
    Expr,
    Grammar,
    Repeat,
    Rules,
    Text,
    alt,
    seq,
)
from castwell.grammars.constraint import ConstraintError, TooComplexError
from castwell.grammars.syntax.positions import line_and_column

_BLANKS_AND_COMMENTS = re.compile(r"(?:\s|#[^\n]*)*+")
_NAME = re.compile(r"[\w-]+")
_RULE_HEAD = re.compile(r"(?P<name>[\w-]++)\s*::=")
_QUANTIFIER = re.compile(r"[*+?]|\{\s*(?P<min>\d{0,9})\s*(?P<comma>,?)\s*(?P<max>\d{0,9})\s*\}")
_ESCAPE = re.compile(r"\\(?:(?P<number>x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8})|[^xuU])")

_QUANTIFIER_BOUNDS = {"*": (0, None), "+": (1, None), "?": (0, 1)}
_ESCAPED = {"n": "\n", "r": "\r", "t": "\t", "f": "\f", "v": "\v", "b": "\b", "a": "\a", "0": "\0"}


def looks_like_gbnf(source: str) -> bool:
    return _Parser(source).peek_match(_RULE_HEAD) is not None


def parse_gbnf(source: str) -> Grammar:
    rules = _Parser(source).parse_rules()
    return Grammar(rules, sketch=rules)


class _Parser:
    def __init__(self, source: str) -> None:
        self._source = source
        self._offset = 0
        self._first_calls: dict[str, int] = {}  # the offset at which each rule is first called

    def parse_rules(self) -> Rules:
        rules: Rules = {}
        while self._peek():
            head = self.peek_match(_RULE_HEAD)
            if head is None:
                self._fail("expected a rule, as in `name ::= ...`", self._offset)
            name = head["name"]
            if name in rules:
                self._fail(f"rule `{name}` is defined twice", self._offset)
            self._offset = head.end()
            rules[name] = self._parse_alternatives(depth=0)
            self._take(";")
        for name, offset in self._first_calls.items():
            if name not in rules:
                self._fail(f"rule `{name}` is not defined", offset)
        if ROOT not in rules:
            self._fail("there is no rule named `root`", 0)
        return rules

    def _parse_alternatives(self, depth: int) -> Expr:
        """Parse up to the end of the rule or group, and pass any blanks before that."""
        if depth > limits.NESTING:
            raise TooComplexError(
                f"the grammar's groups are nested more than {limits.NESTING} deep"
            )
        alternatives: list[list[Expr]] = [[]]
        while self._peek() not in ("", ")", ";") and not self.peek_match(_RULE_HEAD):
            if self._take("|"):
                alternatives.append([])
            else:
                atom = self._parse_atom(depth)
                alternatives[-1].append(self._parse_quantifiers(atom))
        return alt(*(seq(*parts) for parts in alternatives))

    def _parse_quantifiers(self, body: Expr) -> Expr:
        while quantifier := self.peek_match(_QUANTIFIER):
            min_count, max_count = _bounds(quantifier)
            if max_count is not None and max_count < min_count:
                self._fail("the repetition's maximum is below its minimum", self._offset)
            body = Repeat(body, min_count, max_count)
            self._offset = quantifier.end()
        return body

    def _parse_atom(self, depth: int) -> Expr:
        name = self.peek_match(_NAME)
        start = self._offset
        if name:
            self._first_calls.setdefault(name.group(), start)
            self._offset = name.end()
            return Call(name.group())
        opener = self._source[start]
        self._offset += 1
        if opener == ".":
            return ANY_CHAR
        if opener == "[":
            return self._parse_set(start)
        if opener in ('"', "'"):
            return self._parse_text(opener, start)
        if opener != "(":
            self._fail(f"unexpected `{opener}`", start)
        group = self._parse_alternatives(depth + 1)
        if not self._take(")"):
            self._fail("this `(` is never closed", start)
        return group

    def _parse_text(self, quote: str, start: int) -> Text:
        characters = []
        while not self._take(quote):
            characters.append(self._parse_character(start))
        return Text("".join(characters))

    def _parse_set(self, start: int) -> Chars:
        is_negated = self._take("^")
        members = []
        while not self._take("]"):
            low = high = self._parse_character(start)
            is_last_dash = self._source.startswith("-]", self._offset)
            if not is_last_dash and self._take("-"):
                high = self._parse_character(start)
            if high < low:
                self._fail(f"the range {low}-{high} is backwards", start)
            members.append((ord(low), ord(high)))
        ranges = chars.intersect(chars.union(members), chars.EVERY)
        if is_negated:
            return Chars(chars.invert(ranges))
        return Chars(ranges)

    def _parse_character(self, start: int) -> str:
        """Parse one character of the text or set that opens at `start`."""
        if self._offset >= len(self._source):
            self._fail(f"this `{self._source[start]}` is never closed", start)
        character = self._source[self._offset]
        if character == "\\":
            return self._parse_escape()
        self._offset += 1
        return character

    def _parse_escape(self) -> str:
        start = self._offset
        escape = _ESCAPE.match(self._source, start)
        if escape is None:
            self._fail("incomplete escape", start)
        self._offset = escape.end()
        spelling = escape.group()
        if escape["number"]:
            code_point = int(spelling[2:], 16)
            if not chars.contains(chars.EVERY, code_point):
                self._fail(f"{spelling} is not a character", start)
            return chr(code_point)
        character = spelling[1]
        if character.isalnum() and character not in _ESCAPED:
            self._fail(f"unknown escape {spelling}", start)
        return _ESCAPED.get(character, character)

    def peek_match(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        """Pass blanks and comments, and match `pattern` after them without taking it."""
        self._peek()
        return pattern.match(self._source, self._offset)

    def _peek(self) -> str:
        """Pass blanks and comments, and return the character after them, if there is one."""
        blanks = _BLANKS_AND_COMMENTS.match(self._source, self._offset)
        if blanks:
            self._offset = blanks.end()
        return self._source[self._offset : self._offset + 1]

    def _take(self, character: str) -> bool:
        """Pass `character` if it is the very next one."""
        if not self._source.startswith(character, self._offset):
            return False
        self._offset += 1
        return True

    def _fail(self, cause: str, offset: int) -> NoReturn:
        where = line_and_column(self._source, offset)
        raise ConstraintError(f"invalid grammar at {where}: {cause}")


def _bounds(quantifier: re.Match[str]) -> tuple[int, int | None]:
    if quantifier.group() in _QUANTIFIER_BOUNDS:
        return _QUANTIFIER_BOUNDS[quantifier.group()]
    min_count = int(quantifier["min"] or 0)
    if quantifier["max"]:
        return min_count, int(quantifier["max"])
    if quantifier["comma"]:
        return min_count, None
    return min_count, min_count
