"""Tool calls. The model writes a tool's name and then its arguments, each under a constraint."""

import asyncio
import uuid

import msgspec
from msgspec.structs import replace

from castwell.app.core.events import ArgumentsDelta, Events, ToolCall
from castwell.app.core.queue import Group
from castwell.app.core.requests import CallTools
from castwell.app.core.tool_prompts import DESCRIBED_FORMAT
from castwell.app.core.writer import AnswerWriter
from castwell.grammars.constraint import Constraint
from castwell.models.chat.format import FIRST_CALL_ID, ChatFormat, call_id
from castwell.models.chat.prompt import ChatPrompt
from castwell.models.protocol import Check, Checked, Done

_MAX_CALLS = 16


class ToolCaller:
    """For one request, whose tools' schemas are compiled once for all its answers."""

    def __init__(self, calling: CallTools, chat_format: ChatFormat) -> None:
        self._is_optional = calling.choice == "auto"
        self._format = chat_format.tool_format or DESCRIBED_FORMAT
        self._max_calls = _MAX_CALLS
        if calling.forced_name or not calling.parallel or self._format.again is None:
            self._max_calls = 1
        self._schemas: dict[str, Constraint] = {}
        for tool in calling.tools:
            if calling.forced_name in (None, tool.name):
                source = msgspec.json.encode({"type": "object"} | tool.parameters).decode()
                self._schemas[tool.name] = Constraint("json", source, extra_keys=calling.extra_keys)
        self._min_tokens: dict[str, int] = {}  # of each tool's arguments
        self._compiling = asyncio.Lock()

    async def answer(self, writer: AnswerWriter) -> Events:
        await self._compile_schemas(writer.group)
        async for thought in writer.reason(min(self._min_tokens.values())):
            yield thought

        marker = self._format.marker
        said = None
        wants_call = True
        if self._is_optional and writer.request.constraint:
            # A call cannot begin inside a constrained text, so it comes first or not at all.
            wants_call = await writer.peek_for(marker)
            if not wants_call:
                async for delta in writer.write_text():
                    yield delta
        elif self._is_optional:
            async for delta in writer.write_text(also_stop_at=(marker,)):
                yield delta
            said = writer.latest
            wants_call = said.stopped_by == marker

        if not wants_call:
            yield writer.finish(writer.latest)
            return
        async for event in self._write_calls(writer, said):
            yield event

    async def _compile_schemas(self, group: Group) -> None:
        async with self._compiling:
            for name, schema in self._schemas.items():
                if name not in self._min_tokens:
                    checked = await group.ask(Check(schema), Checked, "tools")
                    self._min_tokens[name] = checked.min_tokens

    async def _write_calls(self, writer: AnswerWriter, said: Done | None) -> Events:
        """`said` is the text that came before them, if the model could write any."""
        writer.prefill += self._format.marker + self._format.before_name
        calls: list[ToolCall] = []
        is_out_of_tokens = False
        while True:
            name = await self._choose_tool(writer)
            if (said or calls) and self._must_close_before(name, writer):
                is_out_of_tokens = True
                break
            call = ToolCall(f"call_{uuid.uuid4().hex[:24]}", name)
            async for event in self._write_call(writer, call, _past_calls(writer) + len(calls)):
                yield event
            calls.append(call)
            if writer.latest.finish_reason == "length" or len(calls) == self._max_calls:
                break
            if not await self._begins_another_call(writer):
                break

        done = replace(writer.latest, text="", scores=[])
        if said:
            done.text = said.text
            done.scores = said.scores
        if is_out_of_tokens:
            done.finish_reason = "length"
        answer = writer.finish(done)
        answer.calls = calls
        yield answer

    async def _choose_tool(self, writer: AnswerWriter) -> str:
        names = list(self._schemas)
        index = await writer.peek_choice([name + self._format.after_name for name in names])
        return names[index]

    def _must_close_before(self, name: str, writer: AnswerWriter) -> bool:
        if writer.request.budget.on_length != "close" or writer.tokens_left is None:
            return False
        return writer.tokens_left < self._min_tokens[name]

    async def _write_call(self, writer: AnswerWriter, call: ToolCall, number: int) -> Events:
        """`number` counts the calls of the whole conversation."""
        before_arguments = self._format.before_arguments.replace(FIRST_CALL_ID, call_id(number))
        closer = self._format.closer.replace(FIRST_CALL_ID, call_id(number))
        opening = writer.prefill + call.name + self._format.after_name + before_arguments
        writer.prefill = opening
        yield call
        async for delta in writer.write_arguments(self._schemas[call.name]):
            yield ArgumentsDelta(delta.text)
        call.arguments = writer.latest.text
        writer.prefill = opening + self._format.gap + call.arguments + closer

    async def _begins_another_call(self, writer: AnswerWriter) -> bool:
        again = self._format.again or ""
        if await writer.peek_choice([self._format.ending, again]) == 0:
            return False
        writer.prefill += again
        return True


def _past_calls(writer: AnswerWriter) -> int:
    if not isinstance(writer.prompt, ChatPrompt):
        return 0
    return sum(len(message.get("tool_calls", ())) for message in writer.prompt.messages)
