"""The fields that OpenAI's routes share, with vLLM's and SGLang's ways to give a constraint."""

from collections.abc import AsyncIterator
from typing import Annotated, Any, Literal

from msgspec.structs import replace
from pydantic import Field, model_validator

from castwell.app.core.answer import Part, Turn
from castwell.app.core.service import Service
from castwell.app.core.tools import ToolCalling, Tools, show_tools
from castwell.app.http import limits
from castwell.app.http.bodies import (
    Body,
    Choices,
    GenerationFields,
    Schema,
    Word,
    constraint_of,
    reseeded,
    schema_constraint,
)
from castwell.app.http.errors import ApiError
from castwell.app.http.requests import HttpRequest
from castwell.grammars.constraint import Constraint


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

    def schema_asked(self) -> object:
        return (
            self.json_schema.json_schema
            if self.json_schema
            else None
            if self.type == "text"
            else {"type": "object"}
        )


class StructuredOutputs(Body):
    json_schema: Schema = Field(None, alias="json")
    regex: str | None = None
    grammar: str | None = None
    choices: Choices | None = Field(None, alias="choice")

    @model_validator(mode="after")
    def _has_one(self) -> "StructuredOutputs":
        if sum(value is not None for value in self.__dict__.values()) != 1:
            raise ValueError("give exactly one of `json`, `regex`, `grammar` and `choice`")
        return self


class Function(Body):
    name: str = Field(pattern=r"^[\w.:-]{1,128}$")
    description: str | None = None
    parameters: dict[str, Any] | None = None
    strict: bool | None = Field(None, description="The schema is enforced either way.")


class StreamOptions(Body):
    include_usage: bool = False


class OpenAiFields(GenerationFields):
    model: str | None = None
    n: int | None = Field(None, ge=1, le=limits.ANSWERS)
    stop: Word | Annotated[list[Word], limits.items(limits.STOP_STRINGS)] | None = None
    stream_options: StreamOptions | None = None
    response_format: ResponseFormat | None = None
    structured_outputs: StructuredOutputs | None = None
    guided_json: Schema = None
    guided_regex: str | None = None
    guided_grammar: str | None = None
    guided_choice: Choices | None = None
    regex: str | None = None
    ebnf: str | None = None
    # These have no bearing on the answer.
    user: str | None = None
    metadata: Annotated[dict[str, str], limits.items(limits.KEYS)] | None = None
    store: bool | None = None
    service_tier: str | None = None
    prompt_cache_key: str | None = None
    safety_identifier: str | None = None

    def _constraint(self, extra_keys: bool) -> tuple[Constraint | None, str | None]:
        spellings = {
            "response_format": {
                "json": self.response_format.schema_asked() if self.response_format else None
            },
            "structured_outputs": self.structured_outputs.model_dump(by_alias=True)
            if self.structured_outputs
            else {},
            "guided_json": {"json": self.guided_json},
            "guided_regex": {"regex": self.guided_regex},
            "guided_grammar": {"grammar": self.guided_grammar},
            "guided_choice": {"choice": self.guided_choice},
            "regex": {"regex": self.regex},
            "ebnf": {"grammar": self.ebnf},
        }
        given = [
            name
            for name, fields in spellings.items()
            if any(value is not None for value in fields.values())
        ]
        if len(given) > 1:
            raise ApiError(
                "invalid_request",
                f"give one constraint, not both `{given[0]}` and `{given[1]}`",
                given[1],
            )
        if self.response_format and self.response_format.json_schema and not given:
            return schema_constraint(
                None, extra_keys
            ), "response_format"  # to be refused, not taken for free text
        return (
            (constraint_of(StructuredOutputs(**spellings[given[0]]), extra_keys)[0], given[0])
            if given
            else (None, None)
        )

    def has_constraint(self) -> bool:
        return self._constraint(extra_keys=False)[0] is not None

    def answers(
        self,
        http: HttpRequest,
        service: Service,
        prompts: list[str] | list[list[dict[str, Any]]],
        logprobs: int | None = None,
        tools: Tools | None = None,
    ) -> list[AsyncIterator[Part]]:
        """Return `n` for each prompt. They share one constraint and one set of sampling fields."""
        settings, extra_keys = service.settings, self.allows_extra_keys(service.settings)
        if self.model not in (None, settings.served_model_name):
            message = f"the model `{self.model}` is not served here; this server has `{settings.served_model_name}`"
            raise ApiError("model_not_found", message, "model")
        constraint, field = self._constraint(extra_keys)
        request = self.request(prompts[0], constraint, settings, describe=False)
        request.stop = (self.stop,) if isinstance(self.stop, str) else tuple(self.stop or ())
        request.logprobs = logprobs
        if tools and not isinstance(request.prompt, str):
            request.prompt, options = show_tools(request.prompt, tools, service.habits())
            request.template_options = request.template_options | options
        requests = [request, *(replace(request, prompt=prompt) for prompt in prompts[1:])]
        turns = [
            Turn(service, http, reseeded(each, sample), field, self.max_reasoning_tokens)
            for each in requests
            for sample in range(self.n or 1)
        ]
        if tools and tools.functions and tools.choice != "none":
            return list(map(ToolCalling(tools, extra_keys).answer, turns))
        return [turn.answer() for turn in turns]


def tools_of(
    functions: list[Function], choice: str | None, forced_name: str | None, parallel: bool | None
) -> Tools:
    names = [function.name for function in functions]
    if len(set(names)) < len(names):
        raise ApiError("invalid_request", "two tools have the same name", "tools")
    if (forced_name is not None and forced_name not in names) or (
        choice == "required" and not names
    ):
        raise ApiError(
            "invalid_request", "`tool_choice` asks for a tool that is not in `tools`", "tool_choice"
        )
    described = [
        {
            "name": f.name,
            "description": f.description or "",
            "parameters": f.parameters or {"properties": {}},
        }
        for f in functions
    ]
    return Tools(
        described,
        "required" if forced_name else choice or "auto",
        forced_name,
        parallel is not False,
    )
