"""Tool calls. The model writes a tool's name and then its arguments, each under its own constraint."""

import asyncio
import json
import uuid
from collections.abc import AsyncIterator
from typing import Any, NamedTuple

from msgspec.structs import replace

from castwell.app.core.answer import Arguments, Part, ToolCall, Turn
from castwell.app.http.bodies import schema_constraint, with_instruction
from castwell.grammars.constraint import Constraint
from castwell.models.protocol import FIRST_CALL_ID, TemplateHabits, ToolFormat, call_id

_MOST_CALLS = 16

# Hermes's, for a model whose template has none.
_DESCRIBED_FORMAT = ToolFormat(
    marker="<tool_call>",
    before_name='\n{"name": "',
    after_name='",',
    before_arguments=' "arguments":',
    gap=" ",
    closer="}\n</tool_call>",
    ending="",
    again='\n<tool_call>\n{"name": "',
)

Messages = list[dict[str, Any]]


class Tools(NamedTuple):
    functions: list[dict[str, Any]]  # with `name`, `description` and `parameters`
    choice: str = "auto"  # or "required", or "none"
    forced_name: str | None = None
    parallel: bool = True


def show_tools(
    messages: Messages, tools: Tools, habits: TemplateHabits
) -> tuple[Messages, dict[str, Any]]:
    """Return messages and template options. If the template would drop tools and past calls, they become text."""
    functions = [] if tools.choice == "none" else tools.functions
    if not habits.tool_format:
        return _described(messages, functions), {}
    listed = [{"type": "function", "function": function} for function in functions]
    return _renumbered(messages), {"tools": listed} if listed else {}


def _renumbered(messages: Messages) -> Messages:
    ids: dict[str, str] = {}

    def with_id(holder: dict[str, Any], key: str) -> dict[str, Any]:
        return holder | {key: ids.setdefault(holder.get(key, ""), call_id(len(ids)))}

    return [
        message | {"tool_calls": [with_id(call, "id") for call in message["tool_calls"]]}
        if "tool_calls" in message
        else with_id(message, "tool_call_id")
        if message["role"] == "tool"
        else message
        for message in messages
    ]


def _described(messages: Messages, functions: list[dict[str, Any]]) -> Messages:
    def written(function: dict[str, Any]) -> str:
        return f"<tool_call>\n{json.dumps(function, ensure_ascii=False)}\n</tool_call>"

    turns: list[tuple[str, list[str]]] = []
    after_result = False
    for message in messages:
        role, content = message["role"], message["content"]
        if role == "tool":
            role, content = "user", f"<tool_response>\n{content}\n</tool_response>"
        if not (after_result and role == "user"):  # many templates insist that the roles take turns
            turns.append((role, []))
        turns[-1][1].extend(
            [content, *(written(call["function"]) for call in message.get("tool_calls", ()))]
        )
        after_result = message["role"] == "tool"
    plain = [{"role": role, "content": "\n".join(filter(None, parts))} for role, parts in turns]
    listed = "\n".join(json.dumps(function, ensure_ascii=False) for function in functions)
    example = written({"name": "NAME", "arguments": {}})
    instruction = f"You can call these tools:\n{listed}\nTo call one, write:\n{example}"
    return with_instruction(plain, instruction) if functions else plain


class ToolCalling:
    """The tools of one request, whose schemas are compiled once for all its answers."""

    def __init__(self, tools: Tools, extra_keys: bool) -> None:
        self._tools = tools
        self._schemas = {
            function["name"]: schema_constraint(
                {"type": "object"} | function["parameters"], extra_keys
            )
            for function in tools.functions
            if tools.forced_name in (None, function["name"])
        }
        self._needs: dict[str, int] = {}  # the fewest tokens of each tool's arguments
        self._checking = asyncio.Lock()

    async def answer(self, turn: Turn) -> AsyncIterator[Part]:
        async with self._checking:
            for name, schema in self._schemas.items():
                if name not in self._needs:
                    self._needs[name] = (
                        await turn.service.check(turn.http, schema, [], "tools")
                    ).min_tokens
        async for part in _answer(turn, self._tools, self._schemas, self._needs):
            yield part


async def _answer(
    turn: Turn, tools: Tools, schemas: dict[str, Constraint], needs: dict[str, int]
) -> AsyncIterator[Part]:
    request, style = turn.request, turn.service.habits().tool_format or _DESCRIBED_FORMAT

    async def choose(*options: str) -> int:
        if len(options) == 1:
            return 0
        return options.index(
            (await turn.peek(constraint=Constraint("choice", json.dumps(options)))).text
        )

    async def begins_with_call() -> bool:
        return bool(
            (await turn.peek(stop=(style.marker,), max_tokens=len(style.marker))).stopped_by
        )

    async for thought in turn.reason(min(needs.values())):
        yield thought
    said = None
    if tools.choice == "auto" and not request.constraint:
        async for delta in turn.write(stop=(*request.stop, style.marker)):
            yield delta
        said = turn.latest
        if said.stopped_by != style.marker:
            yield turn.finish(said)
            return
    elif tools.choice == "auto" and not await begins_with_call():
        async for delta in turn.write():
            yield delta
        yield turn.finish(turn.latest)
        return

    turn.prefill, turn.field = turn.prefill + style.marker + style.before_name, "tools"
    most = 1 if tools.forced_name or not tools.parallel or style.again is None else _MOST_CALLS
    calls: list[ToolCall] = []
    last = said
    while True:
        name = list(schemas)[await choose(*(name + style.after_name for name in schemas))]
        if (
            last
            and request.on_length == "close"
            and turn.tokens_left is not None
            and turn.tokens_left < needs[name]
        ):
            last = replace(last, finish_reason="length")
            break
        number = call_id(
            sum(len(m.get("tool_calls", ())) for m in request.prompt if isinstance(m, dict))
            + len(calls)
        )
        turn.prefill += (
            name + style.after_name + style.before_arguments.replace(FIRST_CALL_ID, number)
        )
        calls.append(ToolCall(f"call_{uuid.uuid4().hex[:24]}", name))
        yield calls[-1]
        before = turn.prefill
        async for delta in turn.write(
            constraint=schemas[name], stop=(), logprobs=None, drops_space=True
        ):
            yield Arguments(delta.text)
        last = turn.latest
        calls[-1].arguments = last.text
        turn.prefill = before + style.gap + last.text + style.closer.replace(FIRST_CALL_ID, number)
        if (
            last.finish_reason == "length"
            or len(calls) == most
            or await choose(style.ending, style.again or "") == 0
        ):
            break
        turn.prefill += style.again or ""
    yield turn.finish(
        replace(last, text=said.text if said else "", scores=said.scores if said else []),
        calls=calls,
    )
