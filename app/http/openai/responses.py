"""`/v1/responses`. Nothing is stored, so a request carries its whole conversation."""

import time
import uuid
from collections.abc import AsyncIterator, Iterator
from itertools import count
from typing import Annotated, Any, Literal

from litestar import Response, post
from pydantic import BaseModel, Field

from castwell.app.core.answer import Answer, Arguments, Part, Reasoning, ToolCall
from castwell.app.core.service import Service
from castwell.app.http import limits
from castwell.app.http.bodies import Body, CalledFunction, Content, Message, PastCall, text_of
from castwell.app.http.errors import ERROR_RESPONSES, ApiError
from castwell.app.http.openai.bodies import (
    Function,
    NamedSchema,
    OpenAiFields,
    ResponseFormat,
    tools_of,
)
from castwell.app.http.requests import HttpRequest
from castwell.app.http.sse import event, event_stream
from castwell.models.protocol import Delta

Json = dict[str, Any]


class FunctionTool(Function):
    type: Literal["function"]


class PastFunctionCall(CalledFunction):
    type: Literal["function_call"]
    call_id: str


class FunctionOutput(BaseModel):
    type: Literal["function_call_output"]
    call_id: str
    output: Content


class PastReasoning(BaseModel):
    """Chat templates leave out earlier turns' reasoning."""

    type: Literal["reasoning"]


class SchemaFormat(NamedSchema):
    type: Literal["json_schema"]


class TextOptions(Body):
    format: SchemaFormat | ResponseFormat | None = None


_InputItem = PastFunctionCall | FunctionOutput | PastReasoning | Message


class ResponsesRequest(OpenAiFields):
    input: str | Annotated[list[_InputItem], limits.items(limits.MESSAGES, least=1)]
    instructions: str | None = None
    max_output_tokens: int | None = Field(None, ge=1, le=1 << 30)
    text: TextOptions | None = None
    tools: Annotated[list[FunctionTool], limits.items(limits.TOOLS)] | None = None
    tool_choice: Literal["auto", "required", "none"] | FunctionTool | None = None
    parallel_tool_calls: bool | None = None
    n: Literal[1] | None = None
    include: Annotated[list[str], limits.items(0)] | None = None

    def messages(self) -> list[Json]:
        messages = [Message(role="system", content=self.instructions)] if self.instructions else []
        for item in (
            [Message(role="user", content=self.input)]
            if isinstance(self.input, str)
            else self.input
        ):
            if isinstance(item, PastFunctionCall):
                if not messages or messages[-1].role != "assistant":
                    messages.append(Message(role="assistant"))
                function = CalledFunction.model_construct(name=item.name, arguments=item.arguments)
                calls = messages[-1].tool_calls or []
                calls.append(PastCall(id=item.call_id, function=function))
                messages[-1].tool_calls = calls
            elif isinstance(item, FunctionOutput):
                messages.append(
                    Message(role="tool", content=text_of(item.output), tool_call_id=item.call_id)
                )
            elif isinstance(item, Message):
                messages.append(item)
        if not messages:
            raise ApiError("invalid_request", "`input` has no message", "input")
        return [message.for_template() for message in messages]


