"""Keeps the batch full with an input's rows, and writes their results in order."""

import asyncio
import sys
from collections import Counter, deque
from collections.abc import Iterable, Iterator
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

import click

from castwell.app.client.connection import Connection
from castwell.app.client.errors import CastwellError, RequestError, ServerError, StartError
from castwell.app.client.transport import Transport
from castwell.app.records.output import Output
from castwell.app.records.rows import Input, Result, Row
from castwell.app.records.tasks import CONCURRENCY, Task
from castwell.models import errors as worker_errors

SOME_ROWS_MARKED = 3
RESUME = "run the same command again to resume"

_WINDOW = 1024  # rows held while an earlier one is unfinished

_Pending = deque[asyncio.Task[tuple[int, Result]]]


@dataclass(frozen=True)
class Job:
    rows: Input
    task: Task
    output: Path
    retry_failed: bool


def run(job: Job, transport: Transport) -> int:
    """Return the exit status."""
    if job.rows.notice:
        click.echo(f"{job.rows.path}: {job.rows.notice}", err=True)
    with explained(RESUME):
        statuses = Counter(asyncio.run(_convert(job, transport)))
    counts = [f"{count} {status}" for status, count in statuses.most_common()]
    click.echo(", ".join([f"{job.output}: {statuses.total()} rows", *counts]), err=True)
    return SOME_ROWS_MARKED if statuses.keys() - {"ok"} else 0


@contextmanager
def explained(consequence: str) -> Iterator[None]:
    """Make one line for the user of whatever stops a command."""
    try:
        yield
    except KeyboardInterrupt:
        raise click.ClickException(f"interrupted; {consequence}") from None
    except (StartError, worker_errors.StartError) as error:
        raise click.ClickException(str(error)) from None
    except CastwellError as error:  # trouble that is no verdict on one row
        raise click.ClickException(f"{error}; {consequence}") from None


async def _convert(job: Job, transport: Transport) -> list[str]:
    say_busy_once = cache(lambda: click.echo("the server is busy; the job waits for it", err=True))
    connection = Connection(transport, CONCURRENCY, on_busy=say_busy_once)
    task = job.task
    try:
        await check_schema(connection, task.shape.schema)
        with closing(Output(job.output, job.rows, task.shape, task.options)) as output:
            try:
                await _write_remaining(job, connection, output)
            except BaseException:
                with suppress(click.ClickException):  # the first error says more
                    output.export()
                raise
            return output.finish()
    finally:
        task.close()
        await connection.close()


async def check_schema(connection: Connection, schema: Any) -> None:
    try:
        await connection.call("check", {"schema": schema}, dict[str, Any])
    except (RequestError, ServerError) as error:
        raise click.BadParameter(str(error), param_hint="--schema") from None


async def _write_remaining(job: Job, connection: Connection, output: Output) -> None:
    async def work_on(index: int, row: Row) -> tuple[int, Result]:
        return index, await job.task.result_of(row, connection)

    rows, count = output.rows_left(job.retry_failed)
    rows = job.task.in_best_order(rows)
    pending = _Pending()
    total = job.rows.row_count
    hidden = not sys.stderr.isatty()
    try:
        with click.progressbar(length=total, file=sys.stderr, show_pos=True, hidden=hidden) as bar:
            bar.update(total - count)
            while True:
                for index, row in islice(rows, _WINDOW - len(pending)):
                    pending.append(asyncio.create_task(work_on(index, row)))
                if not pending:
                    return
                results = await _take_finished(pending)
                output.write(results)
                bar.update(len(results))
    finally:
        await cancel_all(pending)


async def _take_finished(pending: _Pending) -> list[tuple[int, Result]]:
    """Wait for the first. Take those that are done behind it too, as each write costs a sync."""
    # Awaiting the task itself would leave Ctrl-C to httpx, which can swallow it.
    await asyncio.wait([pending[0]])
    results = [pending.popleft().result()]
    while pending and pending[0].done() and not pending[0].exception():
        results.append(pending.popleft().result())
    return results


async def cancel_all(tasks: Iterable[asyncio.Task[Any]]) -> None:
    """Requests must have ended before their connections close."""
    while running := [task for task in tasks if task.cancel()]:
        await asyncio.wait(running, timeout=0.1)
