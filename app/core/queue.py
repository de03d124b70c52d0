"""The bounded queue between the routes and the workers. Each request in it ends in one answer or one error."""

import asyncio
import time
from bisect import bisect_left
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field
from itertools import count

from msgspec.structs import replace

from castwell.app.core.metrics import Metrics
from castwell.app.core.quota import Quota
from castwell.app.core.settings import Settings
from castwell.app.core.workers import Worker
from castwell.app.http.errors import ApiError
from castwell.models.errors import failure
from castwell.models.protocol import Delta, Done, Failed, Generate, Load, Ready, Reply, Request

_LONGEST_RETRY = 10
_REFUSALS_PER_SECOND_OF_WAIT = 100
_AFFINITY_CHARACTERS = 64
_AFFINITY_SLACK = (
    4  # requests by which a worker may be busier than the idlest, and still get those it has cached
)


@dataclass(eq=False)
class Group:
    """All that one HTTP request asks of the workers. It keeps its places until it is closed, reply and all."""

    id: str
    tenant: int
    places: int  # how many requests it may have underway at once
    deadline: asyncio.TimerHandle | None = None
    unread: set["_Ticket"] = field(default_factory=set)
    closed_by: Failed | None = None


@dataclass(eq=False)
class _Ticket:
    request: Request
    group: Group
    replies: asyncio.Queue[Reply] = field(default_factory=asyncio.Queue)
    started: float = field(default_factory=time.monotonic)
    worker: Worker | None = None
    attempts: int = 0
    has_streamed: bool = False


