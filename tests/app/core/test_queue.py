"""Admission, deadlines and dying workers."""

import asyncio

import pytest

from castwell.app.core import workers
from castwell.app.core.errors import ServiceError
from castwell.app.core.quota import Quota
from castwell.app.core.requests import Caller
from castwell.app.core.service import Service
from castwell.app.core.settings import Settings
from castwell.models.chat.prompt import ChatPrompt, TextPrompt
from castwell.models.errors import StartError
from castwell.models.protocol import Delta, Done, Failed, Generate

HELLO = Generate(TextPrompt("Hello"))


def ask(group, request=HELLO):
    return asyncio.create_task(group.ask(request, Done, "schema"))


async def error_of(awaitable):
    with pytest.raises(ServiceError) as raised:
        await awaitable
    return raised.value


def test_a_tenant_under_its_share_has_room_when_another_has_taken_all():
    quota = Quota(10, tenants=2)
    quota.take(0, 10)
    quota.take(1, 2)
    assert (quota.available(0), quota.available(1)) == (0, 3)
    quota.give_back(0, 9)
    assert (quota.available(0), quota.available(1)) == (7, 7)


async def test_places_that_are_only_wanted_leave_half_the_queue(start):
    queue = (await start(max_queue=19)).queue
    assert [queue.admit(Caller(), wanted=8).places for _ in range(4)] == [8, 2, 1, 1]


async def test_a_full_queue_refuses_until_a_group_is_closed(start):
    queue = (await start(max_queue=2)).queue
    group = queue.admit(Caller(), needed=3)
    with pytest.raises(ServiceError, match="the queue is full"):
        queue.admit(Caller())
    group.close()
    assert queue.admit(Caller(), needed=3).places == 3


async def test_a_request_larger_than_the_queue_is_the_caller_s_fault(start):
    queue = (await start(max_queue=2)).queue
    with pytest.raises(ServiceError) as raised:
        queue.admit(Caller(), needed=4)
    assert (raised.value.code, raised.value.param) == ("invalid_request", "n")


async def test_the_deadline_ends_the_wait_and_the_work(start, worker):
    queue = (await start(request_timeout=0.05)).queue
    asking = ask(queue.admit(Caller()))
    request_id, _ = await worker.next_request()
    error = await error_of(asking)
    assert (error.code, error.param) == ("deadline_exceeded", None)
    assert (await worker.closes.get()).unfinished == [request_id]
    assert queue.load().waiting == 0


async def test_a_failure_names_the_constraint_s_field(start, worker):
    asking = ask((await start()).queue.admit(Caller()))
    request_id, _ = await worker.next_request()
    worker.send(Failed(request_id, "invalid_constraint", "no"))
    assert (await error_of(asking)).param == "schema"


async def test_a_request_outlives_one_worker(start, worker):
    asking = ask((await start()).queue.admit(Caller()))
    await worker.next_request()
    worker.die()
    assert await worker.write("again") == HELLO
    assert (await asking).text == "again"


async def test_a_request_does_not_outlive_two_workers(start, worker):
    asking = ask((await start()).queue.admit(Caller()))
    for _ in range(2):
        await worker.next_request()
        worker.die()
    assert (await error_of(asking)).code == "worker_died_twice"


async def test_a_stream_is_never_begun_again(start, worker):
    asking = ask((await start()).queue.admit(Caller()))
    request_id, _ = await worker.next_request()
    worker.send(Delta(request_id, "Hel"))
    worker.die()
    assert (await error_of(asking)).code == "worker_died"


async def test_a_request_that_cannot_be_sent_fails_alone(start, worker):
    group = (await start()).queue.admit(Caller(), needed=2)
    unsendable = Generate(ChatPrompt(document="x", template_options={"x": object()}))
    assert (await error_of(ask(group, unsendable))).code == "internal_error"
    asking = ask(group)
    await worker.write("fine")
    assert (await asking).text == "fine"


async def test_a_failure_in_supervising_a_worker_is_reported(monkeypatch):
    def no_memory(_):
        raise BlockingIOError

    monkeypatch.setattr(workers, "spawn", no_memory)
    with pytest.raises(StartError, match="failed with BlockingIOError"):
        await Service(Settings()).queue.run()
