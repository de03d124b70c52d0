"""Times any OpenAI-compatible server, and checks what it answers."""

import asyncio
import codecs
import json
import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import click
import httpx
import jsonschema_rs
import msgspec
import numpy as np
import regex

from castwell.app.client.remote import HttpClients

_PERCENTILES = (50, 95, 99)
_STREAM_FIELDS = {"stream": True, "stream_options": {"include_usage": True}}
_NONEMPTY_CONTENT = regex.compile(rb'"content": ?"[^"]')


class Row(msgspec.Struct):
    """One request of a workload, with at most one constraint. Other fields are ignored."""

    messages: list[dict[str, Any]]
    schema: dict[str, Any] | bool | None = None
    regex: str | None = None
    choices: list[str] | None = None
    max_tokens: int | None = None
    temperature: float = 0

    def body(self) -> dict[str, Any]:
        body: dict[str, Any] = {"messages": self.messages, "temperature": self.temperature}
        if self.max_tokens:
            body["max_tokens"] = self.max_tokens
        if self.schema is not None:
            body["response_format"] = {
                "type": "json_schema",
                "json_schema": {"name": "out", "schema": self.schema},
            }
        elif self.choices:
            body["structured_outputs"] = {"choice": self.choices}
        elif self.regex is not None:
            body["structured_outputs"] = {"regex": self.regex}
        return body

    def allows(self, text: str) -> bool:
        if self.schema is not None:
            try:
                value = json.loads(text)
                return jsonschema_rs.is_valid(
                    self.schema, value, validate_formats=True, offline=True
                )
            except ValueError:
                return False
        if self.choices:
            return text in self.choices
        if self.regex is not None:
            return bool(regex.fullmatch(self.regex, text))
        return True


_WARM_UP = Row([{"role": "user", "content": "Hello."}], {"type": "boolean"}, max_tokens=8)


class _Answer(NamedTuple):
    row: Row
    text: str | None  # None for an error
    seconds: float
    first_token_seconds: float | None = None
    tokens: int = 0

    def is_valid(self) -> bool:
        return self.text is not None and self.row.allows(self.text)


def read_workload(path: Path) -> list[Row]:
    lines = path.read_bytes().removeprefix(codecs.BOM_UTF8).splitlines()
    rows = []
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            rows.append(msgspec.json.decode(line, type=Row))
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise click.ClickException(f"{path}, line {number}: {error}") from None
    return rows


async def measure(
    rows: list[Row], url: str, clients: int, stream: bool, api_key: str | None = None
) -> dict[str, Any]:
    """Send every row, `clients` at a time, and return the figures."""
    if not rows:
        raise click.ClickException("there are no rows to time")
    new_client = HttpClients(url, api_key).new
    try:
        async with new_client() as client:
            model = await _served_model(client)
            await _ask(client, model, _WARM_UP, stream)  # servers load parts on first use
            answers, seconds = await _ask_all(new_client, model, rows, clients, stream)
    except httpx.HTTPError as error:
        raise click.ClickException(f"cannot use the server at {url}: {error}") from None
    return {"clients": clients, **_summarize(answers, seconds)}


async def _served_model(client: httpx.AsyncClient) -> str:
    reply = await client.get("/v1/models")
    reply.raise_for_status()
    model: str = reply.json()["data"][0]["id"]
    return model


async def _ask_all(
    new_client: Callable[[], httpx.AsyncClient],
    model: str,
    rows: list[Row],
    clients: int,
    stream: bool,
) -> tuple[list[_Answer], float]:
    """Return the answers, and the seconds that they took in all."""
    pending = iter(rows)
    answers = []
    progress = click.progressbar(length=len(rows), file=sys.stderr, hidden=not sys.stderr.isatty())

    async def work(client: httpx.AsyncClient) -> None:
        async with client:
            for row in pending:
                answers.append(await _ask(client, model, row, stream))
                progress.update(1)

    with progress:
        started = time.perf_counter()
        await asyncio.gather(*(work(new_client()) for _ in range(clients)))
        return answers, time.perf_counter() - started


async def _ask(client: httpx.AsyncClient, model: str, row: Row, stream: bool) -> _Answer:
    body = {"model": model, **row.body()}
    if stream:
        body |= _STREAM_FIELDS

    started = time.perf_counter()
    first_token_seconds = None
    received = b""
    async with client.stream("POST", "/v1/chat/completions", json=body) as reply:
        if not reply.is_success:
            return _Answer(row, None, time.perf_counter() - started)
        # Not aiter_lines, which also splits at characters that JSON may hold raw, such as U+2028.
        async for data in reply.aiter_bytes():
            received += data
            if stream and first_token_seconds is None and _NONEMPTY_CONTENT.search(received):
                first_token_seconds = time.perf_counter() - started
    seconds = time.perf_counter() - started

    text, tokens = _read_reply(received, stream)
    if text is None:
        return _Answer(row, None, seconds)
    return _Answer(row, text, seconds, first_token_seconds, tokens)


def _read_reply(received: bytes, stream: bool) -> tuple[str | None, int]:
    """Return the text, or None for an error, and its count of tokens."""
    if stream:
        chunks = _event_data(received)
        content_field = "delta"
    else:
        chunks = [received]
        content_field = "message"

    pieces = []
    tokens = 0
    for chunk in map(json.loads, chunks):
        if "error" in chunk:
            return None, 0
        for choice in chunk["choices"]:
            pieces.append(choice[content_field].get("content") or "")
        usage = chunk.get("usage") or {}
        tokens = usage.get("completion_tokens", tokens)
    return "".join(pieces), tokens


def _event_data(received: bytes) -> list[bytes]:
    """Return the JSON of each server-sent event, so without the closing `[DONE]`."""
    lines = [line for line in received.splitlines() if line.startswith(b"data:")]
    return [line.removeprefix(b"data:") for line in lines if b"{" in line]


def _summarize(answers: list[_Answer], seconds: float) -> dict[str, Any]:
    valid = sum(answer.is_valid() for answer in answers)
    tokens = sum(answer.tokens for answer in answers)
    first_token_seconds = [
        answer.first_token_seconds for answer in answers if answer.first_token_seconds
    ]
    return {
        "requests": len(answers),
        "valid": valid,
        "errors": sum(answer.text is None for answer in answers),
        "valid_per_s": round(valid / seconds, 2),
        "tokens_per_s": round(tokens / seconds, 1),
        "first_token_s": _percentiles(first_token_seconds),
        "latency_s": _percentiles([answer.seconds for answer in answers]),
    }


def _percentiles(seconds: list[float]) -> dict[str, float] | None:
    if not seconds:
        return None
    return {f"p{rank}": round(float(np.percentile(seconds, rank)), 4) for rank in _PERCENTILES}
