"""Learns a model's chat format, by rendering made-up conversations with its chat template."""

import json
import re
from os.path import commonprefix
from typing import Any

from jinja2 import TemplateError
from msgspec.structs import replace

from castwell.grammars.constraint import ArgumentSyntax
from castwell.grammars.forms.arguments.moves import write_arguments
from castwell.models.chat import families
from castwell.models.chat.format import FIRST_CALL_ID, ChatFormat, ReasoningFormat, ToolFormat
from castwell.models.chat.history import REASONING_KEY
from castwell.models.chat.prompt import Message

_SAID = "Something said"
_THOUGHT = "Something thought"
_RETURNED = "Something returned"
_DESCRIBED = "Something described"
_SYSTEM = {"role": "system", "content": _SAID}
_QUESTION = {"role": "user", "content": "?"}
_ANSWER = {"role": "assistant", "content": _SAID}
_TOOL = {
    "type": "function",
    "function": {
        "name": "probe",
        "description": _DESCRIBED,
        "parameters": {"type": "object", "properties": {}},
    },
}
_ARGUMENTS = {"a": 1, "b": "text", "c": True, "d": None, "e": {"f": ["text", False, None]}}
_CALL = {
    "type": "function",
    "id": FIRST_CALL_ID,
    "function": {"name": "probe", "arguments": _ARGUMENTS},
}
_CALLING = {"role": "assistant", "content": "", "tool_calls": [_CALL]}
_RESULT = {"role": "tool", "content": _RETURNED, "tool_call_id": FIRST_CALL_ID}
# Text is cut only between these: a tag such as <tool_call> or [ARGS], and what tokenizers join.
_UNITS = re.compile(r'<[^<>]+>|\[/?[A-Z_]+\]|\{"\w+":|["}]+[,\]]?|.', re.S)
_THINK_END = "</think>"
_THINK_TAGS = ("<think>", _THINK_END)
_REASONING_KEYS = (REASONING_KEY, "reasoning", "thinking")
_GEMMA_END_OF_CALLS = "<|tool_response>"  # it ends the model's turn, in place of the usual tag


def find_chat_format(tokenizer: Any) -> ChatFormat:
    prompt = _render(tokenizer, [_QUESTION], add_generation_prompt=True)
    with_system = _render(tokenizer, [_SYSTEM, _QUESTION])
    with_later_system = _render(tokenizer, [_QUESTION, _ANSWER, _SYSTEM, _QUESTION])
    chat_format = replace(
        _find_reasoning(tokenizer, prompt),
        lacks_system_role=bool(prompt) and _SAID not in with_system,
        refuses_later_system=_SAID in with_system and not with_later_system,
    )
    shown_tools = _render(tokenizer, [_QUESTION, _ANSWER], tools=[_TOOL])
    if _DESCRIBED not in shown_tools:
        return chat_format
    if chat_format.reasoning is families.HARMONY_REASONING:
        return replace(chat_format, tool_format=families.HARMONY_CALLS, lacks_preambles=True)
    if _render_calls(tokenizer, 1) == "":
        unshown_format = _find_unshown_format(tokenizer, shown_tools)
        return replace(chat_format, tool_format=unshown_format, omits_calls=bool(unshown_format))
    # Gemma 4's puts such text after the results, and so ends the model's turn too early.
    exchange = _render(tokenizer, [_QUESTION, _CALLING | _ANSWER, _RESULT], tools=[_TOOL])
    _, _, after_result = exchange.partition(_RETURNED)
    tool_format = _find_tool_format(tokenizer)
    return replace(chat_format, tool_format=tool_format, lacks_preambles=_SAID in after_result)


def _render(tokenizer: Any, messages: list[Message], **options: Any) -> str:
    """Return nothing if the template refuses."""
    try:
        return str(tokenizer.apply_chat_template(messages, tokenize=False, **options))
    except TemplateError, TypeError, ValueError:
        return ""


def find_answer_gap(tokenizer: Any) -> str:
    """Return the space, if any, that an answer's first token has and the prompt leaves to it."""
    prompt = _render(tokenizer, [_QUESTION], add_generation_prompt=True)
    answered = _render(tokenizer, [_QUESTION, _ANSWER])
    return " " if answered.startswith(f"{prompt} {_SAID}") else ""


def _unthinking_prompt(tokenizer: Any) -> str:
    return _render(tokenizer, [_QUESTION], add_generation_prompt=True, enable_thinking=False)


def _find_reasoning(tokenizer: Any, prompt: str) -> ChatFormat:
    template = str(tokenizer.chat_template)
    key = _find_reasoning_key(tokenizer)
    for reasoning in (families.GEMMA_REASONING, families.HARMONY_REASONING):
        if (reasoning.switch or reasoning.opening) in template:
            return ChatFormat(
                may_reason=True, opens_reasoning=True, reasoning=reasoning, reasoning_key=key
            )
    # A template that must write an empty thought to stop the reasoning has a model that opens it.
    writes_empty_thought = _unthinking_prompt(tokenizer).rstrip().endswith(_THINK_END)
    return ChatFormat(
        may_reason=any(tag in template for tag in _THINK_TAGS),
        opens_reasoning=writes_empty_thought and not prompt.rstrip().endswith(_THINK_TAGS),
        reasoning=_find_think_spacing(tokenizer, prompt, key),
        reasoning_key=key,
    )