class _Output:
    """Builds a response from an answer's parts, and says what each step is called in a stream."""

    def __init__(self, response: Json) -> None:
        self.response = response
        self._open: Json | None = None

    def _where(self, item: Json) -> Json:
        return {
            "item_id": item["id"],
            "output_index": len(self.response["output"]) - 1,
            "content_index": 0,
        }

    def _begin(self, kind: str, **fields: Any) -> Iterator[tuple[str, Json]]:
        yield from self._end()
        self._open = item = {
            "type": kind,
            "id": f"item_{uuid.uuid4().hex}",
            "status": "in_progress",
            **fields,
        }
        self.response["output"].append(item)
        yield "output_item.added", {"output_index": self._where(item)["output_index"], "item": item}
        if "content" in item:
            item["content"].append({"type": _TEXT_TYPES[kind], "text": "", "annotations": []})
            yield "content_part.added", {**self._where(item), "part": item["content"][0]}

    def _end(self) -> Iterator[tuple[str, Json]]:
        if item := self._open:
            if "content" in item:
                part = item["content"][0]
                yield (
                    f"{part['type']}.done",
                    {**self._where(item), "text": part["text"], "logprobs": []},
                )
                yield "content_part.done", {**self._where(item), "part": part}
            else:
                done = {"name": item["name"], "arguments": item["arguments"]}
                yield "function_call_arguments.done", self._where(item) | done
            item["status"], self._open = "completed", None
            yield (
                "output_item.done",
                {"output_index": self._where(item)["output_index"], "item": item},
            )

    def add(self, part: Part) -> Iterator[tuple[str, Json]]:
        if isinstance(part, Delta | Reasoning):
            kind = "message" if isinstance(part, Delta) else "reasoning"
            fields: Json = {"role": "assistant"} if kind == "message" else {"summary": []}
            if not self._open or self._open["type"] != kind:
                yield from self._begin(kind, content=[], **fields)
            item = self.response["output"][-1]
            item["content"][0]["text"] += part.text
            yield (
                f"{_TEXT_TYPES[kind]}.delta",
                {**self._where(item), "delta": part.text, "logprobs": []},
            )
        elif isinstance(part, ToolCall):
            yield from self._begin("function_call", call_id=part.id, name=part.name, arguments="")
        elif isinstance(part, Arguments):
            item = self.response["output"][-1]
            item["arguments"] += part.text
            yield "function_call_arguments.delta", {**self._where(item), "delta": part.text}
        else:
            yield from self._finish(part)

    def _finish(self, answer: Answer) -> Iterator[tuple[str, Json]]:
        if not (answer.calls or answer.done.text):
            yield from self.add(Delta("", "", []))
        yield from self._end()
        usage, cut = answer.done.usage, answer.done.finish_reason == "length"
        self.response |= {
            "status": "incomplete" if cut else "completed",
            "incomplete_details": {"reason": "max_output_tokens"} if cut else None,
            "usage": {
                "input_tokens": usage.prompt_tokens,
                "input_tokens_details": {"cached_tokens": usage.cached_tokens},
                "output_tokens": usage.completion_tokens,
                "output_tokens_details": {"reasoning_tokens": answer.reasoning_tokens},
                "total_tokens": usage.prompt_tokens + usage.completion_tokens,
            },
        }
        yield self.response["status"], {"response": self.response}


_ECHOED_FIELDS = {"instructions", "temperature", "top_p", "metadata", "tools", "tool_choice"}
_TEXT_TYPES = {"message": "output_text", "reasoning": "reasoning_text"}


@post("/v1/responses", status_code=200, responses=ERROR_RESPONSES)
async def responses(
    request: HttpRequest, data: ResponsesRequest, service: Service
) -> Response[Any]:
    """Answer as OpenAI's Responses API does."""
    shape = data.text.format if data.text else None
    if isinstance(shape, SchemaFormat):
        shape = ResponseFormat(type="json_schema", json_schema=shape)
    streaming, data.stream = data.stream, True  # a whole reply is put together from the same steps
    data.response_format, data.max_tokens = (
        shape or data.response_format,
        data.max_output_tokens or data.max_tokens,
    )
    choice = data.tool_choice
    mode, name = (None, choice.name) if isinstance(choice, FunctionTool) else (choice, None)
    tools = tools_of([*(data.tools or ())], mode, name, data.parallel_tool_calls)
    (parts,) = await request.compute(
        lambda: data.answers(request, service, [data.messages()], tools=tools)
    )
    echoed = await request.compute(lambda: data.model_dump(include=_ECHOED_FIELDS))
    response = {
        "id": f"resp_{uuid.uuid4().hex}",
        "object": "response",
        "created_at": int(time.time()),
        **echoed,
    }
    response |= {
        "model": service.settings.served_model_name,
        "status": "in_progress",
        "output": [],
        "error": None,
    }
    response |= {"tools": echoed["tools"] or [], "tool_choice": echoed["tool_choice"] or "auto"}
    output, numbers = _Output(response | {"parallel_tool_calls": tools.parallel}), count()

    def numbered(kind: str, fields: Json) -> bytes:
        return event(
            {"type": f"response.{kind}", "sequence_number": next(numbers), **fields},
            f"response.{kind}",
        )

    async def events() -> AsyncIterator[bytes]:
        opening = [
            numbered(kind, {"response": output.response}) for kind in ("created", "in_progress")
        ]
        async for part in parts:
            yield b"".join([*opening, *(numbered(*step) for step in output.add(part))])
            opening = []

    def failed(error: ApiError) -> bytes:
        return numbered(
            "failed", {"response": output.response | {"status": "failed", **error.body}}
        )

    if streaming:
        return await event_stream(events(), failed)
    async for part in parts:
        for _ in output.add(part):
            pass
    return Response(output.response)
