"""The fields that OpenAI's routes share."""

from abc import abstractmethod
from dataclasses import replace
from typing import Annotated, ClassVar

from pydantic import Field

from castwell.app.api import limits
from castwell.app.api.bodies import Body
from castwell.app.api.constraints import ConstraintField
from castwell.app.api.effort import Effort, with_effort
from castwell.app.api.fields import (
    MAX_INTEGER,
    GenerationFields,
    ReasoningBudget,
    ScoringFields,
    TokenId,
)
from castwell.app.api.foreign import Foreign, ignored, refused
from castwell.app.core.errors import ServiceError
from castwell.app.core.events import Answer, Events, ReasoningDelta
from castwell.app.core.requests import Request
from castwell.app.core.settings import Settings
from castwell.app.http.openai.constraints import ConstraintFields
from castwell.models.chat.prompt import Prompt
from castwell.models.protocol import Report, Stopping

_Stop = Annotated[str, Field(max_length=limits.WORD_CHARACTERS)]


class StreamOptions(Body):
    foreign: ClassVar[Foreign] = ignored("include_obfuscation continuous_usage_stats")

    include_usage: bool = Field(
        default=False, description="End the stream with the counts of tokens."
    )


class Reasoning(Body):
    foreign: ClassVar[Foreign] = (
        ignored("summary generate_summary context")  # the reasoning is returned whole
        | refused("a model reasons in one way", "experimental", mode="standard")
        | refused("send `include_reasoning: false`", exclude=False)
    )

    effort: Effort | None = Field(default=None, description="The same as `reasoning_effort`.")
    max_tokens: ReasoningBudget = Field(
        default=None, description="The same as `max_reasoning_tokens`."
    )
    enabled: bool | None = Field(
        default=None, description='Stands for an effort of "medium" or "none".'
    )

    def asked_effort(self) -> Effort | None:
        if self.effort or self.enabled is None:
            return self.effort
        return "medium" if self.enabled else "none"


class OpenAiFields(ConstraintFields, ScoringFields, GenerationFields):
    n: int = Field(1, ge=1, le=limits.ANSWERS, description="How many answers to give.")
    stop: _Stop | Annotated[list[_Stop], limits.items(limits.STOP_STRINGS)] | None = Field(
        None, description="Free text ends before the first of these."
    )
    stop_token_ids: Annotated[list[TokenId], limits.items(limits.STOP_TOKENS)] | None = Field(
        None, description="Tokens that end the text, as the model's own end token does."
    )
    ignore_eos: bool = Field(False, description="Go on past the model's end token.")
    min_tokens: int = Field(0, ge=0, le=MAX_INTEGER, description="The text does not end sooner.")
    stream_options: StreamOptions = Field(
        default_factory=StreamOptions, description="For a stream."
    )
    confidence: bool = Field(
        False, description="Give the probability of each JSON value, among what was allowed."
    )
    reasoning_effort: Effort | None = Field(None, description="Sets `max_reasoning_tokens`.")
    reasoning: Reasoning = Field(default_factory=Reasoning, description="How long to think.")
    include_reasoning: bool = Field(True, description="Whether the reply has the reasoning.")
    metadata: Annotated[dict[str, str], limits.items(limits.KEYS)] | None = Field(
        None, description="Has no bearing on the answer."
    )

    @abstractmethod
    def to_request(self, settings: Settings) -> Request: ...

    def allows_extra_keys(self, settings: Settings) -> bool:
        if self.structured_outputs and self.structured_outputs.disable_additional_properties:
            return False
        return super().allows_extra_keys(settings)

    def openai_request(
        self, prompts: list[Prompt], logprobs: int | None, settings: Settings
    ) -> Request:
        field = self.constraint_field()
        self._check_reports(field)
        if self.max_reasoning_tokens is None:
            self.max_reasoning_tokens = self.reasoning.max_tokens
        if self.seed == -1:  # vLLM's and llama.cpp's way to set none
            self.seed = None
        request = self.with_scoring(self.common_request(prompts, field, settings))
        request = with_effort(request, self.reasoning_effort or self.reasoning.asked_effort())
        description = self.format_description()
        if description and request.describe_schema:
            request = request.with_instruction(description)
        stop = [self.stop] if isinstance(self.stop, str) else self.stop
        return replace(
            request,
            samples=self.n,
            stop=tuple(filter(None, stop or ())),
            stopping=Stopping(self.ignore_eos, self.min_tokens, tuple(self.stop_token_ids or ())),
            report=Report(bool(self.stream), logprobs, self.confidence),
        )

    def _check_reports(self, field: ConstraintField | None) -> None:
        kind = field.kind if field else None
        if self.score and kind != "choice":
            raise ServiceError("invalid_request", "`score` goes with a list of choices", "score")
        if self.confidence and kind != "json":
            message = "`confidence` goes with a JSON Schema for the answer's text"
            raise ServiceError("invalid_request", message, "confidence")

    def shown(self, events: Events) -> Events:
        return events if self.include_reasoning else _without_reasoning(events)


async def _without_reasoning(events: Events) -> Events:
    async for event in events:
        if isinstance(event, Answer):
            yield replace(event, reasoning=None)
        elif not isinstance(event, ReasoningDelta):
            yield event
