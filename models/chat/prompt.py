"""What the model reads, as a value with parts. Only the renderer turns it into one text.

Requests share cached prefixes only if their `cache_salt` is the same.
"""

from itertools import takewhile
from typing import Any

import msgspec

SPECIAL_TOKEN_BYTE = b"\0"

Message = dict[str, Any]  # as a chat template takes it: `role`, `content` and perhaps tool calls


class TextPrompt(msgspec.Struct, frozen=True, tag=True):
    """A text to continue, with no chat template."""

    document: str
    cache_salt: str = ""

    def callers_texts(self) -> tuple[list[str], list[str]]:
        return [], [self.document]


class ChatPrompt(msgspec.Struct, frozen=True, tag=True):
    messages: list[Message] = []
    document: str | None = None  # the text to answer about; it becomes a last message, the user's
    instructions: tuple[str, ...] = ()  # the server's own, as are the next two
    examples: list[Message] = []  # exchanges that come before the conversation
    heading: str = ""  # goes at the start of the conversation, in the user's first message
    template_options: dict[str, Any] = {}
    cache_salt: str = ""

    def with_instruction(self, instruction: str) -> ChatPrompt:
        return msgspec.structs.replace(self, instructions=(*self.instructions, instruction))

    def callers_texts(self) -> tuple[list[str], list[str]]:
        """Return the caller's instructions, and then the texts that they are about."""
        instructions = [each["content"] for each in self.messages if each["role"] == "system"]
        inputs = [each["content"] for each in self.messages if each["role"] != "system"]
        if self.document is not None:
            inputs.append(self.document)
        return instructions, inputs

    def conversation(self) -> list[Message]:
        """The server's parts go ahead of the text that varies, so that the cache shares them."""
        messages = list(self.messages)
        if self.document is not None:
            messages.append({"role": "user", "content": self.document})
        system = list(takewhile(lambda message: message["role"] == "system", messages))
        turns = messages[len(system) :]

        if self.instructions:
            paragraphs = [*(message["content"] for message in system), *self.instructions]
            system = [{"role": "system", "content": "\n\n".join(paragraphs)}]
        if self.heading and turns and turns[0]["role"] == "user":
            turns[0] = turns[0] | {"content": f"{self.heading}\n\n{turns[0]['content']}"}
        elif self.heading:
            turns.insert(0, {"role": "user", "content": self.heading})
        return [*system, *self.examples, *turns]


Prompt = TextPrompt | ChatPrompt


class TokenizedPrompt(msgspec.Struct, frozen=True):
    tokens: list[int]
    data: bytes  # the tokens' bytes, end to end, with SPECIAL_TOKEN_BYTE for each that has none
    document_offsets: tuple[int, int] | None = None  # its start and end in `data`