class RequestQueue:
    def __init__(self, settings: Settings, metrics: Metrics) -> None:
        self._settings, self._metrics = settings, metrics
        devices = [device.strip() for device in settings.worker.device.split(",")]
        each = [replace(settings.worker, device=device, workers=len(devices)) for device in devices]
        self._workers = [Worker(one, settings.hang_seconds, metrics) for one in each]
        self._places = Quota(
            settings.worker.max_num_seqs * len(devices) + settings.max_queue, settings.tenants
        )
        self._groups: set[Group] = set()
        self._unfinished: dict[str, _Ticket] = {}
        self._numbers = count()
        self._refusals = deque[float](maxlen=_LONGEST_RETRY * _REFUSALS_PER_SECOND_OF_WAIT)
        self._on_ready: Callable[[Ready], None] | None = None
        metrics.watch(self.load)

    @property
    def ready(self) -> Ready | None:
        return next((worker.ready for worker in self._workers if worker.ready), None)

    @property
    def is_responsive(self) -> bool:
        return any(worker.is_responsive for worker in self._workers)

    def load(self) -> Load:
        running = sum(worker.load.running for worker in self._workers)
        waiting = max(len(self._unfinished) - running, 0)
        return Load(
            running, waiting, sum(worker.load.cache_pages_in_use for worker in self._workers)
        )

    def open(self, group_id: str, tenant: int, seconds: float, needed: int, wanted: int) -> Group:
        """Take the `needed` places, and up to `wanted` if they are free, or refuse now."""
        capacity = self._places.capacity
        if needed > capacity:
            message = f"the request asks for {needed:,} answers at once, and this server's queue holds {capacity:,}"
            raise ApiError("invalid_request", message, "n")
        if self.ready is None:
            raise ApiError("not_ready", "the model is still loading")
        room = self._places.room(tenant)
        if room < needed:
            raise self.overloaded(
                f"the queue is full: it has room for {room:,} more of {capacity:,} answers"
            )
        group = Group(group_id, tenant, min(wanted, room))
        self._places.take(tenant, group.places)
        self._groups.add(group)
        late = f"no answer within {self._settings.request_timeout:g} seconds"
        group.deadline = asyncio.get_running_loop().call_later(
            seconds, self.close, group, "deadline_exceeded", late
        )
        return group

    def overloaded(self, message: str) -> ApiError:
        """Refusing takes time from answering, so the more callers are refused, the longer each is told to wait."""
        now = time.monotonic()
        self._refusals.append(now)
        recent = len(self._refusals) - bisect_left(self._refusals, now - _LONGEST_RETRY)
        error = ApiError("overloaded", message)
        error.retry_seconds = min(1 + recent // _REFUSALS_PER_SECOND_OF_WAIT, _LONGEST_RETRY)
        return error

    def submit(self, group: Group, request: Request) -> Callable[[], Awaitable[Reply]]:
        """Return a function that gives the request's next reply. Each but the last is a Delta."""
        if group.closed_by:
            raise ApiError.of(group.closed_by, None)
        request = replace(request, id=f"{group.id}-{next(self._numbers)}", tenant=group.tenant)
        ticket = _Ticket(request, group)
        group.unread.add(ticket)
        self._unfinished[request.id] = ticket
        self._dispatch(ticket)

        async def next_reply() -> Reply:
            reply = await ticket.replies.get()
            if not isinstance(reply, Delta):
                group.unread.discard(ticket)
            return reply

        return next_reply

    def close(self, group: Group, code: str, message: str) -> None:
        """Free the group's places and stop its work. Whoever still waits for a reply gets this error."""
        if group.closed_by:
            return
        group.closed_by = Failed(group.id, code, message)
        self._groups.remove(group)
        self._places.give_back(group.tenant, group.places)
        if group.deadline:
            group.deadline.cancel()
        for worker in self._workers:
            worker.close_group(
                group.id, [ticket.request.id for ticket in group.unread if ticket.worker is worker]
            )
        for ticket in group.unread:
            self._finish(ticket)
            while not ticket.replies.empty():
                ticket.replies.get_nowait()
            ticket.replies.put_nowait(group.closed_by)
        group.unread.clear()

    def _dispatch(self, ticket: _Ticket) -> None:
        worker = self._worker_for(ticket.request)
        if worker is None:
            return
        ticket.worker = worker
        ticket.attempts += 1
        try:
            worker.submit(ticket.group.id, ticket.request)
        except Exception as error:  # whatever cannot be sent fails alone
            self._deliver(failure(ticket.request.id, error))

    def _worker_for(self, request: Request) -> Worker | None:
        """Requests with one constraint and one beginning go to one worker, while that is not much the busiest."""
        ready = [worker for worker in self._workers if worker.is_responsive]
        ready = ready or [worker for worker in self._workers if worker.ready]
        idlest = min(ready, key=lambda worker: len(worker.requests), default=None)
        if idlest is None or len(ready) == 1:
            return idlest
        prompt = request.prompt if isinstance(request, Generate) else ""
        beginning = (prompt if isinstance(prompt, str) else prompt[0]["content"])[
            :_AFFINITY_CHARACTERS
        ]
        usual = self._workers[
            hash((request.tenant, request.constraint or beginning)) % len(self._workers)
        ]
        if usual in ready and len(usual.requests) <= len(idlest.requests) + _AFFINITY_SLACK:
            return usual
        return idlest

    def _deliver(self, reply: Reply) -> None:
        ticket = self._unfinished.get(reply.id)
        if ticket is None:
            return
        ticket.replies.put_nowait(reply)
        if isinstance(reply, Delta):
            ticket.has_streamed = True
            return
        self._finish(ticket)
        if isinstance(reply, Done):
            self._metrics.record(reply, time.monotonic() - ticket.started)

    def _finish(self, ticket: _Ticket) -> None:
        self._unfinished.pop(ticket.request.id, None)
        if ticket.worker:
            ticket.worker.requests.discard(ticket.request.id)
        ticket.worker = None

    def _changed(self, worker: Worker) -> None:
        for request_id in [] if worker.ready else list(worker.requests):
            ticket = self._unfinished[request_id]
            if ticket.has_streamed:
                self._deliver(
                    Failed(
                        request_id, "worker_died", "the worker stopped in the middle of this answer"
                    )
                )
            elif ticket.attempts > 1:
                self._deliver(
                    Failed(
                        request_id,
                        "worker_died_twice",
                        "two workers stopped while running this request",
                    )
                )
            worker.requests.discard(request_id)
            ticket.worker = None
        for ticket in list(self._unfinished.values()):
            if ticket.worker is None:
                self._dispatch(ticket)
        if self._on_ready and worker.ready and all(other.ready for other in self._workers):
            self._on_ready(worker.ready)
            self._on_ready = None

    async def run(self, on_ready: Callable[[Ready], None]) -> str:
        """Keep the workers running until cancelled, calling `on_ready` once. If one cannot start, return why."""
        self._on_ready = on_ready
        tasks = [
            asyncio.create_task(worker.run(self._deliver, self._changed))
            for worker in self._workers
        ]
        try:
            return await next(asyncio.as_completed(tasks))
        finally:
            self.stop_all()
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)

    def stop_all(self) -> None:
        for group in list(self._groups):
            self.close(group, "shutting_down", "the server stopped before this answer was complete")
