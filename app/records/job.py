"""Keeps the server's batch full with a file's rows."""

import asyncio
import sys
from collections import deque
from contextlib import AbstractAsyncContextManager, AsyncExitStack, closing
from itertools import islice
from pathlib import Path
from typing import Any

import click
import msgspec

from castwell.app.cli.clients import NewClient
from castwell.app.records.formats import check_writable
from castwell.app.records.layout import Result
from castwell.app.records.posting import Poster, Refusal
from castwell.app.records.reading import Row, Table
from castwell.app.records.writing import Output, Progress

SOME_ROWS_MARKED = 3

_CLIENTS = 48
_WINDOW = 1024  # rows held while an earlier one is unfinished


def run(
    server: AbstractAsyncContextManager[NewClient],
    source: Path,
    schema: Path,
    prompt: str,
    output: Path,
    encoding: str,
    header_line: int | None,
    **sampling: Any,
) -> int:
    """Return the exit status."""
    check_writable(output)
    shared = {"schema": _read_schema(schema), "on_length": "close", "extra_keys": False, **sampling}
    # Read before the event loop starts, which would put Ctrl-C off until a pipe had ended.
    with closing(Table(source, prompt, encoding, header_line)) as table:
        if table.notice:
            click.echo(f"{source}: {table.notice}", err=True)
        # A stored job resumes only while this digest stays the same.
        job = table.source.digest(prefix=msgspec.json.encode([prompt, shared]))
        try:
            progress = asyncio.run(_convert(server, table, shared, output, job))
        except KeyboardInterrupt:
            message = "interrupted; run the same command again to resume"
            raise click.ClickException(message) from None
    click.echo(
        f"{output}: {progress.rows} rows, {progress.marked} of them bad, failed or closed early",
        err=True,
    )
    return SOME_ROWS_MARKED if progress.marked else 0


def _read_schema(path: Path) -> Any:
    try:
        return msgspec.json.decode(path.read_text(encoding="utf-8-sig"))
    except (msgspec.DecodeError, UnicodeDecodeError, OSError) as error:
        raise click.BadParameter(str(error), param_hint="--schema") from None


async def _convert(
    server: AbstractAsyncContextManager[NewClient],
    table: Table,
    shared: dict[str, Any],
    path: Path,
    job: str,
) -> Progress:
    async with AsyncExitStack() as stack:
        new_client = await stack.enter_async_context(server)
        poster = Poster([await stack.enter_async_context(new_client()) for _ in range(_CLIENTS)])
        checked = await poster.check(shared["schema"])
        if isinstance(checked, Refusal):
            raise click.BadParameter(checked.message, param_hint="--schema")
        output = stack.enter_context(closing(Output(path, job, table, shared["schema"])))
        await _write_remaining(poster, table, shared, output)
        output.finish()
    return output.progress


async def _write_remaining(
    poster: Poster,
    table: Table,
    shared: dict[str, Any],
    output: Output,
) -> None:
    rows = islice(table, output.progress.rows, None)
    pending = deque[asyncio.Task[Result]]()
    hidden = not sys.stderr.isatty()
    bar = click.progressbar(length=table.count, file=sys.stderr, show_pos=True, hidden=hidden)
    try:
        with bar:
            bar.update(output.progress.rows)
            while True:
                for row in islice(rows, _WINDOW - len(pending)):
                    pending.append(asyncio.create_task(_result_of(row, poster, shared)))
                if not pending:
                    return
                # Awaiting the task itself would leave Ctrl-C to httpx, which can swallow it.
                await asyncio.wait([pending[0]])
                results = [pending.popleft().result()]
                while pending and pending[0].done() and not pending[0].exception():
                    results.append(pending.popleft().result())
                output.write(results)
                bar.update(len(results))
    finally:
        await _cancel(list(pending))


async def _cancel(tasks: list[asyncio.Task[Result]]) -> None:
    """Requests must have ended before their clients close."""
    while running := [task for task in tasks if task.cancel()]:
        await asyncio.wait(running, timeout=0.1)


async def _result_of(row: Row, poster: Poster, shared: dict[str, Any]) -> Result:
    if row.fault:
        return Result(row.cells, "bad", note=row.fault)
    reply = await poster.generate({**shared, "prompt": row.prompt})
    if isinstance(reply, Refusal):
        return Result(row.cells, "failed", note=reply.message)
    if reply.finish_reason == "length":
        note = f"cut short or filled in: {' '.join(reply.closed)}"
        return Result(row.cells, "closed", reply.value, note)
    return Result(row.cells, "ok", reply.value)
