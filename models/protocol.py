"""What the core and a worker say to each other. A frame is a length, then MessagePack."""

import logging
import struct
from typing import Literal

import msgspec

from castwell.grammars.constraint import (
    BudgetTooSmallError,
    Constraint,
    ConstraintError,
    SandboxKilledError,
)
from castwell.grammars.decoding.quoted import Quoting
from castwell.grammars.engines import EngineName
from castwell.models.chat.format import ChatFormat
from castwell.models.chat.prompt import ChatPrompt, Prompt
from castwell.models.errors import RequestError

_log = logging.getLogger("castwell")

FRAME_LENGTH = struct.Struct("<I")

Dtype = Literal["auto", "float32", "bfloat16", "float16"]
Quantization = Literal["int8"]
OnLength = Literal["error", "close"]
FinishReason = Literal["stop", "length"]
# The document states a value, or the model inferred it, or the schema exempts it; or it is null,
# or it had to be given although the document lacks it.
Support = Literal["stated", "inferred", "free", "absent", "unsupported"]
Teacher = Literal["none", "examples", "tuning"]  # what has shown the model an extraction's task


def frame(messages: object) -> bytes:
    payload = msgspec.msgpack.encode(messages)
    return FRAME_LENGTH.pack(len(payload)) + payload


# To the worker: its settings, and then commands.


class WorkerSettings(msgspec.Struct, frozen=True):
    """`castwell serve --help` describes these, and takes its defaults from here."""

    model: str = "HuggingFaceTB/SmolLM2-360M-Instruct"
    device: str = "auto"
    dtype: Dtype = "auto"
    quantize: Quantization | None = None
    max_model_len: int | None = None
    gpu_memory_utilization: float = 0.9
    kv_cache_mb: float | None = None
    chat_template: str | None = None
    trust_remote_code: bool = False
    max_num_seqs: int = 128
    grammar_cache_mb: float = 128
    engine: EngineName | None = None
    drafts: bool = True
    threads: int | None = None
    workers: int = 1  # that share the machine's cores
    lora: dict[str, str] = {}  # adapters' folders, by name; the first has the number 1
    merged_lora: str | None = None  # the folder of one that becomes part of the model


class Sampling(msgspec.Struct, frozen=True):
    """None means what the model's generation config says."""

    temperature: float | None = None
    top_p: float | None = None
    top_k: int | None = None
    min_p: float | None = None
    repetition_penalty: float | None = None
    presence_penalty: float = 0.0
    frequency_penalty: float = 0.0
    seed: int | None = None
    logit_bias: dict[int, float] = {}
    bad_words: tuple[str, ...] = ()


class Budget(msgspec.Struct, frozen=True):
    max_tokens: int | None = None  # the rest of the context, if that is less or this is None
    on_length: OnLength = "error"  # if the budget ends before the constraint does
    spent: int = 0  # of `max_tokens`, on earlier parts of the answer


class Stopping(msgspec.Struct, frozen=True):
    """Which tokens end a text, and how soon. A constrained text ends only where it conforms."""

    ignore_eos: bool = False
    min_new_tokens: int = 0  # vLLM's `min_tokens`
    stop_tokens: tuple[int, ...] = ()


class Prefill(msgspec.Struct, frozen=True):
    """The answer so far, which the model continues."""

    text: str = ""
    allows_space: bool = False  # a space may follow, and is then no part of the new text
    is_nested: bool = False  # the new text is the last value of an object that is open here
    quoting: Quoting | None = None  # the new text is a string that is open here


class Report(msgspec.Struct, frozen=True):
    """What is wanted beside the finished text."""

    stream: bool = False
    logprobs: int | None = None  # how many alternatives to give for each token
    confidence: bool = False


class Values(msgspec.Struct, frozen=True):
    """Whether the model may write a date or an amount as the prompt spells it."""

    convert: bool = True
    locale: str | None = None  # decides a spelling with two readings, if the text does not


class Grounding(msgspec.Struct, frozen=True):
    """Holds the values of a JSON text to the prompt's document."""

    descriptions: dict[str, str]  # of fields, by key
    teacher: Teacher = "none"


class Generate(msgspec.Struct, frozen=True):
    """Write a text. The replies are Deltas if it is streamed, and then Done."""

    prompt: Prompt
    constraint: Constraint | None = None
    sampling: Sampling = Sampling()
    sample: int = 0  # varies the seed, so that several samples can share their `sampling`
    budget: Budget = Budget()
    stop: tuple[str, ...] = ()
    prefill: Prefill = Prefill()
    report: Report = Report()
    values: Values = Values()
    grounding: Grounding | None = None
    stopping: Stopping = Stopping()
    markup: tuple[str, ...] = ()  # those of the stop strings that end a text however short it is

    @property
    def begun_text(self) -> str:
        """The caller's text, if the new one goes straight on from it."""
        return "" if self.prefill.text else self.prompt.begun_text


class Score(msgspec.Struct, frozen=True):
    """Tell how likely the model is to write a text. The reply is Done, with scores."""

    prompt: Prompt
    text: str
    prefill: Prefill = Prefill()
    ends: bool = False  # whether it must then end its answer


class FindReasoning(msgspec.Struct, frozen=True):
    """Tell whether the model reasons after a prompt. The reply is ReasoningFound."""

    prompt: ChatPrompt


