"""A line that could be a CSV file's header, and what the rows below it say about that."""

import csv
import re
from collections import Counter
from functools import cached_property
from itertools import islice

from castwell.app.records.snapshot import Record, Snapshot

_SAMPLE_ROWS = 100
_NUMERALS = {
    "number": re.compile(r"[-+]?\d[\d., ]*"),
    "date": re.compile(r"\d+[-/:][\d.:/ T-]+"),
}


class Candidate:
    def __init__(self, source: Snapshot, separator: str, record: Record, text: str) -> None:
        self._source = source
        self.separator = separator
        self.line, self.last_line, self.cells = record
        self.text = text
        self.width = len(self.cells)

    @cached_property
    def rows(self) -> list[Record]:
        below = self._source.records(self.separator, self.last_line + 1, strict=False)
        return list(islice((row for row in below if not row.is_empty()), _SAMPLE_ROWS))

    def is_prose(self) -> bool:
        return is_prose(self.text, self.separator)

    def fits(self, cells: list[str]) -> bool:
        return len(cells) >= self.width and not self._overflows(cells)

    def fits_most_rows(self) -> bool:
        if self.width == 1:  # a lone column's cells may hold any separator
            return bool(self.rows)
        return 2 * sum(self.fits(row.cells) for row in self.rows) > len(self.rows)

    def splits_most_rows(self) -> bool:
        """Weaker than fitting them: some programs leave out a row's last cells if empty."""
        split = sum(len(row.cells) > 1 and not self._overflows(row.cells) for row in self.rows)
        return self.width > 1 and 2 * split > len(self.rows)

    def has_numerals_like_rows(self, cells: list[str]) -> bool:
        return not self._usual_numerals.isdisjoint(_numerals(cells))

    def stands_out(self) -> bool:
        """A word above a column of numbers or dates, such as `id`, is the mark of a header."""
        if self.has_numerals_like_rows(self.cells):
            return False
        columns = [column for column, _ in self._usual_numerals if column < self.width]
        return any(self.cells[column].strip() for column in columns)

    def is_counted_on_from(self) -> bool:
        """Does it begin with 1, and the next row with 2? A number alone may be a column's name."""
        if not self.rows:
            return False
        own = self.cells[0].strip()
        following = self.rows[0].cells[0].strip()
        if not all(re.fullmatch(r"\d{1,18}", cell) for cell in (own, following)):
            return False
        return int(own) + 1 == int(following)

    def _overflows(self, cells: list[str]) -> bool:
        return any(map(str.strip, cells[self.width :]))

    @cached_property
    def _usual_numerals(self) -> set[tuple[int, str]]:
        counts = Counter(numeral for row in self.rows for numeral in _numerals(row.cells))
        return {numeral for numeral, count in counts.items() if 2 * count > len(self.rows)}


def split(text: str, separator: str) -> list[str]:
    """Split one line, whatever its quotes, and keep the spaces."""
    return next(csv.reader([text], delimiter=separator))


def is_prose(text: str, separator: str) -> bool:
    """People put a space after each comma, and programs do not."""
    later_cells = split(text, separator)[1:]
    return bool(later_cells) and all(cell.startswith(" ") for cell in later_cells)


def _numerals(cells: list[str]) -> list[tuple[int, str]]:
    """Return the column and the kind of each cell that is a number or a date."""
    return [
        (column, kind)
        for kind, pattern in _NUMERALS.items()
        for column, cell in enumerate(cells)
        if pattern.fullmatch(cell.strip())
    ]
