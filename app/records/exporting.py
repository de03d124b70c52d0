"""Writes all of a job's results at once: as a workbook, as Parquet or as CSV."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import date, datetime
from itertools import batched
from pathlib import Path
from typing import Any

import click

from castwell.app.records.columns import Columns
from castwell.app.records.layout import CsvLayout
from castwell.app.records.rows import Result, as_text

_MAX_SHEET_ROWS = (1 << 20) - 1  # below the header
_MAX_SHEET_COLUMNS = 1 << 14
_MAX_CELL_CHARACTERS = 32_767  # in UTF-16
_CUT_MARK = " [cut short: a cell holds no more]"
_EXACT_INTEGERS = 10**15  # Excel rounds larger ones
_FIRST_EXCEL_YEAR = 1900
_COLUMN_WIDTH = 20
_ROW_GROUP = 16_384
_PYTHON_TYPES = {"integer": int, "number": float, "boolean": bool}


def write_csv(layout: CsvLayout, path: Path, results: Iterable[Result]) -> None:
    with path.open("wb") as file:
        file.write(layout.header())
        file.writelines(map(layout.line, results))


def _rows(columns: Columns, results: Iterable[Result]) -> Iterator[list[Any]]:
    date_types = [columns.date_types.get(name) for name in columns.names]
    for result in results:
        cells = columns.input_cells(result.cells) + columns.outcome_cells(result)
        yield list(map(_with_date, cells, date_types, strict=True))


def _with_date(cell: Any, date_type: type[date] | None) -> Any:
    if date_type and isinstance(cell, str):
        with suppress(ValueError):
            return date_type.fromisoformat(cell)
    return cell


def check_sheet_size(path: Path, row_count: int, columns: Columns) -> None:
    if row_count > _MAX_SHEET_ROWS or len(columns.names) > _MAX_SHEET_COLUMNS:
        holds = f"{_MAX_SHEET_ROWS:,} rows of {_MAX_SHEET_COLUMNS:,} columns"
        raise click.ClickException(f"{path} could hold only {holds}; use .parquet or .csv")


def write_workbook(columns: Columns, path: Path, results: Iterable[Result]) -> None:
    from xlsxwriter import Workbook

    with path.open("wb") as file, Workbook(file, {"constant_memory": True}) as workbook:
        sheet = workbook.add_worksheet("Records")
        sheet.freeze_panes(1, 0)
        sheet.set_column(0, len(columns.names) - 1, _COLUMN_WIDTH)
        styles = {
            date: workbook.add_format({"num_format": "yyyy-mm-dd"}),
            datetime: workbook.add_format({"num_format": "yyyy-mm-dd hh:mm:ss"}),
        }
        for column, name in enumerate(columns.names):
            _write_text(sheet, 0, column, name)
        for row, cells in enumerate(_rows(columns, results), 1):
            for column, cell in enumerate(cells):
                if isinstance(cell, bool):
                    sheet.write_boolean(row, column, cell)
                elif _is_sheet_number(cell):
                    sheet.write_number(row, column, cell)
                elif _is_sheet_date(cell):
                    sheet.write_datetime(row, column, cell, styles[type(cell)])
                elif cell is not None:
                    text = cell.isoformat() if isinstance(cell, date) else as_text(cell)
                    _write_text(sheet, row, column, text)


def _is_sheet_number(cell: Any) -> bool:
    return isinstance(cell, int | float) and abs(cell) < _EXACT_INTEGERS


def _is_sheet_date(cell: Any) -> bool:
    has_zone = isinstance(cell, datetime) and cell.tzinfo is not None
    return isinstance(cell, date) and cell.year >= _FIRST_EXCEL_YEAR and not has_zone


def _write_text(sheet: Any, row: int, column: int, text: str) -> None:
    """Written as a string, a text is never a formula or a link."""
    units = text.encode("utf-16-le")
    if len(units) > 2 * _MAX_CELL_CHARACTERS:
        kept = units[: 2 * (_MAX_CELL_CHARACTERS - len(_CUT_MARK))]
        text = kept.decode("utf-16-le", errors="ignore") + _CUT_MARK
    if text.startswith("<r>") and text.endswith("</r>"):  # XlsxWriter would take it for markup
        sheet.write_rich_string(row, column, text[0], text[1], text[2:])
    else:
        sheet.write_string(row, column, text)


def write_parquet(columns: Columns, path: Path, results: Iterable[Result]) -> None:
    """`results` is read twice: first for the columns' types."""
    import pyarrow
    from pyarrow import parquet

    types: list[Any] = [pyarrow.null()] * len(columns.names)
    for rows in batched(_rows(columns, results), _ROW_GROUP, strict=False):
        types = list(map(_widened, types, zip(*rows, strict=True), strict=True))
    fields = []
    for name, found in zip(columns.names, types, strict=True):
        if found == pyarrow.null():
            python_type = _PYTHON_TYPES.get(str(columns.json_types.get(name)), str)
            example = date.min if name in columns.date_types else python_type()
            fields.append((name, pyarrow.infer_type([example])))
        else:
            fields.append((name, found or pyarrow.string()))

    with parquet.ParquetWriter(path, pyarrow.schema(fields)) as writer:
        for rows in batched(_rows(columns, results), _ROW_GROUP, strict=False):
            data = [
                cells if found else [None if cell is None else as_text(cell) for cell in cells]
                for found, cells in zip(types, zip(*rows, strict=True), strict=True)
            ]
            writer.write_table(pyarrow.table(data, schema=writer.schema))


def _widened(known: Any, cells: tuple[Any, ...]) -> Any:
    """Return a type that also holds these cells exactly, or None if only their texts will do."""
    import pyarrow

    if known is None or any(map(_has_object, cells)):
        return None
    try:
        both = [pyarrow.schema([("", each)]) for each in (known, pyarrow.array(cells).type)]
        return pyarrow.unify_schemas(both, promote_options="permissive").field(0).type
    except pyarrow.ArrowException, OverflowError:
        return None


def _has_object(cell: Any) -> bool:
    """Objects whose keys differ from row to row would make a type of any width."""
    if isinstance(cell, list):
        return any(map(_has_object, cell))
    return isinstance(cell, dict)
