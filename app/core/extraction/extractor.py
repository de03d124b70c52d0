"""Reads a document, has a record written for each of its parts, and makes one answer of them."""

import asyncio
import re
from bisect import bisect_left
from collections.abc import Iterator
from functools import partial

import msgspec
from msgspec.structs import replace

from castwell.app.core import labels
from castwell.app.core.errors import ServiceError
from castwell.app.core.events import Answer, Events, Extraction, Source
from castwell.app.core.extraction.classifying import Label, classify, find_labels, votes_for
from castwell.app.core.extraction.merging import merge
from castwell.app.core.extraction.parts import PartReader
from castwell.app.core.extraction.plan import Plan, decode_schema
from castwell.app.core.extraction.values import Value
from castwell.app.core.learning.examples import Examples
from castwell.app.core.learning.quoting import find_quoting, free_fields
from castwell.app.core.learning.tuning import Tuning
from castwell.app.core.model import Model
from castwell.app.core.requests import Extract, Request
from castwell.app.core.scoring import USEFUL_PLACES, Scorer
from castwell.app.core.writer import AnswerWriter
from castwell.app.documents.document import PAGE_END, Document, DocumentError
from castwell.models.protocol import Check, Checked, Delta, Done, Evidence, Stats, Values

_CHARACTERS_PER_PLACE = 2000  # of a document; a part seldom has fewer


class Extractor:
    def __init__(
        self, method: Extract, request: Request, model: Model, tuning: Tuning | None
    ) -> None:
        if request.constraint is None:
            raise TypeError("an extraction needs a schema")
        self._method = method
        self._constraint = request.constraint
        self._model = model
        self._calibration = tuning.calibration if tuning else None

        schema = decode_schema(self._constraint.source)
        instruction = method.instruction
        if instruction is None and isinstance(schema, dict):
            instruction = schema.get("description")
        self.instruction = instruction if isinstance(instruction, str) else ""

        self._labels: list[Label] = []
        if tuning:
            self._plan = Plan(self._constraint, "tuning", tuning.free_fields)
        else:
            self._plan = Plan(self._constraint, "none", free=[])
            self._labels = find_labels(schema, self.instruction)
        self._has_only_labels = False
        if request.examples:  # they teach a choice among few, but cannot show many options
            self._labels = [each for each in self._labels if not labels.are_few(each.options)]
        elif self._labels:
            self._has_only_labels = len(self._labels) == len(schema["properties"])

        self.shown_schema = self._plan.asking.source
        if isinstance(schema, dict) and method.instruction is not None:
            described = self._plan.schema | {"description": instruction}
            self.shown_schema = msgspec.json.encode(described).decode()

    @property
    def useful_places(self) -> int:
        parts = len(self._method.document) // _CHARACTERS_PER_PLACE
        options = [len(label.options) for label in self._labels]
        return min(max([1, parts, *options]), USEFUL_PLACES)

    async def answer(self, writer: AnswerWriter) -> Events:
        """A stream gets the record only when it is settled, since text is never retracted."""
        examples = writer.request.examples
        if examples and not self._plan.is_taught:
            self._plan = await asyncio.to_thread(self._plan_from, examples, writer.request.values)
        engine = None
        if self._plan.asking is not self._constraint or self._has_only_labels:
            engine = (await writer.check_constraint(self._constraint)).engine
        document = await self._read_document()
        reader = PartReader(writer, self._plan, document, self._model.max_model_len)
        shown = await reader.show(examples) if examples else []
        parts = await reader.split() if document.has_text else []

        record = Value({}, Evidence("", "inferred", 1))
        if not (self._has_only_labels and parts):
            record = await reader.compute(partial(merge, await reader.read(parts)))
        scorer = Scorer(writer.group, self._model.priors, "schema")
        scored = self._labels if parts else []
        for label in filter(partial(_needs_scoring, record), scored):
            prompt = reader.prompt_for(parts[0])
            prefill = await writer.skipped_reasoning(prompt)
            votes = votes_for(label, shown, document.text, record) if shown else None
            record.content[label.key], scores = await classify(
                label, scorer, prompt, prefill, votes
            )
            reader.count(replace(scores.first.usage, completion_tokens=sum(scores.token_counts)))

        done = Done("", "", "stop", engine or reader.engine, reader.usage, [], Stats())
        answer = await reader.compute(partial(self._answer_with, record, document, done))
        answer.reasoning = reader.reasoning
        # The worker has validated only what it wrote, and only against the schema that it had.
        is_as_written = [each.text for each in reader.written] == [answer.done.text]
        if not is_as_written or self._plan.asking is not self._constraint:
            await self._validate(writer, answer.done.text)
        if writer.request.report.stream:
            fields = [(pointer, value.json()) for pointer, value in record.walk() if pointer]
            yield Delta("", answer.done.text, fields)
        yield answer

    def _plan_from(self, examples: Examples, values: Values) -> Plan:
        free = examples.free_fields
        if free is None:
            schema = decode_schema(self._constraint.source)
            free = free_fields(find_quoting(schema, examples.rows, values.locale))
        return Plan(self._constraint, "examples", free)

    async def _read_document(self) -> Document:
        given = self._method.document
        if isinstance(given, str):
            return Document(given)
        model = self._model
        try:
            document = await model.documents.read(
                given, self._method.media_type, with_scans=model.takes_images
            )
        except DocumentError as error:
            raise ServiceError("unreadable_document", f"the file {error}", "file") from None
        if not (document.has_text or document.scans):
            message = f"the file is a scan or a photo, with no text, and {model.why_no_images}"
            raise ServiceError("unreadable_document", message, "file")
        return document

    def _answer_with(self, record: Value, document: Document, done: Done) -> Answer:
        if self._calibration:
            record.calibrate(self._calibration)
        values = dict(record.walk())
        closed = [pointer for pointer, value in values.items() if value.is_cut_short]
        done = replace(
            done,
            text=record.json(),
            finish_reason="length" if closed else "stop",
            closed=closed,
            ambiguous=[pointer for pointer, value in values.items() if value.is_ambiguous],
            confidence={
                pointer: round(value.evidence.confidence, 6) for pointer, value in values.items()
            },
        )
        extraction = Extraction(
            sources=dict(_sources(values, document.text)),
            unsupported=[pointer for pointer, value in values.items() if _is_unsupported(value)],
            document=None if isinstance(self._method.document, str) else document,
        )
        return Answer(done, extraction=extraction)

    async def _validate(self, writer: AnswerWriter, text: str) -> None:
        checked = await writer.group.ask(Check(self._constraint, [text]), Checked, "schema")
        if not all(checked.accepted):
            message = "the values that the document states do not together meet the schema"
            raise ServiceError("no_conforming_text", message, "schema", text)


def _needs_scoring(record: Value, label: Label) -> bool:
    """Among many options, one that the document mentions proves little."""
    if not isinstance(record.content, dict):
        return False
    decoded = record.content.get(label.key)
    return decoded is None or decoded.source is None or not labels.are_few(label.options)


def _is_unsupported(value: Value) -> bool:
    return value.evidence.support == "unsupported" and not value.is_container


def _sources(values: dict[str, Value], text: str) -> Iterator[tuple[str, Source]]:
    page_ends = [match.start() for match in re.finditer(PAGE_END, text)]
    for pointer, value in values.items():
        if value.source:
            start, end = value.source
            page = bisect_left(page_ends, start) + 1 if page_ends else None
            yield pointer, Source(start, end, page)
        elif value.page:
            yield pointer, Source(page=value.page)
