"""Turns a request into the prompts that the model reads and a way to write each answer."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from castwell.app.core.choices import ChoiceScorer, choices_to_score
from castwell.app.core.decisions import decide
from castwell.app.core.errors import ServiceError
from castwell.app.core.events import Events
from castwell.app.core.extraction.extractor import Extractor
from castwell.app.core.extraction.taught import as_extraction, fitting_tuning
from castwell.app.core.learning.tuning import Tuning
from castwell.app.core.model import Model
from castwell.app.core.outline import outline
from castwell.app.core.prefill import with_begun_answer
from castwell.app.core.requests import CallTools, Decide, Extract, Request, Validate
from castwell.app.core.scoring import USEFUL_PLACES
from castwell.app.core.tools.calling import ToolCaller
from castwell.app.core.tools.content import answer_without_calls
from castwell.app.core.tools.prompts import count_past_calls, show_tools
from castwell.app.core.validation import answer_validated
from castwell.app.core.writer import AnswerWriter
from castwell.models.chat.prompt import ChatPrompt, Prompt

# Any system message displaces the one that a template has by default.
_ROLE = "You are a careful assistant, and you answer exactly what is asked."
_MAX_IMAGES = 16
_OUTLINE_CHARACTERS_PER_TOKEN = 2  # of the context, of which an outline then takes about half


class Prepared(NamedTuple):
    request: Request
    prompts: list[Prompt]
    write: Callable[[AnswerWriter], Events]
    useful_places: int = 1  # in the queue, if it can use more than one for each answer


def prepare(request: Request, model: Model) -> Prepared:
    request = _checked(request, model)
    method = request.method
    tuning = fitting_tuning(request, model)
    if isinstance(method, Extract):
        return _prepare_extraction(request, method, model, tuning)
    taught = as_extraction(request, tuning)
    if taught:
        prepared_extraction = _prepare_extraction(*taught, model, tuning)
        if isinstance(method, Validate):
            write = partial(answer_validated, method, prepared_extraction.write)
            return prepared_extraction._replace(write=write)
        return prepared_extraction

    prompts = [_complete_prompt(prompt, request, model) for prompt in request.prompts]
    prepared = partial(Prepared, request, prompts)
    if isinstance(method, Validate):
        return prepared(partial(answer_validated, method, AnswerWriter.answer))
    if isinstance(method, Decide):
        return prepared(partial(decide, method, model.priors), USEFUL_PLACES)
    if isinstance(method, CallTools) and method.callable_tools():
        caller = ToolCaller(request, method, model.chat_format, model.priors)
        return prepared(caller.answer, caller.useful_places)
    choices = choices_to_score(request)
    if choices:
        scorer = ChoiceScorer(choices, model.priors)
        return prepared(scorer.answer, min(len(choices), USEFUL_PLACES))
    if isinstance(method, CallTools) and (method.tools or count_past_calls(request.prompts[0])):
        return prepared(partial(answer_without_calls, method))
    return prepared(AnswerWriter.answer)


def shown_prompt(request: Request, model: Model) -> Prompt:
    """Return the first prompt with what the server adds: a schema's outline, and the tools."""
    request = _checked(request, model)
    return _complete_prompt(request.prompts[0], request, model)


def _checked(request: Request, model: Model) -> Request:
    _check_images(request, model)
    if isinstance(request.method, CallTools):
        _check_tools(request.method)
    max_tokens = request.budget.max_tokens
    if max_tokens is not None and request.stopping.min_new_tokens > max_tokens:
        message = f"`min_tokens` is more than `max_tokens`, which is {max_tokens:,}"
        raise ServiceError("invalid_request", message, "min_tokens")
    return with_begun_answer(request, model.chat_format)


def _check_images(request: Request, model: Model) -> None:
    count = sum(len(prompt.images()) for prompt in request.prompts)
    if count and not model.takes_images:
        raise ServiceError("invalid_request", model.why_no_images, "messages")
    if count > _MAX_IMAGES:
        message = f"the messages have {count:,} images, and the limit is {_MAX_IMAGES}"
        raise ServiceError("invalid_request", message, "messages")


def _check_tools(calling: CallTools) -> None:
    names = set()
    for tool in calling.tools:
        if tool.name in names:
            raise ServiceError("invalid_request", f"two tools are named `{tool.name}`", "tools")
        names.add(tool.name)
    for name in (calling.forced_name, *sorted(calling.allowed_names or ())):
        if name is not None and name not in names:
            message = f"`tool_choice` names `{name}`, which is not in `tools`"
            raise ServiceError("invalid_request", message, "tool_choice")
    if calling.choice == "required" and not calling.callable_tools():
        message = "`tool_choice` asks for a call, but there is no tool to call"
        raise ServiceError("invalid_request", message, "tool_choice")


def _complete_prompt(prompt: Prompt, request: Request, model: Model) -> Prompt:
    if not isinstance(prompt, ChatPrompt):
        return prompt
    constraint = request.constraint
    if request.describe_schema and constraint and constraint.kind == "json":
        prompt = _show_schema(prompt, constraint.source, model.max_model_len)
    if isinstance(request.method, CallTools):
        prompt = show_tools(prompt, request.method, model.chat_format)
    return prompt


def _prepare_extraction(
    request: Request, method: Extract, model: Model, tuning: Tuning | None
) -> Prepared:
    (prompt,) = request.prompts
    if not isinstance(prompt, ChatPrompt):
        raise TypeError("an extraction needs a chat")
    extractor = Extractor(method, request, model, tuning)
    if tuning:
        prompt = prompt.with_instruction(method.instruction or tuning.instruction)
        request = dataclasses.replace(request, max_reasoning_tokens=0)
    elif request.describe_schema:  # the outline has the instruction
        prompt = _show_schema(prompt, extractor.shown_schema, model.max_model_len)
    else:
        prompt = prompt.with_instruction(extractor.instruction or _ROLE)
    return Prepared(request, [prompt], extractor.answer, extractor.useful_places)


def _show_schema(prompt: ChatPrompt, source: str, max_model_len: int) -> ChatPrompt:
    fields = outline(source, _OUTLINE_CHARACTERS_PER_TOKEN * max_model_len)
    if fields is None:
        return prompt
    if not any(message["role"] == "system" for message in prompt.messages):
        prompt = replace(prompt, instructions=(_ROLE, *prompt.instructions))
    return prompt.with_instruction(fields)
