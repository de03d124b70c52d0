"""A job's results: which rows have one, and the file that has them in the input's order.

New results are appended to a journal. If rows were inserted or tried again, it is put in order at
the end. A format that cannot be appended to is exported from a journal in JSON Lines.
"""

import hashlib
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import click
import msgspec

from castwell.app.records import exporting, formats
from castwell.app.records.columns import Columns
from castwell.app.records.folder import NAME, Folder
from castwell.app.records.journal import MOVE_IT, Journal, digest_of, replacing
from castwell.app.records.layout import CsvLayout, JsonLinesLayout, Layout
from castwell.app.records.matching import Entry, match
from castwell.app.records.reading import Table
from castwell.app.records.rows import Input, Result, Row

_Exporter = Callable[[Path, Iterable[Result]], None]


class Shape(NamedTuple):
    """What a job's results hold."""

    schema: Any
    extras: list[str]  # `confidence` and `sources`, if they are given
    dots_csv: bool  # whether a CSV file gives nested objects a column for each key


class Output:
    def __init__(self, path: Path, rows: Input, shape: Shape, options: list[Any]) -> None:
        """`options` are all that the results depend on, beside their rows."""
        self._path = path
        self._rows = rows
        self._layout, self._export = _formats_for(path, rows, shape)
        journal_path = path.with_name(f"{path.name}.castwell.jsonl") if self._export else path
        job = hashlib.sha256(msgspec.json.encode([*options, _keys_in_order(shape)], order="sorted"))
        self._journal = Journal(path, journal_path, job.hexdigest())
        try:
            self._check_is_ours(job.hexdigest(), options)
            self._match_rows()
            self._journal.resume(job.hexdigest(), self._layout.header())
        except BaseException:
            self.close()
            raise

    def close(self) -> None:
        self._journal.close()

    def _check_is_ours(self, job: str, options: list[Any]) -> None:
        progress = self._journal.progress
        is_finished = progress.is_finished
        is_same_job = progress.job == job
        if progress.version == 1 and isinstance(self._rows, Table):
            source = self._rows.source
            size = source.size_with_digest(progress.job, prefix=msgspec.json.encode(options))
            is_same_job = size is not None
            is_finished = 0 < progress.rows == self._rows.row_count or size != source.size
        if not is_same_job:
            message = f"{self._path} exists and is not this job's own: its options differ"
            raise click.ClickException(f"{message}; {MOVE_IT}")
        if is_finished and self._journal.has_uncounted_end:
            raise self._journal.not_ours_error()
        self._check_export()

    def _check_export(self) -> None:
        if not (self._export and self._path.exists()):
            return
        if digest_of(self._path) not in self._journal.progress.exports:
            raise self._journal.not_ours_error()

    def _match_rows(self) -> None:
        journal = self._journal
        header = self._layout.header()
        self._entries: list[Entry | None] = [None] * self._rows.row_count
        self._orphans: list[Entry] = []
        if not journal.progress.rows:
            return
        if journal.read(0, len(header)) != header:
            raise self._other_rows_error()
        stored = self._layout.read(journal.lines(len(header)))
        identities = (self._layout.identity(row.cells) for row in self._rows)
        self._entries, orphans = match(stored, len(header), identities)
        if isinstance(self._rows, Folder):
            self._orphans = self._of_removed_files(orphans)
        elif orphans:
            raise self._other_rows_error()

    def _of_removed_files(self, orphans: list[Entry]) -> list[Entry]:
        """Their records are kept. That of a file which has changed gives way to a new one."""
        names = {row.cells[NAME] for row in self._rows}
        return [entry for entry in orphans if self._result_at(entry).cells[NAME] not in names]

    def _other_rows_error(self) -> click.ClickException:
        return click.ClickException(
            f"{self._path} has results for rows that {self._rows.path} does not have: it has been "
            f"edited, or was read differently when they were written; {MOVE_IT}"
        )

    def rows_left(self, retry_failed: bool) -> tuple[Iterator[tuple[int, Row]], int]:
        """Return those that need a result, each with its index, and their number."""
        is_left = [
            entry is None or (retry_failed and entry.status == "failed") for entry in self._entries
        ]
        return ((index, row) for index, row in enumerate(self._rows) if is_left[index]), sum(
            is_left
        )

    def write(self, results: list[tuple[int, Result]]) -> None:
        start = self._journal.progress.size
        lines = [self._layout.line(result) for _, result in results]
        self._journal.append(b"".join(lines), rows=len(lines))
        for (index, result), line in zip(results, lines, strict=True):
            self._entries[index] = Entry(start, len(line), result.status)
            start += len(line)

    def finish(self) -> list[str]:
        """Leave one result for each row, in order. Return their statuses."""
        journal = self._journal
        journal.check_whole()
        entries = [entry for entry in self._entries if entry]
        if len(entries) != self._rows.row_count:
            message = f"{self._path} has {len(entries)} results for {self._rows.row_count} rows"
            raise click.ClickException(message)
        self.export()

        entries += self._orphans
        journal.progress.is_finished = True
        if len(entries) == journal.progress.rows and entries == sorted(entries):
            journal.save_progress()
        else:
            journal.rewrite(self._pieces(entries), rows=len(entries))
        return [entry.status for entry in entries]

    def _pieces(self, entries: list[Entry]) -> Iterator[bytes]:
        yield self._layout.header()
        for entry in entries:
            yield self._journal.read(entry.start, entry.size)

    def export(self) -> None:
        """Write the results so far, if the output is not the journal itself."""
        if self._export is None:
            return
        self._check_export()
        progress = self._journal.progress
        with replacing(self._path) as fresh:
            self._export(fresh, self)
            earlier = [digest_of(self._path)] if self._path.exists() else []
            progress.exports = [*earlier, digest_of(fresh)]
            self._journal.save_progress()

    def __iter__(self) -> Iterator[Result]:
        return map(self._result_at, filter(None, self._entries + self._orphans))

    def _result_at(self, entry: Entry) -> Result:
        return msgspec.json.decode(self._journal.read(entry.start, entry.size), type=Result)


def _formats_for(path: Path, rows: Input, shape: Shape) -> tuple[Layout, _Exporter | None]:
    """Return the journal's layout, and what makes the output from it."""
    if formats.has_json_name(path):
        return JsonLinesLayout(), None
    columns = Columns(rows, shape.schema, shape.extras, is_dotted=True)
    if formats.has_parquet_name(path):
        return JsonLinesLayout(), partial(exporting.write_parquet, columns)
    if formats.has_workbook_name(path):
        exporting.check_sheet_size(path, rows.row_count, columns)
        return JsonLinesLayout(), partial(exporting.write_workbook, columns)
    layout = CsvLayout(rows, Columns(rows, shape.schema, shape.extras, shape.dots_csv))
    if isinstance(rows, Folder):  # the journal has the files' digests, and a table need not
        return JsonLinesLayout(), partial(exporting.write_csv, layout)
    return layout, None


def _keys_in_order(shape: Shape) -> str:
    """The order of a schema's keys is that of the record's, so it must not be sorted away."""
    return msgspec.json.encode(shape.schema).decode()
