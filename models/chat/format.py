"""How a model was trained to write its reasoning and its tool calls."""

import msgspec

from castwell.models.chat.prompt import Message

REASONING_START = "<think>"
REASONING_END = "</think>"


def call_id(number: int) -> str:
    """Return a call's id for a template. Mistral's take nothing but nine letters and digits."""
    return f"call{number:05}"


FIRST_CALL_ID = call_id(0)


class ToolFormat(msgspec.Struct, frozen=True):
    """The text around a call's name and arguments, in order. FIRST_CALL_ID stands for its id."""

    marker: str  # tells that a call begins
    before_name: str
    after_name: str  # tells that the name is whole
    before_arguments: str
    gap: str  # a space or nothing, which a tokenizer joins to what follows
    closer: str
    ending: str  # after the last call
    again: str | None  # instead of that, up to the next name; None if a message holds only one call

    @property
    def has_tag(self) -> bool:
        """Otherwise the marker is the start of a JSON object, as any answer may have one."""
        return not self.marker.startswith("{")

    def opening(self, name: str) -> str:
        """Return a call's text up to the end of the tool's name."""
        return self.marker + self.before_name + name + self.after_name


class ChatFormat(msgspec.Struct, frozen=True):
    """What a chat template shows of its model."""

    tool_format: ToolFormat | None = None
    may_reason: bool = False
    opens_reasoning: bool = False  # the model writes REASONING_START unprompted
    lacks_system_role: bool = False

    def for_template(self, messages: list[Message]) -> list[Message]:
        if self.lacks_system_role:
            return _without_system_role(messages)
        return messages

    def reasoning_opening(self, rendered_prompt: str) -> str | None:
        """Return the prefill that begins the model's reasoning, or None if there will be none."""
        text = rendered_prompt.rstrip()
        if text.endswith(REASONING_START):
            return ""
        if self.opens_reasoning and not text.endswith(REASONING_END):
            return f"{REASONING_START}\n"
        return None


def closed_thought(thought: str) -> str:
    return f"{thought.rstrip()}\n{REASONING_END}\n\n"


def _without_system_role(messages: list[Message]) -> list[Message]:
    """Make system messages the user's, each joined to a message of the user's beside it."""
    merged: list[Message] = []
    for message in messages:
        if message["role"] not in ("system", "user"):
            merged.append(message)
        elif merged and merged[-1]["role"] == "user":
            merged[-1]["content"] += "\n\n" + message["content"]
        else:
            merged.append(message | {"role": "user"})
    return merged
