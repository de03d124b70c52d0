"""Tool calls. The model writes a tool's name and then its arguments, each under a constraint."""

import asyncio
import json
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import msgspec
from msgspec.structs import replace

from castwell.app.core.errors import ServiceError
from castwell.app.core.events import Answer, ArgumentsDelta, Event, Events, ToolCall
from castwell.app.core.queue import Group
from castwell.app.core.requests import INPUT_KEY, CallTools, Request
from castwell.app.core.scoring import USEFUL_PLACES, Priors, Scorer
from castwell.app.core.tools.advice import SURELY, SURELY_NOT, Adviser
from castwell.app.core.tools.content import call_starts, write_content
from castwell.app.core.tools.prompts import DESCRIBED_FORMAT, count_past_calls
from castwell.app.core.writer import AnswerWriter
from castwell.grammars.constraint import Constraint
from castwell.models.chat.format import FIRST_CALL_ID, ChatFormat, call_id
from castwell.models.chat.prompt import ChatPrompt
from castwell.models.protocol import Check, Checked, Done

_MAX_CALLS = 16
_LIKELY = 0.5
_BUDGET_ERRORS = ("max_tokens_reached", "max_tokens_too_small")


class ToolCaller:
    """For one request, whose tools' constraints are compiled once for all its answers."""

    def __init__(
        self, request: Request, calling: CallTools, chat_format: ChatFormat, priors: Priors
    ) -> None:
        self._asked = request.prompts[0]
        self._priors = priors
        self._tools = calling.callable_tools()
        self.is_optional = calling.choice == "auto"
        self.format = chat_format.tool_format or DESCRIBED_FORMAT
        self.max_calls = _MAX_CALLS
        if calling.forced_name or not calling.parallel or self.format.again is None:
            self.max_calls = 1
        self.shown_names = [
            tool.name for tool in calling.tools if calling.forced_name in (None, tool.name)
        ]
        self.custom_names = {tool.name for tool in self._tools if tool.grammar}
        self.constraints: dict[str, Constraint] = {}
        for tool in self._tools:
            if tool.grammar:
                self.constraints[tool.name] = tool.grammar
                continue
            schema = tool.parameters | {"type": tool.parameters.get("type") or "object"}
            source = msgspec.json.encode(schema).decode()
            self.constraints[tool.name] = Constraint(
                "json",
                source,
                extra_keys=calling.extra_keys,
                argument_syntax=self.format.argument_syntax,
            )
        self.min_tokens: dict[str, int] = {}  # of each tool's arguments
        self._compiling = asyncio.Lock()

    @property
    def useful_places(self) -> int:
        return min(len(self._tools), USEFUL_PLACES) if self.format is DESCRIBED_FORMAT else 1

    async def answer(self, writer: AnswerWriter) -> Events:
        await self._compile_constraints(writer.group)
        async for thought in writer.reason(min(self.min_tokens.values())):
            yield thought
        adviser = None
        if self.format is DESCRIBED_FORMAT and isinstance(self._asked, ChatPrompt):
            scorer = Scorer(writer.group, self._priors, "tools")
            adviser = Adviser(writer, scorer, self._tools, self._asked)
        async for event in _Turn(self, writer, adviser).write():
            yield event

    async def _compile_constraints(self, group: Group) -> None:
        async with self._compiling:
            for name, constraint in self.constraints.items():
                if name not in self.min_tokens:
                    with _naming_tool(name):
                        checked = await group.ask(Check(constraint), Checked, "tools")
                    self.min_tokens[name] = checked.min_tokens


@contextmanager
def _naming_tool(name: str) -> Iterator[None]:
    try:
        yield
    except ServiceError as error:
        if error.param != "tools":
            raise
        message = f"the tool `{name}`: {error.message}"
        raise ServiceError(error.code, message, error.param, error.text) from None


