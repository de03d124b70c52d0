"""Writes one answer, which may take several requests to a worker: to reason, write and call tools.

Each request has the answer so far as its prefill, and finds that in the prefix cache.
"""

import itertools
import json
import re
from collections.abc import AsyncIterator
from typing import NamedTuple

from msgspec.structs import replace

from castwell.app.core.errors import ServiceError
from castwell.app.core.events import Answer, Events, ReasoningDelta
from castwell.app.core.queue import Group
from castwell.app.core.requests import Request
from castwell.grammars.constraint import Constraint
from castwell.grammars.decoding.quoted import Quoting
from castwell.models.chat.format import ChatFormat
from castwell.models.chat.prompt import ChatPrompt, Prompt
from castwell.models.protocol import (
    Budget,
    Check,
    Checked,
    Delta,
    Done,
    FindReasoning,
    Generate,
    Prefill,
    ReasoningFound,
    Report,
    Usage,
)

_DEFAULT_REASONING_TOKENS = 2048
_ANSWER_ROOM = 256  # tokens at the context's end, which a thought may not take
# Markup that tokenizers join to what follows it, as in `=get` or `")]`.
_JOINED_END = re.compile(r"""(?:[=.\[ ]|["'\]}]*\))\Z""")
_MAX_JOINED_CHARACTERS = 4


class Checkpoint(NamedTuple):
    prefill: str
    tokens: int


