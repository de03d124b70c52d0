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

_MAX_BACKTRACKING_SECONDS = 0.02


class RegexForm(Form):
    def __init__(self, pattern: str) -> None:
        dfa = build_dfa(parse_regex(pattern))
        if not dfa.moves:
            raise UnsatisfiableError("no text matches the regex")
        self._pattern = pattern
        self._reader = PatternReader(dfa)
        self._expected = frozenset((kind, "") for kind in kinds_matched_by(dfa))

    def start(self) -> Cursor:
        return ReaderCursor(self._reader, expected=self._expected)

    def sketch(self) -> Rules:
        return {ROOT: Lexeme(parse_regex(self._pattern))}

    def fault(self, text: str) -> str | None:
        # The `regex` package can backtrack for too long, and lacks \u{...}. The automaton has
        # neither flaw, so in those cases it decides alone.
        with suppress(TimeoutError, regex.error):
            if not regex.fullmatch(self._pattern, text, timeout=_MAX_BACKTRACKING_SECONDS):
                return "it does not match the regex"
        return super().fault(text)
