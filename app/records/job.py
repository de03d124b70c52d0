"""Keeps the batch full with a file's rows, and writes their results in order."""

import asyncio
import sys
from collections import deque
from contextlib import closing
from dataclasses import dataclass
from functools import cache
from itertools import islice
from pathlib import Path
from typing import Any

import click
import msgspec

from castwell.app.client.connection import Connection
from castwell.app.client.errors import CastwellError, RequestError, ServerError, StartError
from castwell.app.client.transport import Transport
from castwell.app.records.formats import check_writable
from castwell.app.records.layout import Result
from castwell.app.records.reading import Row, Table
from castwell.app.records.writing import Output, Progress

SOME_ROWS_MARKED = 3

_CONCURRENCY = 48
_WINDOW = 1024  # rows held while an earlier one is unfinished
_RESUME = "run the same command again to resume"


@dataclass(frozen=True)
class Job:
    """`castwell batch --help` describes these."""

    source: Path
    schema: Path
    prompt: str
    output: Path
    encoding: str
    header_line: int | None
    sampling: dict[str, Any]  # in the command line's order, which a stored job's digest holds


class _Reply(msgspec.Struct):
    value: Any
    finish_reason: str
    closed: list[str]
    ambiguous: list[str] = []


def run(job: Job, transport: Transport) -> int:
    """Return the exit status."""
    check_writable(job.output)
    schema = _read_schema(job.schema)
    fields = {"schema": schema, "on_length": "close", "extra_keys": False, **job.sampling}
    # Read before the event loop starts, which would put Ctrl-C off until a pipe had ended.
    with closing(Table(job.source, job.prompt, job.encoding, job.header_line)) as table:
        if table.notice:
            click.echo(f"{job.source}: {table.notice}", err=True)
        # A stored job resumes only while this digest stays the same.
        digest = table.source.digest(prefix=msgspec.json.encode([job.prompt, fields]))
        try:
            progress = asyncio.run(_convert(transport, table, fields, job.output, digest))
        except KeyboardInterrupt:
            raise click.ClickException(f"interrupted; {_RESUME}") from None
        except StartError as error:
            raise click.ClickException(str(error)) from None
        except CastwellError as error:  # trouble that is no verdict on one row
            raise click.ClickException(f"{error}; {_RESUME}") from None
    marked = f"{progress.marked} of them bad, failed or closed early"
    click.echo(f"{job.output}: {progress.rows} rows, {marked}", err=True)
    return SOME_ROWS_MARKED if progress.marked else 0


def _read_schema(path: Path) -> Any:
    try:
        return msgspec.json.decode(path.read_text(encoding="utf-8-sig"))
    except (msgspec.DecodeError, UnicodeDecodeError, OSError) as error:
        raise click.BadParameter(str(error), param_hint="--schema") from None


async def _convert(
    transport: Transport, table: Table, fields: dict[str, Any], path: Path, digest: str
) -> Progress:
    say_busy_once = cache(lambda: click.echo("the server is busy; the job waits for it", err=True))
    connection = Connection(transport, _CONCURRENCY, on_busy=say_busy_once)
    try:
        await _check_schema(connection, fields["schema"])
        with closing(Output(path, digest, table, fields["schema"])) as output:
            await _write_remaining(connection, table, fields, output)
            output.finish()
    finally:
        await connection.close()
    return output.progress


async def _check_schema(connection: Connection, schema: Any) -> None:
    try:
        await connection.call("check", {"schema": schema}, dict[str, Any])
    except (RequestError, ServerError) as error:
        raise click.BadParameter(str(error), param_hint="--schema") from None


async def _write_remaining(
    connection: Connection, table: Table, fields: dict[str, Any], output: Output
) -> None:
    rows = islice(table, output.progress.rows, None)
    pending = deque[asyncio.Task[Result]]()
    hidden = not sys.stderr.isatty()
    bar = click.progressbar(length=table.row_count, file=sys.stderr, show_pos=True, hidden=hidden)
    try:
        with bar:
            bar.update(output.progress.rows)
            while True:
                for row in islice(rows, _WINDOW - len(pending)):
                    pending.append(asyncio.create_task(_result_of(row, connection, fields)))
                if not pending:
                    return
                results = await _take_finished(pending)
                output.write(results)
                bar.update(len(results))
    finally:
        await _cancel(list(pending))


async def _take_finished(pending: deque[asyncio.Task[Result]]) -> list[Result]:
    """Wait for the first. Take those that are done behind it too, as each write costs a sync."""
    # Awaiting the task itself would leave Ctrl-C to httpx, which can swallow it.
    await asyncio.wait([pending[0]])
    results = [pending.popleft().result()]
    while pending and pending[0].done() and not pending[0].exception():
        results.append(pending.popleft().result())
    return results


async def _cancel(tasks: list[asyncio.Task[Result]]) -> None:
    """Requests must have ended before their connections close."""
    while running := [task for task in tasks if task.cancel()]:
        await asyncio.wait(running, timeout=0.1)


async def _result_of(row: Row, connection: Connection, fields: dict[str, Any]) -> Result:
    if row.fault:
        return Result(row.cells, "bad", note=row.fault)
    try:
        reply = await connection.call("json", {**fields, "prompt": row.prompt}, _Reply)
    except (RequestError, ServerError) as error:
        return Result(row.cells, "failed", note=str(error))
    notes = []
    status = "ok"
    if reply.finish_reason == "length":
        status = "closed"
        notes.append(f"cut short or filled in: {' '.join(reply.closed)}")
    if reply.ambiguous:
        notes.append(f"ambiguous: {' '.join(reply.ambiguous)}")
    return Result(row.cells, status, reply.value, "; ".join(notes) or None)
