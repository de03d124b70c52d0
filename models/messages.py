"""What the HTTP process and the worker say to each other. A frame is a length, then a list of these in MessagePack."""

import struct
from typing import Literal

import msgspec

from grammars.constraint import Constraint
from grammars.engines import EngineName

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


class Generate(msgspec.Struct, tag=True):
    id: str
    prompt: str | list[dict[str, str]]  # raw text, or messages for the chat template
    constraint: Constraint | None = None
    sampling: Sampling = Sampling()
    max_tokens: int | None = None
    describe_schema: bool = False
    on_length: Literal["error", "close"] = "error"
    stream: bool = False


class Check(msgspec.Struct, tag=True):
    id: str
    constraint: Constraint
    texts: list[str]


class Abort(msgspec.Struct, tag=True):
    id: str


class Ready(msgspec.Struct, tag=True):
    device: str
    dtype: str
    runner: str
    fallback_reason: str | None  # why the tuned runner was given up at start
    max_model_len: int
    cache_pages: int


class Fatal(msgspec.Struct, tag=True):
    message: str


class Load(msgspec.Struct, tag=True):
    running: int = 0
    waiting: int = 0
    cache_pages_in_use: int = 0


class Delta(msgspec.Struct, tag=True):
    id: str
    text: str
    fields: list[tuple[str, str]]  # a JSON Pointer and its value's JSON


class Usage(msgspec.Struct):
    prompt_tokens: int
    cached_tokens: int
    completion_tokens: int


class Done(msgspec.Struct, tag=True):
    id: str
    text: str
    finish_reason: Literal["stop", "length"]
    engine: EngineName | None
    usage: Usage
    closed: list[str]


class Checked(msgspec.Struct, tag=True):
    id: str
    engine: EngineName
    min_tokens: int
    accepted: list[bool]


class Failed(msgspec.Struct, tag=True):
    id: str
    code: str
    message: str
    param: str | None = None
    text: str | None = None  # what was written before the budget ended


Command = Generate | Check | Abort
Reply = Delta | Done | Checked | Failed
Event = Reply | Ready | Fatal | Load
