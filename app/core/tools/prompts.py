"""Shows a model its tools and its past calls: through its template, or else as text."""

import json
from functools import cache
from typing import Any

from msgspec.structs import replace

from castwell.app.core.outline import outline_fields
from castwell.app.core.requests import CallTools, Tool
from castwell.app.core.tools.examples import CUSTOM_EXCHANGES, EXCHANGES
from castwell.models.chat.families import HERMES_CALLS
from castwell.models.chat.format import ChatFormat, call_id
from castwell.models.chat.prompt import ChatPrompt, Message, Prompt, joined

# For a model whose template has none. Each call has a line, so that the choice between another
# call and the end falls between two tokens.
DESCRIBED_FORMAT = replace(HERMES_CALLS, closer="}\n", ending="</tool_call>", again='{"name": "')
_INSTRUCTION = (
    "You can call tools. Make one call for each thing that the user asks for. "
    "If no tool fits, answer in plain words."
)

_Function = dict[str, Any]  # a call's `name` and `arguments`


def count_past_calls(prompt: Prompt) -> int:
    if not isinstance(prompt, ChatPrompt):
        return 0
    return sum(len(message.get("tool_calls", ())) for message in prompt.messages)


def show_tools(prompt: ChatPrompt, calling: CallTools, chat_format: ChatFormat) -> ChatPrompt:
    tools = [] if calling.choice == "none" else calling.tools
    if chat_format.tool_format is None:
        return _described(prompt, tools)
    options = dict(prompt.template_options)
    if tools:
        options["tools"] = [tool.for_template() for tool in tools]
    return replace(prompt, messages=_renumbered(prompt.messages), template_options=options)


def _renumbered(messages: list[Message]) -> list[Message]:
    """Give the calls ids of a kind that every template takes."""
    new_ids: dict[str, str] = {}

    def with_new_id(holder: dict[str, Any], key: str) -> dict[str, Any]:
        new_id = new_ids.setdefault(holder.get(key, ""), call_id(len(new_ids)))
        return holder | {key: new_id}

    renumbered = []
    for message in messages:
        if "tool_calls" in message:
            calls = [with_new_id(call, "id") for call in message["tool_calls"]]
            renumbered.append(message | {"tool_calls": calls})
        elif message["role"] == "tool":
            renumbered.append(with_new_id(message, "tool_call_id"))
        else:
            renumbered.append(message)
    return renumbered


def _described(prompt: ChatPrompt, tools: list[Tool]) -> ChatPrompt:
    if not tools:  # the model would copy any markup that it saw
        messages = _as_plain_messages(prompt.messages, shows_calls=False)
        if prompt.messages and prompt.messages[-1]["role"] == "tool":
            messages[-1]["content"] += "\nAnswer in words, using this result."
        return replace(prompt, messages=messages)
    messages = _as_plain_messages(prompt.messages, shows_calls=True)
    examples = _examples(has_custom_tools=any(tool.grammar for tool in tools))
    prompt = replace(prompt, messages=messages, examples=examples, heading=_listed(tools))
    return prompt.with_instruction(_INSTRUCTION)


def _listed(tools: list[Tool]) -> str:
    outlines = outline_fields([tool.parameters for tool in tools])
    entries = [
        f"{tool.name}: {tool.description}\n{fields}".strip()
        for tool, fields in zip(tools, outlines, strict=True)
    ]
    return "Tools:\n" + "\n\n".join(entries)


@cache
def _examples(has_custom_tools: bool) -> list[Message]:
    exchanges = EXCHANGES + CUSTOM_EXCHANGES if has_custom_tools else EXCHANGES
    messages: list[Message] = []
    for exchange in exchanges:
        asked = f"{_listed(exchange.tools)}\n\n{exchange.request}"
        messages.append({"role": "user", "content": asked})
        if exchange.calls:
            messages.append({"role": "assistant", "content": _calls_in_markup(exchange.calls)})
        if exchange.result:
            messages.append({"role": "user", "content": result_in_words(exchange.result)})
        if exchange.answer:
            messages.append({"role": "assistant", "content": exchange.answer})
    return messages


def _as_plain_messages(messages: list[Message], shows_calls: bool) -> list[Message]:
    """Write results into the user's messages, and calls into the assistant's."""
    runs: list[list[Message]] = []  # each becomes one message
    joins_user = False  # many templates insist that the roles alternate
    for message in messages:
        plain = _as_plain_message(message, shows_calls)
        is_added = plain["role"] != message["role"]
        follows_user = bool(runs) and runs[-1][-1]["role"] == "user"
        if plain["role"] == "user" and follows_user and (joins_user or is_added):
            runs[-1].append(plain)
        else:
            runs.append([plain])
        joins_user = is_added
    return list(map(_as_lines, runs))


def _as_plain_message(message: Message, shows_calls: bool) -> Message:
    plain: Message = {key: message[key] for key in ("role", "content", "images") if key in message}
    functions = [call["function"] for call in message.get("tool_calls", ())]
    if message["role"] == "tool":
        return joined({"content": result_in_words("")}, plain, separator="") | {"role": "user"}
    if functions and shows_calls:
        return _as_lines([plain, {"role": plain["role"], "content": _calls_in_markup(functions)}])
    if functions:  # as the assistant's words, the model would say them again
        return plain | {"role": "user", "content": "\n".join(map(_call_in_words, functions))}
    return plain


def _as_lines(messages: list[Message]) -> Message:
    filled = [message for message in messages if message["content"] or "images" in message]
    return joined(*(filled or messages[:1]), separator="\n")


def result_in_words(content: str) -> str:
    return f"The tool's result: {content}"


def _calls_in_markup(functions: list[_Function]) -> str:
    lines = [json.dumps(function, ensure_ascii=False) for function in functions]
    return "\n".join([DESCRIBED_FORMAT.marker, *lines, DESCRIBED_FORMAT.ending])


def _call_in_words(function: _Function) -> str:
    arguments = json.dumps(function["arguments"], ensure_ascii=False)
    return f"The tool {function['name']} was given {arguments}."
