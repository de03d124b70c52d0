"""The replies of OpenAI's routes, for OpenAPI. The routes write theirs as plain dicts."""

from typing import Any, Literal

from litestar.openapi import ResponseSpec
from pydantic import BaseModel, Field

from castwell.app.http.errors import ERROR_RESPONSES


class _Extras(BaseModel):
    closed: list[str] = Field([], description="JSON Pointers of values cut short or filled in.")
    ambiguous: list[str] = Field([], description="JSON Pointers of values with two readings.")
    confidence: dict[str, float] = Field({}, description="By JSON Pointer, if asked for.")
    probabilities: dict[str, float] = Field({}, description="By choice, if they were scored.")
    stop_reason: str | int | None = Field(None, description="The stop string or token, if any.")


class _Choice(_Extras):
    index: int = Field(description="Counts the answers to all prompts, from 0.")
    finish_reason: Literal["stop", "length", "tool_calls"] = Field(description="Why it ended.")
    logprobs: dict[str, Any] | None = Field(description="If they were asked for.")


class ChatChoice(_Choice):
    message: dict[str, Any] = Field(
        description="The assistant's `content`, with any `tool_calls` and `reasoning`."
    )


class CompletionChoice(_Choice):
    text: str = Field(description="What follows the prompt.")


class _Reply(BaseModel):
    model: str = Field(description="The served model's name, or the adapter's.")
    usage: dict[str, Any] = Field(description="Counts of tokens, under OpenAI's names.")


class ChatReply(_Reply):
    choices: list[ChatChoice] = Field(description="One for each answer.")


class CompletionReply(_Reply):
    choices: list[CompletionChoice] = Field(description="One for each answer.")


class ResponsesReply(_Reply, _Extras):
    status: Literal["completed", "incomplete"] = Field(description="Whether the budget sufficed.")
    output: list[dict[str, Any]] = Field(description="Any reasoning, a message, and any calls.")


class DecisionsReply(_Reply):
    answers: list[dict[str, Any]] = Field(description="One for each question, in their order.")


def responses_with(reply: type[BaseModel]) -> dict[int, ResponseSpec]:
    success = ResponseSpec(reply, generate_examples=False, description="As OpenAI's API answers.")
    return {200: success, **ERROR_RESPONSES}
