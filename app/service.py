"""Takes a route's request through the queue, and gives back its replies."""

import asyncio
import uuid
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, cast

from litestar import Request
from msgspec.structs import replace

from app.errors import ApiError
from app.queue import RequestQueue
from app.settings import Settings
from grammars.constraint import Constraint
from models.messages import Check, Checked, Delta, Done, Failed, Generate, Reply, TemplateHabits

HttpRequest = Request[Any, Any, Any]


class Service:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.queue = RequestQueue(settings.worker, settings.max_queue)
        self._watchers: set[asyncio.Task[None]] = set()

    def _submit(self, http: HttpRequest | None, request: Generate | Check) -> Callable[[], Awaitable[Reply]]:
        """Litestar neither cancels a handler nor closes a stream when the client leaves, so a task watches for that."""
        next_reply = self.queue.submit(request)

        if http is None:
            return next_reply

        async def watch() -> None:
            while (await http.receive())["type"] != "http.disconnect":  # also sent once the response is complete
                pass
            self.queue.abort(request.id)

        self._watchers.add(task := asyncio.create_task(watch()))
        task.add_done_callback(self._watchers.discard)
        return next_reply

    def habits(self) -> TemplateHabits:
        return self.queue.ready.habits if self.queue.ready else TemplateHabits()

    async def check(
        self, http: HttpRequest | None, constraint: Constraint, texts: list[str], field: str | None
    ) -> Checked:
        """`field` is the one to blame for a fault in the constraint."""
        reply = await self._submit(http, Check(uuid.uuid4().hex, constraint, texts))()
        if isinstance(reply, Failed):
            raise ApiError.of(reply, field)
        return cast(Checked, reply)

    async def generate(self, http: HttpRequest, request: Generate, field: str | None) -> AsyncIterator[Delta | Done]:
        next_reply = self._submit(http, replace(request, id=uuid.uuid4().hex))
        while isinstance(reply := await next_reply(), Delta):
            yield reply
        if isinstance(reply, Failed):
            raise ApiError.of(reply, field)
        yield cast(Done, reply)
