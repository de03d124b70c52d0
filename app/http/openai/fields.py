"""The fields that OpenAI's routes share, with vLLM's and SGLang's ways to give a constraint."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Annotated, Any, Literal, Self

from pydantic import Field, model_validator

from castwell.app.api import limits
from castwell.app.api.bodies import Body
from castwell.app.api.constraints import Choices, ConstraintField, Schema, given, only_one
from castwell.app.api.fields import GenerationFields, ScoringFields, Word
from castwell.app.core.errors import ServiceError
from castwell.app.core.requests import CallTools, Request, Tool, ToolChoice
from castwell.app.core.settings import Settings
from castwell.models.chat.prompt import Prompt


class NamedSchema(Body):
    name: str | None = Field(None, description="Accepted, and has no bearing on the answer.")
    description: str | None = Field(None, description="Shown to the model.")
    strict: bool | None = Field(None, description="The schema is enforced either way.")
    json_schema: Schema = Field(alias="schema")


class ResponseFormat(Body):
    type: Literal["text", "json_object", "json_schema"]
    json_schema: NamedSchema | None = Field(None, description='With the type "json_schema".')

    @model_validator(mode="after")
    def _has_schema(self) -> Self:
        if (self.type == "json_schema") != (self.json_schema is not None):
            raise ValueError('`json_schema` goes with the type "json_schema", which needs it')
        return self

    def description(self) -> str | None:
        return self.json_schema.description if self.json_schema else None

    def schema_text(self) -> str | None:
        if self.json_schema is None:
            return '{"type":"object"}' if self.type == "json_object" else None
        text: str | None = self.json_schema.json_schema
        return "null" if text is None else text  # to be refused, not taken for free text


class StructuredOutputs(Body):
    json_schema: Schema = Field(None, alias="json")
    regex: str | None = Field(None, description="A regex that the whole text must match.")
    grammar: str | None = Field(None, description="In GBNF or Lark.")
    choices: Choices | None = Field(None, alias="choice", description="The answer is one of these.")

    @model_validator(mode="after")
    def _has_one_constraint(self) -> Self:
        self.constraint_field()
        return self

    def constraint_field(self) -> ConstraintField:
        field = only_one(
            ConstraintField("json", "json", self.json_schema),
            ConstraintField("regex", "regex", self.regex),
            ConstraintField("grammar", "grammar", self.grammar),
            ConstraintField("choice", "choice", self.choices),
        )
        return field._replace(param="structured_outputs")


class Function(Body):
    name: str = Field(pattern=r"^[\w.:-]{1,128}$", description="The function's name.")
    description: str | None = Field(None, description="Shown to the model.")
    parameters: dict[str, Any] | None = Field(None, description="A JSON Schema for the arguments.")
    strict: bool | None = Field(None, description="The schema is enforced either way.")

    def tool(self) -> Tool:
        return Tool(self.name, self.description or "", self.parameters or {"properties": {}})


class StreamOptions(Body):
    include_usage: bool = Field(False, description="End the stream with the counts of tokens.")


class OpenAiFields(ScoringFields, GenerationFields):
    n: int | None = Field(None, ge=1, le=limits.ANSWERS, description="How many answers to give.")
    stop: Word | Annotated[list[Word], limits.items(limits.STOP_STRINGS)] | None = Field(
        None, description="Free text ends before the first of these."
    )
    stream_options: StreamOptions | None = Field(None, description="For a stream.")
    response_format: ResponseFormat | None = Field(
        None, description="A constraint, as OpenAI spells it."
    )
    structured_outputs: StructuredOutputs | None = Field(
        None, description="A constraint, as vLLM spells it."
    )
    guided_json: Schema = None
    guided_regex: str | None = Field(None, description="A regex, under vLLM's older name.")
    guided_grammar: str | None = Field(None, description="A grammar, under vLLM's older name.")
    guided_choice: Choices | None = Field(None, description="Choices, under vLLM's older name.")
    regex: str | None = Field(None, description="A regex that the whole text must match.")
    ebnf: str | None = Field(None, description="A grammar, under SGLang's name.")
    user: str | None = Field(None, description="Accepted, and has no bearing on the answer.")
    metadata: Annotated[dict[str, str], limits.items(limits.KEYS)] | None = Field(
        None, description="Accepted, and has no bearing on the answer."
    )
    store: bool | None = Field(None, description="Accepted, and has no bearing on the answer.")
    service_tier: str | None = Field(
        None, description="Accepted, and has no bearing on the answer."
    )
    prompt_cache_key: str | None = Field(
        None, description="Accepted, and has no bearing on the answer."
    )
    safety_identifier: str | None = Field(
        None, description="Accepted, and has no bearing on the answer."
    )

    def constraint_field(self) -> ConstraintField | None:
        fields = []
        if self.response_format:
            schema = self.response_format.schema_text()
            fields.append(ConstraintField("response_format", "json", schema))
        if self.structured_outputs:
            fields.append(self.structured_outputs.constraint_field())
        found = given(
            *fields,
            ConstraintField("guided_json", "json", self.guided_json),
            ConstraintField("guided_regex", "regex", self.guided_regex),
            ConstraintField("guided_grammar", "grammar", self.guided_grammar),
            ConstraintField("guided_choice", "choice", self.guided_choice),
            ConstraintField("regex", "regex", self.regex),
            ConstraintField("ebnf", "grammar", self.ebnf),
        )
        if len(found) > 1:
            message = f"give one constraint, not both `{found[0].param}` and `{found[1].param}`"
            raise ServiceError("invalid_request", message, found[1].param)
        return found[0] if found else None

    def openai_request(self, prompts: list[Prompt], settings: Settings) -> Request:
        field = self.constraint_field()
        if self.score and (field is None or field.kind != "choice"):
            raise ServiceError("invalid_request", "`score` goes with a list of choices", "score")
        request = self.with_scoring(self.common_request(prompts, field, settings))
        format_description = self.response_format and self.response_format.description()
        if format_description and request.describe_schema:
            request = request.with_instruction(format_description)
        stop = (self.stop,) if isinstance(self.stop, str) else tuple(self.stop or ())
        return replace(request, samples=self.n or 1, stop=stop)


def call_tools(
    functions: Sequence[Function],
    choice: ToolChoice | Function | None,
    parallel: bool | None,
    extra_keys: bool,
) -> CallTools:
    names = [function.name for function in functions]
    if len(set(names)) < len(names):
        raise ServiceError("invalid_request", "two tools have the same name", "tools")
    forced_name = None
    if isinstance(choice, Function):
        forced_name = choice.name
        choice = "required"
    callable_names = [name for name in names if forced_name in (None, name)]
    if choice == "required" and not callable_names:
        message = "`tool_choice` asks for a tool that is not in `tools`"
        raise ServiceError("invalid_request", message, "tool_choice")
    tools = [function.tool() for function in functions]
    return CallTools(tools, choice or "auto", forced_name, parallel is not False, extra_keys)
