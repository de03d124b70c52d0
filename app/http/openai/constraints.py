"""The ways to give a constraint: OpenAI's, vLLM's, llama.cpp's and SGLang's."""

from typing import Annotated, Any, ClassVar, Literal, Self

import msgspec
from pydantic import Field, model_validator

from castwell.app.api import limits
from castwell.app.api.bodies import Body, ByType, field_error
from castwell.app.api.constraints import Choices, ConstraintField, Schema, given
from castwell.app.api.foreign import Foreign, ignored, refused
from castwell.app.core.errors import ServiceError

# With no fields to fill, a small model adds keys until its budget ends, unless it is told this.
_ANY_OBJECT = '{"type":"object","description":"Give only what is asked."}'
_LABELS = ignored("name strict")  # a schema is enforced, strict or not


class NamedSchema(Body):
    foreign: ClassVar[Foreign] = _LABELS

    description: str | None = Field(None, description="Shown to the model.")
    json_schema: Schema = Field(alias="schema")


class PlainFormat(Body):
    type: Literal["text"]

    def constraint_field(self, param: str) -> ConstraintField:
        return ConstraintField(param, "json", None)


class JsonFormat(Body):
    """Chat Completions has the schema in `json_schema`. Responses and llama.cpp have it here."""

    foreign: ClassVar[Foreign] = _LABELS

    type: Literal["json_object", "json_schema"]
    named: NamedSchema | None = Field(None, alias="json_schema", description="Holds the schema.")
    json_schema: Schema = Field(None, alias="schema")
    description: str | None = Field(None, description="Shown to the model.")

    @model_validator(mode="after")
    def _has_one_schema(self) -> Self:
        if self.named and self.json_schema is not None:
            raise ValueError("give `json_schema` or `schema`, not both")
        if self.named:
            self.description = self.named.description
            self.json_schema = self.named.json_schema or "null"  # refused, and never free text
        if self.type == "json_schema" and self.json_schema is None:
            raise field_error("type", "`json_schema` needs a schema, in `json_schema` or `schema`")
        return self

    def constraint_field(self, param: str) -> ConstraintField:
        schema = _ANY_OBJECT if self.json_schema is None else self.json_schema
        return ConstraintField(param, "json", schema)


_Structures = Annotated[list[dict[str, Any]], limits.items(limits.STRUCTURES)]
_Triggers = Annotated[list[str], limits.items(limits.STRUCTURES)]


class StructuralTag(Body):
    foreign: ClassVar[Foreign] = refused("send it in a `format`", at_least_one=False)

    type: Literal["structural_tag"]
    format: dict[str, Any] | None = Field(None, description="In XGrammar's notation.")
    structures: _Structures | None = Field(None, description="Instead of `format`.")
    triggers: _Triggers | None = Field(None, description="The texts that begin `structures`.")

    def constraint_field(self, param: str) -> ConstraintField:
        tag = {name: value for name, value in self if value is not None}
        return ConstraintField(param, "structural_tag", msgspec.json.encode(tag).decode())


Format = Annotated[PlainFormat | JsonFormat | StructuralTag, ByType()]


class StructuredOutputs(Body):
    foreign: ClassVar[Foreign] = (
        ignored("disable_any_whitespace whitespace_pattern")  # they change no value
        | ignored("disable_fallback _backend _backend_was_auto")
    )

    json_schema: Schema = Field(None, alias="json")
    json_object: bool = Field(False, description="The text is any JSON object.")
    regex: str | None = Field(None, description="A regex that the whole text must match.")
    grammar: str | None = Field(None, description="In GBNF or Lark.")
    choices: Choices | None = Field(None, alias="choice", description="The answer is one of these.")
    structural_tag: Schema = Field(None, description="A structural tag, or its JSON text.")
    disable_additional_properties: bool = Field(False, description="Turns `extra_keys` off.")

    def constraint_fields(self) -> list[ConstraintField]:
        return [
            ConstraintField("json", "json", self.json_schema),
            ConstraintField("json_object", "json", _ANY_OBJECT if self.json_object else None),
            ConstraintField("regex", "regex", self.regex),
            ConstraintField("grammar", "grammar", self.grammar),
            ConstraintField("choice", "choice", self.choices),
            ConstraintField("structural_tag", "structural_tag", self.structural_tag),
        ]


class ConstraintFields(Body):
    response_format: Format | None = Field(None, description="A constraint, as OpenAI spells it.")
    structured_outputs: StructuredOutputs | None = Field(
        None, description="A constraint, as vLLM spells it."
    )
    guided_json: Schema = None
    guided_regex: str | None = Field(None, description="A regex, under vLLM's older name.")
    guided_grammar: str | None = Field(None, description="A grammar, under vLLM's older name.")
    guided_choice: Choices | None = Field(None, description="Choices, under vLLM's older name.")
    structural_tag: Schema = Field(None, description="A structural tag, under vLLM's older name.")
    json_schema: Schema = None
    grammar: str | None = Field(None, description="In GBNF or Lark.")
    regex: str | None = Field(None, description="A regex that the whole text must match.")
    ebnf: str | None = Field(None, description="A grammar, under SGLang's name.")

    def formats(self) -> dict[str, Format | None]:
        """By the name of the field."""
        return {"response_format": self.response_format}

    def format_description(self) -> str | None:
        for each in self.formats().values():
            if isinstance(each, JsonFormat):
                return each.description
        return None

    def constraint_field(self) -> ConstraintField | None:
        """A schema may be repeated in several servers' spellings, or go with `json_object`."""
        found = given(*self._constraint_fields())
        found.sort(key=lambda field: field.value == _ANY_OBJECT)
        if not found:
            return None
        first, *others = found
        for other in others:
            are_schemas = first.kind == other.kind == "json"
            if not (are_schemas and other.value in (first.value, _ANY_OBJECT)):
                message = f"give one constraint, not both `{first.param}` and `{other.param}`"
                raise ServiceError("invalid_request", message, other.param)
        return first

    def _constraint_fields(self) -> list[ConstraintField]:
        fields = [each.constraint_field(name) for name, each in self.formats().items() if each]
        if self.structured_outputs:
            for field in self.structured_outputs.constraint_fields():
                fields.append(field._replace(param=f"structured_outputs.{field.param}"))
        return [
            *fields,
            ConstraintField("guided_json", "json", self.guided_json),
            ConstraintField("guided_regex", "regex", self.guided_regex),
            ConstraintField("guided_grammar", "grammar", self.guided_grammar),
            ConstraintField("guided_choice", "choice", self.guided_choice),
            ConstraintField("structural_tag", "structural_tag", self.structural_tag),
            ConstraintField("json_schema", "json", self.json_schema),
            ConstraintField("grammar", "grammar", self.grammar or None),  # "" is llama.cpp's none
            ConstraintField("regex", "regex", self.regex),
            ConstraintField("ebnf", "grammar", self.ebnf),
        ]
