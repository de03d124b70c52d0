"""`/v1/responses`. Nothing is stored, so a request carries its whole conversation."""

import time
import uuid
from collections.abc import AsyncIterator
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Annotated, Any, ClassVar, Literal

from litestar import Response, post
from pydantic import Field

from castwell.app.api import limits
from castwell.app.api.bodies import Body
from castwell.app.api.errors import error_body
from castwell.app.api.fields import AnswerBudget
from castwell.app.api.foreign import Foreign, ignored, refused
from castwell.app.api.messages import Message, PrefillFields
from castwell.app.api.replies import Json
from castwell.app.core.errors import ServiceError
from castwell.app.core.events import Events
from castwell.app.core.requests import Request
from castwell.app.core.settings import Settings
from castwell.app.http.openai.constraints import Format
from castwell.app.http.openai.fields import OpenAiFields
from castwell.app.http.openai.foreign import RESPONSES
from castwell.app.http.openai.replies import ResponsesReply, responses_with
from castwell.app.http.openai.response_builder import ResponseBuilder
from castwell.app.http.openai.response_input import Item, messages_of
from castwell.app.http.openai.response_tools import ResponseToolFields
from castwell.app.http.openai.truncation import truncated
from castwell.app.http.requests import HttpRequest
from castwell.app.http.sse import encode_event, event_stream
from castwell.models.protocol import Report

_ECHOED_FIELDS = {
    "instructions",
    "temperature",
    "top_p",
    "metadata",
    "max_output_tokens",
    "truncation",
}
_FAILURE_CODES: dict[str | None, str] = {  # by the error's type
    "invalid_request_error": "invalid_prompt",
    "rate_limit_error": "rate_limit_exceeded",
    "server_error": "server_error",
}
_FIRST_CHANGES = ("created", "in_progress")
_LOGPROBS = "message.output_text.logprobs"


class TextOptions(Body):
    foreign: ClassVar[Foreign] = ignored("verbosity")  # only OpenAI's own models know it

    format: Format | None = Field(default=None, description="A constraint, as OpenAI spells it.")


class CacheOptions(Body):
    foreign: ClassVar[Foreign] = ignored("mode ttl comparison_response_id") | refused(
        "send `max_output_tokens: 1` to fill the cache", prewarm=False
    )


class ResponsesRequest(ResponseToolFields, PrefillFields, OpenAiFields):
    foreign: ClassVar[Foreign] = RESPONSES

    input: str | Annotated[list[Item], limits.items(limits.MESSAGES)] = Field(
        [], description="A user's message, or a whole conversation."
    )
    instructions: str | None = Field(None, description="A system message.")
    max_output_tokens: AnswerBudget = Field(None, description="The same as `max_tokens`.")
    text: TextOptions = Field(default_factory=TextOptions, description="Holds the constraint.")
    n: Literal[1] = Field(1, description="How many answers to give.")
    include: Annotated[list[str], limits.items(limits.INCLUDES)] = Field(
        [], description=f"`{_LOGPROBS}` adds log-probabilities. A reply has none of the others."
    )
    top_logprobs: int = Field(
        0, ge=0, le=20, description="How many alternatives to give for each token."
    )
    truncation: Literal["auto", "disabled"] = Field(
        "disabled", description="Whether to drop the oldest turns if the context is too short."
    )
    prompt_cache_options: CacheOptions | None = Field(None, description="Every prefix is cached.")

    def formats(self) -> dict[str, Format | None]:
        return {"text.format": self.text.format, **super().formats()}

    def to_request(self, settings: Settings) -> Request:
        self.max_tokens = self.max_output_tokens or self.max_tokens
        logprobs = None
        if self.top_logprobs or _LOGPROBS in self.include:
            logprobs = self.top_logprobs
        return replace(
            self.openai_request([self.chat_prompt(self._messages())], logprobs, settings),
            method=self.calling(self.allows_extra_keys(settings)),
            continues_last_message=self.continues_last_message,
            # A whole reply is put together from a stream's events too.
            report=Report(stream=True, logprobs=logprobs, confidence=self.confidence),
        )

    def _messages(self) -> list[Message]:
        messages = []
        if self.instructions:
            messages.append(Message(role="system", content=self.instructions))
        if isinstance(self.input, str):
            messages.append(Message(role="user", content=self.input))
        else:
            messages += messages_of(self.input)
        if not messages:
            raise ServiceError("invalid_request", "`input` has no message", "input")
        return messages

    def new_builder(self, model_name: str) -> ResponseBuilder:
        response = {
            "id": f"resp_{uuid.uuid4().hex}",
            "object": "response",
            "created_at": int(time.time()),
            **self.model_dump(include=_ECHOED_FIELDS),
            **self.model_dump(include=set(ResponseToolFields.model_fields), exclude_none=True),
            "model": model_name,
            "status": "in_progress",
            "output": [],
            "error": None,
        }
        return ResponseBuilder(response, self.namespaced())


@post("/v1/responses", status_code=200, responses=responses_with(ResponsesReply))
async def responses(request: HttpRequest, data: ResponsesRequest) -> Response[Any]:
    """Answer as OpenAI's Responses API does."""
    asked = await request.compute(partial(data.to_request, request.service.settings))
    if data.truncation == "auto":
        asked = await truncated(request, asked)
    _, (events,) = await request.submit(lambda _settings: asked)
    model_name = data.model or request.service.settings.model_name
    builder = await request.compute(partial(data.new_builder, model_name))
    events = data.shown(events)
    if data.stream:
        return await _stream(request, events, builder)
    async for event in events:
        for _change in builder.add(event):
            pass
    return Response(builder.response)


async def _stream(http: HttpRequest, events: Events, builder: ResponseBuilder) -> Response[Any]:
    numbers = count()

    def encode(change: str, fields: Json) -> bytes:
        name = f"response.{change}"
        return encode_event({"type": name, "sequence_number": next(numbers), **fields}, name)

    # These wait for the first event, so that an early refusal is still an HTTP error.
    unsent = [encode(change, {"response": builder.response}) for change in _FIRST_CHANGES]

    def after_unsent(data: bytes) -> bytes:
        data = b"".join([*unsent, data])
        unsent.clear()
        return data

    async def encoded() -> AsyncIterator[bytes]:
        async for event in events:
            yield after_unsent(b"".join(encode(*change) for change in builder.add(event)))

    def failed(error: ServiceError) -> bytes:
        response = builder.response | {"status": "failed", "error": _failure(error)}
        return after_unsent(encode("failed", {"response": response}))

    return await event_stream(http.exchange, encoded(), failed)


def _failure(error: ServiceError) -> Json:
    """`code` must be one of OpenAI's few, so the server's own becomes `cause`."""
    detail = error_body(error)["error"]
    return detail | {"code": _FAILURE_CODES[detail["type"]], "cause": error.code}
