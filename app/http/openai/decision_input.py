"""The input of `/v1/decisions`. It is evidence to judge, so all but images is read as text."""

from itertools import groupby
from operator import itemgetter
from typing import Annotated, Any, Literal

import msgspec
from pydantic import BaseModel, Field

from castwell.app.api import limits
from castwell.app.api.messages import ImagePart, TextPart, content_fields, text_of
from castwell.app.core.tools.prompts import result_in_words
from castwell.models.chat.prompt import Message, joined


class JsonPart(BaseModel):
    type: Literal["input_json"]
    data: dict[str, Any] | Annotated[list[dict[str, Any]], limits.items(limits.VALUES)] = Field(
        description="Shown to the model as JSON."
    )

    @property
    def text(self) -> str:
        return msgspec.json.format(msgspec.json.encode(self.data), indent=0).decode()


class RefusalPart(BaseModel):
    type: Literal["refusal"]
    refusal: str = Field(description="Read as text.")

    @property
    def text(self) -> str:
        return self.refusal


_Part = Annotated[TextPart | JsonPart | RefusalPart, Field(discriminator="type")]
Content = str | Annotated[list[_Part], limits.items(limits.MESSAGE_ITEMS)]
_AnyPart = Annotated[TextPart | JsonPart | RefusalPart | ImagePart, Field(discriminator="type")]
_AnyContent = str | Annotated[list[_AnyPart], limits.items(limits.MESSAGE_ITEMS)]


class InputMessage(BaseModel):
    role: Literal["system", "developer", "user", "assistant"] = Field(description="Who speaks.")
    content: _AnyContent = Field(description="A text, or its parts.")

    def said(self) -> Message:
        role = "system" if self.role == "developer" else self.role
        return {"role": role, **content_fields(self.content)}


class InputCall(BaseModel):
    type: Literal["function_call", "custom_tool_call"]
    name: str = Field(description="The function's name.")
    arguments: str = Field("", description="As a JSON text.")
    input: str = Field("", description="Instead of `arguments`.")

    def said(self) -> Message:
        text = f"I have called {self.name} with {self.arguments or self.input}."
        return {"role": "assistant", "content": text}


class InputResult(BaseModel):
    type: Literal["function_call_output", "custom_tool_call_output"]
    output: Content = Field(description="What the call returned.")

    def said(self) -> Message:
        return {"role": "user", "content": result_in_words(text_of(self.output))}


_Item = InputMessage | InputCall | InputResult
Input = str | Annotated[list[_Item], limits.items(limits.MESSAGES, min_items=1)]


def messages_of(given: Input) -> list[Message]:
    """Neighbours with one role are joined, as many templates insist that the roles alternate."""
    if isinstance(given, str):
        return [{"role": "user", "content": given}]
    turns = groupby((item.said() for item in given), key=itemgetter("role"))
    return [joined(*messages, separator="\n") for _, messages in turns]
