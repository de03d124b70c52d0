"""The bookkeeping behind admission, without a model."""

import asyncio
import json
import random
import socket

import pytest
import uvicorn

from benchmarks.isolation import growth
from castwell.app.cli.main import settings_from_environment
from castwell.app.core import workers
from castwell.app.core.quota import Quota
from castwell.app.core.service import Service
from castwell.app.http.connections import GuardedProtocol
from castwell.app.http.parsing import count_values
from castwell.models.protocol import Done, Failed, Generate
from tests.support import MODEL


def random_json(rng, depth=0):
    text = "".join(rng.choices('a,[{"\\]}:é', k=rng.randrange(6)))
    size = rng.randint(1, 4)
    match rng.randrange(4 if depth < 4 else 2):
        case 0:
            return text
        case 1:
            return rng.choice([1.5, None, True])
        case 2:
            return [random_json(rng, depth + 1) for _ in range(size)]
    return {f"{text}{number}{text}": random_json(rng, depth + 1) for number in range(size)}


def values_in(value):
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return 1 + sum(map(values_in, inner))


def test_values_are_counted_without_decoding():
    rng = random.Random(0)
    for _ in range(500):
        value = random_json(rng)
        text = json.dumps(value, ensure_ascii=rng.random() < 0.5, indent=rng.choice([None, 1]))
        assert count_values(text.encode()) == values_in(value), text


def test_a_tenant_under_its_share_has_room_when_another_has_taken_all():
    quota = Quota(10, tenants=2)
    quota.take(0, 10)
    quota.take(1, 2)
    assert (quota.room(0), quota.room(1)) == (0, 3)
    quota.give_back(0, 9)
    assert (quota.room(0), quota.room(1)) == (7, 7)


def test_every_list_of_every_route_has_a_limit_and_every_route_is_grown(server):
    paths = server.get("/openapi.json").json()["paths"]
    grown = {case.route for case in growth.cases(seed=0)}  # this raises for a list with no limit
    assert {path for path, methods in paths.items() if "post" in methods} <= grown


def test_a_request_that_cannot_be_sent_fails_alone():
    async def replies():
        service = Service(settings_from_environment(model=MODEL, max_model_len=64))
        async with service.running():
            group = service.queue.open("group", 0, 60, 2, 2)
            unsendable = Generate("", "x", template_options={"x": object()})
            return [
                await service.queue.submit(group, each)()
                for each in (unsendable, Generate("", "x", max_tokens=1))
            ]

    assert list(map(type, asyncio.run(replies()))) == [Failed, Done]


def test_a_failure_in_supervising_a_worker_is_reported(monkeypatch):
    def no_memory(_):
        raise BlockingIOError

    monkeypatch.setattr(workers, "spawn", no_memory)
    reason = asyncio.run(Service(settings_from_environment()).queue.run(print))
    assert "failed with BlockingIOError" in reason


@pytest.mark.parametrize(
    "sent", [b"", b"GET / HT", b"POST / HTTP/1.1\r\nContent-Length: 9\r\n\r\n"]
)
def test_a_connection_that_brings_no_whole_request_is_closed(sent):
    async def refuse(scope, receive, send):
        await send(
            {"type": "http.response.start", "status": 401, "headers": [(b"content-length", b"0")]}
        )
        await send({"type": "http.response.body"})

    async def received():
        config = uvicorn.Config(
            refuse, http=GuardedProtocol, lifespan="off", timeout_keep_alive=1, log_config=None
        )
        server = uvicorn.Server(config)
        with socket.create_server(("127.0.0.1", 0)) as listener:
            serving = asyncio.create_task(server.serve([listener]))
            reader, writer = await asyncio.open_connection(*listener.getsockname())
            writer.write(sent)
            await asyncio.sleep(0.3)
            writer.write(b"T" if sent else b"")  # any byte stops uvicorn's own timer
            data = await asyncio.wait_for(reader.read(), 10)
            server.should_exit = True
            await serving
        return data

    assert asyncio.run(received()).startswith(b"HTTP/1.1 401") == sent.startswith(b"POST")
