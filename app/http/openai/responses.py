"""`/v1/responses`. Nothing is stored, so a request carries its whole conversation."""

import time
import uuid
from collections.abc import AsyncIterator
from dataclasses import replace
from functools import partial
from itertools import count
from typing import Annotated, Any, Literal

from litestar import Response, post
from pydantic import BaseModel, Field

from castwell.app.api import limits
from castwell.app.api.bodies import Body
from castwell.app.api.errors import error_body
from castwell.app.api.fields import MAX_INTEGER
from castwell.app.api.messages import CalledFunction, Content, Message, PastCall, text_of
from castwell.app.api.replies import Json
from castwell.app.core.errors import ServiceError
from castwell.app.core.events import Events
from castwell.app.core.requests import Request, ToolChoice
from castwell.app.core.settings import Settings
from castwell.app.http.openai.fields import (
    Function,
    NamedSchema,
    OpenAiFields,
    ResponseFormat,
    call_tools,
)
from castwell.app.http.openai.replies import ResponsesReply, responses_with
from castwell.app.http.openai.response_builder import ResponseBuilder
from castwell.app.http.requests import HttpRequest
from castwell.app.http.sse import encode_event, event_stream
from castwell.models.protocol import Report

_ECHOED_FIELDS = {"instructions", "temperature", "top_p", "metadata", "tools", "tool_choice"}


class FunctionTool(Function):
    type: Literal["function"]


class PastFunctionCall(CalledFunction):
    type: Literal["function_call"]
    call_id: str = Field(description="Joins a call and its result.")


class FunctionOutput(BaseModel):
    type: Literal["function_call_output"]
    call_id: str = Field(description="Joins a call and its result.")
    output: Content = Field(description="What the call returned.")


class ReasoningText(BaseModel):
    text: str = Field(description="A piece of the reasoning.")


class PastReasoning(BaseModel):
    """Some chat templates show it again after a tool's result."""

    type: Literal["reasoning"]
    content: Annotated[list[ReasoningText], limits.items(limits.MESSAGE_ITEMS)] | None = Field(
        None, description="What the assistant thought before its next message or call."
    )


class SchemaFormat(NamedSchema):
    type: Literal["json_schema"]


class TextOptions(Body):
    format: SchemaFormat | ResponseFormat | None = Field(
        None, description="A constraint, as OpenAI spells it."
    )


_InputItem = PastFunctionCall | FunctionOutput | PastReasoning | Message


class ResponsesRequest(OpenAiFields):
    input: str | Annotated[list[_InputItem], limits.items(limits.MESSAGES, min_items=1)] = Field(
        description="A user's message, or a whole conversation."
    )
    instructions: str | None = Field(None, description="A system message.")
    max_output_tokens: int | None = Field(
        None, ge=1, le=MAX_INTEGER, description="The same as `max_tokens`."
    )
    text: TextOptions | None = Field(None, description="Holds the constraint.")
    tools: Annotated[list[FunctionTool], limits.items(limits.TOOLS)] | None = Field(
        None, description="Functions that the model may call."
    )
    tool_choice: ToolChoice | FunctionTool | None = Field(
        None, description="Whether a tool must be called, or which."
    )
    parallel_tool_calls: bool | None = Field(
        None, description="Whether one answer may have several calls."
    )
    n: Literal[1] | None = Field(None, description="How many answers to give.")
    include: Annotated[list[str], limits.items(0)] | None = Field(
        None, description="Must be empty."
    )

    def to_request(self, settings: Settings) -> Request:
        self.max_tokens = self.max_output_tokens or self.max_tokens
        text_format = self.text.format if self.text else None
        if isinstance(text_format, SchemaFormat):
            text_format = ResponseFormat(type="json_schema", json_schema=text_format)
        self.response_format = text_format or self.response_format
        calling = call_tools(
            self.tools or [],
            self.tool_choice,
            self.parallel_tool_calls,
            self.allows_extra_keys(settings),
        )
        request = self.openai_request([self.chat_prompt(self._messages())], settings)
        # A whole reply is put together from a stream's events too.
        return replace(request, method=calling, report=Report(stream=True))

    def _messages(self) -> list[Message]:
        messages = []
        if self.instructions:
            messages.append(Message(role="system", content=self.instructions))
        if isinstance(self.input, str):
            return [*messages, Message(role="user", content=self.input)]
        reasoning = ""
        for item in self.input:
            if isinstance(item, PastReasoning):
                reasoning = text_of(item.content)
                continue
            if isinstance(item, PastFunctionCall):
                _add_call(messages, item)
            elif isinstance(item, FunctionOutput):
                result = Message(role="tool", content=item.output, tool_call_id=item.call_id)
                messages.append(result)
            else:
                messages.append(item)
            if reasoning and messages[-1].role == "assistant":
                messages[-1].reasoning = reasoning
            reasoning = ""
        if not messages:
            raise ServiceError("invalid_request", "`input` has no message", "input")
        return messages

    def empty_response(self, model_name: str) -> Json:
        echoed = self.model_dump(include=_ECHOED_FIELDS)
        return {
            "id": f"resp_{uuid.uuid4().hex}",
            "object": "response",
            "created_at": int(time.time()),
            **echoed,
            "tools": echoed["tools"] or [],
            "tool_choice": echoed["tool_choice"] or "auto",
            "parallel_tool_calls": self.parallel_tool_calls is not False,
            "model": model_name,
            "status": "in_progress",
            "output": [],
            "error": None,
        }


def _add_call(messages: list[Message], item: PastFunctionCall) -> None:
    """In a chat, a call is part of an assistant's message."""
    if not messages or messages[-1].role != "assistant":
        messages.append(Message(role="assistant"))
    message = messages[-1]
    if message.tool_calls is None:
        message.tool_calls = []
    # Its arguments have been decoded already, so it must not be validated again.
    function = CalledFunction.model_construct(name=item.name, arguments=item.arguments)
    message.tool_calls.append(PastCall(id=item.call_id, function=function))


@post("/v1/responses", status_code=200, responses=responses_with(ResponsesReply))
async def responses(request: HttpRequest, data: ResponsesRequest) -> Response[Any]:
    """Answer as OpenAI's Responses API does."""
    _, (events,) = await request.submit(data.to_request)
    model_name = data.model or request.service.settings.model_name
    builder = ResponseBuilder(await request.compute(partial(data.empty_response, model_name)))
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

    async def encoded() -> AsyncIterator[bytes]:
        # These wait for the first event, so that an early refusal is still an HTTP error.
        unsent = encode("created", {"response": builder.response})
        unsent += encode("in_progress", {"response": builder.response})
        async for event in events:
            yield unsent + b"".join(encode(*change) for change in builder.add(event))
            unsent = b""

    def failed(error: ServiceError) -> bytes:
        response = builder.response | {"status": "failed", **error_body(error)}
        return encode("failed", {"response": response})

    return await event_stream(http.exchange, encoded(), failed)
