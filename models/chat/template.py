"""Learns a model's chat format, by rendering made-up conversations with its chat template."""

import re
from typing import Any

from jinja2 import TemplateError

from castwell.models.chat.format import (
    FIRST_CALL_ID,
    REASONING_END,
    REASONING_START,
    ChatFormat,
    ToolFormat,
)
from castwell.models.chat.prompt import Message

_SAID = "Something said"
_DESCRIBED = "Something described"
_QUESTION = {"role": "user", "content": "?"}
_TOOL = {
    "type": "function",
    "function": {
        "name": "probe",
        "description": _DESCRIBED,
        "parameters": {"type": "object", "properties": {}},
    },
}
_CALL = {
    "type": "function",
    "id": FIRST_CALL_ID,
    "function": {"name": "probe", "arguments": {"a": 1}},
}
_RENDERED_CALL = re.compile(
    r'(?P<opening>.+?)probe(?P<middle>.+?)(?P<gap> ?)\{"a": 1\}(?P<ending>.*)', re.S
)
# Text is cut only between these: a tag such as <tool_call> or [ARGS], and what tokenizers join.
_UNITS = re.compile(r'<[^<>]+>|\[/?[A-Z_]+\]|\{"\w+":|["}]+[,\]]?|.', re.S)
_REASONING_TAGS = (REASONING_START, REASONING_END)


def find_chat_format(tokenizer: Any) -> ChatFormat:
    template = str(tokenizer.chat_template)
    prompt = _render(tokenizer, [_QUESTION], add_generation_prompt=True)
    unthinking = _render(tokenizer, [_QUESTION], add_generation_prompt=True, enable_thinking=False)
    with_system = _render(tokenizer, [{"role": "system", "content": _SAID}, _QUESTION])
    # A template that must write an empty thought to stop the reasoning has a model that opens it.
    writes_empty_thought = unthinking.rstrip().endswith(REASONING_END)
    return ChatFormat(
        tool_format=_find_tool_format(tokenizer),
        may_reason=any(tag in template for tag in _REASONING_TAGS),
        opens_reasoning=writes_empty_thought and not prompt.rstrip().endswith(_REASONING_TAGS),
        lacks_system_role=bool(prompt) and _SAID not in with_system,
    )


def _render(tokenizer: Any, messages: list[Message], **options: Any) -> str:
    """Return nothing if the template refuses."""
    try:
        return str(tokenizer.apply_chat_template(messages, tokenize=False, **options))
    except TemplateError, TypeError, ValueError:
        return ""


def _render_calls(tokenizer: Any, count: int) -> str:
    """Return what the model would write for so many calls, or nothing if it is shown no tools."""
    said = {"role": "assistant", "content": _SAID}
    before, _, after = _render(tokenizer, [_QUESTION, said], tools=[_TOOL]).partition(_SAID)
    before = before.rstrip(" ")
    if _DESCRIBED not in before:
        return ""
    called = {"role": "assistant", "content": "", "tool_calls": [_CALL] * count}
    text = _render(tokenizer, [_QUESTION, called], tools=[_TOOL])
    if not (text.startswith(before) and text.endswith(after)):
        return ""
    return text.removeprefix(before).removesuffix(after)


def _find_tool_format(tokenizer: Any) -> ToolFormat | None:
    """Return None unless the template writes a call as a name and then JSON arguments."""
    one_call = _RENDERED_CALL.fullmatch(_render_calls(tokenizer, 1))
    if one_call is None:
        return None
    opening, middle, gap, ending = one_call.groups()
    marker = _UNITS.findall(opening.lstrip())[0]
    if len(marker) == 1:  # it would be found in any text
        return None
    after_name = _UNITS.findall(middle)[0]

    closer = ending
    again = None
    between = _between_calls(one_call, _render_calls(tokenizer, 2))
    if between is not None:
        closer = _common_start(ending, between)
        again = between.removeprefix(closer)
    return ToolFormat(
        marker=marker,
        before_name=opening.partition(marker)[2],
        after_name=after_name,
        before_arguments=middle.removeprefix(after_name),
        gap=gap,
        closer=closer,
        ending=ending.removeprefix(closer),
        again=again,
    )


def _between_calls(one_call: re.Match[str], two_calls: str) -> str | None:
    """Return the text from the end of the first call's arguments to the second call's name."""
    first = one_call[0].removesuffix(one_call["ending"])
    second = one_call[0].removeprefix(one_call["opening"])
    match = re.fullmatch(f"{re.escape(first)}(.+){re.escape(second)}", two_calls, re.S)
    return match[1] if match else None


def _common_start(first: str, second: str) -> str:
    common = ""
    for unit, other in zip(_UNITS.findall(first), _UNITS.findall(second), strict=False):
        if unit != other:
            break
        common += unit
    return common


def written_special_tokens(tokenizer: Any, chat_format: ChatFormat) -> list[int]:
    """Return the special tokens that the model writes around reasoning and calls. They are text."""
    written = str(chat_format.tool_format or "")
    if chat_format.may_reason:
        written += "".join(_REASONING_TAGS)
    added = tokenizer.backend_tokenizer.get_added_tokens_decoder()
    return [number for number, token in added.items() if token.special and token.content in written]
