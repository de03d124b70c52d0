"""Tool calls. The model writes a tool's name and then its arguments, each under its own constraint."""

import json
import uuid
from collections.abc import AsyncIterator
from typing import Any, NamedTuple

from msgspec.structs import replace

from app.bodies import schema_constraint, with_instruction
from app.turn import Arguments, Part, ToolCall, Turn
from grammars.constraint import Constraint
from models.messages import TemplateHabits

_MOST_CALLS = 16
_TOKENS_TO_DECIDE = 16


class _Format(NamedTuple):
    marker: str  # what tells that a call begins
    before_name: str
    before_arguments: str
    closer: str
    separator: str | None  # between calls, if there can be several


_HERMES = _Format("<tool_call>", '\n{"name": "', ' "arguments":', "}\n</tool_call>", "\n")
_LLAMA = _Format('{"name":', ' "', ' "parameters":', "}", None)


class Tools(NamedTuple):
    functions: list[dict[str, Any]]  # with `name`, `description` and `parameters`
    choice: str = "auto"  # or "required", or "none"
    forced_name: str | None = None
    parallel: bool = True


def show_tools(
    messages: list[dict[str, Any]], tools: Tools, habits: TemplateHabits
) -> tuple[list[dict[str, Any]], dict[str, Any]]:
    """Return messages and template options. If the template would drop tools and past calls, they become text."""
    functions = [] if tools.choice == "none" else tools.functions
    if habits.tool_format:
        return messages, {"tools": [{"type": "function", "function": f} for f in functions]} if functions else {}

    def written(function: dict[str, Any]) -> str:
        return f"<tool_call>\n{json.dumps(function, ensure_ascii=False)}\n</tool_call>"

    plain = []
    for message in messages:
        if message["role"] == "tool":
            plain.append({"role": "user", "content": f"<tool_response>\n{message['content']}\n</tool_response>"})
        else:
            calls = [written(call["function"]) for call in message.get("tool_calls", ())]
            plain.append({"role": message["role"], "content": "\n".join(filter(None, [message["content"], *calls]))})
    listed = "\n".join(json.dumps(function, ensure_ascii=False) for function in functions)
    instruction = (
        f"You can call these tools:\n{listed}\nTo call one, write:\n{written({'name': 'NAME', 'arguments': {}})}"
    )
    return with_instruction(plain, instruction) if functions else plain, {}


async def answer_with_tools(turn: Turn, tools: Tools, extra_keys: bool) -> AsyncIterator[Part]:
    request, style = turn.request, _LLAMA if turn.service.habits().tool_format == "llama" else _HERMES
    schemas = {
        function["name"]: schema_constraint({"type": "object"} | function["parameters"], extra_keys)
        for function in tools.functions
        if tools.forced_name in (None, function["name"])
    }
    for schema in schemas.values():
        await turn.service.check(turn.http, schema, [], "tools")

    async def choose(*options: str) -> int:
        choices = Constraint("choice", json.dumps(options))
        async for _ in turn.write(constraint=choices, stream=False, stop=(), logprobs=None, on_length="close"):
            pass
        return options.index(turn.latest.text)

    async for thought in turn.reason():
        yield thought
    said, before = None, turn.prefill
    if tools.choice == "auto" and (not request.constraint or await choose("{", style.marker) == 0):
        turn.prefill = before
        async for delta in turn.write(stop=request.stop if request.constraint else (*request.stop, style.marker)):
            yield delta
        said, before = turn.latest, turn.prefill
        if said.stopped_by != style.marker:
            yield turn.finish(said)
            return
    turn.prefill, turn.field = before + style.marker, "tools"
    calls: list[ToolCall] = []
    while True:
        turn.prefill += style.before_name
        names = [f'{name}",' for name in schemas]
        if names[1:]:
            name = list(schemas)[await choose(*names)]
        else:
            name, turn.prefill = next(iter(schemas)), turn.prefill + names[0]
        turn.prefill += style.before_arguments
        calls.append(ToolCall(f"call_{uuid.uuid4().hex[:24]}", name))
        yield calls[-1]
        before = turn.prefill
        async for delta in turn.write(constraint=schemas[name], stop=(), logprobs=None, drops_space=True):
            yield Arguments(delta.text)
        last = turn.latest
        calls[-1].arguments, turn.prefill = last.text, f"{before} {last.text}{style.closer}"
        spent = last.finish_reason == "length" or (
            turn.tokens_left is not None and turn.tokens_left < _TOKENS_TO_DECIDE
        )
        single = tools.forced_name or not tools.parallel or len(calls) == _MOST_CALLS
        if spent or single or style.separator is None or await choose("", style.separator + style.marker) == 0:
            break
    yield turn.finish(replace(last, text=said.text if said else "", scores=said.scores if said else []), calls=calls)
