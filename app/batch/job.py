"""Keeps the server's batch full with a file's rows."""

import asyncio
import sys
from collections import deque
from contextlib import AbstractAsyncContextManager, AsyncExitStack
from itertools import islice
from pathlib import Path
from typing import Any

import click
import httpx
import msgspec

from app.batch.reading import Row, Table
from app.batch.writing import Output, Result
from app.clients import NewClient

SOME_ROWS_MARKED = 3

_CLIENTS = 48
_WINDOW = 1024  # rows held while an earlier one is unfinished
_RETRY_SECONDS = (0.5, 1, 2, 4, 8, 15)


async def _post(client: httpx.AsyncClient, route: str, body: dict[str, Any]) -> httpx.Response:
    """Return the server's verdict on a request. Any other trouble stops the job, so that it can be resumed."""
    for pause in (*_RETRY_SECONDS, None):
        try:
            reply = await client.post(route, json=body)
        except httpx.TransportError as error:
            trouble = f"cannot reach the server: {error!r}"
            if route == "/grammars/check":  # the first request, so the address is likelier wrong than down
                break
        else:
            if reply.status_code in (200, 400, 413, 422, 500):
                return reply
            trouble = f"the server answered {reply.status_code}: {reply.text[:200]}"
            if reply.status_code not in (429, 502, 503, 504):
                break
        await asyncio.sleep(pause or 0)
    raise click.ClickException(f"{trouble}; run the same command again to resume")


async def run(
    server: AbstractAsyncContextManager[NewClient],
    source: Path,
    schema: Path,
    prompt: str,
    output: Path,
    **sampling: Any,
) -> int:
    try:
        shape = msgspec.json.decode(schema.read_text(encoding="utf-8-sig"))
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise click.BadParameter(str(error), param_hint="--schema") from None
    table, shared = Table(source, prompt), {"schema": shape, "on_length": "close", "extra_keys": False, **sampling}
    if table.notice:
        click.echo(f"{source}: {table.notice}", err=True)
    job = table.source.digest(prefix=msgspec.json.encode([prompt, shared]))

    async def result_of(row: Row) -> Result:
        if row.fault:
            return Result(row.cells, "bad", note=row.fault)
        client = await idle.get()
        try:
            reply = (await _post(client, "/generate/json", {**shared, "prompt": row.prompt})).json()
        finally:
            idle.put_nowait(client)
        if "error" in reply:
            return Result(row.cells, "failed", note=reply["error"]["message"])
        if reply["finish_reason"] == "length":
            return Result(row.cells, "closed", reply["value"], f"cut short or filled in: {' '.join(reply['closed'])}")
        return Result(row.cells, "ok", reply["value"])

    async with AsyncExitStack() as stack:
        new_client, idle = await stack.enter_async_context(server), asyncio.Queue[httpx.AsyncClient]()
        for _ in range(_CLIENTS):
            idle.put_nowait(client := await stack.enter_async_context(new_client()))
        if not (checked := await _post(client, "/grammars/check", {"schema": shape})).is_success:
            raise click.BadParameter(checked.json()["error"]["message"], param_hint="--schema")
        try:
            sink = Output(output, job, table, shape, source_is_csv=table.is_csv)
        except OSError as error:
            raise click.ClickException(f"cannot write {output}: {error}") from None
        rows, pending = islice(table, sink.progress.rows, None), deque[asyncio.Task[Result]]()
        stack.callback(lambda: [task.cancel() for task in pending])
        with click.progressbar(
            length=table.count, file=sys.stderr, show_pos=True, hidden=not sys.stderr.isatty()
        ) as bar:
            bar.update(sink.progress.rows)
            while True:
                pending.extend(asyncio.create_task(result_of(row)) for row in islice(rows, _WINDOW - len(pending)))
                if not pending:
                    break
                results = [await pending.popleft()]
                while pending and pending[0].done():
                    results.append(pending.popleft().result())
                sink.write(results)
                bar.update(len(results))
    click.echo(f"{output}: {table.count} rows, {sink.progress.marked} of them bad, failed or closed early", err=True)
    return SOME_ROWS_MARKED if sink.progress.marked else 0
