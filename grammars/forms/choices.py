"""The form of a list of choices, of which the text must be one."""

from castwell.grammars.automata.expr import ROOT, Lexeme, Rules, Text, alt
from castwell.grammars.constraint import ConstraintError
from castwell.grammars.cursor import Cursor, Form
from castwell.grammars.forms.literals_reader import LiteralsReader
from castwell.grammars.forms.reader import ReaderCursor


class ChoiceForm(Form):
    def __init__(self, choices: list[str]) -> None:
        if not choices:
            raise ConstraintError("there must be at least one choice")
        self._reader = LiteralsReader(choice.encode() for choice in choices)

    def start(self) -> Cursor:
        return ReaderCursor(self._reader)

    def sketch(self) -> Rules:
        choices = [Text(text.decode()) for text in self._reader.texts]
        return {ROOT: Lexeme(alt(*choices))}
