"""Has a record written for each part of a document."""

import asyncio
import dataclasses
from collections.abc import Awaitable, Callable
from functools import partial
from itertools import chain
from operator import call, itemgetter

from msgspec.structs import replace

from castwell.app.core.errors import ServiceError
from castwell.app.core.events import final_answer
from castwell.app.core.extraction.plan import Plan
from castwell.app.core.extraction.questions import (
    ANSWER_TOKENS,
    Question,
    better_value,
    questions_about,
)
from castwell.app.core.extraction.scans import scan_record, with_scan
from castwell.app.core.extraction.sources import SourcePicker
from castwell.app.core.extraction.values import Value
from castwell.app.core.learning.examples import Example, Examples
from castwell.app.core.learning.lessons import Lesson
from castwell.app.core.requests import Request
from castwell.app.core.scoring import several_at_once
from castwell.app.core.writer import AnswerWriter
from castwell.app.documents.document import PAGE_END, Document
from castwell.grammars.engines import EngineName
from castwell.grammars.grounding.stretches import Place
from castwell.models.chat.prompt import ChatPrompt
from castwell.models.chat.splitting import cut_before
from castwell.models.protocol import Budget, Check, Checked, Done, Parts, Report, Split, Usage

_SHORT_DOCUMENT = 400  # characters, which need no asking whether they fit, and no thread
_CLOSING_TOKENS = 32  # an answer that ends so near the context's end was closed for that


