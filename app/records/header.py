"""Finds a CSV file's header and separator.

Lines above the header get no result, so the first line with the prompt's columns is the header
unless it is plainly a title, and a file whose title could be its first rows is refused.
"""

import csv
import re
from contextlib import suppress
from itertools import islice

import click

from castwell.app.records.candidate import Candidate, is_prose, split
from castwell.app.records.prompt import plain
from castwell.app.records.snapshot import Record, Snapshot, records

_SEPARATORS = ",;\t|"
_BLANKS = _SEPARATORS + '" \r\n'
_HEADER_WITHIN = 50  # lines from the top
_HEADER_LINES = 50  # that the quoted cells of a header may span
_TITLE_LINES = 10
_SEPARATOR_LINE = re.compile(r'"?sep=([^\s"]|\t)"?[,;\s]*', re.IGNORECASE)  # Excel's


def find_header(source: Snapshot, columns: list[str], line: int | None) -> tuple[Candidate, str]:
    """Return the header, and a notice for the user or "". `line` is the user's own choice."""
    search = _Search(source, columns, line)
    header, *others = search.candidates
    for lower in others:
        if search.could_replace(header, lower):
            if not _is_plainly_title(header, lower):
                doubt = f"lines {header.line} and {lower.line} could each be the header"
                raise click.ClickException(f"{source.path}: {doubt}; say which with --header-line")
            header = lower
    above = search.lines_above(header)
    if not line and (search.is_in_a_cell(header) or _could_be_row(header, above)):
        first = min(above, default=header.line)
        raise click.ClickException(
            f"{source.path}: line {header.line} has the prompt's columns, but the rows seem to "
            f"begin on line {first} ({_excerpt(above.get(first, header.text))}); add a header at "
            f"the top, or give --header-line {header.line} if that line is the header"
        )
    return header, _notice(header, above)


class _Search:
    """The first lines of a file, and those among them that have the prompt's columns."""

    def __init__(self, source: Snapshot, columns: list[str], line: int | None) -> None:
        self._source = source
        self._needed = set(map(plain, columns))
        self._lines = range(line or 1, (line or _HEADER_WITHIN) + 1)
        self._top = list(islice(source.lines(), self._lines.stop + _HEADER_LINES))
        if not self._top:
            raise click.ClickException(f"{source.path} is empty")
        self.candidates = []
        if declared := _SEPARATOR_LINE.fullmatch(self._top[0]):
            self._top[0] = ""
            self.candidates = self._candidates(declared[1])
        if not self.candidates:
            self.candidates = self._candidates(_SEPARATORS)
        if not self.candidates:
            place = f"on line {line}" if line else f"in its first {_HEADER_WITHIN} lines"
            message = f"{source.path} has no header with the columns {', '.join(columns)} {place}"
            raise click.ClickException(message)

    def lines_above(self, header: Candidate) -> dict[int, str]:
        numbered = enumerate(self._top[: header.line - 1], 1)
        return {number: text for number, text in numbered if text.strip(_BLANKS)}

    def could_replace(self, upper: Candidate, lower: Candidate) -> bool:
        """Could `upper` be a title, and `lower` the header?"""
        if list(map(plain, upper.cells)) == list(map(plain, lower.cells)):
            return False
        between = [row for row in upper.rows if row.line < lower.line]
        if upper.width > 1 and any(upper.fits(row.cells) for row in between):
            return False
        if self._spans(lower.line, upper.line, upper.separator):
            return False
        if len(between) > min(len(lower.rows), _TITLE_LINES):
            return False
        if not lower.fits_most_rows() or lower.has_numerals_like_rows(lower.cells):
            return False
        if upper.width == 1 or (upper.is_prose() and not lower.is_prose()):
            return True
        is_row = any(upper.fits(row.cells) for row in upper.rows if row.line == lower.line)
        return lower.width > 1 and not is_row

    def is_in_a_cell(self, header: Candidate) -> bool:
        """Are the columns' names words in a quoted cell, or in a row with another separator?"""
        for separator in _SEPARATORS:
            if self._spans(header.line, 1, separator):
                return True
            record = self._record_at(header.line, separator)
            if separator == header.separator or not record or len(record.cells) < 2:
                continue
            other = Candidate(self._source, separator, record, header.text)
            if other.is_counted_on_from():
                return True
            if other.fits_most_rows() and not header.splits_most_rows():
                return True
        return False

    def _spans(self, line: int, start: int, separator: str) -> bool:
        lines = islice(self._top, start - 1, None)
        with suppress(csv.Error):
            for record in records(lines, separator, start, strict=True):
                if record.last_line >= line:
                    return record.line < line
        return False

    def _candidates(self, separators: str) -> list[Candidate]:
        candidates = []
        for line in self._lines:
            readings = []
            for separator in separators:
                record = self._record_at(line, separator)
                if record and self._needed <= set(map(plain, record.cells)):
                    readings.append(Candidate(self._source, separator, record, self._top[line - 1]))
            if any(reading.width > 1 for reading in readings[1:]):
                readings.sort(key=lambda each: (each.splits_most_rows(), each.width), reverse=True)
            candidates += readings[:1]
        return candidates

    def _record_at(self, line: int, separator: str) -> Record | None:
        lines = islice(self._top, line - 1, None)
        try:
            return next(records(lines, separator, line, strict=True), None)
        except csv.Error:
            return None


def _is_plainly_title(upper: Candidate, lower: Candidate) -> bool:
    if lower.is_prose():
        return False
    if lower.stands_out():
        return True
    if upper.width == 1:
        return len(lower.rows) > 1 and all(lower.fits(row.cells) for row in lower.rows)
    return not upper.splits_most_rows()


def _could_be_row(header: Candidate, above: dict[int, str]) -> bool:
    """Could it be a row of a file whose own header is missing, or has other columns?"""
    if header.is_counted_on_from():
        return True
    if not above:
        return False
    lookalikes = [text for text in above.values() if _same_shape(text, header.text)]
    if any(header.has_numerals_like_rows(split(text, header.separator)) for text in lookalikes):
        return True
    if header.stands_out():
        return False
    if len(above) > _TITLE_LINES:
        return True
    if _is_set_apart(header, above):
        return False
    if header.width == 1:  # a title and a row look the same, and one title is allowed
        return sum(not text.startswith("# ") for text in above.values()) > 1
    return bool(lookalikes) or not header.splits_most_rows()


def _is_set_apart(header: Candidate, above: dict[int, str]) -> bool:
    """An empty line ends a title, unless there is one after every row."""
    if header.line - 1 in above or header.has_numerals_like_rows(header.cells):
        return False
    return bool(header.rows) and header.rows[0].line == header.last_line + 1


def _same_shape(text: str, header_text: str) -> bool:
    for separator in _SEPARATORS:
        if is_prose(text, separator) and not is_prose(header_text, separator):
            continue
        header_cells = _filled(split(header_text, separator))
        cells = _filled(split(text, separator))
        if min(cells, header_cells) > 1 and 2 * cells > header_cells:
            return True
    return False


def _filled(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _excerpt(text: str) -> str:
    return repr(text.strip()[:60])


def _notice(header: Candidate, above: dict[int, str]) -> str:
    if above:
        lines = "1 line" if len(above) == 1 else f"{len(above)} lines"
        first = _excerpt(above[min(above)])
        return f"passed over {lines} above the header on line {header.line}, beginning {first}"
    if header.has_numerals_like_rows(header.cells):
        return f"took line {header.line} as the header, though it has numbers as the rows do"
    return ""
