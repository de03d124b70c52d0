"""Regexes, read by Python's own parser and translated from its tree.

Python's `re`, the `regex` package and ECMA-262 disagree on classes such as `\\w`. Each is therefore
read as the characters that all of them accept. Where a match counts against the text, as in
`[^\\w]` or `(?!\\w)`, it is read as the characters that any of them accepts.
"""

import re
import warnings
from dataclasses import dataclass, replace
from functools import lru_cache
from re import _parser
from typing import Any

from castwell.grammars.automata import chars
from castwell.grammars.automata.expr import (
    ANY_CHAR,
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
from castwell.grammars.syntax import regex_classes
from castwell.grammars.syntax.regex_spelling import respell_for_python

# The parser's tree is a list of operations, each with an argument whose type depends on it.
_Tree = Any
_Member = tuple[str, Any]  # of a set: LITERAL, RANGE or CATEGORY, and its argument

_NEWLINE = Chars(chars.of("\n"))
_NOT_NEWLINE = Chars(chars.invert(_NEWLINE.ranges))
_NOT_ECMA_LINE_END = Chars(chars.invert(chars.of("\n\r\u2028\u2029")))
_UNSUPPORTED = {
    "GROUPREF": "a back-reference",
    "GROUPREF_EXISTS": "a conditional group",
    "ATOMIC_GROUP": "an atomic group",
    "POSSESSIVE_REPEAT": "a possessive quantifier",
}


@lru_cache(maxsize=256)  # a schema's pattern is in many automata, each with some other patterns
def parse_regex(
    pattern: str, *, is_ecma: bool = False, in_every_dialect: bool = True, has_posix: bool = False
) -> Expr:
    """Return what matches `pattern` in every dialect, or else in at least one.

    With `has_posix`, a set may hold such classes as `[:alpha:]`.
    """
    tree = _parse_tree(pattern, is_ecma, has_posix)
    translator = _Translator(
        is_ecma=is_ecma, in_every_dialect=in_every_dialect, flags=tree.state.flags
    )
    return translator.translate(tree)


def parse_python_regex(pattern: str) -> Expr:
    """Return what `re` makes of `pattern`, to the last character."""
    tree = _parse_tree(pattern, is_ecma=False, has_posix=False)
    translator = _PythonTranslator(is_ecma=False, in_every_dialect=True, flags=tree.state.flags)
    return translator.translate(tree)


def _parse_tree(pattern: str, is_ecma: bool, has_posix: bool) -> _Tree:
    respelled, origins = respell_for_python(pattern, is_ecma, has_posix)
    try:
        # The warnings are about sets that a later Python may read differently.
        with warnings.catch_warnings(action="ignore"):
            return _parser.parse(respelled)
    except re.error as error:
        offset = min(error.pos or 0, len(respelled))
        raise ConstraintError(f"invalid regex at position {origins[offset]}: {error.msg}") from None
    except (OverflowError, ValueError) as error:
        raise ConstraintError(f"invalid regex: {error}") from None


@dataclass(frozen=True)
class _Translator:
    is_ecma: bool
    in_every_dialect: bool  # whether to give what matches in all dialects, or in at least one
    flags: int

    @property
    def opposite(self) -> _Translator:
        """The translator for what is negated."""
        return replace(self, in_every_dialect=not self.in_every_dialect)

    @property
    def _has_ecma_lines(self) -> bool:
        """In ECMA-262, `.` and `$` match less than in the others."""
        return self.is_ecma and self.in_every_dialect

    def translate(self, tree: _Tree) -> Expr:
        parts = [self._operation(operation.name, argument) for operation, argument in tree]
        return seq(*parts)

    def _operation(self, operation: str, argument: Any) -> Expr:
        match operation:
            case "LITERAL":
                return Chars(self._set([("LITERAL", argument)]))
            case "NOT_LITERAL":
                return Chars(self._negated_set([("LITERAL", argument)]))
            case "IN":
                members = [(kind.name, value) for kind, value in argument]
                if members[0] == ("NEGATE", None):
                    return Chars(self._negated_set(members[1:]))
                return Chars(self._set(members))
            case "ANY":
                return self._dot()
            case "BRANCH":
                _, branches = argument
                return alt(*map(self.translate, branches))
            case "SUBPATTERN":
                _, flags_on, flags_off, body = argument
                return self._with_flags(flags_on, flags_off).translate(body)
            case "MAX_REPEAT" | "MIN_REPEAT":
                min_count, max_count, body = argument
                if max_count == _parser.MAXREPEAT:
                    max_count = None
                is_lazy = operation == "MIN_REPEAT"
                return Repeat(self.translate(body), min_count, max_count, is_lazy)
            case "ASSERT":
                direction, body = argument
                return Look(self.translate(body), is_behind=direction < 0)
            case "ASSERT_NOT":
                direction, body = argument
                return Look(
                    self.opposite.translate(body), is_positive=False, is_behind=direction < 0
                )
            case "AT":
                return self._anchor(argument.name)
            case "FAILURE":
                return Alt(())
        raise ConstraintError(
            f"the regex has {_UNSUPPORTED[operation]}, which cannot be enforced while decoding"
        )

    def _with_flags(self, flags_on: int, flags_off: int) -> _Translator:
        if flags_on & re.UNICODE:
            flags_off |= re.ASCII
        return replace(self, flags=(self.flags | flags_on) & ~flags_off)

    def _dot(self) -> Chars:
        if self.flags & re.DOTALL:
            return ANY_CHAR
        if self._has_ecma_lines:
            return _NOT_ECMA_LINE_END
        return _NOT_NEWLINE

    def _set(self, members: list[_Member]) -> chars.Ranges:
        listed: list[chars.Range] = []
        from_classes: list[chars.Range] = []
        for kind, value in members:
            if kind == "LITERAL":
                listed.append((value, value))
            elif kind == "RANGE":
                listed.append(value)
            else:
                from_classes += self._category(value.name)
        if listed and self.flags & re.IGNORECASE:
            listed = list(self._ignoring_case(chars.union(listed), members))
        return chars.intersect(chars.union(listed + from_classes), chars.EVERY)

    def _negated_set(self, members: list[_Member]) -> chars.Ranges:
        return chars.invert(self.opposite._set(members))

    def _ignoring_case(self, listed: chars.Ranges, members: list[_Member]) -> chars.Ranges:
        return regex_classes.in_any_case(listed, self.in_every_dialect, bool(self.flags & re.ASCII))

    def _category(self, category: str) -> chars.Ranges:
        name, is_negated = _parse_category(category)
        if is_negated:
            return chars.invert(self.opposite._named_class(name))
        return self._named_class(name)

    def _named_class(self, name: str) -> chars.Ranges:
        if self.in_every_dialect or self.flags & re.ASCII:
            return regex_classes.class_in_every_dialect(name)
        return regex_classes.class_in_some_dialect(name)

    def _anchor(self, anchor: str) -> Expr:
        is_multiline = self.flags & re.MULTILINE
        match anchor:
            case "AT_BEGINNING" if is_multiline:
                return alt(START, Look(_NEWLINE, is_behind=True))
            case "AT_BEGINNING" | "AT_BEGINNING_STRING":
                return START
            case "AT_END" if is_multiline:
                return alt(END, Look(_NEWLINE))
            case "AT_END" if not self._has_ecma_lines:
                return Look(seq(optional(_NEWLINE), END))
            case "AT_END" | "AT_END_STRING":
                return END
        return self._word_anchor(is_boundary=anchor == "AT_BOUNDARY")

    def _word_anchor(self, is_boundary: bool) -> Expr:
        """Translate `\\b` or `\\B`."""
        word = Chars(self._named_class("WORD"))
        word_if_negated = Chars(self.opposite._named_class("WORD"))
        after_word = Look(word, is_behind=True)
        after_other = Look(word_if_negated, is_positive=False, is_behind=True)
        before_word = Look(word)
        before_other = Look(word_if_negated, is_positive=False)
        if is_boundary:
            return alt(seq(after_word, before_other), seq(after_other, before_word))
        return alt(seq(after_word, before_word), seq(after_other, before_other))


class _PythonTranslator(_Translator):
    """With `re` as the only dialect, no character is in dispute."""

    @property
    def opposite(self) -> _Translator:
        return self

    def _named_class(self, name: str) -> chars.Ranges:
        return regex_classes.class_in_python(name, self.flags & re.ASCII)

    def _ignoring_case(self, listed: chars.Ranges, members: list[_Member]) -> chars.Ranges:
        # Beyond U+FFFF, `re` folds a single member of a set and a range differently. So it is
        # asked about the members as they were written.
        spelled = "".join(_spell_member(kind, value) for kind, value in members)
        flags = self.flags & (re.IGNORECASE | re.ASCII)
        cased = regex_classes.cased_matches_in_python(f"[{spelled}]", flags)
        return chars.union(cased + regex_classes.without_cased(listed))


def _parse_category(category: str) -> tuple[str, bool]:
    """Return a class's name and whether it is negated: CATEGORY_NOT_WORD gives WORD and True."""
    _, _, name = category.rpartition("_")
    return name, "_NOT_" in category


def _spell_member(kind: str, value: Any) -> str:
    if kind == "LITERAL":
        return re.escape(chr(value))
    if kind == "RANGE":
        return regex_classes.spell_members((value,))
    name, is_negated = _parse_category(value.name)
    escape = regex_classes.PYTHON_ESCAPES[name]
    return escape.upper() if is_negated else escape
