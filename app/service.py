"""Takes a route's request through the queue, and gives back its replies."""

import asyncio
import time
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any, cast

import click
from litestar import Request
from msgspec.structs import asdict, replace

from app.errors import ApiError
from app.metrics import Metrics
from app.queue import RequestQueue
from app.settings import Settings
from app.tracing import TRACE, Trace
from grammars.constraint import Constraint
from models.messages import Check, Checked, Delta, Done, Failed, Generate, Preview, Previewed, Reply, TemplateHabits

HttpRequest = Request[Any, Any, Any]


class Service:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.metrics = Metrics()
        self.queue = RequestQueue(settings, self.metrics)

    @asynccontextmanager
    async def running(self) -> AsyncIterator[None]:
        """Start the workers and wait until they are ready, for a caller with no HTTP server of its own."""
        ready: asyncio.Future[Any] = asyncio.get_running_loop().create_future()
        workers = asyncio.create_task(self.queue.run(ready.set_result))
        try:
            await asyncio.wait([ready, workers], return_when=asyncio.FIRST_COMPLETED)
            if workers.done():
                raise click.ClickException(workers.result())
            yield
        finally:
            workers.cancel()
            await asyncio.wait([workers])

    def _submit(self, http: HttpRequest | None, request: Generate | Check) -> Callable[[], Awaitable[Reply]]:
        """Litestar neither cancels a handler nor closes a stream when the client leaves, so a task watches for that."""
        trace = TRACE.get(None) or Trace()
        if not trace.admitted:  # the later parts of an answer are never turned away
            self.queue.admit(trace.tenant)
            trace.admitted = True
        request = replace(request, id=f"{trace.id}-{uuid.uuid4().hex[:12]}", tenant=trace.tenant)
        next_reply = self.queue.submit(request, trace.started + self.settings.request_timeout - time.monotonic())
        if http is None:
            return next_reply

        async def watch() -> None:
            while (await http.receive())["type"] != "http.disconnect":  # also sent once the response is complete
                pass

        trace.watchers.append(task := asyncio.create_task(watch()))
        task.add_done_callback(lambda _: self.queue.abort(request.id))
        return next_reply

    def habits(self) -> TemplateHabits:
        return self.queue.ready.habits if self.queue.ready else TemplateHabits()

    async def check(
        self, http: HttpRequest | None, constraint: Constraint, texts: list[str], field: str | None
    ) -> Checked:
        """`field` is the one to blame for a fault in the constraint."""
        return cast(Checked, await self._ask(http, Check("", constraint, texts), field))

    async def reasoning_opening(self, http: HttpRequest, request: Generate) -> str | None:
        """Return the text that begins the model's reasoning, or None if it does not reason after this prompt."""
        if not self.habits().may_reason or isinstance(request.prompt, str):
            return None
        return cast(Previewed, await self._ask(http, Preview(**asdict(request)), None)).opening

    async def _ask(self, http: HttpRequest | None, request: Preview | Check, field: str | None) -> Reply:
        if isinstance(reply := await self._submit(http, request)(), Failed):
            raise ApiError.of(reply, field)
        return reply

    async def generate(self, http: HttpRequest, request: Generate, field: str | None) -> AsyncIterator[Delta | Done]:
        next_reply = self._submit(http, request)
        while isinstance(reply := await next_reply(), Delta):
            yield reply
        if isinstance(reply, Failed):
            raise ApiError.of(reply, field)
        yield cast(Done, reply)