def _find_reasoning_key(tokenizer: Any) -> str:
    for key in _REASONING_KEYS:
        if _THOUGHT in _render(tokenizer, [_QUESTION, _CALLING | {key: _THOUGHT}]):
            return key
    return REASONING_KEY


def _find_think_spacing(tokenizer: Any, prompt: str, key: str) -> ReasoningFormat:
    """Templates differ in the line breaks around <think> and </think>."""
    text = _render(tokenizer, [_QUESTION, _ANSWER | {key: _THOUGHT}], enable_thinking=True)
    match = re.search(rf"(\s*<think>\s*){_THOUGHT}(\s*</think>\s*){_SAID}", text)
    if match is None:
        return ReasoningFormat()
    opening, closing = match.groups()
    if len(commonprefix([prompt, text])) > match.start():  # the prompt has the line break
        opening = opening.lstrip()
    return ReasoningFormat(opening=opening, closing=closing)


def _around_answer(tokenizer: Any) -> tuple[str, str]:
    before, _, after = _render(tokenizer, [_QUESTION, _ANSWER], tools=[_TOOL]).partition(_SAID)
    return before.rstrip(" "), after


def _render_calls(tokenizer: Any, count: int) -> str | None:
    """Return what the model would write for so many calls, in place of an answer."""
    before, after = _around_answer(tokenizer)
    called = _CALLING | {"tool_calls": [_CALL] * count}
    text = _render(tokenizer, [_QUESTION, called], tools=[_TOOL])
    for end in (after, _GEMMA_END_OF_CALLS):
        if text.startswith(before) and text.endswith(end):
            return text.removeprefix(before).removesuffix(end)
    return None


def _find_unshown_format(tokenizer: Any, shown_tools: str) -> ToolFormat | None:
    """The prompt's instructions or the model's tokens tell how it calls."""
    if _RETURNED not in _render(tokenizer, [_QUESTION, _CALLING, _RESULT], tools=[_TOOL]):
        return None
    for tool_format in families.UNSHOWN_FORMATS:
        if tool_format.marker in shown_tools or tool_format.marker in tokenizer.get_added_vocab():
            return tool_format
    return None


def _match_call(text: str) -> tuple[re.Match[str] | None, ArgumentSyntax | None]:
    """Find a call's parts: with arguments in JSON, or else in a syntax that is known."""
    as_json = json.dumps(_ARGUMENTS)
    call = "(?P<opening>.+?)probe{}(?P<ending>.*)"
    pattern = call.format(f"(?P<middle>.+?)(?P<gap> ?){re.escape(as_json)}")
    match = re.fullmatch(pattern, text, re.S)
    if match:
        return match, None
    for syntax in families.argument_syntaxes():
        arguments = re.escape(write_arguments(syntax, as_json) or as_json)
        match = re.fullmatch(call.format(f"(?P<middle>)(?P<gap>){arguments}"), text, re.S)
        if match:
            return match, syntax
    return None, None


def _find_tool_format(tokenizer: Any) -> ToolFormat | None:
    """Return None unless the template writes a call as a name and then its arguments."""
    one_call, syntax = _match_call(_render_calls(tokenizer, 1) or "")
    if one_call is None:
        return None
    opening, middle, gap, ending = one_call.groups()
    marker = _UNITS.findall(opening.lstrip())[0]
    if len(marker) == 1:  # it would be found in any text
        return None
    after_name = "".join(_UNITS.findall(middle)[:1])
    before_marker, _, before_name = opening.partition(marker)
    before_answer, _ = _around_answer(tokenizer)
    has_line_break = (before_answer + before_marker).endswith(f"{_THINK_END}\n")

    closer = ending
    again = None
    between = _between_calls(one_call, _render_calls(tokenizer, 2) or "")
    if between is not None:
        closer = _common_start(ending, between)
        again = between.removeprefix(closer)
    return ToolFormat(
        marker=marker,
        before_name=before_name,
        after_name=after_name,
        before_arguments=middle.removeprefix(after_name),
        gap=gap,
        closer=closer,
        ending=ending.removeprefix(closer),
        again=again,
        argument_syntax=syntax,
        needs_line_break=has_line_break and _unthinking_prompt(tokenizer).endswith(_THINK_END),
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
        written += chat_format.reasoning.closed(chat_format.reasoning.opening)
    added = tokenizer.backend_tokenizer.get_added_tokens_decoder()
    return [number for number, token in added.items() if token.special and token.content in written]
