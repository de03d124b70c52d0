"""Makes the caller's last message the beginning of the answer."""

import dataclasses

from msgspec.structs import replace

from castwell.app.core.errors import ServiceError
from castwell.app.core.requests import CallTools, Request
from castwell.models.chat.format import ChatFormat
from castwell.models.chat.history import REASONING_KEY
from castwell.models.chat.prompt import BegunAnswer, ChatPrompt, Message, Prompt


def with_begun_answer(request: Request, chat_format: ChatFormat) -> Request:
    if not request.continues_last_message:
        return request
    prompts: list[Prompt] = [_continued(prompt, chat_format) for prompt in request.prompts]
    has_text = any(prompt.begun_text for prompt in prompts)
    if has_text and request.score:
        message = "`score` takes whole choices, so it does not go with a message to continue"
        raise ServiceError("invalid_request", message, "score")
    must_call = isinstance(request.method, CallTools) and request.method.choice == "required"
    if has_text and must_call and chat_format.tool_format and chat_format.tool_format.headers:
        message = "this model cannot call a tool in a message that has begun with text"
        raise ServiceError("invalid_request", message, "tool_choice")
    return dataclasses.replace(request, prompts=prompts, continues_last_message=False)


def _continued(prompt: Prompt, chat_format: ChatFormat) -> ChatPrompt:
    if not isinstance(prompt, ChatPrompt):
        raise TypeError("only a chat has a last message")
    *earlier, last = prompt.messages
    if last["role"] != "assistant" or not earlier:
        message = "only a last message that is the assistant's, after others, can be continued"
        raise ServiceError("invalid_request", message, "messages")
    if "tool_calls" in last or "images" in last:
        message = "a message with tool calls or images cannot be continued"
        raise ServiceError("invalid_request", message, "messages")
    return replace(prompt, messages=earlier, begun=_begun_answer(last, chat_format))


def _begun_answer(message: Message, chat_format: ChatFormat) -> BegunAnswer | None:
    """A thought may be in the message's own field for it, or in the model's tags."""
    text: str = message["content"]
    thought = ""
    if chat_format.may_reason:
        reasoning = chat_format.reasoning
        thought = message.get(REASONING_KEY, "")
        tag = reasoning.opening.strip()
        if text.lstrip().startswith(tag):
            thought, end, after = text.partition(tag)[2].partition(reasoning.end)
            return BegunAnswer(after.lstrip(), thought.lstrip(), is_thinking=not end)
    if not (text or thought):
        return None
    return BegunAnswer(text, thought, is_thinking=not text)
