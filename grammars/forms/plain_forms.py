"""The forms of a regex and of a list of choices."""

import regex

from castwell.grammars.automata.dfa import build_dfa
from castwell.grammars.automata.expr import ROOT, Lexeme, Rules, Text, alt
from castwell.grammars.constraint import ConstraintError, UnsatisfiableError
from castwell.grammars.cursor import Cursor, Form
from castwell.grammars.forms.plain_readers import Literals, Pattern
from castwell.grammars.forms.reader import ReaderCursor
from castwell.grammars.syntax.regex import parse_regex

_BACKTRACKING_SECONDS = 0.02


class RegexForm(Form):
    def __init__(self, pattern: str) -> None:
        self._pattern = pattern
        self._reader = Pattern(build_dfa(parse_regex(pattern)))
        if not self._reader.dfa.moves:
            raise UnsatisfiableError("no text matches the regex")

    def start(self) -> Cursor:
        return ReaderCursor(self._reader)

    def sketch(self) -> Rules:
        return {ROOT: Lexeme(parse_regex(self._pattern))}

    def fault(self, text: str) -> str | None:
        try:
            if not regex.fullmatch(self._pattern, text, timeout=_BACKTRACKING_SECONDS):
                return "it does not match the regex"
        except (
            TimeoutError,
            regex.error,
        ):  # the automaton, which neither backtracks nor lacks \u{...}, decides alone
            pass
        return super().fault(text)


class ChoiceForm(Form):
    def __init__(self, choices: list[str]) -> None:
        if not choices:
            raise ConstraintError("there must be at least one choice")
        self._reader = Literals(choice.encode() for choice in choices)

    def start(self) -> Cursor:
        return ReaderCursor(self._reader)

    def sketch(self) -> Rules:
        return {ROOT: Lexeme(alt(*(Text(text.decode()) for text in self._reader.texts)))}