class Split(msgspec.Struct, frozen=True):
    """Cut a prompt's document into parts that fit the context. The reply is Parts."""

    prompt: ChatPrompt
    max_tokens: int | None = None  # to leave for each answer


class Tokenize(msgspec.Struct, frozen=True):
    """Give a prompt's tokens. The reply is Tokens."""

    prompt: Prompt
    is_literal: bool = False  # whether special tokens' names in a text stay text
    with_pieces: bool = False


class Check(msgspec.Struct, frozen=True):
    """Compile a constraint, and try texts against it. The reply is Checked."""

    constraint: Constraint
    texts: list[str] = []


Request = Generate | Score | FindReasoning | Split | Tokenize | Check


class Submit(msgspec.Struct, tag=True):
    """A request, as `packing` writes it. A group is all the requests of one caller's call."""

    id: str
    group: str
    tenant: int  # requests of different tenants share nothing that is cached or learned
    adapter: int  # its number, or 0; different adapters share no prefixes and no drafts
    kind: str
    values: dict[str, bytes]  # by field
    shared: dict[str, int]  # by field, the number of a value that is sent only the first time


class Close(msgspec.Struct, tag=True):
    """Ends a group, and with it whatever work it still has."""

    group: str
    unfinished: list[str]  # request ids


Command = Submit | Close


# From the worker: a list of events in each frame.


class Ready(msgspec.Struct, tag=True):
    device: str
    dtype: str
    runner: str
    fallback_reason: str | None  # why the tuned runner was given up at start
    max_model_len: int
    cache_pages: int
    chat_format: ChatFormat = msgspec.field(name="habits")  # its key in /health
    takes_images: bool = False


class Fatal(msgspec.Struct, tag=True):
    """The model cannot be served."""

    message: str


class Load(msgspec.Struct, tag=True):
    running: int = 0
    waiting: int = 0
    cache_pages_in_use: int = 0


class TokenScore(msgspec.Struct):
    data: bytes  # empty for the end of the text
    logprob: float
    alternatives: list[tuple[bytes, float]]


class Delta(msgspec.Struct, tag=True):
    id: str
    text: str
    fields: list[tuple[str, str]] = []  # a JSON Pointer and its value's JSON
    scores: list[TokenScore] = []


class Usage(msgspec.Struct):
    prompt_tokens: int
    cached_tokens: int
    completion_tokens: int


class Stats(msgspec.Struct):
    """For metrics."""

    first_token_seconds: float = 0.0
    drafted: int = 0
    accepted: int = 0
    grammar_was_cached: bool = False


class Evidence(msgspec.Struct):
    """What the document says for one JSON value of an extraction."""

    pointer: str
    support: Support
    confidence: float
    places: list[tuple[int, int]] = []  # where the document has it, in characters
    affinities: list[float] = []  # for each place, how near the field's own words stand
    is_quote: bool = False
    is_nullable: bool = False
    is_optional: bool = False  # null stands for leaving its key out
    is_tuple: bool = False  # an array whose length is fixed, or whose items differ by position
    max_items: int | None = None


class Done(msgspec.Struct, tag=True):
    id: str
    text: str
    finish_reason: FinishReason
    engine: EngineName | None
    usage: Usage
    closed: list[str]
    stats: Stats
    stopped_by: str | None = None
    scores: list[TokenScore] = []
    confidence: dict[str, float] | None = None
    ambiguous: list[str] = []
    evidence: list[Evidence] = []
    stop_token: int | None = None


class Checked(msgspec.Struct, tag=True):
    id: str
    engine: EngineName
    min_tokens: int
    accepted: list[bool]


class ReasoningFound(msgspec.Struct, tag=True):
    id: str
    opening: str | None  # the prefill that begins the reasoning, or None if there will be none
    room: int = 0  # the tokens of the context that a thought and an answer can share


class Parts(msgspec.Struct, tag=True):
    id: str
    places: list[tuple[int, int]]  # in characters of the document; neighbours overlap a little


class Tokens(msgspec.Struct, tag=True):
    id: str
    tokens: list[int]
    max_model_len: int
    pieces: list[bytes] = []  # of each token; a special one has its name
    names: list[str] = []  # of each token, in the tokenizer's vocabulary
    text: str = ""  # of them all


class Failed(msgspec.Struct, tag=True):
    id: str
    code: str
    message: str
    param: str | None = None
    text: str | None = None  # what was written before the budget ended

    @classmethod
    def of(cls, request_id: str, error: BaseException) -> Failed:
        if isinstance(error, RequestError):
            return cls(request_id, error.code, str(error), error.param, error.text)
        if isinstance(error, ConstraintError):
            message = str(error).encode(errors="replace").decode()  # it may quote a lone surrogate
            param = "max_tokens" if isinstance(error, BudgetTooSmallError) else None
            return cls(request_id, error.code, message, param)
        if isinstance(error, RecursionError):
            return cls(request_id, "invalid_request", "the request is nested too deeply")
        if isinstance(error, SandboxKilledError):
            return cls(request_id, "compiler_killed", str(error))
        _log.error("request %s failed", request_id, exc_info=error)
        return cls(request_id, "internal_error", f"the server failed with {type(error).__name__}")


Reply = Delta | Done | Checked | ReasoningFound | Parts | Tokens | Failed
Event = Reply | Ready | Fatal | Load
