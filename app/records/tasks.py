"""Asks the server about one row: to fill a prompt for `batch`, or to read a text for `extract`."""

import asyncio
import mimetypes
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager
from itertools import batched
from pathlib import Path
from typing import Any

import msgspec
from pydantic import BaseModel

from castwell.app.api.schema_files import find_fault
from castwell.app.client.connection import Connection
from castwell.app.client.errors import RequestError, ServerError
from castwell.app.client.query import document_field
from castwell.app.client.transport import Operation
from castwell.app.documents.document import Document, DocumentError
from castwell.app.documents.pool import DocumentPool
from castwell.app.records.labelled.showing import GROUPED_ROWS, JobExamples
from castwell.app.records.output import Shape
from castwell.app.records.rows import Result, Row, single_confidences

CONCURRENCY = 48

# More than fills a batch. Further documents would only wait in the server, against its deadline.
_CHARACTERS_UNDERWAY = 100_000
_CHARACTERS_PER_SCAN = 12_000  # which take about as long


class _Reply(msgspec.Struct):
    value: Any
    text: str
    finish_reason: str
    closed: list[str]
    ambiguous: list[str] = []
    unsupported: list[str] = []
    confidence: dict[str, float] | None = None
    sources: dict[str, Any] | None = None
    unread_pages: list[int] = []


class Task(ABC):
    shape: Shape
    options: list[Any]  # a stored job resumes only while these stay the same

    def __init__(self, schema: Any, model: type[BaseModel] | None, fields: dict[str, Any]) -> None:
        """`fields` go into each request, in an order that a version 1 job's digest holds."""
        self._model = model
        self._fields = {"schema": schema, "on_length": "close", "extra_keys": False, **fields}

    async def result_of(self, row: Row, connection: Connection) -> Result:
        if row.fault:
            return self._without_record(row, "bad", row.fault)
        return await self._answer(row, connection)

    @abstractmethod
    async def _answer(self, row: Row, connection: Connection) -> Result: ...

    def in_best_order(self, rows: Iterator[tuple[int, Row]]) -> Iterator[tuple[int, Row]]:
        return rows

    def close(self) -> None:  # noqa: B027 (only some hold anything)
        pass

    def _without_record(self, row: Row, status: str, note: str) -> Result:
        return Result(row.cells, None, status, note, **dict.fromkeys(self.shape.extras))

    async def _ask(
        self,
        row: Row,
        connection: Connection,
        operation: Operation,
        fields: dict[str, Any],
        file: Path | None = None,
    ) -> Result:
        try:
            if file:
                fields = fields | document_field(file)
            reply = await connection.call(operation, self._fields | fields, _Reply)
        except (RequestError, ServerError) as error:
            return self._without_record(row, "failed", str(error))
        fault = self._model and find_fault(self._model, reply.text)
        if fault:
            return self._without_record(row, "failed", f"{reply.text} was refused for {fault}")

        extras = {name: getattr(reply, name) for name in self.shape.extras}
        result = Result(row.cells, reply.value, "ok", None, **extras)
        if reply.finish_reason == "length":
            _mark(result, "closed", f"cut short or filled in: {' '.join(reply.closed)}")
        if reply.unsupported:
            _mark(result, "unsupported", f"not stated: {' '.join(reply.unsupported)}")
        if reply.ambiguous:
            _mark(result, "ok", f"ambiguous: {' '.join(reply.ambiguous)}")
        _mark_unread(result, reply.unread_pages)
        return result


def _mark_unread(result: Result, pages: list[int]) -> None:
    if pages:
        _mark(result, "partial", f"scanned pages were not read: {', '.join(map(str, pages))}")


def _mark(result: Result, status: str, note: str) -> None:
    """The first trouble sets the status."""
    if result.status == "ok":
        result.status = status
    result.note = f"{result.note}; {note}" if result.note else note


