"""Writes the core's answer as Anthropic's message, whole or as a stream's events."""

import uuid
from collections.abc import Iterator
from typing import Any, Literal

import msgspec
from pydantic import BaseModel, Field

from castwell.app.api.replies import Json
from castwell.app.core.events import Answer, ArgumentsDelta, Event, ReasoningDelta, ToolCall
from castwell.app.http.anthropic.blocks import SIGNATURE
from castwell.models.protocol import Delta


class MessageReply(BaseModel):
    # For OpenAPI. `MessageWriter` writes the real one.
    model: str = Field(description="The served model's name, or the adapter's.")
    content: list[dict[str, Any]] = Field(description="Any thinking, the text, and any calls.")
    stop_reason: Literal["end_turn", "max_tokens", "stop_sequence", "tool_use"] = Field(
        description="Why it ended."
    )
    stop_sequence: str | None = Field(description="The one that ended it, if any.")
    usage: dict[str, Any] = Field(description="Counts of tokens, under Anthropic's names.")
    closed: list[str] = Field([], description="JSON Pointers of values cut short or filled in.")
    ambiguous: list[str] = Field([], description="JSON Pointers of values with two readings.")


class MessageWriter:
    def __init__(self, model_name: str, shows_thinking: bool) -> None:
        self._head = {
            "id": f"msg_{uuid.uuid4().hex}",
            "type": "message",
            "role": "assistant",
            "model": model_name,
        }
        self._shows_thinking = shows_thinking
        self._has_begun = False
        self._index = -1  # of the stream's latest block
        self._open_type: str | None = None  # that block's
        self._thoughts: list[str] = []

    def whole(self, answer: Answer) -> Json:
        content = []
        if answer.reasoning:
            shown = self._shown(answer.reasoning)
            content.append(_thinking(shown, self._signature(answer.reasoning)))
        if answer.done.text or not answer.calls:
            content.append(_text(answer.done.text))
        content += [_tool_use(call, msgspec.Raw(call.arguments)) for call in answer.calls]
        return {**self._head, "content": content, **_ending(answer), "usage": _usage(answer)}

    def events(self, event: Event) -> Iterator[Json]:
        """Yield the stream's events that stand for one of the core's."""
        if not self._has_begun:  # only now, so that an early refusal is still an HTTP error
            self._has_begun = True
            yield self._message_start()
        match event:
            case ReasoningDelta(text) if text:
                yield from self._continue_block(_thinking("", ""))
                self._thoughts.append(text)
                if self._shows_thinking:
                    yield self._delta("thinking_delta", thinking=text)
            case Delta(text=text) if text:
                yield from self._continue_block(_text(""))
                yield self._delta("text_delta", text=text)
            case ToolCall():
                yield from self._start_block(_tool_use(event, {}))
            case ArgumentsDelta(text):
                yield self._delta("input_json_delta", partial_json=text)
            case Answer():
                if not (event.done.text or event.calls):
                    yield from self._start_block(_text(""))
                yield from self._stop_block()
                yield {"type": "message_delta", "delta": _ending(event), "usage": _usage(event)}
                yield {"type": "message_stop"}

    def _shown(self, thought: str) -> str:
        return thought if self._shows_thinking else ""

    def _signature(self, thought: str) -> str:
        """It is never empty, as some clients would then drop the block from the history."""
        return SIGNATURE if self._shows_thinking else SIGNATURE + thought

    def _message_start(self) -> Json:
        usage = {"input_tokens": 0, "output_tokens": 0}  # `message_delta` has the counts
        empty: Json = {"content": [], "stop_reason": None, "stop_sequence": None, "usage": usage}
        return {"type": "message_start", "message": self._head | empty}

    def _continue_block(self, empty_block: Json) -> Iterator[Json]:
        if self._open_type != empty_block["type"]:
            yield from self._start_block(empty_block)

    def _start_block(self, empty_block: Json) -> Iterator[Json]:
        yield from self._stop_block()
        self._index += 1
        self._open_type = empty_block["type"]
        yield {"type": "content_block_start", "index": self._index, "content_block": empty_block}

    def _stop_block(self) -> Iterator[Json]:
        if self._open_type == "thinking":
            yield self._delta("signature_delta", signature=self._signature("".join(self._thoughts)))
        if self._open_type:
            yield {"type": "content_block_stop", "index": self._index}

    def _delta(self, kind: str, **fields: str) -> Json:
        delta = {"type": kind, **fields}
        return {"type": "content_block_delta", "index": self._index, "delta": delta}


def _thinking(thinking: str, signature: str) -> Json:
    return {"type": "thinking", "thinking": thinking, "signature": signature}


def _text(text: str) -> Json:
    return {"type": "text", "text": text}


def _tool_use(call: ToolCall, arguments: object) -> Json:
    return {"type": "tool_use", "id": call.id, "name": call.name, "input": arguments}


def _ending(answer: Answer) -> Json:
    ending: Json = {"stop_reason": "end_turn", "stop_sequence": None}
    if answer.done.finish_reason == "length":
        ending["stop_reason"] = "max_tokens"
    elif answer.calls:
        ending["stop_reason"] = "tool_use"
    elif isinstance(answer.stop_reason, str):
        ending = {"stop_reason": "stop_sequence", "stop_sequence": answer.stop_reason}
    if answer.done.closed:
        ending["closed"] = answer.done.closed
    if answer.done.ambiguous:
        ending["ambiguous"] = answer.done.ambiguous
    return ending


def _usage(answer: Answer) -> Json:
    """Unlike OpenAI's, Anthropic's `input_tokens` leaves out those that were cached."""
    usage = answer.done.usage
    return {
        "input_tokens": usage.prompt_tokens - usage.cached_tokens,
        "cache_read_input_tokens": usage.cached_tokens,
        "cache_creation_input_tokens": 0,
        "output_tokens": usage.completion_tokens,
        "output_tokens_details": {"thinking_tokens": answer.reasoning_tokens},
    }
