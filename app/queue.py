"""The bounded queue between the routes and the workers. Each request in it ends in one answer or one error."""

import asyncio
import time
from bisect import bisect_left
from collections import Counter, deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass, field

from msgspec.structs import replace

from app.errors import ApiError
from app.metrics import Metrics
from app.settings import Settings
from app.workers import Worker
from models.messages import Abort, Check, Delta, Done, Failed, Generate, Load, Ready, Reply

_LONGEST_RETRY = 10
_REFUSALS_PER_SECOND_OF_WAIT = 100
_AFFINITY_CHARACTERS = 64
_AFFINITY_SLACK = 4  # requests by which a worker may be busier than the idlest, and still get those it has cached


@dataclass(eq=False)
class _Ticket:
    request: Generate | Check
    deadline: asyncio.TimerHandle
    replies: asyncio.Queue[Reply] = field(default_factory=asyncio.Queue)
    started: float = field(default_factory=time.monotonic)
    worker: Worker | None = None
    attempts: int = 0
    has_streamed: bool = False
    ended: bool = False


class RequestQueue:
    def __init__(self, settings: Settings, metrics: Metrics) -> None:
        self._settings, self._metrics = settings, metrics
        devices = [device.strip() for device in settings.worker.device.split(",")]
        each = [replace(settings.worker, device=device, workers=len(devices)) for device in devices]
        self._workers = [Worker(one, settings.hang_seconds, metrics) for one in each]
        self._capacity = settings.worker.max_num_seqs * len(devices) + settings.max_queue
        # A ticket stays until its last reply is read, so that slow readers count against the bound.
        self._tickets: dict[str, _Ticket] = {}
        self._by_tenant: Counter[int] = Counter()
        self._refusals = deque[float](maxlen=_LONGEST_RETRY * _REFUSALS_PER_SECOND_OF_WAIT)
        self._on_ready: Callable[[Ready], None] | None = None
        metrics.watch(self.load)

    @property
    def ready(self) -> Ready | None:
        return next((worker.ready for worker in self._workers if worker.ready), None)

    def load(self) -> Load:
        running = sum(worker.load.running for worker in self._workers)
        unfinished = sum(not ticket.ended for ticket in self._tickets.values())
        return Load(
            running, max(unfinished - running, 0), sum(worker.load.cache_pages_in_use for worker in self._workers)
        )

    def admit(self, tenant: int) -> None:
        """Refuse now if there is no room. A key under its share gets in even when others have filled the queue."""
        if self.ready is None:
            raise ApiError("not_ready", "the model is still loading")
        share = self._capacity / max(len(self._settings.api_keys), 1)
        if len(self._tickets) >= self._capacity and self._by_tenant[tenant] >= share:
            # Refusing takes time from answering, so the more callers are refused, the longer each is told to wait.
            self._refusals.append(now := time.monotonic())
            recent = len(self._refusals) - bisect_left(self._refusals, now - _LONGEST_RETRY)
            error = ApiError("overloaded", f"the queue is full, with {self._capacity} requests")
            error.retry_seconds = min(1 + recent // _REFUSALS_PER_SECOND_OF_WAIT, _LONGEST_RETRY)
            raise error

    def submit(self, request: Generate | Check, seconds: float) -> Callable[[], Awaitable[Reply]]:
        """Return a function that gives the request's next reply. Each but the last is a Delta."""
        late = Failed(request.id, "deadline_exceeded", f"no answer within {self._settings.request_timeout:g} seconds")
        ticket = _Ticket(request, asyncio.get_running_loop().call_later(seconds, self._cancel, late))
        self._tickets[request.id] = ticket
        self._by_tenant[request.tenant] += 1
        self._dispatch(ticket)

        async def next_reply() -> Reply:
            if not isinstance(reply := await ticket.replies.get(), Delta):
                self._forget(ticket)
            return reply

        return next_reply

    def abort(self, request_id: str) -> None:
        self._cancel(Failed(request_id, "client_disconnected", "the client disconnected"))

    def _cancel(self, failure: Failed) -> None:
        if ticket := self._tickets.get(failure.id):
            if ticket.worker:
                ticket.worker.send(Abort(failure.id))
            while not ticket.replies.empty():
                ticket.replies.get_nowait()
            ticket.ended = False
            self._deliver(failure)
            self._forget(ticket)

    def _forget(self, ticket: _Ticket) -> None:
        if self._tickets.pop(ticket.request.id, None):
            ticket.deadline.cancel()
            self._by_tenant[ticket.request.tenant] -= 1

    def _dispatch(self, ticket: _Ticket) -> None:
        """Requests with one constraint and one beginning go to one worker, while that is not much the busiest."""
        if not (ready := [worker for worker in self._workers if worker.ready]):
            return
        request, worker = ticket.request, min(ready, key=lambda worker: len(worker.requests))
        if ready[1:]:
            prompt = request.prompt if isinstance(request, Generate) else ""
            beginning = (prompt if isinstance(prompt, str) else prompt[0]["content"])[:_AFFINITY_CHARACTERS]
            usual = self._workers[hash((request.tenant, request.constraint or beginning)) % len(self._workers)]
            worker = usual if usual.ready and len(usual.requests) <= len(worker.requests) + _AFFINITY_SLACK else worker
        ticket.worker, ticket.attempts = worker, ticket.attempts + 1
        worker.requests.add(request.id)
        worker.send(request)

    def _deliver(self, reply: Reply) -> None:
        if (ticket := self._tickets.get(reply.id)) is None or ticket.ended:
            return
        ticket.replies.put_nowait(reply)
        if isinstance(reply, Delta):
            ticket.has_streamed = True
            return
        if ticket.worker:
            ticket.worker.requests.discard(reply.id)
        ticket.worker, ticket.ended = None, True
        if isinstance(reply, Done):
            self._metrics.record(reply, time.monotonic() - ticket.started)

    def _changed(self, worker: Worker) -> None:
        for request_id in [] if worker.ready else list(worker.requests):
            ticket = self._tickets[request_id]
            if ticket.has_streamed:
                self._deliver(Failed(request_id, "worker_died", "the worker stopped in the middle of this answer"))
            elif ticket.attempts > 1:
                self._deliver(Failed(request_id, "worker_died_twice", "two workers stopped while running this request"))
            worker.requests.discard(request_id)
            ticket.worker = None
        for ticket in self._tickets.values():
            if not ticket.ended and ticket.worker is None:
                self._dispatch(ticket)
        if self._on_ready and worker.ready and all(other.ready for other in self._workers):
            self._on_ready(worker.ready)
            self._on_ready = None

    async def run(self, on_ready: Callable[[Ready], None]) -> str:
        """Keep the workers running until cancelled, calling `on_ready` once. If one cannot start, return why."""
        self._on_ready = on_ready
        tasks = [asyncio.create_task(worker.run(self._deliver, self._changed)) for worker in self._workers]
        try:
            return await next(asyncio.as_completed(tasks))
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)

    def stop_all(self) -> None:
        for request_id in list(self._tickets):
            self._cancel(Failed(request_id, "shutting_down", "the server stopped before this answer was complete"))
