"""`/v1/messages`, and `/v1/messages/count_tokens`."""

from collections.abc import AsyncIterator
from http import HTTPStatus
from typing import Any

from litestar import Response, post
from litestar.openapi import ResponseSpec
from pydantic import BaseModel, Field

from castwell.app.api.replies import Json
from castwell.app.core.errors import ServiceError
from castwell.app.core.events import final_answer
from castwell.app.http.anthropic.errors import AnthropicErrorBody, anthropic_error_body
from castwell.app.http.anthropic.reply import MessageReply, MessageWriter
from castwell.app.http.anthropic.request import MessagesRequest
from castwell.app.http.requests import HttpRequest
from castwell.app.http.sse import encode_event, event_stream
from castwell.app.http.tokenize import count_prompt_tokens


class TokenCount(BaseModel):
    input_tokens: int = Field(description="Of the prompt, with its tools and its schema's outline.")


def _responses_with(reply: type[BaseModel]) -> dict[int, ResponseSpec]:
    bodies = {200: reply} | dict.fromkeys((400, 408, 413, 429, 503), AnthropicErrorBody)
    return {
        status: ResponseSpec(body, generate_examples=False, description=HTTPStatus(status).phrase)
        for status, body in bodies.items()
    }


def _encode(event: Json) -> bytes:
    return encode_event(event, event["type"])


@post("/v1/messages", status_code=200, responses=_responses_with(MessageReply))
async def create_message(request: HttpRequest, data: MessagesRequest) -> Response[Any]:
    """Answer as Anthropic's Messages API does."""
    submitted, (events,) = await request.submit(data.to_request)
    model_name = request.service.settings.model_names[submitted.adapter]
    writer = MessageWriter(model_name, data.shows_thinking)
    if not data.stream:
        return Response(writer.whole(await final_answer(events)))

    async def encoded() -> AsyncIterator[bytes]:
        async for event in events:
            yield b"".join(map(_encode, writer.events(event)))

    def failed(error: ServiceError) -> bytes:
        return _encode(anthropic_error_body(request.exchange.caller.id, error))

    return await event_stream(request.exchange, encoded(), failed)


@post("/v1/messages/count_tokens", status_code=200, responses=_responses_with(TokenCount))
async def count_tokens(request: HttpRequest, data: MessagesRequest) -> TokenCount:
    """Count the tokens that `/v1/messages` would read."""
    return TokenCount(input_tokens=await count_prompt_tokens(request, data.to_request))
