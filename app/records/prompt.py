"""The prompt, which is filled from each row."""

import json
import string
import unicodedata
from typing import Any

import click

_BRACES_HINT = 'write a brace that is part of the text twice, as in {{"a": 1}}'


def plain(name: str) -> str:
    """Return the form in which the names of columns are compared."""
    return " ".join(name.replace("_", " ").split()).casefold()


class UnusableRowError(Exception):
    """A row gives nothing to ask the model."""


class Prompt:
    def __init__(self, template: str) -> None:
        try:
            pieces = list(string.Formatter().parse(template))
        except ValueError as error:
            raise _refusal(f"{error}; {_BRACES_HINT}") from None
        for _, name, spec, _ in pieces:
            if name is not None and _is_json(name, spec or ""):
                field = f"{name}:{spec}" if spec else name
                raise _refusal(f"{{{field}}} is not a column; {_BRACES_HINT}")
        self._pieces = [(text, name) for text, name, _, _ in pieces]
        self.columns = [name for _, name in self._pieces if name is not None]
        if not self.columns:
            raise _refusal("it names no {column}")

    def fill(self, cells: dict[str, Any]) -> str:
        by_plain_name = {plain(name): value for name, value in cells.items()}
        values = {}
        for name in self.columns:
            if plain(name) not in by_plain_name:
                raise UnusableRowError(f"it has no `{name}`")
            values[name] = _text(cells.get(name, by_plain_name[plain(name)]))
        if not any(values.values()):  # the model would make a record up
            raise UnusableRowError(f"`{self.columns[0]}` is empty")
        parts = []
        for text, column in self._pieces:
            parts.append(text)
            if column is not None:
                parts.append(values[column])
        return "".join(parts)


def _refusal(message: str) -> click.BadParameter:
    return click.BadParameter(message, param_hint="--prompt")


def _is_json(name: str, spec: str) -> bool:
    """Python takes `{"a": 1}` for a field named `"a"` with the format ` 1`."""
    if not spec:
        return not name.strip()
    return name.lstrip().startswith(('"', "'")) or spec[0].isspace()


def _text(value: Any) -> str:
    if value is None:
        return ""
    if not isinstance(value, str):
        value = json.dumps(value, ensure_ascii=False)
    return unicodedata.normalize("NFC", value).replace("\r\n", "\n").replace("\xa0", " ").strip()
