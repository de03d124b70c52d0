"""Reads the input's rows, and fills the prompt from each."""

import csv
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from datetime import date
from itertools import islice, zip_longest
from pathlib import Path
from typing import Any

import click
import msgspec

from castwell.app.documents import kinds
from castwell.app.records.candidate import Candidate
from castwell.app.records.formats import has_json_name
from castwell.app.records.header import column_names, find_header
from castwell.app.records.prompt_template import PromptTemplate, UnusableRowError, column_key
from castwell.app.records.rows import Row
from castwell.app.records.snapshot import CsvRow, Snapshot
from castwell.app.records.typed_rows import ParquetRows, SheetRows, TypedRows

_JSON_START = re.compile(r'\{\s*["}]|\[\s*[{\]]')
_NO_SEPARATOR = "\x1f"  # the csv module needs one, and text does not have this one


class Table:
    """Making one reads the whole file once, so that a fault in it shows before any work is done."""

    def __init__(
        self,
        path: Path,
        prompt: str | PromptTemplate,
        encoding: str = "UTF-8",
        header_line: int | None = None,
        sheet: str | None = None,
    ) -> None:
        self._template = PromptTemplate(prompt) if isinstance(prompt, str) else prompt
        self.path = path
        self.source = Snapshot(path, encoding)
        self.separator = ","
        self.notice = ""  # for the user, about the choice of header
        self.row_count = 0
        self.columns: list[str] = []
        self.date_columns: dict[str, type[date]] = {}
        try:
            self.is_json = not self.source.kind and _is_json(self.source)
            self.is_csv = not (self.source.kind or self.is_json)
            self._rows = self._open_rows(header_line, sheet)
            self._count_rows_and_find_columns()
        except UnicodeError:
            advice = "name its encoding with --encoding, such as cp1252 or utf-16"
            raise click.ClickException(f"{path} is not text in {encoding}; {advice}") from None
        except csv.Error as error:
            raise click.ClickException(f"{path}, {error}") from None

    def __iter__(self) -> Iterator[Row]:
        return map(self._with_prompt, self._rows)

    def close(self) -> None:
        self.source.close()

    def _open_typed_rows(self, header_line: int | None, sheet: str | None) -> TypedRows:
        kind = self.source.kind
        if kind == kinds.PARQUET:
            return ParquetRows(self.source, self._template.columns)
        if kind in (kinds.EXCEL, kinds.OPEN_WORKBOOK, kinds.OLD_OFFICE):
            return SheetRows(self.source, self._template.columns, sheet, header_line)
        advice = "a table is CSV, JSON, a workbook or Parquet"
        if kind in (kinds.PDF, kinds.WORD):
            advice = "`castwell extract` reads a folder of documents"
        raise click.ClickException(f"{self.path} is {kind}, and no table; {advice}")

    def _open_rows(self, header_line: int | None, sheet: str | None) -> Iterable[Row]:
        if self.source.kind:
            typed = self._open_typed_rows(header_line, sheet)
            self.notice = typed.notice
            self.columns = typed.names
            return typed
        if not self.is_csv:
            return _JsonRows(self.source)
        header, self.notice = find_header(self.source, self._template.columns, header_line)
        rows = _CsvRows(self.source, header, self._template.columns)
        self.separator = header.separator
        self.columns = rows.names
        return rows

    def _count_rows_and_find_columns(self) -> None:
        columns = dict.fromkeys(self.columns)  # an ordered set
        for row in self._rows:
            columns |= dict.fromkeys(row.cells)
            self.row_count += 1
        self.columns = list(columns)
        if isinstance(self._rows, TypedRows):
            self.date_columns = self._rows.date_columns()

    def _with_prompt(self, row: Row) -> Row:
        if row.fault:
            return row
        try:
            return Row(row.cells, self._template.fill(row.cells))
        except UnusableRowError as error:
            return Row(row.cells, fault=str(error))


