"""`castwell eval` and `castwell tune`."""

import asyncio
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import msgspec

from castwell.app.cli import job_options as shared
from castwell.app.cli.options import ABOVE_ZERO, EXISTING_FILE, POSITIVE
from castwell.app.cli.serve import local_settings
from castwell.app.client.transport import Transport

if TYPE_CHECKING:
    from castwell.app.records.evaluation.running import Run
    from castwell.app.records.labelled.reading import Labelled
    from castwell.app.records.tasks import ExtractTask


@click.command("eval")
@click.argument("source", metavar="LABELLED", type=EXISTING_FILE)
@shared.options(*shared.READING, *shared.EXTRACTION, shared.EXAMPLES, *shared.ASKING)
@click.option(
    "--accuracy",
    help="The share of records that should be right, among those that pass a threshold.",
    default=0.95,
    show_default=True,
    type=click.FloatRange(0, 1, min_open=True),
)
@click.option(
    "--report",
    help="An HTML page to write, with the mistakes beside their texts.",
    type=click.Path(dir_okay=False, path_type=Path),
)
@click.option("--json", "as_json", help="Print the figures as JSON.", is_flag=True)
def evaluate(
    source: Path, accuracy: float, report: Path | None, as_json: bool, **options: Any
) -> None:
    """Extract the rows of LABELLED, and say how right the records are.

    LABELLED is JSON Lines of `text` and `value`, or a table with a column for each field.
    The exit status is 3 if some rows were left out, or got no record.
    """
    from castwell.app.records.evaluation import reports
    from castwell.app.records.evaluation.figures import figures_of
    from castwell.app.records.job import SOME_ROWS_MARKED, explained
    from castwell.app.records.journal import replacing
    from castwell.app.records.labelled.reading import read_labelled

    if report and not (report.suffix.lower() in (".html", ".htm") and report.parent.is_dir()):
        raise click.BadParameter(
            "name an .html file in a folder that exists", param_hint="--report"
        )
    schema, model = shared.checked_schema(options)
    labelled = read_labelled(source, schema, shared.reading(options))
    task = shared.extract_task(schema, model, options, skips_same_text=True)
    with closing(task), explained("nothing was scored"):
        run = asyncio.run(_run(labelled, task, shared.transport(options)))

    figures = figures_of(run, accuracy, labelled.faults)
    click.echo(msgspec.json.encode(figures) if as_json else reports.as_text(figures))
    if report:
        page = reports.as_page(figures, run.outcomes, f"Evaluation of {source.name}")
        with replacing(report) as fresh:
            fresh.write_text(page, encoding="utf-8")
    raise SystemExit(SOME_ROWS_MARKED if figures.bad_labels or figures.failed_rows else 0)


async def _run(labelled: Labelled, task: ExtractTask, transport: Transport) -> Run:
    from castwell.app.client.connection import Connection
    from castwell.app.records.evaluation.running import run_rows
    from castwell.app.records.job import check_schema
    from castwell.app.records.tasks import CONCURRENCY

    connection = Connection(transport, CONCURRENCY)
    try:
        await check_schema(connection, task.shape.schema)
        rows = dict(zip(labelled.numbers, labelled.examples, strict=True))
        return await run_rows(rows, task, connection, "Extracting")
    finally:
        await connection.close()


@click.command()
@click.argument("source", metavar="LABELLED", type=EXISTING_FILE)
@click.option(
    "--output",
    help="The adapter's folder.",
    required=True,
    type=click.Path(file_okay=False, path_type=Path),
)
@shared.options(*shared.READING, *shared.EXTRACTION)
@click.option("--model", help="The model to tune, under the CASTWELL_* settings.")
@click.option("--max-model-len", help="Longer rows are left out, in tokens.", type=POSITIVE)
@click.option(
    "--epochs", help="Passes over the rows, if not as many as suit them.", type=ABOVE_ZERO
)
def tune(source: Path, output: Path, epochs: float | None, **options: Any) -> None:
    """Fit a LoRA adapter to the rows of LABELLED. After a kill, run it again to resume.

    LABELLED is JSON Lines of `text` and `value`, or a table with a column for each field.
    The output of `castwell extract` is one too.
    """
    from castwell.app.records.job import RESUME, explained
    from castwell.app.records.labelled.reading import read_labelled
    from castwell.app.records.tuning.job import Job, run

    schema, _ = shared.checked_schema(options)
    labelled = read_labelled(source, schema, shared.reading(options))
    settings = local_settings(
        model=options["model"], max_model_len=options["max_model_len"], locale=options["locale"]
    )
    with explained(RESUME):
        run(Job(labelled.examples, schema, settings, output, options["instruction"], epochs))
