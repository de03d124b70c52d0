"""How a model was trained to write its reasoning and its tool calls."""

import msgspec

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


def closed_thought(thought: str) -> str:
    return f"{thought.rstrip()}\n{REASONING_END}\n\n"
