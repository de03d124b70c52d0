"""Turns Anthropic's messages into those of a chat."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Literal, Self

from pydantic import Field, model_validator

from castwell.app.api.bodies import Body, History
from castwell.app.api.effort import Effort
from castwell.app.api.messages import CalledFunction, Message, PastCall
from castwell.app.http.anthropic.blocks import (
    Block,
    MessageContent,
    Part,
    TextBlock,
    ThinkingBlock,
    ToolReferenceBlock,
    ToolResultBlock,
    ToolUseBlock,
    parts_of,
)

_SPEAKERS = {"thinking": "assistant", "tool_use": "assistant", "tool_result": "user"}  # by block


class EffortConfig(Body):
    effort: Effort | None = Field(None, description="How long a reasoning model may think.")


class AnthropicMessage(History):
    role: Literal["user", "assistant", "system"] = Field(description="Who speaks.")
    content: MessageContent = Field("", description="A text, or blocks.")
    clear_at: Literal["next_user_message", "never"] = Field(
        "never", description="When a system message is no longer shown."
    )
    output_config: EffortConfig | None = Field(
        None, description="In a system message, the effort from here on."
    )

    @model_validator(mode="after")
    def _has_content(self) -> Self:
        """Unknown fields are ignored here, so a misspelt `content` would be an empty message."""
        if "content" not in self.model_fields_set and self.output_config is None:
            raise ValueError("a message needs `content`")
        return self

    @model_validator(mode="after")
    def _blocks_fit_role(self) -> Self:
        if not isinstance(self.content, str):
            for block in self.content:
                speaker = _SPEAKERS.get(block.type, self.role)
                if speaker != self.role:
                    raise ValueError(f"a `{block.type}` block needs the role `{speaker}`")
        return self

    def blocks(self) -> list[Block]:
        if isinstance(self.content, str):
            return [TextBlock(type="text", text=self.content)]
        return list(self.content)


def chat_messages(system: Iterable[Part], messages: list[AnthropicMessage]) -> list[Message]:
    """As at Anthropic, messages in a row with the same role are one turn."""
    chat = []
    system_parts = list(system)
    if system_parts:
        chat.append(_message("system", system_parts))
    for role, turn in groupby(_shown(messages), key=lambda message: message.role):
        blocks = [block for message in turn for block in message.blocks()]
        if role == "assistant":
            chat.append(_assistants_message(blocks))
        else:
            chat += _results_and_message(role, blocks)
    return chat


def _shown(messages: list[AnthropicMessage]) -> Iterator[AnthropicMessage]:
    last_user = max(
        (index for index, message in enumerate(messages) if message.role == "user"), default=0
    )
    for index, message in enumerate(messages):
        is_cleared = message.clear_at == "next_user_message" and index < last_user
        if message.role != "system" or (message.content and not is_cleared):
            yield message


def _message(role: str, parts: Iterable[Part]) -> Message:
    """The parts have been validated, and a turn may have more than one message could."""
    return Message.model_construct(role=role, content=list(parts))


def _assistants_message(blocks: list[Block]) -> Message:
    message = _message("assistant", parts_of(blocks))
    thoughts = [block.thought for block in blocks if isinstance(block, ThinkingBlock)]
    message.reasoning = "\n".join(thoughts)
    message.tool_calls = [
        PastCall(id=block.id, function=CalledFunction(name=block.name, arguments=block.input))
        for block in blocks
        if isinstance(block, ToolUseBlock)
    ]
    return message


def _results_and_message(role: str, blocks: list[Block]) -> list[Message]:
    """In a chat, each result is a message of its own, and they follow their calls at once."""
    chat = []
    for block in blocks:
        if isinstance(block, ToolResultBlock):
            result = _message("tool", block.result())
            result.tool_call_id = block.tool_use_id
            chat.append(result)
    parts = list(parts_of(blocks))
    if parts or not chat:
        chat.append(_message(role, parts))
    return chat


def referenced_tools(messages: list[AnthropicMessage]) -> set[str]:
    """Return the names of the tools that some result has loaded."""
    blocks = [block for message in messages for block in message.blocks()]
    results = [block for block in blocks if isinstance(block, ToolResultBlock)]
    return {
        block.tool_name
        for result in results
        if not isinstance(result.content, str)
        for block in result.content
        if isinstance(block, ToolReferenceBlock)
    }
