"""What the core yields for one answer: pieces of it if it is streamed, and last the whole."""

from collections.abc import AsyncIterator
from dataclasses import dataclass, field

from castwell.models.protocol import Delta, Done


@dataclass(frozen=True)
class ReasoningDelta:
    text: str


@dataclass
class ToolCall:
    """As an event it begins a call, whose arguments are still to come."""

    id: str
    name: str
    arguments: str = ""


@dataclass(frozen=True)
class ArgumentsDelta:
    """More of the latest call's arguments."""

    text: str


@dataclass
class Answer:
    done: Done
    reasoning: str | None = None
    reasoning_tokens: int = 0
    calls: list[ToolCall] = field(default_factory=list)
    probabilities: dict[str, float] | None = None  # by choice, if they were scored
    decisions: list[list[float]] = field(default_factory=list)  # by question and option


Event = ReasoningDelta | Delta | ToolCall | ArgumentsDelta | Answer
Events = AsyncIterator[Event]


async def final_answer(events: Events) -> Answer:
    answers = [event async for event in events if isinstance(event, Answer)]
    return answers[-1]
