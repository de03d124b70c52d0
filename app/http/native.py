"""`/generate/*` and `/grammars/check`."""

from collections.abc import AsyncIterator
from typing import Annotated, Any, Literal, get_args

import msgspec
from litestar import Response, Router, get, post
from litestar.openapi import ResponseSpec
from pydantic import BaseModel, Field, model_validator

from castwell.app.core.answer import Answer, Part, Reasoning, Turn, final
from castwell.app.core.choices import score_choices
from castwell.app.core.service import Service
from castwell.app.http import limits
from castwell.app.http.bodies import (
    Choices,
    ConstraintFields,
    GenerationFields,
    KeyPolicy,
    Messages,
    Schema,
    constraint_of,
)
from castwell.app.http.errors import ERROR_RESPONSES
from castwell.app.http.requests import HttpRequest
from castwell.app.http.sse import event, event_stream
from castwell.grammars.bundled import BundledName, bundled_grammar
from castwell.grammars.constraint import Syntax
from castwell.grammars.engines import EngineName
from castwell.models.protocol import Delta, Generate

_CheckedText = Annotated[str, Field(max_length=limits.CHECKED_TEXT_CHARACTERS)]


class PromptFields(GenerationFields):
    prompt: str | None = Field(
        None, description="A user's message or, if `raw`, the very text to continue."
    )
    messages: Messages | None = None
    raw: bool = False

    @model_validator(mode="after")
    def _has_one_prompt(self) -> "PromptFields":
        if (self.prompt is None) == (self.messages is None):
            raise ValueError("give exactly one of `prompt` and `messages`")
        if self.raw and self.messages:
            raise ValueError("`raw` goes with `prompt`, not with `messages`")
        return self

    def conversation(self) -> str | list[dict[str, Any]]:
        if self.prompt is None:
            return [message.for_template() for message in self.messages or ()]
        return self.prompt if self.raw else [{"role": "user", "content": self.prompt}]


class JsonFields(PromptFields):
    confidence: bool = Field(
        False, description="Give the probability of each value, among what was allowed."
    )


class JsonRequest(JsonFields):
    json_schema: Schema = Field(alias="schema")


class RegexRequest(PromptFields):
    regex: str = Field(description="In Python's syntax. It must match the whole text.")


class GrammarRequest(PromptFields):
    grammar: str | None = None
    name: BundledName | None = Field(None, description="A bundled grammar, instead of `grammar`.")
    syntax: Syntax | None = Field(None, description="Recognised from the grammar if absent.")

    @model_validator(mode="after")
    def _has_one_grammar(self) -> "GrammarRequest":
        if (self.grammar is None) == (self.name is None):
            raise ValueError("give exactly one of `grammar` and `name`")
        return self


class ChoiceRequest(PromptFields):
    choices: Choices
    score: bool = Field(False, description="Score whole choices, and give the probability of each.")


class CheckRequest(ConstraintFields, KeyPolicy):
    texts: Annotated[list[_CheckedText], limits.items(limits.CHECKED_TEXTS)] = Field([])


class TokenUsage(BaseModel):
    prompt_tokens: int
    cached_tokens: int
    completion_tokens: int


class GenerateReply(BaseModel):
    id: str
    text: str
    value: Any = Field(
        description="The parsed text on `/generate/json`, and the text itself elsewhere."
    )
    finish_reason: Literal["stop", "length"]
    engine: EngineName
    usage: TokenUsage
    closed: list[str] = Field(
        description="JSON Pointers of the values that closing cut short or filled in."
    )
    reasoning: str | None = Field(None, description="From a model that thinks first.")
    confidence: dict[str, float] | None = Field(None, description="By JSON Pointer, if asked for.")
    probabilities: dict[str, float] | None = Field(
        None, description="By choice, if they were scored."
    )


class CheckReply(BaseModel):
    engine: EngineName
    min_tokens: int
    accepted: list[bool]


async def respond(request: Generate, parts: AsyncIterator[Part]) -> Response[Any]:
    def reply(answer: Answer) -> dict[str, Any]:
        done = answer.done
        value = (
            msgspec.Raw(done.text)
            if request.constraint and request.constraint.kind == "json"
            else done.text
        )
        body = {
            "id": request.id,
            "text": done.text,
            "value": value,
            "finish_reason": done.finish_reason,
        }
        extras = {
            "reasoning": answer.reasoning,
            "confidence": done.confidence,
            "probabilities": answer.probabilities,
        }
        body |= {"engine": done.engine, "usage": done.usage, "closed": done.closed}  # type: ignore[dict-item]
        return body | {name: extra for name, extra in extras.items() if extra is not None}

    async def events() -> AsyncIterator[bytes]:
        async for part in parts:
            if isinstance(part, Delta):
                fields = [
                    event({"pointer": at, "value": msgspec.Raw(value)}, "field")
                    for at, value in part.fields
                ]
                yield b"".join([event({"text": part.text}, "token")] * bool(part.text) + fields)
            elif isinstance(part, Reasoning):
                yield event({"text": part.text}, "reasoning")
            elif isinstance(part, Answer):
                yield event(reply(part), "done")

    if request.stream:
        return await event_stream(events(), lambda error: event(error.body, "error"))
    return Response(reply(await final(parts)))


async def _generate(http: HttpRequest, body: PromptFields, service: Service) -> Response[Any]:
    def translate() -> tuple[Generate, str]:
        constraint, field = constraint_of(body, body.allows_extra_keys(service.settings))
        return body.request(body.conversation(), constraint, service.settings, describe=True), field

    request, field = await http.compute(translate)
    request.confidence = isinstance(body, JsonFields) and body.confidence
    turn = Turn(service, http, request, field, body.max_reasoning_tokens)
    scored = isinstance(body, ChoiceRequest) and body.score
    return await respond(
        request, score_choices(turn, body.__dict__["choices"]) if scored else turn.answer()
    )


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
async def generate_regex(
    request: HttpRequest, data: RegexRequest, service: Service
) -> Response[Any]:
    """Generate text that a regex matches."""
    return await _generate(request, data, service)


@post("/generate/grammar", **_GENERATES)
async def generate_grammar(
    request: HttpRequest, data: GrammarRequest, service: Service
) -> Response[Any]:
    """Generate text in a GBNF or Lark grammar."""
    return await _generate(request, data, service)


@post("/generate/choice", **_GENERATES)
async def generate_choice(
    request: HttpRequest, data: ChoiceRequest, service: Service
) -> Response[Any]:
    """Generate one of a list of texts."""
    return await _generate(request, data, service)


@post("/grammars/check", status_code=200, responses=ERROR_RESPONSES)
async def check_grammar(request: HttpRequest, data: CheckRequest, service: Service) -> CheckReply:
    """Compile a constraint, and tell which texts decoding could have produced."""
    extra_keys = data.allows_extra_keys(service.settings)
    constraint, field = await request.compute(lambda: constraint_of(data, extra_keys))
    checked = await service.check(request, constraint, data.texts, field)
    return CheckReply(
        engine=checked.engine, min_tokens=checked.min_tokens, accepted=checked.accepted
    )


@get("/grammars")
async def list_grammars() -> dict[str, str]:
    """Give the source of each bundled grammar, by name."""
    return {name: bundled_grammar(name) for name in get_args(BundledName)}


router = Router(
    "/",
    route_handlers=[
        generate_json,
        generate_regex,
        generate_grammar,
        generate_choice,
        check_grammar,
        list_grammars,
    ],
)
