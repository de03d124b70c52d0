"""The bounded queue in front of the workers. Each request in it ends in one answer or one error."""

import asyncio
import time
from bisect import bisect_left
from collections import deque
from collections.abc import AsyncIterator
from dataclasses import dataclass, field
from itertools import count
from typing import cast

from msgspec.structs import replace

from castwell.app.core.errors import ServiceError
from castwell.app.core.metrics import Metrics
from castwell.app.core.quota import Quota
from castwell.app.core.requests import Caller
from castwell.app.core.routing import choose_worker
from castwell.app.core.settings import Settings
from castwell.app.core.workers import Worker
from castwell.models.protocol import Delta, Done, Failed, Load, Ready, Reply, Request

_MAX_RETRY_SECONDS = 10
_REFUSALS_PER_SECOND_OF_WAIT = 100


@dataclass(eq=False)
class Group:
    """All that one call asks of the workers. It keeps its places in the queue until closed."""

    queue: RequestQueue
    caller: Caller
    places: int  # how many requests it may have underway at once
    adapter: int = 0
    deadline: asyncio.TimerHandle | None = None
    unread: set[_Ticket] = field(default_factory=set)
    closed_by: Failed | None = None

    async def replies(self, request: Request, param: str | None) -> AsyncIterator[Reply]:
        """Each reply but the last is a Delta. `param` is the field to blame for a failure."""
        ticket = self.queue.submit(self, request)
        while True:
            reply = await ticket.replies.get()
            if not isinstance(reply, Delta):
                break
            yield reply
        self.unread.discard(ticket)
        if isinstance(reply, Failed):
            raise ServiceError.of(reply, param)
        yield reply

    async def ask[R: Reply](self, request: Request, kind: type[R], param: str | None = None) -> R:
        """Return the last reply, which is of this kind."""
        replies = [reply async for reply in self.replies(request, param)]
        return cast(R, replies[-1])

    def renew_deadline(self) -> None:
        """A document of many parts has the whole time limit for each."""
        if not self.closed_by:
            self.queue.set_deadline(self, since=time.monotonic())

    def close(self) -> None:
        self.queue.close(self, "client_disconnected", "the client disconnected")


@dataclass(eq=False)
class _Ticket:
    id: str
    request: Request
    group: Group
    replies: asyncio.Queue[Reply] = field(default_factory=asyncio.Queue)
    started: float = field(default_factory=time.monotonic)
    worker: Worker | None = None
    attempts: int = 0
    has_streamed: bool = False


