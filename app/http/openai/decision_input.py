"""The input of `/v1/decisions`. It is evidence to judge, so all but images is read as text."""

from itertools import groupby
from operator import itemgetter
from typing import Annotated, Any, Literal

import msgspec
from pydantic import Field

from castwell.app.api import limits
from castwell.app.api.bodies import ByType, History, types_refused
from castwell.app.api.messages import ImagePart, RefusalPart, TextPart, content_fields
from castwell.app.core.tools.prompts import result_in_words
from castwell.models.chat.prompt import Message, joined


class JsonPart(History):
    type: Literal["input_json"]
    data: dict[str, Any] | Annotated[list[dict[str, Any]], limits.items(limits.VALUES)] = Field(
        description="Shown to the model as JSON."
    )

    @property
    def text(self) -> str:
        return msgspec.json.format(msgspec.json.encode(self.data), indent=0).decode()


_Readable = TextPart | JsonPart | RefusalPart
_NO_IMAGES = types_refused("put images in a message, or in a call's output", "input_image")
_Part = Annotated[_Readable, ByType(refused=_NO_IMAGES)]
Content = str | Annotated[list[_Part], limits.items(limits.MESSAGE_ITEMS)]
_AnyPart = Annotated[_Readable | ImagePart, ByType()]
_AnyContent = str | Annotated[list[_AnyPart], limits.items(limits.MESSAGE_ITEMS)]


class InputMessage(History):
    type: Literal["message"]
    role: Literal["system", "developer", "user", "assistant"] = Field(description="Who speaks.")
    content: _AnyContent = Field(description="A text, or its parts.")

    def said(self) -> Message:
        role = "system" if self.role == "developer" else self.role
        return {"role": role, **content_fields(self.content)}


class InputCall(History):
    type: Literal["function_call", "custom_tool_call"]
    name: str = Field(description="The function's name.")
    arguments: str = Field("", description="As a JSON text.")
    input: str = Field("", description="Instead of `arguments`.")

    def said(self) -> Message:
        text = f"I have called {self.name} with {self.arguments or self.input}."
        return {"role": "assistant", "content": text}


class InputResult(History):
    type: Literal["function_call_output", "custom_tool_call_output"]
    output: _AnyContent = Field(description="What the call returned.")

    def said(self) -> Message:
        result = {"role": "user", **content_fields(self.output)}
        return joined({"content": result_in_words("")}, result, separator="")


_Item = Annotated[InputMessage | InputCall | InputResult, ByType("message")]
Input = str | Annotated[list[_Item], limits.items(limits.MESSAGES, min_items=1)]


def messages_of(given: Input) -> list[Message]:
    """Neighbours with one role are joined, as many templates insist that the roles alternate."""
    if isinstance(given, str):
        return [{"role": "user", "content": given}]
    turns = groupby((item.said() for item in given), key=itemgetter("role"))
    return [joined(*messages, separator="\n") for _, messages in turns]
