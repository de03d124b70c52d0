"""The fields that all routes share, and how they become the worker's one kind of request."""

from contextlib import suppress
from itertools import islice
from typing import Annotated, Any, Literal

import msgspec
from msgspec.structs import replace
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    Json,
    model_validator,
)

from castwell.app.core.settings import Settings
from castwell.app.http import limits
from castwell.app.http.parsing import as_json_text, counted
from castwell.app.http.tracing import TRACE
from castwell.grammars.bundled import BundledName, bundled_grammar
from castwell.grammars.constraint import Constraint, Syntax
from castwell.models.protocol import Generate, Sampling

Schema = Annotated[
    Any,
    AfterValidator(as_json_text),
    Field(description="A JSON Schema: an object, a boolean, or either as a JSON string."),
]
Choices = Annotated[list[str], limits.items(limits.CHOICES, least=1)]
Word = Annotated[str, Field(min_length=1, max_length=limits.WORD_CHARACTERS)]
_TokenId = Annotated[int, Field(ge=0, le=1 << 30)]
_Bias = Annotated[float, Field(ge=-100, le=100)]


class Body(BaseModel):
    """A misspelt field is refused: it must never quietly mean free text."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    @model_validator(mode="before")
    @classmethod
    def _keep_few_unknown_fields(cls, data: Any) -> Any:
        """Each would become an error, and only the first few are reported."""
        fields = cls.model_fields
        if not isinstance(data, dict) or len(data) <= len(fields) + limits.REPORTED_ERRORS:
            return data
        known = {field.alias or name for name, field in fields.items()}
        unknown = islice((key for key in data if key not in known), limits.REPORTED_ERRORS)
        return {key: data[key] for key in [*known.intersection(data), *unknown]}


class TextPart(BaseModel):
    type: Literal["text", "input_text", "output_text"]
    text: str


Content = str | Annotated[list[TextPart], limits.items(limits.MESSAGE_ITEMS)]


def text_of(content: Content | None) -> str:
    return content if isinstance(content, str) else "\n".join(part.text for part in content or ())


class CalledFunction(BaseModel):
    name: str
    arguments: Annotated[Json[Any], BeforeValidator(counted)]


class PastCall(BaseModel):
    id: str = ""
    function: CalledFunction


class Message(BaseModel):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: Content | None = None
    tool_calls: Annotated[list[PastCall], limits.items(limits.MESSAGE_ITEMS)] | None = None
    tool_call_id: str | None = None
    reasoning: str | None = None
    reasoning_content: str | None = None

    def for_template(self) -> dict[str, Any]:
        message: dict[str, Any] = {
            "role": "system" if self.role == "developer" else self.role,
            "content": text_of(self.content),
        }
        if self.tool_calls:
            message["tool_calls"] = [
                {"type": "function", **call.model_dump()} for call in self.tool_calls
            ]
        if (
            thought := self.reasoning or self.reasoning_content
        ):  # Qwen3 reads it again after a tool's result
            message["reasoning_content"] = thought
        return message | ({"tool_call_id": self.tool_call_id} if self.tool_call_id else {})


Messages = Annotated[list[Message], limits.items(limits.MESSAGES, least=1)]


def with_instruction(messages: list[dict[str, Any]], instruction: str) -> list[dict[str, Any]]:
    """It goes ahead of the text that varies, so that requests share it in the cache."""
    first, *others = messages
    parts = (
        (first["content"], instruction)
        if first["role"] == "system"
        else (instruction, first["content"])
    )
    return [{**first, "content": "\n\n".join(parts)}, *others]


class ConstraintFields(Body):
    """Exactly one constraint."""

    json_schema: Schema = Field(None, alias="schema")
    regex: str | None = None
    grammar: str | None = None
    syntax: Syntax | None = None
    name: BundledName | None = None
    choices: Choices | None = None

    @model_validator(mode="after")
    def _has_one(self) -> "ConstraintFields":
        if (
            sum(
                value is not None
                for value in (self.json_schema, self.regex, self.grammar, self.name, self.choices)
            )
            != 1
        ):
            raise ValueError(
                "give exactly one of `schema`, `regex`, `grammar`, `name` and `choices`"
            )
        return self


def constraint_of(body: BaseModel, extra_keys: bool) -> tuple[Constraint, str]:
    """Return the constraint in a body that has one, and the name of its field."""
    fields = body.__dict__
    if fields.get("regex") is not None:
        return Constraint("regex", fields["regex"]), "regex"
    if fields.get("grammar") is not None:
        return Constraint("grammar", fields["grammar"], fields.get("syntax")), "grammar"
    if fields.get("name") is not None:
        return Constraint("grammar", bundled_grammar(fields["name"])), "name"
    if fields.get("choices") is not None:
        return Constraint("choice", msgspec.json.encode(fields["choices"]).decode()), "choices"
    return schema_constraint(fields["json_schema"], extra_keys), "schema"


def schema_constraint(schema: object, extra_keys: bool) -> Constraint:
    source = schema if isinstance(schema, str) else msgspec.json.encode(schema).decode()
    return Constraint("json", source, extra_keys=extra_keys)


class KeyPolicy(Body):
    extra_keys: bool | None = Field(
        None, description="Allow keys that an object's `properties` do not list."
    )

    def allows_extra_keys(self, settings: Settings) -> bool:
        return settings.extra_keys if self.extra_keys is None else self.extra_keys


class GenerationFields(KeyPolicy):
    max_tokens: int | None = Field(
        None, ge=1, le=1 << 30, description="By default, the rest of the context."
    )
    temperature: float | None = Field(None, ge=0, le=100)
    top_p: float | None = Field(None, gt=0, le=1)
    top_k: int | None = Field(None, ge=-1, le=1 << 30, description="0 or -1 for no limit.")
    min_p: float | None = Field(None, ge=0, le=1)
    seed: int | None = Field(None, ge=-(1 << 63), lt=1 << 63)
    repetition_penalty: float | None = Field(None, ge=0.01, le=100)
    presence_penalty: float | None = Field(None, ge=-2, le=2)
    frequency_penalty: float | None = Field(None, ge=-2, le=2)
    logit_bias: Annotated[dict[_TokenId, _Bias], limits.items(limits.BIASED_TOKENS)] | None = Field(
        None, description="By token id. -100 bans the token."
    )
    bad_words: Annotated[list[Word], limits.items(limits.BAD_WORDS)] | None = Field(
        None, description="The text contains none of these."
    )
    stream: bool | None = None
    describe_schema: bool | None = Field(None, description="Show the schema to the model.")
    on_length: Literal["error", "close"] | None = Field(
        None, description="What to do when the budget ends too soon."
    )

    max_reasoning_tokens: int | None = Field(
        None, ge=0, le=1 << 30, description="For a model that thinks first."
    )
    chat_template_kwargs: Annotated[dict[str, Any], limits.items(limits.KEYS)] | None = None

    def request(
        self,
        prompt: str | list[dict[str, Any]],
        constraint: Constraint | None,
        settings: Settings,
        describe: bool,
    ) -> Generate:
        """`describe` is the route's default for `describe_schema`."""
        describe = next(
            v for v in (self.describe_schema, settings.describe_schema, describe) if v is not None
        )
        if describe and constraint and constraint.kind == "json" and not isinstance(prompt, str):
            with suppress(
                msgspec.DecodeError, RecursionError
            ):  # compiling will say what is wrong with it
                schema = msgspec.json.format(constraint.source, indent=0)
                prompt = with_instruction(
                    prompt, f"Answer in JSON that matches this schema:\n{schema}"
                )
        sampling = {
            name: value
            for name in Sampling.__struct_fields__
            if (value := getattr(self, name)) is not None
        }
        return Generate(
            id=TRACE.get().id,
            prompt=prompt,
            constraint=constraint,
            sampling=Sampling(**sampling),
            max_tokens=self.max_tokens,
            on_length=self.on_length or settings.on_length,
            stream=bool(self.stream),
            template_options=self.chat_template_kwargs or {},
        )


def reseeded(request: Generate, number: int) -> Generate:
    """Return the request for another of several samples."""
    return replace(request, sample=request.sample ^ number)
