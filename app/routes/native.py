"""`/generate/*` and `/grammars/check`."""

import uuid
from collections.abc import AsyncIterator
from typing import Any, Literal

import msgspec
from litestar import Response, Router, post
from litestar.openapi import ResponseSpec
from pydantic import BaseModel, Field, model_validator

from app.bodies import Choices, ConstraintFields, GenerationFields, KeyPolicy, Message, Schema, constraint_of
from app.errors import ERROR_RESPONSES, ApiError
from app.service import HttpRequest, Service
from app.sse import event, event_stream
from grammars.constraint import Syntax
from grammars.engines import EngineName
from models.messages import Check, Checked, Delta, Done


class PromptFields(GenerationFields):
    prompt: str | None = Field(None, description="A user's message or, if `raw`, the very text to continue.")
    messages: list[Message] | None = Field(None, min_length=1)
    raw: bool = False

    @model_validator(mode="after")
    def _has_one_prompt(self) -> "PromptFields":
        if (self.prompt is None) == (self.messages is None):
            raise ValueError("give exactly one of `prompt` and `messages`")
        if self.raw and self.messages:
            raise ValueError("`raw` goes with `prompt`, not with `messages`")
        return self

    def conversation(self) -> str | list[dict[str, str]]:
        if self.prompt is None:
            return [message.for_template() for message in self.messages or ()]
        return self.prompt if self.raw else [{"role": "user", "content": self.prompt}]


class JsonRequest(PromptFields):
    json_schema: Schema = Field(alias="schema")


class RegexRequest(PromptFields):
    regex: str = Field(description="In Python's syntax. It must match the whole text.")


class GrammarRequest(PromptFields):
    grammar: str
    syntax: Syntax | None = Field(None, description="Recognised from the grammar if absent.")


class ChoiceRequest(PromptFields):
    choices: Choices


class CheckRequest(ConstraintFields, KeyPolicy):
    texts: list[str] = Field([], max_length=10_000)


class TokenUsage(BaseModel):
    prompt_tokens: int
    cached_tokens: int
    completion_tokens: int


class GenerateReply(BaseModel):
    id: str
    text: str
    value: Any = Field(description="The parsed text on `/generate/json`, and the text itself elsewhere.")
    finish_reason: Literal["stop", "length"]
    engine: EngineName
    usage: TokenUsage
    closed: list[str] = Field(description="JSON Pointers of the values that closing cut short or filled in.")


class CheckReply(BaseModel):
    engine: EngineName
    min_tokens: int
    accepted: list[bool]


async def _generate(http: HttpRequest, body: PromptFields, service: Service) -> Response[Any]:
    constraint, field = constraint_of(body, body.allows_extra_keys(service.settings))
    request = body.request(body.conversation(), constraint, service.settings, describe=True)

    def reply(done: Done) -> dict[str, Any]:
        value = msgspec.Raw(done.text) if constraint.kind == "json" else done.text
        return {"id": done.id, "text": done.text, "value": value} | msgspec.structs.asdict(done)

    async def events(replies: AsyncIterator[Delta | Done | ApiError]) -> AsyncIterator[bytes]:
        async for found in replies:
            if isinstance(found, Delta):
                fields = [event({"pointer": at, "value": msgspec.Raw(value)}, "field") for at, value in found.fields]
                yield b"".join([event({"text": found.text}, "token")] * bool(found.text) + fields)
            else:
                yield event(reply(found), "done") if isinstance(found, Done) else event(found.body, "error")

    if request.stream:
        return event_stream(events(await service.stream(http, request, field)))
    return Response(reply(await service.result(http, request, Done, field)))


_GENERATES: dict[str, Any] = {
    "status_code": 200,
    "responses": {
        200: ResponseSpec(GenerateReply, False, "A conforming text, or events if `stream`."),
        **ERROR_RESPONSES,
    },
}


@post("/generate/json", **_GENERATES)
async def generate_json(request: HttpRequest, data: JsonRequest, service: Service) -> Response[Any]:
    """Generate JSON that meets a schema."""
    return await _generate(request, data, service)


@post("/generate/regex", **_GENERATES)
async def generate_regex(request: HttpRequest, data: RegexRequest, service: Service) -> Response[Any]:
    """Generate text that a regex matches."""
    return await _generate(request, data, service)


@post("/generate/grammar", **_GENERATES)
async def generate_grammar(request: HttpRequest, data: GrammarRequest, service: Service) -> Response[Any]:
    """Generate text in a GBNF or Lark grammar."""
    return await _generate(request, data, service)


@post("/generate/choice", **_GENERATES)
async def generate_choice(request: HttpRequest, data: ChoiceRequest, service: Service) -> Response[Any]:
    """Generate one of a list of texts."""
    return await _generate(request, data, service)


@post("/grammars/check", status_code=200, responses=ERROR_RESPONSES)
async def check_grammar(request: HttpRequest, data: CheckRequest, service: Service) -> CheckReply:
    """Compile a constraint, and tell which texts decoding could have produced."""
    constraint, field = constraint_of(data, data.allows_extra_keys(service.settings))
    checked = await service.result(request, Check(uuid.uuid4().hex, constraint, data.texts), Checked, field)
    return CheckReply(engine=checked.engine, min_tokens=checked.min_tokens, accepted=checked.accepted)


router = Router("/", route_handlers=[generate_json, generate_regex, generate_grammar, generate_choice, check_grammar])
