"""What a client takes and gives."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from os import PathLike
from typing import Any, Literal, TypedDict

JsonSchema = dict[str, Any] | bool | str
Prompt = str | Sequence[Mapping[str, Any]]  # a user's message, or messages as OpenAI spells them
Document = str | bytes | PathLike[str]  # a text, a file's content, or its path


class CommonOptions(TypedDict, total=False):
    """The native API's fields; see docs/api.md. `temperature` is 0 unless it is given."""

    model: str  # an adapter's name
    examples: Sequence[Mapping[str, Any]]  # each has a `text` and its `value`; for JSON only
    max_tokens: int
    temperature: float | None
    top_p: float
    top_k: int
    min_p: float
    seed: int
    repetition_penalty: float
    presence_penalty: float
    frequency_penalty: float
    logit_bias: Mapping[int, float]
    bad_words: Sequence[str]
    confidence: bool
    describe_schema: bool
    extra_keys: bool
    convert_values: bool
    locale: str
    on_length: Literal["error", "close"]
    max_reasoning_tokens: int
    chat_template_kwargs: Mapping[str, Any]
    cache_salt: str


class Options(CommonOptions, total=False):
    regex: str
    grammar: str
    syntax: Literal["gbnf", "lark"]
    name: str  # of a bundled grammar
    choices: Sequence[str]
    score: bool
    calibrate: bool
    raw: bool


class ExtractOptions(CommonOptions, total=False):
    instruction: str  # instead of the schema's description


@dataclass(frozen=True)
class Usage:
    prompt_tokens: int
    cached_tokens: int
    completion_tokens: int


@dataclass(frozen=True)
class Result[T]:
    value: T  # an instance of the type that was asked for, parsed JSON, or the text
    text: str
    finish_reason: Literal["stop", "length"]
    usage: Usage
    closed: list[str] = field(default_factory=list)  # the JSON Pointers of values not to trust
    reasoning: str | None = None
    confidence: dict[str, float] | None = None  # by JSON Pointer, if asked for
    probabilities: dict[str, float] | None = None  # by choice, if they were scored
    ambiguous: list[str] = field(default_factory=list)  # the pointers of values with two readings


@dataclass(frozen=True)
class Source:
    """Where a document states a value: `document[start:end]`. A scan has only a page."""

    start: int | None = None
    end: int | None = None
    page: int | None = None  # from 1, if the document has pages


@dataclass(frozen=True)
class Extraction[T](Result[T]):
    sources: dict[str, Source] = field(default_factory=dict)  # by JSON Pointer
    unsupported: list[str] = field(default_factory=list)  # required, but not in the document
    document: str = ""  # the text that was given, or read from the file
    unread_pages: list[int] = field(default_factory=list)  # scans, if the model takes no images


@dataclass(frozen=True)
class TextEvent:
    """More of the text. It is never retracted."""

    text: str


@dataclass(frozen=True)
class ReasoningEvent:
    text: str


@dataclass(frozen=True)
class FieldEvent:
    """A JSON value inside the document has closed."""

    pointer: str
    value: Any


Event = TextEvent | ReasoningEvent | FieldEvent