class AnswerWriter:
    def __init__(
        self, group: Group, request: Request, prompt: Prompt, sample: int, chat_format: ChatFormat
    ) -> None:
        self.group = group
        self.request = request
        self.prompt = prompt
        self.chat_format = chat_format
        self.sample = sample
        self._requests_made = itertools.count()
        self._usage: Usage | None = None
        self._reasoning: str | None = None
        self._reasoning_tokens = 0
        self.prefill = ""
        self.empty_thought = ""  # the prefill if the model had thought nothing
        self.latest: Done  # the end of the latest text that was written

    @property
    def tokens_left(self) -> int | None:
        max_tokens = self.request.budget.max_tokens
        if max_tokens is None or self._usage is None:
            return max_tokens
        return max_tokens - self._usage.completion_tokens

    async def answer(self) -> Events:
        """Write a plain answer: any reasoning, and then the text."""
        async for thought in self.reason():
            yield thought
        async for delta in self.write_text():
            yield delta
        yield self.finish(self.latest)

    def finish(self, done: Done) -> Answer:
        done = replace(done, usage=self._usage or done.usage)
        answer = Answer(done, self._reasoning, self._reasoning_tokens)
        answer.stop_reason = done.stop_token
        if done.stopped_by in self.request.stop:  # rather than by a tool's markup
            answer.stop_reason = done.stopped_by
        return answer

    async def reason(self, min_answer_tokens: int = 1) -> AsyncIterator[ReasoningDelta]:
        """Let the model think, if it does that, and leave so many tokens for the answer."""
        if not self.chat_format.may_reason or not isinstance(self.prompt, ChatPrompt):
            return
        found = await self.group.ask(FindReasoning(self.prompt), ReasoningFound)
        if found.opening is None:
            return
        if self.request.constraint:  # a fault in it should not wait for the thinking
            checked = await self.check_constraint(self.request.constraint)
            min_answer_tokens = max(min_answer_tokens, checked.min_tokens)

        reasoning = self.chat_format.reasoning
        self.prefill = found.opening
        self._reasoning = ""
        max_tokens = self._reasoning_budget(min_answer_tokens, found.room)
        if max_tokens > 0:
            budget = Budget(max_tokens)
            report = Report(stream=self.request.report.stream)
            thinking = self._next_request(None, budget, (reasoning.end,), report)
            async for delta in self._write(thinking, self.request.constraint_param):
                yield ReasoningDelta(delta.text)
            self._reasoning = self.latest.text
            self._reasoning_tokens = self.latest.usage.completion_tokens
        self.prefill = reasoning.closed(self.prefill)
        self.empty_thought = reasoning.closed(found.opening)

    async def skipped_reasoning(self, prompt: ChatPrompt) -> str:
        """Return the prefill with which the model has thought nothing after a prompt."""
        if not self.chat_format.may_reason:
            return ""
        found = await self.group.ask(FindReasoning(prompt), ReasoningFound)
        return "" if found.opening is None else self.chat_format.reasoning.closed(found.opening)

    def _reasoning_budget(self, min_answer_tokens: int, room: int) -> int:
        """`room` is what the context has left."""
        asked = self.request.max_reasoning_tokens
        max_tokens = self.request.budget.max_tokens
        if max_tokens is None or max_tokens > room:
            if asked is None:
                asked = _DEFAULT_REASONING_TOKENS
            for_answer = max(min_answer_tokens, min(room // 2, _ANSWER_ROOM))
            return min(asked, room - for_answer)
        if asked is None:
            asked = min(_DEFAULT_REASONING_TOKENS, max_tokens // 2)
        return min(asked, max_tokens - min_answer_tokens)

    async def check_constraint(self, constraint: Constraint) -> Checked:
        return await self.group.ask(Check(constraint), Checked, self.request.constraint_param)

    def write_text(
        self, also_stop_at: tuple[str, ...] = (), also_ban: tuple[str, ...] = ()
    ) -> AsyncIterator[Delta]:
        """Write what the request asks for, under its constraint."""
        request = self.request
        stop = (*request.stop, *also_stop_at) if also_stop_at else request.stop
        writing = self._next_request(request.constraint, self._budget_left(), stop, request.report)
        tokens_due = max(request.stopping.min_new_tokens - writing.budget.spent, 0)
        stopping = replace(request.stopping, min_new_tokens=tokens_due)
        writing = replace(writing, stopping=stopping, markup=also_stop_at)
        if isinstance(self.prompt, ChatPrompt) and not request.constraint:
            also_ban += self.chat_format.reasoning.reserved
        if also_ban:
            bad_words = (*request.sampling.bad_words, *also_ban)
            writing = replace(writing, sampling=replace(request.sampling, bad_words=bad_words))
        return self._write(writing, request.constraint_param)

    def checkpoint(self) -> Checkpoint:
        return Checkpoint(self.prefill, self._usage.completion_tokens if self._usage else 0)

    def take_back(self, checkpoint: Checkpoint) -> None:
        """Forget what was written since, which the caller must not have seen. It costs nothing."""
        self.prefill = checkpoint.prefill
        if self._usage:
            self._usage.completion_tokens = checkpoint.tokens

    def write_arguments(self, schema: Constraint, is_nested: bool) -> AsyncIterator[Delta]:
        report = Report(stream=self.request.report.stream)
        writing = self._next_request(schema, self._budget_left(), (), report)
        # A tokenizer joins the space before the arguments to their first token.
        allows_space = schema.argument_syntax is None
        writing = replace(writing, prefill=Prefill(self.prefill, allows_space, is_nested))
        return self._write(writing, "tools")

    def write_input(self, grammar: Constraint, quoting: Quoting) -> AsyncIterator[Delta]:
        """Write a custom tool's input, in a string that the prefill has opened."""
        report = Report(stream=self.request.report.stream)
        writing = self._next_request(grammar, self._budget_left(), (), report)
        return self._write(
            replace(writing, prefill=Prefill(self.prefill, quoting=quoting)), "tools"
        )

    async def peek_choice(self, options: list[str]) -> int:
        """Return the index of the text with which the model would go on."""
        if len(options) == 1:
            return 0
        # The model writes the prefill's end again, so that it can join that to an option.
        joined = _JOINED_END.search(self.prefill[-_MAX_JOINED_CHARACTERS:])
        end = joined[0] if joined else ""
        options = [end + option for option in options]
        choice = Constraint("choice", json.dumps(options))
        done = await self._peek(self.prefill.removesuffix(end), choice, None, ())
        return options.index(done.text)

    async def peek_for(self, texts: tuple[str, ...]) -> str | None:
        """Return which of these the model would write next, if any."""
        done = await self._peek(self.prefill, None, max(map(len, texts)), texts)
        return None if done.text.strip() else done.stopped_by

    async def _peek(
        self,
        prefill: str,
        constraint: Constraint | None,
        max_tokens: int | None,
        stop: tuple[str, ...],
    ) -> Done:
        """What the model writes here is no part of the answer, and costs none of its budget."""
        budget = Budget(max_tokens, self.request.budget.on_length)
        peeking = self._next_request(constraint, budget, stop, Report())
        done = await self.group.ask(replace(peeking, prefill=Prefill(prefill)), Done, "tools")
        self.count(done.usage, written=0)
        return done

    def _budget_left(self) -> Budget:
        if self._usage is None:
            return self.request.budget
        budget = self.request.budget
        spent = self._usage.completion_tokens
        if budget.max_tokens is not None and spent >= budget.max_tokens:
            message = (
                f"the budget ended before the answer did: `max_tokens` is {budget.max_tokens:,}"
            )
            raise ServiceError("max_tokens_reached", message, "max_tokens")
        return replace(budget, spent=spent)

    def _next_request(
        self, constraint: Constraint | None, budget: Budget, stop: tuple[str, ...], report: Report
    ) -> Generate:
        # Each has a seed of its own, or all would draw the same noise.
        sample = self.sample ^ (next(self._requests_made) << 32)
        sampling = self.request.sampling
        prefill = Prefill(self.prefill)
        values = self.request.values
        request = Generate(
            self.prompt, constraint, sampling, sample, budget, stop, prefill, report, values
        )
        return replace(request, grounding=self.request.grounding)

    async def _write(self, request: Generate, param: str | None) -> AsyncIterator[Delta]:
        async for reply in self.group.replies(request, param):
            if isinstance(reply, Delta):
                yield reply
            elif isinstance(reply, Done):
                self.latest = reply
        self.prefill += self.latest.text
        self.count(self.latest.usage, written=self.latest.usage.completion_tokens)

    def count(self, usage: Usage, written: int) -> None:
        """The prompt's counts are the first request's, as later prompts hold the answer so far."""
        if self._usage is None:
            self._usage = replace(usage, completion_tokens=0)
        self._usage.completion_tokens += written