class _CsvRows:
    def __init__(self, source: Snapshot, header: Candidate, needed_columns: list[str]) -> None:
        self._source = source
        self._header = header
        self.names = column_names(header.cells, needed_columns, source.path, header.line)
        self._header_keys = list(map(column_key, header.cells))
        self._header_key_set = set(self._header_keys)
        self._separator = header.separator
        # A spreadsheet that separates with semicolons does not quote a lone column's commas.
        if header.width == 1 and not self._fits(self._separator) and self._fits(_NO_SEPARATOR):
            self._separator = _NO_SEPARATOR

    def __iter__(self) -> Iterator[Row]:
        width = len(self.names)
        for row in self._filled_rows(self._separator):
            cells = dict(zip_longest(self.names, row.cells[:width], fillvalue=""))
            extra_cells = [cell for cell in row.cells[width:] if cell.strip()]
            if extra_cells:
                cells["extra cells"] = self._separator.join(extra_cells)
                yield Row(cells, fault=f"line {row.last_line} has more cells than the header")
            elif self._repeats_header(row):
                yield Row(cells, fault=f"line {row.line} repeats the header")
            else:
                yield Row(cells)

    def _filled_rows(self, separator: str) -> Iterator[CsvRow]:
        below = self._source.csv_rows(separator, self._header.last_line + 1)
        return (row for row in below if not row.is_empty())

    def _fits(self, separator: str) -> bool:
        """With this separator, does every row have the header's width?"""
        try:
            return all(self._header.fits(row.cells) for row in self._filled_rows(separator))
        except csv.Error:
            return False

    def _repeats_header(self, row: CsvRow) -> bool:
        """Files that were joined have their headers, and byte-order marks, among the rows."""
        first_key = column_key(row.cells[0].lstrip("\ufeff").strip('"'))
        if first_key not in self._header_key_set:
            return False
        if len(self._header_key_set - {""}) == 1:  # a lone column's name may well be a value too
            return False
        keys = [first_key, *map(column_key, row.cells[1 : len(self.names)])]
        if keys == self._header_keys:
            return True
        if Counter(keys) == Counter(self._header_keys):
            raise click.ClickException(
                f"{self._source.path}, line {row.line}: the header comes again with its "
                "columns in another order; run each part as a file of its own"
            )
        return False


class _JsonRows:
    """JSON Lines, or one array of objects."""

    def __init__(self, source: Snapshot) -> None:
        self._source = source
        self._array_items = None
        first_line = next(_filled_lines(source), "")
        if first_line == "{":
            advice = "give an array of objects, or one object to a line"
            raise click.ClickException(f"{source.path} has a JSON object across lines; {advice}")
        if first_line.startswith("["):
            self._array_items = self._read_array(first_line)

    def __iter__(self) -> Iterator[Row]:
        for text in self._texts():
            try:
                yield Row(msgspec.json.decode(text, type=dict[str, Any]))
            except (msgspec.DecodeError, RecursionError) as error:
                yield Row({"line": text}, fault=f"not a JSON object: {error}")

    def _texts(self) -> Iterator[str]:
        if self._array_items is None:
            return _filled_lines(self._source)
        return (bytes(item).decode() for item in self._array_items)

    def _read_array(self, first_line: str) -> list[msgspec.Raw] | None:
        """Return the items, or None for JSON Lines whose first line is a bad one."""
        try:
            return msgspec.json.decode("".join(self._source.lines()), type=list[msgspec.Raw])
        except (msgspec.DecodeError, RecursionError) as error:
            is_named_as_lines = self._source.path.suffix.lower() in (".jsonl", ".ndjson")
            opens_array = first_line == "[" or _JSON_START.match(first_line)
            if is_named_as_lines or not opens_array:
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
    start = "".join(islice(_filled_lines(source), 2))  # a bracket may have a line to itself
    return bool(_JSON_START.match(start))
