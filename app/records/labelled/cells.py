"""Reads a column of a table as the values of a field, however people type those."""

from typing import Any

import msgspec
import regex

from castwell.app.core.learning.places import Place
from castwell.app.records.layout import unescaped
from castwell.app.records.rows import as_text
from castwell.grammars.values.amounts import amounts_by_place
from castwell.grammars.values.dates import Dates
from castwell.grammars.values.source import Meaning

_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}
_SAMPLE_CELLS = 1000  # from which a column's decimal mark and order of dates are told
_CURRENCY = r"\s*(?:\p{Sc}|[A-Z]{3})?\s*"
_AMOUNT = regex.compile(
    rf"(?P<before>[-+\u2212]?{_CURRENCY}-?)(?P<digits>\d(?:[\d.,'\s]*\d)?){_CURRENCY}"
)
_MIDNIGHT = regex.compile(r"[T ]00:00(:00)?$")  # as a spreadsheet adds it to a date


class CellReader:
    """What it cannot read it leaves as it is, for the schema to refuse."""

    def __init__(self, place: Place, cells: list[Any], locale: str | None) -> None:
        self._types = place.types
        self._constants = place.constants
        self._spelled = {_loosely(as_text(each)): each for each in self._constants}
        self._is_date = place.values_of("format") == ["date"]
        self._locale = locale
        texts = list(dict.fromkeys(cell for cell in cells if isinstance(cell, str)))
        if self._is_date:
            self._dates = Dates("; ".join(texts[:_SAMPLE_CELLS]), locale)
        self._telling_amounts = ""
        if self._is_number:
            self._telling_amounts = _telling_amounts(texts[:_SAMPLE_CELLS])

    @property
    def _is_number(self) -> bool:
        return bool(self._types & {"number", "integer"})

    def read(self, cell: Any) -> Any:
        """Return None for an empty cell. Raise ValueError for one that has two readings."""
        text = "" if cell is None else unescaped(as_text(cell)).strip()
        if not text:
            return None
        if text in self._constants:
            return text
        if _loosely(text) in self._spelled:
            return self._spelled[_loosely(text)]
        if self._is_date:
            day = _only(self._dates.read(_MIDNIGHT.sub("", text)), text)
            return day.isoformat() if day else text
        if "string" in self._types and not self._is_number:
            return text
        if "boolean" in self._types and text.lower() in _BOOLEANS:
            return _BOOLEANS[text.lower()]
        if not isinstance(cell, str):
            return cell
        amount = _AMOUNT.fullmatch(text) if self._is_number else None
        if amount:
            return self._number(amount)
        try:
            return msgspec.json.decode(text)
        except msgspec.DecodeError, RecursionError:
            return text

    def _number(self, match: regex.Match[str]) -> Any:
        text = match[0]
        meanings = dict(amounts_by_place(f"{text}; {self._telling_amounts}", self._locale))
        number = _only(meanings.get(match.span("digits")), text)
        if number is None:
            return text
        if {"-", "\N{MINUS SIGN}"}.intersection(match["before"]):
            number = -number
        return int(number) if number == int(number) else float(number)


def _telling_amounts(texts: list[str]) -> str:
    """Return one cell for each decimal mark that the column shows beyond doubt."""
    by_mark = {}
    for text in texts:
        match = regex.search(r"\d([.,])(\d{1,2}|\d{4,})\D*$", text)
        if match:
            by_mark[match[1]] = text
    return "; ".join(by_mark.values())


def _loosely(text: str) -> str:
    return " ".join(text.casefold().split())


def _only[T](meaning: Meaning[T] | None, text: str) -> T | None:
    if meaning is None:
        return None
    if len(meaning.values) > 1 and not meaning.is_sure:
        raise ValueError(f"{text} can be read in two ways; give --locale")
    return meaning.values[0]
