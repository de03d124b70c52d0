"""The blocking client."""

import weakref
from collections.abc import Generator, Iterable
from concurrent.futures import Future
from contextlib import closing
from queue import SimpleQueue
from typing import Any, Literal, Self, Unpack, overload

from castwell.app.client.errors import RequestError
from castwell.app.client.loop_thread import LoopThread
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


class Client:
    """Talks to the server at `url`, or starts `model` in a worker process of its own.

    Threads may share a client.

    Args:
        url: A running Castwell, such as "http://127.0.0.1:8000".
        api_key: That server's key, if it has one.
        model: A Hugging Face model's name, or a folder. Its worker ends when the client is closed.
        concurrency: The most requests to have underway at once.
        timeout: The most seconds to wait for one answer, or for one event of a stream.
        settings: With `model`, options of `castwell serve` for the worker, such as `dtype`.
    """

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
        self._thread = LoopThread(on_stop=self._session.connection.close)
        self._stop = weakref.finalize(self, self._thread.stop)  # at the latest, on exit
        try:
            self._thread.wait_for(self._session.connection.start())
        except BaseException:
            self.close()
            raise

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._stop()

    @overload
    def generate[T](
        self, prompt: Prompt, schema: type[T], **options: Unpack[Options]
    ) -> Result[T]: ...
    @overload
    def generate(
        self, prompt: Prompt, schema: JsonSchema | None = None, **options: Unpack[Options]
    ) -> Result[Any]: ...
    def generate(
        self, prompt: Prompt, schema: object = None, **options: Unpack[Options]
    ) -> Result[Any]:
        """Answer a prompt under a type, a JSON Schema, `regex`, `grammar` or `choices`."""
        return self._thread.wait_for(self._session.answer(Query(schema, options), prompt))

    @overload
    def extract[T](
        self, document: Document, schema: type[T], **options: Unpack[ExtractOptions]
    ) -> Extraction[T]: ...
    @overload
    def extract(
        self, document: Document, schema: JsonSchema, **options: Unpack[ExtractOptions]
    ) -> Extraction[Any]: ...
    def extract(
        self, document: Document, schema: object, **options: Unpack[ExtractOptions]
    ) -> Extraction[Any]:
        """Turn a text, or a file given as a Path or as bytes, into a record with its sources."""
        return self._thread.wait_for(self._session.extract(Query(schema, options), document))

    @overload
    def map[T](
        self,
        prompts: Iterable[Prompt],
        schema: type[T],
        *,
        return_errors: Literal[False] = False,
        **options: Unpack[Options],
    ) -> Generator[Result[T]]: ...
    @overload
    def map(
        self,
        prompts: Iterable[Prompt],
        schema: JsonSchema | None = None,
        *,
        return_errors: Literal[False] = False,
        **options: Unpack[Options],
    ) -> Generator[Result[Any]]: ...
    @overload
    def map(
        self,
        prompts: Iterable[Prompt],
        schema: object = None,
        *,
        return_errors: bool,
        **options: Unpack[Options],
    ) -> Generator[Result[Any] | RequestError]: ...
    def map(
        self,
        prompts: Iterable[Prompt],
        schema: object = None,
        *,
        return_errors: bool = False,
        **options: Unpack[Options],
    ) -> Generator[Result[Any] | RequestError]:
        """Answer many prompts at once, and yield the results in their order.

        With `return_errors`, a prompt that fails yields its RequestError, and the rest go on.
        """
        query = Query(schema, options)

        def start(prompt: Prompt) -> Future[Outcome]:
            return self._thread.start(self._session.outcome(query, prompt))

        # The prompts are read on this thread, as they may come from a database or another `map`.
        with closing(read_ahead(several(prompts), start)) as futures:
            for future in futures:
                yield delivered(self._thread.result_of(future), return_errors)

    @overload
    def stream[T](
        self, prompt: Prompt, schema: type[T], **options: Unpack[Options]
    ) -> Generator[Event | Result[T]]: ...
    @overload
    def stream(
        self, prompt: Prompt, schema: JsonSchema | None = None, **options: Unpack[Options]
    ) -> Generator[Event | Result[Any]]: ...
    def stream(
        self, prompt: Prompt, schema: object = None, **options: Unpack[Options]
    ) -> Generator[Event | Result[Any]]:
        """As `generate`, but yield events as the answer is written, and the Result last."""
        events = self._session.events(Query(schema, options), prompt)
        arrivals: SimpleQueue[Event | Result[Any] | None] = SimpleQueue()

        async def forward() -> None:
            async for event in events:
                arrivals.put(event)

        forwarding = self._thread.start(forward())
        forwarding.add_done_callback(lambda _: arrivals.put(None))
        try:
            yield from iter(arrivals.get, None)
            self._thread.result_of(forwarding)
        finally:
            forwarding.cancel()
