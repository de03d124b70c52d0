"""A chat's messages, as OpenAI spells them."""

from collections.abc import Sequence
from typing import Annotated, Any, Literal, Protocol

from pydantic import BaseModel, BeforeValidator, Field, Json

from castwell.app.api import limits
from castwell.app.api.parsing import counted


class TextPart(BaseModel):
    type: Literal["text", "input_text", "output_text"]
    text: str = Field(description="A piece of the content.")


Content = str | Annotated[list[TextPart], limits.items(limits.MESSAGE_ITEMS)]


class HasText(Protocol):
    @property
    def text(self) -> str: ...


def text_of(content: str | Sequence[HasText] | None) -> str:
    if isinstance(content, str):
        return content
    return "\n".join(part.text for part in content or ())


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
    content: Content | None = Field(default=None, description="A text, or its parts.")
    tool_calls: Annotated[list[PastCall], limits.items(limits.MESSAGE_ITEMS)] | None = Field(
        default=None, description="The calls that the assistant made."
    )
    tool_call_id: str | None = Field(default=None, description="The call whose result this is.")
    reasoning: str | None = Field(default=None, description="What the assistant thought first.")
    reasoning_content: str | None = Field(default=None, description="The same as `reasoning`.")

    def for_template(self) -> dict[str, Any]:
        role = "system" if self.role == "developer" else self.role
        message: dict[str, Any] = {"role": role, "content": text_of(self.content)}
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
