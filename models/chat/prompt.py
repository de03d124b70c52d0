"""What the model reads, as a value with parts. Only the renderer turns it into one text.

Requests share cached prefixes only if their `cache_salt` is the same.
"""

from itertools import takewhile
from typing import Any, ClassVar, TypedDict

import msgspec

SPECIAL_TOKEN_BYTE = b"\0"

# As a chat template takes it: `role`, `content` and perhaps tool calls. The content is always a
# text, and any pictures are under `images`.
Message = dict[str, Any]


class MessageImage(TypedDict):
    data: str  # a file, in base64
    offset: int  # where it stands in the message's content


def joined(*messages: Message, separator: str = "\n\n") -> Message:
    """Return the last message, with the others' contents and images before its own."""
    images = []
    start = 0
    for message in messages:
        for image in message.get("images", ()):
            images.append(image | {"offset": start + image["offset"]})
        start += len(message["content"]) + len(separator)
    whole = messages[-1] | {"content": separator.join(each["content"] for each in messages)}
    if images:
        whole["images"] = images
    return whole


def without_images(message: Message) -> Message:
    return {key: value for key, value in message.items() if key != "images"}


class TextPrompt(msgspec.Struct, frozen=True, tag=True):
    """A text to continue, with no chat template."""

    document: str
    cache_salt: str = ""
    add_special_tokens: bool = True  # such as the tokenizer's start token

    begun_text: ClassVar[str] = ""

    def callers_texts(self) -> tuple[list[str], list[str]]:
        return [], [self.document]

    def images(self) -> list[MessageImage]:
        return []


class TokenPrompt(msgspec.Struct, frozen=True, tag=True):
    """Token ids to continue, with nothing added."""

    tokens: list[int]
    cache_salt: str = ""

    document: ClassVar[None] = None
    begun_text: ClassVar[str] = ""

    def images(self) -> list[MessageImage]:
        return []


class BegunAnswer(msgspec.Struct, frozen=True):
    """How the caller has begun the assistant's message."""

    text: str
    thought: str = ""  # comes before the text
    is_thinking: bool = False  # the thought has not ended, so there is no text yet


class ChatPrompt(msgspec.Struct, frozen=True, tag=True):
    messages: list[Message] = []
    document: str | None = None  # the text to answer about; it becomes a last message, the user's
    instructions: tuple[str, ...] = ()  # the server's own, as are the next two
    examples: list[Message] = []  # exchanges that come before the conversation
    heading: str = ""  # goes at the start of the conversation, in the user's first message
    template_options: dict[str, Any] = {}
    cache_salt: str = ""
    add_generation_prompt: bool = True  # the header of the assistant's next message
    begun: BegunAnswer | None = None

    @property
    def begun_text(self) -> str:
        return self.begun.text if self.begun else ""

    def with_instruction(self, instruction: str) -> ChatPrompt:
        return msgspec.structs.replace(self, instructions=(*self.instructions, instruction))

    def callers_texts(self) -> tuple[list[str], list[str]]:
        """Return the caller's instructions, and then the texts that they are about."""
        instructions = [each["content"] for each in self.messages if each["role"] == "system"]
        inputs = [each["content"] for each in self.messages if each["role"] != "system"]
        if self.document is not None:
            inputs.append(self.document)
        return instructions, inputs

    def images(self) -> list[MessageImage]:
        return [image for message in self.messages for image in message.get("images", ())]

    def conversation(self) -> list[Message]:
        """The server's parts go ahead of the text that varies, so that the cache shares them."""
        messages = list(self.messages)
        if self.document is not None:
            messages.append({"role": "user", "content": self.document})
        system = list(takewhile(lambda message: message["role"] == "system", messages))
        turns = messages[len(system) :]

        if self.instructions:
            own = ({"role": "system", "content": text} for text in self.instructions)
            system = [joined(*system, *own)]
        if self.heading and turns and turns[0]["role"] == "user":
            turns[0] = joined({"content": self.heading}, turns[0])
        elif self.heading:
            turns.insert(0, {"role": "user", "content": self.heading})
        return [*system, *self.examples, *turns]


Prompt = TextPrompt | TokenPrompt | ChatPrompt


class TokenizedPrompt(msgspec.Struct, frozen=True):
    tokens: list[int]
    data: bytes  # the tokens' bytes, end to end, with SPECIAL_TOKEN_BYTE for each that has none
    document_offsets: tuple[int, int] | None = None  # its start and end in `data`
    prefill_tokens: int = 0  # the last so many are the answer so far, and not the caller's prompt
