"""Takes a route's request through the queue, and gives back its replies."""

import asyncio
import time
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import partial
from typing import Any, cast

import click
from msgspec.structs import asdict

from castwell.app.core.metrics import Metrics
from castwell.app.core.queue import Group, RequestQueue
from castwell.app.core.settings import Settings
from castwell.app.http.errors import ApiError
from castwell.app.http.requests import HttpRequest
from castwell.app.http.tracing import TRACE
from castwell.grammars.constraint import Constraint
from castwell.models.protocol import (
    Check,
    Checked,
    Delta,
    Done,
    Failed,
    Generate,
    Preview,
    Previewed,
    Reply,
    TemplateHabits,
)


class Service:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.metrics = Metrics()
        self.queue = RequestQueue(settings, self.metrics)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[asyncio.Task[str]]:
        """Start the workers and wait until they are ready. Give the task that keeps them running."""
        ready: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
        workers = asyncio.create_task(self.queue.run(ready.set_result))
        try:
            await asyncio.wait([ready, workers], return_when=asyncio.FIRST_COMPLETED)
            if workers.done():
                raise click.ClickException(workers.result())
            yield workers
        finally:
            workers.cancel()
            await asyncio.wait([workers])

    def admit(self, http: HttpRequest, needed: int = 1, wanted: int = 1) -> Group:
        """Take a place in the queue for each answer that is to be underway at once. Later calls change nothing."""
        if http.group:
            return http.group
        trace = TRACE.get()
        seconds = trace.started + self.settings.request_timeout - time.monotonic()
        http.group = self.queue.open(trace.id, trace.tenant, seconds, needed, max(wanted, needed))
        close = partial(
            self.queue.close, http.group, "client_disconnected", "the client disconnected"
        )

        async def watch() -> None:
            """Litestar neither cancels a handler nor closes a stream when the client leaves."""
            try:
                while (await http.receive())["type"] != "http.disconnect":
                    pass
            finally:
                close()

        trace.cleanups += [asyncio.create_task(watch()).cancel, close]
        return http.group

    async def precompile(self, constraint: Constraint) -> None:
        """Compile a constraint for no caller, and raise what a caller would get."""
        group = self.queue.open(
            uuid.uuid4().hex, 0, self.settings.request_timeout, needed=0, wanted=0
        )
        try:
            await self._ask(group, Check("", constraint, []), None)
        finally:
            self.queue.close(group, "shutting_down", "the check is over")

    def habits(self) -> TemplateHabits:
        return self.queue.ready.habits if self.queue.ready else TemplateHabits()

    async def check(
        self, http: HttpRequest, constraint: Constraint, texts: list[str], field: str | None
    ) -> Checked:
        """`field` is the one to blame for a fault in the constraint."""
        return cast(Checked, await self._ask(self.admit(http), Check("", constraint, texts), field))

    async def reasoning_opening(self, http: HttpRequest, request: Generate) -> str | None:
        """Return the text that begins the model's reasoning, or None if it does not reason after this prompt."""
        if not self.habits().may_reason or isinstance(request.prompt, str):
            return None
        return cast(
            Previewed, await self._ask(self.admit(http), Preview(**asdict(request)), None)
        ).opening

    async def _ask(self, group: Group, request: Preview | Check, field: str | None) -> Reply:
        if isinstance(reply := await self.queue.submit(group, request)(), Failed):
            raise ApiError.of(reply, field)
        return reply

    async def generate(
        self, http: HttpRequest, request: Generate, field: str | None
    ) -> AsyncIterator[Delta | Done]:
        next_reply = self.queue.submit(self.admit(http), request)
        while isinstance(reply := await next_reply(), Delta):
            yield reply
        if isinstance(reply, Failed):
            raise ApiError.of(reply, field)
        yield cast(Done, reply)
