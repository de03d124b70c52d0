"""The fields that every body which generates has, and the core's request that they make."""

from dataclasses import replace
from typing import Annotated, Any

from pydantic import AfterValidator, BeforeValidator, Field

from castwell.app.api import limits
from castwell.app.api.bodies import Body
from castwell.app.api.constraints import ConstraintField
from castwell.app.api.messages import Message
from castwell.app.core.requests import Request
from castwell.app.core.settings import Settings
from castwell.grammars.values.locales import locale_name
from castwell.models.chat.prompt import ChatPrompt, Prompt, TextPrompt
from castwell.models.protocol import Budget, OnLength, Report, Sampling, Values

MAX_INTEGER = 1 << 30

Word = Annotated[str, Field(min_length=1, max_length=limits.WORD_CHARACTERS)]
TokenId = Annotated[int, Field(ge=0, le=MAX_INTEGER)]
_Bias = Annotated[float, Field(ge=-100, le=100)]
_Locale = Annotated[str, Field(max_length=32), AfterValidator(locale_name)]
_BadWords = Annotated[list[Word], limits.items(limits.BAD_WORDS)]


def _as_budget(tokens: int | None) -> int | None:
    """-1 is vLLM's and llama.cpp's way to set none. No context is as long as the cap."""
    if tokens is None or tokens == -1:
        return None
    return min(tokens, MAX_INTEGER)


def _not_zero(tokens: int | None) -> int | None:
    if tokens == 0:
        raise ValueError("must be at least 1, or -1 for the rest of the context")
    return tokens


def _pairs_as_dict(biases: Any) -> Any:
    """llama.cpp takes a list of pairs, in which false bans a token."""
    if not isinstance(biases, list):
        return biases
    by_token = {}
    for pair in biases:
        match pair:
            case [int(token), bias]:
                by_token[token] = -100 if bias is False else bias
            case _:
                raise ValueError("must be an object, or a list of token ids each with its bias")
    return by_token


ReasoningBudget = Annotated[int | None, Field(ge=-1), AfterValidator(_as_budget)]
AnswerBudget = Annotated[ReasoningBudget, AfterValidator(_not_zero)]
_Biases = Annotated[
    dict[TokenId, _Bias], limits.items(limits.BIASED_TOKENS), BeforeValidator(_pairs_as_dict)
]


def _or_default(given: bool | None, default: bool) -> bool:
    return default if given is None else given


class ScoringFields(Body):
    score: bool | None = Field(
        None, description="Score whole choices, rather than decode. The default for up to 16."
    )
    calibrate: bool = Field(
        True, description="Score choices as plain words, less their scores for a blank input."
    )

    def with_scoring(self, request: Request) -> Request:
        return replace(request, score=self.score, calibrate=self.calibrate)


class KeyPolicy(Body):
    extra_keys: bool | None = Field(
        None, description="Allow keys that an object's `properties` do not list."
    )

    def allows_extra_keys(self, settings: Settings) -> bool:
        return _or_default(self.extra_keys, settings.extra_keys)


class GenerationFields(KeyPolicy):
    model: str | None = Field(None, description="The served model's name, or an adapter's.")
    max_tokens: AnswerBudget = Field(None, description="By default, the rest of the context.")
    temperature: float | None = Field(
        None,
        ge=0,
        le=100,
        description="0 takes the likeliest token. By default, the model's own setting.",
    )
    top_p: float | None = Field(
        None, ge=0, le=1, description="Sample from the likeliest tokens that make up this share."
    )
    top_k: int | None = Field(None, ge=-1, le=MAX_INTEGER, description="0 or -1 for no limit.")
    min_p: float | None = Field(
        None,
        ge=0,
        le=1,
        description="Leave out tokens under this share of the likeliest one's probability.",
    )
    seed: int | None = Field(
        None, ge=-(1 << 63), lt=1 << 63, description="The same seed gives the same sample."
    )
    repetition_penalty: float | None = Field(
        None,
        ge=0.01,
        le=100,
        description="Above 1, counts against tokens of the prompt and the answer.",
    )
    presence_penalty: float | None = Field(
        None, ge=-2, le=2, description="Taken once from each token that the answer has."
    )
    frequency_penalty: float | None = Field(
        None, ge=-2, le=2, description="Taken from a token each time that the answer has it."
    )
    logit_bias: _Biases | None = Field(None, description="By token id. -100 bans the token.")
    bad_words: _BadWords | None = Field(None, description="The text contains none of these.")
    stream: bool | None = Field(None, description="Answer in server-sent events.")
    describe_schema: bool | None = Field(None, description="Show the schema to the model.")
    convert_values: bool | None = Field(
        None, description="Let the model spell dates and amounts as the prompt does."
    )
    locale: _Locale | None = Field(
        None, description="Decides a spelling such as 03/04/2024, if the text does not."
    )
    on_length: OnLength | None = Field(
        None, description="What to do when the budget ends too soon."
    )
    max_reasoning_tokens: ReasoningBudget = Field(
        None, description="For a model that thinks first."
    )
    chat_template_kwargs: Annotated[dict[str, Any], limits.items(limits.KEYS)] | None = Field(
        None, description="Variables for the chat template."
    )
    cache_salt: Word | None = Field(
        None, description="Only requests with the same salt share cached prefixes."
    )

    def text_prompt(self, text: str) -> TextPrompt:
        return TextPrompt(text, self.cache_salt or "")

    def chat_prompt(self, messages: list[Message], document: str | None = None) -> ChatPrompt:
        return ChatPrompt(
            messages=[message.for_template() for message in messages],
            document=document,
            template_options=self.chat_template_kwargs or {},
            cache_salt=self.cache_salt or "",
        )

    def common_request(
        self, prompts: list[Prompt], field: ConstraintField | None, settings: Settings
    ) -> Request:
        constraint = None
        if field:
            constraint = field.constraint(self.allows_extra_keys(settings))
        converts = _or_default(self.convert_values, settings.convert_values)
        return Request(
            prompts=prompts,
            adapter=settings.adapter_number(self.model),
            constraint=constraint,
            constraint_param=field.param if field else None,
            describe_schema=_or_default(self.describe_schema, settings.describe_schema),
            sampling=self._sampling(),
            budget=Budget(self.max_tokens, self.on_length or settings.on_length),
            max_reasoning_tokens=self.max_reasoning_tokens,
            values=Values(converts, self.locale or settings.locale),
            report=Report(stream=bool(self.stream)),
        )

    def _sampling(self) -> Sampling:
        return Sampling(
            temperature=0 if self.top_p == 0 else self.temperature,  # one token is left
            top_p=self.top_p or None,
            top_k=self.top_k,
            min_p=self.min_p,
            repetition_penalty=self.repetition_penalty,
            presence_penalty=self.presence_penalty or 0.0,
            frequency_penalty=self.frequency_penalty or 0.0,
            seed=self.seed,
            logit_bias=self.logit_bias or {},
            bad_words=tuple(self.bad_words or ()),
        )
