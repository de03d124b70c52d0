"""Reads a labelled file's rows, and checks each record against the schema."""

from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import click
import msgspec

from castwell.app.core.learning.examples import Example
from castwell.app.core.learning.places import Place
from castwell.app.records.labelled.tables import TableLabels
from castwell.app.records.matching import UNANSWERED
from castwell.app.records.prompt_template import OneColumn, column_key
from castwell.app.records.reading import Table
from castwell.app.records.rows import Result, Row, as_text
from castwell.grammars.constraint import ConstraintError
from castwell.grammars.forms.schema.form import JsonForm

_REPORTED_FAULTS = 20


class Reading(NamedTuple):
    """How to read a file, as the command line says."""

    column: str = "text"
    encoding: str = "UTF-8"
    header_line: int | None = None
    sheet: str | None = None
    locale: str | None = None


class Labelled(NamedTuple):
    examples: list[Example]
    numbers: list[int]  # of their rows, from 1
    faults: dict[int, str]  # why each other row cannot be used


def read_labelled(path: Path, schema: Any, reading: Reading) -> Labelled:
    """Rows that cannot be used are reported, and left out."""
    find_fault = _fault_finder(schema)
    labelled = Labelled([], [], {})
    for number, (row, example_of) in enumerate(_rows(path, schema, reading), start=1):
        try:
            example = example_of(row)
            fault = find_fault(example.value)
        except ValueError as error:
            fault = str(error)
        if fault:
            labelled.faults[number] = fault
        else:
            labelled.examples.append(example)
            labelled.numbers.append(number)

    for number, fault in list(labelled.faults.items())[:_REPORTED_FAULTS]:
        click.echo(f"{path}, row {number}: {fault}", err=True)
    if not labelled.examples:
        raise click.ClickException(f"{path} has no labelled row that can be used")
    if labelled.faults:
        total = len(labelled.faults) + len(labelled.examples)
        click.echo(f"{path}: {len(labelled.faults)} of {total} rows are left out", err=True)
    return labelled


def _rows(
    path: Path, schema: Any, reading: Reading
) -> Iterator[tuple[Row, Callable[[Row], Example]]]:
    documents = _documents_beside(path)
    column = "file" if documents else reading.column
    table = Table(path, OneColumn(column), reading.encoding, reading.header_line, reading.sheet)
    with closing(table):
        rows = list(table)
    if table.notice:
        click.echo(f"{path}: {table.notice}", err=True)

    def from_json(row: Row) -> Example:
        if "value" not in row.cells:
            raise ValueError(row.fault or "it has no `value`")
        if row.cells["value"] is None:
            _refuse_if_unanswered(row.cells.get("status"))
        return Example(_text_in(row, column), row.cells["value"])

    has_records = any(isinstance(row.cells.get("value"), dict | list) for row in rows)
    if table.is_json and "value" in table.columns and (has_records or not Place.of(schema).objects):
        return ((row, from_json) for row in rows)
    labels = TableLabels(table, rows, schema, reading.locale)

    def from_table(row: Row) -> Example:
        if row.fault:
            raise ValueError(row.fault)
        _refuse_if_unanswered(labels.status_if_empty(row))
        text = row.prompt
        if documents:
            text = documents.get(row.prompt, "")
        if not text.strip():
            raise ValueError(f"the job has no text for {row.prompt}")
        return Example(text, labels.record(row))

    return ((row, from_table) for row in rows)


def _documents_beside(path: Path) -> dict[str, str]:
    """A table that was made from a folder names its files. The job's journal has their texts."""
    journal = path.with_name(f"{path.name}.castwell.jsonl")
    if not journal.is_file():
        return {}
    try:
        results = msgspec.json.Decoder(Result).decode_lines(journal.read_bytes())
    except (OSError, msgspec.DecodeError) as error:
        raise click.ClickException(f"cannot read {journal}: {error}") from None
    return {result.cells["file"]: result.document for result in results if result.document}


def _refuse_if_unanswered(status: object) -> None:
    if status in UNANSWERED:
        raise ValueError(f"it has no record, as its status is {status}")


def _text_in(row: Row, column: str) -> str:
    """A job's output has it under `input`, or as the `document` that was read from a file."""
    if not row.fault:
        return row.prompt
    given = row.cells.get("input")
    cells = {column_key(name): given[name] for name in given} if isinstance(given, dict) else {}
    text = row.cells.get("document") or cells.get(column_key(column))
    if text is None or not as_text(text).strip():
        raise ValueError(row.fault)
    return as_text(text)


def _fault_finder(schema: Any) -> Callable[[Any], str | None]:
    try:
        form = JsonForm(msgspec.json.encode(schema).decode(), extra_keys=False)
    except ConstraintError as error:
        raise click.BadParameter(str(error), param_hint="--schema") from None
    root = Place.of(schema)

    def find_fault(value: Any) -> str | None:
        fault = form.fault(msgspec.json.encode(value).decode())
        if fault:
            return f"the label breaks the schema {fault}"
        key = next(_unlisted_keys(root, value), None)
        return key and f"the label has `{key}`, which the schema does not list"

    return find_fault


def _unlisted_keys(place: Place, value: Any) -> Iterator[str]:
    """Such a key may be valid, but is never written."""
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from _unlisted_keys(place.item(index), item)
    elif isinstance(value, dict):
        is_open = place.values_of("additionalProperties") or place.values_of("patternProperties")
        for key, member in value.items():
            if place.objects and not is_open and not place.lists(key):
                yield key
            yield from _unlisted_keys(place.member(key), member)
