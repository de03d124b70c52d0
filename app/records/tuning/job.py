"""From labelled rows to an adapter's folder, with its accuracy on rows that it did not see."""

import asyncio
import dataclasses
import hashlib
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import click
import msgspec
from msgspec.structs import replace

from castwell.app.client.connection import Connection
from castwell.app.client.local import LocalTransport
from castwell.app.core.extraction.plan import Plan
from castwell.app.core.learning import calibration
from castwell.app.core.learning.examples import Example, words_of
from castwell.app.core.learning.quoting import find_quoting, free_fields
from castwell.app.core.learning.tuning import VERSION, Tuning
from castwell.app.core.settings import Settings
from castwell.app.records.evaluation.figures import Figures, figures_of
from castwell.app.records.evaluation.reports import table
from castwell.app.records.evaluation.running import Run, run_rows
from castwell.app.records.tasks import CONCURRENCY, ExtractTask
from castwell.app.records.tuning.folder import AdapterFolder
from castwell.app.records.tuning.training import train
from castwell.grammars.constraint import Constraint
from castwell.models.chat.prompt import ChatPrompt
from castwell.models.protocol import Values
from castwell.models.training.protocol import Exchange, Train

_HELD_OUT_SHARE = 0.15
_MAX_HELD_OUT = 400
_MIN_TEXTS = 4
_ADAPTER = "castwell:tuned"
_INSTRUCTION = "Answer in JSON."  # if the schema has no description


class Job(NamedTuple):
    rows: list[Example]
    schema: Any
    settings: Settings
    output: Path
    instruction: str | None
    epochs: float | None


def run(job: Job) -> None:
    settings = job.settings
    training, held_out = _split(job.rows)
    tuning = _tuning_for(job)
    plan = Plan(
        Constraint("json", msgspec.json.encode(job.schema).decode()), "tuning", tuning.free_fields
    )

    def exchange(example: Example) -> Exchange:
        document, answer = plan.lesson(example, Values(settings.convert_values, settings.locale))
        return Exchange(ChatPrompt(document=document, instructions=(tuning.instruction,)), answer)

    worker = replace(settings.worker, model=tuning.base_model)
    exchanges = list(map(exchange, training)), list(map(exchange, held_out))
    inputs = [worker.model, worker.chat_template, worker.max_model_len, job.epochs, exchanges]
    digest = hashlib.sha256(msgspec.json.encode(inputs)).hexdigest()
    with closing(AdapterFolder(job.output, digest)) as folder:
        click.echo(f"Tuning {worker.model} on {len(training):,} rows", err=True)
        for path in tuning.free_fields:
            name = ".".join(path) or "The value"
            click.echo(f"{name} is not held to the text, as its labels do not quote it", err=True)
        train(Train(worker, *exchanges, job.epochs, folder.checkpoint, folder.fresh))

        folder.describe_fresh(tuning)
        worker = replace(worker, lora={_ADAPTER: str(folder.fresh)})
        serving = dataclasses.replace(settings, worker=worker)
        before, after = asyncio.run(_before_and_after(job, held_out, serving))
        fitted = calibration.fit([outcome.rated_values() for outcome in after.outcomes])
        folder.describe_fresh(replace(tuning, calibration=fitted))
        folder.publish()
    click.echo(_comparison(figures_of(before), figures_of(after), job.output))


def _split(rows: list[Example]) -> tuple[list[Example], list[Example]]:
    """A text's digest decides, so copies stay together, and added rows move few others."""
    digests = [hashlib.sha256(words_of(row.text).encode()).digest() for row in rows]
    distinct = sorted(set(digests))
    if len(distinct) < _MIN_TEXTS:
        raise click.ClickException(f"tuning needs at least {_MIN_TEXTS} different texts")
    held = set(distinct[: min(round(len(distinct) * _HELD_OUT_SHARE), _MAX_HELD_OUT)])
    pairs = list(zip(digests, rows, strict=True))
    training = [row for digest, row in pairs if digest not in held]
    return training, list({digest: row for digest, row in pairs if digest in held}.values())


def _tuning_for(job: Job) -> Tuning:
    """The prompt has no list of fields, as the adapter learns them. So it is quick to read."""
    model = job.settings.worker.model
    if Path(model).is_dir():
        model = str(Path(model).resolve())
    description = job.schema.get("description") if isinstance(job.schema, dict) else None
    instruction = job.instruction or description or _INSTRUCTION
    free = free_fields(find_quoting(job.schema, job.rows, job.settings.locale))
    return Tuning(VERSION, model, job.schema, instruction, free)


async def _before_and_after(job: Job, held_out: list[Example], settings: Settings) -> list[Run]:
    connection = Connection(LocalTransport(settings), CONCURRENCY)
    rows = dict(enumerate(held_out))
    runs = []
    try:
        for title, model in [("Before", None), ("After", _ADAPTER)]:
            fields = {"model": model, "instruction": job.instruction}
            with closing(ExtractTask(job.schema, None, fields)) as task:
                runs.append(await run_rows(rows, task, connection, title))
    finally:
        await connection.close()
    return runs


def _comparison(before: Figures, after: Figures, output: Path) -> str:
    rows = [
        [f"On {after.rows:,} held-out rows", "Before", "After"],
        ["Fields right", str(before.all_fields.right), str(after.all_fields.right)],
        ["Records right", str(before.records), str(after.records)],
    ]
    verdict = f"Use it with --lora {output}"
    if after.all_fields.right.share <= before.all_fields.right.share:
        advice = "More rows, or labels that agree with each other, may help."
        verdict = f"The adapter in {output} is no better than the model alone. {advice}"
    elif after.all_fields.right.low <= before.all_fields.right.share:
        verdict = f"The gain could be chance, with so few rows. {verdict}"
    return f"{table(rows)}\n{verdict}"
