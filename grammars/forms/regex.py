"""The form of a regex, which the whole text must match."""

from contextlib import suppress

import regex

from castwell.grammars.automata.dfa import build_dfa
from castwell.grammars.automata.expr import ROOT, Lexeme, Rules
from castwell.grammars.constraint import UnsatisfiableError
from castwell.grammars.cursor import Cursor, Form
from castwell.grammars.forms.kinds import kinds_matched_by
from castwell.grammars.forms.pattern_reader import PatternReader
from castwell.grammars.forms.reader import ReaderCursor
from castwell.grammars.syntax.regex import parse_regex
from castwell.grammars.syntax.regex_spelling import respell_for_validator

_MAX_BACKTRACKING_SECONDS = 0.02


class RegexForm(Form):
    def __init__(self, pattern: str) -> None:
        dfa = build_dfa(parse_regex(pattern, has_posix=True))
        self._reader = PatternReader(dfa)
        if self._reader.is_empty:
            raise UnsatisfiableError("no text matches the regex")
        self._pattern = pattern
        self._validator_pattern = respell_for_validator(pattern, is_ecma=False)
        self._expected = frozenset((kind, "") for kind in kinds_matched_by(dfa))

    def start(self) -> Cursor:
        return ReaderCursor(self._reader, expected=self._expected)

    def sketch(self) -> Rules:
        return {ROOT: Lexeme(parse_regex(self._pattern, has_posix=True))}

    def fault(self, text: str) -> str | None:
        # Where the `regex` package backtracks for too long, or cannot read the pattern, the
        # automaton decides alone.
        with suppress(TimeoutError, regex.error):
            if not regex.fullmatch(
                self._validator_pattern, text, timeout=_MAX_BACKTRACKING_SECONDS
            ):
                return "it does not match the regex"
        return super().fault(text)
