"""The text of `--prompt`, whose {column} fields are filled from each row."""

import string
import unicodedata
from typing import Any, NamedTuple

import click

from castwell.app.records.rows import as_text

_BRACES_HINT = 'write a brace that is part of the text twice, as in {{"a": 1}}'


def column_key(name: str) -> str:
    """Return what is compared of a column's name: `Full_name` is the same as `full name`."""
    return " ".join(name.replace("_", " ").split()).casefold()


class UnusableRowError(Exception):
    """A row gives nothing to ask the model."""


class _Piece(NamedTuple):
    text: str
    column: str | None  # whose value follows the text


class PromptTemplate:
    def __init__(self, template: str) -> None:
        self._pieces = _parse(template)
        self.columns = [piece.column for piece in self._pieces if piece.column is not None]
        if not self.columns:
            raise _refusal("it names no {column}")

    def fill(self, cells: dict[str, Any]) -> str:
        cells_by_key = {column_key(name): value for name, value in cells.items()}
        values = {}
        for name in self.columns:
            key = column_key(name)
            if key not in cells_by_key:
                raise UnusableRowError(f"it has no `{name}`")
            values[name] = self._text_of(cells.get(name, cells_by_key[key]))  # the exact name wins
        if not any(map(str.strip, values.values())):  # the model would make a record up
            raise UnusableRowError(f"`{self.columns[0]}` is empty")

        parts = []
        for text, column in self._pieces:
            parts.append(text)
            if column is not None:
                parts.append(values[column])
        return "".join(parts)

    def _text_of(self, value: Any) -> str:
        text = unicodedata.normalize("NFC", _as_text(value))
        return text.replace("\r\n", "\n").replace("\xa0", " ").strip()


class OneColumn(PromptTemplate):
    """Gives a cell just as it is, since sources count its characters."""

    def __init__(self, name: str) -> None:
        self._pieces = [_Piece("", name)]
        self.columns = [name]

    def _text_of(self, value: Any) -> str:
        return _as_text(value)


def _parse(template: str) -> list[_Piece]:
    try:
        parsed = list(string.Formatter().parse(template))
    except ValueError as error:
        raise _refusal(f"{error}; {_BRACES_HINT}") from None
    pieces = []
    for text, name, spec, _ in parsed:
        if name is not None and _is_json(name, spec or ""):
            field = f"{name}:{spec}" if spec else name
            raise _refusal(f"{{{field}}} is not a column; {_BRACES_HINT}")
        pieces.append(_Piece(text, name))
    return pieces


def _refusal(message: str) -> click.BadParameter:
    return click.BadParameter(message, param_hint="--prompt")


def _is_json(name: str, spec: str) -> bool:
    """Python takes `{"a": 1}` for a field named `"a"` with the format ` 1`."""
    if not spec:
        return not name.strip()
    return name.lstrip().startswith(('"', "'")) or spec[0].isspace()


def _as_text(value: Any) -> str:
    return "" if value is None else as_text(value)
