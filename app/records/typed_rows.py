"""Reads the rows of a workbook or a Parquet file, whose cells have types."""

import csv
import io
from collections.abc import Iterable, Iterator
from datetime import date
from itertools import islice
from typing import Any

import click
import msgspec

from castwell.app.records.header import NoHeaderError, column_names, find_header
from castwell.app.records.prompt_template import column_key
from castwell.app.records.rows import Row
from castwell.app.records.snapshot import Lines, Snapshot

_EXCERPT_ROWS = 200  # among which the header is looked for
_PARQUET_BATCH_ROWS = 1024


class TypedRows:
    """Yields cells as JSON has them, and notes which columns hold dates."""

    def __init__(self, names: list[str], notice: str = "") -> None:
        self.names = names
        self.notice = notice
        self._types: dict[str, set[type]] = {name: set() for name in names}

    def _records(self) -> Iterable[dict[str, Any]]:
        raise NotImplementedError

    def __iter__(self) -> Iterator[Row]:
        for record in self._records():
            for name, cell in record.items():
                if cell is not None:
                    self._types[name].add(type(cell))
            yield Row(msgspec.json.decode(msgspec.json.encode(record, enc_hook=str)))

    def date_columns(self) -> dict[str, type[date]]:
        """Call this once the rows have been read."""
        only = {name: next(iter(types)) for name, types in self._types.items() if len(types) == 1}
        return {name: kind for name, kind in only.items() if issubclass(kind, date)}


class ParquetRows(TypedRows):
    def __init__(self, source: Snapshot, needed_columns: list[str]) -> None:
        from pyarrow import ArrowException, parquet

        self._path = source.path
        self._errors = (ArrowException, OSError, ValueError)
        try:
            self._file = parquet.ParquetFile(source.content)
        except self._errors as error:
            raise click.ClickException(
                f"{source.path} is {source.kind} that is damaged: {error}"
            ) from None
        names = self._file.schema_arrow.names
        missing = [
            name for name in needed_columns if column_key(name) not in map(column_key, names)
        ]
        if missing:
            has = f"it has {', '.join(names)}"
            raise click.ClickException(f"{source.path} has no column {missing[0]}; {has}")
        super().__init__(names)

    def _records(self) -> Iterator[dict[str, Any]]:
        try:
            for batch in self._file.iter_batches(_PARQUET_BATCH_ROWS):
                yield from batch.to_pylist()
        except self._errors as error:
            raise click.ClickException(f"{self._path} is damaged: {error}") from None


class SheetRows(TypedRows):
    """The one sheet that has the columns. Its header is found as a CSV file's is."""

    def __init__(
        self, source: Snapshot, needed: list[str], sheet: str | None, header_line: int | None
    ) -> None:
        sheets = _read_sheets(source, sheet)
        headers = {}
        for name, rows in sheets.items():
            try:
                headers[name] = find_header(
                    _excerpt(source, rows, header_line), needed, header_line
                )
            except NoHeaderError:
                if len(sheets) == 1:
                    raise
        if len(headers) != 1:
            found = f"the sheets {', '.join(headers)} each have" if headers else "no sheet has"
            advice = "; choose one with --sheet" if headers else ""
            raise click.ClickException(f"{source.path}: {found} {', '.join(needed)}{advice}")

        [(name, (header, notice))] = headers.items()
        self._rows = sheets[name][header.line :]
        cells = [_as_text(cell) for cell in sheets[name][header.line - 1]]
        super().__init__(column_names(cells, needed, source.path, header.line), notice)

    def _records(self) -> Iterator[dict[str, Any]]:
        for row in self._rows:
            if any(_as_text(cell).strip() for cell in row):
                yield dict(zip(self.names, map(_as_value, row), strict=True))


def _read_sheets(source: Snapshot, chosen: str | None) -> dict[str, list[list[Any]]]:
    """Hidden sheets are read only by name. A formula gives the value that was saved with it."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        source.content.seek(0)
        workbook = CalamineWorkbook.from_filelike(source.content)
        shown = SheetVisibleEnum.Visible
        names = [each.name for each in workbook.sheets_metadata if each.visible == shown]
        if chosen is not None:
            names = [name for name in workbook.sheet_names if name.casefold() == chosen.casefold()]
        if not names:
            message = f"{source.path} has the sheets {', '.join(workbook.sheet_names)}"
            raise click.BadParameter(message, param_hint="--sheet")
        sheets = (workbook.get_sheet_by_name(name, load_merged_cells=False) for name in names)
        return {sheet.name: sheet.to_python(skip_empty_area=False) for sheet in sheets}
    except CalamineError as error:
        message = f"{source.path} is {source.kind} that cannot be read: {error}"
        raise click.ClickException(message) from None


def _excerpt(source: Snapshot, rows: list[list[Any]], header_line: int | None) -> Lines:
    """Write the top rows as CSV, each on one line."""
    text = io.StringIO()
    writer = csv.writer(text, delimiter="\t")
    for row in islice(rows, _EXCERPT_ROWS + (header_line or 0)):
        writer.writerow([" ".join(_as_text(cell).split()) for cell in row])
    return Lines(source.path, text)


def _as_value(cell: Any) -> Any:
    """A workbook keeps every number as a float, and an empty cell as an empty text."""
    if isinstance(cell, float) and cell.is_integer():
        return int(cell)
    return None if cell == "" else cell


def _as_text(cell: Any) -> str:
    value = _as_value(cell)
    return "" if value is None else str(value)
