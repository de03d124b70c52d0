"""A chat's messages, as OpenAI spells them."""

from base64 import b64encode
from collections.abc import Sequence
from itertools import groupby
from typing import Annotated, Any, Literal, Protocol, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    Field,
    ValidationInfo,
    model_validator,
)
from pydantic_core import from_json

from castwell.app.api import limits
from castwell.app.api.bodies import Body, ByType
from castwell.app.api.data_urls import decode_data_url
from castwell.app.api.parsing import counted
from castwell.app.core.requests import INPUT_KEY
from castwell.models.chat.prompt import MessageImage

_TEMPLATE_ROLES = {"developer": "system", "function": "tool"}
_SEND_TEXT = "send its text instead, or send the file to `/extract`"
_UNREAD_PARTS = {
    "file": _SEND_TEXT,
    "input_file": _SEND_TEXT,
    "input_audio": "no model here takes sound",
    "audio_url": "no model here takes sound",
    "input_video_reference": "send its frames as images",
    "video_url": "send its frames as images",
}


class TextPart(BaseModel):
    type: Literal["text", "input_text", "output_text"]
    text: str = Field(description="A piece of the content.")


class RefusalPart(BaseModel):
    type: Literal["refusal"]
    text: str = Field(alias="refusal", description="What the assistant said instead of an answer.")


def image_in_base64(url: str) -> str:
    """Only the worker parses it, as even a header may take long."""
    content, _ = decode_data_url(url, example="image/jpeg;base64,/9j/")
    if not content:
        raise ValueError("is empty")
    return b64encode(content).decode()


def _url_of(image_url: object) -> object:
    """Chat Completions puts the URL in an object, and Responses does not."""
    return image_url.get("url") if isinstance(image_url, dict) else image_url


class ImageUrl(BaseModel):
    url: str = Field(description="A `data:` URL of a JPEG, PNG, WebP or GIF file.")


class ImagePart(BaseModel):
    type: Literal["image_url", "input_image"]
    data: Annotated[
        str,
        BeforeValidator(_url_of, json_schema_input_type=str | ImageUrl),
        AfterValidator(image_in_base64),
    ] = Field(alias="image_url", description="A `data:` URL, alone or as an object's `url`.")


def _as_part(part: object) -> object:
    """vLLM takes a bare string for a part of text."""
    if isinstance(part, str):
        return {"type": "text", "text": part}
    return part


_Part = Annotated[
    TextPart | RefusalPart | ImagePart, ByType(refused=_UNREAD_PARTS), BeforeValidator(_as_part)
]
Content = str | Annotated[list[_Part], limits.items(limits.MESSAGE_ITEMS)]


class HasText(Protocol):
    @property
    def text(self) -> str: ...


def text_of(content: str | Sequence[HasText] | None) -> str:
    if isinstance(content, str):
        return content
    return "\n".join(part.text for part in content or ())


def content_fields(content: str | Sequence[HasText | ImagePart] | None) -> dict[str, Any]:
    """Return a message's `content`, and its `images` if it has any."""
    if isinstance(content, str):
        return {"content": content}
    text = ""
    images = []
    for _, group in groupby(content or (), key=lambda part: isinstance(part, ImagePart)):
        parts = list(group)
        text += text_of([part for part in parts if not isinstance(part, ImagePart)])
        for part in parts:
            if isinstance(part, ImagePart):
                images.append(MessageImage(data=part.data, offset=len(text)))
    if images:
        return {"content": text, "images": images}
    return {"content": text}


def _as_arguments(given: object, info: ValidationInfo) -> object:
    """Chat templates take only an object. A past call is shown as nearly as it can be."""
    value = given
    if isinstance(given, str):
        counted(given, info)
        value = _decoded(given)
    if value is None:
        return {}
    if isinstance(value, dict):
        return value
    return {INPUT_KEY: value}


def _decoded(arguments: str) -> object:
    """An object that was cut off keeps what it has. What is not JSON stays a text."""
    text = arguments.strip()
    if not text:
        return None
    try:
        return from_json(text, allow_partial="trailing-strings" if text[0] == "{" else False)
    except ValueError:
        return arguments


class CalledFunction(BaseModel):
    name: str = Field(description="The function's name.")
    arguments: Annotated[Any, BeforeValidator(_as_arguments)] = Field(
        default_factory=dict, description="As a JSON text, or an object."
    )


class CalledCustomTool(BaseModel):
    name: str = Field(description="The tool's name.")
    input: str | None = Field(None, description="The text that it was given.")

    def as_function(self) -> CalledFunction:
        return CalledFunction(name=self.name, arguments={INPUT_KEY: self.input or ""})


class PastCall(BaseModel):
    id: str | None = Field(default=None, description="Its result's `tool_call_id`.")
    function: CalledFunction | None = Field(default=None, description="If a function was called.")
    custom: CalledCustomTool | None = Field(default=None, description="If a custom tool was.")

    @model_validator(mode="after")
    def _names_a_tool(self) -> Self:
        if self.function is None and self.custom is None:
            raise ValueError("a call needs `function` or `custom`")
        return self

    def for_template(self) -> dict[str, Any]:
        function = self.function
        if function is None and self.custom:
            function = self.custom.as_function()
        return {"type": "function", "id": self.id or "", "function": dict(function or ())}


class Message(BaseModel):
    """Clients echo whole replies back, so other fields are ignored."""

    role: Literal["system", "developer", "user", "assistant", "tool", "function"] = Field(
        description="Who speaks."
    )
    content: Content | None = Field(
        default=None, description="A text, or parts of text and images."
    )
    refusal: str | None = Field(default=None, description="Stands for an empty `content`.")
    tool_calls: Annotated[list[PastCall], limits.items(limits.MESSAGE_ITEMS)] | None = Field(
        default=None, description="The calls that the assistant made."
    )
    function_call: CalledFunction | None = Field(
        default=None, description="A call, as OpenAI used to spell it."
    )
    tool_call_id: str | None = Field(default=None, description="The call whose result this is.")
    reasoning: str | None = Field(default=None, description="What the assistant thought first.")
    reasoning_content: str | None = Field(default=None, description="The same as `reasoning`.")

    def for_template(self) -> dict[str, Any]:
        role = _TEMPLATE_ROLES.get(self.role, self.role)
        message: dict[str, Any] = {"role": role, **content_fields(self.content or self.refusal)}
        calls = self.tool_calls
        if self.function_call and not calls:
            calls = [PastCall(function=self.function_call)]
        if calls:
            message["tool_calls"] = [call.for_template() for call in calls]
        reasoning = self.reasoning or self.reasoning_content
        if reasoning:  # Qwen3 reads it again after a tool's result
            message["reasoning_content"] = reasoning
        if self.tool_call_id:
            message["tool_call_id"] = self.tool_call_id
        return message


Messages = Annotated[list[Message], limits.items(limits.MESSAGES, min_items=1)]


class PrefillFields(Body):
    continue_final_message: bool | None = Field(
        None, description="Write the rest of the last message, which is the assistant's."
    )
    add_generation_prompt: bool | None = Field(
        None, description="False means the same as `continue_final_message`."
    )

    @model_validator(mode="after")
    def _asks_for_one_thing(self) -> Self:
        if self.continue_final_message and self.add_generation_prompt:
            raise ValueError("give `continue_final_message` or `add_generation_prompt`, not both")
        return self

    @property
    def continues_last_message(self) -> bool:
        return bool(self.continue_final_message) or self.add_generation_prompt is False
