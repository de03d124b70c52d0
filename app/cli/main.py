"""The `castwell` command. Each subcommand imports what it needs only when it runs."""

import asyncio
import json
from pathlib import Path
from typing import Any

import click

from castwell.app.cli.jobs import batch, extract
from castwell.app.cli.learning import evaluate, tune
from castwell.app.cli.options import EXISTING_FILE, POSITIVE, api_key_option, setting
from castwell.app.cli.serve import serve


@click.command()
@click.argument("workload", required=False, type=EXISTING_FILE)
@setting("--url", "An OpenAI-compatible server.", default="http://127.0.0.1:8000")
@api_key_option
@click.option("--clients", help="Requests at a time.", default=16, show_default=True, type=POSITIVE)
@click.option("--requests", help="Time only this many rows.", type=POSITIVE)
@click.option(
    "--skip", help="Rows to pass over: a server is faster on prompts it has seen.", default=0
)
@click.option(
    "--stream/--no-stream",
    help="Streaming is what shows the time to the first token.",
    default=True,
)
def bench(workload: Path | None, requests: int | None, skip: int, **options: Any) -> None:
    """Time a server on WORKLOAD, a JSON Lines file, or on a small bundled one."""
    from castwell.app.cli.bench import measure, read_workload

    rows = read_workload(workload or Path(__file__).with_name("sample_workload.jsonl"))
    report = asyncio.run(measure(rows[skip:][:requests], **options))
    click.echo(json.dumps(report, indent=2))


@click.group(commands=[serve, batch, extract, evaluate, tune, bench])
@click.version_option(package_name="castwell")
def main() -> None:
    """Make a language model answer in a JSON Schema, a regex or a grammar."""
