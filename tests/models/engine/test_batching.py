"""Requests side by side: none changes, delays for long or outlives another."""

import json
import re
import socket
from concurrent.futures import ThreadPoolExecutor
from itertools import product

import psutil
import pytest

from tests.support import ADA, ENDLESS, PERSON, error_of, record, running_server, wait_until

pytestmark = pytest.mark.model

LIST = {"type": "array", "items": PERSON, "maxItems": 3}
PROMPTS = [
    "Alan Turing was born in 1912, and Grace Hopper in 1906. ",
    "Emmy Noether, 1882. " * 12,
]
CONSTRAINTS = [{"schema": PERSON}, {"schema": LIST}, {"regex": "[A-Za-z0-9 ,]+"}]
SAMPLINGS = [
    {"temperature": 0},
    {"temperature": 1.2, "seed": 5},
    {"temperature": 0.8, "seed": 6, "top_p": 0.9, "frequency_penalty": 0.3},
]
WORK = [
    {"prompt": prompt, "max_tokens": 40, "on_length": "close", **constraint, **sampling}
    for prompt, constraint, sampling in product(PROMPTS, CONSTRAINTS, SAMPLINGS)
]


def connect(server):
    return socket.create_connection((server.base_url.host, server.base_url.port))


def test_text_does_not_depend_on_drafts_the_batch_or_preemption():
    with running_server("--dtype", "float32", "--no-drafts") as server:
        alone = [server.ok(**body)["text"] for body in WORK]
    with running_server("--dtype", "float32", "--kv-cache-mb", 26) as server:
        assert server.health()["cache_pages"] == 9
        assert [server.ok(**body)["text"] for body in WORK] == alone
        batched = ThreadPoolExecutor(len(WORK)).map(lambda body: server.ok(**body)["text"], WORK)
        assert list(batched) == alone
    assert len(set(alone)) > len(WORK) // 2


@pytest.mark.parametrize("stream", [False, True])
def test_a_client_that_leaves_frees_its_place_and_pages(server, stream):
    def is_idle():
        return server.health()["running"] == server.health()["cache_pages_in_use"] == 0

    body = json.dumps(ENDLESS | {"stream": stream})
    head = f"POST /generate/regex HTTP/1.1\r\nHost: localhost\r\nContent-Length: {len(body)}\r\n"
    with connect(server) as connection:
        connection.sendall(f"{head}Content-Type: application/json\r\n\r\n{body}".encode())
        wait_until(lambda: server.health()["cache_pages_in_use"])
    wait_until(is_idle, seconds=2)
    assert '"level": "error"' not in server.log.read_text()


def test_a_client_that_leaves_in_the_middle_of_its_body_is_no_server_error(server):
    head = b"POST /generate/choice HTTP/1.1\r\nHost: localhost\r\nContent-Length: 99\r\n\r\n"
    with connect(server) as connection:
        connection.sendall(head + b"{")
    labels = 'route="/generate/choice",status="400"'
    wait_until(lambda: labels in server.get("/metrics").text, seconds=5)
    assert '"level": "error"' not in server.log.read_text()


def test_a_thousand_requests_leave_nothing_behind(server):
    def run(numbers):
        schema = record(n={"type": "integer", "maximum": 9, "minimum": 0})
        bodies = ({"prompt": f"{number} is", "raw": True, "schema": schema} for number in numbers)
        assert all(ThreadPoolExecutor(16).map(lambda body: server.ok(**body), bodies))
        main = psutil.Process(server.process.pid)
        return sum(process.memory_info().rss for process in [main, *main.children()])

    warm = run(range(200))
    assert run(range(200, 1200)) - warm < 25 << 20
    assert server.health()["cache_pages_in_use"] == 0


@pytest.mark.parametrize(
    "hostile",
    [
        {"regex": "(" * 50_000 + "a" + ")" * 50_000},
        {"regex": "(a{1,600}){1,600}"},
        {"regex": "(?=[ab]*a[ab]{40}$)[ab]*b[ab]{40}"},
        {"grammar": "root ::= " + "(" * 50_000 + '"a"' + ")" * 50_000},
        {"grammar": 'root ::= x{900}\nx ::= x x x | x x | "a"'},
        {"grammar": 'start: "a" ~ 0..9 ' + '("b" | "c")? ' * 40},
        {"schema": {"type": "string", "minLength": 10**9}},
    ],
    ids=lambda hostile: str(hostile)[:40],
)
def test_a_hostile_constraint_costs_only_its_own_request(server, hostile):
    pending = ThreadPoolExecutor(1).submit(server.generate, prompt="a" * 50, **hostile)
    while not pending.done():
        assert server.ok(**ADA)["value"]["year"] == 1815
    assert error_of(pending.result())["code"] == "constraint_too_complex"


@pytest.mark.parametrize("regex", ["(a{1,300}){1,300}", "[ab]*a[ab]{40}"])
def test_a_regex_with_too_many_states_to_list_is_still_answered(server, regex):
    reply = server.ok(prompt="a" * 50, regex=regex, max_tokens=24, on_length="close")
    assert re.fullmatch(regex, reply["text"])
