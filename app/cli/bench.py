"""Times any OpenAI-compatible server, and checks what it answers."""

import asyncio
import json
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

import click
import httpx
import jsonschema_rs
import msgspec
import numpy as np
import regex

from castwell.app.client.remote import HttpClients


class Row(msgspec.Struct):
    """At most one constraint. Other fields in the file are ignored."""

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
        elif self.regex is not None or self.choices:
            body["structured_outputs"] = (
                {"choice": self.choices} if self.choices else {"regex": self.regex}
            )
        return body

    def allows(self, text: str) -> bool:
        if self.schema is not None:
            try:
                return jsonschema_rs.is_valid(
                    self.schema, json.loads(text), validate_formats=True, offline=True
                )
            except ValueError:
                return False
        return (
            text in self.choices
            if self.choices
            else self.regex is None or bool(regex.fullmatch(self.regex, text))
        )


class _Answer(NamedTuple):
    text: str | None  # None for an error
    seconds: float
    first_token_seconds: float | None = None
    tokens: int = 0


def read_workload(path: Path) -> list[Row]:
    rows = []
    for number, line in enumerate(path.read_bytes().removeprefix(b"\xef\xbb\xbf").splitlines(), 1):
        try:
            rows += [msgspec.json.decode(line, type=Row)] if line.strip() else []
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise click.ClickException(f"{path}, line {number}: {error}") from None
    return rows


async def _ask(client: httpx.AsyncClient, body: dict[str, Any], stream: bool) -> _Answer:
    started = time.perf_counter()
    streaming = {"stream": True, "stream_options": {"include_usage": True}} if stream else {}
    pieces, first, tokens = [], None, 0
    async with client.stream("POST", "/v1/chat/completions", json=body | streaming) as reply:
        if not reply.is_success:
            return _Answer(None, time.perf_counter() - started)
        # Not aiter_lines, which also splits at characters that JSON may hold raw, such as U+2028.
        received = b""
        async for data in reply.aiter_bytes():
            received += data
            if stream and first is None and regex.search(rb'"content": ?"[^"]', received):
                first = time.perf_counter() - started
    seconds = time.perf_counter() - started
    lines = [
        line[5:] for line in received.splitlines() if line.startswith(b"data:") and b"{" in line
    ]
    for part in map(json.loads, lines if stream else [received]):
        if "error" in part:
            return _Answer(None, seconds)
        pieces += [
            choice["delta" if stream else "message"].get("content") or ""
            for choice in part["choices"]
        ]
        tokens = (part.get("usage") or {}).get("completion_tokens", tokens)
    return _Answer("".join(pieces), seconds, first, tokens)


def _percentiles(seconds: list[float]) -> dict[str, float] | None:
    return (
        {f"p{rank}": round(float(np.percentile(seconds, rank)), 4) for rank in (50, 95, 99)}
        if seconds
        else None
    )


async def measure(
    rows: list[Row], url: str, clients: int, stream: bool, api_key: str | None = None
) -> dict[str, Any]:
    if not rows:
        raise click.ClickException("there are no rows to time")
    pending, answers = iter(rows), []

    async def work(client: httpx.AsyncClient, model: str) -> None:
        async with client:
            for row in pending:
                answers.append((row, await _ask(client, {"model": model, **row.body()}, stream)))
                progress.update(1)

    try:
        new_client = HttpClients(url, api_key).new
        async with new_client() as first:
            model = (await first.get("/v1/models")).raise_for_status().json()["data"][0]["id"]
            hello = Row([{"role": "user", "content": "Hello."}], {"type": "boolean"}, max_tokens=8)
            await _ask(
                first, {"model": model, **hello.body()}, stream
            )  # servers load parts on first use
            with click.progressbar(
                length=len(rows), file=sys.stderr, hidden=not sys.stderr.isatty()
            ) as progress:
                started = time.perf_counter()
                await asyncio.gather(*(work(new_client(), model) for _ in range(clients)))
                wall = time.perf_counter() - started
    except httpx.HTTPError as error:
        raise click.ClickException(f"cannot use the server at {url}: {error}") from None
    valid = sum(answer.text is not None and row.allows(answer.text) for row, answer in answers)
    return {
        "clients": clients,
        "requests": len(rows),
        "valid": valid,
        "errors": sum(answer.text is None for _, answer in answers),
        "valid_per_s": round(valid / wall, 2),
        "tokens_per_s": round(sum(answer.tokens for _, answer in answers) / wall, 1),
        "first_token_s": _percentiles(
            [a.first_token_seconds for _, a in answers if a.first_token_seconds]
        ),
        "latency_s": _percentiles([answer.seconds for _, answer in answers]),
    }
