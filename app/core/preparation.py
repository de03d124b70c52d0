"""Turns a request into the prompts that the model reads and a way to write each answer."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import msgspec

from castwell.app.core.choices import ChoiceScorer
from castwell.app.core.events import Events
from castwell.app.core.requests import CallTools, Request, ScoreChoices, Validate
from castwell.app.core.tool_prompts import show_tools
from castwell.app.core.tools import ToolCaller
from castwell.app.core.validation import answer_validated
from castwell.app.core.writer import AnswerWriter
from castwell.models.chat.format import ChatFormat
from castwell.models.chat.prompt import ChatPrompt, Prompt


class Prepared(NamedTuple):
    request: Request
    prompts: list[Prompt]
    write: Callable[[AnswerWriter], Events]
    useful_places: int = 1  # in the queue, if it can use more than one for each answer


def prepare(request: Request, chat_format: ChatFormat) -> Prepared:
    prompts = [_complete_prompt(prompt, request, chat_format) for prompt in request.prompts]
    method = request.method
    if isinstance(method, CallTools) and method.tools and method.choice != "none":
        return Prepared(request, prompts, ToolCaller(method, chat_format).answer)
    if isinstance(method, ScoreChoices):
        scorer = ChoiceScorer(method.choices, request.sampling)
        return Prepared(request, prompts, scorer.answer, len(scorer.choices))
    if isinstance(method, Validate):
        return Prepared(request, prompts, partial(answer_validated, method))
    return Prepared(request, prompts, AnswerWriter.answer)


def _complete_prompt(prompt: Prompt, request: Request, chat_format: ChatFormat) -> Prompt:
    if not isinstance(prompt, ChatPrompt):
        return prompt
    if request.describe_schema and request.constraint and request.constraint.kind == "json":
        prompt = _show_schema(prompt, request.constraint.source)
    if isinstance(request.method, CallTools):
        prompt = show_tools(prompt, request.method, chat_format)
    return prompt


def _show_schema(prompt: ChatPrompt, source: str) -> ChatPrompt:
    try:
        schema = msgspec.json.format(source, indent=0)
    except msgspec.DecodeError, RecursionError:  # compiling will say what is wrong with it
        return prompt
    return prompt.with_instruction(f"Answer in JSON that matches this schema:\n{schema}")
