"""GBNF: the `root ::= ...` dialect of EBNF."""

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

_BLANK = re.compile(r"(?:\s|#[^\n]*)*+")
_NAME = re.compile(r"[\w-]+")
_HEAD = re.compile(r"([\w-]++)\s*::=")
_COUNT = re.compile(r"[*+?]|\{\s*(\d{0,9})\s*(,?)\s*(\d{0,9})\s*\}")
_CHARACTER = re.compile(
    r"\\(?:x([0-9a-fA-F]{2})|u([0-9a-fA-F]{4})|U([0-9a-fA-F]{8})|([^xuU]))|([^\\])"
)
_ESCAPES = {"n": "\n", "r": "\r", "t": "\t", "f": "\f", "v": "\v", "b": "\b", "a": "\a", "0": "\0"}


def looks_like_gbnf(source: str) -> bool:
    return _Parser(source).peek(_HEAD) is not None


def parse_gbnf(source: str) -> Grammar:
    rules = _Parser(source).rules()
    return Grammar(rules, sketch=rules)


class _Parser:
    def __init__(self, source: str) -> None:
        self._source = source
        self._at = 0
        self._first_use: dict[str, int] = {}

    def rules(self) -> Rules:
        rules: Rules = {}
        while self._next():
            head = self.peek(_HEAD) or self._fail("expected a rule, as in `name ::= ...`")
            if head[1] in rules:
                self._fail(f"rule `{head[1]}` is defined twice")
            self._at = head.end()
            rules[head[1]] = self._alternatives(depth=0)
            self._at += self._next() == ";"
        for name, position in self._first_use.items():
            if name not in rules:
                self._fail(f"rule `{name}` is not defined", position)
        if ROOT not in rules:
            self._fail("there is no rule named `root`", 0)
        return rules

    def peek(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        self._next()
        return pattern.match(self._source, self._at)

    def _next(self) -> str:
        """Pass blanks and comments, and return the character after them."""
        if blank := _BLANK.match(self._source, self._at):
            self._at = blank.end()
        return self._source[self._at : self._at + 1]

    def _fail(self, cause: str, position: int | None = None) -> NoReturn:
        *earlier_lines, line = self._source[: self._at if position is None else position].split(
            "\n"
        )
        raise ConstraintError(
            f"invalid grammar at line {len(earlier_lines) + 1}, column {len(line) + 1}: {cause}"
        )

    def _alternatives(self, depth: int) -> Expr:
        if depth > limits.NESTING:
            raise TooComplexError(
                f"the grammar's groups are nested more than {limits.NESTING} deep"
            )
        options: list[list[Expr]] = [[]]
        while self._next() not in ("", ")", ";") and not self.peek(_HEAD):
            if self._next() == "|":
                self._at += 1
                options.append([])
            else:
                options[-1].append(self._repeated(self._atom(depth)))
        return alt(*(seq(*parts) for parts in options))

    def _repeated(self, body: Expr) -> Expr:
        while count := self.peek(_COUNT):
            if count[0] in "*+?":
                body = Repeat(body, int(count[0] == "+"), 1 if count[0] == "?" else None)
            else:
                least = int(count[1] or 0)
                most = int(count[3]) if count[3] else None if count[2] else least
                if most is not None and most < least:
                    self._fail("the repetition's maximum is below its minimum")
                body = Repeat(body, least, most)
            self._at = count.end()
        return body

    def _atom(self, depth: int) -> Expr:
        if name := self.peek(_NAME):
            self._first_use.setdefault(name[0], self._at)
            self._at = name.end()
            return Call(name[0])
        opener, start = self._next(), self._at
        self._at += 1
        if opener == ".":
            return ANY_CHAR
        if opener == "[":
            return self._set(start)
        if opener in "\"'":
            text = []
            while not self._take(opener):
                text.append(self._character(start))
            return Text("".join(text))
        if opener != "(":
            self._fail(f"unexpected `{opener}`", start)
        group = self._alternatives(depth + 1)
        return group if self._take(")") else self._fail("this `(` is never closed", start)

    def _set(self, start: int) -> Chars:
        negated = self._take("^")
        spans = []
        while not self._take("]"):
            low = high = self._character(start)
            if not self._source.startswith("-]", self._at) and self._take("-"):
                high = self._character(start)
            if high < low:
                self._fail(f"the range {low}-{high} is backwards", start)
            spans.append((ord(low), ord(high)))
        listed = chars.intersect(chars.union(spans), chars.EVERY)
        return Chars(chars.invert(listed) if negated else listed)

    def _take(self, character: str) -> bool:
        found = self._source.startswith(character, self._at)
        self._at += found
        return found

    def _character(self, opened_at: int) -> str:
        if self._at >= len(self._source):
            self._fail(f"this `{self._source[opened_at]}` is never closed", opened_at)
        match = _CHARACTER.match(self._source, self._at) or self._fail("incomplete escape")
        if digits := match[1] or match[2] or match[3]:
            if not chars.intersect(((int(digits, 16),) * 2,), chars.EVERY):
                self._fail(f"{match[0]} is not a character")
        elif match[4] and match[4].isalnum() and match[4] not in _ESCAPES:
            self._fail(f"unknown escape {match[0]}")
        self._at = match.end()
        return chr(int(digits, 16)) if digits else match[5] or _ESCAPES.get(match[4], match[4])
