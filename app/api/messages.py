"""A chat's messages, as OpenAI spells them."""

from base64 import b64encode
from collections.abc import Sequence
from itertools import groupby
from typing import Annotated, Any, Literal, Protocol

from pydantic import AfterValidator, BaseModel, BeforeValidator, Field, Json

from castwell.app.api import limits
from castwell.app.api.data_urls import decode_data_url
from castwell.app.api.parsing import counted
from castwell.models.chat.prompt import MessageImage


class TextPart(BaseModel):
    type: Literal["text", "input_text", "output_text"]
    text: str = Field(description="A piece of the content.")


def _image_in_base64(url: str) -> str:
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
        AfterValidator(_image_in_base64),
    ] = Field(alias="image_url", description="A `data:` URL, alone or as an object's `url`.")


_Part = Annotated[TextPart | ImagePart, Field(discriminator="type")]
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


class CalledFunction(BaseModel):
    name: str = Field(description="The function's name.")
    arguments: Annotated[Json[Any], BeforeValidator(counted)] = Field(description="As a JSON text.")


class PastCall(BaseModel):
    id: str = Field("", description="Its result's `tool_call_id`.")
    function: CalledFunction


class Message(BaseModel):
    role: Literal["system", "developer", "user", "assistant", "tool"] = Field(
        description="Who speaks."
    )
    content: Content | None = Field(
        default=None, description="A text, or parts of text and images."
    )
    tool_calls: Annotated[list[PastCall], limits.items(limits.MESSAGE_ITEMS)] | None = Field(
        default=None, description="The calls that the assistant made."
    )
    tool_call_id: str | None = Field(default=None, description="The call whose result this is.")
    reasoning: str | None = Field(default=None, description="What the assistant thought first.")
    reasoning_content: str | None = Field(default=None, description="The same as `reasoning`.")

    def for_template(self) -> dict[str, Any]:
        role = "system" if self.role == "developer" else self.role
        message: dict[str, Any] = {"role": role, **content_fields(self.content)}
        if self.tool_calls:
            calls = [{"type": "function", **call.model_dump()} for call in self.tool_calls]
            message["tool_calls"] = calls
        reasoning = self.reasoning or self.reasoning_content
        if reasoning:  # Qwen3 reads it again after a tool's result
            message["reasoning_content"] = reasoning
        if self.tool_call_id:
            message["tool_call_id"] = self.tool_call_id
        return message


Messages = Annotated[list[Message], limits.items(limits.MESSAGES, min_items=1)]
