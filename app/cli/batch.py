"""`castwell batch`."""

from pathlib import Path
from typing import Any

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


@click.command()
@click.argument("source", metavar="INPUT", type=EXISTING_FILE)
@click.option("--schema", help="A JSON Schema file.", required=True, type=EXISTING_FILE)
@click.option(
    "--prompt", help="With each {column} to fill in. Write a brace itself twice.", required=True
)
@click.option(
    "--output",
    help="A .csv or .jsonl file.",
    required=True,
    type=click.Path(dir_okay=False, path_type=Path),
)
@setting(
    "--url",
    "A running Castwell. Without it, the model is started here, under the CASTWELL_* settings.",
)
@api_key_option
@click.option("--model", help="The model to start, if there is no --url.")
@click.option(
    "--max-tokens", help="For each row. A longer answer is closed early, and marked.", type=POSITIVE
)
@click.option("--temperature", default=0.0, show_default=True, type=click.FloatRange(0, 100))
@click.option(
    "--locale", help="How to read 03/04/2024 or 1.250, such as en-GB.", callback=checked_locale
)
@click.option("--encoding", help="Of INPUT, such as cp1252.", default="UTF-8", show_default=True)
@click.option("--header-line", help="The line of a CSV file's header, if in doubt.", type=POSITIVE)
def batch(
    source: Path,
    schema: Path,
    prompt: str,
    output: Path,
    url: str | None,
    api_key: str | None,
    model: str | None,
    encoding: str,
    header_line: int | None,
    locale: str | None,
    **sampling: Any,
) -> None:
    """Turn each row of INPUT into a record. Run it again to resume.

    INPUT is a file or a pipe with CSV, JSON Lines or a JSON array.
    The exit status is 3 if some rows were bad, failed or closed early.
    """
    from castwell.app.records.job import Job, run

    if locale:  # otherwise it must stay out of a stored job's digest
        sampling["locale"] = locale
    job = Job(source, schema, prompt, output, encoding, header_line, sampling)
    raise SystemExit(run(job, _transport(url, api_key, model)))


def _transport(url: str | None, api_key: str | None, model: str | None) -> Transport:
    if url:
        from castwell.app.client.remote import RemoteTransport

        return RemoteTransport(url, api_key)
    from castwell.app.client.local import LocalTransport

    return LocalTransport(local_settings(model))
