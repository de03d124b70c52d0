"""Takes a route's request through the queue, and gives back its replies."""

import asyncio
from collections.abc import AsyncIterator, Awaitable, Callable
from typing import Any, TypeVar

from litestar import Request

from app.errors import ApiError
from app.queue import RequestQueue
from app.settings import Settings
from models.messages import Check, Checked, Delta, Done, Failed, Generate, Reply

HttpRequest = Request[Any, Any, Any]
_Final = TypeVar("_Final", Done, Checked)


class Service:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings
        self.queue = RequestQueue(settings.worker, settings.max_queue)
        self._watchers: set[asyncio.Task[None]] = set()

    def _submit(self, http: HttpRequest, request: Generate | Check) -> Callable[[], Awaitable[Reply]]:
        """Litestar neither cancels a handler nor closes a stream when the client leaves, so a task watches for that."""
        next_reply = self.queue.submit(request)

        async def watch() -> None:
            while (await http.receive())["type"] != "http.disconnect":  # also sent once the response is complete
                pass
            self.queue.abort(request.id)

        self._watchers.add(task := asyncio.create_task(watch()))
        task.add_done_callback(self._watchers.discard)
        return next_reply

    async def result(
        self, http: HttpRequest, request: Generate | Check, kind: type[_Final], field: str | None
    ) -> _Final:
        """`field` is the one to blame for a fault in the constraint."""
        reply = await self._submit(http, request)()
        if isinstance(reply, Failed):
            raise ApiError.of(reply, field)
        if not isinstance(reply, kind):
            raise TypeError(f"the worker sent {type(reply).__name__}")
        return reply

    async def stream(
        self, http: HttpRequest, request: Generate, field: str | None
    ) -> AsyncIterator[Delta | Done | ApiError]:
        """Wait for the first reply, so that an early refusal can still be an HTTP error."""
        next_reply = self._submit(http, request)
        first = await next_reply()
        if isinstance(first, Failed):
            raise ApiError.of(first, field)

        async def replies() -> AsyncIterator[Delta | Done | ApiError]:
            reply: Reply = first
            while isinstance(reply, Delta):
                yield reply
                reply = await next_reply()
            if not isinstance(reply, Checked):
                yield reply if isinstance(reply, Done) else ApiError.of(reply, field)

        return replies()
