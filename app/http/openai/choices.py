"""The reply that both completion routes give: a list of choices, whole or in chunks."""

import asyncio
import time
import uuid
from collections.abc import AsyncIterator, Callable
from typing import Any, Protocol

import msgspec
from litestar import MediaType, Response

from castwell.app.api.errors import error_body
from castwell.app.api.replies import Json
from castwell.app.core.errors import ServiceError
from castwell.app.core.events import Answer, Event, Events, final_answer
from castwell.app.http.openai.fields import OpenAiFields
from castwell.app.http.openai.reports import encoded, extras_of
from castwell.app.http.requests import HttpRequest
from castwell.app.http.sse import encode_event, event_stream

_END = b"data: [DONE]\n\n"


class ChoiceWriter(Protocol):
    """Writes one choice in a route's own format."""

    reply_object: str
    chunk_object: str

    def whole(self, answer: Answer) -> Json: ...

    def chunk(self, event: Event) -> Json: ...


async def respond(
    http: HttpRequest, body: OpenAiFields, new_writer: Callable[[], ChoiceWriter]
) -> Response[Any]:
    request, answers = await http.submit(body.to_request)
    answers = list(map(body.shown, answers))
    writers = [new_writer() for _ in answers]
    head = {
        "object": writers[0].chunk_object if request.report.stream else writers[0].reply_object,
        "model": http.service.settings.model_names[request.adapter],
        "id": f"cmpl-{uuid.uuid4().hex}",
        "created": int(time.time()),
    }

    async def chunks() -> AsyncIterator[bytes]:
        finished = {}
        async for index, event in _interleaved(answers):
            choice = {"index": index, **writers[index].chunk(event), **_ending(event)}
            yield encode_event({**head, "choices": [choice]})
            if isinstance(event, Answer):
                finished[index] = event
        if body.stream_options.include_usage:
            in_order = [finished[index] for index in range(len(answers))]
            yield encode_event({**head, "choices": [], "usage": _usage(in_order, request.samples)})
        yield _END

    if request.report.stream:
        return await event_stream(http.exchange, chunks(), _error_chunk)
    results = await asyncio.gather(*map(final_answer, answers))

    def reply() -> Response[bytes]:
        choices = [
            encoded({"index": index, **writers[index].whole(answer), **_ending(answer)})
            for index, answer in enumerate(results)
        ]
        whole = {**head, "choices": choices, "usage": _usage(results, request.samples)}
        return Response(msgspec.json.encode(whole), media_type=MediaType.JSON)

    if request.report.logprobs is not None:  # there may be half a million
        return await http.on_thread(reply)
    return reply()


def _error_chunk(error: ServiceError) -> bytes:
    return encode_event(error_body(error)) + _END


def _ending(event: Event) -> Json:
    if not isinstance(event, Answer):
        return {"finish_reason": None}
    ending: Json = {"finish_reason": event.done.finish_reason}
    if event.calls and event.done.finish_reason == "stop":
        ending["finish_reason"] = "tool_calls"
    return ending | extras_of(event)


def _usage(answers: list[Answer], samples: int) -> Json:
    """A prompt counts once, however many samples it has."""
    of_prompts = [answer.done.usage for answer in answers[::samples]]
    prompt_tokens = sum(usage.prompt_tokens for usage in of_prompts)
    cached_tokens = sum(usage.cached_tokens for usage in of_prompts)
    completion_tokens = sum(answer.done.usage.completion_tokens for answer in answers)
    reasoning_tokens = sum(answer.reasoning_tokens for answer in answers)
    return {
        "prompt_tokens": prompt_tokens,
        "completion_tokens": completion_tokens,
        "total_tokens": prompt_tokens + completion_tokens,
        "prompt_tokens_details": {"cached_tokens": cached_tokens},
        "completion_tokens_details": {"reasoning_tokens": reasoning_tokens},
    }


async def _interleaved(answers: list[Events]) -> AsyncIterator[tuple[int, Event]]:
    """Yield each event as it comes, with the index of its answer."""
    if len(answers) == 1:
        async for event in answers[0]:
            yield 0, event
        return
    arrivals: asyncio.Queue[tuple[int, Event | Exception]] = asyncio.Queue()

    async def forward(index: int) -> None:
        try:
            async for event in answers[index]:
                arrivals.put_nowait((index, event))
        except Exception as error:
            arrivals.put_nowait((index, error))

    unfinished = {index: asyncio.create_task(forward(index)) for index in range(len(answers))}
    while unfinished:
        index, arrival = await arrivals.get()
        if isinstance(arrival, Exception):
            raise arrival
        if isinstance(arrival, Answer):
            del unfinished[index]
        yield index, arrival
