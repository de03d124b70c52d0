"""Receives a request's body within limits of time and memory, and hands its work to the core."""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from litestar import Request as LitestarRequest

from castwell.app.api import limits
from castwell.app.api.parsing import count_values, parse, refuse_too_many
from castwell.app.core.errors import ServiceError
from castwell.app.core.events import Events
from castwell.app.core.queue import Group
from castwell.app.core.requests import Request
from castwell.app.core.service import Service
from castwell.app.core.settings import Settings
from castwell.app.http.body_budget import BodyBudget
from castwell.app.http.exchange import Exchange, exchange_of

_BYTES_PER_VALUE = 128
_SMALL_BODY_BYTES = 16 << 10  # parsed in a few milliseconds, whatever it holds


@dataclass
class ServerState:
    """What all the requests to one application share."""

    service: Service
    body_budget: BodyBudget
    thread_locks: dict[int, asyncio.Lock] = field(  # by tenant
        default_factory=lambda: defaultdict(asyncio.Lock)
    )


class HttpRequest(LitestarRequest[Any, Any, Any]):
    """Litestar gets a route's `data` from `json`, after asking `body` whether there is any."""

    _charged = 0
    _is_small = True

    @property
    def exchange(self) -> Exchange:
        return exchange_of(self.scope)

    @property
    def service(self) -> Service:
        return self._server.service

    @property
    def _server(self) -> ServerState:
        server: ServerState = self.app.state.server
        return server

    async def submit(
        self, translate: Callable[[Settings], Request]
    ) -> tuple[Request, list[Events]]:
        """Give the core the request that `translate` makes. Return it, with its answers."""
        service = self.service
        prepared = await self.compute(lambda: service.prepare(translate(service.settings)))
        group, answers = service.submit(self.exchange.caller, prepared)
        self.hold(group)
        return prepared.request, answers

    def hold(self, group: Group) -> None:
        """Keep the group's places until the reply has been sent, or the client has left."""
        self.exchange.cleanup.callback(group.close)
        watching = asyncio.create_task(self._close_on_disconnect(group))
        self.exchange.cleanup.callback(watching.cancel)

    async def _close_on_disconnect(self, group: Group) -> None:
        """Litestar neither cancels a handler nor closes a stream when the client leaves."""
        try:
            while (await self.receive())["type"] != "http.disconnect":
                pass
        finally:
            group.close()

    async def compute[T](self, work: Callable[[], T]) -> T:
        """Do work that grows with the body, on a thread unless the body is small."""
        if self._is_small:
            return work()
        return await self.on_thread(work)

    async def on_thread[T](self, work: Callable[[], T]) -> T:
        """A thread still takes the GIL. With one at a time for a tenant, the loop can catch up."""
        async with self._server.thread_locks[self.exchange.caller.tenant]:
            return await asyncio.to_thread(work)

    async def body(self) -> bytes:
        return b"unread"  # the real bytes are not kept, and an empty body gets a message of ours

    async def json(self) -> Any:
        self.exchange.cleanup.callback(self._try_charge, 0)
        body = await self._receive_body()
        self._is_small = len(body) <= _SMALL_BODY_BYTES
        values = await self.compute(partial(count_values, body))
        refuse_too_many(values)
        self._charge(len(body) + values * _BYTES_PER_VALUE)
        model = self.route_handler.parsed_fn_signature.parameters["data"].annotation
        data, values = await self.compute(partial(parse, body, values, model))
        self._charge(len(body) + values * _BYTES_PER_VALUE)
        return data

    def _charge(self, size: int) -> None:
        if not self._try_charge(size):
            raise self._server.body_budget.refusal()

    def _try_charge(self, size: int) -> bool:
        tenant = self.exchange.caller.tenant
        fits = self._server.body_budget.try_resize(tenant, self._charged, size)
        self._charged = size if fits else 0
        return fits

    async def _receive_body(self) -> bytes:
        """A body that does not fit is still read to its end, or its sender may miss the refusal."""
        max_seconds = self.service.settings.request_timeout
        loop = asyncio.get_running_loop()
        deadline = loop.time() + max_seconds

        def next_deadline() -> float:
            return min(loop.time() + limits.SILENT_SECONDS, deadline)

        chunks = []
        fits = True
        try:
            async with asyncio.timeout_at(next_deadline()) as timeout:
                async for chunk in self.stream():
                    timeout.reschedule(next_deadline())
                    chunks.append(chunk)
                    fits = fits and self._try_charge(self._charged + len(chunk))
                    if not fits:
                        chunks.clear()
        except TimeoutError:
            paused = f"the body paused for {limits.SILENT_SECONDS} seconds"
            raise ServiceError("body_timeout", f"{paused}, or took over {max_seconds:g}") from None
        if not fits:
            raise self._server.body_budget.refusal()
        return b"".join(chunks)
