"""Finds a CSV file's header and separator.

Lines above the header get no result, so a header found too low loses rows in silence. Where
there is doubt, the file is therefore refused. With the prompt `{text}`:

1. Each of the top lines that has a cell `text`, under any separator, is a candidate.
2. The first candidate is the header, unless it is plainly a title above a later one, as
   `Export, text, 2024` is above `id;text`. If either could be the header, the file is refused.
3. The winner may itself be a row of a file with no header, as `2,text` is below `1,Ada`, or
   part of a row's cell. Then too the file is refused.
4. Whatever is left above the header is a title, and the user is told of it.
"""

import csv
import re
from collections import Counter
from contextlib import suppress
from itertools import islice
from pathlib import Path

import click

from castwell.app.records.candidate import Candidate, is_prose, split_line
from castwell.app.records.prompt_template import column_key
from castwell.app.records.snapshot import CsvRow, Lines, parse_csv

_SEPARATORS = ",;\t|"
_BLANKS = _SEPARATORS + '" \r\n'  # a line of nothing else is empty
_SEPARATOR_LINE = re.compile(r'"?sep=([^\s"]|\t)"?[,;\s]*', re.IGNORECASE)  # Excel's
_SEARCHED_LINES = 50
_MAX_HEADER_LINES = 50  # that the quoted cells of a header may span
_MAX_TITLE_LINES = 10
_EXCERPT_CHARACTERS = 60


class NoHeaderError(click.ClickException):
    """No line has the columns."""


def column_names(cells: list[str], needed: list[str], path: Path, line: int) -> list[str]:
    """`Note` and `note` may stand side by side, unless the prompt could mean either."""
    names = [cell.strip() or f"column {number}" for number, cell in enumerate(cells, 1)]
    needed_keys = set(map(column_key, needed))
    name_counts = Counter(names)
    key_counts = Counter(map(column_key, names))
    for name in names:
        key = column_key(name)
        if name_counts[name] > 1 or (key in needed_keys and key_counts[key] > 1):
            raise click.ClickException(f"{path} has two columns named {name} on line {line}")
    return names


def find_header(
    source: Lines, columns: list[str], chosen_line: int | None
) -> tuple[Candidate, str]:
    """Return the header, and a notice for the user or "". `chosen_line` is the user's choice."""
    search = _HeaderSearch(source, columns, chosen_line)
    header = search.best_candidate()
    above = search.lines_above(header)
    if not chosen_line and (search.is_in_a_cell(header) or _could_be_row(header, above)):
        first_line = min(above, default=header.line)
        excerpt = _excerpt(above.get(first_line, header.text))
        raise click.ClickException(
            f"{source.path}: line {header.line} has the prompt's columns, but the rows seem to "
            f"begin on line {first_line} ({excerpt}); add a header at the top, or give "
            f"--header-line {header.line} if that line is the header"
        )
    return header, _notice(header, above)


class _HeaderSearch:
    """The top lines of a file, and the candidates among them."""

    def __init__(self, source: Lines, columns: list[str], chosen_line: int | None) -> None:
        self._source = source
        self._needed_keys = set(map(column_key, columns))
        if chosen_line:
            self._searched_lines = range(chosen_line, chosen_line + 1)
            where = f"on line {chosen_line}"
        else:
            self._searched_lines = range(1, _SEARCHED_LINES + 1)
            where = f"in its first {_SEARCHED_LINES} lines"
        self._top = list(islice(source.lines(), self._searched_lines.stop + _MAX_HEADER_LINES))
        if not self._top:
            raise NoHeaderError(f"{source.path} is empty")

        self._candidates = []
        declaration = _SEPARATOR_LINE.fullmatch(self._top[0])
        if declaration:
            self._top[0] = ""  # it is neither a header nor a title
            self._candidates = self._find_candidates(separators=declaration[1])
        if not self._candidates:
            self._candidates = self._find_candidates(_SEPARATORS)
        if not self._candidates:
            message = f"{source.path} has no header with the columns {', '.join(columns)} {where}"
            raise NoHeaderError(message)

    def best_candidate(self) -> Candidate:
        """Return the first candidate that is not plainly a title."""
        best, *others = self._candidates
        for lower in others:
            if not self._could_be_title(best, lower):
                continue
            if not _is_plainly_title(best, lower):
                raise click.ClickException(
                    f"{self._source.path}: lines {best.line} and {lower.line} could each be "
                    "the header; say which with --header-line"
                )
            best = lower
        return best

    def lines_above(self, header: Candidate) -> dict[int, str]:
        """Return those that are not empty, by number."""
        numbered = enumerate(self._top[: header.line - 1], 1)
        return {number: text for number, text in numbered if text.strip(_BLANKS)}

    def is_in_a_cell(self, header: Candidate) -> bool:
        """Are the columns' names only words in a row's cell?

        The cell may be quoted and span lines. Or the file may have another separator, as with
        `ann;We accept audio, text, video`, which has a column `text` if it is split at commas.
        """
        for separator in _SEPARATORS:
            if self._is_inside_quotes(header.line, separator, from_line=1):
                return True
            row = self._row_at(header.line, separator)
            if separator == header.separator or not row or len(row.cells) < 2:
                continue
            other_reading = Candidate(self._source, separator, row, header.text)
            if other_reading.is_numbered_like_a_row():
                return True
            if other_reading.fits_most_rows() and not header.splits_most_rows():
                return True
        return False

    def _find_candidates(self, separators: str) -> list[Candidate]:
        candidates = []
        for line in self._searched_lines:
            readings = self._readings_of(line, separators)
            if readings:
                candidates.append(_best_reading(readings))
        return candidates

    def _readings_of(self, line: int, separators: str) -> list[Candidate]:
        """Return a candidate for each separator that gives the line the prompt's columns."""
        readings = []
        for separator in separators:
            row = self._row_at(line, separator)
            if row and self._needed_keys <= set(map(column_key, row.cells)):
                readings.append(Candidate(self._source, separator, row, self._top[line - 1]))
        return readings

    def _could_be_title(self, upper: Candidate, lower: Candidate) -> bool:
        """Could `upper` be a title, and `lower` the header?"""
        if list(map(column_key, upper.cells)) == list(map(column_key, lower.cells)):
            return False  # the header comes again, as in files that were joined
        between = [row for row in upper.rows if row.line < lower.line]
        if upper.width > 1 and any(upper.fits(row.cells) for row in between):
            return False  # `upper` has rows of its own
        if self._is_inside_quotes(lower.line, upper.separator, from_line=upper.line):
            return False  # `lower` is text in one of those rows
        if len(between) > min(len(lower.rows), _MAX_TITLE_LINES):
            return False  # too long for a title, or longer than the table would be
        if not lower.fits_most_rows() or lower.has_numerals_like_rows(lower.cells):
            return False  # `lower` does not look like a header

        if upper.width == 1 or (upper.is_prose() and not lower.is_prose()):
            return True  # `upper` looks like a title
        is_row_of_upper = any(upper.fits(row.cells) for row in upper.rows if row.line == lower.line)
        return lower.width > 1 and not is_row_of_upper

    def _is_inside_quotes(self, line: int, separator: str, from_line: int) -> bool:
        """Read from `from_line` on, does `line` continue a cell that an earlier line opened?"""
        lines = islice(self._top, from_line - 1, None)
        with suppress(csv.Error):
            for row in parse_csv(lines, separator, from_line, strict=True):
                if row.last_line >= line:
                    return row.line < line
        return False

    def _row_at(self, line: int, separator: str) -> CsvRow | None:
        lines = islice(self._top, line - 1, None)
        try:
            return next(parse_csv(lines, separator, line, strict=True), None)
        except csv.Error:
            return None


