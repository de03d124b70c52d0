"""Learns how a model was trained to answer, by rendering made-up conversations with its chat template."""

import re
from collections.abc import Callable
from itertools import takewhile
from typing import Any

from jinja2 import TemplateError

from castwell.models.protocol import FIRST_CALL_ID, TemplateHabits, ToolFormat

_QUESTION = {"role": "user", "content": "?"}
_SAID, _DESCRIBED = "Something said", "Something described"
# Text is cut only between these: a tag, such as <tool_call> or [ARGS], and what tokenizers keep together.
_UNITS = re.compile(r'<[^<>]+>|\[/?[A-Z_]+\]|\{"\w+":|["}]+[,\]]?|.', re.S)
_ONE_CALL = re.compile(r'(.+?)probe(.+?)( ?)\{"a": 1\}(.*)', re.S)


def template_habits(tokenizer: Any) -> TemplateHabits:
    def render(*messages: Any, **options: Any) -> str:
        try:
            return str(tokenizer.apply_chat_template(list(messages), tokenize=False, **options))
        except (TemplateError, TypeError, ValueError):
            return ""

    prompt = render(_QUESTION, add_generation_prompt=True)
    unthinking = render(_QUESTION, add_generation_prompt=True, enable_thinking=False)
    return TemplateHabits(
        tool_format=_tool_format(render),
        may_reason="think>" in str(tokenizer.chat_template),
        opens_reasoning=unthinking.rstrip().endswith("</think>")
        and not prompt.rstrip().endswith("think>"),
        lacks_system_role=bool(prompt)
        and _SAID not in render({"role": "system", "content": _SAID}, _QUESTION),
    )


def _tool_format(render: Callable[..., str]) -> ToolFormat | None:
    """Return None unless the template shows the tools, and writes a call as a name and then JSON arguments."""
    function = {
        "name": "probe",
        "description": _DESCRIBED,
        "parameters": {"type": "object", "properties": {}},
    }
    tools = [{"type": "function", "function": function}]
    call = {
        "type": "function",
        "id": FIRST_CALL_ID,
        "function": {"name": "probe", "arguments": {"a": 1}},
    }
    head, _, tail = render(
        _QUESTION, {"role": "assistant", "content": _SAID}, tools=tools
    ).partition(_SAID)
    head = head.rstrip(" ")

    def written(calls: int) -> str:
        text = render(
            _QUESTION,
            {"role": "assistant", "content": "", "tool_calls": [call] * calls},
            tools=tools,
        )
        return (
            text.removeprefix(head).removesuffix(tail)
            if text.startswith(head) and text.endswith(tail)
            else ""
        )

    if _DESCRIBED not in head or not (one := _ONE_CALL.fullmatch(written(1))):
        return None
    opening, middle, gap, ending = one.groups()
    marker, after_name = _UNITS.findall(opening.lstrip())[0], _UNITS.findall(middle)[0]
    if len(marker) == 1:  # it would be found in any text
        return None
    closer, again = ending, None
    first, last = written(1).removesuffix(ending), written(1).removeprefix(opening)
    if two := re.fullmatch(f"{re.escape(first)}(.+){re.escape(last)}", written(2), re.S):
        pairs = zip(_UNITS.findall(ending), _UNITS.findall(two[1]), strict=False)
        closer = "".join(unit for unit, _ in takewhile(lambda pair: pair[0] == pair[1], pairs))
        again = two[1].removeprefix(closer)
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


def spoken_specials(tokenizer: Any, habits: TemplateHabits) -> list[int]:
    """Return the special tokens that the model writes around its reasoning and its calls. They count as text."""
    written = f"{habits.tool_format or ''}{'<think></think>' if habits.may_reason else ''}"
    added = tokenizer.backend_tokenizer.get_added_tokens_decoder()
    return [number for number, token in added.items() if token.special and token.content in written]
