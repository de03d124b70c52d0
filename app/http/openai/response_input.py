"""The items of `/v1/responses`, and the chat's messages that they make."""

from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field

from castwell.app.api import limits
from castwell.app.api.bodies import ByType, History, types_refused
from castwell.app.api.messages import (
    CalledCustomTool,
    CalledFunction,
    Content,
    Message,
    PastCall,
    text_of,
)
from castwell.app.http.openai.response_tools import full_name
from castwell.app.http.openai.tools import NO_HOSTED_TOOLS

_REFUSED_ITEMS = (
    types_refused(
        "nothing is stored; send `store: false`, so that your client sends whole items",
        "item_reference",
    )
    | types_refused("nothing is compacted; send the items", "compaction compaction_trigger")
    | types_refused(
        "send such settings as the request's own fields",
        "additional_tools configuration_update reasoning_deadline current_time_reminder",
    )
    | types_refused(
        NO_HOSTED_TOOLS,
        "apply_patch_call apply_patch_call_output clock_call clock_call_output "
        "code_interpreter_call computer_call computer_call_output file_search_call "
        "image_generation_call local_shell_call local_shell_call_output mcp_approval_request "
        "mcp_approval_response mcp_call mcp_list_tools program program_output shell_call "
        "shell_call_output tool_search_call tool_search_output video_metadata_call "
        "video_metadata_call_output video_read_call video_read_call_output web_search_call",
    )
)


class MessageItem(Message):
    type: Literal["message"]


class _CallItem(History):
    call_id: str | None = Field(None, description="Joins a call and its result.")
    namespace: str | None = Field(None, description="That of the tool, if it is in one.")


class FunctionCallItem(_CallItem, CalledFunction):
    type: Literal["function_call"]

    def call(self) -> PastCall:
        name = full_name(self.namespace, self.name)
        function = CalledFunction(name=name, arguments=self.arguments)
        return PastCall(id=self.call_id, function=function)


class CustomCallItem(_CallItem, CalledCustomTool):
    type: Literal["custom_tool_call"]

    def call(self) -> PastCall:
        custom = CalledCustomTool(name=full_name(self.namespace, self.name), input=self.input)
        return PastCall(id=self.call_id, custom=custom)


class OutputItem(History):
    type: Literal["function_call_output", "custom_tool_call_output"]
    call_id: str | None = Field(None, description="Joins a call and its result.")
    output: Content = Field("", description="What the call returned.")


class ReasoningText(History):
    text: str = Field(description="A piece of the reasoning.")


_Thoughts = Annotated[list[ReasoningText], limits.items(limits.MESSAGE_ITEMS)]


class ReasoningItem(History):
    """Some chat templates show it again after a tool's result."""

    type: Literal["reasoning"]
    content: _Thoughts = Field([], description="What the assistant thought before its next item.")
    summary: _Thoughts = Field([], description="Stands for an empty `content`.")


def _with_reference_type(item: Any) -> Any:
    """A reference may be just an id."""
    if isinstance(item, dict) and "id" in item and not (item.get("type") or item.get("role")):
        return {"type": "item_reference"}
    return item


Item = Annotated[
    MessageItem | FunctionCallItem | CustomCallItem | OutputItem | ReasoningItem,
    ByType("message", _REFUSED_ITEMS),
    BeforeValidator(_with_reference_type),
]


def messages_of(items: list[Item]) -> list[Message]:
    messages: list[Message] = []
    reasoning = ""
    for item in items:
        if isinstance(item, ReasoningItem):
            reasoning = text_of(item.content or item.summary)
            continue
        if isinstance(item, MessageItem):
            messages.append(item)
        elif isinstance(item, OutputItem):
            messages.append(Message(role="tool", content=item.output, tool_call_id=item.call_id))
        else:
            _add_call(messages, item.call())
        if reasoning and messages[-1].role == "assistant":
            messages[-1].reasoning = reasoning
        reasoning = ""
    return messages


def _add_call(messages: list[Message], call: PastCall) -> None:
    """In a chat, a call is part of an assistant's message."""
    if not messages or messages[-1].role != "assistant":
        messages.append(Message(role="assistant"))
    message = messages[-1]
    if message.tool_calls is None:
        message.tool_calls = []
    message.tool_calls.append(call)
