"""`/v1/chat/completions`."""

from dataclasses import replace
from typing import Any, ClassVar

from litestar import Response, post
from pydantic import Field

from castwell.app.api.fields import AnswerBudget
from castwell.app.api.foreign import Foreign
from castwell.app.api.messages import Messages, PrefillFields
from castwell.app.api.replies import Json
from castwell.app.core.events import Answer, ArgumentsDelta, Event, ReasoningDelta, ToolCall
from castwell.app.core.requests import Request
from castwell.app.core.settings import Settings
from castwell.app.http.openai.chat_tools import ChatToolFields
from castwell.app.http.openai.choices import respond
from castwell.app.http.openai.fields import OpenAiFields
from castwell.app.http.openai.foreign import CHAT
from castwell.app.http.openai.replies import ChatReply, responses_with
from castwell.app.http.openai.reports import logprobs_of
from castwell.app.http.requests import HttpRequest
from castwell.models.protocol import Delta, TokenScore


class ChatRequest(ChatToolFields, PrefillFields, OpenAiFields):
    foreign: ClassVar[Foreign] = CHAT

    messages: Messages = Field(description="A conversation.")
    max_completion_tokens: AnswerBudget = Field(None, description="The same as `max_tokens`.")
    logprobs: bool = Field(False, description="Give each token's log-probability.")
    top_logprobs: int = Field(
        0, ge=0, le=20, description="How many alternatives to give for each token."
    )

    def to_request(self, settings: Settings) -> Request:
        self.max_tokens = self.max_completion_tokens or self.max_tokens
        logprobs = self.top_logprobs if self.logprobs else None
        return replace(
            self.openai_request([self.chat_prompt(self.messages)], logprobs, settings),
            method=self.calling(self.allows_extra_keys(settings)),
            continues_last_message=self.continues_last_message,
        )


class _MessageWriter:
    reply_object = "chat.completion"
    chunk_object = "chat.completion.chunk"

    def __init__(self) -> None:
        self._has_begun = False
        self._calls: list[ToolCall] = []

    def whole(self, answer: Answer) -> Json:
        message: Json = {"role": "assistant", "content": answer.done.text, "refusal": None}
        if answer.reasoning is not None:
            message |= _reasoning(answer.reasoning)
        if answer.calls:
            message["content"] = answer.done.text or None
            message["tool_calls"] = list(map(_whole_call, answer.calls))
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
                self._calls.append(event)
                delta["tool_calls"] = [{"index": len(self._calls) - 1, **_call_start(event)}]
            case ArgumentsDelta():
                more = _call_text(self._calls[-1], event.text)
                delta["tool_calls"] = [{"index": len(self._calls) - 1, **more}]
        return {"delta": delta, "logprobs": logprobs}


def _whole_call(call: ToolCall) -> Json:
    kind = "custom" if call.is_custom else "function"
    return {"id": call.id, "type": kind, **_call_text(call, call.arguments, name=call.name)}


def _call_start(call: ToolCall) -> Json:
    start = {"id": call.id, **_call_text(call, "", name=call.name)}
    if not call.is_custom:  # the SDK's type for a chunk allows no other
        start["type"] = "function"
    return start


def _call_text(call: ToolCall, text: str, **fields: str) -> Json:
    if call.is_custom:
        return {"custom": {**fields, "input": text}}
    return {"function": {**fields, "arguments": text}}


def _reasoning(text: str) -> Json:
    """vLLM's name for it, and SGLang's."""
    return {"reasoning": text, "reasoning_content": text}


def _logprobs(scores: list[TokenScore]) -> Json | None:
    return {"content": logprobs_of(scores)} if scores else None


@post("/v1/chat/completions", status_code=200, responses=responses_with(ChatReply))
async def chat_completions(request: HttpRequest, data: ChatRequest) -> Response[Any]:
    """Complete a chat, with a constraint, with tools, or freely."""
    return await respond(request, data, _MessageWriter)
