"""The work of a client, written once. `AsyncClient` and `Client` are covers on it."""

from collections.abc import AsyncGenerator, Iterable
from contextlib import aclosing
from dataclasses import replace
from typing import Any

import msgspec

from castwell.app.client.connection import Connection
from castwell.app.client.errors import CastwellError, RequestError, StartError
from castwell.app.client.query import Query, document_field
from castwell.app.client.transport import Transport
from castwell.app.client.types import Document, Event, Extraction, Prompt, Result

Outcome = Result[Any] | CastwellError


class Session:
    def __init__(
        self,
        url: str | None,
        api_key: str | None,
        model: str | None,
        concurrency: int,
        timeout: float | None,
        settings: dict[str, Any],
    ) -> None:
        if concurrency < 1:
            raise StartError("`concurrency` must be at least 1")
        if url is not None and model is None:
            transport = _remote(url, api_key, settings)
        elif model is not None and url is None:
            transport = _local(model, settings)
        else:
            raise StartError("give exactly one of `url` and `model`")
        self.connection = Connection(transport, concurrency, timeout)

    async def answer(self, query: Query, prompt: Prompt) -> Result[Any]:
        result = await self.connection.call(query.operation, query.body(prompt), Result[Any])
        return query.typed(result)

    async def extract(self, query: Query, document: Document) -> Extraction[Any]:
        body = query.fields | document_field(document)
        extraction = await self.connection.call("extract", body, Extraction[Any])
        if isinstance(document, str):
            extraction = replace(extraction, document=document)
        return query.typed(extraction)

    async def outcome(self, query: Query, prompt: Prompt) -> Outcome:
        """An error is returned, to be raised after the results before it."""
        try:
            return await self.answer(query, prompt)
        except CastwellError as error:
            return error

    async def events(self, query: Query, prompt: Prompt) -> AsyncGenerator[Event | Result[Any]]:
        async with aclosing(self.connection.stream(query.operation, query.body(prompt))) as events:
            async for name, data in events:
                event = query.event(name, data)
                if event is not None:
                    yield event


def several(prompts: Iterable[Prompt]) -> Iterable[Prompt]:
    if isinstance(prompts, str):  # each character would be answered
        raise RequestError("`map` takes several prompts; for one, call `generate`")
    return prompts


def delivered(outcome: Outcome, return_errors: bool) -> Result[Any] | RequestError:
    """Trouble that is not one prompt's own is always raised."""
    if isinstance(outcome, Result):
        return outcome
    if return_errors and isinstance(outcome, RequestError):
        return outcome
    raise outcome


def _remote(url: str, api_key: str | None, settings: dict[str, Any]) -> Transport:
    from castwell.app.client.remote import RemoteTransport

    if settings:
        raise StartError(f"`{min(settings)}` goes with `model`, not with `url`")
    return RemoteTransport(url, api_key)


def _local(model: str, settings: dict[str, Any]) -> Transport:
    from castwell.app.client.local import LocalTransport
    from castwell.app.core.settings import Settings
    from castwell.models.protocol import WorkerSettings

    unknown = settings.keys() - WorkerSettings.__struct_fields__
    if unknown:
        raise StartError(f"there is no setting `{min(unknown)}`")
    try:
        worker = msgspec.convert({"model": str(model), **settings}, WorkerSettings)
    except msgspec.ValidationError as error:
        raise StartError(f"a setting is wrong: {error}") from None
    return LocalTransport(Settings(worker))
