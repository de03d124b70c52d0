"""What the core yields for one answer: pieces of it if it is streamed, and last the whole."""

from collections.abc import AsyncIterator
from dataclasses import dataclass, field

import msgspec

from castwell.app.documents.document import Document
from castwell.models.protocol import Delta, Done


@dataclass(frozen=True)
class ReasoningDelta:
    text: str


@dataclass
class ToolCall:
    """As an event it begins a call, whose arguments are still to come."""

    id: str
    name: str
    arguments: str = ""  # JSON, or a custom tool's input
    is_custom: bool = False


@dataclass(frozen=True)
class ArgumentsDelta:
    """More of the latest call's arguments."""

    text: str


class Source(msgspec.Struct, omit_defaults=True):
    start: int | None = None  # in characters of the document's text; a scan has only a page
    end: int | None = None
    page: int | None = None  # on which it starts, counted from 1


@dataclass
class Extraction:
    sources: dict[str, Source]  # by JSON Pointer
    unsupported: list[str]  # the pointers of values that had to be given without one
    document: Document | None  # if it was read from a file


@dataclass
class Answer:
    done: Done
    reasoning: str | None = None
    reasoning_tokens: int = 0
    calls: list[ToolCall] = field(default_factory=list)
    probabilities: dict[str, float] | None = None  # by choice, if they were scored
    decisions: list[list[float]] = field(default_factory=list)  # by question and option
    extraction: Extraction | None = None
    stop_reason: str | int | None = None  # the caller's stop string or stop token that ended it


Event = ReasoningDelta | Delta | ToolCall | ArgumentsDelta | Answer
Events = AsyncIterator[Event]


async def final_answer(events: Events) -> Answer:
    answers = [event async for event in events if isinstance(event, Answer)]
    return answers[-1]
