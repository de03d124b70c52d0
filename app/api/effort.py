"""Turns a reasoning effort into a budget of tokens, and into variables for the chat template."""

from dataclasses import replace
from typing import Any, Literal, NamedTuple

import msgspec

from castwell.app.core.requests import Request
from castwell.models.chat.prompt import ChatPrompt

Effort = Literal["none", "minimal", "low", "medium", "high", "xhigh", "max"]


class _Level(NamedTuple):
    tokens: int
    share: float  # of `max_tokens`, which must hold the answer too
    template_word: str | None  # gpt-oss knows three


_LEVELS: dict[Effort, _Level] = {
    "none": _Level(0, 0, None),
    "minimal": _Level(256, 0.1, "low"),
    "low": _Level(1024, 0.25, "low"),
    "medium": _Level(2048, 0.5, "medium"),
    "high": _Level(8192, 0.75, "high"),
    "xhigh": _Level(16_384, 0.8, "high"),
    "max": _Level(32_768, 0.9, "high"),
}


def with_effort(request: Request, effort: Effort | None) -> Request:
    """The request's own budget for reasoning wins, and so do its own variables."""
    if effort is None:
        return request
    level = _LEVELS[effort]
    tokens = level.tokens
    if request.budget.max_tokens is not None:
        tokens = min(tokens, int(level.share * request.budget.max_tokens))
    if request.max_reasoning_tokens is not None:
        tokens = request.max_reasoning_tokens

    variables: dict[str, Any] = {"enable_thinking": effort != "none"}
    if level.template_word:
        variables["reasoning_effort"] = level.template_word
    prompts = list(request.prompts)
    for index, prompt in enumerate(prompts):
        if isinstance(prompt, ChatPrompt):
            options = variables | prompt.template_options
            prompts[index] = msgspec.structs.replace(prompt, template_options=options)
    return replace(request, prompts=prompts, max_reasoning_tokens=tokens)
