"""The client for asyncio."""

import asyncio
from collections.abc import AsyncGenerator, Iterable
from contextlib import closing
from typing import Any, Literal, Self, Unpack, overload

from castwell.app.client.errors import RequestError
from castwell.app.client.query import Query
from castwell.app.client.read_ahead import read_ahead
from castwell.app.client.session import Outcome, Session, delivered, several
from castwell.app.client.types import (
    Document,
    Event,
    Extraction,
    ExtractOptions,
    JsonSchema,
    Options,
    Prompt,
    Result,
)


class AsyncClient:
    """`Client`, for asyncio. A model starts at `async with`, or else at the first request."""

    def __init__(
        self,
        url: str | None = None,
        *,
        api_key: str | None = None,
        model: str | None = None,
        concurrency: int = 128,
        timeout: float | None = None,
        **settings: Any,
    ) -> None:
        self._session = Session(url, api_key, model, concurrency, timeout, settings)

    async def __aenter__(self) -> Self:
        await self._session.connection.start()
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._session.connection.close()

    @overload
    async def generate[T](
        self, prompt: Prompt, schema: type[T], **options: Unpack[Options]
    ) -> Result[T]: ...
    @overload
    async def generate(
        self, prompt: Prompt, schema: JsonSchema | None = None, **options: Unpack[Options]
    ) -> Result[Any]: ...
    async def generate(
        self, prompt: Prompt, schema: object = None, **options: Unpack[Options]
    ) -> Result[Any]:
        """Answer a prompt under a type, a JSON Schema, `regex`, `grammar` or `choices`."""
        return await self._session.answer(Query(schema, options), prompt)

    @overload
    async def extract[T](
        self, document: Document, schema: type[T], **options: Unpack[ExtractOptions]
    ) -> Extraction[T]: ...
    @overload
    async def extract(
        self, document: Document, schema: JsonSchema, **options: Unpack[ExtractOptions]
    ) -> Extraction[Any]: ...
    async def extract(
        self, document: Document, schema: object, **options: Unpack[ExtractOptions]
    ) -> Extraction[Any]:
        """Turn a text, or a file given as a Path or as bytes, into a record with its sources."""
        return await self._session.extract(Query(schema, options), document)

    @overload
    def map[T](
        self,
        prompts: Iterable[Prompt],
        schema: type[T],
        *,
        return_errors: Literal[False] = False,
        **options: Unpack[Options],
    ) -> AsyncGenerator[Result[T]]: ...
    @overload
    def map(
        self,
        prompts: Iterable[Prompt],
        schema: JsonSchema | None = None,
        *,
        return_errors: Literal[False] = False,
        **options: Unpack[Options],
    ) -> AsyncGenerator[Result[Any]]: ...
    @overload
    def map(
        self,
        prompts: Iterable[Prompt],
        schema: object = None,
        *,
        return_errors: bool,
        **options: Unpack[Options],
    ) -> AsyncGenerator[Result[Any] | RequestError]: ...
    async def map(
        self,
        prompts: Iterable[Prompt],
        schema: object = None,
        *,
        return_errors: bool = False,
        **options: Unpack[Options],
    ) -> AsyncGenerator[Result[Any] | RequestError]:
        """Answer many prompts at once, and yield the results in their order.

        With `return_errors`, a prompt that fails yields its RequestError, and the rest go on.
        """
        query = Query(schema, options)

        def start(prompt: Prompt) -> asyncio.Task[Outcome]:
            return asyncio.create_task(self._session.outcome(query, prompt))

        with closing(read_ahead(several(prompts), start)) as tasks:
            for task in tasks:
                yield delivered(await task, return_errors)

    @overload
    def stream[T](
        self, prompt: Prompt, schema: type[T], **options: Unpack[Options]
    ) -> AsyncGenerator[Event | Result[T]]: ...
    @overload
    def stream(
        self, prompt: Prompt, schema: JsonSchema | None = None, **options: Unpack[Options]
    ) -> AsyncGenerator[Event | Result[Any]]: ...
    def stream(
        self, prompt: Prompt, schema: object = None, **options: Unpack[Options]
    ) -> AsyncGenerator[Event | Result[Any]]:
        """As `generate`, but yield events as the answer is written, and the Result last."""
        return self._session.events(Query(schema, options), prompt)
