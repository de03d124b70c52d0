"""How a model was trained to write its reasoning and its tool calls."""

import json

import msgspec

from castwell.grammars.constraint import ArgumentSyntax, Notation
from castwell.grammars.decoding.quoted import Quoting
from castwell.grammars.forms.arguments.moves import write_arguments
from castwell.models.chat import history
from castwell.models.chat.prompt import Message


def call_id(number: int) -> str:
    """Return a call's id for a template. Mistral's take nothing but nine letters and digits."""
    return f"call{number:05}"


FIRST_CALL_ID = call_id(0)
_PROBE = "Something said"


class ToolFormat(msgspec.Struct, frozen=True):
    """The text around a call's name and arguments, in order. FIRST_CALL_ID stands for its id."""

    marker: str  # tells that a call begins
    before_name: str
    after_name: str  # tells that the name is whole, unless the arguments' syntax does
    before_arguments: str
    gap: str  # a space or nothing, which a tokenizer joins to what follows
    closer: str
    ending: str  # after the last call
    again: str | None  # instead of that, up to the next name; None if a message holds only one call
    argument_syntax: ArgumentSyntax | None = None  # None for JSON
    needs_line_break: bool = False  # between a thought and the marker
    # If a call is a message of its own, how the model may begin one in place of an answer.
    headers: tuple[str, ...] = ()

    @property
    def has_tag(self) -> bool:
        """Otherwise the marker is the start of a JSON object, as any answer may have one."""
        return not self.marker.startswith("{")

    @property
    def name_endings(self) -> list[str]:
        """The texts that show a name to be whole."""
        syntax = self.argument_syntax
        if syntax is None:
            return [self.after_name]
        return [syntax.opening + syntax.top.before_key, syntax.opening + syntax.closing]

    def opening(self, name: str) -> str:
        """Return a call's text up to the end of the tool's name."""
        return self.marker + self.before_name + name + self.after_name

    def written(self, arguments: str) -> str:
        """Return JSON arguments as the model writes them, if it can."""
        if self.argument_syntax is None:
            return self.gap + arguments
        return write_arguments(self.argument_syntax, arguments) or arguments

    def open_string(self, key: str) -> tuple[str, Quoting]:
        """For arguments of one string: return their text up to its start, and how it ends."""
        opening, _, _ = self.written(json.dumps({key: _PROBE})).partition(_PROBE)
        notation = self.argument_syntax.top if self.argument_syntax else Notation()
        closing = notation.quote or notation.after_value.rstrip()
        return opening, Quoting(closing, has_escapes=closing in ('"', "'"))

    def markup(self, calls: list[Message]) -> str:
        """Return the text of a message's `tool_calls`."""
        texts = []
        for call in calls:
            function = call["function"]
            arguments = self.written(json.dumps(function["arguments"], ensure_ascii=False))
            middle = self.after_name + self.before_arguments
            texts.append(function["name"] + middle + arguments + self.closer)
        return self.marker + self.before_name + (self.again or "").join(texts) + self.ending


class ReasoningFormat(msgspec.Struct, frozen=True):
    """The text around a thought. The defaults are Qwen3's."""

    opening: str = "<think>\n"
    end: str = "</think>"  # the tag at which a thought stops
    closing: str = "\n</think>\n\n"
    answer_header: str = ""  # comes next, unless a call does
    switch: str = ""  # a prompt has this if the model is to think
    reserved: tuple[str, ...] = ()  # tags that a free answer may not have

    def closed(self, thought: str) -> str:
        """Return a prefill that ends in a thought, with all that comes before the answer."""
        return thought.rstrip() + self.closing + self.answer_header


class ChatFormat(msgspec.Struct, frozen=True):
    """What a chat template shows of its model."""

    tool_format: ToolFormat | None = None
    may_reason: bool = False
    opens_reasoning: bool = False  # the model begins a thought unprompted
    lacks_system_role: bool = False
    reasoning: ReasoningFormat = ReasoningFormat()
    reasoning_key: str = history.REASONING_KEY  # where the template looks for a past thought
    omits_calls: bool = False  # the template shows tools and results, but not past calls
    lacks_preambles: bool = False  # the template has no place for text before a call
    refuses_later_system: bool = False  # the template takes a system message only as the first

    def for_template(self, messages: list[Message]) -> list[Message]:
        if self.lacks_system_role:
            messages = history.without_system_role(messages)
        if self.refuses_later_system:
            messages = history.with_one_system_message(messages)
        if self.lacks_preambles:
            messages = history.with_preambles_as_thoughts(messages)
        if self.tool_format and self.tool_format.headers:
            messages = history.with_calls_apart(messages)
        return history.with_reasoning_under(self.reasoning_key, messages)

    def with_calls_shown(self, messages: list[Message]) -> list[Message]:
        """What this adds is markup, as a template's own text is."""
        if self.tool_format is None or not self.omits_calls:
            return messages
        return history.with_calls_in_content(messages, self.tool_format.markup)

    def reasoning_opening(self, rendered_prompt: str) -> str | None:
        """Return the prefill that begins the model's reasoning, or None if there will be none."""
        reasoning = self.reasoning
        text = rendered_prompt.rstrip()
        if text.endswith(reasoning.opening.strip()):
            return ""
        if self.opens_reasoning and reasoning.switch in text and not text.endswith(reasoning.end):
            return reasoning.opening
        return None
