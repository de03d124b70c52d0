"""The bodies of `/generate/*` and `/grammars/check`."""

from abc import abstractmethod
from dataclasses import replace
from typing import Annotated, Self

from pydantic import Field, model_validator

from castwell.app.api import limits
from castwell.app.api.constraints import Choices, ConstraintField, Schema, only_one
from castwell.app.api.examples import ExampleFields
from castwell.app.api.fields import GenerationFields, KeyPolicy, ScoringFields
from castwell.app.api.messages import Messages
from castwell.app.core.requests import Request
from castwell.app.core.settings import Settings
from castwell.grammars.bundled import BundledName
from castwell.grammars.constraint import Syntax
from castwell.models.chat.prompt import Prompt
from castwell.models.protocol import Check, Report

_CheckedText = Annotated[str, Field(max_length=limits.CHECKED_TEXT_CHARACTERS)]


class PromptFields(GenerationFields):
    prompt: str | None = Field(
        None, description="A user's message or, if `raw`, the very text to continue."
    )
    messages: Messages | None = Field(None, description="A conversation.")
    raw: bool = Field(False, description="Continue `prompt` with no chat template.")

    @model_validator(mode="after")
    def _has_one_prompt(self) -> Self:
        if (self.prompt is None) == (self.messages is None):
            raise ValueError("give exactly one of `prompt` and `messages`")
        if self.raw and self.messages:
            raise ValueError("`raw` goes with `prompt`, not with `messages`")
        return self

    def request_under(self, field: ConstraintField, settings: Settings) -> Request:
        prompt: Prompt
        if self.raw:
            prompt = self.text_prompt(self.prompt or "")
        else:
            prompt = self.chat_prompt(self.messages or [], self.prompt)
        return self.common_request([prompt], field, settings)


class JsonFields(ExampleFields, PromptFields):
    confidence: bool = Field(
        False, description="Give the probability of each value, among what was allowed."
    )

    def request_under(self, field: ConstraintField, settings: Settings) -> Request:
        report = Report(stream=bool(self.stream), confidence=self.confidence)
        return self.with_examples(replace(super().request_under(field, settings), report=report))


class GenerateBody(PromptFields):
    """A body that holds its own constraint."""

    @abstractmethod
    def to_request(self, settings: Settings) -> Request: ...


class JsonRequest(JsonFields, GenerateBody):
    json_schema: Schema = Field(alias="schema")

    def to_request(self, settings: Settings) -> Request:
        return self.request_under(ConstraintField("schema", "json", self.json_schema), settings)


class RegexRequest(GenerateBody):
    regex: str = Field(description="In Python's syntax. It must match the whole text.")

    def to_request(self, settings: Settings) -> Request:
        return self.request_under(ConstraintField("regex", "regex", self.regex), settings)


class GrammarFields(KeyPolicy):
    grammar: str | None = Field(None, description="In GBNF or Lark.")
    name: BundledName | None = Field(None, description="A bundled grammar, instead of `grammar`.")
    syntax: Syntax | None = Field(None, description="Recognised from the grammar if absent.")

    def grammar_fields(self) -> list[ConstraintField]:
        return [
            ConstraintField("grammar", "grammar", self.grammar, self.syntax),
            ConstraintField("name", "bundled", self.name),
        ]


class GrammarRequest(GrammarFields, GenerateBody):
    @model_validator(mode="after")
    def _has_one_grammar(self) -> Self:
        only_one(*self.grammar_fields())
        return self

    def to_request(self, settings: Settings) -> Request:
        return self.request_under(only_one(*self.grammar_fields()), settings)


class ChoiceRequest(ScoringFields, GenerateBody):
    choices: Choices = Field(description="The answer is one of these.")

    def to_request(self, settings: Settings) -> Request:
        request = self.request_under(ConstraintField("choices", "choice", self.choices), settings)
        return self.with_scoring(request)


class CheckRequest(GrammarFields):
    """Exactly one constraint."""

    json_schema: Schema = Field(None, alias="schema")
    regex: str | None = Field(None, description="A regex that the whole text must match.")
    choices: Choices | None = Field(None, description="The answer is one of these.")
    texts: Annotated[list[_CheckedText], limits.items(limits.CHECKED_TEXTS)] = Field(
        [], description="To try against the constraint."
    )

    @model_validator(mode="after")
    def _has_one_constraint(self) -> Self:
        self.constraint_field()
        return self

    def constraint_field(self) -> ConstraintField:
        return only_one(
            ConstraintField("schema", "json", self.json_schema),
            ConstraintField("regex", "regex", self.regex),
            *self.grammar_fields(),
            ConstraintField("choices", "choice", self.choices),
        )

    def to_check(self, settings: Settings) -> Check:
        constraint = self.constraint_field().constraint(self.allows_extra_keys(settings))
        return Check(constraint, self.texts)