class BatchTask(Task):
    def __init__(
        self,
        schema: Any,
        model: type[BaseModel] | None,
        fields: dict[str, Any],
        prompt: str,
        system: str | None,
    ) -> None:
        super().__init__(schema, model, fields)
        self._system = system
        self.shape = Shape(schema, ["confidence"] if "confidence" in fields else [], dots_csv=False)
        self.options = [prompt, self._fields, *filter(None, [system])]

    async def _answer(self, row: Row, connection: Connection) -> Result:
        if not self._system:
            return await self._ask(row, connection, "json", {"prompt": row.prompt})
        messages = [
            {"role": "system", "content": self._system},
            {"role": "user", "content": row.prompt},
        ]
        return await self._ask(row, connection, "json", {"messages": messages})


class ExtractTask(Task):
    """Files are parsed here, so that their size is not held to the server's limit on a body."""

    def __init__(
        self,
        schema: Any,
        model: type[BaseModel] | None,
        fields: dict[str, Any],
        column: str = "text",
        encoding: str = "UTF-8",
        examples: JobExamples | None = None,
        min_confidence: float | None = None,
    ) -> None:
        super().__init__(schema, model, fields)
        self._examples = examples
        self._min_confidence = min_confidence or 0
        self._encoding = encoding
        self._documents = DocumentPool()
        self._slots = asyncio.Semaphore(CONCURRENCY)
        self._room = _Room(_CHARACTERS_UNDERWAY)
        self.shape = Shape(schema, ["confidence", "sources"], dots_csv=True)
        self.options = ["extract", column, self._fields]

    def close(self) -> None:
        self._documents.close()

    def in_best_order(self, rows: Iterator[tuple[int, Row]]) -> Iterator[tuple[int, Row]]:
        """Rows that begin with the same examples go together, while the cache has those."""
        examples = self._examples
        if examples is None:
            yield from rows
            return
        for group in batched(rows, GROUPED_ROWS, strict=False):
            yield from sorted(group, key=lambda pair: examples.nearest(pair[1].prompt))

    async def _answer(self, row: Row, connection: Connection) -> Result:
        async with self._slots:
            try:
                document = await self._read(row.file) if row.file else Document(row.prompt)
            except DocumentError as error:
                return self._without_record(row, "failed", f"the file {error}")
            size = len(document.text) + _CHARACTERS_PER_SCAN * len(document.unread_pages)
            async with self._room.taken(size):
                result = await self._extract(row, connection, document)
        self._mark_if_unsure(result)
        if row.file and document.has_text:
            result.document = document.text
        return result

    async def _extract(self, row: Row, connection: Connection, document: Document) -> Result:
        """A file with scans goes whole. If that fails, as for its size, its text may still do."""
        examples = self._examples.for_text(document.text) if self._examples else {}
        if row.file and document.unread_pages:
            result = await self._ask(row, connection, "extract", examples, row.file)
            if result.status != "failed" or not document.has_text:
                return result
        result = await self._ask(row, connection, "extract", {"text": document.text, **examples})
        _mark_unread(result, document.unread_pages)
        return result

    def _mark_if_unsure(self, result: Result) -> None:
        """This status goes before any other, so that it finds all the rows to check."""
        confidences = single_confidences(result).items()
        unsure = [pointer for pointer, each in confidences if each < self._min_confidence]
        if unsure:
            _mark(result, "review", f"unsure: {' '.join(unsure)}")
            result.status = "review"

    async def _read(self, file: Path) -> Document:
        media_type, _ = mimetypes.guess_file_type(file)
        return await self._documents.read(file, media_type or "", self._encoding)


class _Room:
    """Lets work in, in order, while its sizes together fit. What is too large for it goes alone."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._used = 0
        self._turn = asyncio.Lock()
        self._freed = asyncio.Event()

    @asynccontextmanager
    async def taken(self, size: int) -> AsyncIterator[None]:
        async with self._turn:
            while self._used and self._used + size > self._capacity:
                self._freed.clear()
                await self._freed.wait()
            self._used += size
        try:
            yield
        finally:
            self._used -= size
            self._freed.set()