def _best_reading(readings: list[Candidate]) -> Candidate:
    """Prefer a separator that splits the rows too, and then the one that gives the most columns."""
    first, *others = readings
    if all(other.width == 1 for other in others):  # no rival, so the rows need not be read
        return first
    return max(readings, key=lambda reading: (reading.splits_most_rows(), reading.width))


def _is_plainly_title(upper: Candidate, lower: Candidate) -> bool:
    """Given that `upper` could be a title above the header `lower`, is it beyond doubt?"""
    if lower.is_prose():
        return False
    if lower.has_word_above_numerals():
        return True
    if upper.width == 1:  # it could head any lines, so they must all be a table under `lower`
        return len(lower.rows) > 1 and all(lower.fits(row.cells) for row in lower.rows)
    return not upper.splits_most_rows()


def _could_be_row(header: Candidate, above: dict[int, str]) -> bool:
    """Could it be a row of a file whose own header is missing, or has other columns?

    The tests go from the strongest evidence to the weakest, and the first that applies decides.
    """
    if header.is_numbered_like_a_row():
        return True
    if not above:
        return False
    lookalikes = [text for text in above.values() if _has_similar_width(text, header.text)]
    for text in lookalikes:
        if header.has_numerals_like_rows(split_line(text, header.separator)):
            return True  # there is a row above it
    if header.has_word_above_numerals():
        return False
    if len(above) > _MAX_TITLE_LINES:
        return True
    if _is_set_apart(header, above):
        return False
    if header.width == 1:  # a title and a row look the same, and one title is allowed
        uncommented = [text for text in above.values() if not text.startswith("# ")]
        return len(uncommented) > 1
    return bool(lookalikes) or not header.splits_most_rows()


def _is_set_apart(header: Candidate, above: dict[int, str]) -> bool:
    """An empty line ends a title, unless there is one after every row."""
    has_text_just_above = header.line - 1 in above
    if has_text_just_above or header.has_numerals_like_rows(header.cells):
        return False
    return bool(header.rows) and header.rows[0].line == header.last_line + 1


def _has_similar_width(text: str, header_text: str) -> bool:
    """Does a separator give both lines several cells, and `text` over half as many as the other?"""
    for separator in _SEPARATORS:
        if is_prose(text, separator) and not is_prose(header_text, separator):
            continue
        header_width = _count_filled_cells(header_text, separator)
        width = _count_filled_cells(text, separator)
        if min(width, header_width) > 1 and 2 * width > header_width:
            return True
    return False


def _count_filled_cells(text: str, separator: str) -> int:
    return len([cell for cell in split_line(text, separator) if cell.strip()])


def _excerpt(text: str) -> str:
    return repr(text.strip()[:_EXCERPT_CHARACTERS])


def _notice(header: Candidate, above: dict[int, str]) -> str:
    if above:
        lines = "1 line" if len(above) == 1 else f"{len(above)} lines"
        excerpt = _excerpt(above[min(above)])
        return f"passed over {lines} above the header on line {header.line}, beginning {excerpt}"
    if header.has_numerals_like_rows(header.cells):
        return f"took line {header.line} as the header, though it has numbers as the rows do"
    return ""
