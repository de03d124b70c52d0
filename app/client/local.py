"""Runs the core in this process: there is no port, and no server to outlive a kill."""

from collections.abc import AsyncGenerator, Iterator
from contextlib import AsyncExitStack, closing, contextmanager

import msgspec

from castwell.app.api import native
from castwell.app.api.bodies import Body
from castwell.app.api.errors import status_of
from castwell.app.api.extract import ExtractRequest
from castwell.app.api.parsing import count_values, parse
from castwell.app.api.replies import CheckReply, generate_reply, stream_events
from castwell.app.client.errors import ErrorDetail, StartError, error_for
from castwell.app.client.transport import Operation
from castwell.app.core.errors import ServiceError
from castwell.app.core.events import Events, final_answer
from castwell.app.core.requests import Caller, Request
from castwell.app.core.service import Service
from castwell.app.core.settings import Settings
from castwell.models import errors as worker_errors
from castwell.models.protocol import Checked

_BODIES: dict[Operation, type[native.GenerateBody | ExtractRequest]] = {
    "json": native.JsonRequest,
    "regex": native.RegexRequest,
    "grammar": native.GrammarRequest,
    "choice": native.ChoiceRequest,
    "extract": ExtractRequest,
}


class LocalTransport:
    def __init__(self, settings: Settings) -> None:
        self._service = Service(settings)
        self._running = AsyncExitStack()

    async def start(self) -> None:
        try:
            await self._running.enter_async_context(self._service.running())
        except worker_errors.StartError as error:
            raise StartError(str(error)) from None

    async def close(self) -> None:
        await self._running.aclose()

    async def call(self, operation: Operation, body: bytes) -> bytes:
        if operation == "check":
            return await self._check(body)
        with self._submit(operation, body) as (caller, request, events):
            answer = await final_answer(events)
        return msgspec.json.encode(generate_reply(caller, request, answer))

    async def stream(self, operation: Operation, body: bytes) -> AsyncGenerator[tuple[str, bytes]]:
        with self._submit(operation, body) as (caller, request, events):
            async for event in events:
                for name, data in stream_events(caller, request, event):
                    yield name, msgspec.json.encode(data)

    @contextmanager
    def _submit(
        self, operation: Operation, body: bytes
    ) -> Iterator[tuple[Caller, Request, Events]]:
        service = self._service
        caller = Caller()
        with _client_errors():
            request = _parse(body, _BODIES[operation]).to_request(service.settings)
            group, (events,) = service.submit(caller, service.prepare(request))
            with closing(group):
                yield caller, request, events

    async def _check(self, body: bytes) -> bytes:
        with _client_errors():
            parsed = _parse(body, native.CheckRequest)
            check = parsed.to_check(self._service.settings)
            with closing(self._service.queue.admit(Caller())) as group:
                checked = await group.ask(check, Checked, parsed.constraint_field().param)
        return CheckReply.of(checked).model_dump_json().encode()


def _parse[B: Body](body: bytes, model: type[B]) -> B:
    parsed, _ = parse(body, count_values(body), model)
    return parsed


@contextmanager
def _client_errors() -> Iterator[None]:
    try:
        yield
    except ServiceError as error:
        detail = ErrorDetail(error.message, error.code, error.param, error.text)
        raise error_for(status_of(error), detail) from None