def _decoded(call: ToolCall, arguments: str) -> Any:
    return {INPUT_KEY: arguments} if call.is_custom else json.loads(arguments)


class _Turn:
    """One answer: text, calls, or text and then calls."""

    def __init__(self, caller: ToolCaller, writer: AnswerWriter, adviser: Adviser | None) -> None:
        self._caller = caller
        self._format = caller.format
        self._names = list(caller.constraints)
        self._starts = call_starts(caller.format, caller.shown_names)
        self._writer = writer
        self._adviser = adviser
        self._said: Done | None = None
        self._calls: list[ToolCall] = []
        self._arguments: list[Done] = []  # of each call
        self._is_out_of_tokens = False

    async def write(self) -> Events:
        writer = self._writer
        chance, start = await self._chance_of_opening_with_call()
        if chance > SURELY_NOT:
            async for event in self._write_calls(chance, start):
                yield event
        if not self._calls:
            may_call = chance <= SURELY_NOT and not writer.request.constraint
            async for delta in write_content(writer, self._starts, may_call):
                yield delta
            self._said = writer.latest
            if may_call and self._said.stopped_by in self._starts:
                async for event in self._write_calls(1.0, self._said.stopped_by):
                    yield event
        yield self._finish()

    async def _chance_of_opening_with_call(self) -> tuple[float, str | None]:
        """Also return the call's start, if that is known."""
        if not self._caller.is_optional:
            return 1.0, None
        if self._writer.prompt.begun_text:
            return 0.0, None
        if self._adviser:
            return await self._adviser.chance_of_call(), None
        if self._format.headers:
            return await self._chance_of_call_header(), None
        # Free text shows for itself where a call begins. A constrained text can hold none.
        if not self._writer.request.constraint:
            return 0.0, None
        start = await self._writer.peek_for((self._format.marker,))
        if start and not self._format.has_tag:
            start = await self._writer.peek_for(self._starts)
        return float(start is not None), start

    async def _chance_of_call_header(self) -> float:
        writer = self._writer
        checkpoint = writer.checkpoint()
        answer_header = writer.chat_format.reasoning.answer_header
        writer.prefill = writer.prefill.removesuffix(answer_header)
        index = await writer.peek_choice([answer_header, *self._format.headers])
        writer.take_back(checkpoint)
        return float(index > 0)

    def _open_first_call(self) -> str:
        """Return the prefill up to the first call's name."""
        prefill = self._writer.prefill
        if self._format.headers:
            prefill = prefill.removesuffix(self._writer.chat_format.reasoning.answer_header)
        if self._format.needs_line_break and not prefill.endswith("\n"):
            prefill += "\n"
        return prefill + self._format.marker + self._format.before_name

    async def _write_calls(self, chance: float, start: str | None) -> Events:
        """`chance` is how likely the model was to begin the first of them."""
        writer = self._writer
        before_name = self._open_first_call()
        while chance > SURELY_NOT:
            checkpoint = writer.checkpoint()
            writer.prefill = before_name
            name = await self._choose_tool(start)
            count_before = len(self._calls)
            async for event in self._try_call(name, chance):
                yield event
            if len(self._calls) == count_before:
                writer.take_back(checkpoint)
                return
            before_name = writer.prefill + (self._format.again or "")
            start = None
            chance = await self._chance_of_another()

    async def _choose_tool(self, start: str | None) -> str:
        if start and not self._format.has_tag:
            begun_name = self._caller.shown_names[self._starts.index(start)]
            if begun_name in self._names:
                return begun_name
        if self._adviser:
            return await self._adviser.choose_tool(is_first=not self._calls)
        if len(self._names) == 1:
            return self._names[0]
        endings = self._format.name_endings
        options = [name + ending for name in self._names for ending in endings]
        return self._names[await self._writer.peek_choice(options) // len(endings)]

    async def _chance_of_another(self) -> float:
        is_cut_short = self._arguments[-1].finish_reason == "length"
        if is_cut_short or len(self._calls) == self._caller.max_calls:
            return 0.0
        try:
            if self._adviser:
                return await self._adviser.chance_of_another()
            options = [self._format.ending, self._format.again or ""]
            return float(await self._writer.peek_choice(options))
        except ServiceError as error:
            if error.code not in (*_BUDGET_ERRORS, "context_length_exceeded"):
                raise
            return 0.0  # the calls so far have filled the context

    async def _try_call(self, name: str, chance: float) -> Events:
        """Yield a call's events if it stands. One that may yet be dropped is held back."""
        if (self._said or self._calls) and self._must_close_before(name):
            self._is_out_of_tokens = chance >= _LIKELY
            return
        call = ToolCall(f"call_{uuid.uuid4().hex[:24]}", name)
        call.is_custom = name in self._caller.custom_names
        is_sure = chance >= SURELY and all(earlier.name != name for earlier in self._calls)
        held: list[Event] = []
        try:
            async for event in self._write_call(call):
                held.append(event)
                if is_sure:
                    yield held.pop()
        except ServiceError as error:
            if chance < _LIKELY and error.code in _BUDGET_ERRORS:
                return
            raise

        arguments = self._writer.latest
        if is_sure or self._stands(name, _decoded(call, arguments.text), chance):
            for event in held:
                yield event
            call.arguments = arguments.text
            self._calls.append(call)
            self._arguments.append(arguments)

    def _stands(self, name: str, arguments: Any, chance: float) -> bool:
        earlier = [(call.name, _decoded(call, call.arguments)) for call in self._calls]
        if (name, arguments) in earlier:
            return False
        if chance >= SURELY or self._adviser is None or not isinstance(arguments, dict):
            return True
        return self._adviser.approves(name, arguments, earlier, is_likely=chance >= _LIKELY)

    def _must_close_before(self, name: str) -> bool:
        writer = self._writer
        if writer.request.budget.on_length != "close" or writer.tokens_left is None:
            return False
        return writer.tokens_left < self._caller.min_tokens[name]

    async def _write_call(self, call: ToolCall) -> Events:
        writer = self._writer
        own_id = call_id(count_past_calls(writer.prompt) + len(self._calls))
        before_arguments = self._format.before_arguments.replace(FIRST_CALL_ID, own_id)
        closer = self._format.closer.replace(FIRST_CALL_ID, own_id)
        opening = writer.prefill + call.name + self._format.after_name + before_arguments
        constraint = self._caller.constraints[call.name]
        if call.is_custom:
            string_opening, quoting = self._format.open_string(INPUT_KEY)
            writer.prefill = opening + string_opening
            deltas = writer.write_input(constraint, quoting)
        else:
            writer.prefill = opening
            deltas = writer.write_arguments(constraint, is_nested=closer.startswith("}"))
        with _naming_tool(call.name):
            first = await anext(deltas, None)  # a prompt that is refused must begin no stream
            yield call
            if first:
                yield ArgumentsDelta(first.text)
            async for delta in deltas:
                yield ArgumentsDelta(delta.text)
        arguments = writer.latest.text
        if call.is_custom:
            arguments = json.dumps({INPUT_KEY: arguments}, ensure_ascii=False)
        writer.prefill = opening + self._format.written(arguments) + closer

    def _finish(self) -> Answer:
        done = self._said or self._writer.latest
        if self._calls:
            ambiguous = [
                f"/{index}{pointer}"
                for index, arguments in enumerate(self._arguments)
                for pointer in arguments.ambiguous
            ]
            done = replace(self._arguments[-1], text="", scores=[], ambiguous=ambiguous)
        if self._calls and self._said:
            done = replace(done, text=self._said.text, scores=self._said.scores)
        if self._is_out_of_tokens:
            done = replace(done, finish_reason="length")
        answer = self._writer.finish(done)
        answer.calls = self._calls
        return answer
