"""`castwell batch` and `castwell extract`."""

from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from castwell.app.cli import job_options as shared
from castwell.app.cli.options import EXISTING_FILE

if TYPE_CHECKING:
    from pydantic import BaseModel

    from castwell.app.records.rows import Input
    from castwell.app.records.tasks import Task

_DOCUMENT_SUFFIXES = (".pdf", ".docx", ".html", ".htm", ".md", ".markdown")

_WRITING = [
    click.option(
        "--output",
        help="A .csv, .jsonl, .xlsx or .parquet file.",
        required=True,
        type=click.Path(dir_okay=False, path_type=Path),
    ),
    click.option("--retry-failed", help="Try the rows that failed again.", is_flag=True),
]


@click.command()
@click.argument("source", metavar="INPUT", type=EXISTING_FILE)
@click.option(
    "--prompt", help="With each {column} to fill in. Write a brace itself twice.", required=True
)
@click.option("--system", help="A system message for every row.")
@click.option("--confidence", help="Give the probability of each value.", is_flag=True)
@shared.options(*_WRITING, *shared.READING, *shared.ASKING)
def batch(source: Path, prompt: str, system: str | None, confidence: bool, **options: Any) -> None:
    """Turn each row of INPUT into a record. Run it again to resume, or to do new rows.

    INPUT is a file or a pipe with CSV, JSON, a workbook or Parquet.
    The exit status is 3 if some rows are not `ok`.
    """
    from castwell.app.records.tasks import BatchTask

    fields = shared.request_fields(options)
    if confidence:
        fields["confidence"] = True
    task = BatchTask(*_checked_schema(options), fields, prompt, system)
    task.options += shared.adapter_identity(options)
    _run(_table(source, prompt, options), task, options)


@click.command()
@click.argument("source", metavar="INPUT", type=click.Path(exists=True, path_type=Path))
@shared.options(*_WRITING, *shared.READING, *shared.EXTRACTION, shared.EXAMPLES, *shared.ASKING)
@click.option(
    "--min-confidence",
    help="A record with a value that is less sure gets the status `review`.",
    type=click.FloatRange(0, 1),
)
def extract(source: Path, **options: Any) -> None:
    """Turn each document into a record with its sources. Run it again to do what is left.

    INPUT is a folder of PDF, DOCX, HTML, text and image files, one such file, or a table.
    The exit status is 3 if some records are not `ok`.
    """
    task = shared.extract_task(*_checked_schema(options), options, skips_same_text=False)
    _run(_documents(source, options["column"], options), task, options)


def _checked_schema(options: dict[str, Any]) -> tuple[Any, type[BaseModel] | None]:
    """The output's name is checked here too, before any input is read."""
    from castwell.app.records.formats import check_writable

    check_writable(options["output"])
    return shared.checked_schema(options)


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
            return _table(source, OneColumn(column or shared.TEXT_COLUMN), options)
        except NoHeaderError as error:
            if column or suffix != ".txt":  # spreadsheets save tables under this suffix too
                raise click.ClickException(f"{error.message}; name one with --text") from None
    return Folder(
        source, options["output"], [Path(options["schema"]), *filter(None, [options["examples"]])]
    )


def _run(rows: Input, task: Task, options: dict[str, Any]) -> None:
    """The rows have been read by now: an event loop would put Ctrl-C off until a pipe had ended."""
    from castwell.app.records.job import Job, run

    with closing(rows):
        job = Job(rows, task, options["output"], options["retry_failed"])
        raise SystemExit(run(job, shared.transport(options)))
