"""Shows a model its tools and its past calls: through its template, or else as text."""

import json
from typing import Any

from msgspec.structs import replace

from castwell.app.core.requests import CallTools
from castwell.models.chat.format import ChatFormat, ToolFormat, call_id
from castwell.models.chat.prompt import ChatPrompt, Message

# Hermes's, for a model whose template has none.
DESCRIBED_FORMAT = ToolFormat(
    marker="<tool_call>",
    before_name='\n{"name": "',
    after_name='",',
    before_arguments=' "arguments":',
    gap=" ",
    closer="}\n</tool_call>",
    ending="",
    again='\n<tool_call>\n{"name": "',
)


def show_tools(prompt: ChatPrompt, calling: CallTools, chat_format: ChatFormat) -> ChatPrompt:
    functions = []
    if calling.choice != "none":
        functions = [
            {"name": tool.name, "description": tool.description, "parameters": tool.parameters}
            for tool in calling.tools
        ]
    if chat_format.tool_format is None:
        return _described(prompt, functions)
    options = dict(prompt.template_options)
    if functions:
        options["tools"] = [{"type": "function", "function": function} for function in functions]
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


def _described(prompt: ChatPrompt, functions: list[dict[str, Any]]) -> ChatPrompt:
    prompt = replace(prompt, messages=_as_plain_messages(prompt.messages))
    if not functions:
        return prompt
    listed = "\n".join(json.dumps(function, ensure_ascii=False) for function in functions)
    example = _written_call({"name": "NAME", "arguments": {}})
    instruction = f"You can call these tools:\n{listed}\nTo call one, write:\n{example}"
    return prompt.with_instruction(instruction)


def _as_plain_messages(messages: list[Message]) -> list[Message]:
    """Write calls into the assistant's messages, and results into the user's."""
    merged: list[tuple[str, list[str]]] = []  # each message's role and lines
    follows_result = False
    for message in messages:
        role = message["role"]
        lines = [message["content"]]
        if role == "tool":
            role = "user"
            lines = [f"<tool_response>\n{message['content']}\n</tool_response>"]
        lines += [_written_call(call["function"]) for call in message.get("tool_calls", ())]
        if follows_result and role == "user":  # many templates insist that the roles alternate
            _, earlier_lines = merged[-1]
            earlier_lines += lines
        else:
            merged.append((role, lines))
        follows_result = message["role"] == "tool"
    return [{"role": role, "content": "\n".join(filter(None, lines))} for role, lines in merged]


def _written_call(function: dict[str, Any]) -> str:
    return f"<tool_call>\n{json.dumps(function, ensure_ascii=False)}\n</tool_call>"
