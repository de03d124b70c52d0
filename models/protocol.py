"""What the HTTP process and the worker say to each other. A frame is a length, then MessagePack."""

import struct
from typing import Any, Literal

import msgspec

from castwell.grammars.constraint import Constraint
from castwell.grammars.engines import EngineName

FRAME_LENGTH = struct.Struct("<I")


def frame(messages: object) -> bytes:
    payload = msgspec.msgpack.encode(messages)
    return FRAME_LENGTH.pack(len(payload)) + payload


class WorkerSettings(msgspec.Struct, frozen=True):
    model: str
    device: str = "auto"
    dtype: str = "auto"
    quantize: Literal["int8"] | None = None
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


class Generate(msgspec.Struct):
    id: str
    prompt: str | list[dict[str, Any]]  # raw text, or messages for the chat template
    constraint: Constraint | None = None
    sampling: Sampling = Sampling()
    sample: int = 0  # varies the seed, so that several samples can share their `sampling`
    max_tokens: int | None = None
    on_length: Literal["error", "close"] = "error"
    stream: bool = False
    tenant: int = 0  # requests of different tenants share nothing that is cached or learned
    template_options: dict[str, Any] = {}
    prefill: str = ""  # the answer so far, which goes after the prompt
    up_to_context: bool = False  # lower `max_tokens` to what room there is, rather than refuse
    drops_space: bool = False  # a space may come first, and is then no part of the text
    stop: tuple[str, ...] = ()
    logprobs: int | None = None  # how many alternatives to give for each token
    confidence: bool = False
    force: str | None = None  # write this and end, only to learn how likely it is


class Preview(Generate):
    """Asks whether the model will reason after this prompt, which the messages and the template's options decide."""


class Check(msgspec.Struct):
    id: str
    constraint: Constraint
    texts: list[str]
    tenant: int = 0


Request = Generate | Preview | Check


class Submit(msgspec.Struct, tag=True):
    """A request, as `models.packing` writes it. A group is all the requests that one HTTP request makes."""

    id: str
    group: str
    tenant: int
    kind: str
    values: dict[str, bytes]  # by field
    shared: dict[
        str, int
    ]  # by field, the number of a value that is sent only with the first request to use it


class Close(msgspec.Struct, tag=True):
    """Ends a group, and with it whatever work it still has."""

    group: str
    unfinished: list[str]  # request ids


def call_id(number: int) -> str:
    """What a template is given as a call's id. Mistral's take nothing but nine letters and digits."""
    return f"call{number:05}"


FIRST_CALL_ID = call_id(0)


class ToolFormat(msgspec.Struct, frozen=True):
    """The text around a call's name and arguments, in order. It holds FIRST_CALL_ID where the call's id goes."""

    marker: str  # tells that a call begins
    before_name: str
    after_name: str  # tells that the name is whole
    before_arguments: str
    gap: str  # a space or nothing, which a tokenizer joins to what follows
    closer: str
    ending: str  # after the last call
    again: str | None  # instead of that, up to the next name; None if a turn holds only one call


class TemplateHabits(msgspec.Struct, frozen=True):
    """What the chat template shows of how the model was trained to answer."""

    tool_format: ToolFormat | None = None
    may_reason: bool = False
    opens_reasoning: bool = False  # the model writes <think> unprompted
    lacks_system_role: bool = False


class Ready(msgspec.Struct, tag=True):
    device: str
    dtype: str
    runner: str
    fallback_reason: str | None  # why the tuned runner was given up at start
    max_model_len: int
    cache_pages: int
    habits: TemplateHabits


class Fatal(msgspec.Struct, tag=True):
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
    fields: list[tuple[str, str]]  # a JSON Pointer and its value's JSON
    scores: list[TokenScore] = []


class Usage(msgspec.Struct):
    prompt_tokens: int
    cached_tokens: int
    completion_tokens: int


class Effort(msgspec.Struct):
    first_token_seconds: float = 0.0
    drafted: int = 0
    accepted: int = 0
    grammar_was_cached: bool = False


class Done(msgspec.Struct, tag=True):
    id: str
    text: str
    finish_reason: Literal["stop", "length"]
    engine: EngineName | None
    usage: Usage
    closed: list[str]
    effort: Effort
    stopped_by: str | None = None
    scores: list[TokenScore] = []
    confidence: dict[str, float] | None = None


class Checked(msgspec.Struct, tag=True):
    id: str
    engine: EngineName
    min_tokens: int
    accepted: list[bool]


class Previewed(msgspec.Struct, tag=True):
    id: str
    opening: str | None  # what begins the reasoning, or None if there will be none


class Failed(msgspec.Struct, tag=True):
    id: str
    code: str
    message: str
    param: str | None = None
    text: str | None = None  # what was written before the budget ended


Command = Submit | Close
Reply = Delta | Done | Checked | Previewed | Failed
Event = Reply | Ready | Fatal | Load
