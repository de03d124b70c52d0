"""Reads the input's rows, and fills the prompt from each."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any, NamedTuple

import click
import msgspec

from castwell.app.records.candidate import Candidate
from castwell.app.records.formats import has_json_name
from castwell.app.records.header import find_header
from castwell.app.records.prompt import Prompt, UnusableRowError, plain
from castwell.app.records.snapshot import Record, Snapshot

_JSON_START = re.compile(r'\{\s*["}]|\[\s*[{\]]')
_NO_SEPARATOR = "\x1f"  # the csv module needs one, and text does not have this one


class Row(NamedTuple):
    cells: dict[str, Any]
    prompt: str = ""
    fault: str | None = None


class Table:
    """Making one reads the whole file once, so that a fault in it shows before any work is done."""

    def __init__(
        self,
        path: Path,
        prompt: str,
        encoding: str = "UTF-8",
        header_line: int | None = None,
    ) -> None:
        self._prompt = Prompt(prompt)
        self.source = Snapshot(path, encoding)
        self.separator = ","
        self.notice = ""
        self.count = 0
        self._rows: _CsvRows | _JsonRows
        columns: dict[str, None] = {}
        try:
            self.is_csv = not _is_json(self.source)
            if self.is_csv:
                header, self.notice = find_header(self.source, self._prompt.columns, header_line)
                self._rows = _CsvRows(self.source, header, self._prompt.columns)
                self.separator = header.separator
                columns = dict.fromkeys(self._rows.names)
            else:
                self._rows = _JsonRows(self.source)
            for row in self._rows:
                columns |= dict.fromkeys(row.cells)
                self.count += 1
        except UnicodeError:
            advice = "name its encoding with --encoding, such as cp1252 or utf-16"
            raise click.ClickException(f"{path} is not text in {encoding}; {advice}") from None
        except csv.Error as error:
            raise click.ClickException(f"{path}, {error}") from None
        self.columns = list(columns)

    def __iter__(self) -> Iterator[Row]:
        return map(self._with_prompt, self._rows)

    def close(self) -> None:
        self.source.close()

    def _with_prompt(self, row: Row) -> Row:
        if row.fault:
            return row
        try:
            return Row(row.cells, self._prompt.fill(row.cells))
        except UnusableRowError as error:
            return Row(row.cells, fault=str(error))


class _CsvRows:
    def __init__(self, source: Snapshot, header: Candidate, needed: list[str]) -> None:
        self._source = source
        self._header = header
        self.names = [cell.strip() or f"column {n}" for n, cell in enumerate(header.cells, 1)]
        self._check_names(set(map(plain, needed)))
        self._plain_cells = list(map(plain, header.cells))
        self._plain_set = set(self._plain_cells)
        self._separator = header.separator
        # A spreadsheet that separates with semicolons does not quote a lone column's commas.
        if header.width == 1 and not self._fits(self._separator) and self._fits(_NO_SEPARATOR):
            self._separator = _NO_SEPARATOR

    def __iter__(self) -> Iterator[Row]:
        width = len(self.names)
        for record in self._records(self._separator):
            cells = dict(zip_longest(self.names, record.cells[:width], fillvalue=""))
            if extra := [cell for cell in record.cells[width:] if cell.strip()]:
                cells["extra cells"] = self._separator.join(extra)
                yield Row(cells, fault=f"line {record.last_line} has more cells than the header")
            elif self._repeats_header(record):
                yield Row(cells, fault=f"line {record.line} repeats the header")
            else:
                yield Row(cells)

    def _records(self, separator: str) -> Iterator[Record]:
        below = self._source.records(separator, self._header.last_line + 1)
        return (record for record in below if not record.is_empty())

    def _fits(self, separator: str) -> bool:
        try:
            return all(self._header.fits(record.cells) for record in self._records(separator))
        except csv.Error:
            return False

    def _check_names(self, needed: set[str]) -> None:
        counts = Counter(self.names)
        plain_counts = Counter(map(plain, self.names))
        for name in self.names:
            if counts[name] > 1 or (plain(name) in needed and plain_counts[plain(name)] > 1):
                raise click.ClickException(
                    f"{self._source.path} has two columns named {name} on line {self._header.line}"
                )

    def _repeats_header(self, record: Record) -> bool:
        """Files that were joined have their headers, and byte-order marks, among the rows."""
        first = plain(record.cells[0].lstrip("\ufeff").strip('"'))
        if first not in self._plain_set or len(self._plain_set - {""}) == 1:
            return False
        cells = [first, *map(plain, record.cells[1 : len(self.names)])]
        if cells != self._plain_cells and Counter(cells) == Counter(self._plain_cells):
            raise click.ClickException(
                f"{self._source.path}, line {record.line}: the header comes again with its "
                "columns in another order; run each part as a file of its own"
            )
        return cells == self._plain_cells


class _JsonRows:
    def __init__(self, source: Snapshot) -> None:
        self._source = source
        self._items = None
        first = next(_filled_lines(source), "")
        if first == "{":
            advice = "give an array of objects, or one object to a line"
            raise click.ClickException(f"{source.path} has a JSON object across lines; {advice}")
        if first.startswith("["):
            self._items = self._array(first)

    def __iter__(self) -> Iterator[Row]:
        texts = _filled_lines(self._source)
        if self._items is not None:
            texts = (bytes(item).decode() for item in self._items)
        for text in texts:
            try:
                yield Row(msgspec.json.decode(text, type=dict[str, Any]))
            except (msgspec.DecodeError, RecursionError) as error:
                yield Row({"line": text}, fault=f"not a JSON object: {error}")

    def _array(self, first_line: str) -> list[msgspec.Raw] | None:
        """Return the items, or None for JSON Lines whose first line is a bad one."""
        try:
            return msgspec.json.decode("".join(self._source.lines()), type=list[msgspec.Raw])
        except (msgspec.DecodeError, RecursionError) as error:
            named_as_lines = self._source.path.suffix.lower() in (".jsonl", ".ndjson")
            opens_array = first_line == "[" or _JSON_START.match(first_line)
            if named_as_lines or not opens_array:
                return None
            message = f"{self._source.path} is not one whole JSON array: {error}"
            raise click.ClickException(message) from None


def _filled_lines(source: Snapshot) -> Iterator[str]:
    return filter(None, map(str.strip, source.lines()))


def _is_json(source: Snapshot) -> bool:
    """A pipe has no suffix, so the content decides where the name does not."""
    if has_json_name(source.path):
        return True
    if source.path.suffix.lower() in (".csv", ".tsv"):
        return False
    return bool(_JSON_START.match("".join(islice(_filled_lines(source), 2))))
