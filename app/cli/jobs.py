"""`castwell batch` and `castwell extract`."""

from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from castwell.app.cli.options import (
    EXISTING_FILE,
    POSITIVE,
    api_key_option,
    checked_locale,
    setting,
)
from castwell.app.cli.serve import local_settings
from castwell.app.client.transport import Transport

if TYPE_CHECKING:
    from pydantic import BaseModel

    from castwell.app.records.rows import Input
    from castwell.app.records.tasks import Task

_DOCUMENT_SUFFIXES = (".pdf", ".docx", ".html", ".htm", ".md", ".markdown")
_TEXT_COLUMN = "text"

_JOB_OPTIONS = [
    click.option("--schema", help="A JSON Schema file, or module:Model.", required=True),
    click.option(
        "--output",
        help="A .csv, .jsonl, .xlsx or .parquet file.",
        required=True,
        type=click.Path(dir_okay=False, path_type=Path),
    ),
    setting(
        "--url",
        "A running Castwell. Without it, the model is started here, under the CASTWELL_* settings.",
    ),
    api_key_option,
    click.option("--model", help="The model to start, if there is no --url."),
    click.option("--max-model-len", help="That model's context, in tokens.", type=POSITIVE),
    click.option(
        "--max-tokens",
        help="For each answer. A longer one is closed early, and marked.",
        type=POSITIVE,
    ),
    click.option("--temperature", default=0.0, show_default=True, type=click.FloatRange(0, 100)),
    click.option(
        "--locale", help="How to read 03/04/2024 or 1.250, such as en-GB.", callback=checked_locale
    ),
    click.option(
        "--encoding", help="Of INPUT, such as cp1252.", default="UTF-8", show_default=True
    ),
    click.option("--header-line", help="The line of a table's header, if in doubt.", type=POSITIVE),
    click.option("--sheet", help="The sheet of a workbook, if in doubt."),
    click.option("--retry-failed", help="Try the rows that failed again.", is_flag=True),
]


def _job_options(command: Callable[..., None]) -> Callable[..., None]:
    for option in reversed(_JOB_OPTIONS):
        command = option(command)
    return command


@click.command()
@click.argument("source", metavar="INPUT", type=EXISTING_FILE)
@click.option(
    "--prompt", help="With each {column} to fill in. Write a brace itself twice.", required=True
)
@click.option("--system", help="A system message for every row.")
@click.option("--confidence", help="Give the probability of each value.", is_flag=True)
@_job_options
def batch(source: Path, prompt: str, system: str | None, confidence: bool, **options: Any) -> None:
    """Turn each row of INPUT into a record. Run it again to resume, or to do new rows.

    INPUT is a file or a pipe with CSV, JSON, a workbook or Parquet.
    The exit status is 3 if some rows are not `ok`.
    """
    from castwell.app.records.tasks import BatchTask

    fields = _request_fields(options)
    if confidence:
        fields["confidence"] = True
    task = BatchTask(*_checked_schema(options), fields, prompt, system)
    _run(_table(source, prompt, options), task, options)


@click.command()
@click.argument("source", metavar="INPUT", type=click.Path(exists=True, path_type=Path))
@click.option("--text", "column", help=f"A table's column to read.  [default: {_TEXT_COLUMN}]")
@click.option("--instruction", help="Instead of the schema's description.")
@_job_options
def extract(source: Path, column: str | None, instruction: str | None, **options: Any) -> None:
    """Turn each document into a record with its sources. Run it again to do what is left.

    INPUT is a folder of PDF, DOCX, HTML and text files, one such file, or a table.
    The exit status is 3 if some records are not `ok`.
    """
    from castwell.app.records.tasks import ExtractTask

    fields = _request_fields(options)
    if instruction:
        fields["instruction"] = instruction
    schema, model = _checked_schema(options)
    task = ExtractTask(schema, model, fields, column or _TEXT_COLUMN, options["encoding"])
    _run(_documents(source, column, options), task, options)


def _request_fields(options: dict[str, Any]) -> dict[str, Any]:
    """A version 1 job's digest has these in the command line's order, and no absent locale."""
    fields = {name: options[name] for name in options if name in ("max_tokens", "temperature")}
    if options["locale"]:
        fields["locale"] = options["locale"]
    return fields


def _checked_schema(options: dict[str, Any]) -> tuple[Any, type[BaseModel] | None]:
    """The output's name is checked here too, before any input is read."""
    from castwell.app.api.schema_files import load_schema
    from castwell.app.records.formats import check_writable

    check_writable(options["output"])
    try:
        return load_schema(options["schema"])
    except Exception as error:  # importing a module can raise anything
        raise click.BadParameter(str(error), param_hint="--schema") from None


def _table(source: Path, prompt: Any, options: dict[str, Any]) -> Input:
    from castwell.app.records.reading import Table

    return Table(source, prompt, options["encoding"], options["header_line"], options["sheet"])


def _documents(source: Path, column: str | None, options: dict[str, Any]) -> Input:
    from castwell.app.records.folder import Folder
    from castwell.app.records.header import NoHeaderError
    from castwell.app.records.prompt_template import OneColumn

    suffix = source.suffix.lower()
    if not (source.is_dir() or suffix in _DOCUMENT_SUFFIXES):
        try:
            return _table(source, OneColumn(column or _TEXT_COLUMN), options)
        except NoHeaderError as error:
            if column or suffix != ".txt":  # spreadsheets save tables under this suffix too
                raise click.ClickException(f"{error.message}; name one with --text") from None
    return Folder(source, options["output"], Path(options["schema"]))


def _run(rows: Input, task: Task, options: dict[str, Any]) -> None:
    """The rows have been read by now: an event loop would put Ctrl-C off until a pipe had ended."""
    from castwell.app.records.job import Job, run

    with closing(rows):
        job = Job(rows, task, options["output"], options["retry_failed"])
        raise SystemExit(run(job, _transport(options)))


def _transport(options: dict[str, Any]) -> Transport:
    if options["url"]:
        from castwell.app.client.remote import RemoteTransport

        if options["max_model_len"]:
            raise click.UsageError("--max-model-len is for a model that is started here")
        return RemoteTransport(options["url"], options["api_key"])
    from castwell.app.client.local import LocalTransport

    return LocalTransport(local_settings(options["model"], options["max_model_len"]))
