"""A line that could be a CSV file's header, and what the rows below it say about that.

There are two kinds of evidence. A header has as many cells as its rows, which a title seldom
does. And a header has a word where its rows have numerals (numbers or dates), which a row does
not. `header` weighs the evidence.
"""

import csv
import re
from collections import Counter
from functools import cached_property
from itertools import islice
from typing import NamedTuple

from castwell.app.records.snapshot import CsvRow, Lines

_SAMPLE_ROWS = 100
_ROW_NUMBER = re.compile(r"\d{1,18}")
_NUMERAL_PATTERNS = {
    "number": re.compile(r"[-+]?\d[\d., ]*"),
    "date": re.compile(r"\d+[-/:][\d.:/ T-]+"),
}


class _Numeral(NamedTuple):
    column: int
    kind: str  # a key of _NUMERAL_PATTERNS


class Candidate:
    """One line, read with one separator. `text` is the line as it is in the file."""

    def __init__(self, source: Lines, separator: str, row: CsvRow, text: str) -> None:
        self._source = source
        self.separator = separator
        self.line = row.line
        self.last_line = row.last_line
        self.cells = row.cells
        self.text = text
        self.width = len(row.cells)

    @cached_property
    def rows(self) -> list[CsvRow]:
        """A sample of the rows that the file has if this is its header."""
        below = self._source.csv_rows(self.separator, self.last_line + 1, strict=False)
        filled = (row for row in below if not row.is_empty())
        return list(islice(filled, _SAMPLE_ROWS))

    def is_prose(self) -> bool:
        return is_prose(self.text, self.separator)

    def fits(self, cells: list[str]) -> bool:
        """Is there a cell for each column, and nothing but empty cells after them?"""
        return len(cells) >= self.width and not self._has_extra(cells)

    def fits_most_rows(self) -> bool:
        if self.width == 1:  # a lone column's cells may hold any separator
            return bool(self.rows)
        return self._is_majority(sum(self.fits(row.cells) for row in self.rows))

    def splits_most_rows(self) -> bool:
        """Do most rows have two cells or more, and none too many?

        This is weaker than fitting them: some programs leave out a row's last cells if empty.
        """
        count = sum(len(row.cells) > 1 and not self._has_extra(row.cells) for row in self.rows)
        return self.width > 1 and self._is_majority(count)

    def has_numerals_like_rows(self, cells: list[str]) -> bool:
        """Does one of `cells` hold a numeral in a column where most rows hold that kind?"""
        return not self._usual_numerals.isdisjoint(_numerals(cells))

    def has_word_above_numerals(self) -> bool:
        """A word above a column of numbers or dates, such as `id`, is the mark of a header."""
        if self.has_numerals_like_rows(self.cells):
            return False
        columns = [column for column, _ in self._usual_numerals if column < self.width]
        return any(self.cells[column].strip() for column in columns)

    def is_numbered_like_a_row(self) -> bool:
        """Does it begin with 7, and the next row with 8? A number alone may be a column's name."""
        if not self.rows:
            return False
        own = self.cells[0].strip()
        following = self.rows[0].cells[0].strip()
        if not _ROW_NUMBER.fullmatch(own) or not _ROW_NUMBER.fullmatch(following):
            return False
        return int(own) + 1 == int(following)

    def _has_extra(self, cells: list[str]) -> bool:
        return any(map(str.strip, cells[self.width :]))

    def _is_majority(self, row_count: int) -> bool:
        return 2 * row_count > len(self.rows)

    @cached_property
    def _usual_numerals(self) -> set[_Numeral]:
        counts = Counter[_Numeral]()
        for row in self.rows:
            counts.update(_numerals(row.cells))
        return {numeral for numeral, count in counts.items() if self._is_majority(count)}


def split_line(text: str, separator: str) -> list[str]:
    """Split one line, whatever its quotes, and keep the spaces."""
    return next(csv.reader([text], delimiter=separator))


def is_prose(text: str, separator: str) -> bool:
    """People put a space after each comma, and programs do not."""
    later_cells = split_line(text, separator)[1:]
    return bool(later_cells) and all(cell.startswith(" ") for cell in later_cells)


def _numerals(cells: list[str]) -> list[_Numeral]:
    numerals = []
    for kind, pattern in _NUMERAL_PATTERNS.items():
        for column, cell in enumerate(cells):
            if pattern.fullmatch(cell.strip()):
                numerals.append(_Numeral(column, kind))
    return numerals