class RequestQueue:
    def __init__(self, settings: Settings, metrics: Metrics) -> None:
        self._timeout = settings.request_timeout
        self._metrics = metrics
        devices = settings.worker.device.split(",")
        self._workers: list[Worker] = []
        for device in devices:
            own = replace(settings.worker, device=device.strip(), workers=len(devices))
            worker = Worker(own, settings.hang_seconds, metrics, self._deliver, self._on_change)
            self._workers.append(worker)
        capacity = settings.worker.max_num_seqs * len(devices) + settings.max_queue
        self._places = Quota(capacity, settings.tenants)
        self._groups: set[Group] = set()
        self._unfinished: dict[str, _Ticket] = {}
        self._numbers = count()
        self._refusal_times = deque[float](maxlen=_MAX_RETRY_SECONDS * _REFUSALS_PER_SECOND_OF_WAIT)
        self.started = asyncio.Event()  # set once all workers have been ready together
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
        pages = sum(worker.load.cache_pages_in_use for worker in self._workers)
        return Load(running, waiting, pages)

    def admit(self, caller: Caller, needed: int = 1, wanted: int = 1, adapter: int = 0) -> Group:
        """Take the `needed` places or refuse now. Take up to `wanted` while half are free."""
        capacity = self._places.capacity
        if needed > capacity:
            asked = f"the request asks for {needed:,} answers at once"
            message = f"{asked}, and this server's queue holds {capacity:,}"
            raise ServiceError("invalid_request", message, "n")
        if self.ready is None:
            raise ServiceError("not_ready", "the model is still loading")
        available = self._places.available(caller.tenant)
        if available < needed:
            room = f"it has room for {available:,} more of {capacity:,} answers"
            raise self.overloaded(f"the queue is full: {room}")

        spare = self._places.available(caller.tenant, reserve=0.5)
        group = Group(self, caller, places=max(needed, min(wanted, spare)), adapter=adapter)
        self._places.take(caller.tenant, group.places)
        self._groups.add(group)
        self.set_deadline(group, since=caller.arrived)
        return group

    def set_deadline(self, group: Group, since: float) -> None:
        if group.deadline:
            group.deadline.cancel()
        seconds_left = since + self._timeout - time.monotonic()
        group.deadline = asyncio.get_running_loop().call_later(seconds_left, self._expire, group)

    def overloaded(self, message: str) -> ServiceError:
        """Refusing takes time too, so the more are refused, the longer each is told to wait."""
        now = time.monotonic()
        times = self._refusal_times
        times.append(now)
        recent = len(times) - bisect_left(times, now - _MAX_RETRY_SECONDS)
        error = ServiceError("overloaded", message)
        error.retry_seconds = min(1 + recent // _REFUSALS_PER_SECOND_OF_WAIT, _MAX_RETRY_SECONDS)
        return error

    def submit(self, group: Group, request: Request) -> _Ticket:
        if group.closed_by:
            raise ServiceError.of(group.closed_by)
        ticket = _Ticket(f"{group.caller.id}-{next(self._numbers)}", request, group)
        group.unread.add(ticket)
        self._unfinished[ticket.id] = ticket
        self._dispatch(ticket)
        return ticket

    def close(self, group: Group, code: str, message: str) -> None:
        """Free the group's places and stop its work. Whoever still waits gets this error."""
        if group.closed_by:
            return
        group.closed_by = Failed(group.caller.id, code, message)
        self._groups.remove(group)
        self._places.give_back(group.caller.tenant, group.places)
        if group.deadline:
            group.deadline.cancel()
        for worker in self._workers:
            unfinished = [ticket.id for ticket in group.unread if ticket.worker is worker]
            worker.close_group(group.caller.id, unfinished)
        for ticket in group.unread:
            self._finish(ticket)
            while not ticket.replies.empty():
                ticket.replies.get_nowait()
            ticket.replies.put_nowait(group.closed_by)
        group.unread.clear()

    def close_all(self) -> None:
        for group in list(self._groups):
            self.close(group, "shutting_down", "the server stopped before this answer was complete")

    def _expire(self, group: Group) -> None:
        self.close(group, "deadline_exceeded", f"no answer within {self._timeout:g} seconds")

    def _dispatch(self, ticket: _Ticket) -> None:
        """With no worker ready, the ticket waits for `_on_change`."""
        caller = ticket.group.caller
        ticket.worker = choose_worker(self._workers, caller.tenant, ticket.request)
        if ticket.worker is None:
            return
        ticket.attempts += 1
        try:
            ticket.worker.submit(caller, ticket.group.adapter, ticket.id, ticket.request)
        except Exception as error:  # whatever cannot be sent fails alone
            self._deliver(Failed.of(ticket.id, error))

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
        self._unfinished.pop(ticket.id, None)
        self._detach(ticket)

    def _detach(self, ticket: _Ticket) -> None:
        if ticket.worker:
            ticket.worker.request_ids.discard(ticket.id)
        ticket.worker = None

    def _on_change(self, worker: Worker) -> None:
        if not worker.ready:
            for request_id in list(worker.request_ids):
                self._fail_or_requeue(self._unfinished[request_id])
        for ticket in list(self._unfinished.values()):
            if ticket.worker is None:
                self._dispatch(ticket)
        if all(each.ready for each in self._workers):
            self.started.set()

    def _fail_or_requeue(self, ticket: _Ticket) -> None:
        """Its worker has died."""
        if ticket.has_streamed:
            message = "the worker stopped in the middle of this answer"
            self._deliver(Failed(ticket.id, "worker_died", message))
        elif ticket.attempts > 1:
            message = "two workers stopped while running this request"
            self._deliver(Failed(ticket.id, "worker_died_twice", message))
        else:
            self._detach(ticket)

    async def run(self) -> None:
        """Keep the workers running until cancelled. Raise StartError if one cannot start."""
        tasks = [asyncio.create_task(worker.run()) for worker in self._workers]
        try:
            await asyncio.gather(*tasks)
        finally:
            self.close_all()
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)
