"""Receives a request's body within limits of time and memory, and keeps large ones off the event loop."""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from typing import Any, TypeVar

from litestar import Request

from castwell.app.core.queue import Group, RequestQueue
from castwell.app.core.quota import Quota
from castwell.app.core.settings import Settings
from castwell.app.http import limits
from castwell.app.http.errors import ApiError
from castwell.app.http.parsing import count_values, parse, refuse_too_many
from castwell.app.http.tracing import TRACE

_T = TypeVar("_T")

_BODIES_HELD = 8  # of the largest size
_LEAST_CAPACITY = 64 << 20
_FREE_BYTES = 64 << 10  # of each body, so that large ones never shut out small ones
_BYTES_PER_VALUE = 128
_SMALL_BODY_BYTES = 16 << 10  # parsed in a few milliseconds, whatever it holds


class BodyBudget:
    """The memory that the bodies of all unfinished requests may take, and their turns at a thread."""

    def __init__(self, settings: Settings, queue: RequestQueue) -> None:
        self._quota = Quota(
            max(_BODIES_HELD * settings.max_body_bytes, _LEAST_CAPACITY), settings.tenants
        )
        self._queue = queue
        self.turns = defaultdict[int, asyncio.Lock](asyncio.Lock)  # by tenant

    def try_resize(self, tenant: int, before: int, after: int) -> bool:
        """Change what one body is charged. If there is no room, it is charged nothing."""
        self._quota.give_back(tenant, max(before - _FREE_BYTES, 0))
        charge = max(after - _FREE_BYTES, 0)
        if charge > self._quota.room(tenant):
            return False
        self._quota.take(tenant, charge)
        return True

    def refusal(self) -> ApiError:
        return self._queue.overloaded(
            f"other requests' bodies fill the {self._quota.capacity >> 20} MiB set aside"
        )


class HttpRequest(Request[Any, Any, Any]):
    """Litestar gets a route's `data` from `json`, after asking `body` whether there is any."""

    _charged = 0
    _is_small = True
    group: Group | None = None  # once it has been admitted

    async def body(self) -> bytes:
        return b"unread"  # the real bytes are not kept, and an empty body gets a message of ours

    async def json(self) -> Any:
        TRACE.get().cleanups.append(partial(self._try_charge, 0))
        body = await self._receive_body()
        self._is_small = len(body) <= _SMALL_BODY_BYTES
        model = self.route_handler.parsed_fn_signature.parameters["data"].annotation
        values = await self.compute(partial(count_values, body))
        refuse_too_many(values)
        self._charge(len(body) + values * _BYTES_PER_VALUE)
        data, values = await self.compute(partial(parse, body, values, model))
        self._charge(len(body) + values * _BYTES_PER_VALUE)
        return data

    async def compute(self, work: Callable[[], _T]) -> _T:
        """For work that grows with the body."""
        return work() if self._is_small else await self.off_the_loop(work)

    async def off_the_loop(self, work: Callable[[], _T]) -> _T:
        """A thread still takes the GIL. With one piece of a tenant's work at a time, the loop catches up between."""
        async with self._budget.turns[TRACE.get().tenant]:
            return await asyncio.to_thread(work)

    @property
    def _budget(self) -> BodyBudget:
        budget: BodyBudget = self.app.state.body_budget
        return budget

    def _charge(self, size: int) -> None:
        if not self._try_charge(size):
            raise self._budget.refusal()

    def _try_charge(self, size: int) -> bool:
        fits = self._budget.try_resize(TRACE.get().tenant, self._charged, size)
        self._charged = size if fits else 0
        return fits

    async def _receive_body(self) -> bytes:
        """A body for which there is no room is still read to its end, or its sender might miss the refusal."""
        settings: Settings = self.app.state.settings
        loop = asyncio.get_running_loop()
        deadline = loop.time() + settings.request_timeout
        chunks = []
        fits = True
        try:
            async with asyncio.timeout_at(
                min(loop.time() + limits.SILENT_SECONDS, deadline)
            ) as timeout:
                async for chunk in self.stream():
                    timeout.reschedule(min(loop.time() + limits.SILENT_SECONDS, deadline))
                    chunks.append(chunk)
                    fits = fits and self._try_charge(self._charged + len(chunk))
                    if not fits:
                        chunks.clear()
        except TimeoutError:
            message = f"the body paused for {limits.SILENT_SECONDS} seconds, or took over {settings.request_timeout:g}"
            raise ApiError("body_timeout", message) from None
        if not fits:
            raise self._budget.refusal()
        return b"".join(chunks)
