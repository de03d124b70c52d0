"""The routes that OpenAI's clients call."""

import time
from collections.abc import AsyncIterator
from typing import Any, Literal

from litestar import Response, Router, get, post
from pydantic import Field, model_validator

from app.bodies import Body, Choices, GenerationFields, Message, Schema, constraint_of, schema_constraint
from app.errors import ERROR_RESPONSES, ApiError
from app.service import HttpRequest, Service
from app.sse import event, event_stream
from grammars.constraint import Constraint
from models.messages import Delta, Done

_STARTED = int(time.time())


class NamedSchema(Body):
    name: str | None = None
    description: str | None = None
    strict: bool | None = Field(None, description="The schema is enforced either way.")
    json_schema: Schema = Field(alias="schema")


class ResponseFormat(Body):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: NamedSchema | None = None

    @model_validator(mode="after")
    def _has_schema(self) -> "ResponseFormat":
        if (self.type == "json_schema") != (self.json_schema is not None):
            raise ValueError('`json_schema` goes with the type "json_schema", which needs it')
        return self


class StructuredOutputs(Body):
    """vLLM's way to give a constraint."""

    json_schema: Schema = Field(None, alias="json")
    regex: str | None = None
    grammar: str | None = None
    choices: Choices | None = Field(None, alias="choice")

    @model_validator(mode="after")
    def _has_one(self) -> "StructuredOutputs":
        if sum(value is not None for value in self.__dict__.values()) != 1:
            raise ValueError("give exactly one of `json`, `regex`, `grammar` and `choice`")
        return self


class StreamOptions(Body):
    include_usage: bool = False


class ChatRequest(GenerationFields):
    model: str | None = None
    messages: list[Message] = Field(min_length=1)
    max_completion_tokens: int | None = Field(None, ge=1, le=1 << 30)
    response_format: ResponseFormat | None = None
    structured_outputs: StructuredOutputs | None = None
    stream_options: StreamOptions | None = None
    n: Literal[1] | None = None
    logprobs: Literal[False] | None = None
    # These have no bearing on the answer.
    user: str | None = None
    metadata: dict[str, str] | None = None
    store: bool | None = None

    @model_validator(mode="after")
    def _has_one_constraint(self) -> "ChatRequest":
        if self.structured_outputs and self.response_format and self.response_format.type != "text":
            raise ValueError("give either `response_format` or `structured_outputs`")
        self.max_tokens = self.max_completion_tokens or self.max_tokens
        return self

    def constraint(self, extra_keys: bool) -> tuple[Constraint | None, str | None]:
        if self.structured_outputs:
            return constraint_of(self.structured_outputs, extra_keys)[0], "structured_outputs"
        if not self.response_format or self.response_format.type == "text":
            return None, None
        named = self.response_format.json_schema
        return schema_constraint(named.json_schema if named else {"type": "object"}, extra_keys), "response_format"


def _usage(done: Done) -> dict[str, Any]:
    return {
        "prompt_tokens": done.usage.prompt_tokens,
        "completion_tokens": done.usage.completion_tokens,
        "total_tokens": done.usage.prompt_tokens + done.usage.completion_tokens,
        "prompt_tokens_details": {"cached_tokens": done.usage.cached_tokens},
    }


@get("/models")
async def list_models(service: Service) -> dict[str, Any]:
    """List the one model that is served."""
    model = {"id": service.settings.served_model_name, "object": "model", "created": _STARTED, "owned_by": "castwell"}
    ready = service.queue.ready
    return {"object": "list", "data": [{**model, "max_model_len": ready.max_model_len if ready else None}]}


@post("/chat/completions", status_code=200, responses=ERROR_RESPONSES)
async def chat_completions(request: HttpRequest, data: ChatRequest, service: Service) -> Response[Any]:
    """Complete a chat, under `response_format` or `structured_outputs` if one is given."""
    settings = service.settings
    if data.model not in (None, settings.served_model_name):
        message = f"the model `{data.model}` is not served here; this server has `{settings.served_model_name}`"
        raise ApiError("model_not_found", message, "model")
    constraint, field = data.constraint(data.allows_extra_keys(settings))
    generate = data.request([message.for_template() for message in data.messages], constraint, settings, describe=False)
    head = {"id": f"chatcmpl-{generate.id}", "created": int(time.time()), "model": settings.served_model_name}

    def chunk(delta: dict[str, str], finish_reason: str | None = None) -> bytes:
        choice = {"index": 0, "delta": delta, "logprobs": None, "finish_reason": finish_reason}
        return event({**head, "object": "chat.completion.chunk", "choices": [choice]})

    async def events(replies: AsyncIterator[Delta | Done | ApiError]) -> AsyncIterator[bytes]:
        yield chunk({"role": "assistant", "content": ""})
        async for reply in replies:
            if isinstance(reply, Delta):
                yield chunk({"content": reply.text})
            elif isinstance(reply, ApiError):
                yield event(reply.body)
            else:
                yield chunk({}, reply.finish_reason)
                if data.stream_options and data.stream_options.include_usage:
                    yield event({**head, "object": "chat.completion.chunk", "choices": [], "usage": _usage(reply)})
        yield b"data: [DONE]\n\n"

    if generate.stream:
        return event_stream(events(await service.stream(request, generate, field)))
    done = await service.result(request, generate, Done, field)
    answer = {"role": "assistant", "content": done.text, "refusal": None}
    choice = {"index": 0, "message": answer, "logprobs": None, "finish_reason": done.finish_reason}
    closed = {"closed": done.closed} if done.closed else {}
    return Response({**head, "object": "chat.completion", "choices": [choice | closed], "usage": _usage(done)})


router = Router("/v1", route_handlers=[list_models, chat_completions])
