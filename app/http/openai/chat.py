"""`/v1/chat/completions`."""

from dataclasses import replace
from typing import Annotated, Any, Literal

from litestar import Response, post
from pydantic import Field

from castwell.app.api import limits
from castwell.app.api.bodies import Body
from castwell.app.api.fields import MAX_INTEGER
from castwell.app.api.messages import Messages
from castwell.app.api.replies import Json
from castwell.app.core.events import Answer, ArgumentsDelta, Event, ReasoningDelta, ToolCall
from castwell.app.core.requests import Request, ToolChoice
from castwell.app.core.settings import Settings
from castwell.app.http.openai.choices import encoded, respond
from castwell.app.http.openai.fields import Function, OpenAiFields, call_tools
from castwell.app.http.openai.replies import ChatReply, responses_with
from castwell.app.http.requests import HttpRequest
from castwell.models.protocol import Delta, Report, TokenScore


class Tool(Body):
    type: Literal["function"] = "function"
    function: Function


class ChatRequest(OpenAiFields):
    messages: Messages = Field(description="A conversation.")
    max_completion_tokens: int | None = Field(
        None, ge=1, le=MAX_INTEGER, description="The same as `max_tokens`."
    )
    logprobs: bool | None = Field(None, description="Give each token's log-probability.")
    top_logprobs: int | None = Field(
        None, ge=0, le=20, description="How many alternatives to give for each token."
    )
    tools: Annotated[list[Tool], limits.items(limits.TOOLS)] | None = Field(
        None, description="Functions that the model may call."
    )
    tool_choice: ToolChoice | Tool | None = Field(
        None, description="Whether a tool must be called, or which."
    )
    parallel_tool_calls: bool | None = Field(
        None, description="Whether one answer may have several calls."
    )

    def to_request(self, settings: Settings) -> Request:
        self.max_tokens = self.max_completion_tokens or self.max_tokens
        functions = [tool.function for tool in self.tools or ()]
        choice = self.tool_choice
        calling = call_tools(
            functions,
            choice.function if isinstance(choice, Tool) else choice,
            self.parallel_tool_calls,
            self.allows_extra_keys(settings),
        )
        logprobs = (self.top_logprobs or 0) if self.logprobs else None
        request = self.openai_request([self.chat_prompt(self.messages)], settings)
        return replace(request, method=calling, report=Report(bool(self.stream), logprobs))


class _MessageWriter:
    reply_object = "chat.completion"
    chunk_object = "chat.completion.chunk"

    def __init__(self) -> None:
        self._has_begun = False
        self._call_index = -1

    def whole(self, answer: Answer) -> Json:
        message: Json = {"role": "assistant", "content": answer.done.text, "refusal": None}
        if answer.reasoning is not None:
            message |= _reasoning(answer.reasoning)
        if answer.calls:
            message["content"] = answer.done.text or None
            message["tool_calls"] = [_call(call, call.arguments) for call in answer.calls]
        return {"message": message, "logprobs": _logprobs(answer.done.scores)}

    def chunk(self, event: Event) -> Json:
        delta: Json = {}
        if not self._has_begun:
            self._has_begun = True
            delta["role"] = "assistant"
        logprobs = None
        match event:
            case Delta():
                delta["content"] = event.text
                logprobs = _logprobs(event.scores)
            case ReasoningDelta():
                delta |= _reasoning(event.text)
            case ToolCall():
                self._call_index += 1
                delta["tool_calls"] = [{"index": self._call_index, **_call(event, "")}]
            case ArgumentsDelta():
                function = {"arguments": event.text}
                delta["tool_calls"] = [{"index": self._call_index, "function": function}]
        return {"delta": delta, "logprobs": logprobs}


def _call(call: ToolCall, arguments: str) -> Json:
    function = {"name": call.name, "arguments": arguments}
    return {"id": call.id, "type": "function", "function": function}


def _reasoning(text: str) -> Json:
    """vLLM's name for it, and SGLang's."""
    return {"reasoning": text, "reasoning_content": text}


def _logprobs(scores: list[TokenScore]) -> Json | None:
    if not scores:
        return None
    content = []
    for score in scores:
        entry = _logprob(score.data, score.logprob)
        entry["top_logprobs"] = [_logprob(data, logprob) for data, logprob in score.alternatives]
        content.append(encoded(entry))
    return {"content": content}


def _logprob(data: bytes, logprob: float) -> Json:
    return {"token": data.decode(errors="replace"), "logprob": logprob, "bytes": list(data)}


@post("/v1/chat/completions", status_code=200, responses=responses_with(ChatReply))
async def chat_completions(request: HttpRequest, data: ChatRequest) -> Response[Any]:
    """Complete a chat, with a constraint, with tools, or freely."""
    return await respond(request, data.to_request, _MessageWriter, data.stream_options)