class PartReader:
    def __init__(self, writer: AnswerWriter, plan: Plan, document: Document, context: int) -> None:
        """`context` is the model's, in tokens."""
        if not isinstance(writer.prompt, ChatPrompt):
            raise TypeError("an extraction needs a chat")
        self._writer = writer
        self._prompt = writer.prompt
        self._plan = plan
        request = writer.request
        self._budget = request.budget
        closing = replace(request.budget, on_length="close")
        self._request = dataclasses.replace(
            request,
            constraint=plan.asking,
            grounding=plan.grounding,
            report=Report(),
            budget=closing,
        )
        self._text = document.text
        self._shown = document.text
        self._scans = document.scans
        self._context = context
        self._thoughts: list[str] = []
        self.written: list[Done] = []
        self.usage = Usage(0, 0, 0)

    def prompt_for(self, part: Place) -> ChatPrompt:
        return replace(self._prompt, document=self._shown[slice(*part)])

    async def show(self, examples: Examples) -> list[Example]:
        """Put the nearest before the document, as earlier exchanges, and return them."""

        def choose() -> list[tuple[Example, Lesson]]:
            chosen = examples.shown(examples.nearest(self._text))
            # At two characters to a token, they leave half the context.
            while len(chosen) > 1 and sum(each.size for each in chosen) > self._context:
                del chosen[0]
            return [(each, self._plan.lesson(each, self._request.values)) for each in chosen]

        chosen, lessons = zip(*await asyncio.to_thread(choose), strict=True)
        records = list(map(self._plan.record_text, chosen))
        check = Check(self._plan.asking, records)
        checked = await self._writer.group.ask(check, Checked, self._request.constraint_param)
        if not all(checked.accepted):
            record = records[checked.accepted.index(False)]
            message = f"an example's value does not meet the schema: {record}"
            raise ServiceError("invalid_request", message, "examples")
        messages = []
        for document, answer in lessons:
            messages.append({"role": "user", "content": document})
            messages.append({"role": "assistant", "content": answer})
        self._prompt = replace(self._prompt, examples=messages)
        return list(chosen)

    async def split(self) -> list[Place]:
        self._shown = await self.compute(lambda: self._plan.shown(self._text))
        whole = 0, len(self._text)
        if len(self._text) <= _SHORT_DOCUMENT:
            return [whole]
        split = Split(self.prompt_for(whole), self._budget.max_tokens)
        return (await self._writer.group.ask(split, Parts)).places

    async def read(self, parts: list[Place]) -> list[Value]:
        """Return their records and the scans', in order. A part may give several."""
        reads: list[tuple[int, Callable[[], Awaitable[list[Value]]]]] = []
        for page in self._scans:
            reads.append((page, partial(self._read_scan, page)))
        page = 1
        counted = 0
        for start, end in parts:
            page += self._text.count(PAGE_END, counted, start)
            counted = start
            reads.append((page, partial(self._read_part, (start, end))))
        in_order = [read for _, read in sorted(reads, key=itemgetter(0))]
        records = await several_at_once(call, in_order, self._writer.group.places)
        return list(chain.from_iterable(records))

    async def _read_part(self, part: Place) -> list[Value]:
        """A long list can outgrow the room that was left for it. Then the part is halved."""
        start, end = part
        done = await self._write(self._request, self.prompt_for(part))
        used = done.usage.prompt_tokens + done.usage.completion_tokens
        is_cut = done.finish_reason == "length"
        fills_context = is_cut and used > self._context - _CLOSING_TOKENS
        if fills_context and end - start > _SHORT_DOCUMENT:
            third = (end - start) // 3
            middle = cut_before(self._text, start + third, end - third)
            return await self._read_part((start, middle)) + await self._read_part((middle, end))
        self._keep(done)
        return [await self.compute(lambda: self._record_of(done, start))]

    async def _read_scan(self, page: int) -> list[Value]:
        request = dataclasses.replace(self._request, grounding=None, report=Report(confidence=True))
        done = await self._write(request, with_scan(self._prompt, self._scans[page]))
        self._keep(done)
        record = scan_record(done, self._plan.schema, page)
        if not self._plan.is_taught:
            for question in questions_about(record, self._plan.schema):
                await self._ask_again(question, record, self._scans[page])
        return [record]

    async def _ask_again(self, question: Question, record: Value, scan: bytes) -> None:
        """The prompt is the same up to the question, so the image is in the prefix cache."""
        request = dataclasses.replace(
            self._request,
            constraint=None,
            grounding=None,
            report=Report(logprobs=0),
            budget=Budget(ANSWER_TOKENS),
            max_reasoning_tokens=0,
        )
        done = await self._write(request, with_scan(self._prompt, scan, question.text))
        first = record.content[question.key]
        better = better_value(first, question, done, request.values.locale)
        if better is None:
            return
        changed = Value(record.content | {question.key: better}, record.evidence)
        check = Check(self._plan.constraint, [changed.json()])
        if all((await self._writer.group.ask(check, Checked, "schema")).accepted):
            record.content[question.key] = better
            record.take_confidence_from_children()

    def _keep(self, done: Done) -> None:
        if done.finish_reason == "length" and self._budget.on_length == "error":
            cause = "the budget ended, or the model looped, before the record was complete"
            advice = 'allow more `max_tokens`, or set `on_length` to "close"'
            raise ServiceError("max_tokens_reached", f"{cause}; {advice}", "max_tokens", done.text)
        self.written.append(done)

    async def _write(self, request: Request, prompt: ChatPrompt) -> Done:
        group = self._writer.group
        writer = AnswerWriter(group, request, prompt, self._writer.sample, self._writer.chat_format)
        answer = await final_answer(writer.answer())
        group.renew_deadline()
        self.count(answer.done.usage)
        self._thoughts += filter(None, [answer.reasoning])
        return answer.done

    def _record_of(self, done: Done, offset: int) -> Value:
        record = Value.of(done, offset)
        SourcePicker(self._text, settles_rivals=not self._plan.is_taught).pick(record)
        return record

    async def compute[T](self, work: Callable[[], T]) -> T:
        """Do work that grows with the document."""
        if len(self._text) <= _SHORT_DOCUMENT:
            return work()
        return await asyncio.to_thread(work)

    def count(self, usage: Usage) -> None:
        self.usage.prompt_tokens += usage.prompt_tokens
        self.usage.cached_tokens += usage.cached_tokens
        self.usage.completion_tokens += usage.completion_tokens

    @property
    def engine(self) -> EngineName | None:
        return self.written[0].engine if self.written else None

    @property
    def reasoning(self) -> str | None:
        return "\n\n".join(self._thoughts) or None
